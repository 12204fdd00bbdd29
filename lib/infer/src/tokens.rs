//! One model's answer, counted by several layers: an agent, a framework, a provider's library, a client.

use std::{
    collections::{HashMap, VecDeque},
    iter::successors,
};

use counterfoil_proto::event::{Cost, event::Kind};

use crate::Trace;

/// A model call is compared with so many earlier ones that have its tokens.
const COMPARED: usize = 64;

fn has_tokens(cost: Option<&Cost>) -> bool {
    cost.is_some_and(|cost| cost.input_tokens > 0 || cost.output_tokens > 0)
}

impl Trace {
    /// What a step or a handover says that it cost.
    fn cost(&self, at: usize) -> Option<&Cost> {
        match self.facts[at].kind.as_ref()? {
            Kind::Handover(run) => run.cost.as_ref(),
            Kind::Step(step) => step.cost.as_ref(),
            _ => None,
        }
    }

    fn set_cost(&mut self, at: usize, cost: Cost) {
        match &mut self.edit(at).kind {
            Some(Kind::Handover(run)) => run.cost = Some(cost),
            Some(Kind::Step(step)) => step.cost = Some(cost),
            _ => (),
        }
    }

    /// If the fact is a client's report of the tokens that a step came to, the report of that step's start.
    fn start_of_charged(&self, at: usize) -> Option<usize> {
        let is_clients = |at: usize| self.traced(at).is_none() && self.facts[at].step().is_some();
        self.parent(at).filter(|up| is_clients(*up) && is_clients(at) && has_tokens(self.cost(at)))
    }

    /// For the start of each such step, its end.
    fn charged_steps(&self) -> HashMap<usize, usize> {
        (0..self.facts.len()).rev().filter_map(|end| Some((self.start_of_charged(end)?, end))).collect()
    }

    /// A span for a model call may hold the provider's own, or a client's report, with the same cost.
    pub(crate) fn count_model_calls_once(&mut self) {
        let is_priced = |at: usize| self.facts[at].step().is_some() && self.cost(at).is_some();
        let is_model_span = |at: usize| is_priced(at) && self.traced(at).is_some() && has_tokens(self.cost(at));
        let charged = self.charged_steps();
        let above = self.nearest(|at| self.is_work(at) || is_model_span(at) || charged.contains_key(&at));
        let pairs = (0..self.facts.len()).filter(|at| is_priced(*at)).filter_map(|inner| {
            let start = self.start_of_charged(inner).unwrap_or(inner);
            let named = self.named_span(start).filter(|up| is_priced(*up) && self.traced(*up).is_some());
            let outer = named.or(above[start].filter(|up| is_model_span(*up)))?;
            Some((outer, self.cost(inner)?.clone(), named.is_some()))
        });
        // The outer span keeps only what the inner ones do not account for, so a small one cannot hide a large one.
        for (outer, inner, is_named) in pairs.collect::<Vec<_>>() {
            let mut cost = self.cost(outer).cloned().unwrap_or_default();
            cost.input_tokens = cost.input_tokens.saturating_sub(inner.input_tokens);
            cost.output_tokens = cost.output_tokens.saturating_sub(inner.output_tokens);
            cost.money.take_if(|money| is_named && Some(&*money) == inner.money.as_ref());
            self.set_cost(outer, cost);
        }
    }

