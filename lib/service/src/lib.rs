//! What the ledger and the witness have in common as programs: a data directory, and one port for gRPC and HTTP.

mod backup;
mod directory;
mod metrics;
mod server;
mod status;

use std::{io::IsTerminal, process::ExitCode};

pub use backup::{RESTORED, backup, is_being_copied, offer_backups};
pub use directory::{Directory, Format, sync_directory};
pub use metrics::gauges;
pub use server::{Server, stop_signal};
pub use status::{blocking, http_status, store_status};
use tracing_subscriber::EnvFilter;

/// Runs a service's command with logging set up. A command that could not do its job exits with 2.
pub fn run(command: impl FnOnce() -> anyhow::Result<ExitCode>) -> ExitCode {
    let filter = EnvFilter::builder().with_default_directive(tracing::Level::INFO.into()).from_env_lossy();
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    // A log on a full disk must not take the service down.
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    command().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
