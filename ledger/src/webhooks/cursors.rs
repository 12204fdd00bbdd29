//! How far each webhook has come. The row goes through the sequencer, so whichever ledger leads next goes on from there.

use std::collections::BTreeMap;

use counterfoil_forest::{Error, Forest};
use prost::Message;

use crate::{
    Cause, Ledger, RequestError,
    core::{Guarded, Pause},
    query::index::Position,
    storage::disk::rows::{self, Changes, SETTINGS},
};

/// The row's key in [`SETTINGS`].
const KEY: &[u8] = b"webhooks";

#[derive(Clone, PartialEq, Message)]
struct Row {
    /// A name stays when its webhook goes, since another ledger of the bucket may still have that.
    #[prost(btree_map = "string, uint64", tag = 1)]
    cursors: BTreeMap<String, u64>,
}

/// The number of the last alert that each webhook has dealt with, by its name, and that of the feed's last.
pub(super) fn load(forest: &Forest) -> Result<(BTreeMap<String, u64>, u64), Error> {
    let row: Row = rows::message(&forest.get(SETTINGS, KEY)?.unwrap_or_default())?;
    Ok((row.cursors, Position::load(forest)?.alerts))
}

/// Stores those of `cursors` that differ from what is stored.
pub(super) async fn store(ledger: &Ledger, cursors: BTreeMap<String, u64>) -> Result<(), RequestError> {
    let prepare = ledger.replica.with(move |_, forest| {
        let row = forest.get(SETTINGS, KEY)?;
        let mut stored: Row = rows::message(row.as_deref().unwrap_or_default())?;
        if cursors.iter().all(|(name, cursor)| stored.cursors.get(name) == Some(cursor)) {
            return Ok(None);
        }
        stored.cursors.extend(cursors);
        let mut changes = Changes::default();
        changes.put(SETTINGS, KEY, stored.encode_to_vec());
        Ok(Some(Guarded { changes, table: SETTINGS, key: KEY, row }))
    });
    let Some(guarded) = prepare.await? else { return Ok(()) };
    commit(ledger, guarded).await
}

/// Makes changes to the webhooks' rows, even in a ledger that has halted.
pub(super) async fn commit(ledger: &Ledger, guarded: Guarded) -> Result<(), RequestError> {
    if ledger.replica.progress().pause == Some(Pause::Halted) {
        // Such a ledger makes no commit, and none follows it.
        return ledger.replica.with(move |_, forest| guarded.changes.write(forest)).await;
    }
    let is_stored = ledger.intake.write(guarded).await?;
    if is_stored { Ok(()) } else { Err(Cause::Unavailable.with("the webhooks' cursors have changed meanwhile")) }
}
