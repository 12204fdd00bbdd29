//! Retiring goals: removing them with their records and ids, and keeping only their hashes.
//!
//! One commit gives a goal its last event, takes its id out of every table, and has its pieces dropped from their packs. A
//! [purge](super::purge) then removes what the journal, the table files and the snapshots still have of it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use counterfoil_forest::{Error, Forest, Goal, is_far_ahead};
use counterfoil_proto::{
    event::{Cause as RetirementCause, Retired, event::Kind},
    ledger::{RetireRequest, RetireResponse},
    time::to_nanos,
};
use counterfoil_record::{limits, own_event};
use counterfoil_rules::retention::SIX_MONTHS;
use counterfoil_tlog::{CLOCK_SKEW, GoalKey};

use super::{Custody, Named, mentions::Mentions, record::check_order};
use crate::{
    Arrivals, Cause, RequestError,
    clock::SECOND,
    core::{
        Replica,
        decide::{Transaction, Unanswered},
    },
    storage::{
        Checkpoints, Retiring,
        disk::rows::{Changes, MEMBERS, NOTICED, SETTINGS, nanos},
        goals_left_in_packs, group_of, is_retired,
        packs::Marks,
    },
};

/// A goal that grows while it is read is read again, so many times.
const ATTEMPTS: usize = 3;
const OVERRIDE: &str = "give --early to retire it all the same";

/// A goal as it was read.
pub(super) struct Candidate {
    pub goal: Goal,
    pub size: u32,
    subjects: BTreeSet<String>,
    /// The longest retention of the content that it still has, and the least that a ceiling sets. Both are in nanoseconds.
    pub retention: Option<u64>,
    pub least_retention: u64,
    /// When the ledger received its last event, in nanoseconds since 1970.
    last_received: u64,
    /// How long it was to be kept is then not known, so only a person retires it.
    pub is_damaged: bool,
}

impl Candidate {
    /// Whether six months have passed since a witness saw its last event, which is how an audit counts them.
    fn is_past_six_months(&self, replica: &Replica, forest: &Forest) -> Result<bool, Error> {
        match forest.covered_from(&self.goal, self.size.saturating_sub(1).into()) {
            Err(Error::OutOfRange(_)) => Ok(false),
            covered => is_old(replica, forest, covered? - 1, Duration::from_nanos(nanos(SIX_MONTHS))),
        }
    }

    /// Why the goal must still be kept, if it must. An `early` order overrides all but a ceiling.
    fn objection(&self, replica: &Replica, forest: &Forest, early: bool) -> Result<Option<String>, Error> {
        let age = replica.clock.confirmed().saturating_sub(self.last_received);
        let why = if age < self.least_retention {
            let end =
                jiff::Timestamp::from_nanosecond(i128::from(self.last_received) + i128::from(self.least_retention));
            format!("must be kept until {:.0}, by a ceiling's `least_retention`", end.unwrap_or(jiff::Timestamp::MAX))
        } else if early {
            return Ok(None);
        } else if self.is_damaged {
            format!("is damaged, so that its retention is not known; {OVERRIDE}")
        } else if self.retention.is_some() {
            format!("has content whose retention has not expired; {OVERRIDE}")
        } else if !self.is_past_six_months(replica, forest)? {
            format!("has had an event in the last six months, so that every audit of its period would fail; {OVERRIDE}")
        } else {
            return Ok(None);
        };
        Ok(Some(format!("nothing was retired, since {} {why}", Named::of(&self.goal).id)))
    }
}

/// Whether the head at `position` is older than `period`. As with expiry, that must be so by a witness's clock too.
pub(super) fn is_old(replica: &Replica, forest: &Forest, position: u64, period: Duration) -> Result<bool, Error> {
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

/// What to do about a goal that cannot be retired now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Otherwise {
    RetireNone,
    PassOver,
}

