//! Bringing content from the bucket to the disk: what a new machine lacks, and what is damaged.

use std::sync::atomic::Ordering;

use bytes::Buf;
use counterfoil_forest::{Batch, Error, Forest};

use super::{
    Storage,
    bucket::{BATCH, Blob, blob_at, only},
    disk::rows::SETTINGS,
    lock,
    packs::Marks,
};

const FETCHED_FROM: &[u8] = b"content fetched from";

/// The address below which a store's content is in the bucket alone.
pub(super) fn fetched_from(forest: &Forest) -> Result<u64, Error> {
    Ok(forest.get(SETTINGS, FETCHED_FROM)?.map_or(Ok(0), |row| row.as_slice().try_get_u64())?)
}

pub(super) fn set_fetched_from(batch: &mut Batch<'_>, address: u64) {
    batch.put(SETTINGS, FETCHED_FROM, &address.to_be_bytes());
}

impl Storage {
    /// Reads again how much content is on the disk, since the store may have been replaced.
    pub fn reload_fetched(&self, forest: &Forest) -> Result<(), Error> {
        if !self.has_content_at(u64::MAX - 1) {
            self.fetched_from.store(fetched_from(forest)?, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Whether the content at `address` is on the disk.
    pub fn has_content_at(&self, address: u64) -> bool {
        address >= self.fetched_from.load(Ordering::SeqCst)
    }

    /// Whether the disk has all the content that is in no pack.
    pub fn has_all_content(&self, forest: &Forest) -> Result<bool, Error> {
        Ok(self.has_content_at(0) || self.has_content_at(Marks::load(forest)?.first_needed_file(forest)?))
    }

    /// The blob in which `address` lies, without what has been erased.
    pub(super) fn fetch_blob(&self, forest: &Forest, address: u64) -> Result<Blob, Error> {
        self.fetch_blobs(forest, &[address]).map(only)
    }

    fn fetch_blobs(&self, forest: &Forest, addresses: &[u64]) -> Result<Vec<Blob>, Error> {
        self.require_bucket()?.fetch_blobs(forest, addresses)
    }

    fn write_blobs(&self, forest: &Forest, addresses: &[u64]) -> Result<(), Error> {
        let mut files = self.content.overwriter();
        self.fetch_blobs(forest, addresses)?.iter().try_for_each(|blob| files.write(blob.start, &blob.content))?;
        files.sync()
    }

    /// Writes some of the content that the disk lacks, the newest first, and says whether there is more.
    pub fn fetch_older(&self, forest: &Forest) -> Result<bool, Error> {
        // An erasure passes over content that is not on the disk, so none may run between the fetch and the write.
        let _alone = lock(&self.overwriting);
        let (mut from, mut starts) = (self.fetched_from.load(Ordering::SeqCst), Vec::new());
        let needed = Marks::load(forest)?.first_needed_file(forest)?;
        while from > needed && starts.len() < BATCH {
            from = blob_at(forest, from - 1)?.0;
            starts.push(from);
        }
        self.write_blobs(forest, &starts)?;
        let mut batch = forest.batch();
        set_fetched_from(&mut batch, from);
        forest.write(batch)?;
        self.fetched_from.store(from, Ordering::SeqCst);
        Ok(from > needed)
    }

    /// Writes the blob in which `address` lies over what the disk has of it.
    pub(super) fn mend_content(&self, forest: &Forest, address: u64) -> Result<(), Error> {
        let _alone = lock(&self.overwriting);
        self.write_blobs(forest, &[address])
    }
}
