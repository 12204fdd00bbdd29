//! ECDSA and RSA keys in SPKI format, with which other logs sign. Each signs the SHA-256 of a message, whatever its curve.

use p256::{ecdsa::signature::hazmat::PrehashVerifier, pkcs8::DecodePublicKey};
use rsa::{Pkcs1v15Sign, traits::PublicKeyParts};
use sha2::Sha256;

use crate::Hash;

/// The least that RFC 6962 allows.
const RSA_BITS: u32 = 2048;

pub(crate) enum PkixKey {
    P256(p256::ecdsa::VerifyingKey),
    P384(p384::ecdsa::VerifyingKey),
    P521(p521::ecdsa::VerifyingKey),
    Rsa(rsa::PublicKey),
}

impl PkixKey {
    pub fn ecdsa(der: &[u8]) -> Option<Self> {
        (DecodePublicKey::from_public_key_der(der).map(Self::P256))
            .or_else(|_| DecodePublicKey::from_public_key_der(der).map(Self::P384))
            .or_else(|_| DecodePublicKey::from_public_key_der(der).map(Self::P521))
            .ok()
    }

    pub fn rsa(der: &[u8]) -> Option<Self> {
        rsa::PublicKey::from_public_key_der(der).ok().filter(|key| key.n().bit_width() >= RSA_BITS).map(Self::Rsa)
    }

    /// An ECDSA `signature` is in DER, and an RSA one is that of PKCS #1 v1.5.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let Hash(hash) = Hash::of(&[message]);
        match self {
            Self::P256(key) => {
                p256::ecdsa::Signature::from_der(signature).and_then(|it| key.verify_prehash(&hash, &it)).is_ok()
            }
            Self::P384(key) => {
                p384::ecdsa::Signature::from_der(signature).and_then(|it| key.verify_prehash(&hash, &it)).is_ok()
            }
            Self::P521(key) => {
                p521::ecdsa::Signature::from_der(signature).and_then(|it| key.verify_prehash(&hash, &it)).is_ok()
            }
            Self::Rsa(key) => key.verify(Pkcs1v15Sign::new::<Sha256>(), &hash, signature).is_ok(),
        }
    }
}
