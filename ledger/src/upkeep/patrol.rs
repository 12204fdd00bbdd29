//! Checking stored data while it is served: at once where a read has met damage, and slowly everywhere else.

use std::{collections::VecDeque, time::Duration};

use bytes::Buf;
use counterfoil_forest::{Error, Forest, Goal, Order, RowPosition};
use counterfoil_proto::ledger::Damage;
use counterfoil_tlog::GoalKey;

use crate::{
    core::Replica,
    storage::{
        Place, Storage,
        check::{GoalCheck, damage_in},
        disk::rows::SETTINGS,
        group_of, lock,
        packs::Marks,
    },
};

/// The tree id from which the round goes on after a restart.
const CHECKED_TO: &[u8] = b"checked to";
/// The pause between two steps that find nothing.
const TICK: Duration = Duration::from_millis(200);
/// About so many events are checked in one step, if there is a hurry.
const HURRIED_STEP: u64 = 4096;
const BETWEEN_ROUNDS: Duration = Duration::from_secs(60 * 60);
const BETWEEN_SAVES: Duration = Duration::from_secs(60);
/// Known damage is checked again after a pause of so many times as long as its check took, and at least after [`RECHECK`].
const RECHECK_FACTOR: u32 = 20;
const RECHECK: Duration = Duration::from_secs(2);

/// Times are those of the monotonic clock.
pub(super) struct Patrol {
    /// Events a second.
    rate: u32,
    /// The goals that are to be checked before the round goes on.
    urgent: VecDeque<Inspection>,
    are_tables_suspect: bool,
    next_table_check: Duration,
    next_recheck: Duration,
    round: Option<Round>,
    is_hurried: bool,
    next_round: Duration,
    last_save: Duration,
}

/// One pass over all goals, then over the rows that belong to none, and last over the packs from this number on.
enum Round {
    Goals { from: u64, present: Option<Box<Inspection>> },
    Rows(RowPosition),
    Packs(u64),
}

/// A goal that is being checked, and what has been found in it.
struct Inspection {
    key: GoalKey,
    group: String,
    check: Option<GoalCheck>,
    found: Option<Damage>,
}

impl Inspection {
    /// That of the goal with this `key`, which was `found` so. One that has no tree has nothing to check.
    fn new(forest: &Forest, key: GoalKey, found: Result<Option<Goal>, Error>) -> Result<Self, Error> {
        let mut inspection = Self { key, group: String::new(), check: None, found: None };
        if let Ok(Some(goal)) = &found {
            inspection.group = group_of(forest, goal)?;
        }
        let begun = found.and_then(|goal| goal.map(|goal| GoalCheck::new(forest, goal)).transpose());
        let damage = damage_in(begun.map(|check| inspection.check = check))?;
        damage.into_iter().for_each(|why| inspection.note(None, why));
        Ok(inspection)
    }

    fn note(&mut self, event: Option<u32>, message: String) {
        let goal = self.check.as_ref().map(|check| check.id.clone()).unwrap_or_default();
        let first =
            || Damage { goal, goal_key: self.key.to_string(), event, events: 0, message, group: self.group.clone() };
        self.found.get_or_insert_with(first).events += u32::from(event.is_some());
    }

    /// Checks about as many events as are `left`, and says whether the goal is done. It has then been recorded.
    fn advance(&mut self, storage: &Storage, forest: &Forest, left: &mut u64) -> Result<bool, Error> {
        *left = left.saturating_sub(1);
        while let Some(check) = self.check.as_mut().filter(|check| !check.is_done()) {
            let mut events = Vec::new();
            let checked = check.step(storage, forest, &mut |index, why| events.push((index, why)));
            lock(&storage.revived).append(&mut check.revived);
            events.into_iter().for_each(|(index, why)| self.note(Some(index), why));
            if let Some(why) = damage_in(checked.map(|events| *left = left.saturating_sub(events)))? {
                self.note(None, why);
                break;
            }
            if *left == 0 {
                return Ok(false);
            }
        }
        // A file has been put back, which may have brought back what was erased in any goal.
        if self.found.is_none() && storage.bucket.is_none() && storage.damage.places().contains(&Some(self.key)) {
            storage.damage.suspect_all();
        }
        storage.damage.record(Some(self.key), self.found.clone());
        Ok(true)
    }
}

impl Patrol {
    pub fn new(rate: u32) -> Self {
        let (urgent, next_table_check, next_recheck, next_round, last_save) = Default::default();
        let (are_tables_suspect, round, is_hurried) = (false, None, false);
        Self {
            rate,
            urgent,
            are_tables_suspect,
            next_table_check,
            next_recheck,
            round,
            is_hurried,
            next_round,
            last_save,
        }
    }

