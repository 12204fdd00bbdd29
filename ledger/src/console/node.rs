//! The panel beside the tree: all about the chosen node.

use std::{collections::BTreeSet, slice::from_ref};

use askama::Template;
use counterfoil_proto::{
    event::{Ban, Ceilings, Shape, Step, directive::Change},
    ledger::{Basis, node::Kind},
    time,
};
use counterfoil_record::text::word;
use counterfoil_rules::Rule;
use counterfoil_views::{Caption, Detail, amount, banned_in_words, group_in_words, meaning, scope_in_words};

use super::{
    content::Contents,
    frame::{Problem, Shown, render},
    goal::{Heading, Visit},
    links::{Place, ban_path, exact, is_ledgers},
    tree::Look,
    words::{ago, clock, figure, length, seconds},
};
use crate::api::Call;

#[derive(Template)]
#[template(path = "node.html")]
struct Panel<'a> {
    call: &'a Call,
    place: &'a Place,
    detail: &'a Detail,
    look: Look,
    contents: Contents,
    /// What each report says, with its index, if they contradict each other.
    reports: Vec<(u32, String)>,
    witnessed: u32,
    hue: usize,
    /// The page of the mandate that it names.
    mandate: Option<String>,
    /// Whether its goal is an agent's.
    is_work: bool,
}

impl Panel<'_> {
    fn is_branch(&self) -> bool {
        self.detail.handover.is_some()
    }

    /// The page of the branch that it is, or lies in.
    fn of_branch(&self, page: &str) -> String {
        self.place.at(page, if let [_, .., own] = &self.detail.path[..] { &own.key } else { "" })
    }

    /// Why the ledger held or denied it.
    fn reason(&self) -> Option<&str> {
        match self.detail.row.node.kind.as_ref()? {
            Kind::Branch(branch) => branch.reason.as_deref(),
            Kind::Call(call) | Kind::ModelCall(call) => call.reason.as_deref(),
            _ => None,
        }
    }

    /// The change that it records, if it is one of the limits.
    fn change(&self) -> Option<&Change> {
        if let Some(Kind::Directive(directive)) = &self.detail.row.node.kind { directive.change.as_ref() } else { None }
    }

    /// The ceilings and the bans that it puts in force.
    fn stated(&self) -> (&[Ceilings], &[Ban]) {
        match (&self.detail.row.node.kind, self.change()) {
            (Some(Kind::Limits(limits)), _) => (&limits.ceilings, &limits.bans),
            (_, Some(Change::Ceilings(ceilings))) => (from_ref(ceilings), &[]),
            (_, Some(Change::Ban(ban))) => (&[], from_ref(ban)),
            _ => (&[], &[]),
        }
    }

    fn may_settle(&self) -> bool {
        self.detail.row.node.event.is_some() && self.call.caller.may("LedgerService/Settle")
    }

    /// Each fact that is known, with its label.
    fn identity(&self) -> Vec<(&'static str, String)> {
        let Detail { agent, submitter, handover, row, .. } = self.detail;
        let mut facts = Vec::new();
        if let (Some(Kind::Branch(branch)), Some(handover)) = (&row.node.kind, handover) {
            let card = |card: &counterfoil_proto::event::Card| {
                format!("{} ({})", card.url, if card.verified { "signature verified" } else { "not verified" })
            };
            facts.extend([
                ("For", branch.person().to_owned()),
                ("Owner", branch.owner().to_owned()),
                (
                    "Kind",
                    Some(handover.shape()).filter(|shape| *shape != Shape::Unspecified).map(word).unwrap_or_default(),
                ),
                ("Through", branch.via.as_ref().map(|via| via.tool.clone()).unwrap_or_default()),
                (
                    "Giver",
                    branch.inferred.map(|_| format!("inferred by {}", word(branch.inferred()))).unwrap_or_default(),
                ),
                ("Purpose", handover.purpose.clone()),
                ("Legal basis", handover.legal_basis.clone()),
                ("Version", agent.version.clone()),
                ("Model", agent.model_digest.clone()),
                ("Prompt", agent.prompt_digest.clone()),
                ("Tool list", agent.tools_digest.clone()),
                ("Card", agent.card.as_ref().map(card).unwrap_or_default()),
                ("Missing parent", branch.missing_parent().to_owned()),
            ]);
        } else if row.span.is_some() || matches!(row.node.kind, Some(Kind::Call(_))) {
            let named = if let Some(Kind::Call(call)) = &row.node.kind { call.agent.clone() } else { None };
            facts.push(("Agent", named.unwrap_or_else(|| agent.name.clone())));
        }
        facts.extend((!facts.is_empty()).then(|| ("Workload", agent.workload.clone())));
        facts.push(("Sent by", submitter.clone()));
        facts.extend(row.node.event.as_ref().map(|event| ("Event id", event.id.clone())));
        facts.retain(|(_, fact)| !fact.is_empty());
        facts
    }

    /// Each limit that either scope has: its label, the branch's own, and its parent's.
    fn scopes(&self) -> Vec<(&'static str, Option<String>, Option<String>)> {
        let [own, parent] =
            self.detail.scopes.each_ref().map(|scope| scope.as_ref().map(scope_in_words).unwrap_or_default());
        let find =
            |all: &[(&str, String)], label: &str| all.iter().find(|(it, _)| *it == label).map(|(_, said)| said.clone());
        let labels = own.iter().chain(parent.iter().filter(|(label, _)| find(&own, label).is_none()));
        labels.map(|(label, _)| (*label, find(&own, label), find(&parent, label))).collect()
    }
}

