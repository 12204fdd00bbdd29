//! Coming back from a backup. A witness that has forgotten what it signed could be led to sign another history, so it
//! signs nothing for an origin until it is back at the last checkpoint that it cosigned there.
//!
//! That checkpoint never comes over the network: a ledger could offer an older one. The witness's operator gets it from
//! someone else, such as a monitor, and gives it on the command line.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result, ensure};
use counterfoil_service::{Directory, RESTORED};
use counterfoil_tlog::{SignedCheckpoint, TlogProof};
use tonic::Status;

use crate::{directory::Keys, witness::origin_hash};

/// With an origin's hash, names a file that holds the checkpoint to get back to, or is empty while that is not known.
pub const RESUME_PREFIX: &str = "resume-";

/// What the witness may have signed for an origin beyond what its store holds.
pub enum Memory {
    Complete,
    Unknown,
    UpTo(SignedCheckpoint),
}

impl Memory {
    pub fn read(directory: &Directory, origin: &str) -> Result<Self> {
        match fs::read_to_string(directory.join(&file_name(origin))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Complete),
            Ok(note) if note.is_empty() => Ok(Self::Unknown),
            note => Ok(Self::UpTo(note?.parse()?)),
        }
    }

    pub fn forgotten(&self) -> Option<&SignedCheckpoint> {
        if let Self::UpTo(signed) = self { Some(signed) } else { None }
    }

    pub fn check_known(&self) -> Result<(), Status> {
        match self {
            Self::Unknown => Err(Status::unavailable(
                "this witness was restored from a backup, and signs nothing until it is started with --resume-from and \
                 the last checkpoint that it cosigned, or has taken new keys with `rekey`",
            )),
            _ => Ok(()),
        }
    }

    /// Refuses unless a store with a log of `size` has all that was signed.
    pub fn check_reached(&self, size: u64) -> Result<(), Status> {
        match self.forgotten().map(|signed| signed.claim().size) {
            Some(needed) if size < needed => Err(Status::unavailable(format!(
                "this witness was restored from a backup, and signs nothing until the ledger has brought it from size {size} to {needed}"
            ))),
            _ => self.check_known(),
        }
    }
}

fn file_name(origin: &str) -> String {
    format!("{RESUME_PREFIX}{}", origin_hash(origin).hex())
}

/// Puts all `origins` in doubt if the directory is a backup's, or is said to be `restored` some other way.
pub fn note_restoration<'a>(
    directory: &Directory,
    origins: impl Iterator<Item = &'a String>,
    restored: bool,
) -> Result<()> {
    if restored || directory.join(RESTORED).exists() {
        origins.into_iter().try_for_each(|origin| directory.write(&file_name(origin), ""))?;
        directory.remove(RESTORED)?;
    }
    Ok(())
}

/// Takes the checkpoint or proof in `path` as the last that was cosigned for its origin, unless a later one is known.
pub fn resume_from(
    directory: &Directory,
    path: &Path,
    keys: &Keys,
    is_ledger: impl Fn(&str) -> Option<bool>,
) -> Result<()> {
    let text = fs::read_to_string(path)?;
    let signed = if text.starts_with(TlogProof::MAGIC) { text.parse::<TlogProof>()?.checkpoint } else { text.parse()? };
    let claim = signed.claim();
    let is_ledger =
        is_ledger(&claim.origin).with_context(|| format!("this witness does not follow {:?}", claim.origin))?;
    let key = if is_ledger { &keys.goals } else { &keys.plain }.verifier();
    ensure!(
        key.check(signed.note())?.is_some(),
        "it has no cosignature by {}, so it does not show what this witness signed",
        key.name()
    );
    if Memory::read(directory, &claim.origin)?.forgotten().is_none_or(|known| known.claim().size < claim.size) {
        directory.write(&file_name(&claim.origin), &signed.to_string())?;
    }
    Ok(())
}
