//! Which of a goal's events a reader needs, in order of time.

use std::collections::HashMap;

use counterfoil_proto::{
    Timestamp,
    event::{Decision, Outcome, event::Kind},
    ledger::{Node, node},
};
use counterfoil_record::CheckedEntry;
use counterfoil_views::Caption;
use serde::Serialize;

use super::{Scene, event_of};

/// A timeline has so many events, and more only if the submitter names them.
const LENGTH: usize = 60;
/// No one sort of notable event takes more of those.
const OF_ONE_SORT: usize = 15;

#[derive(Serialize)]
pub(crate) struct Moment {
    pub event: u32,
    /// By the clock of whoever reported it.
    pub time: Option<Timestamp>,
    pub what: String,
    /// The capabilities and aliases of a call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<String>,
    pub findings: Vec<String>,
    /// The content field `reason`, where it is disclosed.
    pub reason: Option<String>,
}

pub(super) struct Moments<'a> {
    scene: &'a Scene,
    entries: &'a [CheckedEntry],
    /// By the position of its event.
    nodes: HashMap<u32, &'a Node>,
    /// The positions of the events that can be shown, in order of time.
    order: Vec<u32>,
}

impl<'a> Moments<'a> {
    pub fn new(scene: &'a Scene, entries: &'a [CheckedEntry]) -> Self {
        let nodes = HashMap::from_iter(scene.nodes.iter().filter_map(|node| Some((node.event.as_ref()?.index, node))));
        // Most of a trace is a framework's own steps, and further reports of the same work.
        let is_shown = |index: &u32| {
            let event = event_of(&entries[*index as usize]);
            event.traced.is_none() && !matches!(event.kind, Some(Kind::Signed(_)))
                || nodes.contains_key(index)
                || scene.named.contains(index)
        };
        let mut order: Vec<u32> = (0..entries.len() as u32).filter(is_shown).collect();
        order.sort_by_key(|index| event_of(&entries[*index as usize]).time);
        Self { scene, entries, nodes, order }
    }

    fn kind(&self, index: u32) -> Option<&Kind> {
        event_of(&self.entries[index as usize]).kind.as_ref()
    }

    fn moment(&self, index: u32) -> Moment {
        let (entry, node) = (&self.entries[index as usize], self.nodes.get(&index).copied());
        let (event, reason) = (event_of(entry), entry.fields.get("reason").and_then(Option::as_ref));
        Moment {
            event: index,
            time: event.time,
            what: self.scene.sentence(index, event, node, entry.record.asked),
            other_names: node.map(|node| Caption::of(node, false).other_names).unwrap_or_default(),
            findings: node.map(|node| node.findings.clone()).unwrap_or_default(),
            reason: reason.map(|reason| format!("{:.300}", String::from_utf8_lossy(reason))),
        }
    }

    fn all(&self, is_wanted: impl Fn(&Kind) -> bool) -> Vec<Moment> {
        let wanted = self.order.iter().filter(|index| self.kind(**index).is_some_and(&is_wanted));
        wanted.map(|index| self.moment(*index)).collect()
    }

    pub fn approvals(&self) -> Vec<Moment> {
        self.all(|kind| match kind {
            Kind::Decided(decided) => decided.decision() == Decision::Held || !decided.approval.is_empty(),
            _ => matches!(kind, Kind::Approval(_) | Kind::Answered(_)),
        })
    }

    pub fn stops(&self) -> Vec<Moment> {
        self.all(|kind| matches!(kind, Kind::Stop(_) | Kind::Stopped(_)))
    }

    /// How notable an event is, from 0 for the most to 3, and then 4 in the incident's branch and 5 outside.
    fn sort(&self, index: u32) -> usize {
        let (branch, node) = (self.scene.branch_of(index), self.nodes.get(&index));
        match self.kind(index) {
            _ if self.scene.named.contains(&index) => 0,
            Some(Kind::Opened(_) | Kind::Closed(_) | Kind::Stop(_) | Kind::Stopped(_) | Kind::Incident(_)) => 1,
            _ if self.scene.is_above[branch]
                && node.is_some_and(|it| matches!(it.kind, Some(node::Kind::Branch(_)))) =>
            {
                1
            }
            _ if node.is_some_and(|node| !node.findings.is_empty()) => 2,
            Some(Kind::ToolCall(call)) if call.outcome() == Outcome::Failed => 3,
            Some(Kind::Approval(_) | Kind::Answered(_) | Kind::Erased(_) | Kind::Issued(_)) => 3,
            _ if self.scene.is_inside[branch] => 4,
            _ => 5,
        }
    }

    /// All events of a small goal. Of a large one, those that are notable and those nearest to the incident.
    pub fn timeline(&self) -> Vec<Moment> {
        let sorts: Vec<usize> = self.order.iter().map(|index| self.sort(*index)).collect();
        let centre = [0, 2, 3].iter().find_map(|wanted| sorts.iter().position(|sort| sort == wanted)).unwrap_or(0);
        let mut turns: Vec<usize> = (0..sorts.len()).collect();
        turns.sort_by_key(|turn| turn.abs_diff(centre));
        let (mut seen, mut has_opening) = ([0; 6], false);
        let rank = |turn: usize| {
            if matches!(self.kind(self.order[turn]), Some(Kind::Opened(_)))
                && !std::mem::replace(&mut has_opening, true)
            {
                return (0, turn);
            }
            seen[sorts[turn]] += 1;
            (if (1..4).contains(&sorts[turn]) && seen[sorts[turn]] > OF_ONE_SORT { 5 } else { sorts[turn] }, turn)
        };
        let mut ranked: Vec<(usize, usize)> = turns.into_iter().map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.truncate(LENGTH.max(self.scene.named.len() + OF_ONE_SORT));
        ranked.sort_by_key(|(_, turn)| *turn);
        ranked.into_iter().map(|(_, turn)| self.moment(self.order[turn])).collect()
    }
}
