//! The figures that have targets. Each round takes every one in turn with its reference, so that a ratio holds on a machine whose speed drifts.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    MANY_GOALS, SPANS, authorize, otlp, read, scale,
    throughput::{self, Shape},
};

/// A line of the table. Figures are named by their JSON pointers in a round.
struct Row {
    measure: &'static str,
    figure: &'static str,
    reference: Option<&'static str>,
    target: &'static str,
}

const fn against(measure: &'static str, figure: &'static str, reference: &'static str, target: &'static str) -> Row {
    Row { measure, figure, reference: Some(reference), target }
}

const fn alone(measure: &'static str, figure: &'static str, target: &'static str) -> Row {
    Row { measure, figure, reference: None, target }
}

const STANDARD: &str = "/standard/events_per_s";
const SINGLE: &str = "/single/events_per_s";

const ROWS: [Row; 11] = [
    against("Standard workload, events a second, against the floor", STANDARD, "/floor", "0.65"),
    against("200 streams of single events, against the standard workload", SINGLE, STANDARD, "0.35"),
    against("OTLP spans, against the standard workload", "/otlp/spans_per_s", STANDARD, "0.4"),
    against("100,000 open goals, against the standard workload", "/many/events_per_s", STANDARD, "0.75"),
    against("`Authorize` a second, against single events", "/authorize/requests_per_s", SINGLE, "0.5"),
    alone("`Authorize` at 5,000 a second, p99 in ms", "/authorize/at_the_offered_rate/p99_ms", "under 10"),
    alone("Reading a goal just after a write, median in ms", "/read/after_a_write/p50_ms", "under 10"),
    alone("Reading it with its content, median in ms", "/read/with_content/p50_ms", "under 10"),
    against(
        "A proof's p99 in ms under full ingest, against at rest",
        "/growth/proof/saturated/p99_ms",
        "/growth/proof/idle/p99_ms",
        "at most 3",
    ),
    against(
        "Ledger's MiB after all events, against after a tenth",
        "/growth/ledger_and_witness_mib_by_tenth/9/0",
        "/growth/ledger_and_witness_mib_by_tenth/0/0",
        "at most 1.2",
    ),
    against(
        "Witness's MiB, the same",
        "/growth/ledger_and_witness_mib_by_tenth/9/1",
        "/growth/ledger_and_witness_mib_by_tenth/0/1",
        "at most 1.2",
    ),
];

/// One run of each measure. Memory and proofs are measured up to `grown` events.
pub async fn round(dir: &Path, grown: u64) -> Result<Value> {
    let run = |shape| throughput::measure(dir, None, shape);
    Ok(json!({
        "floor": throughput::floor(dir, Shape::STANDARD.events)?.round(),
        "standard": run(Shape::STANDARD).await?,
        "otlp": otlp::measure(dir, SPANS, false).await?,
        "many": run(Shape { goals: MANY_GOALS, ..Shape::STANDARD }).await?,
        "single": run(Shape::SINGLE).await?,
        "authorize": authorize::measure(dir, authorize::REQUESTS, authorize::RATE).await?,
        "read": read::measure(dir, read::READS).await?,
        "growth": scale::measure_growth(dir, grown).await?,
    }))
}

/// To three digits.
fn shown(figure: f64) -> String {
    match figure {
        ..10.0 => format!("{figure:.2}"),
        ..100.0 => format!("{figure:.1}"),
        ..1000.0 => format!("{figure:.0}"),
        ..99_950.0 => format!("{},{}00", (figure / 1e2).round() as u64 / 10, (figure / 1e2).round() as u64 % 10),
        _ => format!("{:.0},000", figure / 1e3),
    }
}

/// The median, with the range.
fn summary(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    let last = figures.len() - 1;
    let median = figures[last / 2].midpoint(figures[last.div_ceil(2)]);
    format!("{} ({} to {})", shown(median), shown(figures[0]), shown(figures[last]))
}

/// The table of docs/performance.md, from at least one round. A ratio is taken within each round.
pub fn table(rounds: &[Value]) -> Result<String> {
    let each = |pointer: &str| -> Result<Vec<f64>> {
        rounds.iter().map(|round| round.pointer(pointer)?.as_f64()).collect::<Option<_>>().context(pointer.to_owned())
    };
    let mut table = String::from("| Measure | Figure | Reference | Ratio | Target |\n|---|---|---|---|---|\n");
    for Row { measure, figure, reference, target } in ROWS {
        let (figures, references) = (each(figure)?, reference.map(each).transpose()?);
        let ratios = references.as_ref().map(|all| figures.iter().zip(all).map(|(it, other)| it / other).collect());
        let [reference, ratio] = [references, ratios].map(|all| all.map(summary).unwrap_or_default());
        table += &format!("| {measure} | {} | {reference} | {ratio} | {target} |\n", summary(figures));
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_the_median_and_the_range_to_three_digits() {
        assert_eq!(summary(vec![279_400.0, 0.654, 44_960.0]), "45,000 (0.65 to 279,000)");
        assert_eq!(summary(vec![12.0, 722.4, 14.0, 9.0]), "13.0 (9.00 to 722)");
    }
}
