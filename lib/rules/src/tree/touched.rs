//! Booking and checking the work that an event has touched.

use counterfoil_proto::event::{Effect, State, event::Kind};
use counterfoil_record::Fact;

use super::{
    Found, Lookup, Origin, Tree, Work,
    checks::budgets::{Turn, overdraft},
};
use crate::{
    rule::{Breach, Rule},
    work::{Course, Moment},
};

impl Tree {
    pub(super) fn touch(&mut self, item: usize) {
        if !std::mem::replace(&mut self.items[item].is_touched, true) {
            self.touched.push(item);
        }
    }

    /// Makes a change to `item`, and keeps the budgets in step with it.
    pub(super) fn change<T>(&mut self, item: usize, change: impl FnOnce(&mut Self) -> T) -> T {
        // What has not begun weighs nothing.
        let before = self.course(&self.items[item]).is_some_and(|course| course.ran()).then(|| self.booking(item));
        let result = change(self);
        if let Some(before) = before {
            self.rebook(item, before);
        }
        self.touch(item);
        result
    }

    /// Notes that `item` does not keep a rule, which the event at `also` helps to show. It breaks each rule once.
    pub(crate) fn find(&mut self, item: usize, also: Option<u32>, breach: Breach) {
        if !breach.is_certain() {
            let doubts = self.doubts.entry(item).or_default();
            doubts.extend((!doubts.contains(&breach)).then_some(breach));
        } else if !self.items[item].broken.has(breach.rule) || breach.rule == Rule::ScopeWidened {
            self.items[item].broken.add(breach.rule);
            self.breaches.push(Found { item, also, breach });
        }
    }

    /// Drops the doubts about `item` under some rules, which are about to be checked again.
    pub(crate) fn forget_doubts(&mut self, item: usize, is_stale: impl Fn(&Breach) -> bool) {
        if let Some(doubts) = self.doubts.get_mut(&item) {
            doubts.retain(|doubt| !is_stale(doubt));
            if doubts.is_empty() {
                self.doubts.remove(&item);
            }
        }
    }

    /// Books and checks each item that has been touched, with all the reports that it has by now.
    pub(crate) fn check_touched(&mut self, lookup: Lookup<'_>) {
        let mut turn = 0;
        while let Some(&item) = self.touched.get(turn) {
            turn += 1;
            self.items[item].is_touched = false;
            let Some(has_run) = self.course(&self.items[item]).map(Course::ran) else {
                self.check_other(item, lookup);
                continue;
            };
            if has_run {
                self.check_commitments(item, Turn::Again);
            } else {
                let before = self.booking(item);
                let Some(began) = self.course_mut(item).and_then(Course::begin) else { continue };
                let is_early = began.time < self.budgets[self.branches[self.items[item].holder].budget].last_began;
                self.rebook(item, before);
                self.note_signs(item, began);
                self.check_start(item, lookup);
                self.check_commitments(item, if is_early { Turn::Early } else { Turn::InOrder });
            }
            self.check_progress(item, lookup);
        }
        self.touched.clear();
    }

    /// A branch in which work ran has run, whatever was decided, and so has the call that carried it.
    fn note_signs(&mut self, item: usize, began: Moment) {
        let is_taken_on = |branch: usize| self.branches[branch].handed.state() != State::Rejected;
        let carrier = self.items[item].via.filter(|_| self.items[item].branch().is_some_and(is_taken_on));
        for above in carrier.map(|call| call as usize).into_iter().chain([self.branches[self.items[item].holder].item])
        {
            if let Some(course) = self.course_mut(above).filter(|course| !course.ran()) {
                course.note_sign(began);
                self.touch(above);
            }
        }
    }

    /// Whether `item` is a call or a handover that is still to be held against its scope.
    pub(crate) fn is_to_check(&self, item: usize) -> bool {
        let item = &self.items[item];
        let is_action = match item.work {
            // The call that started a trace's top agent is not that agent's own.
            Work::Call(_) => self.items[0].via != Some(item.id),
            Work::Branch(branch) => self.branches[branch].origin == Origin::Handover,
            Work::Step(_) | Work::Other => false,
        };
        let allowed = self.course(item).and_then(|course| course.allowed());
        is_action && allowed.is_none_or(|allowed| allowed.index >= self.checked_before)
    }

    /// Whether `item` is a call that was checked when it was allowed, and a report since then says more of what it did.
    fn has_departed(&self, item: usize) -> bool {
        let Some(call) = self.items[item].call().filter(|call| call.course.allowed().is_some()) else { return false };
        let says_more = |fact: &Fact| {
            fact.has_arguments
                || fact.call().is_some_and(|it| it.effect() == Effect::Changes || !it.capability.is_empty())
        };
        call.reports.last().is_some_and(|last| last.event.index >= self.checked_before && says_more(last))
    }

    /// The checks that are made once, when `item` is first seen to run.
    fn check_start(&mut self, item: usize, lookup: Lookup<'_>) {
        let is_to_check = self.is_to_check(item);
        if let Some(branch) = self.items[item].branch() {
            let mut breaches = std::mem::take(&mut self.branches[branch].pending);
            breaches.retain(|_| is_to_check || self.branches[branch].origin == Origin::Run);
            breaches.into_iter().for_each(|breach| self.find(item, None, breach));
            self.check_workload(branch);
            if is_to_check {
                self.check_retry(branch, lookup);
            }
        }
        if !self.editions.is_empty() {
            self.check_ban(item);
        }
        self.note_agents(item);
    }

    /// The checks that are made again with each report of `item`.
    fn check_progress(&mut self, item: usize, lookup: Lookup<'_>) {
        if self.is_to_check(item) {
            self.check_permission(item, lookup);
            self.check_approval(item, true, lookup);
            self.check_denial(item);
        } else if self.has_departed(item) {
            self.check_permission(item, lookup);
            self.check_approval(item, false, lookup);
        }
        self.use_up_approval(item, lookup);
        if !self.editions.is_empty() {
            self.check_ceiling_budgets(item);
        }
        match self.items[item].work {
            Work::Call(_) => {
                self.check_worst_case(item);
                self.check_spans(item, lookup);
            }
            Work::Branch(branch) => {
                self.check_contract(branch, lookup);
                self.note_exhaustion(branch, lookup);
            }
            Work::Step(_) if self.items[item].fact.is_asked => {
                self.check_worst_case(item);
                self.check_denial(item);
            }
            Work::Step(_) | Work::Other => (),
        }
    }

    fn check_other(&mut self, item: usize, lookup: Lookup<'_>) {
        let fact = self.items[item].fact.clone();
        self.note_agents(item);
        match &fact.kind {
            Some(Kind::Message(message)) => {
                self.note_signs(item, Moment::start(&fact));
                self.check_message(item, message);
                self.check_ban(item);
            }
            Some(Kind::Stop(_) | Kind::Stopped(_)) => self.note_stop(item),
            Some(Kind::Closed(closed)) => self.check_close(item, closed),
            Some(Kind::Answered(answer)) => self.approvals.hear_answer(answer, lookup),
            Some(Kind::Overdrawn(overdrawn)) => self.find(item, None, overdraft(overdrawn)),
            None => {
                let message = "An event is of a kind that this version does not know.";
                self.find(item, None, Breach::unknown(Rule::OutsideScope, message));
            }
            Some(_) => (),
        }
    }
}
