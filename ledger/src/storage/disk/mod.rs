//! What the ledger keeps on its disk beside the forest's hashes: records in a journal, content in files, and slots that point to them.

pub(crate) mod content;
pub(crate) mod journal;
pub(crate) mod rows;
mod scrubs;
mod slot;

use counterfoil_forest::Error;
use counterfoil_record::BadRecord;
pub(crate) use scrubs::{Scrub, Scrubs, blank};
pub(crate) use slot::{Fingerprints, Slot};

/// The error for a stored record or content that does not hold together.
pub(crate) fn damaged(why: BadRecord) -> Error {
    Error::Damaged(format!("a stored event is not as it was written: {why}"))
}
