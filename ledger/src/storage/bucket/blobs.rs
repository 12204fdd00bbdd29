//! Content in the bucket. Each blob is the only copy there of its bytes, so an erasure has one place to reach.

use std::ops::Range;

use bytes::{Buf, Bytes};
use counterfoil_forest::{Batch, Error, Forest};
use counterfoil_tlog::{Hash, VerifierKey};

use super::{
    Bucket,
    backend::{BATCH, Condition, Write},
    objects::{Objects, Outcome},
    signed::body_hash,
};
use crate::storage::disk::{
    Scrub, Slot,
    content::Extent,
    journal,
    rows::{self, BLOBS, BUCKET_SCRUBS, Row, SIGNERS},
};

pub(super) fn name(number: u64, address: u64) -> String {
    format!("content/{number:020}-{address:016x}")
}

/// The start and the name of the blob in which `address` lies.
pub(crate) fn blob_at(forest: &Forest, address: u64) -> Result<(u64, String), Error> {
    let mut cursor = forest.cursor(BLOBS);
    let found = cursor.at_or_before(&address.to_be_bytes())?;
    let (mut key, mut row) =
        found.ok_or_else(|| Error::Damaged(format!("no object has the content at {address:x}")))?;
    let start = key.try_get_u64()?;
    Ok((start, name(row.try_get_u64()?, start)))
}

/// A blob, and the rows of [`BUCKET_SCRUBS`] that lie in it.
pub(super) struct BlobScrubs {
    pub start: u64,
    pub name: String,
    pub scrubs: Vec<Row>,
}

impl BlobScrubs {
    /// For the blob in which `address` lies.
    fn load(forest: &Forest, address: u64) -> Result<Self, Error> {
        let (start, name) = blob_at(forest, address)?;
        let next = rows::scan(forest, BLOBS, &(start + 1).to_be_bytes(), |_| true, 1)?.pop();
        let end = next.map_or(vec![0xff; 8], |(key, _)| key);
        let scrubs = rows::scan(forest, BUCKET_SCRUBS, &start.to_be_bytes(), |key| key < &end[..], usize::MAX)?;
        Ok(Self { start, name, scrubs })
    }
}

pub(crate) struct Blob {
    pub start: u64,
    pub content: Vec<u8>,
}

impl Blob {
    fn range(&self, extent: Extent) -> Option<Range<usize>> {
        let offset = usize::try_from(extent.address.checked_sub(self.start)?).ok()?;
        Some(offset..offset + extent.length as usize).filter(|range| range.end <= self.content.len())
    }

    pub fn has(&self, extent: Extent) -> bool {
        self.range(extent).is_some()
    }

    pub fn at(&mut self, extent: Extent) -> Result<&mut [u8], Error> {
        let range =
            self.range(extent).ok_or_else(|| Error::Damaged("an event's content is not in its object".into()))?;
        Ok(&mut self.content[range])
    }

    /// Overwrites the events of these rows of [`BUCKET_SCRUBS`], and says whether any still had content.
    pub(super) fn erase(&mut self, forest: &Forest, scrubs: &[Row]) -> Result<bool, Error> {
        let (mut records, mut is_changed) = (journal::Records::new(forest), false);
        for (key, row) in scrubs {
            let (slot, mut by) =
                row.split_first_chunk().ok_or_else(|| Error::Damaged("an erasure names no event".into()))?;
            let scrub =
                Scrub { slot: Slot::decode(slot), names: key.get(size_of::<u64>()..).unwrap_or_default().into() };
            let (record, extent) = records.read(scrub.slot)?;
            let content = self.at(extent)?;
            let blank = scrub.blank(record, content, by.try_get_u32()?)?;
            is_changed |= *content != *blank;
            content.copy_from_slice(&blank);
        }
        Ok(is_changed)
    }
}

impl Bucket {
    /// The keys that may have signed a blob. One that is retired still vouches for old content, which must match its record too.
    pub(super) fn blob_signers(&self, forest: &Forest) -> Result<Vec<VerifierKey>, Error> {
        let former = rows::scan(forest, SIGNERS, &[], |_| true, usize::MAX)?;
        let former = former.iter().filter_map(|(key, _)| str::from_utf8(key).ok()?.parse().ok());
        Ok(self.signer.public.iter().cloned().chain(former).collect())
    }

    pub(super) fn open_blob(&self, blob: &BlobScrubs, object: &Bytes, signers: &[VerifierKey]) -> Result<Blob, Error> {
        Ok(Blob { start: blob.start, content: self.verify_by(&blob.name, object, signers)?.0.into() })
    }

    pub(super) fn blob_write(&self, name: &str, content: Bytes, condition: Condition) -> Result<Write, Error> {
        Ok(Write { name: name.into(), parts: self.signer.sign(name, vec![content])?.parts, condition })
    }

    /// Stores each content under its name. Never an overwrite, or a request that arrives late could bring back what has been
    /// erased since.
    pub(super) fn create_blobs(&self, objects: &Objects, blobs: Vec<(String, Bytes)>) -> Result<(), Error> {
        let writes: Vec<Write> = blobs
            .into_iter()
            .map(|(name, content)| self.blob_write(&name, content, Condition::Absent))
            .collect::<Result<_, _>>()?;
        writes.iter().zip(objects.write_each(&writes)).try_for_each(|(write, outcome)| match outcome? {
            Outcome::Stored => Ok(()),
            Outcome::Lost => Err(objects.damaged(&write.name, "is there already, with other content")),
        })
    }

    /// Adds to `batch` that the present keys may have signed blobs.
    pub fn stage_signers(&self, batch: &mut Batch<'_>) {
        self.signer.public.iter().for_each(|key| batch.put(SIGNERS, key.to_string().as_bytes(), &[]));
    }

    /// Stores the content of a ledger that is being moved: a blob for each of `spans` that the bucket lacks.
    pub fn store_content(
        &self,
        spans: &[Range<u64>],
        read: impl Fn(&Range<u64>) -> Result<Bytes, Error>,
    ) -> Result<(), Error> {
        let objects = self.objects.patient();
        for spans in spans.chunks(BATCH) {
            let names: Vec<String> = spans.iter().map(|span| name(0, span.start)).collect();
            let mut lacking = Vec::new();
            for ((span, name), found) in spans.iter().zip(&names).zip(objects.get_each(&names)) {
                let content = read(span)?;
                if found?.is_none_or(|found| body_hash(&found.bytes) != Some(Hash::of(&[&content]))) {
                    lacking.push((name.clone(), content));
                }
            }
            self.create_blobs(&objects, lacking)?;
        }
        Ok(())
    }

    /// The blobs in which `addresses` lie, without what has been erased, even if the bucket has yet to hear of that.
    pub fn fetch_blobs(&self, forest: &Forest, addresses: &[u64]) -> Result<Vec<Blob>, Error> {
        // Read before the objects, since a row goes once its object has been rewritten.
        let wanted: Vec<BlobScrubs> =
            addresses.iter().map(|address| BlobScrubs::load(forest, *address)).collect::<Result<_, _>>()?;
        let names: Vec<String> = wanted.iter().map(|blob| blob.name.clone()).collect();
        let (signers, mut blobs) = (self.blob_signers(forest)?, Vec::new());
        for (wanted, object) in wanted.iter().zip(self.objects.require_each(&names)) {
            let mut blob = self.open_blob(wanted, &object?.bytes, &signers)?;
            blob.erase(forest, &wanted.scrubs)?;
            blobs.push(blob);
        }
        Ok(blobs)
    }
}
