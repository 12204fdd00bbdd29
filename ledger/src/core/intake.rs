//! Handing batches to the sequencer, with backpressure, and waiting for their acknowledgements.

use std::sync::{Arc, Weak, mpsc};

use bytes::Bytes;
use counterfoil_forest::Table;
use counterfoil_proto::{
    event::Event,
    ledger::{Ack, AuthorizeResponse, Refusal, Stored, ack},
};
use counterfoil_record::{Sender, validate, warning};
use counterfoil_tlog::{Hash, Signature};
use prost::Message;
use tokio::sync::{Mutex, MutexGuard, OwnedSemaphorePermit, Semaphore, oneshot};

use super::{
    Arrivals, Progress, Replica,
    decide::{Authorization, Command, Transaction, Unanswered, command},
    deferred::Fetch,
    secrets::Sent,
    sequence::{Outcomes, Sequenced},
};
use crate::{
    Cause, RequestError,
    storage::{Groups, disk::rows::Changes},
};

/// The most that may wait for a commit, over all streams.
const BYTES_IN_FLIGHT: usize = 64 << 20;
/// What a command is taken to add to its request.
const COMMAND_BYTES: usize = 32 << 10;
/// A request up to this size is redacted on the thread that read it.
const SMALL_BYTES: usize = 32 << 10;

pub(super) struct Append {
    pub batch: Arrivals,
    /// Those of its first events.
    pub outcomes: Outcomes,
    /// What the next event has waited for.
    pub fetch: Option<Fetch>,
    pub reply: oneshot::Sender<Result<Outcomes, RequestError>>,
    /// Given back at the commit and not at the acknowledgement, so a client that does not read holds up nobody else.
    _room: OwnedSemaphorePermit,
}

/// Changes to rows that no event or decision depends on. They are made only if one row is still as it was when they were worked out.
pub(crate) struct Guarded {
    pub changes: Changes,
    pub table: Table,
    pub key: &'static [u8],
    pub row: Option<Vec<u8>>,
}

/// With where to say whether they were made.
pub(super) type Rows = (Guarded, oneshot::Sender<Result<bool, RequestError>>);

pub(super) enum Job {
    Rows(Rows),
    Append(Box<Append>),
    Command(Box<dyn Command>),
    /// One that has been checked, with the size of its checkpoint.
    Cosignature(u64, Signature),
    /// Somebody waits to read a goal as of this commit.
    Hurry(u64),
}

/// Asks the sequencer for an early checkpoint. Unlike an [`Intake`], it does not keep the sequencer from ending.
#[derive(Clone)]
pub(crate) struct Hurry(Weak<mpsc::Sender<Job>>);

impl Hurry {
    /// Asks for one over all that has been committed, unless there is one.
    pub fn ask(&self, progress: &Progress) {
        if progress.published.commit < progress.committed
            && progress.trouble().is_none()
            && let Some(jobs) = self.0.upgrade()
        {
            drop(jobs.send(Job::Hurry(progress.committed)));
        }
    }
}

/// The way to the sequencer, which ends when the last of these is dropped.
#[derive(Clone)]
pub struct Intake {
    jobs: Arc<mpsc::Sender<Job>>,
    room: Arc<Semaphore>,
    /// The batches that wait for packing go on in the order in which they have come.
    queue: Arc<Mutex<()>>,
    replica: Arc<Replica>,
    /// For whom commands are run.
    sender: Arc<Sender>,
    /// The groups whose goals and holds those commands can find.
    groups: Groups,
    /// Why it takes nothing, if it does not.
    refusal: Option<&'static str>,
}

impl Intake {
    pub(super) fn new(replica: Arc<Replica>) -> (Self, mpsc::Receiver<Job>) {
        let (jobs, receiver) = mpsc::channel();
        let (jobs, room) = (Arc::new(jobs), Arc::new(Semaphore::new(BYTES_IN_FLIGHT)));
        let (queue, sender) = Default::default();
        (Self { jobs, room, queue, replica, sender, groups: Groups::All, refusal: None }, receiver)
    }

    /// The same way, for `sender`'s commands within `groups`.
    pub(crate) fn of(&self, sender: Arc<Sender>, groups: Groups) -> Self {
        Self { sender, groups, ..self.clone() }
    }

    /// A way that takes nothing, however the ledger stands, and says `why`.
    pub(crate) fn refusing(self, why: &'static str) -> Self {
        Self { refusal: Some(why), ..self }
    }

    pub(crate) fn hurry(&self) -> Hurry {
        Hurry(Arc::downgrade(&self.jobs))
    }

    /// An empty batch of its sender's that arrives now, with room for `events` that came in so many `bytes`.
    pub fn arrivals(&self, events: usize, bytes: usize) -> Arrivals {
        Arrivals::new(&self.replica, &self.sender, events, bytes)
    }

    /// Decides a request to go ahead, and records both. `with_records`, the answer has copies of them.
    pub async fn authorize(&self, mut event: Event, with_records: bool) -> Result<AuthorizeResponse, RequestError> {
        validate(&event)?;
        let sender = self.sender.clone();
        let warning = warning_if(warning::names_mail_address(&event));
        let (secrets, key, is_small) =
            (self.replica.secrets.clone(), self.replica.storage.fingerprints, event.encoded_len() <= SMALL_BYTES);
        let redact = move || {
            let removed = secrets.remove_from(&mut event)?;
            sender.check(&event)?;
            Ok((removed.secrets as u32, Authorization::new(event, Sent::new(secrets, key, removed), with_records)))
        };
        let (secrets_removed, mut request) =
            if is_small { redact()? } else { self.replica.scheduler.blocking(redact).await? };
        let response = self.run(request.bytes, move |transaction| transaction.authorize(&mut request)).await?;
        Ok(AuthorizeResponse { secrets_removed, warning, ..response })
    }

