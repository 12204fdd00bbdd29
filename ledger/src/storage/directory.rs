//! The ledger's directory: `keys`, the store in `db`, the content files in `content`, and the packs in `packs`.
//!
//! A directory of version 1 is one in which nothing has been packed yet.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use counterfoil_forest::Store;
use counterfoil_service::{Directory, Format, KeyPlace, Machine, SCRATCH, StoredKey, UNFINISHED};
use counterfoil_tlog::{KeyKind, VerifierKey};

use super::disk::Fingerprints;

pub(crate) const FORMAT: Format = Format { program: "counterfoil-ledger", version: 2 };
pub(crate) const DB: &str = "db";
pub(crate) const CONTENT: &str = "content";
pub(crate) const PACKS: &str = "packs";
/// A file by which `compact` asks a running ledger to pack all that it has. The ledger removes it when it is done.
pub(crate) const COMPACT: &str = "compact";
/// A file with the checkpoint that stopped the ledger.
pub(crate) const HALTED: &str = "halted";

/// Gives `directory` the store of a ledger with no events, whole or not at all.
pub(crate) fn create_store(machine: &Machine, directory: &Directory) -> Result<()> {
    let draft = directory.join(SCRATCH).join(DB);
    directory.remove(SCRATCH)?;
    [SCRATCH, CONTENT].into_iter().try_for_each(|name| machine.disk.create_directory(&directory.join(name)))?;
    Store::create(&machine.disk, &draft)?.with(|forest| Fingerprints::create(forest, machine.random()))?;
    Store::install(&*machine.disk, &draft, &directory.join(DB))?;
    Ok(directory.remove(SCRATCH)?)
}

/// Makes a ledger's directory of one that has only `keys`, so that it can be filled from a bucket.
pub(crate) fn adopt(machine: &Machine, path: &Path) -> Result<()> {
    let has = |name| machine.disk.exists(&path.join(name));
    if has("keys") && !has("format") && !has(UNFINISHED) && !has(DB) {
        FORMAT.mark(&*machine.disk, path)?;
    }
    Ok(())
}

/// The public keys with which the ledger in `path` signs.
pub fn public_keys(machine: &Machine, path: &Path) -> Result<Vec<VerifierKey>> {
    Ok(Directory::keys(&*machine.disk, path, FORMAT)?.iter().map(|key| key.verifier().clone()).collect())
}

/// Adds a new key and returns it. The ledger signs with all its keys, so witnesses and auditors can change in their own time.
pub fn rotate(machine: &Machine, path: &Path, place: &KeyPlace) -> Result<VerifierKey> {
    let (directory, mut keys) =
        (Directory::open(&machine.disk, path, FORMAT)?, Directory::keys(&*machine.disk, path, FORMAT)?);
    let last = keys.last().context("the keys file is empty")?;
    let new = place.generate(machine, path, Some(last), last.verifier().name(), KeyKind::Log)?;
    keys.push(new.clone());
    directory.write_keys(&keys)?;
    Ok(new.verifier().clone())
}

/// Takes `key` out of the directory.
pub fn retire(machine: &Machine, path: &Path, key: &VerifierKey) -> Result<()> {
    let (directory, keys) =
        (Directory::open(&machine.disk, path, FORMAT)?, Directory::keys(&*machine.disk, path, FORMAT)?);
    let (retired, kept): (Vec<_>, Vec<_>) = keys.into_iter().partition(|own| own.verifier() == key);
    ensure!(!retired.is_empty(), "this ledger does not have that key; `keys` prints those that it has");
    ensure!(!kept.is_empty(), "that is the ledger's only key; add another with `rotate` first");
    directory.write_keys(&kept)?;
    retired.iter().for_each(StoredKey::note_removal);
    Ok(())
}

/// Copies the ledger in `path`, which may be running, to the new directory `copy`.
pub fn backup(path: &Path, copy: &Path) -> Result<()> {
    counterfoil_service::backup(path, FORMAT, copy)
}
