//! Packs, and the frames in them. Hashes and checksums are made right, so that an input gets past them.

use bytes::Bytes;
use counterfoil_tlog::Hash;

use crate::seeds;

// The format is private to the ledger, so it is compiled here a second time.
#[allow(dead_code, reason = "the ledger uses more of it")]
#[path = "../../../ledger/src/storage/packs/format.rs"]
mod format;

pub fn pack_seeds() -> Vec<Vec<u8>> {
    let entry = |tree_id| format::Entry { tree_id, start: 3, records: "records".into(), content: "content".into() };
    Vec::from_iter((0..4).map(|pieces| format::encode(&Vec::from_iter((0..pieces).map(entry))).to_vec()))
}

/// A pack that decodes begins with what its pieces encode to.
pub fn pack(input: &[u8]) {
    let mut pack = input.to_vec();
    let end = 4 + 20 * pack.first_chunk().map_or(0, |count| u32::from_be_bytes(*count) as usize);
    if pack.len() >= end + 32 {
        let hash = Hash::of(&[&pack[..end]]);
        pack[end..end + 32].copy_from_slice(&hash.0);
    }
    let pack = Bytes::from(pack);
    let Ok(entries) = format::decode(&pack) else { return };
    assert!(pack.starts_with(&format::encode(&entries)));
}

fn uncompressed(frame: &format::Frame) -> Vec<u8> {
    let compressed = format::Encoder::new().and_then(|mut it| it.encode(frame)).expect("a frame can be compressed");
    zstd::decode_all(&compressed[..]).expect("it is zstd")
}

pub fn frame_seeds() -> Vec<Vec<u8>> {
    let mut frame = format::Frame::default();
    let grown = |line: Vec<u8>| {
        frame.push(&line);
        uncompressed(&frame)
    };
    seeds::lines(&["examples/invoice.jsonl"], &[".jsonl"]).into_iter().map(grown).collect()
}

/// A frame that decodes has all its items, and no others, and is written again as it was.
pub fn frame(input: &[u8]) {
    let compressed = zstd::bulk::compress(input, 1).expect("anything can be compressed");
    let Ok(frame) = format::Frame::decode(&compressed) else { return };
    let mut copy = format::Frame::default();
    (0..frame.len()).for_each(|item| copy.push(frame.get(item).expect("the frame has counted it")));
    assert!(frame.get(frame.len()).is_err());
    assert_eq!(uncompressed(&copy), input);
}
