//! Retiring the goals that have had no event for as long as the operator has set.
//!
//! It follows the root log's heads, that far behind. A goal is looked at when its last head is reached. One that cannot be retired
//! then is on hold, waits for a person or has content that is still to be kept, and gets a new head when that ends.

use std::time::Duration;

use counterfoil_forest::{Error, Forest, Goal, is_far_ahead};
use counterfoil_proto::{
    event::{Cause as RetirementCause, Retired},
    time::from_duration,
};
use counterfoil_rules::retention::{Policy, is_short};
use counterfoil_tlog::{CLOCK_SKEW, GoalKey};

use super::{Custody, mentions::Mentions, retire::Otherwise};
use crate::{
    Cause, RequestError,
    clock::SECOND,
    core::Replica,
    storage::{Checkpoints, is_retired, packs::Marks},
};

/// Each reading of the feed and the notices serves the goals of so many heads.
const HEADS_AT_ONCE: u64 = 100_000;
const GOALS_IN_ONE_COMMIT: usize = 256;
/// A sweep ends with a purge, which is costly. So they come once in a hundredth of the period, within these bounds.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const MOST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);
/// With no period, or after a failure, it looks so often.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

impl Custody {
    /// Runs until the ledger stops. With no `period` it only sees to the purge for an order that was cut short.
    pub(crate) async fn keep_retiring(self, period: Option<Duration>, policy: Policy) {
        if period.is_some_and(|period| is_short(from_duration(period))) {
            tracing::warn!("--retire-after: goals go in under six months, for which the AI Act has logs kept");
        }
        let (replica, mut next_sweep) = (&self.replica, Duration::ZERO);
        loop {
            replica.until(|progress| progress.trouble().is_none()).await;
            // A failure has been logged, and the next sweep goes on from the marks.
            if let Some(period) = period.filter(|_| replica.clock.monotonic() >= next_sweep)
                && self.sweep(period, policy).await.is_ok()
            {
                next_sweep = replica.clock.monotonic() + (period / 100).clamp(LEAST_PAUSE, MOST_PAUSE);
            }
            if self.marks().await.is_ok_and(|marks| marks.retired > marks.purge) {
                drop(self.begin_purge().await);
            }
            replica.scheduler.sleep(period.map_or(LOOK_AGAIN, |it| (it / 100).clamp(LEAST_PAUSE, LOOK_AGAIN))).await;
        }
    }

    async fn sweep(&self, period: Duration, policy: Policy) -> Result<(), RequestError> {
        let order = Retired { cause: RetirementCause::Expired.into(), ..Retired::default() };
        while let Some((heads, goals)) = self.replica.with(move |replica, forest| aged(replica, forest, period)).await?
        {
            let mentions = Mentions::of(goals.iter().map(|(goal, _)| goal));
            let mut mentions =
                if goals.is_empty() { mentions } else { self.replica.with(|_, forest| mentions.read(forest)).await? };
            for goals in goals.chunks(GOALS_IN_ONE_COMMIT) {
                let mut candidates = Vec::new();
                for (goal, size) in goals {
                    match self.candidate(goal.clone(), policy).await {
                        Err(why) if why.cause == Cause::Retired => (),
                        read => candidates.extend(Some(read?).filter(|it| !it.is_retained && it.size == *size)),
                    }
                }
                mentions = self.commit_retirements(candidates, mentions, order.clone(), Otherwise::PassOver).await?;
            }
            self.change_marks(|marks| marks.aged_heads = marks.aged_heads.max(heads)).await?;
        }
        Ok(())
    }
}

/// Whether the head at `position` is older than `period`. As with expiry, that must be so by a witness's clock too.
fn is_old(replica: &Replica, forest: &Forest, position: u64, period: Duration) -> Result<bool, Error> {
    let Some(tree_head) = forest.tree_head_at_or_after(position + 1)? else { return Ok(false) };
    let (now, mut time) = (replica.clock.confirmed(), tree_head.time);
    if !replica.checkpoints.needs_nobody() {
        let Some(cosigned) = Checkpoints::first_cosigned(forest, position + 1)? else { return Ok(false) };
        // A head that a wrong clock has dated must not hold up all that follow it.
        time = match is_far_ahead(time, now) {
            true => cosigned.saturating_mul(SECOND),
            false => time.max(cosigned.saturating_sub(CLOCK_SKEW.as_secs()).saturating_mul(SECOND)),
        };
    }
    Ok(u128::from(time) + period.as_nanos() <= now.into())
}

/// A goal, and how many events it has.
type Aged = (Goal, u32);

/// How many heads have been looked at once the next of the old ones have, and the goals whose last heads are among those.
fn aged(replica: &Replica, forest: &Forest, period: Duration) -> Result<Option<(u64, Vec<Aged>)>, Error> {
    let start = Marks::load(forest)?.aged_heads;
    let (mut end, mut goals) = (start, Vec::new());
    // Each checkpoint is tested, since times need not rise where a clock was wrong.
    while end < start + HEADS_AT_ONCE && is_old(replica, forest, end, period)? {
        end = forest.tree_head_at_or_after(end + 1)?.map_or(end + 1, |tree_head| tree_head.size);
    }
    for (head, tree_id) in forest.heads(start..end)? {
        if replica.storage.damage.or_default(forest.tree(tree_id).size())? == head.size {
            let goal = forest.goal_with_tree(tree_id)?;
            let is_kept = is_retired(&goal) || goal.label.starts_with(GoalKey::PREFIX.as_bytes());
            goals.extend((!is_kept).then_some((goal, head.size as u32)));
        }
    }
    Ok((end > start).then_some((end, goals)))
}
