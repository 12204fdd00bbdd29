//! Keeping content and records for as long as they must be kept, and no longer, in as little room as they need.
//!
//! An erasure has three steps. What it covers is worked out from a reading of the goal, off the sequencer's thread. A command
//! then looks for holds and commits the `erased` events, with a row for each event that is to lose its content. Only
//! then is that overwritten. A crash leaves the rows, and the next start finishes the job before it serves anything.

mod aging;
mod disclosure;
mod erase;
mod expire;
mod extract;
mod free;
mod halted;
mod holds;
mod incident;
mod marks;
mod mentions;
mod pace;
mod pack;
mod plan;
mod purge;
mod record;
mod retire;
mod scrub;
mod subject;

use std::sync::Arc;

use counterfoil_rules::retention::RetentionPolicy;
pub(crate) use incident::incident_file;
pub(crate) use purge::COMPACT_FAILED;
pub(crate) use record::Named;
use tokio::sync::{Mutex, RwLock, watch};

use crate::{Intake, Reader, RequestError, core::Replica};

/// Erasures, holds, incidents and extracts: the orders that read a goal and then write to it.
#[derive(Clone)]
pub struct Custody {
    replica: Arc<Replica>,
    reader: Arc<Reader>,
    intake: Intake,
    retention: RetentionPolicy,
    /// One extract is made at a time. That numbers them, and bounds their memory.
    issuing: Arc<Mutex<()>>,
    /// Erasures share this, and packing takes it once one of them has discarded its draft, so that it gets its turn.
    packing_turn: Arc<RwLock<()>>,
    /// It also changes whenever this ledger has changed the marks.
    failing: watch::Sender<marks::Failing>,
    /// Why packing or freeing last failed, for those who wait for a purge.
    packing_failure: watch::Sender<Option<RequestError>>,
}

impl Custody {
    pub(crate) fn new(reader: Arc<Reader>, intake: Intake, retention: RetentionPolicy) -> Self {
        let (issuing, packing_turn, failing, packing_failure) = Default::default();
        Self {
            replica: reader.replica.clone(),
            reader,
            intake,
            retention,
            issuing,
            packing_turn,
            failing,
            packing_failure,
        }
    }

    /// The same, for the orders of the caller who has this `reader` and this `intake`.
    pub(crate) fn of(&self, reader: Arc<Reader>, intake: Intake) -> Self {
        Self { reader, intake, ..self.clone() }
    }

    /// Why the bucket may keep what the ledger removes from it, or nothing.
    fn bucket_copies(&self) -> String {
        self.replica.storage.bucket.as_ref().and_then(|bucket| bucket.copies()).unwrap_or_default()
    }
}
