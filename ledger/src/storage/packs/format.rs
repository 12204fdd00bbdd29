//! The bytes of a pack.
//!
//! A pack starts with its index: the number of pieces (u32), an entry for each, and the SHA-256 of those bytes. An entry is the
//! goal's tree id (u64), the index of the piece's first event (u32), and the lengths (u32) of the piece's two frames. The frames
//! follow in that order: one with the records, and one with the content, so that a goal is judged without its content.
//!
//! A frame is a zstd frame with a checksum. It holds a count (u32), that many lengths (u32), and the items end to end. Integers are
//! big-endian. A pack with no pieces has no bytes.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use counterfoil_forest::Error;
use counterfoil_tlog::Hash;
use zstd::bulk::Compressor;

const ENTRY_BYTES: u64 = 20;
const LEVEL: i32 = 3;

fn malformed(what: &str) -> Error {
    Error::Damaged(format!("a pack's {what} is not as it was written"))
}

/// The records of a piece's events, or their content.
#[derive(Default)]
pub(crate) struct Frame {
    items: Vec<u8>,
    /// Where each item ends.
    ends: Vec<u32>,
}

impl Frame {
    pub fn push(&mut self, item: &[u8]) {
        self.items.extend_from_slice(item);
        self.ends.push(self.items.len() as u32);
    }

