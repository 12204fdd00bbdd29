//! What the witness can say about a ledger from its own store, with the ledger switched off.

use std::ops::Range;

use counterfoil_forest::{Error, Forest, Goal, Listing, Tree, TreeHead};
use counterfoil_service::Key;
use counterfoil_tlog::{EventProof, GoalKey, Hash, Head, SignedCheckpoint};

use crate::{
    clock::{Clock, NANOS_IN_A_SECOND},
    ledger::Ledger,
};

/// Which of the cosigned checkpoints a proof should lead to.
#[derive(Clone, Copy)]
pub enum Under {
    /// The earliest that covers the event and has at least this size.
    EarliestFrom(u64),
    /// The one of this size.
    Exactly(u64),
}

/// A goal in a listing.
pub struct Listed {
    pub goal: Goal,
    pub size: u64,
    /// The indexes of the events that it gained in the period, if the listing has one.
    pub gained: Option<Range<u64>>,
}

impl Ledger {
    /// The latest cosigned checkpoint.
    pub fn checkpoint(&self, key: &Key) -> Result<SignedCheckpoint, Error> {
        self.cosigned(&self.store.with(Forest::last_tree_head)?, key)
    }

    /// The largest tree seen for `goal`, cosigned now.
    pub fn goal_checkpoint(&self, goal: GoalKey, key: &Key) -> Result<SignedCheckpoint, Error> {
        // With a push under way, a larger tree could get a cosignature that is older than this one.
        let paused = self.pause();
        // So could one whose write failed, and landed after all.
        if self.store.has_failed() {
            return Err(Error::Recovering);
        }
        let (size, root, time) = self.store.with(|forest| {
            // No earlier than the last checkpoint, unless that was dated by a wrong clock.
            let (now, last) = (self.clock.now(), forest.last_tree_head()?.time);
            let time = if self.clock.is_in_the_future(last) { now } else { now.max(last) };
            let Some(tree_id) = forest.tree_id(goal)? else { return Ok::<_, Error>((0, Hash::empty_root(), time)) };
            let mut tree = forest.tree(tree_id);
            let size = tree.size()?;
            Ok((size, tree.root(size)?, time))
        })?;
        drop(paused);
        let checkpoint = Head { goal, size, root }.goal_checkpoint(&self.origin);
        let cosignature = key.sign(&checkpoint.to_string(), time / NANOS_IN_A_SECOND)?;
        Ok(checkpoint.with(vec![cosignature]))
    }

    pub fn prove(&self, goal: GoalKey, index: u64, under: Under, key: &Key) -> Result<EventProof, Error> {
        self.store.with(|forest| {
            let goal = known(forest, goal)?;
            let covered = forest.covered_from(&goal, index)?;
            let tree_head = match under {
                Under::EarliestFrom(size) => well_dated(forest, &self.clock, size.max(covered))?,
                Under::Exactly(size) => forest.tree_head_at_or_after(size)?.filter(|tree_head| tree_head.size == size),
            };
            let tree_head =
                tree_head.ok_or_else(|| Error::OutOfRange("this witness has cosigned no such checkpoint".into()))?;
            forest.prove_event(&goal, index, self.cosigned(&tree_head, key)?)
        })
    }

    /// Runs `read` on the tree of `goal`, or on the root log.
    pub fn with_tree<T>(
        &self,
        goal: Option<GoalKey>,
        read: impl FnOnce(&mut Tree<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.store.with(|forest| match goal {
            Some(goal) => read(&mut forest.tree(known(forest, goal)?.tree_id)),
            None => read(&mut forest.log()),
        })
    }

    /// A page of goals, and the next page's token.
    ///
    /// With a `period`, the goals that gained no events in it are left out. No others take their place, so that the work
    /// for one page is bounded, and a page may be empty without being the last.
    pub fn goals(&self, listing: &Listing<'_>, period: Option<Range<u64>>) -> Result<(Vec<Listed>, String), Error> {
        self.store.with(|forest| {
            let log_size = |time| log_size_before(forest, &self.clock, time);
            let log_sizes = match period {
                Some(period) => Some(log_size(period.start)?..log_size(period.end)?),
                None => None,
            };
            let (goals, token) = forest.list(listing)?;
            let mut listed = Vec::new();
            for goal in goals {
                let mut tree = forest.tree(goal.tree_id);
                let gained = match &log_sizes {
                    Some(sizes) => Some(tree.size_at(sizes.start)?..tree.size_at(sizes.end)?),
                    None => None,
                };
                if !gained.as_ref().is_some_and(Range::is_empty) {
                    listed.push(Listed { size: tree.size()?, goal, gained });
                }
            }
            Ok((listed, token))
        })
    }

    fn cosigned(&self, tree_head: &TreeHead, key: &Key) -> Result<SignedCheckpoint, Error> {
        let mut signed =
            self.signed(tree_head)?.ok_or_else(|| Error::OutOfRange("this ledger has pushed nothing yet".into()))?;
        signed.add([self.cosignature(tree_head, key)?]);
        Ok(signed)
    }
}

/// The first tree head of at least `size`. If a wrong clock has dated that in the future, it is one soon after the clock was put right.
fn well_dated(forest: &Forest, clock: &Clock, size: u64) -> Result<Option<TreeHead>, Error> {
    let Some(mut tree_head) = forest.tree_head_at_or_after(size)? else { return Ok(None) };
    let mut step = 1;
    while clock.is_in_the_future(tree_head.time) {
        match forest.tree_head_at_or_after(tree_head.size + step)? {
            Some(later) => (tree_head, step) = (later, 2 * step),
            None => return forest.last_tree_head().map(Some),
        }
    }
    Ok(Some(tree_head))
}

/// The number of heads that the witness got before `time`.
///
/// The search probes the same sizes however long the root log has become. So a period starts where the previous one
/// ended even among dates that a wrong clock has put out of order.
fn log_size_before(forest: &Forest, clock: &Clock, time: u64) -> Result<u64, Error> {
    let mut size = 0;
    for bit in (0..u64::BITS).rev() {
        let probe = size | (1 << bit);
        if well_dated(forest, clock, probe)?.is_some_and(|tree_head| tree_head.time < time) {
            size = probe;
        }
    }
    Ok(size)
}

fn known(forest: &Forest, goal: GoalKey) -> Result<Goal, Error> {
    forest.goal(goal)?.ok_or_else(|| Error::OutOfRange("this witness has not seen that goal; `counterfoil goals` lists them, and `status` says if the witness is behind".into()))
}
