//! What is done for the bucket: the heartbeat, snapshots, emptying stray blobs, and fetching older content.

use std::{sync::Arc, time::Duration};

use counterfoil_forest::Error;
use tokio_util::sync::CancellationToken;

use super::{AFTER_FAILURE, repeat};
use crate::{
    Task,
    core::{Fault, Replica},
    storage::{
        bucket::{BEAT, Bucket, Link, last_term},
        packs::Marks,
    },
};

/// A leader whose sequencer has been stuck so long stops its heartbeat, so that another takes over.
const STUCK: Duration = Duration::from_secs(30);
/// A part of a snapshot can arrive late, with a goal that has been retired since. So after a purge, and after taking the lead, the
/// leader prunes again, after pauses that double from the first to the second.
const PRUNING: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(3600)];

/// When the leader next prunes.
struct Pruning {
    purged: u64,
    /// By the monotonic clock.
    last: Duration,
    pause: Duration,
}

/// [`repeat`], once a second, for work that ends at once if there is no bucket.
fn each_beat(
    replica: &Arc<Replica>,
    failure: &'static str,
    retry: Duration,
    mut work: impl FnMut(&Replica, &Bucket) -> Result<(), Error> + Send + 'static,
) -> Task {
    repeat(replica, failure, retry, move |replica| {
        replica.storage.bucket.as_ref().map(|bucket| work(replica, bucket).map(|()| BEAT)).transpose()
    })
}

pub(super) fn tasks(replica: &Arc<Replica>, stopping: &CancellationToken) -> [Task; 5] {
    let (beat_stops, snapshot_stops, mut last, mut swept) = (stopping.clone(), stopping.clone(), None, None);
    let mut pruning = None;
    [
        each_beat(replica, "the heartbeat cannot be written", BEAT, move |replica, bucket| {
            if beat_stops.is_cancelled() { Ok(()) } else { beat(replica, bucket) }
        }),
        each_beat(replica, "no snapshot could be stored", AFTER_FAILURE, move |replica, bucket| {
            snapshot(replica, bucket, &mut last, &snapshot_stops)
        }),
        each_beat(replica, "old snapshots cannot be deleted", AFTER_FAILURE, move |replica, bucket| {
            prune(replica, bucket, &mut pruning)
        }),
        each_beat(replica, "what a former leader left cannot be emptied", AFTER_FAILURE, move |replica, bucket| {
            replica.storage.store.with(|forest| {
                let term = Some(last_term(forest)?);
                if term != swept && replica.progress().fault.is_none() {
                    bucket.sweep(forest)?;
                    swept = term;
                }
                Ok(())
            })
        }),
        repeat(replica, "older content cannot be fetched", AFTER_FAILURE, fetch_older),
    ]
}

fn beat(replica: &Replica, bucket: &Bucket) -> Result<(), Error> {
    if !replica.progress().is_leading() {
        return Ok(());
    }
    // Another is about to take over, and the sequencer may be in no state to tell the clients.
    let give_up = |fault| replica.progress.send_modify(|progress| _ = progress.fault.get_or_insert(fault));
    if bucket.since_confirmed() > STUCK {
        tracing::error!("the sequencer has been stuck for {STUCK:?}, so this ledger leaves the lead to another");
        give_up(Fault::Disk);
        return Ok(());
    }
    let beaten = bucket.beat(replica.storage.store.with(Link::require)?.number);
    beaten.inspect_err(|error| give_up(if matches!(error, Error::Signing) { Fault::Hsm } else { Fault::Bucket }))
}

/// Stores a snapshot if one is due after that at the commit `last`.
fn snapshot(
    replica: &Replica,
    bucket: &Bucket,
    last: &mut Option<u64>,
    stopping: &CancellationToken,
) -> Result<(), Error> {
    if !replica.progress().is_leading() {
        *last = None;
        return Ok(());
    }
    let (storage, now) = (&replica.storage, replica.storage.store.with(Link::require)?.number);
    let is_due = |last: Option<u64>| last.is_none_or(|last| now >= last + bucket.snapshot_commits);
    // Packing stores snapshots too.
    *last = if is_due(*last) { bucket.last_snapshot()? } else { *last };
    if is_due(*last) {
        let goes_on = || !stopping.is_cancelled() && !replica.progress().is_standby;
        let commit = *last.insert(storage.snapshot(bucket, &goes_on)?);
        tracing::info!(commit, "a snapshot is in the bucket");
    }
    Ok(())
}

fn prune(replica: &Replica, bucket: &Bucket, pruning: &mut Option<Pruning>) -> Result<(), Error> {
    let purged = if replica.progress().is_leading() { replica.storage.store.with(Marks::load)?.purged } else { 0 };
    let now = replica.clock.monotonic();
    if purged == 0 {
        *pruning = None;
        return Ok(());
    }
    pruning.take_if(|it| it.purged != purged);
    let due = pruning.get_or_insert(Pruning { purged, last: now, pause: PRUNING[0] });
    if now >= due.last + due.pause {
        bucket.last_snapshot()?.into_iter().try_for_each(|commit| bucket.prune(commit))?;
        (due.last, due.pause) = (now, PRUNING[1].min(2 * due.pause));
    }
    Ok(())
}

fn fetch_older(Replica { storage, .. }: &Replica) -> Result<Option<Duration>, Error> {
    if storage.bucket.is_none() {
        return Ok(None);
    }
    storage.store.with(|forest| {
        // A ledger that falls far behind starts again with none.
        if storage.has_all_content(forest)? {
            return Ok(Some(BEAT));
        }
        if !storage.fetch_older(forest)? {
            tracing::info!("all content has been fetched from the bucket");
        }
        // The pause lets an erasure in.
        Ok(Some(Duration::from_millis(1)))
    })
}
