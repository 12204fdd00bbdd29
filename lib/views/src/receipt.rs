//! What each piece of work cost.

use counterfoil_proto::{
    event::{Money, Price},
    ledger::{Charge, charge},
};
use counterfoil_rules::tree::{Item, Work};

use super::View;

const PRICES: usize = 100;

impl View<'_> {
    /// One line for the top, and one for each call and handover below it that ran.
    pub fn receipt(&self) -> Vec<Charge> {
        let is_listed = |item: &&Item| self.tree.span(item).is_some() || self.depth(item) == 0;
        self.items().filter(is_listed).filter_map(|item| self.charge(item)).collect()
    }

    /// Those at which the steps that lie directly in `item` were counted.
    fn prices(&self, item: &Item) -> Vec<Price> {
        let mut prices = Vec::new();
        let steps = self.judged.children(item).filter(|step| self.tree.span(step).is_some());
        for item in steps {
            let Work::Step(step) = &item.work else { continue };
            let Some(price) = step.price(&item.fact) else { continue };
            prices.extend((prices.len() < PRICES && !prices.contains(price)).then(|| price.clone()));
        }
        prices
    }

    pub(super) fn charge(&self, item: &Item) -> Option<Charge> {
        let weight = self.judged.weight(item);
        let (work, own, reserved, cost) = match &item.work {
            Work::Call(call) => {
                (charge::Work::Tool(call.said.tool.clone()), weight.spent.clone(), call.reserved(), call.cost())
            }
            Work::Branch(at) => {
                let branch = &self.tree.branches()[*at];
                let agent = charge::Work::Agent(branch.handed.name().to_owned());
                (agent, branch.own().plus(&branch.steps), branch.reserved(), branch.handed.cost())
            }
            _ => return None,
        };
        let (reserved, is_settled) = (reserved.money.sole(), weight.unsettled == 0);
        let rest = |reserved: &Money| {
            let spent = weight.spent.money.in_currency(&reserved.currency);
            Money { micros: (reserved.micros - spent.micros).max(0), ..spent }
        };
        Some(Charge {
            depth: self.depth(item),
            event: self.tree.reference(item),
            work: Some(work),
            downstream: Some(weight.spent.clone().minus(&own).amount()),
            own: Some(own.amount()),
            total: Some(weight.spent.amount()),
            released: reserved.as_ref().filter(|_| is_settled).map(rest),
            reserved,
            outstanding: weight.outstanding.money.amounts(),
            settled: is_settled,
            prices: self.prices(item),
            unbilled: cost.is_some_and(|cost| cost.unbilled),
        })
    }
}
