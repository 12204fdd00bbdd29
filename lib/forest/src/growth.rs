//! Appending. One writer at a time holds the [`Edge`], stages a [`Growth`], and commits it whole.

use std::collections::BTreeSet;

use bytes::BufMut;
use counterfoil_tlog::{CLOCK_SKEW, GoalKey, Hash, Head, merkle::Frontier};

use crate::{Batch, Error, Forest, Goal, Order, Segment, Table, TreeHead, lookup::LOG, tree::segment_key};

const HEADS_IN_A_SEGMENT: usize = 256;

/// Whether `time` lies further ahead of `now` than clocks may differ. Both are in nanoseconds.
pub fn is_far_ahead(time: u64, now: u64) -> bool {
    time.saturating_sub(now) > CLOCK_SKEW.as_nanos() as u64
}

/// `time`, but no less than `least`, unless that lies so far ahead that it must have come from a wrong clock.
fn rising(time: u64, least: u64) -> u64 {
    if is_far_ahead(least, time) { time } else { time.max(least) }
}

/// What a writer must remember of the forest as a whole. Its size does not depend on the number of goals.
#[derive(Clone, Debug)]
pub struct Edge {
    log: Frontier,
    tree_head: TreeHead,
    last_tree_id: u64,
    /// Later than the last one if a clock has gone back.
    latest_tree_id: u64,
}

impl Edge {
    /// Reads it from the store.
    pub fn load(forest: &Forest) -> Result<Self, Error> {
        let tree_head = forest.last_tree_head()?;
        let log = Frontier::load(&mut forest.log(), tree_head.size)?;
        if log.root() != tree_head.root {
            return Err(Error::Damaged("the root log does not make the root of its last checkpoint".into()));
        }
        let newest = forest.goals(0..=u64::MAX, Order::NewestFirst, 1)?;
        let latest_tree_id = newest.first().map_or(LOG, |goal| goal.tree_id);
        Ok(Self { log, tree_head, last_tree_id: latest_tree_id, latest_tree_id })
    }

    /// The root log's frontier.
    pub fn log(&self) -> &Frontier {
        &self.log
    }

    /// The latest tree head.
    pub fn tree_head(&self) -> &TreeHead {
        &self.tree_head
    }
}

/// What a writer must know of one goal to append to it. It can be dropped and loaded again at any time between commits.
#[derive(Clone, Debug)]
pub struct Tip {
    key: GoalKey,
    tree_id: u64,
    frontier: Frontier,
}

impl Tip {
    /// Reads it from the store, if the goal is there.
    pub fn load(forest: &Forest, key: GoalKey) -> Result<Option<Self>, Error> {
        let Some(tree_id) = forest.tree_id(key)? else { return Ok(None) };
        let mut tree = forest.tree(tree_id);
        let size = tree.size()?;
        Ok(Some(Self { key, tree_id, frontier: Frontier::load(&mut tree, size)? }))
    }

    /// The goal's tree id.
    pub fn tree_id(&self) -> u64 {
        self.tree_id
    }

    /// The number of its leaves.
    pub fn size(&self) -> u64 {
        self.frontier.size()
    }
}

/// Heads and tree heads on their way to the store.
///
/// If it is dropped, or its commit fails, the tips that it grew are ahead of the disk and must be dropped too.
pub struct Growth<'a> {
    forest: &'a Forest,
    batch: Batch<'a>,
    edge: Edge,
    /// Heads since the last tree head, each with its goal's tree id, and the number of leaves that they add.
    heads: Vec<(Head, u64)>,
    leaves: u64,
    lists_heads: bool,
    tree_ids: BTreeSet<u64>,
}

impl<'a> Growth<'a> {
    /// Starts from `edge`, which must be the forest's latest.
    pub fn new(forest: &'a Forest, edge: &Edge) -> Self {
        let (batch, edge, tree_ids) = (forest.batch(), edge.clone(), BTreeSet::new());
        Self { forest, batch, edge, heads: Vec::new(), leaves: 0, lists_heads: true, tree_ids }
    }

