//! Getting checkpoints cosigned. Each witness has a task of its own, so none can hold up another, or a write.

mod follow;
mod pause;
mod quorum;
mod remote;
mod standing;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub(crate) use quorum::Quorum;
use remote::Remote;
pub(crate) use remote::goal_checkpoint;
use tokio::task::JoinSet;

use crate::{Ledger, progress::Pause};

/// Keeps the witnesses of the policy up to date whenever this ledger leads. If it does now, they have been heard on return.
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
    let mut remotes = Vec::new();
    for (position, witness) in policy.witnesses().iter().enumerate() {
        let remote = witness.url.as_ref().map(|url| Remote::new(witness, url, &ledger.witness_tls)).transpose();
        let remote = remote.with_context(|| format!("the URL of witness {}", witness.name))?;
        remotes.extend(remote.map(|remote| (position, remote)));
    }
    let mut tasks = if ledger.progress().is_standby { None } else { Some(lead(ledger, &remotes).await) };
    let ledger = ledger.clone();
    tokio::spawn(async move {
        loop {
            if let Some(_running) = tasks.take() {
                ledger.until(|progress| progress.is_standby || progress.pause == Some(Pause::Starting)).await;
            }
            ledger.until(|progress| !progress.is_standby).await;
            ledger.quorum.reset();
            tasks = Some(lead(&ledger, &remotes).await);
        }
    });
    Ok(())
}

/// Starts the tasks for each witness, which end when they are dropped, and lifts the pause once the witnesses have been heard.
async fn lead(ledger: &Arc<Ledger>, remotes: &[(usize, Remote)]) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for (position, remote) in remotes.iter().cloned() {
        if ledger.quorum.policy.witnesses()[position].checks_goals() {
            tasks.spawn(standing::listen_for_alarms(ledger.clone(), position, remote.clone()));
        }
        tasks.spawn(follow::follow(ledger.clone(), position, remote));
    }
    ledger.hear_witnesses().await;
    tasks
}
