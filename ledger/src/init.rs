//! `init`: setting a ledger's directory up. It can be run again, as a supervisor does before each start.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use counterfoil_forest::Mode;
use counterfoil_service::{Directory, KeyPlace, Machine, StoredKey};
use counterfoil_tlog::{KeyKind, VerifierKey, check_origin};

use crate::{
    access::TOKENS,
    storage::directory::{DB, FORMAT, create_store},
};

/// What `init` is told, besides the directory and the origin.
#[derive(Default, clap::Args)]
pub struct InitOptions {
    #[command(flatten)]
    place: KeyPlace,
    /// Make a standby, with the keys in this copy of a ledger's file `keys`. It takes its data from the bucket. If FILE
    /// later gains a newer key or loses an older one, `init` applies that change
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pkcs11", "no_pkcs11"])]
    keys: Option<PathBuf>,
    /// With --keys, let the directory start a new log on an empty bucket. The keys must never have been served
    #[arg(long, requires = "keys")]
    bootstrap: bool,
    /// Switch authentication on for good, even before the first API token is made
    #[arg(long)]
    authenticate: bool,
}

/// Makes a ledger named `origin` in `path`, unless that is there already, and returns its newest public key.
pub fn init(machine: &Machine, path: &Path, origin: &str, options: &InitOptions) -> Result<VerifierKey> {
    check_origin(origin)?;
    let keys = match &options.keys {
        None => with_own_key(machine, path, origin, &options.place)?,
        Some(file) => with_given_keys(machine, path, origin, file, options.bootstrap)?,
    };
    if options.authenticate {
        // The ledger authenticates if this file is there, even with no token in it.
        machine.disk.open(&path.join(TOKENS), Mode::Create)?.sync()?;
        machine.disk.sync_directory(path)?;
    }
    Ok(newest(&keys, origin)?.verifier().clone())
}

/// The last of `keys`, all of which must be those of a ledger named `origin`.
fn newest<'a>(keys: &'a [StoredKey], origin: &str) -> Result<&'a StoredKey> {
    for key in keys.iter().map(StoredKey::verifier) {
        ensure!(key.kind() == KeyKind::Log, "{key} is not a ledger's key");
        ensure!(key.name() == origin, "its origin is {}, and not {origin}", key.name());
    }
    keys.last().context("it has no key")
}

fn with_own_key(machine: &Machine, path: &Path, origin: &str, place: &KeyPlace) -> Result<Vec<StoredKey>> {
    let generate = || Ok(vec![place.generate(machine, path, None, origin, KeyKind::Log)?]);
    let check = |found: &[StoredKey]| place.check(newest(found, origin)?);
    Directory::init(&machine.disk, path, FORMAT, generate, check, |directory| create_store(machine, directory))
}

fn with_given_keys(
    machine: &Machine,
    path: &Path,
    origin: &str,
    file: &Path,
    bootstrap: bool,
) -> Result<Vec<StoredKey>> {
    let given = StoredKey::read_all(&*machine.disk, file)?;
    newest(&given, origin).with_context(|| format!("cannot use {}", file.display()))?;
    // The file may add newer keys and drop older ones. Any other file is stale or another ledger's, and following it would
    // destroy a new key or bring a retired one back.
    let check = |found: &[StoredKey]| {
        let last = newest(found, origin)?.verifier();
        let is_own = |key: &StoredKey| found.iter().any(|own| own.verifier() == key.verifier());
        let older = given.iter().position(|key| key.verifier() == last).map(|at| &given[..at]);
        ensure!(
            older.is_some_and(|older| older.iter().all(is_own)),
            "it has the key {}, and {} has {}. After `rotate` or `retire` here, copy this directory's file `keys` there",
            listed(found),
            file.display(),
            listed(&given)
        );
        Ok(())
    };
    let found = Directory::init(&machine.disk, path, FORMAT, || Ok(given.clone()), check, |_| Ok(()))?;
    if found != given {
        Directory::open(&machine.disk, path, FORMAT)?.write_keys(&given)?;
    }
    // Without a store the directory can only follow a bucket, so a wrong bucket cannot make these keys sign a second log.
    let lacks_store = || !machine.disk.exists(&path.join(DB));
    if bootstrap && lacks_store() {
        let directory = Directory::open(&machine.disk, path, FORMAT)?;
        if lacks_store() {
            create_store(machine, &directory)?;
        }
    }
    Ok(given)
}

fn listed(keys: &[StoredKey]) -> String {
    Vec::from_iter(keys.iter().map(|key| key.verifier().to_string())).join(" and ")
}
