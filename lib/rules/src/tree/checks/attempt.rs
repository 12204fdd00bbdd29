//! One call or handover against one set of terms: allow, deny, window, intent and cost per call.

use counterfoil_proto::event::{Bound, Effect, Money, PlannedAction, ToolCall};
use counterfoil_record::{
    Fact, Fields,
    pattern::{any_matches, matches},
};
use counterfoil_redact::marker;

use super::conflicts;
use crate::{
    rule::{Breach, Rule},
    scope::{Arguments, Terms, any},
    work::{Action, Amounts, Call, Moment, Overrun},
};

/// The names that a call has besides its tool's. `deny` knows it by all of them.
#[derive(Clone, Default)]
pub(crate) struct Names<'a> {
    /// `allow` may know it by its capability. If reports state several, it must pass with each.
    pub(super) capabilities: Vec<&'a str>,
    /// `allow` may know it by the name that a span of it has, and by a capability for which a ceiling lists it.
    pub(super) spans: Vec<&'a str>,
    /// The aliases that it states itself, which allow nothing.
    pub(super) aliases: Vec<&'a str>,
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
    pub is_ceiling: bool,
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
        let source = if self.is_ceiling { " by its ceiling" } else { "" };
        let say = |cost, limit| {
            format!("The {action} by {sender:.64} comes to {cost}, and one call may cost {limit}{source}.")
        };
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
                planned.bounds.iter().find(|it| arguments.has(it) && fails(arguments.satisfy(it)))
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
            let breaks = |planned: &PlannedAction| {
                any(planned.bounds.iter().map(|it| arguments.satisfy(it).map(|keeps| !keeps)))
            };
            any(planned.iter().map(|planned| breaks(planned).map(|breaks| !breaks)))
        };
        let kept: Vec<_> = parsed.iter().map(keeps).collect();
        let outside = parsed.iter().zip(&kept).find(|(_, kept)| **kept == Some(false)).and_then(|(arguments, _)| {
            Some(self.beyond(planned.first()?.bounds.iter().find(|bound| arguments.satisfy(bound) == Some(false))?))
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
