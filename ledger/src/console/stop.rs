//! Stopping a goal or a branch, and what became of its work.

use askama::Template;
use axum::{Form, response::Redirect};
use counterfoil_proto::{
    Duration, Timestamp,
    event::{Stop, event::Kind},
    ledger::{Flight, Reaction, Reference, StopRequest},
    time,
};
use counterfoil_views::work_in_flight;
use serde::Deserialize;
use tonic::Status;

use super::{
    content::Contents,
    frame::{Problem, Reply, Shown},
    goal::{Heading, Paged, Visit},
    links::{Place, ban_path, exact},
    tree::Badge,
    words::{clock, figure, instant, length, seconds},
};
use crate::api::Call;

#[derive(Template)]
#[template(path = "stop.html")]
struct Stopping<'a> {
    call: &'a Call,
    place: &'a Place,
    head: &'a Heading,
    given: Option<(Reference, Stop)>,
    reason: Contents,
    /// Whether the goal had closed before that.
    had_closed: bool,
    list: Paged<Flight>,
    /// How each of those has ended.
    outcomes: Vec<Option<String>>,
    tally: Tally,
    can_be_stopped: bool,
}

/// What became of the work that a stop met.
#[derive(Default, PartialEq)]
pub(super) struct Tally {
    pub confirmed: usize,
    pub awaited: usize,
    pub failed: usize,
    pub doubted: usize,
}

impl Tally {
    pub fn of<'a>(work: impl IntoIterator<Item = &'a Flight>) -> Self {
        let mut tally = Self::default();
        for flight in work.into_iter().filter(|flight| flight.reaction.is_some()) {
            match flight.reaction() {
                Reaction::Confirmed if !flight.reported_late => tally.confirmed += 1,
                Reaction::Awaited => tally.awaited += 1,
                Reaction::Unanswered | Reaction::Overdue | Reaction::Defied => tally.failed += 1,
                _ => tally.doubted += 1,
            }
        }
        tally
    }
}

/// When `flight` ended, and how long after its stop that was.
fn ending(flight: &Flight) -> Option<(Timestamp, String)> {
    let ended = flight.event.as_ref()?.end_time?;
    let since = flight.stop.as_ref().and_then(|stop| stop.time).map(|stopped| seconds(&stopped, &ended));
    let words =
        |since: f64| format!("{} {} the stop", length(since.abs()), if since < 0.0 { "before" } else { "after" });
    Some((ended, since.map(words).unwrap_or_default()))
}

/// An empty `grace` leaves it to the ledger.
pub(super) fn grace_period(grace: &str) -> Result<Option<Duration>, Status> {
    let grace = Some(grace).filter(|grace| !grace.is_empty()).map(time::parse_duration);
    Ok(grace.transpose().map_err(Status::invalid_argument)?.map(time::from_duration))
}

pub(super) async fn show(visit: Visit) -> Reply {
    if let Some(page) = visit.unchanged() {
        return Ok(page);
    }
    let from = visit.place.from;
    let read = visit.read(move |judged, view| {
        let mut work = view.in_flight(None);
        work.sort_by_key(|flight| flight.reaction() == Reaction::Confirmed && !flight.reported_late);
        let (tally, list) = (Tally::of(&work), Paged::new(work, from));
        let outcomes = list.items.iter().map(|flight| judged.outcome(flight.event.as_ref()?.index)).collect();
        Some((view.stop(), judged.tree().closing(), judged.erasures(), tally, outcomes, list))
    });
    let (head, (given, closing, erasures, tally, outcomes, list)) = read.await?;
    let had_closed = given.as_ref().zip(closing).is_some_and(|((stop, _), close)| close.index < stop.index);
    let Visit { call, place, shown, goal, .. } = &visit;
    let stop = Vec::from_iter(given.iter().map(|(event, _)| event.index));
    let key = Shown::key(&[&goal.key, &format!("{stop:?} {erasures}"), &call.caller.sender.name]);
    let reason = Contents::read(call, shown, key, &goal.goal, &stop).await?;
    let can_be_stopped = match &head.path[..] {
        [_, .., own] => handover(&visit.call, &visit.goal.key, &own.key).await?.is_some(),
        _ => true,
    };
    let page = Stopping { call, place, head: &head, given, reason, had_closed, list, outcomes, tally, can_be_stopped };
    visit.page(&head, "/stop", &page).await
}

/// The id of the handover with this key. A branch that was gathered, or worked out from other spans, has none.
async fn handover(call: &Call, goal: &str, key: &str) -> Result<Option<String>, Status> {
    let event = call.events_at(goal, key.parse().ok().as_slice(), true).await?.pop().and_then(|entry| entry.event);
    Ok(event.filter(|event| matches!(event.kind, Some(Kind::Handover(_)))).map(|event| event.id))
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
    let unplaced = || Status::invalid_argument("no handover started this branch, so stop the whole goal");
    let branch = match order.branch.as_str() {
        "" => String::new(),
        key => handover(&call, &goal.key, key).await?.ok_or_else(unplaced)?,
    };
    let grace = grace_period(&order.grace)?;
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
