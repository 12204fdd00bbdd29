//! One message's way to the server, and the way back of all that the server says to it.

use std::{collections::hash_map::Entry, future::pending, mem::replace, pin::pin, sync::Arc, time::Duration};

use axum::{
    http::{HeaderMap, Method, StatusCode},
    response::IntoResponse,
};
use counterfoil_proto::event::Outcome;
use counterfoil_tlog::Hash;
use futures_util::{StreamExt, stream};
use prost::bytes::Bytes;
use serde_json::Value;
use sse_stream::Sse;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::{sleep, timeout},
};

use super::{
    Gateway,
    headers::{self, LAST_EVENT, SESSION},
    reply::Reply,
    server::{Part, Parts},
};
use crate::proxy::{
    billing::Ran,
    mcp::{
        broker::{Forward, lock},
        calls::{STOPPED, Ticket},
        message::{self, INTERNAL_ERROR, Message, Own, cancellation},
        peer::{Key, Peer},
    },
    upstream::Redirect,
    warn,
};

/// How long a stream is read after its request has ended, and how long the proxy waits for an answer to itself.
const LINGER: Duration = Duration::from_secs(30);
/// How long a client may take to resume a stream.
const RESUMPTION: Duration = Duration::from_secs(600);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The place in a stream where it broke off: its session or else its client's credentials, and the id of its last event.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Cursor(Result<String, Hash>, String);

/// The server's and the client's side of a stream that goes on.
pub type Resumed = (Parts, Reply);

/// What went to the server.
pub enum Sent {
    Request {
        ticket: Ticket,
        is_call: bool,
        is_modern: bool,
    },
    /// A client's notification or response.
    Notice(Bytes),
    /// A cancellation of the proxy's own, for this request or else for a task.
    Cancellation(Option<Key>),
    /// The end of a session.
    Farewell,
    Nothing,
}

pub struct Exchange {
    gateway: Arc<Gateway>,
    peer: Peer,
    sent: Sent,
    pub reply: Reply,
    /// The proxy's answer, if it calls the request off.
    answers: mpsc::UnboundedReceiver<Vec<u8>>,
    is_called_off: bool,
    has_response: bool,
    last_event: Option<String>,
    /// While the stream is broken, what its client resumes it by.
    interrupted: Option<(Cursor, oneshot::Receiver<Resumed>)>,
    _seat: Option<OwnedSemaphorePermit>,
}

/// Why the server's response did not come, and whether it may have worked all the same.
struct Setback(Ran, String);

impl From<anyhow::Error> for Setback {
    fn from(why: anyhow::Error) -> Self {
        let is_untouched = match why.downcast_ref() {
            // Only this redirect says that the request was acted on.
            Some(&Redirect(status)) => status != StatusCode::SEE_OTHER,
            None => why.downcast_ref().is_some_and(reqwest::Error::is_connect),
        };
        Self(if is_untouched { Ran::Never } else { Ran::Maybe }, format!("{why:#}"))
    }
}

impl Exchange {
    pub fn new(
        gateway: &Arc<Gateway>,
        peer: Peer,
        sent: Sent,
        reply: Reply,
        answers: mpsc::UnboundedReceiver<Vec<u8>>,
        _seat: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let (gateway, (is_called_off, has_response, last_event, interrupted)) = (gateway.clone(), Default::default());
        Self { gateway, peer, sent, reply, answers, is_called_off, has_response, last_event, interrupted, _seat }
    }

    /// Sends a message of the proxy's own. In the later revision a request is cancelled by closing its stream, and by nothing else.
    pub fn speak(gateway: &Arc<Gateway>, (peer, own, ticket): (Peer, Own, Option<Ticket>)) {
        if own.is_modern && own.id.is_none() {
            return;
        }
        let cancelled = own.cancels.as_ref().map(|id| peer.key(id));
        let sent = match ticket.clone() {
            Some(ticket) => Sent::Request { ticket, is_call: false, is_modern: own.is_modern },
            None => Sent::Cancellation(cancelled.clone()),
        };
        let peer = Peer { headers: headers::of_own(&own, &peer.headers).into(), ..peer };
        let exchange = Self::new(gateway, peer, sent, Reply::Over, mpsc::unbounded_channel().1, None);
        let broker = gateway.broker.clone();
        gateway.unfinished.spawn(async move {
            if let (Err(_), Some(ticket)) =
                (timeout(LINGER, exchange.run(Method::POST, Some(own.line.into()))).await, ticket)
            {
                broker.calls().unanswered(&ticket, Ran::Maybe, "The server does not answer.");
            }
            cancelled.inspect(|key| broker.calls().tell_again(key));
        });
    }

    fn ticket(&self) -> Option<&Ticket> {
        if let Sent::Request { ticket, .. } = &self.sent { Some(ticket) } else { None }
    }

