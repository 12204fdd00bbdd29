//! How soon a breach is in the feed, while the ledger takes the standard workload at a steady rate.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use counterfoil::Ledger;
use counterfoil_benches::{OPEN_GOALS, Workload, call_in, opening_of};
use counterfoil_proto::{
    ledger::{ReadFeedRequest, Topic, Wait},
    time::from_duration,
};
use counterfoil_rules::Rule;
use futures_util::{future::try_join3, stream};
use serde_json::{Value, json};
use tokio::time::{sleep_until, timeout};

use crate::{drive, latency::percentiles, rig::Rig, rounded};

/// A breach is due once in this time, which is out of step with the checkpoints and the judge's rounds.
const TICK: Duration = Duration::from_millis(47);
const LONG_POLL: Duration = Duration::from_secs(10);
/// How long after the load the last finding may come.
const PATIENCE: Duration = Duration::from_secs(120);

/// Appends goals with a call outside their scope, and returns when each was acknowledged.
async fn breach(ledger: &Ledger, breaches: u32) -> Result<Vec<(String, Instant)>> {
    let (start, mut acknowledged) = (Instant::now(), Vec::new());
    for number in 0..breaches {
        sleep_until((start + TICK * number).into()).await;
        let goal = format!("breach-{number}");
        let events = vec![opening_of(&goal, "user-17", "reviewer"), call_in(&goal, "reviewer", "bank.debit")];
        ledger
            .append(stream::iter([events]), Wait::Synced, |_, _| acknowledged.push((goal.clone(), Instant::now())))
            .await?;
    }
    Ok(acknowledged)
}

/// Follows the feed until it has so many findings of `breaches`. Returns when each was read, and how many other alerts came.
async fn follow(ledger: &Ledger, breaches: u32) -> Result<(HashMap<String, Instant>, u64)> {
    let (mut after, mut read, mut others) = (String::new(), HashMap::new(), 0);
    while read.len() < breaches as usize {
        let request = ReadFeedRequest { after, page_size: 1000, wait: Some(from_duration(LONG_POLL)) };
        let (page, now) = (ledger.rpc().read_feed(request).await?.into_inner(), Instant::now());
        for alert in page.alerts {
            if alert.topic() == Topic::Finding && alert.rule == Rule::OutsideScope.name() {
                ensure!(read.insert(alert.goal, now).is_none(), "the feed has a finding twice");
            } else {
                others += 1;
            }
        }
        after = page.cursor;
    }
    Ok((read, others))
}

pub async fn measure(dir: &Path, bucket: Option<&str>, rate: u64, seconds: u64) -> Result<Value> {
    let mut rig = Rig::start(dir)?;
    bucket.map_or(Ok(()), |bucket| rig.move_onto(bucket))?;
    let (ledger, length) = (rig.client().await?, Duration::from_secs(seconds));
    let breaches = length.div_duration_f64(TICK) as u32;
    let load = async {
        let started = Instant::now();
        drive::pace(rig.connect().await?, &mut Workload::new(0, OPEN_GOALS), rate, length).await?;
        anyhow::Ok(started.elapsed())
    };
    let all = timeout(length + PATIENCE, try_join3(load, breach(&ledger, breaches), follow(&ledger, breaches)));
    let (taken, acknowledged, (read, others)) =
        all.await.context("the load did not end, or a finding never came")??;
    let delay = |(goal, at): &(String, Instant)| Some(read.get(goal)?.saturating_duration_since(*at));
    let delays: Vec<_> =
        acknowledged.iter().map(delay).collect::<Option<_>>().context("a finding is of another goal")?;
    let longest = delays.iter().max().map(|it| rounded(it.as_secs_f64() * 1e3));
    let mut until_read = percentiles(delays);
    until_read["max_ms"] = longest.into();
    drop(ledger);
    rig.finish()?;
    Ok(json!({
        "offered_events_per_s": rate,
        "events_per_s": ((rate * seconds) as f64 / taken.as_secs_f64()).round(),
        "seconds": seconds,
        "breaches": breaches,
        "acknowledged_until_read": until_read,
        "other_alerts": others,
    }))
}
