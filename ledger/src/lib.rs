//! The ledger service.
//!
//! An event's way reads in order: `api/append.rs`, [`counterfoil_record::validate`], `core/sequence/seal.rs`, `core/sequencer.rs`,
//! `core/sequence/commit.rs`, `core/sequence/publish.rs`, `cosign/`. docs/architecture.md places every other module.
//!
//! This library exists for the binary, the simulator and the benchmarks, and promises no stable interface.

mod access;
mod api;
mod check;
mod clock;
mod compact;
mod console;
mod control;
mod core;
mod cosign;
mod custody;
mod download;
mod error;
mod init;
mod judge;
mod ledger;
mod metrics;
mod query;
mod redaction;
mod retry_after;
mod scheduler;
mod serve;
mod server;
mod storage;
mod tuning;
mod upkeep;
mod webhooks;

pub use access::{Grant, Reached, Role, Settings, accept_tokens, create_token, list_tokens, revoke_token};
pub use check::{Checked, check};
pub use compact::compact;
pub use control::Control;
pub use cosign::{
    Pace,
    remote::{Answer, Remote},
};
pub use custody::Custody;
pub use download::download;
pub use error::{Cause, RequestError};
pub use init::{InitOptions, init};
pub use ledger::{Connect, Ledger, Setup};
pub use query::Reader;
pub use scheduler::{Scheduler, Task};
pub use serve::{Options, serve};
pub use storage::{
    bucket::{BucketSetup, backend},
    directory::{backup, public_keys, retire, rotate},
};
pub use tuning::Tuning;

pub use crate::core::{Arrivals, Intake, Pending, Sequencer};
