//! Answering questions. The gRPC handlers and the HTTP routes are each a few lines over these calls.

mod events;
mod evidence;
mod feed;
mod goals;
mod grown;
mod health;
pub(crate) mod index;
mod judged;
mod kept;
mod oversight;
mod paging;
mod proofs;
mod search;
mod signatures;

use std::{sync::Arc, time::Duration};

use aws_lc_rs::aead::LessSafeKey;
use counterfoil_forest::Goal;
use counterfoil_proto::event::{Event, Retired, event::Kind};
use counterfoil_record::{limits, read_record};
use counterfoil_tlog::GoalKey;
pub(crate) use events::{entries, shows_content};
use kept::KeptGoals;
pub(crate) use kept::Reading;
pub(crate) use paging::PASSED_OVER;
use tokio::sync::Semaphore;

use crate::{
    Cause, RequestError, Tuning,
    core::{Hurry, Progress, Replica},
    cosign::Witnesses,
    error::no_such_goal,
    storage::{Groups, Point, is_retired, retired, retirement},
};

/// How long a read waits for a checkpoint. Only a failing disk can delay one so long.
const CHECKPOINT_PATIENCE: Duration = Duration::from_secs(5);
/// How long a proof waits for the witnesses.
const WITNESS_PATIENCE: Duration = Duration::from_secs(5);
/// A page takes no further entry once it has this size, which keeps it under gRPC's usual limit of 4 MiB.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

fn bad_token() -> RequestError {
    Cause::Invalid.with("page_token is not one that this listing gave")
}

/// Reads goals, proofs and listings.
#[derive(Clone)]
pub struct Reader {
    pub(crate) replica: Arc<Replica>,
    /// For this reader, the goals of any other group do not exist.
    pub(crate) groups: Groups,
    witnesses: Arc<Witnesses>,
    hurry: Hurry,
    kept_goals: Arc<KeptGoals>,
    /// All the goals that are being read at once may have as many events as the largest goal.
    events_in_use: Arc<Semaphore>,
    page_key: Arc<LessSafeKey>,
}

impl Reader {
    pub(crate) fn new(
        replica: Arc<Replica>,
        witnesses: Arc<Witnesses>,
        hurry: Hurry,
        tuning: Tuning,
    ) -> anyhow::Result<Self> {
        let kept_goals = Arc::new(KeptGoals::new(&replica, usize::from(tuning.read_cache) << 20));
        let events_in_use = Arc::new(Semaphore::new(limits::GOAL_EVENTS));
        let page_key = Arc::new(paging::page_key(&replica.checkpoints.signer)?);
        Ok(Self { replica, groups: Groups::All, witnesses, hurry, kept_goals, events_in_use, page_key })
    }

    /// The same, for the goals of `groups` alone.
    pub(crate) fn within(&self, groups: Groups) -> Arc<Self> {
        Arc::new(Self { groups, ..self.clone() })
    }

    /// Waits until the trees on disk have every event that has been acknowledged. If they cannot get there, what they
    /// have is still worth reading.
    pub(crate) async fn catch_up(&self) {
        let committed = self.acknowledged().await;
        // The sequencer looks for itself, so nobody is woken.
        self.replica.progress.send_if_modified(|progress| {
            progress.awaited = progress.committed;
            false
        });
        self.published(committed).await;
    }

    /// [`Self::catch_up`], with a checkpoint before its time. It is for one goal's readers, and not for those who poll all.
    pub(crate) async fn catch_up_now(&self) {
        self.hurry.ask(&self.replica.progress());
        self.catch_up().await;
    }

    /// The last commit that may have been acknowledged. A standby learns that from a look at the bucket that begins after now.
    async fn acknowledged(&self) -> u64 {
        let Progress { looks, is_standby, .. } = self.replica.progress();
        if is_standby {
            let has_looked = |now: &Progress| now.looks > looks + 1 || !now.is_standby || now.is_stuck();
            self.replica.within(CHECKPOINT_PATIENCE, has_looked).await;
        }
        self.replica.progress().committed
    }

