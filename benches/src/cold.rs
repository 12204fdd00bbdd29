//! A ledger on a bucket: one that is ten times the size of its cache, and one whose bucket is far away.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use counterfoil_benches::{CONTENT_BYTES, OPEN_GOALS, RECORD_BYTES, Workload, opening_of, standard_call};
use counterfoil_proto::{
    RawAppendRequest,
    event::{Decision, Event, ToolCall, event::Kind},
    ledger::{AuthorizeRequest, ListEventsRequest},
};
use futures_util::stream;
use prost::Message;
use serde_json::{Value, json};

use crate::{
    drive,
    latency::percentiles,
    relay::{DISTANCE, Relay},
    rig::Rig,
    rounded,
    throughput::Shape,
};

pub const EVENTS: u64 = 2_000_000;
const SAMPLING: Duration = Duration::from_millis(250);
const COLD_GOALS: usize = 20;
const REQUESTS: usize = 100;

/// Floods `rig`, and returns the events a second and the most that content files and packs took of the disk.
async fn flood(rig: &Rig, events: u64) -> Result<(f64, u64)> {
    let (channel, mut workload, mut most) = (rig.connect().await?, Workload::new(0, OPEN_GOALS), 0);
    let sample = async {
        loop {
            most = most.max(rig.disk(".dat")?[0] + rig.disk(".pack")?[0]);
            tokio::time::sleep(SAMPLING).await;
        }
    };
    let started = Instant::now();
    tokio::select! {
        sent = drive::flood(channel, &mut workload, events, Shape::STANDARD.batch) => sent?,
        failed = sample => return failed,
    }
    Ok((events as f64 / started.elapsed().as_secs_f64(), most))
}

/// Sends the standard workload to a ledger that caches all of it, and to one that caches a tenth. The second is then compacted,
/// and a new machine reads its goals from far away.
pub async fn measure_cache(dir: &Path, bucket: &str, events: u64) -> Result<Value> {
    let mut rig = Rig::start(dir)?;
    rig.move_onto(bucket)?;
    let (reference, _) = flood(&rig, events).await?;
    rig.finish()?;

    let (mut rig, cache_mib) =
        (Rig::start(dir)?, (events * (RECORD_BYTES + CONTENT_BYTES) as u64 / 10).div_ceil(1 << 20));
    rig.flags = vec!["--disk-cache".into(), cache_mib.to_string()];
    rig.move_onto(bucket)?;
    let (rate, most) = flood(&rig, events).await?;
    let (goals, compacting) = (rig.witnessed(events).await?, rig.compact()?);
    let at_rest = rig.disk("")?[0];

    let (relay, started) = (Relay::start()?, Instant::now());
    rig.endpoint = Some(relay.url.clone());
    // With no standby, a read waits for no look at the bucket. With the judge done, nothing else reads a pack.
    rig.until_judged().await?;
    let judging = started.elapsed();
    rig.ledger.stop()?;
    let started = Instant::now();
    rig.ledger = rig.new_machine()?;
    let (starting, ledger, mut times) = (started.elapsed(), rig.client().await?, Vec::new());
    let before = relay.pack_reads();
    for (key, size) in goals.iter().step_by(goals.len().div_ceil(COLD_GOALS)) {
        let (request, started) =
            (ListEventsRequest { goal: key.exact(), page_size: 1000, ..Default::default() }, Instant::now());
        ensure!(
            ledger.rpc().list_events(request).await?.into_inner().entries.len() as u64 == *size,
            "events are missing"
        );
        times.push(started.elapsed());
    }
    Ok(json!({
        "events": events,
        "cache_mib": cache_mib,
        "events_per_s": rate.round(),
        "events_per_s_with_all_cached": reference.round(),
        "share_of_all_cached": rounded(rate / reference),
        "most_mib_of_content_and_packs": most >> 20,
        "seconds_to_compact_afterwards": compacting,
        "seconds_to_judge_after_that": rounded(judging.as_secs_f64()),
        "directory_bytes_per_event_at_rest": at_rest / events,
        "seconds_to_a_new_machine": rounded(starting.as_secs_f64()),
        "packs_read_until_then": before,
        "packs_read_per_cold_goal": rounded((relay.pack_reads() - before) as f64 / times.len() as f64),
        "cold_goal": percentiles(times),
    }))
}

/// Times `Authorize` with the bucket far away: one request right after the other, and with a random pause before each.
pub async fn measure_distance(dir: &Path, bucket: &str) -> Result<Value> {
    let (mut rig, relay) = (Rig::start(dir)?, Relay::start()?);
    rig.endpoint = Some(relay.url.clone());
    rig.move_onto(bucket)?;
    let opening = vec![opening_of("far", "user-17", "reviewer").encode_to_vec().into()];
    let opening = stream::iter([RawAppendRequest { events: opening, ..Default::default() }]);
    drive::append(rig.connect().await?, opening, |_| Ok(())).await?;
    let wish = Kind::ToolCall(ToolCall { tool: "extraction.invoice".into(), ..ToolCall::default() });
    let (call, mut rpc) =
        (Event { goal: "far".into(), kind: Some(wish), ..standard_call() }, rig.client().await?.rpc());
    let mut figures = json!({"distance_ms": DISTANCE.as_millis()});
    for (run, longest_pause) in [("back_to_back", 0), ("with_pauses", 200)] {
        let mut times = Vec::new();
        for request in 0..REQUESTS {
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..=longest_pause))).await;
            let (event, started) = (Some(Event { id: format!("{run}-{request}"), ..call.clone() }), Instant::now());
            let decided = rpc.authorize(AuthorizeRequest { event, ..Default::default() }).await?.into_inner().decided;
            times.push(started.elapsed());
            ensure!(decided.is_some_and(|it| it.decision() == Decision::Allowed), "a request was not allowed");
        }
        figures[run] = percentiles(times);
    }
    rig.finish()?;
    Ok(figures)
}
