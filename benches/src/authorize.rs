//! `Authorize` from many connections, each of which has one request open at a time, as an agent's runtime does.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use counterfoil_benches::{OPEN_GOALS, opening_of, standard_call};
use counterfoil_proto::{
    RawAppendRequest,
    event::{Decision, Event, ToolCall, event::Kind},
    ledger::{AuthorizeRequest, ledger_service_client::LedgerServiceClient},
};
use futures_util::{future::try_join_all, stream};
use prost::Message;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::{drive, latency::percentiles, rig::Rig};

const CONNECTIONS: usize = 200;
/// With their decisions, these give each goal 100 events, the mean of the standard workload. Twice as many do not fit the default
/// `--account-cache`, and measure the reading of goals.
pub const REQUESTS: u64 = 50_000;
/// Requests a second, for the latency.
pub const RATE: u64 = 5_000;
const PACED: Duration = Duration::from_secs(4);

/// Opens the goals of `run`, and makes so many `requests` in them. With a `gap`, one is due every so often, and is timed from then.
/// Returns the requests a second, and the time of each.
async fn ask(rig: &Rig, run: &str, requests: u64, gap: Option<Duration>) -> Result<(f64, Vec<Duration>)> {
    let goal = |request: usize| format!("{run}-{:024x}", request % OPEN_GOALS);
    let events = (0..OPEN_GOALS).map(|at| opening_of(&goal(at), "user-17", "reviewer").encode_to_vec().into());
    let openings = RawAppendRequest { events: events.collect(), ..Default::default() };
    drive::append(rig.connect().await?, stream::iter([openings]), |_| Ok(())).await?;
    let channels = try_join_all((0..CONNECTIONS).map(|_| rig.connect())).await?;

    let wish = ToolCall { tool: "extraction.invoice".into(), ..ToolCall::default() };
    let (call, started) = (Event { kind: Some(Kind::ToolCall(wish)), ..standard_call() }, Instant::now());
    let runtime = async |(first, channel)| {
        let (mut client, mut times) = (LedgerServiceClient::new(channel), Vec::new());
        for request in (first..requests as usize).step_by(CONNECTIONS) {
            let due = gap.map_or_else(Instant::now, |gap| started + gap * request as u32);
            if gap.is_some() {
                sleep_until(due).await;
            }
            let event = Some(Event { goal: goal(request), id: format!("{:016x}", request + 1), ..call.clone() });
            let answer = client.authorize(AuthorizeRequest { event, ..Default::default() }).await?.into_inner();
            times.push(due.elapsed());
            let decided = answer.decided.unwrap_or_default();
            ensure!(decided.decision() == Decision::Allowed, "a request was not allowed: {}", decided.reason);
        }
        Ok(times)
    };
    let times = try_join_all(channels.into_iter().enumerate().map(runtime)).await?.concat();
    Ok((times.len() as f64 / started.elapsed().as_secs_f64(), times))
}

pub async fn measure(dir: &Path, requests: u64, rate: u64) -> Result<Value> {
    let rig = Rig::start(dir)?;
    let gap = Duration::from_secs(1).div_f64(rate as f64);
    let (_, paced) = ask(&rig, "regular", rate * PACED.as_secs(), Some(gap)).await?;
    let (most, flooded) = ask(&rig, "flooded", requests, None).await?;
    Ok(json!({
        "requests": requests,
        "requests_per_s": most.round(),
        "at_that_rate": percentiles(flooded),
        "offered_requests_per_s": rate,
        "at_the_offered_rate": percentiles(paced),
    }))
}
