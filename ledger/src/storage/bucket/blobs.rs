//! Content in the bucket. A blob has that of one commit, or some from before the move, until it is packed.

use std::ops::Range;

use bytes::{Buf, Bytes};
use counterfoil_forest::{Batch, Error, Forest};
use counterfoil_record::Sealed;
use counterfoil_tlog::{Hash, VerifierKey};

use super::{
    Bucket,
    backend::{BATCH, Condition, Object, Write},
    commits,
    objects::{Objects, Outcome},
    signed::{body_hash, version},
};
use crate::storage::disk::{
    Slot, blank,
    content::Extent,
    journal,
    rows::{self, BLOBS, BUCKET_SCRUBS, Row, SIGNERS},
};

pub(super) fn name(number: u64, address: u64) -> String {
    format!("content/{number:020}-{address:016x}")
}

/// The start of the blob in which `address` lies, and the number of its commit.
pub(crate) fn blob_at(forest: &Forest, address: u64) -> Result<(u64, u64), Error> {
    let mut cursor = forest.cursor(BLOBS);
    let found = cursor.at_or_before(&address.to_be_bytes())?;
    let (mut key, mut row) =
        found.ok_or_else(|| Error::Damaged(format!("no object has the content at {address:x}")))?;
    Ok((key.try_get_u64()?, row.try_get_u64()?))
}

/// A blob, and the rows of [`BUCKET_SCRUBS`] that lie in it.
pub(super) struct BlobScrubs {
    pub start: u64,
    pub commit: u64,
    pub scrubs: Vec<Row>,
}

impl BlobScrubs {
    /// For the blob in which `address` lies.
    fn load(forest: &Forest, address: u64) -> Result<Self, Error> {
        let (start, commit) = blob_at(forest, address)?;
        let next = rows::scan(forest, BLOBS, &(start + 1).to_be_bytes(), |_| true, 1)?.pop();
        let end = next.map_or(vec![0xff; 8], |(key, _)| key);
        let scrubs = rows::scan(forest, BUCKET_SCRUBS, &start.to_be_bytes(), |key| key < &end[..], usize::MAX)?;
        Ok(Self { start, commit, scrubs })
    }

    fn name(&self) -> String {
        name(self.commit, self.start)
    }
}

/// The object that has a blob.
pub(super) struct Holder {
    pub name: String,
    pub object: Object,
}

