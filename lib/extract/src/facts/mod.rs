//! What one goal's evidence shows of an incident.

mod chain;
mod conflicts;
mod dates;
mod sentence;
mod stated;
mod timeline;

use std::collections::BTreeSet;

pub(crate) use chain::{ChainOfAuthority, Shown};
use counterfoil_proto::{
    Timestamp,
    event::{Event, Record, event},
    ledger::{Branch, Change, Finding, Flight, Node, Reference, Score, Verdict, node::Kind},
};
use counterfoil_record::{
    CheckedEntry, Contents,
    evidence::Anchors,
    is_reported,
    signatures::{Attribution, Signatures},
};
use counterfoil_rules::Options;
use counterfoil_tlog::{EventProof, GoalKey, SignedCheckpoint};
use counterfoil_views::{Judged, find_event, judge};
pub use dates::witnessed_by;
pub(crate) use dates::{Dates, Stretch};
use serde::Serialize;
pub(crate) use stated::covers;
pub(crate) use timeline::Moment;

/// `name` as `goal` knows it. `GOAL#17` is a position in that goal alone, and `GOAL#pay` an id or an agent there.
pub fn in_goal<'a>(name: &'a str, goal: &str) -> &'a str {
    match name.strip_prefix(goal).and_then(|rest| Some((rest, rest.strip_prefix('#')?))) {
        Some((position, digits)) if digits.parse::<u32>().is_ok() => position,
        Some((_, own)) if !own.is_empty() => own,
        _ => name,
    }
}

/// A goal as its evidence alone is judged, with the incident's place in it.
pub(crate) struct Scene {
    pub judged: Judged,
    pub nodes: Vec<Node>,
    /// For each branch, its node and the branch above it.
    branches: Vec<(usize, Option<usize>)>,
    /// For each branch, its position in the judged tree, and the other way round.
    in_tree: Vec<usize>,
    turns: Vec<usize>,
    /// The positions of the events that the submitter names.
    pub named: Vec<u32>,
    /// For each branch, whether it is the incident's or lies in that.
    pub is_inside: Vec<bool>,
    /// For each branch, whether it is the incident's or lies above that.
    pub is_above: Vec<bool>,
}

impl Scene {
    pub fn new(goal: &str, records: Vec<Record>, names: &[String], now: Timestamp, contents: Contents<'_>) -> Self {
        let ids = || records.iter().map(|record| record.event.as_ref().map_or("", |event| &event.id));
        let named: BTreeSet<u32> = names.iter().filter_map(|name| find_event(ids(), in_goal(name, goal))).collect();
        let judged = judge(records.into_iter().map(stated::without_statements), Options::default(), now, contents);
        let (in_tree, mut turns) = (judged.branches_in_order(), vec![0; judged.tree().branches().len()]);
        in_tree.iter().enumerate().for_each(|(turn, branch)| turns[*branch] = turn);
        let (nodes, mut branches, mut path) = (judged.whole().nodes(), Vec::new(), Vec::new());
        for (at, node) in nodes.iter().enumerate().filter(|(_, node)| matches!(node.kind, Some(Kind::Branch(_)))) {
            path.truncate(node.depth as usize);
            branches.push((at, path.last().copied()));
            path.push(branches.len() - 1);
        }
        let (mut is_inside, mut is_above) = (vec![names.is_empty(); branches.len()], vec![false; branches.len()]);
        for branch in named.iter().map(|index| turns[judged.tree().branch_of(*index)]) {
            (is_inside[branch], is_above[branch]) = (true, true);
        }
        for (at, parent) in branches.iter().enumerate().filter_map(|(at, (_, parent))| Some((at, (*parent)?))) {
            is_inside[at] |= is_inside[parent];
        }
        for (at, parent) in branches.iter().enumerate().rev().filter_map(|(at, (_, parent))| Some((at, (*parent)?))) {
            is_above[parent] |= is_above[at];
        }
        Self { judged, nodes, branches, in_tree, turns, named: named.into_iter().collect(), is_inside, is_above }
    }

    /// The branch that the event at `index` belongs to.
    pub fn branch_of(&self, index: u32) -> usize {
        self.turns[self.judged.tree().branch_of(index)]
    }

