//! `show`: the delegation tree, drawn for a terminal.

use std::io::Write;

use anyhow::Result;
use counterfoil_audit::tree::write_json;
use counterfoil_proto::{
    event::{Money, Names, Outcome, Scope},
    ledger::{Branch, Call, Node, node::Kind},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    Verdict,
    options::Options,
    output::{self, count, plain},
};

/// Deeper nodes are not indented further, and say their depth.
const DRAWN_DEPTH: usize = 24;

#[derive(clap::Args)]
pub struct Args {
    /// The goal's id or key
    goal: String,
    /// Print the tree as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, options: &Options) -> Result<Verdict> {
    let (goal, nodes) = options.ledger().await?.tree(&args.goal).await?;
    let mut out = output::stdout();
    if args.json {
        write_json(&mut out, &goal, &nodes)?;
    } else {
        let witnessed =
            if goal.witnessed_events == goal.events { "all".into() } else { goal.witnessed_events.to_string() };
        writeln!(out, "goal {}: {}, {witnessed} witnessed", plain(&goal.goal), count(goal.events, "event"))?;
        draw(&mut out, &nodes)?;
    }
    out.flush()?;
    Ok(Verdict::Fine)
}

fn draw(out: &mut impl Write, nodes: &[Node]) -> std::io::Result<()> {
    // From the end, a node has a later sibling if its depth has been seen since anything shallower.
    let (mut has_sibling, mut seen) = (vec![false; nodes.len()], Vec::new());
    for (node, has_sibling) in nodes.iter().zip(&mut has_sibling).rev() {
        while seen.pop_if(|depth| *depth > node.depth).is_some() {}
        *has_sibling = seen.last() == Some(&node.depth);
        seen.push(node.depth);
    }
    let mut margins: Vec<&str> = Vec::new();
    for (node, has_sibling) in nodes.iter().zip(has_sibling) {
        let depth = node.depth as usize;
        margins.truncate(depth.saturating_sub(1));
        let margin = margins[..margins.len().min(DRAWN_DEPTH)].concat();
        let fork = match (depth, has_sibling) {
            (0, _) => "\n",
            (_, true) => "├─ ",
            (_, false) => "└─ ",
        };
        let deep = if depth > DRAWN_DEPTH { format!("(depth {depth}) ") } else { String::new() };
        let index = node.event.as_ref().map(|event| format!("  #{}", event.index)).unwrap_or_default();
        writeln!(out, "{margin}{fork}{deep}{}{index}", plain(&describe(node)))?;
        margins.extend((depth > 0).then_some(if has_sibling { "│  " } else { "   " }));
    }
    Ok(())
}

fn describe(node: &Node) -> String {
    match &node.kind {
        Some(Kind::Branch(branch)) => describe_branch(branch, node.depth > 0),
        Some(Kind::Call(call)) => describe_call(call),
        Some(Kind::Message(message)) => format!("message to {}", message.to.as_ref().map_or("", |to| &to.name)),
        Some(Kind::ClaimedApproval(approval)) => {
            format!(
                "claimed answer of {} to {}: {}",
                someone(&approval.by),
                someone(&approval.request),
                word(approval.decision())
            )
        }
        Some(Kind::ClaimedStop(stop)) => format!("claimed stop by {}", someone(&stop.by)),
        Some(Kind::Closed(closed)) => match closed.met {
            Some(true) => "closed: the goal was met".into(),
            Some(false) => "closed: the goal was not met".into(),
            None => "closed".into(),
        },
        Some(Kind::IgnoredOpening(_)) => "opened again, which does not count".into(),
        None => "an event of a kind that this version does not know".into(),
    }
}

fn describe_branch(branch: &Branch, is_handover: bool) -> String {
    let mut notes = Vec::new();
    notes.extend(branch.person.as_ref().map(|person| format!("for {person}")));
    notes.extend(branch.owner.as_ref().map(|owner| format!("owned by {owner}")));
    notes.extend(branch.stoppers.as_ref().map(|stoppers| format!("can be stopped by {}", list(stoppers))));
    notes.extend(branch.shape.map(|_| word(branch.shape())));
    notes.extend(branch.via.as_ref().map(|call| match call.outcome() {
        Outcome::Ok | Outcome::Unspecified => format!("via {}", call.tool),
        outcome => format!("via {}, {}", call.tool, word(outcome)),
    }));
    notes.extend(branch.decision.map(|_| word(branch.decision())));
    notes.extend(branch.state.map(|_| word(branch.state())));
    notes.extend((branch.steps > 0).then(|| count(branch.steps, "step")));
    notes.extend(branch.scope.iter().flat_map(describe_scope));
    notes.extend(branch.missing_parent.as_ref().map(|id| format!("its parent {id} has not arrived")));
    notes.extend(branch.cycle_at.as_ref().map(|id| format!("event {id} is its own ancestor")));
    let name = if branch.agent.is_empty() { "(no agent named)" } else { &branch.agent };
    with_notes(format!("{}{name}", if is_handover { "→ " } else { "" }), &notes)
}

fn describe_call(call: &Call) -> String {
    let outcome = match call.outcome() {
        Outcome::Unspecified => String::new(),
        Outcome::Failed => ": FAILED".into(),
        outcome => format!(": {}", word(outcome)),
    };
    let mut notes = Vec::new();
    notes.extend(call.decision.map(|_| word(call.decision())));
    notes.extend(call.agent.as_ref().map(|agent| format!("by {agent}")));
    notes.extend(call.cost.as_ref().and_then(|cost| cost.money.as_ref()).map(money));
    with_notes(format!("{}{outcome}", call.tool), &notes)
}

/// The parts that most scopes have. `--json` has them all.
fn describe_scope(scope: &Scope) -> Vec<String> {
    let (mut notes, mut rest) = (Vec::new(), scope.clone());
    let patterns =
        rest.allow.take().map(|allow| Names { items: allow.items.into_iter().map(|grant| grant.pattern).collect() });
    notes.extend(patterns.map(|allow| format!("may use {}", list(&allow))));
    notes.extend(rest.deny.take().filter(|deny| !deny.items.is_empty()).map(|deny| format!("never {}", list(&deny))));
    notes.extend(
        rest.budget.as_mut().and_then(|budget| budget.money.take()).map(|total| format!("budget {}", money(&total))),
    );
    notes.extend(rest.approval_threshold.take().map(|above| format!("approval above {}", money(&above))));
    notes.extend(rest.depth.take().map(|depth| format!("depth {depth}")));
    rest.budget.take_if(|budget| *budget == Default::default());
    notes.extend((rest != Scope::default()).then(|| "more limits in --json".into()));
    notes
}

fn with_notes(head: String, notes: &[String]) -> String {
    if notes.is_empty() { head } else { format!("{head}  ({})", notes.join("; ")) }
}

fn list(names: &Names) -> String {
    if names.items.is_empty() { "nothing".into() } else { names.items.join(", ") }
}

fn someone(name: &str) -> &str {
    if name.is_empty() { "(not named)" } else { name }
}

/// With at least two decimals, and as many as it takes.
fn money(money: &Money) -> String {
    let fraction = format!("{:06}", money.micros % 1_000_000);
    format!("{}.{:0<2} {}", money.micros / 1_000_000, fraction.trim_end_matches('0'), money.currency)
}

/// An enum's value as JSON spells it.
fn word(value: impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(Value::String(word)) => word,
        _ => "unknown".into(),
    }
}
