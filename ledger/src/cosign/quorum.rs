//! Keeping cosignatures, and deciding which checkpoint each witness is sent next.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use bytes::Buf;
use counterfoil_forest::{Error, Forest, Mark, Table};
use counterfoil_tlog::{Policy, Signature, SignedCheckpoint};
use tokio::sync::watch;

use super::standing::Standing;
use crate::{Ledger, ledger::Point};

/// A checkpoint's size, to the signature lines of all witnesses that cosigned it.
const COSIGNATURES: Table = Table::small(b'C');
/// How many checkpoints are searched for one with a quorum. After a change of policy none of the old ones may have it.
const SEARCH: usize = 256;

pub(crate) struct Quorum {
    pub policy: Policy,
    /// The size that every witness must cosign before it goes further. Witnesses work at different speeds and skip
    /// checkpoints, so without one they might never sign the same. It moves on when it has its quorum.
    rally: AtomicU64,
    merging: Mutex<()>,
    /// One for each witness of the policy.
    pub(super) standings: watch::Sender<Vec<Standing>>,
}

impl Quorum {
    pub fn new(policy: Policy) -> Self {
        let standings = watch::Sender::new(policy.witnesses().iter().map(Standing::new).collect());
        Self { policy, rally: AtomicU64::new(0), merging: Mutex::new(()), standings }
    }

    pub fn needs_nobody(&self) -> bool {
        self.policy.is_met(|_| false)
    }

    fn is_met_by(&self, signed: &SignedCheckpoint) -> bool {
        self.policy.is_met(|witness| matches!(self.policy.witnesses()[witness].key.check(signed.note()), Ok(Some(_))))
    }
}

impl Ledger {
    /// The size to take a witness to, which has cosigned `at`.
    pub(super) fn next_target(&self, at: u64) -> u64 {
        // While this is borrowed nothing is published, so no witness is on its way to a size above a new rally.
        let progress = self.progress.borrow();
        let move_on = |rally| (rally <= progress.witnessed.size).then_some(progress.published.size);
        let rally = self
            .quorum
            .rally
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, move_on)
            .map_or_else(|kept| kept, |_| progress.published.size);
        if at < rally { rally } else { progress.published.size }
    }

    /// Stores a cosignature of `mark` that has been checked.
    pub(super) fn keep(&self, forest: &Forest, mark: &Mark, cosignature: Signature) -> Result<(), Error> {
        let _merging = self.quorum.merging.lock().unwrap_or_else(PoisonError::into_inner);
        let mut signed = self.cosignatures(forest, mark)?;
        signed.add([cosignature]);
        let lines: String = signed.note().signatures.iter().map(Signature::to_string).collect();
        let mut batch = forest.batch();
        batch.put(COSIGNATURES, &mark.size.to_be_bytes(), lines.as_bytes());
        forest.write(batch)?;
        if mark.size > self.progress().witnessed.size && self.quorum.is_met_by(&signed) {
            self.progress.send_modify(|progress| progress.witnessed = Point::of(mark));
        }
        Ok(())
    }

    /// The checkpoint at `mark`, signed by the ledger alone. Ed25519 is deterministic, so this need not be stored.
    pub(crate) fn sign(&self, mark: &Mark) -> SignedCheckpoint {
        mark.checkpoint(&self.origin).sign(&self.keys)
    }

    /// The checkpoint at `mark`, with the ledger's signature and every cosignature.
    pub(crate) fn cosigned(&self, forest: &Forest, mark: &Mark) -> Result<SignedCheckpoint, Error> {
        let mut signed = self.sign(mark);
        signed.add(self.cosignatures(forest, mark)?.note().signatures.clone());
        Ok(signed)
    }

    /// The earliest checkpoint of at least `size` that has a quorum. `witnessed` is one, which is used if that is far.
    pub(crate) fn first_witnessed(
        &self,
        forest: &Forest,
        size: u64,
        witnessed: Point,
    ) -> Result<SignedCheckpoint, Error> {
        let (mut cursor, mut from) = (forest.cursor(COSIGNATURES), size);
        for _ in 0..SEARCH {
            let next = if self.quorum.needs_nobody() {
                forest.mark_at_or_after(from)?.map(|mark| mark.size)
            } else {
                cursor.at_or_after(&from.to_be_bytes())?.map(|(mut key, _)| key.try_get_u64()).transpose()?
            };
            let Some(next) = next else { break };
            let signed = self.cosigned(forest, &forest.mark_at_or_before(next)?)?;
            if self.quorum.is_met_by(&signed) {
                return Ok(signed);
            }
            from = next + 1;
        }
        self.cosigned(forest, &forest.mark_at_or_before(witnessed.size)?)
    }

    /// The latest checkpoint that has a quorum.
    pub(crate) fn last_witnessed(&self, forest: &Forest) -> Result<Point, Error> {
        let mut cursor = forest.cursor(COSIGNATURES);
        let mut row = cursor.at_or_before(&[u8::MAX; 8])?;
        for _ in 0..SEARCH {
            let Some((mut key, _)) = row else { break };
            let mark = forest.mark_at_or_before(key.try_get_u64()?)?;
            if self.quorum.is_met_by(&self.cosignatures(forest, &mark)?) {
                return Ok(Point::of(&mark));
            }
            row = cursor.back()?;
        }
        Ok(Point::default())
    }

    fn cosignatures(&self, forest: &Forest, mark: &Mark) -> Result<SignedCheckpoint, Error> {
        let lines = forest.get(COSIGNATURES, &mark.size.to_be_bytes())?.unwrap_or_default();
        Ok(mark.checkpoint(&self.origin).with(Signature::parse_lines(&String::from_utf8_lossy(&lines))?))
    }
}
