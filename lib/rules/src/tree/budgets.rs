//! Booking what work weighs on the budgets above it.

use std::{collections::BTreeSet, iter::successors};

use counterfoil_proto::{
    Timestamp,
    event::{Cost, Money},
};
use counterfoil_record::limits;

use super::{Item, Origin, Tree, Work};
use crate::{
    rule::{Breach, Rule},
    scope::Terms,
    work::{Amounts, Days, Moment, Share, Spend, Weight, zone},
};

/// A limit for each day, and what was spent against it.
#[derive(Clone)]
pub(crate) struct Daily {
    pub limit: Money,
    pub days: Days,
    /// The same, with work that was reported late on the day of its receipt.
    pub days_by_receipt: Days,
}

/// What was spent on each day of a time zone in which a ceiling counts days.
#[derive(Clone)]
pub(crate) struct CeilingDays {
    pub zone: String,
    pub days: Days,
    /// The same, with work that was reported late on the day of its receipt.
    pub days_by_receipt: Days,
}

/// The budget of one branch, and all that draws on it. A branch with none of its own draws on its parent's.
#[derive(Clone, Default)]
pub(crate) struct Budget {
    pub branch: usize,
    /// The budget around it.
    pub outer: Option<usize>,
    /// How many lie around it.
    nesting: usize,
    pub share: Share,
    pub daily: Option<Box<Daily>>,
    pub ceiling_days: Vec<CeilingDays>,
    /// Where there are ceilings, the index of the last event whose spend it counts.
    pub last_spend: u32,
    /// All that lies in the branch, without its own price.
    pub below: Weight,
    /// What the branch weighed by itself when it was last booked.
    own: OwnWeight,
    /// The most that has ever been spent. A cheaper end does not take back what an estimate showed.
    pub peak: Spend,
    /// The latest start and the latest sign of life that work in it claims, and the latest receipt of either.
    pub last_began: Timestamp,
    pub last_seen: Timestamp,
    pub last_received: Timestamp,
    /// How many shares of it are given away and not settled.
    pub open_shares: usize,
    /// The branches that had a share of it and have settled, by their ends.
    pub settled_shares: BTreeSet<(Timestamp, usize)>,
    pub is_overcommitted: bool,
}

/// The parts of a branch's weight that do not depend on what lies in it.
#[derive(Clone, Default)]
pub(super) struct OwnWeight {
    pub price: Spend,
    pub reserved: Spend,
    pub is_running: bool,
}

impl OwnWeight {
    pub fn with(&self, below: &Weight) -> Weight {
        Weight::of(self.price.clone(), self.reserved.clone(), below, self.is_running)
    }
}

/// What is in the budgets for an item, and the part of that money which is its own.
#[derive(Clone, Default)]
pub(super) struct Booking {
    weight: Weight,
    own: Amounts,
}

impl Tree {
    /// Whether a branch with `share` and `terms` needs a budget of its own inside that of `parent`. A daily budget that only
    /// repeats its parent's can never bind first.
    pub(crate) fn needs_budget(&self, parent: usize, share: &Share, terms: &Terms) -> Result<bool, Breach> {
        self.admit_budget(parent, *share != Share::default() || has_own_day(terms, &self.branches[parent].terms))
    }

    fn admit_budget(&self, parent: usize, is_needed: bool) -> Result<bool, Breach> {
        if is_needed && self.budgets[self.branches[parent].budget].nesting == limits::NESTED_BUDGETS {
            return Err(too_deep());
        }
        Ok(is_needed)
    }

    pub(super) fn open_budget(&mut self, at: usize) {
        let (branch, share) = (&self.branches[at], self.branches[at].share());
        let (parent, terms) = (&self.branches[branch.parent], &branch.terms);
        let needs_budget = match at {
            0 => Ok(true),
            _ if self.ceilings_from(at).any(|it| it.terms.has_budget()) => self.admit_budget(branch.parent, true),
            _ => self.needs_budget(branch.parent, &share, terms),
        };
        if needs_budget != Ok(true) {
            (self.branches[at].budget, self.branches[at].is_unbudgeted) = (parent.budget, needs_budget.is_err());
            return;
        }
        let daily = terms.per_day.clone().filter(|_| at == 0 || has_own_day(terms, &parent.terms)).map(|limit| {
            let days = Days::new(zone(&terms.time_zone));
            Box::new(Daily { limit, days_by_receipt: days.clone(), days })
        });
        let outer = (at > 0).then_some(parent.budget);
        let nesting = outer.map_or(0, |outer| self.budgets[outer].nesting + 1);
        let in_zone = |name: &str| {
            let days = Days::new(zone(name));
            CeilingDays { zone: name.to_owned(), days_by_receipt: days.clone(), days }
        };
        let ceiling_days = self.ceiling_zones(at).into_iter().map(in_zone).collect();
        self.branches[at].budget = self.budgets.len();
        self.budgets.push(Budget { branch: at, outer, nesting, share, daily, ceiling_days, ..Budget::default() });
    }

