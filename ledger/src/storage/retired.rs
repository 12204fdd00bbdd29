//! What is left of a goal that has been retired: its tree, its key, and the record of its last event.

use std::collections::BTreeSet;

use counterfoil_forest::{Error, Forest, Goal};
use counterfoil_tlog::GoalKey;

use super::{
    disk::rows::{Changes, RETIRED},
    packs::{Marks, Piece, stage_dropping},
};

/// A goal's label is its id, and no id is empty.
pub(crate) fn is_retired(goal: &Goal) -> bool {
    goal.label.is_empty()
}

/// The key of a retired goal, if `name` is what a lifted hold has in place of such a goal's id.
pub(crate) fn retired_key(name: &str) -> Option<GoalKey> {
    name.strip_prefix(GoalKey::PREFIX)?.parse().ok()
}

/// The record of the last event of the goal with the tree `tree_id`, if that has been retired.
pub(crate) fn retirement(forest: &Forest, tree_id: u64) -> Result<Option<Vec<u8>>, Error> {
    forest.get(RETIRED, &tree_id.to_be_bytes())
}

/// The error for whoever needs more of such a goal.
pub(crate) fn retired() -> Error {
    Error::Gone("the goal has been retired: its records and content are gone, and it takes no further event".into())
}

/// Where the events of a goal lie that is to be retired. Finding that can fail, and staging it cannot.
pub(crate) struct Retiring {
    goal: Goal,
    pieces: Vec<Piece>,
    is_drafted: bool,
}

impl Retiring {
    /// That of `goal`, once `changes` are made, which leave these `marks`.
    pub fn find(forest: &Forest, changes: &Changes, marks: &Marks, goal: &Goal) -> Result<Self, Error> {
        let (pieces, is_drafted) =
            (Piece::all(forest, changes, goal.tree_id)?, marks.is_drafting(forest, goal.tree_id)?);
        Ok(Self { goal: goal.clone(), pieces, is_drafted })
    }

    /// Takes the goal's id and its pieces away, and keeps the `record` that says so. What the journal has of it is never packed, and
    /// goes with the next purge. The caller stages the `marks`.
    pub fn stage(self, changes: &mut Changes, marks: &mut Marks, record: &[u8]) {
        let (tree_id, (table, key, unlabelled)) = (self.goal.tree_id, Goal { label: Vec::new(), ..self.goal }.row());
        changes.put(table, key, unlabelled);
        changes.put(RETIRED, tree_id.to_be_bytes(), record);
        self.pieces.iter().for_each(|piece| piece.delete(changes));
        let packs = BTreeSet::from_iter(self.pieces.iter().map(|piece| piece.pack));
        packs.into_iter().for_each(|pack| stage_dropping(changes, pack, tree_id));
        if self.is_drafted {
            marks.discard_draft(changes);
        }
    }
}
