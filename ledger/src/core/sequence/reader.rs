//! Reading a goal's events on the sequencer's thread, whether they are on disk yet or not.

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Record;
use counterfoil_record::{Sealed, read_record};

use super::goals::{OpenGoal, Tree};
use crate::{
    core::Replica,
    storage::{
        EventReader, Location, cold_group,
        disk::{Slot, damaged, journal::Draft},
    },
};

/// Reads what is on disk.
pub(super) struct Stored<'a> {
    forest: &'a Forest,
    /// The last tree that was read, by its tree id and size. It does not see what has been published since.
    tree: Option<([u64; 2], counterfoil_forest::Tree<'a>)>,
    pub events: EventReader<'a>,
}

impl<'a> Stored<'a> {
    pub fn new(replica: &'a Replica, forest: &'a Forest) -> Self {
        Self { forest, tree: None, events: EventReader::new(&replica.storage, forest) }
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

    /// The same with all else that it takes to read the event.
    pub fn locate(&mut self, goal: &OpenGoal, index: u32) -> Result<Location, Error> {
        Ok(Location { tree_id: goal.tree_id().unwrap_or(0), index, slot: self.slot(goal, index)? })
    }

    /// The group of the first record of `goal`.
    pub fn group<'g>(&mut self, goal: &'g mut OpenGoal, draft: &Draft) -> Result<&'g str, Error> {
        if goal.group.is_none() {
            let cold = goal.tree_id().map(|tree_id| cold_group(self.forest, tree_id)).transpose()?.flatten();
            let group = cold.map_or_else(|| self.record(goal, draft, 0).map(|first| first.group), Ok)?;
            goal.group = Some(group.into());
        }
        Ok(goal.group.as_deref().unwrap_or_default())
    }

    fn record(&mut self, goal: &OpenGoal, draft: &Draft, index: u32) -> Result<Record, Error> {
        let at = self.locate(goal, index)?;
        read_record(self.read(draft, at, false)?.record).map_err(damaged)
    }

    /// The event `at` that place. It may lack its content unless it is read `with_content`.
    pub fn read<'e>(&'e mut self, draft: &'e Draft, at: Location, with_content: bool) -> Result<Sealed<'e>, Error> {
        if at.slot.commit == draft.commit { draft.get(at.slot) } else { self.events.read(at, with_content) }
    }
}

/// One goal's events.
pub(crate) struct GoalReader<'a> {
    /// `None` for a goal that has none.
    pub(super) goal: Option<&'a OpenGoal>,
    pub(super) draft: &'a Draft,
    pub(super) stored: Stored<'a>,
}

impl<'a> GoalReader<'a> {
    fn goal(&self) -> &'a OpenGoal {
        self.goal.expect("a goal is opened before its events are read")
    }

    /// The same reader, for which an event whose pack only the bucket has fails with [`Error::Remote`].
    pub fn without_fetching(mut self) -> Self {
        self.stored.events.may_fetch = false;
        self
    }

    pub fn slot(&mut self, index: u32) -> Result<Slot, Error> {
        self.stored.slot(self.goal(), index)
    }

    pub fn record(&mut self, index: u32) -> Result<Record, Error> {
        self.stored.record(self.goal(), self.draft, index)
    }

    /// Gives `read` the event at `index` with its content.
    pub fn with<T>(&mut self, index: u32, read: impl FnOnce(Sealed<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let at = self.stored.locate(self.goal(), index)?;
        read(self.stored.read(self.draft, at, true)?)
    }
}
