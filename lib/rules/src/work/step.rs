//! A step, with the report of its end if that came apart.

use counterfoil_proto::event::{self, Cost, Decision, Outcome, Price};
use counterfoil_record::{Fact, price::priced};

use super::{Action, Amounts, Bill, Course, Moment, Spend, is_finished};

/// Work that is neither a call nor a handover.
#[derive(Clone)]
pub struct Step {
    /// When it began and ended.
    pub course: Course,
    bill: Bill,
    has_failed: bool,
    /// Whether the ledger had prices when any of its reports came.
    was_to_be_priced: bool,
    /// The price in the report of its end, if that counts in place of the first report's.
    later_price: Option<Box<Price>>,
}

/// Whether the price in `fact` has a say beside that of the `first` report of its step: it is for another model, or the step had none
/// and was not decided on without one.
fn has_other_price(first: &Fact, fact: &Fact, report: &event::Step) -> bool {
    let Some(price) = fact.price.as_deref() else { return false };
    let known = first.price.as_deref().filter(|price| price.input.is_some());
    let is_same_model = first.step().is_some_and(|first| first.model == report.model)
        || known.is_some_and(|known| known.model == price.model);
    !is_same_model || known.is_none() && !first.is_asked
}

/// Whether `report` says that the step was called off before it began.
fn is_withdrawal(report: &event::Step) -> bool {
    report.outcome() == Outcome::Cancelled && report.cost == Some(Cost { unbilled: true, ..Cost::default() })
}

impl Step {
    pub(crate) fn new(fact: &Fact, report: &event::Step) -> Self {
        let mut step = Self {
            course: Course::new(fact),
            bill: Bill::default(),
            has_failed: false,
            was_to_be_priced: false,
            later_price: None,
        };
        // A step has no `decision`, so this is how a runtime records one that it refused.
        if is_withdrawal(report) {
            step.course.hear_guard(Decision::Denied);
        }
        step.hear(fact, fact, report);
        step
    }

    /// Whether `report`, which lies right under this step's `first` report, is its end.
    pub(crate) fn is_ended_by(&self, first: &event::Step, report: &event::Step) -> bool {
        let is_same = report.operation.is_empty() || report.operation == first.operation;
        // A runtime cannot know whether its request arrived, so it withdraws that both in its place and under it.
        let is_open = self.course.ended.is_none() || is_withdrawal(first) && is_withdrawal(report);
        is_open && is_finished(report.outcome()) && is_same
    }

    /// Takes the `report` in `fact`. Its tokens count at the price of the `first` report, whatever the operator has changed since. If it
    /// names another model, the dearer counts.
    pub(crate) fn hear(&mut self, first: &Fact, fact: &Fact, report: &event::Step) {
        let has_ended = !fact.is_asked && (report.outcome() != Outcome::Running || fact.event.end_time.is_some());
        if has_ended {
            self.course.end(Moment::end(fact));
        }
        self.has_failed = matches!(report.outcome(), Outcome::Failed | Outcome::Cancelled);
        let at_first = report.cost.clone().map(|cost| priced(cost, first.price.as_deref()));
        let is_repriced = has_other_price(first, fact, report);
        let at_own = || fact.step_cost().map(|cost| priced(cost, first.price.as_deref()));
        let cost = if is_repriced { at_own() } else { at_first.clone() };
        if cost != at_first {
            self.later_price.clone_from(&fact.price);
        }
        if has_ended && (report.outcome() == Outcome::Ok || Spend::of(cost.as_ref(), 0).is_positive()) {
            self.course.note_sign(Moment::start(fact));
        }
        self.was_to_be_priced |= first.price.is_some() || is_repriced;
        self.bill.hear(cost.as_ref(), has_ended);
    }

    /// The most money that it was to cost, if it was asked for.
    pub(crate) fn worst(&self) -> Option<Amounts> {
        self.course.ruling()?.worst_case.as_ref().map(|money| Amounts::of(Some(money)))
    }

    /// What it took from the budgets above it when it began, by its `first` report.
    pub(crate) fn reserved(&self, first: &Fact) -> Spend {
        let tokens = Action::of(first).filter(|_| first.is_asked).map_or(0, |action| action.reserved().tokens);
        Spend { money: self.worst().unwrap_or_default(), tokens, ..Spend::default() }
    }

    /// What it cost, with its tokens at the ledger's price. If it was asked for in its `first` report, and is over without saying, that
    /// is what it reserved.
    pub fn cost(&self, first: &Fact) -> Option<Cost> {
        let mut cost = self.bill.cost(self.has_failed, || self.course.assumed_cost(|| self.worst()?.sole()));
        let settled = self.course.settled.as_ref().filter(|_| self.course.ended.is_none());
        let is_free = settled.and_then(|it| it.cost.as_ref()).is_some_and(|it| it.micros == 0);
        if let Some(asked) = first.step().filter(|_| first.is_asked && self.course.is_over() && !is_free)
            && cost.as_ref().is_none_or(|it| !it.unbilled && it.input_tokens == 0 && it.output_tokens == 0)
        {
            let (input_tokens, output_tokens) = (asked.max_input_tokens, asked.max_output_tokens);
            cost = crate::said(Cost { input_tokens, output_tokens, ..cost.unwrap_or_default() });
        }
        cost
    }

    /// The price at which its tokens count, given its `first` report.
    pub fn price<'a>(&'a self, first: &'a Fact) -> Option<&'a Price> {
        self.later_price.as_deref().or(first.price.as_deref()).filter(|price| price.input.is_some())
    }

    /// Whether it has tokens and no money, though the ledger had prices.
    pub(crate) fn is_unpriced(&self, first: &Fact) -> bool {
        let has_only_tokens =
            |cost: Cost| cost.money.is_none() && !cost.unbilled && (cost.input_tokens > 0 || cost.output_tokens > 0);
        self.was_to_be_priced && self.course.ran() && self.cost(first).is_some_and(has_only_tokens)
    }
}
