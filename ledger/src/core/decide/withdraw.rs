//! Taking held requests off the list once their goal has closed or their input is erased.

use std::collections::BTreeMap;

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::ledger::HeldRequest;
use counterfoil_rules::Reach;
use counterfoil_tlog::GoalKey;

use super::{Command, State, Transaction, chores::chore};
use crate::storage::disk::rows::{self, HELD};

/// The goals that have held requests, so that the close of any other costs nothing.
#[derive(Default)]
pub(super) struct Holding {
    /// How many each has.
    requests: BTreeMap<GoalKey, usize>,
    /// Those whose requests may have become moot.
    to_review: Vec<GoalKey>,
}

impl Holding {
    /// All are reviewed, since a crash may have come between a close and its review.
    pub fn load(forest: &Forest) -> Result<Self, Error> {
        let mut holding = Self::default();
        for (_, row) in rows::scan(forest, HELD, &[], |_| true, usize::MAX)? {
            holding.add(GoalKey::of(&rows::message::<HeldRequest>(&row)?.goal));
        }
        holding.to_review = holding.requests.keys().copied().collect();
        Ok(holding)
    }

    pub fn add(&mut self, goal: GoalKey) {
        *self.requests.entry(goal).or_default() += 1;
    }

    /// So many requests of `goal` wait no longer.
    pub fn release(&mut self, goal: GoalKey, released: usize) {
        match self.requests.get_mut(&goal) {
            Some(requests) if *requests > released => *requests -= released,
            _ => drop(self.requests.remove(&goal)),
        }
    }
}

impl State {
    /// Whether a request in `goal` waits for a person.
    pub(crate) fn has_held(&self, goal: GoalKey) -> bool {
        self.holding.requests.contains_key(&goal)
    }

    /// `goal` has closed, or has lost content.
    pub(crate) fn review_held(&mut self, goal: GoalKey) {
        self.holding.to_review.extend(self.has_held(goal).then_some(goal));
    }
}

impl Transaction<'_> {
    /// The chore of denying those of the next goal's requests that have become moot.
    pub(super) fn next_withdrawal(&mut self) -> Result<Option<Box<dyn Command>>, Error> {
        self.writer.closed.drain(..).for_each(|goal| self.state.review_held(goal));
        Ok(self.state.holding.to_review.pop().map(|goal| {
            chore(move |transaction| {
                let act = transaction.consult(goal, Reach::Whole, |state, setting| state.withdraw(setting))?;
                transaction.carry_out(goal, act)
            })
        }))
    }
}
