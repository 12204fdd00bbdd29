//! Stopping a goal or a branch, and what became of its work.

use askama::Template;
use axum::{Form, response::Redirect};
use counterfoil_audit::reading::work_in_flight;
use counterfoil_proto::{
    event::Stop,
    ledger::{Flight, Reaction, Reference, StopRequest},
    time,
};
use serde::Deserialize;
use tonic::Status;

use super::{
    frame::{Problem, Reply},
    goal::{Heading, Paged, Visit},
    links::{Place, exact},
    tree::Badge,
    words::{clock, figure},
};
use crate::api::Call;

#[derive(Template)]
#[template(path = "stop.html")]
struct Stopping<'a> {
    call: &'a Call,
    place: &'a Place,
    head: &'a Heading,
    given: Option<(Reference, Stop)>,
    list: Paged<Flight>,
    tally: Tally,
}

/// What became of the work that a stop met.
#[derive(Default, PartialEq)]
struct Tally {
    confirmed: usize,
    awaited: usize,
    failed: usize,
    doubted: usize,
}

pub(super) async fn show(visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let (head, (given, mut work)) = visit.read(|_, view| Some((view.stop(), view.in_flight(None)))).await?;
    let mut tally = Tally::default();
    for flight in work.iter().filter(|flight| flight.reaction.is_some()) {
        match flight.reaction() {
            Reaction::Confirmed if !flight.reported_late => tally.confirmed += 1,
            Reaction::Awaited => tally.awaited += 1,
            Reaction::Unanswered | Reaction::Defied => tally.failed += 1,
            _ => tally.doubted += 1,
        }
    }
    work.sort_by_key(|flight| flight.reaction() == Reaction::Confirmed);
    let (Visit { call, place, .. }, list) = (&visit, Paged::new(work, visit.place.from));
    visit.page(&head, "/stop", &Stopping { call, place, head: &head, given, list, tally }).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    /// The position of the branch's handover. Empty for the whole goal.
    branch: String,
    reason: String,
    grace: String,
    by: String,
}

pub(super) async fn give(
    Visit { call, goal, place, .. }: Visit,
    Form(order): Form<Order>,
) -> Result<Redirect, Problem> {
    let mut branch = String::new();
    if !order.branch.is_empty() {
        let unplaced = |_| Status::invalid_argument("no handover started this branch, so stop the whole goal");
        let entry = call.events_at(&goal.key, &[order.branch.parse().map_err(unplaced)?], true).await?.pop();
        branch = entry.and_then(|entry| entry.event).ok_or_else(|| Status::internal("no event"))?.id;
    }
    let grace = Some(&order.grace).filter(|grace| !grace.is_empty()).map(|grace| time::parse_duration(grace));
    let grace = grace.transpose().map_err(Status::invalid_argument)?.map(time::from_duration);
    call.stop(StopRequest {
        goal: exact(&goal.goal),
        branch,
        by: order.by.trim().into(),
        reason: order.reason.trim().into(),
        grace,
    })
    .await?;
    Ok(Redirect::to(&place.at("/stop", &order.branch)))
}
