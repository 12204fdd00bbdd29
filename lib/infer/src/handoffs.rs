//! Handoffs. The agent that takes over runs beside the one that passed control, and not below it, so the two are matched
//! by name where the handoff gives one, and else by time.

use std::{collections::HashMap, iter::successors};

use counterfoil_proto::{
    event::{Outcome, State, event::Kind},
    ledger::Inference,
};

use crate::{
    Trace,
    links::cut_cycles,
    offers::{Circle, Offer, Offers},
};

/// Control is handed back across at most so many agents.
const CHAIN: usize = 256;
/// So many steps above a run may be the node that it was handed control as.
const NODES: usize = 8;

#[derive(Default)]
struct Relay {
    offers: Offers,
    /// The run that began last in each circle.
    latest: HashMap<Circle, usize>,
    /// The earliest run in each circle that had not ended when the latest began.
    running: HashMap<Circle, usize>,
    /// For a run that was handed control, the one that gave it.
    givers: HashMap<usize, usize>,
    /// For a run that continues an earlier one, that one.
    continued: HashMap<usize, usize>,
    /// Each run with its giver, in order of time.
    links: Vec<(usize, usize)>,
}

impl Relay {
    fn original(&self, run: usize) -> usize {
        self.continued.get(&run).copied().unwrap_or(run)
    }

    /// The run, and those through which control came to it.
    fn chain(&self, run: usize) -> impl Iterator<Item = usize> {
        successors(Some(self.original(run)), |run| self.givers.get(run).copied()).take(CHAIN)
    }
}

impl Trace {
    /// The agents that the fact passes control to, if it does. There are none if they are not known.
    fn handoff(&self, at: usize) -> Option<&[String]> {
        let outcome = match self.facts[at].kind.as_ref()? {
            Kind::ToolCall(call) => call.outcome(),
            Kind::Step(step) => step.outcome(),
            _ => return None,
        };
        self.traced(at)?.handoff.as_ref().filter(|_| outcome != Outcome::Failed).map(|handoff| &handoff.to[..])
    }

    /// The runs by their start. A coarse clock makes ties, in which the outer run and then the one that ended first is earlier.
    pub(crate) fn runs_in_order(&self) -> Vec<usize> {
        let mut depths = vec![0_u32; self.facts.len()];
        for at in self.top_down() {
            depths[at] = self.parent(at).map_or(0, |up| depths[up] + u32::from(self.run(up).is_some()));
        }
        let mut runs = self.in_order(|at| self.run(at).is_some());
        runs.sort_by_key(|at| (self.facts[*at].event.time, depths[*at], self.facts[*at].event.end_time));
        runs
    }

    /// The handoffs of each giver. A workflow's own message follows the giver's run, beside it; any other lies in that run.
    fn handoffs_by_giver(&self, runs: &[usize]) -> HashMap<usize, Vec<usize>> {
        let (holders, mut under) = (self.nearest(|at| self.agent(at).is_some()), HashMap::<_, Vec<usize>>::new());
        runs.iter().for_each(|run| under.entry(self.parent(*run)).or_default().push(*run));
        let mut handoffs = HashMap::<_, Vec<usize>>::new();
        for at in self.in_order(|at| self.handoff(at).is_some()) {
            let beside =
                under.get(&self.parent(at)).filter(|_| self.tool(at).is_none() && self.parent(at) != holders[at]);
            let before = beside.and_then(|runs| {
                runs[..runs.partition_point(|run| self.facts[*run].event.time <= self.facts[at].event.time)].last()
            });
            before.copied().or(holders[at]).into_iter().for_each(|giver| handoffs.entry(giver).or_default().push(at));
        }
        handoffs
    }

    pub(crate) fn follow_handoffs(&mut self) {
        self.nest_flat_runs();
        let (circles, runs) =
            (self.nearest(|at| self.is_work(at) || self.workflow(at).is_some()), self.runs_in_order());
        let (mut relay, mut handoffs) = (Relay::default(), self.handoffs_by_giver(&runs));
        for giver in runs {
            self.arrive(giver, circles[giver], &mut relay);
            relay.latest.insert(circles[giver], giver);
            for handoff in handoffs.remove(&giver).unwrap_or_default() {
                let (named, time) =
                    (self.handoff(handoff).unwrap_or_default(), self.facts[handoff].event.time.unwrap_or_default());
                for (target, name) in named.iter().map(String::as_str).chain(named.is_empty().then_some("")).enumerate()
                {
                    for circle in [Some(giver), circles[giver]] {
                        relay.offers.add(circle, name, Offer { handoff, target, giver, time });
                    }
                }
            }
        }

        for at in 0..self.facts.len() {
            self.parents[at] = self.parents[at].map(|up| relay.original(up));
        }
        for &(run, giver) in relay.links.iter().rev() {
            self.prolong(giver, run);
        }
        cut_cycles(&self.facts, &mut self.parents);
    }