impl Custody {
    /// Retires goals. It returns once they are gone, also those of an earlier order that was cut short.
    pub async fn retire(
        &self,
        RetireRequest { goals: names, by, reason, dry_run, early }: RetireRequest,
    ) -> Result<RetireResponse, RequestError> {
        check_order(&by, Some(&reason))?;
        if !(1..=limits::HOLD_GOALS).contains(&names.len()) {
            return Err(Cause::Invalid.with(format!("goals: name from 1 to {} goals", limits::HOLD_GOALS)));
        }
        let order = Retired { cause: RetirementCause::Requested.into(), by, reason };
        for attempt in 1.. {
            let candidates = self.named_candidates(&names, early).await?;
            let done =
                if dry_run { self.check_only(candidates).await } else { self.retire_all(candidates, &order).await };
            match done {
                Err(why) if why.cause == Cause::TooEarly && attempt < ATTEMPTS => (),
                Err(why) => return Err(why),
                Ok(()) => break,
            }
        }
        let (mut left, mut goals) = (BTreeSet::new(), Vec::new());
        if !dry_run {
            self.purge().await?;
            left = self.left_in_packs().await?;
        }
        for name in &names {
            if left.contains(&self.reader.find_tree(name).await?.tree_id) {
                let why = format!(
                    "{name} is retired, but a pack that has it is damaged or missing. Put that back, or retire its other goals too"
                );
                return Err(Cause::Damaged.with(why));
            }
            goals.extend(self.reader.get_goal(name).await?.goal);
        }
        Ok(RetireResponse { goals, bucket_copies: self.bucket_copies() })
    }

    /// The tree ids of the goals that cannot be taken out of a pack.
    async fn left_in_packs(&self) -> Result<BTreeSet<u64>, RequestError> {
        // A pack may have been put back since an earlier order, whose purge is over. And another erasure may discard a draft just now.
        for _ in 0..ATTEMPTS {
            self.scrub_undamaged().await?;
            let left = self.replica.with(|_, forest| goals_left_in_packs(forest)).await?;
            if let Some(goals) = left.into_iter().collect() {
                return Ok(goals);
            }
        }
        Err(Cause::Unavailable.with(
            "the goals are retired, but an unused pack that may have them cannot be removed yet; see the ledger's log",
        ))
    }

    /// Reads those of the goals `names` that are not retired yet, and fails if one must still be kept.
    async fn named_candidates(&self, names: &[String], early: bool) -> Result<Vec<Candidate>, RequestError> {
        self.reader.catch_up_fully().await?;
        let mut candidates = Vec::<Candidate>::new();
        for name in names {
            let goal = self.reader.find_tree(name).await?;
            let id = Named::of(&goal).id;
            if id.starts_with(GoalKey::PREFIX) {
                return Err(Cause::Invalid.with(format!("goals: {id} is the ledger's own, and is never retired")));
            }
            if !is_retired(&goal) && candidates.iter().all(|other| other.goal != goal) {
                match self.candidate(goal).await {
                    // By another order, just now.
                    Err(why) if why.cause == Cause::Retired => (),
                    read => candidates.push(read?),
                }
            }
        }
        let weighed = self.replica.with(move |replica, forest| {
            let objection = candidates.iter().find_map(|it| it.objection(replica, forest, early).transpose());
            Ok(objection.transpose()?.map_or(Ok(candidates), Err))
        });
        weighed.await?.map_err(|why| Cause::NotAllowedNow.with(why))
    }

    async fn check_only(&self, candidates: Vec<Candidate>) -> Result<(), RequestError> {
        self.intake
            .run(0, move |transaction| candidates.iter().try_for_each(|it| transaction.check_retirable(it)))
            .await
    }

    async fn retire_all(&self, candidates: Vec<Candidate>, order: &Retired) -> Result<(), RequestError> {
        let mentions = Mentions::of(candidates.iter().map(|it| &it.goal));
        let mentions = self.replica.with(|_, forest| mentions.read(forest)).await?;
        self.commit_retirements(candidates, mentions, order.clone(), Otherwise::RetireNone).await.map(drop)
    }

    /// Reads `goal`. One that is damaged can be retired too.
    pub(super) async fn candidate(&self, goal: Goal) -> Result<Candidate, RequestError> {
        let unread = Candidate {
            goal: goal.clone(),
            size: 0,
            subjects: BTreeSet::new(),
            retention: None,
            least_retention: 0,
            last_received: 0,
            is_damaged: true,
        };
        let (found, policy) = (goal.clone(), self.retention);
        let read = self.reader.consult_all(&goal, move |state, contents| {
            let kept = (0..).zip(state.retentions(policy, contents)).filter(|(index, _)| state.fields(*index) > 0);
            Candidate {
                goal: found,
                size: state.size(),
                subjects: state.facts().iter().flat_map(|fact| fact.subjects.clone()).collect(),
                retention: kept.filter_map(|(_, it)| it.map(nanos)).max(),
                least_retention: state.least_retention(contents).map_or(0, nanos),
                last_received: state
                    .facts()
                    .iter()
                    .filter_map(|it| it.received.as_ref().map(to_nanos))
                    .max()
                    .unwrap_or(0),
                is_damaged: false,
            }
        });
        match read.await {
            Err(why) if why.cause == Cause::Damaged => {
                let size = self.replica.with(move |_, forest| forest.tree(goal.tree_id).size()).await?;
                Ok(Candidate { size: size as u32, ..unread })
            }
            read => read,
        }
    }

