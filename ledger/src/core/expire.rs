//! The schedule by which content expires.
//!
//! The write path only notes the retentions that scopes state. Expiry follows the root log's heads, and for each goal that has grown
//! notes the earliest time at which the new content could be due. Only at that time is the goal read.

use std::collections::BTreeSet;

use counterfoil_forest::{Error, Forest};
use counterfoil_rules::retention::RetentionPolicy;
use counterfoil_tlog::{CLOCK_SKEW, GoalKey};

use super::{Replica, decide::Transaction};
use crate::{
    clock::SECOND,
    storage::{
        Checkpoints,
        disk::rows::{self, Changes, DUE, FOLLOWED, RETAINED, due_key},
    },
};

const HEADS_AT_ONCE: u64 = 10_000;
/// The first release kept a schedule on each machine, under the empty key. That is no guide to what the others have.
const FOLLOWED_KEY: &[u8] = b"committed";

/// `due`, rounded up by at most a hundredth of `retention`, so that a goal is not read again for each of its events.
pub(crate) fn rounded(due: u64, retention: u64) -> u64 {
    due.checked_next_multiple_of((retention / 100).clamp(SECOND, 24 * 60 * 60 * SECOND)).unwrap_or(u64::MAX)
}

/// The shortest retention that any scope of `goal` states.
fn shortest(forest: &Forest, goal: GoalKey) -> Result<Option<u64>, Error> {
    let first = rows::scan(forest, RETAINED, &goal.0, |key| key.starts_with(&goal.0), 1)?;
    Ok(first.first().and_then(|(key, _)| key.last_chunk().copied().map(u64::from_be_bytes)))
}

/// Changes to the schedule, which are committed together.
#[derive(Default)]
pub(crate) struct Rescheduling {
    /// The keys in [`DUE`] that go, and then those that come.
    pub done: Vec<Vec<u8>>,
    pub due: BTreeSet<Vec<u8>>,
    followed: Option<Vec<u8>>,
}

/// What [`follow`] has come to.
pub(crate) struct Followed {
    /// How many heads are covered once the `changes` are committed.
    pub heads: u64,
    pub has_more: bool,
    pub changes: Option<Rescheduling>,
}

/// Works out when the goals of some heads after `followed` are due. A head that is dated in the future is taken to be from now.
pub(crate) fn follow(
    replica: &Replica,
    forest: &Forest,
    policy: RetentionPolicy,
    followed: Option<u64>,
) -> Result<Followed, Error> {
    let (now, damage) = (replica.clock.confirmed(), &replica.storage.damage);
    // Under another policy, every goal is looked at again.
    let (default, minimum) = (policy.default.map(rows::nanos), policy.minimum.map(rows::nanos));
    let before = default.unwrap_or(u64::MAX).to_be_bytes();
    let after: Vec<u8> = minimum.into_iter().flat_map(u64::to_be_bytes).collect();
    let (row, size) = (forest.get(FOLLOWED, FOLLOWED_KEY)?, forest.last_tree_head()?.size);
    let heads =
        |row: &[u8]| Some(u64::from_be_bytes(row.strip_prefix(&before)?.strip_suffix(&*after)?.try_into().ok()?));
    let stored = row.as_deref().map(heads);
    let (start, is_changed) = (followed.max(stored.flatten()).unwrap_or(0), stored == Some(None));
    if start == size || !is_changed && default.is_none() && rows::scan(forest, RETAINED, &[], |_| true, 1)?.is_empty() {
        return Ok(Followed { heads: size, has_more: false, changes: None });
    }
    let (end, mut tree_head, mut due) =
        (size.min(start + HEADS_AT_ONCE), forest.tree_head_at_or_before(start)?, BTreeSet::new());
    for ((head, _), position) in forest.heads(start..end)?.into_iter().zip(start..) {
        if position >= tree_head.size {
            tree_head = forest.tree_head_at_or_after(position + 1)?.unwrap_or(tree_head);
        }
        if let Some(retention) = damage.or_default(shortest(forest, head.goal))?.into_iter().chain(default).min() {
            due.insert(due_key(rounded(tree_head.time.min(now).saturating_add(retention), retention), head.goal));
        }
    }
    let followed = Some([&before[..], &end.to_be_bytes(), &after].concat());
    Ok(Followed { heads: end, has_more: end < size, changes: Some(Rescheduling { done: Vec::new(), due, followed }) })
}

impl Rescheduling {
    fn stage(&self, rows: &mut Changes) {
        self.done.iter().for_each(|key| rows.delete(DUE, &key[..]));
        self.due.iter().for_each(|key| rows.put(DUE, &key[..], []));
        self.followed.iter().for_each(|row| rows.put(FOLLOWED, FOLLOWED_KEY, &row[..]));
    }

    /// Stores them with no commit, for a ledger that has halted and makes none.
    pub fn write(&self, forest: &Forest) -> Result<(), Error> {
        let mut rows = Changes::default();
        self.stage(&mut rows);
        rows.write(forest)
    }
}

impl Transaction<'_> {
    pub fn reschedule(&mut self, changes: &Rescheduling) {
        changes.stage(&mut self.writer.rows);
    }
}

/// When a goal's events arrived, by a second clock. The ledger's own may have been behind, and the events would then expire early.
#[derive(Default)]
pub(crate) struct WitnessedArrivals {
    /// Sizes of the goal, each with the earliest time at which the events below it count as having arrived.
    steps: Vec<(u64, u64)>,
}

impl WitnessedArrivals {
    /// Those of the goal with the tree `tree_id`.
    pub fn read(checkpoints: &Checkpoints, forest: &Forest, tree_id: u64) -> Result<Self, Error> {
        if checkpoints.needs_nobody() {
            return Ok(Self { steps: vec![(u64::MAX, 0)] });
        }
        let (mut tree, mut steps, mut index) = (forest.tree(tree_id), Vec::new(), 0);
        let size = tree.size()?;
        while index < size {
            let segment = tree.segment(index)?;
            let Some(cosigned) = Checkpoints::first_cosigned(forest, segment.position + 1)? else { break };
            index = segment.range.end;
            steps.push((index, cosigned.saturating_sub(CLOCK_SKEW.as_secs()).saturating_mul(SECOND)));
        }
        Ok(Self { steps })
    }

    /// The time from which the retention of the event at `index` runs, if a witness has seen it.
    pub fn start_of_retention(&self, index: u32, received: u64) -> Option<u64> {
        let step = self.steps.partition_point(|(size, _)| *size <= index.into());
        self.steps.get(step).map(|(_, earliest)| received.max(*earliest))
    }
}
