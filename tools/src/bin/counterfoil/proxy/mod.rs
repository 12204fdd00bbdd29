//! `proxy`: recording, enforcing and stopping for programs that know nothing of the ledger.

mod a2a;
mod billing;
mod keeper;
mod mcp;
mod opening;
mod saved;
mod upstream;
mod visitors;

use std::{io::Write, time::Duration};

use anyhow::Result;
use counterfoil_proto::JsonSize;
use counterfoil_redact::Redactor;
use tokio::signal::unix::{SignalKind, signal};

use self::keeper::{Keeper, Terms};
use crate::{Exit, options::Options, output::plain};

/// The largest message, in either direction.
const MESSAGE_BYTES: usize = 64 << 20;
/// The most JSON that is held as a tree.
const TREE: JsonSize = JsonSize { values: 4_000_000, containers: 500_000, text: MESSAGE_BYTES };

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stand in for an MCP server that speaks over standard input and output, or in front of a remote one
    #[command(after_help = "Examples:\n  counterfoil proxy mcp --enforce --scope scopes.toml -- python server.py\n  \
                            counterfoil proxy mcp --enforce --to https://tools.example/mcp")]
    Mcp(mcp::Args),
    /// Stand in front of one remote A2A agent
    #[command(after_help = "Example:\n  counterfoil proxy a2a --to https://agent.example --keys agent.jwks")]
    A2a(a2a::Args),
}

pub async fn run(command: Command, options: &Options) -> Result<Exit> {
    match command {
        Command::Mcp(args) => mcp::run(args, options).await,
        Command::A2a(args) => a2a::run(args, options).await,
    }
}

/// Standard output may belong to the protocol, and standard error may be closed. A message may quote what a peer sent.
fn warn(message: impl std::fmt::Display) {
    drop(writeln!(std::io::stderr(), "counterfoil: {}", plain(&Redactor::default().text(&message.to_string()))));
}

/// Ends at SIGTERM, SIGINT or SIGHUP.
fn signalled() -> Result<impl Future<Output = ()>> {
    let [a, b, c] = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut a, mut b, mut c) = (a?, b?, c?);
    Ok(async move {
        tokio::select! { _ = a.recv() => (), _ = b.recv() => (), _ = c.recv() => () }
    })
}

/// The pauses between looks at work that tells nobody of its end.
fn pauses(longest: Duration) -> impl FnMut() -> Duration {
    let mut pause = Duration::from_millis(20);
    move || {
        pause = (pause * 3 / 2).min(longest);
        pause
    }
}
