//! `counterfoil-witness`: keeps the hashes of a ledger's goals, cosigns its checkpoints and serves its proofs.

mod directory;
mod grpc;
mod http;
mod ledger;
mod plain;
mod proofs;
mod witness;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::Parser;
use counterfoil_service::{Server, stop_signal};
use counterfoil_tlog::VerifierKey;
use counterfoil_witness_proto::{DESCRIPTORS, witness_server::SERVICE_NAME};

use crate::{directory::Keys, witness::Witness};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A witness for Counterfoil ledgers and other transparency logs. It sees hashes, and nothing of what was said.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Make a witness's directory and keys, and print the two public keys: NAME, then NAME/goals
    Init {
        /// A new or empty directory
        dir: PathBuf,
        /// The witness's name, such as witness.example.org
        #[arg(long)]
        name: String,
    },
    /// Print the two public keys again
    Keys {
        /// The witness's directory
        dir: PathBuf,
    },
    /// Cosign checkpoints and serve proofs
    Serve {
        /// The witness's directory
        dir: PathBuf,
        /// The address for gRPC and HTTP
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7421")]
        listen: String,
        /// The public key of a Counterfoil ledger, whose goals are checked and cosigned with NAME/goals
        #[arg(long = "ledger", value_name = "VKEY")]
        ledgers: Vec<VerifierKey>,
        /// The public key of any C2SP log, whose checkpoints are cosigned with NAME
        #[arg(long = "log", value_name = "VKEY")]
        logs: Vec<VerifierKey>,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    counterfoil_service::run(|| {
        match command {
            Command::Init { dir, name } => print!("{}", directory::init(&dir, &name)?),
            Command::Keys { dir } => print!("{}", Keys::read(&dir)?),
            Command::Serve { dir, listen, ledgers, logs } => serve(Witness::open(&dir, ledgers, logs)?, &listen)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

#[tokio::main]
async fn serve(witness: Witness, address: &str) -> Result<()> {
    let witness = Arc::new(witness);
    let server = Server {
        grpc: grpc::routes(witness.clone()),
        services: &[SERVICE_NAME],
        descriptors: vec![DESCRIPTORS],
        http: http::routes(witness.clone()),
        trouble: move || witness.trouble(),
    };
    server.serve(address, stop_signal()?).await
}