    /// Whether `branch` of the judged tree is the incident's, or lies in or above that.
    #[cfg(feature = "issue")]
    pub fn is_of_incident(&self, branch: usize) -> bool {
        self.is_inside[self.turns[branch]] || self.is_above[self.turns[branch]]
    }

    fn branch(&self, at: usize) -> Option<(&Node, &Branch)> {
        let node = &self.nodes[self.branches[at].0];
        if let Some(Kind::Branch(branch)) = &node.kind { Some((node, branch)) } else { None }
    }

    /// The agent that acted in the event at `index`.
    fn actor<'a>(&'a self, index: u32, event: &'a Event) -> &'a str {
        let home = self.branch_of(index);
        let starts_it = self.branch(home).is_some_and(|(node, branch)| {
            node.event.as_ref().is_some_and(|event| event.index == index)
                || branch.via.as_ref().is_some_and(|via| via.reports.contains(&index))
        });
        let holder = if starts_it { self.branches[home].1 } else { Some(home) };
        let name = holder.and_then(|holder| self.branch(holder)).map_or("", |(_, branch)| &branch.agent);
        if event.agent.is_empty() { name } else { &event.agent }
    }
}

/// What a witness signed, and when. Only `verify` can tell whether the signature is that witness's.
#[derive(Serialize)]
pub(crate) struct Cosignature {
    pub witness: String,
    /// `first_event`, `last_event` or `length`.
    pub of: &'static str,
    pub time: Timestamp,
}

#[derive(Default, Serialize)]
pub(crate) struct ContentCounts {
    pub disclosed: usize,
    pub withheld: usize,
    pub erased: usize,
}

#[derive(Serialize)]
pub(crate) struct Facts {
    pub goal: String,
    /// The name of the file with its evidence.
    pub evidence: String,
    pub events: usize,
    pub content: ContentCounts,
    /// The positions of the events that the submitter names.
    pub incident_events: Vec<u32>,
    /// The positions in `tree` of the branches that are the incident's or lie in it.
    pub incident_branches: Vec<usize>,
    /// It counts what is proven, and its verdict is a failure for a stated finding too.
    pub score: Score,
    pub findings: Vec<Finding>,
    pub unknown: Vec<Finding>,
    /// What the ledger found with content that is erased, and then with content that is withheld here.
    pub stated_findings: Vec<Finding>,
    /// How many of those an erasure recorded.
    #[serde(skip)]
    recorded: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conflicting_reports: Vec<conflicts::Account>,
    /// The position of the event that closed the goal.
    #[serde(skip)]
    pub closing: Option<u32>,
    pub chains: Vec<ChainOfAuthority>,
    pub timeline: Vec<Moment>,
    pub approvals: Vec<Moment>,
    pub stops: Vec<Moment>,
    pub in_flight: Vec<Flight>,
    pub undo_plan: Vec<Change>,
    pub witnesses: Vec<Cosignature>,
    pub dates: Dates,
    /// How many of the events that agents reported came from a sender whom the ledger did not authenticate.
    pub unauthenticated: usize,
    /// Who signed the events, by the keys that those give, if anybody did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signatures: Option<Attribution>,
    pub tree: Vec<Node>,
    /// For each event, whether it lies in the incident's branch.
    #[serde(skip)]
    inside: Vec<bool>,
}

pub(crate) fn event_of(entry: &CheckedEntry) -> &Event {
    static NONE: std::sync::LazyLock<Event> = std::sync::LazyLock::new(Event::default);
    entry.record.event.as_ref().unwrap_or(&NONE)
}

