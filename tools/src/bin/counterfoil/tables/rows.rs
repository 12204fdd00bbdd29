//! The columns of each table, and the rows that a judged goal gives. Each `Default` stands for its table's schema.

use std::collections::{BTreeMap, BTreeSet};

use counterfoil_proto::{
    Timestamp,
    event::{Decision, Money, event::Kind},
    ledger::{self, Amount, Finding, Score, Summary, Verdict},
};
use counterfoil_record::Fact;
use counterfoil_rules::{
    tree::{Item, Tree},
    work::{Moment, Spend},
};
use serde::Serialize;

use super::{
    fetch::Fetched,
    table::{
        Cell::{self, Flag, Number, Text, Texts, Time},
        Row,
    },
};
use crate::output::word;

/// An enum's value as JSON spells it, or nothing for one that is not given.
fn stated<T: Default + PartialEq + Serialize>(value: T) -> String {
    if value == T::default() { String::new() } else { word(value) }
}

fn index(index: Option<u32>) -> Cell<'static> {
    Number(index.map(Into::into))
}

/// Money in several currencies has no sum, and is null.
fn cost(amount: &Amount) -> Row<'_> {
    let money: Option<&Money> = amount.money.first().filter(|_| amount.money.len() == 1);
    vec![
        ("cost", Cell::Money(money.map(|money| money.micros))),
        ("currency", Text(money.map_or("", |money| &money.currency))),
        ("input_tokens", Cell::number(amount.input_tokens)),
        ("output_tokens", Cell::number(amount.output_tokens)),
    ]
}

fn subjects<'a>(facts: impl Iterator<Item = &'a Fact>) -> Vec<&'a str> {
    BTreeSet::from_iter(facts.flat_map(|fact| &fact.subjects).map(String::as_str)).into_iter().collect()
}

fn version(tree: &Tree, branch: usize) -> &str {
    tree.branches()[branch].handed.said().to.as_ref().map_or("", |agent| &agent.version)
}

/// Whether `fact` reports a handover or a call, and does not only lie in a branch.
pub fn is_report(fact: &Fact) -> bool {
    use Kind::{Handover, HandoverUpdate, Opened, Step, ToolCall};
    matches!(fact.kind, Some(Opened(_) | Handover(_) | HandoverUpdate(_) | ToolCall(_) | Step(_)))
}

/// The index of the event by which the tables know `item`. A branch that no event started has none.
fn event_of(item: &Item) -> Option<u32> {
    Some(item.fact.event.index).filter(|_| !item.fact.event.id.is_empty())
}

#[derive(Default)]
pub struct Goal<'a> {
    listed: ledger::Goal,
    summary: Summary,
    score: Score,
    cost: Amount,
    state: String,
    verdict: String,
    group: &'a str,
    version: &'a str,
    subjects: Vec<&'a str>,
    last_seen: Option<Timestamp>,
}

impl<'a> Goal<'a> {
    pub fn of(goal: &'a Fetched) -> Self {
        let (tree, summary, score) = (goal.judged.tree(), goal.judged.summary(), goal.score.clone());
        Self {
            listed: goal.listed.clone(),
            cost: summary.cost.clone().unwrap_or_default(),
            state: word(summary.state()),
            verdict: word(score.verdict()),
            group: &goal.group,
            version: version(tree, 0),
            subjects: subjects(tree.facts().iter().map(|fact| &**fact)),
            last_seen: tree.facts().last().and_then(|fact| fact.received),
            summary,
            score,
        }
    }

