//! Public keys, of each signature type that c2sp.org/signed-note assigns.

use std::{fmt, str::FromStr, sync::Arc};

use base64::prelude::*;
use ml_dsa::MlDsa44;

use crate::{Error, Hash, Note, Signature, cosignature, note::check_name, pkix::PkixKey, static_ct};

pub(crate) const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

/// How a key signs, and so what its signatures say. The value is the signature type of the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyKind {
    /// A log's own Ed25519 signature over a text.
    Log = 1,
    /// A log's own ECDSA signature over a text.
    Ecdsa = 2,
    /// A witness's Ed25519 signature over a text and the time at which it was seen.
    Cosigner = 4,
    /// A Certificate Transparency log's signature over its tree head.
    Rfc6962 = 5,
    /// An ML-DSA-44 signature over a checkpoint's first three lines and a time. Both logs and witnesses make these.
    MlDsa44 = 6,
}

impl KeyKind {
    /// Whether a log may have such a key.
    pub fn suits_log(self) -> bool {
        self != Self::Cosigner
    }

    /// Whether a witness may have such a key. Its signatures then begin with a time.
    pub fn suits_witness(self) -> bool {
        matches!(self, Self::Cosigner | Self::MlDsa44)
    }
}

enum Public {
    Ed25519(ed25519_dalek::VerifyingKey),
    MlDsa44(Box<ml_dsa::VerifyingKey<MlDsa44>>),
    Pkix(Box<PkixKey>),
}

impl Public {
    fn decode(kind: KeyKind, material: &[u8]) -> Result<Self, &'static str> {
        match kind {
            KeyKind::Log | KeyKind::Cosigner => {
                material.try_into().map(Self::Ed25519).map_err(|_| "it does not hold the 32 bytes of an Ed25519 key")
            }
            KeyKind::MlDsa44 => {
                let encoded = material.try_into().map_err(|_| "it does not hold the 1312 bytes of an ML-DSA-44 key")?;
                Ok(Self::MlDsa44(Box::new(ml_dsa::VerifyingKey::decode(encoded))))
            }
            KeyKind::Ecdsa => {
                let key = PkixKey::ecdsa(material).ok_or("it holds no P-256, P-384 or P-521 key in SPKI format")?;
                Ok(Self::Pkix(Box::new(key)))
            }
            KeyKind::Rfc6962 => {
                let key = PkixKey::ecdsa(material).or_else(|| PkixKey::rsa(material));
                Ok(Self::Pkix(Box::new(
                    key.ok_or("it holds no ECDSA key, or RSA key of 2048 bits or more, in SPKI format")?,
                )))
            }
        }
    }

    fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        match self {
            Self::Ed25519(key) => signature.try_into().is_ok_and(|it| key.verify_strict(message, &it).is_ok()),
            Self::MlDsa44(key) => signature.try_into().is_ok_and(|it| key.verify_with_context(message, &[], &it)),
            Self::Pkix(key) => key.verifies(message, signature),
        }
    }
}

/// A public key with its name. Its text form is a vkey.
#[derive(Clone)]
pub struct VerifierKey {
    name: String,
    kind: KeyKind,
    id: [u8; 4],
    material: Arc<[u8]>,
    identity: [u8; 32],
    public: Arc<Public>,
}

impl VerifierKey {
    /// The key whose `material` is what a vkey of this `kind` has after its first byte.
    pub fn new(name: &str, kind: KeyKind, material: &[u8]) -> Result<Self, Error> {
        check_name(name)?;
        if kind == KeyKind::MlDsa44 {
            cosignature::length_of("key name", name)?;
        }
        let public = Public::decode(kind, material).map_err(|why| Error::malformed("key", why))?.into();
        let hash = Hash::of(&[material]);
        let named = |key: &[u8]| Hash::of(&[name.as_bytes(), &[b'\n', kind as u8], key]);
        let Hash([a, b, c, d, ..]) = match kind {
            KeyKind::Ecdsa => hash,
            KeyKind::Rfc6962 => named(&hash.0),
            KeyKind::Log | KeyKind::Cosigner | KeyKind::MlDsa44 => named(material),
        };
        let identity = material.try_into().unwrap_or(hash.0);
        Ok(Self { name: name.to_owned(), kind, id: [a, b, c, d], material: material.into(), identity, public })
    }

    /// The key's name. For a log, it is the origin.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its signature type.
    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    /// The bare Ed25519 key, or the SHA-256 of any longer one. It is the same under every name and signature type.
    pub fn public_key(&self) -> &[u8; 32] {
        &self.identity
    }

