//! What the leader's two tasks share that move the [`Marks`] on: the one that packs, and the one that frees what is packed.

use std::time::Duration;

use counterfoil_forest::Error;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Custody;
use crate::{
    Cause, RequestError,
    core::{Guarded, Replica},
    storage::{
        bucket::Bucket,
        disk::rows::{Changes, SETTINGS},
        packs::Marks,
    },
};

/// How often a task that has found nothing to do looks again, unless the marks change first.
const LOOK: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Packing,
    Freeing,
}

/// For each [`Stage`], whether its last round has failed.
pub(super) type Failing = [bool; 2];

impl Custody {
    /// Returns once this ledger can start a round, with what tells of changes from then on.
    pub(super) async fn before_round(&self) -> watch::Receiver<Failing> {
        self.replica.until(|progress| progress.trouble().is_none()).await;
        self.failing.subscribe()
    }

    /// Notes the `outcome` of a round, which says whether there may be more to do, and returns once the next is due.
    pub(super) async fn after_round(
        &self,
        stage: Stage,
        outcome: Result<bool, RequestError>,
        mut changes: watch::Receiver<Failing>,
    ) {
        let has_failed = outcome.is_err();
        self.failing.send_if_modified(|all| std::mem::replace(&mut all[stage as usize], has_failed) != has_failed);
        match outcome {
            Ok(true) => (),
            Ok(false) => _ = self.replica.scheduler.timeout(LOOK, changes.changed()).await,
            // It has been logged, and the next round starts from what is stored.
            Err(why) => {
                self.packing_failure.send_replace(Some(why));
                self.replica.scheduler.sleep(AFTER_FAILURE).await;
            }
        }
    }

    pub(super) async fn marks(&self) -> Result<Marks, RequestError> {
        self.replica.with(|_, forest| Marks::load(forest)).await
    }

    /// Commits `changes`, unless the marks are no longer as they were `before`. Says whether it has.
    pub(super) async fn commit_if_unchanged(&self, before: &Marks, changes: Changes) -> Result<bool, RequestError> {
        let is_made =
            self.intake.write(Guarded { changes, table: SETTINGS, key: Marks::KEY, row: before.row() }).await?;
        self.failing.send_if_modified(|_| is_made);
        Ok(is_made)
    }

    /// Commits what `change` makes of the marks, with the rows that it adds.
    pub(super) async fn change_marks(&self, change: impl Fn(&mut Marks, &mut Changes)) -> Result<(), RequestError> {
        loop {
            let (before, mut changes) = (self.marks().await?, Changes::default());
            let mut after = before.clone();
            change(&mut after, &mut changes);
            after.stage(&mut changes);
            if self.commit_if_unchanged(&before, changes).await? {
                return Ok(());
            }
        }
    }

    /// What `work` makes of the bucket, if there is one. It is told whether it should go on.
    pub(super) async fn in_bucket<T: Send + 'static>(
        &self,
        stopping: &CancellationToken,
        work: impl FnOnce(&Replica, &Bucket, &dyn Fn() -> bool) -> Result<T, Error> + Send + 'static,
    ) -> Result<Option<T>, RequestError> {
        let (replica, stopping) = (self.replica.clone(), stopping.clone());
        let run = move || {
            let goes_on = || !stopping.is_cancelled() && !replica.progress().is_standby;
            if !goes_on() {
                return Err(Cause::Unavailable.with("the ledger has stopped leading"));
            }
            let done = replica.storage.bucket.as_ref().map(|bucket| work(&replica, bucket, &goes_on)).transpose();
            Ok(done.inspect_err(|error| replica.storage.damage.suspect(None, error))?)
        };
        self.replica.scheduler.blocking(run).await
    }
}
