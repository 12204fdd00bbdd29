//! The tool calls that the server has been given, and what each message means for them. There is no I/O here: what the
//! proxy itself has to say is left in [`Calls::outbox`].

use std::{collections::HashMap, num::NonZeroUsize};

use counterfoil::Work;
use counterfoil_proto::event::{Outcome, ToolCall, event::Kind};
use lru::LruCache;
use serde_json::{Value, value::RawValue};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::message::{Dialect, Message, Report, Target, cancellation, is_error};
use crate::proxy::billing::{Billing, Ran};

const STOPPED: &str = "Counterfoil cancelled this call, because a person stopped the work.";
/// So many cancelled calls are remembered, in case the server answers them after all.
const CANCELLED_KEPT: NonZeroUsize = NonZeroUsize::new(1024).expect("not zero");

pub enum Outgoing {
    ToServer(Vec<u8>),
    ToClient(Vec<u8>),
}

/// What a retry must repeat to continue a call that needed input.
#[derive(Clone, PartialEq, Eq)]
pub struct Retry {
    pub tool: String,
    pub arguments: Value,
    pub state: Option<String>,
}

enum Stage {
    /// The request with this id has no response yet.
    Asked(Value),
    NeedsInput,
    Task {
        id: String,
        is_cancelled: bool,
        is_fetching: bool,
    },
}

struct Call {
    work: Work,
    dialect: Dialect,
    retry: Retry,
    stage: Stage,
    /// Whether a stop came while the id of its task was not yet known.
    is_stopped: bool,
    _alive: DropGuard,
}

/// A request whose response tells of a call.
struct Awaited {
    call: u64,
    method: String,
    /// Whether the client is waiting for the response.
    is_clients: bool,
}

pub struct Calls {
    billing: Billing,
    all: HashMap<u64, Call>,
    /// By the request's id in JSON.
    awaited: HashMap<String, Awaited>,
    by_task: HashMap<String, u64>,
    /// By the request's id, with whether the proxy has answered the client.
    cancelled: LruCache<String, (Work, Dialect, bool)>,
    numbers: std::ops::RangeFrom<u64>,
    pub outbox: Vec<Outgoing>,
}

fn content(name: &'static str, json: &RawValue) -> Option<(&'static str, String)> {
    Some((name, json.get().to_owned()))
}

fn outcome_of(result: &RawValue) -> Outcome {
    if is_error(result) { Outcome::Failed } else { Outcome::Ok }
}

impl Calls {
    pub fn new(billing: Billing) -> Self {
        let (all, awaited, by_task, outbox) = Default::default();
        Self { billing, all, awaited, by_task, cancelled: LruCache::new(CANCELLED_KEPT), numbers: 0.., outbox }
    }

    fn number(&mut self) -> u64 {
        self.numbers.next().unwrap_or_default()
    }

    /// The request `id` goes to the server. Returns its call's number, and a token that is cancelled at its end.
    pub fn start(&mut self, id: Value, work: Work, dialect: Dialect, retry: Retry) -> (u64, CancellationToken) {
        let (call, over) = (self.number(), CancellationToken::new());
        self.awaited.insert(id.to_string(), Awaited { call, method: "tools/call".into(), is_clients: true });
        let _alive = over.clone().drop_guard();
        self.all.insert(call, Call { work, dialect, retry, stage: Stage::Asked(id), is_stopped: false, _alive });
        (call, over)
    }

    /// Whether the request `id` continues a call that needed input, in `goal` or, if that `may_differ`, in another. It then
    /// needs no decision of its own.
    pub fn resume(&mut self, id: &Value, retry: &Retry, goal: &str, may_differ: bool) -> bool {
        let is_in_goal = |call: &Call| call.work.event().goal == goal;
        let is_continued = |call: &Call| {
            matches!(call.stage, Stage::NeedsInput) && call.retry == *retry && (may_differ || is_in_goal(call))
        };
        let continued = self.all.iter_mut().filter(|(_, call)| is_continued(call));
        let Some((number, call)) = continued.max_by_key(|(_, call)| is_in_goal(call)) else { return false };
        call.stage = Stage::Asked(id.clone());
        self.awaited.insert(id.to_string(), Awaited { call: *number, method: "tools/call".into(), is_clients: true });
        true
    }

