//! The requests that clients have open, the calls that the server has been given, and what each message means for them. A call is
//! a `tools/call`, a `resources/read` or a `prompts/get`, with its retries and its task. Nothing here waits: what the proxy itself
//! has to say goes into queues.

mod input;
mod saved;
mod tasks;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use counterfoil::{Context, Work};
use counterfoil_proto::event::{Outcome, ToolCall, event::Kind};
use lru::LruCache;
use serde_json::{Value, value::RawValue};
use tokio::sync::{Notify, mpsc::UnboundedSender};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::input::{Retry, note};
use self::tasks::{Question, Task, task_in};
use super::{
    listing::Listing,
    message::{Dialect, Message, Own, Report, cancellation, is_error},
    peer::{Channel, Key, Peer},
};
use crate::proxy::{
    billing::{Billing, Ran},
    saved::Folder,
};

pub const STOPPED: &str = "Counterfoil cancelled this call, because a person stopped the work.";
/// The most requests that wait for a response, and the most calls.
pub const OPEN: usize = 10_000;
/// So many cancelled requests are remembered, in case the server answers them after all, and so many questions of the server's.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).expect("not zero");

/// How long a stop waits for the id of a task, since a server that has no tasks runs the call as a plain one. A cancellation that
/// the server has not taken is repeated after as long.
const PAUSE: Duration = Duration::from_secs(3);

/// A request that has been taken note of.
#[derive(Clone)]
pub struct Ticket {
    pub id: Value,
    pub key: Key,
    /// It is cancelled once no response is awaited any more. From then on `key` may be another request's.
    pub over: CancellationToken,
}

pub enum Objection {
    IdInUse,
    TooMany,
}

/// What becomes of a message of the server's.
pub enum Delivery {
    Pass,
    Withhold,
    /// It is the list of tools that was asked for like this.
    List(Box<Listing>),
}

enum Stage {
    /// This request has no response yet.
    Asked(Ticket),
    NeedsInput,
    Task(Task),
}

struct Call {
    work: Work,
    /// The same call in the goal of its trace, if it has moved from there to the proxy's. A stop of either reaches it.
    traced: Option<Work>,
    /// Its client, as the server last accepted it.
    peer: Peer,
    dialect: Dialect,
    retry: Retry,
    stage: Stage,
    /// Since when a stop waits, for the id of its task or to tell the server again.
    stopped: Option<Instant>,
    /// Whether the proxy has answered its client, and is telling the server to drop it.
    is_called_off: bool,
    /// Wakes its follower when it may need [tending](Calls::tend).
    stirred: Arc<Notify>,
    alive: DropGuard,
}

/// A call that has been passed on, for whoever follows it.
pub struct Begun {
    pub number: u64,
    pub work: Work,
    pub traced: Option<Work>,
    pub stirred: Arc<Notify>,
    /// It is cancelled at the call's end.
    pub alive: CancellationToken,
}

/// What the response to a request will tell of.
enum About {
    /// The request has not been passed on.
    Undecided,
    Nothing,
    Tools(Box<Listing>),
    Call(u64),
    Task(Question),
}

struct Awaited {
    about: About,
    peer: Peer,
    _over: DropGuard,
}

/// A request that the server was told to drop.
struct Cancelled {
    call: Option<(Work, Dialect)>,
    /// Whether the proxy has answered the client.
    is_answered: bool,
}

pub struct Calls {
    billing: Billing,
    /// By their numbers, which rise.
    all: BTreeMap<u64, Call>,
    awaited: HashMap<Key, Awaited>,
    cancelled: LruCache<Key, Cancelled>,
    /// For each question that the server has put to a client, that client and where the answer belongs.
    elicited: LruCache<Key, (Peer, Context)>,
    /// The latest calls that were ended while they waited for input, and whose clients do not know that.
    barred: VecDeque<(Retry, Peer)>,
    numbers: std::ops::RangeFrom<u64>,
    /// How the ids of the proxy's own requests start. No client can know it.
    own_prefix: String,
    /// Where the open tasks are saved for the next proxy.
    folder: Option<Arc<Folder>>,
    to_server: UnboundedSender<(Peer, Own, Option<Ticket>)>,
}

fn content(name: &'static str, json: &RawValue) -> Option<(&'static str, String)> {
    Some((name, json.get().to_owned()))
}

fn outcome_of(result: &RawValue) -> Outcome {
    if is_error(result) { Outcome::Failed } else { Outcome::Ok }
}

impl Call {
    fn new(work: Work, traced: Option<Work>, peer: Peer, dialect: Dialect, retry: Retry, stage: Stage) -> Self {
        let ((stopped, is_called_off, stirred), alive) = (Default::default(), CancellationToken::new().drop_guard());
        Self { work, traced, peer, dialect, retry, stage, stopped, is_called_off, stirred, alive }
    }

