//! The index from a goal's events to their packs.
//!
//! A row of [`PIECES`] has the pack's number (u64) and the index of the piece's first event (u32). That of a goal's first piece
//! also has the goal's group, so that no pack is fetched to tell who may read it.

use std::{
    collections::BTreeSet,
    ops::{ControlFlow, Range},
};

use bytes::Buf;
use counterfoil_forest::{Error, Forest};

use crate::storage::disk::rows::{self, Changes, PIECES};

/// A run of one goal's events in one pack. A goal's pieces follow each other from its first event on.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub tree_id: u64,
    pub events: Range<u32>,
    pub pack: u64,
    /// Empty in all but the first.
    pub group: String,
}

impl Piece {
    /// The piece that has event `index` of the goal with the tree `tree_id`, once `changes` are made.
    pub fn at(forest: &Forest, changes: &Changes, tree_id: u64, index: u32) -> Result<Option<Self>, Error> {
        let row = changes.first(forest, PIECES, &tree_id.to_be_bytes(), &index.saturating_add(1).to_be_bytes())?;
        let Some((key, row)) = row else { return Ok(None) };
        let (mut row, end) = (row.as_slice(), key.get(size_of::<u64>()..).unwrap_or_default().try_get_u32()?);
        let (pack, start) = (row.try_get_u64()?, row.try_get_u32()?);
        if start > index {
            return Err(Error::Damaged(format!("the row that says which pack has event {index} is missing")));
        }
        Ok(Some(Self { tree_id, events: start..end, pack, group: String::from_utf8_lossy(row).into_owned() }))
    }

    /// All the pieces of that goal.
    pub fn all(forest: &Forest, changes: &Changes, tree_id: u64) -> Result<Vec<Self>, Error> {
        let mut all = Vec::<Self>::new();
        while let Some(next) = Self::at(forest, changes, tree_id, all.last().map_or(0, |last| last.events.end))? {
            all.push(next);
        }
        Ok(all)
    }

    /// How many of its events are in packs.
    pub fn packed_events(forest: &Forest, tree_id: u64) -> Result<u32, Error> {
        let mut cursor = forest.cursor_under(PIECES, &tree_id.to_be_bytes());
        let last = cursor.at_or_before(&key(tree_id, u32::MAX))?;
        Ok(last.and_then(|(key, _)| key.last_chunk().copied()).map_or(0, u32::from_be_bytes))
    }

    /// The number of every pack that has a piece, in order.
    pub fn packs(forest: &Forest) -> Result<BTreeSet<u64>, Error> {
        let mut packs = BTreeSet::new();
        rows::visit(forest, PIECES, &[], |_, mut row| {
            packs.insert(row.try_get_u64()?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(packs)
    }

    pub fn stage(&self, changes: &mut Changes) {
        let row = [&self.pack.to_be_bytes()[..], &self.events.start.to_be_bytes(), self.group.as_bytes()].concat();
        changes.put(PIECES, key(self.tree_id, self.events.end), row);
    }

    pub fn delete(&self, changes: &mut Changes) {
        changes.delete(PIECES, key(self.tree_id, self.events.end));
    }
}

fn key(tree_id: u64, end: u32) -> Vec<u8> {
    [&tree_id.to_be_bytes()[..], &end.to_be_bytes()].concat()
}
