//! The rows that name a goal, apart from its events. They go when it is retired.

use std::{
    collections::{BTreeSet, HashMap},
    ops::ControlFlow,
};

use bytes::Buf;
use counterfoil_forest::{Error, Forest, Goal, Table};
use counterfoil_proto::ledger::{Alert, Hold, WatchResponse};
use counterfoil_tlog::GoalKey;
use prost::Message;

use super::Named;
use crate::{
    query::index::{Entry, posting_key},
    storage::disk::rows::{
        self, BOUND, Changes, ENTRIES, FEED, LIFTED, MEMBERS, NOTICES, PENDING, POSTINGS, RETAINED, SUBJECTS,
    },
};

/// Where some goals are named in the tables that have no index by goal.
#[derive(Clone, Default)]
pub(super) struct Mentions {
    /// By the goal's id.
    rows: HashMap<String, Vec<(Table, Vec<u8>)>>,
    /// The numbers of the last alert and of the last notice that have been read.
    read_to: [u64; 2],
}

impl Mentions {
    /// Those of `goals`, before any table has been read.
    pub fn of<'a>(goals: impl Iterator<Item = &'a Goal>) -> Self {
        Self { rows: goals.map(|goal| (Named::of(goal).id, Vec::new())).collect(), ..Self::default() }
    }

    /// Reads all of those tables.
    pub fn read(mut self, forest: &Forest) -> Result<Self, Error> {
        rows::visit(forest, LIFTED, &[], |key, row| {
            rows::message::<Hold>(row)?.goals.iter().for_each(|goal| self.note(goal, LIFTED, key));
            Ok(ControlFlow::Continue(()))
        })?;
        self.read_on(forest)
    }

    /// Reads the alerts and the notices that are new since the last time.
    pub fn read_on(mut self, forest: &Forest) -> Result<Self, Error> {
        for (which, table) in [FEED, NOTICES].into_iter().enumerate() {
            rows::visit(forest, table, &(self.read_to[which] + 1).to_be_bytes(), |mut key, row| {
                let goal = if table == FEED {
                    rows::message::<Alert>(row)?.goal
                } else {
                    rows::message::<WatchResponse>(row)?.goal
                };
                self.note(&goal, table, key);
                self.read_to[which] = key.try_get_u64()?;
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(self)
    }

    fn note(&mut self, goal: &str, table: Table, key: &[u8]) {
        self.rows.get_mut(goal).into_iter().for_each(|rows| rows.push((table, key.into())));
    }

    /// Adds to `changes` all that takes `goal` out of those tables and the others. Its events name these `subjects`. What it has drawn
    /// on its mandate, and its share of the overview's sums, stay.
    pub fn remove(
        &self,
        forest: &Forest,
        changes: &mut Changes,
        goal: &Goal,
        subjects: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let (Named { id, key }, tree_id) = (Named::of(goal), goal.tree_id);
        for (table, row) in self.rows.get(&id).into_iter().flatten() {
            if *table != LIFTED {
                changes.delete(*table, &row[..]);
                continue;
            }
            // Its key stays, since who may read the hold's reason follows from the groups of all its goals.
            let mut hold: Hold = rows::message(&changes.get(forest, LIFTED, row)?.unwrap_or_default())?;
            hold.goals.iter_mut().filter(|goal| **goal == id).for_each(|goal| *goal = key.exact());
            changes.put(LIFTED, &row[..], hold.encode_to_vec());
        }
        Entry::load(forest, tree_id)?
            .terms
            .iter()
            .for_each(|term| changes.delete(POSTINGS, posting_key(term, tree_id)));
        [ENTRIES, PENDING].into_iter().for_each(|table| changes.delete(table, tree_id.to_be_bytes()));
        [MEMBERS, BOUND].into_iter().for_each(|table| changes.delete(table, key.0));
        subjects.iter().for_each(|subject| changes.delete(SUBJECTS, [GoalKey::of(subject).0, key.0].concat()));
        let retentions = rows::scan(forest, RETAINED, &key.0, |row| row.starts_with(&key.0), usize::MAX)?;
        retentions.into_iter().for_each(|(row, _)| changes.delete(RETAINED, row));
        Ok(())
    }
}
