//! The witness's directory: `keys`, a store `logs` for plain logs, and a store `ledger-H` for each ledger.

use std::{fmt, path::Path};

use anyhow::{Result, bail};
use counterfoil_forest::Store;
use counterfoil_service::{Directory, Format};
use counterfoil_tlog::{GOALS_SUFFIX, KeyKind, SignerKey, check_witness_name};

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

pub fn init(path: &Path, name: &str) -> Result<Keys> {
    check_witness_name(name)?;
    let key = |name: &str| SignerKey::from_seed(name, KeyKind::Cosigner, &rand::random());
    let keys = [key(name)?, key(&format!("{name}{GOALS_SUFFIX}"))?];
    Directory::create(path, FORMAT, &keys, |directory| Ok(Store::create(&directory.join(LOGS)).map(drop)?))?;
    Keys::read(path)
}
