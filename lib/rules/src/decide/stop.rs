//! Stopping a goal or a branch.

use counterfoil_proto::{
    event::{Stop, event::Kind},
    ledger::{Reference, StopNotice, StopRequest, StopResponse, watch_response::Notice},
};
use counterfoil_record::{identifier, validate_grace, within};

use super::{Act, Objection, Setting, denial};
use crate::{
    GoalState,
    rule::{Breach, Rule},
    tree::checks::stops::deadline,
};

const BRANCHES_IN_ONE_NOTICE: usize = 1000;

impl GoalState {
    /// Records a stop, and denies what is held below it. Nobody is refused: it is safer to stop than to go on.
    pub fn stop(&self, order: &StopRequest, setting: Setting<'_>) -> Result<(StopResponse, Act), Objection> {
        within("by", if order.by.is_empty() { Ok(()) } else { identifier(&order.by) })?;
        within("grace", order.grace.as_ref().map_or(Ok(()), validate_grace))?;
        if order.reason.trim().is_empty() {
            return Err(Objection::Malformed("reason: must not be empty".into()));
        }
        let (tree, index) = (&self.reported, self.ids.get(order.branch.as_str()).copied());
        let is_whole = order.branch.is_empty() || index.is_some_and(|index| tree.opening.event == Some(index as usize));
        let (branch, mut act) = (if is_whole { "" } else { order.branch.as_str() }, Act::default());
        if !is_whole && index.is_none_or(|index| tree.facts[index as usize].handover().is_none()) {
            return Err(Objection::Unknown(format!(
                "the goal has no handover with the id {:?}; if that branch is worked out from a trace, stop the whole goal",
                format!("{branch:.256}")
            )));
        }
        if let Some(earlier) = self.stops.get(branch).map(|index| &tree.facts[*index as usize])
            && let Some(Kind::Stopped(stop)) = &earlier.kind
        {
            let deadline = earlier.event.time.map(|given| deadline(stop, given));
            return Ok((StopResponse { event: Some(earlier.event.clone()), deadline, repeated: true }, act));
        }
        let stop = Stop { by: order.by.clone(), grace: order.grace, ban: String::new() };
        let deadline = Some(deadline(&stop, setting.now));
        let order = StopRequest { branch: branch.to_owned(), ..order.clone() };
        let event = self.record_stops(vec![(order, stop)], setting, &mut act)?.pop();
        Ok((StopResponse { event, deadline, repeated: false }, act))
    }

    /// Records new stops of branches that do not lie inside each other, tells the runtimes, and denies what is held below them.
    pub(super) fn record_stops(
        &self,
        orders: Vec<(StopRequest, Stop)>,
        setting: Setting<'_>,
        act: &mut Act,
    ) -> Result<Vec<Reference>, Objection> {
        let tree = &self.reported;
        let top = |order: &StopRequest| match order.branch.as_str() {
            "" => Some(0),
            id => tree.place_of(*self.ids.get(id)?).map(|place| place.branch),
        };
        // For each branch, which of the orders covers it, and for each order the open handovers below its branch.
        let (mut covering, mut below) = (vec![None; tree.branches.len()], vec![Vec::new(); orders.len()]);
        for (number, (order, _)) in orders.iter().enumerate() {
            top(order).into_iter().for_each(|top| covering[top] = Some(number));
        }
        let totals = if orders.iter().all(|(order, _)| order.branch.is_empty()) { Vec::new() } else { tree.totals() };
        for (at, branch) in tree.branches.iter().enumerate().skip(1) {
            let Some(number) = covering[branch.parent] else { continue };
            covering[at] = Some(number);
            let is_open = totals.get(at).is_some_and(|totals| branch.weight(&totals.below).unsettled > 0);
            below[number].extend(is_open.then(|| tree.items[branch.item].fact.event.id.clone()));
        }

        let mut events = Vec::new();
        for ((order, stop), below) in orders.into_iter().zip(below) {
            let deadline = Some(deadline(&stop, setting.now));
            let event = self.record(act, setting.now, &order.branch, Kind::Stopped(stop));
            act.explain(&order.reason)?;
            for below in below.chunks(BRANCHES_IN_ONE_NOTICE).chain(below.is_empty().then_some(&[][..])) {
                let notice = StopNotice { branch: order.branch.clone(), below: below.to_vec(), deadline };
                self.notify(act, &event, Notice::Stop(notice));
            }
            events.push(event);
        }
        let held = tree.approvals.held.iter().filter_map(|index| self.request(*index));
        for (request, _) in held.filter(|(request, _)| covering[request.nearest_branch()].is_some()) {
            let stopped = denial(Breach::broken(Rule::RanAfterStop, "Its branch was stopped while it waited."));
            self.conclude(&request.fact.event.id, stopped, setting, act);
        }
        Ok(events)
    }
}