    /// Two libraries may each have a span for one model call, neither inside the other. Such twins have the same model and
    /// tokens, overlap in time, and are not of unrelated agents.
    /// The one that lies deeper knows best whose call it was, and keeps the tokens.
    pub(crate) fn count_twins_once(&mut self) {
        let library = |at: usize| self.traced(at).map(|it| it.instrumentation.as_str()).filter(|it| !it.is_empty());
        let calls = self.in_order(|at| library(at).is_some() && has_tokens(self.cost(at)));
        if calls.iter().all(|at| library(*at) == library(calls[0])) {
            return;
        }
        let mut depths = vec![0_u32; self.facts.len()];
        for at in self.top_down() {
            depths[at] = self.parent(at).map_or(0, |up| depths[up] + 1);
        }
        // One library may give a model's name with its provider or its date.
        let (model, agents) = (
            |at: usize| self.facts[at].step().map_or("", |step| &step.model),
            self.nearest(|at| self.agent(at).is_some()),
        );
        let is_within = |inner: usize, outer: usize| {
            let mut above = successors(agents[inner], |at| agents[*at]).take(COMPARED);
            agents[outer].is_none_or(|agent| above.any(|at| at == agent))
        };
        // By their tokens, the latest calls, each with the span that stands for it first.
        let (mut latest, mut twins) = (HashMap::<_, VecDeque<Vec<usize>>>::new(), Vec::new());
        for at in calls {
            let earlier = latest.entry(self.cost(at).map(|cost| (cost.input_tokens, cost.output_tokens))).or_default();
            let is_twin = |other: &usize| {
                library(*other) != library(at)
                    && self.facts[*other].event.end_time >= self.facts[at].event.time
                    && (model(at).contains(model(*other)) || model(*other).contains(model(at)))
                    && (is_within(at, *other) || is_within(*other, at))
            };
            if let Some(reports) = earlier.iter_mut().find(|reports| reports.iter().all(is_twin)) {
                let shallower =
                    if depths[at] > depths[reports[0]] { std::mem::replace(&mut reports[0], at) } else { at };
                reports.push(shallower);
                twins.push(shallower);
                earlier.retain(|reports| reports.len() < COMPARED);
            } else {
                earlier.push_back(vec![at]);
                earlier.drain(..earlier.len().saturating_sub(COMPARED));
            }
        }
        for at in twins {
            if let Some(Kind::Step(step)) = &mut self.edit(at).kind {
                step.cost = step.cost.take().map(|cost| Cost { money: cost.money, ..Cost::default() });
                // It is no model call of what it lies in, and so does not make that an agent.
                step.operation.clear();
            }
        }
    }

    /// A client's step may hold the spans of its model call. Together they keep only what the client does not account for.
    pub(crate) fn count_spans_in_steps_once(&mut self) {
        let charged = self.charged_steps();
        let above = self.nearest(|at| self.is_work(at) || charged.contains_key(&at));
        let mut stated: HashMap<usize, Cost> =
            charged.into_iter().filter_map(|(start, end)| Some((start, self.cost(end)?.clone()))).collect();
        for at in self.in_order(|at| self.traced(at).is_some() && self.facts[at].step().is_some()) {
            let (Some(left), Some(cost)) = (above[at].and_then(|start| stated.get_mut(&start)), self.cost(at)) else {
                continue;
            };
            let mut cost = cost.clone();
            for (own, left) in
                [(&mut cost.input_tokens, &mut left.input_tokens), (&mut cost.output_tokens, &mut left.output_tokens)]
            {
                (*own, *left) = (own.saturating_sub(*left), left.saturating_sub(*own));
            }
            if cost.money == left.money {
                (cost.money, left.money) = (None, None);
            }
            self.set_cost(at, cost);
        }
    }

    /// The tokens on an agent's span are as a rule the sum of those below it. A hosted agent has none below.
    pub(crate) fn count_agents_tokens(&mut self) {
        let mut has_any = vec![false; self.facts.len()];
        for at in self.top_down().into_iter().rev() {
            if let Some(usage) = self.traced(at).and_then(|traced| traced.usage.as_ref()).filter(|_| !has_any[at]) {
                let Cost { input_tokens, output_tokens, .. } = *usage;
                self.set_cost(at, Cost { input_tokens, output_tokens, ..self.cost(at).cloned().unwrap_or_default() });
            }
            let own = has_any[at] || has_tokens(self.cost(at));
            self.parent(at).into_iter().for_each(|up| has_any[up] |= own);
        }
    }
}
