//! Slowing a flood down to the rate of packing, so that the journal stays within its half of the cache.
//!
//! It never stops the ledger: nothing waits while packing or freeing fails, as for a damaged goal, and however far they are behind,
//! a little is let in.

use std::time::Duration;

use counterfoil_forest::{Error, Forest};
use tokio_util::sync::CancellationToken;

use super::Custody;
use crate::storage::{
    Storage,
    disk::journal::{self, Trailer},
    packs::Marks,
};

/// Each change of the marks lets in at least this part of the cache, up to so many bytes. A draft takes a few changes, and packs more.
const TRICKLE: (u64, u64) = (256, 1 << 20);
/// So does each such time with no change.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// How many of the bytes that have been written are freed. `None` if waiting would not raise that soon: a backup holds up freeing, and
/// the commits of version 1, which come first, have no count.
fn freed_bytes(storage: &Storage, forest: &Forest) -> Result<Option<u64>, Error> {
    let freed = Marks::load(forest)?.freed;
    let next = journal::first_from(forest, freed + 1)?.map(|(commit, _)| Trailer::written_by(forest, commit));
    if storage.is_being_copied() || next.transpose()? == Some(0) {
        return Ok(None);
    }
    Trailer::written_by(forest, freed).map(Some)
}

impl Custody {
    /// Runs until the ledger stops, if it has a bucket.
    pub(crate) async fn keep_pacing(self, stopping: CancellationToken) {
        let (replica, Some(bucket)) = (&self.replica, &self.replica.storage.bucket) else { return };
        let set_limit =
            |limit| replica.progress.send_modify(|it| (it.write_limit, it.pacings) = (limit, it.pacings + 1));
        let pace = async {
            loop {
                let mut changes = self.before_round().await;
                let works = !changes.borrow().contains(&true);
                let freed = replica.with(|it, forest| freed_bytes(&it.storage, forest)).await;
                let least = replica.progress().written + (bucket.cache_bytes / TRICKLE.0).clamp(1, TRICKLE.1);
                set_limit(
                    freed.ok().flatten().filter(|_| works).map(|freed| least.max(freed + bucket.cache_bytes / 2)),
                );
                replica.scheduler.timeout(LONGEST_WAIT, changes.changed()).await;
            }
        };
        stopping.run_until_cancelled(pace).await;
        set_limit(None);
    }
}
