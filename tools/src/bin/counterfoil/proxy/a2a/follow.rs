//! Following a task to its end whether or not its client does, and cancelling it at a stop.

use std::time::Duration;

use axum::http::HeaderMap;
use counterfoil_proto::event::State;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::{remote::Remote, task::Task};
use crate::proxy::{pauses, warn};

const TASK_NOT_FOUND: i64 = -32001;
/// The longest pause between two looks at a task that nobody streams.
const PAUSE: Duration = Duration::from_secs(5);
/// The same while it waits for its client, who will bring the next news.
const PAUSE_WHILE_WAITING: Duration = Duration::from_secs(60);

pub struct Followed {
    pub task: watch::Sender<Task>,
    /// The headers of the client's latest request, whose credentials the proxy's own requests need too.
    pub headers: watch::Sender<HeaderMap>,
    /// The `tenant` of the client's first request.
    pub tenant: Value,
}

impl Followed {
    pub async fn ask(&self, remote: &Remote, method: &str, history: &Value) -> anyhow::Result<Value> {
        let mut params = json!({"id": self.task.borrow().id, "tenant": self.tenant, "historyLength": history});
        params.as_object_mut().into_iter().for_each(|params| params.retain(|_, value| !value.is_null()));
        let headers = self.headers.borrow().clone();
        remote.call(&headers, method, params).await
    }

    /// Returns when the task is over.
    pub async fn follow(&self, remote: &Remote) {
        let (work, mut task) = (self.task.borrow().work.clone(), self.task.subscribe());
        drop(task.wait_for(|task| task.id.is_some() || task.is_over()).await);
        let stop = async {
            work.stopped().await;
            // An agent may honour the cancellation and never answer it.
            tokio::join!(self.cancel(remote), self.poll(remote, true));
        };
        let followed = async { tokio::join!(self.poll(remote, false), stop) };
        let over = async { drop(task.wait_for(Task::is_over).await) };
        tokio::select! { biased; () = over => (), _ = followed => () }
    }

    async fn cancel(&self, remote: &Remote) {
        let (mut pause, mut has_failed) = (pauses(PAUSE), false);
        let answer = loop {
            match self.ask(remote, "CancelTask", &Value::Null).await {
                Ok(answer) => break answer,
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
        self.task.send_modify(|task| task.hear_with(&answer["result"], vec![("cancel_answer", said)]));
    }

    async fn poll(&self, remote: &Remote, is_stopped: bool) {
        let mut pause = pauses(if is_stopped { Duration::from_secs(1) } else { PAUSE });
        loop {
            let is_waiting = !is_stopped && self.task.borrow().state == State::Waiting;
            sleep(if is_waiting { PAUSE_WHILE_WAITING } else { pause() }).await;
            if !is_stopped && self.task.borrow().streams > 0 {
                continue;
            }
            let Ok(answer) = self.ask(remote, "GetTask", &json!(0)).await else { continue };
            self.task.send_modify(|task| match &answer["error"] {
                // An agent says the same to a caller whose credentials have run out, so this is no end.
                error if error["code"] == TASK_NOT_FOUND => {
                    task.work.update(State::Unspecified, [("error", error.to_string())]);
                    task.is_lost = true;
                }
                _ => task.hear(&answer["result"]),
            });
        }
    }
}
