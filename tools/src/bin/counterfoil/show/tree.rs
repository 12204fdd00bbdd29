//! The delegation tree, drawn for a terminal.

use std::{collections::HashSet, io::Write};

use counterfoil_proto::{
    event::{Decision, Grant, Names, Outcome, Scope},
    ledger::{Branch, Call, Node, node::Kind},
};
use counterfoil_views::{Caption, Rails, agent_name, amount, reaction, scope_in_words};

use crate::output::{count, plain, word};

/// Deeper nodes are not indented further, and say their depth.
const DRAWN_DEPTH: usize = 24;

/// `late` has the indexes of the work that met a stop and was reported late.
pub(super) fn draw(out: &mut impl Write, nodes: &[Node], late: &HashSet<u32>) -> std::io::Result<()> {
    let settled: HashSet<u32> = nodes.iter().filter_map(settled_work).collect();
    for (node, rails) in
        nodes.iter().zip(Rails::of(nodes.iter().map(|node| (node.depth as usize).min(DRAWN_DEPTH + 1))))
    {
        let depth = node.depth as usize;
        let level = depth.min(DRAWN_DEPTH + 1);
        let margin: String = (1..level).map(|above| if rails.goes_on(above) { "│  " } else { "   " }).collect();
        let fork = match (depth, rails.goes_on(level)) {
            (0, _) => "\n",
            (_, true) => "├─ ",
            (_, false) => "└─ ",
        };
        let deep = if depth > DRAWN_DEPTH { format!("(depth {depth}) ") } else { String::new() };
        let index = node.event.as_ref().map(|event| format!("  #{}", event.index)).unwrap_or_default();
        let is_late = node.event.as_ref().is_some_and(|event| late.contains(&event.index));
        let met = node.reaction.map(|_| format!("  [{}]", reaction(node.reaction(), is_late))).unwrap_or_default();
        let is_settled = node.event.as_ref().is_some_and(|event| settled.contains(&event.index));
        let met = if is_settled { format!("{met}  [settled]") } else { met };
        let broken: String = node.findings.iter().map(|name| format!("  !! {name}")).collect();
        writeln!(out, "{margin}{fork}{deep}{}", plain(&format!("{}{index}{met}{broken}", describe(node))))?;
    }
    Ok(())
}

fn settled_work(node: &Node) -> Option<u32> {
    if let Some(Kind::Settlement(settlement)) = &node.kind { Some(settlement.work) } else { None }
}

fn describe(node: &Node) -> String {
    let Caption { title, other_names, .. } = Caption::of(node, false);
    match &node.kind {
        Some(Kind::Branch(branch)) => describe_branch(branch, node.depth > 0, other_names),
        Some(Kind::Call(call)) => describe_call(call, other_names),
        Some(Kind::ModelCall(call)) => format!("model call to {}", describe_call(call, other_names)),
        Some(Kind::Message(message)) => format!("message to {}", message.to.as_ref().map_or("", |to| &to.name)),
        _ => title,
    }
}

fn describe_branch(branch: &Branch, is_handover: bool, other_names: Vec<String>) -> String {
    let mut notes = Vec::new();
    notes.extend(branch.person.as_ref().map(|person| format!("for {person}")));
    notes.extend(branch.owner.as_ref().map(|owner| format!("owned by {owner}")));
    notes.extend(branch.stoppers.as_ref().map(|stoppers| format!("can be stopped by {}", list(stoppers))));
    notes.extend(branch.shape.map(|_| word(branch.shape())));
    notes.extend(branch.via.as_ref().map(|call| match call.outcome() {
        Outcome::Ok | Outcome::Unspecified => format!("via {}", call.tool),
        outcome => format!("via {}, {}", call.tool, word(outcome)),
    }));
    notes.extend(other_names);
    notes.extend(branch.inferred.map(|_| format!("inferred by {}", word(branch.inferred()))));
    if branch.hand_back() {
        return with_notes(format!("→ back to {}", branch.agent), &notes);
    }
    notes.extend(branch.decision.map(|_| describe_decision(branch.decision(), branch.reason.as_deref())));
    notes.extend(branch.state.map(|_| word(branch.state())));
    notes.extend((branch.steps > 0).then(|| count(branch.steps, "step")));
    notes.extend(Some(amount(branch.cost.as_ref())).filter(|cost| !cost.is_empty()).map(|cost| format!("cost {cost}")));
    notes.extend(branch.scope.iter().flat_map(describe_scope));
    notes.extend(branch.missing_parent.as_ref().map(|id| format!("its parent {id} has not arrived")));
    notes.extend(branch.cycle_at.as_ref().map(|id| format!("event {id} is its own ancestor")));
    let name = agent_name(&branch.agent);
    with_notes(format!("{}{name}", if is_handover { "→ " } else { "" }), &notes)
}

fn describe_call(call: &Call, other_names: Vec<String>) -> String {
    let outcome = match call.outcome() {
        Outcome::Unspecified => String::new(),
        Outcome::Failed => ": FAILED".into(),
        outcome => format!(": {}", word(outcome)),
    };
    let mut notes = other_names;
    notes.extend(call.decision.map(|_| describe_decision(call.decision(), call.reason.as_deref())));
    notes.extend(call.agent.as_ref().map(|agent| format!("by {agent}")));
    notes.extend(call.owner_in_doubt().then(|| "owner in doubt".into()));
    notes.extend(call.cost.as_ref().and_then(|cost| match cost.unbilled {
        true => Some("unbilled".into()),
        false => cost.money.as_ref().map(ToString::to_string),
    }));
    with_notes(format!("{}{outcome}", call.tool), &notes)
}

fn describe_decision(decision: Decision, reason: Option<&str>) -> String {
    reason.map_or_else(|| word(decision), |reason| format!("{}: {}", word(decision), reason.trim_end_matches('.')))
}

/// The parts that most scopes have. `--json` has them all.
fn describe_scope(scope: &Scope) -> Vec<String> {
    let (mut notes, mut rest) = (Vec::new(), scope.clone());
    let grant = |Grant { pattern, cap }| cap.map_or_else(|| pattern.clone(), |cap| format!("{pattern} up to {cap}"));
    let patterns = rest.allow.take().map(|allow| Names { items: allow.items.into_iter().map(grant).collect() });
    notes.extend(patterns.map(|allow| format!("may use {}", list(&allow))));
    notes.extend(rest.deny.take().filter(|deny| !deny.items.is_empty()).map(|deny| format!("never {}", list(&deny))));
    if let Some(budget) = &mut rest.budget {
        let limits = [
            budget.money.take().map(|total| total.to_string()),
            budget.per_call.take().map(|most| format!("{most} a call")),
            budget.per_day.take().map(|most| format!("{most} a day")),
            budget.tokens.take().map(|most| count(most, "token")),
            budget.actions.take().map(|most| count(most, "action")),
        ];
        let limits = Names { items: limits.into_iter().flatten().collect() };
        notes.extend((!limits.items.is_empty()).then(|| format!("budget {}", list(&limits))));
    }
    let approvers = rest.approvers.take().map(|people| format!(" by {}", list(&people))).unwrap_or_default();
    notes.extend(rest.approval_threshold.take().map(|above| format!("approval{approvers} above {above}")));
    let rules = Scope { approvals: rest.approvals.take(), ..Scope::default() };
    notes.extend(scope_in_words(&rules).into_iter().map(|(_, rules)| format!("approval{approvers} for {rules}")));
    let people = rest.approval_people.take().filter(|people| *people > 1);
    notes.extend(people.map(|people| format!("{people} people for each approval")));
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
