//! Judging goals as they grow, off the write path.
//!
//! The judge follows the root log's heads. For each goal that has grown it writes the goal's entry in the [index](crate::query::index)
//! and what is news to the feed, together with how far it has come. All of that goes through the sequencer in one commit, so every
//! ledger of a bucket has the same feed, and one that takes over repeats and misses no alert.
//!
//! While it has much to do, it runs at a low priority, so a flood of events makes it fall behind and does not slow the flood. A large goal is only
//! marked as *pending*, and judged by a second task, so that it holds up no other goal's alerts.

mod alerts;
mod follow;
mod standing;
mod store;
mod verdict;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use counterfoil_proto::time::from_duration;
use counterfoil_rules::Rule;
use counterfoil_views::Judged;
use follow::Follower;
use futures_util::{FutureExt, future::join_all};
use store::Update;
use verdict::{Circumstances, Verdict};

use crate::{
    Cause, Intake, Reader, RequestError, Task, Tuning,
    control::enforce_bans,
    core::{Pause, Replica},
    query::index::Entry,
    storage::{
        disk::rows::{self, PENDING},
        group_of,
    },
};

/// The least time from one round to the next. A goal that grows all the time is judged once in each.
const ROUND: Duration = Duration::from_millis(200);
/// After a round with more than so many goals it is this, since each goal costs much however little it has grown.
const CROWDED_ROUND: (usize, Duration) = (500, Duration::from_millis(300));
/// How often it looks whether anything has fallen due.
const TICK: Duration = Duration::from_millis(500);
/// How often it looks for alarms and deadlines.
const WATCH: Duration = Duration::from_secs(2);
/// How long it waits for the stops that it has asked for.
const PATIENCE: Duration = Duration::from_secs(1);
/// A pending goal is read in steps of so many events, between which others can have it.
const STEP_EVENTS: u32 = 50_000;
/// After work on a pending goal it rests so many times as long.
const REST: u32 = 4;

#[derive(Clone)]
pub(crate) struct Judge {
    replica: Arc<Replica>,
    reader: Arc<Reader>,
    intake: Intake,
    tuning: Tuning,
}

impl Judge {
    pub fn new(reader: Arc<Reader>, intake: Intake, tuning: Tuning) -> Self {
        Self { replica: reader.replica.clone(), reader, intake, tuning }
    }

    pub fn tasks(self) -> [Task; 3] {
        [self.clone().follow().boxed(), self.clone().judge_pending().boxed(), self.watch().boxed()]
    }

    /// Returns once this ledger is the one to judge. One that its witnesses have stopped still is, since that is an alarm.
    async fn until_leading(&self) {
        self.replica
            .until(|it| {
                it.pause == Some(Pause::Halted) || !it.is_away() && matches!(it.pause, None | Some(Pause::Outrun))
            })
            .await;
    }

    async fn follow(self) {
        let (replica, cache_bytes) = (&self.replica, usize::from(self.tuning.judge_cache) << 20);
        let (mut follower, silent_after) = (None, from_duration(self.tuning.silent_after));
        loop {
            self.until_leading().await;
            let (started, seen) = (replica.clock.monotonic(), replica.progress().published.size);
            let mut working = follower.take().unwrap_or_else(|| Follower::new(cache_bytes));
            let round = replica.yielding(working.is_busy(), move |replica, forest| {
                working.round(replica, forest, silent_after).map(|round| (working, round))
            });
            // A failure has been logged, and the next round starts from what is stored.
            let outcome = match round.await {
                Ok((kept, (update, has_more))) => {
                    follower = Some(kept);
                    let length = if update.verdicts.len() > CROWDED_ROUND.0 { CROWDED_ROUND.1 } else { ROUND };
                    self.conclude(update).await.map(|()| (has_more, length))
                }
                Err(why) => Err(why),
            };
            match outcome {
                Ok((true, _)) => (),
                Ok((false, length)) => {
                    replica.scheduler.sleep(length.saturating_sub(replica.clock.since(started))).await;
                    replica.within(TICK - length, |progress| progress.published.size > seen).await;
                }
                Err(_) => replica.scheduler.sleep(WATCH).await,
            }
        }
    }

