//! Work that has gone silent. That breaks no rule, but what it has reserved is lost to others until somebody settles it.

use counterfoil_proto::{
    Duration, Timestamp,
    event::{State, event::Kind},
};
use counterfoil_record::{Fact, is_reported};

use crate::{
    Judgement,
    tree::{Item, Tree},
};

/// What runs in a goal, was allowed or holds a reservation, and gives no sign of life.
#[derive(Default)]
pub struct Silence<'a> {
    /// The highest of such work, each with the time at which it or anything in it was last heard of.
    pub work: Vec<(&'a Item, Timestamp)>,
    /// When more will have fallen silent, unless it is heard of.
    pub next: Option<Timestamp>,
}

/// What people do at the ledger says nothing of a worker, but for the answer that ends its wait.
fn is_sign_of_life(fact: &Fact) -> bool {
    match &fact.kind {
        Some(Kind::Decided(_) | Kind::Answered(_)) | None => true,
        kind => is_reported(kind.as_ref()),
    }
}

impl Tree {
    /// For each item, when it or anything in it was last heard of. `None` while something in it waits for a person.
    fn last_heard(&self) -> Vec<Option<Timestamp>> {
        let mut heard = vec![Some(Timestamp::default()); self.items.len()];
        for fact in self.facts.iter().filter(|fact| self.place_of(fact.event.index).is_some()) {
            if is_sign_of_life(fact) {
                let last = &mut heard[self.item_of(fact.event.index)];
                *last = (*last).max(fact.received.or(fact.event.time));
            }
        }
        self.approvals.held.iter().for_each(|index| heard[self.item_of(*index)] = None);
        for item in self.items[1..].iter().rev() {
            let handed = item.branch().map(|branch| &self.branches[branch].handed);
            let own = &mut heard[item.id as usize];
            if handed.is_some_and(|handed| handed.state() == State::Waiting && handed.course.is_running()) {
                *own = None;
            } else if self.course(item).is_some_and(|course| course.settled.is_some()) {
                // Nothing in it waits any more.
                own.get_or_insert_default();
            }
            let above = self.above(item);
            heard[above] = heard[above].zip(heard[item.id as usize]).map(|(a, b)| a.max(b));
        }
        heard
    }

    /// The call or else the branch that `item` lies in. It comes before `item`, unless that is the root.
    pub(crate) fn above(&self, item: &Item) -> usize {
        item.via.filter(|call| *call < item.id).map_or(self.branches[item.holder].item, |call| call as usize)
    }
}

impl Judgement {
    /// The work of which nothing has been heard for `patience` by `now`.
    pub fn silence(&self, now: Timestamp, patience: Duration) -> Silence<'_> {
        let (tree, mut silence) = (self.tree(), Silence::default());
        if tree.budgets[0].below.unsettled == 0 {
            return silence;
        }
        let (heard, mut is_covered) = (tree.last_heard(), vec![false; tree.items.len()]);
        for item in &tree.items[1..] {
            is_covered[item.id as usize] = is_covered[tree.above(item)];
            let Some(course) = tree.course(item).filter(|course| course.is_running()) else { continue };
            let is_watched = course.allowed().is_some() || self.weight(item).outstanding.is_positive();
            let Some(last) = heard[item.id as usize].filter(|_| is_watched && !is_covered[item.id as usize]) else {
                continue;
            };
            if last.plus(patience) <= now {
                is_covered[item.id as usize] = true;
                silence.work.push((item, last));
            } else {
                silence.next = silence.next.into_iter().chain([last.plus(patience)]).min();
            }
        }
        silence
    }
}
