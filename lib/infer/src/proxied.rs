//! A proxy's call whose request did not name the span of its tool. LangChain's spans are never the current one, so only names and
//! times show which of them such a call belongs to.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    iter::successors,
};

use crate::{Trace, is_same_call, links::on_cycles};

/// A call is held against at most so many spans that run when it begins, and so many levels above each.
const LOOKED_AT: usize = 256;

impl Trace {
    fn is_proxied(&self, at: usize) -> bool {
        self.traced(at).is_none() && self.call(at).is_some_and(|call| call.mcp)
    }

    /// Whether the fact is a framework's span of a call, as opposed to one of an MCP client's or server's.
    fn is_tool_span(&self, at: usize) -> bool {
        self.traced(at).is_some() && self.call(at).is_some_and(|call| !call.mcp)
    }

    fn encloses(&self, outer: usize, inner: usize) -> bool {
        self.call(outer).zip(self.call(inner)).is_some_and(|(outer, inner)| is_same_call(outer, inner))
    }

    /// Puts each such call, with the MCP client's spans around it, under a span of the same tool during which it began. A span takes
    /// one call, so none is lost, and a call never leaves the branch that it is known to lie in.
    pub(crate) fn place_proxied_calls(&mut self) {
        let proxied = self.in_order(|at| self.is_proxied(at));
        if proxied.is_empty() {
            return;
        }
        let (nearest, is_rooted) = (self.nearest(|at| self.is_work(at)), self.rooted());
        let layers = |call: usize| {
            successors(Some(call), |at| nearest[*at].filter(|up| self.encloses(*up, call))).take(LOOKED_AT).last()
        };
        let outermost: HashMap<usize, usize> = proxied.iter().filter_map(|at| Some((*at, layers(*at)?))).collect();
        let named = proxied.iter().filter_map(|at| self.waiting_spans.get(at));
        let named = named.flat_map(|span| [Some(*span), nearest[*span]]).flatten();
        let taken: HashSet<usize> = outermost.values().copied().chain(named).collect();
        let ends = (0..self.facts.len()).filter(|at| self.traced(*at).is_none() && self.call(*at).is_some());
        let ends: HashMap<_, _> = ends.filter_map(|at| Some((self.parent(at)?, self.facts[at].event.time))).collect();

        let (mut running, mut moves) = (VecDeque::new(), HashMap::new());
        for &at in &self.order {
            if self.is_tool_span(at) && !taken.contains(&at) && (is_rooted[at] || self.opening.is_none()) {
                running.truncate(LOOKED_AT - 1);
                running.push_front(at);
            }
            let Some(&top) = outermost.get(&at).filter(|top| !self.is_tool_span(**top)) else { continue };
            let (began, ended) = (self.facts[at].event.time, ends.get(&at).copied().flatten());
            running.retain(|span| self.end(*span) >= began);
            let holder = nearest[top].filter(|holder| self.opening != Some(*holder));
            let fits = |span: usize| {
                let mut above = successors(nearest[span], |up| nearest[*up]).take(LOOKED_AT);
                self.encloses(span, at) && holder.is_none_or(|holder| above.any(|up| up == holder))
            };
            // Of calls that run side by side, each span ends soon after its own.
            let fitting = running.iter().copied().enumerate().filter(|(_, span)| fits(*span));
            let best = fitting.min_by_key(|(_, span)| (self.end(*span) < ended, self.end(*span)));
            if let Some((position, span)) = best.filter(|_| !moves.contains_key(&top)) {
                running.remove(position);
                moves.insert(top, span);
            }
        }

        let before = self.parents.clone();
        moves.iter().for_each(|(top, span)| self.parents[*top] = Ok(*span));
        // Putting some back can close another cycle, so it is all or none.
        if !on_cycles(&self.parents).is_empty() {
            self.parents = before;
        }
    }
}
