//! SHA-256 hashes, with the domain separation of RFC 6962 section 2.1.

use std::{fmt, str::FromStr};

use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::{Error, text};

/// No proof in a tree of at most 2^64 leaves is longer.
const MAX_PROOF_LINES: usize = 65;

/// A SHA-256 hash. Its text form is standard base64, as in every C2SP format.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, std::hash::Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The plain hash of `parts`, one after another.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The root of the tree with no leaves.
    pub fn empty_root() -> Self {
        Self::of(&[])
    }

    /// The hash of a leaf that holds `entry`.
    pub fn leaf(entry: &[u8]) -> Self {
        Self::of(&[&[0], entry])
    }

    /// The hash of an inner node.
    pub fn node(left: &Self, right: &Self) -> Self {
        let mut input = [1; 65];
        input[1..33].copy_from_slice(&left.0);
        input[33..].copy_from_slice(&right.0);
        Self(Sha256::digest(input).into())
    }

    /// Lowercase hexadecimal.
    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// Reads 64 hexadecimal digits.
    pub fn from_hex(text: &str) -> Result<Self, Error> {
        let bytes = hex::decode(text).map_err(|why| Error::malformed("hash", why.to_string()))?;
        Self::try_from(bytes.as_slice())
    }

    /// Cuts `bytes` into hashes.
    pub fn split(bytes: &[u8]) -> Result<Vec<Self>, Error> {
        match bytes.as_chunks::<32>() {
            (hashes, []) => Ok(hashes.iter().copied().map(Self).collect()),
            _ => Err(Error::malformed("list of hashes", format!("{} bytes is no multiple of 32", bytes.len()))),
        }
    }

    /// The bytes of `hashes`, one after another.
    pub fn join(hashes: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(hashes.len() * 32);
        hashes.iter().for_each(|hash| bytes.extend_from_slice(&hash.0));
        bytes
    }
}

impl TryFrom<&[u8]> for Hash {
    type Error = Error;

    fn try_from(bytes: &[u8]) -> Result<Self, Error> {
        let wrong_length = |_| Error::malformed("hash", format!("it has {} bytes, not 32", bytes.len()));
        bytes.try_into().map(Self).map_err(wrong_length)
    }
}

impl FromStr for Hash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::try_from(text::decode_base64("hash", text)?.as_slice())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.0))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One base64 hash a line.
pub fn hash_lines(hashes: &[Hash]) -> String {
    hashes.iter().map(|hash| format!("{hash}\n")).collect()
}

/// The reverse of [`hash_lines`].
pub fn parse_hash_lines(text: &str) -> Result<Vec<Hash>, Error> {
    if text.split_terminator('\n').nth(MAX_PROOF_LINES).is_some() {
        return Err(Error::malformed("proof", format!("it has more than {MAX_PROOF_LINES} hashes")));
    }
    text.split_terminator('\n').map(str::parse).collect()
}
