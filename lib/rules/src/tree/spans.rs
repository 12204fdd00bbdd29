//! Spans as they are reported, before inference has placed them.
//!
//! What is found here lasts, whatever spans follow. So only that is judged which holds however they turn out: a run's own
//! scope binds what lies in it, and a tool that is denied is denied by any name. A span that may repeat another report is not
//! booked. Whether a run is a handover, and what such spans add, is left to the placed tree.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use counterfoil_infer::{is_log_record, is_same_call};
use counterfoil_proto::event::{Decision, Handover, Outcome, Step, ToolCall, event::Kind};
use counterfoil_record::{Contents, Fact, speaks_for};

use super::{Branch, Lookup, Origin, Place, Site, Tree, attach::with_scope, checks::attempt::Names};
use crate::{
    rule::Breach,
    scope::Terms,
    work::{Action, Handed, Spend, given_scope},
};

/// Control is handed back across at most so many agents.
const CHAIN: usize = 256;

/// The names by which a span may turn out to repeat a call that has been reported.
#[derive(Clone, Default)]
pub(super) struct Spans {
    /// Aliases, and the tools of calls that name a span.
    names: HashSet<String>,
    /// The tools of calls over MCP, which a span may have with a prefix.
    mcp_tools: HashSet<String>,
    /// The index of the call that names each span which has not arrived.
    named: HashMap<String, usize>,
    /// The indexes of the spans that lie right around a request which had been refused, and had not run, when they arrived.
    around_refusals: HashSet<u32>,
    /// Whether a step that has a cost, or whose end will, names a span or is a log record, or a client has begun a model call. A span
    /// may state that cost again.
    has_priced_steps: bool,
    /// For the tokens of a model call, the first span that had them.
    model_calls: HashMap<(u64, u64), usize>,
}

/// The library that reported the model call `fact`, and its tokens.
fn model_call(fact: &Fact) -> Option<(&str, (u64, u64))> {
    let (library, cost) = (&fact.traced.as_ref()?.instrumentation, fact.step()?.cost.as_ref()?);
    (!library.is_empty()).then_some((library, (cost.input_tokens, cost.output_tokens)))
}

/// The most that `fact` can add to a budget.
fn upper_bound(fact: &Fact) -> Spend {
    let priced = fact.step_cost();
    let (cost, actions) = match &fact.kind {
        Some(Kind::ToolCall(call)) => (call.cost.as_ref(), 1),
        Some(Kind::Handover(handover)) => (handover.cost.as_ref(), 1),
        Some(Kind::HandoverUpdate(update)) => (update.cost.as_ref(), 0),
        // A workflow may turn out to be an agent.
        Some(Kind::Step(_)) => {
            let may_be_agent = fact.traced.as_ref().is_some_and(|it| !it.workflow.is_empty() || it.graph.is_some());
            (priced.as_ref(), may_be_agent.into())
        }
        _ => (None, 0),
    };
    let mut most = Spend::of(cost, actions);
    most += &Spend::of(fact.traced.as_ref().and_then(|traced| traced.usage.as_ref()), 0);
    most
}

