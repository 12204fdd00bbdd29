//! Getting checkpoints cosigned. Each witness has a task of its own, so none can hold up another, or a write.

mod follow;
mod hold;
mod quorum;
mod remote;
mod standing;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub(crate) use hold::Hold;
pub(crate) use quorum::Quorum;
use remote::Remote;
pub(crate) use remote::goal_checkpoint;

use crate::Ledger;

/// Starts a task for each witness of the policy that has a URL, and lifts the hold once they have been heard.
pub(crate) async fn start(ledger: &Arc<Ledger>) -> Result<()> {
    let policy = &ledger.quorum.policy;
    ensure!(
        policy.is_met(|witness| policy.witnesses()[witness].url.is_some()),
        "the policy's quorum cannot be met by the witnesses that have a URL; write `witness NAME VKEY URL`"
    );
    if !policy.logs().iter().any(|log| ledger.keys.iter().any(|key| *key.verifier() == log.key)) {
        tracing::warn!("the policy lacks this ledger's key, so it will not verify this ledger's proofs");
    }
    if ledger.quorum.needs_nobody() {
        tracing::warn!("the policy says `quorum none`, so events count as witnessed with no witness");
    }
    for (position, witness) in policy.witnesses().iter().enumerate() {
        if let Some(url) = &witness.url {
            let remote = Remote::new(witness, url, &ledger.witness_tls)
                .with_context(|| format!("the URL of witness {}", witness.name))?;
            if witness.checks_goals() {
                tokio::spawn(standing::listen_for_alarms(ledger.clone(), position, remote.clone()));
            }
            tokio::spawn(follow::follow(ledger.clone(), position, remote));
        }
    }
    ledger.hear_witnesses().await;
    Ok(())
}
