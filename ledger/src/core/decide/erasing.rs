//! What every erasure does on the sequencer's thread, whether it is asked for, expires or follows a lapse.

use counterfoil_forest::Error;
use counterfoil_proto::event::Erased;
use counterfoil_tlog::GoalKey;

use super::{Transaction, Unanswered};
use crate::storage::{Erasing, disk::rows::HOLDS_BY_GOAL};

impl Transaction<'_> {
    /// The ids of the legal holds and incidents on `goal`.
    pub(crate) fn holds_on(&self, goal: GoalKey) -> Result<Vec<String>, Unanswered> {
        let (mut ids, mut from) = (Vec::new(), Vec::new());
        while let Some((key, _)) = self.writer.rows.first(self.forest, HOLDS_BY_GOAL, &goal.0, &from)?
            && let Some(id) = key.strip_prefix(&goal.0)
        {
            ids.push(String::from_utf8_lossy(id).into_owned());
            from = [id, &[0]].concat();
        }
        Ok(ids)
    }

    /// What `erased` takes from an open `goal`.
    pub(crate) fn erasing(&self, goal: GoalKey, erased: &Erased) -> Result<Erasing, Error> {
        let mut reader = self.writer.reader(self.replica, self.forest, goal);
        Erasing::find(self.forest, &self.writer.rows, goal, erased, |index| reader.slot(index))
    }

    /// Notes that this content is to be overwritten, as the event at `by` says.
    pub(crate) fn schedule_erasure(&mut self, erasing: Erasing, by: u32) {
        self.state.erased.extend(erasing.stage(&mut self.writer.rows, by));
    }
}
