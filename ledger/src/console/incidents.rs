//! Incidents: listing them, opening one, and its page.

use std::slice::from_ref;

use askama::Template;
use axum::{
    Form,
    extract::{Path, Query},
    response::{IntoResponse, Redirect, Response},
};
use counterfoil_extract::{Statement, form::classification};
use counterfoil_proto::{
    Timestamp,
    event::{self, Issued, event::Kind},
    ledger::{Hold, ListHoldsRequest, OpenIncidentRequest},
    time,
};
use counterfoil_service::http_status;
use counterfoil_views::agent_name;
use serde::Deserialize;
use tonic::{Code, Status};

use super::{
    frame::{Page, Reply, Section, Shown},
    goal::Visit,
    incident_edit::kept,
    incident_form::{Choice, Entered, IncidentForm, Notice},
    links::{address, exact, goal_path},
    tree::Badge,
    words::{ago, clock},
};
use crate::{Cause, api::Call, custody::incident_file, storage::retired_key};

/// So many branches have a box to tick, indented so far at most.
const BRANCHES: usize = 5000;
const DEPTH: usize = 12;
/// So many extracts are listed.
const EXTRACTS: usize = 100;

/// How the first report stands against its deadline.
fn standing(hold: &Hold) -> Option<Badge> {
    let due = hold.due_time?;
    let (tone, icon, word) = match hold.first_issued_time {
        Some(issued) if issued <= due => ("good", "check", "first extract issued in time".into()),
        Some(_) => ("wait", "check", "first extract issued after the cautious date".into()),
        None if due < time::now() => ("bad", "alert", format!("the cautious date passed {}", ago(&due))),
        None => ("wait", "clock", format!("due {}", ago(&due))),
    };
    Some(Badge { tone, icon, word })
}

#[derive(Template)]
#[template(path = "incidents.html")]
struct Incidents {
    holds: Vec<Hold>,
    next: String,
    may_lift: bool,
}

pub(super) async fn list(call: Call, Query(query): Query<Entered>) -> Reply {
    let page = call.custody.list_holds(ListHoldsRequest { page_size: 1000, page_token: query.text("page") }).await?;
    let mut holds = page.holds;
    holds.sort_by_key(|hold| (hold.incident.is_none(), hold.issued.is_some(), hold.due_time));
    Page::live(
        Section::Incidents,
        "Incidents",
        &Incidents { holds, next: page.next_page_token, may_lift: call.caller.may("LedgerService/LiftHold") },
    )
}

#[derive(Template)]
#[template(path = "incident.html")]
struct Incident<'a> {
    goals: &'a [String],
    hold: Option<&'a Hold>,
    /// Its id, if it has been closed.
    closed: Option<&'a str>,
    extracts: Vec<(Timestamp, Issued)>,
    may_close: bool,
    /// The form's key, if the browser has it or may not see it.
    form: Result<IncidentForm, String>,
}

impl Incident<'_> {
    fn page(&self) -> Reply {
        let status = match self.form.as_ref().ok().and_then(|form| form.notice.as_ref()) {
            Some(Notice::Refused(why)) => Some(http_status(why.code())),
            Some(Notice::Changed(_) | Notice::Closed) => Some(http_status(Code::Aborted)),
            _ => None,
        };
        let title = self.hold.map(|hold| hold.id.as_str()).or(self.closed).unwrap_or("New incident");
        Ok(Page {
            is_live: status.is_none(),
            status: status.unwrap_or_default(),
            ..Page::live(Section::Incidents, title, self)?
        })
    }
}

fn new_form(call: &Call, goal: &str, entered: Entered, notice: Option<Notice>) -> IncidentForm {
    let (action, asks_name) = (format!("{}/incident", goal_path(goal)), call.caller.is_unchecked);
    IncidentForm {
        action,
        entered,
        is_open: false,
        may_correct: false,
        asks_name,
        branches: Vec::new(),
        unlisted: 0,
        notice,
    }
}

fn first_form(visit: &Visit, entered: Entered, problem: Option<Status>) -> Reply {
    let (goals, form) =
        (from_ref(&visit.goal.goal), new_form(&visit.call, &visit.goal.goal, entered, problem.map(Notice::Refused)));
    Incident { goals, hold: None, closed: None, extracts: Vec::new(), may_close: false, form: Ok(form) }.page()
}