    /// Finds and checks this key's signature on `note`. Returns it with its time in seconds since 1970, which is 0 if it
    /// has none.
    ///
    /// Signatures by other keys are ignored. One that names this key and does not verify is an error.
    pub fn check<'a>(&self, note: &'a Note) -> Result<Option<(&'a Signature, u64)>, Error> {
        let mut found = None;
        for signature in note.signatures.iter().filter(|signature| self.is_named_by(signature)) {
            let time =
                self.verify(&note.text, &signature.bytes).ok_or_else(|| Error::BadSignature(self.name.clone()))?;
            found = found.filter(|(_, earlier)| *earlier > 0 || time == 0).or(Some((signature, time)));
        }
        Ok(found)
    }

    /// The bytes that the private key signs for `text`, as seen at `time`. With [`Self::signature`], this lets a key sign
    /// that is kept elsewhere, such as in an HSM.
    pub fn message(&self, text: &str, time: u64) -> Result<Vec<u8>, Error> {
        match self.kind {
            KeyKind::Log | KeyKind::Ecdsa => Ok(text.into()),
            KeyKind::Cosigner => Ok(cosignature::ed25519_message(text, time)),
            KeyKind::Rfc6962 => static_ct::message(&self.name, text, time),
            KeyKind::MlDsa44 => cosignature::ml_dsa_message(&self.name, text, time),
        }
    }

    /// The line for what the private key has `signed` over [`Self::message`]. That is not checked.
    pub fn signature(&self, time: u64, signed: &[u8]) -> Signature {
        let time = if self.is_timestamped() { &time.to_be_bytes()[..] } else { &[] };
        Signature { name: self.name.clone(), key_id: self.id, bytes: [time, signed].concat() }
    }

    /// Whether `signature` claims to be by this key.
    pub fn is_named_by(&self, signature: &Signature) -> bool {
        signature.name == self.name && signature.key_id == self.id
    }

    fn is_timestamped(&self) -> bool {
        !matches!(self.kind, KeyKind::Log | KeyKind::Ecdsa)
    }

    fn verify(&self, text: &str, bytes: &[u8]) -> Option<u64> {
        let (time, signed) = match self.is_timestamped() {
            true => bytes.split_first_chunk().map(|(time, rest)| (u64::from_be_bytes(*time), rest))?,
            false => (0, bytes),
        };
        i64::try_from(time).ok()?;
        let (seconds, signed) = match &*self.public {
            Public::Pkix(key) if self.kind == KeyKind::Rfc6962 => (time / 1000, static_ct::signature(key, signed)?),
            _ => (time, signed),
        };
        self.public.verifies(&self.message(text, time).ok()?, signed).then_some(seconds)
    }

    pub(crate) fn encode(&self, material: &[u8]) -> String {
        let typed = [&[self.kind as u8], material].concat();
        format!("{}+{}+{}", self.name, hex::encode(self.id), BASE64_STANDARD.encode(typed))
    }
}

/// `NAME+ID+BASE64`, of a public or a private key. No message quotes it.
pub(crate) struct Encoded<'a> {
    pub name: &'a str,
    id: [u8; 4],
    pub kind: KeyKind,
    pub material: Vec<u8>,
}

impl<'a> Encoded<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let malformed = |why: &str| Error::malformed("key", why);
        let (mut parts, mut id) = (text.splitn(3, '+'), [0; 4]);
        let (Some(name), Some(hex_id), Some(encoded)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(malformed("expected NAME+ID+BASE64, as `init` prints it"));
        };
        hex::decode_to_slice(hex_id, &mut id).map_err(|_| malformed("its id is not eight hexadecimal digits"))?;
        let typed = BASE64_STANDARD.decode(encoded).map_err(|_| malformed("its last part is not base64"))?;
        let (&number, material) = typed.split_first().ok_or_else(|| malformed("its last part is empty"))?;
        let kinds = [KeyKind::Log, KeyKind::Ecdsa, KeyKind::Cosigner, KeyKind::Rfc6962, KeyKind::MlDsa44];
        let kind = kinds.into_iter().find(|kind| *kind as u8 == number).ok_or(Error::UnknownKeyType(number))?;
        Ok(Self { name, id, kind, material: material.to_vec() })
    }

    pub fn check_id(&self, key: &VerifierKey) -> Result<(), Error> {
        if self.id != key.id {
            return Err(Error::malformed("key", "its id does not match its name and key; part of it was changed"));
        }
        Ok(())
    }
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(vkey: &str) -> Result<Self, Error> {
        if vkey.starts_with(PRIVATE_PREFIX) {
            return Err(Error::malformed("key", "this is a private key; give the public one that `init` printed"));
        }
        let encoded = Encoded::parse(vkey.trim())?;
        let key = Self::new(encoded.name, encoded.kind, &encoded.material)?;
        encoded.check_id(&key).map(|()| key)
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.encode(&self.material))
    }
}

impl fmt::Debug for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VerifierKey({self})")
    }
}

impl PartialEq for VerifierKey {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.kind, &self.material) == (&other.name, other.kind, &other.material)
    }
}

impl Eq for VerifierKey {}
