//! Private keys: Ed25519 and ML-DSA-44. The other signature types are only read.

use std::sync::Arc;

use ed25519_dalek::Signer;
use ml_dsa::{Keypair, MlDsa44};

use crate::{
    Checkpoint, Error, KeyKind, Signature, SignedCheckpoint, VerifierKey,
    key::{Encoded, PRIVATE_PREFIX},
};

enum Private {
    Ed25519(Box<ed25519_dalek::SigningKey>),
    MlDsa44(Box<ml_dsa::SigningKey<MlDsa44>>),
}

/// A private key with its name. It has no `Display` or `Debug`, so it cannot slip into a log.
#[derive(Clone)]
pub struct SignerKey {
    verifier: VerifierKey,
    private: Arc<Private>,
}

impl SignerKey {
    /// The key that `seed`, 32 secret random bytes, determines.
    pub fn from_seed(name: &str, kind: KeyKind, seed: &[u8; 32]) -> Result<Self, Error> {
        let (public, private) = match kind {
            KeyKind::Log | KeyKind::Cosigner => {
                let key = ed25519_dalek::SigningKey::from_bytes(seed);
                (key.verifying_key().as_bytes().to_vec(), Private::Ed25519(Box::new(key)))
            }
            KeyKind::MlDsa44 => {
                let key = ml_dsa::SigningKey::<MlDsa44>::from_seed(seed.into());
                (key.verifying_key().encode().to_vec(), Private::MlDsa44(Box::new(key)))
            }
            KeyKind::Ecdsa | KeyKind::Rfc6962 => {
                return Err(Error::malformed("key", "only Ed25519 and ML-DSA-44 keys can sign here"));
            }
        };
        Ok(Self { verifier: VerifierKey::new(name, kind, &public)?, private: private.into() })
    }

    /// Reads what [`Self::expose`] wrote.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let malformed = |why| Error::malformed("key", why);
        let encoded =
            Encoded::parse(text.strip_prefix(PRIVATE_PREFIX).ok_or_else(|| malformed("it is no private key"))?)?;
        let seed = encoded.material[..].try_into().map_err(|_| malformed("it does not hold 32 bytes of key"))?;
        let key = Self::from_seed(encoded.name, encoded.kind, seed)?;
        encoded.check_id(&key.verifier).map(|()| key)
    }

    /// The secret as text, in the form that Go's `sumdb/note` reads.
    pub fn expose(&self) -> String {
        let seed: &[u8] = match &*self.private {
            Private::Ed25519(key) => key.as_bytes(),
            Private::MlDsa44(key) => key.as_seed(),
        };
        format!("{PRIVATE_PREFIX}{}", self.verifier.encode(seed))
    }

    /// The public half.
    pub fn verifier(&self) -> &VerifierKey {
        &self.verifier
    }

    /// Signs `text` with a log's key.
    ///
    /// An Ed25519 key signs any text. For a text that an ML-DSA-44 key cannot sign, the line has no signature, and every
    /// verifier refuses it. Use [`Self::try_sign`] to get an error instead.
    pub fn sign(&self, text: &str) -> Signature {
        debug_assert!(self.verifier.kind().suits_log());
        self.line(text, 0)
    }

    /// Cosigns `text` with a witness's key, as seen at `time`, in seconds since 1970. A text that the key cannot sign is
    /// treated as in [`Self::sign`].
    pub fn cosign(&self, text: &str, time: u64) -> Signature {
        debug_assert!(self.verifier.kind().suits_witness());
        self.line(text, time)
    }

    fn line(&self, text: &str, time: u64) -> Signature {
        self.try_sign(text, time).unwrap_or_else(|_| self.verifier.signature(time, &[]))
    }

    /// Signs `text`, and `time` if the key's signatures have one. An ML-DSA-44 key signs only a checkpoint, whose origin has at
    /// most 255 bytes.
    ///
    /// The same input gives the same bytes, since this is the deterministic variant of ML-DSA.
    pub fn try_sign(&self, text: &str, time: u64) -> Result<Signature, Error> {
        let message = self.verifier.message(text, time)?;
        Ok(match &*self.private {
            Private::Ed25519(key) => self.verifier.signature(time, &key.sign(&message).to_bytes()),
            Private::MlDsa44(key) => self.verifier.signature(time, &key.sign(&message).encode()),
        })
    }
}

impl Checkpoint {
    /// Signs it with each of a log's `keys`, as [`SignerKey::sign`] does.
    pub fn sign(self, keys: &[SignerKey]) -> SignedCheckpoint {
        let text = self.to_string();
        let signatures = keys.iter().map(|key| key.sign(&text)).collect();
        self.with(signatures)
    }
}
