//! Errors over HTTP, as `google.rpc.Status`.

use axum::{
    Json,
    extract::rejection::{JsonRejection, PathRejection, QueryRejection},
    http::{
        HeaderMap, HeaderValue,
        header::{CONTENT_TYPE, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use counterfoil_service::{http_status, unread};
use prost::Message;
use serde::Serialize;
use tonic::{Code, Status};

pub(super) const PROTOBUF: &str = "application/x-protobuf";

#[derive(Clone, Message, Serialize)]
struct RpcStatus {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// In protobuf if the request is, as OTLP asks, and else in JSON.
pub(crate) fn refuse(headers: &HeaderMap, status: Status) -> Response {
    let body = RpcStatus { code: status.code() as i32, message: status.message().into() };
    let mut response = match headers.get(CONTENT_TYPE).is_some_and(|kind| kind == PROTOBUF) {
        true => ([(CONTENT_TYPE, PROTOBUF)], body.encode_to_vec()).into_response(),
        false => Json(body).into_response(),
    };
    *response.status_mut() = http_status(status.code());
    if status.code() == Code::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

pub(crate) struct Failure(pub Status);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        refuse(&HeaderMap::new(), self.0)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self(Status::invalid_argument(rejection.body_text()))
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self(Status::invalid_argument(rejection.body_text()))
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        Self(unread(&rejection))
    }
}
