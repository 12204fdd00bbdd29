//! The response to one HTTP request of a client's. Writing to it never waits, so a client that does not read delays no stop.

use std::{convert::Infallible, mem::replace};

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use prost::bytes::Bytes;
use sse_stream::Sse;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

/// An event is written only while there is room for a last answer behind it.
const ROOM: usize = 2;

pub enum Reply {
    Unbegun(oneshot::Sender<Response>),
    Streaming(mpsc::Sender<Bytes>),
    /// It is complete, or the client has left.
    Over,
}

pub fn json(status: StatusCode, message: Vec<u8>) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], message).into_response()
}

impl Reply {
    pub fn whole(&mut self, response: Response) {
        if let Self::Unbegun(reply) = replace(self, Self::Over) {
            drop(reply.send(response));
        }
    }

    pub fn begin_stream(&mut self, status: StatusCode, headers: HeaderMap) {
        let (events, body) = mpsc::channel(ROOM + 1);
        if matches!(self, Self::Unbegun(_)) {
            self.whole(
                (status, headers, Body::from_stream(ReceiverStream::new(body).map(Ok::<_, Infallible>)))
                    .into_response(),
            );
            *self = Self::Streaming(events);
        }
    }

    pub fn event(&self, event: Sse) {
        if let (Self::Streaming(events), Ok(bytes)) = (self, event.encode()) {
            drop(events.try_send(bytes));
        }
    }

    pub fn keep_alive(&self) {
        if let (Self::Streaming(events), true) = (self, self.has_room()) {
            drop(events.try_send(Bytes::from_static(b":\n\n")));
        }
    }

    /// Ends it with a message of the proxy's own. The `status` counts only if nothing has been written.
    pub fn answer(&mut self, status: StatusCode, message: Vec<u8>) {
        self.event(Sse::default().event("message").data(String::from_utf8_lossy(message.trim_ascii())));
        self.whole(json(status, message));
    }

    pub fn has_room(&self) -> bool {
        !matches!(self, Self::Streaming(events) if events.capacity() < ROOM)
    }

    /// Waits until the client has left, or, if that `is_wanted`, until there is room. Returns whether it has left.
    pub async fn room(&mut self, is_wanted: bool) -> bool {
        match self {
            Self::Streaming(events) if is_wanted => return events.reserve_many(ROOM).await.is_err(),
            Self::Streaming(events) => events.closed().await,
            Self::Unbegun(reply) => reply.closed().await,
            Self::Over => std::future::pending().await,
        }
        true
    }
}
