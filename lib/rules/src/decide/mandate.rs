//! Budgets that several goals share.
//!
//! The ledger stores these types, with their amounts and daily spend, as JSON. So the names of their fields are part of its format.

use counterfoil_proto::{
    Timestamp,
    event::{Budget, Money, Overdrawn, event::Kind},
    ledger::GetMandateResponse,
};
use counterfoil_record::{Contents, own_event};
use serde::{Deserialize, Serialize};

use super::{Act, Setting, room::no_room};
use crate::{
    GoalState,
    rule::Breach,
    work::{Amounts, DailySpend, Overrun, zone},
};

/// No day is longer than this, in any zone.
const RECENT_SECONDS: i64 = 2 * 24 * 60 * 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Budgets {
    money: Option<Money>,
    per_day: Option<Money>,
    time_zone: String,
}

/// What one goal takes from its mandate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    /// What its opening says the mandate's budgets are.
    limits: Option<Budgets>,
    spent: Amounts,
    outstanding: Amounts,
    recent: DailySpend,
    /// All that its events have ever added without a decision of the ledger's.
    #[serde(default)]
    unallowed: Amounts,
}

/// The draws of all a mandate's goals together. The first goal that states a total or a daily budget fixes both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mandate(Draw);

impl GoalState {
    /// The name of the mandate on which the goal draws.
    pub fn mandate(&self) -> Option<&str> {
        self.reported.opened().map(|opened| opened.mandate.as_str()).filter(|name| !name.is_empty())
    }

    /// What the goal takes from it.
    pub fn draw(&mut self, setting: Setting<'_>) -> Draw {
        self.draw_since(setting.confirmed.seconds - RECENT_SECONDS, setting.contents)
    }

    /// The same with what it spent on each day, however long ago.
    pub fn whole_draw(&mut self, contents: Contents<'_>) -> Draw {
        self.draw_since(i64::MIN, contents)
    }

    fn draw_since(&mut self, second: i64, contents: Contents<'_>) -> Draw {
        let has_unplaced_money = self.reported.unplaced.money.is_positive();
        let tree = if has_unplaced_money { self.placed(contents) } else { self.reported.clone() };
        let budget = tree.opening.scope().and_then(|scope| scope.budget.clone());
        let limits = budget.filter(|budget| budget.money.is_some() || budget.per_day.is_some());
        let limits = limits.map(|it| Budgets { money: it.money, per_day: it.per_day, time_zone: it.time_zone });
        let (total, recent) = (&tree.budgets[0].below, tree.daily_spend.since(second));
        Draw {
            limits,
            spent: total.spent.money.clone(),
            outstanding: total.outstanding.money.clone(),
            recent,
            unallowed: self.unallowed.clone(),
        }
    }

    /// Whether it has spent or reserved any money that the ledger did not allow.
    pub fn has_unallowed_spend(&self) -> bool {
        self.unallowed.is_positive()
    }

    /// Where an overdraft of its mandate would be recorded now, unless one is on its record already.
    pub fn debtor(&self) -> Option<Debtor> {
        let mandate = self.mandate().filter(|_| !self.is_overdrawn)?;
        Some(Debtor { goal: self.goal.clone(), mandate: mandate.to_owned(), index: self.size() })
    }
}

/// A goal that may have taken its mandate past a budget.
pub struct Debtor {
    goal: String,
    mandate: String,
    index: u32,
}

impl Debtor {
    /// Records that it has.
    pub fn overdraw(self, overdrawn: Overdrawn, now: Timestamp) -> Act {
        let kind = Kind::Overdrawn(Overdrawn { mandate: self.mandate, ..overdrawn });
        Act { events: vec![own_event(&self.goal, self.index, now, kind)], ..Act::default() }
    }
}

impl Draw {
    /// Whether it claims more in `currency` than it did `before`, and work that nobody allowed has added to that.
    fn has_overreached(&self, before: &Self, currency: &str) -> bool {
        let micros = |amounts: &Amounts| i128::from(amounts.in_currency(currency).micros);
        let claimed = |draw: &Self| micros(&draw.spent) + micros(&draw.outstanding);
        micros(&self.unallowed) > micros(&before.unallowed) && claimed(self) > claimed(before)
    }

    /// The part of it in the currencies of `limits`. A cost in any other is a matter for its own goal alone.
    fn within(&self, limits: Option<&Budgets>) -> Self {
        let mut draw = self.clone();
        let Some(Budgets { money, per_day, .. }) = limits else { return draw };
        for amounts in draw.recent.amounts_mut().chain([&mut draw.spent, &mut draw.outstanding]) {
            amounts.retain(|currency| money.iter().chain(per_day).any(|limit| limit.currency == currency));
        }
        draw
    }
}

impl Mandate {
    /// Counts a goal's `new` draw in place of its `old` one. What was spent days before the `confirmed` time is forgotten.
    pub fn redraw(&mut self, old: &Draw, new: &Draw, confirmed: Timestamp) {
        let limits = self.0.limits.take().or_else(|| new.limits.clone());
        let [mut sum, old, new] = [&self.0, old, new].map(|draw| draw.within(limits.as_ref()));
        sum.spent -= &old.spent;
        sum.spent += &new.spent;
        sum.outstanding -= &old.outstanding;
        sum.outstanding += &new.outstanding;
        sum.recent.replace(&old.recent, &new.recent);
        self.0 = Draw { limits, recent: sum.recent.since(confirmed.seconds - RECENT_SECONDS), ..sum };
    }