pub(super) async fn begin(visit: Visit) -> Reply {
    let event = visit.place.node.parse::<u32>().map(|index| ("events".to_owned(), format!("#{index}")));
    first_form(&visit, Entered(event.into_iter().collect()), None)
}

/// The open incident on `goal` that the API would take `file` to be a new version of.
async fn fitting(call: &Call, goal: &String, file: &str) -> Result<Option<Hold>, Status> {
    let Ok(stated) = Statement::parse(file) else { return Ok(None) };
    let fits = |it: &event::Incident| !stated.is_first() || it.aware_time == stated.incident().aware_time;
    let mut request = ListHoldsRequest { page_size: 1000, ..Default::default() };
    loop {
        let page = call.custody.list_holds(request.clone()).await?;
        let open = page.holds.into_iter().find(|it| it.goals.contains(goal) && it.incident.as_ref().is_some_and(fits));
        if open.is_some() || page.next_page_token.is_empty() {
            return Ok(open);
        }
        request.page_token = page.next_page_token;
    }
}

pub(super) async fn open(visit: Visit, Form(entered): Form<Entered>) -> Response {
    let (call, goals, by) = (&visit.call, vec![exact(&visit.goal.goal)], entered.text("by").trim().to_owned());
    let opened = async {
        let (incident_file, _turn) = (entered.file(""), call.editing.turn.lock().await);
        let Some(open) = fitting(call, &visit.goal.goal, &incident_file).await? else {
            return Ok(call
                .open_incident(OpenIncidentRequest { goals, incident_file, by, disclosure: None })
                .await?
                .hold);
        };
        // The same form from the same person is a double click. Anything else would replace a statement unseen.
        let stated = |entered: &Entered| Statement::parse(&entered.file("")).ok().map(|stated| Entered::of(&stated).0);
        if open.by == call.caller.by(by)? && stated(&saved(call, &open).await?) == stated(&entered) {
            return Ok(Some(open));
        }
        let advice = "Continue that one under Incidents, or make this an initial report with its own time of awareness";
        Err(Status::failed_precondition(format!("this would replace the statement of {}. {advice}", open.id)))
    };
    match opened.await {
        Ok(hold) => Redirect::to(&format!("/incidents/{}", hold.unwrap_or_default().id)).into_response(),
        Err(why) => first_form(&visit, entered, Some(why)).into_response(),
    }
}

pub(super) async fn find(call: &Call, id: &str) -> Result<Hold, Status> {
    let found = call.custody.find_hold(id).await?.filter(|hold| hold.incident.is_some());
    found.ok_or_else(|| Status::not_found("no incident with this id is open"))
}

/// The first of the incident's branches, and how many more it has.
async fn branches(call: &Call, hold: &Hold) -> Result<(Vec<Choice>, usize), Status> {
    let (mut choices, mut unlisted) = (Vec::new(), 0);
    for goal in &hold.goals {
        let (prefix, room) =
            (if hold.goals.len() > 1 { goal.clone() } else { String::new() }, BRANCHES - choices.len());
        let read = call
            .reader
            .read(&exact(goal), String::new(), move |_, judged, _| {
                let choice = |branch: usize| {
                    let (index, branch) = (judged.position_of(branch)?, &judged.tree().branches()[branch]);
                    let (name, depth) = (agent_name(branch.handed.name()).into(), DEPTH.min(branch.depth as usize));
                    Some(Choice { value: format!("{prefix}#{index}"), name, depth })
                };
                let mut all = judged.branches_in_order().into_iter().filter_map(choice);
                (Vec::from_iter(all.by_ref().take(room)), all.count())
            })
            .await?;
        choices.extend(read.0);
        unlisted += read.1;
    }
    Ok((choices, unlisted))
}