    /// Does a little, and returns how long to wait before the next step.
    pub fn step(&mut self, replica: &Replica) -> Result<Option<Duration>, Error> {
        let (storage, clock, now) = (&replica.storage, &replica.clock, replica.clock.monotonic());
        let mut places = storage.damage.take_suspects();
        places.extend(storage.store.damage().map(|_| None));
        if self.urgent.is_empty() && now >= self.next_recheck {
            places.extend(storage.damage.places());
            self.next_recheck = now + RECHECK;
        }
        self.are_tables_suspect |= places.contains(&None);
        if self.are_tables_suspect && now >= self.next_table_check {
            let checked = check_tables(replica);
            self.next_table_check = clock.monotonic() + RECHECK.max(RECHECK_FACTOR * clock.since(now));
            checked?;
            self.are_tables_suspect = false;
        }
        let started = clock.monotonic();
        let pause = storage.store.with(|forest| {
            self.add_urgent(forest, places)?;
            if self.urgent.is_empty() {
                return self.go_round(storage, forest, now);
            }
            let mut left = HURRIED_STEP;
            while let Some(inspection) = self.urgent.front_mut().filter(|_| left > 0) {
                if inspection.advance(storage, forest, &mut left)? {
                    self.urgent.pop_front();
                }
            }
            self.next_recheck = self.next_recheck.max(now) + RECHECK_FACTOR * clock.since(started);
            Ok(Duration::from_millis(1))
        });
        pause.map(Some)
    }

    fn add_urgent(&mut self, forest: &Forest, places: impl IntoIterator<Item = Place>) -> Result<(), Error> {
        for key in places.into_iter().flatten() {
            if self.urgent.iter().all(|inspection| inspection.key != key) {
                self.urgent.push_back(Inspection::new(forest, key, forest.goal(key))?);
            }
        }
        Ok(())
    }

    /// Takes the round one step further, and returns the pause that keeps it to its rate.
    fn go_round(&mut self, storage: &Storage, forest: &Forest, now: Duration) -> Result<Duration, Error> {
        if storage.damage.take_all_suspect() {
            (self.round, self.is_hurried) = (Some(Round::Goals { from: 0, present: None }), true);
        }
        // Content that is in the bucket alone is checked when it has been fetched.
        if !storage.has_all_content(forest)? || self.round.is_none() && (self.rate == 0 || now < self.next_round) {
            return Ok(TICK);
        }
        let round = match self.round.take() {
            Some(round) => round,
            None => {
                let saved = forest.get(SETTINGS, CHECKED_TO)?.and_then(|row| row.as_slice().try_get_u64().ok());
                Round::Goals { from: saved.unwrap_or(0), present: None }
            }
        };
        let mut left =
            if self.is_hurried { HURRIED_STEP } else { (f64::from(self.rate) * TICK.as_secs_f64()).ceil() as u64 };
        self.round = match round {
            Round::Goals { mut from, mut present } => loop {
                if left == 0 {
                    self.save(storage, forest, from, now)?;
                    break Some(Round::Goals { from, present });
                }
                let inspection = match &mut present {
                    Some(inspection) => inspection,
                    None => {
                        match storage.damage.or_default(forest.goals(from..=u64::MAX, Order::OldestFirst, 1))?.pop() {
                            Some(goal) => {
                                from = goal.tree_id;
                                present.insert(Box::new(Inspection::new(forest, goal.key, Ok(Some(goal)))?))
                            }
                            None => break Some(Round::Rows(RowPosition::default())),
                        }
                    }
                };
                if inspection.advance(storage, forest, &mut left)? {
                    (from, present) = (from + 1, None);
                }
            },
            Round::Rows(position) => {
                let next = storage.damage.or_default(forest.verify_shared_rows(&position, left as usize))?;
                next.map(Round::Rows).or(storage.bucket.is_none().then_some(Round::Packs(0)))
            }
            Round::Packs(mut pack) => {
                let end = Marks::load(forest)?.next_pack;
                while pack < end && left > 0 {
                    let (revived, pieces) = storage.revived_in(forest, pack)?;
                    lock(&storage.revived).extend(revived);
                    (pack, left) = (pack + 1, left.saturating_sub(1 + pieces as u64));
                }
                (pack < end).then_some(Round::Packs(pack))
            }
        };
        if self.round.is_none() {
            (self.is_hurried, self.next_round) = (false, now + BETWEEN_ROUNDS);
            if forest.get(SETTINGS, CHECKED_TO)?.is_some() {
                let mut batch = forest.batch();
                batch.delete(SETTINGS, CHECKED_TO);
                forest.write(batch)?;
            }
        }
        Ok(if self.is_hurried { Duration::from_millis(1) } else { TICK })
    }

    /// Notes now and then how far the round has come. It stays short of any damage, so that a restart finds that again.
    fn save(&mut self, storage: &Storage, forest: &Forest, from: u64, now: Duration) -> Result<(), Error> {
        if now < self.last_save + BETWEEN_SAVES || !storage.damage.places().is_empty() {
            return Ok(());
        }
        self.last_save = now;
        let mut batch = forest.batch();
        batch.put(SETTINGS, CHECKED_TO, &from.to_be_bytes());
        forest.write(batch)
    }
}

/// Reads every table file. If one is damaged and there is a bucket, the database is replaced from there.
fn check_tables(replica: &Replica) -> Result<(), Error> {
    let storage = &replica.storage;
    let damage = damage_in(storage.verify_tables())?.or(storage.store.damage());
    storage.damage.record(None, damage.clone().map(|message| Damage { message, ..Damage::default() }));
    let Some(bucket) = storage.bucket.as_ref().filter(|_| damage.is_some()) else { return Ok(()) };
    if storage.is_beyond_mending() {
        replica.fatal.cancel();
        return Ok(());
    }
    storage.mend_store(bucket)?;
    tracing::warn!("the damaged database has been replaced from the bucket");
    storage.damage.record(None, None);
    Ok(())
}
