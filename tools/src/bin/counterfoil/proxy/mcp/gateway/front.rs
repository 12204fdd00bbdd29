//! What a client meets: the checks on an HTTP request, up to the decision whether it reaches the server.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, request::Parts},
    response::Response,
};
use futures_util::StreamExt;
use prost::bytes::Bytes;
use serde_json::Value;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot},
    time::timeout,
};

use super::{
    Gateway,
    exchange::{Exchange, Sent},
    headers::{self, METHOD, SESSION},
    reply::{Reply, json},
};
use crate::proxy::{
    MESSAGE_BYTES,
    mcp::{
        broker::{self, Decision, Refusal},
        message::{self, INTERNAL_ERROR, INVALID_REQUEST, Message},
        peer::{Channel, Peer},
    },
    upstream::end_to_end,
};

const HEADER_MISMATCH: i32 = -32020;
/// Headers are kept for as long as their call is open.
const HEADER_BYTES: usize = 32 << 10;
/// How long a client may take to send a message.
const UPLOAD: Duration = Duration::from_secs(60);

/// Why a request is turned away before its message is read.
struct Rejection(StatusCode, String);

/// A message with the room that it takes.
struct Upload {
    bytes: Vec<u8>,
    room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Upload {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn busy() -> Rejection {
    Rejection(StatusCode::SERVICE_UNAVAILABLE, "the gateway takes no more for now".into())
}

pub async fn serve(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    gateway.take(head, body).await.unwrap_or_else(|Rejection(status, why)| {
        json(status, message::error(&Value::Null, INVALID_REQUEST, &format!("Counterfoil refuses the request: {why}.")))
    })
}

impl Gateway {
    fn screen(&self, Parts { method, uri, headers, .. }: &Parts) -> Result<(), Rejection> {
        let size: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let (status, why) = if let Some(why) = self.visitors.objection(headers) {
            (StatusCode::FORBIDDEN, why)
        } else if !["", "/mcp", self.server.url.path().trim_end_matches('/')]
            .contains(&uri.path().trim_end_matches('/'))
        {
            (StatusCode::NOT_FOUND, "the gateway serves only MCP, at /mcp")
        } else if ![Method::POST, Method::GET, Method::DELETE, Method::OPTIONS].contains(method) {
            (StatusCode::METHOD_NOT_ALLOWED, "MCP has no such HTTP method")
        } else if size > HEADER_BYTES {
            (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "its headers are past the limit of 32 KiB")
        } else if headers
            .get_all(SESSION)
            .iter()
            .enumerate()
            .any(|(at, id)| at > 0 || id.is_empty() || id.to_str().is_err())
        {
            (StatusCode::BAD_REQUEST, "Mcp-Session-Id must be one text in ASCII")
        } else if method != Method::POST && headers.contains_key(METHOD) {
            (StatusCode::BAD_REQUEST, "only a POST may have Mcp-Method")
        } else if method == Method::POST && !headers::is_plain_json(headers) {
            (StatusCode::UNSUPPORTED_MEDIA_TYPE, "a message must be application/json in UTF-8, and not compressed")
        } else {
            return Ok(());
        };
        Err(Rejection(status, why.into()))
    }

    async fn read(&self, body: Body) -> Result<Bytes, Rejection> {
        let too_large =
            || Rejection(StatusCode::PAYLOAD_TOO_LARGE, format!("it is past the limit of {MESSAGE_BYTES} bytes"));
        let take = |bytes: usize| self.room.clone().try_acquire_many_owned(bytes as u32).map_err(|_| busy());
        if body.size_hint().lower() > MESSAGE_BYTES as u64 {
            return Err(too_large());
        }
        let (mut upload, mut chunks) = (Upload { bytes: Vec::new(), room: take(0)? }, body.into_data_stream());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Rejection(StatusCode::BAD_REQUEST, "its body broke off".into()))?;
            if upload.bytes.len() + chunk.len() > MESSAGE_BYTES {
                return Err(too_large());
            }
            upload.room.merge(take(chunk.len())?);
            upload.bytes.extend_from_slice(&chunk);
        }
        Ok(Bytes::from_owner(upload))
    }

