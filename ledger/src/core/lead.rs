//! Standing by, taking the lead, and stepping back.
//!
//! A ledger takes the lead by creating the next commit, with no events in it. That begins its *term*. It also begins a new one
//! after any failure of its own, since a write that failed may still land: of the two commits, only one can have the number.

use std::time::Duration;

use counterfoil_forest::{Error, Forest};

use super::{Fault, Pause, Progress, Replica, progress::STANDBY};
use crate::{
    Cause, RequestError,
    storage::{
        Storage,
        bucket::{BEAT, Bucket, Heartbeat, Link},
        disk::rows::TERMS,
    },
};

/// A standby that is far behind tells its readers how far it has got so often, and can then be stopped.
const CATCHING_UP: Duration = Duration::from_secs(1);

/// Tries to begin a term after `last`, and says whether it has.
fn claim(storage: &Storage, bucket: &Bucket, forest: &Forest, last: Link) -> Result<bool, Error> {
    if !bucket.ends_at(last)? {
        return Ok(false);
    }
    let (mut batch, mut content) = (forest.batch(), storage.appender(forest)?);
    // That of a commit that was given up.
    content.cut()?;
    let address = content.end();
    batch.transcribe();
    batch.put(TERMS, &(last.number + 1).to_be_bytes(), &address.to_be_bytes());
    bucket.stage_signers(&mut batch);
    let Some(link) = bucket.commit(last, &mut batch, address, &[])? else { return Ok(false) };
    forest.write(batch)?;
    if last.writer != bucket.id {
        tracing::info!(commit = link.number, "this ledger has taken the lead");
    }
    Ok(true)
}

/// What the sequencer remembers while it has no writer.
#[derive(Default)]
pub(super) struct Standby {
    /// Whether the store has been found fit, and to have this directory's history.
    is_checked: bool,
    /// The last commit and heartbeat, and since when they have been seen unchanged.
    seen: Option<((u64, Heartbeat), Duration)>,
}

impl Standby {
    /// Follows the bucket, and takes the lead if that is free. Says whether the ledger may write.
    pub fn may_write(&mut self, replica: &Replica, bucket: &Bucket, forest: &Forest) -> Result<bool, Error> {
        let Replica { storage, clock, .. } = replica;
        let (before, started) = (Link::require(forest)?, clock.monotonic());
        // The heartbeat may be all that has missed the bucket, and that can still have come back without its end.
        if !self.is_checked || replica.progress().fault == Some(Fault::Bucket) {
            replica.read_progress(forest)?;
            bucket.probe()?;
            bucket.require_commit(before)?;
            self.is_checked = true;
        }
        // Read first, so that the commit which it names must be there afterwards.
        let (heartbeat, mut last) = (bucket.read_heartbeat()?, before);
        let is_level = storage.follow(bucket, forest, &mut last, || clock.since(started) < CATCHING_UP);
        if last != before {
            replica.read_progress(forest)?;
        }
        let is_level = is_level?;
        if is_level && heartbeat.commit > last.number {
            return Err(bucket.gap_after(last));
        }
        let is_own = last.writer == bucket.id;
        if !is_own && !replica.progress().is_standby {
            // Also if it is about to lead again, so that the witnesses are heard anew.
            replica.step_back();
        }
        if self.seen.is_none_or(|(seen, _)| seen != (last.number, heartbeat)) {
            self.seen = Some(((last.number, heartbeat), clock.monotonic()));
        }
        let is_silent = self.seen.is_some_and(|(_, since)| started.saturating_sub(since) >= bucket.takeover_after);
        let is_free =
            is_own || is_silent || last.is_start() || (heartbeat.has_resigned && heartbeat.writer == last.writer);
        if is_level
            && is_free
            && replica.progress().pause != Some(Pause::Halted)
            && claim(storage, bucket, forest, last)?
        {
            // The heartbeat starts now, since loading the writer may take longer than the others wait.
            replica.progress.send_modify(|progress| (progress.fault, progress.is_standby) = (None, false));
            return Ok(true);
        }
        if !replica.progress().is_standby {
            replica.step_back();
        }
        replica.progress.send_modify(|progress| {
            progress.fault = (!is_level).then_some(Fault::Behind);
            progress.looks += u64::from(is_level);
        });
        Ok(false)
    }
}

impl Replica {
    /// Looks whether another ledger has taken over, unless that is known not to be so. Even an answer that writes nothing
    /// must not come from a ledger that was paused and replaced.
    pub(super) fn confirm_lead(&self) -> Result<(), Error> {
        match &self.storage.bucket {
            Some(bucket)
                if bucket.since_confirmed() > BEAT && !bucket.confirm(self.storage.with(Link::require)?)? =>
            {
                Err(self.step_back())
            }
            _ => Ok(()),
        }
    }

    /// Returns once another ledger leads, or may. What waits for this one had then better be sent there.
    pub async fn lost_lead(&self) -> RequestError {
        if self.storage.bucket.is_none() {
            return std::future::pending().await;
        }
        self.until(Progress::is_away).await;
        Cause::Unavailable.with(self.progress().trouble().unwrap_or(STANDBY))
    }

    /// Becomes a standby, and returns the error for what was being written.
    pub(super) fn step_back(&self) -> Error {
        tracing::warn!("another ledger has taken the lead, so this one steps back and stands by");
        self.progress.send_modify(|progress| {
            progress.is_standby = true;
            progress.step_backs += 1;
            // The witnesses are heard again before it next leads.
            progress.pause = progress.pause.filter(|pause| *pause == Pause::Halted).or(Some(Pause::Starting));
        });
        Error::Remote(STANDBY.into())
    }

    /// Tells the standbys that they need not wait. The sequencer must have ended.
    pub fn resign(&self) {
        let Some(bucket) = self.storage.bucket.as_ref().filter(|_| !self.progress().is_standby) else { return };
        if let Err(error) = self.storage.with(Link::require).and_then(|last| bucket.resign(last.number)) {
            tracing::warn!(%error, "the standbys cannot be told that this ledger has stopped");
        }
    }
}
