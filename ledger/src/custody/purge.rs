//! Asking for a purge, and waiting for it. In a purge, all events so far are packed and freed at once, and the table files and the
//! snapshots are made anew, so that nothing stays of what has been deleted.

use std::time::Duration;

use super::Custody;
use crate::{Cause, RequestError, storage::directory::COMPACT};

const LOOK: Duration = Duration::from_millis(100);
/// How often the directory is looked at for a request.
const LOOK_FOR_REQUEST: Duration = Duration::from_millis(500);
/// What a request of `compact` is overwritten with when it is taken up, and what comes before the reason if it fails.
const COMPACT_BEGUN: &str = "The ledger is compacting.";
pub(crate) const COMPACT_FAILED: &str = "It has failed: ";
const COMPACT_ELSEWHERE: &str = "this ledger is a standby; run this on the directory of the one that leads";

impl Custody {
    /// Has all that is committed purged, in the background. Returns the last commit of that.
    pub(super) async fn begin_purge(&self) -> Result<u64, RequestError> {
        let committed = self.replica.progress().committed;
        self.change_marks(|marks, _| marks.purge = marks.purge.max(committed)).await.map(|()| committed)
    }

    /// Returns once all that is committed has been purged from this disk and the bucket. After a failure the purge still goes on.
    pub(super) async fn purge(&self) -> Result<(), RequestError> {
        let (mut failures, committed) = (self.packing_failure.subscribe(), self.begin_purge().await?);
        while self.marks().await?.purged < committed {
            if let Some(trouble) = self.replica.progress().trouble() {
                return Err(Cause::Unavailable.with(trouble));
            }
            if self.replica.scheduler.timeout(LOOK, failures.changed()).await.is_some() {
                failures.borrow().clone().map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    /// Scrubs the disk and the bucket. A damaged pack keeps its rows, and holds up no purge of other goals.
    pub(super) async fn scrub_undamaged(&self) -> Result<(), RequestError> {
        self.scrub(true).await.or_else(|why| if why.cause == Cause::Damaged { Ok(()) } else { Err(why) })
    }

    /// Answers the requests that `compact` leaves in the directory. Runs until the ledger stops.
    pub(crate) async fn keep_answering_compact(self) {
        let (replica, directory) = (&self.replica, &self.replica.storage.directory);
        loop {
            replica.scheduler.sleep(LOOK_FOR_REQUEST).await;
            if !directory.has(COMPACT) {
                continue;
            }
            let answer = async |text: Option<String>| {
                let write = replica.with(move |replica, _| match (&replica.storage.directory, text) {
                    (directory, Some(text)) => Ok(directory.write(COMPACT, &text)?),
                    (directory, None) => Ok(directory.remove(COMPACT)?),
                });
                // A failure has been logged.
                drop(write.await);
            };
            let progress = replica.progress();
            if progress.is_ready_standby() {
                let is_new =
                    replica.with(|it, _| Ok(it.storage.machine.disk.read(&it.storage.directory.join(COMPACT))?));
                if is_new.await.is_ok_and(|request| request.is_some_and(|text| text.is_empty())) {
                    answer(Some(format!("{COMPACT_FAILED}{COMPACT_ELSEWHERE}"))).await;
                }
            } else if progress.trouble().is_none() {
                answer(Some(COMPACT_BEGUN.into())).await;
                answer(self.purge().await.err().map(|why| format!("{COMPACT_FAILED}{why}. The ledger goes on trying")))
                    .await;
            }
        }
    }
}
