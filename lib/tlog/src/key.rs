//! Ed25519 keys for c2sp.org/signed-note and c2sp.org/tlog-cosignature.

use std::{fmt, str::FromStr};

use base64::prelude::*;
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};

use crate::{Error, Hash, Note, Signature, text};

const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

/// What a key's signatures say. The value is the signature type of the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// A log's own signature over a text.
    Log = 1,
    /// A witness's signature over a text and the time at which it was seen.
    Cosigner = 4,
}

/// A public key with its name. Its text form is a vkey.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    name: String,
    kind: KeyKind,
    id: [u8; 4],
    key: VerifyingKey,
}

impl VerifierKey {
    fn new(name: &str, kind: KeyKind, key: VerifyingKey) -> Result<Self, Error> {
        check_name(name)?;
        let [a, b, c, d, ..] = Hash::of(&[name.as_bytes(), &[b'\n', kind as u8], key.as_bytes()]).0;
        Ok(Self { name: name.to_owned(), kind, id: [a, b, c, d], key })
    }

    /// The key's name. For a log, it is the origin.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a log's key or a witness's.
    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    /// The bare public key.
    pub fn public_key(&self) -> &[u8; 32] {
        self.key.as_bytes()
    }

    /// Finds and checks this key's signature on `note`. Returns it with its time in seconds since 1970, which is 0 for
    /// a log's signature.
    ///
    /// Signatures by other keys are ignored. One that names this key and does not verify is an error.
    pub fn check<'a>(&self, note: &'a Note) -> Result<Option<(&'a Signature, u64)>, Error> {
        let mut found = None;
        for signature in note.signatures.iter().filter(|signature| self.is_named_by(signature)) {
            let time =
                self.verify(&note.text, &signature.bytes).ok_or_else(|| Error::BadSignature(self.name.clone()))?;
            found = found.or(Some((signature, time)));
        }
        Ok(found)
    }

    pub(crate) fn is_named_by(&self, signature: &Signature) -> bool {
        signature.name == self.name && signature.key_id == self.id
    }

    fn verify(&self, text: &str, bytes: &[u8]) -> Option<u64> {
        let (time, bytes) = match self.kind {
            KeyKind::Log => (0, bytes),
            KeyKind::Cosigner => bytes.split_first_chunk().map(|(time, rest)| (u64::from_be_bytes(*time), rest))?,
        };
        let signature = ed25519_dalek::Signature::from_slice(bytes).ok()?;
        self.key.verify_strict(self.message(text, time).as_bytes(), &signature).ok()?;
        i64::try_from(time).is_ok().then_some(time)
    }

    fn message(&self, text: &str, time: u64) -> String {
        match self.kind {
            KeyKind::Log => text.to_owned(),
            KeyKind::Cosigner => format!("cosignature/v1\ntime {time}\n{text}"),
        }
    }

    fn encode(&self, material: &[u8; 32]) -> String {
        let typed = [&[self.kind as u8], material.as_slice()].concat();
        format!("{}+{}+{}", self.name, hex::encode(self.id), BASE64_STANDARD.encode(typed))
    }

    /// Reads `name+id+material`. No message quotes the input, which may be a private key.
    fn decode(text: &str, public: impl Fn(&[u8; 32]) -> Option<VerifyingKey>) -> Result<(Self, [u8; 32]), Error> {
        let malformed = |why: &str| Error::malformed("key", why);
        let mut parts = text.splitn(3, '+');
        let (Some(name), Some(id), Some(encoded)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(malformed("expected NAME+ID+BASE64, as `init` prints it"));
        };
        let typed = BASE64_STANDARD.decode(encoded).map_err(|_| malformed("its last part is not base64"))?;
        let (kind, material) = match typed.split_first() {
            Some((1, material)) => (KeyKind::Log, material),
            Some((4, material)) => (KeyKind::Cosigner, material),
            _ => return Err(malformed("only Ed25519 keys (signature types 1 and 4) are supported")),
        };
        let material = material.try_into().map_err(|_| malformed("it does not hold 32 bytes of key"))?;
        let key = Self::new(name, kind, public(&material).ok_or_else(|| malformed("it is no Ed25519 key"))?)?;
        if !hex::encode(key.id).eq_ignore_ascii_case(id) {
            return Err(malformed("its id does not match its name and key; part of it was changed"));
        }
        Ok((key, material))
    }
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(vkey: &str) -> Result<Self, Error> {
        if vkey.starts_with(PRIVATE_PREFIX) {
            return Err(Error::malformed("key", "this is a private key; give the public one that `init` printed"));
        }
        Ok(Self::decode(vkey.trim(), |bytes| VerifyingKey::from_bytes(bytes).ok())?.0)
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.encode(self.key.as_bytes()))
    }
}

/// A private key with its name. It has no `Display` or `Debug`, so it cannot slip into a log.
#[derive(Clone)]
pub struct SignerKey {
    verifier: VerifierKey,
    key: SigningKey,
}

impl SignerKey {
    /// The key that `seed`, 32 secret random bytes, determines.
    pub fn from_seed(name: &str, kind: KeyKind, seed: &[u8; 32]) -> Result<Self, Error> {
        let key = SigningKey::from_bytes(seed);
        Ok(Self { verifier: VerifierKey::new(name, kind, key.verifying_key())?, key })
    }

    /// Reads what [`Self::expose`] wrote.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.strip_prefix(PRIVATE_PREFIX).ok_or_else(|| Error::malformed("key", "it is no private key"))?;
        let (verifier, seed) = VerifierKey::decode(text, |seed| Some(SigningKey::from_bytes(seed).verifying_key()))?;
        Ok(Self { verifier, key: SigningKey::from_bytes(&seed) })
    }

    /// The secret as text, in the form that Go's `sumdb/note` reads.
    pub fn expose(&self) -> String {
        format!("{PRIVATE_PREFIX}{}", self.verifier.encode(self.key.as_bytes()))
    }

    /// The public half.
    pub fn verifier(&self) -> &VerifierKey {
        &self.verifier
    }

    /// Signs `text` with a log's key.
    pub fn sign(&self, text: &str) -> Signature {
        debug_assert_eq!(self.verifier.kind, KeyKind::Log);
        self.signature(text, 0, &[])
    }

    /// Cosigns `text` with a witness's key, as seen at `time`, in seconds since 1970. The same input gives the same
    /// bytes, so a witness need store only the time.
    pub fn cosign(&self, text: &str, time: u64) -> Signature {
        debug_assert_eq!(self.verifier.kind, KeyKind::Cosigner);
        self.signature(text, time, &time.to_be_bytes())
    }

    fn signature(&self, text: &str, time: u64, prefix: &[u8]) -> Signature {
        let signed = self.key.sign(self.verifier.message(text, time).as_bytes()).to_bytes();
        Signature { name: self.verifier.name.clone(), key_id: self.verifier.id, bytes: [prefix, &signed].concat() }
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if name.is_empty() || name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control()) {
        let why = format!("{} is empty or holds a space, a plus sign or a control character", text::excerpt(name));
        return Err(Error::malformed("key name", why));
    }
    Ok(())
}
