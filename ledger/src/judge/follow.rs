//! One round of the judge: the goals that have grown since the last, those that are due again, and those that a new ban concerns.

use std::{collections::BTreeSet, ops::ControlFlow};

use counterfoil_forest::{Error, Forest, Order, Tree};
use counterfoil_proto::{Duration, time};
use counterfoil_views::Judged;
use lru::LruCache;

use super::{
    store::Update,
    verdict::{Circumstances, Verdict},
};
use crate::{
    clock::SECOND,
    core::Replica,
    query::{
        Reading,
        index::{Entry, Position, Query},
    },
    storage::{
        disk::rows::{self, REVISITS},
        group_of, is_retired,
    },
};

/// A round takes at most so many heads and so many revisits, and ends once it has read so many events.
const HEADS: u64 = 10_000;
const REVISITS_AT_ONCE: usize = 1000;
const EVENTS: u64 = 20_000;
/// Each of the two parts also ends after this time, since a goal that needs inference can cost far more than its size says. Alerts
/// wait for the round's end, and so does a ledger that is stopping.
const LONGEST: std::time::Duration = std::time::Duration::from_secs(1);
/// After a round of at most so many events, the next runs at the usual priority. A machine that is busy with other programs then does not delay alerts.
const FEW_EVENTS: u64 = 2000;
/// A goal with more events is made pending.
const LARGE_EVENTS: u64 = 20_000;
/// A revisit that was noted less than so long ago may not have been committed yet.
const MARGIN: u64 = 60 * SECOND;
/// A goal that has not been judged for so long is dropped from memory. Many are never closed.
const IDLE: u64 = 600 * SECOND;
/// About the least that an event takes in memory.
const EVENT_BYTES: u64 = 1024;

/// The goals that are growing, as far as they have been read.
pub(super) struct Follower {
    /// Each with the time at which it was last judged.
    readings: LruCache<u64, (Reading, u64)>,
    bytes: usize,
    most_bytes: usize,
    /// How many events this round has read.
    events: u64,
    /// How many the ledger had when the round began.
    leaves: u64,
}

impl Follower {
    pub fn new(most_bytes: usize) -> Self {
        Self { readings: LruCache::unbounded(), bytes: 0, most_bytes, events: 0, leaves: 0 }
    }

    pub fn is_busy(&self) -> bool {
        self.events > FEW_EVENTS
    }

    /// What is to be stored, and whether there is more to do at once.
    pub fn round(
        &mut self,
        replica: &Replica,
        forest: &Forest,
        silent_after: Duration,
    ) -> Result<(Update, bool), Error> {
        let (position, circumstances) = (Position::load(forest)?, Circumstances::load(replica, forest, silent_after)?);
        let (mut update, mut seen, now) = (Update::default(), BTreeSet::new(), time::to_nanos(&circumstances.now));
        (self.events, self.leaves) = (0, forest.last_tree_head()?.leaves);
        self.trim(now);
        sweep(forest, &position, &circumstances, &mut update)?;
        // Before any goal is judged, since a goal is judged only once in a round, and so must have the events of all these heads.
        let (lag, mut heads) = (position.lag(forest)?, position.heads);

        let is_due = |key: &[u8]| key < &now.to_be_bytes()[..];
        let due = rows::scan(forest, REVISITS, &position.revisited.to_be_bytes(), is_due, REVISITS_AT_ONCE)?;
        let started = replica.clock.monotonic();
        for (key, _) in &due {
            if self.events >= EVENTS / 2 || replica.clock.since(started) > LONGEST {
                break;
            }
            let tree_id = key.last_chunk().copied().map_or(0, u64::from_be_bytes);
            if seen.insert(tree_id) {
                self.judge(replica, forest, tree_id, &circumstances, &mut update)?;
            }
            update.revisited.push(key.clone());
        }
        let has_more_due = update.revisited.len() < due.len() || due.len() == REVISITS_AT_ONCE;
        // The next scan starts past the tombstones of this one.
        let last = update.revisited.last().and_then(|key| key.first_chunk().copied().map(u64::from_be_bytes));
        update.revisited_until = last.map(|last| last.min(replica.clock.confirmed()).saturating_sub(MARGIN));

        let (grown, started) = (forest.heads(heads..heads + lag.min(HEADS))?, replica.clock.monotonic());
        for (_, tree_id) in grown {
            if seen.insert(tree_id) {
                if self.events >= EVENTS || replica.clock.since(started) > LONGEST {
                    break;
                }
                self.judge(replica, forest, tree_id, &circumstances, &mut update)?;
            }
            heads += 1;
        }
        update.heads = Some(position.heads..heads).filter(|heads| !heads.is_empty());
        Ok((update, has_more_due || heads < position.heads + lag))
    }

