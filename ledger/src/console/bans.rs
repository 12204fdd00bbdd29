//! The bans that are in force, what one has stopped, and giving and lifting them.

use std::collections::{BTreeSet, HashSet};

use askama::Template;
use axum::{
    Form,
    extract::{Path, Query},
    response::Redirect,
};
use counterfoil_proto::{
    event::{Ban, directive::Change, event::Kind},
    ledger::{BanRequest, Flight, LiftBanRequest, ListGoalsRequest, Order},
};
use counterfoil_views::{Judged, banned_in_words, group_in_words};
use serde::Deserialize;
use tonic::Status;

use super::{
    content::Contents,
    frame::{Page, Problem, Reply, Section, Shown},
    links::{address, ban_path, exact, goal_path, history_path},
    stop::{Tally, grace_period},
    words::{clock, figure},
};
use crate::{Cause, api::Call, core::decide::directives_goal};

/// Each is judged whenever the page is made.
const GOALS: u32 = 25;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Choice {
    /// The id of the one ban to show.
    ban: String,
    page: String,
}

#[derive(Template)]
#[template(path = "bans.html")]
struct Bans<'a> {
    call: &'a Call,
    bans: Vec<Ban>,
    history: Option<String>,
}

#[derive(Template)]
#[template(path = "ban.html")]
struct Banned<'a> {
    call: &'a Call,
    choice: &'a Choice,
    /// `None` if it is not in force.
    ban: Option<Ban>,
    reason: Option<Contents>,
    goals: Vec<Stopped>,
    /// Of all work in those.
    tally: Tally,
    count: u64,
    unjudged: u64,
    next: String,
}

/// What a ban has stopped in one goal.
struct Stopped {
    goal: String,
    /// The position of its first stop there, if it has only that.
    stop: Option<u32>,
    work: Vec<Flight>,
}

impl Stopped {
    fn of(goal: String, judged: &Judged, ban: &str) -> Self {
        let stops = judged.tree().stops().filter(|item| item.stop().is_some_and(|(stop, _)| stop.ban == ban));
        let stops: HashSet<u32> = stops.map(|item| item.fact.event.index).collect();
        let mut work = judged.whole().in_flight(None);
        work.retain(|flight| flight.stop.as_ref().is_some_and(|stop| stops.contains(&stop.index)));
        Self { goal, stop: stops.iter().next().copied().filter(|_| stops.len() == 1), work }
    }

    fn agents(&self) -> String {
        let names: BTreeSet<&str> = self.work.iter().map(|flight| flight.agent.as_str()).collect();
        Vec::from_iter(names.into_iter().take(10)).join(", ")
    }

    fn tally(&self) -> Tally {
        Tally::of(&self.work)
    }
}

/// The reason for `ban`, which is content of the goal that records it. `None` if that goal is not the caller's to read.
async fn reason(call: &Call, shown: &Shown, ban: &Ban) -> Result<Option<Contents>, Status> {
    if !call.caller.groups.has(&ban.group) {
        return Ok(None);
    }
    let (goal, id) = (directives_goal(&ban.group), ban.id.clone());
    let is_given = move |kind: Option<&Kind>| matches!(kind, Some(Kind::Directive(it)) if matches!(&it.change, Some(Change::Ban(ban)) if ban.id == id));
    let name = exact(&goal);
    let read = call.reader.read(&name, String::new(), move |_, judged, _| {
        let given = judged.tree().facts().iter().find(|fact| is_given(fact.kind.as_ref()));
        (Vec::from_iter(given.map(|fact| fact.event.index)), judged.erasures())
    });
    let (events, erasures) = read.await?;
    let key = Shown::key(&[&ban.id, &erasures.to_string(), &call.caller.sender.name]);
    Ok(Some(Contents::read(call, shown, key, &goal, &events).await?))
}

async fn show_one(call: &Call, shown: &Shown, choice: &Choice, ban: Option<Ban>) -> Reply {
    let request = ListGoalsRequest {
        ban: choice.ban.clone(),
        page_size: GOALS,
        page_token: choice.page.clone(),
        order: Order::Newest.into(),
        with_count: true,
        allow_stale: true,
        ..Default::default()
    };
    let (page, mut goals) = (call.reader.list_goals(request).await?, Vec::new());
    for goal in &page.goals {
        let (name, id) = (exact(&goal.goal), choice.ban.clone());
        match call.reader.read(&name, String::new(), move |goal, judged, _| Stopped::of(goal.goal, judged, &id)).await {
            // Every search finds a damaged goal, and it must hide no other.
            Err(why) if why.cause == Cause::Damaged => (),
            stopped => goals.push(stopped?),
        }
    }
    let reason = match &ban {
        Some(ban) => reason(call, shown, ban).await?,
        None => None,
    };
    let tally = Tally::of(goals.iter().flat_map(|goal| &goal.work));
    let (count, unjudged, next) = (page.count(), page.unjudged(), page.next_page_token);
    Page::live(Section::Bans, "Ban", &Banned { call, choice, ban, reason, goals, tally, count, unjudged, next })
}

pub(super) async fn show(call: Call, shown: Shown, Query(choice): Query<Choice>) -> Reply {
    let mut bans = call.control().limits().await?.bans;
    if !choice.ban.is_empty() {
        return show_one(&call, &shown, &choice, bans.into_iter().find(|ban| ban.id == choice.ban)).await;
    }
    bans.sort_by_key(|ban| ban.time);
    let group = call.caller.groups.names().and_then(|names| names.iter().next()).map_or("", String::as_str);
    let has_history = call.reader.get_goal(&exact(&directives_goal(group))).await.is_ok();
    let history = history_path(&call, group).filter(|_| has_history);
    Page::live(Section::Bans, "Bans", &Bans { call: &call, bans, history })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wanted {
    agent: String,
    version: String,
    group: String,
    reason: String,
    grace: String,
    by: String,
}

pub(super) async fn give(call: Call, Form(wanted): Form<Wanted>) -> Result<Redirect, Problem> {
    let Wanted { agent, version, group, reason, grace, by } = wanted;
    let [agent, agent_version, group, reason, by] = [agent, version, group, reason, by].map(|it| it.trim().to_owned());
    let given = call.ban(BanRequest { agent, agent_version, group, by, reason, grace: grace_period(&grace)? }).await?;
    Ok(Redirect::to(&ban_path(&given.ban.unwrap_or_default().id)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Lifting {
    reason: String,
    by: String,
}

pub(super) async fn lift(call: Call, Path(id): Path<String>, Form(order): Form<Lifting>) -> Result<Redirect, Problem> {
    let path = ban_path(&id);
    call.lift_ban(LiftBanRequest { id, by: order.by.trim().into(), reason: order.reason.trim().into() }).await?;
    Ok(Redirect::to(&path))
}
