//! Calls that have become tasks. They run until a response or a notification shows their end.

use std::time::{Duration, Instant};

use counterfoil_proto::event::Outcome;
use counterfoil_tlog::Hash;
use serde_json::value::RawValue;

use super::{About, Call, Calls, Stage, Ticket, content, outcome_of};
use crate::proxy::{
    mcp::{
        message::{Fault, INVALID_PARAMS, Message, Report, Target},
        peer::Peer,
    },
    warn,
};

const GET: &str = "tasks/get";
const CANCEL: &str = "tasks/cancel";
const RESULT: &str = "tasks/result";
const UPDATE: &str = "tasks/update";

pub(super) struct Task {
    pub(super) id: String,
    /// Whether the server is known to have had it. If not, "not found" does not show that it has ended.
    is_known: bool,
    is_cancelled: bool,
    /// Whether it is known to have completed, and only its result is missing.
    is_fetching: bool,
    /// A request that the proxy still has to get through to the server.
    due: Option<&'static str>,
    /// How many requests of the proxy's own have no response yet.
    asking: usize,
    /// The server wants this much time between looks.
    interval: Duration,
    looked: Instant,
    /// Of the input that it last asked for. Each look repeats that.
    question: Option<Hash>,
    has_warned: bool,
}

/// A request about the task of a call.
pub(super) struct Question {
    call: u64,
    method: &'static str,
    is_own: bool,
    /// Whether the proxy asks again if no response comes.
    is_repeated: bool,
    /// The answers in a `tasks/update`.
    input: Option<String>,
}

impl Task {
    pub(super) fn new(id: String, is_known: bool) -> Self {
        let (is_cancelled, is_fetching, due, asking, interval, question, has_warned) = Default::default();
        let looked = Instant::now();
        Self { id, is_known, is_cancelled, is_fetching, due, asking, interval, looked, question, has_warned }
    }

    /// Whether the proxy asks about it by itself.
    pub(super) fn is_followed(&self) -> bool {
        self.is_cancelled || self.is_fetching || self.due.is_some()
    }
}

/// The task that a call has turned into, with its id.
pub(super) fn task_in<'a>(result: &mut Report<'a>) -> Option<(String, Report<'a>)> {
    let is_flat = result.result_type.as_deref() == Some("task");
    let task = if is_flat { std::mem::take(result) } else { *result.task.take()? };
    Some((task.task_id.clone()?, task))
}

impl Calls {
    /// The task of a call, for a change that its follower must see.
    fn task(&mut self, number: u64) -> Option<&mut Task> {
        let Call { stage: Stage::Task(task), stirred, .. } = self.all.get_mut(&number)? else { return None };
        stirred.notify_one();
        Some(task)
    }

    /// A task is known only in its own session. Credentials may have been renewed since it began, so they only break a tie.
    pub(super) fn call_of_task(&self, peer: &Peer, id: &str) -> Option<u64> {
        let has_id = |call: &Call| matches!(&call.stage, Stage::Task(task) if task.id == id);
        let calls = self.all.iter().filter(|(_, call)| has_id(call) && call.peer.session() == peer.session());
        calls.max_by_key(|(_, call)| peer.is(&call.peer)).map(|(number, _)| *number)
    }

    pub(super) fn became_task(&mut self, number: u64, id: String, report: Report<'_>) {
        let Some(call) = self.all.get_mut(&number) else { return };
        call.stage = Stage::Task(Task::new(id, true));
        call.save(self.folder.as_deref());
        let is_stopped = call.has_met_stop();
        self.task_stands(number, report);
        if is_stopped {
            self.cancel_task(number);
        }
    }

    /// A client's `request` goes to the server. It begins no call, and may be about the task of one.
    pub fn pass_about_task(&mut self, peer: &Peer, ticket: &Ticket, request: &Message<'_>) {
        let method = [GET, CANCEL, RESULT, UPDATE].into_iter().find(|method| request.method.as_deref() == Some(method));
        let Target { task_id, input_responses, .. } = method.and_then(|_| request.params().ok()).unwrap_or_default();
        let Some((method, call)) = method.zip(task_id.and_then(|id| self.call_of_task(peer, &id))) else {
            return self.pass(ticket, None);
        };
        let is_owner = self.all.get(&call).is_some_and(|call| peer.is(&call.peer));
        self.task(call).into_iter().for_each(|task| task.is_cancelled |= is_owner && method == CANCEL);
        let input = input_responses.filter(|_| method == UPDATE).map(|input| input.get().to_owned());
        self.pass_as(ticket, About::Task(Question { call, method, is_own: false, is_repeated: false, input }));
    }

    pub fn hear_task_notification(&mut self, peer: &Peer, report: Report<'_>) {
        if let Some(call) = report.task_id.as_ref().and_then(|id| self.call_of_task(peer, id)) {
            self.task_stands(call, report);
        }
    }