    pub fn row(&self) -> Row<'_> {
        let mut row = vec![
            ("key", Text(&self.listed.key)),
            ("first_seen", Time(self.listed.first_seen)),
            ("last_seen", Time(self.last_seen)),
            ("events", Cell::number(self.listed.events)),
            ("writer_group", Text(self.group)),
            ("person", Text(&self.summary.person)),
            ("agent", Text(&self.summary.agent)),
            ("agent_version", Text(self.version)),
            ("mandate", Text(&self.summary.mandate)),
            ("case_id", Text(&self.score.case_id)),
            ("subjects", Texts(self.subjects.clone())),
            ("state", Text(&self.state)),
            ("met", Flag(self.score.met)),
            ("verdict", Text(&self.verdict)),
            (
                "rules",
                Texts(self.score.broken.keys().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()),
            ),
            ("denied", Cell::number(self.score.denied)),
        ];
        row.extend(cost(&self.cost));
        row
    }
}

/// What a handover and a call have in common.
#[derive(Default)]
struct Work<'a> {
    event: Option<u32>,
    id: &'a str,
    branch: Option<u32>,
    agent: &'a str,
    version: &'a str,
    time: Option<Timestamp>,
    end_time: Option<Timestamp>,
    decision: String,
    ran: bool,
    cost: Amount,
}

impl<'a> Work<'a> {
    fn of(goal: &'a Fetched, item: &'a Item, spent: &Spend) -> Self {
        let (tree, event) = (goal.judged.tree(), event_of(item));
        let course = tree.course(item);
        Self {
            event,
            id: &item.fact.event.id,
            branch: goal.judged.position_of(item.holder).filter(|_| item.id != 0),
            agent: tree.branches()[item.nearest_branch()].handed.name(),
            version: version(tree, item.nearest_branch()),
            time: event.map(|_| Moment::start(&item.fact).time),
            end_time: course.and_then(|course| course.ended).map(|ended| ended.time),
            decision: stated(course.map_or(Decision::Unspecified, |course| course.decision())),
            ran: course.is_some_and(|course| course.ran()),
            cost: spent.amount(),
        }
    }

    /// Its columns, with `own` among them.
    fn row<'b>(&'b self, own: Row<'b>) -> Row<'b> {
        let first = [
            ("event", index(self.event)),
            ("id", Text(self.id)),
            ("branch", index(self.branch)),
            ("time", Time(self.time)),
            ("end_time", Time(self.end_time)),
            ("agent", Text(self.agent)),
            ("agent_version", Text(self.version)),
        ];
        let last = [("decision", Text(&self.decision)), ("ran", Flag(Some(self.ran)))];
        first.into_iter().chain(own).chain(last).chain(cost(&self.cost)).collect()
    }
}

#[derive(Default)]
pub struct Handover<'a> {
    work: Work<'a>,
    giver: &'a str,
    depth: u32,
    shape: String,
    purpose: &'a str,
    state: String,
}

impl<'a> Handover<'a> {
    pub fn of(goal: &'a Fetched, item: &'a Item) -> Option<Self> {
        let branches = goal.judged.tree().branches();
        let branch = &branches[item.branch().filter(|_| event_of(item).is_some())?];
        Some(Self {
            work: Work::of(goal, item, &branch.own()),
            giver: if item.id == 0 { "" } else { branches[item.holder].handed.name() },
            depth: branch.depth,
            shape: stated(branch.handed.said().shape()),
            purpose: &branch.handed.said().purpose,
            state: stated(branch.handed.state()),
        })
    }

    pub fn row(&self) -> Row<'_> {
        self.work.row(vec![
            ("giver", Text(self.giver)),
            ("depth", Cell::number(self.depth)),
            ("shape", Text(&self.shape)),
            ("purpose", Text(self.purpose)),
            ("state", Text(&self.state)),
        ])
    }
}

#[derive(Default)]
pub struct Call<'a> {
    work: Work<'a>,
    kind: &'a str,
    tool: &'a str,
    model: &'a str,
    outcome: String,
    effect: String,
    subjects: Vec<&'a str>,
}

