//! One call, reported by several layers: a framework, an MCP client, a proxy, a server.

use std::{collections::HashMap, sync::Arc};

use counterfoil_proto::event::{Decision, Outcome, ToolCall};
use counterfoil_record::Fact;

use crate::Trace;

/// More spans than this are not one call.
const LAYERS: usize = 16;

/// Where a span lies that reports the same call as another event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// Around it, as a framework's does. It may succeed though the call was refused.
    Around,
    /// Inside it, as a server's does. It shows that the call ran.
    Inside,
}

/// Whether `inner` is the call around it, seen by another layer. Frameworks put an MCP server's name in front of its
/// tools' names.
pub fn is_same_call(outer: &ToolCall, inner: &ToolCall) -> bool {
    let is_prefix = |prefix: &str| prefix.is_empty() || inner.mcp && prefix.ends_with(['_', '-', '.', '/', ':']);
    outer.tool == inner.alias || outer.tool.strip_suffix(&inner.tool).is_some_and(is_prefix)
}

impl Trace {
    /// A proxy and the server behind it both name the client's span. The server's span then lies inside the proxy's call.
    fn place_under_proxies(&mut self) {
        let is_span = |trace: &Self, at: usize| trace.traced(at).is_some();
        let mut beside: HashMap<(usize, String), Vec<usize>> = HashMap::new();
        let placed = self.in_order(|at| self.tool(at).is_some() && !self.facts[at].span.is_empty());
        for at in placed.into_iter().rev() {
            let span = self.named_span(at);
            if let (Some(span), Some(tool)) = (span.filter(|_| !is_span(self, at)), self.tool(at)) {
                beside.entry((span, tool.to_owned())).or_default().push(at);
            }
        }
        for at in self.in_order(|at| !beside.is_empty() && self.tool(at).is_some() && is_span(self, at)) {
            let key = self.parent(at).zip(self.tool(at).map(str::to_owned));
            if let Some(report) = key.and_then(|key| beside.get_mut(&key)?.pop()) {
                self.parents[at] = Ok(report);
            }
        }
    }

    fn is_layer_of(&self, outer: usize, inner: usize) -> bool {
        let is_same = self.call(outer).zip(self.call(inner)).is_some_and(|(outer, inner)| is_same_call(outer, inner));
        is_same && self.spans.get(&outer).is_none_or(|spans| spans.len() < LAYERS)
    }

    /// The span `outer`, and those that it stands for, become reports of the call `inner`.
    fn give_way(&mut self, outer: usize, inner: usize) {
        let spans: Vec<_> = self.spans.get(&outer).into_iter().flatten().chain([&self.facts[outer]]).cloned().collect();
        self.spans.entry(inner).or_default().extend(spans);
        self.repeats.insert(outer, Layer::Around);
    }

    /// Whether the span `inner` says nothing of its call that is lost if `outer` stands for it, and lacks its arguments.
    fn is_barer(&self, inner: usize, outer: usize) -> bool {
        let Some((said, around)) = self.call(inner).zip(self.call(outer)) else { return false };
        let (tool, call_id) = (around.tool.clone(), said.call_id.clone());
        let has_ended = |call: &ToolCall| matches!(call.outcome(), Outcome::Ok | Outcome::Failed);
        let (inner, outer) = (&self.facts[inner], &self.facts[outer]);
        outer.has_arguments
            && !inner.has_arguments
            && *said == ToolCall { tool, call_id, outcome: said.outcome, ..ToolCall::default() }
            && has_ended(said)
            && has_ended(around)
            && around.decision() == Decision::Unspecified
            && (&inner.traced, &inner.agent) == (&outer.traced, &outer.agent)
    }

    /// Bounds are kept only by the arguments of the span that stands. So where a call was tried once, and only the outer of
    /// its two spans has them, that one stands.
    fn keep_arguments(&mut self) {
        let outers = |spans: &Vec<Arc<Fact>>| Vec::from_iter(spans.iter().map(|span| span.event.index as usize));
        let mut tries = HashMap::<usize, usize>::new();
        self.spans.values().flat_map(outers).for_each(|outer| *tries.entry(outer).or_default() += 1);
        for inner in self.spans.keys().copied().collect::<Vec<_>>() {
            if let [outer] = outers(&self.spans[&inner])[..]
                && tries[&outer] == 1
                && self.parent(inner) == Some(outer)
                && self.is_barer(inner, outer)
            {
                self.spans.remove(&inner);
                self.spans.insert(outer, vec![self.facts[inner].clone()]);
                self.repeats.remove(&outer);
                self.repeats.insert(inner, Layer::Inside);
                // The outer span has the same handoff, and carries it.
                self.edit(inner).traced.iter_mut().for_each(|traced| traced.handoff = None);
            }
        }
    }

    /// A span is one more report of a call that a client or a proxy reported itself. Among spans the innermost stands,
    /// since it is closest to the tool, and since a call that was tried twice has two of them.
    pub(crate) fn find_repeated_calls(&mut self) {
        self.place_under_proxies();
        self.place_proxied_calls();
        let nearest = self.nearest(|at| self.is_work(at));
        // For a span inside a client's call, that call; and for that call, the innermost of those spans.
        let (mut client_of, mut innermost) = (HashMap::new(), HashMap::new());
        for at in self.top_down() {
            let Some(above) = nearest[at] else { continue };
            let outer = client_of.get(&above).copied().unwrap_or(above);
            if !self.is_layer_of(outer, at) {
                continue;
            }
            if self.traced(outer).is_some() {
                self.give_way(outer, at);
            } else if self.traced(at).is_none() {
                // Right under a call that still runs, it counts as a further report of that call.
                if !self.facts[at].span.is_empty() {
                    self.parents[at] = Ok(outer);
                }
            } else if innermost.get(&outer).is_none_or(|last| *last == above) {
                // A span beside that one is a second try, and stays a call of its own.
                self.spans.entry(outer).or_default().push(self.facts[at].clone());
                self.repeats.insert(at, Layer::Inside);
                client_of.insert(at, outer);
                innermost.insert(outer, at);
            }
        }
        for at in self.in_order(|at| self.waiting_spans.contains_key(&at) && self.traced(at).is_none()) {
            let span = self.waiting_spans[&at];
            let around = Some(span).filter(|span| self.is_work(*span)).or(nearest[span]);
            if let Some(outer) = around.filter(|outer| self.traced(*outer).is_some() && self.is_layer_of(*outer, at)) {
                self.give_way(outer, at);
            }
        }
        self.spans.retain(|call, _| !self.repeats.contains_key(call));
        self.keep_arguments();
        for at in self.repeats.keys().copied().collect::<Vec<_>>() {
            self.demote(at);
        }
    }
}
