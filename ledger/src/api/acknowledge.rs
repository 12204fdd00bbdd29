//! What a response brings on request: copies of the records, the ledger's signature, and proofs.

use std::{collections::HashMap, sync::Arc};

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::ledger::{Ack, AppendResponse, AuthorizeResponse, RecordCopy, Stored, ack};
use counterfoil_tlog::{Acknowledgement, GoalKey, Hash, Promise, SignedCheckpoint};

use crate::{Arrivals, RequestError, core::Replica};

/// What a request to append asks for, beside its acknowledgements.
#[derive(Clone, Copy)]
pub(super) struct Wishes {
    pub signed_ack: bool,
    pub with_records: bool,
    pub with_proofs: bool,
}

/// What is kept of a batch for its response, since the sequencer takes the batch itself. Each list is empty if it is not needed.
pub(super) struct Extras {
    wishes: Wishes,
    goals: Vec<Option<GoalKey>>,
    copies: Vec<Option<RecordCopy>>,
}

fn stored(ack: &mut Ack) -> Option<&mut Stored> {
    if let Some(ack::Result::Stored(stored)) = &mut ack.result { Some(stored) } else { None }
}

impl Extras {
    pub fn of(batch: &mut Arrivals, wishes: Wishes) -> Self {
        let goals = if wishes.signed_ack || wishes.with_proofs { batch.each_goal() } else { Vec::new() };
        Self { wishes, goals, copies: if wishes.with_records { batch.copies() } else { Vec::new() } }
    }

    /// The response with these `acks`. If it is to have proofs, their events must have been witnessed.
    pub async fn respond(self, replica: &Arc<Replica>, mut acks: Vec<Ack>) -> Result<AppendResponse, RequestError> {
        for (stored, own) in acks.iter_mut().map(stored).zip(self.copies).filter_map(|(a, b)| a.zip(b)) {
            // A resend has come back with the record that was stored first.
            match &mut stored.copy {
                Some(first) => first.redacted = own.redacted,
                none => *none = Some(own),
            }
        }
        let promise = |(stored, goal): (Option<&mut Stored>, Option<GoalKey>)| {
            let Stored { index, leaf_hash, .. } = stored?;
            Some(Promise { goal: goal?, index: *index, leaf: Hash::try_from(&leaf_hash[..]).ok()? })
        };
        let promises: Arc<[Promise]> = acks.iter_mut().map(stored).zip(self.goals).filter_map(promise).collect();
        if self.wishes.with_proofs {
            let promises = promises.clone();
            let proofs = replica.with(move |replica, forest| prove(replica, forest, &promises)).await?;
            acks.iter_mut().filter_map(stored).zip(proofs).for_each(|(stored, proof)| stored.proof = proof);
        }
        let is_signed = self.wishes.signed_ack && !promises.is_empty();
        Ok(AppendResponse { acks, signed_ack: if is_signed { sign(replica, promises).await? } else { String::new() } })
    }
}

/// Signs for the request and the decision of which `response` has copies.
pub(super) async fn sign_decision(
    replica: &Arc<Replica>,
    goal: GoalKey,
    response: &AuthorizeResponse,
) -> Result<String, RequestError> {
    let copies = [(response.request_index, &response.request), (response.index, &response.decision)];
    let promise = |(index, copy): (u32, &Option<RecordCopy>)| {
        Some(Promise { goal, index, leaf: Hash::leaf(&copy.as_ref()?.record) })
    };
    sign(replica, copies.into_iter().filter_map(promise).collect()).await
}

/// An HSM may take seconds, so this leaves the network's threads.
async fn sign(replica: &Arc<Replica>, promises: Arc<[Promise]>) -> Result<String, RequestError> {
    let signing = replica.clone();
    let sign = move || {
        let checkpoints = &signing.checkpoints;
        let text = Acknowledgement::new(&checkpoints.origin, signing.clock.seconds(), &promises).to_string();
        Ok(checkpoints.signer.sign(text)?.to_string())
    };
    replica.scheduler.blocking(sign).await
}

/// The proof of each event. Those of one batch lie under few checkpoints, each of which is signed and checked once.
fn prove(replica: &Replica, forest: &Forest, promises: &[Promise]) -> Result<Vec<String>, Error> {
    let (witnessed, mut checkpoints) = (replica.progress().witnessed, HashMap::new());
    let mut prove = |Promise { goal, index, .. }: &Promise| {
        let goal = forest.goal(*goal)?.ok_or_else(|| Error::Damaged(format!("goal {goal} has no tree")))?;
        let covered = forest.covered_from(&goal, u64::from(*index))?;
        let size = forest.tree_head_at_or_after(covered)?.map_or(covered, |tree_head| tree_head.size);
        let checkpoint = match checkpoints.get(&size) {
            Some(known) => SignedCheckpoint::clone(known),
            None => replica.checkpoints.first_witnessed(forest, covered, witnessed)?,
        };
        checkpoints.insert(size, checkpoint.clone());
        Ok(forest.prove_event(&goal, u64::from(*index), checkpoint)?.to_string())
    };
    promises.iter().map(&mut prove).collect()
}