    /// The later revision has no sessions, and its servers ignore the header.
    pub(super) fn peer(&self, headers: HeaderMap, is_modern: bool, answers: mpsc::UnboundedSender<Vec<u8>>) -> Peer {
        let session = headers.get(SESSION).and_then(|id| id.to_str().ok()).filter(|_| !is_modern);
        let channel = session
            .map_or_else(|| Channel::Single(self.numbers.fetch_add(1, Relaxed)), |id| Channel::Session(id.into()));
        let headers = end_to_end(headers);
        Peer {
            channel,
            credentials: headers::credentials(&headers),
            is_accepted: false,
            headers: headers.into(),
            answers,
        }
    }

    async fn take(self: Arc<Self>, head: Parts, body: Body) -> Result<Response, Rejection> {
        self.screen(&head)?;
        let seat = self.seats.clone().try_acquire_owned().map_err(|_| busy())?;
        let ((answers, answered), (reply, replied)) = (mpsc::unbounded_channel(), oneshot::channel());
        let exchange = |peer, sent| Exchange::new(&self, peer, sent, Reply::Unbegun(reply), answered, Some(seat));
        if head.method != Method::POST {
            let sent = if head.method == Method::DELETE { Sent::Farewell } else { Sent::Nothing };
            tokio::spawn(exchange(self.peer(head.headers, false, answers), sent).run(head.method, None));
        } else {
            let too_slow = |_| Rejection(StatusCode::REQUEST_TIMEOUT, "its body took more than a minute".into());
            let body = timeout(UPLOAD, self.read(body)).await.map_err(too_slow)??;
            let message = match Message::read(&body) {
                Ok(message) => message,
                Err(why) => return Ok(json(StatusCode::BAD_REQUEST, Refusal::Unreadable(why).answer(None))),
            };
            if let Some(header) = headers::mismatch(&head.headers, &message) {
                let why = format!("Counterfoil refuses a message whose {header} header does not match its body.");
                return Ok(json(
                    StatusCode::BAD_REQUEST,
                    message::error(&message.id.unwrap_or_default(), HEADER_MISMATCH, &why),
                ));
            }
            let is_modern = message.meta().is_modern();
            let peer = self.peer(head.headers, is_modern, answers);
            match self.broker.hear_client(&peer, &message) {
                Ok(Some(request)) => {
                    let sent = Sent::Request { ticket: request.ticket.clone(), is_call: request.is_call, is_modern };
                    self.unfinished.spawn(self.clone().decide(exchange(peer, sent), request, body));
                }
                Ok(None) => {
                    drop(tokio::spawn(exchange(peer, Sent::Notice(body.clone())).run(Method::POST, Some(body))))
                }
                Err(refusal) => {
                    let status = if matches!(refusal, Refusal::TooMany) { busy().0 } else { StatusCode::BAD_REQUEST };
                    return Ok(json(status, refusal.answer(message.id.as_ref())));
                }
            }
        }
        replied.await.map_err(|_| busy())
    }

    /// A request whose client leaves before the decision is withdrawn, in either revision: there is no stream yet to resume.
    async fn decide(self: Arc<Self>, mut exchange: Exchange, request: broker::Request, body: Bytes) {
        let (broker, id) = (&self.broker, request.ticket.id.clone());
        let (ticket, mut decision) = (request.ticket.clone(), pin!(broker.decide(request)));
        let decision = tokio::select! {
            biased;
            decision = &mut decision => decision,
            _ = async { tokio::select! { _ = exchange.reply.room(false) => (), () = self.ending.cancelled() => () } } => {
                broker.calls().give_up(&ticket);
                decision.await
            }
        };
        match decision {
            Decision::Pass(begun) => {
                tokio::spawn(exchange.run(Method::POST, Some(body)));
                broker.follow(begun);
            }
            Decision::Refuse(answer) => exchange.reply.answer(StatusCode::OK, answer),
            Decision::Withdrawn => {
                let answer =
                    message::error(&id, INTERNAL_ERROR, "The request was withdrawn before it reached the server.");
                exchange.reply.answer(StatusCode::OK, answer);
            }
        }
    }
}
