//! Sending the workload over gRPC.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use counterfoil_benches::Workload;
use counterfoil_proto::{
    RawAppendRequest,
    ledger::{Ack, AppendResponse, Wait, ack},
};
use futures_util::{Stream, StreamExt, future::try_join, stream};
use prost::Message;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tonic::{Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

/// A paced load sends once in this time.
const TICK: Duration = Duration::from_millis(1);
/// Of so many of its requests, one waits for the witness.
const WITNESSED_EVERY: u32 = 7;

pub fn request(workload: &mut Workload, events: u64, wait: Wait) -> RawAppendRequest {
    let mut encoded = Vec::with_capacity(512 * events as usize);
    let encode = |_| {
        let start = encoded.len();
        workload.event().encode_raw(&mut encoded);
        start..encoded.len()
    };
    let ranges: Vec<_> = (0..events).map(encode).collect();
    let encoded = Bytes::from(encoded);
    RawAppendRequest {
        events: ranges.into_iter().map(|range| encoded.slice(range)).collect(),
        wait: wait.into(),
        ..Default::default()
    }
}

/// Sends `requests` on one stream as the ledger reads them, and calls `answered` for each once all its events are stored.
pub async fn append(
    channel: Channel,
    requests: impl Stream<Item = RawAppendRequest>,
    mut answered: impl FnMut(Vec<Ack>) -> Result<()>,
) -> Result<()> {
    let (sender, mut queue) = mpsc::channel(1);
    let feed = async move {
        let mut requests = std::pin::pin!(requests);
        while let Some(request) = requests.next().await {
            sender.send(request).await?;
        }
        anyhow::Ok(())
    };
    let read = async {
        let mut client = Grpc::new(channel);
        client.ready().await?;
        let (sent, path) = (
            Request::new(stream::poll_fn(move |cx| queue.poll_recv(cx))),
            "/counterfoil.ledger.v1.LedgerService/Append",
        );
        let mut responses =
            client.streaming(sent, path.parse()?, ProstCodec::<_, AppendResponse>::default()).await?.into_inner();
        while let Some(AppendResponse { acks, .. }) = responses.message().await? {
            let other = acks.iter().find(|ack| !matches!(&ack.result, Some(ack::Result::Stored(new)) if !new.resent));
            ensure!(other.is_none(), "an event was not stored as new: {other:?}");
            answered(acks)?;
        }
        Ok(())
    };
    try_join(read, feed).await.map(drop)
}

/// Sends `events` as fast as the ledger takes them, and returns once the last is witnessed.
pub async fn flood(channel: Channel, workload: &mut Workload, events: u64, batch: u64) -> Result<()> {
    let requests = (0..events).step_by(batch as usize).map(|sent| {
        let count = batch.min(events - sent);
        request(workload, count, if sent + count == events { Wait::Witnessed } else { Wait::Synced })
    });
    let mut answers = 0;
    let count = |_| {
        answers += 1;
        Ok(())
    };
    append(channel, stream::iter(requests), count).await?;
    ensure!(answers == events.div_ceil(batch), "the stream ended after {answers} answers");
    Ok(())
}

/// Sends `rate` events a second for a `length` of time, whether or not the ledger keeps up. Returns the times to synced and to
/// witnessed, each from when its request was due, so that a stall counts for all that it held up.
pub async fn pace(
    channel: Channel,
    workload: &mut Workload,
    rate: u64,
    length: Duration,
) -> Result<[Vec<Duration>; 2]> {
    let (start, workload) = (Instant::now(), RefCell::new(workload));
    let (ticks, events) = (length.div_duration_f64(TICK) as u32, (rate as f64 * TICK.as_secs_f64()).round() as u64);
    // A response that waits for the witness holds up those behind it, so they have a stream of their own.
    let send = async |wait: Wait| {
        let own = move |tick: &u32| tick.is_multiple_of(WITNESSED_EVERY) == (wait == Wait::Witnessed);
        let due = || (0..ticks).filter(own).map(|tick| start + TICK * tick);
        let requests = stream::iter(due()).then(async |due| {
            sleep_until(due).await;
            request(&mut workload.borrow_mut(), events, wait)
        });
        let (mut unanswered, mut times) = (due(), Vec::new());
        let time = |_| {
            times.extend(unanswered.next().map(|due| due.elapsed()));
            Ok(())
        };
        append(channel.clone(), requests, time).await?;
        ensure!(unanswered.next().is_none(), "the stream ended early");
        Ok(times)
    };
    try_join(send(Wait::Synced), send(Wait::Witnessed)).await.map(Into::into)
}
