//! One remote task as a handover: each change of its state is recorded once, whichever way the news comes.

use counterfoil::Work;
use counterfoil_proto::{Timestamp, event::State, time};
use serde_json::Value;

use super::{artifacts::Artifacts, saved::Saved, search::Sent};
use crate::proxy::billing::{Billing, Ran};

/// A task that the agent has not found for so many seconds is given up.
const MISSING_SECONDS: i64 = 24 * 3600;

pub struct Task {
    pub work: Work,
    billing: Billing,
    /// The remote's id for it, which only its first answer gives.
    pub id: Option<String>,
    /// The message by which it can be found, if that answer is lost.
    pub sent: Option<Sent>,
    /// Whether that answer is lost, and the agent's list of tasks must give the id.
    pub is_sought: bool,
    /// Whether the agent has spoken of it. Until then, an id is only what the client's message named.
    pub is_confirmed: bool,
    pub state: State,
    /// The id of the message in the last status that was recorded.
    pub last_message: Value,
    artifacts: Artifacts,
    /// How many of the client's requests will bring its news by themselves.
    pub streams: usize,
    /// Since when the agent has said that it knows of no such task.
    pub missing_since: Option<Timestamp>,
    /// Whether there is no more to learn of it, though it has not ended.
    is_lost: bool,
}

/// What the answers to one request have said of a task.
#[derive(Default)]
pub struct Told {
    /// A message's pieces of artifacts go straight to the task. Any other request gathers them here, since it may be sent the
    /// same pieces as a message or another subscriber.
    artifacts: Artifacts,
    has_result: bool,
}

/// Why a message started no task.
#[derive(Clone, Copy)]
pub enum Setback {
    /// The agent would not take it.
    Refused,
    /// There was no connection to the agent.
    Unreached,
    /// The agent broke down over it.
    InternalError,
}

fn state(status: &Value) -> State {
    let state = &status["state"];
    match (state.as_str().unwrap_or_default().trim_start_matches("TASK_STATE_"), state.as_u64()) {
        ("SUBMITTED", _) | (_, Some(1)) => State::Admitted,
        ("WORKING", _) | (_, Some(2)) => State::Working,
        ("COMPLETED", _) | (_, Some(3)) => State::Completed,
        ("FAILED", _) | (_, Some(4)) => State::Failed,
        ("CANCELED", _) | (_, Some(5)) => State::Cancelled,
        ("INPUT_REQUIRED" | "AUTH_REQUIRED", _) | (_, Some(6 | 8)) => State::Waiting,
        ("REJECTED", _) | (_, Some(7)) => State::Rejected,
        _ => State::Unspecified,
    }
}

/// Whether a client that waits for `task` is now owed it.
pub fn is_at_rest(task: &Value) -> bool {
    !matches!(state(&task["status"]), State::Unspecified | State::Admitted | State::Working)
}

impl Task {
    pub fn new(work: Work, billing: Billing, id: Option<String>, sent: Option<Sent>) -> Self {
        let (is_sought, is_confirmed, last_message, artifacts, streams, missing_since, is_lost) = Default::default();
        let state = State::Admitted;
        Self {
            work,
            billing,
            id,
            sent,
            is_sought,
            is_confirmed,
            state,
            last_message,
            artifacts,
            streams,
            missing_since,
            is_lost,
        }
    }

    /// The task as an earlier proxy left it.
    pub fn restore(work: Work, billing: Billing, saved: &Saved) -> Self {
        let Saved { id, sent, is_confirmed, state, last_message, missing_since, .. } = saved.clone();
        let mut task = Self { is_confirmed, state, last_message, missing_since, ..Self::new(work, billing, id, sent) };
        if task.id.is_none() {
            task.fail(None, "The proxy ended before the agent had named a task.".into());
        }
        task
    }

    pub fn is_over(&self) -> bool {
        self.is_lost || !matches!(self.state, State::Admitted | State::Working | State::Waiting)
    }

    /// Takes the result of any request of the client's that gives a task, a message or an update.
    pub fn hear(&mut self, result: &Value, told: &mut Told, is_message: bool) {
        self.hear_with(result, told, is_message, Vec::new());
    }