    pub fn bytes(&self) -> usize {
        self.items.len() + size_of_val(self.ends.as_slice())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    fn range(&self, item: usize) -> Result<Range<usize>, Error> {
        let end = self.ends.get(item).ok_or_else(|| malformed("count of events"))?;
        Ok(item.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..*end as usize)
    }

    pub fn get(&self, item: usize) -> Result<&[u8], Error> {
        Ok(&self.items[self.range(item)?])
    }

    pub fn get_mut(&mut self, item: usize) -> Result<&mut [u8], Error> {
        self.range(item).map(|range| &mut self.items[range])
    }

    pub fn decode(compressed: &[u8]) -> Result<Self, Error> {
        let mut items = zstd::decode_all(compressed).map_err(|why| malformed(&format!("frame ({why})")))?;
        let (mut rest, mut ends) = (items.as_slice(), Vec::<u32>::new());
        for _ in 0..rest.try_get_u32()? {
            let end = ends.last().unwrap_or(&0).checked_add(rest.try_get_u32()?);
            ends.push(end.ok_or_else(|| malformed("frame"))?);
        }
        items.drain(..4 + 4 * ends.len());
        let is_whole = ends.last().map_or(0, |end| *end as usize) == items.len();
        if is_whole { Ok(Self { items, ends }) } else { Err(malformed("frame")) }
    }
}

/// Compresses frames, with one set of buffers for all.
pub(super) struct Encoder(Compressor<'static>);

impl Encoder {
    pub fn new() -> Result<Self, Error> {
        let mut compressor = Compressor::new(LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self(compressor))
    }

    pub fn encode(&mut self, frame: &Frame) -> Result<Bytes, Error> {
        let (mut plain, mut start) = (Vec::with_capacity(4 + frame.bytes()), 0);
        plain.put_u32(frame.len() as u32);
        for end in &frame.ends {
            plain.put_u32(end - std::mem::replace(&mut start, *end));
        }
        plain.put_slice(&frame.items);
        // The compressor's buffer has room for the worst case.
        Ok(Bytes::copy_from_slice(&self.0.compress(&plain)?))
    }
}

/// A piece in a pack. `F` is a compressed frame, or where that lies.
pub(super) struct Entry<F> {
    pub tree_id: u64,
    pub start: u32,
    pub records: F,
    pub content: F,
}

/// The index of the pack whose bytes `read` gives.
pub(super) fn index(read: impl Fn(Range<u64>) -> Result<Bytes, Error>) -> Result<Vec<Entry<Range<u64>>>, Error> {
    let length = 4 + ENTRY_BYTES * u64::from(read(0..4)?.try_get_u32()?);
    let mut hash = read(0..length + 32)?;
    let mut index = hash.split_to(length as usize);
    if Hash::of(&[&index]).0 != *hash {
        return Err(malformed("index"));
    }
    let (mut entries, mut end) = (Vec::new(), length + 32);
    for _ in 0..index.get_u32() {
        let (tree_id, start) = (index.get_u64(), index.get_u32());
        let [records, content] = [index.get_u32(), index.get_u32()].map(|length| {
            end += u64::from(length);
            end - u64::from(length)..end
        });
        entries.push(Entry { tree_id, start, records, content });
    }
    Ok(entries)
}

/// Some bytes of `pack`.
pub(super) fn slice(pack: &Bytes, range: Range<u64>) -> Result<Bytes, Error> {
    let fits = range.end <= pack.len() as u64;
    fits.then(|| pack.slice(range.start as usize..range.end as usize)).ok_or_else(|| malformed("length"))
}

pub(super) fn decode(pack: &Bytes) -> Result<Vec<Entry<Bytes>>, Error> {
    let entries = if pack.is_empty() { Vec::new() } else { index(|range| slice(pack, range))? };
    let with_frames = |Entry { tree_id, start, records, content }| {
        Ok(Entry { tree_id, start, records: slice(pack, records)?, content: slice(pack, content)? })
    };
    entries.into_iter().map(with_frames).collect()
}

pub(super) fn encode(entries: &[Entry<Bytes>]) -> Bytes {
    if entries.is_empty() {
        return Bytes::new();
    }
    let mut pack = Vec::from((entries.len() as u32).to_be_bytes());
    for entry in entries {
        pack.put_u64(entry.tree_id);
        [entry.start, entry.records.len() as u32, entry.content.len() as u32].iter().for_each(|it| pack.put_u32(*it));
    }
    pack.extend(Hash::of(&[&pack]).0);
    entries.iter().flat_map(|entry| [&entry.records, &entry.content]).for_each(|frame| pack.put_slice(frame));
    pack.into()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const ITEMS: [&[u8]; 4] = [b"", b"first", b"", b"the last"];

    fn pack() -> Bytes {
        let mut frame = Frame::default();
        ITEMS.iter().for_each(|item| frame.push(item));
        let frame = Encoder::new().unwrap().encode(&frame).unwrap();
        encode(&[7, 9].map(|tree_id| Entry { tree_id, start: 3, records: frame.clone(), content: frame.clone() }))
    }

    fn read(pack: &Bytes) -> Result<Vec<(u64, u32, Vec<u8>)>, Error> {
        let mut all = Vec::new();
        for Entry { tree_id, start, records, content } in decode(pack)? {
            for frame in [Frame::decode(&records)?, Frame::decode(&content)?] {
                all.extend((0..frame.len()).map(|item| (tree_id, start, frame.get(item).unwrap().to_vec())));
            }
        }
        Ok(all)
    }

    #[test]
    fn a_pack_gives_what_went_in_or_is_found_to_be_damaged() {
        let (pack, items) = (pack(), |tree_id| ITEMS.map(|item| (tree_id, 3, item.to_vec())));
        let expected = [items(7), items(7), items(9), items(9)].concat();
        assert_eq!(read(&pack).unwrap(), expected);
        for at in 1..pack.len() {
            assert!(matches!(read(&pack.slice(..at)), Err(Error::Damaged(_))), "cut at {at}");
            for bit in 0..8 {
                let mut changed = pack.to_vec();
                changed[at] ^= 1 << bit;
                match read(&changed.into()) {
                    // zstd has bits that mean nothing.
                    Ok(found) => assert_eq!(found, expected, "byte {at}"),
                    Err(error) => assert!(matches!(error, Error::Damaged(_)), "byte {at}"),
                }
            }
        }
    }

    /// The hash and the checksum would shield the lengths from every change, so here they are made anew.
    #[test]
    fn lengths_that_were_written_wrongly_are_damage_or_are_read_exactly() {
        let (pack, mut random) = (pack(), StdRng::seed_from_u64(0));
        let (index_bytes, mut encoder) = (4 + 2 * ENTRY_BYTES as usize, Encoder::new().unwrap());
        let plain = zstd::decode_all(&decode(&pack).unwrap()[0].records[..]).unwrap();
        let mut changed = |bytes: &[u8]| {
            let mut bytes = bytes.to_vec();
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..bytes.len());
                bytes[at] = [0, 1, 0xff, random.random()][random.random_range(0..4)];
            }
            bytes
        };
        for _ in 0..2000 {
            let index = changed(&pack[..index_bytes]);
            let rehashed = Bytes::from([&index, &Hash::of(&[&index]).0[..], &pack[index_bytes + 32..]].concat());
            match decode(&rehashed) {
                Ok(entries) => assert!(rehashed.starts_with(&encode(&entries))),
                Err(error) => assert!(matches!(error, Error::Damaged(_))),
            }
            let plain = changed(&plain);
            match Frame::decode(&zstd::bulk::compress(&plain, LEVEL).unwrap()) {
                Ok(frame) => {
                    assert!((0..frame.len()).all(|item| frame.get(item).is_ok()));
                    assert_eq!(zstd::decode_all(&encoder.encode(&frame).unwrap()[..]).unwrap(), plain);
                }
                Err(error) => assert!(matches!(error, Error::Damaged(_))),
            }
        }
    }
}
