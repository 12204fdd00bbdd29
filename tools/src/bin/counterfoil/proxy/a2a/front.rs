//! What the client meets: the agent's card, and a JSON-RPC endpoint that turns each new task into a handover.

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, RawQuery, State},
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{HOST, ORIGIN},
    },
    response::{IntoResponse, Response},
    routing::{get, post},
};
use counterfoil::{Refused, Work};
use counterfoil_proto::event::{self, Handover, Shape, event::Kind};
use lru::LruCache;
use prost::bytes::Bytes;
use serde_json::{Value, json};

use super::{
    card,
    follow::Followed,
    relay::{Relay, error},
    remote::{CARD_PATH, Caller, Challenge, Known, Remote},
    saved::Saved,
    search::{Adoption, Sent, search},
    task::Task,
};
use crate::proxy::{
    Keeper, MESSAGE_BYTES, TREE,
    saved::Folder,
    upstream::{end_to_end, joined},
    warn,
};

const PARSE_ERROR: i32 = -32700;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
/// In the range that JSON-RPC leaves to applications.
const REFUSED: i32 = 4030;
/// So many ended tasks are remembered, in case their results are fetched later.
const ENDED_KEPT: NonZeroUsize = NonZeroUsize::new(10_000).expect("not zero");

pub struct Front {
    pub keeper: Keeper,
    remote: Arc<Remote>,
    /// The address that the card gives, if the `Host` of its reader is not it.
    public_url: Option<String>,
    tasks: Mutex<Tasks>,
    pub folder: Option<Arc<Folder>>,
}

struct Tasks {
    /// By the id of the handover, since a task has none of its own at first.
    open: HashMap<String, Arc<Followed>>,
    ended: LruCache<String, Arc<Followed>>,
}

/// Protobuf's JSON has two spellings of each field.
fn field<'a>(object: &'a Value, camel: &str, snake: &str) -> &'a Value {
    object.get(camel).unwrap_or(&object[snake])
}

impl Front {
    pub fn new(keeper: Keeper, remote: Remote, public_url: Option<String>, folder: Option<Arc<Folder>>) -> Arc<Self> {
        let tasks = Mutex::new(Tasks { open: HashMap::new(), ended: LruCache::new(ENDED_KEPT) });
        Arc::new(Self { keeper, remote: Arc::new(remote), public_url, tasks, folder })
    }

    /// Follows the tasks that earlier proxies have left.
    pub fn take_over(self: &Arc<Self>) {
        self.folder.iter().flat_map(|folder| folder.take_over()).for_each(|saved| self.restore(saved));
    }

    fn restore(self: &Arc<Self>, saved: Saved) {
        let work = self.keeper.client.resume(&saved.event, saved.was_asked);
        let task = Task::restore(work, self.keeper.billing(), &saved);
        let caller = Caller { headers: saved.headers.into(), query: saved.query };
        self.follow(task, caller, saved.tenant, saved.was_asked);
    }

    pub fn routes(self: Arc<Self>) -> Router {
        let routes = Router::new().route(CARD_PATH, get(serve_card)).route("/", post(serve_request));
        routes.layer(DefaultBodyLimit::max(MESSAGE_BYTES)).with_state(self)
    }

    pub fn open_tasks(&self) -> usize {
        self.tasks().open.values().filter(|followed| !followed.task().is_over()).count()
    }

    pub async fn confirm_stop(self: Arc<Self>) {
        self.keeper.confirm_stop(|| self.has_open_task_at_home()).await;
    }

    pub fn has_open_task_at_home(&self) -> bool {
        let is_open = |task: &Task| !task.is_over() && task.work.event().goal == self.keeper.home.goal;
        self.tasks().open.values().any(|followed| is_open(&followed.task()))
    }

    /// A page in a browser can send a request to loopback, but cannot hide where it is from.
    fn is_from_another_site(&self, headers: &HeaderMap) -> bool {
        let own = self.public_url.as_ref().and_then(|url| reqwest::Url::parse(url).ok());
        let own = own.map(|url| url.origin().ascii_serialization());
        headers.get(ORIGIN).is_some_and(|origin| own.is_none_or(|own| *origin != own))
    }

