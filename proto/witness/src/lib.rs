//! The gRPC API by which a ledger pushes hashes to a witness. It is a crate of its own so that the witness links no
//! code that can read an event.

use counterfoil_tlog::{Checkpoint, Hash};
use sha2::{Digest, Sha256};

mod generated {
    #![allow(clippy::all, missing_docs)]
    include!(concat!(env!("OUT_DIR"), "/counterfoil.witness.v1.rs"));
}

pub use generated::*;

/// The encoded `FileDescriptorSet` of the package.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The most leaves that one head may add.
pub const MAX_HEAD_LEAVES: usize = 1 << 10;
/// The most heads in one push.
pub const MAX_PUSH_HEADS: usize = 1 << 14;
/// The most leaves in one push. With its heads, that stays under gRPC's usual limit of 4 MiB.
pub const MAX_PUSH_LEAVES: usize = 1 << 16;

impl PushRequest {
    /// The text that [`Self::signature`] signs. Its second line is no number, so it cannot pass for a checkpoint.
    pub fn statement(&self, checkpoint: &Checkpoint) -> String {
        let mut hasher = Sha256::new();
        for growth in &self.growths {
            hasher.update(&growth.head);
            hasher.update(((growth.leaves.len() / 32) as u32).to_be_bytes());
            hasher.update(&growth.leaves);
        }
        let (Checkpoint { origin, size, root }, growths) = (checkpoint, Hash(hasher.finalize().into()));
        format!("counterfoil/push/v1\norigin {origin}\nold {}\nnew {size} {root}\ngrowths {growths}\n", self.old_size)
    }
}