impl Facts {
    /// `evidence` is left empty, and [`Self::add_stated`] comes next.
    pub fn new(
        anchors: &Anchors,
        dating: &[EventProof],
        entries: &[CheckedEntry],
        names: &[String],
        now: Timestamp,
    ) -> Self {
        let contents = |index: u32| entries[index as usize].fields.clone();
        let records = entries.iter().map(|entry| entry.record.clone()).collect();
        let scene = Scene::new(&anchors.goal, records, names, now, &contents);
        let whole = scene.judged.whole();
        let (findings, unknown): (Vec<_>, _) =
            whole.findings().into_iter().partition(|finding| finding.verdict() == Verdict::Fail);
        let recorded = stated::recorded(entries, now, &contents);
        let sum = |count: fn(&CheckedEntry) -> usize| entries.iter().map(count).sum();
        let moments = timeline::Moments::new(&scene, entries);
        let inside = scene.branches.iter().zip(&scene.is_inside).filter(|(_, is_inside)| **is_inside);
        Self {
            goal: anchors.goal.clone(),
            evidence: String::new(),
            events: entries.len(),
            content: ContentCounts {
                disclosed: sum(|entry| entry.disclosed),
                withheld: sum(|entry| entry.withheld),
                erased: sum(|entry| entry.erased.len()),
            },
            incident_events: scene.named.clone(),
            incident_branches: inside.map(|((node, _), _)| *node).collect(),
            score: scene.judged.score(),
            chains: chain::chains(&scene, entries),
            timeline: moments.timeline(),
            approvals: moments.approvals(),
            stops: moments.stops(),
            in_flight: whole.in_flight(None),
            undo_plan: whole.undo_plan(),
            witnesses: witnesses(anchors),
            dates: Dates::new(entries, [&anchors.first_proof, &anchors.last_proof].into_iter().chain(dating)),
            unauthenticated: sum(|it| {
                usize::from(is_reported(event_of(it).kind.as_ref()) && it.record.submitter.is_empty())
            }),
            signatures: signatures(&anchors.goal, entries),
            conflicting_reports: conflicts::accounts(&scene, entries, findings.iter().chain(&recorded)),
            closing: scene.judged.tree().closing().map(|close| close.index),
            recorded: recorded.len(),
            stated_findings: recorded,
            findings,
            unknown,
            inside: (0..entries.len() as u32).map(|index| scene.is_inside[scene.branch_of(index)]).collect(),
            tree: scene.nodes.into_iter().map(|node| with_statements(node, entries)).collect(),
        }
    }

    pub fn is_inside(&self, event: Option<&Reference>) -> bool {
        event.and_then(|event| self.inside.get(event.index as usize)) == Some(&true)
    }
}

/// An erasure's node as its event has it, with the findings that it recorded.
fn with_statements(mut node: Node, entries: &[CheckedEntry]) -> Node {
    if let (Some(Kind::Erased(shown)), Some(at)) = (&mut node.kind, &node.event)
        && let Some(event::Kind::Erased(erased)) = &event_of(&entries[at.index as usize]).kind
    {
        shown.findings.clone_from(&erased.findings);
    }
    node
}

fn signatures(goal: &str, entries: &[CheckedEntry]) -> Option<Attribution> {
    let (leaves, mut signatures) = (Vec::from_iter(entries.iter().map(|entry| entry.leaf)), Signatures::default());
    entries.iter().enumerate().for_each(|(index, entry)| signatures.push(&entry.record, &leaves[..index]));
    (!signatures.is_empty()).then(|| signatures.attribute(GoalKey::of(goal), None))
}

fn witnesses(anchors: &Anchors) -> Vec<Cosignature> {
    let signed: [(_, Option<&SignedCheckpoint>); 3] = [
        ("first_event", Some(&anchors.first_proof.checkpoint)),
        ("last_event", Some(&anchors.last_proof.checkpoint)),
        ("length", anchors.goal_checkpoint.as_ref()),
    ];
    let lines = signed.into_iter().flat_map(|(of, signed)| {
        signed.into_iter().flat_map(|signed| &signed.note().signatures).map(move |signature| (of, signature))
    });
    let cosignature = |(of, signature): (_, &counterfoil_tlog::Signature)| {
        let (witness, seconds) = signature.as_cosignature()?;
        // A cosignature's time is rounded down. An event is dated from above, and a length from below.
        let seconds = i64::try_from(seconds).ok()?.saturating_add((of != "length").into()).min(Timestamp::MAX_SECONDS);
        Some(Cosignature { witness: witness.to_owned(), of, time: Timestamp { seconds, nanos: 0 } })
    };
    lines.filter_map(cosignature).collect()
}
