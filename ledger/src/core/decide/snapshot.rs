//! A goal's events as the writer has them, in a form that a worker can read while the writer goes on.

use std::sync::Arc;

use counterfoil_forest::{Error, Forest, Tree};
use counterfoil_proto::event::Record;
use counterfoil_record::{Fields, Salt, Sealed, read_record};
use counterfoil_tlog::GoalKey;

use super::{
    Transaction,
    question::{Events, Interrupted},
};
use crate::{
    core::Replica,
    storage::{
        EventReader, Location,
        disk::{Slot, damaged},
    },
};

/// An event that the goal's stored tree does not cover.
#[derive(Clone)]
enum Unpublished {
    Committed(Slot),
    Staged { record: Vec<u8>, content: Vec<u8> },
}

#[derive(Clone)]
pub(super) struct Snapshot {
    goal: GoalKey,
    /// The tree id of the goal's tree and its size, which are 0 if there is none yet.
    tree_id: u64,
    published: u32,
    rest: Vec<Unpublished>,
}

impl Transaction<'_> {
    /// The `size` events that an open `goal` has. Each is copied at most once in a commit.
    pub(super) fn snapshot(&mut self, goal: GoalKey, size: u32) -> Result<Arc<Snapshot>, Error> {
        let mut snapshot = match self.snapshots.remove(&goal) {
            Some(earlier) => Arc::unwrap_or_clone(earlier),
            None => {
                let tree_id = self.forest.tree_id(goal)?;
                let published = tree_id.map_or(Ok(0), |tree_id| self.forest.tree(tree_id).size())? as u32;
                Snapshot { goal, tree_id: tree_id.unwrap_or(0), published, rest: Vec::new() }
            }
        };
        let mut reader = self.writer.reader(self.replica, self.forest, goal);
        let copy = |sealed: Sealed<'_>| {
            Ok(Unpublished::Staged { record: sealed.record.into(), content: sealed.content.into() })
        };
        for index in snapshot.published + snapshot.rest.len() as u32..size {
            snapshot.rest.push(match reader.slot(index)? {
                slot if slot.commit <= self.writer.committed() => Unpublished::Committed(slot),
                _ => reader.with(index, copy)?,
            });
        }
        let snapshot = Arc::new(snapshot);
        self.snapshots.insert(goal, snapshot.clone());
        Ok(snapshot)
    }
}

pub(super) struct Reader<'a> {
    snapshot: Arc<Snapshot>,
    forest: &'a Forest,
    tree: Tree<'a>,
    events: EventReader<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(snapshot: Arc<Snapshot>, replica: &'a Replica, forest: &'a Forest) -> Self {
        Self {
            forest,
            tree: forest.tree(snapshot.tree_id),
            snapshot,
            events: EventReader::new(&replica.storage, forest),
        }
    }

    /// Gives `read` the event at `index`, whose content is empty unless it `needs_content`.
    fn with<T>(&mut self, index: u32, needs_content: bool, read: impl FnOnce(Sealed<'_>) -> T) -> Result<T, Error> {
        let slot = match index.checked_sub(self.snapshot.published).map(|at| &self.snapshot.rest[at as usize]) {
            None => Slot::read(&mut self.tree, index.into()..u64::from(index) + 1)?[0],
            Some(Unpublished::Committed(slot)) => *slot,
            Some(Unpublished::Staged { record, content }) => return Ok(read(Sealed { record, content })),
        };
        // A goal that had no tree may have been given one, and even been packed, since the snapshot.
        let tree_id = if self.snapshot.tree_id > 0 { self.snapshot.tree_id } else { self.new_tree_id()? };
        self.events.read(Location { tree_id, index, slot }, needs_content).map(read)
    }

    fn new_tree_id(&self) -> Result<u64, Error> {
        Ok(self.forest.tree_id(self.snapshot.goal)?.unwrap_or(0))
    }
}

impl Events for Reader<'_> {
    fn record(&mut self, index: u32) -> Result<Record, Error> {
        self.with(index, false, |sealed| read_record(sealed.record))?.map_err(damaged)
    }

    fn content(&mut self, index: u32) -> Result<Fields, Interrupted> {
        Ok(self.with(index, true, |sealed| sealed.content())?.map_err(damaged)?)
    }

    fn salt(&mut self, index: u32, name: &str) -> Result<Option<Salt>, Error> {
        self.with(index, true, |sealed| sealed.salt(name))?.map_err(damaged)
    }
}
