//! Whether the terms of a branch, and its ceilings, let its holder make one call or handover: allow, deny, window, intent and cost per call.

use counterfoil_proto::event::{Bound, Decision, Effect, Money, PlannedAction, Shape, ToolCall};
use counterfoil_record::{
    Fact, Fields,
    pattern::{any_matches, matches},
};
use counterfoil_redact::marker;

use super::conflicts;
use crate::{
    findings::Found,
    rule::{Breach, Rule},
    scope::{Arguments, Terms, any},
    tree::{Binding, Item, Lookup, Origin, Site, Tree, Work},
    work::{Action, Amounts, Call, Moment, Overrun, Spend},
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

/// The names that a call has besides its tool's. `deny` knows it by all of them.
#[derive(Clone, Default)]
pub(crate) struct Names<'a> {
    /// `allow` may know it by its capability. If reports state several, it must pass with each.
    capabilities: Vec<&'a str>,
    /// `allow` may know it by the name that a span of it has, and by a capability for which a ceiling lists it.
    spans: Vec<&'a str>,
    /// The aliases that it states itself, which allow nothing.
    aliases: Vec<&'a str>,
}

impl<'a> Names<'a> {
    /// Those that one report states.
    pub fn of(action: Action<'a>) -> Self {
        let Action::Call(call) = action else { return Self::default() };
        let stated = |name: &'a String| Some(name.as_str()).filter(|name| !name.is_empty()).into_iter().collect();
        Self { capabilities: stated(&call.capability), spans: Vec::new(), aliases: stated(&call.alias) }
    }

    pub(super) fn of_reports(call: &'a Call) -> Self {
        let aliases = call.reports().filter_map(Fact::call).map(|it| it.alias.as_str()).filter(|it| !it.is_empty());
        Self { capabilities: call.capabilities(), spans: call.aliases(), aliases: aliases.collect() }
    }
}

/// An action in its place.
pub(crate) struct Attempt<'a> {
    pub terms: &'a Terms,
    /// The holder of the branch.
    pub sender: &'a str,
    pub action: Action<'a>,
    pub names: &'a Names<'a>,
    /// Whether the terms are a ceiling's, and not a scope's.
    is_ceiling: bool,
}

impl<'a> Attempt<'a> {
    /// Each rule that does not hold, apart from the plan, if it `began` then and comes to `cost`.
    pub fn check(&self, began: Moment, cost: Option<&Amounts>) -> Vec<Breach> {
        let permitted = self.denied().or_else(|| self.unlisted()).or_else(|| self.capped(cost));
        [permitted.or_else(|| self.unnamed()), self.timely(began), self.affordable(cost), self.harmless()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn broken(&self, rule: Rule, why: impl std::fmt::Display) -> Breach {
        Breach::broken(rule, format!("The {} by {:.64} {why}.", self.action, self.sender))
    }

    /// What to call the terms.
    fn source(&self) -> &'static str {
        if self.is_ceiling { "ceiling" } else { "scope" }
    }

    pub(super) fn all_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let Names { capabilities, spans, aliases } = self.names;
        capabilities.iter().chain(spans).chain(aliases).copied().chain([self.action.name()])
    }

    /// A name that has lost a secret may have been one that `deny` lists, or another than the one that was approved.
    fn unnamed(&self) -> Option<Breach> {
        let message = "A secret was removed from the name of a tool or an agent, so the scope cannot be applied to it.";
        self.all_names().any(marker::is_in).then(|| Breach::unknown(Rule::OutsideScope, message))
    }

    pub fn denied(&self) -> Option<Breach> {
        let denied = &self.terms.deny.as_ref()?.items;
        self.all_names()
            .any(|name| any_matches(denied, name))
            .then(|| self.broken(Rule::OutsideScope, format_args!("is on its {}'s `deny` list", self.source())))
    }

    /// Each account of its capability. With none, one that has none.
    fn accounts(&self) -> impl Iterator<Item = Option<&'a str>> + use<'a> {
        let stated = &self.names.capabilities;
        stated.iter().copied().map(Some).chain(stated.is_empty().then_some(None))
    }

    /// For each of its names that `allow` grants, if it has this `capability`, the caps that bind it.
    fn grants(
        &self,
        capability: Option<&'a str>,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a Money> + use<'a>> + use<'a> {
        let grants = self.terms.allow.as_ref().map_or(&[][..], |allow| &allow.items);
        let names = [self.action.name()].into_iter().chain(capability).chain(self.names.spans.iter().copied());
        names.filter_map(move |name| {
            let mut matching = grants.iter().filter(move |grant| matches(&grant.pattern, name)).peekable();
            matching.peek()?;
            Some(matching.filter_map(|grant| grant.cap.as_ref()))
        })
    }

    pub fn unlisted(&self) -> Option<Breach> {
        self.terms.allow.as_ref()?;
        let is_unlisted = self.accounts().any(|capability| self.grants(capability).next().is_none());
        let whose = if self.is_ceiling { "its ceiling's" } else { "that agent's" };
        is_unlisted.then(|| self.broken(Rule::OutsideScope, format_args!("is not on {whose} `allow` list")))
    }

