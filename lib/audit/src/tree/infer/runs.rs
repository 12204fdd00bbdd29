//! Which spans are agents in their own right.

use counterfoil_proto::event::{Agent, Handover, Outcome, Scope, State, event::Kind};

use super::Trace;
use crate::work::Fact;

impl Trace<'_> {
    pub(super) fn scope(&self, at: usize) -> Option<&Scope> {
        match self.facts[at].kind.as_ref()? {
            Kind::Handover(handover) => handover.scope.as_ref(),
            Kind::Opened(opened) => opened.scope.as_ref(),
            _ => None,
        }
    }

    /// A run right inside a branch of the same name is that branch, reported once more. With a scope of its own, it is not.
    pub(super) fn fold_runs(&mut self, is_wanted: impl Fn(&Fact) -> bool) {
        let mut above: Vec<Option<usize>> = vec![None; self.facts.len()];
        for at in self.top_down() {
            let top = self.opening.filter(|_| self.facts[at].parent.is_empty() && self.opening != Some(at));
            above[at] = self.parent(at).map_or(top, |up| if self.is_work(up) { Some(up) } else { above[up] });
            let Some(holder) = above[at].filter(|holder| is_wanted(&self.facts[*holder])) else { continue };
            let is_plain = self.run(at).is_some() && self.traced(at).is_some_and(|traced| !traced.by_agent);
            if is_plain
                && self.agent(at) == self.agent(holder)
                && self.scope(at).is_none_or(|scope| Some(scope) == self.scope(holder))
            {
                self.silence(at);
            }
        }
    }

    /// A workflow in which code chose among several agents, or called tools itself, gave that work and gets a branch. One
    /// that only wraps an agent does not.
    pub(super) fn promote_workflows(&mut self) {
        // Each agent counts 1 and each call 2, so that one agent alone is the only thing that falls short.
        let mut inside = vec![0_usize; self.facts.len()];
        for at in self.top_down().into_iter().rev() {
            if let Some(name) = self.workflow(at).filter(|_| inside[at] > 1).map(str::to_owned)
                && let Some(Kind::Step(step)) = self.facts[at].kind.take()
            {
                let state = if step.outcome() == Outcome::Failed { State::Failed } else { State::Completed };
                let (to, cost) = (Some(Agent { name, ..Agent::default() }), step.cost);
                let handover = Handover { to, state: state.into(), cost, ..Handover::default() };
                self.facts[at].kind = Some(Kind::Handover(Box::new(handover)));
            }
            let own = if self.agent(at).is_some() { 1 } else { self.tool(at).map_or(inside[at], |_| 2) };
            self.parent(at).into_iter().for_each(|up| inside[up] += own);
        }
    }
}
