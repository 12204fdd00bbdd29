//! Reading a goal's events on the writer's thread, whether they are on disk yet or not.

use counterfoil_audit::{Sealed, read_record};
use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Record;

use crate::{
    Ledger,
    store::{
        Slot, content, damaged,
        journal::{self, Draft},
    },
};

/// Reads what is on disk.
pub(super) struct Stored<'a> {
    records: journal::Reader<'a>,
    content: content::Reader<'a>,
}

impl<'a> Stored<'a> {
    pub fn new(ledger: &'a Ledger, forest: &'a Forest) -> Self {
        Self { records: journal::Reader::new(forest), content: content::Reader::new(&ledger.content) }
    }

    /// Gives `read` the event in `slot`.
    pub fn with<T>(
        &mut self,
        draft: &Draft,
        slot: Slot,
        read: impl FnOnce(Sealed<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if slot.commit == draft.commit {
            return read(draft.get(slot)?);
        }
        let (record, extent) = self.records.read(slot)?;
        read(Sealed { record, content: &self.content.read(extent)? })
    }
}

/// One goal's events.
pub(crate) struct Shelf<'a> {
    pub slots: &'a [Slot],
    pub(super) draft: &'a Draft,
    pub(super) stored: Stored<'a>,
}

impl Shelf<'_> {
    pub fn record(&mut self, index: u32) -> Result<Record, Error> {
        let slot = self.slots[index as usize];
        let record = if slot.commit == self.draft.commit {
            self.draft.get(slot)?.record
        } else {
            self.stored.records.read(slot)?.0
        };
        read_record(record).map_err(damaged)
    }

    /// Gives `read` the event at `index` with its content.
    pub fn with<T>(&mut self, index: u32, read: impl FnOnce(Sealed<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.stored.with(self.draft, self.slots[index as usize], read)
    }
}
