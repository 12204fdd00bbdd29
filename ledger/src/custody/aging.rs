//! Retiring the goals that have had no event for as long as the operator has set.
//!
//! It follows the root log's heads, that far behind. A goal is looked at when its last head is reached. One that is on hold or waits for
//! a person gets a new head when that ends. One that is damaged or must still be kept is [`SPARED`] until a later time.

use std::time::Duration;

use bytes::Buf;
use counterfoil_forest::{Error, Forest, Goal};
use counterfoil_proto::{
    event::{Cause as RetirementCause, Retired},
    time::from_duration,
};
use counterfoil_rules::retention::is_short;
use counterfoil_tlog::GoalKey;

use super::{
    Custody,
    mentions::Mentions,
    retire::{Candidate, Otherwise, is_old},
};
use crate::{
    Cause, RequestError,
    core::Replica,
    storage::{
        disk::rows::{self, Changes, SPARED},
        is_retired,
        packs::Marks,
    },
};

/// Each reading of the feed and the notices serves the goals of so many heads.
const HEADS_AT_ONCE: u64 = 100_000;
const GOALS_IN_ONE_COMMIT: usize = 256;
/// A sweep ends with a purge, which is costly. So they come once in a hundredth of the period, within these bounds.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const MOST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);
/// With no period, or after a failure, it looks so often.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

fn pause(period: Duration) -> Duration {
    (period / 100).clamp(LEAST_PAUSE, MOST_PAUSE)
}

/// A goal whose last head is old enough.
struct Aged {
    goal: Goal,
    /// That of the head, and how many events it covers.
    position: u64,
    size: u64,
}

/// What is to become of such a goal.
enum Fate {
    Retire(Candidate),
    /// It is looked at again no earlier than at this time.
    Spare(u64),
    /// It has grown or is gone.
    Forget,
}

/// One part of a sweep.
struct Round {
    /// How many heads have been looked at after it.
    heads: u64,
    goals: Vec<Aged>,
    /// The keys of the rows of [`SPARED`] that it settles.
    spared: Vec<Vec<u8>>,
}

impl Custody {
    /// Runs until the ledger stops. With no `period` it only sees to the purge for an order that was cut short.
    pub(crate) async fn keep_retiring(self, period: Option<Duration>) {
        if period.is_some_and(|period| is_short(from_duration(period))) {
            tracing::warn!("--retire-after: goals go in under six months, for which the AI Act has logs kept");
        }
        let (replica, mut next_sweep) = (&self.replica, Duration::ZERO);
        loop {
            replica.until(|progress| progress.trouble().is_none()).await;
            // A failure has been logged, and the next sweep goes on from the marks.
            if let Some(period) = period.filter(|_| replica.clock.monotonic() >= next_sweep)
                && self.sweep(period).await.is_ok()
            {
                next_sweep = replica.clock.monotonic() + pause(period);
            }
            if self.marks().await.is_ok_and(|marks| marks.retired > marks.purge) {
                drop(self.begin_purge().await);
            }
            replica.scheduler.sleep(period.map_or(LOOK_AGAIN, |it| pause(it).min(LOOK_AGAIN))).await;
        }
    }

    async fn sweep(&self, period: Duration) -> Result<(), RequestError> {
        let order = Retired { cause: RetirementCause::Expired.into(), ..Retired::default() };
        while let Some(round) = self.replica.with(move |replica, forest| next_round(replica, forest, period)).await? {
            let (mut mentions, mut spared) = (Mentions::of(round.goals.iter().map(|it| &it.goal)), Vec::new());
            if !round.goals.is_empty() {
                mentions = self.replica.with(|_, forest| mentions.read(forest)).await?;
            }
            for goals in round.goals.chunks(GOALS_IN_ONE_COMMIT) {
                let mut candidates = Vec::new();
                for aged in goals {
                    match self.weigh(aged, period).await? {
                        Fate::Retire(candidate) => candidates.push(candidate),
                        Fate::Forget => (),
                        Fate::Spare(time) => {
                            let time = time.max(self.replica.clock.confirmed() + pause(period).as_nanos() as u64);
                            spared.push([time, aged.position].map(u64::to_be_bytes).concat());
                        }
                    }
                }
                mentions = self.commit_retirements(candidates, mentions, order.clone(), Otherwise::PassOver).await?;
            }
            let note = |marks: &mut Marks, changes: &mut Changes| {
                marks.aged_heads = marks.aged_heads.max(round.heads);
                round.spared.iter().for_each(|key| changes.delete(SPARED, &key[..]));
                spared.iter().for_each(|key| changes.put(SPARED, &key[..], []));
            };
            self.change_marks(note).await?;
        }
        Ok(())
    }

    async fn weigh(&self, aged: &Aged, period: Duration) -> Result<Fate, RequestError> {
        let candidate = match self.candidate(aged.goal.clone()).await {
            Ok(candidate) if aged.size == u64::from(candidate.size) => candidate,
            Err(why) if why.cause == Cause::Damaged => return Ok(Fate::Spare(0)),
            Err(why) if why.cause != Cause::Retired => return Err(why),
            _ => return Ok(Fate::Forget),
        };
        // The period counts again, since it may have been lengthened after the goal was spared.
        let (position, least) = (aged.position, candidate.least_retention.max(rows::nanos(from_duration(period))));
        let weighed = self.replica.with(move |replica, forest| {
            let is_free = !candidate.is_damaged && candidate.retention.is_none();
            if is_free && is_old(replica, forest, position, Duration::from_nanos(least))? {
                return Ok(Fate::Retire(candidate));
            }
            let time =
                forest.tree_head_at_or_after(position + 1)?.map_or(0, |it| it.time).min(replica.clock.confirmed());
            Ok(Fate::Spare(time.saturating_add(least.max(candidate.retention.unwrap_or(0)))))
        });
        weighed.await
    }
}

/// The next of the old heads, and those that were spared until now. `None` if there are none.
fn next_round(replica: &Replica, forest: &Forest, period: Duration) -> Result<Option<Round>, Error> {
    let (start, now) = (Marks::load(forest)?.aged_heads, replica.clock.confirmed().to_be_bytes());
    let (mut end, mut goals) = (start, Vec::new());
    // Each checkpoint is tested, since times need not rise where a clock was wrong.
    while end < start + HEADS_AT_ONCE && is_old(replica, forest, end, period)? {
        end = forest.tree_head_at_or_after(end + 1)?.map_or(end + 1, |tree_head| tree_head.size);
    }
    let spared = rows::scan(forest, SPARED, &[], |key| key < &now[..], HEADS_AT_ONCE as usize)?;
    let mut heads = Vec::from_iter((start..).zip(forest.heads(start..end)?));
    for (key, _) in &spared {
        let position = key.get(now.len()..).unwrap_or_default().try_get_u64()?;
        heads.extend(forest.heads(position..position + 1)?.pop().map(|head| (position, head)));
    }
    for (position, (head, tree_id)) in heads {
        // A goal whose size cannot be read is found to be damaged when it is weighed.
        if [0, head.size].contains(&replica.storage.damage.or_default(forest.tree(tree_id).size())?) {
            let goal = forest.goal_with_tree(tree_id)?;
            let is_kept = is_retired(&goal) || goal.label.starts_with(GoalKey::PREFIX.as_bytes());
            goals.extend((!is_kept).then_some(Aged { goal, position, size: head.size }));
        }
    }
    let spared = Vec::from_iter(spared.into_iter().map(|(key, _)| key));
    Ok((end > start || !spared.is_empty()).then_some(Round { heads: end, goals, spared }))
}