    /// Counts the mandates that `update` has come upon, stores it, and then stops its banned agents.
    async fn conclude(&self, mut update: Update) -> Result<(), RequestError> {
        // A goal is revisited until it is counted and stopped, and that is stored with its verdict, so a crash loses neither.
        let mandates = BTreeSet::from_iter(update.verdicts.iter().filter_map(|verdict| verdict.mandate));
        let counts = mandates.into_iter().map(|key| async move {
            let count = self.intake.run(0, move |transaction| transaction.count_draws(key).map(|_| key));
            self.replica.scheduler.timeout(ROUND, count).await?.ok()
        });
        let counted = BTreeSet::from_iter(join_all(counts).await.into_iter().flatten());
        let uncounted = update.verdicts.iter_mut().filter(|it| it.mandate.is_some_and(|key| !counted.contains(&key)));
        uncounted.for_each(|verdict| verdict.revisit_soon(self.replica.clock.now()));

        let banned = update.verdicts.iter().filter(|verdict| verdict.has_banned);
        let banned = banned.map(|verdict| (verdict.goal.key, verdict.entry.group.clone())).collect();
        self.store(update).await?;
        self.replica.scheduler.timeout(PATIENCE, enforce_bans(&self.intake, banned)).await;
        Ok(())
    }

    async fn judge_pending(self) {
        let (replica, mut from) = (&self.replica, Vec::new());
        loop {
            self.until_leading().await;
            let (started, start) = (replica.clock.monotonic(), std::mem::take(&mut from));
            let next = replica.with(move |_, forest| rows::scan(forest, PENDING, &start, |_| true, 1)).await;
            let Some(tree_id) = next.ok().and_then(|rows| Some(u64::from_be_bytes(*rows.first()?.0.first_chunk()?)))
            else {
                replica.scheduler.sleep(ROUND).await;
                continue;
            };
            from = (tree_id + 1).to_be_bytes().into();
            if let Ok(verdict) = self.judge_large(tree_id).await {
                let busy = replica.clock.since(started);
                drop(self.conclude(Update { verdicts: vec![verdict], ..Update::default() }).await);
                replica.scheduler.sleep(REST * busy.min(WATCH)).await;
            }
        }
    }

    /// Through the readers' cache, since whoever is alerted will want to see the goal.
    async fn judge_large(&self, tree_id: u64) -> Result<Verdict, RequestError> {
        let silent_after = from_duration(self.tuning.silent_after);
        let read = self.replica.with(move |replica, forest| {
            let (goal, size) = (forest.goal_with_tree(tree_id)?, forest.tree(tree_id).size().unwrap_or_default());
            let (circumstances, earlier) =
                (Circumstances::load(replica, forest, silent_after)?, Entry::load(forest, tree_id)?);
            Ok((
                circumstances.old_events(forest, tree_id),
                group_of(forest, &goal)?,
                goal,
                size as u32,
                circumstances,
                earlier,
            ))
        });
        let (old_events, group, goal, size, circumstances, earlier) = read.await?;
        let judge = async {
            for events in (STEP_EVENTS..size).step_by(STEP_EVENTS as usize).filter(|events| *events > earlier.events) {
                let started = self.replica.clock.monotonic();
                self.reader.consult(&goal, events, |_, _| ()).await?;
                self.replica.scheduler.sleep(REST * self.replica.clock.since(started).min(WATCH)).await;
            }
            let (found, earlier, clock) = (goal.clone(), earlier.clone(), self.replica.clock.clone());
            let judged = self.reader.consult_all(&goal, move |state, contents| {
                let circumstances = Circumstances { now: clock.timestamp(), ..circumstances };
                let judged = Judged::from(state.judge(circumstances.now, contents));
                Verdict::new(found, state, &judged, &earlier, old_events, &circumstances)
            });
            judged.await
        };
        match judge.await {
            Err(why) if why.cause == Cause::Damaged => {
                Ok(Verdict::damaged(goal, earlier, group, self.replica.clock.now()))
            }
            verdict => verdict,
        }
    }

    async fn watch(self) {
        loop {
            self.until_leading().await;
            let (witnesses, damage) = (self.reader.witnesses().witnesses, self.reader.damage());
            let standing =
                self.replica.with(move |replica, forest| standing::changed(replica, forest, &witnesses, &damage));
            if let Ok(Some(standing)) = standing.await {
                drop(self.store(Update { standing: Some(standing), ..Update::default() }).await);
            }
            self.replica.scheduler.sleep(WATCH).await;
        }
    }
}

fn is_about_a_stop(rule: &str) -> bool {
    rule == Rule::RanAfterStop.name() || rule == Rule::StopUnanswered.name()
}
