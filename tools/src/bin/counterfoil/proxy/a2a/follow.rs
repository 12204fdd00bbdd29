//! Following a task to its end whether or not its client does, and cancelling it at a stop.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::anyhow;
use counterfoil::Work;
use counterfoil_proto::event::State;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{
    remote::{Caller, Remote},
    saved::Saved,
    task::Task,
};
use crate::proxy::{pauses, saved::Folder, warn};

const TASK_NOT_FOUND: i64 = -32001;
/// The longest pause between two looks at a task that nobody streams.
const PAUSE: Duration = Duration::from_secs(5);
/// The same after a stop.
const PAUSE_WHILE_STOPPING: Duration = Duration::from_secs(1);
/// The same while it waits for its client, who will bring the next news, or while the agent does not find it.
const PAUSE_WHILE_WAITING: Duration = Duration::from_secs(60);

pub struct Followed {
    task: watch::Sender<Task>,
    /// The client's latest request, whose credentials the proxy's own requests need too.
    caller: watch::Sender<Caller>,
    /// The `tenant` of the client's first request.
    tenant: Value,
    was_asked: bool,
    folder: Option<Arc<Folder>>,
    /// What its file holds.
    saved: Mutex<Option<Saved>>,
}

impl Followed {
    /// The task is in `folder` from now until it is over, and its result has been fetched.
    pub fn new(task: Task, caller: Caller, tenant: Value, was_asked: bool, folder: Option<Arc<Folder>>) -> Self {
        let (task, caller) = (watch::Sender::new(task), watch::Sender::new(caller));
        let followed = Self { task, caller, tenant, was_asked, folder, saved: Mutex::default() };
        followed.save();
        followed
    }

    pub fn task(&self) -> watch::Ref<'_, Task> {
        self.task.borrow()
    }

    /// Changes the task. The change is on disk before any client can learn of it.
    pub fn tell(&self, news: impl FnOnce(&mut Task)) {
        self.task.send_modify(news);
        self.save();
    }

    pub fn caller(&self) -> Caller {
        self.caller.borrow().clone()
    }

    /// Deletes its file.
    pub fn forget(&self) {
        self.folder.iter().for_each(|folder| folder.remove(self.task().work.event()));
    }

    fn save(&self) {
        let (Some(folder), task) = (&self.folder, self.task()) else { return };
        // The client may fetch a result after a restart, which is when it counts as returned.
        if task.is_over() && (task.state != State::Completed || task.id.is_none()) {
            return self.forget();
        }
        let caller = if task.is_over() { Caller::default() } else { self.caller() };
        let now = Saved {
            event: task.work.event().clone(),
            was_asked: self.was_asked,
            id: task.id.clone(),
            sent: task.sent.clone(),
            is_confirmed: task.is_confirmed,
            state: task.state,
            last_message: task.last_message.clone(),
            missing_since: task.missing_since,
            tenant: self.tenant.clone(),
            headers: (&caller.headers).into(),
            query: caller.query,
        };
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        if saved.as_ref() != Some(&now) {
            folder.save(task.work.event(), saved.insert(now));
        }
    }

    /// The parameters of a request about the task.
    pub fn params(&self, history: &Value) -> Value {
        self.request(json!({"id": self.task.borrow().id, "historyLength": history}))
    }

    /// The parameters of any request for the task's client: `params` with its tenant, and without the members that are null.
    pub fn request(&self, mut params: Value) -> Value {
        params["tenant"] = self.tenant.clone();
        params.as_object_mut().into_iter().for_each(|params| params.retain(|_, value| !value.is_null()));
        params
    }

    /// Keeps the credentials of a new message, or those that the agent has just accepted for the task. Only a message brings news.
    pub fn renew(&self, caller: &Caller, is_message: bool) {
        // The task cannot end, and have its caller cleared, while it is borrowed.
        let task = self.task();
        if !task.is_over() {
            self.caller.send_if_modified(|kept| {
                kept.clone_from(caller);
                is_message
            });
        }
        drop(task);
        self.save();
    }

    async fn ask(&self, remote: &Remote, method: &str, history: &Value) -> anyhow::Result<Value> {
        remote.call(&self.caller(), method, self.params(history)).await
    }

    pub async fn until(&self, holds: fn(&Task) -> bool) {
        drop(self.task.subscribe().wait_for(holds).await);
    }

    /// The task must have its id, or be over. It returns when the task is over, and a cancellation that was under way has its answer.
    pub async fn follow(&self, remote: &Remote) {
        let work = self.task.borrow().work.clone();
        let over = || self.until(Task::is_over);
        // An agent may honour the cancellation and never answer it, or tell of the end before it answers.
        let cancelled = async {
            tokio::select! { biased; () = over() => (), () = work.stopped() => self.cancel(remote).await }
        };
        let polled = async {
            tokio::select! { biased; () = over() => (), () = self.poll(remote, &work) => () }
        };
        tokio::join!(cancelled, polled);
        self.caller.send_replace(Caller::default());
    }

    async fn cancel(&self, remote: &Remote) {
        let (mut pause, mut has_failed) = (pauses(PAUSE), false);
        let answer = loop {
            let answer = self.ask(remote, "CancelTask", &Value::Null).await;
            match answer.and_then(|answer| missing(&answer).map_or(Ok(answer), |error| Err(anyhow!(error)))) {
                Ok(answer) => break answer,
                Err(_) if self.task.borrow().is_over() => return,
                Err(why) if !std::mem::replace(&mut has_failed, true) => {
                    let why = format!("CancelTask did not get through, and is sent again: {why:#}");
                    warn(&why);
                    self.task.borrow().work.update(State::Unspecified, [("cancel_answer", why)]);
                }
                Err(_) => (),
            }
            sleep(pause()).await;
        };
        let said = answer.get("error").unwrap_or(&answer["result"]["status"]).to_string();
        self.tell(|task| task.hear_own(&answer["result"], vec![("cancel_answer", said)]));
    }

    /// The pauses grow, and start short again at a stop and at each message of the client's.
    async fn poll(&self, remote: &Remote, work: &Work) {
        let (mut messages, mut pause, mut is_stopped) = (self.caller.subscribe(), pauses(PAUSE_WHILE_WAITING), false);
        loop {
            let is_missing = self.task().missing_since.is_some();
            let longest = match self.task.borrow().state {
                _ if is_missing => PAUSE_WHILE_WAITING,
                _ if is_stopped => PAUSE_WHILE_STOPPING,
                State::Waiting => PAUSE_WHILE_WAITING,
                _ => PAUSE,
            };
            let is_due = tokio::select! {
                () = sleep(pause().min(longest)) => true,
                _ = messages.changed() => false,
                () = work.stopped(), if !is_stopped => {
                    is_stopped = true;
                    false
                }
            };
            if !is_due {
                pause = pauses(PAUSE_WHILE_WAITING);
            }
            if !is_due || !is_stopped && self.task.borrow().streams > 0 {
                continue;
            }
            // An answer that a message has overtaken is out of date.
            let answer = self.ask(remote, "GetTask", &json!(0)).await;
            let (Ok(answer), Ok(false)) = (answer, messages.has_changed()) else { continue };
            self.tell(|task| match missing(&answer) {
                Some(error) => task.miss(error),
                None => task.hear_own(&answer["result"], Vec::new()),
            });
        }
    }
}

/// The error in `answer`, if it says that there is no such task.
fn missing(answer: &Value) -> Option<String> {
    answer.get("error").filter(|error| error["code"] == TASK_NOT_FOUND).map(Value::to_string)
}
