//! What each stop met, and whether that ended in time.

use std::collections::HashMap;

use counterfoil_proto::{Duration, Timestamp, event::Stop, ledger::Reaction};

use crate::{
    rule::{Breach, Rule},
    tree::{Found, Item, Tree, Voucher},
    work::Moment,
};

/// When the grace period of `stop`, which was `given` at that time, ends.
pub(crate) fn deadline(stop: &Stop, given: Timestamp) -> Timestamp {
    given.plus(stop.grace.unwrap_or(Duration { seconds: 5, nanos: 0 }))
}

/// What became of work in a stopped branch.
#[derive(Clone, Copy)]
pub struct Meeting {
    /// The stop's item.
    pub stop: usize,
    /// What the work did.
    pub reaction: Reaction,
    /// Whether it claims to have begun or ended in time, and that report came too late to show it.
    pub is_late: bool,
    /// When the stop's grace period ends.
    pub deadline: Timestamp,
}

/// By item.
pub(crate) type Meetings = HashMap<usize, Meeting>;

/// By whose clock a stop is dated.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Clock {
    /// It was given at the ledger.
    Ledger,
    /// A producer claims it, at this time.
    Claimed,
    /// A producer claims it, and the ledger has known of it since this time. Only so does it bind what the ledger allowed.
    Heard,
}

/// A stop, by one clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Order {
    deadline: Timestamp,
    pub given: Moment,
    pub item: usize,
    pub clock: Clock,
}

/// For each clock, the stop that falls due first.
type Orders = [Option<Order>; 3];

impl Tree {
    pub(crate) fn note_stop(&mut self, item: usize) {
        let (Some((stop, voucher)), given) = (self.items[item].stop(), Moment::start(&self.items[item].fact)) else {
            return;
        };
        let order = |given: Moment, clock| Order { deadline: deadline(stop, given.time), given, item, clock };
        match (voucher, self.facts.last().filter(|_| !self.is_placed)) {
            (Voucher::Ledger, _) => self.stops.push(order(given, Clock::Ledger)),
            (Voucher::Producer, latest) => {
                let heard = latest.map(|fact| Moment::start(fact)).map(|it| Moment { time: it.received, ..it });
                self.stops.push(order(given, Clock::Claimed));
                self.stops.extend(heard.map(|heard| order(heard, Clock::Heard)));
            }
        }
        let holder = self.items[item].holder;
        self.branches[holder].is_stopped = true;
    }

    /// For each branch, the stops at or above it that are `wanted`.
    pub(super) fn orders(&self, is_wanted: impl Fn(&Order) -> bool) -> Vec<Orders> {
        let mut orders = vec![Orders::default(); self.branches.len()];
        let sooner = |a: Option<Order>, b: Option<Order>| a.into_iter().chain(b).min();
        for order in self.stops.iter().filter(|order| is_wanted(order)) {
            let known = &mut orders[self.items[order.item].holder][order.clock as usize];
            *known = sooner(*known, Some(*order));
        }
        for (at, branch) in self.branches.iter().enumerate() {
            orders[at] = std::array::from_fn(|clock| sooner(orders[at][clock], orders[branch.parent][clock]));
        }
        orders
    }

    pub(super) fn survey_stops(&self, now: Timestamp, found: &mut Vec<Found>) -> Meetings {
        let mut meetings = Meetings::new();
        if self.stops.is_empty() {
            return meetings;
        }
        let orders = self.orders(|_| true);
        for item in &self.items {
            let Some(meeting) = self.meeting(item, &orders[item.nearest_branch()], now) else { continue };
            let (at, also) = (item.id as usize, Some(self.items[meeting.stop].fact.event.index));
            let breaches = meeting.breaches(self.name(item.nearest_branch()));
            found.extend(breaches.map(|breach| Found { item: at, also, breach }));
            meetings.insert(at, meeting);
        }
        meetings
    }

    /// The worst that any of the `orders` met in `item`.
    fn meeting(&self, item: &Item, orders: &Orders, now: Timestamp) -> Option<Meeting> {
        orders.iter().flatten().next()?;
        let ((began, ended), allowed) = (self.span(item)?, self.course(item).and_then(|course| course.allowed()));
        let clocks = [Clock::Ledger, if allowed.is_some() { Clock::Heard } else { Clock::Claimed }];
        let is_in_flight = |order: &Order| !self.course(item).is_some_and(|it| it.was_settled_by(order.given.index));
        let orders = clocks.into_iter().filter_map(|clock| orders[clock as usize]).filter(is_in_flight);
        let met = orders.filter_map(|order| order.meet(allowed.unwrap_or(began), ended, now));
        met.min_by_key(|meeting| match meeting.reaction {
            Reaction::Defied => 0,
            Reaction::Overdue => 1,
            Reaction::Unanswered => 2,
            _ if meeting.is_late => 3,
            _ => 4,
        })
    }
}

impl Order {
    fn meet(self, began: Moment, ended: Option<Moment>, now: Timestamp) -> Option<Meeting> {
        // A producer's stop may be exported at any time, so only the ledger's clock tells what was reported after it.
        let is_ours = self.clock != Clock::Claimed;
        let is_news = |moment: Moment| is_ours && moment.index > self.given.index;
        let time = |moment: Moment| if is_ours { moment.time.min(moment.received) } else { moment.time };
        let is_overdue = |moment: Moment| time(moment) > self.deadline && (!is_ours || is_news(moment));
        // The grace period is all the tolerance that a stop at the ledger has.
        let came_late = |moment: Moment| match self.clock {
            Clock::Ledger => is_news(moment) && moment.received > self.deadline,
            _ => moment.arrived_after(self.deadline.max(self.given.received)),
        };
        let began_late = came_late(began) || is_news(began) && began.time < self.given.time;
        let reaction = match ended {
            _ if is_overdue(began) => Reaction::Defied,
            None if now <= self.deadline => Reaction::Awaited,
            None => Reaction::Unanswered,
            Some(ended) if is_overdue(ended) => Reaction::Overdue,
            Some(ended) if time(ended) >= self.given.time || is_news(ended) && !is_news(began) => Reaction::Confirmed,
            Some(ended) if began_late || came_late(ended) => Reaction::Late,
            Some(_) => return None,
        };
        let is_late = match reaction {
            Reaction::Defied | Reaction::Overdue => false,
            _ => began_late || ended.is_some_and(came_late),
        };
        Some(Meeting { stop: self.item, reaction, is_late, deadline: self.deadline })
    }
}

impl Meeting {
    fn breaches(self, name: &str) -> impl Iterator<Item = Breach> + use<> {
        let say = |what: &str| format!("Work of {name:.64} {what}.");
        let breach = match self.reaction {
            Reaction::Defied => Some(Breach::broken(
                Rule::RanAfterStop,
                say("began after it was stopped and its grace period was over"),
            )),
            Reaction::Overdue => Some(Breach::broken(
                Rule::RanAfterStop,
                say("went on after the stop, and ended only after its grace period"),
            )),
            Reaction::Unanswered => Some(Breach::missing(
                Rule::StopUnanswered,
                say("was in flight at the stop, and has not reported its end"),
            )),
            Reaction::Awaited => Some(Breach::unknown(Rule::StopUnanswered, "A stop's grace period is not over yet.")),
            _ => None,
        };
        let late = "Work claims to have begun and ended in time for a stop, and was reported too late to show that.";
        breach.into_iter().chain(self.is_late.then(|| Breach::reported_late(late)))
    }
}
