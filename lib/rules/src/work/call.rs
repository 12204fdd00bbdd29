//! Merging the reports of one tool call: its request, its start and its end, or the views of a caller and of a gateway.

use std::{ops::Deref, sync::Arc};

use counterfoil_infer::Layer;
use counterfoil_proto::event::{Cost, Decision, Effect, Outcome, ToolCall, event::Kind};
use counterfoil_record::Fact;
use smallvec::SmallVec;

use super::{Action, Amounts, Bill, Course, Moment, Spend, bill::is_billed};

/// More reports than this are not one call.
const MAX_REPORTS: usize = 16;

/// What a call's reports say together. Its outcome, costs, decision, capability and alias are only the first report's, so ask the
/// [`Call`] for those. The first report is shared until another adds something to it.
#[derive(Clone)]
pub struct Said(Arc<Fact>);

impl Deref for Said {
    type Target = ToolCall;

    fn deref(&self) -> &ToolCall {
        self.0.call().expect("a call begins with a report of one")
    }
}

impl Said {
    fn fill_in(&mut self, report: &ToolCall) {
        let is_graver = |said: &ToolCall| {
            said.effect != report.effect && (said.effect() == Effect::Unspecified || report.effect() == Effect::Changes)
        };
        let lengths = |it: &ToolCall| [&it.call_id, &it.reversal_tool, &it.reverses, &it.approval].map(String::len);
        let says_more = lengths(self).into_iter().zip(lengths(report)).any(|(known, told)| known == 0 && told > 0);
        if !says_more && !is_graver(self) {
            return;
        }
        let Some(Kind::ToolCall(said)) = &mut Arc::make_mut(&mut self.0).kind else { return };
        if is_graver(said) {
            said.effect = report.effect;
        }
        let texts = [
            (&mut said.call_id, &report.call_id),
            (&mut said.reversal_tool, &report.reversal_tool),
            (&mut said.reverses, &report.reverses),
            (&mut said.approval, &report.approval),
        ];
        texts.into_iter().filter(|(known, _)| known.is_empty()).for_each(|(known, text)| known.clone_from(text));
    }
}

/// A tool call with all its reports.
#[derive(Clone)]
pub struct Call {
    /// Its tool, its effect and its ids.
    pub said: Said,
    outcome: Outcome,
    /// When it began and ended, and what was decided.
    pub course: Course,
    /// Its own reports.
    pub(crate) reports: SmallVec<[Arc<Fact>; 2]>,
    /// The spans of other layers that report it too.
    pub(crate) spans: Vec<Arc<Fact>>,
    bill: Bill,
    /// Whether a report says that its end is still to come.
    lasts: bool,
    pub(crate) has_succeeded: bool,
    /// Whether it lies inside what may be an agent that has no branch.
    pub(crate) is_unowned: bool,
}

pub(crate) fn is_finished(outcome: Outcome) -> bool {
    gravity(outcome) > gravity(Outcome::Running)
}

/// Where reports differ, the graver outcome is shown, so that one report of success cannot hide a failure.
fn gravity(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Unspecified => 0,
        Outcome::Running => 1,
        Outcome::Cancelled => 2,
        Outcome::Ok => 3,
        Outcome::Failed => 4,
    }
}

fn is_end(report: &ToolCall) -> bool {
    is_finished(report.outcome()) || report.decision() == Decision::Denied && report.outcome() != Outcome::Running
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let mut names: Vec<&str> = names.map(String::as_str).filter(|name| !name.is_empty()).collect();
    names.sort_unstable();
    names.dedup();
    names
}

impl Call {
    pub(crate) fn new(fact: &Arc<Fact>) -> Self {
        Self {
            said: Said(fact.clone()),
            outcome: Outcome::Unspecified,
            course: Course::new(fact),
            reports: SmallVec::new(),
            spans: Vec::new(),
            bill: Bill::default(),
            lasts: false,
            has_succeeded: false,
            is_unowned: false,
        }
    }

    /// Whether `report`, which lies right under one of this call's, is a further one.
    pub(crate) fn is_continued_by(&self, report: &ToolCall) -> bool {
        let ids = [&self.said.call_id, &report.call_id];
        self.lasts && self.said.tool == report.tool && (ids[0] == ids[1] || ids.iter().any(|id| id.is_empty()))
    }

    /// Whether it can take `fact` as a report. Runtimes reuse call ids, so a source that has reported a call's end is
    /// taken to speak of a new call next time, unless it sends the start that the end overtook.
    pub(crate) fn is_open_to(&self, fact: &Fact, report: &ToolCall) -> bool {
        let is_its_end = |earlier: &Arc<Fact>| earlier.source == fact.source && earlier.call().is_some_and(is_end);
        let is_overtaken =
            |end: &Arc<Fact>| !self.lasts && report.outcome() == Outcome::Running && fact.event.time < end.event.time;
        let end = self.reports.iter().find(|earlier| is_its_end(earlier));
        !fact.is_asked && self.reports.len() < MAX_REPORTS && end.is_none_or(is_overtaken)
    }

