//! The judge under a flood: how far it falls behind, how soon it catches up, and what it costs the flood.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use counterfoil_benches::{OPEN_GOALS, Workload};
use serde_json::{Value, json};

use crate::{
    drive,
    rig::{Lag, Rig},
    rounded,
    throughput::Shape,
};

const SAMPLING: Duration = Duration::from_millis(250);

/// Returns the events a second, and the most that the judge was behind, if there is one. Every ledger is asked as often.
async fn flood(rig: &Rig, events: u64) -> Result<(f64, Option<Lag>)> {
    let (channel, mut workload, mut most) = (rig.connect().await?, Workload::new(0, OPEN_GOALS), rig.lag().await?);
    let sample = async {
        loop {
            tokio::time::sleep(SAMPLING).await;
            match rig.lag().await {
                Ok(now) => most = most.zip(now).map(|(most, now)| most.worse(now)),
                Err(why) => return why,
            }
        }
    };
    let started = Instant::now();
    tokio::select! {
        sent = drive::flood(channel, &mut workload, events, Shape::STANDARD.batch) => sent?,
        why = sample => return Err(why),
    }
    let rate = events as f64 / started.elapsed().as_secs_f64();
    Ok((rate, most.zip(rig.lag().await?).map(|(most, now)| most.worse(now))))
}

async fn judged(dir: &Path, events: u64) -> Result<Value> {
    let rig = Rig::start(dir)?;
    let (rate, lag) = flood(&rig, events).await?;
    let (lag, catching_up) = (lag.context("the ledger does not judge")?, rig.until_judged().await?);
    rig.witnessed(events).await?;
    let alerts = rig.alerts().await?;
    rig.finish()?;
    Ok(json!({
        "events_per_s": rate.round(),
        "most_heads_behind": lag.heads,
        "most_seconds_behind": lag.seconds,
        "seconds_to_catch_up": rounded(catching_up.as_secs_f64()),
        "alerts": alerts,
    }))
}

async fn unjudged(dir: &Path, events: u64, programs: &Path) -> Result<f64> {
    let rig = Rig::start_other(dir, programs)?;
    ensure!(rig.lag().await?.is_none(), "the ledger in {} judges too, so it is no reference", programs.display());
    let (rate, _) = flood(&rig, events).await?;
    rig.witnessed(events).await?;
    rig.finish()?;
    Ok(rate)
}

/// The median of `figure` over `runs`, with its range.
fn spread(runs: &[Value], figure: &str) -> Value {
    let mut all: Vec<f64> = runs.iter().filter_map(|run| run[figure].as_f64()).collect();
    all.sort_by(f64::total_cmp);
    let median = (all[(all.len() - 1) / 2] + all[all.len() / 2]) / 2.0;
    json!({"median": rounded(median), "least": all.first(), "most": all.last()})
}

/// Floods a new ledger in each of so many `rounds`, and one of the programs in `against`, which goes first in every other round.
pub async fn measure(dir: &Path, events: u64, rounds: u64, against: Option<&Path>) -> Result<Value> {
    let mut runs = Vec::new();
    for round in 0..rounds {
        let (mut run, reference) = match against {
            None => (judged(dir, events).await?, None),
            Some(programs) if round.is_multiple_of(2) => {
                let reference = unjudged(dir, events, programs).await?;
                (judged(dir, events).await?, Some(reference))
            }
            Some(programs) => (judged(dir, events).await?, Some(unjudged(dir, events, programs).await?)),
        };
        if let Some(reference) = reference {
            run["reference_events_per_s"] = reference.round().into();
            run["share_of_reference"] = rounded(run["events_per_s"].as_f64().unwrap_or_default() / reference).into();
        }
        runs.push(run);
    }
    let mut figures = json!({"events": events, "rounds": rounds});
    for figure in runs.first().and_then(Value::as_object).into_iter().flat_map(|run| run.keys()) {
        figures[figure] = spread(&runs, figure);
    }
    Ok(figures)
}