fn step_name(step: &Step) -> String {
    let name = format!("{} {}", step.operation, step.model);
    Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or("step").into()
}

fn step_cost(step: &Step) -> String {
    let cost = step.cost.clone().unwrap_or_default();
    let tokens = format!("{} tokens in, {} out", figure(cost.input_tokens), figure(cost.output_tokens));
    let parts = cost
        .money
        .map(|money| money.to_string())
        .into_iter()
        .chain((cost.input_tokens | cost.output_tokens > 0).then_some(tokens));
    parts.collect::<Vec<_>>().join(", ")
}

/// The reports of a node that contradict each other. A finding on many nodes also names the reports of the others.
async fn conflicting_reports(visit: &Visit, detail: &Detail) -> Result<Vec<(u32, String)>, Problem> {
    let is_conflict = |rule: &String| rule == Rule::ConflictingReport.name();
    if !detail.row.node.findings.iter().any(is_conflict) {
        return Ok(Vec::new());
    }
    let alone = detail.findings.iter().filter(|it| is_conflict(&it.rule) && (it.count == 1 || detail.events.len() < 2));
    let named = alone.flat_map(|finding| &finding.events).map(|event| event.index);
    let indexes: BTreeSet<u32> = named.chain(detail.events.iter().copied()).collect();
    let entries = visit.call.events_at(&exact(&visit.goal.goal), &Vec::from_iter(indexes), true).await?;
    Ok(entries.iter().filter_map(|entry| Some((entry.index(), Caption::of_report(entry.event.as_ref()?)?))).collect())
}

/// Content is read again after an erasure, so that a page that is left open does not keep it.
pub(super) async fn panel(
    visit: &Visit,
    head: &Heading,
    mut detail: Detail,
    erasures: usize,
) -> Result<String, Problem> {
    let Visit { call, shown, goal, place, .. } = visit;
    call.mark_stated(&mut detail.findings);
    let (detail, hue) = (&detail, head.hue(&detail.agent.name));
    let reports = conflicting_reports(visit, detail).await?;
    let key = Shown::key(&[&goal.key, &format!("{:?} {erasures}", detail.events), &call.caller.sender.name]);
    let contents = Contents::read(call, shown, key, &goal.goal, &detail.events).await?;
    let mut look = Look::of(&detail.row, head, &time::now());
    if let Some(step) = &detail.step {
        (look.caption.title, look.caption.sort, look.icon) =
            (step_name(step), if step.model.is_empty() { "step" } else { "model call" }, "model");
    }
    let named = if let Some(Kind::Overdrawn(overdrawn)) = &detail.row.node.kind { &*overdrawn.mandate } else { "" };
    let (mandate, is_work) = (visit.mandate(named).await?, !is_ledgers(&goal.goal));
    render(&Panel {
        call,
        place,
        detail,
        look,
        contents,
        reports,
        witnessed: goal.witnessed_events,
        hue,
        mandate,
        is_work,
    })
}
