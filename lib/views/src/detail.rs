//! All that the records say of one node.

use std::collections::HashSet;

use counterfoil_proto::{
    Timestamp,
    event::{Agent, Ceiling, Handover, Price, Scope, Step, event::Kind},
    ledger::{Charge, Finding, Node, Verdict},
    time::{span_nanos, to_nanos},
};
use counterfoil_record::text::count;
use counterfoil_rules::tree::{Item, Work};

use super::{Caption, Crumb, Fold, Inside, Judged, Row, Span, outline::is_custody};

const STEPS: usize = 30;
/// Of a node with more events than twice this, the first and the last are given.
const EVENTS: usize = 6;

/// How much of one budget is used.
pub struct Meter {
    /// Such as `0.19 EUR`.
    pub used: String,
    /// Such as `3.00 EUR`.
    pub limit: String,
    /// Above 1 if the budget is exceeded.
    pub share: f64,
}

/// One node.
pub struct Detail {
    /// As an outline has it, without what lies below.
    pub row: Row,
    /// Set if it is a step, which has no kind as a node. Its cost is the one that counts.
    pub step: Option<Step>,
    /// The price at which its tokens count, or for a branch those of its own steps.
    pub prices: Vec<Price>,
    /// While it runs, when it or anything in it was last seen.
    pub last_sign: Option<Timestamp>,
    /// The branches from the root down to the one that it is, or lies in.
    pub path: Vec<Crumb>,
    /// That branch's holder.
    pub agent: Agent,
    /// Who sent its first event, if that was authenticated.
    pub submitter: String,
    /// For a branch, its handover.
    pub handover: Option<Handover>,
    /// The scopes in force in that branch and in the one above it, where they are known.
    pub scopes: [Option<Scope>; 2],
    /// The ceilings that bind new work in that branch, the outermost first.
    pub ceilings: Vec<Ceiling>,
    /// The budgets that this branch has to itself.
    pub meters: Vec<Meter>,
    /// What it cost.
    pub charge: Option<Charge>,
    /// The rules that it breaks.
    pub findings: Vec<Finding>,
    /// The positions of the events that report it.
    pub events: Vec<u32>,
    /// For a branch, the first of its own steps, each with its key.
    pub steps: Vec<(String, Step, Option<Span>)>,
}

/// The step that `item` is, with the cost that its end reports and the ledger's price gives.
fn counted_step(item: &Item) -> Option<Step> {
    let Work::Step(step) = &item.work else { return None };
    Some(Step { cost: step.cost(&item.fact).filter(|_| step.course.ran()), ..item.step()?.clone() })
}

impl Judged {
    /// `None` if no node has this [key](super::Folds).
    pub fn detail(&self, key: &str) -> Option<Detail> {
        let (tree, item) = (self.tree(), self.find(key)?);
        let (branch, row) = (item.nearest_branch(), self.row(item, 0, Inside::default(), Fold::Leaf));
        let steps = || self.children(item).filter(|child| child.is_step());
        let shown_with = steps().chain(self.carrier(item)).chain([item]);
        let indexes: HashSet<u32> = shown_with.map(|item| item.fact.event.index).collect();
        let mut findings = self.findings(branch);
        findings.retain(|finding| {
            let is_here = finding.events.iter().any(|event| indexes.contains(&event.index));
            finding.verdict() == Verdict::Fail && is_here && row.node.findings.contains(&finding.rule)
        });
        let step = |item: &Item| Some((self.key(item), counted_step(item)?, self.span(item)));
        let charge = self.span(item).and_then(|_| self.whole().charge(item));
        let price = item.fact.price.as_deref().filter(|price| price.input.is_some());
        let handed = &tree.branches()[branch].handed;
        Some(Detail {
            last_sign: row.span.filter(|(_, ended)| ended.is_none()).map(|(began, _)| self.last_sign(item, began)),
            row,
            step: counted_step(item),
            prices: price.into_iter().chain(charge.iter().flat_map(|charge| &charge.prices)).cloned().collect(),
            ceilings: tree.ceilings_of(branch).into_iter().cloned().collect(),
            path: self.path(branch),
            agent: handed.agent().into_owned(),
            submitter: item.fact.submitter.clone(),
            handover: item.branch().map(|_| handed.said().clone()),
            scopes: [self.scope_in(branch), tree.upward(branch).nth(1).and_then(|parent| self.scope_in(parent))],
            meters: item.branch().map(|branch| self.meters(branch)).unwrap_or_default(),
            charge,
            findings,
            events: self.events_of(item),
            steps: steps().filter_map(step).take(STEPS).collect(),
        })
    }

