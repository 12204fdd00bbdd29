//! How far packing, freeing and retiring have come. It is one row, which every ledger of a bucket has.

use std::ops::Range;

use counterfoil_forest::{Error, Forest};
use prost::Message;

use super::scrub::stage_discarding;
use crate::storage::disk::rows::{self, Changes, SETTINGS};

/// Commits are numbered as in the journal. `freed` trails `packed`.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Marks {
    /// The events of so many heads are in packs.
    #[prost(uint64, tag = 1)]
    pub heads: u64,
    /// So are all the events up to this commit. They are read from there.
    #[prost(uint64, tag = 2)]
    pub packed: u64,
    /// No further commit has content before this address, which starts a file.
    #[prost(uint64, tag = 3)]
    pub closed: u64,
    /// The events up to this commit are no longer in the bucket's commits, and every ledger removes them from its journal.
    #[prost(uint64, tag = 4)]
    pub freed: u64,
    /// Their content is all that lay before this address, which starts a file.
    #[prost(uint64, tag = 5)]
    pub freed_content: u64,
    /// No pack has had this number or a higher one.
    #[prost(uint64, tag = 6)]
    pub next_pack: u64,
    #[prost(message, optional, tag = 7)]
    pub draft: Option<Draft>,
    /// All up to this commit is to be packed and freed at once, and no file is to keep a row that was deleted by then.
    #[prost(uint64, tag = 8)]
    pub purge: u64,
    /// The last such commit for which the leader has done that, on its disk and in the bucket.
    #[prost(uint64, tag = 9)]
    pub purged: u64,
    /// The last commit that has retired a goal. A purge must follow it.
    #[prost(uint64, tag = 11)]
    pub retired: u64,
    /// The goals of so many heads have been looked at for retiring.
    #[prost(uint64, tag = 12)]
    pub aged_heads: u64,
    /// How often the row has been written, so that no two states of it are the same.
    #[prost(uint64, tag = 10)]
    writes: u64,
}

/// Packs that are being made.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Draft {
    /// They have events of the goals whose heads lie between [`Marks::heads`] and this.
    #[prost(uint64, tag = 1)]
    pub heads: u64,
    /// Their numbers are from this one up to [`Marks::next_pack`].
    #[prost(uint64, tag = 2)]
    pub first_pack: u64,
}

impl Marks {
    /// Its key in [`SETTINGS`].
    pub const KEY: &[u8] = b"packing";

    pub fn load(forest: &Forest) -> Result<Self, Error> {
        Self::after(forest, &Changes::default())
    }

    /// As they will be once `changes` are made.
    pub fn after(forest: &Forest, changes: &Changes) -> Result<Self, Error> {
        rows::message(&changes.get(forest, SETTINGS, Self::KEY)?.unwrap_or_default())
    }

    /// Their row, which a ledger that has never packed lacks.
    pub fn row(&self) -> Option<Vec<u8>> {
        (self.writes > 0).then(|| self.encode_to_vec())
    }

    /// Adds them to `changes`, and returns them as they will be read.
    pub fn stage(mut self, changes: &mut Changes) -> Self {
        self.writes += 1;
        changes.put(SETTINGS, Self::KEY, self.encode_to_vec());
        self
    }

    /// The numbers that the draft's packs may have.
    pub fn draft_packs(&self) -> Range<u64> {
        self.draft.map_or(self.next_pack, |draft| draft.first_pack)..self.next_pack
    }

    /// Whether the draft may have events of the goal with the tree `tree_id`.
    pub fn is_drafting(&self, forest: &Forest, tree_id: u64) -> Result<bool, Error> {
        let (Some(draft), mut tree) = (self.draft, forest.tree(tree_id)) else { return Ok(false) };
        Ok(tree.size_at(draft.heads)? > tree.size_at(self.heads)?)
    }

    /// Gives the draft up, if there is one, and has its packs removed.
    pub fn discard_draft(&mut self, changes: &mut Changes) {
        self.draft_packs().for_each(|pack| stage_discarding(changes, pack));
        self.draft = None;
    }
}
