//! Delivering the feed to the addresses of the configuration file, at least once.
//!
//! The ledger that leads runs a [`Courier`] for each. A cursor moves only after its alert is taken or set aside, and is stored a moment later, apart
//! from the deliveries. So a crash or a takeover repeats the last alerts and loses none.

mod address;
mod courier;
mod cursors;
mod message;
mod set_aside;
mod settings;
mod sign;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use courier::Courier;
use futures_util::{FutureExt, future::select_all};
use message::Source;
pub(crate) use settings::{Webhook, public_url};
use tokio::sync::Mutex;

use crate::{
    Ledger, RequestError,
    core::{Pause, Progress},
    query::index::Position,
};

/// How often cursors that have moved are stored.
const STORING: Duration = Duration::from_millis(500);
/// How long a ledger that starts or stops waits for that.
const PATIENCE: Duration = Duration::from_secs(1);
/// The metrics count up to so many alerts that one webhook has set aside.
const COUNTED: usize = 10_000;

pub(crate) struct Webhooks {
    ledger: Ledger,
    couriers: Vec<Courier>,
    /// The number of the feed's last alert when this process started, after which a new webhook begins.
    present: u64,
    /// Whether the couriers' cursors are ahead of the stored ones or level, because this ledger has led since it loaded them.
    is_current: AtomicBool,
    storing: Mutex<()>,
}

/// How one webhook stands, for the metrics.
pub(crate) struct Standing<'a> {
    pub name: &'a str,
    pub delivered: u64,
    pub failures: u64,
    pub set_aside: u64,
    /// How many alerts the feed has after its stored cursor, and how many are set aside.
    pub backlog: Option<u64>,
}

/// A ledger that its witnesses have stopped still delivers, since that is an alarm.
fn delivers(progress: &Progress) -> bool {
    progress.pause == Some(Pause::Halted) || !progress.is_away() && matches!(progress.pause, None | Some(Pause::Outrun))
}

impl Webhooks {
    /// Stores the cursors of new webhooks if this ledger leads. It must come before the ledger's tasks, which raise alerts.
    pub async fn start(ledger: &Ledger, webhooks: Vec<Webhook>, public_url: String) -> Arc<Self> {
        let (replica, origin) = (&ledger.replica, ledger.replica.checkpoints.origin.clone());
        let source = Arc::new(Source { origin, public_url });
        let couriers: Vec<_> = webhooks.into_iter().map(|it| Courier::new(it, ledger, source.clone())).collect();
        // A ledger with a damaged store still starts, and a new webhook then begins wherever the feed is once that can be read.
        let present = replica.with(|_, forest| Position::load(forest)).await.map_or(u64::MAX, |it| it.alerts);
        let (is_current, storing) = Default::default();
        let webhooks = Self { ledger: ledger.clone(), couriers, present, is_current, storing };
        if !webhooks.couriers.is_empty() && !replica.progress().is_away() && webhooks.resume().await.is_ok() {
            webhooks.store_briefly().await;
        }
        Arc::new(webhooks)
    }

    /// Delivers whenever this ledger is the one to.
    pub async fn run(self: Arc<Self>) {
        let replica = &self.ledger.replica;
        if self.couriers.is_empty() {
            return;
        }
        loop {
            replica.until(delivers).await;
            let step_backs = replica.progress().step_backs;
            if self.resume().await.is_ok() {
                tokio::select! {
                    biased;
                    () = replica.until(|it| !delivers(it) || it.step_backs != step_backs) => (),
                    () = self.keep_storing() => (),
                    _ = select_all(self.couriers.iter().map(|courier| courier.run().boxed())) => (),
                }
            }
            self.is_current.store(false, SeqCst);
            replica.scheduler.sleep(STORING).await;
        }
    }

    /// Sets each courier's cursor to the stored one.
    async fn resume(&self) -> Result<(), RequestError> {
        let (stored, last) = self.ledger.replica.with(|_, forest| cursors::load(forest)).await?;
        for Courier { webhook, cursor, .. } in &self.couriers {
            cursor.store(stored.get(&webhook.name).copied().unwrap_or(self.present).min(last), SeqCst);
        }
        self.is_current.store(true, SeqCst);
        Ok(())
    }

    async fn keep_storing(&self) {
        loop {
            self.store().await;
            self.ledger.replica.scheduler.sleep(STORING).await;
        }
    }

    /// A failure costs only repeats, and the sequencer has logged its cause.
    async fn store(&self) {
        let _alone = self.storing.lock().await;
        if self.is_current.load(SeqCst) {
            let all = self.couriers.iter().map(|it| (it.webhook.name.clone(), it.cursor.load(SeqCst))).collect();
            drop(cursors::store(&self.ledger, all).await);
        }
    }

    /// Stores the cursors now, and waits only a moment for that.
    pub async fn store_briefly(&self) {
        self.ledger.replica.scheduler.timeout(PATIENCE, self.store()).await;
    }

    pub fn standings(&self) -> Vec<Standing<'_>> {
        let store = &self.ledger.replica.storage.store;
        let stored = store.with(cursors::load).ok();
        let backlog = |name: &String| {
            let (cursors, last) = stored.as_ref()?;
            let set_aside = store.with(|forest| set_aside::list(forest, name, 0, COUNTED)).ok()?.len() as u64;
            Some(last.saturating_sub(cursors.get(name).copied().unwrap_or(self.present)) + set_aside)
        };
        let each = self.couriers.iter().map(|it| Standing {
            name: &it.webhook.name,
            delivered: it.delivered.get(),
            failures: it.failures.get(),
            set_aside: it.set_aside.get(),
            backlog: backlog(&it.webhook.name),
        });
        each.collect()
    }
}
