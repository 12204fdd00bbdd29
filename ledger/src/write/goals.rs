//! The goals that are being written to. Memory is bounded: a goal that has gone quiet is dropped, and read again from
//! its tree's segments if it comes back.

use counterfoil_forest::{Error, Forest, Tip};
use counterfoil_tlog::{GoalKey, Hash};
use hashbrown::HashTable;
use lru::LruCache;

use crate::store::{Slot, rows::MEMBERS};

/// So many goals are kept whatever their size, so that a goal larger than the cache is not read again for each event.
const ALWAYS_KEPT: usize = 4;
const GOAL_BYTES: usize = 512;
const EVENT_BYTES: usize = 32;

/// A goal's tree, or what it takes to start one.
pub(super) enum Tree {
    Planted(Tip),
    New { id: String, first_seen: u64 },
}

pub(super) struct OpenGoal {
    pub tree: Tree,
    /// One for every event, published or not.
    pub slots: Vec<Slot>,
    /// The leaf hashes of the last events, which no head covers yet.
    pub unpublished: Vec<Hash>,
    /// The key of the mandate that its first opening with one names.
    pub mandate: Option<GoalKey>,
    /// The group of its first record, once a writer with a group has come to it.
    pub group: Option<Box<str>>,
    /// Whether it is known to be marked as grown for that mandate.
    pub is_marked: bool,
    /// Positions in `slots`.
    by_fingerprint: HashTable<u32>,
}

/// The table takes its bucket from the low bits and its tag from the high ones.
fn spread(fingerprint: u32) -> u64 {
    u64::from(fingerprint) << 32 | u64::from(fingerprint)
}

impl OpenGoal {
    fn load(forest: &Forest, key: GoalKey, new: impl FnOnce() -> Result<Tree, Error>) -> Result<Self, Error> {
        let (tree, stored) = match Tip::load(forest, key)? {
            Some(tip) => {
                let slots = Slot::read(&mut forest.tree(tip.birth()), 0..tip.size())?;
                (Tree::Planted(tip), slots)
            }
            None => (new()?, Vec::new()),
        };
        let (slots, by_fingerprint) = (Vec::with_capacity(stored.len()), HashTable::with_capacity(stored.len()));
        let mandate = forest.get(MEMBERS, &key.0)?.and_then(|row| row.try_into().ok()).map(GoalKey);
        let mut goal =
            Self { tree, slots, unpublished: Vec::new(), mandate, group: None, is_marked: false, by_fingerprint };
        for slot in stored {
            goal.index(slot);
        }
        Ok(goal)
    }

    /// The events whose ids have this fingerprint. Nearly always there is none.
    pub fn candidates(&self, fingerprint: u32) -> impl Iterator<Item = (u32, Slot)> {
        let found =
            self.by_fingerprint.iter_hash(spread(fingerprint)).map(|index| (*index, self.slots[*index as usize]));
        found.filter(move |(_, slot)| slot.fingerprint == fingerprint)
    }

    fn index(&mut self, slot: Slot) -> u32 {
        let index = self.slots.len() as u32;
        self.slots.push(slot);
        let hash = |index: &u32| spread(self.slots[*index as usize].fingerprint);
        self.by_fingerprint.insert_unique(spread(slot.fingerprint), index, hash);
        index
    }

    fn bytes(&self) -> usize {
        GOAL_BYTES + EVENT_BYTES * self.slots.len()
    }
}

/// What has happened to the open goals since the last checkpoint, and what they take.
#[derive(Default)]
pub(super) struct Tally {
    /// The goals with unpublished events, in the order in which they got the first.
    pub grown: Vec<GoalKey>,
    pub events: usize,
    bytes: usize,
}

pub(super) struct OpenGoals {
    pub cache: LruCache<GoalKey, OpenGoal>,
    pub tally: Tally,
    /// What is kept after a checkpoint.
    cache_bytes: usize,
    /// What may be held before one.
    ceiling: usize,
}

/// One open goal, ready to be appended to.
pub(super) struct Handle<'a> {
    pub goal: &'a mut OpenGoal,
    key: GoalKey,
    tally: &'a mut Tally,
}

impl Handle<'_> {
    /// Adds an event, and returns its index.
    pub fn push(self, slot: Slot, leaf: Hash) -> u32 {
        self.tally.grown.extend(self.goal.unpublished.is_empty().then_some(self.key));
        self.tally.events += 1;
        self.tally.bytes += EVENT_BYTES;
        self.goal.unpublished.push(leaf);
        self.goal.index(slot)
    }
}

impl OpenGoals {
    pub fn new(cache_bytes: usize) -> Self {
        Self { cache: LruCache::unbounded(), tally: Tally::default(), cache_bytes, ceiling: cache_bytes }
    }

    /// The goal with `key`, from memory, from the store, or else as `new` describes it.
    pub fn open(
        &mut self,
        forest: &Forest,
        key: GoalKey,
        new: impl FnOnce() -> Result<Tree, Error>,
    ) -> Result<Handle<'_>, Error> {
        let load = || OpenGoal::load(forest, key, new).inspect(|goal| self.tally.bytes += goal.bytes());
        let goal = self.cache.try_get_or_insert_mut(key, load)?;
        Ok(Handle { goal, key, tally: &mut self.tally })
    }

    /// Whether a checkpoint must be made at once, so that goals can be dropped.
    pub fn is_overfull(&self) -> bool {
        self.tally.bytes > self.ceiling
    }

    /// Drops the goals that were used longest ago. It does nothing while memory holds what the trees on disk do not.
    pub fn trim(&mut self) {
        if !self.tally.grown.is_empty() {
            return;
        }
        while self.tally.bytes > self.cache_bytes
            && self.cache.len() > ALWAYS_KEPT
            && let Some((_, goal)) = self.cache.pop_lru()
        {
            self.tally.bytes -= goal.bytes();
        }
        self.ceiling = self.tally.bytes.max(self.cache_bytes) + self.cache_bytes / 2;
    }
}
