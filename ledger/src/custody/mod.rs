//! Keeping content for as long as it must be kept, and no longer.
//!
//! An erasure has three steps. What it covers is worked out from a reading of the goal, off the writer's thread. The writer
//! then looks for holds and commits the `erased` events, with a row for each event that is to lose its content. Only
//! then is that overwritten. A crash leaves the rows, and the next start finishes the job before it serves anything.

mod erase;
mod expire;
mod extract;
mod holds;
mod incident;
mod record;
mod scrub;

pub(crate) use expire::keep;
pub(crate) use incident::incident_file;
pub(crate) use record::Named;
pub(crate) use scrub::{keep_scrubbing, scrub};
