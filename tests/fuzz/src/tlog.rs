//! The formats of the transparency log, and the evidence that is made of them.

use std::sync::LazyLock;

use counterfoil_record::{check_entry, decode, evidence::verify, validate};
use counterfoil_tlog::{
    AddCheckpoint, EventProof, Hash, Note, Policy, SignedCheckpoint, SignerKey, VerifierKey, tile::Tile,
};

use crate::seeds;

static POLICY: LazyLock<Policy> = LazyLock::new(|| include_str!("../seeds/tlog/policy").parse().expect("a policy"));
static PROOF: LazyLock<EventProof> = LazyLock::new(|| include_str!("../seeds/tlog/proof").parse().expect("a proof"));

pub fn seeds() -> Vec<Vec<u8>> {
    seeds::files(&["tests/fuzz/seeds/tlog"], &[""])
}

/// Notes, keys and tile paths: whatever parses is written back as it was, so no two texts stand for one value.
pub fn note(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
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
}

/// Checkpoints and `add-checkpoint` requests: only the text that was really signed passes the policy.
pub fn checkpoint(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(signed) = text.parse::<SignedCheckpoint>() {
        assert_eq!(signed.to_string(), text);
        if POLICY.verify(&signed).is_ok() {
            assert!(include_str!("../seeds/tlog/checkpoint").starts_with(&format!("{}\n", signed.note().text)));
        }
    }
    if let Ok(request) = text.parse::<AddCheckpoint>() {
        assert_eq!(request.to_string(), text);
        drop(request.verify_growth(&Hash::empty_root()));
    }
}

/// An event's proof that passes the policy proves the very event that the seed proves.
pub fn proof(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(proof) = text.parse::<EventProof>() {
        assert_eq!(proof.to_string(), text);
        // The paths are checked first, because the signatures would shield them from nearly every input.
        if proof.verify_paths().is_ok() && proof.verify(&POLICY).is_ok() {
            assert_eq!((proof.head, proof.index, proof.leaf), (PROOF.head, PROOF.index, PROOF.leaf));
        }
    }
}

/// Policies: all witnesses together always make a quorum, and a further signature never unmakes one.
pub fn policy(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(policy) = text.parse::<Policy>() {
        assert!(policy.is_met(|_| true));
        let by_count: Vec<bool> =
            (0..=policy.witnesses().len()).map(|count| policy.is_met(|witness| witness < count)).collect();
        assert!(by_count.is_sorted());
        assert_eq!(by_count[0], text.lines().any(|line| line.split_ascii_whitespace().eq(["quorum", "none"])));
    }
}

/// Evidence, and the entries and records in it: a file that passes the policy holds the very goal that the seed holds.
pub fn evidence(input: &[u8]) {
    if let Ok(verified) = verify(input, &POLICY) {
        assert_eq!((verified.last.head, verified.newer), (PROOF.head, 0));
    }
    drop(str::from_utf8(input).map(check_entry));
    drop(decode(input.to_vec().into()).and_then(|event| validate(&event)));
}
