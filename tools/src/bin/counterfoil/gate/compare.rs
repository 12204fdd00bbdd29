//! Comparing a run with its baseline. Only cases that are in both count, and one that ran several times counts by its mean.

use std::collections::{BTreeMap, BTreeSet};

use counterfoil_proto::ledger::{Profile, Verdict};
use serde::Serialize;

use super::{Check, Scored};
use crate::output::{count, plain};

/// Means of a few runs are not exact in binary.
const TOLERANCE: f64 = 1e-9;
const TOKENS: &str = "tokens";
const NAMES_SHOWN: usize = 20;

#[derive(Clone, Copy, Default, Serialize)]
struct Pair {
    baseline: f64,
    run: f64,
}

/// What one list of an agent's profile gained and lost.
#[derive(Serialize)]
struct Change {
    agent: String,
    what: &'static str,
    added: Vec<String>,
    removed: Vec<String>,
}

#[derive(Default, Serialize)]
pub(super) struct Comparison {
    /// Why it fails. Empty if it passes.
    failures: Vec<String>,
    paired_cases: usize,
    missing_cases: Vec<String>,
    new_cases: Vec<String>,
    /// Absent if no goal of the baseline says whether it was met.
    met: Option<Pair>,
    /// The cases that are met less often.
    worse_cases: Vec<String>,
    /// The cases that had a cost in some unit, and now have none in it.
    unpriced_cases: Vec<String>,
    /// By currency, and for `tokens`.
    cost: BTreeMap<String, Pair>,
    changes: Vec<Change>,
}

fn by_case(goals: &[Scored]) -> BTreeMap<&str, Vec<&Scored>> {
    let mut cases = BTreeMap::<&str, Vec<&Scored>>::new();
    goals.iter().for_each(|goal| cases.entry(&goal.case).or_default().push(goal));
    cases
}

fn share_met(goals: &[&Scored]) -> f64 {
    goals.iter().filter(|goal| goal.score.met == Some(true)).count() as f64 / goals.len() as f64
}

fn mean_costs<'a>(goals: &'a [&Scored]) -> impl Iterator<Item = (&'a str, f64)> {
    let costs = goals.iter().filter_map(|goal| goal.score.cost.as_ref()).flat_map(|cost| {
        let money = cost.money.iter().map(|money| (money.currency.as_str(), money.micros as f64 / 1e6));
        money.chain([(TOKENS, cost.input_tokens as f64 + cost.output_tokens as f64)])
    });
    costs.filter(|(_, amount)| *amount > 0.0).map(|(unit, amount)| (unit, amount / goals.len() as f64))
}

pub(super) fn compare(baseline: &[Scored], run: &[Scored], margin: Option<f64>) -> Comparison {
    let (before, after) = (by_case(baseline), by_case(run));
    let only_in = |these: &BTreeMap<&str, _>, those: &BTreeMap<&str, _>| -> Vec<String> {
        these.keys().filter(|case| !those.contains_key(*case)).map(|case| case.to_string()).collect()
    };
    let mut found = Comparison {
        missing_cases: only_in(&before, &after),
        new_cases: only_in(&after, &before),
        ..Default::default()
    };
    let (mut met, mut paired) = (Pair::default(), (Vec::new(), Vec::new()));
    for (case, old, new) in before.iter().filter_map(|(case, old)| Some((case, old, after.get(case)?))) {
        found.paired_cases += 1;
        met = Pair { baseline: met.baseline + share_met(old), run: met.run + share_met(new) };
        found.worse_cases.extend((share_met(new) < share_met(old)).then(|| case.to_string()));
        mean_costs(old).for_each(|(unit, amount)| found.cost.entry(unit.into()).or_default().baseline += amount);
        mean_costs(new).for_each(|(unit, amount)| found.cost.entry(unit.into()).or_default().run += amount);
        let units: BTreeSet<&str> = mean_costs(new).map(|(unit, _)| unit).collect();
        found.unpriced_cases.extend(mean_costs(old).any(|(unit, _)| !units.contains(unit)).then(|| case.to_string()));
        paired.0.extend(old);
        paired.1.extend(new);
    }
    found.met = paired.0.iter().any(|goal: &&Scored| goal.score.met.is_some()).then_some(met);
    found.changes = changes(&paired.0, &paired.1);

    if !found.missing_cases.is_empty() {
        found.failures.push(format!("{} missing", count(found.missing_cases.len(), "case")));
    }
    if met.run < met.baseline - TOLERANCE {
        found.failures.push("fewer goals met".into());
    }
    if let Some(margin) = margin {
        let dearer =
            found.cost.iter().filter(|(_, cost)| cost.run > cost.baseline * (1.0 + margin / 100.0) + TOLERANCE);
        found.failures.extend(dearer.map(|(unit, _)| format!("the cost in {unit} is more than {margin}% higher")));
        if !found.unpriced_cases.is_empty() || found.cost.is_empty() {
            found.failures.push("a cost is missing or 0, and cannot be held against the margin".into());
        }
    }
    found
}

