//! The leader's task that [packs](crate::storage::packs) what is due, frees what is packed, and sees purges through.

use std::{sync::Arc, time::Duration};

use counterfoil_forest::{Error, Forest};
use tokio_util::sync::CancellationToken;

use super::Custody;
use crate::{
    Cause, RequestError,
    core::{Guarded, Replica},
    storage::{
        bucket::Bucket,
        disk::rows::{Changes, SETTINGS},
        packs::{Draft, Marks, due_heads},
    },
};

/// How often it looks whether a purge is wanted, or the cache is full.
const LOOK: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// What is due gathers for this part of `--pack-after`, so that a quiet ledger makes few packs.
const GATHERING: u32 = 8;

/// What the task remembers. Nothing is lost without it.
struct Packer {
    custody: Custody,
    pack_after: Duration,
    stopping: CancellationToken,
    /// When it next packs what is due by its age, by the monotonic clock.
    next_round: Duration,
    /// Whether the last draft was discarded.
    was_discarded: bool,
    /// The last draft, unless any of its packs may have been stored. Giving one up takes the names of its packs for good.
    unused: Option<Draft>,
}

impl Custody {
    /// Runs until the ledger stops.
    pub(crate) async fn keep_packing(self, pack_after: Duration, stopping: CancellationToken) {
        let replica = self.replica.clone();
        let mut packer = Packer {
            custody: self,
            pack_after,
            stopping,
            next_round: Duration::ZERO,
            was_discarded: false,
            unused: None,
        };
        while !packer.stopping.is_cancelled() {
            replica.until(|progress| progress.trouble().is_none()).await;
            // A failure has been logged, and the next round starts from what is stored.
            match packer.round().await {
                Ok(true) => (),
                Ok(false) => replica.scheduler.sleep(LOOK).await,
                Err(why) => {
                    packer.custody.packing_failure.send_replace(Some(why));
                    replica.scheduler.sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    pub(super) async fn marks(&self) -> Result<Marks, RequestError> {
        self.replica.with(|_, forest| Marks::load(forest)).await
    }

    /// Commits `changes`, unless the marks are no longer as they were `before`. Says whether it has.
    async fn commit_if_unchanged(&self, before: &Marks, changes: Changes) -> Result<bool, RequestError> {
        self.intake.write(Guarded { changes, table: SETTINGS, key: Marks::KEY, row: before.row() }).await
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
}

impl Packer {
    /// Does some of what is due, and says whether there may be more.
    async fn round(&mut self) -> Result<bool, RequestError> {
        // A goal that cannot be packed holds up no freeing of what came before it, and a bucket on hold no packing.
        let (packed, freed) = (self.pack().await, self.free().await);
        self.finish_purge().await?;
        Ok(packed? | freed?)
    }

    /// Makes one draft's packs, if any are due, and says whether it has.
    async fn pack(&mut self) -> Result<bool, RequestError> {
        let (custody, replica) = (&self.custody, &self.custody.replica);
        let age = (replica.clock.monotonic() >= self.next_round).then_some(self.pack_after);
        let (before, heads, is_urgent) = replica.with(move |replica, forest| due(replica, forest, age)).await?;
        if heads == before.heads {
            self.next_round = age.map_or(self.next_round, |age| replica.clock.monotonic() + age / GATHERING);
            return Ok(false);
        }
        let _turn = if self.was_discarded { Some(custody.packing_turn.write().await) } else { None };
        let mut marks = before.clone();
        if marks.draft.is_none() || marks.draft != self.unused {
            let mut changes = Changes::default();
            marks = marks.begin_draft(heads, &mut changes);
            if !custody.commit_if_unchanged(&before, changes).await? {
                return Ok(true);
            }
            self.unused = marks.draft;
        }
        let (drafted, can_wait) = (marks.clone(), !is_urgent && !self.was_discarded);
        let made = replica.yielding(can_wait, move |replica, forest| replica.storage.make_packs(forest, &drafted));
        let Some(made) = made.await?.map(Arc::new) else { return Ok(false) };
        self.unused = None;
        let (drafted, sent) = (marks.clone(), made.clone());
        self.in_bucket(move |_, bucket, _| bucket.create_packs(&sent.packs)).await?;
        let stored = replica.with(move |replica, forest| {
            let stored = replica.storage.store_packs(forest, &drafted, &made)?;
            replica.storage.trim_cache().map(|()| stored)
        });
        let is_entered = match stored.await? {
            Some(changes) => custody.commit_if_unchanged(&marks, changes).await?,
            None => false,
        };
        self.was_discarded = !is_entered;
        Ok(is_entered)
    }

    /// Frees the journal, as far as it is packed, and says whether it has.
    async fn free(&self) -> Result<bool, RequestError> {
        let (custody, replica) = (&self.custody, &self.custody.replica);
        let read = replica.with(|_, forest| {
            let before = Marks::load(forest)?;
            Ok(before.with_all_freed(forest)?.map(|after| (before, after)))
        });
        let Some((before, after)) = read.await? else { return Ok(false) };
        let (freed, freed_content) = (after.freed, after.freed_content);
        while self.in_bucket(|_, bucket, _| bucket.oldest_snapshot()).await?.is_some_and(|oldest| oldest <= freed) {
            self.snapshot().await?;
        }
        self.in_bucket(move |_, bucket, goes_on| bucket.empty_freed(&before, &after, goes_on)).await?;
        let raise = |marks: &mut Marks, _: &mut Changes| {
            (marks.freed, marks.freed_content) = (marks.freed.max(freed), marks.freed_content.max(freed_content));
        };
        custody.change_marks(raise).await.map(|()| true)
    }

    /// Once a purge has been through this disk, it replaces the snapshots, which still have what was deleted.
    async fn finish_purge(&self) -> Result<(), RequestError> {
        let (custody, replica) = (&self.custody, &self.custody.replica);
        let Marks { purge, purged, freed, .. } = custody.marks().await?;
        if purged >= purge || freed < purge {
            return Ok(());
        }
        if !replica.storage.may_compact() {
            return Err(Cause::Damaged.with("a table file is damaged, so the tables cannot be rewritten; run `check`"));
        }
        if !replica.with(|it, forest| it.storage.free_disk(forest)).await? {
            return Ok(());
        }
        custody.scrub_undamaged().await?;
        if replica.storage.bucket.is_some() {
            self.snapshot().await?;
            self.snapshot().await?;
        }
        custody.change_marks(|marks, _| marks.purged = marks.purged.max(purge)).await
    }

    /// Stores a snapshot, after a commit that gives it a number of its own.
    async fn snapshot(&self) -> Result<(), RequestError> {
        self.custody.change_marks(|_, _| ()).await?;
        self.in_bucket(|replica, bucket, goes_on| replica.storage.snapshot(bucket, goes_on)).await.map(drop)
    }

    /// What `work` makes of the bucket, if there is one. It is told whether it should go on.
    async fn in_bucket<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Replica, &Bucket, &dyn Fn() -> bool) -> Result<T, Error> + Send + 'static,
    ) -> Result<Option<T>, RequestError> {
        let (replica, stopping) = (self.custody.replica.clone(), self.stopping.clone());
        let run = move || {
            let goes_on = || !stopping.is_cancelled() && !replica.progress().is_standby;
            if !goes_on() {
                return Err(Cause::Unavailable.with("the ledger has stopped leading"));
            }
            let done = replica.storage.bucket.as_ref().map(|bucket| work(&replica, bucket, &goes_on)).transpose();
            Ok(done.inspect_err(|error| replica.storage.damage.suspect(None, error))?)
        };
        self.custody.replica.scheduler.blocking(run).await
    }
}

/// The marks, how many heads the next draft is to reach, and whether that cannot wait for spare time. Unless it cannot, only heads of
/// this `age` are due, and with none, no head is.
fn due(replica: &Replica, forest: &Forest, age: Option<Duration>) -> Result<(Marks, u64, bool), Error> {
    let (marks, storage, now) = (Marks::load(forest)?, &replica.storage, replica.clock.now());
    let is_crowded = match &storage.bucket {
        Some(bucket) => storage.unpacked_bytes(forest, &marks)? > bucket.cache_bytes / 4,
        None => false,
    };
    let is_urgent = is_crowded || marks.freed < marks.purge;
    let cutoff =
        if is_urgent { Some(u64::MAX) } else { age.and_then(|age| now.checked_sub(age.as_nanos().try_into().ok()?)) };
    let heads = cutoff.map_or(Ok(marks.heads), |cutoff| due_heads(forest, &marks, cutoff, now))?;
    Ok((marks, heads, is_urgent))
}