/// The extracts that have been issued on the incident `id`, the latest first.
async fn extracts(call: &Call, id: &str, goals: &[String]) -> Result<Vec<(Timestamp, Issued)>, Status> {
    for goal in goals.iter().filter(|goal| retired_key(goal).is_none()).map(|goal| exact(goal)) {
        let id = id.to_owned();
        let read = call.reader.read(&goal, String::new(), move |_, judged, _| {
            let issued = judged.tree().facts().iter().rev().filter_map(|fact| match &fact.kind {
                Some(Kind::Issued(issued)) if issued.incident == id => Some((fact.event.time?, (**issued).clone())),
                _ => None,
            });
            issued.take(EXTRACTS).collect()
        });
        match read.await {
            Err(why) if why.cause == Cause::Retired => (),
            read => return Ok(read?),
        }
    }
    Ok(Vec::new())
}

async fn open_page(call: &Call, hold: &Hold, form: Result<IncidentForm, String>) -> Reply {
    let extracts = if hold.issued.is_some() { extracts(call, &hold.id, &hold.goals).await? } else { Vec::new() };
    let may_close = call.caller.may("LedgerService/LiftHold");
    Incident { goals: &hold.goals, hold: Some(hold), closed: None, extracts, may_close, form }.page()
}

pub(super) async fn later_form(call: &Call, hold: &Hold, entered: Entered, notice: Option<Notice>) -> Reply {
    let (action, (branches, unlisted)) = (format!("/incidents/{}", hold.id), branches(call, hold).await?);
    let (asks_name, may_correct) = (call.caller.is_unchecked, hold.issued.is_none());
    open_page(
        call,
        hold,
        Ok(IncidentForm { action, entered, is_open: true, may_correct, asks_name, branches, unlisted, notice }),
    )
    .await
}

/// The page of the incident `id`, which has been closed. What was `entered` for it can open a new one. Otherwise the page has the old
/// form's key, so that a browser which shows that form keeps what is typed there.
pub(super) async fn closed(call: &Call, id: &str, entered: Option<Entered>) -> Reply {
    let lifted = call.custody.find_lifted(id).await?.filter(|_| id.starts_with("incident-"));
    let goals = lifted.ok_or_else(|| Status::not_found("no incident with this id is open"))?.goals;
    let form = |mut entered: Entered| {
        entered.0.retain(|(name, _)| name != "report_type");
        new_form(call, goals.first().map_or("", String::as_str), entered, Some(Notice::Closed))
    };
    let (form, extracts) = (entered.map(form).ok_or(format!("/incidents/{id}")), extracts(call, id, &goals).await?);
    Incident { goals: &goals, hold: None, closed: Some(id), extracts, may_close: false, form }.page()
}

/// The form as it was last saved.
pub(super) async fn saved(call: &Call, hold: &Hold) -> Result<Entered, Status> {
    let (goal, event) = (exact(hold.goals.first().map_or("", String::as_str)), hold.stated.as_ref());
    let entries = call.events_at(&goal, event.map(|event| event.index).as_slice(), false).await?;
    let stated = entries.first().and_then(incident_file).and_then(|file| Statement::parse(file).ok());
    let mut entered = stated.as_ref().map(Entered::of).unwrap_or_default();
    let by = hold.incident.as_ref().filter(|_| call.caller.is_unchecked).map(|incident| incident.by.clone());
    entered.0.extend(by.map(|by| ("by".to_owned(), by)));
    let only = if let [goal] = &hold.goals[..] { Some(goal.as_str()) } else { None };
    entered.choose(hold.disclosure.clone().unwrap_or_default(), only);
    Ok(Entered(entered.0.clone()).based_on(&entered))
}

/// What has just been done with the form.
#[derive(Deserialize)]
pub(super) struct Done {
    saved: Option<u8>,
    issued: Option<u32>,
}

pub(super) async fn show(call: Call, shown: Shown, Path(id): Path<String>, Query(done): Query<Done>) -> Reply {
    let hold = match find(&call, &id).await {
        Err(why) if why.code() == Code::NotFound => return closed(&call, &id, None).await,
        hold => hold?,
    };
    let key = format!("/incidents/{id}");
    if shown.has(&key) || !call.caller.may("LedgerService/OpenIncident") {
        return open_page(&call, &hold, Err(key)).await;
    }
    let issued = done.issued.filter(|number| kept(&call, &id, *number).is_some()).map(Notice::Issued);
    later_form(&call, &hold, saved(&call, &hold).await?, issued.or(done.saved.map(|_| Notice::Saved))).await
}
