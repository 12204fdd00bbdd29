//! Sending the workload over gRPC, and checking afterwards that the witness has all of it.

use anyhow::{Result, ensure};
use bytes::Bytes;
use counterfoil::Witness;
use counterfoil_benches::Workload;
use counterfoil_proto::{
    RawAppendRequest,
    ledger::{AppendResponse, Wait, ack},
};
use prost::Message;
use tonic::{Request, client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;

/// Sends `events` on one stream, as fast as the ledger reads them, and returns once the last is witnessed.
pub async fn send(url: &str, mut workload: Workload, events: u64, batch: u64) -> Result<()> {
    let requests = (0..events).step_by(batch as usize).map(move |sent| {
        let (count, mut encoded) = (batch.min(events - sent), Vec::with_capacity(512 * batch as usize));
        let mut encode = |_| {
            let start = encoded.len();
            workload.event().encode_raw(&mut encoded);
            start..encoded.len()
        };
        let ranges: Vec<_> = (0..count).map(&mut encode).collect();
        let (encoded, wait) =
            (Bytes::from(encoded), if sent + count == events { Wait::Witnessed } else { Wait::Synced });
        RawAppendRequest { events: ranges.into_iter().map(|range| encoded.slice(range)).collect(), wait: wait.into() }
    });
    let mut client = Grpc::new(Endpoint::from_shared(url.to_owned())?.connect().await?);
    client.ready().await?;
    let (request, path) =
        (Request::new(futures_util::stream::iter(requests)), "/counterfoil.ledger.v1.Ledger/Append".parse()?);
    let mut responses = client.streaming(request, path, ProstCodec::<_, AppendResponse>::default()).await?.into_inner();
    let mut stored = 0;
    while let Some(response) = responses.message().await? {
        stored += response
            .acks
            .iter()
            .filter(|ack| matches!(&ack.result, Some(ack::Result::Stored(new)) if !new.resent))
            .count() as u64;
    }
    ensure!(stored == events, "{events} events were sent, and {stored} stored");
    Ok(())
}

/// How many events the witness has in all goals together.
pub async fn witnessed_events(witness: &Witness) -> Result<u64> {
    let (mut events, mut token) = (0, String::new());
    loop {
        let page = witness.goals(&[("page_size", "1000".into()), ("page_token", token)]).await?;
        events += page.goals.iter().map(|goal| goal.events).sum::<u64>();
        token = page.next_page_token;
        if token.is_empty() {
            return Ok(events);
        }
    }
}
