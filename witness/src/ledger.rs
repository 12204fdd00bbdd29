//! Following one ledger: check a push, store it, and only then sign.

use std::{
    path::Path,
    sync::{Mutex, MutexGuard},
};

use counterfoil_forest::{Edge, Error, Forest, Growth, Mark, Store, Tip};
use counterfoil_service::store_status;
use counterfoil_tlog::{GoalKey, Hash, Head, Note, Signature, SignedCheckpoint, SignerKey, VerifierKey};
use counterfoil_witness_proto::{
    MAX_HEAD_LEAVES, MAX_PUSH_HEADS, MAX_PUSH_LEAVES, Position, PushRequest, push_response,
};
use lru::LruCache;
use tonic::Status;

use crate::witness::{NANOS_IN_A_SECOND, authenticate, now};

/// About 50 MB.
const CACHED_TIPS: usize = 1 << 17;

pub struct Ledger {
    pub origin: String,
    pub store: Store,
    keys: Vec<VerifierKey>,
    /// `None` unless it is known to match the disk.
    writer: Mutex<Option<Writer>>,
}

pub struct Writer {
    edge: Edge,
    tips: LruCache<GoalKey, Tip>,
}

/// A push that the ledger has signed and that is within the limits.
struct Push {
    old_size: u64,
    growths: Vec<(Head, Vec<Hash>)>,
    /// With the ledger's signatures only.
    checkpoint: SignedCheckpoint,
}

