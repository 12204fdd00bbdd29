//! What both proxies do with the ledger.

use std::{future::ready, io::Write, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use counterfoil::{
    Client, Context, Error, Ledger, Refused, Work,
    spool::{Spool, without_secrets},
};
use counterfoil_proto::{
    event::{Ceiling, Cost, Event, Money},
    ledger::AuthorizeRequest,
};
use counterfoil_record::pattern::matches;
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::{
    billing::Billing,
    opening::{Opening, OpeningArgs},
    pauses,
    saved::{Folder, Place},
    warn,
};
use crate::{
    options::Options,
    output::{count, json_line},
    safeguard::SafeguardArgs,
    spool,
};

/// How long the ledger has to answer a question about a goal.
pub const LOOK: Duration = Duration::from_secs(2);
/// The same, where work is refused without its answer.
const DECISION: Duration = Duration::from_secs(5);
/// How long someone else's opening may be on its way.
const LATE_OPENING: Duration = Duration::from_secs(1);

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
    #[command(flatten)]
    spool: spool::Folder,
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
    /// Present if the proxy may open that goal itself.
    pub opening: Option<Opening>,
    /// For what the client does not do. It has no safeguards.
    pub reader: Ledger,
    ledger_url: String,
    spool: Option<Arc<Spool>>,
}

impl Keeper {
    pub fn new(terms: Terms, options: &Options) -> Result<Self> {
        let mut home = terms.goal.clone().map_or_else(Context::random, Context::new);
        home.branch = terms.branch.clone().unwrap_or_default();
        let opening = Opening::new(&terms.opening, terms.enforce && terms.branch.is_none(), terms.goal.is_some())?;
        let reader = options.lazy_ledger()?;
        let (ledger, safeguards) = (options.lazy_ledger()?, terms.safeguards.open(options)?);
        let spool = terms.spool.open(options, terms.safeguards.key_id()?, warn)?.map(Arc::new);
        let ledger = ledger.with_spool(spool.clone()).with_safeguards(safeguards, warn);
        let ledger_url = options.ledger_url().to_owned();
        Ok(Self { client: Client::new(ledger, warn), terms, home, opening, reader, ledger_url, spool })
    }

    pub fn place(&self, traceparent: &str, baggage: &str) -> Context {
        let Some(mut named) = Context::from_headers(traceparent, baggage) else { return self.home.clone() };
        // A scope that a client could leave by naming another goal would bind nobody.
        let is_pinned = self.terms.pin || self.terms.opening.scope.is_some();
        if is_pinned || named.goal == self.home.goal && named.branch.is_empty() {
            named.goal.clone_from(&self.home.goal);
            named.branch.clone_from(&self.home.branch);
            named.above.clear();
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
        if let Some(opening) = self.opening_of(&event.goal).filter(|opening| opening.is_own) {
            opening.open(&self.client, event, &event.agent, ready(Some(true))).await;
        }
    }

    /// Opens the goal that `--goal` names if nobody else has, and a ceiling stands in for its scope. An opening with neither would
    /// allow nothing, and no later one could mend that. [`Self::admit`] must follow, as after [`Self::lacks_opening`].
    pub async fn open_named_for(&self, request: &Event, caller: &str) {
        let Some(opening) = self.opening_of(&request.goal).filter(|opening| !opening.is_own) else { return };
        let is_wanted = async {
            let allows = |it: &Ceiling| {
                matches(&it.agent, opening.agent(caller))
                    && it.scope.as_ref().is_some_and(|scope| scope.allow.is_some())
            };
            let has_ceiling = match timeout(LOOK, self.reader.limits()).await.ok()? {
                Ok(limits) => limits.ceilings.iter().flat_map(|edition| &edition.items).any(allows),
                Err(Error::Unreachable { .. }) => return None,
                // A writer may not read them, so the operator's `--agent` has to say that there is one.
                Err(_) => opening.is_named(),
            };
            if !has_ceiling || !self.lacks_opening(request).await? {
                return Some(false);
            }
            sleep(LATE_OPENING).await;
            self.lacks_opening(request).await
        };
        opening.open(&self.client, request, caller, is_wanted).await;
    }

    /// Whether the ledger would decide on `request`, if only its goal had an opening. Such a request is not recorded. Any other may
    /// be, so [`Self::admit`] must follow.
    pub async fn lacks_opening(&self, request: &Event) -> Option<bool> {
        let request = AuthorizeRequest { event: Some(request.clone()), ..AuthorizeRequest::default() };
        match timeout(LOOK, self.reader.rpc().authorize(request)).await.ok()? {
            Ok(_) => Some(false),
            Err(status) => (status.code() == Code::Aborted).then_some(true),
        }
    }

    /// Whether the ledger has a stop for the place of `event`. This is for work that is not put to it there.
    pub async fn has_stop(&self, event: &Event) -> Result<bool, Error> {
        let stopped = self.reader.stopped_branches(&event.goal, DECISION).await?;
        Ok(stopped.iter().any(|branch| ["", &event.id, &event.parent, &event.span].contains(&branch.as_str())))
    }

    /// Where the open tasks of `server` are saved, if there is a spool. The proxy may listen on an `address`.
    pub fn tasks(&self, server: &str, address: Option<&str>) -> Result<Option<Arc<Folder>>> {
        let place = Place { ledger: &self.ledger_url, server, address };
        self.spool.as_ref().map(|spool| Folder::open(spool, &place).map(Arc::new)).transpose()
    }

    /// `above` is that of the place of `event`. The ledger needs no such hint for a decision.
    pub async fn admit(&self, event: Event, above: &[String]) -> Result<Work, Refused> {
        self.open_for(&event).await;
        if self.terms.enforce { self.client.ask(event).await } else { self.client.begin_below(above, event).await }
    }

    /// Once the proxy's own goal is stopped and no longer `has_work`, closes it, which confirms the stop.
    pub async fn confirm_stop(&self, has_work: impl Fn() -> bool) {
        let Some(opening) = &self.opening else { return };
        opening.stopped().await;
        let mut pause = pauses(Duration::from_millis(250));
        while has_work() {
            sleep(pause()).await;
        }
        opening.close(&self.client);
    }

    /// Closes the proxy's own goal if the proxy chose its id, since nobody else can go on with it.
    pub fn close_unnamed_goal(&self) {
        if let (Some(opening), None) = (&self.opening, &self.terms.goal) {
            opening.close(&self.client);
        }
    }

    /// What the ledger has not taken by then stays in the spool, or else is saved for `append`.
    pub async fn close(&self, patience: Duration) -> Result<()> {
        let Err(events) = self.client.close(patience).await else { return Ok(()) };
        let lost = format!("{} did not reach the ledger", count(events.len() as u64, "event"));
        if self.client.is_spooled() {
            bail!("{lost}; the next proxy sends what is in the spool, and so does `counterfoil spool send`");
        }
        let save = || {
            let (mut file, path) =
                tempfile::Builder::new().prefix("counterfoil-").suffix(".jsonl").tempfile()?.keep()?;
            let mut lines = Vec::new();
            events.iter().try_for_each(|event| json_line(&mut lines, &without_secrets(event)))?;
            file.write_all(&lines)?;
            anyhow::Ok(path)
        };
        let path = save().with_context(|| format!("{lost}, and could not be saved"))?;
        bail!("{lost}; send them with `counterfoil append {}`", path.display())
    }
}
