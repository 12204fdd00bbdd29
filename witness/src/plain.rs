//! Witnessing any log, as c2sp.org/tlog-witness says: verify, compare and swap, sign.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use counterfoil_forest::{Error, Store, Table};
use counterfoil_service::{Key, store_status};
use counterfoil_tlog::{AddCheckpoint, Hash, KeyKind, Signature, SignedCheckpoint, VerifierKey, origin_hash};
use tonic::Status;

use crate::{
    alarms::{Alarm, Alarms, Kind},
    clock::Clock,
    followed::FollowedLog,
    recovery::Memory,
    signing::authenticate,
};

/// Origin hash and size, to the first checkpoint of that size with the log's signatures and the cosignature.
const CHECKPOINTS: Table = Table::small(b'C');

pub struct PlainLogs {
    store: Arc<Store>,
    clock: Clock,
    /// The public half of the key that cosigns.
    own: VerifierKey,
    followed: Vec<FollowedLog>,
    memories: HashMap<Hash, Memory>,
    writing: Mutex<()>,
}

/// The answer to `add-checkpoint`.
pub enum Added {
    /// The witness's signature.
    Cosigned(Signature),
    /// The witness is at this size, and not at the request's old size.
    Conflict(u64),
}

impl PlainLogs {
    pub fn open(
        store: Arc<Store>,
        clock: Clock,
        own: VerifierKey,
        followed: Vec<FollowedLog>,
        memories: HashMap<Hash, Memory>,
    ) -> Result<Self, Error> {
        let logs = Self { store, clock, own, followed, memories, writing: Mutex::new(()) };
        // The last checkpoint is all that there is to remember of a plain log.
        logs.memories.values().filter_map(Memory::forgotten).try_for_each(|signed| logs.store(signed))?;
        Ok(logs)
    }

    pub fn add(&self, request: &AddCheckpoint, key: &Key, alarms: &Alarms) -> Result<Added, Status> {
        let (claim, note) = (request.checkpoint.claim(), request.checkpoint.note());
        let keys: Vec<_> = self.followed.iter().filter(|log| log.origin == claim.origin).map(|log| &log.key).collect();
        if keys.is_empty() {
            return Err(Status::not_found(
                "this witness does not follow that origin as a plain log; its operator must give it the key with --log",
            ));
        }
        // An ML-DSA-44 signature does not cover extension lines, so anyone could have added those.
        let has_extensions = claim.to_string() != note.text;
        let covering = keys.into_iter().filter(|key| !has_extensions || key.kind() != KeyKind::MlDsa44);
        let mut cosigned = request.checkpoint.with_only(authenticate(note, covering)?);
        if request.old_size > claim.size {
            return Err(Status::invalid_argument("the old size is above the checkpoint's"));
        }

        let (_writing, origin) =
            (self.writing.lock().unwrap_or_else(PoisonError::into_inner), origin_hash(&claim.origin));
        self.store.recover().map_err(store_status)?;
        let latest = self.latest(&origin)?;
        // Two roots for one size prove a fork. A bad consistency proof proves nothing, since anyone can send one.
        let earlier = at_or_before(&self.store, &origin, claim.size).map_err(store_status)?;
        if let Some(earlier) =
            earlier.filter(|earlier| earlier.claim().size == claim.size && earlier.claim().root != claim.root)
        {
            let message = format!("it signed two different trees of size {}", claim.size);
            alarms.raise(Alarm::new(Kind::ForkedLog, message, Some(&earlier), &cosigned), None);
        }
        let (size, root) = latest.map_or((0, Hash::empty_root()), |old| (old.claim().size, old.claim().root));
        if request.old_size != size {
            return Ok(Added::Conflict(size));
        }
        request.verify_growth(&root).map_err(|why| Status::failed_precondition(why.to_string()))?;

        let cosignature = key.sign(&note.text, self.clock.seconds()).map_err(store_status)?;
        cosigned.add([cosignature.clone()]);
        self.store(&cosigned).map_err(store_status)?;
        Ok(Added::Cosigned(cosignature))
    }

    /// For each log that it is given a key of, whether it may sign.
    pub fn may_sign(&self) -> impl Iterator<Item = bool> {
        let is_given = |origin: &Hash| self.followed.iter().any(|log| origin_hash(&log.origin) == *origin);
        self.memories.iter().filter(move |(origin, _)| is_given(origin)).map(|(_, memory)| memory.check_known().is_ok())
    }

    pub fn latest(&self, origin: &Hash) -> Result<Option<SignedCheckpoint>, Status> {
        self.memories.get(origin).map_or(Ok(()), Memory::check_known)?;
        at_or_before(&self.store, origin, u64::MAX).map_err(store_status)
    }

    /// Stores `signed`. Of a checkpoint that is there already, only the signatures by new keys are added, and a
    /// cosignature is replaced that a wrong clock has dated in the future.
    fn store(&self, signed: &SignedCheckpoint) -> Result<(), Error> {
        let (origin, size) = (origin_hash(&signed.claim().origin), signed.claim().size);
        let stored = at_or_before(&self.store, &origin, size)?.filter(|stored| stored.claim().size == size);
        let mut merged = stored.clone().unwrap_or_else(|| signed.clone());
        if merged.note().text == signed.note().text {
            let is_misdated = |it: &Signature| self.own.is_named_by(it) && it.is_from_the_future(self.clock.seconds());
            merged = merged.with_only(merged.note().signatures.iter().filter(|it| !is_misdated(it)).cloned().collect());
            merged.add(signed.note().signatures.clone());
        }
        if stored.as_ref() == Some(&merged) {
            return Ok(());
        }
        self.store.with(|forest| {
            let mut batch = forest.batch();
            batch.put(CHECKPOINTS, &row_key(&origin, size), merged.to_string().as_bytes());
            batch.will_be_signed();
            forest.write(batch)
        })
    }
}

/// The largest checkpoint of at most `size` that was cosigned for `origin`.
pub fn at_or_before(store: &Store, origin: &Hash, size: u64) -> Result<Option<SignedCheckpoint>, Error> {
    store.with(|forest| {
        let mut cursor = forest.cursor(CHECKPOINTS);
        let row = cursor.at_or_before(&row_key(origin, size))?.filter(|(key, _)| key.starts_with(&origin.0));
        Ok(row.map(|(_, note)| String::from_utf8_lossy(note).parse()).transpose()?)
    })
}

fn row_key(origin: &Hash, size: u64) -> Vec<u8> {
    [&origin.0[..], &size.to_be_bytes()].concat()
}
