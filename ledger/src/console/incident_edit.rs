//! Saving an incident's form, and issuing and fetching its extract.
//!
//! An extract is on the record once it is issued, so it must reach whoever asked for it even if the browser has dropped that request,
//! as a double click makes it do. It is therefore issued apart from the request, and kept for a while to be fetched.

use axum::{
    Form,
    extract::Path,
    response::{IntoResponse, Redirect, Response},
};
use counterfoil_extract::{Statement, puts_off};
use counterfoil_proto::{
    event::Incident,
    ledger::{Disclosure, Hold, IssueExtractRequest, IssueExtractResponse, OpenIncidentRequest},
    time,
};
use tonic::{Code, Status};

use super::{
    frame::{Problem, Shown},
    incident_form::{Entered, Notice},
    incidents::{closed, find, later_form, saved},
    links::exact,
};
use crate::api::{Call, Kept, extract_file};

/// The extract with this number on the incident `id`, if the caller issued it and it is still kept.
pub(super) fn kept(call: &Call, id: &str, wanted: u32) -> Option<IssueExtractResponse> {
    let is_wanted = |it: &&Kept| it.sender == call.caller.sender.name && number(&it.extract) == Some((id, wanted));
    call.editing.with(|kept| kept.iter().rev().find(is_wanted).map(|it| it.extract.clone()))
}

fn number(extract: &IssueExtractResponse) -> Option<(&str, u32)> {
    extract.hold.as_ref().and_then(|hold| Some((hold.id.as_str(), hold.issued.as_ref()?.number)))
}

/// The API lets an earlier statement count in silence. Someone who has just changed the form means to correct it.
fn check_correction(hold: &Hold, saved: &Entered, file: &str) -> Result<(), Status> {
    let (Ok(old), Ok(new)) = (Statement::parse(&saved.file("")), Statement::parse_new(file, time::now())) else {
        return Ok(());
    };
    let is_later = |than: &Incident| puts_off(than, &new.incident());
    if hold.issued.is_none()
        && new.correction().is_none()
        && is_later(&old.incident())
        && hold.incident.as_ref().is_some_and(is_later)
    {
        return Err(Status::invalid_argument("correction: this would put the deadline off, so say what the slip was"));
    }
    Ok(())
}

/// Gives `act` the incident's goals, its file, the person and the choice of content. What was entered comes back with any refusal.
async fn submit(
    call: &Call,
    id: &str,
    mut entered: Entered,
    act: impl AsyncFnOnce(OpenIncidentRequest) -> Result<Redirect, Status>,
) -> Result<Response, Problem> {
    let hold = match find(call, id).await {
        Err(why) if why.code() == Code::NotFound => return Ok(closed(call, id, Some(entered)).await?.into_response()),
        hold => hold?,
    };
    let saved = saved(call, &hold).await?;
    let changes = entered.merge(&saved);
    let entered = entered.based_on(&saved);
    let done = async || {
        let (goals, by) = (hold.goals.iter().map(|goal| exact(goal)).collect(), entered.text("by").trim().to_owned());
        let (incident_file, disclosure) = (entered.file(id), Some(entered.disclosure()?));
        check_correction(&hold, &saved, &incident_file)?;
        act(OpenIncidentRequest { goals, incident_file, by, disclosure }).await
    };
    let notice = match changes.is_empty() {
        false => Notice::Changed(changes),
        true => match done().await {
            Ok(next) => return Ok(next.into_response()),
            Err(why) => Notice::Refused(why),
        },
    };
    Ok(later_form(call, &hold, entered, Some(notice)).await?.into_response())
}

pub(super) async fn save(
    call: Call,
    Path(id): Path<String>,
    Form(entered): Form<Entered>,
) -> Result<Response, Problem> {
    let next = format!("/incidents/{id}{}", if entered.text("then") == "preview" { "/preview" } else { "?saved=1" });
    let _turn = call.editing.turn.lock().await;
    submit(&call, &id, entered, async |request| call.open_incident(request).await.map(|_| Redirect::to(&next))).await
}

async fn issue(call: Call, id: String, entered: Entered) -> Result<Response, Problem> {
    let sender = call.caller.sender.name.clone();
    let sent = entered.0.iter().flat_map(|(name, value)| [name, value]).chain([&id, &sender]);
    let form = Shown::key(&Vec::from_iter(sent.map(String::as_str)));
    let page = |extract: &IssueExtractResponse| {
        Redirect::to(&format!("/incidents/{id}?issued={}", number(extract).unwrap_or_default().1))
    };
    let _turn = call.editing.turn.lock().await;
    if let Some(page) = call.editing.with(|kept| kept.iter().find(|it| it.form == form).map(|it| page(&it.extract))) {
        return Ok(page.into_response());
    }
    let issue = async |OpenIncidentRequest { goals, incident_file, by, disclosure }| {
        let Disclosure { branches, fields, withhold_content, with_quotes } = disclosure.unwrap_or_default();
        let incident_branch = branches.is_empty();
        let request = IssueExtractRequest {
            goals,
            incident_file,
            by,
            branches,
            fields,
            withhold_content,
            with_quotes,
            incident_branch,
        };
        let extract = call.issue_extract(request).await?;
        let page = page(&extract);
        call.editing.keep(Kept { form, sender, extract });
        Ok(page)
    };
    submit(&call, &id, entered, issue).await
}

pub(super) async fn extract(
    call: Call,
    Path(id): Path<String>,
    Form(entered): Form<Entered>,
) -> Result<Response, Problem> {
    tokio::spawn(issue(call, id, entered)).await.map_err(|why| Status::internal(why.to_string()))?
}

pub(super) async fn download(call: Call, Path((id, number)): Path<(String, u32)>) -> Result<Response, Problem> {
    find(&call, &id).await?;
    let gone = || {
        Status::failed_precondition(
            "an extract is kept for a quarter of an hour, and only for whoever issued it. Issue another",
        )
    };
    Ok(extract_file(kept(&call, &id, number).ok_or_else(gone)?))
}
