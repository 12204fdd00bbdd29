//! The chain of authority from the person down to one event.

use counterfoil_proto::{
    Timestamp,
    event::{Agent, Ceiling, Outcome, Scope, event::Kind},
    ledger::{Node, node},
};
use counterfoil_record::CheckedEntry;
use counterfoil_views::Caption;
use serde::Serialize;

use super::{Scene, event_of};

/// So many events get a chain, of those that the submitter names or else of those that went wrong.
const NAMED: usize = 10;
const GUESSED: usize = 3;
/// A longer chain keeps so many hops at each end.
const HOPS_AT_AN_END: usize = 8;
const CHARACTERS: usize = 1000;
const FIELDS: usize = 12;

#[derive(Serialize)]
pub(crate) struct ChainOfAuthority {
    /// The person who gave the goal. Absent if the record does not lead up to one.
    pub person: Option<String>,
    pub hops: Vec<Hop>,
    /// Absent if nothing went wrong that the record can show.
    pub end: Option<End>,
}

#[derive(Serialize)]
pub(crate) struct Hop {
    /// How many handovers lie above it.
    pub level: u32,
    pub from: Option<String>,
    pub to: Agent,
    /// Whether no report says who gave it, so that `from` was worked out from names and times.
    pub is_inferred: bool,
    pub event: Option<u32>,
    pub time: Option<Timestamp>,
    /// What is in force there, with all that it inherits. Absent if that is not known.
    pub scope: Option<Scope>,
    /// The ledger's ceilings that bound it beside that scope when the work at the chain's end began, the outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ceilings: Vec<Ceiling>,
    pub findings: Vec<String>,
    pub content: Vec<Shown>,
}

#[derive(Serialize)]
pub(crate) struct End {
    pub event: u32,
    pub time: Option<Timestamp>,
    pub what: String,
    /// The capabilities and aliases of a call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<String>,
    pub findings: Vec<String>,
    pub content: Vec<Shown>,
}

/// One content field.
#[derive(Serialize)]
pub(crate) struct Shown {
    pub name: String,
    /// `disclosed`, `withheld` or `erased`.
    pub state: &'static str,
    /// The start of a field that is disclosed and is text.
    pub text: Option<String>,
    pub bytes: Option<usize>,
}

pub(super) fn content(entries: &[CheckedEntry], events: &[u32]) -> Vec<Shown> {
    let fields = events.iter().map(|index| &entries[*index as usize]).flat_map(|entry| {
        entry.record.commitments.iter().map(move |field| {
            let value = entry.fields.get(&field.name).and_then(Option::as_ref);
            let text =
                value.filter(|_| !field.binary).map(|text| format!("{:.CHARACTERS$}", String::from_utf8_lossy(text)));
            let absence = if entry.erased.contains(&field.name) { "erased" } else { "withheld" };
            let state = value.map_or(absence, |_| "disclosed");
            Shown { name: field.name.clone(), state, text, bytes: value.map(|value| value.len()) }
        })
    });
    fields.take(FIELDS).collect()
}

fn reports(node: &Node) -> Vec<u32> {
    match &node.kind {
        Some(node::Kind::Call(call)) => call.reports.clone(),
        _ => node.event.iter().map(|event| event.index).collect(),
    }
}

pub(super) fn chains(scene: &Scene, entries: &[CheckedEntry]) -> Vec<ChainOfAuthority> {
    let has_failed =
        |node: &&Node| matches!(&node.kind, Some(node::Kind::Call(call)) if call.outcome() == Outcome::Failed);
    let calls = || scene.nodes.iter().filter(|node| matches!(node.kind, Some(node::Kind::Call(_))));
    let suspects = calls()
        .filter(|node| !node.findings.is_empty())
        .chain(calls().filter(|node| node.findings.is_empty()).filter(has_failed));
    let ends: Vec<u32> = match &scene.named[..] {
        [] => suspects.filter_map(|node| Some(node.event.as_ref()?.index)).take(GUESSED).collect(),
        named => named.iter().copied().take(NAMED).collect(),
    };
    if ends.is_empty() {
        return vec![chain(scene, entries, 0, None)];
    }
    let end = |index: u32| {
        let node = scene.nodes.iter().find(|node| reports(node).contains(&index));
        let (mut event, events) =
            (event_of(&entries[index as usize]).clone(), node.map_or_else(|| vec![index], reports));
        if let (Some(Kind::ToolCall(report)), Some(node::Kind::Call(call))) =
            (&mut event.kind, node.and_then(|it| it.kind.as_ref()))
        {
            report.outcome = call.outcome;
        }
        let (what, content) = (scene.sentence(index, &event, node, false), content(entries, &events));
        let findings = node.map(|node| node.findings.clone()).unwrap_or_default();
        let other_names = node.map(|node| Caption::of(node, false).other_names).unwrap_or_default();
        End { event: index, time: event.time, what, other_names, findings, content }
    };
    ends.into_iter().map(|index| chain(scene, entries, scene.branch_of(index), Some(end(index)))).collect()
}