enum Failure {
    Store(Error),
    /// The ledger signed something that is no growth of what it signed before.
    Dishonest(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl Ledger {
    pub fn open(path: &Path, origin: &str, keys: Vec<VerifierKey>) -> Result<Self, Error> {
        let store = Store::open(path)?;
        let writer = Mutex::new(Some(store.with(Writer::load)?));
        Ok(Self { origin: origin.to_owned(), store, keys, writer })
    }

    /// Keeps pushes out while the guard lives.
    pub fn pause(&self) -> MutexGuard<'_, Option<Writer>> {
        // A push takes the writer out while it works, so a panic leaves nothing half changed.
        self.writer.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn push(
        &self,
        request: &PushRequest,
        checkpoint: &SignedCheckpoint,
        key: &SignerKey,
    ) -> Result<push_response::Result, Status> {
        let push = self.admit(request, checkpoint)?;
        let mut slot = self.pause();
        let mut writer = match slot.take() {
            Some(writer) => writer,
            None => self.store.recover().and_then(|()| self.store.with(Writer::load)).map_err(store_status)?,
        };
        let result = if push.old_size == writer.edge.mark().size {
            self.store.with(|forest| writer.apply(forest, &push)).map_err(|failure| match failure {
                Failure::Store(error) => store_status(error),
                Failure::Dishonest(why) => {
                    tracing::error!("refused a push that {} signed: {why}", self.origin);
                    Status::failed_precondition(why)
                }
            })?;
            push_response::Result::Cosignature(self.cosignature(writer.edge.mark(), key).to_string())
        } else {
            let mark = writer.edge.mark();
            let checkpoint = self.signed(mark).map_err(store_status)?.map(|signed| signed.to_string());
            push_response::Result::Conflict(Position { size: mark.size, checkpoint: checkpoint.unwrap_or_default() })
        };
        *slot = Some(writer);
        Ok(result)
    }

    /// Checks all that can be checked without the store.
    fn admit(&self, request: &PushRequest, checkpoint: &SignedCheckpoint) -> Result<Push, Status> {
        let malformed = |why: counterfoil_tlog::Error| Status::invalid_argument(why.to_string());
        let claim = checkpoint.claim();
        let checkpoint = checkpoint.with_only(authenticate(checkpoint.note(), &self.keys)?);
        let signatures = Signature::parse_lines(&request.signature).map_err(malformed)?;
        authenticate(&Note { text: request.statement(claim), signatures }, &self.keys)?;

        let growth = |growth: &counterfoil_witness_proto::Growth| {
            Ok((Head::decode(&growth.head)?, Hash::split(&growth.leaves)?))
        };
        let growths: Vec<_> = request.growths.iter().map(growth).collect::<Result<_, _>>().map_err(malformed)?;
        let counts = || growths.iter().map(|(_, leaves)| leaves.len());
        if growths.len() > MAX_PUSH_HEADS
            || counts().sum::<usize>() > MAX_PUSH_LEAVES
            || counts().any(|n| n > MAX_HEAD_LEAVES)
        {
            return Err(Status::invalid_argument(format!(
                "a push holds at most {MAX_PUSH_HEADS} heads and {MAX_PUSH_LEAVES} leaves, and {MAX_HEAD_LEAVES} leaves a head"
            )));
        }
        if request.old_size.checked_add(growths.len() as u64) != Some(claim.size) {
            return Err(Status::invalid_argument("the heads do not lead from old_size to the checkpoint's size"));
        }
        if checkpoint.note().text != claim.to_string() {
            return Err(Status::invalid_argument("a ledger's checkpoint has no extension lines"));
        }
        Ok(Push { old_size: request.old_size, growths, checkpoint })
    }

    /// The checkpoint at `mark` with the ledger's signatures, unless the ledger has never pushed.
    pub fn signed(&self, mark: &Mark) -> Result<Option<SignedCheckpoint>, Error> {
        let signatures = Signature::parse_lines(&String::from_utf8_lossy(&mark.attachment))?;
        Ok((!signatures.is_empty()).then(|| mark.checkpoint(&self.origin).with(signatures)))
    }

    /// The cosignature of `mark`, which bears the time at which the mark was stored.
    pub fn cosignature(&self, mark: &Mark, key: &SignerKey) -> Signature {
        key.cosign(&mark.checkpoint(&self.origin).to_string(), mark.time / NANOS_IN_A_SECOND)
    }
}

impl Writer {
    fn load(forest: &Forest) -> Result<Self, Error> {
        Ok(Self { edge: Edge::load(forest)?, tips: LruCache::unbounded() })
    }

    /// After an error the writer may be ahead of the disk, and must be dropped.
    fn apply(&mut self, forest: &Forest, push: &Push) -> Result<(), Failure> {
        let mut log = self.edge.log().clone();
        push.growths.iter().for_each(|(head, _)| log.push(head.leaf(), |_, _| ()));
        if log.root() != push.checkpoint.claim().root {
            return Err(Failure::Dishonest(format!(
                "its root log does not continue the one of size {}",
                push.old_size
            )));
        }
        if push.growths.is_empty() && !self.edge.mark().attachment.is_empty() {
            return Ok(());
        }

        let (mut growth, time) = (Growth::new(forest, &self.edge), now());
        for (head, leaves) in &push.growths {
            let tip = self.tips.try_get_or_insert_mut(head.goal, || {
                Ok::<_, Error>(Tip::load(forest, head.goal)?.unwrap_or_else(|| growth.plant(head.goal, &[], time)))
            })?;
            let (goal, had, claimed) = (head.goal, tip.size(), head.size);
            if claimed <= had {
                return Err(Failure::Dishonest(format!(
                    "goal {goal} had {had} events, and a new head gives it {claimed}"
                )));
            }
            if leaves.is_empty() || growth.grow(tip, leaves, &[]) != *head {
                return Err(Failure::Dishonest(format!(
                    "the {had} events that goal {goal} had and the {} pushed do not make its head of size {claimed}",
                    leaves.len()
                )));
            }
        }
        let signatures: String = push.checkpoint.note().signatures.iter().map(Signature::to_string).collect();
        growth.mark(time, signatures.into_bytes());
        // A crash before this returns loses a push that was never cosigned. A crash after it loses only the answer,
        // which the ledger gets by asking again.
        self.edge = growth.commit()?;
        while self.tips.len() > CACHED_TIPS {
            self.tips.pop_lru();
        }
        Ok(())
    }
}
