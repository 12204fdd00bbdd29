//! Passing one request to the remote agent and its answer back, and telling the task what is in it.

use std::{
    io,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{
    Json,
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use prost::bytes::Bytes;
use serde_json::{Value, json};
use sse_stream::SseByteStream;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    follow::Followed,
    remote::{Caller, Challenge, Remote},
    task::{Setback, Task, Told, is_at_rest},
};
use crate::proxy::{
    MESSAGE_BYTES, TREE, pauses,
    upstream::{Redirect, body, end_to_end},
    warn,
};

const INTERNAL_ERROR: i32 = -32603;
/// So many looks in a row may fail before a waiting client is told.
const FAILED_LOOKS: usize = 5;

pub fn error(id: &Value, code: i32, message: &str) -> Response {
    Json(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})).into_response()
}

pub struct Relay {
    pub remote: Arc<Remote>,
    /// The task that the request is about, if that is one of the proxy's.
    pub followed: Option<Arc<Followed>>,
    pub id: Value,
    /// Whether it sends a message.
    pub is_message: bool,
    /// If the client waits for the task's end and the agent was not asked to, the `historyLength` that it wants.
    pub waits: Option<Value>,
    /// For a further message, whose credentials the task had before. It goes back to those if the message is refused.
    pub earlier: Option<Caller>,
    pub told: Mutex<Told>,
}

impl Relay {
    /// The work goes on if the client leaves, since the task does too.
    pub async fn pass(self, caller: Caller, request: Bytes) -> Response {
        let ((reply, replied), id) = (oneshot::channel(), self.id.clone());
        self.tell(|task| task.streams += usize::from(self.is_message));
        tokio::spawn(async move {
            let mut reply = Some(reply);
            if let Err(why) = self.exchange(caller, request, &mut reply).await {
                let setback = match why.downcast_ref() {
                    // Only this redirect says that the request was acted on.
                    Some(&Redirect(status)) => (status != StatusCode::SEE_OTHER).then_some(Setback::Refused),
                    None => why.downcast_ref().is_some_and(reqwest::Error::is_connect).then_some(Setback::Unreached),
                };
                let challenge = Challenge::response(&why);
                let why = format!("Counterfoil got no answer from the agent: {why:#}");
                warn(&why);
                self.fail(setback, why.clone());
                reply.map(|reply| reply.send(challenge.unwrap_or_else(|| error(&self.id, INTERNAL_ERROR, &why))));
            }
            self.tell(|task| task.streams -= usize::from(self.is_message));
        });
        replied.await.unwrap_or_else(|_| error(&id, INTERNAL_ERROR, "Counterfoil is stopping."))
    }

    fn tell(&self, news: impl FnOnce(&mut Task)) {
        if let Some(followed) = &self.followed {
            followed.tell(news);
        }
    }

    fn tell_with(&self, news: impl FnOnce(&mut Task, &mut Told)) {
        self.tell(|task| news(task, &mut self.told.lock().unwrap_or_else(PoisonError::into_inner)));
    }

    fn passed_on(&self) {
        self.tell_with(|task, told| task.passed_on(told));
    }

    fn fail(&self, setback: Option<Setback>, why: String) {
        if let (Some(followed), Some(earlier), Some(_)) = (&self.followed, &self.earlier, setback) {
            followed.renew(earlier, false);
        }
        if self.is_message {
            self.tell(|task| task.fail(setback, why));
        }
    }

    /// The first response to a request comes with what was `sent` beside its body.
    fn hear(&self, response: &Value, sent: Option<&Caller>) {
        match response.get("error").filter(|error| !error.is_null()) {
            Some(error) if error["code"] == INTERNAL_ERROR => {
                self.fail(Some(Setback::InternalError), error.to_string())
            }
            Some(error) => self.fail(Some(Setback::Refused), error.to_string()),
            None => {
                self.tell_with(|task, told| task.hear(&response["result"], told, self.is_message));
                if let (Some(followed), Some(sent), false) = (&self.followed, sent, self.is_message) {
                    followed.renew(sent, false);
                }
            }
        }
    }

