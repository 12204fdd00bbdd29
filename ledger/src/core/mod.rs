//! The state machine that orders events and decides requests.
//!
//! Everything that two ledgers on one bucket must agree on comes to the [`Sequencer`] as an append, a command or a cosignature,
//! and leaves it as one commit. It reads no clock, draws no random byte and touches no disk but through its
//! [`Machine`](counterfoil_service::Machine), so the simulator runs it as it is.

mod counts;
pub(crate) mod decide;
mod deferred;
pub(crate) mod expire;
mod intake;
mod lead;
mod progress;
mod replica;
mod secrets;
mod sequence;
mod sequencer;

pub(crate) use counts::{TOPICS, topic_name};
pub(crate) use intake::{Guarded, Hurry};
pub use intake::{Intake, Pending};
pub(crate) use progress::{Fault, Pause, Progress};
pub(crate) use replica::Replica;
pub use sequence::Arrivals;
pub use sequencer::Sequencer;
