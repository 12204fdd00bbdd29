//! Summing the goals that share a mandate. No one goal's evidence shows that a mandate was overspent.

use std::collections::BTreeMap;

use counterfoil_proto::{
    Timestamp,
    event::{Budget, Money},
};
use counterfoil_rules::decide::{Draw, Mandate};
use serde::Serialize;

/// One mandate, over the goals that were checked.
#[derive(Serialize)]
pub struct Sum {
    pub mandate: String,
    pub group: String,
    /// As the earliest of those goals that has one states it.
    pub budget: Option<Budget>,
    pub spent: Vec<Money>,
    pub reserved: Vec<Money>,
    /// Each way in which more was spent than that, in words.
    pub exceeded: Vec<String>,
    pub goals: Vec<String>,
}

/// By the group and the name.
#[derive(Default)]
pub struct Mandates(BTreeMap<(String, String), (Mandate, Vec<String>)>);

impl Mandates {
    /// Goals are added in the order in which they began.
    pub fn add(&mut self, group: String, name: String, goal: String, draw: &Draw) {
        let (mandate, goals) = self.0.entry((group, name)).or_default();
        mandate.add(draw);
        goals.push(goal);
    }

    pub fn sums(self) -> Vec<Sum> {
        let sum = |((group, name), (mandate, goals)): ((String, String), (Mandate, Vec<String>))| {
            let standing = mandate.standing(Timestamp::default(), Timestamp::default());
            let (budget, spent, reserved) = (standing.budget, standing.spent, standing.reserved);
            Sum { mandate: name, group, budget, spent, reserved, exceeded: mandate.excesses(), goals }
        };
        self.0.into_iter().map(sum).collect()
    }
}