    /// Counts one more goal, and forgets nothing. This is for an audit, which sums goals of any age.
    pub fn add(&mut self, draw: &Draw) {
        let sum = &mut self.0;
        sum.limits = sum.limits.take().or_else(|| draw.limits.clone());
        sum.spent += &draw.spent;
        sum.outstanding += &draw.outstanding;
        sum.recent.replace(&DailySpend::default(), &draw.recent);
    }

    /// In words, how its goals have spent more than its budget, in all or on any day.
    pub fn excesses(&self) -> Vec<String> {
        let Draw { limits: Some(Budgets { money, per_day, time_zone }), spent, recent, .. } = &self.0 else {
            return Vec::new();
        };
        let above = |spent: &Amounts, limit: &Option<Money>| {
            let limit = limit.clone()?;
            Some((spent.in_currency(&limit.currency), limit)).filter(|(spent, limit)| spent.micros > limit.micros)
        };
        let total = above(spent, money).map(|(spent, limit)| format!("spent {spent}, and its budget is {limit}"));
        let daily = recent.by_day(&zone(time_zone)).into_iter().filter_map(|(day, spent)| {
            above(&spent, per_day)
                .map(|(spent, limit)| format!("spent {spent} on {day}, and its budget for a day is {limit}"))
        });
        total.into_iter().chain(daily).collect()
    }

    /// Each budget that is passed, with what is spent or reserved against it. The mandate's name is left empty.
    fn overdrafts(&self, confirmed: Timestamp, now: Timestamp) -> Vec<Overdrawn> {
        let Draw { limits: Some(Budgets { money, per_day, time_zone }), spent, outstanding, recent, .. } = &self.0
        else {
            return Vec::new();
        };
        let passed = |(mut used, limit, daily): (Amounts, &Option<Money>, bool)| {
            used += outstanding;
            let claimed = Some(used.in_currency(&limit.as_ref()?.currency));
            let is_over = claimed.as_ref()?.micros > limit.as_ref()?.micros;
            is_over.then(|| Overdrawn { mandate: String::new(), claimed, limit: limit.clone(), daily })
        };
        let today = recent.between(confirmed, now, &zone(time_zone));
        [(spent.clone(), money, false), (today, per_day, true)].into_iter().filter_map(passed).collect()
    }

    /// The budget that a goal has passed by going from the draw `old` to `new`, now that this is counted. A goal whose work was all
    /// allowed is never at fault.
    pub fn overdraft(&self, old: &Draw, new: &Draw, confirmed: Timestamp, now: Timestamp) -> Option<Overdrawn> {
        let is_at_fault = |it: &Overdrawn| it.limit.as_ref().is_some_and(|it| new.has_overreached(old, &it.currency));
        (new.unallowed != old.unallowed).then(|| self.overdrafts(confirmed, now).into_iter().find(is_at_fault))?
    }

    /// Its budgets and sums, without its name.
    pub fn standing(&self, confirmed: Timestamp, now: Timestamp) -> GetMandateResponse {
        let Draw { limits, spent, outstanding, recent, .. } = &self.0;
        let budget = limits.clone().map(|Budgets { money, per_day, time_zone }| Budget {
            money,
            per_day,
            time_zone,
            ..Budget::default()
        });
        let days = zone(limits.as_ref().map_or("", |limits| &limits.time_zone));
        GetMandateResponse {
            budget,
            spent: spent.amounts(),
            spent_today: recent.between(confirmed, now, &days).amounts(),
            reserved: outstanding.amounts(),
            exceeded: !self.overdrafts(confirmed, now).is_empty(),
            ..GetMandateResponse::default()
        }
    }

    /// Whether the decision in `act`, which was made while the mandate stood at `earlier`, is the one that it would get `now`.
    pub fn upholds(&self, act: &Act, earlier: &Self, confirmed: Timestamp, now: Timestamp) -> bool {
        let is_as_it_was =
            |(added, had_room): &(Amounts, bool)| self.room(added, confirmed, now).is_none() == *had_room;
        self.0.limits == earlier.0.limits && act.drawn.as_ref().is_none_or(is_as_it_was)
    }

    pub(super) fn limits_money(&self) -> bool {
        self.0.limits.is_some()
    }

    /// The budget that would not hold if so much more were spent or reserved.
    pub(super) fn room(&self, added: &Amounts, confirmed: Timestamp, now: Timestamp) -> Option<Breach> {
        let Draw { limits, spent, outstanding, recent, .. } = &self.0;
        let Budgets { money, per_day, time_zone } = limits.as_ref()?;
        let over = |mut used: Amounts, limit: &Option<Money>, period| {
            let limit = limit.as_ref()?;
            used += outstanding;
            used.retain(|currency| currency == limit.currency);
            used += added;
            Some(no_room(Overrun::of(&used, limit)?, "the mandate", period))
        };
        let today = || recent.between(confirmed, now, &zone(time_zone));
        over(spent.clone(), money, "").or_else(|| over(today(), per_day, " for a day"))
    }
}
