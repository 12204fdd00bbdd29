//! Gathering breaches into findings. One that repeats in a branch is one finding with a count, and one doubt is one
//! finding for the whole goal.

use std::collections::{BTreeMap, HashMap};

use counterfoil_proto::{
    event::event::Kind,
    ledger::{Finding, Reference, Verdict},
};

use crate::{
    rule::{Breach, Rule, Rules, Standing},
    tree::{Found, Item, Tree},
};

const LISTED_OF_ONE_RULE: u32 = 1000;
const EVENTS_OF_ONE_FINDING: usize = 20;

/// A finding that is certain.
pub struct Failure {
    /// What is broken.
    pub finding: Finding,
    /// Whether that is for good, and not only until something that is missing arrives.
    pub is_lasting: bool,
    /// The indexes of the events that report its first cases, with `None` for the goal as a whole. Further events can change a
    /// finding's words and its first case, so it is known again by any of these.
    pub reports: Vec<Option<u32>>,
}

/// The cases of one finding.
struct Group {
    breach: Breach,
    /// The first of them, each with the other event that shows it.
    cases: Vec<(usize, Option<u32>)>,
    count: u32,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// What is broken in the order of the tree, and then every doubt.
    groups: Vec<Group>,
    /// For each rule that is broken: how many findings are listed, and how often it happened.
    tally: BTreeMap<Rule, (u32, u32)>,
    /// By item.
    broken: HashMap<usize, Rules>,
}

impl Findings {
    /// `found` is in the order of the tree.
    pub fn new(tree: &Tree, found: Vec<Found>) -> Self {
        let (mut findings, mut positions) = (Self::default(), HashMap::new());
        for Found { item, breach, .. } in found.iter().filter(|found| found.breach.is_certain()) {
            findings.broken.entry(*item).or_default().add(breach.rule);
        }
        for Found { item, also, breach } in found {
            let (rule, is_certain) = (breach.rule, breach.is_certain());
            if !is_certain && findings.broken_by(item).has(rule) {
                continue;
            }
            let key = (if is_certain { tree.items[item].holder } else { 0 }, breach);
            let known = positions.get(&key).copied();
            if is_certain {
                let (listed, count) = findings.tally.entry(rule).or_default();
                *count += 1;
                if known.is_none() && *listed == LISTED_OF_ONE_RULE {
                    continue;
                }
                *listed += u32::from(known.is_none());
            }
            let position = known.unwrap_or_else(|| {
                findings.groups.push(Group { breach: key.1.clone(), cases: Vec::new(), count: 0 });
                *positions.entry(key).or_insert(findings.groups.len() - 1)
            });
            let group = &mut findings.groups[position];
            group.count += 1;
            group.cases.extend((group.cases.len() < EVENTS_OF_ONE_FINDING).then_some((item, also)));
        }
        findings.groups.sort_by(|a, b| a.doubt_order().cmp(&b.doubt_order()));
        findings
    }

    pub fn broken_by(&self, item: usize) -> Rules {
        self.broken.get(&item).copied().unwrap_or_default()
    }

    /// How often each rule is broken.
    pub fn counts(&self) -> BTreeMap<String, u32> {
        self.tally.iter().map(|(rule, (_, count))| (rule.to_string(), *count)).collect()
    }

    pub fn failures(&self, tree: &Tree) -> Vec<Failure> {
        let failure = |group: &Group| Failure {
            finding: group.finding(tree),
            is_lasting: group.breach.standing == Standing::Broken,
            reports: group.cases.iter().flat_map(|(item, _)| tree.reports_of(*item)).collect(),
        };
        self.groups.iter().filter(|group| group.breach.is_certain()).map(failure).collect()
    }

    /// How many rules each item breaks, in no order.
    pub fn by_item(&self) -> impl Iterator<Item = (usize, usize)> {
        self.broken.iter().map(|(item, rules)| (*item, rules.iter().count()))
    }

