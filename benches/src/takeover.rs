//! How long a client goes without an acknowledgement when the leader is lost, and how long a new machine takes to start.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use counterfoil::{Credentials, Ledger};
use counterfoil_benches::{OPEN_GOALS, Workload};
use counterfoil_proto::ledger::{GetStatusRequest, Wait};
use futures_util::{StreamExt, future::try_join, stream};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{drive, rig::Rig, rounded};

/// The load is so many events every [`TICK`].
const BATCH: usize = 100;
const TICK: Duration = Duration::from_millis(20);
const BEFORE: Duration = Duration::from_secs(3);
const AFTER: Duration = Duration::from_secs(8);
const FILLED: u64 = 2_000_000;

/// The longest time between two witnessed acknowledgements, when the leader is sent `signal`.
async fn gap(dir: &Path, bucket: &str, signal: Signal) -> Result<f64> {
    let mut rig = Rig::start(dir)?;
    rig.move_onto(bucket)?;
    let standby = rig.new_machine()?;
    let client = Ledger::connect(&format!("{},{}", rig.ledger.url, standby.url), Credentials::default()).await?;
    let (mut workload, mut ticks, started) = (Workload::new(0, OPEN_GOALS), interval(TICK), Instant::now());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let batches = stream::poll_fn(|cx| ticks.poll_tick(cx).map(|_| (started.elapsed() < BEFORE + AFTER).then_some(())))
        .map(|()| (0..BATCH).map(|_| workload.event().clone()).collect());
    let (mut last, mut longest, mut events) = (started, Duration::ZERO, 0);
    let send = client.append(batches, Wait::Witnessed, |sent, _| {
        longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
        events += sent.len() as u64;
    });
    let lose = async {
        sleep(BEFORE).await;
        let status =
            Ledger::new(&rig.ledger.url, Credentials::default())?.rpc().get_status(GetStatusRequest {}).await?;
        ensure!(status.get_ref().trouble.is_empty(), "the ledger that was to be lost does not lead");
        rig.ledger.signal(signal)
    };
    try_join(async { Ok(send.await?) }, lose).await?;
    rig.witnessed(events).await?;
    Ok(rounded(longest.as_secs_f64()))
}

pub async fn measure(dir: &Path, bucket: &str) -> Result<Value> {
    let mut figures = json!({});
    for (how, signal) in [("killed", Signal::KILL), ("paused", Signal::STOP), ("stopped", Signal::TERM)] {
        figures[format!("seconds_when_{how}")] = gap(dir, bucket, signal).await?.into();
    }
    let mut rig = Rig::start(dir)?;
    drive::flood(rig.connect().await?, &mut Workload::new(0, OPEN_GOALS), FILLED, 1024).await?;
    let started = Instant::now();
    rig.move_onto(bucket)?;
    figures["seconds_to_move_2m_events"] = rounded(started.elapsed().as_secs_f64()).into();
    let started = Instant::now();
    let _new = rig.new_machine()?;
    figures["seconds_to_start_from_2m_events"] = rounded(started.elapsed().as_secs_f64()).into();
    Ok(figures)
}
