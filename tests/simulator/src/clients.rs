//! Clients that append, ask, erase and read. Each sends a request again, to any ledger, until it has an answer.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use counterfoil_ledger::{Cause, Ledger, RequestError};
use counterfoil_proto::{
    event::{Ceiling, Decision, Entry, Event, Names, Scope, content::Value},
    ledger::{EraseRequest, ListEventsRequest, Reason, RetireRequest, SetCeilingsRequest, ack},
    time,
};
use serde_json::json;

use crate::{
    host::{Host, START_NANOS, Service},
    world::World,
};

/// In euros: what each mandate allows, what a goal of the daily one has spent at the start, and what each request may cost.
pub const BUDGET: u64 = 60;
pub const SPENT: u64 = 40;
pub const PRICE: u64 = 3;

/// A goal's id starts with its sort.
pub const SORTS: [&str; 5] = ["total", "daily", "held", "kept", "fleeting"];

fn euros(amount: u64) -> serde_json::Value {
    json!({"micros": amount * 1_000_000, "currency": "EUR"})
}

fn event(goal: &str, id: &str, mut fields: serde_json::Value) -> Event {
    (fields["goal"], fields["id"], fields["parent"]) =
        (goal.into(), id.into(), if id == "open" { "" } else { "open" }.into());
    Event { time: Some(time::from_nanos(START_NANOS)), ..serde_json::from_value(fields).expect("an event") }
}

fn opening(goal: &str) -> Event {
    let (mandate, scope) = match goal.split('-').next() {
        Some("total" | "gone") => ("total", json!({"budget": {"money": euros(BUDGET)}})),
        Some("daily") => ("daily", json!({"budget": {"per_day": euros(BUDGET)}})),
        Some("held") => ("", json!({"approval_threshold": euros(1)})),
        Some("kept") => ("", json!({"data_policy": {"retention": "86400s"}})),
        _ => ("", json!({"data_policy": {"retention": "5s"}})),
    };
    event(
        goal,
        "open",
        json!({"opened": {"person": "user", "agent": {"name": "agent"}, "mandate": mandate, "scope": scope}}),
    )
}

/// The content of the step with this id. It is no part of any other's.
pub fn secret(id: &str) -> String {
    format!("secret of {id};")
}

/// The content that `entry` shows.
pub fn shown(entry: &Entry) -> Option<&str> {
    match &entry.content.first()?.value {
        Some(Value::Text(text)) => Some(text),
        _ => None,
    }
}

/// What `work` gives on the ledger of `host`, if that answers.
pub async fn ask<T: Send + 'static, F: Future<Output = Result<T, RequestError>> + Send>(
    world: &World,
    host: &Host,
    work: impl FnOnce(Ledger) -> F + Send + 'static,
) -> Option<Result<T, RequestError>> {
    let work = async |service| match service {
        Service::Ledger(ledger) => Some(work(*ledger).await),
        Service::Witness(_) => None,
    };
    host.call(world.up_to(3), work).await.flatten()
}

/// All the events of `goal`, as the ledger of `host` has them.
pub async fn read(world: &World, host: &Host, goal: &str) -> Option<Vec<Entry>> {
    let request = ListEventsRequest { goal: goal.into(), page_size: 1000, ..Default::default() };
    Some(ask(world, host, async |ledger| ledger.reader.list_events(request).await).await?.ok()?.1.entries)
}

pub struct Client {
    world: Arc<World>,
    name: String,
    /// Which ledger it tries first.
    ledger: usize,
    goals: Vec<String>,
    /// The goals and ids of its events with content.
    steps: Vec<(String, String)>,
    sent: u64,
}

impl Client {
    pub fn new(world: &Arc<World>, number: usize) -> Self {
        Self {
            world: world.clone(),
            name: format!("c{number}"),
            ledger: 0,
            goals: Vec::new(),
            steps: Vec::new(),
            sent: 0,
        }
    }

    /// Gives the ledger its very first content, which must be kept for a day.
    pub async fn begin(mut self) {
        self.append(vec![opening("kept-first")]).await;
        self.take_steps("kept-first").await;
    }

