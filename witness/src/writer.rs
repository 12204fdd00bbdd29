//! Checking that a push only makes things grow, and storing it.

use counterfoil_forest::{Edge, Error, Forest, Growth, Tip, is_far_ahead};
use counterfoil_tlog::{Checkpoint, GoalKey, Signature};
use lru::LruCache;

use crate::push::Push;

/// About 50 MB.
const CACHED_TIPS: usize = 1 << 17;
/// A goal is quiet, and its tip is dropped, once others have had so many leaves since its last.
const QUIET_LEAVES: u64 = 1_000_000;

pub struct Writer {
    pub edge: Edge,
    /// Each with the number of leaves that all goals had when it last grew.
    tips: LruCache<GoalKey, (Tip, u64)>,
}

/// What is wrong with a push.
#[derive(Clone, Copy)]
pub enum Offence {
    /// Its heads, after those that are stored, do not make its checkpoint.
    Fork,
    /// They do, but not the checkpoint that this witness cosigned before it was restored.
    ForkOfForgotten,
    /// The head at this position in the push is no growth of its goal.
    Goal(usize),
}

impl Writer {
    pub fn load(forest: &Forest) -> Result<Self, Error> {
        Ok(Self { edge: Edge::load(forest)?, tips: LruCache::unbounded() })
    }

    /// Stores `push` as of `time`. It starts at the present size and must agree with `forgotten` if it gets that far.
    /// After an error or an offence the writer may be ahead of the disk, and must be dropped.
    pub fn apply(
        &mut self,
        forest: &Forest,
        push: &Push<'_>,
        time: u64,
        forgotten: Option<&Checkpoint>,
    ) -> Result<Option<Offence>, Error> {
        let claim = push.checkpoint.claim();
        if forgotten.is_some_and(|signed| self.contradicts(push, signed)) {
            return Ok(Some(self.unless_fork(push, Offence::ForkOfForgotten)));
        }
        // A checkpoint that is pushed again keeps its date, unless that was wrong.
        let is_misdated = is_far_ahead(self.edge.tree_head().time, time);
        if push.growths.is_empty() && !self.edge.tree_head().attachment.is_empty() && !is_misdated {
            return Ok((self.edge.tree_head().root != claim.root).then_some(Offence::Fork));
        }

        let mut growth = Growth::new(forest, &self.edge).unlisted();
        for (at, (head, leaves)) in push.growths.iter().enumerate() {
            let (tip, used) = self.tips.try_get_or_insert_mut(head.goal, || {
                let tip = Tip::load(forest, head.goal)?.map_or_else(|| growth.create_tree(head.goal, &[], time), Ok);
                tip.map(|tip| (tip, 0))
            })?;
            *used = self.edge.tree_head().leaves;
            if leaves.is_empty() || growth.integrate(tip, leaves, &[]) != *head {
                return Ok(Some(self.unless_fork(push, Offence::Goal(at))));
            }
        }
        let signatures: String = push.checkpoint.note().signatures.iter().map(Signature::to_string).collect();
        if growth.add_tree_head(time, signatures.into_bytes()).root != claim.root {
            return Ok(Some(Offence::Fork));
        }
        // A crash before this returns loses a push that was never cosigned. A crash after it loses only the answer,
        // which the ledger gets by asking again.
        self.edge = growth.commit()?;
        let is_quiet = |used: u64| used + QUIET_LEAVES < self.edge.tree_head().leaves;
        while self.tips.len() > CACHED_TIPS || self.tips.peek_lru().is_some_and(|(_, (_, used))| is_quiet(*used)) {
            self.tips.pop_lru();
        }
        Ok(None)
    }

    /// Whether the heads of `push` reach the size of `checkpoint` with another root.
    fn contradicts(&self, push: &Push<'_>, checkpoint: &Checkpoint) -> bool {
        let mut log = self.edge.log().clone();
        let growths = checkpoint.size.checked_sub(log.size()).and_then(|count| push.growths.get(..count as usize));
        growths.is_some_and(|growths| {
            growths.iter().for_each(|(head, _)| log.push(head.leaf(), |_, _| ()));
            log.root() != checkpoint.root
        })
    }

    /// Heads that do not make their checkpoint cannot be proven to be in it, so that is the offence to name.
    fn unless_fork(&self, push: &Push<'_>, offence: Offence) -> Offence {
        if self.contradicts(push, push.checkpoint.claim()) { Offence::Fork } else { offence }
    }
}
