//! Which origins the witness follows, and whose signatures it accepts for them.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Context, Result, ensure};
use counterfoil_forest::{Error, Forest, Store, Table};
use counterfoil_service::{Directory, Key, Machine, Metrics, RESTORED, store_status};
use counterfoil_tlog::{
    AddCheckpoint, Checkpoint, GoalKey, Hash, Head, KeyKind, SignedCheckpoint, VerifierKey, check_origin, origin_hash,
};
use counterfoil_witness_proto::{PushRequest, push_response};
use tonic::Status;

use crate::{
    alarms::Alarms,
    clock::Clock,
    directory::{FORMAT, Keys, LEDGER_PREFIX, LOGS},
    followed::FollowedLog,
    ledger::Ledger,
    plain::{self, Added, PlainLogs},
    recovery::{self, Memory},
};

/// Every origin that was ever followed, with its kind. An origin never changes its kind: the two kinds keep separate
/// histories, so it could otherwise start again from nothing.
const ORIGINS: Table = Table::small(b'O');
const LEDGER: &[u8] = b"ledger";
const LOG: &[u8] = b"log";

/// Whom the witness follows, and what it may have forgotten of them.
#[derive(Default, clap::Args)]
pub struct Origins {
    /// The public key of a Counterfoil ledger, whose goals are checked and cosigned with NAME/goals
    #[arg(long = "ledger", value_name = "VKEY")]
    pub ledgers: Vec<VerifierKey>,
    /// The public key of any C2SP log, whose checkpoints are cosigned with NAME. If its origin is not the key's name, give
    /// 'VKEY ORIGIN'
    #[arg(long = "log", value_name = "VKEY")]
    pub logs: Vec<FollowedLog>,
    /// After a restore, the last checkpoint that this witness cosigned for an origin. Get it from a monitor or an
    /// auditor, never from the ledger
    #[arg(long, value_name = "FILE")]
    pub resume_from: Vec<PathBuf>,
    /// After a restore, an origin for which this witness has never cosigned anything
    #[arg(long, value_name = "ORIGIN")]
    pub never_signed: Vec<String>,
    /// Say, once, that the directory is an old copy that `backup` did not make, such as a disk snapshot, or has lost writes
    #[arg(long)]
    pub restored: bool,
}

impl Origins {
    /// Refuses one for which the witness could not cosign with its `keys`.
    fn check(&self, keys: &Keys<Key>) -> Result<()> {
        let fits = |key: &Key, origin: &str, checkpoint: Checkpoint| {
            key.verifier()
                .message(&checkpoint.to_string(), 0)
                .map(drop)
                .with_context(|| format!("cannot follow {origin}"))
        };
        let root = Hash::empty_root();
        for key in &self.ledgers {
            let origin = key.name();
            ensure!(key.kind().suits_log(), "{origin} is a witness's key; give the key of a ledger or log");
            ensure!(
                key.kind() == KeyKind::Log,
                "{origin} has no Ed25519 key, so it is no Counterfoil ledger; give it with --log"
            );
            check_origin(origin)?;
            fits(&keys.goals, origin, Head { goal: GoalKey::of(""), size: 0, root }.goal_checkpoint(origin))?;
        }
        let mut origins = self.logs.iter().map(|log| &log.origin);
        origins.try_for_each(|origin| fits(&keys.plain, origin, Checkpoint { origin: origin.clone(), size: 0, root }))
    }
}

/// An open witness's directory.
pub struct Witness {
    pub(crate) keys: Keys<Key>,
    plain: PlainLogs,
    pub(crate) alarms: Alarms,
    pub(crate) directory: Directory,
    logs: Arc<Store>,
    /// By the hash of the origin. A ledger whose key is no longer given is still served, but can push nothing.
    ledgers: HashMap<Hash, Ledger>,
}

impl Witness {
    /// Opens and locks the witness in `path`.
    pub fn open(machine: &Machine, path: &Path, given: Origins) -> Result<Self> {
        Self::load(machine, path, given).map_err(recovery::advise)
    }

