//! The witness's directory: `keys`, a store `logs` for plain logs, and a store `ledger-H` for each ledger.

use std::{fmt, fs, path::Path};

use anyhow::{Result, bail};
use counterfoil_forest::Store;
use counterfoil_service::{Directory, Format, RESTORED};
use counterfoil_tlog::{GOALS_SUFFIX, KeyKind, SignerKey, check_witness_name};

use crate::recovery::RESUME_PREFIX;

pub const FORMAT: Format = Format { program: "counterfoil-witness", version: 1 };
pub const LOGS: &str = "logs";

/// A witness makes two different statements, and so has two keys.
pub struct Keys {
    /// Says that a log only grew.
    pub plain: SignerKey,
    /// Says that a ledger's root log and each of its goals only grew.
    pub goals: SignerKey,
}

impl Keys {
    pub fn read(path: &Path) -> Result<Self> {
        match &Directory::keys(path, FORMAT)?[..] {
            [plain, goals] => Ok(Self { plain: plain.clone(), goals: goals.clone() }),
            _ => bail!("the keys file in {} does not hold two keys", path.display()),
        }
    }
}

/// The public keys, one a line.
impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.plain.verifier(), self.goals.verifier())
    }
}

fn new_keys(name: &str) -> Result<[SignerKey; 2]> {
    check_witness_name(name)?;
    let key = |name: &str| SignerKey::from_seed(name, KeyKind::Cosigner, &rand::random());
    Ok([key(name)?, key(&format!("{name}{GOALS_SUFFIX}"))?])
}

pub fn init(path: &Path, name: &str) -> Result<Keys> {
    Directory::create(path, FORMAT, &new_keys(name)?, |directory| Ok(Store::create(&directory.join(LOGS)).map(drop)?))?;
    Keys::read(path)
}

/// Replaces both keys. The new ones have signed nothing, so nothing that they signed can have been forgotten.
pub fn rekey(path: &Path) -> Result<Keys> {
    let directory = Directory::open(path, FORMAT)?;
    directory.write_keys(&new_keys(Keys::read(path)?.plain.verifier().name())?)?;
    for entry in fs::read_dir(path)? {
        if let Some(name) =
            entry?.file_name().to_str().filter(|name| *name == RESTORED || name.starts_with(RESUME_PREFIX))
        {
            directory.remove(name)?;
        }
    }
    Keys::read(path)
}
