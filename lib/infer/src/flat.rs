//! Agents that ran inside a tool, and whose spans lie beside that of the agent which called it. Only their times tell.

use std::collections::{HashMap, HashSet};

use counterfoil_proto::{
    event::{Likeness, Unread},
    ledger::Inference,
};

use crate::FLAT_WORKFLOW;
use crate::{Trace, offers::plain};

/// A run is compared with at most so many calls that are under way.
const COMPARED: usize = 64;

#[derive(Clone, Copy)]
struct Call {
    at: usize,
    /// The run that made it.
    caller: usize,
}

impl Trace {
    /// Puts each such run under the call that lasted as long as it did.
    pub(crate) fn nest_flat_runs(&mut self) {
        let is_flat = |at: &usize| self.workflow(*at) == Some(FLAT_WORKFLOW);
        if !(0..self.facts.len()).any(|at| is_flat(&at)) {
            return;
        }
        let workflow_of = |run: usize| self.run(run).and(self.parent(run)).filter(is_flat);
        let callers = self.nearest(|at| self.run(at).is_some());
        let mut teams = HashMap::<usize, (Vec<usize>, Vec<Call>)>::new();
        for run in self.runs_in_order() {
            workflow_of(run).into_iter().for_each(|workflow| teams.entry(workflow).or_default().0.push(run));
        }
        for at in self.in_order(|at| self.tool(at).is_some()) {
            if let Some((caller, workflow)) = callers[at].and_then(|run| Some((run, workflow_of(run)?))) {
                teams.entry(workflow).or_default().1.push(Call { at, caller });
            }
        }
        for (workflow, (runs, calls)) in teams {
            if !self.nest(&runs, &calls)
                && let Some(traced) = &mut self.edit(workflow).traced
            {
                traced.workflow.clear();
                traced.unread = Some(Unread::of(Likeness::Agent, "traceloop.span.kind"));
            }
        }
    }

    /// Whether each of `runs` has found its place. Both lists are in order of time.
    fn nest(&mut self, runs: &[usize], calls: &[Call]) -> bool {
        let (mut calls, mut open, mut is_certain) = (calls.iter().peekable(), Vec::<Call>::new(), true);
        // A run is only ever put under an earlier one, so no cycle is made.
        let mut earlier = HashSet::new();
        for &run in runs {
            let (start, end) = (self.facts[run].event.time, self.facts[run].event.end_time);
            open.extend(std::iter::from_fn(|| calls.next_if(|call| self.facts[call.at].event.time <= start)));
            open.retain(|call| self.facts[call.at].event.end_time >= start);
            if open.len() > COMPARED {
                return false;
            }
            let is_around = |call: &&Call| {
                earlier.contains(&call.caller) && end.is_some() && self.facts[call.at].event.end_time >= end
            };
            let around = self.likeliest(run, open.iter().filter(is_around).copied().collect());
            earlier.insert(run);
            let Some(first) = around.first() else { continue };
            if around.iter().any(|call| call.caller != first.caller) {
                is_certain = false;
                continue;
            }
            // Of several calls of one agent, none is said to be the one.
            self.parents[run] = Ok(if around.len() == 1 { first.at } else { first.caller });
            self.handovers.entry(run).or_default().how = Inference::Time;
        }
        is_certain
    }

    /// The innermost of the calls `around` a run. Where a tool is named after the run's agent, the others do not count.
    fn likeliest(&self, run: usize, mut around: Vec<Call>) -> Vec<Call> {
        let name = plain(self.agent(run).unwrap_or_default());
        let is_named = |call: &Call| self.tool(call.at).is_some_and(|tool| plain(tool).contains(&name));
        if around.iter().any(is_named) {
            around.retain(is_named);
        }
        let holds_caller = |call: &Call| around.iter().any(|inner| self.parent(inner.caller) == Some(call.at));
        around.iter().filter(|call| !holds_caller(call)).copied().collect()
    }
}