    /// Opens the goal that has spent most of the daily mandate.
    pub async fn spend(mut self) {
        let paid = json!({"tool_call": {"tool": "pay", "outcome": "ok", "cost": {"money": euros(SPENT)}}});
        self.append(vec![opening("daily-first"), event("daily-first", "paid", paid)]).await;
    }

    /// Works for as long as faults strike, and then finishes its last request.
    pub async fn work(mut self) {
        self.goals.push("daily-first".into());
        let (world, dice) = (self.world.clone(), self.world.dice.clone());
        while world.is_stormy.load(Relaxed) {
            world.executor.sleep(world.up_to(400)).await;
            let goal = dice.pick(&self.goals).cloned().unwrap_or_default();
            match dice.below(14) {
                0 | 1 => {
                    let goal = format!("{}-{}", dice.pick(&SORTS).unwrap_or(&""), self.new_id());
                    self.append(vec![opening(&goal)]).await;
                    self.goals.push(goal);
                }
                2..6 => self.take_steps(&goal).await,
                6..9 => self.ask_to_pay(&goal).await,
                9 => self.erase().await,
                10 => self.overstep(&goal).await,
                11 if dice.one_in(3) => self.retire().await,
                _ => self.look(&goal).await,
            }
        }
    }

    fn new_id(&mut self) -> String {
        self.sent += 1;
        format!("{}.{}", self.name, self.sent)
    }

