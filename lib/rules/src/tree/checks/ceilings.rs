//! What only a ceiling or a ban asks of work. The rest of a ceiling is checked as any scope is, in `permission.rs` and `needs.rs`.

use counterfoil_proto::{
    Timestamp,
    event::{Ban, Handover, Money, State, Stop},
};

use super::{contacts::contact, stops::deadline};
use crate::{
    rule::{Breach, Rule},
    tree::{Binding, CeilingDays, Origin, Site, Tree, too_deep},
    work::{Amounts, Moment, Overrun, Spend},
};

/// Why no work may begin under `ban`.
pub(crate) fn banned(ban: &Ban) -> Breach {
    Breach::broken(Rule::Banned, format!("The agent {:.64} is banned, by {}.", ban.agent, ban.id))
}

/// When the grace period of `ban` ends.
pub(crate) fn due(ban: &Ban) -> Timestamp {
    deadline(&Stop { grace: ban.grace, ..Stop::default() }, ban.time.unwrap_or_default())
}

impl Tree {
    /// Adds what the ceilings at `site` have against `handover`, beyond its permission.
    pub(super) fn check_handover_ceilings(&self, site: Site<'_>, handover: &Handover, breaches: &mut Vec<Breach>) {
        let Some(to) = handover.to.as_ref().filter(|_| !self.is_nobodys(site.branch)) else { return };
        let sender = self.name(site.branch);
        for Binding { terms, branch, .. } in self.bindings(site) {
            let used = self.branches[site.branch].handovers - self.branches[branch].handovers;
            if terms.depth.is_some_and(|depth| used >= depth) {
                let message = format!(
                    "The handover from {sender:.64} to {:.64} is deeper than the ceiling of {:.64} allows.",
                    to.name,
                    self.name(branch)
                );
                breaches.push(Breach::broken(Rule::DepthExceeded, message));
            }
            if terms.contacts.is_some() {
                contact(terms, &format!("the ceiling of {}", self.name(branch)), to, handover.shape(), None, breaches);
            }
        }
    }

    /// Work of a banned agent may not begin once the ban's grace period is over. The ledger checked what it allowed.
    pub(crate) fn check_ban(&mut self, at: usize) {
        let item = &self.items[at];
        let is_allowed = self.course(item).is_some_and(|course| course.allowed().is_some());
        let is_declined = item.branch().is_some_and(|it| self.branches[it].handed.state() == State::Rejected);
        let Some((began, _)) = self.span(item).filter(|_| !is_allowed && !is_declined) else { return };
        let site = Site { branch: item.nearest_branch(), ..self.site(item) };
        let Some(ban) = self.ban(site, None) else { return };
        let breach = if began.time.min(began.received) > due(ban) {
            let is_actor = item.branch().is_none() && !site.actor.is_empty();
            let agent = if is_actor { site.actor } else { self.name(site.branch) };
            Breach::broken(Rule::Banned, format!("{agent:.64} began work while {:.64} was banned.", ban.agent))
        } else if began.received > due(ban) {
            Breach::reported_late("Work claims to have begun before its agent was banned, and was reported after that.")
        } else {
            return;
        };
        self.find(at, None, breach);
    }

