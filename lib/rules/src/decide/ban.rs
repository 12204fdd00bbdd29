//! The branches that a ban must stop.

use std::collections::HashMap;

use counterfoil_proto::{
    event::{Ban, Stop},
    ledger::StopRequest,
};

use super::{Act, Objection, Setting};
use crate::{
    GoalState,
    tree::{Origin, Tree, Voucher, is_banned},
    work::Course,
};

impl Tree {
    /// Whether the goal, or any work in it, has not ended.
    pub fn is_running(&self) -> bool {
        // With no opening and no agent at its top, as in many a trace, a goal has no end of its own but its last parent's arrival.
        let has_top = self.branches[0].origin != Origin::Gathered;
        let may_go_on = has_top || self.branches.iter().any(|branch| branch.missing_parent.is_some());
        may_go_on && self.closing().is_none() || self.budgets[0].below.unsettled > 0
    }

    /// The highest branches that still run, in which an agent under one of `bans` is at work, and that have not been stopped at the ledger.
    pub fn banned_branches<'a>(&self, bans: &'a [Ban]) -> Vec<(usize, &'a Ban)> {
        if bans.is_empty() || !self.is_running() {
            return Vec::new();
        }
        let ban_of =
            |name: &str, version: &str| bans.iter().find(|ban| !name.is_empty() && is_banned(ban, name, version));
        let (totals, mut is_covered, mut found) = (self.totals(), vec![false; self.branches.len()], Vec::new());
        let stopped = self.stops().filter(|stop| stop.stop().is_some_and(|(_, voucher)| voucher == Voucher::Ledger));
        stopped.for_each(|stop| is_covered[stop.holder] = true);
        // An agent that events only name has no branch of its own, so its work is stopped with the one in which it lies.
        let mut by_actor = HashMap::new();
        for item in self.items[1..].iter().filter(|item| self.course(item).is_some_and(Course::is_running)) {
            let actor = self.site(item).actor;
            if item.branch().is_none() && actor != self.branches[item.holder].handed.name() {
                by_actor.extend(ban_of(actor, "").map(|ban| (item.holder, ban)));
            }
        }
        for (at, branch) in self.branches.iter().enumerate() {
            let (agent, is_top) = (branch.handed.agent(), at == 0 || branch.origin == Origin::Gathered);
            let is_running = is_top || branch.weight(&totals[at].below).unsettled > 0;
            is_covered[at] |= is_covered[branch.parent];
            let ban = ban_of(&agent.name, &agent.version).or_else(|| by_actor.get(&at).copied());
            if let Some(ban) = ban.filter(|_| is_running && !is_covered[at]) {
                is_covered[at] = true;
                found.push((at, ban));
            }
        }
        found
    }
}

impl GoalState {
    /// Stops each running branch of an agent under one of `bans`. Where only inference shows such a branch, that is the whole goal.
    pub fn enforce(&mut self, bans: &[Ban], setting: Setting<'_>) -> Result<Act, Objection> {
        let (tree, mut act) = (self.placed(setting.contents), Act::default());
        let handover = |branch: usize| {
            let event = &tree.items[tree.branches[branch].item].fact.event;
            let is_stated =
                branch > 0 && !event.id.is_empty() && self.facts()[event.index as usize].handover().is_some();
            if is_stated { event.id.clone() } else { String::new() }
        };
        let mut banned: Vec<(String, &Ban)> =
            tree.banned_branches(bans).into_iter().map(|(branch, ban)| (handover(branch), ban)).collect();
        if let Some(whole) = banned.iter().position(|(branch, _)| branch.is_empty()) {
            banned = vec![banned.swap_remove(whole)];
        }
        let orders = banned.into_iter().filter(|(branch, _)| !self.stops.contains_key(branch)).map(|(branch, ban)| {
            let reason = format!("The agent {} is banned, by {}.", ban.agent, ban.id);
            let stop = Stop { by: ban.by.clone(), grace: ban.grace, ban: ban.id.clone() };
            (StopRequest { branch, reason, ..StopRequest::default() }, stop)
        });
        self.record_stops(orders.collect(), setting, &mut act).map(|_| act)
    }
}
