//! What is known of each witness, for the operator.

use counterfoil_proto::ledger::{ListWitnessesResponse, Witness};
use counterfoil_tlog::PolicyWitness;

use crate::Ledger;

pub(super) struct Standing {
    pub shown: Witness,
    /// Whether a first attempt to reach it has ended, one way or the other.
    pub was_tried: bool,
}

impl Standing {
    pub fn new(witness: &PolicyWitness) -> Self {
        let problem = if witness.url.is_none() { "the policy gives no URL for it" } else { "it has not answered yet" };
        let shown = Witness {
            name: witness.name.clone(),
            key: witness.key.to_string(),
            problem: problem.into(),
            ..Witness::default()
        };
        Self { shown, was_tried: witness.url.is_none() }
    }

    /// Whether it has cosigned since the start, and so has seen nothing that the ledger lacks.
    pub fn has_agreed(&self) -> bool {
        self.shown.cosigned_time.is_some()
    }
}

impl Ledger {
    pub(crate) fn list_witnesses(&self) -> ListWitnessesResponse {
        let published = self.progress().published.size;
        let show =
            |Standing { shown, .. }: &Standing| Witness { lag: published.saturating_sub(shown.size), ..shown.clone() };
        ListWitnessesResponse { witnesses: self.quorum.standings.borrow().iter().map(show).collect() }
    }
}
