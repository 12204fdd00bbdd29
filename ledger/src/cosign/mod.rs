//! Getting checkpoints cosigned. Each witness has a task of its own, so none can hold up another, or a write.

mod follow;
mod quorum;
mod remote;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub(crate) use quorum::Quorum;
use remote::Remote;
pub(crate) use remote::goal_checkpoint;

use crate::Ledger;

/// Starts a task for each witness of the policy that has a URL.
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
    for witness in policy.witnesses() {
        if let Some(url) = &witness.url {
            let remote = Remote::new(witness, url).with_context(|| format!("the URL of witness {}", witness.name))?;
            tokio::spawn(follow::follow(ledger.clone(), witness.clone(), remote));
        }
    }
    Ok(())
}