    /// Any other message of the client's.
    pub fn hear_client(&mut self, message: &Message<'_>) {
        let (method, target) = (message.method.as_deref().unwrap_or(""), || message.params().unwrap_or_default());
        match (method, &message.id) {
            ("notifications/cancelled", None) => {
                let Target { request_id, .. } = target();
                match self.awaited.get(&request_id.to_string()) {
                    Some(&Awaited { call, ref method, .. }) if method == "tools/call" => {
                        self.call_off(call, &request_id, false);
                    }
                    // The client gives up waiting, and the task goes on. An error that follows is not the task's.
                    Some(Awaited { is_clients: true, .. }) => drop(self.awaited.remove(&request_id.to_string())),
                    _ => (),
                }
            }
            ("tasks/get" | "tasks/result" | "tasks/cancel", Some(id)) => {
                let Some(&call) = target().task_id.and_then(|task| self.by_task.get(&task)) else { return };
                self.awaited.insert(id.to_string(), Awaited { call, method: method.into(), is_clients: true });
                if let Some(Call { stage: Stage::Task { is_cancelled, .. }, .. }) = self.all.get_mut(&call) {
                    *is_cancelled |= method == "tasks/cancel";
                }
            }
            _ => (),
        }
    }

    /// Returns whether the message is for the client.
    pub fn hear_server(&mut self, message: &Message<'_>) -> bool {
        match (message.method.as_deref(), &message.id) {
            (Some("notifications/tasks" | "notifications/tasks/status"), None) => {
                let report: Report<'_> = message.params().unwrap_or_default();
                if let Some(&call) = report.task_id.as_ref().and_then(|task| self.by_task.get(task)) {
                    self.task_stands(call, report);
                }
                true
            }
            (None, Some(id)) => match self.awaited.remove(&id.to_string()) {
                Some(Awaited { call, method, is_clients }) => {
                    let is_last = !is_clients && self.all.get(&call).is_some_and(|it| it.is_fetched_by(&method));
                    self.answered(call, &method, message);
                    // The task has completed, whether or not the server still had its result.
                    if is_last {
                        self.end(call, Outcome::Ok, message.error.and_then(|error| content("error", error)));
                    }
                    is_clients
                }
                None => self.answered_late(id, message),
            },
            _ => true,
        }
    }

    fn answered(&mut self, call: u64, method: &str, response: &Message<'_>) {
        match (method, response.result, response.error) {
            ("tools/call", Some(result), _) => self.returned(call, result),
            ("tasks/result", Some(result), _) => self.end(call, outcome_of(result), content("result", result)),
            ("tools/call" | "tasks/result", None, error) => {
                let is_called_off = self.all.get(&call).is_some_and(Call::is_called_off);
                let outcome = if is_called_off { Outcome::Cancelled } else { Outcome::Failed };
                self.end(call, outcome, error.and_then(|error| content("error", error)));
            }
            (_, Some(result), _) => self.task_stands(call, Report::read(result)),
            _ => (),
        }
    }

    fn returned(&mut self, number: u64, result: &RawValue) {
        let Some(call) = self.all.get_mut(&number) else { return };
        let mut report = Report::read(result);
        if report.result_type.as_deref() == Some("input_required") {
            (call.stage, call.retry.state) = (Stage::NeedsInput, report.request_state);
            return;
        }
        let Some((id, task)) = task_in(&mut report) else {
            return self.end(number, outcome_of(result), content("result", result));
        };
        call.stage = Stage::Task { id: id.clone(), is_cancelled: false, is_fetching: false };
        let is_stopped = call.is_stopped;
        self.by_task.insert(id, number);
        self.task_stands(number, task);
        if is_stopped {
            self.stop(number);
        }
    }

    fn task_stands(&mut self, number: u64, task: Report<'_>) {
        let Some(Call { stage: Stage::Task { is_fetching, .. }, dialect, .. }) = self.all.get_mut(&number) else {
            return;
        };
        let error = task.error.map(|error| error.get().to_owned()).or(task.status_message).map(|text| ("error", text));
        match (task.status.as_deref(), task.result) {
            (Some("completed"), Some(result)) => self.end(number, outcome_of(result), content("result", result)),
            (Some("completed"), None) if !std::mem::replace(is_fetching, true) => {
                let method = dialect.result_method();
                self.ask_about(number, method);
            }
            (Some("failed"), _) => self.end(number, Outcome::Failed, error),
            (Some("cancelled"), _) => self.end(number, Outcome::Cancelled, error),
            _ => (),
        }
    }

