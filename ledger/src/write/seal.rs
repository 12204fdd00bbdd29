//! Validating and sealing a batch. All hashing of records and content happens here, before the writer's thread.

use std::ops::Range;

use counterfoil_audit::{Sealed, Stamp, seal, validate};
use counterfoil_proto::{event::Event, ledger::Refusal, time};
use counterfoil_tlog::{GoalKey, Hash};

use crate::{Ledger, store::Fingerprints};

/// Events that arrived together, each sealed or refused.
pub struct Batch {
    pub(super) events: Vec<Result<Prepared, Box<Refusal>>>,
    records: Vec<u8>,
    content: Vec<u8>,
    stamp: Stamp,
    fingerprints: Fingerprints,
}

pub(super) struct Prepared {
    pub goal: GoalKey,
    pub fingerprint: u32,
    pub leaf: Hash,
    record: Range<usize>,
    content: Range<usize>,
}

impl Batch {
    /// An empty batch that arrives now, with room for `events` that came in so many `bytes`.
    pub fn new(ledger: &Ledger, events: usize, bytes: usize) -> Self {
        Self {
            events: Vec::with_capacity(events),
            records: Vec::with_capacity(256 * events),
            content: Vec::with_capacity(bytes),
            stamp: Stamp { received_time: time::now(), submitter: String::new() },
            fingerprints: ledger.fingerprints,
        }
    }

    /// Adds an event, or the refusal of one that could not be read.
    pub fn push(&mut self, event: Result<Event, Refusal>) {
        let prepared = event.and_then(|event| self.prepare(event));
        self.events.push(prepared.map_err(Box::new));
    }

    fn prepare(&mut self, event: Event) -> Result<Prepared, Refusal> {
        validate(&event)?;
        let (goal, fingerprint) = (GoalKey::of(&event.goal), self.fingerprints.of(&event.id));
        let (record, content) = (self.records.len(), self.content.len());
        let leaf = seal(event, &self.stamp, &mut rand::rng(), &mut self.records, &mut self.content)?;
        Ok(Prepared {
            goal,
            fingerprint,
            leaf,
            record: record..self.records.len(),
            content: content..self.content.len(),
        })
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.records.len() + self.content.len() + size_of_val(self.events.as_slice())
    }

    pub(super) fn sealed(&self, event: &Prepared) -> Sealed<'_> {
        Sealed { record: &self.records[event.record.clone()], content: &self.content[event.content.clone()] }
    }
}