/// Those that bound `branch` when the work of the event at `end` began, or else at the last.
fn ceilings(scene: &Scene, branch: usize, end: Option<u32>) -> Vec<Ceiling> {
    let tree = scene.judged.tree();
    let began = end.map_or(u32::MAX, |end| tree.start_of(end));
    tree.ceilings_at(scene.in_tree[branch], began).into_iter().cloned().collect()
}

fn chain(scene: &Scene, entries: &[CheckedEntry], branch: usize, end: Option<End>) -> ChainOfAuthority {
    let mut path: Vec<usize> = std::iter::successors(Some(branch), |at| scene.branches[*at].1).collect();
    path.reverse();
    if path.len() > 2 * HOPS_AT_AN_END {
        path.drain(HOPS_AT_AN_END..path.len() - HOPS_AT_AN_END);
    }
    let hop = |at: &usize| {
        let (node, branch) = scene.branch(*at)?;
        let event = node.event.as_ref();
        let stated = event.and_then(|event| match event_of(&entries[event.index as usize]).kind.as_ref()? {
            Kind::Opened(opened) => opened.agent.clone(),
            Kind::Handover(handover) => handover.to.clone(),
            _ => None,
        });
        let carried = branch.via.iter().flat_map(|via| via.reports.iter().copied());
        Some(Hop {
            level: node.depth,
            from: scene.branches[*at].1.and_then(|parent| Some(scene.branch(parent)?.1.agent.clone())),
            to: stated.unwrap_or_else(|| Agent { name: branch.agent.clone(), ..Agent::default() }),
            is_inferred: branch.inferred.is_some(),
            event: event.map(|event| event.index),
            time: event.and_then(|event| event.time),
            scope: scene.judged.scope_in(scene.in_tree[*at]),
            ceilings: ceilings(scene, *at, end.as_ref().map(|end| end.event)),
            findings: node.findings.clone(),
            content: content(entries, &reports(node).into_iter().chain(carried).collect::<Vec<_>>()),
        })
    };
    let person = scene.branch(path[0]).and_then(|(_, top)| top.person.clone());
    ChainOfAuthority { person, hops: path.iter().filter_map(hop).collect(), end }
}

#[cfg(test)]
mod tests {
    use counterfoil_proto::event::{Event, Record};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hop_has_the_ceilings_under_which_the_work_began() {
        let limits = |agents: &[&str]| {
            let items: Vec<_> = agents.iter().map(|agent| json!({"agent": agent, "scope": {"depth": 3}})).collect();
            json!({"ceilings": [{"items": items}]})
        };
        let events = json!([
            {"id": "first", "limits": limits(&["boss", "k*", "other"])},
            {"id": "o", "opened": {"person": "pat", "agent": {"name": "boss"}}},
            {"id": "h", "parent": "o", "handover": {"to": {"name": "kid"}}},
            {"id": "c", "parent": "h", "tool_call": {"tool": "pay", "outcome": "running"}},
            {"id": "second", "limits": limits(&["*"])},
            {"id": "e", "parent": "c", "tool_call": {"tool": "pay", "outcome": "failed"}},
        ]);
        let events: Vec<Event> = serde_json::from_value(events).unwrap();
        let records: Vec<_> = events.into_iter().map(|it| Record { event: Some(it), ..Record::default() }).collect();
        let scene = Scene::new("g", records, &[], Timestamp::default(), &|_| Default::default());
        let agents =
            |branch, end| Vec::from_iter(ceilings(&scene, branch, end).into_iter().map(|it| it.agent)).join(" ");
        assert_eq!([agents(0, Some(5)), agents(1, Some(5)), agents(1, None)], ["boss", "boss k*", "*"]);
    }
}
