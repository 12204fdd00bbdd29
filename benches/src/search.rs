//! Searches among many goals. Each answer is held against what was sent.

use std::{collections::HashSet, path::Path, time::Instant};

use anyhow::{Result, ensure};
use counterfoil::Ledger;
use counterfoil_benches::{call_in, opening_of};
use counterfoil_proto::ledger::{ListGoalsRequest, Wait};
use counterfoil_rules::Rule;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{latency::percentiles, rig::Rig, rounded};

/// One goal in so many breaks its scope.
const RARE: u64 = 10_000;
const PEOPLE: u64 = 10_000;
const AGENTS: u64 = 50;
/// Half of the goals share one tool, and the others have one of so many.
const TOOLS: u64 = 199;
const COMMON_TOOL: &str = "extraction.invoice";
const PAGE: u32 = 100;
const REPEATS: usize = 9;

/// As unlike its neighbours' as a UUID.
fn id(goal: u64) -> String {
    format!("{:032x}", u128::from(goal + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
}

fn tool(goal: u64) -> String {
    match goal {
        _ if goal.is_multiple_of(RARE) => "bank.debit".into(),
        _ if goal.is_multiple_of(2) => COMMON_TOOL.into(),
        _ => format!("extraction.form-{:03}", goal % TOOLS),
    }
}

/// Asks for the first page of `request` several times. It must find those of the `goals` that `fit`.
async fn time(ledger: &Ledger, goals: u64, request: ListGoalsRequest, fits: impl Fn(u64) -> bool) -> Result<Value> {
    let fitting: HashSet<String> = (0..goals).filter(|goal| fits(*goal)).map(id).collect();
    let (request, mut times) = (ListGoalsRequest { page_size: PAGE, with_summary: true, ..request }, Vec::new());
    for _ in 0..REPEATS {
        let started = Instant::now();
        let page = ledger.rpc().list_goals(request.clone()).await?.into_inner();
        times.push(started.elapsed());
        let found: HashSet<String> = page.goals.into_iter().map(|it| it.goal).collect();
        ensure!(
            found.is_subset(&fitting) && found.len() == fitting.len().min(PAGE as usize),
            "{request:?} finds other goals"
        );
        ensure!(
            page.count == request.with_count.then_some(fitting.len() as u64),
            "{request:?} counts {:?}",
            page.count
        );
    }
    let first = rounded(times[0].as_secs_f64() * 1e3);
    Ok(json!({"goals_that_fit": fitting.len(), "first_ms": first, "p50_ms": percentiles(times)["p50_ms"]}))
}

pub async fn measure(dir: &Path, goals: u64) -> Result<Value> {
    let (rig, started) = (Rig::start(dir)?, Instant::now());
    let events = (0..goals).flat_map(|goal| {
        let (id, person, agent) = (id(goal), format!("user-{}", goal % PEOPLE), format!("agent-{}", goal % AGENTS));
        [opening_of(&id, &person, &agent), call_in(&id, &agent, &tool(goal))]
    });
    let ledger = rig.client().await?;
    ledger.append(stream::iter(events).chunks(Ledger::BATCH_EVENTS), Wait::Witnessed, |_, _| ()).await?;
    let (filling, judging) = (started.elapsed(), rig.until_judged().await?);
    let mut figures = json!({
        "goals": goals,
        "seconds_to_fill": rounded(filling.as_secs_f64()),
        "seconds_more_to_judge": rounded(judging.as_secs_f64()),
        "alerts": rig.alerts().await?,
    });

    let counted = ListGoalsRequest { with_count: true, ..ListGoalsRequest::default() };
    let (is_rare, is_common) = (|goal: u64| goal.is_multiple_of(RARE), |goal| tool(goal) == COMMON_TOOL);
    let rule = ListGoalsRequest { rule: Rule::OutsideScope.name().into(), ..counted.clone() };
    figures["rare_rule_with_count"] = time(&ledger, goals, rule, is_rare).await?;
    let common = ListGoalsRequest { tool: COMMON_TOOL.into(), ..ListGoalsRequest::default() };
    figures["common_tool"] = time(&ledger, goals, common.clone(), is_common).await?;
    let common = ListGoalsRequest { with_count: true, ..common };
    figures["common_tool_with_count"] = time(&ledger, goals, common, is_common).await?;
    let pattern = ListGoalsRequest { tool: "extraction.form-01*".into(), ..counted.clone() };
    let is_form = |goal| tool(goal).starts_with("extraction.form-01");
    figures["pattern_with_count"] = time(&ledger, goals, pattern, is_form).await?;
    let text = ListGoalsRequest { text: "DEBIT".into(), ..counted.clone() };
    figures["text_in_a_name_with_count"] = time(&ledger, goals, text, is_rare).await?;
    let part = id(goals / 2)[8..24].to_owned();
    let text = ListGoalsRequest { text: part.clone(), ..counted };
    figures["text_in_an_id_with_count"] = time(&ledger, goals, text, |goal| id(goal).contains(&part)).await?;

    figures["ledger_peak_mib"] = rig.memory("VmHWM")[0].into();
    drop(ledger);
    figures["ledger_disk_bytes_per_goal"] = (rig.finish()?[0] / goals).into();
    Ok(figures)
}
