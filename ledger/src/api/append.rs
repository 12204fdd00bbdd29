//! `Append`, for one batch and as a stream. In a stream, one task reads and seals requests while the responses of earlier ones wait for their commits.
//! Small requests that have arrived together are sealed and committed as one batch, and each still gets its own response.

use std::sync::Arc;

use bytes::Bytes;
use counterfoil_proto::{
    RawAppendRequest,
    event::Event,
    ledger::{AppendResponse, Refusal, Wait},
};
use counterfoil_record::{decode, limits};
use counterfoil_service::Permit;
use futures_util::{FutureExt, Stream, StreamExt, future::join, stream};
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
/// So many requests at most become one batch.
const JOINED_REQUESTS: usize = 128;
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

/// What is left of a stream's limits.
struct Room {
    requests: Arc<Semaphore>,
    events: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Self {
        Self { requests: Arc::new(Semaphore::new(OPEN_REQUESTS)), events: Arc::new(Semaphore::new(OPEN_EVENTS)) }
    }
}

impl Room {
    async fn take(&self, requests: usize, events: usize) -> Result<[OwnedSemaphorePermit; 2], Status> {
        let requests = self.requests.clone().acquire_many_owned(requests as u32).await.map_err(|_| stopping())?;
        Ok([requests, self.events.clone().acquire_many_owned(events as u32).await.map_err(|_| stopping())?])
    }
}

/// One request or several, whose bytes count against their client's allowance.
struct Admitted {
    batch: Batch,
    /// How many of the events each request has.
    counts: Vec<usize>,
    bytes: usize,
    wait: Wait,
    held: Permit,
}

impl Admitted {
    /// Whether it is small, and its response is only its acknowledgements, as soon as they are synced.
    fn is_plain(&self) -> bool {
        let Wishes { signed_ack, with_records, with_proofs } = self.batch.wishes;
        self.bytes < SMALL_BYTES && self.wait != Wait::Witnessed && !(signed_ack || with_records || with_proofs)
    }

    fn can_take(&self, next: &Self) -> bool {
        let events = self.batch.events.len() + next.batch.events.len();
        next.is_plain() && self.bytes + next.bytes <= SMALL_BYTES && events <= limits::BATCH_EVENTS
    }

    fn take(&mut self, next: Self) {
        self.batch.events.extend(next.batch.events);
        self.counts.extend(next.counts);
        self.bytes += next.bytes;
        self.held.merge(next.held);
    }
}

/// A stream's next request, its end, or why it cannot go on.
type Next = Result<Option<Admitted>, Status>;

struct Requests {
    stream: Streaming<RawAppendRequest>,
    /// What has been read, and could not be joined to the requests before it.
    ahead: Option<Next>,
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
    counts: Vec<usize>,
    wait: Wait,
    room: [OwnedSemaphorePermit; 2],
    held: Permit,
}

/// A request that the sequencer has.
struct Open {
    pending: Pending,
    extras: Extras,
    counts: Vec<usize>,
    wait: Wait,
    _room: [OwnedSemaphorePermit; 2],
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
    /// A response for each of its requests, or one error.
    async fn respond_to_each(mut self, replica: Arc<Replica>) -> Vec<Result<AppendResponse, Status>> {
        let counts = std::mem::take(&mut self.counts);
        match self.respond(replica).await {
            Ok(all) if counts.len() > 1 => {
                let mut acks = all.acks.into_iter();
                let part =
                    |count| Ok(AppendResponse { acks: acks.by_ref().take(count).collect(), ..Default::default() });
                counts.into_iter().map(part).collect()
            }
            only => vec![only],
        }
    }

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
        let accepted = self.accept(self.admit(request)?, &Room::default()).await?;
        self.submit_sealed(accepted).await?.respond(self.replica.clone()).await
    }

    pub(super) fn append_stream(
        &self,
        requests: Streaming<RawAppendRequest>,
    ) -> impl Stream<Item = Result<AppendResponse, Status>> + use<> {
        let (sender, open) = mpsc::channel(OPEN_REQUESTS);
        tokio::spawn(self.clone().read_requests(requests, sender));
        let replica = self.replica.clone();
        let responses = ReceiverStream::new(open).then(move |open: Result<Open, Status>| {
            let replica = replica.clone();
            async move {
                match open {
                    Ok(open) => open.respond_to_each(replica).await,
                    Err(why) => vec![Err(why)],
                }
            }
        });
        responses.flat_map(stream::iter)
    }

    /// Queues the requests of `stream` in their order, up to the first error.
    async fn read_requests(self, stream: Streaming<RawAppendRequest>, open: mpsc::Sender<Result<Open, Status>>) {
        let (mut requests, room, mut earlier) = (Requests { stream, ahead: None }, Room::default(), None);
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

    async fn submit_sealed(&self, accepted: Accepted) -> Result<Open, Status> {
        let Accepted { sealing, counts, wait, room, held: _held } = accepted;
        let (batch, extras) = match sealing {
            Sealing::Done(batch) => *batch,
            Sealing::Apart(task) => task.await.map_err(|_| stopping())??,
        };
        Ok(Open { pending: self.intake.submit(batch).await, extras, counts, wait, _room: room })
    }

    async fn next_of(&self, stream: &mut Streaming<RawAppendRequest>) -> Next {
        stream.message().await?.map(|request| self.admit(request.into())).transpose()
    }

    /// Waits for the next request, and takes with it those that are there already.
    async fn accept_next(&self, requests: &mut Requests, room: &Room) -> Result<Option<Accepted>, Status> {
        let Requests { stream, ahead } = requests;
        let first = match ahead.take() {
            // A client that never pauses always has a request ahead.
            _ if self.stopping.is_cancelled() => Err(stopping()),
            Some(first) => first,
            None => self.stopping.run_until_cancelled(self.next_of(stream)).await.ok_or_else(stopping)?,
        };
        let Some(mut joined) = first? else { return Ok(None) };
        // These must not get the next one refused.
        let may_join = joined.is_plain() && joined.held.leaves_room();
        while may_join && ahead.is_none() && joined.counts.len() < JOINED_REQUESTS {
            match self.next_of(stream).now_or_never() {
                Some(Ok(Some(next))) if joined.can_take(&next) => joined.take(next),
                None => break,
                other => *ahead = other,
            }
        }
        self.accept(joined, room).await.map(Some)
    }

    fn admit(&self, batch: Batch) -> Result<Admitted, Status> {
        let wait = check(&batch).map_err(Status::invalid_argument)?;
        if batch.wishes.signed_ack {
            self.reader.check_may_promise()?;
        }
        let (counts, bytes) = (vec![batch.events.len()], batch.events.iter().map(|event| event.len()).sum());
        Ok(Admitted { batch, counts, bytes, wait, held: self.allowance.hold(bytes)? })
    }

    /// Seals requests, or starts to.
    async fn accept(&self, admitted: Admitted, room: &Room) -> Result<Accepted, Status> {
        let Admitted { batch: Batch { events, decode, wishes, .. }, counts, bytes, wait, held } = admitted;
        // After the last has been read, so that none passes which was sent after a revocation.
        self.access.recheck(&self.caller).await?;
        let weight = events.len().max(if wishes.with_records { bytes / COPIED_BYTES } else { 0 });
        let room = room.take(counts.len(), weight).await?;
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
        Ok(Accepted { sealing, counts, wait, room, held })
    }
}
