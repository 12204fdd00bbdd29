//! Spans that are sent twice: at their start, and at their end.

use std::{collections::HashMap, sync::Arc};

use counterfoil_proto::event::{Scope, Step, event::Kind};
use counterfoil_record::Fact;

use crate::UNNAMED;
use crate::{Layer, Trace, links::cut_cycles};

/// Each start with its end. A start whose end has not arrived gets that one's id in `by_id`, and so its children.
pub(crate) fn pair_with_ends<'a>(facts: &'a [Arc<Fact>], by_id: &mut HashMap<&'a str, usize>) -> Vec<(usize, usize)> {
    let starts = facts.iter().enumerate().filter_map(|(at, fact)| Some((at, fact.start_of()?)));
    let pairs = starts.map(|(start, id)| (start, *by_id.entry(id).or_insert(start)));
    pairs.filter(|(_, end)| facts[*end].start_of().is_none() && facts[*end].traced.is_some()).collect()
}

impl Trace {
    fn label(&self, at: usize) -> Option<&Scope> {
        self.traced(at)?.scope.as_ref()
    }

    /// Whether `end` tells of the work that `start` announced. If not, both stand, so that an end cannot hide a start.
    fn completes(&self, end: usize, start: usize) -> bool {
        let is_same = |said: Option<&str>, later: Option<&str>| {
            said.is_none() || later.is_some() && (said == later || said == Some(UNNAMED))
        };
        let is_told =
            self.facts[end].unread().is_some() || self.facts[end].step().is_none_or(|it| !it.operation.is_empty());
        is_same(self.tool(start), self.tool(end))
            && is_same(self.agent(start), self.agent(end))
            && (self.facts[start].unread().is_none() || is_told)
            && self.label(start).zip(self.label(end)).is_none_or(|(first, last)| first == last)
    }

    pub(crate) fn complete_starts(&mut self, pairs: &[(usize, usize)]) {
        for &(start, end) in pairs {
            if !self.completes(end, start) {
                // The work inside is then bound by what both say.
                if self.agent(start).is_some() || self.label(start).is_some() {
                    self.parents[end] = Ok(start);
                }
                continue;
            }
            if let Some(scope) = self.label(start).cloned() {
                self.edit(end).traced.iter_mut().for_each(|traced| traced.scope = Some(scope.clone()));
            }
            // The arguments of a start are held against the bounds too.
            if self.tool(start).is_some() && self.tool(start) == self.tool(end) {
                self.spans.entry(end).or_default().push(self.facts[start].clone());
            }
            self.repeats.insert(start, Layer::Around);
            let fact = self.edit(start);
            (fact.kind, fact.traced) = (Some(Kind::Step(Step::default())), Some(Box::default()));
        }
        if !pairs.is_empty() {
            cut_cycles(&self.facts, &mut self.parents);
        }
    }
}