    fn load(machine: &Machine, path: &Path, given: Origins) -> Result<Self> {
        let (directory, keys) = (Directory::open(&machine.disk, path, FORMAT)?, Keys::open(machine, path)?);
        given.check(&keys)?;
        let (clock, open) =
            (Clock(machine.clock.clone()), |name: &str| Store::open(&machine.disk, &directory.join(name)));
        if given.restored {
            directory.write(RESTORED, "")?;
            recovery::lower_watermarks(&directory)?;
        }
        let logs = Arc::new(open(LOGS)?);
        let origins = register(&directory, &logs, &given)?;
        recovery::note_restoration(&directory, origins.keys())?;
        let stored = |origin: &str| match origins
            .get(origin)
            .with_context(|| format!("this witness does not follow {origin:?}"))?
        {
            true => anyhow::Ok((true, open(&store_name(origin))?.with(Forest::last_tree_head)?.size)),
            false => Ok((
                false,
                plain::at_or_before(&logs, &origin_hash(origin), u64::MAX)?.map_or(0, |last| last.claim().size),
            )),
        };
        for file in &given.resume_from {
            recovery::resume_from(&directory, file, &keys, stored)
                .with_context(|| format!("cannot resume from {}", file.display()))?;
        }
        for origin in &given.never_signed {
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
                let keys = given.ledgers.iter().filter(|key| key.name() == origin).cloned().collect();
                let ledger = open(&store_name(origin))
                    .map_err(Into::into)
                    .and_then(|store| Ledger::open(store, clock.clone(), origin, keys, memory));
                ledgers.insert(hash, ledger.with_context(|| format!("cannot open {origin}"))?);
            } else {
                memories.insert(hash, memory);
            }
        }
        if given.ledgers.is_empty() && given.logs.is_empty() {
            tracing::warn!("nothing will be cosigned: give --ledger or --log");
        }
        let plain = PlainLogs::open(logs.clone(), clock.clone(), keys.plain.verifier().clone(), given.logs, memories)?;
        let alarms = Alarms::open(logs.clone(), clock)?;
        Ok(Self { keys, plain, alarms, directory, logs, ledgers })
    }

    /// Checks and stores a ledger's push, and cosigns its checkpoint.
    pub fn push(&self, request: &PushRequest) -> Result<push_response::Result, Status> {
        let checkpoint = request.checkpoint.parse::<SignedCheckpoint>();
        let checkpoint = checkpoint.map_err(|why| Status::invalid_argument(why.to_string()))?;
        self.ledger(&origin_hash(&checkpoint.claim().origin))?.push(
            request,
            &checkpoint,
            &self.keys.goals,
            &self.alarms,
        )
    }

    /// Checks and stores a plain log's checkpoint, and cosigns it.
    pub fn add_checkpoint(&self, request: &AddCheckpoint) -> Result<Added, Status> {
        self.plain.add(request, &self.keys.plain, &self.alarms)
    }

    /// The latest checkpoint that it cosigned for the origin with this hash.
    pub fn checkpoint(&self, origin: &Hash) -> Result<SignedCheckpoint, Status> {
        match self.ledger(origin) {
            Ok(ledger) => {
                ledger.check_may_sign().and_then(|()| ledger.checkpoint(&self.keys.goals).map_err(store_status))
            }
            Err(_) => self
                .plain
                .latest(origin)?
                .ok_or_else(|| Status::not_found("this witness has cosigned nothing for that origin")),
        }
    }

    /// The largest tree that it has seen for a ledger's goal, cosigned now.
    pub fn goal_checkpoint(&self, origin: &Hash, goal: GoalKey) -> Result<SignedCheckpoint, Status> {
        let ledger = self.ledger(origin)?;
        ledger.check_may_sign()?;
        ledger.goal_checkpoint(goal, &self.keys.goals).map_err(store_status)
    }

    /// How many attempts to have another history cosigned it has refused.
    pub fn alarm_count(&self) -> u64 {
        self.alarms.count()
    }

    pub(crate) fn ledger(&self, origin: &Hash) -> Result<&Ledger, Status> {
        self.ledgers
            .get(origin)
            .ok_or_else(|| Status::not_found("this witness does not follow that origin as a ledger; check the origin, or have its operator give it the key with --ledger"))
    }

    /// A policy that trusts this witness for every ledger that it follows. Whom it follows is not public, so each ledger's key has the
    /// hash of its name in the name's place, and is a comment until the verifier meets a file with that name.
    pub(crate) fn policy_for_all(&self) -> String {
        let line = |key: &VerifierKey| {
            format!("# log {}{}\n", origin_hash(key.name()).hex(), &key.to_string()[key.name().len()..])
        };
        let mut logs = Vec::from_iter(self.ledgers.values().flat_map(|ledger| &ledger.keys).map(line));
        logs.sort();
        format!("{}witness this {}\nquorum this\n", logs.concat(), self.keys.goals.verifier())
    }

    pub(crate) fn measure(&self, metrics: &mut Metrics) {
        metrics.gauge("witness_alarms", "Attempts by a log to have another history cosigned", self.alarms.count());
        metrics.gauge("witness_accepting", "Whether it can store and cosign", self.trouble().is_none().into());
        let waiting = self.may_sign().filter(|may_sign| !may_sign).count();
        metrics.gauge(
            "witness_waiting_origins",
            "Origins for which it cosigns nothing since a restore",
            waiting as u64,
        );
        let skewed = self.ledgers.values().filter(|ledger| ledger.is_skewed.load(Ordering::Relaxed)).count();
        metrics.gauge("witness_skewed_origins", "Ledgers whose clock differs from the witness's", skewed as u64);
    }

    /// Why it cosigns nothing at present.
    pub fn trouble(&self) -> Option<String> {
        let failed = self.ledgers.values().any(|ledger| ledger.store.has_failed()) || self.logs.has_failed();
        if failed {
            return Some("a write failed; nothing is cosigned until the disk works again".into());
        }
        if let Err(why) = self.keys.plain.check().and(self.keys.goals.check()) {
            return Some(why.to_string());
        }
        (self.may_sign().max() == Some(false)).then(|| {
            "the witness cosigns for no origin: it was restored, and is not back at what it had signed. Its log says what to do"
                .into()
        })
    }

    /// For each origin that it is given a key of, whether it would cosign a good checkpoint.
    fn may_sign(&self) -> impl Iterator<Item = bool> {
        let ledgers = self.ledgers.values().filter(|ledger| !ledger.keys.is_empty());
        ledgers.map(|ledger| ledger.check_may_sign().is_ok()).chain(self.plain.may_sign())
    }

    /// Opens again each store in which a write has failed.
    pub fn recover(&self) {
        for ledger in self.ledgers.values().filter(|ledger| ledger.store.has_failed()) {
            let mut writer = ledger.pause();
            drop((writer.take(), ledger.store.recover()));
        }
        drop(self.logs.recover());
    }

    pub(crate) fn snapshot(&self, into: &Path) -> Result<(), Error> {
        self.logs.snapshot(&into.join(LOGS))?;
        self.ledgers.values().try_for_each(|ledger| ledger.store.snapshot(&into.join(store_name(&ledger.origin))))
    }
}