    /// Judges the goal with the tree `tree_id` with all the events that it has by now, unless that has been done.
    fn judge(
        &mut self,
        replica: &Replica,
        forest: &Forest,
        tree_id: u64,
        circumstances: &Circumstances,
        update: &mut Update,
    ) -> Result<(), Error> {
        let (earlier, now) = (Entry::load(forest, tree_id)?, time::to_nanos(&circumstances.now));
        let mut tree = forest.tree(tree_id);
        let size = tree.size();
        if size.as_ref().is_ok_and(|size| earlier.is_current(*size, now)) {
            return Ok(());
        }
        let mut reading =
            self.readings.pop(&tree_id).inspect(|(it, _)| self.bytes -= it.footprint()).unwrap_or_default().0;
        let goal = forest.goal_with_tree(tree_id)?;
        if is_retired(&goal) {
            return Ok(());
        }
        if size.as_ref().is_ok_and(|size| *size > LARGE_EVENTS) {
            update.pending.push(tree_id);
            return Ok(());
        }
        let old_events = circumstances.old_events(forest, tree_id);
        let judged = size.and_then(|size| {
            let is_stale = reading.state.size() == 0 && size > 0 && self.is_stale(forest, &mut tree, size)?;
            // Judging a goal again costs about a twentieth of reading it.
            self.events += 1 + size.saturating_sub(reading.state.size().into()) + size / 20;
            reading.consult(&replica.storage, forest, tree_id, size as u32, |state, contents| {
                let judged = Judged::from(state.judge(circumstances.now, contents));
                let verdict = Verdict::new(goal.clone(), state, &judged, &earlier, old_events, circumstances);
                (verdict, !is_stale && (judged.tree().closing().is_none() || judged.tree().is_running()))
            })
        });
        match judged {
            Ok((verdict, may_grow)) => {
                update.verdicts.push(verdict);
                if may_grow {
                    self.bytes += reading.footprint();
                    self.readings.put(tree_id, (reading, now));
                    self.trim(now);
                }
            }
            Err(error @ Error::Damaged(_)) => {
                replica.storage.damage.suspect(Some(goal.key), &error);
                let group = group_of(forest, &goal)?;
                update.verdicts.push(Verdict::damaged(goal, earlier, group, now));
            }
            Err(Error::Gone(_)) => (),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Whether other goals have had more events since the last of this one than the cache can hold. A judge that was not behind
    /// would have dropped it by now.
    fn is_stale(&self, forest: &Forest, tree: &mut Tree<'_>, size: u64) -> Result<bool, Error> {
        let then = forest.tree_head_at_or_after(tree.segment(size - 1)?.position + 1)?;
        Ok(then.is_some_and(|then| then.leaves + self.most_bytes as u64 / EVENT_BYTES < self.leaves))
    }

    fn trim(&mut self, now: u64) {
        while self.readings.peek_lru().is_some_and(|(_, (_, used))| self.bytes > self.most_bytes || used + IDLE < now)
            && let Some((_, (oldest, _))) = self.readings.pop_lru()
        {
            self.bytes -= oldest.footprint();
        }
    }
}

/// Has the running goals revisited that have an agent under a ban which is new.
fn sweep(
    forest: &Forest,
    position: &Position,
    circumstances: &Circumstances,
    update: &mut Update,
) -> Result<(), Error> {
    let bans = || circumstances.limits.0.values().flat_map(|limits| &limits.bans);
    for ban in bans().filter(|ban| !position.swept.contains(&ban.id)) {
        Query::running(&ban.agent, &ban.group).visit(forest, 0..=u64::MAX, Order::OldestFirst, |tree_id| {
            update.to_revisit.push(tree_id);
            ControlFlow::Continue(())
        })?;
    }
    update.swept = Some(bans().map(|ban| ban.id.clone()).collect()).filter(|ids| *ids != position.swept);
    Ok(())
}
