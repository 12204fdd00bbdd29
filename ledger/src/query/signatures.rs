//! Who signed a goal's events.

use counterfoil_record::{
    read_record,
    signatures::{Attribution, Signatures},
};

use super::Reader;
use crate::{
    Cause, RequestError,
    storage::disk::{Slot, damaged, journal},
};

/// It reads every record and checks every signature, so a larger goal is left to `verify`.
const EVENTS: u64 = 250_000;

impl Reader {
    /// What the signatures in the goal with this `name` show, by the keys that they give themselves. `None` if it has none.
    pub(crate) async fn signatures(&self, name: &str) -> Result<Option<Attribution>, RequestError> {
        let goal = self.find_latest(name).await?;
        let (key, tree_id) = (goal.key, goal.tree_id);
        let size = self.replica.with_goal(key, move |_, forest| forest.tree(tree_id).size()).await?;
        if size > EVENTS {
            let advice = "export it, and use `counterfoil verify --producers`";
            return Err(Cause::TooLarge.with(format!("the goal has more than {EVENTS} events; {advice}")));
        }
        let read = self.replica.with_goal(key, move |_, forest| {
            let (mut records, mut tree) = (journal::Records::new(forest), forest.tree(tree_id));
            let (leaves, mut signatures) = (tree.leaves(0..size)?, Signatures::default());
            for (index, slot) in Slot::read(&mut tree, 0..size)?.into_iter().enumerate() {
                let (record, _) = records.read_proven(slot, leaves[index])?;
                signatures.push(&read_record(record).map_err(damaged)?, &leaves[..index]);
            }
            Ok((!signatures.is_empty()).then(|| signatures.attribute(key, None)))
        });
        read.await
    }
}
