//! An auditor's work: many small goals with one command, and the files of a large one for the verifier's page.

use std::{fs, path::Path};

use anyhow::Result;
use counterfoil::Ledger;
use counterfoil_benches::{Workload, standard_call};
use counterfoil_proto::{event::Event, ledger::Wait};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{drive, rig::Rig, throughput::Shape};

const EVENTS_EACH: u64 = 10;
const LARGE: u64 = 100_000;
const INCIDENT: &str = "classification = ['property']\naware_at = 2026-01-01T00:00:00Z\ndescription = 'A benchmark.'\n";

fn small_goal(goal: u64) -> impl Iterator<Item = Event> {
    let (id, call) = (format!("goal-{goal}"), standard_call());
    let opening = counterfoil_benches::opening_of(&id, "user-17", "reviewer");
    let calls = (1..EVENTS_EACH).map(move |index| Event { goal: id.clone(), id: index.to_string(), ..call.clone() });
    [opening].into_iter().chain(calls)
}

/// Leaves an export and an extract of one large goal in `keep`, with their policy.
async fn keep_large_goal(rig: &Rig, keep: &Path) -> Result<()> {
    let (mut workload, goal) = Workload::one_goal();
    drive::flood(rig.connect().await?, &mut workload, LARGE, Shape::STANDARD.batch).await?;
    fs::create_dir_all(keep)?;
    let path = |name: &str| anyhow::Ok(keep.canonicalize()?.join(name).display().to_string());
    fs::copy(rig.pair.policy(), path("policy")?)?;
    fs::write(rig.pair.dir.join("incident.toml"), INCIDENT)?;
    rig.time(&["export", &goal, "-o", &path("export.json")?])?;
    rig.time(&["extract", &goal, "--incident", "incident.toml", "-o", &path("extract.zip")?]).map(drop)
}

pub async fn measure(dir: &Path, goals: u64, keep: Option<&Path>) -> Result<Value> {
    let rig = Rig::start(dir)?;
    let events = stream::iter((0..goals).flat_map(small_goal)).chunks(Ledger::BATCH_EVENTS);
    rig.client().await?.append(events, Wait::Witnessed, |_, _| ()).await?;
    rig.until_judged().await?;
    let (online, offline) = (rig.time(&["audit", "--since", "1d", "-o", "audit"])?, rig.time(&["audit", "audit"])?);
    let report: Value = serde_json::from_slice(&fs::read(rig.pair.dir.join("audit/report.json"))?)?;
    if let Some(keep) = keep {
        keep_large_goal(&rig, keep).await?;
    }
    rig.finish()?;
    Ok(
        json!({"goals_verified": report["goals"].as_array().map(Vec::len), "seconds": online, "seconds_offline": offline}),
    )
}
