//! The one remote server. Every request to it is made here, and goes to exactly the URL of `--to`.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow};
use axum::http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use prost::bytes::Bytes;
use reqwest::{Body, Response, Url};
use sse_stream::{Sse, SseByteStream};

use crate::proxy::{
    MESSAGE_BYTES,
    upstream::{bytes, client, direct, end_to_end},
};

pub struct Server {
    http: reqwest::Client,
    pub url: Url,
}

/// A response is one whole, or the head of a stream and then its events.
pub enum Part {
    Whole(StatusCode, HeaderMap, Bytes),
    Head(StatusCode, HeaderMap),
    Event(Sse),
}

/// Dropping it closes the connection.
pub type Parts = BoxStream<'static, Result<Part>>;

impl Server {
    pub fn new(url: Url) -> Result<Self> {
        Ok(Self { http: client(&url)?, url })
    }

    /// The `message` is let go once it has been sent, however long the response takes.
    pub fn send(&self, method: Method, headers: HeaderMap, message: Option<Bytes>) -> Parts {
        let mut request = self.http.request(method, self.url.clone()).headers(headers);
        if let Some(message) = message {
            request = request
                .header(CONTENT_LENGTH, message.len())
                .body(Body::wrap_stream(stream::iter([io::Result::Ok(message)])));
        }
        stream::once(async { parts(direct(request.send().await)?).await }).try_flatten().boxed()
    }
}

async fn parts(response: Response) -> Result<Parts> {
    let (status, headers) = (response.status(), end_to_end(response.headers().clone()));
    let is_stream = |kind: &[u8]| kind.to_ascii_lowercase().starts_with(b"text/event-stream");
    if !status.is_success() || !headers.get(CONTENT_TYPE).is_some_and(|kind| is_stream(kind.as_bytes())) {
        return Ok(stream::iter([Ok(Part::Whole(status, headers, bytes(response, MESSAGE_BYTES).await?))]).boxed());
    }
    // The parser asks for a chunk only when it has given all the events of the one before.
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|why| io::Error::other(why.without_url()))?;
        let is_within = counted.fetch_add(chunk.len(), Relaxed) + chunk.len() <= MESSAGE_BYTES;
        is_within
            .then_some(chunk)
            .ok_or_else(|| io::Error::other(format!("an event is past the limit of {MESSAGE_BYTES} bytes")))
    });
    let events = SseByteStream::new(chunks).map(move |event| {
        unparsed.store(0, Relaxed);
        event.map(Part::Event).map_err(|why| anyhow!("{why}"))
    });
    Ok(stream::iter([Ok(Part::Head(status, headers))]).chain(events).boxed())
}
