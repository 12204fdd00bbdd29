//! Taking erasures to the bucket: rewriting the blobs and packs that have erased content, and emptying the blobs that no commit names.
//!
//! Any ledger may do this at any time, even one that was paused in the middle, since it replaces only the version that it read.

use std::collections::BTreeMap;

use bytes::Buf;
use counterfoil_forest::{Error, Forest};

use super::{
    Bucket,
    backend::{BATCH, Write},
    blobs::{self, BlobScrubs},
    lock,
    objects::Outcome,
};
use crate::storage::{
    disk::rows::{self, BUCKET_PACK_SCRUBS, BUCKET_SCRUBS, Changes, Row, TERMS},
    packs::{Marks, PackScrubs},
};

/// So many erased events are read at a time.
const SCRUBS_AT_ONCE: usize = 100_000;
/// The blobs that so many of the last leaders may have left are looked at again with each erasure.
const TERMS_SWEPT: usize = 16;

/// The last object that was damaged, and the last that the store would not replace. Neither holds up another.
#[derive(Default)]
struct Skipped {
    damage: Option<Error>,
    refusal: Option<Error>,
}

/// For each object of a batch, the write that takes the erased content out of it, if it has any.
pub(super) type Rewrites = Vec<Result<Option<Write>, Error>>;

impl Bucket {
    /// Takes to the bucket the erasures that have reached the disk, and says whether the store has allowed them all. Those that
    /// are not done keep their rows.
    pub fn scrub(&self, forest: &Forest) -> Result<bool, Error> {
        let (_alone, mut skipped) = (lock(&self.scrubbing), Skipped::default());
        self.scrub_blobs(forest, &mut skipped)?;
        self.scrub_packs(forest, &mut skipped)?;
        if let Some(error) = &skipped.refusal {
            tracing::error!(%error, "erased content is still in the bucket");
        }
        skipped.damage.map_or(Ok(skipped.refusal.is_none()), Err)
    }

    fn scrub_blobs(&self, forest: &Forest, skipped: &mut Skipped) -> Result<(), Error> {
        let mut from = Vec::new();
        while let due @ [.., (last, _)] = &rows::scan(forest, BUCKET_SCRUBS, &from, |_| true, SCRUBS_AT_ONCE)?[..] {
            self.sweep(forest)?;
            // The blobs of what has been freed are empty.
            let freed = Marks::load(forest)?.freed_content.to_be_bytes();
            let (gone, due) = due.split_at(due.partition_point(|(key, _)| key[..] < freed[..]));
            finish(forest, gone)?;
            let mut pending = by_blob(forest, due)?;
            while !pending.is_empty() {
                let batch = pending.split_off(pending.len().saturating_sub(BATCH));
                let rewrites = self.blob_rewrites(forest, &batch)?;
                let (done, lost) = self.rewrite_each(batch, rewrites, skipped)?;
                finish(forest, done.iter().flat_map(|blob| &blob.scrubs))?;
                pending.extend(lost);
            }
            from = [&last[..], &[0]].concat();
        }
        Ok(())
    }

    fn blob_rewrites(&self, forest: &Forest, blobs: &[BlobScrubs]) -> Result<Rewrites, Error> {
        let (signers, holders) = (self.blob_signers(forest)?, self.holders(&self.objects.patient(), blobs));
        let rewrite = |(due, holder): (&BlobScrubs, Result<_, Error>)| {
            let holder = holder?;
            let Some(mut blob) = self.open_blob(due, &holder, &signers)? else { return Ok(None) };
            let is_changed = blob.erase(forest, &due.scrubs)?;
            is_changed.then(|| self.blob_rewrite(due, holder, blob.content.into())).transpose()
        };
        Ok(blobs.iter().zip(holders).map(rewrite).collect())
    }

    fn scrub_packs(&self, forest: &Forest, skipped: &mut Skipped) -> Result<(), Error> {
        let (mut from, mut batch) = (0, Vec::new());
        loop {
            while batch.len() < BATCH
                && let Some(next) = PackScrubs::next(forest, BUCKET_PACK_SCRUBS, from)?
            {
                from = next.pack + 1;
                batch.push(next);
            }
            if batch.is_empty() {
                return Ok(());
            }
            let rewrites = self.pack_rewrites(forest, &batch)?;
            let ((done, lost), mut rows) = (self.rewrite_each(batch, rewrites, skipped)?, forest.batch());
            done.iter().for_each(|pack| pack.finish(&mut rows, BUCKET_PACK_SCRUBS));
            forest.write(rows)?;
            batch = lost;
        }
    }

    /// Makes the `rewrites` of `objects`. Returns those that are done, and those that another ledger has rewritten in between.
    fn rewrite_each<T>(
        &self,
        objects: Vec<T>,
        rewrites: Rewrites,
        skipped: &mut Skipped,
    ) -> Result<(Vec<T>, Vec<T>), Error> {
        let (mut done, mut lost, mut changed, mut writes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (object, rewrite) in objects.into_iter().zip(rewrites) {
            match rewrite {
                Ok(None) => done.push(object),
                Ok(Some(write)) => {
                    changed.push(object);
                    writes.push(write);
                }
                // One that is missing may be put back.
                Err(error @ Error::Damaged(_)) => skipped.damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        for (object, outcome) in changed.into_iter().zip(self.objects.patient().write_each(&writes)) {
            match outcome {
                Ok(Outcome::Stored) => done.push(object),
                Ok(Outcome::Lost) => lost.push(object),
                Err(refusal) if refusal.is_refusal() => skipped.refusal = Some(refusal.into()),
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok((done, lost))
    }

    /// Empties the blobs of commits of version 1 that lost their number to a new term. Their events were sent again, and lie elsewhere too.
    /// The name must stay taken, or a request that arrives late would store the content after its erasure.
    pub fn sweep(&self, forest: &Forest) -> Result<(), Error> {
        let (mut terms, mut strays) = (forest.cursor(TERMS), Vec::new());
        let mut term = terms.at_or_before(&u64::MAX.to_be_bytes())?;
        while let Some((mut number, mut address)) = term.filter(|_| strays.len() < TERMS_SWEPT) {
            strays.push(blobs::name(number.try_get_u64()?, address.try_get_u64()?));
            term = terms.back()?;
        }
        for (name, found) in strays.iter().zip(self.objects.get_each(&strays)) {
            if found?.is_none_or(|object| !object.bytes.is_empty()) {
                self.objects.put(name, &[])?;
            }
        }
        Ok(())
    }
}

fn by_blob(forest: &Forest, scrubs: &[Row]) -> Result<Vec<BlobScrubs>, Error> {
    let mut grouped = BTreeMap::<_, Vec<Row>>::new();
    for row in scrubs {
        grouped.entry(blobs::blob_at(forest, row.0.as_slice().try_get_u64()?)?).or_default().push(row.clone());
    }
    Ok(grouped.into_iter().map(|((start, commit), scrubs)| BlobScrubs { start, commit, scrubs }).collect())
}

fn finish<'a>(forest: &Forest, scrubs: impl IntoIterator<Item = &'a Row>) -> Result<(), Error> {
    let mut changes = Changes::default();
    scrubs.into_iter().for_each(|(key, _)| changes.delete(BUCKET_SCRUBS, &key[..]));
    if changes.is_empty() { Ok(()) } else { changes.write(forest) }
}
