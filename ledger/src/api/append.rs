//! `Append`, for one batch and as a stream. In a stream, one task reads and seals requests while the responses of earlier ones wait for their commits.

use std::sync::Arc;

use bytes::Bytes;
use counterfoil_proto::{
    RawAppendRequest,
    event::Event,
    ledger::{AppendResponse, Refusal, Wait},
};
use counterfoil_record::{decode, limits};
use counterfoil_service::Permit;
use futures_util::{Stream, StreamExt, future::join};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinHandle,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{
    Call,
    acknowledge::{Extras, Wishes},
    turns::SMALL_BYTES,
};
use crate::{Arrivals, Pending, core::Replica};

/// How many requests and events of one stream may be without a response. Past that, the stream is not read.
const OPEN_REQUESTS: usize = 1 << 10;
const OPEN_EVENTS: usize = 1 << 16;
/// Where a response is to have the records, so many bytes of its request count as one event at least.
const COPIED_BYTES: usize = 1 << 10;

/// A request whose events are still encoded.
pub(super) struct Batch {
    pub events: Vec<Bytes>,
    pub decode: fn(Bytes) -> Result<Event, Refusal>,
    /// A [`Wait`].
    pub wait: i32,
    pub wishes: Wishes,
}

impl From<RawAppendRequest> for Batch {
    fn from(RawAppendRequest { events, wait, signed_ack, with_records, with_proofs }: RawAppendRequest) -> Self {
        Self { events, decode, wait, wishes: Wishes { signed_ack, with_records, with_proofs } }
    }
}

type Sealed = (Arrivals, Extras);

enum Sealing {
    Done(Box<Sealed>),
    /// It goes on even while the stream waits for its client, so that it never keeps a turn from others.
    Apart(JoinHandle<Result<Sealed, Status>>),
}

/// A request that has been read.
struct Accepted {
    sealing: Sealing,
    wait: Wait,
    room: OwnedSemaphorePermit,
    held: Permit,
}

/// A request that the sequencer has.
struct Open {
    pending: Pending,
    extras: Extras,
    wait: Wait,
    _room: OwnedSemaphorePermit,
}

type Place<'a> = mpsc::Permit<'a, Result<Open, Status>>;

fn stopping() -> Status {
    Status::unavailable("the ledger is stopping; send again what has no response")
}

/// Checks what `request` says of the whole batch, and gives what it waits for.
fn check(request: &Batch) -> Result<Wait, String> {
    let wait = Wait::try_from(request.wait).map_err(|_| format!("wait: {} is not one of its values", request.wait))?;
    if request.events.len() > limits::BATCH_EVENTS {
        return Err(format!("the batch is past the limit of {} events", limits::BATCH_EVENTS));
    }
    if request.wishes.with_proofs && (wait != Wait::Witnessed || request.events.len() > limits::PROVEN_BATCH_EVENTS) {
        return Err(format!(
            "with_proofs: it takes WAIT_WITNESSED, and at most {} events",
            limits::PROVEN_BATCH_EVENTS
        ));
    }
    Ok(wait)
}

impl Open {
    async fn respond(self, replica: Arc<Replica>) -> Result<AppendResponse, Status> {
        let answer = async {
            let (acks, commit) = self.pending.synced().await?;
            if self.wait == Wait::Witnessed {
                replica.until(|progress| progress.witnessed.commit >= commit).await;
            }
            Ok(self.extras.respond(&replica, acks).await?)
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            why = replica.lost_lead() => Err(why.into()),
        }
    }
}

impl Call {
    pub(super) async fn append_once(self, request: Batch) -> Result<AppendResponse, Status> {
        let accepted = self.accept(request, &Arc::new(Semaphore::new(OPEN_EVENTS))).await?;
        self.submit_sealed(accepted).await?.respond(self.replica.clone()).await
    }

    pub(super) fn append_stream(
        &self,
        requests: Streaming<RawAppendRequest>,
    ) -> impl Stream<Item = Result<AppendResponse, Status>> + use<> {
        let (sender, open) = mpsc::channel(OPEN_REQUESTS);
        tokio::spawn(self.clone().read_requests(requests, sender));
        let replica = self.replica.clone();
        ReceiverStream::new(open).then(move |open: Result<Open, Status>| {
            let replica = replica.clone();
            async move { open?.respond(replica).await }
        })
    }

    /// Queues `requests` in their order, up to the first error.
    async fn read_requests(self, mut requests: Streaming<RawAppendRequest>, open: mpsc::Sender<Result<Open, Status>>) {
        let (room, mut earlier) = (Arc::new(Semaphore::new(OPEN_EVENTS)), None);
        let mut read =
            async || Some((open.reserve().await.ok()?, self.accept_next(&mut requests, &room).await.transpose()?));
        while let (Some(next), true) = join(read(), self.queue(earlier.take())).await {
            if matches!(next, (_, Ok(Accepted { sealing: Sealing::Apart(_), .. }))) {
                earlier = Some(next);
            } else if !self.queue(Some(next)).await {
                break;
            }
        }
    }

    /// Puts a request, if there is one, in its place among the open ones. Says whether the stream goes on.
    async fn queue(&self, next: Option<(Place<'_>, Result<Accepted, Status>)>) -> bool {
        let Some((place, request)) = next else { return true };
        let submitted = async { self.submit_sealed(request?).await }.await;
        let goes_on = submitted.is_ok();
        place.send(submitted);
        goes_on
    }

    async fn submit_sealed(&self, Accepted { sealing, wait, room, held: _held }: Accepted) -> Result<Open, Status> {
        let (batch, extras) = match sealing {
            Sealing::Done(batch) => *batch,
            Sealing::Apart(task) => task.await.map_err(|_| stopping())??,
        };
        Ok(Open { pending: self.intake.submit(batch).await, extras, wait, _room: room })
    }

    async fn accept_next(
        &self,
        requests: &mut Streaming<RawAppendRequest>,
        room: &Arc<Semaphore>,
    ) -> Result<Option<Accepted>, Status> {
        let request = self.stopping.run_until_cancelled(requests.message()).await;
        let Some(request) = request.ok_or_else(stopping)?? else { return Ok(None) };
        self.accept(request.into(), room).await.map(Some)
    }

    /// Seals a request, or starts to.
    async fn accept(&self, request: Batch, room: &Arc<Semaphore>) -> Result<Accepted, Status> {
        let wait = check(&request).map_err(Status::invalid_argument)?;
        let Batch { events, decode, wishes, .. } = request;
        if wishes.signed_ack {
            self.reader.check_may_promise()?;
        }
        self.access.recheck(&self.caller).await?;
        let bytes: usize = events.iter().map(|event| event.len()).sum();
        let held = self.share.hold(bytes)?;
        let weight = events.len().max(if wishes.with_records { bytes / COPIED_BYTES } else { 0 });
        let room = room.clone().acquire_many_owned(weight as u32).await.map_err(|_| stopping())?;
        let mut batch = self.intake.arrivals(events.len(), bytes);
        let seal = move || {
            events.into_iter().for_each(|event| batch.push(decode(event)));
            let extras = Extras::of(&mut batch, wishes);
            (batch, extras)
        };
        // With the next request read meanwhile, one stream can fill two cores. But this one must not get that one refused.
        let sealing = if bytes > SMALL_BYTES && held.leaves_room() {
            Sealing::Apart(tokio::spawn(self.turns.clone().offload(bytes, seal)))
        } else {
            Sealing::Done(Box::new(self.turns.clone().offload(bytes, seal).await?))
        };
        Ok(Accepted { sealing, wait, room, held })
    }
}