    pub fn verdict(&self) -> Verdict {
        match (self.tally.is_empty(), self.groups.is_empty()) {
            (false, _) => Verdict::Fail,
            (true, false) => Verdict::Unknown,
            (true, true) => Verdict::Pass,
        }
    }

    /// What is broken among the items that are `wanted`, and then every doubt about the goal.
    pub fn list(&self, tree: &Tree, is_wanted: impl Fn(usize) -> bool) -> Vec<Finding> {
        let shows = |(item, also): &(usize, Option<u32>)| {
            is_wanted(*item) || also.is_some_and(|it| is_wanted(tree.item_of(it)))
        };
        let wanted = self.groups.iter().filter(|group| !group.breach.is_certain() || group.cases.iter().any(shows));
        wanted.map(|group| group.finding(tree)).collect()
    }
}

impl Group {
    fn doubt_order(&self) -> Option<(Rule, &str)> {
        (!self.breach.is_certain()).then(|| (self.breach.rule, &*self.breach.message))
    }

    fn finding(&self, tree: &Tree) -> Finding {
        let mut events = Vec::<Reference>::new();
        for (item, also) in &self.cases {
            let item = &tree.items[*item];
            let others = tree.further_reports(item, self.breach.rule).into_iter().chain(*also);
            for event in tree.reference(item).into_iter().chain(others.map(|it| tree.facts[it as usize].event.clone()))
            {
                if events.len() < EVENTS_OF_ONE_FINDING && events.iter().all(|known| known.index != event.index) {
                    events.push(event);
                }
            }
        }
        Finding {
            rule: self.breach.rule.to_string(),
            verdict: if self.breach.is_certain() { Verdict::Fail } else { Verdict::Unknown }.into(),
            message: self.breach.message.to_string(),
            events,
            count: self.count,
            path: tree.path(tree.items[self.cases[0].0].nearest_branch()),
            basis: self.breach.basis.map(Into::into),
        }
    }
}

impl Tree {
    fn reports_of(&self, item: usize) -> impl Iterator<Item = Option<u32>> {
        let (Item { fact, .. }, call) = (&self.items[item], self.items[item].call());
        let own = Some(&**fact).filter(|fact| !fact.event.id.is_empty());
        let reports =
            own.into_iter().chain(call.into_iter().flat_map(|call| call.reports())).map(|it| Some(it.event.index));
        // A trace's top agent is the root only until a span above it arrives.
        reports.chain((item == 0 || own.is_none()).then_some(None))
    }

    /// The indexes of the reports of `item` that a breach of `rule` must point to, besides the earliest in time: for a conflict
    /// all that can be at odds, and otherwise the first to arrive.
    fn further_reports(&self, item: &Item, rule: Rule) -> Vec<u32> {
        let reports = item.call().into_iter().flat_map(|call| &call.reports).map(|report| report.event.index);
        if rule != Rule::ConflictingReport {
            return reports.min().into_iter().collect();
        }
        let updates = item.branch().into_iter().flat_map(|branch| &self.branches[branch].handed.updates);
        let priced = updates.filter(|fact| matches!(&fact.kind, Some(Kind::HandoverUpdate(it)) if it.cost.is_some()));
        reports.chain(priced.map(|fact| fact.event.index).take(EVENTS_OF_ONE_FINDING)).collect()
    }

    /// The person, and the agents from the top down to the holder of `branch`.
    pub fn path(&self, branch: usize) -> Vec<String> {
        const MOST: usize = 32;
        let (short, length) = (|name: &str| format!("{name:.64}"), self.branches[branch].depth as usize + 1);
        let upward = self.upward(branch).take(if length < MOST { length } else { MOST - 3 });
        let mut path: Vec<String> = upward.map(|branch| short(self.name(branch))).collect();
        if path.len() < length {
            path.extend([format!("({} more)", length - path.len() - 1), short(self.name(0))]);
        }
        path.extend((!self.person().is_empty()).then(|| short(self.person())));
        path.reverse();
        path
    }
}
