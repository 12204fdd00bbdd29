//! What the ledger and the witness have in common as programs: options, a data directory, and one port for gRPC and HTTP
//! with its limits.

mod backup;
pub mod config;
mod directory;
mod keys;
mod linger;
mod listener;
mod logs;
mod machine;
mod meter;
mod metrics;
mod network;
mod quota;
mod server;
mod status;

use std::process::ExitCode;

pub use backup::{PACE, RESTORED, SCRATCH, backup, is_being_copied, offer_backups};
pub use directory::{Directory, Format, UNFINISHED};
pub use keys::{Key, KeyPlace, Signer, StoredKey};
pub use listener::Connection;
pub use logs::{LogFormat, log};
pub use machine::{Clock, Machine, Random};
pub use meter::Allowance;
pub use metrics::Metrics;
pub use network::Network;
pub use quota::{Client, Permit};
pub use server::{Measure, Server, bind, stop_signal};
pub use status::{Refuse, blocking, http_status, is_grpc, refusal, store_status, unread};

/// Runs a service's command. One that could not do its job exits with 2.
pub fn run(command: impl FnOnce() -> anyhow::Result<ExitCode>) -> ExitCode {
    command().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

/// Prints the script by which `shell` completes the program's commands.
pub fn completions<C: clap::Parser>(shell: clap_complete::Shell) {
    let mut command = config::command::<C>();
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut std::io::stdout());
}
