//! Events as sentences, and which of a large goal's a reader needs.

use std::collections::HashMap;

use counterfoil_audit::{
    CheckedEntry,
    text::{count, word},
};
use counterfoil_proto::{
    Timestamp,
    event::{Approval, Cause, Decision, Event, Outcome, State, event::Kind},
};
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
    pub findings: Vec<String>,
    /// The content field `reason`, where it is disclosed.
    pub reason: Option<String>,
}

fn or<'a>(name: &'a str, none: &'a str) -> String {
    format!("{:.80}", if name.is_empty() { none } else { name })
}

fn answer(approval: &Approval) -> String {
    let verb = match approval.decision() {
        Decision::Allowed => "approved",
        Decision::Denied => "rejected",
        _ => "was asked about",
    };
    let what = match (approval.tool.as_str(), &approval.agent) {
        ("", Some(agent)) => format!("the handover to {:.80}", agent.name),
        ("", None) => format!("the request \"{:.80}\"", approval.request),
        (tool, _) => format!("the call to {tool:.80}"),
    };
    let most = approval.max_cost.as_ref().map(|most| format!(", for up to {most}")).unwrap_or_default();
    format!("{} {verb} {what}{most}", or(&approval.by, "someone"))
}

/// What `actor` did in `event`, or if `is_request` asked to do.
pub(crate) fn sentence(event: &Event, actor: &str, is_request: bool) -> String {
    let (is_named, actor) = (!actor.is_empty(), or(actor, "An agent that is not named"));
    let ending = |outcome: Outcome, decision: Decision| match (outcome, decision) {
        (Outcome::Ok, Decision::Denied) => ": denied, and it succeeded",
        (_, Decision::Denied) => ": denied",
        (Outcome::Ok, _) => ": it succeeded",
        (Outcome::Failed, _) => ": it FAILED",
        (Outcome::Cancelled, _) => ": it was called off",
        (Outcome::Running, _) => ": it began",
        (Outcome::Unspecified, _) => "",
    };
    let name =
        |agent: &Option<counterfoil_proto::event::Agent>| or(agent.as_ref().map_or("", |it| &it.name), "an agent");
    let stopped = if event.parent.is_empty() { "the whole goal".into() } else { format!("the branch of {actor}") };
    let Some(kind) = &event.kind else { return "An event of a kind that this version does not know".into() };
    match kind {
        Kind::Opened(opened) => format!("{} gave the goal to {}", or(&opened.person, "Someone"), name(&opened.agent)),
        Kind::ToolCall(call) if is_request => format!("{actor} asked to call {:.80}", call.tool),
        Kind::ToolCall(call) => format!("{actor} called {:.80}{}", call.tool, ending(call.outcome(), call.decision())),
        Kind::Handover(handover) if is_request => format!("{actor} asked to hand work to {}", name(&handover.to)),
        Kind::Handover(handover) if !is_named => {
            format!("{} was given work", name(&handover.to))
        }
        Kind::Handover(handover) => {
            format!(
                "{actor} handed work to {}{}",
                name(&handover.to),
                ending(Outcome::Unspecified, handover.decision())
            )
        }
        Kind::HandoverUpdate(update) if update.state() == State::Unspecified => format!("{actor} reported on its work"),
        Kind::HandoverUpdate(update) => format!("The work of {actor} was reported as {}", word(update.state())),
        Kind::Step(step) if step.model.is_empty() => {
            format!(
                "{actor} took a step ({}){}",
                or(&step.operation, "not named"),
                ending(step.outcome(), Decision::Unspecified)
            )
        }
        Kind::Step(step) => {
            format!("{actor} called the model {:.80}{}", step.model, ending(step.outcome(), Decision::Unspecified))
        }
        Kind::Message(message) => format!("{actor} sent a message to {}", name(&message.to)),
        Kind::Approval(approval) => format!("The agents' platform claims that {}", answer(approval)),
        Kind::Answered(approval) => format!("At the ledger, {}", answer(approval)),
        Kind::Stop(stop) => format!("The agents' platform claims that {} stopped {stopped}", or(&stop.by, "someone")),
        Kind::Stopped(stop) => format!("At the ledger, {} stopped {stopped}", or(&stop.by, "someone")),
        Kind::Closed(closed) => {
            let met = closed.met.map_or("", |met| if met { " as met" } else { " as not met" });
            format!("{actor} closed the goal{met}")
        }
        Kind::Decided(decided) => {
            let why = if decided.reason.is_empty() {
                String::new()
            } else {
                format!(": {}", decided.reason.trim_end_matches('.').replace('`', "\""))
            };
            format!("The ledger {} the request \"{:.80}\"{why}", word(decided.decision()), event.parent)
        }
        Kind::Erased(erased) => {
            let why = match erased.cause() {
                Cause::Requested => format!("at the request of {:.80}", erased.by),
                Cause::Lapsed => "because nobody had answered that request".into(),
                _ => "because its time had run out".into(),
            };
            format!("The content of {} was erased, {why}", count(erased.events.len(), "event"))
        }
        Kind::HoldPlaced(hold) => format!("{:.80} placed the legal hold {:.80}", hold.by, hold.id),
        Kind::HoldLifted(hold) => format!("{:.80} lifted {:.80}", hold.by, hold.id),
        Kind::Incident(incident) => {
            let (classes, wide) =
                (incident.classification.join(", "), if incident.widespread { ", widespread" } else { "" });
            format!("{:.80} reported {:.80} ({classes:.200}{wide})", incident.by, incident.id)
        }
        Kind::Disclosed(disclosed) => format!("Content was disclosed to {:.80}", disclosed.to),
        Kind::Issued(issued) => format!("{:.80} issued report {} on {:.80}", issued.by, issued.number, issued.incident),
    }
}

pub(super) struct Moments<'a> {
    scene: &'a Scene,
    entries: &'a [CheckedEntry],
    broken: HashMap<u32, Vec<String>>,
    /// The events' positions, in order of time.
    order: Vec<u32>,
}

impl<'a> Moments<'a> {
    pub fn new(scene: &'a Scene, entries: &'a [CheckedEntry]) -> Self {
        let marked = scene.nodes.iter().filter(|node| !node.findings.is_empty());
        let broken = marked.filter_map(|node| Some((node.event.as_ref()?.index, node.findings.clone()))).collect();
        let mut order: Vec<u32> = (0..entries.len() as u32).collect();
        order.sort_by_key(|index| event_of(&entries[*index as usize]).time);
        Self { scene, entries, broken, order }
    }

    fn kind(&self, index: u32) -> Option<&Kind> {
        event_of(&self.entries[index as usize]).kind.as_ref()
    }

    fn moment(&self, index: u32) -> Moment {
        let entry = &self.entries[index as usize];
        let (event, reason) = (event_of(entry), entry.fields.get("reason").and_then(Option::as_ref));
        Moment {
            event: index,
            time: event.time,
            what: sentence(event, self.scene.actor(index, event), entry.record.asked),
            findings: self.broken.get(&index).cloned().unwrap_or_default(),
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
        let branch = self.scene.judged.branch_of(index);
        match self.kind(index) {
            _ if self.scene.named.contains(&index) => 0,
            Some(Kind::Opened(_) | Kind::Closed(_) | Kind::Stop(_) | Kind::Stopped(_) | Kind::Incident(_)) => 1,
            Some(Kind::Handover(_)) if self.scene.is_above[branch] => 1,
            _ if self.broken.contains_key(&index) => 2,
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
