//! What a connection to a ledger asks of its safeguards.

use std::{fmt::Debug, time::Duration};

use counterfoil_proto::{
    event::Event,
    ledger::{AppendResponse, AuthorizeResponse},
};
use futures_util::future::BoxFuture;

use crate::Error;

/// A connection shows its guard each of the ledger's responses, before the caller sees it.
pub(crate) trait Guard: Debug + Send + Sync {
    /// Whether the ledger is to sign its responses.
    fn wants_signed_acks(&self) -> bool;

    /// Takes the `response` to a batch of `events`.
    fn appended(&self, events: &[Event], response: &AppendResponse);

    /// Takes the `response` to a `request` that was sent again with `Append`, since no answer of `Authorize` will bring its record.
    fn recovered(&self, request: &Event, response: &AppendResponse);

    /// Takes the `response` to a `request`. After an error the work must not go ahead.
    fn decided(&self, request: &Event, response: &AuthorizeResponse) -> Result<(), Error>;

    /// Completes its work in the background. It gives up once nothing has moved for `patience`.
    fn finish(&self, patience: Duration) -> BoxFuture<'_, Result<(), FinishError>>;
}

/// Why [`Ledger::finish`](crate::Ledger::finish) cannot vouch for all that was sent. Each cause has been told as a [`Trouble`](crate::Trouble).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FinishError {
    /// A record was not what was sent, an acknowledgement was bad, or a promise was broken.
    #[error("the ledger has not recorded all as it was sent")]
    Wrong,
    /// A record could not be checked, or time ran out before all was signed and witnessed.
    #[error("not all has been checked, signed and witnessed")]
    Incomplete,
}
