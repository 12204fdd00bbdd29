//! Signing objects, so that whoever can write to the bucket still cannot make a ledger believe anything.
//!
//! An object is a signed note, an empty line, and a body. The note's four lines are the format, the origin, the object's name,
//! and the body's SHA-256. Its second line is no number, so it cannot pass for a checkpoint.

use bytes::Bytes;
use counterfoil_forest::Error;
use counterfoil_tlog::{Hash, Note, VerifierKey};

use super::Bucket;

const FORMAT: &str = "counterfoil-bucket";
/// Commits and snapshots hold the store's own rows, so the two have one version.
const VERSION: u32 = crate::storage::directory::FORMAT.version;
/// These have been as they are since version 1, and say so. A leader of that version can then still read them.
const UNCHANGED: [&str; 3] = ["content/", "leader", "tokens"];

/// The version that `object` says it has.
pub(super) fn version(object: &[u8]) -> Option<u32> {
    let first_line = object.split(|byte| *byte == b'\n').next()?;
    let number = str::from_utf8(first_line).ok()?.strip_prefix(FORMAT)?.strip_prefix(' ')?;
    (1..=VERSION).find(|version| version.to_string() == number)
}

pub(super) struct Signer {
    keys: counterfoil_service::Signer,
    pub public: Vec<VerifierKey>,
}

/// An object, in parts that make it up end to end.
pub(super) struct Signed {
    pub parts: Vec<Bytes>,
    /// That of its body.
    pub hash: Hash,
}

/// An object's note, which has not been checked, and its body.
fn split(object: &Bytes) -> Option<(Note, Bytes)> {
    let end = memchr::memmem::find_iter(object, b"\n\n").nth(1)?;
    Some((str::from_utf8(&object[..=end]).ok()?.parse().ok()?, object.slice(end + 2..)))
}

/// For an object whose hash is known, and whose signer may be retired.
pub(super) fn body_hash(object: &Bytes) -> Option<Hash> {
    split(object).map(|(_, body)| Hash::of(&[&body]))
}

impl Signer {
    pub fn new(keys: counterfoil_service::Signer) -> Self {
        Self { public: keys.verifiers().cloned().collect(), keys }
    }

    fn text(&self, version: u32, name: &str, hash: Hash) -> String {
        let origin = self.public.first().map_or("", VerifierKey::name);
        format!("{FORMAT} {version}\norigin {origin}\n{name}\n{hash}\n")
    }

    /// The object `name`, whose body is these parts end to end.
    pub fn sign(&self, name: &str, body: Vec<Bytes>) -> Result<Signed, Error> {
        let hash = Hash::of(&body.iter().map(|part| &part[..]).collect::<Vec<_>>());
        let version = if UNCHANGED.iter().any(|it| name.starts_with(it)) { 1 } else { VERSION };
        let note = self.keys.sign(self.text(version, name, hash))?;
        Ok(Signed { parts: [format!("{note}\n").into()].into_iter().chain(body).collect(), hash })
    }

    /// The body of the object `name` and its hash, if one of `trusted` has signed it. Else what is wrong with it.
    pub fn verify(&self, name: &str, object: &Bytes, trusted: &[VerifierKey]) -> Result<(Bytes, Hash), String> {
        let (note, body) = split(object).ok_or("does not start with a signed note")?;
        let hash = Hash::of(&[&body]);
        let expected = self.text(version(object).unwrap_or(VERSION), name, hash);
        match note
            .text
            .lines()
            .map(|line| format!("{line:.2000}"))
            .zip(expected.lines())
            .enumerate()
            .find(|(_, (found, expected))| found != expected)
        {
            Some((0, (found, _))) => {
                Err(format!("has the format {found:?}, and this ledger reads {FORMAT} {VERSION}; use a newer release"))
            }
            Some((1, (found, _))) => Err(format!("is another ledger's, with the {found:?}; check --bucket")),
            Some((2, (found, _))) => Err(format!("was written as {found:?}")),
            _ if note.text != expected => Err("does not make its hash".into()),
            _ if trusted.iter().any(|key| matches!(key.check(&note), Ok(Some(_)))) => Ok((body, hash)),
            _ => Err("is not signed by a key that this directory has".into()),
        }
    }
}

impl Bucket {
    /// The body of the object `name` and its hash, if a present key of the ledger has signed it.
    pub(super) fn verify(&self, name: &str, object: &Bytes) -> Result<(Bytes, Hash), Error> {
        self.verify_by(name, object, &self.signer.public)
    }

    pub(super) fn verify_by(
        &self,
        name: &str,
        object: &Bytes,
        trusted: &[VerifierKey],
    ) -> Result<(Bytes, Hash), Error> {
        self.signer.verify(name, object, trusted).map_err(|why| self.objects.damaged(name, &why))
    }
}

#[cfg(test)]
mod tests {
    use counterfoil_tlog::{KeyKind, SignedCheckpoint, SignerKey};

    use super::*;

    fn signer(origin: &str, seed: u8) -> Signer {
        let key = SignerKey::from_seed(origin, KeyKind::Log, &[seed; 32]).unwrap();
        Signer::new(counterfoil_service::Signer::new(vec![key.into()]))
    }

    #[test]
    fn an_object_verifies_only_unchanged_under_its_own_name_origin_and_key() {
        let own = signer("7", 1);
        let signed = own.sign("commits/1", vec![Bytes::from("\n\nrows"), Bytes::from("\n\n")]).unwrap();
        let object = Bytes::from(signed.parts.concat());
        assert_eq!(own.verify("commits/1", &object, &own.public), Ok((Bytes::from("\n\nrows\n\n"), signed.hash)));
        let note = str::from_utf8(&signed.parts[0]).unwrap().strip_suffix('\n').unwrap();
        assert!(note.parse::<Note>().is_ok() && note.parse::<SignedCheckpoint>().is_err());
        for at in 0..object.len() {
            let mut changed = object.to_vec();
            changed[at] ^= 1;
            assert!(own.verify("commits/1", &changed.into(), &own.public).is_err(), "byte {at}");
            assert!(own.verify("commits/1", &object.slice(..at), &own.public).is_err(), "cut at {at}");
        }
        let why = |by: &Signer, name| by.verify(name, &object, &by.public).unwrap_err();
        assert!(why(&own, "commits/2").contains("was written as \"commits/1\""));
        assert!(why(&signer("8", 1), "commits/1").contains("another ledger's"));
        assert!(why(&signer("7", 2), "commits/1").contains("not signed by a key"));
        let newer = Bytes::from([b"counterfoil-bucket 3", &object[20..]].concat());
        assert!(own.verify("commits/1", &newer, &own.public).unwrap_err().contains("\"counterfoil-bucket 3\""));
    }
}
