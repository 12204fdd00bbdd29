//! Erasing content on request, with the fields that quote it.

use std::sync::Arc;

use counterfoil_forest::Goal;
use counterfoil_proto::{
    event::{Cause as ErasureCause, Erased, event::Kind},
    ledger::{EraseRequest, EraseResponse, Erasure},
};
use counterfoil_quotes::Copies;
use counterfoil_rules::Reach;
use counterfoil_views::{BadBranch, BadSelection, Judged, Selection, index_in};

use super::{
    Custody, Named,
    plan::{Plan, listing},
    record::check_order,
};
use crate::{
    Cause, RequestError,
    core::decide::{Transaction, Unanswered},
    storage::has_unfinished_erasure,
};

/// So many goals' erasures share a commit, so that a subject with many goals does not hold up the writer.
const GOALS_IN_ONE_COMMIT: usize = 64;
/// An answer lists so many of the events that quote.
const LISTED: usize = 10_000;

/// Who erases, and why.
pub(super) struct Order {
    pub erased: Erased,
    pub reason: String,
    pub is_dry_run: bool,
}

impl Custody {
    /// Erases content. It returns once that is overwritten, also that of an earlier erasure that was cut short.
    pub async fn erase(&self, request: EraseRequest) -> Result<EraseResponse, RequestError> {
        let EraseRequest { goal: name, branch, event, subject, by, reason, dry_run } = request;
        check_order(&by, Some(&reason))?;
        self.catch_up().await?;
        let goals = match (name.as_str(), subject.as_str()) {
            ("", "") => return Err(Cause::Invalid.with("goal: name a goal, or else a subject")),
            ("", _) if !branch.is_empty() || !event.is_empty() => {
                return Err(Cause::Invalid.with("goal: a branch or an event needs its goal"));
            }
            ("", subject) => self.reader.goals_about(subject).await?,
            (name, _) => vec![self.reader.find(name).await?],
        };
        let (selection, mut plans, mut room) =
            (Selection { branch, event, subject: subject.clone() }, Vec::new(), LISTED);
        for goal in goals {
            let mut plan = match self.plan(goal.clone(), selection.clone(), Some(reason.clone())).await {
                // Damaged content cannot be searched. That must not keep a whole goal from being erased.
                Err(why) if why.cause == Cause::Damaged && selection == Selection::default() => {
                    self.plan(goal, Selection::default(), None).await
                }
                // One of a subject's goals has been retired meanwhile.
                Err(why) if why.cause == Cause::Retired && name.is_empty() => continue,
                plan => plan,
            }?;
            plan.listed.truncate(room);
            room -= plan.listed.len();
            plans.push(plan);
        }
        let erased = Erased { cause: ErasureCause::Requested.into(), by, subject, ..Erased::default() };
        let goals = self.carry_out(plans, Order { erased, reason, is_dry_run: dry_run }).await?;
        match goals.first().filter(|goal| !name.is_empty() && !goal.holds.is_empty()) {
            Some(Erasure { holds, .. }) => Err(Cause::NotAllowedNow.with(format!(
                "nothing was erased, since the goal is on hold until {} is lifted",
                holds.join(" and ")
            ))),
            None => Ok(EraseResponse { goals, bucket_copies: self.bucket_copies() }),
        }
    }

    /// With a `reason`, that and the rest of the goal are searched for quotes.
    async fn plan(&self, goal: Goal, selection: Selection, reason: Option<String>) -> Result<Plan, RequestError> {
        let (planned, now) = (goal.clone(), self.replica.clock.timestamp());
        let plan = self.reader.consult_all(&goal, move |state, contents| {
            let judged = Judged::from(state.judge(now, contents));
            for name in [&selection.branch, &selection.event] {
                refuse_an_index_that_is_an_id(&judged, name)?;
            }
            let events = judged.select(&selection).map_err(|why| match why {
                BadSelection::Branch(BadBranch::Ambiguous(..)) => Cause::Invalid.with(why.to_string()),
                _ => Cause::NotFound.with(why.to_string()),
            })?;
            let (id, unerased) = (Named::of(&planned).id, state.unerased(contents));
            let searched = counterfoil_quotes::Goal { id: &id, tree: judged.tree(), contents: &unerased };
            let Copies { quotes, in_reason } = reason.map(|reason| searched.copies(&events, &selection.subject, &reason)).unwrap_or_default();
            if let Some(index) = in_reason {
                return Err(Cause::Invalid.with(format!(
                    "reason: nothing was erased, since the reason quotes event #{index} of the goal {id}, and would keep that text. \
                     Give one that does not, such as the number of the request"
                )));
            }
            let listed = listing(&judged, &quotes);
            drop(judged);
            Ok(Plan::new(&planned, state, contents, events).with_quotes(listed))
        });
        plan.await?
    }

