//! c2sp.org/signed-note: a text, an empty line, and signature lines.

use std::{fmt, str::FromStr};

use base64::prelude::*;

use crate::{Error, text};

const MAX_BYTES: usize = 1 << 20;
const MAX_SIGNATURES: usize = 100;

/// One signature line. Holding one says nothing about whether it verifies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub(crate) name: String,
    pub(crate) key_id: [u8; 4],
    pub(crate) bytes: Vec<u8>,
}

impl Signature {
    /// Reads signature lines, each ended by a newline.
    pub fn parse_lines(lines: &str) -> Result<Vec<Self>, Error> {
        if lines.split_terminator('\n').nth(MAX_SIGNATURES).is_some() {
            return Err(Error::malformed("note", format!("it has more than {MAX_SIGNATURES} signatures")));
        }
        lines.split_terminator('\n').map(Self::parse_line).collect()
    }

    /// Whether it claims to be by the same key as `other`. A name alone does not say, since a signer may have several keys.
    pub fn names_same_key(&self, other: &Self) -> bool {
        (&self.name, self.key_id) == (&other.name, other.key_id)
    }

    fn parse_line(line: &str) -> Result<Self, Error> {
        let malformed = || Error::malformed("note", format!("{} is not a signature line", text::excerpt(line)));
        let (name, encoded) = line.strip_prefix("— ").and_then(|rest| rest.split_once(' ')).ok_or_else(malformed)?;
        check_name(name)?;
        let decoded = text::decode_base64("signature", encoded)?;
        let (key_id, bytes) = decoded.split_first_chunk().filter(|(_, rest)| !rest.is_empty()).ok_or_else(malformed)?;
        Ok(Self { name: name.to_owned(), key_id: *key_id, bytes: bytes.to_vec() })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "— {} {}", self.name, BASE64_STANDARD.encode([&self.key_id[..], &self.bytes].concat()))
    }
}

/// A text with signatures, which have not been checked: see [`crate::VerifierKey::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The signed text, with its final newline.
    pub text: String,
    /// The signature lines, in order.
    pub signatures: Vec<Signature>,
}

impl FromStr for Note {
    type Err = Error;

    fn from_str(note: &str) -> Result<Self, Error> {
        if note.len() > MAX_BYTES {
            return Err(Error::malformed("note", format!("it is larger than {MAX_BYTES} bytes")));
        }
        text::check_untouched("note", note)?;
        let unsigned = || Error::malformed("note", "it has no signature");
        let at = note.rfind("\n\n").ok_or_else(unsigned)?;
        let signatures = Signature::parse_lines(&note[at + 2..])?;
        if signatures.is_empty() {
            return Err(Error::malformed("note", "it ends in an empty line, where signatures should be"));
        }
        Ok(Self { text: note[..=at].to_owned(), signatures })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures.iter().try_for_each(|signature| signature.fmt(f))
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if name.is_empty() || name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control()) {
        let why = format!("{} is empty or holds a space, a plus sign or a control character", text::excerpt(name));
        return Err(Error::malformed("key name", why));
    }
    Ok(())
}
