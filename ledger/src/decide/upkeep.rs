//! What time alone brings about: held requests lapse, and their input is overwritten.

use bytes::Buf;
use counterfoil_audit::Sealed;
use counterfoil_forest::Error;
use counterfoil_proto::{ledger::Held, time};
use counterfoil_service::is_being_copied;
use counterfoil_tlog::GoalKey;

use super::{Desk, Halt};
use crate::store::{
    Slot, content, damaged, journal,
    rows::{self, HOLDS, SCRUBS},
};

/// The most of either kind before one commit.
const AT_ONCE: usize = 100;

impl Desk<'_> {
    /// Does some of what is due, and says whether more is.
    pub fn upkeep(&mut self) -> Result<bool, Error> {
        let is_scrubbing = self.scrub()?;
        Ok(self.lapse()? || is_scrubbing)
    }

    fn lapse(&mut self) -> Result<bool, Error> {
        for _ in 0..AT_ONCE {
            if self.office.next_lapse > time::now_nanos() {
                return Ok(false);
            }
            let Some((key, row)) = self.writer.rows.first(self.forest, HOLDS, &self.office.next_lapse.to_be_bytes())?
            else {
                self.office.next_lapse = u64::MAX;
                return Ok(false);
            };
            self.office.next_lapse = key.as_slice().try_get_u64()?;
            if self.office.next_lapse > time::now_nanos() {
                return Ok(false);
            }
            let Held { goal, request, .. } = rows::message(&row)?;
            let (goal, id) = (GoalKey::of(&goal), request.unwrap_or_default().id);
            match self
                .consult(goal, |account, setting| account.lapse(&id, setting))
                .and_then(|act| self.carry_out(goal, act))
            {
                Ok(()) => self.writer.rows.delete(HOLDS, key),
                Err(Halt::Behind) => break,
                Err(Halt::Failed(error)) => return Err(error),
                // The goal cannot be read, which has been logged. The next start tries again.
                Err(Halt::Refused(_)) => self.office.next_lapse += 1,
            }
        }
        Ok(true)
    }

    /// Overwrites content whose erasure is on disk. A crash in between leaves the row, so it is done again.
    fn scrub(&mut self) -> Result<bool, Error> {
        // A backup copies content after its snapshot, which may not have the erasure.
        if !self.office.has_scrubs || is_being_copied(&self.ledger.directory) {
            return Ok(false);
        }
        let (mut records, mut content) =
            (journal::Reader::new(self.forest), content::Reader::new(&self.ledger.content));
        let due = rows::scan(self.forest, SCRUBS, &[], |_| true, AT_ONCE)?;
        self.office.has_scrubs = due.len() == AT_ONCE;
        for (key, by) in due {
            let mut overwrite = || {
                let slot = key.as_slice().try_into().map_err(|_| Error::Damaged("an erasure names no event".into()))?;
                let (record, extent) = records.read(Slot::decode(slot))?;
                let blank = Sealed { record, content: &content.read(extent)? }.erased(by.as_slice().try_get_u32()?);
                content::overwrite(&self.ledger.content, extent, &blank.map_err(damaged)?)
            };
            match overwrite() {
                Err(Error::Damaged(why)) => tracing::error!("erased content could not be overwritten: {why}"),
                done => done?,
            }
            self.writer.rows.delete(SCRUBS, key);
        }
        Ok(self.office.has_scrubs)
    }
}
