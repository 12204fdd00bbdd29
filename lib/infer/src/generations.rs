//! Steps that are an agent's loop or a single question to a model, and do not say which.

use std::collections::{HashMap, HashSet};

use counterfoil_proto::event::{Likeness, ToolUse};

use crate::Trace;

/// The operation of such a step. Its `graph` has its name, and a model call in it has a `tool_use` if tools were at hand.
pub const GENERATION: &str = "generation";
/// That of one which begins with calls that a person has approved.
pub const GENERATION_AFTER_APPROVAL: &str = "generation_after_approval";

impl Trace {
    fn operation(&self, at: usize) -> Option<&str> {
        self.traced(at).and(self.facts[at].step()).map(|step| step.operation.as_str())
    }

    fn is_generation(&self, at: usize) -> bool {
        matches!(self.operation(at), Some(GENERATION | GENERATION_AFTER_APPROVAL))
    }

    fn tool_use(&self, at: usize) -> Option<ToolUse> {
        self.traced(at)?.tool_use
    }

    /// A generation with tools is an agent.
    pub(crate) fn promote_generations(&mut self) {
        if !(0..self.facts.len()).any(|at| self.is_generation(at)) {
            return;
        }
        self.mark_missing_approved_calls();
        let above = self.nearest(|at| self.is_work(at) || self.is_generation(at));
        self.mark_missing_asked_calls(&above);
        let shows_tools =
            |at: &usize| self.tool_use(*at).is_some() || self.tool(*at).is_some() || self.facts[*at].unread().is_some();
        let with_tools = (0..self.facts.len()).filter(shows_tools).filter_map(|at| above[at]);
        for at in with_tools.filter(|at| self.is_generation(*at)).collect::<HashSet<_>>() {
            if let Some(traced) = self.edit(at).traced.as_deref_mut() {
                traced.workflow = traced.graph.as_ref().map(|graph| graph.name.clone()).unwrap_or_default();
            }
            self.promote(at);
        }
    }

    /// An approved call lies right under its generation. Where it has no span, the first step after it is unread in its place.
    fn mark_missing_approved_calls(&mut self) {
        let is_call = |at: &usize| self.tool(*at).is_some() || self.repeats.contains_key(at);
        let mut settled: HashSet<usize> =
            (0..self.facts.len()).filter(is_call).filter_map(|at| self.parent(at)).collect();
        let is_approved = |up: usize| self.operation(up) == Some(GENERATION_AFTER_APPROVAL);
        let mut steps = self.in_order(|at| self.operation(at).is_some() && self.parent(at).is_some_and(is_approved));
        steps.retain(|at| self.parent(*at).is_some_and(|up| settled.insert(up)));
        steps.into_iter().for_each(|at| self.mark_unread(at, Likeness::Call, "ai.prompt"));
    }

    /// Where a generation has fewer calls than its model asked for, the first model call that asked is unread.
    fn mark_missing_asked_calls(&mut self, above: &[Option<usize>]) {
        let generation = |at: usize| above[at].filter(|up| self.is_generation(*up));
        let mut missing = HashMap::<usize, (usize, u32)>::new();
        let in_doubt = |at: usize| self.tool_use(at).map_or(0, |tools| tools.calls_in_doubt);
        for at in self.in_order(|at| in_doubt(at) > 0 && self.operation(at) == Some("chat")) {
            if let Some(generation) = generation(at) {
                let (_, asked) = missing.entry(generation).or_insert((at, 0));
                *asked = asked.saturating_add(in_doubt(at));
            }
        }
        for generation in (0..self.facts.len()).filter(|at| self.tool(*at).is_some()).filter_map(generation) {
            missing.entry(generation).and_modify(|(_, asked)| *asked = asked.saturating_sub(1));
        }
        for (at, _) in missing.into_values().filter(|(_, asked)| *asked > 0) {
            self.mark_unread(at, Likeness::Call, "ai.response.toolCalls");
        }
    }
}
