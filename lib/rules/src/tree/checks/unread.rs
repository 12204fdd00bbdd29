//! What is not understood is not a pass: spans that could not be read or that leave work out, and calls whose owner is in doubt.

use counterfoil_infer::UNNAMED;
use counterfoil_proto::event::{Gap, Likeness, ToolCall, event::Kind};
use counterfoil_record::{Fact, pattern::matches};

use super::{
    attempt::Names,
    permission::{ASKED_OF_CALLS, ASKED_OF_HANDOVERS},
};
use crate::{
    rule::{Breach, Rule},
    tree::{Found, Item, Tree},
    work::Action,
};

fn states_scope(fact: &Fact) -> bool {
    let (label, opening) = fact.traced.as_ref().map_or((None, None), |it| (it.scope.as_ref(), it.opening.as_ref()));
    let own = match &fact.kind {
        Some(Kind::Opened(opened)) => opened.scope.as_ref(),
        Some(Kind::Handover(handover)) => handover.scope.as_ref(),
        _ => None,
    };
    own.or(label).or_else(|| opening?.scope.as_ref()).is_some()
}

impl Tree {
    /// Whether any scope is stated in the goal or declared for it, or any ceiling is in force.
    pub fn has_scope(&self) -> bool {
        !self.options.declared.is_empty() || self.has_ceilings() || self.facts.iter().any(|fact| states_scope(fact))
    }

    /// Whether `item` is a call from a trace that another agent than the holder of its branch may have made. That agent's
    /// scope can only be narrower, so what the holder's forbids is a finding all the same.
    pub fn is_owner_in_doubt(&self, item: &Item) -> bool {
        let Some(call) = item.call().filter(|_| item.fact.traced.is_some()) else { return false };
        let (named, holder) = (&item.fact.agent, self.branches[item.holder].handed.name());
        let names_another = match holder {
            "" => self.options.declared.contains_key(named),
            // It may be any of the agents whose scopes are declared by name.
            UNNAMED if self.has_ceilings() => true,
            UNNAMED => !self.options.declared.is_empty() && !self.options.declared.contains_key(UNNAMED),
            // The span of a call that hands work over may name the agent that gets it.
            _ => !named.is_empty() && named != holder && item.carried.is_none(),
        };
        call.is_unowned || names_another
    }

    /// Whether a call of `tool` in the place of `item` would be forbidden, or would need more than its name to be judged.
    fn is_restricted(&self, item: &Item, tool: &str) -> bool {
        let (call, mut is_restricted) = (ToolCall { tool: tool.into(), ..ToolCall::default() }, false);
        self.each_attempt(self.site(item), None, Action::Call(&call), &Names::default(), |attempt| {
            let mut approvals = attempt.terms.approvals.iter().flat_map(|rules| &rules.items);
            is_restricted |= attempt.denied().or_else(|| attempt.unlisted()).is_some()
                || !attempt.planned(Vec::new).is_empty()
                || approvals.any(|rule| matches(&rule.action, tool));
        });
        is_restricted
    }

    pub(super) fn survey_unread(&self, found: &mut Vec<Found>) {
        for (item, traced) in self.items.iter().filter_map(|item| Some((item, item.fact.traced.as_deref()?))) {
            let (message, asked) = match item.fact.unread().map(|unread| unread.likeness()) {
                Some(Likeness::Agent) => {
                    ("A span or a log record looks like an agent, and cannot be read.", ASKED_OF_HANDOVERS)
                }
                Some(_) => ("A span or a log record looks like a tool call, and cannot be read.", ASKED_OF_CALLS),
                None if item.call().is_some_and(|call| call.said.tool == UNNAMED) && self.span(item).is_some() => {
                    ("A call does not name its tool.", ASKED_OF_CALLS)
                }
                None if self.is_owner_in_doubt(item) && self.span(item).is_some() => {
                    ("The spans do not tell for certain which agent made a call.", ASKED_OF_CALLS)
                }
                None if traced.gap() == Gap::Tool => {
                    ("The log does not say whether it names a call by its tool or by an argument.", ASKED_OF_CALLS)
                }
                None if matches!(traced.gap(), Gap::Calls | Gap::AllCallsOrNone) => {
                    ("An agent may have made calls that its instrumentation does not report.", ASKED_OF_CALLS)
                }
                None if !traced.possible_tool.is_empty() && self.is_restricted(item, &traced.possible_tool) => {
                    ("A workflow's step may be a tool, and the scope restricts a tool of its name.", ASKED_OF_CALLS)
                }
                None => continue,
            };
            let read_only = self.branches[item.holder].terms.is_read_only.then_some(&Rule::ReadOnlyBreached);
            let rules = asked.iter().chain(read_only).chain([&Rule::Unread]);
            found.extend(rules.map(|rule| Found::new(item.id as usize, Breach::unknown(*rule, message))));
        }
    }
}
