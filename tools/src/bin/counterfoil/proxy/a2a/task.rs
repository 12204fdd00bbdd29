//! One remote task as a handover: each change of its state is recorded once, whichever way the news comes.

use counterfoil::Work;
use counterfoil_proto::event::State;
use serde_json::{Value, json};

/// Artifacts are gathered into the result. When they pass this size, they are recorded early.
const GATHERED_BYTES: usize = 4 << 20;

pub struct Task {
    pub work: Work,
    /// The remote's id for it, which only its first answer gives.
    pub id: Option<String>,
    /// Whether the agent has spoken of it. Until then, an id is only what the client's message named.
    is_confirmed: bool,
    pub state: State,
    /// The id of the message in the last status that was recorded.
    last_message: Value,
    artifacts: Vec<Value>,
    artifact_bytes: usize,
    /// How many of the client's requests will bring its news by themselves.
    pub streams: usize,
    /// Whether there is no more to learn of it, though it has not ended.
    pub is_lost: bool,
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
    pub fn new(work: Work, id: Option<String>) -> Self {
        let (is_confirmed, last_message, artifacts, artifact_bytes, streams, is_lost) = Default::default();
        let state = State::Admitted;
        Self { work, id, is_confirmed, state, last_message, artifacts, artifact_bytes, streams, is_lost }
    }

    pub fn is_over(&self) -> bool {
        self.is_lost || !matches!(self.state, State::Admitted | State::Working | State::Waiting)
    }

    /// Takes the result of any request that gives a task, a message or an update.
    pub fn hear(&mut self, result: &Value) {
        self.hear_with(result, Vec::new());
    }

    /// The same, and records `content` even if nothing has changed.
    pub fn hear_with(&mut self, result: &Value, mut content: Vec<(&'static str, String)>) {
        let news = ["task", "statusUpdate", "artifactUpdate"].iter().find_map(|key| result.get(key)).unwrap_or(result);
        let id = news["id"].as_str().or(news["taskId"].as_str());
        let is_its_own = id.is_none() || self.id.is_none() || id == self.id.as_deref();
        let mut next = State::Unspecified;
        if is_its_own && !self.is_over() {
            if let (false, Some(id)) = (self.is_confirmed, id) {
                (self.id, self.is_confirmed) = (Some(id.to_owned()), true);
                content.push(("task_id", id.to_owned()));
            }
            next = self.advance(news, &mut content);
        }
        if next != State::Unspecified || !content.is_empty() {
            self.work.update(next, content);
        }
    }

    /// Returns the new state, if there is one.
    fn advance(&mut self, news: &Value, content: &mut Vec<(&'static str, String)>) -> State {
        if let Some(message) = news.get("message") {
            // An agent may answer with a message, and start no task.
            let is_answer = self.id.is_none();
            content.push((if is_answer { "result" } else { "message" }, message.to_string()));
            return self.enter(if is_answer { State::Completed } else { State::Unspecified });
        }
        if let Some(artifact) = news.get("artifact") {
            self.gather(artifact, news["append"] == true);
        } else if let Some(artifacts) = news["artifacts"].as_array() {
            (self.artifacts, self.artifact_bytes) = (artifacts.clone(), 0);
        }
        let (next, message) = (self.enter(state(&news["status"])), &news["status"]["message"]);
        if !message.is_null() && (next != State::Unspecified || message["messageId"] != self.last_message) {
            self.last_message = message["messageId"].clone();
            let name = if matches!(next, State::Failed | State::Rejected) { "error" } else { "message" };
            content.push((name, message.to_string()));
        }
        if !self.artifacts.is_empty() && (self.is_over() || self.artifact_bytes > GATHERED_BYTES) {
            let name = if self.is_over() { "result" } else { "artifacts" };
            content.push((name, json!(std::mem::take(&mut self.artifacts)).to_string()));
            self.artifact_bytes = 0;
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

    fn gather(&mut self, artifact: &Value, is_continued: bool) {
        self.artifact_bytes += artifact.to_string().len();
        let earlier = self.artifacts.iter_mut().rfind(|earlier| earlier["artifactId"] == artifact["artifactId"]);
        match (earlier, artifact["parts"].as_array()) {
            (Some(earlier), Some(parts)) if is_continued => {
                earlier
                    .get_mut("parts")
                    .and_then(Value::as_array_mut)
                    .into_iter()
                    .for_each(|all| all.extend(parts.clone()));
            }
            (Some(earlier), _) => earlier.clone_from(artifact),
            (None, _) => self.artifacts.push(artifact.clone()),
        }
    }

    /// The client has been given the latest news. If that is the result, its parent has now taken it up.
    pub fn passed_on(&mut self) {
        if self.state == State::Completed {
            self.state = State::Returned;
            self.work.update(State::Returned, None);
        }
    }

    /// A message was not taken. Before there is a task, that ends the handover in `state`, if it is certain that none
    /// was started.
    pub fn fail(&mut self, state: Option<State>, why: String) {
        let state = state.filter(|_| !self.is_confirmed && !self.is_over());
        // A later message that names the same id is a new handover.
        self.id.take_if(|_| state.is_some());
        self.is_lost |= self.id.is_none();
        let next = self.enter(state.unwrap_or_default());
        self.work.update(next, [("error", why)]);
    }
}
