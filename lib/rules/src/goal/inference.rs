//! When a goal's events are placed by inference, and how what that finds is kept.
//!
//! Inference reads all of a goal, and a new span can move old work. So before an event does that, the tree as it stood is
//! judged once more, and its breaches are kept. That is a freeze. They are rationed, so that the time that a goal takes
//! stays linear. Where none is due, the tree is not final, and what only it shows is unknown.

use std::sync::Arc;

use counterfoil_proto::Timestamp;

use super::lasting::Lasting;
use crate::{
    footprint,
    opening::Opening,
    tree::{Lookup, Tree},
};

/// Freezes may place again as many events as the goal has, twice that once it is closed, and so many more.
const ALLOWANCE: usize = 1 << 17;

/// All that it takes to build a placed tree that a goal once had.
pub(crate) struct Freeze {
    /// So many events are placed by inference, and the rest of `size` lie where they say.
    inferred: usize,
    size: usize,
    opening: Arc<Opening>,
}

#[derive(Default)]
pub(crate) struct Inference {
    /// So many events are placed by inference. None that came later can move any.
    inferred: usize,
    /// When the last of them arrived.
    received: Option<Timestamp>,
    /// The placed tree, as far as it has been asked for since then.
    tree: Option<Arc<Tree>>,
    /// Those that are still to be judged.
    freezes: Vec<Freeze>,
    /// How many events all freezes have had together.
    spent: usize,
    lasting: Vec<Lasting>,
}

impl Inference {
    /// Whether the breaches in the placed tree of the `reported` events will be kept. While a trace is not whole, most of
    /// what inference needs is missing.
    pub fn is_final(&self, reported: &Tree, is_whole: bool) -> bool {
        let is_closed = reported.close().is_some();
        let allowance = ALLOWANCE + reported.facts.len() * (1 + usize::from(is_closed));
        // Events from a file come all at once.
        self.received.is_none() || is_whole && self.spent <= allowance
    }

    /// The freeze that is due if an event that arrives at `next` moves work. Nobody sees a goal in the middle of a batch.
    pub fn freeze(&self, reported: &Tree, is_whole: bool, next: Option<Timestamp>) -> Option<Freeze> {
        let is_due = next != self.received && self.is_final(reported, is_whole);
        is_due.then(|| Freeze {
            inferred: self.inferred,
            size: reported.facts.len(),
            opening: reported.opening.clone(),
        })
    }

    /// Whether the event at `index` is among those that are placed by inference.
    pub fn has_placed(&self, index: u32) -> bool {
        (index as usize) < self.inferred
    }

    /// The latest of the `reported` events can move work.
    pub fn start_over(&mut self, reported: &Tree, freeze: Option<Freeze>) {
        self.spent += freeze.as_ref().map_or(0, |freeze| freeze.size);
        self.freezes.extend(freeze);
        (self.inferred, self.tree) = (reported.facts.len(), None);
        self.received = reported.facts.last().and_then(|fact| fact.received);
    }

    /// The placed tree of all the `reported` events.
    pub fn tree(&mut self, reported: &Tree, lookup: Lookup<'_>) -> Arc<Tree> {
        let placed =
            || Arc::new(Tree::placed(&reported.facts[..self.inferred], &reported.opening, &reported.options, lookup));
        let tree = self.tree.get_or_insert_with(placed);
        if tree.facts.len() < reported.facts.len() || !tree.is_sorted() {
            extend(Arc::make_mut(tree), reported, reported.facts.len(), lookup);
        }
        tree.clone()
    }

    /// The memory that it takes.
    pub fn footprint(&self) -> usize {
        let tree = self.tree.as_ref().map_or(0, |tree| tree.footprint());
        tree + footprint::of_vec(&self.freezes) + footprint::BREACH * self.lasting.len()
    }

    /// The breaches of all freezes that have been judged, the latest first.
    pub fn lasting(&self) -> impl Iterator<Item = &Lasting> + Clone {
        self.lasting.iter().rev()
    }

    /// That is put off until a verdict is wanted, since no decision needs it.
    pub fn judge_freezes(&mut self, reported: &Tree, lookup: Lookup<'_>) {
        for Freeze { inferred, size, opening } in self.freezes.drain(..) {
            let mut tree = Tree::placed(&reported.facts[..inferred], &opening, &reported.options, lookup);
            extend(&mut tree, reported, size, lookup);
            self.lasting.extend(tree.lasting());
        }
    }
}

/// Gives `tree` the `reported` events up to `size`, none of which moves any work.
fn extend(tree: &mut Tree, reported: &Tree, size: usize, lookup: Lookup<'_>) {
    for fact in &reported.facts[tree.facts.len()..size] {
        tree.note(fact.clone());
        tree.link(fact.event.index, lookup.ids.get(fact.parent.as_str()).copied(), lookup);
        tree.check_touched(lookup);
    }
    tree.sort();
}
