//! The list of goals.

use askama::Template;
use axum::{extract::Query, http::request::Parts};
use counterfoil_proto::{
    ledger::{Goal, ListGoalsRequest, ListGoalsResponse, Order, Phase, Verdict},
    time,
};
use counterfoil_rules::Rule;
use serde::Deserialize;
use tonic::Status;

use super::{
    frame::{Page, Reply, Section, Shown},
    links::{address, goal_path, is_ledgers},
    sign_in::own_url,
    words::{ago, clock, figure, many},
};
use crate::api::Call;

const GOALS: u32 = 50;
const STATES: [(&str, Phase); 3] = [("open", Phase::Open), ("stopped", Phase::Stopped), ("closed", Phase::Closed)];
const VERDICTS: [(&str, &str, Verdict); 3] = [
    ("fail", "With findings", Verdict::Fail),
    ("unknown", "Not fully judged", Verdict::Unknown),
    ("pass", "Within the rules", Verdict::Pass),
];
const SPANS: [(&str, &str); 4] =
    [("1h", "Last hour"), ("24h", "Last day"), ("7d", "Last week"), ("30d", "Last 30 days")];

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(super) struct Filter {
    q: String,
    person: String,
    agent: String,
    tool: String,
    rule: String,
    mandate: String,
    ban: String,
    group: String,
    state: String,
    verdict: String,
    within: String,
    /// Not empty to list the traces that have no agent or tool call too.
    all: String,
    page: String,
}

impl Filter {
    fn request(&self) -> Result<ListGoalsRequest, Status> {
        let within = Some(&self.within).filter(|span| !span.is_empty()).map(|span| time::parse_duration(span));
        let within = within
            .transpose()
            .map_err(Status::invalid_argument)?
            .map(|span| span.as_nanos().try_into().unwrap_or(u64::MAX));
        Ok(ListGoalsRequest {
            page_size: GOALS,
            page_token: self.page.clone(),
            since: within.map(|nanos| time::from_nanos(time::now_nanos().saturating_sub(nanos))),
            order: Order::Newest.into(),
            text: self.q.trim().into(),
            person: self.person.trim().into(),
            agent: self.agent.trim().into(),
            tool: self.tool.trim().into(),
            rule: self.rule.clone(),
            mandate: self.mandate.clone(),
            ban: self.ban.clone(),
            group: self.group.clone(),
            allow_stale: true,
            state: STATES.iter().find(|(name, _)| *name == self.state).map_or(0, |(_, state)| *state as i32),
            verdict: VERDICTS
                .iter()
                .find(|(name, ..)| *name == self.verdict)
                .map_or(0, |(.., verdict)| *verdict as i32),
            with_summary: true,
            with_plain_traces: !self.all.is_empty(),
            ..Default::default()
        })
    }

    /// The conditions that only a link sets, each with its parameter.
    fn linked(&self) -> Vec<(&'static str, &str)> {
        let fields = [("mandate", &self.mandate), ("ban", &self.ban), ("group", &self.group)];
        fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, value.as_str())).collect()
    }

    fn conditions(&self) -> Vec<(&'static str, &str)> {
        let Self { q, person, agent, tool, rule, state, verdict, within, .. } = self;
        let names = ["q", "person", "agent", "tool", "rule", "state", "verdict", "within"];
        let values = [q, person, agent, tool, rule, state, verdict, within].map(|value| value.trim());
        names.into_iter().zip(values).filter(|(_, value)| !value.is_empty()).chain(self.linked()).collect()
    }

    fn is_search(&self) -> bool {
        !self.conditions().is_empty()
    }

    /// Whether the index may not be enough, so that every goal's entry is read. The page does not repeat such a search.
    fn is_scan(&self) -> bool {
        !self.q.trim().is_empty() || self.agent.contains('*') || self.tool.contains('*')
    }

    fn at(&self, page: &str) -> String {
        address("/", &[&self.conditions()[..], &[("all", &self.all), ("page", page)]].concat())
    }
}

