//! What only a ceiling or a ban asks of work. The rest of a ceiling is checked as any scope is, in `permission.rs` and `needs.rs`.

use counterfoil_proto::{
    Timestamp,
    event::{Ban, Handover, Stop},
};

use super::{contacts::contact, stops::deadline};
use crate::{
    rule::{Breach, Rule},
    tree::{Binding, Origin, Site, Tree},
    work::{Amounts, Days, Moment, Overrun, Spend},
};

/// Why no work may begin under `ban`.
pub(crate) fn banned(ban: &Ban) -> Breach {
    Breach::broken(Rule::Banned, format!("The agent {:.64} is banned, by {}.", ban.agent, ban.id))
}

impl Tree {
    /// Adds what the ceilings at `site` have against `handover`, beyond its permission.
    pub(super) fn check_handover_ceilings(&self, site: Site<'_>, handover: &Handover, breaches: &mut Vec<Breach>) {
        let (Some(to), sender) = (&handover.to, self.name(site.branch)) else { return };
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
                contact(terms, sender, to, handover.shape(), None, breaches);
            }
        }
    }

    /// Work of a banned agent may not begin once the ban's grace period is over.
    pub(crate) fn check_ban(&mut self, at: usize) {
        let item = &self.items[at];
        let Some(began) = self.course(item).and_then(|course| course.began) else { return };
        let is_unreported = |branch: usize| matches!(self.branches[branch].origin, Origin::Gathered | Origin::HandBack);
        let site = Site { branch: item.nearest_branch(), index: began.index, actor: &item.fact.agent };
        let Some(ban) = self.ban(site, None).filter(|_| !item.branch().is_some_and(is_unreported)) else { return };
        let due = deadline(&Stop { grace: ban.grace, ..Stop::default() }, ban.time.unwrap_or_default());
        let breach = if began.time.min(began.received) > due {
            let message = format!("{:.64} began work while {:.64} was banned.", self.name(site.branch), ban.agent);
            Breach::broken(Rule::Banned, message)
        } else if began.received > due {
            Breach::reported_late("Work claims to have begun before its agent was banned, and was reported after that.")
        } else {
            return;
        };
        self.find(at, None, breach);
    }

    /// Holds the budgets of the ceilings above the item `at` against what is spent with it. Where the ceilings changed while it ran,
    /// it must have passed them all.
    pub(crate) fn check_ceiling_budgets(&mut self, at: usize) {
        let item = &self.items[at];
        let Some((Some(began), ended)) = self.course(item).map(|course| (course.began, course.ended)) else { return };
        let last = ended.unwrap_or(began);
        let editions = self.editions_during(began.index..=last.index.max(began.index));
        if editions.is_empty() {
            return;
        }
        let spent = item.branch().map_or_else(|| self.weight_of_work(item).spent, |it| self.branches[it].own());
        let mut found = Vec::new();
        for edition in editions {
            let passed = |binding| Some((binding, self.past_ceiling(binding, &spent, began, last)?));
            found = edition.bindings(item.nearest_branch()).filter_map(passed).collect();
            if found.is_empty() {
                return;
            }
        }
        let (also, head) = (item.fact.event.index, |binding: Binding<'_>| self.branches[binding.branch].item);
        let found: Vec<(usize, Breach)> = found.into_iter().map(|(binding, breach)| (head(binding), breach)).collect();
        found.into_iter().for_each(|(head, breach)| self.find(head, Some(also), breach));
    }

    /// How work that `spent` so much between `began` and `last` has taken the branch of `binding` past that ceiling.
    fn past_ceiling(&self, binding: Binding<'_>, spent: &Spend, began: Moment, last: Moment) -> Option<Breach> {
        let (budget, name) = (self.own_budget(binding.branch)?, self.name(binding.branch));
        let say = |used, limit| format!("{name:.64} spent {used}, and its ceiling is {limit}.");
        let mut share = binding.terms.share();
        share.money.take_if(|_| !spent.money.is_positive());
        share.tokens.take_if(|_| spent.tokens == 0);
        share.actions.take_if(|_| spent.actions == 0);
        let in_all = share.overrun(&budget.below.spent).map(|overrun| overrun.breach(Rule::BudgetExceeded, say));
        let daily = || {
            let (limit, days) = self.ceiling_days(binding).filter(|_| spent.money.is_positive())?;
            let (day, say) = (began.time.min(began.received), |used, limit| {
                format!("{name:.64} spent {used} on one day, and its ceiling for a day is {limit}.")
            });
            Some(Overrun::of(&days.between(day, day), limit)?.breach(Rule::BudgetExceeded, say))
        };
        in_all.or_else(daily).or_else(|| self.past_time(binding, last.time))
    }

    fn past_time(&self, binding: Binding<'_>, time: Timestamp) -> Option<Breach> {
        let branch = Some(&self.branches[binding.branch]).filter(|branch| branch.origin != Origin::Gathered)?;
        let message = || format!("{:.64} has run for longer than its ceiling allows.", self.name(binding.branch));
        (time > branch.handed.course.dated().plus(binding.terms.time?))
            .then(|| Breach::broken(Rule::BudgetExceeded, message()))
    }

    /// The ceiling's limit for a day, and what its branch has spent on each.
    fn ceiling_days<'a>(&'a self, binding: Binding<'a>) -> Option<(&'a counterfoil_proto::event::Money, &'a Days)> {
        let mut days = self.own_budget(binding.branch)?.ceiling_days.iter();
        Some((binding.terms.per_day.as_ref()?, &days.find(|(zone, _)| *zone == binding.terms.time_zone)?.1))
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
            let (limit, days) = self.ceiling_days(binding)?;
            let mut today = days.between(confirmed, now);
            today += undated;
            Some(Overrun::of(&today, limit)?.breach(Rule::BudgetOvercommitted, say(" for a day")))
        };
        let in_all = || Some(binding.terms.share().overrun(claimed)?.breach(Rule::BudgetOvercommitted, say("")));
        self.past_time(binding, now).or_else(in_all).or_else(daily)
    }
}
