//! Signing checkpoints, and the cosignatures that are stored with them.

use std::sync::Arc;

use bytes::Buf;
use counterfoil_forest::{Error, Forest, TreeHead};
use counterfoil_service::Signer;
use counterfoil_tlog::{Hash, Policy, Signature, SignedCheckpoint};

use super::disk::rows::{COSIGNATURES, Changes, WITNESSED};
use crate::clock::Clock;

const ANY_ERA: Hash = Hash([0; 32]);

/// A size of the root log that has a checkpoint, and the last commit that lies wholly under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Point {
    pub size: u64,
    pub commit: u64,
}

impl Point {
    /// A tree head's attachment is its commit's number.
    pub fn of(tree_head: &TreeHead) -> Self {
        Self { size: tree_head.size, commit: tree_head.attachment.as_slice().try_get_u64().unwrap_or(0) }
    }
}

fn witnessed_key(era: Hash, size: u64) -> Vec<u8> {
    [&era.0[..8], &size.to_be_bytes()].concat()
}

/// The size in a row of [`WITNESSED`], if it is one of `era`.
fn witnessed_size(era: Hash, row: Option<(&[u8], &[u8])>) -> Option<u64> {
    row?.0.strip_prefix(&era.0[..8])?.try_get_u64().ok()
}

fn signatures(row: &[u8]) -> Result<Vec<Signature>, Error> {
    Ok(Signature::parse_lines(&String::from_utf8_lossy(row))?)
}

/// The earliest time in a row of [`COSIGNATURES`], in seconds.
fn earliest(row: Option<(&[u8], &[u8])>) -> Result<Option<u64>, Error> {
    let all = signatures(row.unwrap_or_default().1)?;
    Ok(all.iter().filter_map(Signature::as_cosignature).map(|(_, time)| time).min())
}

pub(crate) struct Checkpoints {
    pub origin: String,
    /// Makes every signature of the ledger.
    pub signer: Signer,
    pub policy: Policy,
    /// Names the policy's set of witnesses.
    era: Hash,
    clock: Arc<Clock>,
}

impl Checkpoints {
    pub fn new(origin: String, signer: Signer, policy: Policy, clock: Arc<Clock>) -> Self {
        let witnesses: Vec<&[u8]> = policy.witnesses().iter().map(|witness| &witness.key.public_key()[..]).collect();
        Self { origin, signer, era: Hash::of(&witnesses), policy, clock }
    }

    pub fn needs_nobody(&self) -> bool {
        self.policy.is_met(|_| false)
    }

    fn has_quorum(&self, signed: &SignedCheckpoint) -> bool {
        self.policy.is_met(|witness| matches!(self.policy.witnesses()[witness].key.check(signed.note()), Ok(Some(_))))
    }

    /// Adds `new` cosignatures of the checkpoint of `size`, which have been checked, to `changes`. Returns that checkpoint if
    /// it then has a quorum.
    pub fn stage(
        &self,
        forest: &Forest,
        changes: &mut Changes,
        size: u64,
        new: &[Signature],
    ) -> Result<Option<Point>, Error> {
        let tree_head = forest.tree_head_at_or_before(size)?;
        let mut signed = self.cosignatures(forest, &tree_head)?;
        let earlier = signed.note().signatures.len();
        signed.add(new.iter().cloned());
        if signed.note().signatures.len() > earlier {
            let lines: String = signed.note().signatures.iter().map(Signature::to_string).collect();
            changes.put(COSIGNATURES, size.to_be_bytes(), lines);
        }
        if !self.has_quorum(&signed) {
            return Ok(None);
        }
        if forest.get(WITNESSED, &witnessed_key(self.era, size))?.is_none() {
            [ANY_ERA, self.era].into_iter().for_each(|era| changes.put(WITNESSED, witnessed_key(era, size), []));
        }
        Ok(Some(Point::of(&tree_head)))
    }

    /// The checkpoint at `tree_head`, signed by the ledger alone. That signature is not stored, but made when it is needed.
    pub fn sign(&self, tree_head: &TreeHead) -> Result<SignedCheckpoint, Error> {
        let checkpoint = tree_head.checkpoint(&self.origin);
        let note = self.signer.sign(checkpoint.to_string())?;
        Ok(checkpoint.with(note.signatures))
    }

    /// The checkpoint at `tree_head`, with the ledger's signature and every cosignature.
    pub fn cosigned(&self, forest: &Forest, tree_head: &TreeHead) -> Result<SignedCheckpoint, Error> {
        let mut signed = self.sign(tree_head)?;
        signed.add(self.cosignatures(forest, tree_head)?.note().signatures.clone());
        Ok(signed)
    }

    /// The earliest checkpoint of at least `size` that has a quorum. `witnessed` is the latest.
    pub fn first_witnessed(&self, forest: &Forest, size: u64, witnessed: Point) -> Result<SignedCheckpoint, Error> {
        let mut cursor = forest.cursor(WITNESSED);
        let mut after = |era| Ok::<_, Error>(witnessed_size(era, cursor.at_or_after(&witnessed_key(era, size))?));
        let candidates =
            [forest.tree_head_at_or_after(size)?.map(|tree_head| tree_head.size), after(ANY_ERA)?, after(self.era)?];
        for candidate in candidates.into_iter().flatten() {
            let tree_head = forest.tree_head_at_or_before(candidate)?;
            if self.has_quorum(&self.cosignatures(forest, &tree_head)?) {
                return self.cosigned(forest, &tree_head);
            }
        }
        self.cosigned(forest, &forest.tree_head_at_or_before(witnessed.size)?)
    }

    /// The latest checkpoint that has a quorum. After a change of policy there may be none until the witnesses answer.
    pub fn last_witnessed(&self, forest: &Forest) -> Result<Point, Error> {
        let mut cursor = forest.cursor(WITNESSED);
        for era in [ANY_ERA, self.era] {
            let size = witnessed_size(era, cursor.at_or_before(&witnessed_key(era, u64::MAX))?);
            let tree_head = forest.tree_head_at_or_before(size.unwrap_or(0))?;
            if self.has_quorum(&self.cosignatures(forest, &tree_head)?) {
                return Ok(Point::of(&tree_head));
            }
        }
        Ok(Point::default())
    }

    /// When any witness first cosigned a root log of at least `size`, in seconds.
    pub fn first_cosigned(forest: &Forest, size: u64) -> Result<Option<u64>, Error> {
        earliest(forest.cursor(COSIGNATURES).at_or_after(&size.to_be_bytes())?)
    }

    /// The same for the largest that any has cosigned.
    pub fn last_cosigned(forest: &Forest) -> Result<Option<u64>, Error> {
        earliest(forest.cursor(COSIGNATURES).at_or_before(&u64::MAX.to_be_bytes())?)
    }

    /// Without those from the future, which were accepted while the ledger's clock was as wrong as the witness's.
    pub fn cosignatures(&self, forest: &Forest, tree_head: &TreeHead) -> Result<SignedCheckpoint, Error> {
        let mut all = signatures(&forest.get(COSIGNATURES, &tree_head.size.to_be_bytes())?.unwrap_or_default())?;
        let now = self.clock.seconds();
        all.retain(|signature| !signature.is_from_the_future(now));
        Ok(tree_head.checkpoint(&self.origin).with(all))
    }
}