    fn has_met_stop(&self) -> bool {
        self.stopped.is_some() || self.is_called_off
    }

    /// A server may break off a call before it acknowledges the cancellation.
    fn failure(&self) -> Outcome {
        if self.is_called_off { Outcome::Cancelled } else { Outcome::Failed }
    }

    fn needs_tending(&self) -> bool {
        self.stopped.is_some() || matches!(&self.stage, Stage::Task(task) if task.is_followed())
    }
}

impl Calls {
    pub fn new(billing: Billing, to_server: UnboundedSender<(Peer, Own, Option<Ticket>)>) -> Self {
        Self {
            billing,
            all: BTreeMap::new(),
            awaited: HashMap::new(),
            cancelled: LruCache::new(REMEMBERED),
            elicited: LruCache::new(REMEMBERED),
            barred: VecDeque::new(),
            numbers: 0..,
            own_prefix: format!("counterfoil-{:016x}-", rand::random::<u64>()),
            folder: None,
            to_server,
        }
    }

    fn number(&mut self) -> u64 {
        self.numbers.next().unwrap_or_default()
    }

    fn expect(&mut self, peer: &Peer, id: &Value, about: About) -> Ticket {
        let ticket = Ticket { id: id.clone(), key: peer.key(id), over: CancellationToken::new() };
        let awaited = Awaited { about, peer: peer.clone(), _over: ticket.over.clone().drop_guard() };
        self.awaited.insert(ticket.key.clone(), awaited);
        ticket
    }

    /// Takes note of a client's request. Two with one id would leave it open which of them a response is for.
    pub fn open(&mut self, peer: &Peer, id: &Value) -> Result<Ticket, Objection> {
        let key = peer.key(id);
        if self.awaited.contains_key(&key) || self.cancelled.contains(&key) {
            Err(Objection::IdInUse)
        } else if self.awaited.len() >= OPEN {
            Err(Objection::TooMany)
        } else {
            Ok(self.expect(peer, id, About::Undecided))
        }
    }

    /// Gives the request's client, unless it has been withdrawn.
    fn pass_as(&mut self, ticket: &Ticket, about: About) -> Option<Peer> {
        let awaited = self.awaited.get_mut(&ticket.key).filter(|_| !ticket.over.is_cancelled())?;
        awaited.about = about;
        Some(awaited.peer.clone())
    }

    /// The request goes to the server, and begins no call.
    pub fn pass(&mut self, ticket: &Ticket, listing: Option<Listing>) {
        self.pass_as(ticket, listing.map_or(About::Nothing, |listing| About::Tools(listing.into())));
    }

    /// The request goes to the server, unless it has been withdrawn.
    pub fn start(
        &mut self,
        ticket: &Ticket,
        work: Work,
        traced: Option<Work>,
        dialect: Dialect,
        retry: Retry,
    ) -> Option<Begun> {
        let number = self.number();
        let Some(peer) = self.pass_as(ticket, About::Call(number)) else {
            self.billing.end_call(&work, Outcome::Cancelled, Ran::Never, None);
            return None;
        };
        Some(self.add(number, Call::new(work, traced, peer, dialect, retry, Stage::Asked(ticket.clone()))))
    }

    fn add(&mut self, number: u64, call: Call) -> Begun {
        self.make_room();
        let (work, traced) = (call.work.clone(), call.traced.clone());
        let begun = Begun { number, work, traced, stirred: call.stirred.clone(), alive: call.alive.token().clone() };
        self.all.insert(number, call);
        begun
    }

    /// A client need never come back for a call that needs input, or for a task. So the oldest of those gives way to a new call.
    fn make_room(&mut self) {
        if self.all.len() < OPEN {
            return;
        }
        match self.all.iter().find(|(_, call)| !matches!(call.stage, Stage::Asked(_))) {
            Some((&number, Call { stage: Stage::NeedsInput, .. })) => {
                self.end(
                    number,
                    Outcome::Cancelled,
                    Some(("error", "The client did not come back with input.".into())),
                );
            }
            Some((&number, _)) => self.give_up_task(number, "too many calls are open"),
            None => (),
        }
    }

    /// No response to the request will come. If it is a call, that has failed.
    pub fn unanswered(&mut self, ticket: &Ticket, ran: Ran, why: &str) {
        if ticket.over.is_cancelled() {
            return;
        }
        match self.awaited.remove(&ticket.key).map(|awaited| awaited.about) {
            Some(About::Call(number)) => {
                let Some(call) = self.all.remove(&number) else { return };
                let ran = if call.retry.has_run() { Ran::Maybe } else { ran };
                self.billing.end_call(&call.work, call.failure(), ran, Some(("error", why.into())));
            }
            Some(About::Task(question)) => self.ask_later(question, why),
            _ => (),
        }
    }

