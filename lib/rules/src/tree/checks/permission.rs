//! Whether each call and handover that ran was permitted, by the scope of its branch and by its ceilings.

use counterfoil_proto::event::{Decision, Shape};
use counterfoil_record::Fact;

use super::{
    attempt::{Attempt, Names},
    conflicts,
};
use crate::{
    rule::{Breach, Rule},
    scope::Terms,
    tree::{Found, Item, Lookup, Origin, Site, Tree, Work},
    work::{Action, Amounts, Spend},
};

pub(super) const ASKED_OF_CALLS: &[Rule] =
    &[Rule::OutsideScope, Rule::OutsideIntent, Rule::BudgetExceeded, Rule::Unapproved];
pub(super) const ASKED_OF_HANDOVERS: &[Rule] = &[
    Rule::ScopeWidened,
    Rule::DepthExceeded,
    Rule::OutsideScope,
    Rule::BudgetOvercommitted,
    Rule::NoBudget,
    Rule::BudgetExceeded,
    Rule::Unapproved,
];

impl Tree {
    pub(crate) fn attempt<'a>(&'a self, holder: usize, action: Action<'a>, names: &'a Names<'a>) -> Attempt<'a> {
        Attempt { terms: &self.branches[holder].terms, sender: self.name(holder), action, names, is_ceiling: false }
    }

