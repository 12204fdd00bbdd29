//! What both proxies do with the ledger.

use std::{io::Write, time::Duration};

use anyhow::{Context as _, Result, bail};
use counterfoil::{Client, Context, Ledger, Refused, Work};
use counterfoil_proto::{
    event::{Cost, Event, Money},
    ledger::AuthorizeRequest,
};
use tonic::Code;

use super::{
    billing::Billing,
    opening::{Opening, OpeningArgs},
    warn,
};
use crate::{
    options::Options,
    output::{count, json_line},
    safeguard::SafeguardArgs,
};

/// How long the ledger has to say whether a trace is a goal with an opening.
const LOOK: Duration = Duration::from_secs(2);

#[derive(Clone, clap::Args)]
pub(super) struct Terms {
    /// The goal of requests that name none in `traceparent` or `baggage` [default: a new one]
    #[arg(long, value_name = "ID", env = "COUNTERFOIL_GOAL", value_parser = identifier)]
    pub goal: Option<String>,
    /// The id of the handover in that goal under which they lie
    #[arg(long, value_name = "ID", env = "COUNTERFOIL_BRANCH", requires = "goal", value_parser = identifier)]
    branch: Option<String>,
    /// Use --goal and --branch even where a request names others
    #[arg(long, requires = "goal")]
    pin: bool,
    /// Ask the ledger first, and refuse what it denies or cannot answer
    #[arg(long)]
    pub enforce: bool,
    /// The price of one call or task, such as '0.05 EUR'. Without it, each counts at what it reserved
    #[arg(long, value_name = "MONEY")]
    cost: Option<Money>,
    /// The most that one can cost, with what is recorded below it. It is reserved while it runs [default: --cost]
    #[arg(long, value_name = "MONEY")]
    max_cost: Option<Money>,
    #[command(flatten)]
    opening: OpeningArgs,
    #[command(flatten)]
    safeguards: SafeguardArgs,
}

impl Terms {
    pub fn cost(&self) -> Option<Cost> {
        self.cost.clone().map(|money| Cost { money: Some(money), ..Cost::default() })
    }

    pub fn max_cost(&self) -> Option<Money> {
        self.max_cost.clone().or_else(|| self.cost.clone())
    }
}

pub(super) fn identifier(text: &str) -> Result<String, String> {
    counterfoil_record::identifier(text).map(|()| text.to_owned()).map_err(|refusal| refusal.message)
}

pub(super) struct Keeper {
    pub client: Client,
    pub terms: Terms,
    /// The place of requests that name none.
    pub home: Context,
    /// Present if the proxy opens that goal itself.
    pub opening: Option<Opening>,
    /// For what the client does not do. It has no safeguards.
    pub reader: Ledger,
}

impl Keeper {
    pub fn new(terms: Terms, options: &Options) -> Result<Self> {
        let mut home = terms.goal.clone().map_or_else(Context::random, Context::new);
        home.branch = terms.branch.clone().unwrap_or_default();
        let (opening, reader) =
            (Opening::new(&terms.opening, terms.enforce && terms.goal.is_none())?, options.lazy_ledger()?);
        let ledger = options.lazy_ledger()?.with_safeguards(terms.safeguards.open(options)?, warn);
        Ok(Self { client: Client::new(ledger, warn), terms, home, opening, reader })
    }

    pub fn place(&self, traceparent: &str, baggage: &str) -> Context {
        let Some(mut named) = Context::from_headers(traceparent, baggage) else { return self.home.clone() };
        // A scope that a client could leave by naming another goal would bind nobody.
        let is_pinned = self.terms.pin || self.terms.opening.scope.is_some();
        if is_pinned || named.goal == self.home.goal && named.branch.is_empty() {
            named.goal.clone_from(&self.home.goal);
            named.branch.clone_from(&self.home.branch);
        }
        named
    }

    pub fn billing(&self) -> Billing {
        Billing { client: self.client.clone(), price: self.terms.cost() }
    }

    /// The opening of `goal`, if that is the proxy's to make.
    pub fn opening_of(&self, goal: &str) -> Option<&Opening> {
        self.opening.as_ref().filter(|_| goal == self.home.goal)
    }

    /// Opens the goal of `event` if that is the proxy's own, and has no opening yet.
    pub async fn open_for(&self, event: &Event) {
        if let Some(opening) = self.opening_of(&event.goal) {
            opening.open(&self.client, &self.home, event).await;
        }
    }

    /// Whether the ledger would decide on `request`, if only its goal had an opening. Such a request is not recorded. Any other is,
    /// so [`Self::admit`] must follow.
    pub async fn lacks_opening(&self, request: &Event) -> bool {
        let request = AuthorizeRequest { event: Some(request.clone()), ..AuthorizeRequest::default() };
        let answer = tokio::time::timeout(LOOK, self.reader.rpc().authorize(request)).await;
        matches!(answer, Ok(Err(status)) if status.code() == Code::Aborted)
    }

    pub async fn admit(&self, event: Event) -> Result<Work, Refused> {
        self.open_for(&event).await;
        if self.terms.enforce { self.client.ask(event).await } else { self.client.begin(event).await }
    }

    /// What the ledger has not taken by then is saved for `append`.
    pub async fn close(&self, patience: Duration) -> Result<()> {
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