    /// The same, for an owner that never asks for [`Forest::heads`]. The root log then gets only their hashes, which halves
    /// what a head takes. The goals' trees have all that it takes to make the heads again.
    pub fn unlisted(self) -> Self {
        Self { lists_heads: false, ..self }
    }

    /// The batch that will be written, for the owner's own rows.
    pub fn batch(&mut self) -> &mut Batch<'a> {
        &mut self.batch
    }

    /// The number of heads since the last tree head, and of the leaves that they add.
    pub fn uncovered(&self) -> (usize, usize) {
        (self.heads.len(), self.leaves as usize)
    }

    /// Starts the tree of a goal that the forest does not have, first seen at `time`. It must then be grown.
    pub fn create_tree(&mut self, key: GoalKey, label: &[u8], time: u64) -> Result<Tip, Error> {
        let mut tree_id = rising(time, self.edge.last_tree_id + 1).max(LOG + 1);
        while tree_id <= self.edge.latest_tree_id
            && (self.tree_ids.contains(&tree_id)
                || self.forest.get(Table::GOALS_BY_TREE_ID, &tree_id.to_be_bytes())?.is_some())
        {
            tree_id += 1;
        }
        (self.edge.last_tree_id, self.edge.latest_tree_id) = (tree_id, tree_id.max(self.edge.latest_tree_id));
        self.tree_ids.insert(tree_id);
        self.batch.put(Table::GOALS_BY_KEY, &key.0, &tree_id.to_be_bytes());
        let (table, by_tree_id, row) = Goal { key, tree_id, label: label.into() }.row();
        self.batch.put(table, &by_tree_id, &row);
        Ok(Tip { key, tree_id, frontier: Frontier::default() })
    }

    /// Appends at least one leaf to a goal, and the goal's new head to the root log.
    pub fn integrate(&mut self, tip: &mut Tip, leaves: &[Hash], attachment: &[u8]) -> Head {
        assert!(!leaves.is_empty(), "a head must add a leaf");
        let position = self.edge.log.size() + self.heads.len() as u64;
        let row = Segment::encode(&mut tip.frontier, leaves, position, attachment);
        self.batch.put(Table::TREES, &segment_key(tip.tree_id, tip.size()), &row);
        let head = Head { goal: tip.key, size: tip.size(), root: tip.frontier.root() };
        self.heads.push((head, tip.tree_id));
        self.leaves += leaves.len() as u64;
        head
    }

    /// Gives the root log's present size a tree head, and so a checkpoint.
    pub fn add_tree_head(&mut self, time: u64, attachment: Vec<u8>) -> &TreeHead {
        let Edge { log, tree_head, .. } = &mut self.edge;
        for heads in self.heads.chunks(HEADS_IN_A_SEGMENT) {
            let (leaves, mut entries) = (heads.iter().map(|(head, _)| head.leaf()).collect::<Vec<_>>(), Vec::new());
            for (head, tree_id) in heads.iter().filter(|_| self.lists_heads) {
                entries.put_slice(&head.encode());
                entries.put_u64(*tree_id);
            }
            let row = Segment::encode(log, &leaves, 0, &entries);
            self.batch.put(Table::LOG, &segment_key(LOG, log.size()), &row);
        }
        self.heads.clear();
        let leaves = tree_head.leaves + std::mem::take(&mut self.leaves);
        *tree_head =
            TreeHead { size: log.size(), root: log.root(), time: rising(time, tree_head.time), leaves, attachment };
        self.batch.put(Table::TREE_HEADS, &tree_head.size.to_be_bytes(), &tree_head.encode());
        tree_head
    }

    /// Writes everything durably, as [`Forest::write`] does, and returns the new edge.
    pub fn commit(self) -> Result<Edge, Error> {
        assert!(self.heads.is_empty(), "every head must lie under a tree head");
        self.forest.write(self.batch)?;
        Ok(self.edge)
    }
}
