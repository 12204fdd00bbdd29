//! Keeping an old copy of the ledger from signing a second history.
//!
//! A ledger cannot tell from its own disk that all of it is an old copy. So it appends and signs nothing new until its witnesses
//! have had their say, and stops for good if one shows it a checkpoint of its own that it does not have.

use std::time::Duration;

use counterfoil_forest::{Error, Forest};
use counterfoil_service::RESTORED;
use counterfoil_tlog::SignedCheckpoint;

use super::{Witnesses, standing::Standing};
use crate::{
    RequestError,
    core::{Pause, Replica},
    storage::{bucket::Link, directory::HALTED},
};

/// How long an ordinary start waits for slow witnesses.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// What a witness has seen was in the bucket before that. So a ledger is merely behind, if the bucket has more than it has.
fn refuse_if_overtaken(replica: &Replica, link: Option<Link>) -> Result<(), Error> {
    match replica.storage.bucket.as_ref().zip(link) {
        Some((bucket, link)) if bucket.has_commit(link.number + 1)? => {
            Err(Error::Remote("a witness has a checkpoint of the ledger that has taken over".into()))
        }
        _ => Ok(()),
    }
}

impl Witnesses {
    /// Returns once the witnesses have been heard, or a moment has passed. It does not wait on a standby.
    pub async fn heard(&self) {
        self.replica
            .within(2 * PATIENCE, |progress| progress.is_standby || progress.pause != Some(Pause::Starting))
            .await;
        if self.replica.progress().pause == Some(Pause::Restored) {
            self.replica.within(PATIENCE, |progress| progress.pause != Some(Pause::Restored)).await;
        }
    }

    /// Lifts the pause of a start when that is safe. From then on it pauses the ledger for as long as its quorum needs a witness that
    /// says it is ahead. It does nothing once the ledger has stepped back more than `step_backs` times.
    pub(super) async fn keep_pause(&self, step_backs: u64) {
        let (replica, mut standings) = (&self.replica, self.standings.subscribe());
        match replica.progress().pause {
            Some(pause @ Pause::Halted) => tracing::error!("{}", pause.advice()),
            Some(pause @ Pause::Restored) => {
                tracing::warn!("{}", pause.advice());
                // Not just a quorum: one that is ahead and comes back later would halt a ledger that had gone on.
                let all_agree = |all: &Vec<Standing>| self.reachable().all(|(position, ..)| all[position].has_agreed());
                drop(standings.wait_for(all_agree).await);
            }
            _ => {
                let all_tried = standings.wait_for(|all| all.iter().all(|one| one.was_tried));
                replica.scheduler.timeout(PATIENCE, async { drop(all_tried.await) }).await;
            }
        }
        loop {
            let is_outrun = {
                let all = standings.borrow_and_update();
                !self.policy().is_met(|witness| self.remotes[witness].is_some() && !all[witness].is_ahead)
            };
            self.set_pause(is_outrun.then_some(Pause::Outrun), step_backs);
            drop(standings.changed().await);
        }
    }

    fn set_pause(&self, pause: Option<Pause>, step_backs: u64) {
        let is_changed = self.replica.progress.send_if_modified(|progress| {
            let is_changed =
                progress.step_backs == step_backs && ![pause, Some(Pause::Halted)].contains(&progress.pause);
            progress.pause = if is_changed { pause } else { progress.pause };
            is_changed
        });
        if is_changed {
            pause.into_iter().for_each(|pause| tracing::error!("{}", pause.advice()));
            // The mark keeps a restart from lifting the pause while those witnesses are down.
            let directory = &self.replica.storage.directory;
            let marked = match pause {
                Some(_) if directory.has(RESTORED) => Ok(()),
                // An empty mark would have the API tokens suspended, on no more than a witness's word.
                Some(pause) => directory.write(RESTORED, pause.advice()),
                None if directory.has(RESTORED) => directory.remove(RESTORED),
                None => Ok(()),
            };
            drop(marked.inspect_err(|error| tracing::warn!("cannot change the file `{RESTORED}`: {error}")));
        }
    }

    /// Whether this ledger has no checkpoint of `size`, and no other that has taken over could have.
    pub(super) async fn lacks_checkpoint(&self, size: u64) -> Result<bool, RequestError> {
        let lacks = move |replica: &Replica, forest: &Forest| {
            let link = Link::load(forest)?;
            if forest.tree_head_at_or_before(size)?.size == size {
                return Ok(false);
            }
            refuse_if_overtaken(replica, link).map(|()| true)
        };
        self.replica.with(lacks).await
    }

    /// Halts if `note`, from a witness, is a checkpoint that this ledger signed and does not have. Anything less could
    /// be made up, and would let one witness stop the ledger for good.
    pub(super) async fn halt_if_forgotten(&self, note: String) -> Result<bool, RequestError> {
        let halt = move |replica: &Replica, forest: &Forest| {
            let Ok(signed) = note.parse::<SignedCheckpoint>() else { return Ok(false) };
            let (claim, link) = (signed.claim(), Link::load(forest)?);
            let is_own = claim.origin == replica.checkpoints.origin
                && replica.checkpoints.signer.verifiers().any(|key| matches!(key.check(signed.note()), Ok(Some(_))));
            if !is_own || (claim.size <= forest.last_tree_head()?.size && forest.log().root(claim.size)? == claim.root)
            {
                return Ok(false);
            }
            refuse_if_overtaken(replica, link)?;
            replica.progress.send_modify(|progress| progress.pause = Some(Pause::Halted));
            tracing::error!("{}", Pause::Halted.advice());
            replica.storage.directory.write(HALTED, &note)?;
            Ok(true)
        };
        self.replica.with(halt).await
    }
}
