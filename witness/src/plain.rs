//! Witnessing any log, as c2sp.org/tlog-witness says: verify, compare and swap, sign.

use std::sync::{Mutex, PoisonError};

use counterfoil_forest::{Error, Store, Table};
use counterfoil_service::store_status;
use counterfoil_tlog::{AddCheckpoint, Hash, Signature, SignedCheckpoint, SignerKey, VerifierKey};
use tonic::Status;

use crate::witness::{NANOS_IN_A_SECOND, authenticate, now, origin_hash};

/// Origin hash and size, to the first checkpoint of that size with the log's signatures and the cosignature.
const CHECKPOINTS: Table = Table::small(b'C');

pub struct PlainLogs {
    pub store: Store,
    keys: Vec<VerifierKey>,
    writing: Mutex<()>,
}

pub enum Added {
    Cosigned(Signature),
    /// The witness is at this size, and not at the request's old size.
    Conflict(u64),
}

impl PlainLogs {
    pub fn new(store: Store, keys: Vec<VerifierKey>) -> Self {
        Self { store, keys, writing: Mutex::new(()) }
    }

    pub fn add(&self, request: &AddCheckpoint, key: &SignerKey) -> Result<Added, Status> {
        let (claim, note) = (request.checkpoint.claim(), request.checkpoint.note());
        let keys: Vec<_> = self.keys.iter().filter(|key| key.name() == claim.origin).collect();
        if keys.is_empty() {
            return Err(Status::not_found("this witness does not follow that origin as a plain log"));
        }
        let mut cosigned = request.checkpoint.with_only(authenticate(note, keys)?);
        if request.old_size > claim.size {
            return Err(Status::invalid_argument("the old size is above the checkpoint's"));
        }

        let (_writing, origin) =
            (self.writing.lock().unwrap_or_else(PoisonError::into_inner), origin_hash(&claim.origin));
        self.store.recover().map_err(store_status)?;
        let latest = self.latest(&origin).map_err(store_status)?;
        let (size, root) = latest.as_ref().map_or((0, Hash::empty_root()), |old| (old.claim().size, old.claim().root));
        if request.old_size != size {
            return Ok(Added::Conflict(size));
        }
        request.verify_growth(&root).map_err(|why| Status::failed_precondition(why.to_string()))?;

        let cosignature = key.cosign(&note.text, now() / NANOS_IN_A_SECOND);
        if latest.is_none() || claim.size > size {
            cosigned.add([cosignature.clone()]);
            let write = self.store.with(|forest| {
                let mut batch = forest.batch();
                batch.put(CHECKPOINTS, &row_key(&origin, claim.size), cosigned.to_string().as_bytes());
                forest.write(batch)
            });
            write.map_err(store_status)?;
        }
        Ok(Added::Cosigned(cosignature))
    }

    pub fn latest(&self, origin: &Hash) -> Result<Option<SignedCheckpoint>, Error> {
        self.store.with(|forest| {
            let mut cursor = forest.cursor(CHECKPOINTS);
            let row = cursor.at_or_before(&row_key(origin, u64::MAX))?.filter(|(key, _)| key.starts_with(&origin.0));
            Ok(row.map(|(_, note)| String::from_utf8_lossy(note).parse()).transpose()?)
        })
    }
}

fn row_key(origin: &Hash, size: u64) -> Vec<u8> {
    [&origin.0[..], &size.to_be_bytes()].concat()
}
