//! `counterfoil-ledger`: records agents' handovers and tool calls, and has witnesses cosign them.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::Parser;
use counterfoil_ledger::{Ledger, Tuning};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An append-only ledger of agents' handovers and tool calls.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Make a ledger's directory and key, and print the public key
    Init {
        /// A new or empty directory
        dir: PathBuf,
        /// The ledger's name for good, such as ledger.example.com/prod
        #[arg(long, value_name = "NAME")]
        origin: String,
    },
    /// Print the public key again
    Keys {
        /// The ledger's directory
        dir: PathBuf,
    },
    /// Accept events and answer questions
    Serve {
        /// The ledger's directory
        dir: PathBuf,
        /// The address for gRPC, HTTP and OTLP
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
        listen: String,
        /// A tlog-policy file: the witnesses to ask, with their URLs, and the quorum
        #[arg(long, value_name = "FILE", env = "COUNTERFOIL_POLICY")]
        policy: PathBuf,
        #[command(flatten)]
        tuning: Tuning,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    counterfoil_service::run(|| {
        match command {
            Command::Init { dir, origin } => println!("{}", counterfoil_ledger::init(&dir, &origin)?),
            Command::Keys { dir } => counterfoil_ledger::public_keys(&dir)?.iter().for_each(|key| println!("{key}")),
            Command::Serve { dir, listen, policy, tuning } => {
                let read = || anyhow::Ok(fs::read_to_string(&policy)?.parse()?);
                let policy = read().with_context(|| format!("cannot read the policy {}", policy.display()))?;
                counterfoil_ledger::serve(Ledger::open(&dir, policy)?, &listen, tuning)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
