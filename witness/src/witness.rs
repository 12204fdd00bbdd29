//! Which origins the witness follows, and whose signatures it accepts for them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use counterfoil_forest::{Error, Forest, Store, Table};
use counterfoil_service::{Directory, Metrics, sync_directory};
use counterfoil_tlog::{Hash, KeyKind, VerifierKey, check_origin, origin_hash};
use tonic::Status;

use crate::{
    alarms::Alarms,
    directory::{FORMAT, Keys, LOGS},
    ledger::Ledger,
    plain::{self, PlainLogs},
    recovery::{self, Memory},
};

/// Every origin that was ever followed, with its kind. An origin never changes its kind: the two kinds keep separate
/// histories, so it could otherwise start again from nothing.
const ORIGINS: Table = Table::small(b'O');
const LEDGER: &[u8] = b"ledger";
const LOG: &[u8] = b"log";

/// What `serve` is told.
#[derive(clap::Args)]
pub struct Charge {
    /// The public key of a Counterfoil ledger, whose goals are checked and cosigned with NAME/goals
    #[arg(long = "ledger", value_name = "VKEY")]
    ledgers: Vec<VerifierKey>,
    /// The public key of any C2SP log, whose checkpoints are cosigned with NAME
    #[arg(long = "log", value_name = "VKEY")]
    logs: Vec<VerifierKey>,
    /// After a restore, the last checkpoint that this witness cosigned for an origin. Get it from a monitor or an
    /// auditor, never from the ledger
    #[arg(long, value_name = "FILE")]
    resume_from: Vec<PathBuf>,
    /// After a restore, an origin for which this witness has never cosigned anything
    #[arg(long, value_name = "ORIGIN")]
    never_signed: Vec<String>,
    /// Say, once, that the directory is an old copy that `backup` did not make, such as a disk snapshot
    #[arg(long)]
    restored: bool,
}

pub struct Witness {
    pub keys: Keys,
    pub plain: PlainLogs,
    pub alarms: Alarms,
    pub directory: Directory,
    logs: Arc<Store>,
    /// By the hash of the origin. A ledger whose key is no longer given is still served, but can push nothing.
    ledgers: HashMap<Hash, Ledger>,
}

impl Witness {
    pub fn open(path: &Path, charge: Charge) -> Result<Self> {
        let (directory, keys) = (Directory::open(path, FORMAT)?, Keys::read(path)?);
        let logs = Arc::new(Store::open(&directory.join(LOGS))?);
        let origins = register(&directory, &logs, &charge)?;
        recovery::note_restoration(&directory, origins.keys(), charge.restored)?;
        let stored = |origin: &str| match origins
            .get(origin)
            .with_context(|| format!("this witness does not follow {origin:?}"))?
        {
            true => {
                anyhow::Ok((true, Store::open(&directory.join(&store_name(origin)))?.with(Forest::last_mark)?.size))
            }
            false => Ok((
                false,
                plain::at_or_before(&logs, &origin_hash(origin), u64::MAX)?.map_or(0, |last| last.claim().size),
            )),
        };
        for file in &charge.resume_from {
            recovery::resume_from(&directory, file, &keys, stored)
                .with_context(|| format!("cannot resume from {}", file.display()))?;
        }
        for origin in &charge.never_signed {
            recovery::never_signed(&directory, origin, stored(origin)?.1)?;
        }

        let (mut ledgers, mut memories) = (HashMap::new(), HashMap::new());
        for (origin, is_ledger) in &origins {
            let (hash, memory) = (origin_hash(origin), Memory::read(&directory, origin)?);
            match memory.check_known() {
                Ok(()) => tracing::info!(%origin, route = format!("/{}", hash.hex()), "an origin is served"),
                Err(why) => tracing::warn!("{origin}: {}", why.message()),
            }
            if *is_ledger {
                let keys = charge.ledgers.iter().filter(|key| key.name() == origin).cloned().collect();
                let ledger = Ledger::open(&directory.join(&store_name(origin)), origin, keys, memory);
                ledgers.insert(hash, ledger.with_context(|| format!("cannot open {origin}"))?);
            } else {
                memories.insert(hash, memory);
            }
        }
        if charge.ledgers.is_empty() && charge.logs.is_empty() {
            tracing::warn!("nothing will be cosigned: give --ledger or --log");
        }
        let (plain, alarms) = (PlainLogs::open(logs.clone(), charge.logs, memories)?, Alarms::open(logs.clone())?);
        Ok(Self { keys, plain, alarms, directory, logs, ledgers })
    }

    pub fn ledger(&self, origin: &Hash) -> Result<&Ledger, Status> {
        self.ledgers
            .get(origin)
            .ok_or_else(|| Status::not_found("this witness does not follow that origin as a ledger; check the origin, or have its operator give it the key with --ledger"))
    }

    pub fn measure(&self, metrics: &mut Metrics) {
        metrics.gauge("witness_alarms", "Attempts by a log to have another history cosigned", self.alarms.count());
        metrics.gauge("witness_accepting", "Whether it can store and cosign", self.trouble().is_none().into());
    }

    pub fn trouble(&self) -> Option<String> {
        let failed = self.ledgers.values().any(|ledger| ledger.store.has_failed()) || self.logs.has_failed();
        failed.then(|| "a write failed; nothing is cosigned until the disk works again".into())
    }

    /// Opens stores again after a failed write, even if no further write comes.
    pub async fn keep_recovering(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            let witness = self.clone();
            let recover = move || {
                for ledger in witness.ledgers.values().filter(|ledger| ledger.store.has_failed()) {
                    let mut writer = ledger.pause();
                    drop((writer.take(), ledger.store.recover()));
                }
                witness.logs.recover()
            };
            drop(tokio::task::spawn_blocking(recover).await);
        }
    }

    pub fn snapshot(&self, into: &Path) -> Result<(), Error> {
        self.logs.snapshot(&into.join(LOGS))?;
        self.ledgers.values().try_for_each(|ledger| ledger.store.snapshot(&into.join(store_name(&ledger.origin))))
    }
}

fn store_name(origin: &str) -> String {
    format!("ledger-{}", origin_hash(origin).hex())
}

/// Adds the origins that are new, and returns all, each with whether it is a ledger.
fn register(directory: &Directory, logs: &Store, charge: &Charge) -> Result<HashMap<String, bool>> {
    let (mut origins, mut new) = (logs.with(known_origins)?, Vec::new());
    for (key, is_ledger) in
        charge.ledgers.iter().map(|key| (key, true)).chain(charge.logs.iter().map(|key| (key, false)))
    {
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
        recovery::note_new_origin(directory, origin)?;
        if is_ledger {
            Store::create(&directory.join(&store_name(origin)))?;
            sync_directory(&directory.join("."))?;
        }
        logs.with(|forest| {
            let mut batch = forest.batch();
            batch.put(ORIGINS, origin.as_bytes(), if is_ledger { LEDGER } else { LOG });
            forest.write(batch)
        })?;
    }
    Ok(origins)
}

fn known_origins(forest: &Forest) -> Result<HashMap<String, bool>, Error> {
    let (mut cursor, mut origins) = (forest.cursor(ORIGINS), HashMap::new());
    let mut row = cursor.at_or_after(&[])?;
    while let Some((origin, kind)) = row {
        origins.insert(String::from_utf8_lossy(origin).into_owned(), kind == LEDGER);
        row = cursor.forward()?;
    }
    Ok(origins)
}
