//! `counterfoil-load`: the standard workload through the real ledger and witness, against the floor of the same machine.

mod drive;
mod floor;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use counterfoil::{
    Witness,
    local::{ANY_PORT, Pair, Service},
};
use counterfoil_benches::{OPEN_GOALS, Workload};
use futures_util::future::try_join_all;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Starts a ledger and a witness, appends events over loopback gRPC until the last is witnessed, and measures the floor.
#[derive(Parser)]
#[command(name = "counterfoil-load", version)]
struct Args {
    /// How many events to send
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1..))]
    events: u64,
    /// How many goals are open at a time
    #[arg(long, default_value_t = OPEN_GOALS as u64, value_parser = value_parser!(u64).range(1..))]
    goals: u64,
    /// How many events go in one request
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u64).range(1..=16_384))]
    batch: u64,
    /// How many connections share the events and the goals
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    streams: u64,
    /// Where to make the scratch directory. It must be on a real disk, or syncs cost nothing
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { events, goals, batch, streams, dir, json } = Args::parse();
    let scratch = tempfile::Builder::new()
        .prefix("counterfoil-load-")
        .tempdir_in(dir)
        .context("cannot make a scratch directory")?;
    let floor = events as f64 / floor::measure(&scratch.path().join("floor"), events, goals as usize)?.as_secs_f64();

    let pair = Pair::prepare(scratch.path())?;
    let (mut ledger, mut witness) = pair.start(ANY_PORT, ANY_PORT)?;
    let share = |stream| {
        let workload = Workload::new(stream, goals.div_ceil(streams) as usize);
        drive::send(&ledger.url, workload, (events + stream) / streams, batch)
    };
    let started = Instant::now();
    try_join_all((0..streams).map(share)).await?;
    let seconds = started.elapsed().as_secs_f64();

    let origin = pair.ledger_key.split('+').next().unwrap_or_default();
    let witnessed = drive::witnessed_events(&Witness::new(&witness.url, origin, &Default::default())?).await?;
    ensure!(witnessed == events, "{events} events were acknowledged, and the witness has {witnessed}");
    let memory = [&ledger, &witness].map(peak_mebibytes);
    ensure!(ledger.stop()?.success() && witness.stop()?.success(), "a service did not stop cleanly");

    let rate = events as f64 / seconds;
    let figures = json!({
        "events": events,
        "seconds": (seconds * 1e3).round() / 1e3,
        "events_per_s": rate.round(),
        "floor_events_per_s": floor.round(),
        "share_of_floor": (rate / floor * 1e3).round() / 1e3,
        "ledger_disk_bytes_per_event": bytes_in(&scratch.path().join("ledger"))? / events,
        "witness_disk_bytes_per_event": bytes_in(&scratch.path().join("witness"))? / events,
        "ledger_peak_mib": memory[0],
        "witness_peak_mib": memory[1],
    });
    if json {
        println!("{figures}");
    } else {
        figures.as_object().into_iter().flatten().for_each(|(name, value)| println!("{name:30} {value}"));
    }
    Ok(())
}

/// The most memory that the process has held, where Linux says so.
fn peak_mebibytes(service: &Service) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", service.child.id())).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}

fn bytes_in(path: &Path) -> io::Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
