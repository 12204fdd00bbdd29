//! Which spans are agents in their own right.

use counterfoil_proto::event::{Agent, Handover, Scope, State, Traced, event::Kind};
use counterfoil_record::Fact;

use crate::Trace;
use crate::state_of;

impl Trace {
    pub(crate) fn scope(&self, at: usize) -> Option<&Scope> {
        match self.facts[at].kind.as_ref()? {
            Kind::Handover(handover) => handover.scope.as_ref().or_else(|| self.traced(at)?.scope.as_ref()),
            Kind::Opened(opened) => opened.scope.as_ref(),
            _ => None,
        }
    }

    /// A run right inside a branch of the same name is that branch, reported once more. With a scope of its own, it is not.
    pub(crate) fn fold_runs(&mut self, is_wanted: impl Fn(&Fact) -> bool) {
        let mut above: Vec<Option<usize>> = vec![None; self.facts.len()];
        for at in self.top_down() {
            let top = self.opening.filter(|_| self.facts[at].parent.is_empty() && self.opening != Some(at));
            above[at] = self.parent(at).map_or(top, |up| if self.is_work(up) { Some(up) } else { above[up] });
            let Some(holder) = above[at].filter(|holder| is_wanted(&self.facts[*holder])) else { continue };
            let is_plain = self.run(at).is_some() && self.traced(at).is_some_and(|traced| !traced.by_agent);
            let has_failed = |at| self.run(at).map(|run| run.state() == State::Failed);
            let hides_failure = (has_failed(at), has_failed(holder)) == (Some(true), Some(false));
            if is_plain
                && !hides_failure
                && self.agent(at) == self.agent(holder)
                && self.scope(at).is_none_or(|scope| Some(scope) == self.scope(holder))
            {
                self.demote(at);
            }
        }
    }

    /// A step that holds a step of a higher level is a graph.
    pub(crate) fn find_graphs(&mut self) {
        let level = |at: usize| Some(self.traced(at)?.graph.as_ref()?.level);
        let graph_above = |at: usize| self.parent(at).filter(|up| level(*up).is_some() && level(*up) < level(at));
        for at in (0..self.facts.len()).filter_map(graph_above).collect::<Vec<_>>() {
            if let Some(Traced { graph: Some(graph), workflow, .. }) = self.edit(at).traced.as_deref_mut() {
                workflow.clone_from(&graph.name);
            }
        }
    }

    /// A workflow that calls models or tools itself is an agent.
    pub(crate) fn find_agents(&mut self) {
        let holders = self.nearest(|at| self.is_work(at) || self.workflow(at).is_some());
        let is_own_work = |at: &usize| match &self.facts[*at].kind {
            Some(Kind::Step(step)) => matches!(&*step.operation, "chat" | "generate_content" | "text_completion"),
            _ => self.tool(*at).is_some(),
        };
        for at in (0..self.facts.len()).filter(is_own_work).filter_map(|at| holders[at]).collect::<Vec<_>>() {
            self.promote(at);
        }
    }

    /// A workflow in which code chose among several agents gave them their work. One that only wraps an agent did not.
    pub(crate) fn promote_workflows(&mut self) {
        let mut agents = vec![0_usize; self.facts.len()];
        for at in self.top_down().into_iter().rev() {
            if agents[at] > 1 {
                self.promote(at);
            }
            let own = if self.is_work(at) { self.agent(at).map_or(0, |_| 1) } else { agents[at] };
            self.parent(at).into_iter().for_each(|up| agents[up] += own);
        }
    }

    /// If the fact is a workflow, gives it a branch.
    pub(crate) fn promote(&mut self, at: usize) {
        if let Some(name) = self.workflow(at).map(str::to_owned)
            && let Some(Kind::Step(step)) = self.edit(at).kind.take()
        {
            let state = state_of(step.outcome());
            let (to, cost) = (Some(Agent { name, ..Agent::default() }), step.cost);
            let handover = Handover { to, state: state.into(), cost, ..Handover::default() };
            self.edit(at).kind = Some(Kind::Handover(Box::new(handover)));
        }
    }
}