    /// The same for a request of the proxy's own. It records `content` even if nothing has changed.
    pub fn hear_own(&mut self, result: &Value, content: Vec<(&'static str, String)>) {
        self.missing_since.take_if(|_| result.is_object());
        self.hear_with(result, &mut Told::default(), false, content);
    }

    fn hear_with(
        &mut self,
        result: &Value,
        told: &mut Told,
        is_message: bool,
        mut content: Vec<(&'static str, String)>,
    ) {
        let news = ["task", "statusUpdate", "artifactUpdate"].iter().find_map(|key| result.get(key)).unwrap_or(result);
        let id = news["id"].as_str().or(news["taskId"].as_str());
        let is_its_own = id.is_none() || self.id.is_none() || id == self.id.as_deref();
        let is_result =
            state(&news["status"]) == State::Completed || self.id.is_none() && news.get("message").is_some();
        told.has_result |= is_its_own && is_result;
        let mut next = State::Unspecified;
        if is_its_own && !self.is_over() {
            if let (false, Some(id)) = (self.is_confirmed, id) {
                (self.id, self.is_confirmed) = (Some(id.to_owned()), true);
                content.push(("task_id", id.to_owned()));
            }
            next = self.advance(news, told, is_message, &mut content);
        }
        if next != State::Unspecified || !content.is_empty() {
            self.record(next, Ran::Maybe, content);
        }
    }

    /// Records a new state, or with `Unspecified` only `content`.
    fn record(&self, state: State, ran: Ran, content: Vec<(&'static str, String)>) {
        match state {
            State::Rejected => self.billing.end_task(&self.work, state, Ran::Never, content),
            State::Completed | State::Failed | State::Cancelled => {
                self.billing.end_task(&self.work, state, ran, content)
            }
            _ => self.work.update(state, content),
        }
    }

    /// Returns the new state, if there is one.
    fn advance(
        &mut self,
        news: &Value,
        told: &mut Told,
        is_message: bool,
        content: &mut Vec<(&'static str, String)>,
    ) -> State {
        if let Some(message) = news.get("message") {
            // An agent may answer with a message, and start no task.
            let is_answer = self.id.is_none();
            content.push((if is_answer { "result" } else { "message" }, message.to_string()));
            return self.enter(if is_answer { State::Completed } else { State::Unspecified });
        }
        let (next, message) = (self.enter(state(&news["status"])), &news["status"]["message"]);
        if !message.is_null() && (next != State::Unspecified || message["messageId"] != self.last_message) {
            self.last_message = message["messageId"].clone();
            let name = if matches!(next, State::Failed | State::Rejected) { "error" } else { "message" };
            content.push((name, message.to_string()));
        }
        let artifacts = if is_message { &mut self.artifacts } else { &mut told.artifacts };
        artifacts.hear(news);
        if artifacts.is_full() {
            content.push(("artifacts", artifacts.take()));
        }
        if news.get("status").is_some() && !told.artifacts.is_empty() && (self.streams == 0 || self.is_over()) {
            self.artifacts.clone_from(&told.artifacts);
        }
        if self.is_over() && !self.artifacts.is_empty() {
            content.push(("result", self.artifacts.take()));
        }
        next
    }

    fn enter(&mut self, state: State) -> State {
        if matches!(state, State::Unspecified | State::Admitted) || state == self.state {
            return State::Unspecified;
        }
        self.state = state;
        state
    }

    /// The client has been given all that was `told`. If the result is among it, its parent has now taken it up.
    pub fn passed_on(&mut self, told: &Told) {
        if self.state == State::Completed && told.has_result {
            self.state = State::Returned;
            self.work.update(State::Returned, None);
        }
    }

    /// The agent knows of no such task. It says the same to a caller whose credentials have run out, so a task that it
    /// has spoken of is given up only after a day.
    pub fn miss(&mut self, why: String) {
        let now = time::now();
        match self.missing_since {
            None => {
                (self.missing_since, self.sent) = (Some(now), None);
                self.id.take_if(|_| !self.is_confirmed);
                self.fail(None, why);
            }
            Some(since) if now.seconds - since.seconds > MISSING_SECONDS => {
                self.is_lost = true;
                self.fail(
                    None,
                    "The agent has not found the task for a day, so the proxy follows it no longer.".into(),
                );
            }
            Some(_) => (),
        }
    }

    /// The agent's list of tasks has given its `id`.
    pub fn found(&mut self, id: String) {
        self.is_sought = false;
        self.hear_own(&serde_json::json!({"id": id}), Vec::new());
    }

    /// The agent's list of tasks will not give its id. It stays open in the record.
    pub fn give_up_search(&mut self, why: String) {
        self.sent = None;
        self.fail(None, why);
    }

    /// A message was not taken. Before there is a task, that ends the handover, if a `setback` makes it certain that none
    /// was started.
    pub fn fail(&mut self, setback: Option<Setback>, why: String) {
        let (state, ran) = match setback.filter(|_| !self.is_confirmed && !self.is_over()) {
            Some(Setback::Refused) => (State::Rejected, Ran::Never),
            Some(Setback::Unreached) => (State::Failed, Ran::Never),
            Some(Setback::InternalError) => (State::Failed, Ran::Maybe),
            None => (State::Unspecified, Ran::Maybe),
        };
        // A later message that names the same id is a new handover.
        self.id.take_if(|_| state != State::Unspecified);
        self.is_sought = self.id.is_none() && self.sent.is_some() && state == State::Unspecified && !self.is_over();
        self.is_lost |= self.id.is_none() && !self.is_sought;
        let next = self.enter(state);
        self.record(next, ran, vec![("error", why)]);
    }
}
