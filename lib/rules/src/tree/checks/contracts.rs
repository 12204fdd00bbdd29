//! Whether a result has what its handover's contract asks for, and came in time.

use std::collections::HashSet;

use counterfoil_proto::event::{Contract, State, event::Kind};

use crate::{
    rule::{Breach, Rule},
    scope::Arguments,
    tree::{Lookup, Tree},
};

/// A result is looked for in so many of a handover's latest updates.
const UPDATES: usize = 16;

impl Tree {
    pub(crate) fn check_contract(&mut self, branch: usize, lookup: Lookup<'_>) {
        let item = self.branches[branch].item;
        if let Some(kept) = self.kept_contract(branch, lookup) {
            self.forget_doubts(item, |doubt| doubt.rule == Rule::ContractBroken);
            kept.unwrap_or_else(|breach| self.find(item, None, breach));
        }
        self.past_timeout(branch).into_iter().for_each(|breach| self.find(item, None, breach));
    }

    /// The contract of `branch`, once there is a result to hold against it.
    fn due_contract(&self, branch: usize) -> Option<&Contract> {
        let handed = &self.branches[branch].handed;
        let has_result = matches!(handed.state(), State::Completed | State::Returned | State::Delivered);
        handed.said().contract.as_ref().filter(|_| has_result && !handed.gave_up && !handed.is_exhausted)
    }

    fn past_timeout(&self, branch: usize) -> Option<Breach> {
        let (timeout, course) = (self.due_contract(branch)?.timeout?, &self.branches[branch].handed.course);
        let (began, ended) = course.began.zip(course.ended)?;
        if ended.time > began.time.plus(timeout) {
            let message = format!("The result of {:.64} came after its contract's `timeout`.", self.name(branch));
            return Some(Breach::broken(Rule::ContractBroken, message));
        }
        let late = "A result claims to have come within its contract's `timeout`, and was reported after that.";
        ended.arrived_after(began.received.max(began.time).plus(timeout)).then(|| Breach::reported_late(late))
    }

    /// `None` while there is no result.
    fn kept_contract(&self, branch: usize, lookup: Lookup<'_>) -> Option<Result<(), Breach>> {
        let (handed, name) = (&self.branches[branch].handed, self.name(branch));
        let asked = self.due_contract(branch)?;
        let latest = || handed.updates.iter().rev().take(UPDATES);
        let updates = || {
            latest().filter_map(
                |fact| if let Some(Kind::HandoverUpdate(update)) = &fact.kind { Some(update) } else { None },
            )
        };
        let lacks =
            |what: &str| Breach::broken(Rule::ContractBroken, format!("The result of {name:.64} lacks {what}."));
        if asked.stop_reason && updates().all(|update| update.stop_reason.is_empty()) {
            return Some(Err(lacks("its reason for stopping")));
        }
        let among = |fields: &HashSet<String>| match asked.fields.iter().find(|field| !fields.contains(*field)) {
            Some(field) => Err(lacks(&format!("the field `{field:.64}`"))),
            None => Ok(()),
        };
        let listed: HashSet<String> = updates().flat_map(|update| update.fields.clone()).collect();
        if asked.fields.is_empty() || !listed.is_empty() {
            return Some(among(&listed));
        }
        let mut reports = latest().chain([&self.items[self.branches[branch].item].fact]).filter(|fact| fact.fields > 0);
        let kept = match reports.find_map(|fact| (lookup.contents)(fact.event.index).remove("result")).flatten() {
            Some(result) => among(&Arguments::parse(&result).unwrap_or_default().keys()),
            None => {
                Err(Breach::unknown(Rule::ContractBroken, "A result lists no `fields`, and its content is not there."))
            }
        };
        Some(kept.map_err(Breach::on_content))
    }
}
