//! Whether the goal is whole and in order: who answers for it, what was left open, and what hangs from nothing.

use counterfoil_proto::event::{Closed, State};

use super::stops::Clock;
use crate::{
    rule::{Breach, Rule},
    tree::{Branch, Found, Origin, Tree},
    work::Moment,
};

impl Tree {
    /// Whether a person would be left who can stop the goal, if agents with `more` names took part.
    pub(crate) fn lacks_stopper(&self, more: &[&str]) -> Option<Breach> {
        let is_no_person = |name: &String| {
            name.is_empty() || self.identities.is_agent(name, u32::MAX) || more.contains(&name.as_str())
        };
        let breach = || Breach::broken(Rule::NoStopper, "The opening names no person who can stop the goal.");
        self.stoppers().iter().all(is_no_person).then(breach)
    }

    /// Whether the one who gives the answer in the close `at` is its owner.
    pub(crate) fn check_close(&mut self, at: usize, closed: &Closed) {
        let (item, holder) = (&self.items[at], &self.branches[self.items[at].holder]);
        let Some(opened) = self.opened().filter(|opened| !opened.owner.is_empty()) else { return };
        let is_holder_known = holder.origin != Origin::Gathered && (self.is_placed || holder.origin != Origin::Run);
        let giver = match item.fact.agent.as_str() {
            _ if closed.delivered == Some(false) || !self.is_placed && self.opening.event.is_none() => return,
            "" if !is_holder_known && item.holder > 0 => return,
            "" => self.name(item.holder),
            agent => agent,
        };
        // The first agent speaks for an owner who is a person.
        let is_person = opened.owner == opened.person || opened.stoppers.contains(&opened.owner);
        if giver != opened.owner && !(is_person && giver == self.name(0)) {
            let message = format!("{giver:.64} gave the answer, and its owner is {:.64}.", opened.owner);
            self.find(at, None, Breach::broken(Rule::ResultNotFromOwner, message));
        }
    }

    pub(super) fn survey_ending(&self, found: &mut Vec<Found>) {
        found.extend(self.people().into_iter().map(|breach| Found::new(0, breach)));
        for branch in &self.branches {
            // No event starts a branch that only gathers, so its first one shows it.
            let first = branch.children.first().filter(|_| branch.origin == Origin::Gathered);
            let also = first.map(|item| self.items[*item as usize].fact.event.index);
            found.extend(self.orphan(branch).map(|breach| Found { item: branch.item, also, breach }));
        }
        self.survey_left_open(found);
        self.survey_after_close(found);
    }

    fn people(&self) -> Vec<Breach> {
        let Some(opened) = self.opened() else {
            let doubt = |rule| Breach::unknown(rule, "The goal has no opening, which would name its people.");
            return [Rule::NoOwner, Rule::ResultNotFromOwner, Rule::NoStopper].map(doubt).into();
        };
        // What a trace does not say is not known to be missing.
        let is_traced = self.opening.event.is_none();
        let mut breaches = Vec::from_iter(match is_traced && opened.stoppers.is_empty() {
            true => Some(Breach::unknown(Rule::NoStopper, "No span has the attribute `counterfoil.stoppers`.")),
            false => self.lacks_stopper(&[]),
        });
        if is_traced && opened.owner.is_empty() {
            let doubt = |rule| Breach::unknown(rule, "No span has the attribute `counterfoil.owner`.");
            breaches.extend([Rule::NoOwner, Rule::ResultNotFromOwner].map(doubt));
        } else if opened.owner.is_empty() {
            breaches.push(Breach::broken(Rule::NoOwner, "The opening names nobody to stand behind the answer."));
        }
        breaches
    }

    fn orphan(&self, branch: &Branch) -> Option<Breach> {
        match (&branch.missing_parent, &branch.cycle_at) {
            (_, Some(id)) => Some(Breach::missing(Rule::Orphan, format!("The event {id} is its own ancestor."))),
            // A trace often starts under a span of the program around it, which is not exported.
            (Some(_), _) if branch.origin == Origin::Promoted => {
                Some(Breach::unknown(Rule::Orphan, "The top agent has a parent that is not in the goal."))
            }
            (Some(_), _) if branch.is_traced && self.branches[0].handed.course.ended.is_none() => {
                Some(Breach::unknown(Rule::Orphan, "Spans wait for their parents, which are sent only when they end."))
            }
            (Some(id), _) => {
                Some(Breach::missing(Rule::Orphan, format!("Events name the parent {id}, which has not arrived.")))
            }
            (None, None) => None,
        }
    }

