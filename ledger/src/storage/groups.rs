//! Which goals a caller may know of. A goal belongs to the group of its first record, and a hold to the groups of all its goals.

use std::{collections::BTreeSet, sync::Arc};

use counterfoil_forest::{Error, Forest, Goal};
use counterfoil_proto::ledger::Hold;
use counterfoil_record::read_record;
use counterfoil_tlog::{GoalKey, Hash};

use super::{
    disk::{
        Slot, damaged, journal,
        rows::{self, Changes, HOLDS, LIFTED},
    },
    packs::Piece,
    retired_key, retirement,
};

/// The groups whose goals exist for a caller. The default is none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Groups {
    /// Also the goals from before authentication, which have no group.
    All,
    Only(Arc<BTreeSet<String>>),
}

impl Default for Groups {
    fn default() -> Self {
        Self::Only(Arc::default())
    }
}

impl FromIterator<String> for Groups {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        Self::Only(Arc::new(names.into_iter().filter(|name| !name.is_empty()).collect()))
    }
}

/// The group of the goal with the tree `tree_id`, if that has been packed or retired.
pub(crate) fn cold_group(forest: &Forest, tree_id: u64) -> Result<Option<String>, Error> {
    if let Some(first) = Piece::at(forest, &Changes::default(), tree_id, 0)? {
        return Ok(Some(first.group));
    }
    retirement(forest, tree_id)?.map(|it| Ok(read_record(&it).map_err(damaged)?.group)).transpose()
}

/// The group of `goal`. It is empty if the goal has none, or if damage hides it.
pub(crate) fn group_of(forest: &Forest, goal: &Goal) -> Result<String, Error> {
    let in_journal = || {
        let (mut tree, mut records) = (forest.tree(goal.tree_id), journal::Records::new(forest));
        let Some(slot) = Slot::read(&mut tree, 0..1)?.pop() else { return Ok(String::new()) };
        match records.read(slot)?.0 {
            record if Hash::leaf(record) == tree.segment(0)?.leaf(0) => Ok(read_record(record).map_err(damaged)?.group),
            _ => Err(Error::Damaged("its first record does not make its leaf hash".into())),
        }
    };
    // In the order in which a goal moves, so that one which moves meanwhile is still found.
    let read = || match in_journal() {
        Err(Error::Damaged(_)) => cold_group(forest, goal.tree_id).map(Option::unwrap_or_default),
        group => group,
    };
    match read() {
        Err(Error::Damaged(_)) => Ok(String::new()),
        group => group,
    }
}

impl Groups {
    /// Their names, unless they are all.
    pub fn names(&self) -> Option<&BTreeSet<String>> {
        if let Self::Only(names) = self { Some(names) } else { None }
    }

    pub fn are_all(&self) -> bool {
        self.names().is_none()
    }

    pub fn has(&self, group: &str) -> bool {
        self.names().is_none_or(|names| names.contains(group))
    }

    pub fn has_goal(&self, forest: &Forest, goal: &Goal) -> Result<bool, Error> {
        Ok(self.are_all() || self.has(&group_of(forest, goal)?))
    }

    /// The goal with this `key`, if there is one and it is theirs.
    pub fn goal(&self, forest: &Forest, key: GoalKey) -> Result<Option<Goal>, Error> {
        let Some(goal) = forest.goal(key)? else { return Ok(None) };
        Ok(self.has_goal(forest, &goal)?.then_some(goal))
    }

    /// Whether `key` is not to be kept from them. Unless they are all, that needs a goal that has been published.
    pub fn has_key(&self, forest: &Forest, key: GoalKey) -> Result<bool, Error> {
        Ok(self.are_all() || self.goal(forest, key)?.is_some())
    }

    /// Whether every goal of `hold` is theirs.
    pub fn has_hold(&self, forest: &Forest, hold: &Hold) -> Result<bool, Error> {
        for goal in hold.goals.iter().filter(|_| !self.are_all()) {
            if !self.has_key(forest, retired_key(goal).unwrap_or_else(|| GoalKey::of(goal)))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The same for the hold with this `id`, whether or not it has been lifted.
    pub fn has_hold_id(&self, forest: &Forest, id: &str) -> Result<bool, Error> {
        if self.are_all() {
            return Ok(true);
        }
        let row = [HOLDS, LIFTED].into_iter().find_map(|table| forest.get(table, id.as_bytes()).transpose());
        row.map_or(Ok(false), |row| self.has_hold(forest, &rows::message(&row?)?))
    }
}