    /// The client no longer wants a response to its request `id`.
    pub fn cancel(&mut self, peer: &Peer, id: &Value) {
        let key = peer.key(id);
        if self.awaited.get(&key).is_some_and(|awaited| peer.is(&awaited.peer)) {
            self.call_off(key, false);
        }
    }

    /// The same for a client that has closed the connection of its request.
    pub fn give_up(&mut self, ticket: &Ticket) {
        if !ticket.over.is_cancelled() {
            self.call_off(ticket.key.clone(), false);
        }
    }

    /// A client that gives up waiting for a task leaves that running. An error that follows is not the task's.
    fn call_off(&mut self, key: Key, is_answered: bool) {
        let call = match self.awaited.remove(&key).map(|awaited| awaited.about) {
            None | Some(About::Undecided) => return,
            Some(About::Call(number)) => {
                let call = self.all.get(&number).map(|call| (call.work.clone(), call.dialect.clone()));
                self.end(number, Outcome::Cancelled, None);
                call
            }
            Some(_) => None,
        };
        if !matches!(key.0, Channel::Single(_)) {
            self.cancelled.put(key, Cancelled { call, is_answered });
        }
    }

    /// The server has accepted a request in this session, so its credentials are the latest.
    pub fn renew(&mut self, peer: &Peer) {
        let own = self.all.values_mut().filter(|call| call.peer.channel == peer.channel);
        own.for_each(|call| call.renew(peer.clone(), self.folder.as_deref()));
    }

    /// The server's `response` to the request `key`.
    pub fn hear_response(&mut self, peer: &Peer, key: &Key, response: &Message<'_>) -> Delivery {
        // The server has not seen a request that is undecided.
        let is_passed = self.awaited.get(key).is_some_and(|awaited| !matches!(awaited.about, About::Undecided));
        let is_own = response.id.as_ref().and_then(Value::as_str).is_some_and(|id| id.starts_with(&self.own_prefix));
        match is_passed.then(|| self.awaited.remove(key)).flatten().map(|it| (it.about, it.peer)) {
            Some((About::Tools(listing), _)) => return Delivery::List(listing),
            Some((About::Call(number), _)) if self.all.get(&number).is_some_and(|call| call.is_called_off) => {
                match response.result.filter(|result| !is_error(result)) {
                    Some(result) => self.returned(number, result),
                    None => self.end(number, Outcome::Cancelled, None),
                }
                return Delivery::Withhold;
            }
            Some((About::Call(number), _)) => match response.result {
                Some(result) => self.returned(number, result),
                None => self.end(number, Outcome::Failed, response.error.and_then(|error| content("error", error))),
            },
            Some((About::Task(question), asker)) => self.hear_of_task(question, asker, response),
            Some(_) => (),
            None => match self.cancelled.pop(key) {
                Some(Cancelled { call, is_answered }) => {
                    call.zip(response.result)
                        .into_iter()
                        .for_each(|(call, result)| self.returned_late(peer, call, result));
                    return if is_answered { Delivery::Withhold } else { Delivery::Pass };
                }
                None if self.awaited.contains_key(key) => return Delivery::Withhold,
                None => (),
            },
        }
        if is_own { Delivery::Withhold } else { Delivery::Pass }
    }

    fn returned(&mut self, number: u64, result: &RawValue) {
        let mut report = Report::read(result);
        if report.result_type.as_deref() == Some("input_required") {
            self.needs_input(number, &report);
        } else if let Some((id, task)) = task_in(&mut report) {
            self.became_task(number, id, task);
        } else {
            self.end(number, outcome_of(result), content("result", result));
        }
    }

    /// A cancelled call gets no response, so one that does went on. That is reported from a source of its own, which
    /// makes it a further report of the same call.
    fn returned_late(&mut self, peer: &Peer, (work, dialect): (Work, Dialect), result: &RawValue) {
        let mut report = Report::read(result);
        if let Some((task, _)) = task_in(&mut report) {
            let own = dialect.task_request(self.own_id(), "tasks/cancel", &task);
            drop(self.to_server.send((peer.clone(), own, None)));
        } else if let (Some(Kind::ToolCall(call)), Outcome::Ok) = (&work.event().kind, outcome_of(result))
            && report.result_type.as_deref() != Some("input_required")
        {
            let end = ToolCall { tool: call.tool.clone(), outcome: Outcome::Ok.into(), ..ToolCall::default() };
            let mut event = work.report(Kind::ToolCall(end), content("result", result));
            event.source.push_str(", after the cancellation");
            self.billing.client.record(event);
        }
    }

    /// A stop has reached the call.
    pub fn stop(&mut self, number: u64) {
        let Some(call) = self.all.get_mut(&number) else { return };
        match &call.stage {
            // The id of its task is about to come, and only that cancels it.
            Stage::Asked(_) if call.dialect.wants_task => call.stopped = Some(Instant::now()),
            Stage::Task(_) => self.cancel_task(number),
            _ => self.interrupt(number, STOPPED),
        }
    }

