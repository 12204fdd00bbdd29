//! Keys and signatures of every type: Ed25519, ECDSA on three curves, those of RFC 6962 logs, and ML-DSA-44.
//!
//! An input is bare bytes, since a key's id and base64 would shield the decoders from nearly every change.

use std::sync::LazyLock;

use base64::prelude::*;
use counterfoil_tlog::{KeyKind, Note, Signature, SignerKey, VerifierKey};

const NAME: &str = "log.example/fuzz";
const KINDS: [KeyKind; 5] = [KeyKind::Log, KeyKind::Ecdsa, KeyKind::Cosigner, KeyKind::Rfc6962, KeyKind::MlDsa44];
const ID_BYTES: usize = 4;

/// A checkpoint, and the key of each of its signatures. The types that cannot sign here come from files.
static SIGNED: LazyLock<(Note, Vec<VerifierKey>)> = LazyLock::new(|| {
    let mut note: Note = include_str!("../seeds/pkix-checkpoint").parse().expect("a note");
    let mut keys: Vec<VerifierKey> =
        include_str!("../seeds/pkix-keys").lines().map(|key| key.parse().expect("a key")).collect();
    for kind in [KeyKind::Log, KeyKind::Cosigner, KeyKind::MlDsa44] {
        let key = SignerKey::from_seed(NAME, kind, &[7; 32]).expect("a key");
        note.signatures.push(key.try_sign(&note.text, 1_767_268_800).expect("a checkpoint"));
        keys.push(key.verifier().clone());
    }
    assert!(keys.iter().all(|key| matches!(key.check(&note), Ok(Some(_)))));
    (note, keys)
});

/// The key's id and the signature, as the line has them.
fn bytes_of(signature: &Signature) -> Vec<u8> {
    BASE64_STANDARD.decode(signature.to_string().split_whitespace().last().unwrap_or_default()).expect("base64")
}

/// A note of `text`, with `signed` as the signature of the key with this `id`.
fn note(text: &str, id: &[u8], signed: &[u8]) -> Option<Note> {
    format!("{text}\n— {NAME} {}\n", BASE64_STANDARD.encode([&id[..ID_BYTES], signed].concat())).parse().ok()
}

pub fn key_seeds() -> Vec<Vec<u8>> {
    let typed = |key: &VerifierKey| BASE64_STANDARD.decode(key.to_string().splitn(3, '+').last()?).ok();
    SIGNED.1.iter().filter_map(typed).collect()
}

/// The input is a type and a key. The key survives being written and read, and verifies nothing that another has signed.
pub fn key(input: &[u8]) {
    let Some((number, material)) = input.split_first() else { return };
    let Some(kind) = KINDS.into_iter().find(|kind| *kind as u8 == *number) else { return };
    let Ok(key) = VerifierKey::new(NAME, kind, material) else { return };
    assert_eq!(key.to_string().parse::<VerifierKey>().ok().as_ref(), Some(&key));

    let (genuine, keys) = &*SIGNED;
    let other_text = genuine.text.replace("\n1\n", "\n2\n");
    for (_, signature) in keys.iter().zip(&genuine.signatures).filter(|(signer, _)| signer.kind() == kind) {
        let forged = note(&other_text, &bytes_of(&key.signature(0, &[])), &bytes_of(signature)[ID_BYTES..]);
        assert!(key.check(&forged.expect("a note")).is_err());
    }
}

pub fn signature_seeds() -> Vec<Vec<u8>> {
    let seed = |(signature, position)| [&[position], &bytes_of(signature)[ID_BYTES..]].concat();
    SIGNED.0.signatures.iter().zip(0..).map(seed).collect()
}

/// The input is a key's position and a signature. Only the genuine bytes verify. ECDSA allows one other signature, with the
/// negative of its second number, which no fuzzer will find.
pub fn signature(input: &[u8]) {
    let (Some((position, signed)), (genuine, keys)) = (input.split_first(), &*SIGNED) else { return };
    let position = usize::from(*position) % keys.len();
    let expected = bytes_of(&genuine.signatures[position]);
    let Some(note) = note(&genuine.text, &expected, signed) else { return };
    assert_eq!(keys[position].check(&note).is_ok(), *signed == expected[ID_BYTES..]);
}