    /// Takes one more of its own reports. Returns the field in which that contradicts an earlier one, if any.
    pub(crate) fn hear(&mut self, fact: &Arc<Fact>, report: &ToolCall) -> Option<&'static str> {
        let outcome = report.outcome();
        let is_refused = matches!(report.decision(), Decision::Held | Decision::Denied);
        let is_a_sign = outcome == Outcome::Running || is_finished(outcome) && is_billed(report.cost.as_ref());
        self.course.hear_guard(report.decision());
        if outcome == Outcome::Ok || is_a_sign && !is_refused && !fact.is_asked {
            self.course.note_sign(Moment::start(fact));
        }
        self.lasts |= fact.is_asked || outcome == Outcome::Running;
        // A call that nobody says is running is over.
        let has_ended = is_end(report) || !self.lasts;
        if has_ended {
            self.course.end(Moment::end(fact));
        }
        self.has_succeeded |= outcome == Outcome::Ok;

        let is_other = |earlier: &Arc<Fact>| {
            earlier.call().is_some_and(|it| !it.capability.is_empty() && it.capability != report.capability)
        };
        let differences = [
            ("capability", !report.capability.is_empty() && self.reports.iter().any(is_other)),
            ("cost", self.bill.hear(report.cost.as_ref(), has_ended)),
            ("outcome", is_finished(outcome) && is_finished(self.outcome) && outcome != self.outcome),
        ];
        self.reports.push(fact.clone());
        if gravity(outcome) > gravity(self.outcome) {
            self.outcome = outcome;
        }
        self.said.fill_in(report);
        differences.into_iter().find_map(|(field, differs)| differs.then_some(field))
    }

    /// Takes a span of another layer. It never contradicts the call, and can only make it worse.
    pub(crate) fn hear_span(&mut self, fact: &Arc<Fact>, layer: Layer, is_charged_here: bool) {
        let Some(span) = fact.call() else { return };
        if layer == Layer::Inside && span.outcome() == Outcome::Ok {
            self.course.note_sign(Moment::start(fact));
        }
        if span.decision() == Decision::Denied {
            self.course.hear_guard(Decision::Denied);
        }
        if span.outcome() == Outcome::Failed && self.reports.iter().all(|report| report.traced.is_some()) {
            self.outcome = Outcome::Failed;
        }
        self.bill.hear(span.cost.as_ref().filter(|cost| is_charged_here && !cost.unbilled), true);
        self.said.fill_in(span);
        self.spans.push(fact.clone());
    }

    /// All its reports, its own first.
    pub fn reports(&self) -> impl Iterator<Item = &Fact> {
        self.reports.iter().chain(&self.spans).map(|fact| &**fact)
    }

    /// Whether it has several reports of its own.
    pub fn is_merged(&self) -> bool {
        self.reports.len() > 1
    }

    /// The capabilities that its reports state.
    pub fn capabilities(&self) -> Vec<&str> {
        distinct(self.reports().filter_map(Fact::call).map(|report| &report.capability))
    }

    /// The other names that spans give its tool.
    pub fn aliases(&self) -> Vec<&str> {
        distinct(self.spans.iter().filter_map(|span| Some(&span.call()?.tool)).filter(|tool| **tool != self.said.tool))
    }

    /// How it stands. A request runs from when it is allowed, and not before.
    pub fn outcome(&self) -> Outcome {
        match self.outcome {
            Outcome::Unspecified | Outcome::Running if self.course.is_asked && self.course.ran() => Outcome::Running,
            Outcome::Running if self.course.is_asked => Outcome::Unspecified,
            said => said,
        }
    }

    /// The most that it was to cost: what the ledger reckoned with, or else what its first report says.
    pub(crate) fn worst(&self) -> Option<Amounts> {
        let reckoned = self.course.ruling().and_then(|decided| decided.worst_case.as_ref());
        let stated = || Action::Call(self.reports.first()?.call().filter(|first| first.max_cost.is_some())?).worst();
        reckoned.map(|money| Amounts::of(Some(money))).or_else(stated)
    }

    /// What it took from the budgets above it when it began.
    pub fn reserved(&self) -> Spend {
        Spend { money: self.worst().unwrap_or_default(), ..Spend::default() }
    }

    /// What it cost. If it ended without saying, that is what it reserved.
    pub fn cost(&self) -> Option<Cost> {
        let has_failed = !self.has_succeeded && is_finished(self.outcome);
        self.bill.cost(has_failed, || self.course.assumed_cost(|| self.worst()?.sole()))
    }
}