    /// Retires `candidates` in one commit, and gives their `mentions` back.
    pub(super) async fn commit_retirements(
        &self,
        candidates: Vec<Candidate>,
        mentions: Mentions,
        order: Retired,
        otherwise: Otherwise,
    ) -> Result<Mentions, RequestError> {
        let (_turn, _no_new_alerts) = (self.packing_turn.read().await, self.replica.indexing.lock().await);
        let mentions = Arc::new(self.replica.with(|_, forest| mentions.read_on(forest)).await?);
        let known = mentions.clone();
        self.intake.run(0, move |transaction| transaction.retire(&candidates, &known, &order, otherwise)).await?;
        Ok(Arc::unwrap_or_clone(mentions))
    }
}

impl Transaction<'_> {
    /// Refuses a `candidate` that cannot be retired now.
    fn check_retirable(&mut self, Candidate { goal, size, .. }: &Candidate) -> Result<(), Unanswered> {
        let (named, refuse) = (Named::of(goal), |cause: Cause, why: String| Err(Unanswered::Refused(cause.with(why))));
        self.open([&named])?;
        let (id, holds) = (&named.id, self.holds_on(goal.key)?);
        if !holds.is_empty() {
            let holds = holds.join(" and ");
            return refuse(
                Cause::NotAllowedNow,
                format!("nothing was retired, since {id} is on hold until {holds} is lifted"),
            );
        }
        if self.state.has_held(goal.key) {
            return refuse(
                Cause::NotAllowedNow,
                format!("nothing was retired, since a request in {id} waits for a person"),
            );
        }
        // What it has spent must be in its mandate's sum before it goes.
        let mandate = self.writer.rows.get(self.forest, MEMBERS, &goal.key.0)?.and_then(|row| row.try_into().ok());
        match mandate.map(|key| self.count_draws(GoalKey(key))) {
            Some(Err(Unanswered::Refused(why))) if why.cause == Cause::Damaged => (),
            counted => drop(counted.transpose()?),
        }
        if self.size(goal.key)? != *size {
            return refuse(
                Cause::TooEarly,
                format!("nothing was retired, since {id} is still getting events; stop it first"),
            );
        }
        Ok(())
    }

    fn retire(
        &mut self,
        candidates: &[Candidate],
        mentions: &Mentions,
        order: &Retired,
        otherwise: Otherwise,
    ) -> Result<(), Unanswered> {
        let mut chosen = Vec::new();
        for candidate in candidates {
            match self.check_retirable(candidate) {
                Err(Unanswered::Refused(why)) if why.cause == Cause::Retired => (),
                Err(Unanswered::Refused(why))
                    if otherwise == Otherwise::PassOver && why.cause != Cause::Unavailable => {}
                checked => chosen.push(checked.map(|()| candidate)?),
            }
        }
        if chosen.is_empty() {
            return Ok(());
        }
        // All is read before anything is recorded, or a failed read would leave a goal that the record calls retired.
        let (mut marks, mut changes, mut due) =
            (Marks::after(self.forest, &self.writer.rows)?, Changes::default(), Vec::new());
        for Candidate { goal, size, subjects, .. } in chosen {
            mentions.remove(self.forest, &mut changes, goal, subjects)?;
            let event =
                own_event(&goal.key.to_string(), *size, self.replica.clock.timestamp(), Kind::Retired(order.clone()));
            let batch = Arrivals::in_group(self.replica, &self.sender.name, &group_of(self.forest, goal)?, event)?;
            due.push((goal.key, batch, Retiring::find(self.forest, &self.writer.rows, &marks, goal)?));
        }
        for (goal, batch, retiring) in due {
            let record = self.writer.stage_retirement(self.forest, goal, &batch).map_err(Unanswered::Failed)?;
            retiring.stage(&mut changes, &mut marks, &record);
        }
        marks.retired = self.writer.next_commit();
        marks.stage(&mut changes);
        changes.put(SETTINGS, NOTICED, self.state.noticed.to_be_bytes());
        self.writer.rows.append(&mut changes);
        Ok(())
    }
}
