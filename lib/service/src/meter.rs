//! Holding each request to its client's allowance: of the requests in flight, and of the bytes that wait in memory on their
//! way in or out.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    http::{HeaderMap, header::CONTENT_LENGTH},
    middleware::Next,
    response::Response,
};
use http_body::Frame;
use tokio::time::{Sleep, sleep};
use tonic::Status;

use crate::{Client, Connection, Permit, Refuse, is_grpc, quota::Quota, refusal};

/// A smaller part of a response is not counted.
const COUNTED_BYTES: usize = 16 << 10;
/// A gRPC message starts with a flag and its length.
const PREFIX_BYTES: usize = 5;

pub(crate) struct Meter {
    pub requests: Arc<Quota>,
    pub bytes: Arc<Quota>,
    pub stall: Duration,
    /// The most that a body, or one gRPC message, may have at this path.
    pub largest: fn(&str) -> usize,
    pub streams: &'static [&'static str],
    pub refuse: Refuse,
}

/// A request's way to its client's allowance of the bytes in flight.
#[derive(Clone)]
pub struct Allowance {
    quota: Arc<Quota>,
    client: Client,
    response: Arc<OnceLock<Permit>>,
}

impl Allowance {
    /// For what a handler keeps in memory while it waits.
    pub fn hold(&self, bytes: usize) -> Result<Permit, Status> {
        self.quota.take(&self.client, bytes)
    }

    /// For a response that is made whole and sent in parts. It is held until the last has left, and they are not counted again,
    /// or a response that is larger than an allowance would cut itself short.
    pub fn hold_response(&self, bytes: usize) -> Result<(), Status> {
        self.hold(bytes).map(|held| drop(self.response.set(held)))
    }
}

fn too_large(limit: usize) -> Status {
    Status::resource_exhausted(format!("the request is past the limit of {limit} bytes; send less at a time"))
}

pub(crate) async fn meter(State(meter): State<Arc<Meter>>, mut request: Request, next: Next) -> Response {
    // A client chooses its headers, so it is the route that says how a body is read. Only a gRPC service has a point in it.
    let path = request.uri().path();
    let is_grpc = is_grpc(request.headers()) && path.split('/').nth(1).is_some_and(|service| service.contains('.'));
    let (limit, is_stream) = ((meter.largest)(path), is_grpc && meter.streams.contains(&path));
    let admit = |request: &Request| {
        let (client, connection): (&Client, &Connection) = request
            .extensions()
            .get()
            .zip(request.extensions().get())
            .ok_or_else(|| Status::internal("no connection"))?;
        let length = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        if !is_grpc && length.is_some_and(|length: u64| length > limit as u64) {
            return Err(too_large(limit));
        }
        Ok((
            Allowance { quota: meter.bytes.clone(), client: client.clone(), response: Arc::default() },
            Arc::new((meter.requests.take(client, 1)?, connection.activity())),
        ))
    };
    let (allowance, turn) = match admit(&request) {
        Ok(admitted) => admitted,
        Err(status) => return refusal(request.headers(), status, meter.refuse),
    };
    request.extensions_mut().insert(allowance.clone());
    let (held, stall, framing) = (allowance.quota.open(&allowance.client), meter.stall, is_grpc.then(Framing::default));
    let request = request
        .map(|body| Body::new(Incoming { body, held, read: 0, limit, framing, is_stream, stall, waiting: None }));
    // Bytes are counted until the connection has let go of them, which may be after the end of their body.
    let count = move |frame: Frame<Bytes>| match frame.into_data() {
        Ok(data) if data.len() >= COUNTED_BYTES => {
            let held = allowance.response.get().is_none().then(|| allowance.hold(data.len())).transpose()?;
            Ok(Frame::data(Bytes::from_owner(Outgoing {
                data,
                _held: (held, allowance.response.clone(), turn.clone()),
            })))
        }
        Ok(data) => Ok(Frame::data(data)),
        Err(trailers) => Ok(trailers),
    };
    next.run(request).await.map(|body| Body::new(Counted { body, count, is_grpc, is_cut: false }))
}

