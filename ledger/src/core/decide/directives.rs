//! Changing the ceilings, prices and bans. Each change is a row, by which the ledger decides, and an event of a goal of its own, which
//! the witnesses cosign like any other.

use std::sync::Arc;

use counterfoil_proto::{
    event::{Ban, Ceilings, Directive, Price, Prices, directive::Change, event::Kind},
    ledger::{LiftBanRequest, SetCeilingsRequest, SetCeilingsResponse, SetPricesRequest, SetPricesResponse},
};
use counterfoil_record::{limits, own_event};
use counterfoil_rules::Reach;
use counterfoil_tlog::GoalKey;

use super::{Transaction, Unanswered};
use crate::{Arrivals, Cause};

/// The id of the goal that records the changes for `group`, or for all if that is empty.
pub(crate) fn directives_goal(group: &str) -> String {
    format!("{}limits{}{group}", GoalKey::PREFIX, if group.is_empty() { "" } else { ":" })
}

impl Transaction<'_> {
    fn direct(&mut self, group: &str, by: &str, change: Change, reason: &str) -> Result<(), Unanswered> {
        let (id, directive) = (directives_goal(group), Directive { by: by.to_owned(), change: Some(change) });
        let (index, now) = (self.size(GoalKey::of(&id))?, self.replica.clock.timestamp());
        let mut event = own_event(&id, index, now, Kind::Directive(Box::new(directive)));
        event.content.extend((!reason.is_empty()).then(|| ("reason".to_owned(), reason.to_owned())));
        let batch = Arrivals::in_group(self.replica, &self.sender.name, group, event)?;
        self.writer.stage_own(self.forest, &batch).map_err(Unanswered::Failed)
    }

    pub fn set_ceilings(&mut self, request: &SetCeilingsRequest) -> Result<SetCeilingsResponse, Unanswered> {
        let SetCeilingsRequest { group, items, by, reason, replaces } = request.clone();
        let mut limits = self.writer.limits.groups.0.get(&group).cloned().unwrap_or_default();
        let last = limits.ceilings.pop().unwrap_or_else(|| Ceilings { group: group.clone(), ..Ceilings::default() });
        if last.items == items {
            return Ok(SetCeilingsResponse { ceilings: Some(last), unchanged: true });
        }
        if replaces.is_some_and(|version| version != last.version) {
            let why = format!("replaces: {} has set version {} meanwhile; look at that first", last.by, last.version);
            return Err(Unanswered::Refused(Cause::NotAllowedNow.with(why)));
        }
        let time = Some(self.replica.clock.timestamp());
        let ceilings = Ceilings { group: group.clone(), version: last.version + 1, by: by.clone(), time, items };
        self.direct(&group, &by, Change::Ceilings(ceilings.clone()), &reason)?;
        limits.ceilings.push(ceilings.clone());
        self.writer.set_limits(&group, limits);
        Ok(SetCeilingsResponse { ceilings: Some(ceilings), unchanged: false })
    }

    pub fn set_prices(&mut self, request: &SetPricesRequest) -> Result<SetPricesResponse, Unanswered> {
        let items: Vec<Price> = request.items.iter().map(|price| Price { version: 0, ..price.clone() }).collect();
        let last = self.writer.limits.prices.clone();
        if last.items == items {
            return Ok(SetPricesResponse { prices: Some(Arc::unwrap_or_clone(last)), unchanged: true });
        }
        let time = Some(self.replica.clock.timestamp());
        let prices = Prices { version: last.version + 1, by: request.by.clone(), time, items };
        self.direct("", &request.by, Change::Prices(prices.clone()), &request.reason)?;
        self.writer.set_prices(prices.clone());
        Ok(SetPricesResponse { prices: Some(prices), unchanged: false })
    }

    /// Gives the ban that is `wanted` an id and a time, unless it is in force already. Says whether it was.
    pub fn ban(&mut self, wanted: &Ban, reason: &str) -> Result<(Ban, bool), Unanswered> {
        let mut limits = self.writer.limits.groups.0.get(&wanted.group).cloned().unwrap_or_default();
        let is_same = |ban: &&Ban| (&ban.agent, &ban.agent_version) == (&wanted.agent, &wanted.agent_version);
        if let Some(earlier) = limits.bans.iter().find(is_same) {
            return Ok((earlier.clone(), true));
        }
        if limits.bans.len() >= limits::BANS {
            let why = format!("{} bans are in force; lift one, or ban a pattern in place of several", limits::BANS);
            return Err(Unanswered::Refused(Cause::TooLarge.with(why)));
        }
        let ban = Ban { id: self.new_id("ban"), time: Some(self.replica.clock.timestamp()), ..wanted.clone() };
        self.direct(&ban.group, &ban.by, Change::Ban(ban.clone()), reason)?;
        limits.bans.push(ban.clone());
        self.writer.set_limits(&ban.group, limits);
        Ok((ban, false))
    }

    pub fn lift_ban(&mut self, LiftBanRequest { id, by, reason }: &LiftBanRequest) -> Result<Ban, Unanswered> {
        let mut all = self.writer.limits.groups.0.values().flat_map(|limits| &limits.bans);
        let Some(ban) = all.find(|ban| ban.id == *id && (ban.group.is_empty() || self.groups.has(&ban.group))).cloned()
        else {
            let why =
                format!("no ban with the id {:?} is in force; `counterfoil bans` lists them", format!("{id:.256}"));
            return Err(Unanswered::Refused(Cause::NotFound.with(why)));
        };
        if !self.groups.has(&ban.group) {
            return Err(Unanswered::Refused(
                Cause::Forbidden.with("that ban is for all groups, and you are limited to some"),
            ));
        }
        self.direct(&ban.group, by, Change::BanLifted(ban.clone()), reason)?;
        let mut limits = self.writer.limits.groups.0[&ban.group].clone();
        limits.bans.retain(|other| other.id != *id);
        self.writer.set_limits(&ban.group, limits);
        Ok(ban)
    }

    /// Stops the branches of `goal`, which is of `group`, in which a banned agent still runs.
    pub fn enforce_bans(&mut self, goal: GoalKey, group: &str) -> Result<(), Unanswered> {
        let bans = self.writer.limits.groups.bans(group);
        let act = self.consult(goal, Reach::Whole, move |state, setting| state.enforce(&bans, setting))??;
        self.carry_out(goal, act)
    }

    /// Records the limits in `goal` if it lacks those in force, so that a request or an answer is decided under them.
    pub(super) fn bind(&mut self, goal: GoalKey, is_request: bool) -> Result<(), Unanswered> {
        if !self.writer.has_limits() {
            return Ok(());
        }
        if self.size(goal)? == 0 {
            return Ok(());
        }
        let group = self.writer.group(self.replica, self.forest, goal)?;
        let is_stranger = is_request && self.sender.check_group(&group).is_err();
        if !is_stranger && self.writer.lacks_limits(self.forest, goal, &group)? {
            let (id, now) = (self.writer.id(self.forest, goal)?, self.replica.clock.timestamp());
            if !id.starts_with(GoalKey::PREFIX) {
                self.writer.record_limits(self.replica, self.forest, &id, &group, now).map_err(Unanswered::Failed)?;
            }
        }
        Ok(())
    }

    /// An id that people can read out, and that sorts by its day.
    pub(crate) fn new_id(&self, sort: &str) -> String {
        let today = jiff::Timestamp::from_second(self.replica.clock.seconds() as i64).unwrap_or_default();
        format!("{sort}-{}-{}", today.strftime("%Y%m%d"), hex::encode(self.replica.storage.machine.random::<4>()))
    }
}
