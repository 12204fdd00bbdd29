//! Following one ledger: check a push, store it, and only then sign.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, Ordering},
};

use anyhow::{Result, ensure};
use counterfoil_forest::{Error, Forest, Store, TreeHead};
use counterfoil_service::{Key, store_status};
use counterfoil_tlog::{Signature, SignedCheckpoint, VerifierKey};
use counterfoil_witness_proto::{Position, PushRequest, Unsigned, push_response::Result as Answer};
use tonic::Status;

use crate::{
    alarms::Alarms,
    clock::{Clock, NANOS_IN_A_SECOND},
    push::Push,
    recovery::Memory,
    writer::{Offence, Writer},
};

pub struct Ledger {
    pub origin: String,
    pub store: Store,
    pub clock: Clock,
    pub memory: Memory,
    pub keys: Vec<VerifierKey>,
    /// Whether the last push was refused because the ledger's clock differs from this one.
    pub is_skewed: AtomicBool,
    /// `None` unless it is known to match the disk.
    writer: Mutex<Option<Writer>>,
}

impl Ledger {
    pub fn open(store: Store, clock: Clock, origin: &str, keys: Vec<VerifierKey>, memory: Memory) -> Result<Self> {
        let writer = store.with(Writer::load)?;
        if let Some(signed) =
            memory.forgotten().map(SignedCheckpoint::claim).filter(|signed| signed.size <= writer.edge.tree_head().size)
        {
            let root = store.with(|forest| forest.log().root(signed.size))?;
            ensure!(
                root == signed.root,
                "the store has another history than the checkpoint to resume from; restore it again"
            );
        }
        Ok(Self {
            origin: origin.to_owned(),
            store,
            clock,
            memory,
            keys,
            is_skewed: false.into(),
            writer: Mutex::new(Some(writer)),
        })
    }

    /// Keeps pushes out while the guard lives.
    pub fn pause(&self) -> MutexGuard<'_, Option<Writer>> {
        // A push takes the writer out while it works, so a panic leaves nothing half changed.
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(
        &self,
        request: &PushRequest,
        checkpoint: &SignedCheckpoint,
        key: &Key,
        alarms: &Alarms,
    ) -> Result<Answer, Status> {
        let push = Push::admit(request, checkpoint, &self.keys)?;
        self.memory.check_known()?;
        let mut slot = self.pause();
        let mut writer = match slot.take() {
            Some(writer) => writer,
            None => self.store.recover().and_then(|()| self.store.with(Writer::load)).map_err(store_status)?,
        };
        let is_in_step = request.old_size == writer.edge.tree_head().size;
        let time = match self.clock.date(writer.edge.tree_head().time, request.time) {
            Err(refusal) if is_in_step => {
                if !self.is_skewed.swap(true, Ordering::Relaxed) {
                    tracing::error!(origin = self.origin, "ALARM: {}", refusal.message());
                }
                *slot = Some(writer);
                return Err(refusal);
            }
            time => time.inspect(|_| self.is_skewed.store(false, Ordering::Relaxed)).unwrap_or_default(),
        };
        let alarm = self.store.with(|forest| {
            let offence = if is_in_step {
                writer.apply(forest, &push, time, self.memory.forgotten().map(SignedCheckpoint::claim))?
            } else {
                rewrites_the_past(forest, &push, writer.edge.tree_head().size)?.then_some(Offence::Fork)
            };
            offence.map(|offence| self.accuse(forest, &push, offence)).transpose()
        });
        if let Some(alarm) = alarm.map_err(store_status)? {
            let refusal = Status::failed_precondition(&alarm.message);
            alarms.raise(alarm, Some(request));
            return Err(refusal);
        }

        let tree_head = slot.insert(writer).edge.tree_head();
        Ok(if !is_in_step {
            let checkpoint = self.signed(tree_head).map_err(store_status)?.map(|signed| signed.to_string());
            Answer::Conflict(Position { size: tree_head.size, checkpoint: checkpoint.unwrap_or_default() })
        } else if self.memory.check_reached(tree_head.size).is_err() {
            Answer::Unsigned(Unsigned {})
        } else {
            // If the key fails to sign, the push is stored all the same, and the ledger gets this by asking again.
            Answer::Cosignature(self.cosignature(tree_head, key).map_err(store_status)?.to_string())
        })
    }

    /// Refuses while a restored witness is behind what it had signed.
    pub fn check_may_sign(&self) -> Result<(), Status> {
        if self.memory.forgotten().is_none() {
            return self.memory.check_known();
        }
        self.memory.check_reached(self.store.with(Forest::last_tree_head).map_err(store_status)?.size)
    }

    /// The checkpoint at `tree_head` with the ledger's signatures, unless the ledger has never pushed.
    pub fn signed(&self, tree_head: &TreeHead) -> Result<Option<SignedCheckpoint>, Error> {
        let signatures = Signature::parse_lines(&String::from_utf8_lossy(&tree_head.attachment))?;
        Ok((!signatures.is_empty()).then(|| tree_head.checkpoint(&self.origin).with(signatures)))
    }

    /// The cosignature of `tree_head`, which bears the time at which the tree head was stored.
    pub fn cosignature(&self, tree_head: &TreeHead, key: &Key) -> Result<Signature, Error> {
        key.sign(&tree_head.checkpoint(&self.origin).to_string(), tree_head.time / NANOS_IN_A_SECOND)
    }
}

/// Whether the checkpoint is of a size that the witness has passed, with another root than it saw there.
fn rewrites_the_past(forest: &Forest, push: &Push<'_>, size: u64) -> Result<bool, Error> {
    let claim = push.checkpoint.claim();
    Ok(claim.size <= size && forest.log().root(claim.size)? != claim.root)
}
