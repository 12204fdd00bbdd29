//! Events whose place is finer than their `parent` says.

use std::collections::{HashMap, HashSet};

use counterfoil_proto::{event::Decision, ledger::Inference};

use crate::{
    Trace,
    links::{Top, cut_cycles, on_cycles},
};

impl Trace {
    /// Puts an event under the span that it names, if that has arrived. It never leaves the branch that its producer
    /// stated, in which the ledger may have decided on it.
    pub(crate) fn place_under_spans(&mut self, by_id: &HashMap<&str, usize>) {
        if self.facts.iter().all(|fact| fact.span.is_empty()) {
            return;
        }
        let is_stated = |at| self.agent(at).is_some() && self.traced(at).is_none() && self.opening != Some(at);
        let (stated, is_stated) = (self.nearest(is_stated), Vec::from_iter((0..self.facts.len()).map(is_stated)));
        // Until the spans above a span have arrived, its place is less known than the event's own.
        let is_rooted = self.rooted();
        let is_movable = |at: &usize| {
            let is_placed = matches!(self.parents[*at], Ok(_) | Err(Top::Root)) && self.opening != Some(*at);
            // The report of an end stays with its start.
            let is_its_start = |up: usize| self.traced(up).is_none() && self.tool(up) == self.tool(*at);
            let is_end = self.tool(*at).is_some() && self.parent(*at).is_some_and(is_its_start);
            is_placed && !is_end && (self.is_work(*at) || self.facts[*at].step().is_some())
        };
        let named = (0..self.facts.len()).filter_map(|at| Some((at, *by_id.get(self.facts[at].span.as_str())?)));
        let stated_parents = self.parents.clone();
        for (at, span) in named.filter(|(at, span)| is_movable(at) && !self.facts[*span].is_asked).collect::<Vec<_>>() {
            let there = if is_stated[span] { Some(span) } else { stated[span] };
            if !is_rooted[span] && self.opening.is_some() {
                self.waiting_spans.insert(at, span);
            } else if stated[at].is_none() || stated[at] == there {
                self.parents[at] = Ok(span);
            }
        }
        // Events that would become their own ancestors stay where they were.
        for at in on_cycles(&self.parents) {
            self.parents[at] = stated_parents[at];
        }
        cut_cycles(&self.facts, &mut self.parents);
    }

    /// A log names only the agent that acted. Its line lies in the branch that this agent was last given.
    ///
    /// No line says when a task ended. So this returns the calls of agents that have had work from several givers, or from
    /// such an agent, since another giver's scope may bind those.
    pub(crate) fn place_by_agent(&mut self) -> Vec<usize> {
        let is_loose = |at| self.traced(at).is_some_and(|it| it.by_agent) && self.parents[at] == Err(Top::Root);
        let mut latest: HashMap<String, usize> = HashMap::new();
        let (mut shared, mut in_doubt) = (HashSet::<String>::new(), Vec::new());
        for at in self.in_order(is_loose) {
            let actor = self.facts[at].agent.clone();
            in_doubt.extend((self.tool(at).is_some() && shared.contains(&actor)).then_some(at));
            if let Some(&branch) = latest.get(&actor) {
                self.parents[at] = Ok(branch);
                if self.run(at).is_some() {
                    self.handovers.entry(at).or_default().how = Inference::Name;
                }
            }
            let is_given = self.run(at).is_some_and(|run| run.decision() != Decision::Denied);
            if let Some(name) = self.agent(at).filter(|_| is_given) {
                let earlier = latest.insert(name.to_owned(), at);
                if shared.contains(&actor) || earlier.is_some_and(|earlier| self.facts[earlier].agent != actor) {
                    shared.insert(name.to_owned());
                }
            }
        }
        in_doubt
    }
}