    /// A cancelled call gets no response, so one that does went on. That is reported from a source of its own, which
    /// makes it a further report of the same call.
    fn answered_late(&mut self, id: &Value, response: &Message<'_>) -> bool {
        let Some((work, dialect, is_answered)) = self.cancelled.pop(&id.to_string()) else { return true };
        let Some(result) = response.result else { return !is_answered };
        if let Some((task, _)) = task_in(&mut Report::read(result)) {
            let id = self.own_id();
            self.cancelled.put(id.to_string(), (work.clone(), dialect.clone(), true));
            self.outbox.push(Outgoing::ToServer(dialect.task_request(&id, "tasks/cancel", &task)));
        } else if let (Some(Kind::ToolCall(call)), Outcome::Ok, false) =
            (&work.event().kind, outcome_of(result), id.as_str().is_some_and(is_own))
        {
            let end = ToolCall { tool: call.tool.clone(), outcome: Outcome::Ok.into(), ..ToolCall::default() };
            let mut event = work.report(Kind::ToolCall(end), content("result", result));
            event.source.push_str(", after the cancellation");
            self.billing.client.record(event);
        }
        !is_answered
    }

    /// A stop has reached the call.
    pub fn stop(&mut self, number: u64) {
        let Some(call) = self.all.get_mut(&number) else { return };
        match &mut call.stage {
            // The id of its task is about to come, and only that cancels it.
            Stage::Asked(_) if call.dialect.wants_task => call.is_stopped = true,
            Stage::Asked(id) => {
                let id = id.clone();
                self.outbox.push(Outgoing::ToServer(cancellation(&id, STOPPED)));
                self.outbox.push(Outgoing::ToClient(call.dialect.failure(&id, STOPPED)));
                self.call_off(number, &id, true);
            }
            Stage::NeedsInput => self.end(number, Outcome::Cancelled, None),
            Stage::Task { is_cancelled, .. } => {
                *is_cancelled = true;
                self.ask_about(number, "tasks/cancel");
            }
        }
    }

    /// A server only acknowledges a task's cancellation, and the client need not look again. So the proxy does.
    pub fn look_again(&mut self, number: u64) {
        let is_waiting = || self.awaited.values().any(|awaited| awaited.call == number && !awaited.is_clients);
        if self.all.get(&number).is_some_and(Call::is_called_off) && !is_waiting() {
            self.ask_about(number, "tasks/get");
        }
    }

    /// Whether an answer to the proxy itself is still to come.
    pub fn is_busy(&self) -> bool {
        self.all.values().any(|call| {
            call.work.is_stopped()
                || call.is_called_off()
                || matches!(call.stage, Stage::Task { is_fetching: true, .. })
        })
    }

    /// The server has gone. Returns how many tasks stay open: a task may outlive the process that started it.
    pub fn abandon(&mut self, outcome: Outcome) -> usize {
        let plain = self.all.iter().filter(|(_, call)| !matches!(call.stage, Stage::Task { .. }));
        for number in plain.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.end(number, outcome, Some(("error", "The server ended before it answered.".into())));
        }
        self.all.len()
    }

    fn own_id(&mut self) -> Value {
        format!("{OWN}{}", self.number()).into()
    }

    fn ask_about(&mut self, call: u64, method: &str) {
        let id = self.own_id();
        let Some(Call { stage: Stage::Task { id: task, .. }, dialect, .. }) = self.all.get(&call) else { return };
        self.outbox.push(Outgoing::ToServer(dialect.task_request(&id, method, task)));
        self.awaited.insert(id.to_string(), Awaited { call, method: method.into(), is_clients: false });
    }

    fn call_off(&mut self, number: u64, id: &Value, is_answered: bool) {
        self.awaited.remove(&id.to_string());
        if let Some(call) = self.all.get(&number) {
            self.cancelled.put(id.to_string(), (call.work.clone(), call.dialect.clone(), is_answered));
        }
        self.end(number, Outcome::Cancelled, None);
    }

    fn end(&mut self, number: u64, outcome: Outcome, content: Option<(&'static str, String)>) {
        let Some(call) = self.all.remove(&number) else { return };
        if let Stage::Task { id, .. } = &call.stage {
            self.by_task.remove(id);
        }
        self.billing.end_call(&call.work, outcome, Ran::Maybe, content);
    }
}

/// How the ids of the proxy's own requests start.
const OWN: &str = "counterfoil-";

fn is_own(id: &str) -> bool {
    id.starts_with(OWN)
}

impl Call {
    fn is_called_off(&self) -> bool {
        matches!(self.stage, Stage::Task { is_cancelled: true, .. })
    }

    fn is_fetched_by(&self, method: &str) -> bool {
        matches!(self.stage, Stage::Task { is_fetching: true, .. }) && method == self.dialect.result_method()
    }
}

/// The task that a call has turned into, with its id.
fn task_in<'a>(result: &mut Report<'a>) -> Option<(String, Report<'a>)> {
    let is_flat = result.result_type.as_deref() == Some("task");
    let task = if is_flat { std::mem::take(result) } else { *result.task.take()? };
    Some((task.task_id.clone()?, task))
}