fn store_name(origin: &str) -> String {
    format!("{LEDGER_PREFIX}{}", origin_hash(origin).hex())
}

/// Adds the origins that are new, and returns all, each with whether it is a ledger.
fn register(directory: &Directory, logs: &Store, given: &Origins) -> Result<BTreeMap<String, bool>> {
    let (mut origins, mut new) = (logs.with(known_origins)?, Vec::new());
    let ledgers = given.ledgers.iter().map(|key| (key.name(), true));
    for (origin, is_ledger) in ledgers.chain(given.logs.iter().map(|log| (log.origin.as_str(), false))) {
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
            Store::create(directory.disk(), &directory.join(&store_name(origin)))?;
        }
        logs.with(|forest| {
            let mut batch = forest.batch();
            batch.put(ORIGINS, origin.as_bytes(), if is_ledger { LEDGER } else { LOG });
            forest.write(batch)
        })?;
    }
    Ok(origins)
}

fn known_origins(forest: &Forest) -> Result<BTreeMap<String, bool>, Error> {
    let (mut cursor, mut origins) = (forest.cursor(ORIGINS), BTreeMap::new());
    let mut row = cursor.at_or_after(&[])?;
    while let Some((origin, kind)) = row {
        origins.insert(String::from_utf8_lossy(origin).into_owned(), kind == LEDGER);
        row = cursor.forward()?;
    }
    Ok(origins)
}
