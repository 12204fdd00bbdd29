//! `counterfoil`: send events to a ledger, read and judge them, oversee agents, and prove what they did.

mod alarms;
mod approvals;
mod audit;
mod ban;
mod ceilings;
mod consistency;
mod content;
mod countersign;
mod custody;
mod demo;
mod events;
mod examples;
mod export;
mod extract;
mod feed;
mod gate;
mod goals;
mod help;
mod history;
mod import;
mod incident;
mod input;
mod keygen;
mod mandate;
mod monitor;
mod options;
mod output;
mod person;
mod policy;
mod prices;
mod proofs;
mod prove;
mod proxy;
mod report;
mod retire;
mod runtime;
mod safeguard;
mod send;
mod settle;
mod show;
mod spool;
mod status;
mod stop;
mod subject;
mod tables;
mod up;
mod verify;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use counterfoil_proto::event::Decision;

use crate::options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Records who handed what to whom among AI agents, and proves that nobody changed the record.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  counterfoil demo\n  counterfoil up --examples\n\n\
                  Exit status: 0 fine, 1 the check found something wrong, 2 the command could not do its job."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Prove a real agent trace; then catch an agent that oversteps and tries to hide it, stop it and report it
    #[command(after_help = "Example:\n  counterfoil demo --keep demo")]
    Demo {
        /// Leave the extract that it ends with, and the policy to verify that by, in this directory
        #[arg(long, value_name = "DIR")]
        keep: Option<std::path::PathBuf>,
    },
    /// Run a ledger and a witness on this machine until Ctrl-C
    #[command(
        after_help = "Examples:\n  counterfoil up --examples\n  COUNTERFOIL_LEDGER_CONFIG=ledger.toml counterfoil up"
    )]
    Up(up::Args),
    /// Say whether all is well with the ledger and its witnesses, and exit with 1 if not
    #[command(after_help = "Example:\n  counterfoil status --ledger https://ledger.example.com:7420")]
    Status(status::Args),
    /// Append events from JSON Lines files
    #[command(after_help = "Example:\n  counterfoil append examples/invoice.jsonl")]
    Append(send::Args),
    /// Append OTLP traces and logs, exports of Tempo, Jaeger, Langfuse and Phoenix, and governance audit logs
    #[command(after_help = "Example:\n  counterfoil import examples/pydantic-ai/traces.jsonl")]
    Import(send::Args),
    /// Make a key with which a producer signs its events, or a person their answers and stops, and print its public half
    #[command(after_help = "Example:\n  counterfoil keygen desk -o desk.key >> producers")]
    Keygen(keygen::Args),
    /// Record, enforce and stop the work of an MCP server or an A2A agent, with no change to it
    #[command(subcommand)]
    #[command(after_help = "Example:\n  counterfoil proxy mcp -- python server.py")]
    Proxy(proxy::Command),
    /// List the events that clients and proxies have left on disk, or send them
    #[command(after_help = "Examples:\n  counterfoil spool\n  counterfoil spool send")]
    Spool(spool::Args),
    /// List goals, from the ledger or from the witness
    #[command(
        after_help = "Examples:\n  counterfoil goals --tool 'bank.*' --long\n  counterfoil goals --rule outside-scope --since 7d --count\n  counterfoil goals --from witness"
    )]
    Goals(goals::Args),
    /// Print the findings, denials, held requests and other alerts of all goals as they happen, until Ctrl-C
    #[command(after_help = "Examples:\n  counterfoil feed --after now\n  counterfoil feed --once --json")]
    Feed(feed::Args),
    /// Write goals, handovers, calls and findings as Parquet, and on later runs those that have changed
    #[command(after_help = "Example:\n  counterfoil tables -o tables")]
    Tables(tables::Args),
    /// Show who handed what to whom in a goal and what broke a rule, or its receipt, undo plan or work in flight
    #[command(
        after_help = "Examples:\n  counterfoil show invoice-1001\n  counterfoil show refund-1 --branch clerk --undo"
    )]
    Show(show::Args),
    /// Judge goals from files or from the ledger, and exit with 1 on a finding
    #[command(after_help = "Example:\n  counterfoil gate traces.jsonl --scopes scopes.toml")]
    Gate(gate::Args),
    /// Ask whether handovers, tool calls or model calls may go ahead, and exit with 1 unless all may
    #[command(after_help = "Example:\n  counterfoil authorize examples/pipeline/handover.jsonl")]
    Authorize(runtime::AuthorizeArgs),
    /// List the requests that wait for a person
    #[command(after_help = "Example:\n  counterfoil approvals --as user-17")]
    Approvals(approvals::ListArgs),
    /// Approve a held request
    #[command(after_help = "Example:\n  counterfoil approve pipeline-1 pipeline --as user-17")]
    Approve(approvals::AnswerArgs),
    /// Reject a held request
    #[command(after_help = "Example:\n  counterfoil reject pipeline-1 pipeline --as user-17 --reason 'too dear'")]
    Reject(approvals::AnswerArgs),
    /// Stop a goal or a branch, and exit with 1 if anything still runs after the grace period
    #[command(after_help = "Example:\n  counterfoil stop refund-1 --branch clerk --reason 'took money'")]
    Stop(stop::Args),
    /// Declare that work which never reported its end runs no longer, and free what it reserved
    #[command(after_help = "Example:\n  counterfoil settle refund-1 '#4' --cost '0 EUR' --reason 'its worker crashed'")]
    Settle(settle::Args),
    /// Show the budgets that several goals share, what is spent and reserved, and by which goals
    #[command(after_help = "Example:\n  counterfoil mandate payroll --json")]
    Mandate(mandate::Args),
    /// Set or show the most that agents may ever be granted, whatever their scopes say
    #[command(subcommand)]
    #[command(after_help = "Example:\n  counterfoil ceilings set examples/limits/ceilings.toml")]
    Ceilings(ceilings::Command),
    /// Set or show the prices at which models' tokens count as money
    #[command(subcommand)]
    #[command(after_help = "Example:\n  counterfoil prices set examples/limits/prices.toml")]
    Prices(prices::Command),
    /// Stop an agent in every goal and deny it new work, and exit with 1 unless all its work confirms in time
    #[command(after_help = "Example:\n  counterfoil ban clerk --agent-version 2.1 --reason 'takes money'")]
    Ban(ban::Args),
    /// List the bans that are in force
    #[command(after_help = "Example:\n  counterfoil bans --json")]
    Bans(output::ListArgs),
    /// Print stops and answers as JSON Lines as they happen, until Ctrl-C
    #[command(after_help = "Example:\n  counterfoil watch refund-1")]
    Watch(runtime::WatchArgs),
    /// Print a goal's events, with their records and content, as JSON Lines
    #[command(after_help = "Example:\n  counterfoil events invoice-1001 4 > payment.json")]
    Events(events::Args),
    /// Get the proof of one event from the witness
    #[command(after_help = "Example:\n  counterfoil prove invoice-1001 4 -o payment.tlog-proof")]
    Prove(prove::Args),
    /// Save a whole goal as evidence, or what is held about a person
    #[command(
        after_help = "Examples:\n  counterfoil export invoice-1001 -o goal.json\n  counterfoil export --subject customer-88"
    )]
    Export(export::Args),
    /// Start an incident file, or open an incident
    #[command(subcommand)]
    #[command(after_help = "Example:\n  counterfoil incident new -o incident.toml")]
    Incident(incident::Command),
    /// List the open incidents, with the time left to report them
    #[command(after_help = "Example:\n  counterfoil incidents --json")]
    Incidents(output::ListArgs),
    /// Issue an Article 73 extract: a report on an incident with its evidence, for an authority
    #[command(
        after_help = "Examples:\n  counterfoil extract refund-1 --incident incident.toml --dry-run\n  counterfoil extract refund-1 --incident incident.toml -o extract.zip"
    )]
    Extract(extract::Args),
    /// Erase content for good: of a goal, a branch, an event or a data subject. Every proof still verifies
    #[command(
        after_help = "Examples:\n  counterfoil erase invoice-1001 --reason 'request 41'\n  counterfoil erase --subject customer-88 --reason 'request 42' --dry-run"
    )]
    Erase(custody::EraseArgs),
    /// Place a legal hold, which keeps goals' content from being erased and from expiring
    #[command(after_help = "Example:\n  counterfoil hold refund-1 --reason 'lawsuit'")]
    Hold(custody::HoldArgs),
    /// List the legal holds and incidents that keep content
    #[command(after_help = "Example:\n  counterfoil holds --json")]
    Holds(output::ListArgs),
    /// Lift a legal hold or a ban, or close an incident
    #[command(after_help = "Example:\n  counterfoil lift hold-20261225-1a2b3c4d --reason 'settled'")]
    Lift(custody::LiftArgs),
    /// Remove goals for good, with their records and ids. Only their hashes stay
    #[command(after_help = "An audit fails on a goal that was retired less than six months after its last event.\n\n\
        Example:\n  counterfoil retire invoice-1001 --reason 'past ten years'")]
    Retire(retire::Args),
    /// Get from a witness the policy by which to verify a ledger: its key and the ledger's
    #[command(
        after_help = "Example:\n  counterfoil policy --witness https://example.org:7421 --origin example.com/prod -o policy"
    )]
    Policy(policy::Args),
    /// Check a proof, an export, an extract, an alarm or signed acknowledgements offline, trusting only the policy
    #[command(
        after_help = "Examples:\n  counterfoil verify extract.zip --policy policy\n  counterfoil verify payment.tlog-proof --event payment.json\n  counterfoil verify goal.json --producers producers\n  counterfoil verify acks.jsonl --online"
    )]
    Verify(verify::Args),
    /// Check every goal of a period, or a sample, against the witness; keep the evidence, and exit with 1 on anything wrong
    #[command(
        after_help = "Examples:\n  counterfoil audit --since 2026-10-01 --until 2027-01-01 --sample 500 -o q4\n  counterfoil audit q4"
    )]
    Audit(audit::Args),
    /// Check that the root log, or one goal, only grew between two sizes
    #[command(after_help = "Example:\n  counterfoil consistency payment.tlog-proof --goal invoice-1001")]
    Consistency(consistency::Args),
    /// Follow the ledger and its witnesses, and exit with 1 on a split view, a rollback, a true alarm or a stale witness
    #[command(after_help = "Example:\n  counterfoil monitor --policy policy --once")]
    Monitor(monitor::Args),
    /// Print the script by which a shell completes these commands
    #[command(after_help = "Example:\n  counterfoil completions bash > counterfoil.bash")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// What a command that could do its job found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Fine,
    Wrong,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let matches = help::grouped(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match run(cli.command, &cli.options.noting(&matches)).await {
        Ok(Exit::Fine) => ExitCode::SUCCESS,
        Ok(Exit::Wrong) => ExitCode::from(1),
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

async fn run(command: Command, options: &Options) -> Result<Exit> {
    match command {
        Command::Demo { keep } => demo::run(keep).await,
        Command::Up(args) => up::run(args).await,
        Command::Status(args) => status::run(&args, options).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "counterfoil", &mut script);
            Ok(io::Write::write_all(&mut io::stdout(), &script).map(|()| Exit::Fine)?)
        }
        Command::Append(args) => send::run(args, options, input::read_events).await,
        Command::Import(args) => send::run(args, options, import::read).await,
        Command::Keygen(args) => keygen::run(args),
        Command::Proxy(command) => proxy::run(command, options).await,
        Command::Spool(args) => spool::run(args, options).await,
        Command::Goals(args) => goals::run(args, options).await,
        Command::Feed(args) => feed::run(args, options).await,
        Command::Tables(args) => tables::run(args, options).await,
        Command::Show(args) => show::run(args, options).await,
        Command::Gate(args) => gate::run(args, options).await,
        Command::Authorize(args) => runtime::authorize(args, options).await,
        Command::Approvals(args) => approvals::list(args, options).await,
        Command::Approve(args) => approvals::answer(args, Decision::Allowed, options).await,
        Command::Reject(args) => approvals::answer(args, Decision::Denied, options).await,
        Command::Stop(args) => stop::run(args, options).await,
        Command::Settle(args) => settle::run(args, options).await,
        Command::Mandate(args) => mandate::run(args, options).await,
        Command::Ceilings(command) => ceilings::run(command, options).await,
        Command::Prices(command) => prices::run(command, options).await,
        Command::Ban(args) => ban::run(args, options).await,
        Command::Bans(args) => ban::list(args, options).await,
        Command::Watch(args) => runtime::watch(args, options).await,
        Command::Events(args) => events::run(args, options).await,
        Command::Prove(args) => prove::run(args, options).await,
        Command::Export(args) => export::run(args, options).await,
        Command::Incident(command) => incident::run(command, options).await,
        Command::Incidents(args) => incident::list(args, options).await,
        Command::Extract(args) => extract::run(args, options).await,
        Command::Erase(args) => custody::erase(args, options).await,
        Command::Hold(args) => custody::hold(args, options).await,
        Command::Holds(args) => custody::list(args, options).await,
        Command::Lift(args) => custody::lift(args, options).await,
        Command::Retire(args) => retire::run(args, options).await,
        Command::Policy(args) => policy::run(args, options).await,
        Command::Verify(args) => verify::run(&args, options).await,
        Command::Audit(args) => audit::run(args, options).await,
        Command::Monitor(args) => monitor::run(args, options).await,
        Command::Consistency(args) => consistency::run(args, options).await,
    }
}
