//! Coming back from a backup. A witness that has forgotten what it signed could be led to sign another history, so it
//! signs nothing for an origin until it is back at the last checkpoint that it cosigned there, or has new keys.
//!
//! That checkpoint never comes over the network: a ledger could offer an older one. The witness's operator gets it from
//! someone else, such as a monitor, and gives it on the command line.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use counterfoil_forest::{Error, Store};
use counterfoil_service::{Directory, Key, KeyPlace, Machine, RESTORED, StoredKey};
use counterfoil_tlog::{SignedCheckpoint, TlogProof, origin_hash};
use tonic::Status;

use crate::directory::{FORMAT, KeyType, Keys, LEDGER_PREFIX, LOGS, new_keys};

/// With an origin's hash, names a file that holds the checkpoint to get back to, or is empty while that is not known.
const RESUME_PREFIX: &str = "resume-";
/// Stays until the keys are replaced: any origin that turns up later may be one that the backup was too old to know.
const ONCE_RESTORED: &str = "resume-new-origins";

/// What the witness may have signed for an origin beyond what its store holds.
pub enum Memory {
    Complete,
    Unknown,
    UpTo(SignedCheckpoint),
}

impl Memory {
    pub fn read(directory: &Directory, origin: &str) -> Result<Self> {
        Ok(match directory.disk().read(&directory.join(&file_name(origin)))? {
            None => Self::Complete,
            Some(note) if note.is_empty() => Self::Unknown,
            Some(note) => Self::UpTo(str::from_utf8(&note)?.parse()?),
        })
    }

    pub fn forgotten(&self) -> Option<&SignedCheckpoint> {
        if let Self::UpTo(signed) = self { Some(signed) } else { None }
    }

    pub fn check_known(&self) -> Result<(), Status> {
        match self {
            Self::Unknown => Err(Status::unavailable(
                "this witness was restored from a backup, and signs nothing until it is started with --resume-from and \
                 the last checkpoint that it cosigned, or with --never-signed ORIGIN if there is none, or has taken new keys \
                 with `rekey`",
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

/// Lets every store be opened with whatever it has. The witness must be unable to contradict what they may have lost.
pub fn lower_watermarks(directory: &Directory) -> Result<()> {
    let mut names = directory.list()?;
    names.retain(|name| name == LOGS || name.starts_with(LEDGER_PREFIX) && !name.contains('.'));
    Ok(names.iter().try_for_each(|name| Store::lower_watermark(&**directory.disk(), &directory.join(name)))?)
}

/// Adds what the operator can do, if `error` says that a store has lost writes.
pub fn advise(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::Forgotten(_)) => anyhow!(
            "{error:#}. Nothing has been changed. Put back the files that are gone, if you have them. Otherwise start the witness once \
             with --restored, and --resume-from with the last checkpoint that it cosigned, or give it new keys with `rekey`"
        ),
        _ => error,
    }
}

/// Puts all `origins` in doubt if the directory is marked as an old copy.
pub fn note_restoration<'a>(directory: &Directory, origins: impl Iterator<Item = &'a String>) -> Result<()> {
    if directory.has(RESTORED) {
        origins.into_iter().try_for_each(|origin| directory.write(&file_name(origin), ""))?;
        directory.write(ONCE_RESTORED, "")?;
        directory.remove(RESTORED)?;
    }
    Ok(())
}

/// Puts an origin that the store does not know in doubt, if the store may have forgotten it altogether.
pub fn note_new_origin(directory: &Directory, origin: &str) -> Result<()> {
    if directory.has(ONCE_RESTORED) {
        directory.write(&file_name(origin), "")?;
    }
    Ok(())
}

/// Takes the operator's word that nothing was ever cosigned for `origin`, whose log the store has at `size`.
pub fn never_signed(directory: &Directory, origin: &str, size: u64) -> Result<()> {
    if matches!(Memory::read(directory, origin)?, Memory::Unknown) {
        ensure!(size == 0, "--never-signed is wrong for {origin}: this witness has cosigned it at size {size}");
        directory.remove(&file_name(origin))?;
    }
    Ok(())
}

/// Takes the checkpoint or proof in `path` as the last that was cosigned for its origin, unless a later one is known.
/// `stored` says whether an origin is a ledger, and the size at which the store has it.
pub fn resume_from(
    directory: &Directory,
    path: &Path,
    keys: &Keys<Key>,
    stored: impl Fn(&str) -> Result<(bool, u64)>,
) -> Result<()> {
    let text = String::from_utf8(directory.disk().read(path)?.context("there is no such file")?)?;
    let signed = if text.starts_with(TlogProof::MAGIC) { text.parse::<TlogProof>()?.checkpoint } else { text.parse()? };
    let (claim, (is_ledger, size)) = (signed.claim(), stored(&signed.claim().origin)?);
    let key = if is_ledger { &keys.goals } else { &keys.plain }.verifier();
    ensure!(
        key.check(signed.note())?.is_some(),
        "it has no cosignature by {}, so it does not show what this witness signed",
        key.name()
    );
    match Memory::read(directory, &claim.origin)? {
        Memory::UpTo(known) if known.claim().size >= claim.size => return Ok(()),
        Memory::Unknown => ensure!(
            claim.size >= size,
            "it has size {} and the backup has {size}, so it is not the last that was cosigned",
            claim.size
        ),
        _ => (),
    }
    Ok(directory.write(&file_name(&claim.origin), &signed.to_string())?)
}

/// Replaces both keys. The new ones have signed nothing, so nothing that they signed can have been forgotten.
pub fn rekey(machine: &Machine, path: &Path, key_type: Option<KeyType>, place: &KeyPlace) -> Result<Keys> {
    let (directory, old) = (Directory::open(&machine.disk, path, FORMAT)?, Keys::read(machine, path)?);
    let (name, kind) = (old.plain.verifier().name(), key_type.map_or(old.plain.verifier().kind(), Into::into));
    directory.write_keys(&new_keys(name, |name| place.generate(machine, path, Some(&old.plain), name, kind))?)?;
    [old.plain, old.goals].iter().for_each(StoredKey::note_removal);
    lower_watermarks(&directory)?;
    for name in directory.list()?.iter().filter(|name| *name == RESTORED || name.starts_with(RESUME_PREFIX)) {
        directory.remove(name)?;
    }
    Keys::read(machine, path)
}