    /// Gives `visit` the `action` under the terms of its branch, or under other `stated` ones with their holder, and then under each
    /// ceiling at `site`. A ceiling grants nothing for a capability that a call only claims.
    pub(crate) fn each_attempt(
        &self,
        site: Site<'_>,
        stated: Option<(&Terms, &str)>,
        action: Action<'_>,
        names: &Names<'_>,
        mut visit: impl FnMut(&Attempt<'_>),
    ) {
        let (terms, sender) = stated.unwrap_or_else(|| (&self.branches[site.branch].terms, self.name(site.branch)));
        let is_first_agent = matches!(action, Action::Handover(_)) && self.is_nobodys(site.branch);
        if is_first_agent || self.bindings(site).next().is_none() {
            return visit(&Attempt { terms, sender, action, names, is_ceiling: false });
        }
        let listings = self.listings(site, action, names);
        visit(&Attempt { terms, sender, action, names: &listings.names(names, None), is_ceiling: false });
        for binding in self.bindings(site) {
            let (terms, names) = (binding.terms, &listings.names(names, Some(binding)));
            visit(&Attempt { terms, sender, action, names, is_ceiling: true });
        }
    }

    pub(super) fn action<'a>(&'a self, item: &'a Item) -> Option<Action<'a>> {
        match &item.work {
            Work::Call(call) => Some(Action::Call(&call.said)),
            Work::Branch(branch) => Some(Action::Handover(self.branches[*branch].handed.said())),
            Work::Step(_) => Action::of(&item.fact),
            Work::Other => None,
        }
    }

    /// The most that some work was to cost.
    pub(super) fn worst_of(&self, item: &Item) -> Option<Amounts> {
        match &item.work {
            Work::Call(call) => call.worst(),
            Work::Step(step) => step.worst(),
            _ => self.action(item)?.worst(),
        }
    }

    /// The money that a call or a handover cost, or else the most that a call was to cost. A branch with no share of its own
    /// costs only its price: the work in it draws on its parent, and is judged by itself.
    pub(super) fn cost_of(&self, item: &Item) -> Option<Amounts> {
        let cost = match &item.work {
            Work::Branch(branch) if self.worst_of(item).is_some() => return Some(self.branches[*branch].peak.clone()),
            Work::Branch(branch) => self.branches[*branch].handed.cost(),
            Work::Step(step) => step.cost(&item.fact),
            _ => item.call()?.cost(),
        };
        match cost {
            Some(cost) if cost.unbilled => Some(Amounts::default()),
            Some(cost) if cost.money.is_some() => Some(Spend::of(Some(&cost), 0).money),
            _ => item.call()?.worst(),
        }
    }

    pub(crate) fn check_permission(&mut self, at: usize, lookup: Lookup<'_>) {
        let item = &self.items[at];
        let Some((action, began)) = self.action(item).zip(self.course(item).and_then(|it| it.began)) else { return };
        let names = item.call().map(Names::of_reports).unwrap_or_default();
        let (site, cost) = (self.site(item), self.cost_of(item));
        let reports = item.call().map_or(&[][..], |call| &call.reports);
        let is_plan_due = item.checked == 0 || reports[item.checked.into()..].iter().any(|report| report.has_arguments);
        let mut breaches = Vec::from_iter(self.false_capability(site, action, &names));
        self.each_attempt(site, None, action, &names, |attempt| {
            breaches.extend(attempt.check(began, cost.as_ref()));
            if is_plan_due {
                let with_arguments = reports.iter().filter(|report| report.has_arguments);
                breaches
                    .extend(attempt.planned(|| with_arguments.map(|it| (lookup.contents)(it.event.index)).collect()));
            }
        });
        let last = reports.last().map(|report| report.event.index);
        self.items[at].checked = reports.len() as u8;
        self.forget_doubts(at, |doubt| match doubt.rule {
            Rule::OutsideIntent => is_plan_due,
            Rule::OutsideScope | Rule::ReadOnlyBreached => true,
            _ => false,
        });
        breaches.into_iter().for_each(|breach| self.find(at, last.filter(|_| breach.basis.is_some()), breach));
    }

    /// What the spans of other layers show of the call `at`, beyond its own reports. One that arrived before any of those has
    /// not been covered by them, and is judged by its own name.
    pub(crate) fn check_spans(&mut self, at: usize, lookup: Lookup<'_>) {
        let Some(call) = self.items[at].call().filter(|call| !call.spans.is_empty()) else { return };
        let (site, first) = (self.site(&self.items[at]), call.reports.iter().map(|report| report.event.index).min());
        let arguments =
            |fact: &Fact| fact.has_arguments.then(|| (lookup.contents)(fact.event.index).remove("arguments"))??;
        let (mut breaches, mut unknown_inputs) = (Vec::new(), Vec::new());
        for (fact, span) in call.spans.iter().filter_map(|fact| Some((fact, fact.call()?))) {
            let (index, names) = (fact.event.index, Names::of(Action::Call(span)));
            let is_uncovered = Some(index) < first && span.tool != call.said.tool && !span.mcp && span.alias.is_empty();
            // Arguments that the call's own report has too are judged with that.
            let is_known = || {
                let own = arguments(fact).unwrap_or_default();
                (span.tool == call.said.tool || call.course.allowed().is_some())
                    && call
                        .reports
                        .iter()
                        .filter_map(|it| arguments(it))
                        .any(|it| conflicts::are_same_arguments(&it, &own))
            };
            unknown_inputs
                .extend((fact.has_arguments && self.asks_for_approvals(site) && !is_known()).then_some(index));
            self.each_attempt(site, None, Action::Call(span), &names, |attempt| {
                let unlisted = attempt.unlisted().filter(|_| is_uncovered);
                let mut unbounded = [&span.tool, &call.said.tool].into_iter().filter(|_| fact.has_arguments);
                let unbounded = unbounded.find_map(|tool| attempt.out_of_bounds(tool, || (lookup.contents)(index)));
                breaches.extend(unlisted.into_iter().chain(unbounded.filter(|_| !is_known())).map(|it| (index, it)));
            });
        }
        breaches.into_iter().for_each(|(span, breach)| self.find(at, Some(span), breach));
        unknown_inputs.into_iter().for_each(|span| self.check_span_approval(at, span, lookup));
    }

    /// Work that was denied may not run, even if no rule would now say why.
    pub(crate) fn check_denial(&mut self, at: usize) {
        let item = &self.items[at];
        let Some((action, course)) = self.action(item).zip(self.course(item)) else { return };
        if course.decision() == Decision::Denied && item.broken.iter().all(|rule| rule == Rule::ConflictingReport) {
            let rule = course.ruling().and_then(|decided| decided.rule.parse().ok()).unwrap_or(Rule::OutsideScope);
            let message = format!("The {action} by {:.64} was denied, and ran anyway.", self.name(item.holder));
            self.find(at, None, Breach::broken(rule, message));
        }
    }

    /// `rule` cannot be judged in a branch whose terms are not known.
    pub(crate) fn unknown_scope(&self, rule: Rule) -> Breach {
        match self.branches[0].terms.is_known {
            true => Breach::unknown(rule, "Work hangs from nothing, so its scope is not known."),
            false => Breach::unknown(rule, "The goal states no scope."),
        }
    }

    pub(super) fn survey_unknown_scopes(&self, found: &mut Vec<Found>) {
        let unknown = self.branches.iter().filter(|branch| !branch.terms.is_known);
        for item in unknown.flat_map(|branch| &branch.children).map(|item| &self.items[*item as usize]) {
            let (asked, shape) = match &item.work {
                _ if self.is_scoped(self.site(item)) => continue,
                Work::Call(call) if call.course.ran() && self.items[0].via != Some(item.id) => (ASKED_OF_CALLS, None),
                Work::Branch(branch) => match &self.branches[*branch] {
                    branch if branch.origin != Origin::Handover || !branch.handed.course.ran() => continue,
                    branch => (ASKED_OF_HANDOVERS, Some(branch.handed.said().shape())),
                },
                _ => continue,
            };
            let contact = matches!(shape, Some(Shape::Peer | Shape::Remote)).then_some(&Rule::ContactNotPermitted);
            found.extend(
                asked.iter().chain(contact).map(|rule| Found::new(item.id as usize, self.unknown_scope(*rule))),
            );
        }
    }
}
