//! Taking erasures to the bucket: rewriting the blobs that have erased content, and emptying those that no commit names.

use std::collections::BTreeMap;

use bytes::Buf;
use counterfoil_forest::{Batch, Error, Forest};
use counterfoil_tlog::VerifierKey;

use super::{
    Bucket,
    backend::{BATCH, Condition, Object, Write},
    blobs::{self, BlobScrubs},
    lock,
    objects::Outcome,
};
use crate::storage::disk::rows::{self, BUCKET_SCRUBS, Row, TERMS};

/// So many erased events are read at a time.
const SCRUBS_AT_ONCE: usize = 100_000;
/// The blobs that so many of the last leaders may have left are looked at again with each erasure.
const TERMS_SWEPT: usize = 16;

/// The last blob that was damaged, and the last that the store would not replace. Neither holds up another.
#[derive(Default)]
struct Skipped {
    damage: Option<Error>,
    refusal: Option<Error>,
}

impl Bucket {
    /// Takes to the bucket the erasures that have reached the disk, and says whether the store has allowed them all. Those that
    /// are not done keep their rows.
    pub fn scrub(&self, forest: &Forest) -> Result<bool, Error> {
        let (_alone, mut from, mut skipped) = (lock(&self.scrubbing), Vec::new(), Skipped::default());
        while let due @ [.., (last, _)] = &rows::scan(forest, BUCKET_SCRUBS, &from, |_| true, SCRUBS_AT_ONCE)?[..] {
            self.sweep(forest)?;
            let mut pending = by_blob(forest, due)?;
            while !pending.is_empty() {
                let batch = pending.split_off(pending.len().saturating_sub(BATCH));
                pending.extend(self.rewrite_each(forest, batch, &mut skipped)?);
            }
            from = [&last[..], &[0]].concat();
        }
        if let Some(error) = &skipped.refusal {
            tracing::error!(%error, "erased content is still in the bucket");
        }
        skipped.damage.map_or(Ok(skipped.refusal.is_none()), Err)
    }
}

fn by_blob(forest: &Forest, scrubs: &[Row]) -> Result<Vec<BlobScrubs>, Error> {
    let mut grouped = BTreeMap::<_, Vec<Row>>::new();
    for row in scrubs {
        grouped.entry(blobs::blob_at(forest, row.0.as_slice().try_get_u64()?)?).or_default().push(row.clone());
    }
    Ok(grouped.into_iter().map(|((start, name), scrubs)| BlobScrubs { start, name, scrubs }).collect())
}

fn finish(blob: &BlobScrubs, batch: &mut Batch<'_>) {
    blob.scrubs.iter().for_each(|(key, _)| batch.delete(BUCKET_SCRUBS, key));
}

impl Bucket {
    /// Rewrites `blobs`, and returns those that another ledger has rewritten in between. Any ledger may do this at any time, even
    /// one that was paused in the middle, since it replaces only the version that it read.
    fn rewrite_each(
        &self,
        forest: &Forest,
        blobs: Vec<BlobScrubs>,
        skipped: &mut Skipped,
    ) -> Result<Vec<BlobScrubs>, Error> {
        let (objects, signers) = (self.objects.patient(), self.blob_signers(forest)?);
        let names: Vec<String> = blobs.iter().map(|blob| blob.name.clone()).collect();
        let (mut done, mut changed, mut writes) = (forest.batch(), Vec::new(), Vec::new());
        for (blob, object) in blobs.into_iter().zip(objects.require_each(&names)) {
            match object.and_then(|object| self.replacement(forest, &blob, object, &signers)) {
                Ok(None) => finish(&blob, &mut done),
                Ok(Some(write)) => {
                    changed.push(blob);
                    writes.push(write);
                }
                // One that is missing may be put back.
                Err(error @ Error::Damaged(_)) => skipped.damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        let mut lost = Vec::new();
        for (blob, outcome) in changed.into_iter().zip(objects.write_each(&writes)) {
            match outcome {
                Ok(Outcome::Stored) => finish(&blob, &mut done),
                Ok(Outcome::Lost) => lost.push(blob),
                Err(refusal) if refusal.is_refusal() => skipped.refusal = Some(refusal.into()),
                Err(failure) => return Err(failure.into()),
            }
        }
        forest.write(done)?;
        Ok(lost)
    }

    /// The write that takes the erased content out of `object`, if it has any.
    fn replacement(
        &self,
        forest: &Forest,
        due: &BlobScrubs,
        object: Object,
        signers: &[VerifierKey],
    ) -> Result<Option<Write>, Error> {
        let mut blob = self.open_blob(due, &object.bytes, signers)?;
        let is_changed = blob.erase(forest, &due.scrubs)?;
        is_changed
            .then(|| self.blob_write(&due.name, blob.content.into(), Condition::Unchanged(object.version)))
            .transpose()
    }

    /// Empties the blobs of commits that lost their number to a new term. Their events were sent again, and lie elsewhere too.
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
