//! c2sp.org/tlog-proof: an inclusion path with the checkpoint that it leads to.

use std::{fmt, str::FromStr};

use base64::prelude::*;

use crate::{Error, Hash, SignedCheckpoint, hash_lines, parse_hash_lines, text};

/// A proof that some entry is in a log. The entry itself comes from elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlogProof {
    /// The application's data. Nothing signs it.
    pub extra: Vec<u8>,
    /// The entry's position in the log.
    pub index: u64,
    /// The inclusion path, the leaf's sibling first.
    pub path: Vec<Hash>,
    /// The checkpoint that the path leads to.
    pub checkpoint: SignedCheckpoint,
}

impl TlogProof {
    /// The first line of every proof.
    pub const MAGIC: &str = "c2sp.org/tlog-proof@v1";
    /// The most bytes that a proof may have.
    pub const MAX_BYTES: usize = 1 << 20;
}

impl FromStr for TlogProof {
    type Err = Error;

    fn from_str(proof: &str) -> Result<Self, Error> {
        let malformed = |why: String| Error::malformed("proof", why);
        if proof.len() > Self::MAX_BYTES {
            return Err(malformed(format!("it is larger than {} bytes", Self::MAX_BYTES)));
        }
        text::check_untouched("proof", proof)?;
        let Some(rest) = proof.strip_prefix(Self::MAGIC) else {
            return Err(malformed(
                match proof.lines().next().filter(|line| line.starts_with("c2sp.org/tlog-proof@")) {
                    Some(other) => format!(
                        "it is {}, and this release reads {}; use a newer one",
                        text::excerpt(other),
                        Self::MAGIC
                    ),
                    None => format!("it does not start with {}", Self::MAGIC),
                },
            ));
        };
        let (mut lines, checkpoint) = text::split_header("proof", rest)?;
        if text::take_line(&mut lines, "") != Some("") {
            return Err(malformed("spaces or other text were added to its first line".into()));
        }
        let extra = text::take_line(&mut lines, "extra ").map(|line| text::decode_base64("proof", line)).transpose()?;
        let index = text::take_line(&mut lines, "index ").ok_or_else(|| malformed("it has no index line".into()))?;
        Ok(Self {
            extra: extra.unwrap_or_default(),
            index: text::parse_decimal("proof index", index)?,
            path: parse_hash_lines(lines)?,
            checkpoint: checkpoint.parse()?,
        })
    }
}

impl fmt::Display for TlogProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", Self::MAGIC)?;
        if !self.extra.is_empty() {
            writeln!(f, "extra {}", BASE64_STANDARD.encode(&self.extra))?;
        }
        write!(f, "index {}\n{}\n{}", self.index, hash_lines(&self.path), self.checkpoint)
    }
}
