//! What the services have promised during a run, and the first promise that was broken.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    sync::{Mutex, MutexGuard},
};

use bytes::Bytes;
use counterfoil_proto::ledger::Stored;
use counterfoil_tlog::{Hash, SignedCheckpoint};
use memchr::memmem;

use crate::lock;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

#[derive(Default)]
pub struct Oracle(Mutex<Promises>);

#[derive(Default)]
pub struct Promises {
    pub violation: Option<String>,
    pub struck: BTreeMap<String, u64>,
    /// By goal and id, each acknowledged event's index and leaf hash.
    pub acknowledged: BTreeMap<(String, String), (u32, Bytes)>,
    /// By goal and id, the requests that were answered with `allowed`.
    pub allowed: BTreeSet<(String, String)>,
    /// The root of each size that a ledger has signed.
    pub signed: BTreeMap<u64, Hash>,
    /// The largest checkpoint that each witness has cosigned.
    pub cosigned: BTreeMap<String, SignedCheckpoint>,
    /// The content whose erasure has been acknowledged.
    pub erased: BTreeSet<String>,
    /// The ids of the goals whose retirement has been acknowledged.
    pub retired: BTreeSet<String>,
    /// Which ledger has shown which of that as erased.
    pub shown_erased: BTreeSet<(String, String)>,
}

impl Oracle {
    pub fn promises(&self) -> MutexGuard<'_, Promises> {
        lock(&self.0)
    }

    pub fn require(&self, holds: bool, why: impl FnOnce() -> String) {
        if !holds {
            let why = why();
            tracing::error!("VIOLATION: {why}");
            self.promises().violation.get_or_insert(why);
        }
    }

    pub fn struck(&self, whom: &str, fault: &str) {
        tracing::warn!(whom, "FAULT: {fault}");
        *self.promises().struck.entry(fault.into()).or_default() += 1;
    }

    pub fn acknowledged(&self, goal: &str, id: &str, Stored { index, leaf_hash, .. }: Stored) {
        let earlier = self.promises().acknowledged.insert((goal.into(), id.into()), (index, leaf_hash.clone()));
        self.require(earlier.is_none_or(|earlier| earlier == (index, leaf_hash)), || {
            format!("the event {id} of {goal} was acknowledged twice, as different records")
        });
    }

    pub fn signed(&self, checkpoint: &SignedCheckpoint) {
        let (size, root) = (checkpoint.claim().size, checkpoint.claim().root);
        let earlier = self.promises().signed.insert(size, root);
        self.require(earlier.is_none_or(|earlier| earlier == root), || format!("two roots were signed at size {size}"));
    }

    /// A witness that goes back on a size could be led to cosign any other history from there.
    pub fn cosigned(&self, witness: &str, checkpoint: SignedCheckpoint) {
        let size = checkpoint.claim().size;
        let earlier = self.promises().cosigned.insert(witness.into(), checkpoint).map_or(0, |it| it.claim().size);
        self.require(size >= earlier, || format!("{witness} cosigned size {size} after size {earlier}"));
    }

    /// Some erased content that `bytes` hold, if they hold any.
    pub fn erased_in(&self, bytes: &[u8]) -> Option<String> {
        first_in(&self.promises().erased, bytes)
    }

    /// The same for the id of a retired goal.
    pub fn retired_in(&self, bytes: &[u8]) -> Option<String> {
        first_in(&self.promises().retired, bytes)
    }
}

/// One of `texts` that is in `bytes`, or in a zstd frame anywhere among them.
fn first_in(texts: &BTreeSet<String>, bytes: &[u8]) -> Option<String> {
    let mut all = bytes.to_vec();
    for start in memmem::find_iter(bytes, &ZSTD_MAGIC).filter(|_| !texts.is_empty()) {
        // What a damaged frame gives before its error counts too.
        drop(zstd::Decoder::new(&bytes[start..]).and_then(|frame| frame.single_frame().read_to_end(&mut all)));
    }
    texts.iter().find(|text| memmem::find(&all, text.as_bytes()).is_some()).cloned()
}