impl<'a> Call<'a> {
    /// A step that calls no model has a row only if it cost something, so that the rows add up to the goal's cost.
    pub fn of(goal: &'a Fetched, item: &'a Item) -> Option<Self> {
        let work = || Work::of(goal, item, &goal.judged.weight(item).spent);
        if let Some(call) = item.call() {
            return Some(Self {
                work: work(),
                kind: "tool",
                tool: &call.said.tool,
                model: "",
                outcome: stated(call.outcome()),
                effect: stated(call.said.effect()),
                subjects: subjects(call.reports()),
            });
        }
        let (step, work) = (item.step()?, work());
        if step.model.is_empty() && work.cost == Amount::default() {
            return None;
        }
        // The end of a step may be an event of its own.
        let tree = goal.judged.tree();
        let end = tree.course(item)?.ended.and_then(|ended| tree.facts().get(ended.index as usize));
        Some(Self {
            work,
            kind: if step.model.is_empty() { "step" } else { "model" },
            model: &step.model,
            outcome: stated(end.and_then(|end| end.step()).unwrap_or(step).outcome()),
            subjects: subjects([&item.fact].into_iter().chain(end).map(|fact| &**fact)),
            ..Self::default()
        })
    }

    pub fn row(&self) -> Row<'_> {
        self.work.row(vec![
            ("kind", Text(self.kind)),
            ("tool", Text(self.tool)),
            ("model", Text(self.model)),
            ("outcome", Text(&self.outcome)),
            ("effect", Text(&self.effect)),
            ("subjects", Texts(self.subjects.clone())),
        ])
    }
}

#[derive(Default)]
pub struct Found<'a> {
    finding: Finding,
    verdict: String,
    event: Option<u32>,
    time: Option<Timestamp>,
    agent: &'a str,
    tool: &'a str,
}

impl<'a> Found<'a> {
    fn of(tree: &'a Tree, finding: Finding) -> Self {
        let first = finding.events.first().and_then(|event| tree.facts().get(event.index as usize));
        let item = first.map(|fact| &tree.items()[tree.item_of(fact.event.index)]);
        Self {
            verdict: word(finding.verdict()),
            event: item.and_then(event_of),
            time: first.map(|fact| Moment::start(fact).time),
            agent: item.map_or("", |item| tree.branches()[item.nearest_branch()].handed.name()),
            tool: item.and_then(Item::call).map_or("", |call| &call.said.tool),
            finding,
        }
    }

    /// Only so many findings of a rule are listed. One more row counts the rest.
    pub fn all(goal: &'a Fetched) -> impl Iterator<Item = Self> {
        let mut unlisted: BTreeMap<&String, u32> = goal.score.broken.iter().map(|(rule, all)| (rule, *all)).collect();
        for finding in goal.findings.iter().filter(|finding| finding.verdict() == Verdict::Fail) {
            unlisted.entry(&finding.rule).and_modify(|left| *left = left.saturating_sub(finding.count));
        }
        let rest = unlisted.into_iter().filter(|(_, count)| *count > 0).map(|(rule, count)| Finding {
            rule: rule.clone(),
            verdict: Verdict::Fail.into(),
            message: "The rule is broken in more places than are listed.".into(),
            count,
            ..Finding::default()
        });
        goal.findings.iter().cloned().chain(rest).map(|finding| Self::of(goal.judged.tree(), finding))
    }

    pub fn row(&self) -> Row<'_> {
        vec![
            ("event", index(self.event)),
            ("time", Time(self.time)),
            ("rule", Text(&self.finding.rule)),
            ("verdict", Text(&self.verdict)),
            ("times", Cell::number(self.finding.count)),
            ("agent", Text(self.agent)),
            ("tool", Text(self.tool)),
            ("message", Text(&self.finding.message)),
            ("path", Texts(self.finding.path.iter().map(String::as_str).collect())),
        ]
    }
}

/// One field of the content of the handover or the call at `event`.
pub fn content<'a>(event: u32, name: &'a str, text: &'a str) -> Row<'a> {
    vec![("event", Cell::number(event)), ("name", Text(name)), ("text", Text(text))]
}