    /// Holds the budgets of the ceilings under which the item `at` began against what is spent with it. A sum that takes in what was
    /// reported under later ceilings must have passed those too.
    pub(crate) fn check_ceiling_budgets(&mut self, at: usize) {
        let item = &self.items[at];
        let Some((Some(began), ended)) = self.course(item).map(|course| (course.began, course.ended)) else { return };
        let spent = item.branch().map_or_else(|| self.weight_of_work(item).spent, |it| self.branches[it].own());
        let (branch, nothing, mut found) = (item.nearest_branch(), Spend::default(), Vec::new());
        let passed = |binding: Binding<'_>| {
            // An agent's own price is paid by its parent.
            let spent = if item.branch() == Some(binding.branch) { &nothing } else { &spent };
            self.past_ceiling(binding, spent, began, ended.unwrap_or(began))
        };
        for binding in self.bindings(Site { branch, index: began.index, actor: "" }) {
            let Some(breach) = passed(binding) else { continue };
            let last = self.last_report(item).max(self.own_budget(binding.branch).map_or(0, |it| it.last_spend));
            let mut later = self.editions_during(began.index..=last).iter().skip(1);
            if later.all(|it| it.bindings(branch).filter_map(passed).any(|it| it.standing <= breach.standing)) {
                found.push((self.branches[binding.branch].item, breach));
            }
        }
        let also = Some(item.fact.event.index);
        found.into_iter().for_each(|(head, breach)| self.find(head, also, breach));
    }

    /// How work that `spent` so much between `began` and `last` has taken the branch of `binding` past that ceiling.
    fn past_ceiling(&self, binding: Binding<'_>, spent: &Spend, began: Moment, last: Moment) -> Option<Breach> {
        let Some(budget) = self.own_budget(binding.branch) else { return binding.terms.has_budget().then(too_deep) };
        let name = self.name(binding.branch);
        let say = |used, limit| format!("{name:.64} spent {used}, and its ceiling is {limit}.");
        let mut share = binding.terms.share();
        share.money.take_if(|_| !spent.money.is_positive());
        share.tokens.take_if(|_| spent.tokens == 0);
        share.actions.take_if(|_| spent.actions == 0);
        let in_all = share.overrun(&budget.below.spent).map(|overrun| overrun.breach(Rule::BudgetExceeded, say));
        let daily = spent.money.is_positive().then(|| self.past_day(binding, began)).flatten();
        let timed = self.past_time(binding, last.time).or_else(|| self.late_for_time(binding, last));
        [in_all, daily, timed].into_iter().flatten().min_by_key(|breach| breach.standing)
    }

    fn past_day(&self, binding: Binding<'_>, began: Moment) -> Option<Breach> {
        let ((limit, spent), name) = (self.ceiling_days(binding)?, self.name(binding.branch));
        let [day, by_receipt] = [began.time, began.by_receipt()].map(|time| time.min(began.received));
        let say = |used, limit| format!("{name:.64} spent {used} on one day, and its ceiling for a day is {limit}.");
        let late = "Work claims to have kept a daily budget, and more than that was reported on one day.";
        let is_late = || spent.days_by_receipt.between(by_receipt, by_receipt).exceeds(limit) == Some(true);
        let passed = Overrun::of(&spent.days.between(day, day), limit);
        passed.map(|it| it.breach(Rule::BudgetExceeded, say)).or_else(|| is_late().then(|| Breach::reported_late(late)))
    }

    fn late_for_time(&self, binding: Binding<'_>, last: Moment) -> Option<Breach> {
        let branch = Some(&self.branches[binding.branch]).filter(|branch| branch.origin != Origin::Gathered)?;
        let began = branch.handed.course.began?;
        let late = "Work claims to have kept a budget of time, and was reported after that had run out.";
        last.arrived_after(began.received.max(began.time).plus(binding.terms.time?))
            .then(|| Breach::reported_late(late))
    }

    fn past_time(&self, binding: Binding<'_>, time: Timestamp) -> Option<Breach> {
        let branch = Some(&self.branches[binding.branch]).filter(|branch| branch.origin != Origin::Gathered)?;
        let message = || format!("{:.64} has run for longer than its ceiling allows.", self.name(binding.branch));
        (time > branch.handed.course.dated().plus(binding.terms.time?))
            .then(|| Breach::broken(Rule::BudgetExceeded, message()))
    }

    /// The ceiling's limit for a day, and what its branch has spent on each.
    fn ceiling_days<'a>(&'a self, binding: Binding<'a>) -> Option<(&'a Money, &'a CeilingDays)> {
        let mut days = self.own_budget(binding.branch)?.ceiling_days.iter();
        Some((binding.terms.per_day.as_ref()?, days.find(|days| days.zone == binding.terms.time_zone)?))
    }

    /// Why the ceiling of `binding` has no room for its branch to have `claimed` so much, of which `undated` may be spent on any day
    /// of `today`.
    pub(crate) fn no_room_under(
        &self,
        binding: Binding<'_>,
        claimed: &Spend,
        undated: &Amounts,
        (confirmed, now): (Timestamp, Timestamp),
    ) -> Option<Breach> {
        let name = self.name(binding.branch);
        let say = |period: &'static str| {
            move |claimed, limit| {
                format!(
                    "With this, {name:.64} would have spent or reserved {claimed}, and its ceiling{period} is {limit}."
                )
            }
        };
        let daily = || {
            let (limit, spent) = self.ceiling_days(binding)?;
            let mut today = spent.days.between(confirmed, now);
            today += undated;
            Some(Overrun::of(&today, limit)?.breach(Rule::BudgetOvercommitted, say(" for a day")))
        };
        let in_all = || Some(binding.terms.share().overrun(claimed)?.breach(Rule::BudgetOvercommitted, say("")));
        self.past_time(binding, now).or_else(in_all).or_else(daily)
    }
}
