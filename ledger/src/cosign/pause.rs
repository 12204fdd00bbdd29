//! Keeping an old copy of the ledger from signing a second history.
//!
//! A ledger cannot tell from its own disk that it has forgotten something. So it appends and signs nothing new until its
//! witnesses have had their say, and stops for good if one shows it a checkpoint of its own that it does not have.

use std::{sync::Arc, time::Duration};

use counterfoil_forest::{Error, Forest};
use counterfoil_service::RESTORED;
use counterfoil_tlog::SignedCheckpoint;

use super::standing::Standing;
use crate::{Ledger, bucket::Link, directory::HALTED, progress::Pause};

/// How long an ordinary start waits for slow witnesses.
const PATIENCE: Duration = Duration::from_secs(2);

impl Ledger {
    /// Keeps the writer from doing anything until [`Self::hear_witnesses`].
    pub(crate) fn pause_for_start(&self) {
        let marked = [(HALTED, Pause::Halted), (RESTORED, Pause::Restored)]
            .into_iter()
            .find(|(file, _)| self.directory.join(file).exists());
        self.progress.send_modify(|progress| progress.pause = Some(marked.map_or(Pause::Starting, |(_, pause)| pause)));
    }

    /// Lifts the pause when it is safe to, and waits a moment for that.
    pub(super) async fn hear_witnesses(self: &Arc<Self>) {
        let (ledger, mut standings) = (self.clone(), self.quorum.standings.subscribe());
        let is_restored = self.progress().pause == Some(Pause::Restored);
        let lifting = tokio::spawn(async move {
            if is_restored {
                // Not just a quorum: one that is ahead and comes back later would halt a ledger that had gone on.
                let witnesses = ledger.quorum.policy.witnesses();
                let all_agree = |all: &Vec<Standing>| {
                    all.iter().zip(witnesses).all(|(one, listed)| one.has_agreed() || listed.url.is_none())
                };
                drop(standings.wait_for(all_agree).await);
                drop(
                    ledger
                        .directory
                        .remove(RESTORED)
                        .inspect_err(|error| tracing::warn!("cannot remove `{RESTORED}`: {error}")),
                );
            } else {
                drop(
                    tokio::time::timeout(PATIENCE, standings.wait_for(|all| all.iter().all(|one| one.was_tried))).await,
                );
            }
            ledger
                .progress
                .send_modify(|progress| progress.pause = progress.pause.filter(|pause| *pause == Pause::Halted));
        });
        if is_restored {
            drop(tokio::time::timeout(PATIENCE, lifting).await)
        } else {
            drop(lifting.await)
        }
        if let Some(pause) = self.progress().pause {
            tracing::error!("{}", pause.advice());
        }
    }

    /// Halts if `note`, from a witness, is a checkpoint that this ledger signed and does not have. Anything less could
    /// be made up, and would let one witness stop the ledger.
    pub(super) fn halt_if_forgotten(&self, forest: &Forest, note: &str) -> Result<bool, Error> {
        let Ok(signed) = note.parse::<SignedCheckpoint>() else { return Ok(false) };
        let (claim, link) = (signed.claim(), Link::load(forest)?);
        let is_own = claim.origin == self.origin
            && self.keys.iter().any(|key| matches!(key.verifier().check(signed.note()), Ok(Some(_))));
        if !is_own || (claim.size <= forest.last_mark()?.size && forest.log().root(claim.size)? == claim.root) {
            return Ok(false);
        }
        // What a witness has seen was in the bucket before that. So this one is merely behind, if the bucket has more.
        if let (Some(bucket), Some(link)) = (&self.bucket, link)
            && bucket.has_commit(link.number + 1)?
        {
            return Err(Error::Remote("a witness has a checkpoint of the ledger that has taken over".into()));
        }
        self.progress.send_modify(|progress| progress.pause = Some(Pause::Halted));
        self.directory.write(HALTED, note)?;
        Ok(true)
    }
}
