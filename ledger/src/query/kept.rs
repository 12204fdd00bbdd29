//! The goals that were read lately, kept so that the next question reads only what is new.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use counterfoil_rules::GoalState;
use lru::LruCache;
use tokio::sync::OwnedMutexGuard;

use super::Reader;
use crate::{Scheduler, clock::Clock, core::Replica, storage::disk::Slot};

/// What a goal is taken to hold until it has been read.
const UNREAD_BYTES: usize = 1024;
const IDLE: Duration = Duration::from_secs(10 * 60);

/// A goal as far as it has been read.
#[derive(Default)]
pub(crate) struct Reading {
    pub state: GoalState,
    /// Where each of its events lies.
    pub slots: Vec<Slot>,
}

impl Reading {
    pub fn footprint(&self) -> usize {
        self.state.footprint() + self.slots.capacity() * size_of::<Slot>()
    }
}

/// Whoever holds the lock continues the goal, and others who ask meanwhile find that done.
pub(super) type Shared = Arc<tokio::sync::Mutex<Reading>>;

struct Entry {
    reading: Shared,
    bytes: usize,
    /// By the monotonic clock.
    used: Duration,
}

struct Cache {
    /// By the goal's tree id.
    entries: LruCache<u64, Entry>,
    bytes: usize,
    /// The goal that was read last is kept whatever its size.
    most_bytes: usize,
    clock: Arc<Clock>,
    scheduler: Arc<dyn Scheduler>,
}

pub(super) struct KeptGoals(Mutex<Cache>);

impl KeptGoals {
    fn lock(&self) -> MutexGuard<'_, Cache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn new(Replica { clock, scheduler, .. }: &Replica, most_bytes: usize) -> Self {
        let (entries, clock, scheduler) = (LruCache::unbounded(), clock.clone(), scheduler.clone());
        Self(Mutex::new(Cache { entries, bytes: 0, most_bytes, clock, scheduler }))
    }

    /// The goal with the tree `tree_id`, which is about to be read.
    pub(super) fn get(&self, tree_id: u64) -> Shared {
        let mut cache = self.lock();
        let (reading, bytes) = cache
            .entries
            .peek(&tree_id)
            .map_or_else(|| (Shared::default(), UNREAD_BYTES), |it| (it.reading.clone(), it.bytes));
        cache.put(tree_id, reading.clone(), bytes);
        reading
    }

    /// The goal with the tree `tree_id` has been read, and may have grown.
    pub(super) fn put(&self, tree_id: u64, reading: &OwnedMutexGuard<Reading>) {
        self.lock().put(tree_id, OwnedMutexGuard::mutex(reading).clone(), reading.footprint());
    }
}

impl Cache {
    fn put(&mut self, tree_id: u64, reading: Shared, bytes: usize) {
        let replaced = self.entries.put(tree_id, Entry { reading, bytes, used: self.clock.monotonic() });
        self.bytes = self.bytes + bytes - replaced.map_or(0, |entry| entry.bytes);
        self.evict(|cache, _| cache.bytes > cache.most_bytes && cache.entries.len() > 1);
    }

    /// Drops the goals that were used least lately, as long as that `is_due`.
    fn evict(&mut self, is_due: impl Fn(&Self, &Entry) -> bool) {
        let mut evicted = Vec::new();
        while self.entries.peek_lru().is_some_and(|(_, entry)| is_due(self, entry))
            && let Some((_, entry)) = self.entries.pop_lru()
        {
            self.bytes -= entry.bytes;
            evicted.push(entry);
        }
        // Freeing a large goal takes too long for a thread that serves the network.
        if !evicted.is_empty() {
            self.scheduler.spawn_blocking(Box::new(move || drop(evicted)));
        }
    }
}

impl Reader {
    /// Drops the goals that nobody has asked about for a while. Runs until the ledger stops.
    pub(crate) async fn drop_idle_goals(self: Arc<Self>) {
        loop {
            self.replica.scheduler.sleep(IDLE / 10).await;
            self.kept_goals.lock().evict(|cache, entry| cache.clock.since(entry.used) > IDLE);
        }
    }
}
