//! Letting content expire: reading each goal when the [schedule](crate::core::expire) says so, erasing what is due, and noting
//! when to come back.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use counterfoil_proto::{
    event::{Cause as ErasureCause, Erased},
    time,
};
use counterfoil_rules::retention::{RetentionPolicy, SHORT_RETENTION, is_short};
use counterfoil_tlog::{CLOCK_SKEW, GoalKey};
use futures_util::future::join_all;

use super::{Custody, erase::Order, plan::Plan};
use crate::{
    Cause, RequestError,
    clock::SECOND,
    core::expire::{Rescheduling, WitnessedArrivals, follow, rounded},
    storage::disk::rows::{self, DUE, due_key},
};

const PAUSE: Duration = Duration::from_millis(500);
const GOALS_AT_ONCE: usize = 256;
/// So many goals are worked on together, so that their erasures share a commit.
const GOALS_TOGETHER: usize = 16;
/// A goal that could not be read is tried again after so long, unless the failure is one that passes.
const AFTER_FAILURE: u64 = 60 * 60 * SECOND;
/// A goal with content that is due, and that no witness has seen, is looked at again after at least so long.
const AWAITING_WITNESS: u64 = 5 * SECOND;

/// How far the task has got.
#[derive(Default)]
struct Position {
    /// How many heads it has followed.
    heads: Option<u64>,
    /// The key in `DUE` from which it goes on. It starts over only when it has caught up, since that means stepping over the
    /// tombstones of all the rows that it has deleted.
    due: Vec<u8>,
}

impl Custody {
    /// Runs until the ledger stops.
    pub async fn keep_expiring(self) {
        let policy = self.retention;
        if policy.default.is_some_and(is_short) {
            tracing::warn!("--retention: {SHORT_RETENTION}");
        }
        let mut position = Position::default();
        loop {
            // A failure has been logged, and leaves its rows for the next round.
            let is_behind = (self.replica.progress().trouble().is_none() || self.has_halted())
                && self.round(policy, &mut position).await.unwrap_or_default();
            if !is_behind {
                self.replica.scheduler.sleep(PAUSE).await;
            }
        }
    }

    async fn reschedule(&self, changes: Rescheduling) -> Result<(), RequestError> {
        if self.has_halted() {
            return self.replica.with(move |_, forest| changes.write(forest)).await;
        }
        self.intake
            .run(0, move |transaction| {
                transaction.reschedule(&changes);
                Ok(())
            })
            .await
    }

    /// Does some of what is due, and says whether more is.
    async fn round(&self, policy: RetentionPolicy, position: &mut Position) -> Result<bool, RequestError> {
        let (start, from) = (position.heads, std::mem::take(&mut position.due));
        // What is scheduled already expires even while no more can be.
        let mut has_more = false;
        if let Ok(followed) = self.replica.with(move |replica, forest| follow(replica, forest, policy, start)).await {
            if let Some(changes) = followed.changes {
                self.reschedule(changes).await?;
            }
            (position.heads, has_more) = (Some(followed.heads), followed.has_more);
        }
        let now = self.replica.clock.confirmed().to_be_bytes();
        let due =
            self.replica.with(move |_, forest| rows::scan(forest, DUE, &from, |key| key < &now[..], GOALS_AT_ONCE));
        let mut changes = Rescheduling::default();
        changes.done.extend(due.await?.into_iter().map(|(key, _)| key));
        if changes.done.is_empty() {
            return Ok(has_more);
        }
        position.due = changes.done.get(GOALS_AT_ONCE - 1).cloned().unwrap_or_default();
        self.catch_up().await?;
        let goals: BTreeSet<GoalKey> =
            changes.done.iter().filter_map(|key| key.last_chunk().copied().map(GoalKey)).collect();
        let expire = async |goal: GoalKey| {
            // One goal that cannot be read must not stand in the way of the others.
            let next = self.expire(goal, policy).await.unwrap_or_else(|why| {
                if why.cause == Cause::Retired {
                    return None;
                }
                let is_mended_soon = why.cause == Cause::Damaged && self.replica.storage.bucket.is_some();
                let pause = if why.cause == Cause::Unavailable || is_mended_soon { SECOND } else { AFTER_FAILURE };
                Some(self.replica.clock.confirmed() + pause)
            });
            next.map(|next| due_key(next, goal))
        };
        for goals in Vec::from_iter(goals).chunks(GOALS_TOGETHER) {
            changes.due.extend(join_all(goals.iter().copied().map(expire)).await.into_iter().flatten());
        }
        self.reschedule(changes).await.map(|()| has_more || !position.due.is_empty())
    }

    /// Erases what is due in a goal, unless that is on hold, and says when more will be.
    async fn expire(&self, key: GoalKey, policy: RetentionPolicy) -> Result<Option<u64>, RequestError> {
        let goal = self.reader.find(&key.to_string()).await?;
        let (tree_id, now, planned) = (goal.tree_id, self.replica.clock.confirmed(), Arc::new(goal.clone()));
        let read =
            self.replica.with_goal(key, move |it, forest| WitnessedArrivals::read(&it.checkpoints, forest, tree_id));
        let arrivals = read.await?;
        let found = self.reader.consult_all(&goal, move |state, contents| {
            let (mut due, mut next, mut is_early) = (Vec::new(), None::<u64>, false);
            let retentions = state.retentions(policy, contents);
            for (fact, retention) in state.facts().iter().zip(retentions) {
                let Some(retention) = retention.filter(|_| state.fields(fact.event.index) > 0) else { continue };
                let (received, span) = (time::to_nanos(&fact.received.unwrap_or_default()), rows::nanos(retention));
                let expiry = match arrivals.start_of_retention(fact.event.index, received) {
                    Some(start) => start.saturating_add(span),
                    None => (now + AWAITING_WITNESS)
                        .max(now.saturating_add(span).saturating_sub(CLOCK_SKEW.as_secs() * SECOND)),
                };
                if expiry <= now {
                    due.push(fact.event.index);
                    is_early |= Some(retention) != policy.default && is_short(retention);
                } else {
                    next = next.into_iter().chain([rounded(expiry, span)]).min();
                }
            }
            ((!due.is_empty()).then(|| Plan::new(&planned, state, contents, due)), next, is_early)
        });
        let (plan, next, is_early) = found.await?;
        if let Some(plan) = plan {
            let erased = Erased { cause: ErasureCause::Expired.into(), ..Erased::default() };
            let order = Order { erased, reason: String::new(), is_dry_run: false };
            if self.carry_out(vec![plan], order).await?.iter().any(|done| done.event.is_some()) && is_early {
                tracing::warn!(goal_key = %key, "content has expired after less than six months");
            }
        }
        Ok(next)
    }
}