    /// Waits for a checkpoint over `committed`, and does not hurry one that is put off.
    async fn published(&self, committed: u64) {
        self.replica
            .within(CHECKPOINT_PATIENCE, |progress| progress.published.commit >= committed || progress.is_stuck())
            .await;
    }

    /// [`Self::catch_up`], for work that may miss no event.
    pub(crate) async fn catch_up_fully(&self) -> Result<(), RequestError> {
        let committed = self.replica.progress().committed;
        self.catch_up().await;
        let progress = self.replica.progress();
        let behind = || Cause::Unavailable.with(progress.trouble().unwrap_or("the ledger is behind; try again"));
        if progress.published.commit >= committed { Ok(()) } else { Err(behind()) }
    }

    /// The goal with this key or id, which must not have been retired.
    pub(crate) async fn find(&self, name: &str) -> Result<Goal, RequestError> {
        let goal = self.find_tree(name).await?;
        if !is_retired(&goal) {
            return Ok(goal);
        }
        let record = self.replica.with(move |_, forest| retirement(forest, goal.tree_id)).await?.unwrap_or_default();
        let (gone, event) = (RequestError::from(retired()), read_record(&record).ok().and_then(|record| record.event));
        let Some(Event { time: Some(time), kind: Some(Kind::Retired(Retired { by, reason, .. })), .. }) = event else {
            return Err(gone);
        };
        let how = if by.is_empty() { "by its age".into() } else { format!("by {by:?}, for the reason {reason:?}") };
        Err(Cause::Retired.with(format!("{gone}. That was done at {time}, {how}")))
    }

    /// The same for one of which only the hashes are needed. The key wins, so that nobody can hide a goal by using its key as
    /// another's id.
    pub(crate) async fn find_tree(&self, name: &str) -> Result<Goal, RequestError> {
        let (keys, groups) = (GoalKey::candidates(name), self.groups.clone());
        let found = self.replica.with(move |replica, forest| {
            let find =
                |key| groups.goal(forest, key).inspect_err(|error| replica.storage.damage.suspect(Some(key), error));
            keys.map(find).find_map(Result::transpose).transpose()
        });
        let found = found.await?;
        found.ok_or_else(|| no_such_goal(name))
    }

    /// [`Self::find`], with every event that has been acknowledged.
    pub(crate) async fn find_latest(&self, name: &str) -> Result<Goal, RequestError> {
        self.catch_up_now().await;
        self.find(name).await
    }

    /// Refuses a name that is one goal's key and another's id, since an order must not reach the wrong goal.
    pub(crate) async fn check_names(&self, names: &[String]) -> Result<(), RequestError> {
        let keys = |name: &String| Some((name.parse::<GoalKey>().ok()?, GoalKey::of(name)));
        let doubtful: Vec<_> = names.iter().take(limits::HOLD_GOALS).filter_map(keys).collect();
        // The order's command finds a goal's group only once that goal is published.
        if !doubtful.is_empty() || !self.groups.are_all() {
            self.catch_up().await;
        }
        for (key, by_id) in doubtful {
            let groups = self.groups.clone();
            if self
                .replica
                .with(move |_, forest| Ok(groups.goal(forest, key)?.is_some() && groups.goal(forest, by_id)?.is_some()))
                .await?
            {
                return Err(Cause::Invalid.with(format!(
                    "goal: that names two goals. Write {} for the one with that id, or {} for the one with that key",
                    by_id.exact(),
                    key.exact()
                )));
            }
        }
        Ok(())
    }

    /// Fails if the ledger could not keep to a signed acknowledgement.
    pub(crate) fn check_may_promise(&self) -> Result<(), RequestError> {
        self.witnesses.check_may_promise()
    }

    /// Waits until a quorum has cosigned a root log of at least `size`.
    async fn witnessed(&self, size: u64) -> Result<Point, RequestError> {
        if !self.replica.within(WITNESS_PATIENCE, |progress| progress.witnessed.size >= size).await {
            return Err(Cause::Unavailable.with(
                "the events are stored, but the witnesses have not cosigned them yet; `counterfoil status` says why",
            ));
        }
        Ok(self.replica.progress().witnessed)
    }
}