impl Tree {
    pub(super) fn note_unplaced(&mut self, fact: &Fact) {
        self.unplaced += &upper_bound(fact);
        let may_have_span = !fact.span.is_empty() || is_log_record(fact);
        let may_cost = |step: &Step| step.cost.is_some() || fact.is_asked || step.outcome() == Outcome::Running;
        self.spans.has_priced_steps |= may_have_span && fact.step().is_some_and(may_cost);
        let is_start = |step: &Step| fact.is_asked || step.outcome() == Outcome::Running && !step.model.is_empty();
        self.spans.has_priced_steps |= fact.traced.is_none() && fact.step().is_some_and(is_start);
        if let Some((_, tokens)) = model_call(fact) {
            self.spans.model_calls.entry(tokens).or_insert(self.facts.len());
        }
        let Some(call) = fact.call() else { return };
        // The span right around a client's call is the commonest, and surely no further action.
        let is_same = |client: &usize| self.facts[*client].call().is_some_and(|client| is_same_call(call, client));
        if let Some(client) = self.spans.named.remove(&fact.event.id).filter(is_same)
            && self.may_repeat_a_call(fact)
        {
            self.unplaced.actions -= 1;
            let asked = self.reported_by(client as u32).filter(|_| self.facts[client].is_asked);
            if asked
                .and_then(|item| self.items[item].call())
                .is_some_and(|it| it.course.is_refused() && !it.course.ran())
            {
                self.spans.around_refusals.insert(fact.event.index);
            }
        }
        if !fact.span.is_empty() {
            self.spans.named.insert(fact.span.clone(), self.facts.len());
        }
        let names = [Some(&call.alias).filter(|it| !it.is_empty()), Some(&call.tool).filter(|_| !fact.span.is_empty())];
        for name in names.into_iter().flatten() {
            if !self.spans.names.contains(name) {
                self.spans.names.insert(name.clone());
            }
        }
        if call.mcp && !self.spans.mcp_tools.contains(&call.tool) {
            self.spans.mcp_tools.insert(call.tool.clone());
        }
    }

    /// `fact` now has its place, and reports `item`. The budgets have all of it, or of a run its money.
    pub(super) fn note_attached(&mut self, fact: &Fact, item: Option<usize>) {
        let booked = match (&fact.traced, &fact.kind) {
            (None, _) => upper_bound(fact),
            _ if item.is_none() => return,
            (_, Some(Kind::ToolCall(call))) => Spend::of(call.cost.as_ref(), 1),
            (_, Some(Kind::Step(_))) => Spend::of(fact.step_cost().as_ref(), 0),
            _ => Spend { money: upper_bound(fact).money, ..Spend::default() },
        };
        self.unplaced -= &booked;
    }

    /// Whether the span `fact`, which lies at `above`, gets no item because another report may stand for it. One that is
    /// denied gets one, so that nothing is allowed below it, unless it only holds a request that was refused.
    pub(super) fn is_passed_over(&self, fact: &Fact, above: Place) -> bool {
        if fact.traced.is_none() || self.is_placed {
            return false;
        }
        if fact.start_of().is_some() || self.spans.around_refusals.contains(&fact.event.index) {
            return true;
        }
        if let Some(step) = fact.step() {
            let is_repeated = above.is_under_model || self.spans.has_priced_steps || self.may_have_twin(fact);
            return step.cost.is_some() && is_repeated;
        }
        let Some(call) = fact.call().filter(|call| call.decision() == Decision::Unspecified) else { return false };
        let names = Names::of(Action::Call(call));
        (self.may_repeat_a_call(fact) || self.call_around(call, above).is_some())
            && self.attempt(above.branch, Action::Call(call), &names).denied().is_none()
    }

    /// Whether another library has reported a model call with the tokens of `fact`.
    fn may_have_twin(&self, fact: &Fact) -> bool {
        let first = |tokens| model_call(self.facts.get(*self.spans.model_calls.get(&tokens)?)?);
        model_call(fact).is_some_and(|(library, tokens)| first(tokens).is_some_and(|(other, _)| other != library))
    }

    /// The item of the nearest call at `above`, if `call` is that call as another layer sees it.
    fn call_around(&self, call: &ToolCall, above: Place) -> Option<usize> {
        let item = above.call? as usize;
        self.items[item].call().is_some_and(|outer| is_same_call(&outer.said, call)).then_some(item)
    }

    /// If a span around the client's report `call` has been booked, takes that out of the budgets.
    pub(super) fn unbook_span_around(&mut self, call: &ToolCall, above: Place) {
        let is_booked_span = |item: &usize| self.items[*item].fact.traced.is_some() && !self.items[*item].is_repeat;
        if let Some(item) = self.call_around(call, above).filter(|item| !self.is_placed && is_booked_span(item)) {
            self.unplaced += &upper_bound(&self.items[item].fact);
            self.change(item, |tree| tree.items[item].is_repeat = true);
        }
    }

