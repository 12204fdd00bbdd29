//! An event as a sentence.

use counterfoil_proto::{
    event::{Agent, Cause, Decision, Event, Handover, Outcome, State, ToolCall, event::Kind},
    ledger::{Node, node},
};
use counterfoil_record::text::{count, word};
use counterfoil_views::{answer_in_words, directive_in_words, limits_in_words, with_quotes};

use super::Scene;

impl Scene {
    /// What happened in the `event` at `index`, or if `is_request` what was asked. A span says too little by itself, so it is told as
    /// its `node` in the tree has it.
    pub(super) fn sentence(&self, index: u32, event: &Event, node: Option<&Node>, is_request: bool) -> String {
        let actor = self.actor(index, event);
        let (actor, kind) = match node.filter(|_| event.traced.is_some()).and_then(|node| node.kind.as_ref()) {
            Some(node::Kind::Branch(branch)) => {
                let giver = self.branches[self.branch_of(index)].1.and_then(|parent| self.branch(parent));
                let to = Some(Agent { name: branch.agent.clone(), ..Agent::default() });
                let handover = Handover { to, decision: branch.decision.unwrap_or_default(), ..Handover::default() };
                (giver.map_or("", |(_, giver)| &giver.agent), Kind::Handover(handover.into()))
            }
            Some(node::Kind::Call(call)) => {
                let holder = self.branch(self.branch_of(index)).map(|(_, holder)| holder.agent.as_str());
                let (outcome, decision) = (call.outcome().into(), call.decision().into());
                let report = ToolCall { tool: call.tool.clone(), outcome, decision, ..ToolCall::default() };
                (call.agent.as_deref().or(holder).unwrap_or(actor), Kind::ToolCall(report))
            }
            _ => return sentence(event, actor, is_request),
        };
        sentence(&Event { kind: Some(kind), ..Event::default() }, actor, is_request)
    }
}

fn or<'a>(name: &'a str, none: &'a str) -> String {
    format!("{:.80}", if name.is_empty() { none } else { name })
}

/// What `actor` did in `event`, or if `is_request` asked to do.
fn sentence(event: &Event, actor: &str, is_request: bool) -> String {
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
    let name = |agent: &Option<Agent>| or(agent.as_ref().map_or("", |it| &it.name), "an agent");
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
        Kind::Step(step) if is_request => format!("{actor} asked to call the model {}", or(&step.model, "(not named)")),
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
        Kind::Approval(approval) => format!("The agents' platform claims that {}", answer_in_words(approval)),
        Kind::Answered(approval) => format!("At the ledger, {}", answer_in_words(approval)),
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
            let recorded = match erased.findings.len() {
                0 => String::new(),
                findings => format!(". The ledger recorded {} as its own statement", count(findings, "finding")),
            };
            let events = count(erased.events.len(), "event");
            format!("The content of {events} was erased{}, {why}{recorded}", with_quotes(erased))
        }
        Kind::HoldPlaced(hold) => format!("{:.80} placed the legal hold {:.80}", hold.by, hold.id),
        Kind::HoldLifted(hold) => format!("{:.80} lifted {:.80}", hold.by, hold.id),
        Kind::Incident(incident) => {
            let (classes, wide) =
                (incident.classification.join(", "), if incident.widespread { ", widespread" } else { "" });
            format!("{:.80} reported {:.80} ({classes:.200}{wide})", incident.by, incident.id)
        }
        Kind::Limits(limits) => format!("The ledger put in force {:.300}", limits_in_words(limits)),
        Kind::Directive(directive) => format!("{:.300}", directive_in_words(directive)),
        Kind::Settled(settled) => {
            format!("At the ledger, {:.80} declared that \"{:.80}\" ran no longer", settled.by, event.parent)
        }
        Kind::Overdrawn(it) => {
            format!("The ledger found that the goal took the mandate {:.80} past its budget", it.mandate)
        }
        Kind::Retired(_) => "The ledger retired the goal".into(),
        Kind::Signed(_) => "Earlier events were signed".into(),
        Kind::Disclosed(disclosed) => format!("Content was disclosed to {:.80}", disclosed.to),
        Kind::Issued(issued) => format!("{:.80} issued report {} on {:.80}", issued.by, issued.number, issued.incident),
    }
}
