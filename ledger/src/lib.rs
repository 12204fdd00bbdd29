//! The ledger service.
//!
//! An event's way reads in order: [`counterfoil_audit::validate`], `write/seal.rs`, `write/commit.rs`,
//! `write/publish.rs`, `cosign/`. `decide/` answers requests to go ahead, `custody/` holds and erases content and issues
//! extracts, `store/` has the layout on disk, `bucket/` keeps it in an object store, `read/` answers questions, `api/` puts it all on the network,
//! `console/` shows it to people, and `access/` says who may call what.
//!
//! This library exists for the binary and the benchmarks, and promises no stable interface.

mod access;
mod api;
mod bucket;
mod check;
mod console;
mod cosign;
mod custody;
mod decide;
mod directory;
mod ledger;
mod metrics;
mod read;
mod serve;
mod store;
mod write;

pub use access::{Grant, Role, Settings, create_token, list_tokens, revoke_token};
pub use bucket::BucketOptions;
pub use check::{Checked, check};
pub use directory::{backup, init, public_keys, retire, rotate};
pub use ledger::Ledger;
pub use serve::{Options, serve};
pub use write::{Batch, Intake, Tuning, start};
