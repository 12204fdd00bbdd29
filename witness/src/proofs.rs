//! What the witness can say about a ledger from its own store, with the ledger switched off.

use counterfoil_forest::{Error, Forest, Goal, Listing, Mark, Tree};
use counterfoil_tlog::{EventProof, GoalKey, Hash, Head, SignedCheckpoint, SignerKey};

use crate::{
    ledger::Ledger,
    signing::{NANOS_IN_A_SECOND, now},
};

/// Which of the cosigned checkpoints a proof should lead to.
#[derive(Clone, Copy)]
pub enum Under {
    /// The earliest that covers the event and has at least this size.
    EarliestFrom(u64),
    /// The one of this size.
    Exactly(u64),
}

impl Ledger {
    /// The latest cosigned checkpoint.
    pub fn checkpoint(&self, key: &SignerKey) -> Result<SignedCheckpoint, Error> {
        self.cosigned(&self.store.with(Forest::last_mark)?, key)
    }

    /// The largest tree seen for `goal`, cosigned now.
    pub fn goal_checkpoint(&self, goal: GoalKey, key: &SignerKey) -> Result<SignedCheckpoint, Error> {
        // With a push under way, a larger tree could get a cosignature that is older than this one.
        let paused = self.pause();
        // So could one whose write failed, and landed after all.
        if self.store.has_failed() {
            return Err(Error::Recovering);
        }
        let (size, root, time) = self.store.with(|forest| {
            let time = now().max(forest.last_mark()?.time);
            let Some(birth) = forest.birth(goal)? else { return Ok::<_, Error>((0, Hash::empty_root(), time)) };
            let mut tree = forest.tree(birth);
            let size = tree.size()?;
            Ok((size, tree.root(size)?, time))
        })?;
        drop(paused);
        let checkpoint = Head { goal, size, root }.goal_checkpoint(&self.origin);
        let cosignature = key.cosign(&checkpoint.to_string(), time / NANOS_IN_A_SECOND);
        Ok(checkpoint.with(vec![cosignature]))
    }

    pub fn prove(&self, goal: GoalKey, index: u64, under: Under, key: &SignerKey) -> Result<EventProof, Error> {
        self.store.with(|forest| {
            let goal = known(forest, goal)?;
            let covered = forest.covered_from(&goal, index)?;
            let mark = match under {
                Under::EarliestFrom(size) => forest.mark_at_or_after(size.max(covered))?,
                Under::Exactly(size) => forest.mark_at_or_after(size)?.filter(|mark| mark.size == size),
            };
            let mark = mark.ok_or_else(|| Error::OutOfRange("this witness has cosigned no such checkpoint".into()))?;
            forest.prove_event(&goal, index, self.cosigned(&mark, key)?)
        })
    }

    /// Runs `read` on the tree of `goal`, or on the root log.
    pub fn with_tree<T>(
        &self,
        goal: Option<GoalKey>,
        read: impl FnOnce(&mut Tree<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.store.with(|forest| match goal {
            Some(goal) => read(&mut forest.tree(known(forest, goal)?.birth)),
            None => read(&mut forest.log()),
        })
    }

    /// A page of goals, each with its size, and the next page's token.
    pub fn goals(&self, listing: &Listing<'_>) -> Result<(Vec<(Goal, u64)>, String), Error> {
        self.store.with(|forest| {
            let (goals, token) = forest.list(listing)?;
            let sized = goals.into_iter().map(|goal| forest.tree(goal.birth).size().map(|size| (goal, size)));
            Ok((sized.collect::<Result<_, _>>()?, token))
        })
    }

    fn cosigned(&self, mark: &Mark, key: &SignerKey) -> Result<SignedCheckpoint, Error> {
        let mut signed =
            self.signed(mark)?.ok_or_else(|| Error::OutOfRange("this ledger has pushed nothing yet".into()))?;
        signed.add([self.cosignature(mark, key)]);
        Ok(signed)
    }
}

fn known(forest: &Forest, goal: GoalKey) -> Result<Goal, Error> {
    forest.goal(goal)?.ok_or_else(|| Error::OutOfRange("this witness has not seen that goal; `counterfoil goals` lists them, and `status` says if the witness is behind".into()))
}