    /// The first close, or else the end of a trace's top agent.
    pub fn closing(&self) -> Option<Moment> {
        let top = Some(&self.branches[0]).filter(|root| root.origin == Origin::Promoted);
        self.close().map(|(fact, _)| Moment::start(fact)).or_else(|| top?.handed.course.ended)
    }

    fn survey_left_open(&self, found: &mut Vec<Found>) {
        let closing = self.closing();
        // A stop excuses what it left open, if it came before the close by the ledger's order and by its own time.
        let orders = self.orders(|order| {
            closing.is_none_or(|close| match order.clock {
                Clock::Ledger => order.given.index < close.index,
                Clock::Claimed => order.given.index < close.index && order.given.time <= close.time,
                Clock::Heard => false,
            })
        });
        let is_stopped = |branch: usize| orders[branch].iter().any(Option::is_some);
        let Some(closing) = closing else {
            let doubt = Breach::unknown(Rule::LeftOpen, "The goal has not been closed.");
            return found.extend((!is_stopped(0)).then(|| Found::new(0, doubt)));
        };
        for (at, branch) in self.branches.iter().enumerate() {
            if branch.origin == Origin::Handover && branch.handed.course.ran() && !is_stopped(at) {
                found.extend(self.left_open(at, closing).map(|breach| Found::new(branch.item, breach)));
            }
        }
        let is_delivered = || self.branches.iter().any(|branch| branch.handed.state() == State::Delivered);
        let undelivered = match self.close().and_then(|(_, closed)| closed.delivered) {
            _ if is_stopped(0) => None,
            Some(false) => {
                Some(Breach::broken(Rule::LeftOpen, "The goal was closed, and its answer was not delivered."))
            }
            None if !is_delivered() => {
                Some(Breach::unknown(Rule::LeftOpen, "Nothing says whether the answer was delivered."))
            }
            _ => None,
        };
        let close = self.closes.first().map_or(0, |index| self.item_of(*index));
        found.extend(undelivered.map(|breach| Found::new(close, breach)));
    }

    fn left_open(&self, at: usize, closing: Moment) -> Option<Breach> {
        let (branch, name) = (&self.branches[at], self.name(at));
        let (handed, say) = (&branch.handed, |what: &str| format!("At the close, {name:.64} {what}."));
        let (unfinished, untaken) = ("had not finished", "had finished, and its parent had not taken up the result");
        let Some(ended) = handed.course.ended else { return Some(Breach::missing(Rule::LeftOpen, say(unfinished))) };
        let is_after = |moment: Moment| moment.time > closing.time;
        if is_after(ended) {
            return Some(Breach::broken(Rule::LeftOpen, say(unfinished)));
        }
        // A tool call that carries a handover ends when its result has come back.
        let carrier = self.items[branch.item].via.and_then(|via| self.items[via as usize].call());
        let carried_back = carrier.filter(|call| call.has_succeeded).and_then(|call| call.course.ended);
        let is_owed = handed.state() == State::Completed && self.close().is_some() && !branch.is_traced;
        match handed.concluded.into_iter().chain(carried_back).min_by_key(|moment| moment.index) {
            None if is_owed => Some(Breach::missing(Rule::LeftOpen, say(untaken))),
            None => Some(Breach::unknown(Rule::LeftOpen, "Nothing says whether a parent took up its child's result.")),
            Some(taken) if is_after(taken) && taken.index > closing.index && !branch.is_traced => {
                Some(Breach::broken(Rule::LeftOpen, say(untaken)))
            }
            Some(taken) => {
                let late = "Work claims to have come back before the close, and was reported after that.";
                [ended, taken].iter().any(|it| it.arrived_after(closing.received)).then(|| Breach::reported_late(late))
            }
        }
    }

    fn survey_after_close(&self, found: &mut Vec<Found>) {
        let closes = self.closes.iter().map(|index| Moment::start(&self.facts[*index as usize]));
        let Some((first, earliest)) = closes.clone().next().zip(closes.min()) else { return };
        for item in &self.items[1..] {
            let Some((began, _)) = self.span(item) else { continue };
            let (close, breach) = match self.course(item).and_then(|course| course.allowed()) {
                Some(allowed) if allowed.index < first.index => continue,
                None if began.time <= earliest.time && !began.arrived_after(first.received) => continue,
                None if began.time <= earliest.time => (
                    first,
                    Breach::reported_late("Work claims to have begun before the close, and was reported after that."),
                ),
                _ => {
                    let message = format!("{:.64} began work after the goal was closed.", self.name(item.holder));
                    (earliest, Breach::broken(Rule::AfterClose, message))
                }
            };
            found.push(Found { item: item.id as usize, also: Some(close.index), breach });
        }
    }
}
