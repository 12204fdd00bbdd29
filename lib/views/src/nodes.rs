//! The tree as the API gives it.

use counterfoil_proto::{
    event::{Decision, Names, Outcome, event::Kind},
    ledger::{Branch, Call, Node, Settlement, node},
};
use counterfoil_rules::{
    said,
    tree::{Item, Origin, Work},
    work::Course,
};

use super::View;

fn is_denied_step(item: &Item) -> bool {
    matches!(&item.work, Work::Step(step) if step.course.decision() == Decision::Denied)
}

/// Steps are only counted, unless they are unread or were denied, and a call that carries a handover is shown with it.
pub(super) fn is_node(item: &Item) -> bool {
    item.carried.is_none() && (!item.is_step() || item.fact.unread().is_some() || is_denied_step(item))
}

impl View<'_> {
    /// The tree, as [`Node`] describes it. What a step or a carrying call breaks is marked on its branch.
    pub fn nodes(&self) -> Vec<Node> {
        self.items().filter(|item| is_node(item)).map(|item| self.node(item)).collect()
    }

    pub(super) fn node(&self, item: &Item) -> Node {
        let judged = self.judged;
        let kind = match &item.work {
            Work::Branch(branch) => Some(node::Kind::Branch(Box::new(self.branch(item, *branch)))),
            Work::Call(_) => self.call(item).map(node::Kind::Call),
            Work::Step(step) if is_denied_step(item) => item.step().map(|asked| {
                node::Kind::ModelCall(Call {
                    tool: if asked.model.is_empty() { &asked.operation } else { &asked.model }.clone(),
                    outcome: if step.course.ran() { Outcome::Ok } else { Outcome::Unspecified }.into(),
                    decision: Some(Decision::Denied.into()),
                    cost: step.cost(&item.fact).filter(|_| step.course.ran()),
                    reports: vec![item.fact.event.index],
                    reason: reason(&step.course),
                    ..Call::default()
                })
            }),
            Work::Step(_) => item.fact.unread().cloned().map(node::Kind::Unread),
            Work::Other => match item.other() {
                Some(Kind::Settled(settled)) => {
                    let work = self.tree.settled_by(item).map_or(0, |work| work.fact.event.index);
                    Some(node::Kind::Settlement(Settlement { work, settled: Some(settled.clone()) }))
                }
                kind => kind.cloned().and_then(other),
            },
        };
        let shown_with = judged
            .carrier(item)
            .into_iter()
            .chain(judged.children(item).filter(|child| child.is_step() && !is_denied_step(child)));
        let mut findings = Vec::new();
        for rule in [item].into_iter().chain(shown_with).flat_map(|item| judged.broken_by(item)) {
            findings.extend(findings.iter().all(|name| name != rule.name()).then(|| rule.to_string()));
        }
        let reaction = judged.meeting(item).map(|meeting| meeting.reaction.into());
        Node { depth: self.depth(item), event: self.tree.reference(item), kind, findings, reaction }
    }

    fn branch(&self, item: &Item, at: usize) -> Branch {
        let (branch, opened) = (&self.tree.branches()[at], self.tree.opened().filter(|_| at == 0));
        let handed = &branch.handed;
        let derived = handed.course.ruling().and_then(|decided| decided.scope.as_ref());
        Branch {
            agent: handed.name().to_owned(),
            person: opened.and_then(|opened| said(opened.person.clone())),
            owner: opened.and_then(|opened| said(opened.owner.clone())),
            stoppers: opened.and_then(|opened| said(Names { items: opened.stoppers.clone() })),
            scope: derived.or(handed.said().scope.as_ref()).cloned(),
            shape: said(handed.said().shape),
            state: said(handed.state().into()),
            decision: said(handed.course.decision().into()),
            via: self.judged.carrier(item).and_then(|carrier| self.call(carrier)),
            steps: branch.step_count - self.judged.children(item).filter(|child| is_denied_step(child)).count() as u32,
            missing_parent: branch.missing_parent.clone(),
            cycle_at: branch.cycle_at.clone(),
            cost: Some(self.judged.weight(item).spent.amount()),
            reason: reason(&handed.course),
            inferred: said(branch.inferred.into()),
            hand_back: said(branch.origin == Origin::HandBack),
        }
    }

    fn call(&self, item: &Item) -> Option<Call> {
        let names = |names: Vec<&str>| said(Names { items: names.into_iter().map(str::to_owned).collect() });
        item.call().map(|call| Call {
            tool: call.said.tool.clone(),
            outcome: call.outcome().into(),
            decision: said(call.course.decision().into()),
            agent: said(item.fact.agent.clone()).filter(|agent| agent != self.judged.holder(item.holder)),
            cost: call.cost().filter(|_| call.course.ran()),
            reports: call.reports().map(|report| report.event.index).collect(),
            reason: reason(&call.course),
            capabilities: names(call.capabilities()),
            aliases: names(call.aliases()),
            owner_in_doubt: said(self.tree.is_owner_in_doubt(item)),
        })
    }
}

fn reason(course: &Course) -> Option<String> {
    said(course.ruling()?.reason.clone())
}

fn other(kind: Kind) -> Option<node::Kind> {
    Some(match kind {
        Kind::Message(message) => node::Kind::Message(message),
        Kind::Opened(opened) => node::Kind::IgnoredOpening(opened),
        Kind::Approval(approval) => node::Kind::ClaimedApproval(approval),
        Kind::Stop(stop) => node::Kind::ClaimedStop(stop),
        Kind::Closed(closed) => node::Kind::Closed(closed),
        Kind::Answered(approval) => node::Kind::Answered(approval),
        Kind::Stopped(stop) => node::Kind::Stopped(stop),
        Kind::Erased(erased) => node::Kind::Erased(erased),
        Kind::HoldPlaced(hold) => node::Kind::HoldPlaced(hold),
        Kind::HoldLifted(hold) => node::Kind::HoldLifted(hold),
        Kind::Incident(incident) => node::Kind::Incident(incident),
        Kind::Disclosed(disclosed) => node::Kind::Disclosed(disclosed),
        Kind::Issued(issued) => node::Kind::Issued(issued),
        Kind::Limits(limits) => node::Kind::Limits(limits),
        Kind::Directive(directive) => node::Kind::Directive(directive),
        Kind::Overdrawn(overdrawn) => node::Kind::Overdrawn(overdrawn),
        Kind::ToolCall(_)
        | Kind::Step(_)
        | Kind::Handover(_)
        | Kind::HandoverUpdate(_)
        | Kind::Decided(_)
        | Kind::Signed(_)
        // A goal that has it has no other event to show.
        | Kind::Retired(_)
        | Kind::Settled(_) => {
            return None;
        }
    })
}
