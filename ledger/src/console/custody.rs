//! Erasing a goal's content, placing a legal hold, and lifting one or closing an incident.

use askama::Template;
use axum::{
    Form,
    extract::{Path, Query},
    response::{IntoResponse, Redirect, Response},
};
use counterfoil_proto::ledger::{EraseRequest, Erasure, Hold, LiftHoldRequest, PlaceHoldRequest};
use counterfoil_record::text::count;
use counterfoil_service::http_status;
use serde::Deserialize;
use tonic::{Code, Status};

use super::{
    frame::{Page, Problem, Reply, Section},
    goal::Visit,
    links::{exact, goal_path},
    words::complaint,
};
use crate::api::Call;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Order {
    /// For an erasure: `goal`, `branch`, `event` or `subject`, and which one.
    what: String,
    name: String,
    reason: String,
    by: String,
    /// What the person was shown that the erasure would take. Empty until then.
    shown: String,
}

impl Order {
    fn person(&self) -> (String, String) {
        (self.by.trim().into(), self.reason.trim().into())
    }
}

/// `body`, with the status of its `problem`.
fn page(section: Section, title: &str, body: &impl Template, problem: Option<&Status>) -> Reply {
    let status = problem.map(|why| http_status(why.code())).unwrap_or_default();
    Ok(Page { status, ..Page::live(section, title, body)?.still() })
}

#[derive(Template)]
#[template(path = "erase.html")]
struct Erase<'a> {
    visit: &'a Visit,
    order: &'a Order,
    /// What it would take.
    plan: Option<Erasure>,
    /// Why the bucket would keep copies, if it would.
    bucket_copies: String,
    problem: Option<Status>,
}

/// It changes with anything that the person would have to see again.
fn extent(order: &Order, plan: &Erasure) -> String {
    format!("{} {} {} {} {}", order.what, order.name.trim(), plan.events, plan.fields, plan.quoting_fields)
}

impl Erase<'_> {
    fn page(&self) -> Reply {
        page(Section::Goals, "Erase content", self, self.problem.as_ref())
    }
}

pub(super) async fn begin_erasure(visit: Visit, Query(order): Query<Order>) -> Reply {
    Erase {
        visit: &visit,
        order: &Order { shown: String::new(), ..order },
        plan: None,
        bucket_copies: String::new(),
        problem: None,
    }
    .page()
}

/// It erases only what it has shown, and so takes two steps.
pub(super) async fn erase(visit: Visit, Form(order): Form<Order>) -> Result<Response, Problem> {
    let request = |dry_run: bool| {
        let ((by, reason), name) = (order.person(), order.name.trim().to_owned());
        let whole = EraseRequest { goal: exact(&visit.goal.goal), by, reason, dry_run, ..EraseRequest::default() };
        match (order.what.as_str(), name.is_empty()) {
            ("goal", true) => Ok(whole),
            ("goal", false) => {
                Err(Status::invalid_argument("choose whether that name is a branch's, an event's or a subject's"))
            }
            ("branch", false) => Ok(EraseRequest { branch: name, ..whole }),
            ("event", false) => Ok(EraseRequest { event: name, ..whole }),
            ("subject", false) => Ok(EraseRequest { subject: name, ..whole }),
            _ => Err(Status::invalid_argument("say which branch, event or subject is meant")),
        }
    };
    let mut bucket_copies = String::new();
    let planned = async {
        let mut foreseen = visit.call.erase(request(true)?).await?;
        let plan = foreseen.goals.pop().unwrap_or_default();
        bucket_copies = foreseen.bucket_copies;
        if plan.events == 0 || extent(&order, &plan) != order.shown {
            return Ok(Some(plan));
        }
        visit.call.erase(request(false)?).await.map(|_| None)
    };
    let (plan, problem) = match planned.await {
        Ok(None) => return Ok(Redirect::to(&format!("{}/custody", visit.place.goal)).into_response()),
        Ok(plan) => (plan, None),
        Err(why) => (None, Some(why)),
    };
    Ok(Erase { visit: &visit, order: &order, plan, bucket_copies, problem }.page()?.into_response())
}

/// A page that asks for a reason.
#[derive(Template)]
#[template(path = "hold.html")]
struct Ask<'a> {
    call: &'a Call,
    /// The goal on which to place a hold, or else the hold to lift.
    subject: Result<&'a str, &'a Hold>,
    order: &'a Order,
    problem: Option<Status>,
}

impl Ask<'_> {
    fn title(&self) -> &'static str {
        match self.subject {
            Ok(_) => "Place a legal hold",
            Err(hold) if hold.incident.is_some() => "Close the incident",
            Err(_) => "Lift the legal hold",
        }
    }

    fn page(&self) -> Reply {
        page(Section::Incidents, self.title(), self, self.problem.as_ref())
    }
}

pub(super) async fn begin_hold(visit: Visit) -> Reply {
    Ask { call: &visit.call, subject: Ok(&visit.goal.goal), order: &Order::default(), problem: None }.page()
}

pub(super) async fn hold(visit: Visit, Form(order): Form<Order>) -> Result<Response, Problem> {
    let (call, (by, reason)) = (visit.call.clone(), order.person());
    Ok(match call.place_hold(PlaceHoldRequest { goals: vec![exact(&visit.goal.goal)], by, reason }).await {
        Ok(placed) => Redirect::to(&format!("/incidents#{}", placed.hold.unwrap_or_default().id)).into_response(),
        Err(why) => Ask { call: &call, subject: Ok(&visit.goal.goal), order: &order, problem: Some(why) }
            .page()?
            .into_response(),
    })
}

async fn find(call: &Call, id: &str) -> Result<Hold, Status> {
    call.custody.find_hold(id).await?.ok_or_else(|| Status::not_found("no hold or incident with this id is open"))
}

pub(super) async fn begin_lift(call: Call, Path(id): Path<String>) -> Reply {
    Ask { call: &call, subject: Err(&find(&call, &id).await?), order: &Order::default(), problem: None }.page()
}

pub(super) async fn lift(call: Call, Path(id): Path<String>, Form(order): Form<Order>) -> Result<Response, Problem> {
    let (by, reason) = order.person();
    let lifted = match call.lift_hold(LiftHoldRequest { id: id.clone(), by, reason }).await {
        Ok(lifted) => lifted.hold.unwrap_or_default(),
        // As after a double click.
        Err(why) if why.code() == Code::NotFound => call.custody.find_lifted(&id).await?.ok_or(why)?,
        Err(why) => {
            let hold = find(&call, &id).await?;
            return Ok(Ask { call: &call, subject: Err(&hold), order: &order, problem: Some(why) }
                .page()?
                .into_response());
        }
    };
    Ok(Redirect::to(&format!("{}/custody", goal_path(lifted.goals.first().map_or("", String::as_str)))).into_response())
}
