//! What both transports do with a message: placing each call in its goal, holding it until it may go ahead, and following it.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, MutexGuard, Once, PoisonError},
    time::Duration,
};

use axum::http::HeaderMap;
use counterfoil::{Context, Refused, Work};
use counterfoil_proto::event::{Event, Likeness, Outcome, Step, ToolCall, Traced, Unread, event::Kind};
use lru::LruCache;
use serde_json::{Value, value::RawValue};
use tokio::{sync::mpsc, time::sleep};

use super::{
    SOURCE,
    calls::{Begun, Calls, Delivery, OPEN, Objection, Retry, Ticket, note},
    catalog::{Catalog, Change},
    listing::{Listing, tools_in},
    message::{self, Call, Dialect, Greeting, Message, Meta, Own, Target},
    peer::{Channel, Peer},
};
use crate::{
    output::count,
    proxy::{Keeper, billing::Ran, pauses, saved::TAKEOVER, upstream::joined, warn},
};

const NAMES_KEPT: NonZeroUsize = NonZeroUsize::new(OPEN).expect("not zero");
/// After so long with no news of a task, the proxy asks how it stands.
const IDLE: Duration = Duration::from_secs(300);

/// The proxy's own messages for the server, each with the client for which it speaks.
pub type Outbox = mpsc::UnboundedReceiver<(Peer, Own, Option<Ticket>)>;

pub struct Broker {
    pub keeper: Keeper,
    calls: Mutex<Calls>,
    catalog: Mutex<Catalog>,
    /// What clients have called themselves in `initialize`.
    names: Mutex<LruCache<Channel, String>>,
    announced: Once,
}

/// Why a client's message does not reach the server.
pub enum Refusal {
    Unreadable(String),
    IdInUse(Value),
    TooMany,
}

/// A client's request on its way to the server.
pub struct Request {
    pub ticket: Ticket,
    /// Whether its response may tell how a call has ended.
    pub is_call: bool,
    /// Whether the ledger is asked first, which may take as long as a person does.
    pub may_wait: bool,
    need: Need,
}

enum Need {
    Nothing,
    /// The scope of its place, for a client of this name.
    Scope(Listing, String),
    Admission(Box<NewCall>),
}

struct NewCall {
    event: Event,
    /// The branches above its own.
    above: Vec<String>,
    client: String,
    dialect: Dialect,
    retry: Retry,
    /// Answers that come with it, though it continues no call that is known.
    input: Option<String>,
    /// Whether only its trace gives its goal.
    is_traced: bool,
    /// Whether it continues a call that was stopped.
    is_barred: bool,
}

pub enum Decision {
    /// Pass it on, and then [follow](Broker::follow) the call that it has begun.
    Pass(Option<Begun>),
    /// Give the client this answer.
    Refuse(Vec<u8>),
    Withdrawn,
}

/// What the client gets of a message of the server's.
pub enum Forward {
    AsItIs,
    Changed(Vec<u8>),
    Nothing,
}

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Refusal {
    fn reason(&self) -> String {
        match self {
            Self::Unreadable(why) => format!("Counterfoil refuses a message that it cannot read: {why:.1000}"),
            Self::IdInUse(id) => format!("Counterfoil refuses a request whose id {id} is that of an earlier one."),
            Self::TooMany => format!("Counterfoil refuses a request, because {OPEN} others have no response yet."),
        }
    }

    /// Warns of it, and gives the error for the request `id`.
    pub fn answer(&self, id: Option<&Value>) -> Vec<u8> {
        warn(self.reason());
        // With that id, the client would take it for the response to the earlier request.
        let id = id.filter(|_| !matches!(self, Self::IdInUse(_)));
        message::error(id.unwrap_or(&Value::Null), message::REFUSED, &self.reason())
    }
}

fn valid_name(name: String) -> Option<String> {
    counterfoil_record::identifier(&name).is_ok().then_some(name)
}

/// Waits for a stop of `work`, or for ever if there is none.
async fn stop_of(work: Option<&Work>) {
    match work {
        Some(work) => work.stopped().await,
        None => std::future::pending().await,
    }
}

