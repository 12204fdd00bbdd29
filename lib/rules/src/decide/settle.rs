//! Settling work that never reported its end.

use counterfoil_proto::{
    event::{Settled, event::Kind},
    ledger::{SettleRequest, SettleResponse},
};
use counterfoil_record::{validate_money, validate_order, within};

use super::{Act, Objection, Setting};
use crate::{GoalState, tree::Item};

impl GoalState {
    /// Records that the work which `order` names runs no longer, and nor does any below it. It has still not reported its end, so
    /// the findings of that stay, and a later report of a cost counts in place of the one that is given here.
    pub fn settle(&self, order: &SettleRequest, setting: Setting<'_>) -> Result<(SettleResponse, Act), Objection> {
        validate_order(&order.by, Some(&order.reason))?;
        within("cost", order.cost.as_ref().map_or(Ok(()), validate_money))?;
        let tree = &self.reported;
        let named = self.ids.get(order.work.as_str()).and_then(|index| tree.reported_by(*index));
        let top = &tree.items[named.unwrap_or(0)];
        if self.ids.get(order.work.as_str()).is_some_and(|index| tree.place_of(*index).is_none()) {
            return Err(Objection::TooEarly(
                "that work cannot be settled until the events above it have arrived".into(),
            ));
        }
        if !order.work.is_empty() && named.is_none_or(|_| tree.course(top).is_none()) {
            return Err(Objection::Unknown(format!(
                "the goal has no call or handover with the id {:?}; `counterfoil show GOAL --in-flight` lists what runs",
                format!("{:.256}", order.work)
            )));
        }
        if top.id == 0 && order.cost.is_some() {
            return Err(Objection::Malformed("cost: name the call or the handover that cost so much".into()));
        }
        let is_running = |item: &Item| tree.course(item).is_some_and(|course| course.is_running());
        let is_settled = tree.course(top).and_then(|course| course.settled.as_deref());
        if order.cost.is_some() && !is_running(top) && is_settled.is_none_or(|earlier| earlier.cost != order.cost) {
            return Err(Objection::NotHeld("that work does not run, so its cost cannot be given any more".into()));
        }

        // An item comes after the call and the branch that it lies in.
        let (mut is_inside, mut act) = (vec![false; tree.items.len()], Act::default());
        let mut response = SettleResponse::default();
        for item in &tree.items[top.id as usize..] {
            is_inside[item.id as usize] = item.id == top.id || is_inside[tree.above(item)];
            if item.id > 0 && is_inside[item.id as usize] && is_running(item) {
                let settled = Settled { by: order.by.clone(), cost: order.cost.clone().filter(|_| item.id == top.id) };
                response.events.push(self.record(&mut act, setting.now, &item.fact.event.id, Kind::Settled(settled)));
                if response.events.len() == 1 {
                    act.explain(&order.reason)?;
                }
            }
        }
        Ok((response, act))
    }
}