    /// Whether something may become due for the call, with no further message.
    pub fn needs_tending(&self, number: u64) -> bool {
        self.all.get(&number).is_some_and(Call::needs_tending)
    }

    /// Does for a call what has become due.
    pub fn tend(&mut self, number: u64) {
        if self.all.get(&number).and_then(|call| call.stopped).is_some_and(|since| since.elapsed() >= PAUSE) {
            self.interrupt(number, STOPPED);
        }
        self.look_again(number);
    }

    /// Ends a call that is no task, and tells both sides. In a session it runs until the server has been [told](Self::told).
    fn interrupt(&mut self, number: u64, why: &str) {
        let Some(Call { stage, peer, dialect, retry, stopped, is_called_off, .. }) = self.all.get_mut(&number) else {
            return;
        };
        match stage {
            Stage::Asked(Ticket { id, key, .. }) => {
                drop(self.to_server.send((peer.clone(), cancellation(id, why, dialect.is_modern()), None)));
                if let (false, Some(awaited)) = (std::mem::replace(is_called_off, true), self.awaited.get(key)) {
                    drop(awaited.peer.answers.send(dialect.failure(id, why)));
                }
                *stopped = None;
                if peer.session().is_none() {
                    let key = key.clone();
                    self.call_off(key, true);
                }
            }
            Stage::NeedsInput => {
                self.barred.truncate(REMEMBERED.get() - 1);
                self.barred.push_front((retry.clone(), peer.clone()));
                self.end(number, Outcome::Cancelled, None);
            }
            Stage::Task(_) => (),
        }
    }

    fn called_off(&mut self, key: &Key) -> Option<&mut Call> {
        let About::Call(number) = self.awaited.get(key)?.about else { return None };
        self.all.get_mut(&number).filter(|call| call.is_called_off)
    }

    /// The server has taken the proxy's cancellation of the request `key`.
    pub fn told(&mut self, key: &Key) {
        if self.called_off(key).is_some() {
            self.call_off(key.clone(), true);
        }
    }

    /// Has that cancellation repeated, unless the server has taken it. The client may have new credentials by then.
    pub fn tell_again(&mut self, key: &Key) {
        if let Some(call) = self.called_off(key) {
            call.stopped = Some(Instant::now());
            call.stirred.notify_one();
        }
    }

    /// Does that for all calls, where the server outlives the proxy.
    pub fn interrupt_all(&mut self, why: &str) {
        Vec::from_iter(self.all.keys().copied()).into_iter().for_each(|number| self.interrupt(number, why));
    }

    /// Withdraws the requests that still wait for a decision.
    pub fn withdraw_all(&mut self) {
        self.awaited.retain(|_, awaited| !matches!(awaited.about, About::Undecided));
    }

    /// Whether an answer to the proxy itself is still to come.
    pub fn is_busy(&self) -> bool {
        self.all.values().any(|call| call.work.is_stopped() || call.needs_tending())
    }

    pub fn has_work_in(&self, goal: &str) -> bool {
        self.all.values().any(|call| call.work.event().goal == goal)
    }

    /// The server is done with the clients that are `gone`. Returns the tasks, which stay open in the record, since a task may
    /// outlive the session or the process that started it.
    pub fn abandon(&mut self, gone: impl Fn(&Peer) -> bool, outcome: Outcome, why: &str) -> Vec<Work> {
        self.awaited.retain(|_, awaited| !gone(&awaited.peer));
        let (tasks, plain): (Vec<_>, Vec<_>) = self
            .all
            .extract_if(.., |_, call| gone(&call.peer))
            .partition(|(_, call)| matches!(call.stage, Stage::Task(_)));
        for (_, call) in plain {
            // Its stream may outlive the session, and bring a result.
            if let Stage::Asked(ticket) = call.stage {
                let late = Cancelled { call: Some((call.work.clone(), call.dialect)), is_answered: call.is_called_off };
                self.cancelled.put(ticket.key, late);
            }
            self.billing.end_call(&call.work, outcome, Ran::Maybe, Some(("error", why.into())));
        }
        tasks.into_iter().map(|(_, call)| call.work).collect()
    }

    fn own_id(&mut self) -> Value {
        let number = self.number();
        format!("{}{number}", self.own_prefix).into()
    }

    fn end(&mut self, number: u64, outcome: Outcome, content: Option<(&'static str, String)>) {
        if let Some(call) = self.all.remove(&number) {
            self.billing.end_call(&call.work, outcome, Ran::Maybe, content);
            if matches!(call.stage, Stage::Task(_)) {
                self.forget(&call.work);
            }
        }
    }
}
