//! Whether each branch kept its budget, and gave away no more than it had.

use std::ops::Bound;

use counterfoil_proto::{
    event::Overdrawn,
    time::{span_nanos, to_nanos},
};

use super::attempt::Names;
use crate::{
    rule::{Breach, Rule},
    tree::{Budget, Found, Item, Origin, Site, Tree, Work},
    work::{Amounts, Moment, Overrun, Share},
};

/// So many shares that have settled are counted as having been open when other work began.
const OVERLAPS: usize = 256;

/// Which report of some work is being checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    /// The first, and all that was heard of before began earlier.
    InOrder,
    /// The first, and later work was heard of before it.
    Early,
    /// A further one.
    Again,
}

/// Only the ledger sees all the goals of a mandate, so this rests on its statement.
pub(crate) fn overdraft(Overdrawn { mandate, claimed, limit, daily }: &Overdrawn) -> Breach {
    let ([claimed, limit], period) =
        ([claimed, limit].map(|it| it.clone().unwrap_or_default()), if *daily { " for a day" } else { "" });
    let message = format!(
        "With work that nobody allowed, the mandate {mandate:.64} has spent or reserved {claimed}, and its budget{period} is {limit}."
    );
    Breach::broken(Rule::MandateExceeded, message)
}

impl Tree {
    /// Whether the budget on which the item `at` draws has room for it beside the shares that are given away. A child holds
    /// its share until the ends of it and of all below it have arrived, and for as long as their times say.
    pub(crate) fn check_commitments(&mut self, at: usize, turn: Turn) {
        let item = &self.items[at];
        let (holder, course) = (&self.branches[item.holder], self.course(item));
        let (budget, Some(began)) = (&self.budgets[holder.budget], course.and_then(|it| it.began)) else { return };
        if at == 0 || budget.share == Share::default() || turn == Turn::Again && item.branch().is_some() {
            return;
        }
        let is_share = item.branch().is_some_and(|branch| self.branches[branch].reserved().is_positive());
        if is_share && turn == Turn::Early && course.is_some_and(|it| it.ended.is_some()) && !self.is_placed {
            return self.is_out_of_order = true;
        }
        let (mut claimed, mut has_shares) = (budget.below.claimed(), budget.open_shares > 0);
        let ended_later = budget.settled_shares.range((Bound::Excluded((began.time, usize::MAX)), Bound::Unbounded));
        for &(_, branch) in ended_later.take(if turn == Turn::InOrder { OVERLAPS } else { 0 }) {
            let weight = self.weight_of_branch(branch);
            if weight.unsettled == 0 {
                let mut held = self.branches[branch].reserved();
                held.raise(&weight.spent);
                (claimed, has_shares) = (claimed.minus(&weight.spent).plus(&held), true);
            }
        }
        let overrun = has_shares.then(|| budget.share.overrun(&claimed)).flatten();
        // The ledger saw the true order when it allowed something, and clocks do not overrule that.
        let is_to_blame = (is_share || !budget.is_overcommitted)
            && holder.terms.is_known
            && course.is_some_and(|course| course.allowed().is_none());
        let (name, budget) = (self.name(budget.branch), holder.budget);
        let say = |used, limit| format!("{name:.64} has spent or given away {used}, and its budget is {limit}.");
        let breach = overrun.map(|overrun| overrun.breach(Rule::BudgetOvercommitted, say));
        self.budgets[budget].is_overcommitted = breach.is_some();
        breach.into_iter().filter(|_| is_to_blame).for_each(|breach| self.find(at, None, breach));
    }

    /// Work may not cost more than it said that it could, since that is all that was reserved for it.
    fn above_worst_case(&self, item: &Item) -> Option<Breach> {
        let (worst, action) = (self.worst_of(item)?.sole()?, self.action(item)?);
        let say = |cost, worst| format!("The {action} cost {cost}, and was to cost at most {worst}.");
        Some(Overrun::of(&self.cost_of(item)?, &worst)?.breach(Rule::BudgetExceeded, say))
    }

    pub(crate) fn check_worst_case(&mut self, at: usize) {
        let item = &self.items[at];
        let breach = self.above_worst_case(item).or_else(|| self.above_most_tokens(item));
        breach.into_iter().for_each(|breach| self.find(at, None, breach));
    }

    fn above_most_tokens(&self, item: &Item) -> Option<Breach> {
        let Work::Step(step) = &item.work else { return None };
        let (used, most, action) =
            (self.weight_of_work(item).spent.tokens, step.reserved(&item.fact).tokens, self.action(item)?);
        let message = || format!("The {action} took {used} tokens, and was to take at most {most}.");
        (most > 0 && used > most).then(|| Breach::broken(Rule::BudgetExceeded, message()))
    }

    pub(super) fn survey_budgets(&self, found: &mut Vec<Found>) {
        for budget in self.budgets.iter().filter(|budget| self.branches[budget.branch].handed.course.ran()) {
            let item = &self.items[self.branches[budget.branch].item];
            let mut breaches: Vec<Breach> = self.exceeded(budget).into_iter().chain(self.overtime(budget)).collect();
            if self.branches[budget.branch].origin == Origin::Handover {
                let has_exceeded = item.broken.has(Rule::BudgetExceeded) || breaches.iter().any(Breach::is_certain);
                breaches.extend(self.too_dear(item, has_exceeded));
            }
            breaches.extend(self.days(budget));
            found.extend(breaches.into_iter().map(|breach| Found::new(item.id as usize, breach)));
        }
    }

