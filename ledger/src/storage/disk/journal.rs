//! The journal: the records that have not been packed and freed, in the order of arrival, as a few large rows for each commit.
//!
//! Commits are numbered from 1. With a bucket, some have no events and so no rows here. A commit's rows are keyed by its
//! number (u64) and a chunk's number (u16). A chunk holds entries: the record's length (u32), the content's length (u32)
//! and address (u64), and the record. The last row, chunk 65535, holds the commit's time (u64, nanoseconds), the
//! address at which the next commit's content starts (u64), and how many bytes of entries and content all commits so far have had
//! (u64). Version 1 did not write that count, so it starts with the first commit of version 2. Integers are big-endian.

use bytes::{Buf, BufMut};
use counterfoil_forest::{Batch, Error, Forest};
use counterfoil_record::Sealed;

use super::{Slot, content::Extent, rows::JOURNAL};

/// A chunk takes no further entry once it has this size. Reading one record reads its chunk.
const CHUNK_BYTES: usize = 16 << 10;
const TRAILER: u16 = u16::MAX;

fn key(commit: u64, chunk: u16) -> [u8; 10] {
    let mut key = [0; 10];
    key[..8].copy_from_slice(&commit.to_be_bytes());
    key[8..].copy_from_slice(&chunk.to_be_bytes());
    key
}

/// Takes one entry off the front of `chunk`.
fn take_entry<'a>(chunk: &mut &'a [u8]) -> Result<(&'a [u8], Extent), Error> {
    let (record_length, length, address) = (chunk.try_get_u32()?, chunk.try_get_u32()?, chunk.try_get_u64()?);
    let record = chunk
        .split_off(..record_length as usize)
        .ok_or_else(|| Error::Damaged("a journal entry is cut short".into()))?;
    Ok((record, Extent { address, length }))
}

/// The last row of a commit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trailer {
    pub commit: u64,
    pub time: u64,
    pub content_end: u64,
    pub written: u64,
}

impl Trailer {
    /// That of the last commit with events. It is sought forwards from the last checkpoint's, because a search backwards reads the
    /// end of every older table file, and would fail for damage in any.
    pub fn last(forest: &Forest) -> Result<Self, Error> {
        let (mut cursor, mut last) = (forest.cursor(JOURNAL), Self::default());
        let mut from = forest.last_tree_head()?.attachment.as_slice().try_get_u64().unwrap_or(0);
        while let Some((mut key, row)) = cursor.at_or_after(&key(from, TRAILER))? {
            from = key.try_get_u64()?;
            if key.try_get_u16()? == TRAILER {
                (last, from) = (Self::decode(from, row)?, from + 1);
            }
        }
        if last.commit + 1 < from { Err(Error::Damaged(format!("commit {from} has no end"))) } else { Ok(last) }
    }

    /// That of `commit`, if it has events.
    pub fn of(forest: &Forest, commit: u64) -> Result<Option<Self>, Error> {
        forest.get(JOURNAL, &key(commit, TRAILER))?.map(|row| Self::decode(commit, &row)).transpose()
    }

    /// How many bytes had been written up to `commit`, which must not lie before the last that is freed.
    pub fn written_by(forest: &Forest, commit: u64) -> Result<u64, Error> {
        Ok(Self::of(forest, commit)?.unwrap_or_default().written)
    }

    fn decode(commit: u64, mut row: &[u8]) -> Result<Self, Error> {
        let (time, content_end) = (row.try_get_u64()?, row.try_get_u64()?);
        Ok(Self { commit, time, content_end, written: if row.is_empty() { 0 } else { row.try_get_u64()? } })
    }
}

/// The next commit, while it is being filled.
#[derive(Default)]
pub(crate) struct Draft {
    pub commit: u64,
    pub content: Vec<u8>,
    content_start: u64,
    entries: Vec<u8>,
    /// Where each chunk starts in `entries`.
    chunks: Vec<usize>,
}

