//! Which origins the witness follows, and whose signatures it accepts for them.

use std::{
    collections::HashMap,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use counterfoil_forest::{Error, Store, Table};
use counterfoil_service::{Directory, sync_directory};
use counterfoil_tlog::{Hash, KeyKind, Note, Signature, VerifierKey, check_origin};
use tonic::Status;

use crate::{
    directory::{FORMAT, Keys, LOGS},
    ledger::Ledger,
    plain::PlainLogs,
};

/// Every origin that was ever followed, with its kind. An origin never changes its kind: the two kinds keep separate
/// histories, so it could otherwise start again from nothing.
const ORIGINS: Table = Table::small(b'O');
const LEDGER: &[u8] = b"ledger";
const LOG: &[u8] = b"log";

pub const NANOS_IN_A_SECOND: u64 = 1_000_000_000;

pub struct Witness {
    pub keys: Keys,
    pub plain: PlainLogs,
    /// By the hash of the origin. A ledger whose key is no longer given is still served, but can push nothing.
    ledgers: HashMap<Hash, Ledger>,
    _directory: Directory,
}

impl Witness {
    pub fn open(path: &Path, ledger_keys: Vec<VerifierKey>, log_keys: Vec<VerifierKey>) -> Result<Self> {
        let (directory, keys) = (Directory::open(path, FORMAT)?, Keys::read(path)?);
        let store = Store::open(&directory.join(LOGS))?;
        let ledger_path = |origin: &str| directory.join(&format!("ledger-{}", origin_hash(origin).hex()));
        let mut origins = store.with(known_origins)?;
        let given = ledger_keys.iter().map(|key| (key, true)).chain(log_keys.iter().map(|key| (key, false)));
        let mut new = Vec::new();
        for (key, is_ledger) in given {
            let origin = key.name();
            ensure!(key.kind() == KeyKind::Log, "{origin} is a witness's key; give the key of a ledger or log");
            check_origin(origin)?;
            let known = *origins.entry(origin.to_owned()).or_insert_with(|| {
                new.push((origin, is_ledger));
                is_ledger
            });
            let flag = if known { "--ledger" } else { "--log" };
            ensure!(known == is_ledger, "this witness follows {origin} with {flag}, and an origin is of one kind only");
        }
        for (origin, is_ledger) in new {
            if is_ledger {
                Store::create(&ledger_path(origin))?;
                sync_directory(path)?;
            }
            store.with(|forest| {
                let mut batch = forest.batch();
                batch.put(ORIGINS, origin.as_bytes(), if is_ledger { LEDGER } else { LOG });
                forest.write(batch)
            })?;
        }

        let mut ledgers = HashMap::new();
        for origin in origins.into_iter().filter_map(|(origin, is_ledger)| is_ledger.then_some(origin)) {
            let keys = ledger_keys.iter().filter(|key| key.name() == origin).cloned().collect();
            let ledger =
                Ledger::open(&ledger_path(&origin), &origin, keys).with_context(|| format!("cannot open {origin}"))?;
            tracing::info!("ledger {origin} is served under /{}", origin_hash(&origin).hex());
            ledgers.insert(origin_hash(&origin), ledger);
        }
        if ledger_keys.is_empty() && log_keys.is_empty() {
            tracing::warn!("nothing will be cosigned: give --ledger or --log");
        }
        Ok(Self { keys, plain: PlainLogs::new(store, log_keys), ledgers, _directory: directory })
    }

    pub fn ledger(&self, origin: &Hash) -> Result<&Ledger, Status> {
        self.ledgers
            .get(origin)
            .ok_or_else(|| Status::not_found("this witness does not follow that origin as a ledger"))
    }

    pub fn trouble(&self) -> Option<String> {
        let failed = self.ledgers.values().any(|ledger| ledger.store.has_failed()) || self.plain.store.has_failed();
        failed.then(|| "a write failed; nothing is cosigned until the disk works again".into())
    }
}

/// Each origin, and whether it is a ledger.
fn known_origins(forest: &counterfoil_forest::Forest) -> Result<HashMap<String, bool>, Error> {
    let (mut cursor, mut origins) = (forest.cursor(ORIGINS), HashMap::new());
    let mut row = cursor.at_or_after(&[])?;
    while let Some((origin, kind)) = row {
        origins.insert(String::from_utf8_lossy(origin).into_owned(), kind == LEDGER);
        row = cursor.forward()?;
    }
    Ok(origins)
}

/// How routes name an origin.
pub fn origin_hash(origin: &str) -> Hash {
    Hash::of(&[origin.as_bytes()])
}

/// The signatures on `note` by any of `keys`, of which there must be one.
pub fn authenticate<'a>(
    note: &Note,
    keys: impl IntoIterator<Item = &'a VerifierKey>,
) -> Result<Vec<Signature>, Status> {
    let mut signatures = Vec::new();
    for key in keys {
        let found = key.check(note).map_err(|why| Status::permission_denied(why.to_string()))?;
        signatures.extend(found.map(|(signature, _)| signature.clone()));
    }
    if signatures.is_empty() {
        return Err(Status::permission_denied("no key that this witness has for the origin signed it"));
    }
    Ok(signatures)
}

/// The present, in nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as u64)
}
