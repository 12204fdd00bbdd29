//! Whether the budgets above a request have room for it.

use super::{Setting, authorize::Request};
use crate::{
    GoalState,
    rule::{Breach, Rule},
    tree::{Origin, Site, Tree},
    work::{Amounts, Overrun, Spend, Weight},
};

impl GoalState {
    /// The money that `request` would add to what the goal has spent or reserved, or else the first of the goal's budgets that
    /// would not hold.
    pub(super) fn room(&mut self, request: &Request<'_>, setting: Setting<'_>) -> Result<Amounts, Breach> {
        let reserved = Spend { money: request.worst.clone().unwrap_or_default(), ..request.action.reserved() };
        let weight = Weight::of(request.action.price(), reserved, &Weight::default(), true);
        // Most requests have room even if every span and every event that waits counts against each budget above them. Only
        // for the others is it worked out what those come to, and where they lie.
        let (tree, branch) = (&self.reported, request.place.branch);
        let mut added = tree.room(branch, &weight, &tree.unplaced, setting);
        if added.is_err() && tree.unplaced.is_positive() {
            let anchor = (branch > 0).then(|| tree.items[tree.branches[branch].item].fact.event.index);
            let placed = self.placed(setting.contents);
            let place = anchor.or(request.parent).and_then(|index| placed.place_of(index)).unwrap_or_default();
            added = placed.room(place.branch, &weight, &Spend::default(), setting);
        }
        added
    }
}

impl Tree {
    /// The money that work of this `weight` in `branch` would add to what the goal has spent or reserved, or else the first
    /// budget that would not hold with that and `more`.
    fn room(&self, branch: usize, weight: &Weight, more: &Spend, setting: Setting<'_>) -> Result<Amounts, Breach> {
        let (mut old, mut new) = (Weight::default(), weight.clone());
        for budget in self.budgets_above(branch) {
            let (holder, mut below) = (&self.branches[budget.branch], budget.below.clone());
            let name = format!("{:.64}", self.name(budget.branch));
            below.replace(&old, &new);
            let time = budget.share.time.filter(|_| holder.origin != Origin::Gathered);
            if time.is_some_and(|time| setting.now > holder.handed.course.dated().plus(time)) {
                return Err(Breach::broken(Rule::BudgetExceeded, format!("{name} has used up its budget of time.")));
            }
            if let Some(overrun) = budget.share.overrun(&below.claimed().plus(more)) {
                return Err(no_room(overrun, &name, ""));
            }
            if let Some(daily) = &budget.daily {
                // What is still reserved may be spent today, whenever it was reserved.
                let mut today = daily.days.between(setting.confirmed, setting.now);
                [&weight.spent.money, &below.outstanding.money, &more.money]
                    .into_iter()
                    .for_each(|money| today += money);
                Overrun::of(&today, &daily.limit)
                    .map_or(Ok(()), |overrun| Err(no_room(overrun, &name, " for a day")))?;
            }
            let own =
                self.bindings(Site { branch, index: u32::MAX, actor: "" }).filter(|it| it.branch == budget.branch);
            for binding in own {
                let mut undated = weight.spent.money.clone();
                [&below.outstanding.money, &more.money].into_iter().for_each(|money| undated += money);
                let (claimed, today) = (below.claimed().plus(more), (setting.confirmed, setting.now));
                self.no_room_under(binding, &claimed, &undated, today).map_or(Ok(()), Err)?;
            }
            (old, new) = match budget.outer {
                Some(_) => (self.weight_of_branch(budget.branch), holder.weight(&below)),
                None => (budget.below.clone(), below),
            };
        }
        Ok(new.claimed().minus(&old.claimed()).money)
    }
}

pub(super) fn no_room(overrun: Overrun, who: &str, period: &str) -> Breach {
    let say = |claimed, limit| {
        format!("With this, {who} would have spent or reserved {claimed}, and its budget{period} is {limit}.")
    };
    overrun.breach(Rule::BudgetOvercommitted, say)
}
