//! The standard workload as fast as it goes, and the floor to hold it against.

use std::{path::Path, time::Instant};

use anyhow::Result;
use clap::value_parser;
use counterfoil_benches::{OPEN_GOALS, Workload};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    drive, floor,
    rig::{Rig, scratch},
    rounded, signing,
};

#[derive(Clone, Copy, clap::Args)]
pub struct Shape {
    /// How many events to send
    #[arg(long, default_value_t = Self::STANDARD.events, value_parser = value_parser!(u64).range(1..))]
    pub events: u64,
    /// How many goals are open at a time
    #[arg(long, default_value_t = Self::STANDARD.goals, value_parser = value_parser!(u64).range(1..))]
    pub goals: u64,
    /// How many events go in one request
    #[arg(long, default_value_t = Self::STANDARD.batch, value_parser = value_parser!(u64).range(1..=16_384))]
    pub batch: u64,
    /// How many connections share the events and the goals
    #[arg(long, default_value_t = Self::STANDARD.streams, value_parser = value_parser!(u64).range(1..=1000))]
    pub streams: u64,
    /// Send as a SPIFFE workload, over mutual TLS
    #[arg(long)]
    pub tls: bool,
    /// Check each record, and sign for it
    #[arg(long)]
    pub signed: bool,
}

impl Shape {
    pub const STANDARD: Self =
        Self { events: 2_000_000, goals: OPEN_GOALS as u64, batch: 1024, streams: 1, tls: false, signed: false };
    pub const SINGLE: Self = Self { streams: 200, batch: 1, events: 500_000, ..Self::STANDARD };
}

/// The floor's events a second.
pub fn floor(dir: &Path, events: u64) -> Result<f64> {
    Ok(events as f64 / floor::measure(&scratch(dir)?.path().join("floor"), events)?.as_secs_f64())
}

/// [`measure`], right after the floor.
pub async fn measure_with_floor(dir: &Path, bucket: Option<&str>, shape: Shape) -> Result<Value> {
    let (floor, mut figures) = (floor(dir, shape.events)?, measure(dir, bucket, shape).await?);
    figures["floor_events_per_s"] = floor.round().into();
    figures["share_of_floor"] = rounded(figures["events_per_s"].as_f64().unwrap_or_default() / floor).into();
    Ok(figures)
}

pub async fn measure(
    dir: &Path,
    bucket: Option<&str>,
    Shape { events, goals, batch, streams, tls, signed }: Shape,
) -> Result<Value> {
    let mut rig = Rig::start(dir)?;
    bucket.map_or(Ok(()), |bucket| rig.move_onto(bucket))?;
    if tls {
        rig.secure()?;
    }
    let share = async |stream| {
        let mut workload = Workload::new(stream, goals.div_ceil(streams) as usize);
        let (channel, events) = (rig.connect().await?, (events + stream) / streams);
        match signed {
            true => signing::flood(channel, &mut workload, events, batch).await,
            false => drive::flood(channel, &mut workload, events, batch).await.map(|()| 0),
        }
    };
    let started = Instant::now();
    let signatures: u64 = try_join_all((0..streams).map(share)).await?.into_iter().sum();
    let seconds = started.elapsed().as_secs_f64();

    rig.witnessed(events + signatures).await?;
    let (rate, memory, disk) = (events as f64 / seconds, rig.memory("VmHWM"), rig.finish()?);
    Ok(json!({
        "bucket": bucket.is_some(),
        "events": events,
        "signatures": signatures,
        "seconds": rounded(seconds),
        "events_per_s": rate.round(),
        "ledger_disk_bytes_per_event": disk[0] / events,
        "witness_disk_bytes_per_event": disk[1] / events,
        "ledger_peak_mib": memory[0],
        "witness_peak_mib": memory[1],
    }))
}
