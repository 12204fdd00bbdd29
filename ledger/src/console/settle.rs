//! Settling work that never reported its end.

use axum::{Form, response::Redirect};
use counterfoil_proto::{event::Money, ledger::SettleRequest};
use serde::Deserialize;
use tonic::Status;

use super::{frame::Problem, goal::Visit, links::exact};

#[derive(Deserialize)]
pub(super) struct Order {
    /// The position of the work's event.
    index: u32,
    reason: String,
    #[serde(default)]
    cost: String,
    #[serde(default)]
    by: String,
}

pub(super) async fn give(
    Visit { call, goal, place, .. }: Visit,
    Form(order): Form<Order>,
) -> Result<Redirect, Problem> {
    let goal = exact(&goal.goal);
    let event = call.events_at(&goal, &[order.index], true).await?.pop().and_then(|entry| entry.event);
    let work = event.ok_or_else(|| Status::not_found("the goal has no such event"))?.id;
    let cost = Some(order.cost.trim()).filter(|cost| !cost.is_empty()).map(str::parse::<Money>);
    let cost = cost.transpose().map_err(Status::invalid_argument)?;
    let request = SettleRequest { goal, work, by: order.by.trim().into(), reason: order.reason.trim().into(), cost };
    let settled = call.settle(request).await?.events;
    Ok(Redirect::to(&place.find(settled.first().map_or(order.index, |event| event.index))))
}
