//! The stages of the write path. Request handlers seal events in parallel; one thread deduplicates, commits and publishes them.

mod commit;
mod goals;
mod ids;
mod limits;
pub(crate) mod publish;
mod reader;
mod seal;

pub(crate) use commit::{Outcomes, Sequenced, Writer, refusal_of_stranger};
pub(crate) use reader::GoalReader;
pub use seal::Arrivals;