    fn tasks(&self) -> MutexGuard<'_, Tasks> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, id: &Value) -> Option<Arc<Followed>> {
        let (id, tasks) = (id.as_str()?, self.tasks());
        let open = tasks.open.values().find(|followed| followed.task().id.as_deref() == Some(id));
        open.or_else(|| tasks.ended.peek(id)).cloned()
    }

    fn url(&self, headers: &HeaderMap) -> String {
        self.public_url.clone().unwrap_or_else(|| format!("http://{}/", joined(headers, HOST.as_str())))
    }

    async fn hand_over(&self, known: &Known, headers: &HeaderMap, message: &Value) -> Result<Work, String> {
        let place = self.keeper.place(&joined(headers, "traceparent"), &joined(headers, "baggage"));
        let mut event = place.event(Kind::Handover(Box::new(Handover {
            to: Some(known.agent.clone()),
            shape: Shape::Remote.into(),
            cost: self.keeper.terms.cost(),
            max_cost: self.keeper.terms.max_cost(),
            ..Handover::default()
        })));
        event.source = "counterfoil proxy a2a".into();
        event.content.insert("task".into(), message.to_string());
        match &known.doubt {
            Some(doubt) => Err(self.keeper.client.refuse(event, doubt.clone())),
            None => self.keeper.admit(event, &place.above).await.map_err(|why| why.to_string()),
        }
    }

    fn follow(self: &Arc<Self>, task: Task, caller: Caller, tenant: Value, was_asked: bool) -> Arc<Followed> {
        let key = task.work.event().id.clone();
        let followed = Arc::new(Followed::new(task, caller, tenant, was_asked, self.folder.clone()));
        self.tasks().open.insert(key.clone(), followed.clone());
        let (front, own) = (self.clone(), followed.clone());
        tokio::spawn(async move {
            own.until(|task| task.id.is_some() || task.is_sought || task.is_over()).await;
            if own.task().is_sought {
                search(&own, &front.remote, |sent, ids| front.adopt(&own, sent, ids)).await;
            }
            own.follow(&front.remote).await;
            let (mut tasks, id) = (front.tasks(), own.task().id.clone());
            tasks.open.remove(&key);
            if let Some((_, oldest)) = id.and_then(|id| tasks.ended.push(id, own)) {
                oldest.forget();
            }
        });
        followed
    }

    /// Gives `seeker` the first of `ids` that is no other handover's. A client that tries again repeats its message's id.
    fn adopt(&self, seeker: &Followed, sent: &Sent, mut ids: Vec<String>) -> Adoption {
        let tasks = self.tasks();
        for other in tasks.open.values() {
            let other = other.task();
            if other.id.is_none() && !other.is_sought && !other.is_over() && other.sent.as_ref() == Some(sent) {
                return Adoption::TooEarly;
            }
            ids.retain(|id| other.id.as_ref() != Some(id));
        }
        let Some(id) = ids.into_iter().find(|id| !tasks.ended.contains(id)) else { return Adoption::NoneLeft };
        seeker.tell(|task| task.found(id));
        Adoption::Taken
    }

    /// `SendMessage` and `SendStreamingMessage`.
    async fn send(self: Arc<Self>, mut relay: Relay, mut caller: Caller, mut request: Value) -> Response {
        let (params, id) = (&request["params"], &relay.id);
        if !params["message"].is_object() {
            return error(id, INVALID_PARAMS, "params.message is required.");
        }
        let known = match self.remote.known().await {
            Ok(known) => known,
            Err(why) => return error(id, INTERNAL_ERROR, &format!("{why:#}")),
        };
        let task_id = field(&params["message"], "taskId", "task_id");
        let admitted = match self.find(task_id) {
            Some(followed) if followed.task().work.is_stopped() => Err(Refused::Stopped.to_string()),
            Some(followed) => known.doubt.clone().map_or(Ok(followed), Err).inspect(|followed| {
                relay.earlier = Some(followed.caller());
                followed.renew(&caller, true);
                followed.task().work.update(event::State::Unspecified, [("input", params["message"].to_string())]);
            }),
            None => self.hand_over(&known, &caller.headers, &params["message"]).await.map(|work| {
                let id = task_id.as_str().filter(|id| !id.is_empty()).map(str::to_owned);
                let context_id = field(&params["message"], "contextId", "context_id").clone();
                let message_id = field(&params["message"], "messageId", "message_id").as_str();
                let sent = message_id.filter(|id| !id.is_empty()).map(|id| Sent { message_id: id.into(), context_id });
                let task = Task::new(work, self.keeper.billing(), id, sent);
                self.follow(task, caller.clone(), params["tenant"].clone(), self.keeper.terms.enforce)
            }),
        };
        let followed = match admitted {
            Ok(followed) => followed,
            Err(why) => {
                let why = format!("Counterfoil refused the message to {}. {why}", known.agent.name);
                warn(&why);
                return error(id, REFUSED, &why);
            }
        };
        descend(&mut caller.headers, &followed.task().work);

        // An agent that answers only at the end gives no id by which to cancel the task before that.
        let configuration = &params["configuration"];
        let is_blocking = field(configuration, "returnImmediately", "return_immediately") != true;
        if request["method"] == "SendMessage" && is_blocking && followed.task().id.is_none() {
            relay.waits = Some(field(configuration, "historyLength", "history_length").clone());
            let mut configuration = configuration.as_object().cloned().unwrap_or_default();
            configuration.remove("return_immediately");
            configuration.insert("returnImmediately".into(), true.into());
            request["params"]["configuration"] = configuration.into();
        }
        Relay { followed: Some(followed), is_message: true, ..relay }.pass(caller, request.to_string().into()).await
    }

    /// `GetExtendedAgentCard`. The card is checked like the public one, and served with the proxy's `url`.
    async fn extended_card(&self, caller: &Caller, request: &Value, url: &str) -> Response {
        let (id, params) = (&request["id"], request.get("params").cloned().unwrap_or(json!({})));
        let mut answer = match self.remote.call(caller, "GetExtendedAgentCard", params).await {
            Ok(answer) => answer,
            Err(why) => {
                let silence =
                    || error(id, INTERNAL_ERROR, &format!("Counterfoil got no answer from the agent: {why:#}"));
                return Challenge::response(&why).unwrap_or_else(silence);
            }
        };
        answer["id"] = id.clone();
        if let Some(card) = answer.get_mut("result").filter(|card| !card.is_null()) {
            if let Err(why) = self.remote.check(card) {
                let why = format!("Counterfoil does not trust the agent's extended card: {why}.");
                warn(&why);
                return error(id, REFUSED, &why);
            }
            *card = card::redirected(card, url);
        }
        Json(answer).into_response()
    }
}

