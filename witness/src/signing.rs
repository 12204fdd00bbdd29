//! What every cosignature needs first: the log's own signature, and the time.

use std::time::{SystemTime, UNIX_EPOCH};

use counterfoil_tlog::{Note, Signature, VerifierKey};
use tonic::Status;

pub const NANOS_IN_A_SECOND: u64 = 1_000_000_000;

/// The signatures on `note` by any of `keys`, of which there must be one.
pub fn authenticate<'a>(
    note: &Note,
    keys: impl IntoIterator<Item = &'a VerifierKey>,
) -> Result<Vec<Signature>, Status> {
    let mut signatures = Vec::new();
    for key in keys {
        let found = key.check(note).map_err(|why| Status::permission_denied(why.to_string()))?;
        signatures.extend(found.map(|(signature, _)| signature.clone()));
    }
    if signatures.is_empty() {
        return Err(Status::permission_denied(
            "no key that this witness has for the origin signed it; its operator must give it the key with --ledger or --log",
        ));
    }
    Ok(signatures)
}

/// The present, in nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_nanos() as u64)
}