    /// Sends `work` until a ledger answers with something that it need not send again.
    async fn insist<T: Send + 'static, F: Future<Output = Result<Option<T>, RequestError>> + Send>(
        &mut self,
        work: impl FnOnce(Ledger) -> F + Clone + Send + 'static,
    ) -> Option<T> {
        let world = self.world.clone();
        loop {
            let host = &world.ledgers()[self.ledger % world.ledgers().len()];
            match ask(&world, host, work.clone()).await {
                Some(Ok(Some(_))) if world.strikes(25) => world.oracle.struck(&self.name, "client's answer lost"),
                Some(Ok(Some(answer))) => return Some(answer),
                // A standby that is behind may not know the goal or the event yet.
                Some(Err(why)) if !matches!(why.cause, Cause::Unavailable | Cause::Damaged | Cause::NotFound) => {
                    world.oracle.require(false, || format!("{} refuses a good request: {why}", host.name));
                    return None;
                }
                _ => self.ledger += 1,
            }
            world.executor.sleep(world.up_to(200)).await;
        }
    }

    async fn append(&mut self, events: Vec<Event>) {
        let (oracle, sent) = (self.world.oracle.clone(), events.clone());
        let append = async move |ledger: Ledger| {
            let mut batch = ledger.intake.arrivals(sent.len(), 0);
            sent.into_iter().for_each(|event| batch.push(Ok(event)));
            let (acks, _) = ledger.intake.submit(batch).await.synced().await?;
            let is_damaged =
                |result: &ack::Result| matches!(result, ack::Result::Refusal(it) if it.reason() == Reason::Damaged);
            let results: Vec<ack::Result> = acks.into_iter().filter_map(|ack| ack.result).collect();
            Ok(Some(results).filter(|results| !results.iter().any(is_damaged)))
        };
        for (event, result) in events.iter().zip(self.insist(append).await.unwrap_or_default()) {
            match result {
                ack::Result::Stored(stored) => oracle.acknowledged(&event.goal, &event.id, stored),
                ack::Result::Refusal(why) => {
                    oracle.require(false, || format!("{} was refused: {}", event.id, why.message))
                }
            }
        }
    }

    async fn take_steps(&mut self, goal: &str) {
        let ids: Vec<String> = (0..=self.world.dice.below(3)).map(|_| self.new_id()).collect();
        let step = |id: &String| event(goal, id, json!({"step": {}, "content": {"text": secret(id)}}));
        self.append(ids.iter().map(step).collect()).await;
        self.steps.extend(ids.into_iter().map(|id| (goal.to_owned(), id)));
    }

    async fn ask_to_pay(&mut self, goal: &str) {
        let id = self.new_id();
        let request = event(goal, &id, json!({"tool_call": {"tool": "pay", "max_cost": euros(PRICE)}}));
        let decided =
            self.insist(async move |ledger: Ledger| Ok(ledger.intake.authorize(request, false).await?.decided)).await;
        if decided.is_some_and(|decided| decided.decision() == Decision::Allowed) {
            self.world.oracle.promises().allowed.insert((goal.into(), id));
        }
    }

    /// Sets a new version of the ceilings, and asks for what every version denies.
    async fn overstep(&mut self, goal: &str) {
        let deny = Some(Names { items: vec!["wire".into(), self.new_id()] });
        let ceiling =
            Ceiling { agent: "*".into(), scope: Some(Scope { deny, ..Scope::default() }), ..Ceiling::default() };
        let order = SetCeilingsRequest { items: vec![ceiling], by: "admin".into(), ..SetCeilingsRequest::default() };
        self.insist(async move |ledger: Ledger| ledger.control().set_ceilings(order).await.map(Some)).await;
        let request = event(goal, &self.new_id(), json!({"tool_call": {"tool": "wire", "max_cost": euros(0)}}));
        let decided =
            self.insist(async move |ledger: Ledger| Ok(ledger.intake.authorize(request, false).await?.decided)).await;
        let is_denied = decided.is_none_or(|decided| decided.decision() == Decision::Denied);
        self.world.oracle.require(is_denied, || format!("a ceiling did not bind {goal}"));
    }

    async fn erase(&mut self) {
        let Some((goal, id)) = self.world.dice.pick(&self.steps).cloned() else { return };
        let request = EraseRequest {
            goal,
            event: id.clone(),
            by: "officer".into(),
            reason: "asked".into(),
            ..Default::default()
        };
        if self.insist(async move |ledger: Ledger| ledger.custody.erase(request).await.map(Some)).await.is_some() {
            self.world.oracle.promises().erased.insert(secret(&id));
        }
    }

    /// Spends from a mandate in a goal of its own, and retires that. No id of such a goal is part of another.
    async fn retire(&mut self) {
        let (world, goal, steps) = (self.world.clone(), format!("gone-{};", self.new_id()), self.steps.len());
        if world.is_old.load(Relaxed) {
            return;
        }
        self.append(vec![opening(&goal)]).await;
        self.take_steps(&goal).await;
        self.ask_to_pay(&goal).await;
        world.executor.sleep(world.up_to(4000)).await;
        let (by, reason) = ("admin".into(), "asked".into());
        let request = RetireRequest { goals: vec![goal.clone()], by, reason, dry_run: false, early: true };
        if self.insist(async move |ledger: Ledger| ledger.custody.retire(request).await.map(Some)).await.is_some() {
            let mut promises = world.oracle.promises();
            promises.erased.extend(self.steps.drain(steps..).map(|(_, id)| secret(&id)));
            promises.retired.insert(goal);
        }
    }

    /// Reads a goal and the latest checkpoint from any one ledger, which may be behind.
    async fn look(&mut self, goal: &str) {
        let (world, erased) = (&self.world, self.world.oracle.promises().erased.clone());
        let Some(host) = world.dice.pick(world.ledgers()) else { return };
        let known = world.oracle.promises().shown_erased.clone();
        for entry in read(world, host, goal).await.unwrap_or_default() {
            let sighting = (host.name.clone(), secret(entry.event.as_ref().map_or("", |event| &event.id)));
            if shown(&entry).is_some() {
                world
                    .oracle
                    .require(!known.contains(&sighting), || format!("{sighting:?}: erased content is shown again"));
            } else if erased.contains(&sighting.1) {
                world.oracle.promises().shown_erased.insert(sighting);
            }
        }
        let latest = ask(world, host, async |ledger| ledger.reader.checkpoints().await).await;
        if let Some(Ok(signed)) = latest.and_then(Result::ok).map(|checkpoints| checkpoints.latest.parse()) {
            world.oracle.signed(&signed);
        }
    }
}
