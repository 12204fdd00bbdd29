//! The witness's directory: `keys`, a store `logs` for plain logs, and a store `ledger-H` for each ledger.

use std::{fmt, path::Path};

use anyhow::{Result, bail, ensure};
use counterfoil_forest::Store;
use counterfoil_service::{Directory, Format, Key, KeyPlace, Machine, StoredKey};
use counterfoil_tlog::{GOALS_SUFFIX, KeyKind, check_witness_name};

pub const FORMAT: Format = Format { program: "counterfoil-witness", version: 1 };
pub const LOGS: &str = "logs";
pub const LEDGER_PREFIX: &str = "ledger-";

/// The algorithm of a witness's keys.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum KeyType {
    /// Every verifier reads its cosignatures, of about 130 bytes
    #[default]
    Ed25519,
    /// It withstands a quantum computer, and its cosignatures have about 3,300 bytes
    #[value(name = "ml-dsa-44")]
    MlDsa44,
}

impl From<KeyType> for KeyKind {
    fn from(key_type: KeyType) -> Self {
        match key_type {
            KeyType::Ed25519 => Self::Cosigner,
            KeyType::MlDsa44 => Self::MlDsa44,
        }
    }
}

/// A witness makes two different statements, and so has two keys.
pub struct Keys<K = StoredKey> {
    /// Says that a log only grew.
    pub plain: K,
    /// Says that a ledger's root log and each of its goals only grew.
    pub goals: K,
}

impl<K> Keys<K> {
    fn of(keys: Vec<K>, path: &Path) -> Result<Self> {
        match <[K; 2]>::try_from(keys) {
            Ok([plain, goals]) => Ok(Self { plain, goals }),
            Err(_) => bail!("the keys file in {} does not hold two keys", path.display()),
        }
    }
}

impl Keys {
    /// Those of the witness in `path`.
    pub fn read(machine: &Machine, path: &Path) -> Result<Self> {
        Self::of(Directory::keys(&*machine.disk, path, FORMAT)?, path)
    }
}

impl Keys<Key> {
    pub(crate) fn open(machine: &Machine, path: &Path) -> Result<Self> {
        Self::of(Key::open_all(path, &Directory::keys(&*machine.disk, path, FORMAT)?)?, path)
    }
}

/// The public keys, one a line.
impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.plain.verifier(), self.goals.verifier())
    }
}

pub(crate) fn new_keys(name: &str, generate: impl Fn(&str) -> Result<StoredKey>) -> Result<Vec<StoredKey>> {
    Ok(vec![generate(name)?, generate(&format!("{name}{GOALS_SUFFIX}"))?])
}

/// Makes a witness called `name` in `path`, unless that is there already.
pub fn init(machine: &Machine, path: &Path, name: &str, key_type: KeyType, place: &KeyPlace) -> Result<Keys> {
    check_witness_name(name)?;
    let generate = || new_keys(name, |name| place.generate(machine, path, None, name, key_type.into()));
    let check = |found: &[StoredKey]| {
        let Keys { plain, .. } = Keys::of(found.to_vec(), path)?;
        let (found_name, kind) = (plain.verifier().name(), plain.verifier().kind());
        ensure!(found_name == name, "its name is {found_name}, and not {name}");
        ensure!(
            kind == key_type.into(),
            "it has --key-type {}, and not {}",
            type_name(kind),
            type_name(key_type.into())
        );
        place.check(&plain)
    };
    let fill = |directory: &Directory| Ok(Store::create(&machine.disk, &directory.join(LOGS)).map(drop)?);
    Keys::of(Directory::init(&machine.disk, path, FORMAT, generate, check, fill)?, path)
}

/// A witness's `kind` of key, as `--key-type` takes it.
fn type_name(kind: KeyKind) -> &'static str {
    if kind == KeyKind::MlDsa44 { "ml-dsa-44" } else { "ed25519" }
}

/// Copies the witness in `path`, which may be running, to the new directory `copy`.
pub fn backup(path: &Path, copy: &Path) -> Result<()> {
    counterfoil_service::backup(path, FORMAT, copy)
}
