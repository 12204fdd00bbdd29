//! Handing batches to the writer, with backpressure, and waiting for their acknowledgements.

use std::sync::{Arc, mpsc};

use bytes::Bytes;
use counterfoil_proto::ledger::{Ack, Refusal, Stored, ack};
use counterfoil_tlog::Hash;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::Status;

use super::Batch;

/// The most that may wait for a commit, over all streams.
const BYTES_IN_FLIGHT: usize = 64 << 20;

/// Where an event lies in its goal.
pub(super) struct Placed {
    pub index: u32,
    pub leaf: Hash,
    pub resent: bool,
    /// The commit that has it.
    pub commit: u64,
}

pub(super) type Outcomes = Vec<Result<Placed, Box<Refusal>>>;

pub(super) struct Job {
    pub batch: Batch,
    pub reply: oneshot::Sender<Result<Outcomes, Status>>,
    /// Given back at the commit and not at the acknowledgement, so a client that does not read holds up nobody else.
    _room: OwnedSemaphorePermit,
}

/// The way to the writer, which ends when the last of these is dropped.
#[derive(Clone)]
pub struct Intake {
    jobs: mpsc::Sender<Job>,
    room: Arc<Semaphore>,
}

impl Intake {
    pub(super) fn new() -> (Self, mpsc::Receiver<Job>) {
        let (jobs, receiver) = mpsc::channel();
        (Self { jobs, room: Arc::new(Semaphore::new(BYTES_IN_FLIGHT)) }, receiver)
    }

    /// Queues `batch` once there is room. Batches are committed in the order in which this returns.
    pub async fn submit(&self, batch: Batch) -> Pending {
        let (reply, answer) = oneshot::channel();
        if let Ok(room) = self.room.clone().acquire_many_owned(batch.bytes().min(BYTES_IN_FLIGHT) as u32).await {
            // If the writer is gone, the dropped reply tells the caller so.
            drop(self.jobs.send(Job { batch, reply, _room: room }));
        }
        Pending(answer)
    }
}

/// A batch on its way to the disk.
pub struct Pending(oneshot::Receiver<Result<Outcomes, Status>>);

impl Pending {
    /// One acknowledgement for each event, and the number of the last commit that has one of them.
    pub async fn synced(self) -> Result<(Vec<Ack>, u64), Status> {
        let outcomes = self.0.await.map_err(|_| Status::unavailable("the ledger's writer has stopped"))??;
        let commit = outcomes.iter().flatten().map(|placed| placed.commit).max().unwrap_or(0);
        let hashes: Vec<Hash> = outcomes.iter().flatten().map(|placed| placed.leaf).collect();
        let mut hashes = Bytes::from(Hash::join(&hashes));
        let ack = |outcome: Result<Placed, Box<Refusal>>| match outcome {
            Ok(Placed { index, resent, .. }) => {
                ack::Result::Stored(Stored { index, leaf_hash: hashes.split_to(32), resent })
            }
            Err(refusal) => ack::Result::Refusal(*refusal),
        };
        Ok((outcomes.into_iter().map(ack).map(|result| Ack { result: Some(result) }).collect(), commit))
    }
}
