//! The witness: it keeps the hashes of a ledger's goals, cosigns its checkpoints and serves its proofs.
//!
//! This library exists for the binary and the simulator, and promises no stable interface.

mod accuse;
mod alarms;
mod clock;
mod directory;
mod followed;
mod grpc;
mod http;
mod ledger;
mod plain;
mod proofs;
mod push;
mod recovery;
mod serve;
mod signing;
mod verifier;
mod witness;
mod writer;

pub use directory::{KeyType, Keys, backup, init};
pub use followed::FollowedLog;
pub use plain::Added;
pub use recovery::rekey;
pub use serve::{Options, serve};
pub use witness::{Origins, Witness};
