//! The leader's task that [packs](crate::storage::packs) what is due.

use std::{sync::Arc, time::Duration};

use counterfoil_forest::{Error, Forest};
use tokio_util::sync::CancellationToken;

use super::{Custody, marks::Stage};
use crate::{
    RequestError,
    core::Replica,
    storage::{
        disk::{journal::Trailer, rows::Changes},
        packs::{Draft, Made, Marks, due_heads},
    },
};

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
        let (next_round, was_discarded, unused) = Default::default();
        let mut packer = Packer { custody: self.clone(), pack_after, stopping, next_round, was_discarded, unused };
        while !packer.stopping.is_cancelled() {
            let changes = self.before_round().await;
            self.after_round(Stage::Packing, packer.pack().await, changes).await;
        }
    }
}

impl Packer {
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
        let (draft, sent, kept) = (marks.draft, made.clone(), made.clone());
        custody.in_bucket(&self.stopping, move |_, bucket, _| bucket.create_packs(&sent.packs)).await?;
        let stored = replica.with(move |replica, forest| {
            let stands = replica.storage.store_packs(forest, draft, &kept)?;
            replica.storage.trim_cache().map(|()| stands)
        });
        self.was_discarded = !(stored.await? && self.enter(draft, made).await?);
        Ok(!self.was_discarded)
    }

    /// Enters what has been `made` for `draft`, and says whether that still stood. Other marks may change meanwhile.
    async fn enter(&self, draft: Option<Draft>, made: Arc<Made>) -> Result<bool, RequestError> {
        loop {
            let (marks, made) = (self.custody.marks().await?, made.clone());
            if marks.draft != draft {
                return Ok(false);
            }
            let before = marks.clone();
            let changes = self.custody.replica.with(move |_, forest| made.rows(forest, marks)).await?;
            if self.custody.commit_if_unchanged(&before, changes).await? {
                return Ok(true);
            }
        }
    }
}

/// The marks, how many heads the next draft is to reach, and whether that cannot wait for spare time. Unless it cannot, only heads of
/// this `age` are due, and with none, no head is.
fn due(replica: &Replica, forest: &Forest, age: Option<Duration>) -> Result<(Marks, u64, bool), Error> {
    let (marks, storage, now) = (Marks::load(forest)?, &replica.storage, replica.clock.now());
    // What is packed stays too, until its whole content file is.
    let freeable = marks.with_all_freed(forest)?.map_or(marks.freed, |it| it.freed);
    let staying = replica.progress().written.saturating_sub(Trailer::written_by(forest, freeable)?);
    let is_crowded = storage.bucket.as_ref().is_some_and(|bucket| staying > bucket.cache_bytes / 4);
    let is_urgent = is_crowded || marks.freed < marks.purge;
    let cutoff =
        if is_urgent { Some(u64::MAX) } else { age.and_then(|age| now.checked_sub(age.as_nanos().try_into().ok()?)) };
    let heads = cutoff.map_or(Ok(marks.heads), |cutoff| due_heads(forest, &marks, cutoff, now))?;
    Ok((marks, heads, is_urgent))
}
