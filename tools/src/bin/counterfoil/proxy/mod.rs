//! `proxy`: recording, enforcing and stopping for programs that know nothing of the ledger.

mod a2a;
mod mcp;

use std::{io::Write, time::Duration};

use anyhow::{Context as _, Result, bail};
use counterfoil::{Client, Context, Refused, Work};
use counterfoil_proto::event::{Cost, Event, Money};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Verdict,
    options::Options,
    output::{count, json_line, plain},
};

/// The largest message, in either direction.
const MESSAGE_BYTES: usize = 64 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stand in for an MCP server that speaks over standard input and output
    #[command(after_help = "Example:\n  counterfoil proxy mcp --enforce -- python server.py")]
    Mcp(mcp::Args),
    /// Stand in front of one remote A2A agent
    #[command(after_help = "Example:\n  counterfoil proxy a2a --to https://agent.example --keys agent.jwks")]
    A2a(a2a::Args),
}

pub async fn run(command: Command, options: &Options) -> Result<Verdict> {
    match command {
        Command::Mcp(args) => mcp::run(args, options).await,
        Command::A2a(args) => a2a::run(args, options).await,
    }
}

#[derive(Clone, clap::Args)]
struct Terms {
    /// The goal of requests that name none in `traceparent` or `baggage` [default: a new one]
    #[arg(long, value_name = "ID", env = "COUNTERFOIL_GOAL", value_parser = identifier)]
    goal: Option<String>,
    /// The id of the handover in that goal under which they lie
    #[arg(long, value_name = "ID", env = "COUNTERFOIL_BRANCH", requires = "goal", value_parser = identifier)]
    branch: Option<String>,
    /// Use --goal and --branch even where a request names others
    #[arg(long, requires = "goal")]
    pin: bool,
    /// Ask the ledger first, and refuse what it denies or cannot answer
    #[arg(long)]
    enforce: bool,
    /// The price of one call or task, such as '0.05 EUR'. Without it, they use up no budget of money
    #[arg(long, value_name = "MONEY")]
    cost: Option<Money>,
    /// The most that one can cost, with what is recorded below it. It is reserved while it runs [default: --cost]
    #[arg(long, value_name = "MONEY")]
    max_cost: Option<Money>,
}

impl Terms {
    fn cost(&self) -> Option<Cost> {
        self.cost.clone().map(|money| Cost { money: Some(money), ..Cost::default() })
    }

    fn max_cost(&self) -> Option<Money> {
        self.max_cost.clone().or_else(|| self.cost.clone())
    }
}

fn identifier(text: &str) -> Result<String, String> {
    counterfoil_audit::identifier(text).map(|()| text.to_owned()).map_err(|refusal| refusal.message)
}

/// What both proxies do with the ledger.
struct Keeper {
    client: Client,
    terms: Terms,
    /// The place of requests that name none.
    home: Context,
}

/// Standard output may belong to the protocol, and standard error may be closed.
fn warn(message: impl std::fmt::Display) {
    drop(writeln!(std::io::stderr(), "counterfoil: {}", plain(&message.to_string())));
}

impl Keeper {
    fn new(terms: Terms, options: &Options) -> Result<Self> {
        let mut home = terms.goal.clone().map_or_else(Context::random, Context::new);
        home.branch = terms.branch.clone().unwrap_or_default();
        Ok(Self { client: Client::new(options.lazy_ledger()?, warn), terms, home })
    }

    fn place(&self, traceparent: &str, baggage: &str) -> Context {
        let Some(mut named) = Context::from_headers(traceparent, baggage) else { return self.home.clone() };
        if self.terms.pin || named.goal == self.home.goal && named.branch.is_empty() {
            named.goal.clone_from(&self.home.goal);
            named.branch.clone_from(&self.home.branch);
        }
        named
    }

    async fn admit(&self, event: Event) -> Result<Work, Refused> {
        if self.terms.enforce { self.client.ask(event).await } else { self.client.begin(event).await }
    }

    /// What the ledger has not taken by then is saved for `append`.
    async fn close(&self, patience: Duration) -> Result<()> {
        let Err(events) = self.client.close(patience).await else { return Ok(()) };
        let lost = format!("{} did not reach the ledger", count(events.len() as u64, "event"));
        let save = || {
            let (mut file, path) =
                tempfile::Builder::new().prefix("counterfoil-").suffix(".jsonl").tempfile()?.keep()?;
            let mut lines = Vec::new();
            events.iter().try_for_each(|event| json_line(&mut lines, event))?;
            file.write_all(&lines)?;
            anyhow::Ok(path)
        };
        let path = save().with_context(|| format!("{lost}, and could not be saved"))?;
        bail!("{lost}; send them with `counterfoil append {}`", path.display())
    }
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