    fn cap_with(&self, capability: Option<&'a str>) -> Option<&'a Money> {
        let caps: Option<Vec<&Money>> = self.grants(capability).map(|caps| caps.min_by_key(|cap| cap.micros)).collect();
        caps?.into_iter().max_by_key(|cap| cap.micros)
    }

    /// The most that the terms let it cost, if they cap it.
    pub fn cap(&self) -> Option<&'a Money> {
        self.accounts().filter_map(|capability| self.cap_with(capability)).min_by_key(|cap| cap.micros)
    }

    pub fn capped(&self, cost: Option<&Amounts>) -> Option<Breach> {
        self.terms.allow.as_ref().filter(|allow| allow.items.iter().any(|grant| grant.cap.is_some()))?;
        let breach = |capability| {
            let is_within =
                any(self.grants(capability).map(|caps| any(caps.map(|cap| cost?.exceeds(cap))).map(|is| !is)));
            match (is_within, cost) {
                (Some(true), _) => None,
                (Some(false), _) => {
                    let cap = self.cap_with(capability)?;
                    let why = format!(
                        "comes to {}, and its {} caps that at {cap}",
                        cost?.in_currency(&cap.currency),
                        self.source()
                    );
                    Some(self.broken(Rule::OutsideScope, why))
                }
                (None, Some(_)) => Some(Breach::two_currencies(Rule::OutsideScope)),
                (None, None) => Some(Breach::unknown(Rule::OutsideScope, "Work that has a cap states no cost.")),
            }
        };
        self.accounts().filter_map(breach).min_by_key(|breach| breach.standing)
    }

    pub fn timely(&self, began: Moment) -> Option<Breach> {
        if self.terms.not_before.is_some_and(|start| began.time < start) {
            return Some(
                self.broken(Rule::OutsideScope, format_args!("comes before its {}'s `not_before`", self.source())),
            );
        }
        let end = self.terms.not_after?;
        if began.time.min(began.received) > end {
            return Some(
                self.broken(Rule::OutsideScope, format_args!("comes after its {}'s `not_after`", self.source())),
            );
        }
        let late = "Work claims to have begun before its scope's `not_after`, and was reported after that.";
        began.arrived_after(end).then(|| Breach::reported_late(late))
    }

    pub fn affordable(&self, cost: Option<&Amounts>) -> Option<Breach> {
        let (action, sender) = (self.action, self.sender);
        let say = |cost, limit| format!("The {action} by {sender:.64} comes to {cost}, and one call may cost {limit}.");
        Some(Overrun::of(cost?, self.terms.per_call.as_ref()?)?.breach(Rule::BudgetExceeded, say))
    }

    fn harmless(&self) -> Option<Breach> {
        let Action::Call(call) = self.action else { return None };
        match call.effect() {
            _ if !self.terms.is_read_only => None,
            Effect::Reads => None,
            Effect::Changes => {
                Some(self.broken(Rule::ReadOnlyBreached, "changes something for a caller who may only read"))
            }
            Effect::Unspecified => Some(Breach::unknown(
                Rule::ReadOnlyBreached,
                "A call for a read-only caller does not state its `effect`.",
            )),
        }
    }

    /// How it departs from the plan. `inputs` gives the content of each of its reports that has arguments.
    pub fn planned(&self, inputs: impl FnOnce() -> Vec<Fields>) -> Vec<Breach> {
        let (Action::Call(call), Some(plan)) = (self.action, &self.terms.intent) else { return Vec::new() };
        let planned: Vec<&PlannedAction> = plan.items.iter().filter(|it| matches(&it.action, &call.tool)).collect();
        if planned.is_empty() {
            return vec![self.broken(
                Rule::OutsideIntent,
                format_args!("is not among the planned actions of its {}", self.source()),
            )];
        }
        if planned.iter().any(|planned| planned.bounds.is_empty()) {
            return Vec::new();
        }
        self.bounded(call, &planned, inputs())
    }

