//! `show`: a goal's tree with its findings, or another reading of it.

mod conflicts;
pub mod findings;
pub mod readings;
mod tree;

use std::{collections::HashSet, io::Write};

use anyhow::Result;
use counterfoil::Ledger;
use counterfoil_proto::ledger::{
    Finding, GetInFlightResponse, GetReceiptResponse, GetUndoPlanResponse, Node, node::Kind,
};
use counterfoil_rules::{
    Rule,
    retention::{SHORT_RETENTION, is_short, retention},
};
use counterfoil_views::write_json;
use jiff::Timestamp;

use crate::{
    Exit,
    options::Options,
    output::{self, count, json_line, plain},
};

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    goal: String,
    /// Only this branch: its agent's name, its handover's id, or that event's index, as '#3'
    #[arg(long, default_value = "", hide_default_value = true)]
    branch: String,
    /// Show what each piece of work cost, reserved and released
    #[arg(long, group = "reading")]
    receipt: bool,
    /// Show the calls that changed something, and how to undo them
    #[arg(long, group = "reading")]
    undo: bool,
    /// Show the work that a stop met, and all else that is still running
    #[arg(long, group = "reading")]
    in_flight: bool,
    /// With --in-flight, show what was running at this time
    #[arg(long, value_name = "TIME", value_parser = counterfoil_proto::time::parse_time, requires = "in_flight")]
    at: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Exit> {
    let (ledger, Args { goal, branch, json, .. }, out) = (options.ledger().await?, &args, &mut output::stdout());
    if args.receipt {
        let lines = ledger.receipt(goal, branch).await?;
        if *json { json_line(out, &GetReceiptResponse { lines }) } else { readings::receipt(out, &lines) }?;
    } else if args.undo {
        let changes = ledger.undo_plan(goal, branch).await?;
        if *json { json_line(out, &GetUndoPlanResponse { changes }) } else { readings::undo_plan(out, &changes) }?;
    } else if args.in_flight {
        let work = ledger.in_flight(goal, branch, args.at.map(Into::into)).await?;
        if *json { json_line(out, &GetInFlightResponse { work }) } else { readings::in_flight(out, &work) }?;
    } else if *json {
        write_json(out, &ledger.tree(goal, branch).await?)?;
    } else {
        let whole = ledger.tree(goal, branch).await?;
        let (goal, score) = (whole.goal.unwrap_or_default(), whole.score.unwrap_or_default());
        let witnessed =
            if goal.witnessed_events == goal.events { "all".into() } else { goal.witnessed_events.to_string() };
        writeln!(out, "goal {}: {}, {witnessed} witnessed", plain(&goal.goal), count(goal.events, "event"))?;
        tree::draw(out, &whole.nodes, &reported_late(&ledger, &args, &whole.unknown).await?)?;
        let is_brief = |node: &Node| match &node.kind {
            Some(Kind::Branch(branch)) => branch.scope.as_ref().and_then(retention).is_some_and(is_short),
            _ => false,
        };
        if let Some(event) = whole.nodes.iter().find(|node| is_brief(node)).and_then(|node| node.event.as_ref()) {
            eprintln!("warning: #{}: {SHORT_RETENTION}", event.index);
        }
        writeln!(out, "\n{}  {}", findings::label(score.verdict()), findings::figures(&score))?;
        let (mut lines, mut explained) = (Vec::new(), 0);
        for finding in &whole.findings {
            lines.extend(findings::broken(finding));
            if conflicts::is_conflict(finding) && explained < conflicts::FINDINGS {
                explained += 1;
                lines.extend(conflicts::reports(&ledger, &goal.key, &whole.nodes, finding).await?);
            }
        }
        lines.into_iter().chain(findings::unknown(&whole.unknown)).try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

/// The indexes of the work that met a stop, and was reported too late to show what it claims.
async fn reported_late(ledger: &Ledger, args: &Args, unknown: &[Finding]) -> Result<HashSet<u32>> {
    if unknown.iter().all(|doubt| doubt.rule != Rule::ReportedLate.name()) {
        return Ok(HashSet::new());
    }
    let work = ledger.in_flight(&args.goal, &args.branch, None).await?;
    Ok(work.into_iter().filter(|flight| flight.reported_late).filter_map(|flight| Some(flight.event?.index)).collect())
}
