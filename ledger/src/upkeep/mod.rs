//! What is done beside the sequencer, for as long as the ledger runs.

mod bucket;
mod patrol;

use std::{sync::Arc, time::Duration};

use counterfoil_forest::Error;
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use crate::{Task, Tuning, core::Replica};

const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// How often a ledger looks whether the leader has freed anything.
const BETWEEN_FREEINGS: Duration = Duration::from_secs(1);
/// How often the time is stored.
const BETWEEN_TIMES: Duration = Duration::from_secs(60);

pub(crate) fn tasks(replica: &Arc<Replica>, tuning: Tuning, stopping: &CancellationToken) -> Vec<Task> {
    let mut patrol = patrol::Patrol::new(tuning.check_rate);
    let patrol = repeat(replica, "stored data cannot be checked", AFTER_FAILURE, move |replica| patrol.step(replica));
    let time = repeat(replica, "the time cannot be stored", BETWEEN_TIMES, |replica| {
        replica.save_time().map(|()| Some(BETWEEN_TIMES))
    });
    let freeing =
        repeat(replica, "room on the disk cannot be given back", AFTER_FAILURE, |Replica { storage, .. }| {
            storage.store.with(|forest| storage.free_disk(forest)).map(|_| Some(BETWEEN_FREEINGS))
        });
    bucket::tasks(replica, stopping).into_iter().chain([patrol, time, freeing]).collect()
}

/// Does `work` again and again, after the pause that it asks for, or after `retry` if it fails. It ends when it asks for none.
fn repeat(
    replica: &Arc<Replica>,
    failure: &'static str,
    retry: Duration,
    work: impl FnMut(&Replica) -> Result<Option<Duration>, Error> + Send + 'static,
) -> Task {
    let (scheduler, mut state) = (replica.scheduler.clone(), (replica.clone(), work));
    async move {
        loop {
            let turn = scheduler.blocking(move || {
                let (replica, work) = &mut state;
                let pause = work(replica).unwrap_or_else(|error| {
                    tracing::warn!(%error, "{failure}");
                    replica.storage.damage.suspect(None, &error);
                    Some(retry)
                });
                Ok((pause, state))
            });
            let Ok((Some(pause), kept)) = turn.await else { return };
            state = kept;
            scheduler.sleep(pause).await;
        }
    }
    .boxed()
}