    /// Finds out how control came to `run`.
    fn arrive(&mut self, run: usize, circle: Circle, relay: &mut Relay) {
        let name = self.agent(run).unwrap_or_default().to_owned();
        // In a graph a handoff names a node, and the agent in it may have another name.
        let nodes =
            successors(self.parent(run), |at| self.parent(*at)).take_while(|at| Some(*at) != circle).take(NODES);
        let names = nodes.filter_map(|at| Some(self.traced(at)?.graph.as_ref()?.name.as_str()));
        let names: Vec<&str> = [name.as_str()].into_iter().chain(names).collect();
        let offer = relay.offers.take(circle, &names, self.facts[run].event.time.unwrap_or_default());
        // With another scope it is not the same agent going on.
        let is_same = |at: &usize| {
            self.agent(*at) == Some(&name) && self.scope(run).is_none_or(|own| Some(own) == self.scope(*at))
        };
        let earlier = |relay: &Relay, from: usize| relay.chain(from).find(is_same);

        if let Some((Offer { handoff, giver, .. }, how)) = offer {
            let original = earlier(relay, giver);
            self.link(run, handoff, giver, how, relay);
            if let Some(original) = original {
                self.handovers.entry(run).or_default().is_back = true;
                self.resume(run, original, giver, relay);
            }
            return;
        }
        let Some(&previous) = relay.latest.get(&circle) else {
            relay.running.insert(circle, run);
            return;
        };
        // A workflow that is named after its first agent has no will of its own: its agents passed control themselves.
        let top = relay.chain(previous).last().unwrap_or(previous);
        let is_relay = circle.and_then(|at| self.workflow(at)).is_some_and(|name| self.agent(top) == Some(name));
        let has_ended = self.facts[previous].event.end_time <= self.facts[run].event.time;
        let was_left = |at: &usize| is_relay || has_ended && *at != relay.original(previous);
        if let Some(original) = earlier(relay, previous).filter(was_left) {
            self.resume(run, original, previous, relay);
            self.demote(run);
        } else if is_relay {
            let is_running = |at: &usize| self.facts[*at].event.end_time > self.facts[run].event.time;
            let giver = relay.running.get(&circle).copied().filter(is_running).unwrap_or(previous);
            self.link(run, giver, giver, Inference::Time, relay);
        }
        let has_ended = |at: &usize| self.facts[*at].event.end_time <= self.facts[run].event.time;
        if relay.running.get(&circle).is_none_or(has_ended) {
            relay.running.insert(circle, run);
        }
    }

    fn link(&mut self, run: usize, under: usize, giver: usize, how: Inference, relay: &mut Relay) {
        // A giver's own message lies beside it, and carries nothing.
        self.parents[run] = Ok(if self.tool(under).is_some() { under } else { giver });
        self.handovers.entry(run).or_default().how = how;
        relay.givers.insert(run, relay.original(giver));
        relay.links.push((run, relay.original(giver)));
    }

    /// `run` is more of `original`'s work, and the agents from `last` up to that have returned.
    fn resume(&mut self, run: usize, original: usize, last: usize, relay: &mut Relay) {
        let state = self.run(run).map_or(State::Completed, |run| run.state());
        let returned = relay.chain(last).take_while(|at| *at != original).map(|at| (at, State::Returned));
        for (at, state) in returned.chain([(original, state)]).collect::<Vec<_>>() {
            if let Some(Kind::Handover(handover)) = &mut self.edit(at).kind
                && (at == original || handover.state() == State::Completed)
            {
                handover.set_state(state);
            }
        }
        relay.continued.insert(run, original);
        relay.links.pop_if(|(taker, _)| *taker == run);
        relay.links.push((run, original));
    }
}