    fn ceiling_zones(&self, branch: usize) -> BTreeSet<&str> {
        let daily = self.ceilings_from(branch).filter(|binding| binding.terms.per_day.is_some());
        daily.map(|binding| binding.terms.time_zone.as_str()).collect()
    }

    /// Whether a ceiling is to count what a branch spends, and came only after that branch. The tree must then be built again.
    pub(crate) fn lacks_budgets(&self) -> bool {
        (0..self.branches.len()).filter(|at| !self.branches[*at].is_unbudgeted).any(|at| match self.own_budget(at) {
            Some(budget) => budget.ceiling_days.len() < self.ceiling_zones(at).len(),
            None => self.ceilings_from(at).any(|binding| binding.terms.has_budget()),
        })
    }

    /// The budget on which work in `branch` draws, and each one around it.
    pub(crate) fn budgets_above(&self, branch: usize) -> impl Iterator<Item = &Budget> {
        successors(self.budgets.get(self.branches[branch].budget), |budget| self.budgets.get(budget.outer?))
    }

    /// The budget that `branch` has to itself.
    pub(crate) fn own_budget(&self, branch: usize) -> Option<&Budget> {
        self.budgets.get(self.branches[branch].budget).filter(|budget| budget.branch == branch)
    }

    /// What a call or a step weighs.
    pub(crate) fn weight_of_work(&self, item: &Item) -> Weight {
        let spend = |cost: Option<Cost>, actions| Spend::of(cost.as_ref().filter(|cost| !cost.unbilled), actions);
        match &item.work {
            Work::Call(call) if call.course.ran() && !item.is_repeat => {
                Weight::of(spend(call.cost(), 1), call.reserved(), &Weight::default(), call.course.is_running())
            }
            Work::Step(step) if step.course.ran() => {
                let is_running = step.course.is_asked && step.course.is_running();
                Weight::of(spend(step.cost(&item.fact), 0), step.reserved(&item.fact), &Weight::default(), is_running)
            }
            _ => Weight::default(),
        }
    }

    /// What `branch` weighs on its parent's budget. Without a budget of its own, the work in it weighs there by itself.
    pub(crate) fn weight_of_branch(&self, branch: usize) -> Weight {
        self.branches[branch].weight(self.own_budget(branch).map_or(&Weight::default(), |budget| &budget.below))
    }

    pub(super) fn booking(&self, item: usize) -> Booking {
        match self.items[item].branch() {
            Some(branch) => Booking { weight: self.weight_of_branch(branch), own: self.branches[branch].own().money },
            None => {
                let weight = self.weight_of_work(&self.items[item]);
                Booking { own: weight.spent.money.clone(), weight }
            }
        }
    }

    /// Books `item` as it is now, in place of what it was `before`.
    pub(super) fn rebook(&mut self, item: usize, before: Booking) {
        let (Booking { weight, mut own }, holder) = (self.booking(item), self.items[item].holder);
        let Some(course) = self.course(&self.items[item]) else { return };
        let (Some(began), ended) = (course.began, course.ended) else { return };
        self.note_life(item, began, ended);
        match self.items[item].branch() {
            Some(0) => return,
            Some(branch) => {
                let (own, budget) = (self.branches[branch].own_weight(), self.branches[branch].budget);
                if self.budgets[budget].branch == branch {
                    self.budgets[budget].own = own;
                }
                self.note_share(branch, &before.weight, &weight);
            }
            None => self.branches[holder].direct.replace(&before.weight, &weight),
        }
        if self.items[item].is_step() {
            self.branches[holder].steps -= &before.weight.spent;
            self.branches[holder].steps += &weight.spent;
        }
        if own != before.own {
            own -= &before.own;
            self.book_day(holder, began, &own);
        }
        if !self.editions.is_empty() && weight.spent != before.weight.spent {
            self.note_spend(item);
        }
        self.book(self.branches[holder].budget, before.weight, weight);
    }

    fn note_spend(&mut self, item: usize) {
        let item = &self.items[item];
        let (index, mut next) = (self.last_report(item), Some(self.branches[item.holder].budget));
        while let Some(budget) = next.map(|at| &mut self.budgets[at]) {
            budget.last_spend = budget.last_spend.max(index);
            next = budget.outer;
        }
    }

