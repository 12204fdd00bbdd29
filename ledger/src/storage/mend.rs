//! Finding damage in the database's table files, and replacing the database from the bucket while it is served. That is also done
//! for one that has fallen so far behind that the commits which it lacks have been emptied.
//!
//! A commit holds the very rows that its writer made. So a snapshot and the commits after it give the same database, apart from the
//! few rows that tell of this one disk.

use std::sync::atomic::Ordering;

use counterfoil_forest::{Error, Forest, Store, Table};
use counterfoil_service::SCRATCH;

use super::{
    Storage,
    bucket::{Bucket, Link},
    disk::{
        Fingerprints,
        rows::{self, BUCKET_PACK_SCRUBS, BUCKET_SCRUBS, PACK_SCRUBS, Row, SCRUBS},
    },
    fetch,
    joining::start_without_content,
};

/// All that a mend must be able to read of the damaged database.
pub(super) struct LocalState {
    pub link: Option<Link>,
    /// The erasures that this ledger has not finished. Whoever made the snapshot may have finished its own.
    unfinished: Vec<(Table, Vec<Row>)>,
}

impl LocalState {
    pub fn read(forest: &Forest) -> Result<Self, Error> {
        let scan = |table| rows::scan(forest, table, &[], |_| true, usize::MAX).map(|rows| (table, rows));
        let unfinished = [SCRUBS, BUCKET_SCRUBS, PACK_SCRUBS, BUCKET_PACK_SCRUBS].map(scan);
        Ok(Self { link: Link::load(forest)?, unfinished: unfinished.into_iter().collect::<Result<_, _>>()? })
    }
}

impl Storage {
    /// Reads every table file from the disk.
    pub fn verify_tables(&self) -> Result<(), Error> {
        let (disk, scratch) = (&*self.machine.disk, self.directory.join(SCRATCH).join("verify"));
        disk.remove(&scratch)?;
        disk.create_directory(&scratch)?;
        let copy = scratch.join("db");
        let verified = self.store.snapshot(&copy).and_then(|()| Store::verify(disk, &copy, |_| true));
        verified.and(disk.remove(&scratch).map_err(Into::into))
    }

    /// Whether the store is too damaged for [`Self::mend_store`]. The next start then takes all from the bucket.
    pub fn is_beyond_mending(&self) -> bool {
        matches!(self.store.with(LocalState::read), Err(Error::Damaged(_)))
    }

    /// Replaces the database. Reads and commits wait only while the last few commits are replayed.
    pub fn mend_store(&self, bucket: &Bucket) -> Result<(), Error> {
        let (disk, scratch) = (&self.machine.disk, self.directory.join(SCRATCH).join("mend"));
        let reached = self.store.with(Link::require)?;
        disk.remove(&scratch)?;
        let Some(successor) = bucket.download_last(disk, &scratch.join("db"), 0..=reached.number)? else {
            let none = || Error::Remote("the bucket has no snapshot to mend from".into());
            return self.refill(bucket, reached)?.then_some(()).ok_or_else(none);
        };
        successor.with(|forest| bucket.replay_rows(forest, reached))?;
        bucket.with_new_database(|| {
            self.store.replace(successor, &scratch.join("discarded"), |old, new| self.level(bucket, old, new))
        })?;
        self.note_new_database();
        Ok(disk.remove(&scratch)?)
    }

    fn note_new_database(&self) {
        self.is_mended.store(true, Ordering::SeqCst);
        self.scrubs.left();
        self.note_erasure();
    }

    /// Starts again from the last snapshot if the bucket has left this store behind, and says whether it has done so.
    pub fn refill_if_left_behind(&self) -> Result<bool, Error> {
        let (Some(bucket), Ok(reached)) = (&self.bucket, self.store.with(Link::require)) else { return Ok(false) };
        Ok(bucket.has_left_behind(reached)? && self.refill(bucket, reached)?)
    }

    /// Replaces all that the directory has with a snapshot from after the commit that it has `reached`, if there is one.
    fn refill(&self, bucket: &Bucket, reached: Link) -> Result<bool, Error> {
        let (disk, scratch) = (&self.machine.disk, self.directory.join(SCRATCH).join("refill"));
        let Ok(_alone) = self.refilling.try_lock() else { return Ok(false) };
        disk.remove(&scratch)?;
        let Some(successor) = bucket.download_last(disk, &scratch.join("db"), reached.number + 1..=u64::MAX)? else {
            return Ok(false);
        };
        if successor.with(Fingerprints::load)?.identity() != self.fingerprints.identity() {
            return Err(Error::Damaged(format!("{} holds another history than this directory", bucket.url())));
        }
        tracing::warn!("this ledger is too far behind to catch up, so it starts again from a snapshot");
        let start_anew = |old: &Forest, new: &Forest| {
            if Link::require(old)?.number > Link::require(new)?.number {
                return Err(Error::Remote("the ledger has caught up meanwhile".into()));
            }
            // It has missed erasures, so it keeps no content. If this is cut short, the old store reads all from the bucket.
            let mut batch = old.batch();
            fetch::set_fetched_from(&mut batch, u64::MAX);
            old.write(batch)?;
            self.fetched_from.store(u64::MAX, Ordering::SeqCst);
            self.packs.remove_from(0)?;
            self.frames.forget();
            start_without_content(&self.directory, new)
        };
        let replaced =
            bucket.with_new_database(|| self.store.replace(successor, &scratch.join("discarded"), start_anew));
        // Whoever loads the store next also reads how much content the disk has.
        self.note_new_database();
        replaced?;
        Ok(disk.remove(&scratch).map(|()| true)?)
    }

    fn level(&self, bucket: &Bucket, damaged: &Forest, successor: &Forest) -> Result<(), Error> {
        bucket.replay_rows(successor, Link::require(damaged)?)?;
        let mut batch = successor.batch();
        for (table, rows) in LocalState::read(damaged)?.unfinished {
            rows.iter().for_each(|(key, value)| batch.put(table, key, value));
        }
        fetch::set_fetched_from(&mut batch, self.fetched_from.load(Ordering::SeqCst));
        successor.write(batch)
    }
}
