//! Following each event's parents up to the branch that it lies in.

use std::collections::HashMap;

use super::{Item, What};

/// A branch, by what makes it one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Holder<'a> {
    Root,
    Handover(usize),
    /// Events that name this parent, which has not arrived.
    Missing(&'a str),
    /// Events below a cycle, which is cut at this one.
    Cycle(usize),
}

/// Where an event lies.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub holder: Holder<'a>,
    /// The nearest tool call between the holder and the event.
    pub under_call: Option<usize>,
}

/// The place of every item.
pub(super) fn places(items: &[Item], opening: Option<usize>) -> Vec<Place<'_>> {
    let parents = parents(items, opening);
    let mut places: Vec<Option<Place<'_>>> = vec![None; items.len()];
    let mut waiting = Vec::new();
    for start in 0..items.len() {
        waiting.push(start);
        while let Some(&at) = waiting.last() {
            places[at] = Some(match parents[at] {
                Err(holder) => Place { holder, under_call: None },
                Ok(parent) => match (&items[parent].what, places[parent]) {
                    (What::Branch(_), _) if opening == Some(parent) => Place { holder: Holder::Root, under_call: None },
                    (What::Branch(_), _) => Place { holder: Holder::Handover(parent), under_call: None },
                    (What::Call(_), Some(above)) => Place { under_call: Some(parent), ..above },
                    (_, Some(above)) => above,
                    (_, None) => {
                        waiting.push(parent);
                        continue;
                    }
                },
            });
            waiting.pop();
        }
    }
    places.into_iter().flatten().collect()
}

/// Each item's parent, or else the branch that it hangs from. Cycles are cut at their earliest event.
fn parents(items: &[Item], opening: Option<usize>) -> Vec<Result<usize, Holder<'_>>> {
    let by_id: HashMap<&str, usize> = items.iter().enumerate().map(|(at, item)| (item.event.id.as_str(), at)).collect();
    let link = |at: usize| match items[at].parent.as_str() {
        parent if parent.is_empty() || opening == Some(at) => Err(Holder::Root),
        parent => by_id.get(parent).copied().ok_or(Holder::Missing(parent)),
    };
    let mut parents: Vec<_> = (0..items.len()).map(link).collect();

    let mut reached_from = vec![None; items.len()];
    for start in 0..items.len() {
        let mut next = Some(start);
        while let Some(at) = next.filter(|at| reached_from[*at].is_none()) {
            reached_from[at] = Some(start);
            next = parents[at].ok();
        }
        if let Some(entry) = next.filter(|at| reached_from[*at] == Some(start)) {
            let cycle = std::iter::successors(Some(entry), |at| parents[*at].ok().filter(|up| *up != entry));
            let earliest = cycle.min_by_key(|at| items[*at].rank()).unwrap_or(entry);
            parents[earliest] = Err(Holder::Cycle(earliest));
        }
    }
    parents
}
