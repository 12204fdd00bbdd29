//! Taking nothing on the operator's word: checking each record against what was sent, signing for it, and keeping the ledger's
//! signed acknowledgements.

mod acks;
pub mod check;
mod guard;
pub mod promises;
pub mod signer;
mod signing;
mod wire;

use std::sync::Arc;

pub use acks::Acks;
use counterfoil_tlog::SignerKey;
use guard::SafeguardsInUse;

use crate::{Ledger, Trouble};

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

impl Ledger {
    /// The same connection, on which all that is appended or asked has these `safeguards`. `tell` hears of what they find.
    /// It needs a Tokio runtime. Call [`Self::finish`] before the program ends, or close the [`Client`](crate::Client).
    #[must_use]
    pub fn with_safeguards(&self, safeguards: Safeguards, tell: impl Fn(Trouble) + Send + Sync + 'static) -> Self {
        self.guarded_by(SafeguardsInUse::start(self, safeguards, Arc::new(tell)))
    }
}
