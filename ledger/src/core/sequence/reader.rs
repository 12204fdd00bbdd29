//! Reading a goal's events on the sequencer's thread, whether they are on disk yet or not.

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Record;
use counterfoil_record::{Sealed, read_record};

use super::goals::{OpenGoal, Tree};
use crate::{
    core::Replica,
    storage::{
        ContentReader,
        disk::{
            Slot, damaged,
            journal::{self, Draft},
        },
    },
};

/// Reads what is on disk.
pub(super) struct Stored<'a> {
    forest: &'a Forest,
    /// The last tree that was read, by its tree id and size. It does not see what has been published since.
    tree: Option<([u64; 2], counterfoil_forest::Tree<'a>)>,
    records: journal::Records<'a>,
    content: ContentReader<'a>,
}

impl<'a> Stored<'a> {
    pub fn new(replica: &'a Replica, forest: &'a Forest) -> Self {
        let (records, content) = (journal::Records::new(forest), ContentReader::new(&replica.storage, forest));
        Self { forest, tree: None, records, content }
    }

    /// Where event `index` of `goal` lies.
    pub fn slot(&mut self, goal: &OpenGoal, index: u32) -> Result<Slot, Error> {
        match (&goal.tree, u64::from(index)) {
            (Tree::Created(tip), index) if index < tip.size() => {
                let wanted = [tip.tree_id(), tip.size()];
                self.tree.take_if(|(last, _)| *last != wanted);
                let (_, tree) = self.tree.get_or_insert_with(|| (wanted, self.forest.tree(tip.tree_id())));
                Ok(Slot::read(tree, index..index + 1)?[0])
            }
            _ => Ok(goal.unpublished[index as usize + goal.unpublished.len() - goal.ids.len()].1),
        }
    }

    /// The group of the first record of `goal`.
    pub fn group<'g>(&mut self, goal: &'g mut OpenGoal, draft: &Draft) -> Result<&'g str, Error> {
        if goal.group.is_none() {
            let first = self.slot(goal, 0)?;
            let record =
                if first.commit == draft.commit { draft.get(first)?.record } else { self.records.read(first)?.0 };
            goal.group = Some(read_record(record).map_err(damaged)?.group.into());
        }
        Ok(goal.group.as_deref().unwrap_or_default())
    }

    /// Gives `read` the event in `slot`.
    pub fn with<T>(
        &mut self,
        draft: &Draft,
        slot: Slot,
        read: impl FnOnce(Sealed<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if slot.commit == draft.commit {
            return read(draft.get(slot)?);
        }
        let (record, extent) = self.records.read(slot)?;
        read(Sealed { record, content: &self.content.read(extent)? })
    }
}

/// One goal's events.
pub(crate) struct GoalReader<'a> {
    /// `None` for a goal that has none.
    pub(super) goal: Option<&'a OpenGoal>,
    pub(super) draft: &'a Draft,
    pub(super) stored: Stored<'a>,
}

impl GoalReader<'_> {
    pub fn slot(&mut self, index: u32) -> Result<Slot, Error> {
        self.stored.slot(self.goal.expect("a goal is opened before its events are read"), index)
    }

    pub fn record(&mut self, index: u32) -> Result<Record, Error> {
        let slot = self.slot(index)?;
        let record = if slot.commit == self.draft.commit {
            self.draft.get(slot)?.record
        } else {
            self.stored.records.read(slot)?.0
        };
        read_record(record).map_err(damaged)
    }

    /// Gives `read` the event at `index` with its content.
    pub fn with<T>(&mut self, index: u32, read: impl FnOnce(Sealed<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let slot = self.slot(index)?;
        self.stored.with(self.draft, slot, read)
    }
}
