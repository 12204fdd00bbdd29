//! Receiving OpenTelemetry's signals, over gRPC and over HTTP as protobuf or JSON.

mod answer;
mod metrics;
mod record;

use std::sync::Arc;

use answer::{Answer, Exported};
use axum::{
    Json, Router,
    extract::{Request, rejection::BytesRejection},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_ENCODING, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::{Buf, Bytes};
use counterfoil_record::limits;
use counterfoil_service::unread;
use counterfoil_traces::{Encoding, Signal};
use opentelemetry_proto::tonic::collector::{
    logs::v1::logs_service_server, metrics::v1::metrics_service_server, trace::v1::trace_service_server,
};
use prost::Message;
use tonic::{
    Status,
    codec::{Codec, CompressionEncoding, DecodeBuf, Decoder},
    server::Grpc,
};
use tonic_prost::ProstEncoder;

use super::{
    Api, Call,
    failure::{JSON, PROTOBUF, media_type},
    refuse,
};

pub(crate) const TRACES: &str = trace_service_server::SERVICE_NAME;
pub(crate) const LOGS: &str = logs_service_server::SERVICE_NAME;
pub(crate) const METRICS: &str = metrics_service_server::SERVICE_NAME;

/// What the ledger does with the requests at one path.
#[derive(Clone)]
enum Receiver {
    Records(Signal),
    Discards(Arc<metrics::Discarder>),
}

/// A request as it came.
#[derive(Clone)]
struct Body {
    bytes: Bytes,
    encoding: Encoding,
    is_packed: bool,
}

/// Whether OTLP is received at `path`.
pub(crate) fn serves(path: &str) -> bool {
    let service = path.strip_prefix('/').and_then(|path| path.strip_suffix("/Export"));
    matches!(path, "/v1/traces" | "/v1/logs" | "/v1/metrics") || matches!(service, Some(TRACES | LOGS | METRICS))
}

pub(crate) fn routes() -> Router<Api> {
    let receivers = [
        ("/v1/traces", TRACES, Receiver::Records(Signal::Traces)),
        ("/v1/logs", LOGS, Receiver::Records(Signal::Logs)),
        ("/v1/metrics", METRICS, Receiver::Discards(Arc::default())),
    ];
    receivers.into_iter().fold(Router::new(), |routes, (path, service, receiver)| {
        let for_grpc = receiver.clone();
        routes
            .route(path, post(move |call, headers, body| receiver.over_http(call, headers, body)))
            .route(&format!("/{service}/Export"), post(move |call, request| for_grpc.over_grpc(call, request)))
    })
}

impl Receiver {
    async fn receive(&self, call: &Call, body: Body) -> Result<Answer, Status> {
        match self {
            Self::Records(signal) => call.export(*signal, body).await,
            Self::Discards(discarder) => Ok(discarder.answer()),
        }
    }

    async fn over_grpc(self, call: Call, request: Request) -> impl IntoResponse {
        let export = tower::service_fn(|request: tonic::Request<Bytes>| async {
            let body = Body { bytes: request.into_inner(), encoding: Encoding::Protobuf, is_packed: false };
            Ok(tonic::Response::new(self.receive(&call, body).await?.exported()))
        });
        let mut grpc = Grpc::new(Undecoded)
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(limits::OTLP_REQUEST_BYTES);
        grpc.unary(export, request).await
    }

    async fn over_http(self, call: Call, headers: HeaderMap, bytes: Result<Bytes, BytesRejection>) -> Response {
        let kind = media_type(&headers);
        let encoding = if kind == JSON { Encoding::Json } else { Encoding::Protobuf };
        let coding = headers.get(CONTENT_ENCODING).map_or("identity", |it| it.to_str().unwrap_or(""));
        let coding = coding.trim().to_lowercase();
        let is_known = encoding == Encoding::Json || kind == PROTOBUF;
        if !is_known || coding != "gzip" && coding != "identity" {
            let why = format!("the Content-Type must be {PROTOBUF} or {JSON}, and the Content-Encoding gzip or none");
            let why = Status::invalid_argument(why);
            return (StatusCode::UNSUPPORTED_MEDIA_TYPE, refuse(&headers, why)).into_response();
        }
        let received = async {
            let bytes = bytes.map_err(|rejection| unread(&rejection))?;
            self.receive(&call, Body { bytes, encoding, is_packed: coding == "gzip" }).await
        };
        match received.await {
            Ok(answer) if encoding == Encoding::Json => Json(answer.json()).into_response(),
            Ok(answer) => ([(CONTENT_TYPE, PROTOBUF)], answer.exported().encode_to_vec()).into_response(),
            Err(status) => refuse(&headers, status),
        }
    }
}

/// Hands a gRPC request over as it came. The generated server would decode it before any limit could apply.
struct Undecoded;

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}

impl Codec for Undecoded {
    type Encode = Exported;
    type Decode = Bytes;
    type Encoder = ProstEncoder<Exported>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(Default::default())
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}