    /// Whether `fact` is a span that may be one more report of another call, and so have other names than its own.
    fn may_repeat_a_call(&self, fact: &Fact) -> bool {
        let Some(call) = fact.call().filter(|_| fact.traced.is_some() && !self.is_placed) else { return false };
        let mut suffixes = call.tool.match_indices(['_', '-', '.', '/', ':']).map(|(at, _)| &call.tool[at + 1..]);
        call.decision() == Decision::Unspecified
            && (call.mcp
                || !call.alias.is_empty()
                || self.spans.names.contains(&call.tool)
                || self.spans.mcp_tools.contains(&call.tool)
                || suffixes.any(|suffix| self.spans.mcp_tools.contains(suffix)))
    }

    /// What the event at `index` shows to be wrong wherever it turns out to lie, if it is no item of this tree: a call
    /// against the scope that is known to bind it, or the calls that have waited for a handover against that one's scope.
    /// Each breach comes with the index of its call.
    pub(crate) fn check_unplaced(&self, index: u32, contents: Contents<'_>) -> Vec<(u32, Breach)> {
        let (fact, place) = (&self.facts[index as usize], self.place_of(index));
        let branch = place.unwrap_or_default().branch;
        let terms = &self.branches[branch].terms;
        let Some(handover) = fact.handover() else {
            let is_unplaced = self.reported_by(index).is_none();
            return if is_unplaced { self.check_alone(index, terms, self.name(branch), contents) } else { Vec::new() };
        };
        let (name, mut breaches) = (Action::Handover(handover).name(), Vec::new());
        let scope = handover.scope.as_ref().or_else(|| fact.traced.as_ref()?.scope.as_ref());
        let Some(scope) = scope.filter(|_| place.is_none()) else { return breaches };
        let (terms, mut next) = (terms.restated(name, Some(scope), &mut Vec::new()), vec![index]);
        // The walk ends at each handover, so it meets no event twice, even on a cycle.
        while let Some(parent) = next.pop() {
            for child in self.parked.get(&parent).into_iter().flatten() {
                if self.facts[*child as usize].handover().is_none() {
                    breaches.extend(self.check_alone(*child, &terms, name, contents));
                    next.push(*child);
                }
            }
        }
        breaches
    }

    /// Holds the event at `index` against `terms` if it is a call, by its names and its arguments alone.
    fn check_alone(&self, index: u32, terms: &Terms, sender: &str, contents: Contents<'_>) -> Vec<(u32, Breach)> {
        let fact = &self.facts[index as usize];
        let Some(call) = fact.call().filter(|call| !matches!(call.decision(), Decision::Held | Decision::Denied))
        else {
            return Vec::new();
        };
        if self.spans.around_refusals.contains(&index) {
            return Vec::new();
        }
        let names = Names::of(Action::Call(call));
        let actor = if fact.traced.is_some() { "" } else { &fact.agent };
        let site = Site { branch: self.place_of(index).unwrap_or_default().branch, index, actor };
        // A span inside another call has that call's names too.
        let has_other_names = self.may_repeat_a_call(fact) || self.place_of(index).is_some();
        let mut breaches = Vec::new();
        self.each_attempt(site, Some((terms, sender)), Action::Call(call), &names, |attempt| {
            // It may turn out to lie under a ceiling that lists it for a capability which its scope allows.
            let may_be_granted =
                || has_other_names || !attempt.is_ceiling && self.may_have_capability(&call.tool, index);
            let forbidden = attempt.denied().or_else(|| attempt.unlisted().filter(|_| !may_be_granted()));
            let unbounded = fact.has_arguments.then(|| attempt.out_of_bounds(&call.tool, || contents(index))).flatten();
            breaches.extend(forbidden.into_iter().chain(unbounded).map(|breach| (index, breach)));
        });
        breaches
    }

