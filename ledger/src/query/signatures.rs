//! Who signed a goal's events.

use counterfoil_proto::event::event::Kind;
use counterfoil_record::{
    read_record,
    signatures::{Attribution, Signatures},
};

use super::Reader;
use crate::{
    Cause, RequestError,
    storage::{
        EventReader, Location,
        disk::{Slot, damaged},
    },
};

/// It reads every record and checks every signature, so a larger goal is left to `verify`.
const EVENTS: u64 = 250_000;
const RECORD_BYTES: usize = 128 << 20;
/// A signature takes as long to check as many records take to read, and its size grows with what it signs for.
const SIGNATURE_BYTES: usize = 4 << 20;

fn too_large() -> RequestError {
    Cause::TooLarge.with("the goal is too large for this page; export it, and use `counterfoil verify --producers`")
}

impl Reader {
    /// What the signatures in the goal with this `name` show, by the keys that they give themselves. `None` if it has none.
    pub(crate) async fn signatures(&self, name: &str) -> Result<Option<Attribution>, RequestError> {
        let goal = self.find_latest(name).await?;
        let (key, tree_id) = (goal.key, goal.tree_id);
        let size = self.replica.with_goal(key, move |_, forest| forest.tree(tree_id).size()).await?;
        if size > EVENTS {
            return Err(too_large());
        }
        let read = self.replica.with_goal(key, move |replica, forest| {
            let (mut reader, mut tree) = (EventReader::new(&replica.storage, forest), forest.tree(tree_id));
            let (leaves, mut signatures) = (tree.leaves(0..size)?, Signatures::default());
            let (mut record_bytes, mut signature_bytes) = (0, 0);
            for (index, slot) in Slot::read(&mut tree, 0..size)?.into_iter().enumerate() {
                let at = Location { tree_id, index: index as u32, slot };
                let leaf = reader.read_proven(at, leaves[index], false)?.record;
                let record = read_record(leaf).map_err(damaged)?;
                let is_signature =
                    record.event.as_ref().is_some_and(|event| matches!(event.kind, Some(Kind::Signed(_))));
                *if is_signature { &mut signature_bytes } else { &mut record_bytes } += leaf.len();
                if record_bytes > RECORD_BYTES || signature_bytes > SIGNATURE_BYTES {
                    return Ok(Err(too_large()));
                }
                signatures.push(&record, &leaves[..index]);
            }
            Ok(Ok((!signatures.is_empty()).then(|| signatures.attribute(key, None))))
        });
        read.await?
    }
}
