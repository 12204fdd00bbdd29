//! Getting checkpoints cosigned. Each witness is followed apart, so none can hold up another, or a write.

mod follow;
mod http;
mod pace;
mod pause;
pub mod remote;
mod requests;
mod standing;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use counterfoil_tlog::{Acknowledgement, Policy, PolicyWitness};
use futures_util::{FutureExt, future::join_all};
pub(crate) use http::connect;
pub use pace::Pace;
use remote::Remote;
use standing::Standing;
use tokio::sync::watch;

use crate::{Cause, Intake, RequestError, core::Replica};

/// An event is witnessed within twice the pace, which leaves half of an acknowledgement's time to spare.
const SLOWEST_PROMISED_PACE: Duration = Duration::from_secs(Acknowledgement::DELAY / 4);

/// The witnesses of the ledger's policy.
pub(crate) struct Witnesses {
    replica: Arc<Replica>,
    /// The way to each that has one, in the policy's order.
    remotes: Vec<Option<Arc<dyn Remote>>>,
    /// The least time between two requests to each, in the same order.
    paces: Vec<Duration>,
    standings: watch::Sender<Vec<Standing>>,
    /// The size that every witness must cosign before it goes further. Witnesses work at different speeds and skip
    /// checkpoints, so without one they might never sign the same. It moves on when it has its quorum.
    quorum_target: AtomicU64,
}

impl Witnesses {
    pub fn new(replica: Arc<Replica>, remotes: Vec<Option<Arc<dyn Remote>>>, paces: &[Pace]) -> Result<Self> {
        let (policy, signer) = (&replica.checkpoints.policy, &replica.checkpoints.signer);
        ensure!(
            policy.is_met(|witness| remotes[witness].is_some()),
            "the policy's quorum cannot be met by the witnesses that have a URL; write `witness NAME VKEY URL`"
        );
        if !policy.logs().iter().any(|log| signer.verifiers().any(|key| *key == log.key)) {
            tracing::warn!("the policy lacks this ledger's key, so it will not verify this ledger's proofs");
        }
        if replica.checkpoints.needs_nobody() {
            tracing::warn!("the policy says `quorum none`, so events count as witnessed with no witness");
        }
        for line in policy.unknown_keys() {
            tracing::warn!(
                line,
                "a key of the policy has a signature type that this version does not know, and is left out"
            );
        }
        let paces = pace::intervals(policy, paces)?;
        let standings = watch::Sender::new(Standing::all(policy, &paces));
        Ok(Self { replica, remotes, paces, standings, quorum_target: AtomicU64::new(0) })
    }

    /// Refuses to sign an acknowledgement if the quorum needs a witness that checks goals, and whose pace would break the promise.
    pub fn check_may_promise(&self) -> Result<(), RequestError> {
        let is_prompt =
            |at: usize| !self.policy().witnesses()[at].checks_goals() || self.paces[at] <= SLOWEST_PROMISED_PACE;
        if self.policy().is_met(is_prompt) {
            return Ok(());
        }
        Err(Cause::NotAllowedNow.with(format!(
            "signed_ack: the ledger cannot promise events to its witnesses in time, since its quorum needs one that checks goals and \
             has a --witness-pace of more than {SLOWEST_PROMISED_PACE:?}"
        )))
    }

    fn policy(&self) -> &Policy {
        &self.replica.checkpoints.policy
    }

    /// Those that can be reached, each with its place in the policy.
    pub fn reachable(&self) -> impl Iterator<Item = (usize, &PolicyWitness, &dyn Remote)> {
        let all = self.policy().witnesses().iter().zip(&self.remotes).enumerate();
        all.filter_map(|(position, (witness, remote))| Some((position, witness, remote.as_deref()?)))
    }

    /// Keeps the witnesses up to date whenever this ledger leads. Runs until the ledger stops.
    pub async fn run(self: Arc<Self>, intake: Intake) {
        loop {
            self.replica.until(|progress| !progress.is_standby).await;
            let step_backs = self.replica.progress().step_backs;
            self.standings.send_replace(Standing::all(self.policy(), &self.paces));
            let mut tasks = vec![self.keep_pause(step_backs).boxed()];
            for (position, witness, remote) in self.reachable() {
                if self.sharing_requests(position).next() == Some(position) {
                    tasks.push(follow::follow(&self, &intake, position, remote).boxed());
                }
                tasks.extend(witness.checks_goals().then(|| self.listen_for_alarms(position, remote).boxed()));
            }
            tokio::select! {
                biased;
                () = self.replica.until(|progress| progress.is_standby || progress.step_backs != step_backs) => (),
                _ = join_all(tasks) => return,
            }
        }
    }

    /// The places in the policy of all the keys for which the witness at `position` answers at once, its own among them.
    fn sharing_requests(&self, position: usize) -> impl Iterator<Item = usize> {
        let all = self.policy().witnesses();
        (0..all.len()).filter(move |other| pace::share_requests(&all[position], &all[*other]))
    }

    /// The quorum target, and the size of the latest checkpoint.
    fn targets(&self) -> (u64, u64) {
        // While this is borrowed nothing is published, so no witness is on its way to a size above a new target.
        let progress = self.replica.progress.borrow();
        let move_on = |target| (target <= progress.witnessed.size).then_some(progress.published.size);
        let target = self.quorum_target.fetch_update(Ordering::SeqCst, Ordering::SeqCst, move_on);
        (target.map_or_else(|kept| kept, |_| progress.published.size), progress.published.size)
    }
}
