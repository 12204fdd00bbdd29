//! The ledger service.
//!
//! An event's way reads in order: [`counterfoil_audit::validate`], `write/seal.rs`, `write/commit.rs`,
//! `write/publish.rs`, `cosign/`. `decide/` answers requests to go ahead, `custody/` holds and erases content and issues
//! extracts, `store/` has the layout on disk, `read/` answers questions, and `api/` puts it all on the network.
//!
//! This library exists for the binary and the benchmarks, and promises no stable interface.

mod api;
mod check;
mod cosign;
mod custody;
mod decide;
mod directory;
mod ledger;
mod read;
mod serve;
mod store;
mod write;

pub use check::{Checked, check};
pub use directory::{backup, init, public_keys, retire, rotate};
pub use ledger::Ledger;
pub use serve::serve;
pub use write::{Batch, Intake, Tuning, start};
