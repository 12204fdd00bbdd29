//! `counterfoil`: send events to a ledger, read them, and prove them.

mod consistency;
mod demo;
mod fetch;
mod input;
mod list;
mod monitor;
mod online;
mod options;
mod output;
mod report;
mod send;
mod show;
mod up;
mod verify;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::options::Options;

/// Records who handed what to whom among AI agents, and proves that nobody changed the record.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 fine, 1 the check found something wrong, 2 the command could not do its job."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Record a real agent trace, prove it, and watch forgeries fail
    Demo,
    /// Run a ledger and a witness on this machine until Ctrl-C
    Up(up::Args),
    /// Append events from JSON Lines files
    Append(send::Args),
    /// Append the spans of OTLP trace files, in JSON or protobuf
    Import(send::Args),
    /// List goals, from the ledger or from the witness
    Goals(list::GoalsArgs),
    /// Show who handed what to whom in a goal
    Show(show::Args),
    /// Print a goal's events, with their records and content, as JSON Lines
    Events(list::EventsArgs),
    /// Get the proof of one event from the witness
    Prove(fetch::ProveArgs),
    /// Save a whole goal as evidence
    Export(fetch::ExportArgs),
    /// Check a proof or an export offline, trusting only the policy
    Verify(verify::Args),
    /// Check that the root log, or one goal, only grew between two sizes
    Consistency(consistency::Args),
    /// Follow the ledger and its witnesses, and exit with 1 on a split view, a rollback or a stale witness
    Monitor(monitor::Args),
}

/// What a command that could do its job found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Fine,
    Wrong,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match run(cli.command, &cli.options.noting(&matches)).await {
        Ok(Verdict::Fine) => ExitCode::SUCCESS,
        Ok(Verdict::Wrong) => ExitCode::from(1),
        // The reader has seen enough, as `head` does.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::from(2)
        }
        Err(error) => {
            eprintln!("error: {}", output::plain(&format!("{error:#}")));
            ExitCode::from(2)
        }
    }
}

async fn run(command: Command, options: &Options) -> Result<Verdict> {
    match command {
        Command::Demo => demo::run(),
        Command::Up(args) => up::run(args).await,
        Command::Append(args) => send::run(args, options, input::read_events).await,
        Command::Import(args) => send::run(args, options, input::read_traces).await,
        Command::Goals(args) => list::goals(args, options).await,
        Command::Show(args) => show::run(args, options).await,
        Command::Events(args) => list::events(args, options).await,
        Command::Prove(args) => fetch::prove(args, options).await,
        Command::Export(args) => fetch::export(args, options).await,
        Command::Verify(args) => verify::run(&args, options).await,
        Command::Monitor(args) => monitor::run(args, options).await,
        Command::Consistency(args) => consistency::run(args, options).await,
    }
}
