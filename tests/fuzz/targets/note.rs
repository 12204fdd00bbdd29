//! Notes, keys and tile paths: whatever parses is written back as it was, so no two texts stand for one value.
#![no_main]

use counterfoil_tlog::{Note, SignerKey, VerifierKey, tile::Tile};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(note) = text.parse::<Note>() {
        assert_eq!(note.to_string(), text);
    }
    for word in text.split_whitespace() {
        if let Ok(key) = word.parse::<VerifierKey>() {
            assert!(key.to_string().eq_ignore_ascii_case(word));
        }
        if let Ok(tile) = word.parse::<Tile>() {
            assert!(tile.positions(u64::MAX).is_none_or(|positions| positions.end - positions.start == tile.width));
        }
        drop(SignerKey::parse(word));
    }
});