    fn exceeded(&self, budget: &Budget) -> Option<Breach> {
        let say = |used, limit| format!("{:.64} spent {used}, and its budget is {limit}.", self.name(budget.branch));
        Some(budget.share.overrun(&budget.peak)?.breach(Rule::BudgetExceeded, say))
    }

    /// A handover with a share costs all that lies below it, and that is held against the limits for one call.
    fn too_dear(&self, item: &Item, has_exceeded: bool) -> Vec<Breach> {
        let (Some(action), names, cost) = (self.action(item), Names::default(), self.cost_of(item)) else {
            return Vec::new();
        };
        let (mut capped, mut dear) = (None, None);
        if self.is_to_check(item.id as usize) {
            self.each_attempt(self.site(item), None, action, &names, |attempt| {
                capped = capped.take().or_else(|| attempt.capped(cost.as_ref()).filter(Breach::is_certain));
                dear = dear.take().into_iter().chain(attempt.affordable(cost.as_ref())).min_by_key(|it| it.standing);
            });
        }
        let dear = dear.or_else(|| self.above_worst_case(item));
        let capped = capped.filter(|_| !item.broken.has(Rule::OutsideScope));
        capped.into_iter().chain(dear.filter(|_| !has_exceeded)).collect()
    }

    fn overtime(&self, budget: &Budget) -> Option<Breach> {
        let (branch, allowed) = (&self.branches[budget.branch], budget.share.time?);
        let began = branch.handed.course.began.filter(|_| branch.origin != Origin::Gathered)?;
        let ended = branch.handed.course.ended.unwrap_or(began);
        let taken = i128::from(to_nanos(&budget.last_seen.max(ended.time))) - i128::from(to_nanos(&began.time));
        if taken > span_nanos(allowed) {
            let (name, taken, allowed) =
                (self.name(budget.branch), taken as f64 / 1e9, span_nanos(allowed) as f64 / 1e9);
            let message = format!("{name:.64} ran for {taken} s, and its budget is {allowed} s.");
            return Some(Breach::broken(Rule::BudgetExceeded, message));
        }
        let last = Moment { received: budget.last_received.max(ended.received), ..ended };
        let late = "Work claims to have kept a budget of time, and was reported after that had run out.";
        last.arrived_after(began.received.max(began.time).plus(allowed)).then(|| Breach::reported_late(late))
    }

    fn days(&self, budget: &Budget) -> Vec<Breach> {
        let Some(daily) = &budget.daily else { return Vec::new() };
        let (name, mut breaches) = (self.name(budget.branch), Vec::new());
        for (day, money) in daily.days.peaks() {
            let say = |used, limit| format!("{name:.64} spent {used} on {day}, and its budget for a day is {limit}.");
            breaches.extend(Overrun::of(money, &daily.limit).map(|overrun| overrun.breach(Rule::BudgetExceeded, say)));
        }
        let is_over = |(_, money): (_, &Amounts)| money.exceeds(&daily.limit) == Some(true);
        if breaches.is_empty() && daily.days_by_receipt.peaks().any(is_over) {
            let late = "Work claims to have kept a daily budget, and more than that was reported on one day.";
            breaches.push(Breach::reported_late(late));
        }
        breaches
    }

    /// Work with no cost is taken to be free, unless nothing at all has one, or it is a model call that the ledger's prices leave out.
    pub(super) fn survey_unpriced(&self, found: &mut Vec<Found>) {
        let spent = &self.budgets[0].below.spent;
        let is_any_unpriced = spent.money.is_unstated() || self.has_prices;
        let limited =
            self.branches.iter().filter(|it| is_any_unpriced && (it.terms.limits_money() || self.has_ceilings()));
        for item in limited.flat_map(|branch| &branch.children).map(|item| &self.items[*item as usize]) {
            let unstated = "Money is limited, and no event says what anything cost.";
            let why = match &item.work {
                Work::Step(step) if step.is_unpriced(&item.fact) => {
                    "Money is limited, and the ledger has no price for a model that was called."
                }
                _ if !spent.money.is_unstated() => continue,
                Work::Call(call) if call.course.ran() && self.items[0].via != Some(item.id) => {
                    if self.cost_of(item).is_none_or(|cost| cost.is_positive()) { unstated } else { continue }
                }
                Work::Step(step) if step.course.ran() && step.cost(&item.fact).is_none_or(|it| !it.unbilled) => {
                    unstated
                }
                _ => continue,
            };
            let terms = || self.all_terms(self.site(item));
            let has_budget = terms().any(|it| it.money.is_some() || it.per_call.is_some() || it.per_day.is_some());
            let has_threshold = item.call().is_some() && terms().any(|terms| terms.threshold.is_some());
            for (rule, is_asked) in [(Rule::BudgetExceeded, has_budget), (Rule::Unapproved, has_threshold)] {
                found.extend(is_asked.then(|| Found::new(item.id as usize, Breach::unknown(rule, why))));
            }
        }
        let limits_tokens = |at: &usize| {
            self.all_terms(Site { branch: *at, index: u32::MAX, actor: "" }).any(|terms| terms.tokens.is_some())
        };
        if spent.tokens == 0
            && spent.actions > 0
            && let Some(branch) = (0..self.branches.len()).find(limits_tokens)
        {
            let doubt = Breach::unknown(Rule::BudgetExceeded, "Tokens are limited, and no event counts any.");
            found.push(Found::new(self.branches[branch].item, doubt));
        }
    }
}
