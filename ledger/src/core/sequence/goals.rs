//! The goals that are being written to. Memory is bounded: a goal that has gone quiet is dropped, and read again from
//! its tree's segments if it comes back.

use counterfoil_forest::{Error, Forest, Tip};
use counterfoil_tlog::{GoalKey, Hash};
use lru::LruCache;

use super::{ids::Ids, limits::Digest};
use crate::storage::{
    disk::{Slot, rows::MEMBERS},
    retired, retirement,
};

/// So many goals are kept whatever their size, so that a goal larger than the cache is not read again for each event.
const ALWAYS_KEPT: usize = 4;
/// A goal is quiet once others have had so many events since its last. No event says that a goal will get no more.
const QUIET_EVENTS: u64 = 2_000_000;
/// A goal with so many events stays while there is room, quiet or not, since reading it again would hold up every append.
const LARGE_EVENTS: usize = 10_000;
const GOAL_BYTES: usize = 640;
const UNPUBLISHED_BYTES: usize = 2 * size_of::<(Hash, Slot)>();

/// A goal's tree, or what it takes to start one.
pub(super) enum Tree {
    Created(Tip),
    New { id: String, first_seen: u64 },
}

pub(super) struct OpenGoal {
    pub tree: Tree,
    /// Those of every event, published or not.
    pub ids: Ids,
    /// The last events, which no head covers yet.
    pub unpublished: Vec<(Hash, Slot)>,
    /// The key of the mandate that its first opening with one names.
    pub mandate: Option<GoalKey>,
    /// The group of its first record, once that has been needed.
    pub group: Option<Box<str>>,
    /// The last limits that were recorded in it, once that has been needed.
    pub limits: Option<Digest>,
    /// Whether it is known to be marked as grown for that mandate.
    pub is_marked: bool,
    /// Whether it has been retired. It then takes no event, but what it has is still published.
    pub is_retired: bool,
    /// Why the ids of its published events could not be read. It then takes no event, but what it has is still published.
    damage: Option<String>,
    /// [`Tally::clock`] when it was last opened.
    used: u64,
}

impl OpenGoal {
    fn load(forest: &Forest, key: GoalKey, new: impl FnOnce() -> Result<Tree, Error>) -> Result<Self, Error> {
        let (mut ids, mut damage, mut is_retired) = (Ids::default(), None, false);
        let tree = match Tip::load(forest, key)? {
            Some(tip) => {
                let slots = match Slot::read(&mut forest.tree(tip.tree_id()), 0..tip.size()) {
                    Err(Error::Damaged(why)) => {
                        damage = Some(why);
                        vec![Slot::decode(&[0; 16]); tip.size() as usize]
                    }
                    slots => slots?,
                };
                slots.iter().for_each(|slot| _ = ids.push(slot.fingerprint));
                is_retired = retirement(forest, tip.tree_id())?.is_some();
                Tree::Created(tip)
            }
            None => new()?,
        };
        let mandate = forest.get(MEMBERS, &key.0)?.and_then(|row| row.try_into().ok()).map(GoalKey);
        Ok(Self {
            tree,
            ids,
            unpublished: Vec::new(),
            mandate,
            group: None,
            limits: None,
            is_marked: false,
            is_retired,
            damage,
            used: 0,
        })
    }

    /// `None` until its first head.
    pub fn tree_id(&self) -> Option<u64> {
        if let Tree::Created(tip) = &self.tree { Some(tip.tree_id()) } else { None }
    }

    fn bytes(&self) -> usize {
        GOAL_BYTES + self.ids.bytes()
    }
}

