//! Finding goals, heads and checkpoints, and proving events.

use std::{ops::Range, sync::atomic::Ordering};

use bytes::{Buf, BufMut};
use counterfoil_tlog::{Checkpoint, EventProof, GoalKey, Hash, Head, SignedCheckpoint, merkle};

use crate::{Error, Forest, Segment, Table, Tree, tree::segment_key};

/// The root log's id among the trees.
pub(crate) const LOG: u64 = 0;
/// The root log's attachment holds, for each leaf, the head and its goal's tree id.
const LOG_ENTRY: usize = Head::BYTES + 8;

/// A goal that has a tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Goal {
    /// Its key.
    pub key: GoalKey,
    /// When it was first seen, in nanoseconds since 1970. No two goals share a tree id. Later goals have later ones,
    /// unless a clock that was ahead has been put right in between.
    pub tree_id: u64,
    /// What the owner stored with it.
    pub label: Vec<u8>,
}

impl Goal {
    /// The row that gives the goal its label: the table, the key and the value. It is the only one of a goal that may be replaced.
    pub fn row(&self) -> (Table, [u8; 8], Vec<u8>) {
        (Table::GOALS_BY_TREE_ID, self.tree_id.to_be_bytes(), [&self.key.0[..], &self.label].concat())
    }
}

/// The root log's size and root at a checkpoint, before that is signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeHead {
    /// The number of heads.
    pub size: u64,
    /// The root over them.
    pub root: Hash,
    /// When it was stored, in nanoseconds since 1970. It runs backwards only after a clock has been put right.
    pub time: u64,
    /// The number of leaves in all goals together.
    pub leaves: u64,
    /// What the owner stored with it.
    pub attachment: Vec<u8>,
}

impl TreeHead {
    /// The tree head of a forest with nothing in it.
    pub fn empty() -> Self {
        Self { size: 0, root: Hash::empty_root(), time: 0, leaves: 0, attachment: Vec::new() }
    }

    /// Its checkpoint, for the log named `origin`.
    pub fn checkpoint(&self, origin: &str) -> Checkpoint {
        Checkpoint { origin: origin.to_owned(), size: self.size, root: self.root }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut row = self.root.0.to_vec();
        row.put_u64(self.time);
        row.put_u64(self.leaves);
        row.put_slice(&self.attachment);
        row
    }

    fn decode(row: Option<(&[u8], &[u8])>) -> Result<Option<Self>, Error> {
        let Some((mut key, mut row)) = row else { return Ok(None) };
        let mut root = Hash::default();
        row.try_copy_to_slice(&mut root.0)?;
        let (size, time, leaves) = (key.try_get_u64()?, row.try_get_u64()?, row.try_get_u64()?);
        Ok(Some(Self { size, root, time, leaves, attachment: row.to_vec() }))
    }
}

impl Forest {
    /// The tree id of the goal with this key.
    pub fn tree_id(&self, key: GoalKey) -> Result<Option<u64>, Error> {
        let row = self.get(Table::GOALS_BY_KEY, &key.0)?;
        Ok(row.map(|row| row.as_slice().try_get_u64()).transpose()?)
    }

    /// The goal with this key.
    pub fn goal(&self, key: GoalKey) -> Result<Option<Goal>, Error> {
        let Some(tree_id) = self.tree_id(key)? else { return Ok(None) };
        self.goal_with_tree(tree_id).map(Some)
    }

    /// The goal with the tree `tree_id`, which must exist.
    pub fn goal_with_tree(&self, tree_id: u64) -> Result<Goal, Error> {
        decode_goal(tree_id, &self.get(Table::GOALS_BY_TREE_ID, &tree_id.to_be_bytes())?.unwrap_or_default())
    }

