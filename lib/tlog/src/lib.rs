//! RFC 6962 trees, the C2SP transparency log formats, and the few formats that Counterfoil puts on top of them.
//!
//! This is the part that a sceptic reads. It has no I/O, no clock and no async code, and one module to a
//! specification. It verifies every signature type that C2SP assigns, and signs with Ed25519 and ML-DSA-44.

mod acknowledgement;
mod checkpoint;
mod cosignature;
mod error;
mod event_proof;
mod goal;
mod hash;
mod key;
pub mod merkle;
mod note;
mod pkix;
mod policy;
mod proof;
mod signer;
mod static_ct;
mod text;
pub mod tile;
mod trust;
mod witness;

pub use acknowledgement::{Acknowledgement, Promise};
pub use checkpoint::{Checkpoint, SignedCheckpoint};
pub use error::Error;
pub use event_proof::{EventProof, ProvenEvent};
pub use goal::{GOALS_SUFFIX, GoalKey, Head, check_origin, check_witness_name, origin_hash};
pub use hash::{Hash, hash_lines, parse_hash_lines};
pub use key::{KeyKind, VerifierKey};
pub use note::{Note, Signature};
pub use policy::{Policy, PolicyLog, PolicyWitness};
pub use proof::TlogProof;
pub use signer::SignerKey;
pub use text::parse_decimal;
pub use trust::{CLOCK_SKEW, Cosigned, GoalSeen, Witnessed};
pub use witness::AddCheckpoint;
