//! `counterfoil-witness`: keeps the hashes of a ledger's goals, cosigns its checkpoints and serves its proofs.

mod accuse;
mod alarms;
mod directory;
mod grpc;
mod http;
mod ledger;
mod plain;
mod proofs;
mod push;
mod recovery;
mod signing;
mod witness;
mod writer;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::Parser;
use counterfoil_service::{LogFormat, Network, Server, backup, bind, config, log, offer_backups, stop_signal};
use counterfoil_witness_proto::{DESCRIPTORS, witness_service_server::SERVICE_NAME};

use crate::{
    directory::Keys,
    witness::{Charge, Witness},
};

/// The largest push, which is also what gRPC allows by default, and the largest other request.
const PUSH_BYTES: usize = 4 << 20;
const REQUEST_BYTES: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A witness for Counterfoil ledgers and other transparency logs. It sees hashes, and nothing of what was said.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  counterfoil-witness init witness --name witness.example.org\n  \
    counterfoil-witness serve witness --ledger VKEY"
)]
enum Command {
    /// Make a witness's directory and keys, and print the two public keys: NAME, then NAME/goals
    #[command(after_help = "Example:\n  counterfoil-witness init witness --name witness.example.org")]
    Init {
        /// A new or empty directory
        dir: PathBuf,
        /// The witness's name, such as witness.example.org
        #[arg(long)]
        name: String,
    },
    /// Print the two public keys again
    #[command(after_help = "Example:\n  counterfoil-witness keys witness")]
    Keys {
        /// The witness's directory
        dir: PathBuf,
    },
    /// Cosign checkpoints and serve proofs
    #[command(after_help = "Example:\n  counterfoil-witness serve witness --ledger VKEY")]
    Serve(Box<Options>),
    /// Copy the directory, even while it is served. The copy holds the private keys
    #[command(after_help = "Example:\n  counterfoil-witness backup witness witness-copy")]
    Backup {
        /// The witness's directory
        dir: PathBuf,
        /// A new or empty directory
        copy: PathBuf,
    },
    /// Replace both keys for good, and print the new public ones. Every policy must then be changed
    #[command(after_help = "Example:\n  counterfoil-witness rekey witness")]
    Rekey {
        /// The witness's directory
        dir: PathBuf,
    },
    /// Print the script by which a shell completes these commands
    #[command(after_help = "Example:\n  counterfoil-witness completions bash > counterfoil-witness.bash")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
struct Options {
    /// The witness's directory
    dir: PathBuf,
    /// The address for gRPC and HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
    listen: String,
    #[command(flatten)]
    charge: Charge,
    #[command(flatten)]
    network: Network,
}

fn main() -> ExitCode {
    counterfoil_service::run(|| {
        let (command, _) = config::parse::<Command>(&[])?;
        log(if let Command::Serve(options) = &command { options.network.log_format } else { Some(LogFormat::Text) });
        match command {
            Command::Init { dir, name } => print!("{}", directory::init(&dir, &name)?),
            Command::Keys { dir } => print!("{}", Keys::read(&dir)?),
            Command::Serve(options) => serve(*options)?,
            Command::Completions { shell } => counterfoil_service::completions::<Command>(shell),
            Command::Backup { dir, copy } => backup(&dir, directory::FORMAT, &copy)?,
            Command::Rekey { dir } => print!("{}", directory::rekey(&dir)?),
        }
        Ok(ExitCode::SUCCESS)
    })
}

#[tokio::main]
async fn serve(Options { dir, listen, charge, network }: Options) -> Result<()> {
    let (tls, witness) = (network.tls(None)?, Arc::new(Witness::open(&dir, charge)?));
    let (served, measured) = (witness.clone(), witness.clone());
    offer_backups(&witness.directory, move |into| served.snapshot(into));
    tokio::spawn(witness.clone().keep_recovering());
    let server = Server {
        grpc: grpc::routes(witness.clone()),
        services: &[SERVICE_NAME],
        descriptors: vec![DESCRIPTORS],
        http: http::routes(witness.clone()),
        guard: Box::new(|routes| routes),
        largest: |path| if path.ends_with("/Push") { PUSH_BYTES } else { REQUEST_BYTES },
        streams: &[],
        refuse: |_, status| http::refuse(&status),
        trouble: Arc::new(move || witness.trouble()),
        measure: Arc::new(move |metrics| measured.measure(metrics)),
    };
    server.serve(bind(&listen, &listen).await?, &network, tls, stop_signal()?).await
}
