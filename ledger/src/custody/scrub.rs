//! Seeing erasures through to the disk and the bucket.

use std::{mem::take, time::Duration};

use futures_util::future::join_all;

use super::Custody;
use crate::{
    Cause, RequestError,
    storage::{Revived, lock, packs::stage_dropping},
};

const LOOK_AGAIN: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const REFUSED: &str = "the erasure is recorded, but the bucket refuses to replace the content, as it does under a hold; \
    the ledger's log names the object, and it finishes the erasure once the bucket allows that";

impl Custody {
    /// Finishes the erasures that nobody waits for: those of expiry and lapse, those cut short, and on a standby all. One task
    /// `reaches_bucket` and another does not, so that a bucket that is away holds up nothing on the disk.
    pub async fn keep_scrubbing(self, reaches_bucket: bool) {
        let (mut scrubbed, scheduler) = (0, &self.replica.scheduler);
        loop {
            if !reaches_bucket {
                self.remove_revived().await;
            }
            // A standby's scan passes over the deleted rows of earlier erasures, so it is made only after a new one.
            let erasures = self.replica.storage.erasures();
            if erasures > scrubbed {
                // A failure has been logged, and leaves its rows.
                match self.scrub(reaches_bucket).await {
                    Ok(()) => scrubbed = erasures,
                    Err(_) => scheduler.sleep(AFTER_FAILURE).await,
                }
            }
            scheduler.sleep(5 * LOOK_AGAIN).await;
        }
    }

    /// Has all that the patrol has found to be [revived](Revived) removed again. What fails is found by its next round.
    async fn remove_revived(&self) {
        if self.replica.progress().trouble().is_some() {
            return;
        }
        let found = take(&mut *lock(&self.replica.storage.revived));
        let remove = |revived: Revived| {
            self.intake.run(0, move |transaction| {
                match &revived {
                    Revived::Goal { tree_id, pack } => stage_dropping(&mut transaction.writer.rows, *pack, *tree_id),
                    Revived::Content { goal, by, erased } => {
                        transaction.size(*goal)?;
                        transaction.schedule_erasure(transaction.erasing(*goal, erased)?, *by);
                    }
                }
                Ok(())
            })
        };
        if join_all(found.into_iter().map(remove)).await.iter().any(Result::is_ok) {
            tracing::warn!("a file has what was erased or retired, as one from a backup may; that is removed again");
        }
    }

    /// Returns once all erased content is gone from the disk and, if it `reaches_bucket`, from there.
    pub(super) async fn scrub(&self, reaches_bucket: bool) -> Result<(), RequestError> {
        let on_disk = loop {
            match self.replica.with(|replica, forest| replica.storage.scrub_disk(forest)).await {
                Ok(false) => self.replica.scheduler.sleep(LOOK_AGAIN).await,
                done => break done,
            }
        };
        let in_bucket = match reaches_bucket {
            true => self.replica.with(|replica, forest| replica.storage.scrub_bucket(forest)).await,
            false => Ok(true),
        };
        if on_disk.and(in_bucket)? { Ok(()) } else { Err(Cause::NotAllowedNow.with(REFUSED)) }
    }
}