impl Draft {
    /// Empties it to become `commit`, and keeps its buffers.
    pub fn restart(&mut self, commit: u64, content_start: u64) {
        (self.commit, self.content_start) = (commit, content_start);
        self.content.clear();
        self.entries.clear();
        self.chunks.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn push(&mut self, event: Sealed<'_>, fingerprint: u32) -> Slot {
        let open = self.chunks.last().map(|start| self.entries.len() - start).filter(|size| *size < CHUNK_BYTES);
        self.chunks.extend(open.is_none().then_some(self.entries.len()));
        assert!(self.chunks.len() <= TRAILER.into(), "the limit on bytes in flight keeps a commit far smaller");
        self.entries.put_u32(event.record.len() as u32);
        self.entries.put_u32(event.content.len() as u32);
        self.entries.put_u64(self.content_start + self.content.len() as u64);
        self.entries.put_slice(event.record);
        self.content.put_slice(event.content);
        Slot {
            commit: self.commit,
            chunk: (self.chunks.len() - 1) as u16,
            offset: open.unwrap_or(0) as u16,
            fingerprint,
        }
    }

    /// An event that [`Self::push`] took.
    pub fn get(&self, slot: Slot) -> Result<Sealed<'_>, Error> {
        let (record, extent) =
            take_entry(&mut &self.entries[self.chunks[usize::from(slot.chunk)] + usize::from(slot.offset)..])?;
        Ok(Sealed {
            record,
            content: &self.content[(extent.address - self.content_start) as usize..][..extent.length as usize],
        })
    }

    /// Adds its rows to `batch`, as the commit that follows the one with the trailer `last`.
    pub fn stage(&self, batch: &mut Batch<'_>, last: Trailer, time: u64, content_end: u64) -> Trailer {
        let ends = self.chunks.iter().skip(1).copied().chain([self.entries.len()]);
        for ((start, end), chunk) in self.chunks.iter().zip(ends).zip(0..) {
            batch.put(JOURNAL, &key(self.commit, chunk), &self.entries[*start..end]);
        }
        let written = last.written + (self.entries.len() + self.content.len()) as u64;
        batch.put(
            JOURNAL,
            &key(self.commit, TRAILER),
            [time, content_end, written].map(u64::to_be_bytes).as_flattened(),
        );
        Trailer { commit: self.commit, time, content_end, written }
    }
}

/// Reads records, keeping the last chunk.
pub(crate) struct Records<'a> {
    forest: &'a Forest,
    key: [u8; 10],
    chunk: Vec<u8>,
}

impl<'a> Records<'a> {
    pub fn new(forest: &'a Forest) -> Self {
        Self { forest, key: key(0, 0), chunk: Vec::new() }
    }

    pub fn read(&mut self, slot: Slot) -> Result<(&[u8], Extent), Error> {
        let wanted = key(slot.commit, slot.chunk);
        if self.key != wanted {
            let missing = || Error::Damaged(format!("a part of commit {} is missing", slot.commit));
            (self.chunk, self.key) = (self.forest.get(JOURNAL, &wanted)?.ok_or_else(missing)?, wanted);
        }
        take_entry(&mut self.chunk.get(slot.offset.into()..).unwrap_or_default())
    }
}

/// The first commit from `commit` on that has events, and the address at which its content starts.
pub(crate) fn first_from(forest: &Forest, commit: u64) -> Result<Option<(u64, u64)>, Error> {
    let mut cursor = forest.cursor(JOURNAL);
    let Some((mut key, mut row)) = cursor.at_or_after(&key(commit, 0))? else { return Ok(None) };
    Ok(Some((key.try_get_u64()?, take_entry(&mut row)?.1.address)))
}

/// The key before which the journal has nothing once `commit` is freed. Its trailer stays, since it may be the last.
pub(crate) fn freed_before(commit: u64) -> [u8; 10] {
    key(commit, TRAILER)
}

/// Gives `visit` each record of `commit` in order, with a slot that lacks only the fingerprint.
pub(crate) fn replay(
    forest: &Forest,
    commit: u64,
    mut visit: impl FnMut(Slot, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    for chunk in 0..TRAILER {
        let Some(row) = forest.get(JOURNAL, &key(commit, chunk))? else { break };
        let mut rest = row.as_slice();
        while !rest.is_empty() {
            let slot = Slot { commit, chunk, offset: (row.len() - rest.len()) as u16, fingerprint: 0 };
            visit(slot, take_entry(&mut rest)?.0)?;
        }
    }
    Ok(())
}