/// What has happened to the open goals since the last checkpoint, and what they take.
#[derive(Default)]
pub(super) struct Tally {
    /// The goals with unpublished events, in the order in which they got the first, each with its tree id if it has one.
    pub grown: Vec<(Option<u64>, GoalKey)>,
    pub events: usize,
    bytes: usize,
    /// The number of events since the start.
    clock: u64,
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
        let Self { goal, key, tally } = self;
        if goal.unpublished.is_empty() {
            tally.grown.push((goal.tree_id(), key));
        }
        goal.unpublished.push((leaf, slot));
        let (before, index) = (goal.bytes(), goal.ids.push(slot.fingerprint));
        tally.bytes += goal.bytes() - before;
        tally.events += 1;
        tally.clock += 1;
        index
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
        let handle = self.open_for_replay(forest, key, new)?;
        if handle.goal.is_retired {
            return Err(retired());
        }
        handle.goal.damage.clone().map_or(Ok(handle), |why| Err(Error::Damaged(why)))
    }

    /// The same for events that are committed already, which even a damaged goal must take.
    pub fn open_for_replay(
        &mut self,
        forest: &Forest,
        key: GoalKey,
        new: impl FnOnce() -> Result<Tree, Error>,
    ) -> Result<Handle<'_>, Error> {
        let load = || OpenGoal::load(forest, key, new).inspect(|goal| self.tally.bytes += goal.bytes());
        let goal = self.cache.try_get_or_insert_mut(key, load)?;
        goal.used = self.tally.clock;
        Ok(Handle { goal, key, tally: &mut self.tally })
    }

    /// Whether a checkpoint must be made at once, so that goals can be dropped.
    pub fn is_overfull(&self) -> bool {
        self.tally.bytes + UNPUBLISHED_BYTES * self.tally.events > self.ceiling
    }

    /// Drops the goals that were used longest ago. It does nothing while memory holds what the trees on disk do not.
    pub fn trim(&mut self) {
        if !self.tally.grown.is_empty() {
            return;
        }
        while self.cache.len() > ALWAYS_KEPT
            && let Some((_, oldest)) = self.cache.peek_lru()
            && (self.tally.bytes > self.cache_bytes || oldest.used + QUIET_EVENTS < self.tally.clock)
            && let Some((key, oldest)) = self.cache.pop_lru()
        {
            if self.tally.bytes <= self.cache_bytes && oldest.ids.len() >= LARGE_EVENTS {
                self.cache.put(key, OpenGoal { used: self.tally.clock, ..oldest });
            } else {
                self.tally.bytes -= oldest.bytes();
            }
        }
        self.ceiling = self.tally.bytes.max(self.cache_bytes) + self.cache_bytes / 2;
    }
}

#[cfg(test)]
mod tests {
    use counterfoil_forest::{Store, local_disk};

    use super::*;

    #[test]
    fn small_quiet_goals_are_dropped_with_room_to_spare_but_not_before_their_events_are_published() {
        let scratch = tempfile::tempdir().unwrap();
        let (store, mut goals) =
            (Store::create(&local_disk(), &scratch.path().join("db")).unwrap(), OpenGoals::new(1 << 30));
        let push = |goals: &mut OpenGoals, keys: std::ops::Range<u8>| {
            for key in keys {
                let new = || Ok(Tree::New { id: String::new(), first_seen: 0 });
                let pushed = store.with(|forest| {
                    goals.open(forest, GoalKey([key; 32]), new).map(|it| it.push(Slot::decode(&[0; 16]), Hash([0; 32])))
                });
                pushed.unwrap();
            }
        };
        (0..LARGE_EVENTS).for_each(|_| push(&mut goals, 19..20));
        push(&mut goals, 0..20);
        goals.tally.clock += QUIET_EVENTS;
        push(&mut goals, 5..15);
        goals.trim();
        assert_eq!(goals.cache.len(), 20);
        goals.tally.grown.clear();
        goals.trim();
        assert!(goals.cache.iter().map(|(key, _)| key.0[0]).eq([19].into_iter().chain((5..15).rev())));
        assert_eq!(goals.tally.bytes, goals.cache.iter().map(|(_, goal)| goal.bytes()).sum::<usize>());
    }
}
