//! The alerts that a webhook's cursor has passed although its address has not accepted them. Each has a row until it is accepted.

use bytes::Buf;
use counterfoil_forest::{Error, Forest};

use super::cursors::commit;
use crate::{
    Ledger, RequestError,
    core::Guarded,
    storage::disk::rows::{self, Changes, SETTINGS},
};

/// A row's key in [`SETTINGS`] is this, the webhook's name, a slash and the alert's number. No row has this key alone.
const PREFIX: &[u8] = b"webhooks/";

fn prefix(webhook: &str) -> Vec<u8> {
    [PREFIX, webhook.as_bytes(), b"/"].concat()
}

fn key(webhook: &str, number: u64) -> Vec<u8> {
    [&prefix(webhook)[..], &number.to_be_bytes()].concat()
}

/// The numbers of up to `limit` alerts that `webhook` has set aside, from the number `from` on.
pub(super) fn list(forest: &Forest, webhook: &str, from: u64, limit: usize) -> Result<Vec<u64>, Error> {
    let prefix = prefix(webhook);
    let found = rows::scan(forest, SETTINGS, &key(webhook, from), |key| key.starts_with(&prefix), limit)?;
    found.iter().map(|(key, _)| Ok((&key[prefix.len()..]).try_get_u64()?)).collect()
}

pub(super) async fn add(ledger: &Ledger, webhook: &str, number: u64) -> Result<(), RequestError> {
    let mut changes = Changes::default();
    changes.put(SETTINGS, &key(webhook, number)[..], []);
    commit(ledger, unconditional(changes)).await
}

pub(super) async fn remove(ledger: &Ledger, webhook: &str, number: u64) -> Result<(), RequestError> {
    let mut changes = Changes::default();
    changes.delete(SETTINGS, &key(webhook, number)[..]);
    commit(ledger, unconditional(changes)).await
}

fn unconditional(changes: Changes) -> Guarded {
    Guarded { changes, table: SETTINGS, key: PREFIX, row: None }
}
