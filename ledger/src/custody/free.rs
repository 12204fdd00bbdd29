//! The leader's task that frees what is packed, and sees purges through. It waits for snapshots, and packing goes on meanwhile.

use tokio_util::sync::CancellationToken;

use super::{Custody, marks::Stage};
use crate::{
    Cause, RequestError,
    storage::{disk::rows::Changes, packs::Marks},
};

impl Custody {
    /// Runs until the ledger stops.
    pub(crate) async fn keep_freeing(self, stopping: CancellationToken) {
        while !stopping.is_cancelled() {
            let changes = self.before_round().await;
            let freed = self.free(&stopping).await;
            self.after_round(Stage::Freeing, self.finish_purge(&stopping).await.and(freed), changes).await;
        }
    }

    /// Frees the journal, as far as it is packed, and says whether it has.
    async fn free(&self, stopping: &CancellationToken) -> Result<bool, RequestError> {
        let replica = &self.replica;
        let read = replica.with(|_, forest| {
            let before = Marks::load(forest)?;
            Ok(before.with_all_freed(forest)?.map(|after| (before, after)))
        });
        let Some((before, after)) = read.await? else { return Ok(false) };
        let (freed, freed_content) = (after.freed, after.freed_content);
        while self
            .in_bucket(stopping, |_, bucket, _| bucket.oldest_snapshot())
            .await?
            .is_some_and(|oldest| oldest <= freed)
        {
            self.snapshot(stopping).await?;
        }
        self.in_bucket(stopping, move |_, bucket, goes_on| bucket.empty_freed(&before, &after, goes_on)).await?;
        let raise = |marks: &mut Marks, _: &mut Changes| {
            (marks.freed, marks.freed_content) = (marks.freed.max(freed), marks.freed_content.max(freed_content));
        };
        self.change_marks(raise).await?;
        replica.with(|it, forest| it.storage.free_disk(forest)).await.map(|_| true)
    }

    /// Once a purge has been through this disk, it replaces the snapshots, which still have what was deleted.
    async fn finish_purge(&self, stopping: &CancellationToken) -> Result<(), RequestError> {
        let replica = &self.replica;
        let Marks { purge, purged, freed, .. } = self.marks().await?;
        if purged >= purge || freed < purge {
            return Ok(());
        }
        if !replica.storage.may_compact() {
            return Err(Cause::Damaged.with("a table file is damaged, so the tables cannot be rewritten; run `check`"));
        }
        if !replica.with(|it, forest| it.storage.free_disk(forest)).await? {
            return Ok(());
        }
        self.scrub_undamaged().await?;
        if replica.storage.bucket.is_some() {
            self.snapshot(stopping).await?;
            self.snapshot(stopping).await?;
        }
        self.change_marks(|marks, _| marks.purged = marks.purged.max(purge)).await
    }

    /// Stores a snapshot, after a commit that gives it a number of its own.
    async fn snapshot(&self, stopping: &CancellationToken) -> Result<(), RequestError> {
        self.change_marks(|_, _| ()).await?;
        self.in_bucket(stopping, |replica, bucket, goes_on| replica.storage.snapshot(bucket, goes_on)).await.map(drop)
    }
}
