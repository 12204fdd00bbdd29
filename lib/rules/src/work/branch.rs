//! A handover with its updates. A goal's opening counts as a handover from the person.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use counterfoil_proto::{
    Timestamp,
    event::{Agent, Cost, Handover, HandoverUpdate, Money, Scope, Shape, State},
};
use counterfoil_record::Fact;

use super::{Action, Bill, Course, Moment, Share, Spend, bill::is_billed};

/// Work that was handed to an agent.
#[derive(Clone, Default)]
pub struct Handed {
    /// The handover, with the scope that is declared for it if it states none.
    fact: Arc<Fact>,
    /// When it began and ended, and what was decided.
    pub course: Course,
    /// The reports of its later states.
    pub updates: Vec<Arc<Fact>>,
    bill: Bill,
    /// The state that is furthest on, with its stage and its time.
    standing: (u8, Timestamp, State),
    pub(crate) is_exhausted: bool,
    /// Whether it failed, or was called off or refused.
    pub(crate) gave_up: bool,
    has_succeeded: bool,
    /// When it became plain that its parent has nothing more to take up.
    pub(crate) concluded: Option<Moment>,
    /// Whether any call, handover or priced step is reported inside it.
    pub(crate) has_work: bool,
}

/// States never go back: an end beats all work, and being taken up beats the end, whatever the clocks say.
fn stage(state: State) -> u8 {
    match state {
        State::Unspecified => 0,
        State::Admitted | State::Working | State::Waiting => 1,
        State::Completed | State::Failed | State::Cancelled | State::Rejected | State::Exhausted => 2,
        State::Returned => 3,
        State::Delivered => 4,
    }
}

fn has_ended(state: State) -> bool {
    stage(state) >= stage(State::Completed)
}

pub(crate) fn is_remote(handover: &Handover) -> bool {
    let has_card = handover.to.as_ref().is_some_and(|agent| agent.card.is_some());
    handover.shape() == Shape::Remote || handover.shape() == Shape::Unspecified && has_card
}

/// A handover's own budget. Where it states only its highest cost, that less its price is its share of money.
pub(crate) fn share_of(handover: &Handover) -> Share {
    let budget = handover.scope.as_ref().and_then(|scope| scope.budget.as_ref());
    let rest = |most: &Money| {
        let price = Spend::of(handover.cost.as_ref(), 0).money.in_currency(&most.currency);
        Money { micros: (most.micros - price.micros).max(0), ..price }
    };
    Share {
        money: budget.and_then(|budget| budget.money.clone()).or_else(|| handover.max_cost.as_ref().map(rest)),
        tokens: budget.and_then(|budget| budget.tokens),
        actions: budget.and_then(|budget| budget.actions),
        time: budget.and_then(|budget| budget.time),
    }
}

/// A handover's scope, with the share that its highest cost implies.
pub(crate) fn given_scope(handover: &Handover) -> Option<Cow<'_, Scope>> {
    if handover.max_cost.is_none() {
        return handover.scope.as_ref().map(Cow::Borrowed);
    }
    let mut scope = handover.scope.clone().unwrap_or_default();
    scope.budget.get_or_insert_default().money = share_of(handover).money;
    Some(Cow::Owned(scope))
}

impl Handed {
    pub(crate) fn new(fact: Arc<Fact>) -> Self {
        let mut handed = Self { course: Course::new(&fact), ..Self::default() };
        if let Some(said) = fact.handover() {
            let (state, is_over) = (said.state(), has_ended(said.state()) || fact.event.end_time.is_some());
            handed.course.hear_guard(said.decision());
            handed.bill.hear(said.cost.as_ref(), is_over);
            if has_ended(state) {
                handed.enter(state, Moment::start(&fact), Moment::end(&fact));
            } else {
                handed.standing = (stage(state), Moment::start(&fact).time, state);
                handed.course.ended = is_over.then(|| Moment::end(&fact));
            }
        }
        Self { fact, ..handed }
    }

    /// Takes an update. Says whether it charges other money than an earlier end did.
    pub(crate) fn update(&mut self, fact: &Arc<Fact>, update: &HandoverUpdate) -> bool {
        let (state, moment) = (update.state(), Moment::start(fact));
        self.enter(state, moment, moment);
        if is_billed(update.cost.as_ref()) && has_ended(state) {
            self.course.note_sign(moment);
        }
        self.updates.push(fact.clone());
        self.bill.hear(update.cost.as_ref(), stage(state) != stage(State::Working))
    }

    fn enter(&mut self, state: State, start: Moment, end: Moment) {
        self.standing = self.standing.max((stage(state), end.time, state));
        self.is_exhausted |= state == State::Exhausted;
        self.has_succeeded |= matches!(state, State::Completed | State::Delivered);
        match state {
            State::Failed | State::Cancelled | State::Rejected => self.gave_up = true,
            State::Unspecified | State::Waiting => (),
            _ => self.course.note_sign(start),
        }
        if has_ended(state) {
            self.course.end(end);
            self.concluded = self.concluded.or((state != State::Completed).then_some(end));
        }
    }

    /// The handover.
    pub fn said(&self) -> &Handover {
        static NONE: LazyLock<Handover> = LazyLock::new(Handover::default);
        self.fact.handover().unwrap_or_else(|| &NONE)
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        self.standing.2
    }

    /// Who got it.
    pub fn agent(&self) -> Cow<'_, Agent> {
        self.said().to.as_ref().map(Cow::Borrowed).unwrap_or_default()
    }

    /// That agent's name, which may be empty.
    pub fn name(&self) -> &str {
        Action::Handover(self.said()).name()
    }

    /// Whether it went to an agent whose inside is not seen.
    pub fn is_remote(&self) -> bool {
        is_remote(self.said())
    }

    /// What it took from the budgets above it when it began.
    pub fn reserved(&self) -> Spend {
        Action::Handover(self.said()).reserved()
    }

    /// The agent's own price. If it ended with no word of any cost, its own or that of work inside, that is what it reserved.
    pub fn cost(&self) -> Option<Cost> {
        let reserved = || {
            let is_unaccounted = self.is_remote() || self.said().max_cost.is_some() && !self.bill.has_money();
            let was_taken_on = self.state() != State::Rejected;
            (is_unaccounted && was_taken_on && !self.has_work).then(|| self.reserved().money.sole())?
        };
        self.bill.cost(self.gave_up && !self.has_succeeded, || self.course.assumed_cost(reserved))
    }
}
