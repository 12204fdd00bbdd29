//! One process's copy of the ledger: what it has stored, and how far that has come.

use std::{sync::Arc, time::Duration};

use bytes::Buf;
use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Prices;
use counterfoil_redact::Redactor;
use counterfoil_service::RESTORED;
use counterfoil_tlog::GoalKey;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::{Pause, Progress, counts::Counts, secrets::Secrets};
use crate::{
    RequestError, Scheduler,
    clock::Clock,
    storage::{
        Checkpoints, Point, Storage,
        directory::HALTED,
        disk::{
            journal::Trailer,
            rows::{SETTINGS, last_notice},
        },
        limits,
    },
};

/// The last time on which this machine's clock and a witness's agreed, in seconds.
const AGREED_TIME: &[u8] = b"agreed time";

pub(crate) struct Replica {
    pub storage: Storage,
    pub checkpoints: Checkpoints,
    pub clock: Arc<Clock>,
    pub scheduler: Arc<dyn Scheduler>,
    pub progress: watch::Sender<Progress>,
    /// The number of the last notice that is on disk.
    pub noticed: watch::Sender<u64>,
    /// Changes whenever this ledger has added to the feed.
    pub alerted: watch::Sender<()>,
    /// Each search that waits for the judge is subscribed to this.
    pub waiting_searches: watch::Sender<()>,
    /// Held from reading the index of goals and the feed until the changes to them are committed.
    pub indexing: Mutex<()>,
    /// The prices that are on disk.
    pub prices: watch::Sender<Arc<Prices>>,
    pub counts: Counts,
    pub secrets: Arc<Secrets>,
    /// Cancelled when only a new start can mend the store, or say what is wrong with it.
    pub fatal: CancellationToken,
}

impl Replica {
    /// It starts paused, until the witnesses have been heard.
    pub fn new(
        storage: Storage,
        checkpoints: Checkpoints,
        clock: Arc<Clock>,
        scheduler: Arc<dyn Scheduler>,
        redactor: Redactor,
    ) -> Self {
        let marked = [(HALTED, Pause::Halted), (RESTORED, Pause::Restored)];
        let pause = marked.into_iter().find(|(file, _)| storage.directory.has(file)).map_or(Pause::Starting, |it| it.1);
        let progress = Progress { is_standby: storage.bucket.is_some(), pause: Some(pause), ..Progress::default() };
        let (progress, noticed) = (watch::Sender::new(progress), watch::Sender::default());
        Self {
            storage,
            checkpoints,
            clock,
            scheduler,
            progress,
            noticed,
            alerted: watch::Sender::default(),
            waiting_searches: watch::Sender::default(),
            indexing: Mutex::default(),
            prices: watch::Sender::default(),
            counts: Counts::default(),
            secrets: Arc::new(Secrets { redactor, ..Secrets::default() }),
            fatal: CancellationToken::new(),
        }
    }

    /// Announces what the store has. Once there is a writer, the sequencer announces its own commits.
    pub(super) fn read_progress(&self, forest: &Forest) -> Result<(), Error> {
        let agreed = forest.get(SETTINGS, AGREED_TIME)?.and_then(|row| row.as_slice().try_get_u64().ok());
        Checkpoints::last_cosigned(forest)?.into_iter().chain(agreed).for_each(|time| self.clock.remember(time));
        let (last, published) = (Trailer::last(forest)?, Point::of(&forest.last_tree_head()?));
        let witnessed =
            if self.checkpoints.needs_nobody() { published } else { self.checkpoints.last_witnessed(forest)? };
        self.noticed.send_replace(last_notice(forest)?);
        self.prices.send_replace(Arc::new(limits::prices(forest)?));
        self.progress.send_modify(|progress| {
            (progress.committed, progress.published, progress.witnessed) = (last.commit, published, witnessed);
        });
        Ok(())
    }

    /// Stores the agreed time. A ledger with no new events would otherwise start again from that of its last cosignature.
    pub fn save_time(&self) -> Result<(), Error> {
        let Some(agreed) = self.clock.agreed() else { return Ok(()) };
        self.storage.store.with(|forest| {
            let mut batch = forest.batch();
            batch.put(SETTINGS, AGREED_TIME, &agreed.to_be_bytes());
            forest.write(batch)
        })
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Waits until `reached`.
    pub async fn until(&self, reached: impl FnMut(&Progress) -> bool) {
        // The sender lives as long as `self`, so this cannot fail.
        drop(self.progress.subscribe().wait_for(reached).await);
    }

    /// Waits until `reached`, and says whether that happened within `patience`.
    pub async fn within(&self, patience: Duration, reached: impl FnMut(&Progress) -> bool) -> bool {
        self.scheduler.timeout(patience, self.until(reached)).await.is_some()
    }

    /// Runs `work` on the store, where it holds up no task.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &Forest) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, RequestError> {
        let replica = self.clone();
        self.scheduler.blocking(move || Ok(replica.storage.with(|forest| work(&replica, forest))?)).await
    }

    /// The same, where work that `is_heavy` gives way to all other, unless a search waits for the judge.
    pub async fn yielding<T: Send + 'static>(
        self: &Arc<Self>,
        is_heavy: bool,
        work: impl FnOnce(&Self, &Forest) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, RequestError> {
        if !is_heavy || self.waiting_searches.receiver_count() > 0 {
            return self.with(work).await;
        }
        let replica = self.clone();
        self.scheduler.background(move || Ok(replica.storage.with(|forest| work(&replica, forest))?)).await
    }

    /// The same as [`Self::with`], for work on one `goal`, which is checked if the work meets damage.
    pub async fn with_goal<T: Send + 'static>(
        self: &Arc<Self>,
        goal: GoalKey,
        work: impl FnOnce(&Self, &Forest) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, RequestError> {
        self.with(move |replica, forest| {
            work(replica, forest).inspect_err(|error| replica.storage.damage.suspect(Some(goal), error))
        })
        .await
    }
}
