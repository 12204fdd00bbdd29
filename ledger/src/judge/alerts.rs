//! The alerts about one goal. They are made of records alone, and so hold no content.

use counterfoil_proto::{
    Timestamp,
    event::{Decided, Decision, event::Kind},
    ledger::{Alert, Finding, Topic},
};
use counterfoil_rules::{GoalState, tree::Item};
use counterfoil_tlog::Hash;
use counterfoil_views::{Judged, agent_name};

use super::is_about_a_stop;

/// Tells one condition of a goal, or of the ledger, from another.
pub(super) fn key(what: &str, event: Option<u32>) -> u64 {
    let hash = Hash::of(&[&event.unwrap_or(u32::MAX).to_be_bytes(), what.as_bytes()]);
    hash.0.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The tool or the model that `item` calls.
fn tool(item: &Item) -> String {
    let name = item.call().map(|call| &call.said.tool).or_else(|| Some(&item.step()?.model));
    name.map(|name| format!("{name:.256}")).unwrap_or_default()
}

/// "call to pay", "handover to payer".
fn work(judged: &Judged, item: &Item) -> String {
    match item.branch() {
        Some(branch) => format!("handover to {:.64}", agent_name(judged.tree().branches()[branch].handed.name())),
        None => format!("{} to {:.64}", if item.is_step() { "model call" } else { "call" }, tool(item)),
    }
}

/// An alert about `item`, whose agent is the holder of `branch`.
fn about(judged: &Judged, item: &Item, branch: usize, topic: Topic) -> Alert {
    let tree = judged.tree();
    Alert {
        topic: topic.into(),
        event: tree.reference(item),
        path: tree.path(branch),
        agent: format!("{:.256}", tree.branches()[branch].handed.name()),
        tool: tool(item),
        ..Alert::default()
    }
}

pub(super) fn of_finding(judged: &Judged, Finding { rule, message, events, path, .. }: Finding) -> Alert {
    let (tree, event) = (judged.tree(), events.into_iter().next());
    let item = &tree.items()[event.as_ref().map_or(0, |event| tree.item_of(event.index))];
    let topic = if is_about_a_stop(&rule) { Topic::StopFailed } else { Topic::Finding };
    Alert { rule, message, event, path, ..about(judged, item, item.nearest_branch(), topic) }
}

pub(super) fn of_silence(judged: &Judged, item: &Item, heard: Timestamp) -> Alert {
    let amount = judged.weight(item).outstanding.money.amounts().into_iter().next();
    let holds = amount.as_ref().map(|amount| format!(", and it still reserves {amount}")).unwrap_or_default();
    let message = format!(
        "Nothing has been heard of the {} since {}{holds}.",
        work(judged, item),
        Timestamp { nanos: 0, ..heard }
    );
    Alert { message, amount, ..about(judged, item, item.nearest_branch(), Topic::Silent) }
}

/// The denials and held requests from the event at `first` on, each with the index of its decision.
pub(super) fn of_decisions(state: &GoalState, judged: &Judged, first: u32) -> Vec<(u32, Alert)> {
    let alert = |index: u32, decided: &Decided| {
        let item = &judged.tree().items()[judged.tree().item_of(index)];
        let agent = agent_name(judged.tree().branches()[item.holder].handed.name());
        let (topic, message) = match decided.decision() {
            Decision::Denied => {
                let request = format!("The {} by {agent:.64}", work(judged, item));
                // Most reasons name the request themselves.
                let why = decided.reason.strip_prefix(&request).map(|rest| format!("It{rest}"));
                (Topic::Denial, format!("{request} was denied. {}", why.as_ref().unwrap_or(&decided.reason)))
            }
            Decision::Held => (Topic::Held, format!("A request of {agent:.64} waits for a person. {}", decided.reason)),
            _ => return None,
        };
        Some(Alert {
            message,
            rule: decided.rule.clone(),
            amount: decided.worst_case.clone(),
            due_time: decided.lapse_time,
            approvers: decided.approvers.clone(),
            ..about(judged, item, item.holder, topic)
        })
    };
    let new = state.facts().iter().skip(first as usize).filter_map(|fact| match &fact.kind {
        Some(Kind::Decided(decided)) => Some((fact.event.index, alert(fact.event.index, decided)?)),
        _ => None,
    });
    new.collect()
}
