//! What a file that was put back from a backup has brought back, although it was erased or retired since.
//!
//! The patrol finds it, and has it removed again. With a bucket nobody puts files back, since the ledger mends them.

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Erased;
use counterfoil_tlog::GoalKey;

use super::{Storage, retirement};

#[derive(Clone)]
pub(crate) enum Revived {
    /// Some of what the event at `by` has erased.
    Content { goal: GoalKey, by: u32, erased: Erased },
    /// A retired goal.
    Goal { tree_id: u64, pack: u64 },
}

impl Storage {
    /// The retired goals in the pack with this number, and how many pieces it has.
    pub fn revived_in(&self, forest: &Forest, pack: u64) -> Result<(Vec<Revived>, usize), Error> {
        let (goals, mut revived) = match self.goals_in(pack) {
            // That is named with the goals that are in it.
            Err(Error::Damaged(_)) => Default::default(),
            goals => (goals?, Vec::new()),
        };
        for tree_id in goals.iter().copied() {
            revived.extend(retirement(forest, tree_id)?.map(|_| Revived::Goal { tree_id, pack }));
        }
        Ok((revived, goals.len()))
    }
}
