//! Receiving OpenTelemetry traces, over gRPC and over HTTP as protobuf or JSON.

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State, rejection::BytesRejection},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use counterfoil_audit::limits;
use counterfoil_proto::ledger::ack;
use counterfoil_service::http_status;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
    trace_service_server::TraceService,
};
use prost::Message;
use serde::Serialize;
use tonic::Status;
use tower_http::decompression::RequestDecompressionLayer;

use super::Api;
use crate::Batch;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
/// A large request goes to the writer in parts of this size.
const PART_BYTES: usize = 4 << 20;
/// Each event keeps a copy of its span's resource and scope, so a request can be many times its own size once stored.
const COPIED_BYTES: usize = 256 << 20;

impl Api {
    /// Records each span, and answers once all are synced.
    async fn record(&self, request: ExportTraceServiceRequest) -> Result<ExportTraceServiceResponse, Status> {
        if counterfoil_import::copied_bytes(&request) > COPIED_BYTES {
            let why =
                format!("a copy of its resource and scope for every span is past the limit of {COPIED_BYTES} bytes");
            return Err(Status::invalid_argument(why));
        }
        let (mut events, mut parts) = (counterfoil_import::events(request).peekable(), Vec::new());
        while events.peek().is_some() {
            let mut batch = Batch::new(&self.ledger, 0, 0);
            while batch.bytes() < PART_BYTES
                && let Some(event) = events.next()
            {
                batch.push(event);
            }
            parts.push(self.intake.submit(batch).await);
        }

        let (mut partial, mut position) = (ExportTracePartialSuccess::default(), 0);
        for part in parts {
            for ack in part.synced().await?.0 {
                position += 1;
                if let Some(ack::Result::Refusal(refusal)) = ack.result {
                    partial.rejected_spans += 1;
                    if partial.error_message.is_empty() {
                        partial.error_message =
                            format!("span {position} of the request: {}: {}", refusal.field, refusal.message);
                    }
                }
            }
        }
        Ok(ExportTraceServiceResponse { partial_success: (partial.rejected_spans > 0).then_some(partial) })
    }
}

#[tonic::async_trait]
impl TraceService for Api {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, Status> {
        self.record(request.into_inner()).await.map(tonic::Response::new)
    }
}

pub(super) fn routes(api: Api) -> Router {
    let route = post(export).layer(DefaultBodyLimit::max(limits::REQUEST_BYTES));
    Router::new().route("/v1/traces", route).layer(RequestDecompressionLayer::new()).with_state(api)
}

/// `google.rpc.Status`, which OTLP/HTTP asks for as the body of a failure.
#[derive(Clone, Message, Serialize)]
struct Failure {
    #[prost(string, tag = "2")]
    message: String,
}

async fn export(State(api): State<Api>, headers: HeaderMap, body: Result<Bytes, BytesRejection>) -> Response {
    let kind =
        headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next()).unwrap_or_default().trim();
    let is_json = kind.eq_ignore_ascii_case(JSON);
    let recorded = async {
        if !is_json && !kind.eq_ignore_ascii_case(PROTOBUF) {
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("the Content-Type must be {PROTOBUF} or {JSON}")));
        }
        let body = body.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                (status, format!("the request is past the limit of {} bytes", limits::REQUEST_BYTES))
            }
            status => (status, rejection.body_text()),
        })?;
        let request = if is_json {
            serde_json::from_slice(&body).map_err(|why| why.to_string())
        } else {
            ExportTraceServiceRequest::decode(body).map_err(|why| why.to_string())
        };
        let request =
            request.map_err(|why| (StatusCode::BAD_REQUEST, format!("it is not an OTLP trace request: {why}")))?;
        api.record(request).await.map_err(|status| (http_status(status.code()), status.message().to_owned()))
    };
    match recorded.await {
        Ok(response) => encode(is_json, &response),
        Err((status, message)) => (status, encode(is_json, &Failure { message })).into_response(),
    }
}

fn encode(is_json: bool, message: &(impl Message + Serialize)) -> Response {
    if is_json {
        Json(message).into_response()
    } else {
        ([(CONTENT_TYPE, PROTOBUF)], message.encode_to_vec()).into_response()
    }
}
