//! What a goal's pages share: judging it, its heading, and its tabs.

use std::collections::HashSet;

use askama::Template;
use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
};
use counterfoil_proto::{
    ledger::{Goal, ListHeldRequestsRequest, Node, Summary},
    time,
};
use counterfoil_record::text::count;
use counterfoil_views::{Crumb, Judged, View, amount};
use tonic::Status;

use super::{
    frame::{Page, Problem, Reply, Section, Shown, render},
    links::{Place, exact, goal_path, is_ledgers, mandate_path},
    words::{clock, figure},
};
use crate::{
    api::{Api, Call},
    storage::group_of,
};

/// Each tab's page and name.
const TABS: [(&str, &str); 7] = [
    ("", "Tree"),
    ("/findings", "Findings"),
    ("/receipt", "Receipt"),
    ("/undo-plan", "Undo plan"),
    ("/stop", "In flight and stop"),
    ("/custody", "Custody"),
    ("/signatures", "Signatures"),
];
const LINES: usize = 300;

/// A request for one of a goal's pages.
pub(super) struct Visit {
    pub call: Call,
    pub shown: Shown,
    pub goal: Goal,
    pub place: Place,
    /// It changes whenever the page of a goal that rests would.
    key: String,
}

impl FromRequestParts<Api> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Result<Self, Problem> {
        let (call, shown) = (api.call(&request.extensions)?, Shown::from_request_parts(request, api).await?);
        let name = Path::<String>::from_request_parts(request, api).await;
        let name = name.map_err(|why| Status::invalid_argument(why.body_text()))?;
        let goal = call.reader.get_goal(&name).await?.goal.unwrap_or_default();
        let Query(mut place) =
            Query::<Place>::try_from_uri(&request.uri).map_err(|why| Status::invalid_argument(why.body_text()))?;
        place.goal = goal_path(&goal.goal);
        let state = format!("{} {} {}", goal.events, goal.witnessed_events, time::now().seconds / 60);
        let key = Shown::key(&[&request.uri.to_string(), &state, &call.caller.sender.name]);
        Ok(Self { call, shown, goal, place, key })
    }
}

/// What the heading says.
pub(super) struct Heading {
    goal: Goal,
    summary: Summary,
    stoppers: Vec<String>,
    /// The branches down to the one that the page is about.
    pub path: Vec<Crumb>,
    /// Whether the page changes as time passes.
    pub is_moving: bool,
    pub has_gaps: bool,
    /// The indexes of the work that met a stop, and was reported too late to show what it claims.
    late: HashSet<u32>,
}

fn reported_late(judged: &Judged) -> HashSet<u32> {
    if judged.meetings().all(|meeting| !meeting.is_late) {
        return HashSet::new();
    }
    let late = judged.whole().in_flight(None).into_iter().filter(|flight| flight.reported_late);
    late.filter_map(|flight| Some(flight.event?.index)).collect()
}

impl Heading {
    pub fn is_late(&self, node: &Node) -> bool {
        node.event.as_ref().is_some_and(|event| self.late.contains(&event.index))
    }

    /// One of the style sheet's eight colours. The first agents get one each.
    pub fn hue(&self, agent: &str) -> usize {
        let later = || agent.bytes().map(usize::from).sum();
        self.summary.agents.iter().position(|name| name == agent).unwrap_or_else(later) % 8
    }
}

#[derive(Template)]
#[template(path = "goal.html")]
struct Around<'a> {
    head: &'a Heading,
    place: &'a Place,
    call: &'a Call,
    tab: &'a str,
    held: usize,
    /// The page of the mandate on which it draws.
    mandate: Option<String>,
    body: String,
}

impl Visit {
    /// Set if the browser has this page as it would be made now.
    pub fn unchanged(&self) -> Option<Page> {
        self.shown.has(&self.key).then(|| Page::unchanged(Section::Goals, &self.goal.goal, self.key.clone()))
    }

    /// Judges the goal, and gives `read` the branch that is asked for.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Judged, View<'_>) -> Option<T> + Send + 'static,
    ) -> Result<(Heading, T), Problem> {
        let branch = self.place.branch.clone();
        let found = self.call.reader.read(&self.goal.key, String::new(), move |goal, judged, _| {
            let (summary, stoppers) = (judged.summary(), judged.tree().stoppers().to_vec());
            let has_gaps = judged.has_gaps() && !is_ledgers(&goal.goal);
            let head = Heading {
                goal,
                summary,
                stoppers,
                path: judged.path_to(&branch)?,
                is_moving: judged.next_deadline().is_some(),
                has_gaps,
                late: reported_late(judged),
            };
            Some((head, read(judged, judged.around(&branch)?)?))
        });
        Ok(found.await?.ok_or_else(|| Status::not_found("the goal has no such branch or event"))?)
    }

    /// The page of the mandate with this `name` in the goal's group.
    pub async fn mandate(&self, name: &str) -> Result<Option<String>, Problem> {
        if name.is_empty() {
            return Ok(None);
        }
        let goal = self.call.reader.find_latest(&exact(&self.goal.goal)).await?;
        Ok(Some(mandate_path(name, &self.call.replica.with(move |_, forest| group_of(forest, &goal)).await?)))
    }

    pub async fn page(&self, head: &Heading, tab: &str, body: &impl Template) -> Reply {
        let body = render(body)?;
        let request = ListHeldRequestsRequest { goal: head.goal.key.clone(), page_size: 1000, ..Default::default() };
        let held = self.call.reader.list_held_requests(request).await?.requests.len();
        let mandate = self.mandate(&head.summary.mandate).await?;
        let around = Around { head, place: &self.place, call: &self.call, tab, held, mandate, body };
        let key = Some(self.key.clone()).filter(|_| !head.is_moving);
        Ok(Page { key, ..Page::live(Section::Goals, &head.goal.goal, &around)? })
    }
}

/// One page of a long list.
pub(super) struct Paged<T> {
    pub items: Vec<T>,
    pub from: usize,
    pub total: usize,
}

impl<T> Paged<T> {
    pub fn new(all: Vec<T>, from: Option<usize>) -> Self {
        let from = from.filter(|from| *from < all.len()).unwrap_or(0);
        Self { total: all.len(), items: all.into_iter().skip(from).take(LINES).collect(), from }
    }

    pub fn earlier(&self) -> Option<usize> {
        (self.from > 0).then(|| self.from.saturating_sub(LINES))
    }

    pub fn later(&self) -> Option<usize> {
        Some(self.from + self.items.len()).filter(|next| *next < self.total)
    }
}
