//! The one place where anything is committed. Whatever arrives while one commit is being synced makes the next one.

use std::{
    collections::{BTreeMap, HashSet},
    mem::take,
    sync::{
        Arc,
        atomic::Ordering,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use counterfoil_forest::{Error, Forest};
use counterfoil_tlog::{GoalKey, Signature};

use super::{
    Fault, Intake, Pause, Replica,
    decide::{Command, State, Transaction},
    deferred::Deferred,
    intake::{Append, Job, Rows},
    lead::Standby,
    sequence::{Writer, publish},
};
use crate::{
    Cause, RequestError, Tuning,
    storage::{
        Point,
        disk::rows::{FEED_FROM, SETTINGS},
    },
};

/// How often a failed disk or bucket is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// How often a standby looks for the next commit.
const LOOK: Duration = Duration::from_millis(100);
/// How often a pause is looked at, or a checkpoint that waits for the witnesses.
const GLANCE: Duration = Duration::from_millis(50);
/// How often commands that wait for a worker are looked at.
const POLL: Duration = Duration::from_millis(1);
/// With a bucket, the ledger's own work waits for this part of a commit's time after a client has been answered. That client's next
/// request then shares a commit with it, and does not wait for one to end.
const LINGER: u32 = 4;

/// Orders all that an [`Intake`] is given, and commits it. Times are those of the monotonic clock.
pub struct Sequencer {
    replica: Arc<Replica>,
    tuning: Tuning,
    jobs: Receiver<Job>,
    /// `None` after a failure, and on a standby.
    writer: Option<(Writer, State)>,
    standby: Standby,
    /// Those that have no answer yet, the oldest first.
    commands: Vec<Box<dyn Command>>,
    deferred: Deferred,
    /// Those that are not committed yet, by their checkpoint's size.
    cosignatures: BTreeMap<u64, Vec<Signature>>,
    /// Those for the next commit, each with whether it has been staged.
    rows: Vec<(Rows, bool)>,
    last_step: Duration,
    /// Until then, only a client's request starts a commit.
    lingers_until: Duration,
    last_checkpoint: Option<Duration>,
    haste: publish::Haste,
    next_retry: Duration,
    last_failure: Option<String>,
    /// Whether work was left over from the last commit.
    is_busy: bool,
    /// How long the last commit took to write.
    last_write: Duration,
    /// The version of the prices when the writer was loaded. A batch with older ones was sealed before this ledger had caught up.
    first_prices: u32,
}

impl Sequencer {
    /// Returns once it can write, or as a standby has caught up.
    pub(crate) fn start(replica: Arc<Replica>, tuning: Tuning) -> Result<(Self, Intake), Error> {
        let (intake, jobs) = Intake::new(replica.clone());
        let mut sequencer = Self {
            replica,
            tuning,
            jobs,
            writer: None,
            standby: Standby::default(),
            commands: Vec::new(),
            deferred: Deferred::default(),
            cosignatures: BTreeMap::new(),
            rows: Vec::new(),
            last_step: Duration::ZERO,
            lingers_until: Duration::ZERO,
            last_checkpoint: None,
            haste: publish::Haste::default(),
            next_retry: Duration::ZERO,
            last_failure: None,
            is_busy: false,
            last_write: Duration::ZERO,
            first_prices: 0,
        };
        let mut loaded = sequencer.load();
        while loaded.is_ok() && sequencer.writer.is_none() && sequencer.replica.progress().looks == 0 {
            loaded = sequencer.load();
        }
        let storage = &sequencer.replica.storage;
        match loaded {
            // Reads need no bucket.
            Err(error @ Error::Remote(_)) => drop(sequencer.fail(&error)),
            // That will be mended.
            Err(error @ Error::Damaged(_)) if storage.bucket.is_some() && storage.verify_tables().is_err() => {
                drop(sequencer.fail(&error));
            }
            loaded => loaded?,
        }
        Ok((sequencer, intake))
    }

    /// Blocks until the last [`Intake`] is dropped.
    pub fn run(mut self) {
        loop {
            match self.jobs.recv_timeout(self.patience()) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => self.step(first.ok()),
            }
        }
    }

    /// Takes a step if one is due, and returns how long the next can wait if nothing arrives. It never waits itself.
    pub fn poll(&mut self) -> Duration {
        let first = self.jobs.try_recv().ok();
        if first.is_some() || self.patience().is_zero() {
            self.step(first);
        }
        self.patience()
    }

    fn patience(&self) -> Duration {
        let (now, storage) = (self.replica.clock.monotonic(), &self.replica.storage);
        let after_last_step = |pause: Duration| (self.last_step + pause).saturating_sub(now);
        match &self.writer {
            _ if now < self.lingers_until => self.lingers_until - now,
            _ if !self.rows.is_empty() => Duration::ZERO,
            None => self.next_retry.saturating_sub(now),
            _ if self.replica.progress().trouble().is_some() => after_last_step(GLANCE),
            Some(_) if self.is_busy || !self.cosignatures.is_empty() => Duration::ZERO,
            Some((_, state)) if !(self.commands.is_empty() && state.chores.is_empty() && self.deferred.is_empty()) => {
                after_last_step(POLL)
            }
            Some((writer, _)) if writer.unpublished() > 0 => self.until_checkpoint(writer).min(after_last_step(GLANCE)),
            _ => after_last_step(if storage.bucket.is_some() { LOOK } else { RETRY }),
        }
    }

    /// How long it is until the next checkpoint is due.
    fn until_checkpoint(&self, writer: &Writer) -> Duration {
        let interval = publish::interval(self.tuning.checkpoint_interval, writer.grown(), &self.replica.progress());
        let now = self.replica.clock.monotonic();
        let usual = self.last_checkpoint.map_or(Duration::ZERO, |last| (last + interval).saturating_sub(now));
        self.haste.until_due(writer.published(), now).map_or(usual, |hurried| hurried.min(usual))
    }

    /// Commits `first` with all that waits behind it, and answers.
    fn step(&mut self, first: Option<Job>) {
        let mut appends = Vec::new();
        for job in first.into_iter().chain(self.jobs.try_iter()) {
            match job {
                Job::Append(append) => appends.push(*append),
                Job::Command(command) => self.commands.push(command),
                Job::Rows(rows) => self.rows.push((rows, false)),
                Job::Hurry(commit) => self.haste.ask(commit),
                Job::Cosignature(size, new) => {
                    let known = self.cosignatures.entry(size).or_default();
                    known.retain(|known| !known.names_same_key(&new));
                    known.push(new);
                }
            }
        }
        let has_clients = !(appends.is_empty() && self.commands.is_empty());
        if !has_clients && self.replica.clock.monotonic() < self.lingers_until {
            return;
        }
        let mut appends = self.deferred.admit(appends, self.locked());
        let committed = self.commit(&mut appends);
        // Rows that were staged are answered once they are synced, so these have failed.
        for ((_, reply), _) in self.rows.drain(..) {
            drop(reply.send(committed.clone().map(|()| false)));
        }
        self.commands = take(&mut self.commands).into_iter().filter_map(|it| it.finish(committed.clone())).collect();
        match committed {
            Ok(()) => appends.into_iter().for_each(|job| drop(job.reply.send(Ok(job.outcomes)))),
            Err(error) => {
                let failed = appends.into_iter().chain(self.deferred.release());
                failed.for_each(|job| drop(job.reply.send(Err(error.clone()))));
            }
        }
        self.last_step = self.replica.clock.monotonic();
        let lingers = has_clients && self.commands.is_empty() && self.replica.storage.bucket.is_some();
        self.lingers_until = if lingers { self.last_step + self.last_write / LINGER } else { Duration::ZERO };
    }

    /// The goals that commands or chores have locked.
    fn locked(&self) -> HashSet<GoalKey> {
        let chores = self.writer.iter().flat_map(|(_, state)| &state.chores);
        self.commands.iter().chain(chores).flat_map(|command| command.locked()).copied().collect()
    }

    fn commit(&mut self, appends: &mut Vec<Append>) -> Result<(), RequestError> {
        let replica = self.replica.clone();
        let is_in_doubt = replica.storage.store.has_failed()
            || replica.progress().fault.is_some()
            || replica.checkpoints.signer.check().is_err()
            || replica.storage.is_mended.load(Ordering::SeqCst);
        if (is_in_doubt || self.writer.as_ref().is_none_or(|(writer, _)| writer.has_lost_its_file()))
            && replica.clock.monotonic() >= self.next_retry
        {
            self.load().map_err(|error| self.fail(&error))?;
        }
        if self.writer.is_some() {
            replica.confirm_lead().map_err(|error| self.fail(&error))?;
        }
        let progress = replica.progress();
        let trouble = || Cause::Unavailable.with(progress.trouble().unwrap_or_default());
        if progress.is_away() || progress.pause == Some(Pause::Halted) {
            return Err(trouble());
        }
        if appends.iter().any(|job| job.batch.prices_version() < self.first_prices) {
            return Err(Cause::Unavailable.with("this ledger has only now learnt the prices in force; send again"));
        }
        let Some((mut writer, mut state)) = self.writer.take() else { return Err(trouble()) };
        let committed = replica.storage.store.with(|forest| {
            let witnessed = self.stage_cosignatures(forest, &mut writer)?;
            for ((guarded, _), is_staged) in &mut self.rows {
                *is_staged = writer.rows.get(forest, guarded.table, guarded.key).is_ok_and(|row| row == guarded.row);
                if *is_staged {
                    writer.rows.append(&mut guarded.changes);
                }
            }
            // A ledger that is paused still stores what its witnesses say, and its alarms.
            match progress.pause {
                Some(_) => writer.commit_rows(&replica, forest)?,
                None => self.transact(forest, &mut writer, &mut state, appends)?,
            }
            Ok(witnessed)
        });
        self.writer = Some((writer, state));
        let witnessed = committed.map_err(|error| self.fail(&error))?;
        self.cosignatures.clear();
        self.rows.drain(..).for_each(|((_, reply), is_staged)| drop(reply.send(Ok(is_staged))));
        // Before anything is acknowledged, so that a read that follows an acknowledgement sees its event.
        self.announce(witnessed);
        if progress.pause.is_some() { Err(trouble()) } else { Ok(()) }
    }

    /// Returns the largest of their checkpoints that has a quorum.
    fn stage_cosignatures(&self, forest: &Forest, writer: &mut Writer) -> Result<Point, Error> {
        let mut witnessed = Point::default();
        for (size, new) in &self.cosignatures {
            // If its rows are damaged, a later checkpoint will do as well.
            let staged = self.replica.checkpoints.stage(forest, &mut writer.rows, *size, new);
            witnessed = self.replica.storage.damage.or_default(staged)?.unwrap_or(witnessed);
        }
        Ok(witnessed)
    }

    /// Sequences `appends`, runs the commands, and makes all that durable.
    fn transact(
        &mut self,
        forest: &Forest,
        writer: &mut Writer,
        state: &mut State,
        appends: &mut Vec<Append>,
    ) -> Result<(), Error> {
        let (replica, clock) = (&self.replica, &self.replica.clock);
        let (published, committed, started) = (writer.published(), writer.committed(), clock.monotonic());
        if !state.has_feed && appends.len() + self.commands.len() > 0 {
            writer.rows.put(SETTINGS, FEED_FROM, published.size.to_be_bytes());
            state.has_feed = true;
        }
        self.deferred.stage(replica, forest, writer, appends)?;
        self.is_busy = Transaction::new(replica, forest, writer, state, self.last_write).run(&mut self.commands)?;
        let (is_due, writing) = (self.until_checkpoint(writer).is_zero(), clock.monotonic());
        writer.commit(replica, forest, is_due)?;
        self.last_write = clock.since(writing);
        if !state.erased.is_empty() {
            replica.storage.scrubs.add(take(&mut state.erased));
            replica.storage.note_erasure();
        }
        if writer.published() != published {
            self.last_checkpoint = Some(started);
            self.haste.note(published, writer.published(), clock.monotonic());
        }

        let (counts, all) = (&replica.counts, appends.iter().flat_map(|job| &job.outcomes));
        let stored = all.clone().flatten();
        let (all, resent, stored) = (all.count(), stored.clone().filter(|it| it.resent).count(), stored.count());
        counts.stored.inc_by((stored - resent) as u64);
        counts.resent.inc_by(resent as u64);
        counts.refused.inc_by((all - stored) as u64);
        counts.bytes.inc_by(appends.iter().map(|job| job.batch.bytes() as u64).sum());
        if writer.committed() != committed {
            counts.commit_seconds.observe(clock.since(started).as_secs_f64());
        }
        Ok(())
    }

    /// Continues from what is really stored. With a bucket, there is a writer afterwards only if this ledger leads.
    fn load(&mut self) -> Result<(), Error> {
        self.writer = None;
        let (replica, storage, tuning) = (&*self.replica, &self.replica.storage, self.tuning);
        storage.is_mended.store(false, Ordering::SeqCst);
        storage.scrubs.track(false);
        // A ledger that cannot sign takes no events, and does not keep the lead from one that can.
        replica.checkpoints.signer.check()?;
        storage.store.recover()?;
        let loaded = storage.store.with(|forest| {
            storage.reload_fetched(forest)?;
            match &storage.bucket {
                Some(bucket) if !self.standby.may_write(replica, bucket, forest)? => return Ok::<_, Error>(None),
                Some(_) => (),
                None => replica.read_progress(forest)?,
            }
            let writer = Writer::load(replica, forest, usize::from(tuning.goal_cache) << 20)?;
            Ok(Some((writer, State::load(replica, forest, tuning)?)))
        });
        self.writer = match loaded {
            Err(Error::Damaged(_)) if storage.refill_if_left_behind()? => return self.load(),
            loaded => loaded?,
        };
        storage.scrubs.track(self.writer.is_some());
        self.first_prices = replica.prices.borrow().version;
        if self.writer.is_none() {
            self.next_retry = replica.clock.monotonic() + LOOK;
            self.cosignatures.clear();
        }
        if self.last_failure.take().is_some() {
            tracing::info!("the ledger can write again");
            // The commit that failed may have been stored after all.
            storage.note_erasure();
        }
        self.announce(Point::default());
        Ok(())
    }

    fn announce(&self, witnessed: Point) {
        let Some((writer, state)) = &self.writer else { return };
        self.replica.noticed.send_if_modified(|last| std::mem::replace(last, state.noticed) != state.noticed);
        self.replica.prices.send_replace(writer.limits.prices.clone());
        let witnessed = if self.replica.checkpoints.needs_nobody() { writer.published() } else { witnessed };
        self.replica.progress.send_modify(|progress| {
            (progress.committed, progress.published, progress.fault) = (writer.committed(), writer.published(), None);
            (progress.witnessed, progress.written) = (progress.witnessed.max(witnessed), writer.written());
        });
    }

    fn fail(&mut self, error: &Error) -> RequestError {
        let (replica, storage) = (&self.replica, &self.replica.storage);
        let has_stepped_back = self.writer.take().is_some() && replica.progress().is_standby;
        if !has_stepped_back {
            let why = error.to_string();
            if self.last_failure.as_ref() != Some(&why) {
                tracing::error!(error = why, "nothing can be appended");
            }
            storage.damage.suspect(None, error);
            let fault = match error {
                Error::Remote(_) | Error::BadRequest(_) => Fault::Bucket,
                Error::Damaged(_) | Error::Forgotten(_) => Fault::Damage,
                Error::Signing => Fault::Hsm,
                _ => Fault::Disk,
            };
            if fault == Fault::Damage && !storage.store.is_open() {
                replica.fatal.cancel();
            }
            // A ledger whose own disk or HSM has failed leaves the lead to others for a while.
            let pause =
                storage.bucket.as_ref().filter(|_| fault != Fault::Bucket).map_or(RETRY, |it| 2 * it.takeover_after);
            (self.last_failure, self.next_retry) = (Some(why), replica.clock.monotonic() + pause);
            // Time in which the bucket could not be seen is no silence of the leader, and the bucket may come back without its end.
            self.standby = Standby::default();
            replica.progress.send_modify(|progress| progress.fault = Some(fault));
        }
        Cause::Unavailable.with(replica.progress().trouble().unwrap_or_default())
    }
}
