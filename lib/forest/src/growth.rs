//! Appending. One writer at a time holds the [`Edge`], stages a [`Growth`], and commits it whole.

use bytes::BufMut;
use counterfoil_tlog::{GoalKey, Hash, Head, merkle::Frontier};

use crate::{Batch, Error, Forest, Mark, Order, Segment, Table, forest::LOG, tree::segment_key};

const HEADS_IN_A_SEGMENT: usize = 256;

/// What a writer must remember of the forest as a whole. Its size does not depend on the number of goals.
#[derive(Clone, Debug)]
pub struct Edge {
    log: Frontier,
    mark: Mark,
    last_birth: u64,
}

impl Edge {
    /// Reads it from the store.
    pub fn load(forest: &Forest) -> Result<Self, Error> {
        let mark = forest.last_mark()?;
        let log = Frontier::load(&mut forest.log(), mark.size)?;
        if log.root() != mark.root {
            return Err(Error::Damaged("the root log does not make the root of its last checkpoint".into()));
        }
        let newest = forest.goals(0..=u64::MAX, Order::NewestFirst, 1)?;
        Ok(Self { log, mark, last_birth: newest.first().map_or(LOG, |goal| goal.birth) })
    }

    /// The root log's frontier.
    pub fn log(&self) -> &Frontier {
        &self.log
    }

    /// The latest mark.
    pub fn mark(&self) -> &Mark {
        &self.mark
    }
}

/// What a writer must know of one goal to append to it. It can be dropped and loaded again at any time between commits.
#[derive(Clone, Debug)]
pub struct Tip {
    key: GoalKey,
    birth: u64,
    frontier: Frontier,
}

impl Tip {
    /// Reads it from the store, if the goal is there.
    pub fn load(forest: &Forest, key: GoalKey) -> Result<Option<Self>, Error> {
        let Some(birth) = forest.birth(key)? else { return Ok(None) };
        let mut tree = forest.tree(birth);
        let size = tree.size()?;
        Ok(Some(Self { key, birth, frontier: Frontier::load(&mut tree, size)? }))
    }

    /// The goal's birth.
    pub fn birth(&self) -> u64 {
        self.birth
    }

    /// The number of its leaves.
    pub fn size(&self) -> u64 {
        self.frontier.size()
    }
}

/// Heads and marks on their way to the store.
///
/// If it is dropped, or its commit fails, the tips that it grew are ahead of the disk and must be dropped too.
pub struct Growth<'a> {
    forest: &'a Forest,
    batch: Batch<'a>,
    edge: Edge,
    /// Heads since the last mark, each with its goal's birth, and the number of leaves that they add.
    heads: Vec<(Head, u64)>,
    leaves: u64,
    lists_heads: bool,
}

impl<'a> Growth<'a> {
    /// Starts from `edge`, which must be the forest's latest.
    pub fn new(forest: &'a Forest, edge: &Edge) -> Self {
        Self { forest, batch: forest.batch(), edge: edge.clone(), heads: Vec::new(), leaves: 0, lists_heads: true }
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

    /// The number of heads since the last mark, and of the leaves that they add.
    pub fn unmarked(&self) -> (usize, usize) {
        (self.heads.len(), self.leaves as usize)
    }

    /// Starts the tree of a goal that the forest does not have, first seen at `time`. It must then be grown.
    pub fn plant(&mut self, key: GoalKey, label: &[u8], time: u64) -> Tip {
        let birth = time.max(self.edge.last_birth + 1);
        self.edge.last_birth = birth;
        self.batch.put(Table::GOALS_BY_KEY, &key.0, &birth.to_be_bytes());
        self.batch.put(Table::GOALS_BY_BIRTH, &birth.to_be_bytes(), &[&key.0, label].concat());
        Tip { key, birth, frontier: Frontier::default() }
    }

    /// Appends at least one leaf to a goal, and the goal's new head to the root log.
    pub fn grow(&mut self, tip: &mut Tip, leaves: &[Hash], attachment: &[u8]) -> Head {
        assert!(!leaves.is_empty(), "a head must add a leaf");
        let position = self.edge.log.size() + self.heads.len() as u64;
        let row = Segment::encode(&mut tip.frontier, leaves, position, attachment);
        self.batch.put(Table::TREES, &segment_key(tip.birth, tip.size()), &row);
        let head = Head { goal: tip.key, size: tip.size(), root: tip.frontier.root() };
        self.heads.push((head, tip.birth));
        self.leaves += leaves.len() as u64;
        head
    }

    /// Marks the root log's present size as one that has a checkpoint.
    pub fn mark(&mut self, time: u64, attachment: Vec<u8>) -> &Mark {
        let Edge { log, mark, .. } = &mut self.edge;
        for heads in self.heads.chunks(HEADS_IN_A_SEGMENT) {
            let (leaves, mut entries) = (heads.iter().map(|(head, _)| head.leaf()).collect::<Vec<_>>(), Vec::new());
            for (head, birth) in heads.iter().filter(|_| self.lists_heads) {
                entries.put_slice(&head.encode());
                entries.put_u64(*birth);
            }
            let row = Segment::encode(log, &leaves, 0, &entries);
            self.batch.put(Table::LOG, &segment_key(LOG, log.size()), &row);
        }
        self.heads.clear();
        let leaves = mark.leaves + std::mem::take(&mut self.leaves);
        *mark = Mark { size: log.size(), root: log.root(), time: time.max(mark.time), leaves, attachment };
        self.batch.put(Table::MARKS, &mark.size.to_be_bytes(), &mark.encode());
        mark
    }

    /// Writes everything durably, as [`Forest::write`] does, and returns the new edge.
    pub fn commit(self) -> Result<Edge, Error> {
        assert!(self.heads.is_empty(), "every head must lie under a mark");
        self.forest.write(self.batch)?;
        Ok(self.edge)
    }
}
