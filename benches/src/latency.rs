//! How long an event takes at a steady rate, and the plot of that against the rate.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use counterfoil_benches::Workload;
use plotters::prelude::*;
use serde_json::{Value, json};

use crate::{drive, rig::Rig, rounded};

/// The median and the 99th percentile, in milliseconds.
pub fn percentiles(mut times: Vec<Duration>) -> Value {
    times.sort_unstable();
    let at = |percent: usize| times.get((times.len() * percent).div_ceil(100).max(1) - 1);
    let ms = |percent| at(percent).map(|time| rounded(time.as_secs_f64() * 1e3));
    json!({"p50_ms": ms(50), "p99_ms": ms(99)})
}

pub async fn measure(dir: &Path, bucket: Option<&str>, rate: u64, goals: u64, seconds: u64) -> Result<Value> {
    let mut rig = Rig::start(dir)?;
    bucket.map_or(Ok(()), |bucket| rig.move_onto(bucket))?;
    let started = Instant::now();
    let [synced, witnessed] =
        drive::pace(rig.connect().await?, &mut Workload::new(0, goals as usize), rate, Duration::from_secs(seconds))
            .await?;
    let (events, taken, disk) = (rate * seconds, started.elapsed(), rig.finish()?);
    Ok(json!({
        "offered_events_per_s": rate,
        "events_per_s": (events as f64 / taken.as_secs_f64()).round(),
        "open_goals": goals,
        "seconds": seconds,
        "synced": percentiles(synced),
        "witnessed": percentiles(witnessed),
        "ledger_disk_bytes_per_event": disk[0] / events,
        "witness_disk_bytes_per_event": disk[1] / events,
    }))
}

/// Draws what [`measure`] gave for each rate.
pub fn plot(runs: &[Value], file: &Path) -> Result<()> {
    let points = |until: &str, figure: &str| -> Vec<(f64, f64)> {
        runs.iter()
            .filter_map(|run| Some((run["offered_events_per_s"].as_f64()? / 1e3, run[until][figure].as_f64()?)))
            .collect()
    };
    let (right, top) =
        points("witnessed", "p99_ms").iter().fold((1.0, 1000.0), |(x, y), it| (it.0.max(x), it.1.max(y)));
    let (paper, font) = (SVGBackend::new(file, (760, 380)).into_drawing_area(), ("sans-serif", 16));
    paper.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&paper)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..right * 1.04, (1.0..top * 1.2).log_scale())?;
    let whole = |value: &f64| format!("{value:.0}");
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("Thousands of events offered a second")
        .y_desc("Milliseconds from the scheduled send")
        .label_style(font);
    mesh.x_label_formatter(&whole).y_label_formatter(&whole).light_line_style(TRANSPARENT).draw()?;
    for (until, colour) in [("witnessed", RGBColor(184, 110, 0)), ("synced", RGBColor(79, 70, 229))] {
        for (figure, name, width) in [("p99_ms", "p99", 3), ("p50_ms", "median", 1)] {
            let pen = colour.stroke_width(width);
            let line = chart.draw_series(LineSeries::new(points(until, figure), pen.filled()).point_size(width + 1))?;
            line.label(format!("{until}, {name}")).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], pen));
        }
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font(font).draw()?;
    Ok(paper.present()?)
}