/// Puts what the agent traces or records under the handover, where the client passed its own place on.
fn descend(headers: &mut HeaderMap, handover: &Work) {
    let (place, baggage) = (handover.context(), joined(headers, "baggage"));
    let traceparent = place.traceparent().filter(|_| headers.contains_key("traceparent"));
    let baggage = baggage.contains("counterfoil.").then(|| place.baggage(&baggage));
    for (name, value) in [("traceparent", traceparent), ("baggage", baggage)] {
        value.and_then(|value| HeaderValue::try_from(value).ok()).map(|value| headers.insert(name, value));
    }
}

async fn serve_card(State(front): State<Arc<Front>>, headers: HeaderMap) -> Response {
    match front.remote.known().await {
        Ok(known) => match &known.doubt {
            Some(doubt) => (StatusCode::BAD_GATEWAY, doubt.clone()).into_response(),
            None => Json(card::redirected(&known.card, &front.url(&headers))).into_response(),
        },
        Err(why) => (StatusCode::BAD_GATEWAY, format!("{why:#}")).into_response(),
    }
}

async fn serve_request(
    State(front): State<Arc<Front>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if front.is_from_another_site(&headers) {
        return (StatusCode::FORBIDDEN, "Counterfoil refuses requests from web pages.").into_response();
    }
    let read = TREE.check(&body).and_then(|()| serde_json::from_slice(&body).map_err(|why| why.to_string()));
    let request = match read {
        Ok(request) => Value::Object(request),
        Err(why) => return error(&Value::Null, PARSE_ERROR, &format!("It is not one JSON-RPC request: {why}")),
    };
    let (url, id) = (front.url(&headers), request["id"].clone());
    let caller = Caller { headers: end_to_end(headers), query };
    let relay = Relay {
        remote: front.remote.clone(),
        followed: None,
        id: id.clone(),
        is_message: false,
        waits: None,
        earlier: None,
        told: Mutex::default(),
    };
    // What is passed on is what was read, so that the agent cannot read it otherwise.
    let body = || Bytes::from(request.to_string());
    match request["method"].as_str().unwrap_or_default() {
        "SendMessage" | "SendStreamingMessage" => front.send(relay, caller, request).await,
        "GetTask" | "CancelTask" | "SubscribeToTask" => {
            Relay { followed: front.find(&request["params"]["id"]), ..relay }.pass(caller, body()).await
        }
        "GetExtendedAgentCard" => front.extended_card(&caller, &request, &url).await,
        method if method == "ListTasks" || method.contains("TaskPushNotificationConfig") => {
            relay.pass(caller, body()).await
        }
        _ => error(&id, METHOD_NOT_FOUND, "Counterfoil passes on only the methods of A2A 1.0, such as SendMessage."),
    }
}
