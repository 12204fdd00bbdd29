//! The requests that wait for a person, and answering them.

use askama::Template;
use axum::{Form, extract::Query, response::Redirect};
use counterfoil_proto::{
    event::{Approval, Decision, Entry, Event, event::Kind},
    ledger::{AnswerRequest, HeldRequest, ListHeldRequestsRequest, held_request::Action},
};
use counterfoil_views::scope_in_words;
use serde::Deserialize;
use tonic::Status;

use super::{
    content::Contents,
    frame::{Page, Problem, Reply, Section, Shown},
    goal::Visit,
    links::{address, exact, goal_path, short_name},
    words::{ago, clock},
};
use crate::api::Call;

const CARDS: u32 = 20;
/// So many pages are looked through for one person's requests.
const PAGES: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    goal: String,
    /// Set for everyone's requests, and not only the reader's.
    all: String,
    page: String,
    /// The goal and the position of an answer that has just been given.
    answered: String,
    index: u32,
}

impl Filter {
    /// The list for the same goal, with everyone's requests if `all` is set.
    fn at(&self, all: &str, page: &str) -> String {
        address("/approvals", &[("all", all), ("goal", &self.goal), ("page", page)])
    }
}

struct Card {
    held: HeldRequest,
    index: u32,
    /// The scope that a handover asks for.
    scope: Vec<(&'static str, String)>,
    contents: Contents,
    /// The approvers who have not answered yet.
    awaited: Vec<String>,
    may_answer: bool,
}

#[derive(Template)]
#[template(path = "approvals.html")]
struct Approvals<'a> {
    call: &'a Call,
    filter: &'a Filter,
    is_own: bool,
    cards: Vec<Card>,
    next: String,
    answer: Option<(String, Box<Approval>)>,
}

async fn event_at(call: &Call, goal: &str, index: u32) -> Result<Event, Status> {
    Ok(call.events_at(goal, &[index], true).await?.pop().and_then(|entry: Entry| entry.event).unwrap_or_default())
}

async fn card(call: &Call, shown: &Shown, held: HeldRequest) -> Result<Card, Status> {
    let (goal, index) = (exact(&held.goal), held.request.as_ref().map_or(0, |event| event.index));
    let scope = if let Some(Kind::Handover(handover)) = event_at(call, &goal, index).await?.kind {
        handover.scope
    } else {
        None
    };
    let erasure = call.replica.storage.erasures();
    let key = Shown::key(&[&goal, &format!("{index} {erasure}"), &call.caller.sender.name]);
    let contents = Contents::read(call, shown, key, &held.goal, &[index]).await?;
    let awaited: Vec<_> = held.approvers.iter().filter(|person| !held.approved_by.contains(person)).cloned().collect();
    let is_theirs = call.caller.person.as_ref().is_none_or(|person| awaited.contains(person));
    let may_answer = is_theirs && call.caller.may("LedgerService/Answer");
    Ok(Card {
        held,
        index,
        scope: scope.as_ref().map(scope_in_words).unwrap_or_default(),
        contents,
        awaited,
        may_answer,
    })
}

pub(super) async fn show(call: Call, shown: Shown, Query(filter): Query<Filter>) -> Reply {
    let is_own = filter.all.is_empty() && call.caller.may("LedgerService/Answer");
    let approver = call.caller.person.clone().filter(|_| is_own).unwrap_or_default();
    let (goal, page_token, is_own) = (filter.goal.clone(), filter.page.clone(), !approver.is_empty());
    let (mut request, mut cards) =
        (ListHeldRequestsRequest { approver, goal, page_size: CARDS, page_token }, Vec::new());
    for _ in 0..PAGES {
        let page = call.reader.list_held_requests(request.clone()).await?;
        for held in page.requests {
            cards.push(card(&call, &shown, held).await?);
        }
        request.page_token = page.next_page_token;
        if cards.len() >= CARDS as usize || request.page_token.is_empty() {
            break;
        }
    }
    // The page says what the record says, and not what its address claims.
    let answer = match filter.answered.as_str() {
        "" => None,
        goal => match event_at(&call, goal, filter.index).await? {
            Event { goal, kind: Some(Kind::Answered(approval)), .. } => Some((goal, approval)),
            _ => None,
        },
    };
    let next = request.page_token;
    Page::live(
        Section::Approvals,
        "Approvals",
        &Approvals { call: &call, filter: &filter, is_own, cards, next, answer },
    )
}

#[derive(Deserialize)]
pub(super) struct Answer {
    index: u32,
    decision: Decision,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    by: String,
    /// The filter of the list that it was given in.
    #[serde(default)]
    goal: String,
    #[serde(default)]
    all: String,
}

pub(super) async fn answer(Visit { call, goal, .. }: Visit, Form(answer): Form<Answer>) -> Result<Redirect, Problem> {
    let (Answer { index, decision, reason, by, goal: only, all }, name) = (answer, short_name(&goal.goal));
    let request = event_at(&call, &goal.key, index).await?.id;
    let answer =
        AnswerRequest { goal: exact(&goal.goal), request, by, decision: decision.into(), reason: reason.trim().into() };
    let index = call.answer(answer).await?.event.unwrap_or_default().index;
    let place = [("all", &*all), ("goal", &only), ("answered", &name), ("index", &index.to_string())];
    Ok(Redirect::to(&address("/approvals", &place)))
}
