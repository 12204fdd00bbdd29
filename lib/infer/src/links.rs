//! The parents that events name, and where those lead.

use std::{collections::HashMap, sync::Arc};

use counterfoil_record::Fact;

/// What an event hangs from, if not from another event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Top {
    /// The top of the goal.
    Root,
    /// A parent that has not arrived, and that the event at this index names too.
    Missing(usize),
    /// A cycle, which is cut at the event with this index.
    Cycle(usize),
}

/// The index of an event's parent, or else what it hangs from.
pub type Parent = Result<usize, Top>;

/// The parents that the facts name. The `opening` has none.
pub(crate) fn parents(facts: &[Arc<Fact>], by_id: &HashMap<&str, usize>, opening: Option<usize>) -> Vec<Parent> {
    let mut missing = HashMap::new();
    let link = |at: usize| match facts[at].parent.as_str() {
        parent if parent.is_empty() || opening == Some(at) => Err(Top::Root),
        parent => by_id.get(parent).copied().ok_or_else(|| Top::Missing(*missing.entry(parent).or_insert(at))),
    };
    let mut parents: Vec<_> = (0..facts.len()).map(link).collect();
    cut_cycles(facts, &mut parents);
    parents
}

/// The events of each cycle.
fn cycles(parents: &[Parent]) -> Vec<Vec<usize>> {
    let (mut reached_from, mut cycles) = (vec![None; parents.len()], Vec::new());
    for start in 0..parents.len() {
        let mut next = Some(start);
        while let Some(at) = next.filter(|at| reached_from[*at].is_none()) {
            reached_from[at] = Some(start);
            next = parents[at].ok();
        }
        if let Some(entry) = next.filter(|at| reached_from[*at] == Some(start)) {
            cycles.push(std::iter::successors(Some(entry), |at| parents[*at].ok().filter(|up| *up != entry)).collect());
        }
    }
    cycles
}

/// The events that are their own ancestors.
pub(crate) fn on_cycles(parents: &[Parent]) -> Vec<usize> {
    cycles(parents).concat()
}

/// Cuts each cycle at its earliest event.
pub(crate) fn cut_cycles(facts: &[Arc<Fact>], parents: &mut [Parent]) {
    for earliest in cycles(parents).into_iter().filter_map(|cycle| cycle.into_iter().min_by_key(|at| facts[*at].rank()))
    {
        parents[earliest] = Err(Top::Cycle(earliest));
    }
}