#[derive(Template)]
#[template(path = "goals.html")]
struct Goals {
    filter: Filter,
    goals: Vec<Goal>,
    next: String,
    count: Count,
    /// How many heads are missing from the answer.
    unjudged: u64,
    /// Whether only traces with no agent or tool call have arrived, and those are listed.
    has_only_plain: bool,
    url: String,
    needs_token: bool,
}

/// How many goals fit.
#[derive(Default)]
struct Count {
    /// `None` if they were not counted, or the browser has the number.
    goals: Option<u64>,
    /// Set if they are not counted again while the page is open. See [`Shown`].
    key: Option<String>,
}

/// A count walks all goals that fit, so it is made once for each visit, and not for a list that is no search.
async fn count(call: &Call, shown: &Shown, filter: &Filter, page: &ListGoalsResponse) -> Result<Count, Status> {
    if filter.page.is_empty() && page.next_page_token.is_empty() {
        return Ok(Count { goals: Some(page.goals.len() as u64), key: None });
    }
    if !filter.is_search() {
        return Ok(Count::default());
    }
    let key = Shown::key(&["count", &filter.at(""), &page.unjudged.is_some().to_string()]);
    let request = ListGoalsRequest { with_count: true, page_size: 1, page_token: String::new(), ..filter.request()? };
    let goals = if shown.has(&key) { None } else { call.reader.list_goals(request).await?.count };
    Ok(Count { goals, key: Some(key) })
}

/// The goal whose id or key is the text that `request` searches for, if it fits the rest.
async fn named(call: &Call, request: ListGoalsRequest) -> Result<Option<Goal>, Status> {
    let found = call.reader.get_goal(&request.text).await.ok().and_then(|found| found.goal);
    let Some(Goal { goal: text, first_seen: Some(seen), .. }) = found else { return Ok(None) };
    let (since, until) = (Some(seen).max(request.since), Some(time::from_nanos(time::to_nanos(&seen) + 1)));
    if since >= until {
        return Ok(None);
    }
    let alone = ListGoalsRequest { text, since, until, with_plain_traces: true, ..request };
    Ok(call.reader.list_goals(alone).await?.goals.pop())
}

pub(super) async fn show(call: Call, shown: Shown, Query(mut filter): Query<Filter>, parts: Parts) -> Reply {
    let key = filter.is_scan().then(|| Shown::key(&[&parts.uri.to_string()]));
    if let Some(key) = key.clone().filter(|key| shown.has(key)) {
        return Ok(Page::unchanged(Section::Goals, "Goals", key));
    }
    let request = filter.request()?;
    let (mut page, mut has_only_plain) = (call.reader.list_goals(request.clone()).await?, false);
    if page.goals.is_empty() && filter == Filter::default() {
        let mut plain = call.reader.list_goals(ListGoalsRequest { with_plain_traces: true, ..request.clone() }).await?;
        plain.goals.retain(|goal| !is_ledgers(&goal.goal));
        if !plain.goals.is_empty() {
            (has_only_plain, page, filter.all) = (true, plain, "1".into());
        }
    }
    // An id or a key finds its goal at once, however many newer ones fit.
    if filter.page.is_empty() && !request.text.is_empty() {
        let named = named(&call, request).await?.filter(|named| page.goals.iter().all(|goal| goal.key != named.key));
        page.goals.splice(..0, named);
    }
    let count = count(&call, &shown, &filter, &page).await?;
    let (url, needs_token) = (own_url(&call, &parts), !call.caller.is_unchecked);
    let (unjudged, goals, next) = (page.unjudged(), page.goals, page.next_page_token);
    let goals = Goals { filter, goals, next, count, unjudged, has_only_plain, url, needs_token };
    Ok(Page { key, ..Page::live(Section::Goals, "Goals", &goals)? })
}
