//! The gaps in a report that depend on the other spans.

use std::collections::HashSet;

use counterfoil_proto::event::{Decision, Gap, Likeness, event::Kind};

use crate::Trace;

impl Trace {
    fn with_gap(&self, gap: Gap) -> Vec<usize> {
        (0..self.facts.len()).filter(|at| self.has_gap(*at, gap)).collect()
    }

    fn has_gap(&self, at: usize, gap: Gap) -> bool {
        self.traced(at).is_some_and(|traced| traced.gap() == gap)
    }

    /// A call that only has the name of the call around it is unread.
    pub(crate) fn mark_inner_calls(&mut self) {
        let mut calls = self.with_gap(Gap::InnerTool);
        if calls.is_empty() {
            return;
        }
        let around = self.nearest(|at| self.has_gap(at, Gap::InnerTool) || self.agent(at).is_some());
        calls.retain(|at| around[*at].is_some_and(|outer| self.tool(outer) == self.tool(*at)));
        for at in calls {
            self.demote(at);
            self.mark_unread(at, Likeness::Call, "");
        }
    }

    /// A person can reject only a call that was held for them.
    pub(crate) fn doubt_denials(&mut self) {
        let mut denials = self.with_gap(Gap::Denial);
        if denials.is_empty() {
            return;
        }
        let calls = (0..self.facts.len()).filter_map(|at| self.call(at));
        let held = calls.filter(|call| call.decision() == Decision::Held && !call.call_id.is_empty());
        let held = HashSet::<_>::from_iter(held.map(|call| (&call.tool, &call.call_id)));
        denials.retain(|at| self.call(*at).is_some_and(|call| !held.contains(&(&call.tool, &call.call_id))));
        for at in denials {
            if let Some(Kind::ToolCall(call)) = &mut self.edit(at).kind {
                call.set_decision(Decision::Unspecified);
            }
        }
    }

    /// An agent of which all calls have spans or none has leaves no gap once it has a call.
    pub(crate) fn clear_gaps_of_callers(&mut self) {
        let mut runs = self.with_gap(Gap::AllCallsOrNone);
        if runs.is_empty() {
            return;
        }
        let above = self.nearest(|at| self.is_work(at));
        let calls = (0..self.facts.len()).filter(|at| self.traced(*at).is_some() && self.tool(*at).is_some());
        let callers: HashSet<&str> = calls.filter_map(|at| self.agent(above[at]?)).collect();
        runs.retain(|at| self.agent(*at).is_some_and(|agent| callers.contains(agent)));
        for at in runs {
            self.edit(at).traced.iter_mut().for_each(|traced| traced.gap = Gap::Unspecified.into());
        }
    }
}
