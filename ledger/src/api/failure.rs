//! Errors as a gRPC status, and over HTTP as `google.rpc.Status`.

use axum::{
    Json,
    extract::rejection::{JsonRejection, PathRejection, QueryRejection},
    http::{
        HeaderMap, HeaderValue,
        header::{CONTENT_TYPE, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use counterfoil_proto::OVERTAKEN;
use counterfoil_redact::Redactor;
use counterfoil_service::{http_status, unread};
use prost::Message;
use serde::Serialize;
use tonic::{Code, Status, metadata::MetadataValue};

use crate::{Cause, RequestError};

pub(super) const JSON: &str = "application/json";
pub(super) const PROTOBUF: &str = "application/x-protobuf";

#[derive(Clone, Message, Serialize)]
pub(super) struct RpcStatus {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

impl From<&Status> for RpcStatus {
    fn from(status: &Status) -> Self {
        // An error about JSON may quote a value, and its sender will log it.
        Self { code: status.code() as i32, message: Redactor::default().text(status.message()).into() }
    }
}

/// The `Content-Type` in lower case, without its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> String {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    kind.unwrap_or_default().trim().to_ascii_lowercase()
}

/// In protobuf if the request is, as OTLP asks, and else in JSON.
pub(crate) fn refuse(headers: &HeaderMap, status: Status) -> Response {
    let body = RpcStatus::from(&status);
    let mut response = match media_type(headers) == PROTOBUF {
        true => ([(CONTENT_TYPE, PROTOBUF)], body.encode_to_vec()).into_response(),
        false => Json(body).into_response(),
    };
    *response.status_mut() = http_status(status.code());
    if status.code() == Code::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if status.metadata().contains_key(OVERTAKEN) {
        response.headers_mut().insert(OVERTAKEN, HeaderValue::from_static("true"));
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

impl From<RequestError> for Status {
    fn from(RequestError { cause, message }: RequestError) -> Self {
        let code = match cause {
            Cause::Invalid => Code::InvalidArgument,
            Cause::NotFound => Code::NotFound,
            Cause::OutOfRange => Code::OutOfRange,
            Cause::Conflict => Code::AlreadyExists,
            Cause::TooEarly => Code::Aborted,
            Cause::Forbidden => Code::PermissionDenied,
            Cause::NotAllowedNow | Cause::Overtaken | Cause::Retired => Code::FailedPrecondition,
            Cause::TooLarge => Code::ResourceExhausted,
            Cause::Unavailable => Code::Unavailable,
            Cause::Damaged => Code::DataLoss,
            Cause::Internal => Code::Internal,
        };
        let mut status = Self::new(code, message);
        if cause == Cause::Overtaken {
            status.metadata_mut().insert(OVERTAKEN, MetadataValue::from_static("true"));
        }
        status
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        Self(error.into())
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
