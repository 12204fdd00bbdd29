//! A goal's findings, denials and spend, by day and agent.

use std::collections::BTreeMap;

use counterfoil_proto::{Timestamp, event::Decision, ledger::Tally};
use counterfoil_rules::{tree::Item, work::Spend};

use crate::Judged;

/// So many agents have a tally of their own.
pub const TALLIED_AGENTS: usize = 1000;
/// The name under which the rest are summed.
pub const OTHER_AGENTS: &str = "(others)";

const DAY_SECONDS: i64 = 24 * 60 * 60;

/// The start of the day of `time`, in UTC.
pub fn day_of(time: Timestamp) -> Timestamp {
    Timestamp { seconds: time.seconds.max(0) / DAY_SECONDS * DAY_SECONDS, nanos: 0 }
}

#[derive(Default)]
struct Sums {
    findings: u64,
    denials: u64,
    spent: Spend,
}

impl Judged {
    /// The day on which `item` was received, and the agent whose it is. A time that it claims could hide it in the past.
    fn cell(&self, item: &Item) -> (Timestamp, &str) {
        let received = item.fact.received.or_else(|| self.tree().facts().first()?.received);
        (day_of(received.or(item.fact.event.time).unwrap_or_default()), self.holder(item.nearest_branch()))
    }

    /// In the order of their days and agents. Past [`TALLIED_AGENTS`] of them, the rest of each day are summed as one.
    pub fn tallies(&self) -> Vec<Tally> {
        let (tree, mut cells) = (self.tree(), BTreeMap::<(Timestamp, &str), Sums>::new());
        let mut count = |(day, agent), add: &dyn Fn(&mut Sums)| {
            let has_room = cells.len() < TALLIED_AGENTS || cells.contains_key(&(day, agent));
            add(cells.entry((day, if has_room { agent } else { OTHER_AGENTS })).or_default());
        };
        for (item, rules) in self.breakers() {
            count(self.cell(item), &|sums| sums.findings += rules as u64);
        }
        for (item, course) in tree.items().iter().filter_map(|item| Some((item, tree.course(item)?))) {
            if course.ruling().is_some_and(|decided| decided.decision() == Decision::Denied) {
                count((self.cell(item).0, self.holder(item.holder)), &|sums| sums.denials += 1);
            }
            let spent = item.branch().map_or_else(|| self.weight(item).spent, |branch| tree.branches()[branch].own());
            if spent.tokens > 0 || spent.money.is_positive() {
                count(self.cell(item), &|sums| sums.spent += &spent);
            }
        }
        let tally = |((day, agent), Sums { findings, denials, spent }): ((Timestamp, &str), Sums)| Tally {
            day: Some(day),
            agent: format!("{agent:.256}"),
            findings,
            denials,
            money: spent.money.amounts(),
            tokens: spent.tokens.try_into().unwrap_or(u64::MAX),
        };
        cells.into_iter().map(tally).collect()
    }
}
