//! A runtime's three calls over plain HTTP: appending and asking, in JSON or protobuf, and hearing of stops as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    Json,
    extract::{
        Query,
        rejection::{BytesRejection, QueryRejection},
    },
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use bytes::Bytes;
use counterfoil_proto::{
    JsonSize, RawAppendRequest, RawAuthorizeRequest,
    event::Event,
    from_json,
    ledger::{AuthorizeRequest, Refusal, Wait, WatchRequest},
};
use counterfoil_record::{decode, limits, malformed};
use counterfoil_redact::Redactor;
use counterfoil_service::unread;
use futures_util::StreamExt;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tonic::Status;

use super::{
    Call,
    acknowledge::Wishes,
    append::Batch,
    failure::{Failure, JSON, PROTOBUF, RpcStatus, media_type},
    refuse,
};

/// A batch in JSON is measured before its events are set apart. Each event then has the limits of a message.
const BATCH: JsonSize = JsonSize { values: 4_000_000, containers: 2_000_000, text: limits::REQUEST_BYTES };
/// A watcher gets a line at least this often, by which it tells a quiet ledger from one that is gone.
const HEARTBEAT: Duration = Duration::from_secs(1);

type Body = Result<Bytes, BytesRejection>;

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Json,
    Protobuf,
}

/// An `AppendRequest` whose events are still JSON, so that one which cannot be read is refused alone.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"events\": [...]}")]
struct JsonBatch<'a> {
    #[serde(borrow)]
    events: Vec<&'a RawValue>,
    wait: Option<Wait>,
    #[serde(alias = "signedAck")]
    signed_ack: Option<bool>,
    #[serde(alias = "withRecords")]
    with_records: Option<bool>,
    #[serde(alias = "withProofs")]
    with_proofs: Option<bool>,
}

fn text(body: &[u8]) -> Result<&str, String> {
    // Editors on Windows save a file with a byte order mark, and curl sends that on.
    Ok(str::from_utf8(body).map_err(|why| format!("the body is not UTF-8: {why}"))?.trim_start_matches('\u{feff}'))
}

fn json_batch(body: &Bytes) -> Result<Batch, String> {
    let json = text(body)?;
    // serde would take a list for the fields in their order.
    if json.trim_start().starts_with('[') {
        return Err("the body is a list; send it as {\"events\": [...]}".into());
    }
    BATCH.check(json)?;
    let batch: JsonBatch<'_> = serde_json::from_str(json).map_err(|why| format!("{:.2000}", why.to_string()))?;
    let [signed_ack, with_records, with_proofs] =
        [batch.signed_ack, batch.with_records, batch.with_proofs].map(Option::unwrap_or_default);
    let events = batch.events.iter().take(limits::BATCH_EVENTS + 1);
    Ok(Batch {
        events: events.map(|event| body.slice_ref(event.get().as_bytes())).collect(),
        decode: json_event,
        wait: batch.wait.unwrap_or_default().into(),
        wishes: Wishes { signed_ack, with_records, with_proofs },
    })
}

fn json_event(json: Bytes) -> Result<Event, Refusal> {
    text(&json).and_then(from_json).map_err(|why| {
        // It may quote a value, and its sender will log it.
        let why = Redactor::default().text(&why).into_owned();
        let (field, message) = why.split_once(": ").filter(|(path, _)| !path.contains(' ')).unwrap_or(("event", &why));
        malformed(field, message)
    })
}

/// Reads a request with `read`, and answers in the same encoding with what `handle` makes of it.
async fn exchange<Q: Send + 'static, A: Message + Serialize>(
    call: &Call,
    headers: &HeaderMap,
    body: Body,
    read: fn(Bytes, Encoding) -> Result<Q, Status>,
    handle: impl AsyncFnOnce(Q) -> Result<A, Status>,
) -> Response {
    let encoding = match media_type(headers).as_str() {
        JSON => Encoding::Json,
        PROTOBUF => Encoding::Protobuf,
        _ => {
            let why = Status::invalid_argument(format!("the Content-Type must be {JSON} or {PROTOBUF}"));
            return (StatusCode::UNSUPPORTED_MEDIA_TYPE, refuse(headers, why)).into_response();
        }
    };
    let answer = async {
        let body = body.map_err(|rejection| unread(&rejection))?;
        handle(call.turns.clone().offload(body.len(), move || read(body, encoding)).await??).await
    };
    match (answer.await, encoding) {
        (Ok(answer), Encoding::Json) => Json(answer).into_response(),
        (Ok(answer), Encoding::Protobuf) => ([(CONTENT_TYPE, PROTOBUF)], answer.encode_to_vec()).into_response(),
        (Err(status), _) => refuse(headers, status),
    }
}

fn protobuf<T: Message + Default>(body: Bytes) -> Result<T, Status> {
    T::decode(body).map_err(|why| Status::invalid_argument(why.to_string()))
}

pub(super) async fn append(call: Call, headers: HeaderMap, body: Body) -> Response {
    let read = |body, encoding| match encoding {
        Encoding::Json => json_batch(&body).map_err(Status::invalid_argument),
        Encoding::Protobuf => protobuf::<RawAppendRequest>(body).map(Batch::from),
    };
    let appender = call.clone();
    exchange(&call, &headers, body, read, move |batch| appender.append_once(batch)).await
}

pub(super) async fn authorize(call: Call, headers: HeaderMap, body: Body) -> Response {
    let read = |body: Bytes, encoding| match encoding {
        Encoding::Json => text(&body).and_then(from_json).map_err(Status::invalid_argument),
        Encoding::Protobuf => decode_request(protobuf(body)?),
    };
    exchange(&call, &headers, body, read, |request| call.authorize(request)).await
}

pub(super) fn decode_request(request: RawAuthorizeRequest) -> Result<AuthorizeRequest, Status> {
    let RawAuthorizeRequest { event, signed_ack, with_records } = request;
    Ok(AuthorizeRequest { event: Some(decode(event).map_err(crate::RequestError::from)?), signed_ack, with_records })
}

/// `EventSource` connects again to the same URL, and says in `Last-Event-ID` how far it had got.
pub(super) async fn watch(
    call: Call,
    headers: HeaderMap,
    query: Result<Query<WatchRequest>, QueryRejection>,
) -> Result<impl IntoResponse, Failure> {
    let mut request = query?.0;
    if let Some(last) = headers.get("last-event-id") {
        let number = last.to_str().ok().and_then(|number| number.parse().ok());
        request.after = number.ok_or_else(|| Status::invalid_argument("Last-Event-ID: must be a notice's number"))?;
    }
    let events = call.watch(request)?.map(|notice| {
        let event = match notice {
            Ok(notice) => sse::Event::default().id(notice.number.to_string()).json_data(notice),
            Err(status) => sse::Event::default().event("failure").json_data(RpcStatus::from(&status)),
        };
        Ok::<_, Infallible>(event.unwrap_or_default())
    });
    // nginx would otherwise hold a stop back until its buffer is full.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT))))
}