    /// A server refuses a task to anyone but its owner. So a result counts whoever got it, and an error only if the owner did.
    pub(super) fn hear_of_task(&mut self, question: Question, asker: Peer, response: &Message<'_>) {
        let Question { call: number, method, is_own, is_repeated, input } = question;
        let Some(Call { stage: Stage::Task(task), peer, dialect, stirred, .. }) = self.all.get_mut(&number) else {
            return;
        };
        stirred.notify_one();
        task.asking -= usize::from(is_own);
        let is_last = is_own && task.is_fetching && method == dialect.result_method();
        let error = || response.error.and_then(|error| content("error", error));
        match response.result {
            Some(result) if method == RESULT => self.end(number, outcome_of(result), content("result", result)),
            Some(result) => {
                task.is_cancelled |= method == CANCEL;
                if let (false, Some(call)) = (is_own, self.all.get_mut(&number)) {
                    call.renew(asker, self.folder.as_deref());
                }
                input.inspect(|input| self.answered_in(number, input));
                self.task_stands(number, Report::read(result));
            }
            None if !is_own && !asker.is(peer) => (),
            None => {
                let is_gone = method == GET && task.is_gone(response.error, is_own);
                let outcome = match (task.is_fetching && is_gone, task.is_cancelled) {
                    (true, _) => Outcome::Ok,
                    (_, true) => Outcome::Cancelled,
                    _ => Outcome::Failed,
                };
                // While nobody asked, it may have succeeded and expired.
                let was_unwatched = is_own && !is_repeated && outcome == Outcome::Failed;
                match (is_gone || method == RESULT, task.is_known) {
                    (true, true) if was_unwatched => {
                        self.give_up_task(number, "the server has dropped a task whose end nobody saw")
                    }
                    (true, true) => self.end(number, outcome, error()),
                    (true, false) => self.give_up_task(number, "the server does not know the tasks of its earlier run"),
                    (false, _) => (),
                }
            }
        }
        // The task has completed, whether or not the server still had its result.
        if is_last {
            self.end(number, Outcome::Ok, error());
        }
    }

    fn task_stands(&mut self, number: u64, report: Report<'_>) {
        let Some(Call { stage: Stage::Task(task), dialect, .. }) = self.all.get_mut(&number) else { return };
        let Some(status) = report.status.as_deref() else { return };
        task.is_known = true;
        let interval = report.poll_interval_ms.and_then(|ms| Duration::try_from_secs_f64(ms / 1000.0).ok());
        (task.interval, task.looked) = (interval.unwrap_or(task.interval), Instant::now());
        let error = report.error.map(|error| error.get().to_owned()).or(report.status_message).map(|it| ("error", it));
        match (status, report.result, report.input_requests) {
            ("completed", Some(result), _) => self.end(number, outcome_of(result), content("result", result)),
            ("completed", None, _) if !std::mem::replace(&mut task.is_fetching, true) => {
                let method = dialect.result_method();
                self.ask_about(number, method);
            }
            ("failed", ..) => self.end(number, Outcome::Failed, error),
            ("cancelled", ..) => self.end(number, Outcome::Cancelled, error),
            ("input_required", _, Some(question)) => {
                let digest = Hash::of(&[question.get().as_bytes()]);
                if task.question.replace(digest) != Some(digest) {
                    self.asked_in(number, question);
                }
            }
            _ => (),
        }
    }

    pub(super) fn cancel_task(&mut self, number: u64) {
        self.task(number).into_iter().for_each(|task| task.is_cancelled = true);
        self.ask_about(number, CANCEL);
    }

    /// A server only acknowledges a task's cancellation, and the client need not look again. So the proxy does.
    pub(super) fn look_again(&mut self, number: u64) {
        let Some(task) = self.task(number).filter(|task| task.asking == 0) else { return };
        // A cancellation is no look, and does not wait for one.
        if task.is_followed() && (task.due == Some(CANCEL) || task.looked.elapsed() >= task.interval) {
            let method = task.due.take().unwrap_or(GET);
            self.ask_about(number, method);
        }
    }

    /// Asks once how a task stands. Its client may never do so, and the task and its file would then stay open for ever.
    pub fn check_on(&mut self, number: u64) {
        if self.task(number).is_some_and(|task| task.asking == 0 && task.looked.elapsed() >= task.interval) {
            self.ask(number, GET, false);
        }
    }

    /// The `question` got no response.
    pub(super) fn ask_later(&mut self, question: Question, why: &str) {
        let Some(task) = self.task(question.call).filter(|_| question.is_own) else { return };
        (task.asking, task.looked) = (task.asking - 1, Instant::now());
        if !question.is_repeated {
            return;
        }
        task.due = task.due.filter(|due| *due == CANCEL).or(Some(question.method));
        if !std::mem::replace(&mut task.has_warned, true) {
            warn(format_args!("{} for the task {:.64} will be sent again. {why}", question.method, task.id));
        }
    }

    fn ask_about(&mut self, call: u64, method: &'static str) {
        self.ask(call, method, true);
    }

    fn ask(&mut self, call: u64, method: &'static str, is_repeated: bool) {
        let id = self.own_id();
        let Some(Call { stage: Stage::Task(task), peer, dialect, .. }) = self.all.get_mut(&call) else { return };
        task.asking += 1;
        let (peer, own) = (peer.clone(), dialect.task_request(id.clone(), method, &task.id));
        let ticket =
            self.expect(&peer, &id, About::Task(Question { call, method, is_own: true, is_repeated, input: None }));
        drop(self.to_server.send((peer, own, Some(ticket))));
    }
}

impl Task {
    /// Whether this `error` from `tasks/get` means that the server has the task no longer. A malformed request gets the same code,
    /// and must not take a task out of a stop's reach. So where a client's error does not say which it is, the proxy asks too.
    fn is_gone(&mut self, error: Option<&RawValue>, is_own: bool) -> bool {
        let Fault { code, message } =
            error.and_then(|error| serde_json::from_str(error.get()).ok()).unwrap_or_default();
        self.looked = Instant::now();
        if code != INVALID_PARAMS {
            return false;
        }
        self.due.get_or_insert(GET);
        is_own || ["expired", "not found"].iter().any(|words| message.to_lowercase().contains(words))
    }
}
