//! Reading a goal that has just grown, on a ledger that authenticates.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use counterfoil_benches::Workload;
use counterfoil_proto::ledger::{ListEventsRequest, Wait};
use futures_util::stream;
use serde_json::{Value, json};

use crate::{drive, latency::percentiles, rig::Rig};

/// The size of the goal before the first read, which is also that of a page.
const EVENTS: u64 = 100;
pub const READS: u64 = 100;

pub async fn measure(dir: &Path, reads: u64) -> Result<Value> {
    let mut rig = Rig::start(dir)?;
    rig.secure()?;
    let (channel, ledger, (mut workload, goal)) = (rig.connect().await?, rig.client().await?, Workload::one_goal());
    drive::flood(channel.clone(), &mut workload, EVENTS, EVENTS).await?;

    let (mut after_a_write, mut with_content) = (Vec::<Duration>::new(), Vec::new());
    for written in 1..=reads {
        let request = drive::request(&mut workload, 1, Wait::Synced);
        drive::append(channel.clone(), stream::iter([request]), |_| Ok(())).await?;
        let started = Instant::now();
        let events = ledger.tree(&goal, "").await?.goal.unwrap_or_default().events;
        after_a_write.push(started.elapsed());
        ensure!(u64::from(events) == EVENTS + written, "the read missed an event that was acknowledged");
    }
    // Each of these is recorded in the goal, so each also follows a write.
    for _ in 0..reads {
        let (request, started) = (ListEventsRequest { goal: goal.clone(), ..Default::default() }, Instant::now());
        let entries = ledger.rpc().list_events(request).await?.into_inner().entries;
        with_content.push(started.elapsed());
        ensure!(
            entries.len() as u64 == EVENTS && entries.iter().all(|it| !it.content.is_empty()),
            "content is missing"
        );
    }
    let events = ledger.tree(&goal, "").await?.goal.unwrap_or_default().events;
    ensure!(u64::from(events) == EVENTS + 2 * reads, "not every disclosure was recorded");
    Ok(json!({"reads": reads, "after_a_write": percentiles(after_a_write), "with_content": percentiles(with_content)}))
}