    fn cursor(&self, event: &str) -> Cursor {
        Cursor(self.peer.session().map(str::to_owned).ok_or(self.peer.credentials), event.into())
    }

    pub async fn run(mut self, method: Method, message: Option<Bytes>) {
        if let Ok(answer) = self.answers.try_recv() {
            self.ticket().inspect(|ticket| self.gateway.broker.calls().give_up(ticket));
            return self.reply.answer(StatusCode::OK, answer);
        }
        let parts = self.gateway.server.send(method, (*self.peer.headers).clone(), message);
        let Err(Setback(ran, why)) = self.relay(parts).await else { return };
        let why = format!("Counterfoil got no answer from the server: {why}");
        let ticket = self.ticket().cloned();
        if !matches!(self.reply, Reply::Over) || matches!(self.sent, Sent::Cancellation(_)) {
            warn(&why);
        }
        ticket.iter().for_each(|ticket| self.gateway.broker.calls().unanswered(ticket, ran, &why));
        if ticket.is_some() && !self.has_response || matches!(self.reply, Reply::Unbegun(_)) {
            let id = ticket.map_or(Value::Null, |ticket| ticket.id);
            self.reply.answer(StatusCode::BAD_GATEWAY, message::error(&id, INTERNAL_ERROR, &why));
        }
    }

    async fn relay(&mut self, mut parts: Parts) -> Result<(), Setback> {
        let (over, ending) = (self.ticket().map(|ticket| ticket.over.clone()), self.gateway.ending.clone());
        let (is_cancellation, mut lingered) = (
            matches!(self.sent, Sent::Cancellation(_)),
            pin!(async {
                let Some(over) = over else { return pending().await };
                over.cancelled().await;
                sleep(LINGER).await;
            }),
        );
        loop {
            let (has_room, is_interrupted) = (self.reply.has_room(), self.interrupted.is_some());
            let resumed = async {
                let Some((_, resumed)) = &mut self.interrupted else { return pending().await };
                timeout(RESUMPTION, resumed).await.ok().and_then(Result::ok)
            };
            tokio::select! {
                biased;
                Some(answer) = self.answers.recv(), if !is_interrupted => {
                    self.reply.answer(StatusCode::OK, answer);
                    self.is_called_off = true;
                    // Outside a session, only the closed connection tells the server which request is meant.
                    if self.peer.session().is_none() {
                        return Ok(());
                    }
                }
                () = ending.cancelled(), if !is_cancellation => return Ok(()),
                () = &mut lingered => return Ok(()),
                has_left = self.reply.room(!has_room) => if has_left && !self.outlives_client() {
                    return Ok(());
                },
                resumed = resumed => {
                    (parts, self.reply) = resumed.ok_or(Setback(Ran::Maybe, "its stream was not resumed".into()))?;
                    self.interrupted = None;
                }
                part = parts.next(), if has_room && !is_interrupted => match part {
                    Some(Ok(Part::Whole(status, headers, body))) => return self.whole(status, headers, body),
                    Some(Ok(Part::Head(status, headers))) => if self.head(status, headers, &mut parts) {
                        return Ok(());
                    },
                    Some(Ok(Part::Event(event))) => self.event(event),
                    _ if self.ticket().is_some_and(|ticket| ticket.over.is_cancelled()) => return Ok(()),
                    _ if self.await_resumption() => parts = stream::empty().boxed(),
                    Some(Err(why)) => return Err(why.into()),
                    None if self.ticket().is_none() => return Ok(()),
                    None => return Err(Setback(Ran::Maybe, "its stream ended".into())),
                },
                () = sleep(KEEP_ALIVE), if !is_interrupted => self.reply.keep_alive(),
            }
        }
    }

    /// The client has left. In the later revision that cancels its request. In the earlier one a call goes on, and is recorded to its end.
    fn outlives_client(&mut self) -> bool {
        self.reply = Reply::Over;
        match &self.sent {
            Sent::Request { is_call: true, is_modern: false, .. } => return true,
            Sent::Request { ticket, .. } => self.gateway.broker.calls().give_up(ticket),
            _ => (),
        }
        false
    }

    /// The server has taken the message, so it takes the sender for the client of its session.
    fn accepted(&mut self, headers: &HeaderMap) {
        let broker = &self.gateway.broker;
        let accepted = Peer { is_accepted: true, ..self.peer.clone() };
        match (&self.sent, self.peer.session(), headers.get(SESSION).and_then(|id| id.to_str().ok())) {
            (_, None, Some(session)) => broker.session_began(&self.peer, session),
            (Sent::Farewell, Some(_), _) => {
                self.end_session(&accepted, Outcome::Cancelled, "The client ended its session.")
            }
            (Sent::Notice(body), Some(_), _) => {
                broker.calls().renew(&self.peer);
                drop(Message::read(body).map(|message| broker.hear_client(&accepted, &message)));
            }
            (Sent::Cancellation(Some(key)), Some(_), _) => broker.calls().told(key),
            (Sent::Request { .. }, Some(_), _) => broker.calls().renew(&self.peer),
            _ => (),
        }
    }

