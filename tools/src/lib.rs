//! Clients for a Counterfoil ledger and witness. The `counterfoil` command is built on them.
//!
//! Nothing that a client fetches is trusted. Verify it with [`counterfoil_tlog::Policy`] and
//! [`counterfoil_audit::evidence::verify`].

mod error;
mod ledger;
#[doc(hidden)]
pub mod local;
mod witness;

pub use error::Error;
pub use ledger::Ledger;
pub use witness::{Witness, WitnessedGoal, WitnessedGoals};
