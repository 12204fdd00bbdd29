//! What stays in doubt: unread spans that the others do not explain, and calls of which they do not tell who made them.

use std::collections::HashSet;

use counterfoil_proto::event::{Likeness, Unread};

use crate::Trace;

impl Trace {
    pub(crate) fn may_be_agent(&self, at: usize) -> bool {
        self.facts[at].unread().is_some_and(|unread| unread.likeness() == Likeness::Agent)
    }

    /// A model that only embeds chooses no tools.
    fn is_model_call(&self, at: usize) -> bool {
        self.traced(at).zip(self.facts[at].step()).is_some_and(|(traced, step)| {
            matches!(&*step.operation, "chat" | "generate_content" | "text_completion")
                || !traced.instrumentation.is_empty() && step.operation != "embeddings"
        })
    }

    pub(crate) fn mark_unread(&mut self, at: usize, likeness: Likeness, sign: &str) {
        self.edit(at).traced.iter_mut().for_each(|traced| traced.unread = Some(Unread::of(likeness, sign)));
    }

    fn clear_unread(&mut self, at: usize) {
        self.edit(at).traced.iter_mut().for_each(|traced| traced.unread = None);
    }

    /// A program often has a span around its agent, named `run agent` or the like. If nothing but that name gives it away,
    /// no agent lies above it, and it does no work but to run one that is known, it is no agent itself.
    pub(crate) fn clear_wrappers(&mut self) {
        if !(0..self.facts.len()).any(|at| self.may_be_agent(at)) {
            return;
        }
        let in_run = self.nearest(|at| self.run(at).is_some());
        let (mut has_agent, mut has_own_work) = (vec![false; self.facts.len()], vec![false; self.facts.len()]);
        for at in self.top_down().into_iter().rev() {
            let is_named = self.may_be_agent(at) && self.facts[at].unread().is_some_and(|it| it.sign.is_empty());
            if is_named && in_run[at].is_none() && has_agent[at] && !has_own_work[at] {
                self.clear_unread(at);
            }
            let Some(up) = self.parent(at) else { continue };
            let is_work = self.tool(at).is_some() || self.is_model_call(at) || self.facts[at].unread().is_some();
            has_agent[up] |= has_agent[at] || self.agent(at).is_some();
            has_own_work[up] |= self.agent(at).is_none() && (is_work || has_own_work[at]);
        }
    }

    /// A span or a log line inside a call that names that call's tool tells of no other call.
    pub(crate) fn clear_echoes(&mut self) {
        let tool = |at: usize| self.facts[at].unread().map(|it| it.tool.as_str()).filter(|tool| !tool.is_empty());
        if (0..self.facts.len()).all(|at| tool(at).is_none()) {
            return;
        }
        let nearest = self.nearest(|at| self.is_work(at));
        let is_echo = |at: &usize| tool(*at).is_some() && nearest[*at].and_then(|up| self.tool(up)) == tool(*at);
        (0..self.facts.len()).filter(is_echo).collect::<Vec<_>>().into_iter().for_each(|at| self.clear_unread(at));
    }

    /// The calls inside an unread agent, and those inside a tool that asks a model too: an agent with no span ran there.
    pub(crate) fn unowned_calls(&self) -> HashSet<usize> {
        let nearest = self.nearest(|at| self.is_work(at) || self.may_be_agent(at));
        let thinking: HashSet<usize> =
            (0..self.facts.len()).filter(|at| self.is_model_call(*at)).filter_map(|at| nearest[at]).collect();
        let mut is_unsure = vec![false; self.facts.len()];
        for at in self.top_down() {
            is_unsure[at] = nearest[at].is_some_and(|up| {
                self.may_be_agent(up) || self.tool(up).is_some() && (is_unsure[up] || thinking.contains(&up))
            });
        }
        let is_span_of_call = |at: &usize| self.tool(*at).is_some() && self.traced(*at).is_some();
        (0..self.facts.len()).filter(|at| is_unsure[*at]).filter(is_span_of_call).collect()
    }
}
