//! The states of the goals that are being asked about. Their memory is bounded: one that has gone quiet is dropped, and built
//! again from the goal's records if it comes back.

use std::{
    collections::BTreeMap,
    sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError},
    time::Duration,
};

use counterfoil_rules::GoalState;
use counterfoil_tlog::GoalKey;
use lru::LruCache;

/// So many are kept whatever their size, so that a goal larger than the cache is not read again for each request.
const ALWAYS_KEPT: usize = 4;

#[derive(Default)]
pub(super) struct Kept {
    pub state: GoalState,
    /// Whether the rules have had to read more of an event's content than the sequencer's thread may.
    pub has_large_content: bool,
}

pub(super) struct States {
    cache: LruCache<GoalKey, Kept>,
    /// The footprints of those in the cache, where none changes.
    bytes: usize,
    most_bytes: usize,
    /// Those that workers have. A worker that fails gives nothing back.
    lent: BTreeMap<GoalKey, Receiver<Kept>>,
}

impl States {
    pub fn new(most_bytes: usize) -> Self {
        Self { cache: LruCache::unbounded(), bytes: 0, most_bytes, lent: BTreeMap::new() }
    }

    /// Takes the state of `goal` out of the cache. If there is none, it is one with no records.
    pub fn take(&mut self, goal: GoalKey) -> Kept {
        self.cache.pop(&goal).inspect(|kept| self.bytes -= kept.state.footprint()).unwrap_or_default()
    }

    pub fn peek(&self, goal: GoalKey) -> Option<&Kept> {
        self.cache.peek(&goal)
    }

    pub fn put(&mut self, goal: GoalKey, kept: Kept) {
        self.bytes += kept.state.footprint();
        self.cache.put(goal, kept);
    }

    /// Takes out the one that was used longest ago, unless all fit.
    pub fn evict(&mut self) -> Option<Kept> {
        let is_overfull = self.cache.len() > ALWAYS_KEPT && self.bytes > self.most_bytes;
        let (goal, _) = self.cache.peek_lru().filter(|_| is_overfull)?;
        Some(self.take(*goal))
    }

    /// A worker has the state of `goal`, and will send it `back`.
    pub fn lend(&mut self, goal: GoalKey, back: Receiver<Kept>) {
        self.lent.insert(goal, back);
    }

    pub fn is_lent(&self, goal: GoalKey) -> bool {
        self.lent.contains_key(&goal)
    }

    /// How many are lent.
    pub fn lent(&self) -> usize {
        self.lent.len()
    }

    /// Waits up to `patience` for the worker that has `goal`.
    pub fn wait_for(&mut self, goal: GoalKey, patience: Duration) {
        let Some(back) = self.lent.remove(&goal) else { return };
        match back.recv_timeout(patience) {
            Ok(kept) => self.put(goal, kept),
            Err(RecvTimeoutError::Timeout) => self.lend(goal, back),
            Err(RecvTimeoutError::Disconnected) => (),
        }
    }

    /// Takes back the states of all workers that have finished.
    pub fn collect(&mut self) {
        for (goal, back) in std::mem::take(&mut self.lent) {
            match back.try_recv() {
                Ok(kept) => self.put(goal, kept),
                Err(TryRecvError::Empty) => self.lend(goal, back),
                Err(TryRecvError::Disconnected) => (),
            }
        }
    }
}
