//! Overwriting content whose erasure is committed.

use bytes::Buf;
use counterfoil_forest::{Error, Forest};
use counterfoil_record::{Sealed, read_record};
use counterfoil_tlog::GoalKey;

use super::{
    Storage,
    disk::{
        Scrub, Slot, blank, journal,
        rows::{self, BUCKET_PACK_SCRUBS, BUCKET_SCRUBS, PACK_SCRUBS, SCRUBS},
    },
    lock,
    packs::{Marks, PackScrubs},
};

/// So many events are overwritten between two syncs.
const AT_ONCE: usize = 10_000;

impl Storage {
    /// Overwrites all that is due on the disk, and says whether it could. It cannot during a backup, which copies content after its
    /// snapshot, and that may not have the erasure.
    pub fn scrub_disk(&self, forest: &Forest) -> Result<bool, Error> {
        let _alone = lock(&self.overwriting);
        // Damage in the one holds up nothing in the other.
        let (in_packs, outcome) = (self.scrub_packs(forest), self.overwrite_all(forest));
        if !matches!(outcome, Ok(true)) {
            self.scrubs.left();
        }
        Ok(outcome? & in_packs?)
    }

    fn overwrite_all(&self, forest: &Forest) -> Result<bool, Error> {
        // No erasure has rows for the content in a file that has been freed.
        let marks = Marks::load(forest)?;
        if !self.remove_freed_content(&marks)? {
            return Ok(false);
        }
        let (mut records, mut content) = (journal::Records::new(forest), self.content.reader());
        let (mut rows, mut outcome) = (self.scrubs.take(), Ok(true));
        loop {
            let due = rows.next(forest, AT_ONCE)?;
            if due.is_empty() {
                return outcome;
            }
            // Asked after the scan, so a backup that starts later has these rows, and its copy overwrites them again.
            if self.is_being_copied() {
                return Ok(false);
            }
            let (mut files, mut done) = (self.content.overwriter(), forest.batch());
            for (key, by) in &due {
                let mut overwrite = || {
                    let scrub = Scrub::from_key(key)?;
                    if scrub.slot.commit <= marks.freed {
                        return Ok(());
                    }
                    let (record, extent) = records.read(scrub.slot)?;
                    if self.bucket.is_some() && extent.length > 0 {
                        let place = [&extent.address.to_be_bytes()[..], &scrub.names].concat();
                        done.put(BUCKET_SCRUBS, &place, &[&scrub.slot.encode()[..], by].concat());
                    }
                    if extent.length == 0 || !self.has_content_at(extent.address) {
                        return Ok(());
                    }
                    let event = Sealed { record, content: &content.read(extent)? };
                    files.write(extent.address, &blank(event, &scrub.names, by.as_slice().try_get_u32()?)?)
                };
                match overwrite() {
                    // Its row stays, and holds up no other.
                    Err(Error::Damaged(why)) => {
                        outcome = Err(Error::Damaged(format!("erased content could not be overwritten: {why}")))
                    }
                    written => written.map(|()| done.delete(SCRUBS, key))?,
                }
            }
            files.sync()?;
            forest.write(done)?;
        }
    }

    /// Takes to the bucket the erasures that have reached the disk, and says whether the store has allowed them all.
    pub fn scrub_bucket(&self, forest: &Forest) -> Result<bool, Error> {
        self.bucket.as_ref().map_or(Ok(true), |bucket| bucket.scrub(forest))
    }
}

/// The tree ids of the goals of which something is still to be taken out of a pack. `None` stands for a pack that may have any goal.
pub(crate) fn goals_left_in_packs(forest: &Forest) -> Result<Vec<Option<u64>>, Error> {
    Ok([PackScrubs::goals(forest, PACK_SCRUBS)?, PackScrubs::goals(forest, BUCKET_PACK_SCRUBS)?].concat())
}

/// Whether erased content of the goals with these ids may be left, on the disk or in the bucket.
pub(crate) fn has_unfinished_erasure(forest: &Forest, goals: &[String]) -> Result<bool, Error> {
    let in_packs = goals_left_in_packs(forest)?;
    for goal in goals {
        if in_packs.contains(&None) || in_packs.contains(&forest.tree_id(GoalKey::of(goal))?) {
            return Ok(true);
        }
    }
    let (left, mut records) =
        (|table| rows::scan(forest, table, &[], |_| true, usize::MAX), journal::Records::new(forest));
    let slots =
        left(SCRUBS)?.into_iter().map(|(slot, _)| slot).chain(left(BUCKET_SCRUBS)?.into_iter().map(|(_, slot)| slot));
    let mut goal_of = |slot: &[u8]| read_record(records.read(Slot::decode(slot.first_chunk()?)).ok()?.0).ok()?.event;
    Ok(slots.into_iter().any(|slot| goal_of(&slot).is_none_or(|event| goals.contains(&event.goal))))
}