    /// The tree of the goal with the tree `tree_id`.
    pub fn tree(&self, tree_id: u64) -> Tree<'_> {
        Tree::new(self.cursor(Table::TREES), tree_id)
    }

    /// The root log.
    pub fn log(&self) -> Tree<'_> {
        Tree::new(self.cursor(Table::LOG), LOG)
    }

    /// The heads at `positions` of the root log, each with its goal's tree id.
    pub fn heads(&self, positions: Range<u64>) -> Result<Vec<(Head, u64)>, Error> {
        let mut log = self.log();
        let read = |position| {
            let segment = log.segment(position)?;
            let entries = segment.attachment().as_chunks::<LOG_ENTRY>().0;
            let entry = entries.get((position - segment.range.start) as usize);
            let entry = entry.ok_or_else(|| Error::Damaged(format!("head {position} is missing")))?;
            let (head, mut tree_id) = entry.split_at(Head::BYTES);
            Ok((Head::decode(head)?, tree_id.try_get_u64()?))
        };
        positions.map(read).collect()
    }

    /// What `head` added to the goal with the tree `tree_id`.
    pub fn added_by(&self, head: &Head, tree_id: u64) -> Result<Segment, Error> {
        let row = self.get(Table::TREES, &segment_key(tree_id, head.size))?;
        Segment::decode(head.size, row.unwrap_or_default())
    }

    /// The last tree head at or below `size`.
    pub fn tree_head_at_or_before(&self, size: u64) -> Result<TreeHead, Error> {
        // The cursor is made first, so that it sees no tree head whose write began after the limit was read.
        let mut tree_heads = self.cursor(Table::TREE_HEADS);
        let found =
            TreeHead::decode(tree_heads.at_or_before(&size.min(self.signable.load(Ordering::SeqCst)).to_be_bytes())?)?;
        Ok(found.unwrap_or_else(TreeHead::empty))
    }

    /// The first tree head at or above `size`.
    pub fn tree_head_at_or_after(&self, size: u64) -> Result<Option<TreeHead>, Error> {
        let found = TreeHead::decode(self.cursor(Table::TREE_HEADS).at_or_after(&size.to_be_bytes())?)?;
        Ok(found.filter(|tree_head| tree_head.size <= self.signable.load(Ordering::SeqCst)))
    }

    /// The latest tree head.
    pub fn last_tree_head(&self) -> Result<TreeHead, Error> {
        self.tree_head_at_or_before(u64::MAX)
    }

    /// The size of the smallest root log that covers event `index` of `goal`.
    pub fn covered_from(&self, goal: &Goal, index: u64) -> Result<u64, Error> {
        let mut tree = self.tree(goal.tree_id);
        match tree.size()? {
            size if index < size => Ok(tree.segment(index)?.position + 1),
            size => Err(Error::OutOfRange(format!("the goal has {size} events, counted from 0; there is no {index}"))),
        }
    }

    /// Proves event `index` of `goal` under `checkpoint`, by way of the head that added the event.
    pub fn prove_event(&self, goal: &Goal, index: u64, checkpoint: SignedCheckpoint) -> Result<EventProof, Error> {
        let mut tree = self.tree(goal.tree_id);
        let segment = tree.segment(index)?;
        let (size, position, log_size) = (segment.range.end, segment.position, checkpoint.claim().size);
        if position >= log_size {
            return Err(Error::OutOfRange(format!("the checkpoint of size {log_size} is older than event {index}")));
        }
        Ok(EventProof {
            index,
            leaf: segment.leaf(index),
            goal_path: merkle::prove_inclusion(&mut tree, index, size)?,
            head: Head { goal: goal.key, size, root: tree.root(size)? },
            position,
            log_path: merkle::prove_inclusion(&mut self.log(), position, log_size)?,
            checkpoint,
        })
    }
}

pub(crate) fn decode_goal(tree_id: u64, row: &[u8]) -> Result<Goal, Error> {
    let (key, label) = row.split_first_chunk().ok_or_else(|| Error::Damaged(format!("goal {tree_id} has no key")))?;
    Ok(Goal { key: GoalKey(*key), tree_id, label: label.to_vec() })
}