impl Broker {
    pub fn new(keeper: Keeper, catalog: Catalog) -> (Arc<Self>, Outbox) {
        let (to_server, outbox) = mpsc::unbounded_channel();
        let (calls, names) = (Calls::new(keeper.billing(), to_server).into(), LruCache::new(NAMES_KEPT).into());
        let broker = Arc::new(Self { keeper, calls, catalog: catalog.into(), names, announced: Once::new() });
        tokio::spawn(broker.clone().confirm_stop());
        (broker, outbox)
    }

    pub fn calls(&self) -> MutexGuard<'_, Calls> {
        lock(&self.calls)
    }

    /// The place of requests that name none. A goal that nobody else knows of is printed.
    pub fn home(&self) -> Context {
        if self.keeper.terms.goal.is_none() {
            let goal = &self.keeper.home.goal;
            self.announced.call_once(|| warn(format_args!("calls that name no goal are recorded in the goal {goal}")));
        }
        self.keeper.home.clone()
    }

    /// The place of a request, and the one that its `baggage` names. `_meta` comes before the HTTP headers.
    fn place(&self, peer: &Peer, meta: &Meta<'_>) -> (Context, Option<Context>) {
        let both = |name| [meta.text(name).unwrap_or_default(), joined(&peer.headers, name)].into_iter();
        let traceparent = both("traceparent").find(|it| Context::from_headers(it, "").is_some()).unwrap_or_default();
        let baggage = both("baggage").find(|it| Context::from_headers("", it).is_some()).unwrap_or_default();
        (self.keeper.place(&traceparent, &baggage), Context::from_headers("", &baggage))
    }

    /// The server has answered the `initialize` of `peer` with a session.
    pub fn session_began(&self, peer: &Peer, session: &str) {
        let mut names = lock(&self.names);
        names.pop(&peer.channel).map(|name| names.put(Channel::Session(session.into()), name));
    }

    /// Takes note of a client's message. Anything but a request can be passed on at once, and may be heard twice.
    pub fn hear_client(&self, peer: &Peer, message: &Message<'_>) -> Result<Option<Request>, Refusal> {
        let call = message.call().map_err(Refusal::Unreadable)?;
        match (message.method.as_deref(), &message.id) {
            (Some(method), Some(id)) => return self.request(peer, message, (method, id), call).map(Some),
            (Some("notifications/cancelled"), None) => {
                let Target { request_id, .. } = message.params().unwrap_or_default();
                request_id.inspect(|id| self.calls().cancel(peer, id));
            }
            (None, Some(id)) => self.calls().hear_answer(peer, id, message),
            _ => (),
        }
        Ok(None)
    }

    fn request(
        &self,
        peer: &Peer,
        message: &Message<'_>,
        (method, id): (&str, &Value),
        call: Option<Call<'_>>,
    ) -> Result<Request, Refusal> {
        let meta = message.meta();
        let client = meta.client_name().and_then(valid_name).or_else(|| lock(&self.names).get(&peer.channel).cloned());
        let (client, (place, named)) = (client.unwrap_or_default(), self.place(peer, &meta));
        let ticket = self.calls().open(peer, id);
        let ticket = ticket.map_err(|objection| match objection {
            Objection::TooMany => Refusal::TooMany,
            Objection::IdInUse => {
                let refusal = Refusal::IdInUse(id.clone());
                let event = call.as_ref().map(|call| self.attribute(self.event(&place, method, call), &client));
                event.map(|event| self.keeper.client.refuse(event, refusal.reason()));
                refusal
            }
        })?;

        let (enforce, is_call) = (self.keeper.terms.enforce, call.is_some() || method.starts_with("tasks/"));
        let is_traced = named.is_none() && place.goal != self.keeper.home.goal;
        let need = match (method, call) {
            (_, Some(call)) => {
                let (retry, input) =
                    (Retry::of(method, &call, &client, named), call.input_responses.map(RawValue::get));
                let is_retry = call.request_state.is_some() || input.is_some();
                let resumed = is_retry.then(|| {
                    let mut calls = self.calls();
                    let number = calls.resume(peer, &ticket, &retry, &place.goal)?;
                    input.inspect(|input| calls.answered_in(number, input));
                    Some(Need::Nothing)
                });
                resumed.flatten().unwrap_or_else(|| {
                    let (event, dialect) =
                        (self.event(&place, method, &call), Dialect::of(&call, &meta, method == "tools/call"));
                    let (input, is_barred) =
                        (input.map(str::to_owned), is_retry && self.calls().is_barred(peer, &retry));
                    Need::Admission(
                        NewCall {
                            event,
                            above: place.above.clone(),
                            client,
                            dialect,
                            retry,
                            input,
                            is_traced,
                            is_barred,
                        }
                        .into(),
                    )
                })
            }
            ("tools/list", _) => Need::Scope(Listing::new(place, is_traced), client),
            _ => {
                let greeting = (method == "initialize").then(|| message.params::<Greeting>().ok()).flatten();
                let name = greeting.and_then(|greeting| valid_name(greeting.client_info.name));
                name.map(|name| lock(&self.names).put(peer.channel.clone(), name));
                self.calls().pass_about_task(peer, &ticket, message);
                Need::Nothing
            }
        };
        let may_wait = enforce && !matches!(need, Need::Nothing);
        Ok(Request { ticket, is_call, may_wait, need })
    }

    /// A read or a prompt is a step. Its URI or name may hold personal data, and so is content.
    fn event(&self, place: &Context, method: &str, call: &Call<'_>) -> Event {
        let (terms, name) = (&self.keeper.terms, call.name.clone());
        let step = || Kind::Step(Step { operation: method.into(), ..Step::default() });
        let arguments = ("arguments".to_owned(), call.arguments.map_or("{}", RawValue::get).to_owned());
        let (kind, content) = match method {
            "resources/read" => (step(), vec![("uri".to_owned(), name)]),
            "prompts/get" => (step(), vec![("name".to_owned(), name), arguments]),
            _ => {
                let call = ToolCall {
                    tool: name,
                    cost: terms.cost(),
                    max_cost: terms.max_cost(),
                    mcp: true,
                    ..Default::default()
                };
                (Kind::ToolCall(call), vec![arguments])
            }
        };
        Event { source: SOURCE.into(), content: content.into_iter().collect(), ..place.event(kind) }
    }

    /// In a goal of the proxy's own making, the `client` is the agent unless the operator has named one, or many share the goal.
    fn attribute(&self, mut event: Event, client: &str) -> Event {
        if event.goal == self.keeper.home.goal {
            self.home();
            let is_fixed =
                self.keeper.terms.goal.is_some() || self.keeper.opening.as_ref().is_some_and(|it| it.is_fixed());
            event.agent = if is_fixed { String::new() } else { client.to_owned() };
        }
        event
    }

    pub async fn decide(&self, request: Request) -> Decision {
        let Request { ticket, need, .. } = request;
        match need {
            Need::Admission(call) => return self.admit(&ticket, *call).await,
            Need::Scope(mut listing, client) => {
                if self.keeper.terms.enforce {
                    listing.learn(&self.keeper, &client).await;
                }
                self.calls().pass(&ticket, Some(listing));
            }
            Need::Nothing => (),
        }
        if ticket.over.is_cancelled() { Decision::Withdrawn } else { Decision::Pass(None) }
    }

    async fn admit(&self, ticket: &Ticket, call: NewCall) -> Decision {
        let (keeper, NewCall { mut event, above, client, dialect, retry, input, is_traced, is_barred }) =
            (&self.keeper, call);
        let tool = if let Some(Kind::ToolCall(call)) = &event.kind { Some(call.tool.clone()) } else { None };
        let mut refusal = is_barred.then_some(Refused::Stopped);
        if refusal.is_none() && tool.is_none() && keeper.terms.enforce {
            refusal = match keeper.has_stop(&event).await {
                Ok(has_stop) => has_stop.then_some(Refused::Stopped),
                Err(why) => Some(Refused::Undecided(why)),
            };
        }
        // A client that traces names a goal without meaning to, and nothing is allowed in one that nobody has opened.
        let may_move = refusal.is_none() && is_traced && tool.is_some() && keeper.opening.is_some();
        let mut traced = None;
        if may_move && keeper.lacks_opening(&event).await == Some(true) {
            match keeper.has_stop(&event).await {
                Ok(true) => refusal = Some(Refused::Stopped),
                Ok(false) => {
                    traced = Some(keeper.client.resume(&event, false));
                    event.goal.clone_from(&keeper.home.goal);
                }
                Err(_) => (),
            }
        }
        let event = self.attribute(event, &client);
        if tool.is_some() && refusal.is_none() {
            keeper.open_named_for(&event, &client).await;
        }
        let admitted = async {
            if let Some(refusal) = refusal {
                return Err(keeper.client.refuse(event, refusal));
            }
            if tool.is_some() {
                return keeper.admit(event, &above).await;
            }
            // The ledger decides on a step as on a model call, and would deny it wherever tokens or money are limited.
            keeper.open_for(&event).await;
            let work = keeper.client.begin_below(&above, event).await?;
            // Like an enforced call, it then ends if the credential is revoked.
            Ok(if keeper.terms.enforce { work.enforced() } else { work })
        };
        let admitted = tokio::select! {
            biased;
            admitted = admitted => admitted,
            () = stop_of(traced.as_ref()) => Err(Refused::Stopped),
            () = ticket.over.cancelled() => return Decision::Withdrawn,
        };
        let mut calls = self.calls();
        match admitted {
            Ok(work) => calls.start(ticket, work, traced, dialect, retry).map_or(Decision::Withdrawn, |begun| {
                input.inspect(|input| calls.answered_in(begun.number, input));
                Decision::Pass(Some(begun))
            }),
            Err(why) => {
                let what = tool.map_or_else(|| "request".into(), |tool| format!("call to {tool:.64}"));
                let why = format!("Counterfoil refused the {what}. {why}");
                calls.unanswered(ticket, Ran::Never, &why);
                drop(calls);
                warn(&why);
                Decision::Refuse(dialect.failure(&ticket.id, &why))
            }
        }
    }

    /// Brings stops to a call, and looks after its task. Its request must be on its way, or a cancellation could get ahead of it.
    pub fn follow(self: &Arc<Self>, begun: Option<Begun>) {
        let (broker, Some(Begun { number, work, traced, stirred, alive })) = (self.clone(), begun) else { return };
        tokio::spawn(alive.run_until_cancelled_owned(async move {
            let (mut is_stopped, mut pause) = (false, pauses(Duration::from_secs(1)));
            loop {
                let needs_tending = broker.calls().needs_tending(number);
                let stopped = async {
                    tokio::select! { () = work.stopped() => (), () = stop_of(traced.as_ref()) => () }
                };
                tokio::select! {
                    () = stopped, if !is_stopped => {
                        (is_stopped, pause) = (true, pauses(Duration::from_secs(1)));
                        broker.calls().stop(number);
                    }
                    () = async { sleep(pause()).await }, if needs_tending => broker.calls().tend(number),
                    () = stirred.notified(), if !needs_tending => (),
                    () = sleep(IDLE), if !needs_tending => broker.calls().check_on(number),
                }
            }
        }));
    }

    /// Follows the tasks that earlier proxies have left, now and whenever another ends. `client` is as in [`Calls::restore`].
    pub fn take_over(self: &Arc<Self>, client: impl Fn(HeaderMap, bool) -> Peer + Send + 'static) {
        let (broker, Some(folder)) = (self.clone(), self.calls().folder()) else { return };
        let take_over = move || {
            for saved in folder.take_over() {
                let begun = broker.calls().restore(saved, broker.keeper.terms.enforce, &client);
                broker.follow(Some(begun));
            }
        };
        take_over();
        tokio::spawn(async move {
            loop {
                sleep(TAKEOVER).await;
                take_over();
            }
        });
    }

    /// Takes note of a message of the server's for `peer`, which is `json`. If it comes on the `stream` of a request, a response is
    /// that request's whatever id it gives.
    pub fn hear_server(&self, peer: &Peer, json: &[u8], message: &Message<'_>, stream: Option<&Ticket>) -> Forward {
        match (message.method.as_deref(), &message.id) {
            (Some("notifications/tasks" | "notifications/tasks/status"), None) => {
                self.calls().hear_task_notification(peer, message.params().unwrap_or_default());
            }
            (Some("elicitation/create"), Some(_)) => self.calls().elicited(peer, message, stream, || self.home()),
            (None, id) if id.is_some() || message.is_response() => {
                let key = stream.map(|ticket| ticket.key.clone()).or_else(|| id.as_ref().map(|id| peer.key(id)));
                let delivery = key.map(|key| self.calls().hear_response(peer, &key, message));
                match (delivery, message.result) {
                    (Some(Delivery::Withhold), _) => return Forward::Nothing,
                    (Some(Delivery::List(listing)), Some(result)) => return self.listed(&listing, json, result),
                    _ => (),
                }
            }
            _ => (),
        }
        Forward::AsItIs
    }

    fn listed(&self, listing: &Listing, response: &[u8], result: &RawValue) -> Forward {
        let tools = tools_in(result);
        let changes = lock(&self.catalog).changes(&tools);
        for Change { tool, before, after } in changes {
            warn(format_args!("the server has changed its description of the tool {tool:.64}"));
            let event = note(&listing.place, "tool_changed", [("tool", tool), ("before", before), ("after", after)]);
            self.keeper.client.record(self.attribute(event, ""));
        }
        listing.shorten(response, &tools).map_or(Forward::AsItIs, Forward::Changed)
    }

    /// Records a message that passes though it cannot be read. It may be a call, so the goal can no longer pass for sound.
    pub fn note_unread(&self, message: &[u8], why: &str) {
        warn(format_args!("a message of the client's passes unread: {why:.1000}"));
        let unread = Unread { likeness: Likeness::Call.into(), ..Unread::default() };
        let event = note(&self.home(), "unread", [("message", String::from_utf8_lossy(message).into_owned())]);
        let traced = Traced { unread: Some(unread), ..Traced::default() };
        self.keeper.client.record(Event { traced: Some(traced.into()), ..event });
    }

    /// A stop of the proxy's own goal is confirmed by its close, once the calls in it have ended.
    async fn confirm_stop(self: Arc<Self>) {
        self.keeper.confirm_stop(|| self.calls().has_work_in(&self.keeper.home.goal)).await;
    }

    /// Ends the calls of the clients that are `gone`, whose session has ended. No request can reach its tasks now.
    pub fn abandon(&self, gone: impl Fn(&Peer) -> bool, outcome: Outcome, why: &str) {
        let tasks = self.calls().abandon(gone, outcome, why);
        tasks.iter().for_each(|task| self.calls().forget(task));
        warn_of_open(&tasks, "no stop will reach now");
    }

    /// Ends all calls at the proxy's own end, and closes a goal that nobody else can go on with.
    pub fn finish(&self, outcome: Outcome, why: &str) {
        let tasks = self.calls().abandon(|_| true, outcome, why);
        let folder = self.calls().folder();
        warn_of_open(&tasks, if folder.is_some() { "the next proxy will follow" } else { "no stop will reach now" });
        folder.iter().for_each(|folder| folder.close());
        if tasks.iter().all(|task| task.event().goal != self.keeper.home.goal) {
            self.keeper.close_unnamed_goal();
        }
    }
}

fn warn_of_open(tasks: &[Work], fate: &str) {
    if !tasks.is_empty() {
        warn(format_args!("the server left {} unfinished, which {fate}", count(tasks.len() as u64, "task")));
    }
}