    /// Puts `new` in place of `old` in the budget `at`, and carries the change outward.
    fn book(&mut self, mut at: usize, mut old: Weight, mut new: Weight) {
        while old != new {
            if let Some(counts) = old.counts_to(&new) {
                match self.book_counts(at, &counts) {
                    Some(reserving) => at = reserving,
                    None => return,
                }
            }
            let budget = &mut self.budgets[at];
            let (branch, before) = (budget.branch, budget.outer.map(|outer| (outer, budget.own.with(&budget.below))));
            budget.below.replace(&old, &new);
            budget.peak.raise(&budget.below.spent);
            let Some((outer, before)) = before else { return };
            (at, old, new) = (outer, before, budget.own.with(&budget.below));
            self.note_share(branch, &old, &new);
        }
    }

    /// Tokens and actions pass unchanged through a budget that reserves none. Adds these `counts` to the budget `at` and outward, and
    /// stops before the first that reserves any.
    fn book_counts(&mut self, mut at: usize, counts: &Spend) -> Option<usize> {
        while let budget = &mut self.budgets[at]
            && (budget.own.reserved.tokens, budget.own.reserved.actions) == (0, 0)
        {
            budget.below.spent += counts;
            budget.peak.raise_counts(&budget.below.spent);
            at = budget.outer?;
        }
        Some(at)
    }

    /// Keeps track of the shares that are open, as the weight of `branch` goes from `old` to `new`.
    fn note_share(&mut self, at: usize, old: &Weight, new: &Weight) {
        let branch = &mut self.branches[at];
        branch.peak.raise(&new.spent.money);
        let is_first = old.spent.actions == 0 && old.unsettled == 0;
        if branch.origin != Origin::Handover
            || old.unsettled == new.unsettled && !is_first
            || !branch.reserved().is_positive()
        {
            return;
        }
        let (ended, parent) = (branch.handed.course.ended, branch.parent);
        let ended = ended.map(|ended| self.own_budget(at).map_or(ended.time, |own| own.last_seen.max(ended.time)));
        let budget = &mut self.budgets[self.branches[parent].budget];
        budget.open_shares =
            (budget.open_shares + usize::from(new.unsettled > 0)).saturating_sub(usize::from(old.unsettled > 0));
        budget.settled_shares.extend(ended.filter(|_| new.unsettled == 0).map(|ended| (ended, at)));
    }

    fn note_life(&mut self, item: usize, began: Moment, ended: Option<Moment>) {
        let (last, branch) = (ended.unwrap_or(began), self.items[item].nearest_branch());
        if matches!(
            self.items[item].branch().map(|it| self.branches[it].origin),
            Some(Origin::Gathered | Origin::HandBack)
        ) {
            return;
        }
        let seen = last.time.max(began.time);
        self.branches[branch].last_seen = self.branches[branch].last_seen.max(seen);
        let mut next = Some(self.branches[branch].budget);
        while let Some(budget) = next.map(|at| &mut self.budgets[at]) {
            budget.last_began = budget.last_began.max(began.time);
            budget.last_seen = budget.last_seen.max(seen);
            budget.last_received = budget.last_received.max(last.received).max(began.received);
            next = budget.outer;
        }
    }

    /// Counts `money` on the day of work in `branch` that `began` then.
    fn book_day(&mut self, branch: usize, began: Moment, money: &Amounts) {
        let (time, mut next) = (began.time.min(began.received), Some(self.branches[branch].budget));
        while let Some(budget) = next.map(|at| &mut self.budgets[at]) {
            if let Some(daily) = &mut budget.daily {
                daily.days.add(time, money);
                daily.days_by_receipt.add(began.by_receipt().min(began.received), money);
            }
            for CeilingDays { days, days_by_receipt, .. } in &mut budget.ceiling_days {
                days.add(time, money);
                days_by_receipt.add(began.by_receipt().min(began.received), money);
            }
            next = budget.outer;
        }
        if self.opened().is_some_and(|opened| !opened.mandate.is_empty()) {
            self.daily_spend.add(time, money);
        }
    }
}

/// Why a budget is not kept.
pub(crate) fn too_deep() -> Breach {
    Breach::unknown(
        Rule::BudgetExceeded,
        format!("More than {} budgets lie inside each other.", limits::NESTED_BUDGETS),
    )
}

fn has_own_day(terms: &Terms, parent: &Terms) -> bool {
    terms.per_day.is_some() && (&terms.per_day, &terms.time_zone) != (&parent.per_day, &parent.time_zone)
}