    /// How the work that the event at `index` reports has ended, such as `cancelled`. `None` if it has not.
    pub fn outcome(&self, index: u32) -> Option<String> {
        let item = self.tree().items().get(self.tree().item_of(index))?;
        if self.is_settled(item) {
            return Some("settled".into());
        }
        self.span(item)?.1?;
        Some(Caption::of(&self.whole().node(item), false).standing.map_or("ended".into(), |word| word.to_lowercase()))
    }

    /// What the ledger has done with the goal's content: disclosures, holds, incidents, extracts and erasures.
    pub fn custody(&self) -> Vec<Node> {
        let whole = self.whole();
        whole.items().filter(|item| is_custody(item)).map(|item| whole.node(item)).collect()
    }

    /// How often content was erased.
    pub fn erasures(&self) -> usize {
        self.tree().items().iter().filter(|item| matches!(item.other(), Some(Kind::Erased(_)))).count()
    }

    fn events_of(&self, item: &Item) -> Vec<u32> {
        let (tree, call) = (self.tree(), item.call().or_else(|| self.carrier(item)?.call()));
        let close = tree.close().filter(|_| item.id == 0).map(|(fact, _)| fact);
        let updates = item.branch().into_iter().flat_map(|branch| &tree.branches()[branch].handed.updates);
        let own = [&item.fact].into_iter().chain(updates).map(|fact| &**fact).chain(close);
        let reports = own.chain(call.into_iter().flat_map(|call| call.reports()));
        let mut events: Vec<u32> = reports.filter(|it| !it.event.id.is_empty()).map(|it| it.event.index).collect();
        events.sort_unstable();
        events.dedup();
        if events.len() > 2 * EVENTS {
            events.drain(EVENTS..events.len() - EVENTS);
        }
        events
    }

    fn meters(&self, at: usize) -> Vec<Meter> {
        let (branch, totals) = (&self.tree().branches()[at], self.totals(at));
        let (share, spent) = (branch.share(), &totals.below.spent);
        let ratio = |used: f64, limit: f64| if used > 0.0 { used / limit } else { 0.0 };
        let counted = |used: i128, limit: u64, noun| Meter {
            used: used.to_string(),
            limit: count(limit, noun),
            share: ratio(used as f64, limit as f64),
        };
        let money = share.money.map(|limit| {
            let used = spent.money.in_currency(&limit.currency);
            Meter {
                share: ratio(used.micros as f64, limit.micros as f64),
                used: used.to_string(),
                limit: limit.to_string(),
            }
        });
        let time = share.time.map(|limit| {
            let used = to_nanos(&totals.last_seen).saturating_sub(to_nanos(&branch.handed.course.dated())) as f64 / 1e9;
            let limit = span_nanos(limit) as f64 / 1e9;
            Meter { used: format!("{used:.1} s"), limit: format!("{limit} s"), share: ratio(used, limit) }
        });
        let tokens = share.tokens.map(|limit| counted(spent.tokens, limit, "token"));
        let actions = share.actions.map(|limit| counted(spent.actions, limit, "action"));
        [money, tokens, actions, time].into_iter().flatten().collect()
    }
}
