//! The `Append` stream. One task reads and seals requests while the responses of earlier ones wait for their commits.

use std::{
    sync::{Arc, LazyLock},
    thread::available_parallelism,
};

use counterfoil_audit::{decode, limits};
use counterfoil_proto::{
    RawAppendRequest,
    ledger::{AppendResponse, Wait},
};
use counterfoil_service::blocking;
use futures_util::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Call;
use crate::{Batch, write::Pending};

/// How many requests and events of one stream may be without a response. Past that, the stream is not read.
const OPEN_REQUESTS: usize = 1 << 10;
const OPEN_EVENTS: usize = 1 << 16;

/// A request up to this size is decoded on the thread that read it.
const SMALL_BYTES: usize = 32 << 10;

/// Does `work` on so many `bytes` of a request. A large one waits its turn for a thread that serves no network.
pub(super) async fn digest<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(2 * available_parallelism().map_or(1, usize::from)));
    if bytes <= SMALL_BYTES {
        return Ok(work());
    }
    let turn = TURNS.acquire().await;
    blocking(move || Ok((work(), turn).0)).await
}

struct Open {
    pending: Pending,
    wait: Wait,
    _room: OwnedSemaphorePermit,
}

impl Call {
    pub(super) fn append_stream(
        &self,
        mut requests: Streaming<RawAppendRequest>,
    ) -> impl Stream<Item = Result<AppendResponse, Status>> + use<> {
        let (sender, open) = mpsc::channel(OPEN_REQUESTS);
        let (api, room) = (self.clone(), Arc::new(Semaphore::new(OPEN_EVENTS)));
        tokio::spawn(async move {
            while let Some(next) = api.accept(&mut requests, &room).await.transpose() {
                let is_last = next.is_err();
                if sender.send(next).await.is_err() || is_last {
                    break;
                }
            }
        });
        let ledger = self.ledger.clone();
        ReceiverStream::new(open).then(move |open: Result<Open, Status>| {
            let ledger = ledger.clone();
            async move {
                let open = open?;
                let (acks, commit) = open.pending.synced().await?;
                if open.wait == Wait::Witnessed {
                    ledger.until(|progress| progress.witnessed.commit >= commit).await;
                }
                Ok(AppendResponse { acks })
            }
        })
    }

    /// Reads, seals and queues the next request.
    async fn accept(
        &self,
        requests: &mut Streaming<RawAppendRequest>,
        room: &Arc<Semaphore>,
    ) -> Result<Option<Open>, Status> {
        let request = self.stopping.run_until_cancelled(requests.message()).await;
        let stopping = || Status::unavailable("the ledger is stopping; send again what has no response");
        let Some(RawAppendRequest { events, wait }) = request.ok_or_else(stopping)?? else { return Ok(None) };
        let wait = Wait::try_from(wait)
            .map_err(|_| Status::invalid_argument(format!("wait: {wait} is not one of its values")))?;
        if events.len() > limits::BATCH_EVENTS {
            return Err(Status::invalid_argument(format!(
                "the batch is past the limit of {} events",
                limits::BATCH_EVENTS
            )));
        }
        self.access.recheck(&self.caller)?;
        let bytes = events.iter().map(|event| event.len()).sum();
        let _held = self.share.hold(bytes)?;
        let room = room.clone().acquire_many_owned(events.len() as u32).await.map_err(|_| stopping())?;
        let mut batch = Batch::new(&self.ledger, events.len(), bytes).of(&self.caller.sender);
        let seal = move || {
            events.into_iter().for_each(|event| batch.push(decode(event)));
            batch
        };
        let batch = digest(bytes, seal).await?;
        Ok(Some(Open { pending: self.intake.submit(batch).await, wait, _room: room }))
    }
}
