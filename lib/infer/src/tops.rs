//! Who holds the work that no handover starts: the top of a goal with no opening, and what hangs from nothing.

use std::collections::HashMap;

use counterfoil_proto::event::event::Kind;

use crate::{Top, Trace};

/// The one agent at the top of a goal that has no opening, as a trace has none.
#[derive(Clone, Copy)]
pub struct SoleAgent {
    /// The index of the handover to it.
    pub handover: usize,
    /// What that hangs from.
    pub top: Top,
}

impl Trace {
    /// For each fact that no handover lies above, what it hangs from.
    pub(crate) fn tops(&self) -> Vec<Option<Top>> {
        let mut tops = vec![None; self.facts.len()];
        for at in self.top_down() {
            tops[at] =
                self.parents[at].map_or_else(Some, |up| tops[up].filter(|_| self.facts[up].handover().is_none()));
        }
        tops
    }

    /// The agent under which all the work lies. Work at the root goes before work that hangs from nothing.
    pub(crate) fn sole_agent(&self, tops: &[Option<Top>]) -> Option<SoleAgent> {
        let mut work: Vec<usize> =
            (0..self.facts.len()).filter(|at| tops[*at].is_some() && self.is_work(*at)).collect();
        if work.iter().any(|at| tops[*at] == Some(Top::Root)) {
            work.retain(|at| tops[*at] == Some(Top::Root));
        }
        let (calls, handovers): (Vec<usize>, Vec<usize>) = work.into_iter().partition(|at| self.tool(*at).is_some());
        let [handover] = handovers[..] else { return None };
        let carrier = std::iter::successors(Some(handover), |at| self.parent(*at)).find(|at| self.tool(*at).is_some());
        let reports_carrier = |at: &usize| {
            carrier.is_some_and(|call| *at == call || self.parent(*at) == carrier && self.tool(*at) == self.tool(call))
        };
        // A handover that names its giver is not the top.
        let is_sole = calls.iter().all(reports_carrier) && self.facts[handover].agent.is_empty();
        Some(SoleAgent { handover, top: tops[handover]? }).filter(|_| is_sole)
    }

    /// The agent that holds each top, where all its events that name one agree.
    pub(crate) fn holders(&self, tops: &[Option<Top>]) -> HashMap<Top, String> {
        let mut names = HashMap::<Top, Option<&str>>::new();
        for (fact, top) in self.facts.iter().zip(tops) {
            if let Some(top) = top.filter(|_| !fact.agent.is_empty() && !matches!(fact.kind, Some(Kind::Step(_)))) {
                names.entry(top).or_insert(Some(&fact.agent)).take_if(|name| *name != fact.agent);
            }
        }
        names.into_iter().filter_map(|(top, name)| Some((top, name?.to_owned()))).collect()
    }
}
