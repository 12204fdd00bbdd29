//! Agents that have no span around their work. Such an agent takes turns: a span that names it, and then steps beside that
//! span which name nobody. The turns that it takes in a row are one run.

use std::collections::HashMap;

use counterfoil_proto::event::{Likeness, Outcome, State, event::Kind};

use crate::{Parent, Top, Trace};

/// The operation of a step that belongs to the agent whose turn began last beside it.
pub const REST_OF_TURN: &str = "agent_step";

impl Trace {
    fn is_rest_of_turn(&self, at: usize) -> bool {
        self.traced(at).is_some() && self.facts[at].step().is_some_and(|step| step.operation == REST_OF_TURN)
    }

    /// An agent whose name could not be read takes a turn too, so that its calls are not given to the one before.
    fn starts_turn(&self, at: usize) -> bool {
        self.run(at).is_some() || self.may_be_agent(at)
    }

    pub(crate) fn join_turns(&mut self) {
        let rests = self.in_order(|at| self.is_rest_of_turn(at));
        if rests.is_empty() {
            return;
        }
        // For each span that holds turns, the first turn of the latest run.
        let mut runs: HashMap<Parent, Option<usize>> = rests.iter().map(|at| (self.parents[*at], None)).collect();
        let mut steps = self
            .in_order(|at| runs.contains_key(&self.parents[at]) && (self.is_rest_of_turn(at) || self.starts_turn(at)));
        // On a coarse clock a turn's last step may begin with the next turn. Its first waits for a model, and does not.
        steps.sort_by_key(|at| (self.facts[*at].event.time, self.starts_turn(*at)));
        for at in steps {
            let holder = self.parents[at];
            match runs[&holder] {
                Some(run) if self.is_rest_of_turn(at) || self.is_same_agent(run, at) => self.join(run, at),
                _ if self.starts_turn(at) => _ = runs.insert(holder, Some(at)),
                // The turn began in another trace, as when a run goes on after a person's answer.
                _ => self.mark_unread(at, Likeness::Agent, "parent_span_id"),
            }
        }
        // More turns may follow until the span around them has ended.
        let open = runs.into_iter().filter(|(holder, _)| matches!(holder, Err(Top::Missing(_))));
        for run in open.filter_map(|(_, run)| run) {
            let fact = self.edit(run);
            if let Some(Kind::Handover(handover)) = &mut fact.kind {
                handover.set_state(State::Working);
                fact.event.end_time = None;
            }
        }
    }

    fn is_same_agent(&self, run: usize, turn: usize) -> bool {
        self.agent(run).is_some() && self.agent(run) == self.agent(turn) && self.scope(run) == self.scope(turn)
    }

    /// Puts `step` into `run`, which lasts as long as it does, and fails if it does.
    fn join(&mut self, run: usize, step: usize) {
        let has_failed = self.run(step).is_some_and(|turn| turn.state() == State::Failed)
            || self.facts[step].step().is_some_and(|step| step.outcome() == Outcome::Failed);
        if self.run(step).is_some() {
            self.demote(step);
        }
        self.parents[step] = Ok(run);
        let end = self.facts[step].event.end_time;
        let fact = self.edit(run);
        fact.event.end_time = fact.event.end_time.max(end);
        if let Some(Kind::Handover(handover)) = &mut fact.kind
            && has_failed
        {
            handover.set_state(State::Failed);
        }
    }
}
