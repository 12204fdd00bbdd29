//! `mandate`: the budgets that several goals share, and who has used them.

use std::io::{self, Write};

use anyhow::Result;
use counterfoil::Error;
use counterfoil_proto::{
    event::Budget,
    ledger::{GetMandateRequest, GetMandateResponse, Goal, ListGoalsRequest, Order},
};
use serde_json::json;

use crate::{
    Exit,
    options::Options,
    output::{self, count, json_line, money, plain, table, word},
};

const SHOWN_GOALS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// Its name, as its goals' openings give it
    name: String,
    /// Its group of writers, if several have a mandate of that name
    #[arg(long)]
    group: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { name, group, json }: Args, options: &Options) -> Result<Exit> {
    let (ledger, mut out) = (options.ledger().await?, output::stdout());
    let request = GetMandateRequest { mandate: name, group: group.unwrap_or_default() };
    let mandate = ledger.rpc().get_mandate(request).await.map_err(Error::from)?.into_inner();
    let wanted = ListGoalsRequest {
        mandate: mandate.mandate.clone(),
        group: mandate.group.clone(),
        without_group: mandate.group.is_empty(),
        order: Order::Newest.into(),
        with_summary: true,
        ..ListGoalsRequest::default()
    };
    let mut goals = ledger.all_goals(wanted).await?;
    // Those with a reservation are the ones that can block it.
    goals.sort_by_key(|goal| goal.summary.as_ref().is_none_or(|summary| summary.reserved.is_empty()));
    if json {
        json_line(&mut out, &json!({"mandate": mandate, "goals": goals}))?;
    } else {
        sums(&mut out, &mandate)?;
        list(&mut out, &goals)?;
    }
    out.flush()?;
    Ok(Exit::Fine)
}

fn sums(out: &mut impl Write, mandate: &GetMandateResponse) -> io::Result<()> {
    let group = if mandate.group.is_empty() { String::new() } else { format!(" of the group {}", mandate.group) };
    let standing = match &mandate.budget {
        None => "no goal has stated a budget",
        Some(_) if mandate.exceeded => "PAST ITS BUDGET",
        Some(_) => "within its budget",
    };
    writeln!(out, "{}\n", plain(&format!("mandate {}{group}: {standing}", mandate.mandate)))?;
    let Budget { money: in_all, per_day, time_zone, .. } = mandate.budget.clone().unwrap_or_default();
    let today = format!("Today, in {}", if time_zone.is_empty() { "UTC" } else { &time_zone });
    let rows = [("In all".into(), in_all, &mandate.spent), (today, per_day, &mandate.spent_today)];
    let rows =
        rows.map(|(period, limit, spent)| [period, money(limit.as_slice()), money(spent), money(&mandate.reserved)]);
    table(out, ["", "BUDGET", "SPENT", "RESERVED"], rows.into_iter())
}

fn list(out: &mut impl Write, goals: &[Goal]) -> io::Result<()> {
    let row = |goal: &Goal| {
        let summary = goal.summary.clone().unwrap_or_default();
        let spent = money(summary.cost.as_ref().map_or(&[][..], |cost| &cost.money));
        [goal.goal.clone(), word(summary.state()), spent, money(&summary.reserved), summary.rules.join(", ")]
    };
    writeln!(out)?;
    table(out, ["GOAL", "STATE", "SPENT", "RESERVED", "FINDINGS"], goals.iter().take(SHOWN_GOALS).map(row))?;
    match goals.len().saturating_sub(SHOWN_GOALS) {
        0 => Ok(()),
        rest => writeln!(out, "and {}, which --json lists", count(rest, "more goal")),
    }
}
