//! The write path. Request handlers seal events in parallel; one thread orders, deduplicates and commits them.

mod commit;
mod goals;
mod ids;
mod intake;
mod publish;
mod seal;
mod shelf;
mod thread;

pub(crate) use commit::Writer;
pub use intake::Intake;
pub(crate) use intake::Pending;
pub use seal::Batch;
pub use thread::{Tuning, start};
