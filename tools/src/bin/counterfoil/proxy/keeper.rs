//! What both proxies do with the ledger.

use std::{io::Write, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use counterfoil::{Client, Context, Refused, Work, spool::Spool};
use counterfoil_proto::event::{Cost, Event, Money};

use super::{billing::Billing, warn};
use crate::{
    options::Options,
    output::{count, json_line},
    safeguard::SafeguardArgs,
    spool,
};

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

fn identifier(text: &str) -> Result<String, String> {
    counterfoil_record::identifier(text).map(|()| text.to_owned()).map_err(|refusal| refusal.message)
}

pub(super) struct Keeper {
    pub client: Client,
    pub terms: Terms,
    /// The place of requests that name none.
    pub home: Context,
    pub spool: Option<Arc<Spool>>,
}

impl Keeper {
    pub fn new(terms: Terms, options: &Options) -> Result<Self> {
        let mut home = terms.goal.clone().map_or_else(Context::random, Context::new);
        home.branch = terms.branch.clone().unwrap_or_default();
        let (ledger, safeguards) = (options.lazy_ledger()?, terms.safeguards.open(options)?);
        let spool = terms.spool.open(options, safeguards.key_id(), warn)?.map(Arc::new);
        let ledger = ledger.with_spool(spool.clone()).with_safeguards(safeguards, warn);
        Ok(Self { client: Client::new(ledger, warn), terms, home, spool })
    }

    pub fn place(&self, traceparent: &str, baggage: &str) -> Context {
        let Some(mut named) = Context::from_headers(traceparent, baggage) else { return self.home.clone() };
        if self.terms.pin || named.goal == self.home.goal && named.branch.is_empty() {
            named.goal.clone_from(&self.home.goal);
            named.branch.clone_from(&self.home.branch);
        }
        named
    }

    pub fn billing(&self) -> Billing {
        Billing { client: self.client.clone(), price: self.terms.cost() }
    }

    pub async fn admit(&self, event: Event) -> Result<Work, Refused> {
        if self.terms.enforce { self.client.ask(event).await } else { self.client.begin(event).await }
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
            events.iter().try_for_each(|event| json_line(&mut lines, event))?;
            file.write_all(&lines)?;
            anyhow::Ok(path)
        };
        let path = save().with_context(|| format!("{lost}, and could not be saved"))?;
        bail!("{lost}; send them with `counterfoil append {}`", path.display())
    }
}
