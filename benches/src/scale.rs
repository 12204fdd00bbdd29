//! A ledger as it grows: its throughput and memory, its restart, the witness's proofs, and verifying one large goal.

use std::{
    path::Path,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use counterfoil::Witness;
use counterfoil_benches::{OPEN_GOALS, Workload};
use counterfoil_tlog::{GoalKey, Policy};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{MANY_GOALS, STEADY_RATE, drive, latency::percentiles, rig::Rig, rounded, throughput::Shape};

/// The events are sent in so many equal parts, each until it is witnessed.
const PARTS: u64 = 10;
/// The large goal has this share of the events.
const LARGE: u64 = 20;
const PROVING: Duration = Duration::from_secs(5);
/// A proof is due once in this time.
const TICK: Duration = Duration::from_millis(5);
/// The services are killed so long into a flood.
const FLOODING: Duration = Duration::from_secs(3);

/// Asks for the proofs of random events, one at a time, until told to stop. Each is timed from when it was due, and
/// must verify.
#[tokio::main(flavor = "current_thread")]
async fn prove(
    witness: Witness,
    policy: Policy,
    goals: Vec<(GoalKey, u64)>,
    mut stop: oneshot::Receiver<()>,
) -> Result<Value> {
    let (mut times, mut proofs, mut due) = (Vec::new(), Vec::new(), Instant::now());
    while stop.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
        let (goal, size) = goals[rand::random_range(..goals.len())];
        let index = rand::random_range(..size);
        proofs.push((goal, index, witness.proof(goal, index, 0).await?));
        times.push(due.elapsed());
        due += TICK;
        // Tokio's timer would be up to a millisecond late.
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    for (goal, index, proof) in proofs {
        let proven = proof.verify(&policy)?;
        ensure!((proven.head.goal, proven.index) == (goal, index), "the witness proved another event");
    }
    Ok(percentiles(times))
}

/// The times for proofs in `goals` under each of these `loads`. The services rest, take a steady load, or take a `flood` of events.
async fn proofs(
    rig: &Rig,
    goals: &[(GoalKey, u64)],
    loads: &[&str],
    workload: &mut Workload,
    flood: u64,
) -> Result<Value> {
    let mut figures = json!({});
    for &load in loads {
        let (witness, policy) = (rig.witness()?, std::fs::read_to_string(rig.pair.policy())?.parse()?);
        let ((running, stop), goals) = (oneshot::channel(), goals.to_vec());
        let prover = std::thread::spawn(move || prove(witness, policy, goals, stop));
        match load {
            "idle" => tokio::time::sleep(PROVING).await,
            "steady" => drop(drive::pace(rig.connect().await?, workload, STEADY_RATE, PROVING).await?),
            _ => drive::flood(rig.connect().await?, workload, flood, Shape::STANDARD.batch).await?,
        }
        drop(running);
        figures[load] = prover.join().map_err(|_| anyhow::anyhow!("the prover failed"))??;
    }
    Ok(figures)
}

/// Kills both services while they take all that they can in many goals, and times their start.
async fn restart(rig: &mut Rig) -> Result<Value> {
    let mut many = Workload::new(1, MANY_GOALS as usize);
    let mut flood = pin!(drive::flood(rig.connect().await?, &mut many, u64::MAX, Shape::STANDARD.batch));
    if let Ok(ended) = tokio::time::timeout(FLOODING, &mut flood).await {
        ended?;
    }
    let (logs, started) = (rig.disk(".log")?, Instant::now());
    rig.crash()?;
    let listening = started.elapsed();
    drive::flood(rig.connect().await?, &mut Workload::new(2, 1), 1, 1).await?;
    Ok(json!({
        "write_ahead_log_mib": logs.map(|bytes| bytes >> 20),
        "seconds_to_listening": rounded(listening.as_secs_f64()),
        "seconds_to_a_witnessed_event": rounded(started.elapsed().as_secs_f64()),
    }))
}

/// Sends all parts, each of so many events. Returns how long each took, and the services' memory after it.
async fn fill(rig: &Rig, workload: &mut Workload, part: u64) -> Result<(Vec<f64>, Vec<[Option<u64>; 2]>)> {
    let (mut seconds, mut memory) = (Vec::new(), Vec::new());
    for _ in 0..PARTS {
        let started = Instant::now();
        drive::flood(rig.connect().await?, workload, part, Shape::STANDARD.batch).await?;
        seconds.push(started.elapsed().as_secs_f64());
        memory.push(rig.memory("VmRSS"));
    }
    Ok((seconds, memory))
}

/// Only the memory, and the proofs at rest and under full load.
pub async fn measure_growth(dir: &Path, events: u64) -> Result<Value> {
    let (rig, mut workload, part) = (Rig::start(dir)?, Workload::new(0, OPEN_GOALS), events / PARTS);
    let (seconds, memory) = fill(&rig, &mut workload, part).await?;
    let goals = rig.witnessed(part * PARTS).await?;
    Ok(json!({
        "events_per_s": ((part * PARTS) as f64 / seconds.iter().sum::<f64>()).round(),
        "ledger_and_witness_mib_by_tenth": memory,
        "proof": proofs(&rig, &goals, &["idle", "saturated"], &mut workload, part / 2).await?,
    }))
}

pub async fn measure(dir: &Path, events: u64) -> Result<Value> {
    let (mut rig, mut workload) = (Rig::start(dir)?, Workload::new(0, OPEN_GOALS));
    let (part, large, batch) = (events / PARTS, events / LARGE, Shape::STANDARD.batch);
    let (seconds, memory) = fill(&rig, &mut workload, part).await?;
    let disk = rig.disk("")?.map(|bytes| bytes / (part * PARTS));
    let (mut one_goal, large_id) = Workload::one_goal();
    drive::flood(rig.connect().await?, &mut one_goal, large, batch).await?;
    let goals = rig.witnessed(part * PARTS + large).await?;
    let export = rig.time(&["export", &large_id, "-o", "goal.json"])?;
    let verify = rig.time(&["verify", "goal.json"])?;
    // Or it would be written to disk while proofs are timed.
    std::fs::remove_file(rig.pair.dir.join("goal.json"))?;
    let loads = ["idle", "steady", "saturated"];
    let in_all = proofs(&rig, &goals, &loads, &mut workload, part / 2).await?;
    let in_large = proofs(&rig, &[(GoalKey::of(&large_id), large)], &loads, &mut workload, part / 2).await?;
    let (peak, restart) = (rig.memory("VmHWM"), restart(&mut rig).await?);
    rig.finish()?;
    Ok(json!({
        "events": part * PARTS,
        "events_per_s": ((part * PARTS) as f64 / seconds.iter().sum::<f64>()).round(),
        "events_per_s_by_tenth": seconds.iter().map(|seconds| (part as f64 / seconds).round()).collect::<Value>(),
        "ledger_and_witness_mib_by_tenth": memory,
        "ledger_and_witness_peak_mib": peak,
        "ledger_and_witness_disk_bytes_per_event": disk,
        "restart": restart,
        "proof_in_any_goal": in_all,
        "large_goal": {"events": large, "proof": in_large, "export_seconds": export, "verify_seconds": verify},
    }))
}