impl Holder {
    /// The signed commit that comes before the blob, if the object is a commit's, and the signed blob.
    fn parts(&self) -> (Option<Bytes>, Bytes) {
        match commits::split(&self.object.bytes) {
            (commit, Some(blob)) => (Some(commit), blob),
            (blob, None) => (None, blob),
        }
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
            let (record, extent) = records.read(Slot::decode(slot))?;
            let (content, names) = (self.at(extent)?, key.get(size_of::<u64>()..).unwrap_or_default());
            let blank = blank(Sealed { record, content }, names, by.try_get_u32()?)?;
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

    /// The object that has each of `blobs`. That is its commit's, unless the blob is from before the move or the commit has version 1.
    pub(super) fn holders(&self, objects: &Objects, blobs: &[BlobScrubs]) -> Vec<Result<Holder, Error>> {
        let get = |names: Vec<String>| {
            let found = objects.require_each(&names);
            names.into_iter().zip(found).map(|(name, object)| Ok(Holder { name, object: object? }))
        };
        let first = |blob: &BlobScrubs| if blob.commit == 0 { blob.name() } else { commits::name(blob.commit) };
        let mut holders: Vec<Result<Holder, Error>> = get(blobs.iter().map(first).collect()).collect();
        let is_apart = |at: &usize| {
            blobs[*at].commit > 0 && holders[*at].as_ref().is_ok_and(|it| version(&it.object.bytes) == Some(1))
        };
        let apart: Vec<usize> = (0..blobs.len()).filter(is_apart).collect();
        let names = apart.iter().map(|at| blobs[*at].name()).collect();
        apart.into_iter().zip(get(names)).for_each(|(at, holder)| holders[at] = holder);
        holders
    }

    /// `None` for one that has been emptied, since all of it is in packs.
    pub(super) fn open_blob(
        &self,
        blob: &BlobScrubs,
        holder: &Holder,
        signers: &[VerifierKey],
    ) -> Result<Option<Blob>, Error> {
        if holder.object.bytes.is_empty() {
            return Ok(None);
        }
        let verified = self.signer.verify(&blob.name(), &holder.parts().1, signers);
        let (content, _) = verified.map_err(|why| self.objects.damaged(&holder.name, &why))?;
        Ok(Some(Blob { start: blob.start, content: content.into() }))
    }

    /// The write that gives `blob` this `content`, unless its `holder` has changed since it was read.
    pub(super) fn blob_rewrite(&self, blob: &BlobScrubs, holder: Holder, content: Bytes) -> Result<Write, Error> {
        let signed = self.signer.sign(&blob.name(), vec![content])?.parts;
        let parts = match holder.parts().0 {
            Some(commit) => commits::join(vec![commit], signed),
            None => signed,
        };
        Ok(Write { name: holder.name, parts, condition: Condition::Unchanged(holder.object.version) })
    }

    /// Stores each body under its name. Never an overwrite, or a request that arrives late could bring back what has been
    /// erased since.
    pub(super) fn create_each(&self, bodies: Vec<(String, Bytes)>) -> Result<(), Error> {
        let write = |(name, body): (String, Bytes)| {
            Ok(Write { parts: self.signer.sign(&name, vec![body])?.parts, name, condition: Condition::Absent })
        };
        let writes = bodies.into_iter().map(write).collect::<Result<Vec<_>, Error>>()?;
        writes.iter().zip(self.objects.patient().write_each(&writes)).try_for_each(|(write, outcome)| match outcome? {
            Outcome::Stored => Ok(()),
            Outcome::Lost => Err(self.objects.damaged(&write.name, "is there already, with other content")),
        })
    }

    /// Stores a body under each of `names` that the bucket lacks, for a ledger that is being moved. `read` gives one by its position.
    pub(super) fn create_lacking(
        &self,
        names: &[String],
        read: impl Fn(usize) -> Result<Bytes, Error>,
    ) -> Result<(), Error> {
        for (names, first) in names.chunks(BATCH).zip((0..).step_by(BATCH)) {
            let mut lacking = Vec::new();
            for ((name, position), found) in names.iter().zip(first..).zip(self.objects.patient().get_each(names)) {
                let body = read(position)?;
                if found?.is_none_or(|found| body_hash(&found.bytes) != Some(Hash::of(&[&body]))) {
                    lacking.push((name.clone(), body));
                }
            }
            self.create_each(lacking)?;
        }
        Ok(())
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
        let names: Vec<String> = spans.iter().map(|span| name(0, span.start)).collect();
        self.create_lacking(&names, |position| read(&spans[position]))
    }

    /// The blobs in which `addresses` lie, without what has been erased, even if the bucket has yet to hear of that.
    pub fn fetch_blobs(&self, forest: &Forest, addresses: &[u64]) -> Result<Vec<Blob>, Error> {
        // Read before the objects, since a row goes once its object has been rewritten.
        let wanted: Vec<BlobScrubs> =
            addresses.iter().map(|address| BlobScrubs::load(forest, *address)).collect::<Result<_, _>>()?;
        let (signers, mut blobs) = (self.blob_signers(forest)?, Vec::new());
        for (wanted, holder) in wanted.iter().zip(self.holders(&self.objects, &wanted)) {
            let behind =
                || Error::Remote("some content has moved to a pack that this ledger has yet to hear of".into());
            let mut blob = self.open_blob(wanted, &holder?, &signers)?.ok_or_else(behind)?;
            blob.erase(forest, &wanted.scrubs)?;
            blobs.push(blob);
        }
        Ok(blobs)
    }
}
