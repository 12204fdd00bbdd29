//! Taking nothing on the operator's word: checking each record against what was sent, signing for it, and keeping the ledger's
//! signed acknowledgements.

mod acks;
pub mod check;
mod guard;
pub mod promises;
pub mod signer;
mod signing;
mod wire;

pub use acks::Acks;
use counterfoil_tlog::SignerKey;
pub(crate) use guard::Guard;

/// What a producer does so that it need not trust the ledger's operator. With either, it checks each record against what it sent.
#[derive(Default)]
pub struct Safeguards {
    key: Option<SignerKey>,
    acks: Option<Acks>,
}

impl Safeguards {
    /// Signs for each record with `key`, which `counterfoil keygen` makes. That adds a `signed` event to a goal at most once a second.
    #[must_use]
    pub fn signing_with(self, key: SignerKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Has the ledger sign each response, keeps that in `acks`, and checks that the witnesses get what it promises.
    #[must_use]
    pub fn keeping(self, acks: Acks) -> Self {
        Self { acks: Some(acks), ..self }
    }
}

/// Why [`Ledger::finish`](crate::Ledger::finish) cannot vouch for all that was sent. Each cause has been told as a [`Trouble`](crate::Trouble).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsettled {
    /// A record was not what was sent, an acknowledgement was bad, or a promise was broken.
    #[error("the ledger has not recorded all as it was sent")]
    Wrong,
    /// A record could not be checked, or time ran out before all was signed and witnessed.
    #[error("not all has been checked, signed and witnessed")]
    Incomplete,
}
