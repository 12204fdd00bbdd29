//! The watermark: how many writes a store is known to have synced, in a file that the database does not manage.
//!
//! RocksDB takes a missing write-ahead log, or a bad length in the log's last block, for a clean end, and opens at an
//! earlier state. A service that went on from there would sign a second history. So a store counts its writes in its own
//! rows, and is refused when it has fewer than its watermark.
//!
//! The file holds the count twice, at 0 and at 4,096: each time a u64 (big-endian) and the SHA-256 of those eight bytes. The
//! copies are overwritten one after the other, so that one is whole whatever happens to the other.

use std::{
    io,
    path::{Path, PathBuf},
};

use counterfoil_tlog::Hash;

use crate::{Disk, Error, File};

const SECOND_COPY: usize = 4096;

pub(crate) struct Watermark(Box<dyn File>);

/// The watermark of the store at `store` lies beside it, so that an older copy of the store does not bring its own.
pub(crate) fn path(store: &Path) -> PathBuf {
    store.with_added_extension("watermark")
}

fn encode(writes: u64) -> Vec<u8> {
    let count = writes.to_be_bytes();
    [&count[..], &Hash::of(&[&count]).0].concat()
}

impl Watermark {
    /// The watermark of the store at `store`, if it has one.
    pub fn read(disk: &dyn Disk, store: &Path) -> Result<Option<u64>, Error> {
        let Some(bytes) = disk.read(&path(store))? else { return Ok(None) };
        let decode = |offset: usize| {
            let copy = bytes.get(offset..)?;
            Some(u64::from_be_bytes(*copy.first_chunk()?)).filter(|writes| copy.starts_with(&encode(*writes)))
        };
        match decode(0).max(decode(SECOND_COPY)) {
            None => Err(Error::Forgotten(format!("{} is damaged", path(store).display()))),
            watermark => Ok(watermark),
        }
    }

    /// Durably replaces the watermark of the store at `store`.
    pub fn create(disk: &dyn Disk, store: &Path, writes: u64) -> io::Result<Self> {
        let mut bytes = encode(writes);
        bytes.resize(SECOND_COPY, 0);
        bytes.extend(encode(writes));
        disk.replace(&path(store), &bytes).map(Self)
    }

    /// Raises it to `writes`, all of which must be synced. Unless it is to be `synced` itself, a power cut may leave it lower.
    pub fn raise(&self, writes: u64, synced: bool) -> io::Result<()> {
        let copy = encode(writes);
        [0, SECOND_COPY].into_iter().try_for_each(|offset| self.0.write_at(&copy, offset as u64))?;
        if synced { self.0.sync() } else { Ok(()) }
    }
}
