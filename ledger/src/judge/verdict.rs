//! What the judge makes of one goal.

use bytes::Buf;
use counterfoil_forest::{Error, Forest, Goal};
use counterfoil_proto::{Duration, Timestamp, ledger::Alert, time};
use counterfoil_rules::{Failure, GoalState, work::TOLERANCE};
use counterfoil_tlog::GoalKey;
use counterfoil_views::Judged;

use super::{alerts, is_about_a_stop};
use crate::{
    clock::SECOND,
    core::Replica,
    query::index::Entry,
    storage::{
        disk::rows::{FEED_FROM, SETTINGS, mandate_key, nanos},
        limits::GroupLimits,
    },
};

/// How soon a goal is tried again that could not be read.
const AFTER_DAMAGE: u64 = 30 * SECOND;
/// The same for one in which a banned agent could not be stopped, or whose mandate could not be counted.
const AFTER_DELAY: u64 = 5 * SECOND;

/// What a verdict depends on besides its goal.
pub(super) struct Circumstances {
    pub now: Timestamp,
    pub limits: GroupLimits,
    pub silent_after: Duration,
    /// The events under so many heads came before the ledger had a feed.
    pub old_heads: u64,
}

impl Circumstances {
    pub fn load(replica: &Replica, forest: &Forest, silent_after: Duration) -> Result<Self, Error> {
        // In this order, since the row is written before the first head that it does not count.
        let heads = forest.last_tree_head()?.size;
        let old_heads = forest.get(SETTINGS, FEED_FROM)?.map_or(Ok(heads), |row| row.as_slice().try_get_u64())?;
        Ok(Self { now: replica.clock.timestamp(), limits: GroupLimits::load(forest)?, silent_after, old_heads })
    }

    /// How many events the goal with the tree `tree_id` had before the ledger had a feed.
    pub fn old_events(&self, forest: &Forest, tree_id: u64) -> u32 {
        if self.old_heads == 0 { 0 } else { forest.tree(tree_id).size_at(self.old_heads).unwrap_or(0) as u32 }
    }
}

pub(super) struct Verdict {
    pub goal: Goal,
    /// Its `told` has only the keys that are to count as told with no alert.
    pub entry: Entry,
    /// Findings and silent work, each with the keys by which it is known again.
    pub conditions: Vec<(Vec<u64>, Alert)>,
    /// Denials and held requests, each with the index of its decision.
    pub decisions: Vec<(u32, Alert)>,
    /// Whether a banned agent still runs in it.
    pub has_banned: bool,
    /// The key of its mandate, if that may have been overdrawn.
    pub mandate: Option<GoalKey>,
}

impl Verdict {
    /// For a goal with the `earlier` entry, whose first so many events are too old to be news.
    pub fn new(
        goal: Goal,
        state: &GoalState,
        judged: &Judged,
        earlier: &Entry,
        old_events: u32,
        circumstances: &Circumstances,
    ) -> Self {
        let (mut entry, now) = (Entry { tallies: judged.tallies(), ..Entry::new(state, judged) }, circumstances.now);
        let (mut conditions, mut revisits) =
            (Vec::new(), Vec::from_iter(judged.next_deadline().map(|it| time::to_nanos(&it) + 1)));
        // What is only missing may be on its way, as the spans around a trace's first ones always are.
        let missing_since = Some(earlier.missing_since).filter(|since| *since > 0).unwrap_or(time::to_nanos(&now));
        let overdue = missing_since + nanos(TOLERANCE).min(nanos(circumstances.silent_after));
        for Failure { finding, is_lasting, reports } in judged.failures() {
            let keys: Vec<u64> = reports.into_iter().map(|event| alerts::key(&finding.rule, event)).collect();
            let is_awaited = !is_lasting && !is_about_a_stop(&finding.rule) && time::to_nanos(&now) < overdue;
            let is_old = state.size() <= old_events
                || earlier.events == 0
                    && finding.events.iter().all(|it| it.index < old_events)
                    && is_lasting
                    && old_events > 0;
            if is_old || keys.iter().any(|key| earlier.told.binary_search(key).is_ok()) {
                entry.told.extend(keys);
            } else if is_awaited {
                entry.missing_since = missing_since;
            } else {
                conditions.push((keys, alerts::of_finding(judged, finding)));
            }
        }
        revisits.extend((entry.missing_since > 0).then_some(overdue));

        let silence = judged.silence(now, circumstances.silent_after);
        revisits.extend(silence.next.map(|next| time::to_nanos(&next)));
        for (item, heard) in silence.work {
            let key = alerts::key(&format!("silent since {heard}"), Some(item.fact.event.index));
            conditions.push((vec![key], alerts::of_silence(judged, item, heard)));
        }

        let has_banned = !judged.tree().banned_branches(&circumstances.limits.bans(state.group())).is_empty();
        revisits.extend(has_banned.then(|| time::to_nanos(&now) + AFTER_DELAY));
        entry.revisit = revisits.into_iter().min().unwrap_or(0);
        let decisions = alerts::of_decisions(state, judged, earlier.events.max(old_events));
        let mandate =
            state.mandate().filter(|_| state.has_unallowed_spend()).map(|name| mandate_key(state.group(), name));
        Self { goal, entry, conditions, decisions, has_banned, mandate }
    }

    /// Has the goal judged again soon after `now`, whether or not it grows.
    pub fn revisit_soon(&mut self, now: u64) {
        let planned = Some(self.entry.revisit).filter(|time| *time > 0);
        self.entry.revisit = planned.unwrap_or(u64::MAX).min(now + AFTER_DELAY);
    }

    /// For a goal of `group` that cannot be read.
    pub fn damaged(goal: Goal, earlier: Entry, group: String, now: u64) -> Self {
        let entry = Entry { revisit: now + AFTER_DAMAGE, told: Vec::new(), ..earlier.damaged(group) };
        Self { goal, entry, conditions: Vec::new(), decisions: Vec::new(), has_banned: false, mandate: None }
    }
}
