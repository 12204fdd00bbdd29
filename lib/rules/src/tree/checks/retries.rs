//! Whether an agent that ran out of budget gets the same task again with more.

use counterfoil_proto::{event::Handover, time::span_nanos};
use counterfoil_record::{Contents, Fields};

use crate::{
    rule::{Breach, Rule},
    tree::{Lookup, Tree},
    work::{Action, Share, share_of},
};

/// So many of an agent's latest exhausted branches are compared with a new handover to it.
const COMPARED: usize = 16;

/// The branches that one holder has given to one agent.
#[derive(Clone, Default)]
pub(crate) struct Siblings {
    pub all: Vec<usize>,
    exhausted: Vec<usize>,
}

impl Tree {
    fn sibling_key(&self, branch: usize) -> (usize, String) {
        (self.branches[branch].parent, self.branches[branch].handed.name().to_owned())
    }

    pub(crate) fn note_sibling(&mut self, branch: usize) {
        self.siblings.entry(self.sibling_key(branch)).or_default().all.push(branch);
    }

    /// The earlier branch of which `handover` by `holder` is a retry, and how sure that is. `task` gives its content.
    pub(crate) fn retried(
        &self,
        holder: usize,
        handover: &Handover,
        task: impl Fn() -> Fields,
        contents: Contents<'_>,
    ) -> Option<(u32, Breach)> {
        let siblings = self.siblings.get(&(holder, Action::Handover(handover).name().to_owned()))?;
        let compare = |earlier: &usize| {
            let earlier = &self.branches[*earlier];
            let index = self.items[earlier.item].fact.event.index;
            Some((index, retry(earlier.handed.said(), handover, || [contents(index), task()])?))
        };
        siblings.exhausted.iter().rev().take(COMPARED).filter_map(compare).min_by_key(|(_, breach)| breach.standing)
    }

    pub(crate) fn check_retry(&mut self, branch: usize, lookup: Lookup<'_>) {
        let later = &self.branches[branch];
        let task = || (lookup.contents)(self.items[later.item].fact.event.index);
        if let Some((also, breach)) = self.retried(later.parent, later.handed.said(), task, lookup.contents) {
            self.find(later.item, Some(also), breach);
        }
    }

    /// If `branch` has run out, notes that, and checks the later handovers that were reported before this was.
    pub(crate) fn note_exhaustion(&mut self, branch: usize, lookup: Lookup<'_>) {
        let (earlier, key) = match &self.branches[branch] {
            earlier if earlier.handed.is_exhausted && branch > 0 => (earlier, self.sibling_key(branch)),
            _ => return,
        };
        let Some(siblings) = self.siblings.get_mut(&key) else { return };
        if siblings.exhausted.iter().rev().take(COMPARED).any(|known| *known == branch) {
            return;
        }
        siblings.exhausted.push(branch);
        let (first, mut found) = (&self.items[earlier.item].fact, Vec::new());
        for later in self.siblings[&key].all.iter().rev().take(COMPARED).map(|later| &self.branches[*later]) {
            let (course, fact) = (&later.handed.course, &self.items[later.item].fact);
            if fact.rank() > first.rank() && course.ran() && course.allowed().is_none() && self.is_to_check(later.item)
            {
                let tasks = || [first, fact].map(|it| (lookup.contents)(it.event.index));
                found.extend(retry(earlier.handed.said(), later.handed.said(), tasks).map(|it| (later.item, it)));
            }
        }
        let also = Some(first.event.index);
        found.into_iter().for_each(|(item, breach)| self.find(item, also, breach));
    }
}

/// Whether `later` repeats, with more, the task on which `exhausted` ran out. `tasks` gives the content of both.
fn retry(exhausted: &Handover, later: &Handover, tasks: impl FnOnce() -> [Fields; 2]) -> Option<Breach> {
    fn is_more<T: Ord>(before: Option<T>, after: Option<T>) -> bool {
        before.is_some_and(|before| after.is_none_or(|after| after > before))
    }
    let (before, after) = (share_of(exhausted), share_of(later));
    let micros = |share: &Share| share.money.as_ref().map(|money| money.micros);
    let is_comparable = before.money.iter().zip(&after.money).all(|(a, b)| a.currency == b.currency);
    let has_more = is_comparable && is_more(micros(&before), micros(&after))
        || is_more(before.tokens, after.tokens)
        || is_more(before.actions, after.actions)
        || is_more(before.time.map(span_nanos), after.time.map(span_nanos));
    let is_unclear = !is_comparable || before == Share::default();
    if !has_more && !is_unclear {
        return None;
    }
    let needs_content = exhausted.task_id.is_empty() || later.task_id.is_empty();
    let is_same = if needs_content {
        let [a, b] = tasks().map(|mut fields| fields.remove("task").flatten());
        a.zip(b).map(|(a, b)| a == b)
    } else {
        Some(exhausted.task_id == later.task_id)
    };
    let breach = match (is_same, has_more) {
        (Some(false), _) => None,
        (Some(true), true) => Some(Breach::broken(
            Rule::BudgetRetry,
            format!(
                "{:.64} ran out of budget, and gets the same task again with more.",
                Action::Handover(later).name()
            ),
        )),
        _ => Some(Breach::unknown(
            Rule::BudgetRetry,
            "An agent that ran out gets more work, and its `task_id` or its share cannot be compared.",
        )),
    };
    if needs_content && has_more { breach.map(Breach::on_content) } else { breach }
}