    /// Has a `cosignature` of the checkpoint of `size` stored. Nobody waits for that.
    pub(crate) fn cosigned(&self, size: u64, cosignature: Signature) {
        drop(self.jobs.send(Job::Cosignature(size, cosignature)));
    }

    /// Commits `guarded`, even while the ledger is paused, and says whether its guard held.
    pub(crate) async fn write(&self, guarded: Guarded) -> Result<bool, RequestError> {
        let (reply, answer) = oneshot::channel();
        drop(self.jobs.send(Job::Rows((guarded, reply))));
        answer.await.map_err(|_| stopped())?
    }

    /// Queues `batch` once there is room. A goal's events are committed in the order in which this returns.
    pub async fn submit(&self, batch: Arrivals) -> Pending {
        let ((reply, answer), _turn) = (oneshot::channel(), self.until_journal_has_room().await);
        match self.room(batch.bytes()).await {
            // If the sequencer is gone, the dropped reply tells the caller so.
            Ok(room) => {
                let append =
                    Append { outcomes: Vec::with_capacity(batch.len()), batch, fetch: None, reply, _room: room };
                drop(self.jobs.send(Job::Append(Box::new(append))));
            }
            Err(status) => drop(reply.send(Err(status))),
        }
        Pending(answer)
    }

    /// Runs `work` for a request of so many `bytes` on the sequencer's thread, and returns its answer once that is on disk.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        mut work: impl FnMut(&mut Transaction<'_>) -> Result<T, Unanswered> + Send + 'static,
    ) -> Result<T, RequestError> {
        let ((reply, answer), room) = (oneshot::channel(), self.room(bytes + COMMAND_BYTES).await?);
        let (sender, groups) = (self.sender.clone(), self.groups.clone());
        let work = move |transaction: &mut Transaction<'_>| {
            let _held_by_the_command = &room;
            transaction.sender.clone_from(&sender);
            transaction.groups.clone_from(&groups);
            work(transaction)
        };
        drop(self.jobs.send(Job::Command(command(work, reply))));
        tokio::select! {
            biased;
            answer = answer => answer.map_err(|_| stopped())?,
            why = self.replica.lost_lead() => Err(why),
        }
    }

    /// Commands do not wait for this, so a flood holds up no decision and no stop.
    async fn until_journal_has_room(&self) -> Option<MutexGuard<'_, ()>> {
        self.replica.progress.borrow().write_limit?;
        let (turn, in_flight) = (self.queue.lock().await, || (BYTES_IN_FLIGHT - self.room.available_permits()) as u64);
        let has_room = |it: &Progress| it.write_limit.is_none_or(|limit| it.written + in_flight() < limit);
        if !has_room(&self.replica.progress.borrow()) {
            self.replica.counts.slowed.inc();
            // What is in flight may never leave room, so one batch goes on whenever the limit has been set anew.
            let seen = self.replica.progress().pacings;
            self.replica.until(|it| has_room(it) || it.pacings > seen || it.trouble().is_some()).await;
        }
        Some(turn)
    }

    async fn room(&self, bytes: usize) -> Result<OwnedSemaphorePermit, RequestError> {
        // The sequencer's thread may be waiting for the bucket or the disk, and would be slow to say so.
        if let Some(trouble) =
            Some(self.replica.progress.borrow()).filter(|it| it.is_away()).and_then(|it| it.trouble()).or(self.refusal)
        {
            return Err(Cause::Unavailable.with(trouble));
        }
        self.room.clone().acquire_many_owned(bytes.min(BYTES_IN_FLIGHT) as u32).await.map_err(|_| stopped())
    }
}

fn warning_if(names_mail_address: bool) -> String {
    if names_mail_address { warning::MAIL_ADDRESS.into() } else { String::new() }
}

fn stopped() -> RequestError {
    Cause::Unavailable.with("the ledger's sequencer has stopped")
}

/// A batch on its way to the disk.
pub struct Pending(oneshot::Receiver<Result<Outcomes, RequestError>>);

impl Pending {
    /// One acknowledgement for each event, and the number of the last commit that has one of them.
    pub async fn synced(self) -> Result<(Vec<Ack>, u64), RequestError> {
        let outcomes = self.0.await.map_err(|_| stopped())??;
        let commit = outcomes.iter().flatten().map(|sequenced| sequenced.commit).max().unwrap_or(0);
        let hashes: Vec<Hash> = outcomes.iter().flatten().map(|sequenced| sequenced.leaf).collect();
        let mut hashes = Bytes::from(Hash::join(&hashes));
        let ack = |outcome: Result<Sequenced, Box<Refusal>>| match outcome {
            Ok(Sequenced { index, resent, secrets_removed, names_mail_address, copy, .. }) => {
                let (leaf_hash, warning, copy) =
                    (hashes.split_to(32), warning_if(names_mail_address), copy.map(|it| *it));
                ack::Result::Stored(Stored {
                    index,
                    leaf_hash,
                    resent,
                    secrets_removed,
                    warning,
                    copy,
                    proof: String::new(),
                })
            }
            Err(refusal) => ack::Result::Refusal(*refusal),
        };
        Ok((outcomes.into_iter().map(ack).map(|result| Ack { result: Some(result) }).collect(), commit))
    }
}
