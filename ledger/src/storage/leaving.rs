//! Copying a ledger off its bucket, which is only read and may be in use meanwhile.

use counterfoil_forest::{Error, Forest};
use counterfoil_service::Directory;

use super::{
    Storage,
    bucket::{BATCH, Bucket, Link},
    disk::rows::{BLOBS, BUCKET_PACK_SCRUBS, BUCKET_SCRUBS, Changes, SIGNERS, TERMS},
    fetch, joining,
    packs::{Marks, Piece},
};

impl Storage {
    /// Gives a new `directory` the store of the last snapshot.
    pub fn fill(bucket: &Bucket, directory: &Directory) -> anyhow::Result<()> {
        joining::fill(bucket, directory).map(drop)
    }

    /// Fetches all that the disk lacks. It goes on until commits bring nothing new to fetch, so that no pack or blob lacks
    /// content whose erasure is not among them.
    pub fn fetch_all(&self, forest: &Forest, progress: &dyn Fn(usize)) -> Result<(), Error> {
        match self.fetch_until_level(forest, progress) {
            Err(Error::Damaged(why))
                if self.require_bucket()?.oldest_snapshot()? > Link::require(forest)?.number + 1 =>
            {
                Err(Error::Remote(format!("{why}. A busy ledger may have freed it meanwhile")))
            }
            fetched => fetched,
        }
    }

    fn fetch_until_level(&self, forest: &Forest, progress: &dyn Fn(usize)) -> Result<(), Error> {
        let (bucket, mut last, mut fetched_at) = (self.require_bucket()?, Link::require(forest)?, None);
        loop {
            self.follow_to_the_end(bucket, forest, &mut last)?;
            let lacking: Vec<u64> = Piece::packs(forest)?.into_iter().filter(|it| !self.packs.has(*it)).collect();
            if lacking.is_empty() && self.has_all_content(forest)? {
                // With the bucket, what is left of an erasure in a blob or a pack has been applied while that was fetched.
                return self.scrub_disk(forest).map(drop);
            }
            if let Some(number) = lacking.first().filter(|_| fetched_at == Some(last)) {
                return Err(Error::Damaged(format!("pack {number} is empty in {}", bucket.url())));
            }
            fetched_at = Some(last);
            // It keeps up meanwhile, since a ledger that runs replaces its older commits by stubs.
            while self.fetch_older(forest)? {
                self.follow(bucket, forest, &mut last, || true)?;
            }
            for (numbers, done) in lacking.chunks(BATCH).zip((0..).step_by(BATCH)) {
                progress(lacking.len() - done);
                let packs = bucket.fetch_packs(forest, numbers)?;
                numbers.iter().zip(packs).try_for_each(|(number, pack)| self.packs.write(*number, &pack))?;
                self.follow(bucket, forest, &mut last, || true)?;
            }
        }
    }

    /// Takes in the commits after `last`. A missing one is an error, and is not taken for their end.
    fn follow_to_the_end(&self, bucket: &Bucket, forest: &Forest, last: &mut Link) -> Result<(), Error> {
        // Read first, so that the commit which it names must be there afterwards.
        let known = bucket.read_heartbeat()?.commit;
        self.follow(bucket, forest, last, || true)?;
        // A later commit that is no gap is one that a running ledger has only just stored.
        if last.number < known { Err(bucket.gap_after(*last)) } else { bucket.ends_at(*last).map(drop) }
    }

    /// Makes the store one that has never had a bucket. It must have [all](Self::fetch_all).
    pub fn leave_bucket(&self, forest: &Forest) -> Result<(), Error> {
        // The content of what is packed has not been fetched.
        let mut changes = Changes::default();
        Marks::load(forest)?.with_all_freed(forest)?.into_iter().for_each(|marks| _ = marks.stage(&mut changes));
        changes.write(forest)?;
        self.free_disk(forest)?;
        let mut batch = forest.batch();
        for table in [BLOBS, BUCKET_SCRUBS, BUCKET_PACK_SCRUBS, TERMS, SIGNERS] {
            batch.delete_before(table, &[u8::MAX; 9]);
        }
        fetch::set_fetched_from(&mut batch, 0);
        Link::remove(&mut batch);
        forest.write(batch)
    }
}
