//! What was running at one moment.

use counterfoil_proto::{
    Timestamp,
    event::{Stop, event::Kind},
    ledger::{Flight, Reference, flight},
};
use counterfoil_rules::tree::{Item, Voucher};

use super::View;

impl View<'_> {
    /// The first stop given at the ledger that covers all of it.
    pub fn stop(&self) -> Option<(Reference, Stop)> {
        let covers = |item: &&Item| self.judged.reach(item.holder).contains(&self.within.start);
        let given = |item: &Item| match item.stop()? {
            (stop, Voucher::Ledger) => Some((item.fact.event.clone(), stop.clone())),
            (_, Voucher::Producer) => None,
        };
        self.tree.stops().filter(covers).filter_map(given).min_by_key(|(event, _)| event.index)
    }

    /// The work that was running `at` that time. With no time: all that a stop met, and all else that still runs.
    pub fn in_flight(&self, at: Option<Timestamp>) -> Vec<Flight> {
        let tree = self.tree;
        let flight = |item: &Item| {
            let ((began, ended), meeting) = (tree.span(item)?, self.judged.meeting(item));
            let is_running = ended.is_none() && tree.course(item).is_none_or(|course| course.settled.is_none());
            let is_listed = match at {
                Some(at) => began.time <= at && ended.is_none_or(|ended| at < ended.time),
                None => meeting.is_some() || is_running,
            };
            is_listed.then(|| Flight {
                event: Some(Reference { end_time: ended.map(|ended| ended.time), ..item.fact.event.clone() }),
                agent: self.judged.holder(item.nearest_branch()).to_owned(),
                work: match (item.call(), item.step(), item.other()) {
                    (Some(call), ..) => Some(flight::Work::Tool(call.said.tool.clone())),
                    (_, Some(step), _) => Some(flight::Work::Step(step.operation.clone())),
                    (.., Some(Kind::Message(sent))) => {
                        sent.to.as_ref().map(|to| flight::Work::Message(to.name.clone()))
                    }
                    _ => None,
                },
                running: is_running,
                stop: meeting.and_then(|meeting| tree.reference(&tree.items()[meeting.stop])),
                reaction: meeting.map(|meeting| meeting.reaction.into()),
                reported_late: meeting.is_some_and(|meeting| meeting.is_late),
            })
        };
        self.items().filter_map(flight).collect()
    }
}
