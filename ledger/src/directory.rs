//! The ledger's directory: `keys`, the store in `db`, and the content files in `content`.

use std::{fs, path::Path};

use anyhow::Result;
use counterfoil_forest::Store;
use counterfoil_service::{Directory, Format};
use counterfoil_tlog::{KeyKind, SignerKey, VerifierKey, check_origin};

use crate::store::Fingerprints;

pub(crate) const FORMAT: Format = Format { program: "counterfoil-ledger", version: 1 };
pub(crate) const DB: &str = "db";
pub(crate) const CONTENT: &str = "content";

/// Makes a ledger named `origin` in `path`, and returns its public key.
pub fn init(path: &Path, origin: &str) -> Result<VerifierKey> {
    check_origin(origin)?;
    let keys = [SignerKey::from_seed(origin, KeyKind::Log, &rand::random())?];
    Directory::create(path, FORMAT, &keys, |directory| {
        fs::create_dir(directory.join(CONTENT))?;
        Ok(Store::create(&directory.join(DB))?.with(Fingerprints::create)?)
    })?;
    Ok(keys[0].verifier().clone())
}

/// The public keys with which the ledger in `path` signs.
pub fn public_keys(path: &Path) -> Result<Vec<VerifierKey>> {
    Ok(Directory::keys(path, FORMAT)?.iter().map(|key| key.verifier().clone()).collect())
}
