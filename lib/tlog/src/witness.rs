//! c2sp.org/tlog-witness: the body of an `add-checkpoint` request.

use std::{fmt, str::FromStr};

use crate::{Error, Hash, SignedCheckpoint, hash_lines, merkle, parse_hash_lines, text};

const MAX_PROOF_LINES: usize = 63;

/// A log's request that a witness cosign a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddCheckpoint {
    /// The size that the log believes the witness to have cosigned last.
    pub old_size: u64,
    /// The consistency proof from there.
    pub proof: Vec<Hash>,
    /// The new checkpoint, signed by the log.
    pub checkpoint: SignedCheckpoint,
}

impl AddCheckpoint {
    /// Checks that the new tree begins with the one of `old_size` leaves and `old_root`.
    pub fn verify_growth(&self, old_root: &Hash) -> Result<(), Error> {
        let new = self.checkpoint.claim();
        if self.old_size > 0 {
            merkle::verify_consistency((self.old_size, old_root), (new.size, &new.root), &self.proof)
        } else if !self.proof.is_empty() {
            Err(Error::BadProof("a proof from size 0 must be empty".into()))
        } else if new.size == 0 && new.root != Hash::empty_root() {
            Err(Error::BadProof("a tree of size 0 must have the root of the empty tree".into()))
        } else {
            Ok(())
        }
    }
}

impl FromStr for AddCheckpoint {
    type Err = Error;

    fn from_str(body: &str) -> Result<Self, Error> {
        let malformed = |why: &str| Error::malformed("request", why);
        text::check_untouched("request", body)?;
        let (mut lines, checkpoint) = text::split_header("request", body)?;
        let old_size = text::take_line(&mut lines, "old ").ok_or_else(|| malformed("it must start with `old SIZE`"))?;
        let proof = parse_hash_lines(lines)?;
        if proof.len() > MAX_PROOF_LINES {
            return Err(malformed("its proof has more than 63 lines"));
        }
        Ok(Self { old_size: text::parse_decimal("old size", old_size)?, proof, checkpoint: checkpoint.parse()? })
    }
}

impl fmt::Display for AddCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "old {}\n{}\n{}", self.old_size, hash_lines(&self.proof), self.checkpoint)
    }
}
