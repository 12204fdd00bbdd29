//! Freeing the journal and the content files once their events are in packs.
//!
//! Both are freed from their start, and up to the same commit, since only its journal entry tells an erasure where content lies.
//! The leader first empties the bucket's copy, and then commits the new [`Marks`]. Each ledger then frees its own disk.

use std::sync::atomic::Ordering;

use bytes::Buf;
use counterfoil_forest::{Error, Forest};

use super::{
    Storage,
    bucket::Bucket,
    disk::{
        content::file_start,
        journal::{self, Trailer},
        rows::{BLOBS, JOURNAL, SETTINGS},
    },
    lock,
    packs::Marks,
};

/// The commit up to which this database's journal has been freed, and the last purge that this database has been through.
const FREED_HERE: &[u8] = b"freed here";
const PURGED_HERE: &[u8] = b"purged here";

fn number(forest: &Forest, key: &[u8]) -> Result<u64, Error> {
    Ok(forest.get(SETTINGS, key)?.map_or(Ok(0), |row| row.as_slice().try_get_u64())?)
}

fn set_number(forest: &Forest, key: &[u8], number: u64) -> Result<(), Error> {
    let mut batch = forest.batch();
    batch.put(SETTINGS, key, &number.to_be_bytes());
    forest.write(batch)
}

impl Marks {
    /// The start of the first content file that has anything which is not packed, or may yet get it.
    pub fn first_needed_file(&self, forest: &Forest) -> Result<u64, Error> {
        Ok(file_start(match journal::first_from(forest, self.packed + 1)? {
            Some((_, address)) => address,
            None => Trailer::of(forest, self.packed)?.unwrap_or_default().content_end.max(self.closed),
        }))
    }

    /// The marks as they will be once all is freed that can be. `None` if that is no more than now.
    pub fn with_all_freed(&self, forest: &Forest) -> Result<Option<Self>, Error> {
        let (needed, mut freed, mut limit) = (self.first_needed_file(forest)?, self.freed, self.packed);
        while freed < limit {
            let probe = limit - (limit - freed) / 2;
            let commit = journal::first_from(forest, probe)?.map(|(commit, _)| commit).filter(|it| *it <= limit);
            match commit.map(|commit| Trailer::of(forest, commit)).transpose()?.flatten() {
                Some(trailer) if trailer.content_end <= needed => freed = trailer.commit,
                _ => limit = probe - 1,
            }
        }
        let mut marks = self.clone();
        (marks.freed, marks.freed_content) = (freed, needed);
        Ok((freed > self.freed).then_some(marks))
    }
}

impl Storage {
    /// Removes the content files that `marks` have freed, and says whether it could. It cannot during a backup, whose snapshot may
    /// be from before. The caller must keep others from overwriting.
    pub(super) fn remove_freed_content(&self, marks: &Marks) -> Result<bool, Error> {
        if self.removed_content.load(Ordering::SeqCst) < marks.freed_content {
            if self.is_being_copied() {
                return Ok(false);
            }
            self.content.remove_before(marks.freed_content)?;
            self.removed_content.store(marks.freed_content, Ordering::SeqCst);
        }
        Ok(true)
    }

    /// A compaction that meets damage stops all writes.
    pub fn may_compact(&self) -> bool {
        self.store.damage().is_none() && !self.damage.places().contains(&None)
    }

    /// Gives back all the room that the marks allow, and says whether this disk has been through the last purge.
    pub fn free_disk(&self, forest: &Forest) -> Result<bool, Error> {
        let (_one_at_a_time, marks) = (lock(&self.freeing), Marks::load(forest)?);
        let may_compact = self.may_compact();
        if number(forest, FREED_HERE)? < marks.freed {
            let (alone, end) = (lock(&self.overwriting), journal::freed_before(marks.freed));
            if !self.remove_freed_content(&marks)? || !may_compact {
                return Ok(false);
            }
            let mut batch = forest.batch();
            batch.delete_before(JOURNAL, &end);
            batch.delete_before(BLOBS, &marks.freed_content.to_be_bytes());
            forest.write(batch)?;
            drop(alone);
            forest.compact_before(JOURNAL, &end)?;
            set_number(forest, FREED_HERE, marks.freed)?;
        }
        if number(forest, PURGED_HERE)? < marks.purge {
            if marks.freed < marks.purge || !may_compact {
                return Ok(false);
            }
            forest.compact_small_rows()?;
            set_number(forest, PURGED_HERE, marks.purge)?;
        }
        Ok(true)
    }

    /// Stores a snapshot in the `bucket`, unless it no longer `goes_on`, and deletes those that are not kept. Returns its commit.
    pub fn snapshot(&self, bucket: &Bucket, goes_on: &dyn Fn() -> bool) -> Result<u64, Error> {
        // A ledger that has just taken over must not bring back what the last leader has purged.
        self.store.with(|forest| self.free_disk(forest))?;
        let commit = bucket.snapshot(&self.directory, &self.store, goes_on)?;
        bucket.prune(commit).map(|()| commit)
    }

    /// Keeps the packs on the disk within their share of the cache, if the bucket has them too.
    pub fn trim_cache(&self) -> Result<(), Error> {
        Ok(self.bucket.iter().try_for_each(|bucket| self.packs.evict(bucket.cache_bytes / 2))?)
    }
}
