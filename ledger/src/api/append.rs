//! The `Append` stream. One task reads and seals requests while the responses of earlier ones wait for their commits.

use std::sync::Arc;

use counterfoil_audit::{decode, limits};
use counterfoil_proto::{
    RawAppendRequest,
    ledger::{AppendResponse, Wait},
};
use futures_util::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::Call;
use crate::{Batch, write::Pending};

/// How many requests and events of one stream may be without a response. Past that, the stream is not read.
const OPEN_REQUESTS: usize = 1 << 10;
const OPEN_EVENTS: usize = 1 << 16;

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
        events.into_iter().for_each(|event| batch.push(decode(event)));
        Ok(Some(Open { pending: self.intake.submit(batch).await, wait, _room: room }))
    }
}
