//! The rows by which an erasure reaches every copy of its content: in the journal's files, in packs, and in a draft.

use std::collections::BTreeMap;

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Erased;
use counterfoil_tlog::GoalKey;

use super::{
    disk::{
        Scrub, Slot,
        rows::{Changes, SCRUBS},
    },
    packs::{Marks, Piece, stage_blanking},
};

/// Where the content of one erasure lies. Finding that can fail, and staging it cannot.
pub(crate) struct Erasing {
    hot: Vec<Scrub>,
    tree_id: u64,
    /// What goes from each pack.
    packed: BTreeMap<u64, Erased>,
    /// The marks, if their draft may have the content.
    drafting: Option<Marks>,
}

impl Erasing {
    /// All that `erased` takes from `goal`, once `changes` are made. `slot` finds the event at an index.
    pub fn find(
        forest: &Forest,
        changes: &Changes,
        goal: GoalKey,
        erased: &Erased,
        mut slot: impl FnMut(u32) -> Result<Slot, Error>,
    ) -> Result<Self, Error> {
        let (marks, mut hot) = (Marks::after(forest, changes)?, Vec::new());
        for (index, names) in Scrub::targets(erased) {
            hot.extend(Some(Scrub { slot: slot(index)?, names }).filter(|scrub| scrub.slot.commit > marks.freed));
        }
        let Some(tree_id) = forest.tree_id(goal)? else {
            return Ok(Self { hot, tree_id: 0, packed: BTreeMap::new(), drafting: None });
        };
        let (pieces, mut packed) = (Piece::all(forest, changes, tree_id)?, BTreeMap::<u64, Erased>::new());
        let pack_of = |index: u32| pieces.get(pieces.partition_point(|it| it.events.end <= index)).map(|it| it.pack);
        for (pack, index) in erased.events.iter().filter_map(|index| Some((pack_of(*index)?, *index))) {
            packed.entry(pack).or_default().events.push(index);
        }
        for (pack, quoting) in erased.quoting.iter().filter_map(|it| Some((pack_of(it.event)?, it))) {
            packed.entry(pack).or_default().quoting.push(quoting.clone());
        }
        Ok(Self { hot, tree_id, packed, drafting: marks.is_drafting(forest, tree_id)?.then_some(marks) })
    }

    /// Has it overwritten, as the event at `by` says. Returns the new rows of [`SCRUBS`].
    pub fn stage(self, changes: &mut Changes, by: u32) -> Vec<Scrub> {
        self.hot.iter().for_each(|scrub| changes.put(SCRUBS, scrub.key(), by.to_be_bytes()));
        self.packed.iter().for_each(|(pack, erased)| stage_blanking(changes, *pack, self.tree_id, erased, by));
        if let Some(mut marks) = self.drafting {
            marks.discard_draft(changes);
            marks.stage(changes);
        }
        self.hot
    }
}