struct Outgoing<T> {
    data: Bytes,
    _held: T,
}

impl<T> AsRef<[u8]> for Outgoing<T> {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// A response, which is cut short if its client has left too much unread.
struct Counted<F> {
    body: Body,
    count: F,
    is_grpc: bool,
    is_cut: bool,
}

impl<F: Fn(Frame<Bytes>) -> Result<Frame<Bytes>, Status> + Unpin> HttpBody for Counted<F> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.is_cut {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(frame.map(|frame| {
            (self.count)(frame?).or_else(|status| {
                let mut trailers = HeaderMap::new();
                self.is_cut = true;
                let is_told = self.is_grpc && status.add_header(&mut trailers).is_ok();
                if is_told { Ok(Frame::trailers(trailers)) } else { Err(axum::Error::new(status)) }
            })
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> http_body::SizeHint {
        self.body.size_hint()
    }
}

/// Where a stream of gRPC messages stands.
#[derive(Default)]
struct Framing {
    prefix: Vec<u8>,
    /// How much of the message is still to come.
    missing: usize,
}

impl Framing {
    fn is_between_messages(&self) -> bool {
        self.prefix.is_empty() && self.missing == 0
    }

    /// Returns whether a message ended in `data`.
    fn follow(&mut self, mut data: &[u8], limit: usize) -> Result<bool, Status> {
        let mut has_ended = false;
        while !data.is_empty() {
            let wanted = if self.missing > 0 { self.missing } else { PREFIX_BYTES - self.prefix.len() };
            let part;
            (part, data) = data.split_at(wanted.min(data.len()));
            if self.missing > 0 {
                self.missing -= part.len();
            } else {
                self.prefix.extend(part);
            }
            if let [_, a, b, c, d] = self.prefix[..] {
                self.missing = u32::from_be_bytes([a, b, c, d]) as usize;
                self.prefix.clear();
            }
            if self.missing > limit {
                return Err(too_large(limit));
            }
            has_ended |= self.is_between_messages();
        }
        Ok(has_ended)
    }
}

/// A request's body. A stream may be silent between its messages, and no request within one.
struct Incoming {
    body: Body,
    held: Permit,
    read: usize,
    limit: usize,
    framing: Option<Framing>,
    is_stream: bool,
    stall: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl Incoming {
    fn count(&mut self, data: &[u8]) -> Result<(), Status> {
        self.read += data.len();
        let has_ended = self.framing.as_mut().map_or(Ok(false), |framing| framing.follow(data, self.limit))?;
        if !self.is_stream && self.read > self.limit + self.framing.as_ref().map_or(0, |_| PREFIX_BYTES) {
            return Err(too_large(self.limit));
        }
        if !(self.is_stream && has_ended) {
            return self.held.add(data.len());
        }
        // A whole message is its handler's to count.
        self.held.release();
        if self.is_resting() { Ok(()) } else { self.held.add(data.len()) }
    }

    fn is_resting(&self) -> bool {
        self.is_stream && self.framing.as_ref().is_some_and(Framing::is_between_messages)
    }
}

impl HttpBody for Incoming {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            if self.is_resting() {
                return Poll::Pending;
            }
            let stall = self.stall;
            ready!(self.waiting.get_or_insert_with(|| Box::pin(sleep(stall))).as_mut().poll(cx));
            let why = format!("past a limit: a request may stall for {} s, by --stall-timeout", stall.as_secs());
            return Poll::Ready(Some(Err(Status::unavailable(why).into())));
        };
        self.waiting = None;
        Poll::Ready(frame.map(|frame| {
            let frame = frame?;
            frame.data_ref().map_or(Ok(()), |data| self.count(data))?;
            Ok(frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
