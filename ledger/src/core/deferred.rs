//! The appends that wait, so that no other has to: because a command has locked one of their goals, or because one of their
//! events may be a resend of one whose pack must be fetched.

use std::{
    collections::HashSet,
    mem::take,
    sync::{Arc, OnceLock},
};

use counterfoil_forest::{Error, Forest};
use counterfoil_record::damaged_goal;
use counterfoil_tlog::GoalKey;

use super::{Replica, intake::Append, sequence::Writer};
use crate::storage::{EventReader, Location};

/// So many packs are fetched at a time.
const FETCHES: usize = 4;

/// How the reading of an event on another thread has ended.
#[derive(Clone, Copy)]
pub(super) enum Fetched {
    /// The sequencer now reads it itself. If the bucket fails that too, no later batch is committed ahead of this one.
    Tried,
    Damaged,
}

pub(super) type Fetch = Arc<OnceLock<Fetched>>;

fn fetch(replica: &Arc<Replica>, goal: Option<GoalKey>, at: Location) -> Fetch {
    let (fetch, worker) = (Fetch::default(), replica.clone());
    let ended = fetch.clone();
    replica.scheduler.spawn_blocking(Box::new(move || {
        let storage = &worker.storage;
        let read = storage.store.with(|forest| EventReader::new(storage, forest).read(at, true).map(drop));
        let read = read.inspect_err(|error| storage.damage.suspect(goal, error));
        _ = ended.set(if matches!(read, Err(Error::Damaged(_))) { Fetched::Damaged } else { Fetched::Tried });
    }));
    fetch
}

impl Append {
    fn is_fetching(&self) -> bool {
        self.fetch.as_ref().is_some_and(|fetch| fetch.get().is_none())
    }

    fn has_fetched(&self) -> bool {
        self.fetch.as_ref().is_some_and(|fetch| fetch.get().is_some())
    }

    fn touches(&self, goals: &HashSet<GoalKey>) -> bool {
        !goals.is_empty() && self.batch.goals().any(|goal| goals.contains(&goal))
    }
}

#[derive(Default)]
pub(super) struct Deferred {
    appends: Vec<Append>,
    locked: HashSet<GoalKey>,
    /// All the goals of those appends. A later batch with one of them waits too, so that each goal's events keep their order.
    goals: HashSet<GoalKey>,
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.appends.is_empty()
    }

    /// Those of its own and of the `new` appends that can be staged while these goals are `locked`. It keeps the rest.
    pub fn admit(&mut self, new: Vec<Append>, locked: HashSet<GoalKey>) -> Vec<Append> {
        let is_unchanged = self.locked.is_subset(&locked) && !self.appends.iter().any(Append::has_fetched);
        let mut candidates = if is_unchanged { Vec::new() } else { self.release() };
        candidates.extend(new);
        self.locked = locked;
        let mut admitted = Vec::new();
        for append in candidates {
            if append.is_fetching() || append.touches(&self.locked) || append.touches(&self.goals) {
                self.goals.extend(append.batch.goals());
                self.appends.push(append);
            } else {
                admitted.push(append);
            }
        }
        admitted
    }

    /// Stages the `admitted` appends, and takes out of them those that cannot be staged to their end now.
    pub fn stage(
        &mut self,
        replica: &Arc<Replica>,
        forest: &Forest,
        writer: &mut Writer,
        admitted: &mut Vec<Append>,
    ) -> Result<(), Error> {
        let (mut stalled, mut failure) = (HashSet::new(), Ok(()));
        let mut fetches = self.appends.iter().filter(|append| append.fetch.is_some()).count();
        let is_unfinished = |append: &mut Append| {
            if failure.is_ok() && !append.touches(&stalled) {
                let has_fetched = match append.fetch.take().and_then(|fetch| fetch.get().copied()) {
                    Some(Fetched::Damaged) => {
                        append.outcomes.push(Err(Box::new(damaged_goal())));
                        false
                    }
                    fetched => fetched.is_some(),
                };
                match writer.stage(replica, forest, &append.batch, &mut append.outcomes, has_fetched) {
                    Ok(None) => return false,
                    Ok(Some(at)) if fetches < FETCHES => {
                        append.fetch = Some(fetch(replica, append.batch.goal_at(append.outcomes.len()), at));
                        fetches += 1;
                    }
                    // It is tried again when another fetch has ended.
                    Ok(Some(_)) => (),
                    Err(error) => failure = Err(error),
                }
            }
            stalled.extend(append.batch.goals());
            true
        };
        // None of them shares a goal with an earlier append that waits already.
        self.appends.splice(..0, Vec::from_iter(admitted.extract_if(.., is_unfinished)));
        self.goals.extend(stalled);
        failure
    }

    /// Gives up all that it has.
    pub fn release(&mut self) -> Vec<Append> {
        take(self).appends
    }
}