    /// Commits the erasures, apart from those in goals that are on hold, and overwrites the content.
    pub(super) async fn carry_out(&self, plans: Vec<Plan>, order: Order) -> Result<Vec<Erasure>, RequestError> {
        // Expiry does not wait for the bucket, where one rewrite can then serve many goals.
        let (is_awaited, is_dry_run) = (order.erased.cause() == ErasureCause::Requested, order.is_dry_run);
        let goals: Vec<String> = plans.iter().map(|plan| plan.goal.id.clone()).collect();
        let erasures = match self.has_halted() {
            true => self.erase_unrecorded(plans, order).await?,
            false => self.commit_erasures(plans, order).await?,
        };
        match if is_dry_run { Ok(()) } else { self.scrub(is_awaited).await } {
            // Damage or a bucket's hold that keeps another goal's erasure from finishing is no failure of this one.
            Err(why)
                if matches!(why.cause, Cause::Damaged | Cause::NotAllowedNow)
                    && !self.replica.with(move |_, forest| has_unfinished_erasure(forest, &goals)).await? =>
            {
                Ok(erasures)
            }
            scrubbed => scrubbed.map(|()| erasures),
        }
    }

    async fn commit_erasures(&self, plans: Vec<Plan>, order: Order) -> Result<Vec<Erasure>, RequestError> {
        let _turn = self.packing_turn.read().await;
        let commits = plans.len().div_ceil(GOALS_IN_ONE_COMMIT);
        let (mut erasures, mut plans, order) = (Vec::new(), plans.into_iter(), Arc::new(order));
        // At least once, so that a ledger that cannot write says so.
        for _ in 0..commits.max(1) {
            let (mut part, order) = (Vec::from_iter(plans.by_ref().take(GOALS_IN_ONE_COMMIT)), order.clone());
            let bytes = part.iter().map(|plan| size_of_val(plan.events.as_slice())).sum();
            erasures.extend(self.intake.run(bytes, move |transaction| transaction.erase(&mut part, &order)).await?);
        }
        Ok(erasures)
    }
}

impl Transaction<'_> {
    fn erase(&mut self, plans: &mut [Plan], order: &Order) -> Result<Vec<Erasure>, Unanswered> {
        self.open(plans.iter().map(|plan| &plan.goal))?;
        let foresee = |plan: &Plan| Ok(plan.foresee(self.holds_on(plan.goal.key)?));
        let mut erasures = plans.iter().map(foresee).collect::<Result<Vec<_>, Unanswered>>()?;
        // All is read before anything is recorded, or a failed read would leave content that the record calls erased.
        let mut due = Vec::new();
        for (plan, erasure) in plans.iter_mut().zip(&mut erasures) {
            if erasure.holds.is_empty() && !order.is_dry_run && !plan.events.is_empty() {
                self.update_findings(plan)?;
                let located = |erased: Erased| Ok((self.erasing(plan.goal.key, &erased)?, erased));
                let records: Result<Vec<_>, Unanswered> =
                    plan.records(&order.erased).into_iter().map(located).collect();
                due.push((records?, &plan.goal, erasure));
            }
        }
        for (records, goal, erasure) in due {
            for (erasing, erased) in records {
                let event = self.record(goal, Kind::Erased(Box::new(erased)), &order.reason)?;
                self.schedule_erasure(erasing, event.index);
                erasure.event.get_or_insert(event);
            }
            self.state.review_held(goal.key);
        }
        Ok(erasures)
    }

    /// Gives `plan` the findings that rest on content now. An event that came since it was made can have added one.
    fn update_findings(&mut self, plan: &mut Plan) -> Result<(), Unanswered> {
        let size = self.size(plan.goal.key)?;
        if size != plan.size {
            plan.findings = self
                .consult(plan.goal.key, Reach::Whole, |state, setting| state.findings_on_content(setting.contents))?;
            plan.size = size;
        }
        Ok(())
    }
}

/// An erasure cannot be undone, so it does not guess whether its caller means `#4` as an index or as another event's id.
fn refuse_an_index_that_is_an_id(judged: &Judged, name: &str) -> Result<(), RequestError> {
    let Some(index) = index_in(name) else { return Ok(()) };
    match judged.tree().facts().iter().find(|fact| fact.event.id == name && fact.event.index != index) {
        // A leading zero gives the same index another name, so that an agent's ids cannot block an erasure.
        Some(other) => Err(Cause::Invalid.with(format!(
            "{name:?} is an index, and also the id of event #{0}; write #0{1} for the index, or #0{0} for that event",
            other.event.index,
            &name[1..]
        ))),
        None => Ok(()),
    }
}