    async fn exchange(
        &self,
        sent: Caller,
        request: Bytes,
        reply: &mut Option<oneshot::Sender<Response>>,
    ) -> Result<()> {
        let response = self.remote.post(sent.clone(), request).await?;
        let (status, headers) = (response.status(), end_to_end(response.headers().clone()));
        if headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            let (chunks, stream) = mpsc::channel(16);
            let stream = Body::from_stream(ReceiverStream::new(stream));
            reply.take().map(|reply| reply.send((status, headers, stream).into_response()));
            self.stream(response, &sent, chunks).await?;
        } else {
            let mut bytes = body(response, MESSAGE_BYTES).await?;
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            if answer.get("result").or(answer.get("error")).is_some() {
                self.hear(&answer, Some(&sent));
            } else {
                self.fail(status.is_client_error().then_some(Setback::Refused), format!("The agent answers {status}."));
            }
            let has_client = |reply: &Option<oneshot::Sender<_>>| reply.as_ref().is_some_and(|it| !it.is_closed());
            if let (Some(history), Some(task)) = (&self.waits, answer["result"].get("task"))
                && !is_at_rest(task)
                && let Some(answer) = self.await_rest(&sent, history, || has_client(reply)).await?
            {
                bytes = answer.to_string().into();
            }
            if has_client(reply) {
                self.passed_on();
            }
            reply.take().map(|reply| reply.send((status, headers, bytes).into_response()));
        }
        self.tell(|task| {
            if task.id.is_none() && !task.is_over() && !task.is_sought {
                task.fail(None, "The agent's answer names no task.".into());
            }
        });
        Ok(())
    }

    /// The answer that the agent would have given to a client that waits, unless that client leaves.
    async fn await_rest(
        &self,
        caller: &Caller,
        history: &Value,
        has_client: impl Fn() -> bool,
    ) -> Result<Option<Value>> {
        let Some(followed) = &self.followed else { return Ok(None) };
        let (mut pause, mut failures) = (pauses(Duration::from_secs(1)), 0);
        while has_client() {
            tokio::time::sleep(pause()).await;
            let answer = match self.remote.call(caller, "GetTask", followed.params(history)).await {
                Ok(answer) => answer,
                Err(why) if failures == FAILED_LOOKS || why.is::<Challenge>() => return Err(why),
                Err(_) => {
                    failures += 1;
                    continue;
                }
            };
            if let Some(error) = answer.get("error") {
                return Ok(Some(json!({"jsonrpc": "2.0", "id": self.id, "error": error})));
            }
            failures = 0;
            self.hear(&answer, None);
            if is_at_rest(&answer["result"]) {
                return Ok(Some(json!({"jsonrpc": "2.0", "id": self.id, "result": {"task": answer["result"]}})));
            }
        }
        Ok(None)
    }

    /// The client gets each chunk as it came, once the task has heard what is in it. If it leaves, only a stream that
    /// the task depends on is read on.
    async fn stream(
        &self,
        response: reqwest::Response,
        sent: &Caller,
        client: mpsc::Sender<io::Result<Bytes>>,
    ) -> Result<()> {
        let (client, unparsed) = (&client, &AtomicUsize::new(0));
        let is_needed = || self.is_message && self.followed.as_ref().is_some_and(|it| !it.task().is_over());
        // The parser asks for a chunk only when it has given all the events of the one before.
        let chunks = stream::try_unfold((response, None), |(mut response, heard)| async move {
            match (heard, client.reserve().await) {
                (Some(chunk), Ok(room)) => {
                    self.passed_on();
                    room.send(Ok(chunk));
                }
                (_, Err(_)) if !is_needed() => return Ok(None),
                _ => (),
            }
            let chunk = response.chunk().await.map_err(|why| io::Error::other(why.without_url()))?;
            if unparsed.fetch_add(chunk.as_ref().map_or(0, Bytes::len), Relaxed) > MESSAGE_BYTES {
                return Err(io::Error::other(format!("an event is past the limit of {MESSAGE_BYTES} bytes")));
            }
            Ok(chunk.map(|chunk| (chunk.clone(), (response, Some(chunk)))))
        });
        let (mut events, mut sent) = (SseByteStream::new(chunks.boxed()), Some(sent));
        while let Some(event) = events.next().await {
            let event = event.map_err(anyhow::Error::from).and_then(|event| {
                let size = TREE.check(event.data.as_deref().unwrap_or_default());
                size.map(|()| event).map_err(|why| anyhow::anyhow!("an event is too large: {why}"))
            });
            if let Err(why) = &event {
                drop(client.send(Err(io::Error::other(why.to_string()))).await);
            }
            unparsed.store(0, Relaxed);
            if let Some(response) = event?.data.and_then(|data| serde_json::from_str(&data).ok()) {
                self.hear(&response, sent.take());
            }
        }
        Ok(())
    }
}
