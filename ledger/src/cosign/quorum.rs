//! Keeping cosignatures, and deciding which checkpoint each witness is sent next.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use bytes::Buf;
use counterfoil_forest::{Error, Forest, Mark};
use counterfoil_tlog::{Hash, Policy, Signature, SignedCheckpoint};
use tokio::sync::watch;

use super::standing::Standing;
use crate::{
    Ledger,
    progress::Point,
    store::rows::{COSIGNATURES, WITNESSED},
};

const ANY_ERA: Hash = Hash([0; 32]);

fn witnessed_key(era: Hash, size: u64) -> Vec<u8> {
    [&era.0[..8], &size.to_be_bytes()].concat()
}

/// The size in a row of [`WITNESSED`], if it is one of `era`.
fn witnessed_size(era: Hash, row: Option<(&[u8], &[u8])>) -> Option<u64> {
    row?.0.strip_prefix(&era.0[..8])?.try_get_u64().ok()
}

pub(crate) struct Quorum {
    pub policy: Policy,
    era: Hash,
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
        let keys: Vec<&[u8]> = policy.witnesses().iter().map(|witness| &witness.key.public_key()[..]).collect();
        Self { era: Hash::of(&keys), policy, rally: AtomicU64::new(0), merging: Mutex::new(()), standings }
    }

    /// Forgets how the witnesses stood.
    pub(super) fn reset(&self) {
        self.standings.send_replace(self.policy.witnesses().iter().map(Standing::new).collect());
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

    /// Stores a cosignature of `mark` that has been checked. A witness's first of a term goes to the bucket even if it is
    /// known, since the last term may have ended before it got there.
    pub(super) fn keep(
        &self,
        forest: &Forest,
        mark: &Mark,
        cosignature: Signature,
        is_first: bool,
    ) -> Result<(), Error> {
        let _merging = self.quorum.merging.lock().unwrap_or_else(PoisonError::into_inner);
        let mut signed = self.cosignatures(forest, mark)?;
        let earlier = signed.note().signatures.len();
        signed.add([cosignature]);
        let lines: String = signed.note().signatures.iter().map(Signature::to_string).collect();
        let mut batch = forest.batch();
        batch.transcribe();
        batch.put(COSIGNATURES, &mark.size.to_be_bytes(), lines.as_bytes());
        let has_quorum = self.quorum.is_met_by(&signed);
        if has_quorum {
            [ANY_ERA, self.quorum.era]
                .iter()
                .for_each(|era| batch.put(WITNESSED, &witnessed_key(*era, mark.size), &[]));
        }
        let (transcript, is_further) =
            (batch.take_transcript(), has_quorum && mark.size > self.progress().witnessed.size);
        forest.write(batch)?;
        if let Some(bucket) =
            self.bucket.as_ref().filter(|_| is_first || is_further || signed.note().signatures.len() > earlier)
        {
            bucket.relay(&transcript);
        }
        if is_further {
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

    /// The earliest checkpoint of at least `size` that has a quorum. `witnessed` is the latest.
    pub(crate) fn first_witnessed(
        &self,
        forest: &Forest,
        size: u64,
        witnessed: Point,
    ) -> Result<SignedCheckpoint, Error> {
        let mut cursor = forest.cursor(WITNESSED);
        let mut after = |era| Ok::<_, Error>(witnessed_size(era, cursor.at_or_after(&witnessed_key(era, size))?));
        for candidate in
            [forest.mark_at_or_after(size)?.map(|mark| mark.size), after(ANY_ERA)?, after(self.quorum.era)?]
                .into_iter()
                .flatten()
        {
            let signed = self.cosigned(forest, &forest.mark_at_or_before(candidate)?)?;
            if self.quorum.is_met_by(&signed) {
                return Ok(signed);
            }
        }
        self.cosigned(forest, &forest.mark_at_or_before(witnessed.size)?)
    }

    /// The latest checkpoint that has a quorum. After a change of policy there may be none until the witnesses answer.
    pub(crate) fn last_witnessed(&self, forest: &Forest) -> Result<Point, Error> {
        let mut cursor = forest.cursor(WITNESSED);
        for era in [ANY_ERA, self.quorum.era] {
            let size = witnessed_size(era, cursor.at_or_before(&witnessed_key(era, u64::MAX))?);
            let mark = forest.mark_at_or_before(size.unwrap_or(0))?;
            if self.quorum.is_met_by(&self.cosignatures(forest, &mark)?) {
                return Ok(Point::of(&mark));
            }
        }
        Ok(Point::default())
    }

    fn cosignatures(&self, forest: &Forest, mark: &Mark) -> Result<SignedCheckpoint, Error> {
        let lines = forest.get(COSIGNATURES, &mark.size.to_be_bytes())?.unwrap_or_default();
        Ok(mark.checkpoint(&self.origin).with(Signature::parse_lines(&String::from_utf8_lossy(&lines))?))
    }
}