    /// The bound of the plan for `tool` that a span's arguments pass. Each layer may shape the arguments in its own way, so
    /// one that a span lacks is not held against it.
    pub fn out_of_bounds(&self, tool: &str, input: impl FnOnce() -> Fields) -> Option<Breach> {
        let plan = self.terms.intent.as_ref()?.items.iter().filter(|planned| matches(&planned.action, tool));
        let plan: Vec<&PlannedAction> = plan.collect();
        if plan.iter().any(|planned| planned.bounds.is_empty()) || plan.is_empty() {
            return None;
        }
        let json = input().remove("arguments")??;
        let arguments = Arguments::parse(&json)?;
        // The first bound of the first planned action that `fails`, if each has one.
        let first = |fails: fn(Option<bool>) -> bool| {
            let failed = |planned: &&'a PlannedAction| {
                planned.bounds.iter().find(|it| arguments.has(it) && fails(arguments.keep(it)))
            };
            plan.iter().map(failed).collect::<Option<Vec<_>>>()?.first().copied()
        };
        let broken = first(|keeps| keeps == Some(false)).map(|bound| self.beyond(bound));
        broken.or_else(|| first(|keeps| keeps != Some(true)).map(|_| hidden_argument())).map(Breach::on_content)
    }

    fn beyond(&self, bound: &Bound) -> Breach {
        self.broken(Rule::OutsideIntent, format_args!("does not keep the bounds on `{:.64}`", bound.argument))
    }

    fn bounded(&self, call: &ToolCall, planned: &[&PlannedAction], inputs: Vec<Fields>) -> Vec<Breach> {
        let given: Vec<_> = inputs.into_iter().filter_map(|mut fields| fields.remove("arguments")).collect();
        let parsed: Vec<Arguments<'_>> = given.iter().flatten().filter_map(|json| Arguments::parse(json)).collect();
        let keeps = |arguments: &Arguments<'_>| {
            let breaks =
                |planned: &PlannedAction| any(planned.bounds.iter().map(|it| arguments.keep(it).map(|keeps| !keeps)));
            any(planned.iter().map(|planned| breaks(planned).map(|breaks| !breaks)))
        };
        let kept: Vec<_> = parsed.iter().map(keeps).collect();
        let outside = parsed.iter().zip(&kept).find(|(_, kept)| **kept == Some(false)).and_then(|(arguments, _)| {
            Some(self.beyond(planned.first()?.bounds.iter().find(|bound| arguments.keep(bound) == Some(false))?))
        });
        let hidden = kept.contains(&None).then(hidden_argument);
        let unread = (parsed.is_empty() || parsed.len() < given.len()).then(|| {
            let message = match given.contains(&None) {
                true => "A call has bounds, and its `arguments` are withheld or erased.",
                false => "A call has bounds, and no JSON object can be read from its `arguments`.",
            };
            Breach::unknown(Rule::OutsideIntent, message)
        });
        let mut texts = given.iter().flatten();
        let differs = texts.next().is_some_and(|first| texts.any(|other| !conflicts::are_same_arguments(first, other)));
        let conflict = differs.then(|| conflicts::of_call(&call.tool, "arguments"));
        outside.or(unread).or(hidden).into_iter().chain(conflict).map(Breach::on_content).collect()
    }
}

fn hidden_argument() -> Breach {
    Breach::unknown(Rule::OutsideIntent, "A call has a bound on an argument from which a secret was removed.")
}

impl Tree {
    pub(crate) fn attempt<'a>(&'a self, holder: usize, action: Action<'a>, names: &'a Names<'a>) -> Attempt<'a> {
        Attempt { terms: &self.branches[holder].terms, sender: self.name(holder), action, names, is_ceiling: false }
    }

    /// The capabilities that the ceilings at `site` define, each with whether they list one of the tool's names for it.
    fn capabilities<'a>(&'a self, site: Site<'a>, action: Action<'_>, names: &Names<'_>) -> Vec<(&'a str, bool)> {
        let tools = || names.spans.iter().copied().chain([action.name()]);
        let defined = self.bindings(site).flat_map(|binding| &binding.ceiling.capabilities);
        let defined = defined.filter(|_| matches!(action, Action::Call(_)));
        defined.map(|it| (it.name.as_str(), tools().any(|tool| any_matches(&it.tools, tool)))).collect()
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
        if self.bindings(site).next().is_none() {
            return visit(&Attempt { terms, sender, action, names, is_ceiling: false });
        }
        let (listed, mut names) = (self.capabilities(site, action, names), names.clone());
        names.spans.extend(listed.into_iter().filter_map(|(name, is_listed)| is_listed.then_some(name)));
        visit(&Attempt { terms, sender, action, names: &names, is_ceiling: false });
        names.aliases.append(&mut names.capabilities);
        for Binding { terms, .. } in self.bindings(site) {
            visit(&Attempt { terms, sender, action, names: &names, is_ceiling: true });
        }
    }

    /// A call may not claim a capability for which the ceilings list other tools.
    pub(crate) fn false_capability(&self, site: Site<'_>, action: Action<'_>, names: &Names<'_>) -> Option<Breach> {
        names.capabilities.first()?;
        let defined = self.capabilities(site, action, names);
        let is_false = |claimed: &&&str| defined.contains(&(claimed, false)) && !defined.contains(&(claimed, true));
        let (claimed, sender) = (names.capabilities.iter().find(is_false)?, self.name(site.branch));
        let message = format!(
            "The {action} by {sender:.64} claims the capability {claimed:.64}, for which its ceiling lists other tools."
        );
        Some(Breach::broken(Rule::OutsideScope, message))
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
        let mut breaches = Vec::new();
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
            self.each_attempt(site, None, Action::Call(span), &names, |attempt| {
                let unlisted = attempt.unlisted().filter(|_| is_uncovered);
                let mut unbounded = [&span.tool, &call.said.tool].into_iter().filter(|_| fact.has_arguments);
                let unbounded = unbounded.find_map(|tool| attempt.out_of_bounds(tool, || (lookup.contents)(index)));
                breaches.extend(unlisted.into_iter().chain(unbounded.filter(|_| !is_known())).map(|it| (index, it)));
            });
        }
        breaches.into_iter().for_each(|(span, breach)| self.find(at, Some(span), breach));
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