    fn end_session(&self, client: &Peer, outcome: Outcome, why: &str) {
        self.gateway.broker.abandon(|peer| client.is(peer), outcome, why);
    }

    /// Only the first response on a request's stream is that request's, since its id is then free for another.
    fn hear(&mut self, json: &[u8]) -> Forward {
        let Ok(message) = Message::read(json) else { return Forward::AsItIs };
        if message.method.is_none()
            && self.ticket().is_some()
            && (!message.is_response() || replace(&mut self.has_response, true))
        {
            return Forward::AsItIs;
        }
        self.gateway.broker.hear_server(&self.peer, json, &message, self.ticket())
    }

    fn whole(&mut self, status: StatusCode, headers: HeaderMap, mut body: Bytes) -> Result<(), Setback> {
        // A server with no route for GET or DELETE answers those with 404 too.
        let is_post = !matches!(self.sent, Sent::Nothing | Sent::Farewell);
        let is_lost = status == StatusCode::NOT_FOUND && is_post && self.peer.session().is_some();
        // These refuse the sender or its session, and say nothing of what it asked about.
        let is_turned_away = is_lost || [401, 403, 407, 429].contains(&status.as_u16());
        if status.is_success() {
            self.accepted(&headers);
        }
        if self.ticket().is_some()
            && !is_turned_away
            && let Forward::Changed(json) = self.hear(&body)
        {
            body = json.into();
        }
        if let Some(ticket) = self.ticket() {
            let ran = if status.is_client_error() { Ran::Never } else { Ran::Maybe };
            self.gateway.broker.calls().unanswered(ticket, ran, &format!("The server answers {status}."));
        }
        if is_lost {
            self.end_session(&self.peer, Outcome::Failed, "The server has ended the session.");
        }
        // A stop may have come while the server's answer was read.
        match self.answers.try_recv() {
            Ok(answer) => self.reply.answer(StatusCode::OK, answer),
            Err(_) => self.reply.whole((status, headers, body).into_response()),
        }
        if matches!(self.sent, Sent::Cancellation(_)) && !status.is_success() {
            return Err(Setback(Ran::Maybe, format!("it answers a cancellation with {status}")));
        }
        Ok(())
    }

    /// Returns whether the stream has been handed to the exchange that it resumes.
    fn head(&mut self, status: StatusCode, headers: HeaderMap, parts: &mut Parts) -> bool {
        self.accepted(&headers);
        self.reply.begin_stream(status, headers);
        // The first cancellation had a connection of its own, and may have arrived before the request.
        if let Some(ticket) = self.ticket().filter(|_| self.is_called_off) {
            Self::speak(&self.gateway, (self.peer.clone(), cancellation(&ticket.id, STOPPED, false), None));
        }
        let last = self
            .peer
            .headers
            .get(LAST_EVENT)
            .and_then(|id| id.to_str().ok())
            .filter(|_| matches!(self.sent, Sent::Nothing));
        let Some(earlier) = last.and_then(|last| lock(&self.gateway.interrupted).remove(&self.cursor(last))) else {
            return false;
        };
        let stream = (replace(parts, stream::empty().boxed()), replace(&mut self.reply, Reply::Over));
        earlier.send(stream).map_err(|stream| (*parts, self.reply) = stream).is_ok()
    }

    fn event(&mut self, mut event: Sse) {
        if event.id.is_some() {
            self.last_event.clone_from(&event.id);
        }
        let is_message = event.event.as_deref().is_none_or(|kind| ["", "message"].contains(&kind));
        match event.data.as_deref().filter(|_| is_message).map(|data| self.hear(data.as_bytes())) {
            Some(Forward::Nothing) => return,
            Some(Forward::Changed(json)) => event.data = String::from_utf8(json).ok(),
            Some(Forward::AsItIs) | None => (),
        }
        self.reply.event(event);
    }

    /// In the earlier revision a server may close a stream whose events have ids, and give the rest to a client that asks for it.
    fn await_resumption(&mut self) -> bool {
        let (Sent::Request { is_modern: false, .. }, Some(last)) = (&self.sent, &self.last_event) else { return false };
        let (cursor, (resume, resumed)) = (self.cursor(last), oneshot::channel());
        match lock(&self.gateway.interrupted).entry(cursor.clone()) {
            Entry::Vacant(entry) => entry.insert(resume),
            Entry::Occupied(_) => return false,
        };
        (self.interrupted, self.reply) = (Some((cursor, resumed)), Reply::Over);
        true
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some((cursor, _)) = &self.interrupted {
            lock(&self.gateway.interrupted).remove(cursor);
        }
    }
}