fn changes(before: &[&Scored], after: &[&Scored]) -> Vec<Change> {
    type Lists<'a> = BTreeMap<(&'a str, &'static str), BTreeSet<&'a String>>;
    fn lists<'a>(goals: &[&'a Scored]) -> Lists<'a> {
        let mut lists = Lists::new();
        for Profile { name, versions, models, prompts, tool_lists, calls, handovers } in
            goals.iter().flat_map(|goal| &goal.score.agents)
        {
            let own = [
                ("version", versions),
                ("model", models),
                ("prompt", prompts),
                ("tool list", tool_lists),
                ("calls", calls),
                ("handovers", handovers),
            ];
            own.into_iter().for_each(|(what, values)| lists.entry((name, what)).or_default().extend(values));
            lists.entry((name, "agent")).or_default().insert(name);
        }
        lists
    }
    let (before, after, none) = (lists(before), lists(after), BTreeSet::new());
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let change = |key: &(&str, &'static str)| {
        let (old, new) = (before.get(key).unwrap_or(&none), after.get(key).unwrap_or(&none));
        let only_in =
            |these: &BTreeSet<&String>, those| these.difference(those).map(|value| value.to_string()).collect();
        (old != new).then(|| Change {
            agent: key.0.to_owned(),
            what: key.1,
            added: only_in(new, old),
            removed: only_in(old, new),
        })
    };
    keys.into_iter().filter_map(change).collect()
}

fn names(names: &[String]) -> String {
    let more = names.len().checked_sub(NAMES_SHOWN).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    format!("{}{}", names[..names.len().min(NAMES_SHOWN)].join(", "), more.unwrap_or_default())
}

/// With up to six decimals.
fn figure(number: f64) -> f64 {
    (number * 1e6).round() / 1e6
}

impl Comparison {
    pub fn check(&self) -> Check {
        let mut details = vec![match self.met {
            Some(met) => format!("goals met: {} → {}", figure(met.baseline), figure(met.run)),
            None => "goals met: the baseline does not say".into(),
        }];
        let cases = [
            ("missing", &self.missing_cases),
            ("met less often", &self.worse_cases),
            ("no longer have a cost", &self.unpriced_cases),
            ("new, and not compared", &self.new_cases),
        ];
        details.extend(
            cases
                .iter()
                .filter(|(_, cases)| !cases.is_empty())
                .map(|(what, cases)| format!("{what}: {}", names(cases))),
        );
        details.extend(self.cost.iter().map(|(unit, Pair { baseline, run })| {
            let change =
                if *baseline > 0.0 { format!(" ({:+.1}%)", (run / baseline - 1.0) * 100.0) } else { String::new() };
            format!("cost: {} → {} {unit}{change}", figure(*baseline), figure(*run))
        }));
        details.extend(self.changes.iter().map(|Change { agent, what, added, removed }| {
            match (*what, &added[..], &removed[..]) {
                ("agent", [], _) => format!("{agent}: is gone"),
                ("agent", ..) => format!("{agent}: is new"),
                (_, _, []) => format!("{agent}: {what} + {}", names(added)),
                (_, [], _) => format!("{agent}: {what} - {}", names(removed)),
                _ => format!("{agent}: {what} {} → {}", names(removed), names(added)),
            }
        }));
        let paired = format!("{} paired", count(self.paired_cases, "case"));
        Check {
            suite: "run",
            name: "the baseline".into(),
            verdict: if self.failures.is_empty() { Verdict::Pass } else { Verdict::Fail },
            headline: plain(&[&[paired], &self.failures[..]].concat().join("; ")),
            details: details.iter().map(|line| plain(line)).collect(),
        }
    }
}
