//! Keeping each mandate's sum. An append only marks its goal as grown; the goal's draw is counted again when the next
//! request under that mandate comes, or when the judge finds that the goal has spent what nobody allowed.

use bytes::Buf;
use counterfoil_forest::{Error, Forest, Table};
use counterfoil_rules::{
    Reach,
    decide::{Draw, Mandate},
};
use counterfoil_tlog::GoalKey;
use serde::{Serialize, de::DeserializeOwned};

use super::{Transaction, Unanswered, mandate_of};
use crate::{
    Cause, RequestError,
    storage::disk::rows::{DRAWS, GROWN, MANDATES},
};

/// So many goals are counted before a commit, whatever time that takes, beyond as many as the commit marks. So the count ends,
/// however fast the mandate's goals grow.
const HEADWAY: usize = 16;

/// A mandate's row.
type Sum = (u64, Mandate);

/// The mandate with this key, as it was last counted.
pub(crate) fn stored_mandate(forest: &Forest, key: GoalKey) -> Result<Mandate, Error> {
    read::<Sum>(forest.get(MANDATES, &key.0)?).map(|(_, mandate)| mandate)
}

fn read<T: Default + DeserializeOwned>(row: Option<Vec<u8>>) -> Result<T, Error> {
    row.map_or(Ok(T::default()), |row| serde_json::from_slice(&row).map_err(unreadable))
}

impl Transaction<'_> {
    /// The mandate with this key, with every event of its goals counted.
    pub(crate) fn count_draws(&mut self, key: GoalKey) -> Result<Mandate, Unanswered> {
        if self.uncounted.contains(&key) {
            return Err(Unanswered::Behind);
        }
        let stored: Sum = self.load(MANDATES, key)?;
        let mut sum = stored.clone();
        let counted = self.count_marked(key, &mut sum);
        if sum != stored {
            self.save(MANDATES, key, &sum)?;
        }
        if matches!(counted, Err(Unanswered::Behind)) {
            self.uncounted.insert(key);
        }
        counted.map(|()| sum.1)
    }

    /// Counts the goals that are marked as grown, or as many as there is time for.
    fn count_marked(&mut self, key: GoalKey, (from, mandate): &mut Sum) -> Result<(), Unanswered> {
        let (mut next, mut counted, mut at_least) = (from.to_be_bytes().to_vec(), 0, None);
        while let Some((mark, goal)) = self.writer.rows.first(self.forest, GROWN, &key.0, &next)? {
            if at_least.is_some_and(|at_least| counted >= at_least) {
                self.slices.has_more = true;
                return Err(Unanswered::Behind);
            }
            let started = self.replica.clock.monotonic();
            let goal = GoalKey(goal.try_into().map_err(|_| Error::Damaged("a mandate's row names no goal".into()))?);
            self.count_draw(key, goal, mandate)?;
            next = mark[key.0.len()..].to_vec();
            *from = next.as_slice().try_get_u64().map_err(Error::from)?;
            self.writer.unmark(goal, mark);
            counted += 1;
            if !self.slices.charge_counting(self.replica.clock.since(started)) {
                at_least.get_or_insert_with(|| HEADWAY + self.writer.rows.puts(GROWN, &key.0, &next).count());
            }
        }
        if counted > 0 {
            // The next count starts past the tombstones of this one.
            *from = self.writer.committed() + 1;
        }
        Ok(())
    }

    /// Counts the present draw of `goal` in place of the last, and records it there if that overdraws the mandate.
    fn count_draw(&mut self, key: GoalKey, goal: GoalKey, mandate: &mut Mandate) -> Result<(), Unanswered> {
        // Only a goal's first opening counts, and a later one may have marked it.
        let new = self.consult(goal, Reach::Path(0), move |state, setting| {
            (mandate_of(state) == Some(key)).then(|| (state.draw(setting), state.debtor()))
        });
        let (new, debtor) = match new {
            Ok(Some(new)) => new,
            // The last count of a goal that has been retired stands.
            Ok(None) | Err(Unanswered::Refused(RequestError { cause: Cause::Retired, .. })) => return Ok(()),
            Err(why) => return Err(why),
        };
        let (old, (confirmed, now)) = (self.load::<Draw>(DRAWS, goal)?, self.replica.clock.range());
        mandate.redraw(&old, &new, confirmed);
        self.save(DRAWS, goal, &new)?;
        let Some((debtor, overdrawn)) = debtor.zip(mandate.overdraft(&old, &new, confirmed, now)) else {
            return Ok(());
        };
        // Whoever happens to have asked is not the cause.
        let asker = std::mem::take(&mut self.sender);
        let recorded = self.carry_out(goal, debtor.overdraw(overdrawn, now));
        self.sender = asker;
        recorded
    }

    fn load<T: Default + DeserializeOwned>(&self, table: Table, key: GoalKey) -> Result<T, Error> {
        read(self.writer.rows.get(self.forest, table, &key.0)?)
    }

    fn save(&mut self, table: Table, key: GoalKey, value: &impl Serialize) -> Result<(), Unanswered> {
        let row = serde_json::to_vec(value).map_err(|why| Unanswered::Failed(unreadable(why)))?;
        self.writer.rows.put(table, key.0, row);
        Ok(())
    }
}

fn unreadable(why: serde_json::Error) -> Error {
    Error::Damaged(format!("a mandate's row cannot be read: {why}"))
}