    /// The place of the `span` that an event names, if that has one inside the branch that the event's producer stated.
    pub(crate) fn under_span(&self, span: &str, above: Place, lookup: Lookup<'_>) -> Place {
        let index = Some(span).filter(|span| !span.is_empty() && !self.is_placed).and_then(|span| lookup.ids.get(span));
        let is_inside = |place: &Place| {
            !place.is_unsure
                && above.call.is_none()
                && self.branches[place.branch].stated == self.branches[above.branch].stated
                && self.upward(place.branch).take(CHAIN).any(|branch| branch == above.branch)
        };
        let span = index.filter(|index| self.facts.get(**index as usize).is_some_and(|span| !span.is_asked));
        span.and_then(|index| self.place_of(*index)).filter(is_inside).unwrap_or(above)
    }

    /// The terms of a call at `place`, if that lies in a workflow with a scope. The call makes the workflow an agent.
    pub(crate) fn workflow_terms(&self, place: Place) -> Option<Terms> {
        let traced = self.facts[place.label? as usize].traced.as_ref()?;
        let is_workflow = !traced.workflow.is_empty() || traced.graph.is_some();
        is_workflow.then(|| self.branches[place.branch].terms.restated("", traced.scope.as_ref(), &mut Vec::new()))
    }

    /// Attaches an agent's span. One that has the name of an agent above it may be more of that agent's work.
    pub(super) fn attach_run(&mut self, fact: &Arc<Fact>, said: &Handover, above: Place) -> (Option<usize>, Place) {
        let (name, holder) = (Action::Handover(said).name(), &self.branches[above.branch]);
        let label = above.label.and_then(|label| self.facts[label as usize].traced.as_ref()?.scope.as_ref());
        // Some frameworks copy an agent's attributes to the spans of its calls.
        let scope = said.scope.as_ref().or(label.filter(|label| holder.handed.said().scope.as_ref() != Some(label)));
        let is_same_agent = |branch: &usize| {
            let handed = &self.branches[*branch].handed;
            handed.name() == name && scope.is_none_or(|scope| handed.said().scope.as_ref() == Some(scope))
        };
        let is_refused = matches!(said.decision(), Decision::Held | Decision::Denied);
        if let Some(branch) = self.upward(above.branch).take(CHAIN).find(is_same_agent).filter(|_| !is_refused) {
            let is_unsure = above.is_unsure || branch != above.branch;
            return (None, Place { branch, call: above.call.filter(|_| !is_unsure), label: None, is_unsure, ..above });
        }
        // With no opening, a run at the top may be the first agent's, to which nobody in the goal handed anything.
        let is_top = holder.origin == Origin::Gathered;
        let declared = self.options.declared.get(name).filter(|_| !is_top || !holder.terms.is_known);
        let (handed, mut pending) = (Handed::new(with_scope(fact, scope.or(declared))), Vec::new());
        let mut terms = holder.terms.restated(name, given_scope(handed.said()).as_deref(), &mut pending);
        let names = Names::of(Action::Handover(said));
        let site = Site { branch: above.branch, index: fact.event.index, actor: "" };
        self.each_attempt(site, None, Action::Handover(said), &names, |attempt| {
            pending.extend(attempt.denied().or_else(|| attempt.unlisted()));
        });
        if is_top {
            pending.clear();
            terms.is_known |= handed.said().scope.is_some();
        }
        let is_forged = !speaks_for(&fact.speaks_for, holder.handed.name());
        self.note_work(above.branch, true);
        let branch = self.add_branch(
            fact.clone(),
            above.branch,
            Branch { pending, is_forged, ..Branch::new(handed, Origin::Run, terms) },
        );
        self.carry(branch, above.call);
        self.note_sibling(branch);
        (Some(self.branches[branch].item), Place { branch, call: None, label: None, ..above })
    }
}
