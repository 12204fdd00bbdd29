//! A gRPC status is the one kind of error that requests end in. HTTP routes translate it.

use axum::{
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::Response,
};
use counterfoil_forest::Error;
use tonic::{Code, Status};

/// What to tell a caller about an error of the store. Paths and other details of the machine go to the log only.
pub fn store_status(error: Error) -> Status {
    match error {
        Error::OutOfRange(why) => Status::out_of_range(why),
        Error::BadRequest(why) => Status::invalid_argument(why),
        Error::Signing => Status::unavailable(error.to_string()),
        Error::Damaged(_) => {
            tracing::error!("{error}");
            Status::data_loss("the service's store is damaged; its log says where, and its operator must restore that")
        }
        _ => {
            tracing::error!("{error}");
            Status::unavailable("the service's storage failed; try again shortly")
        }
    }
}

/// The HTTP status for a gRPC code.
pub fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound | Code::OutOfRange => StatusCode::NOT_FOUND,
        Code::Aborted | Code::AlreadyExists => StatusCode::CONFLICT,
        Code::FailedPrecondition => StatusCode::UNPROCESSABLE_ENTITY,
        Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Runs `work`, which may wait for the disk, off the threads that serve the network.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Status::internal("the request failed; see the service's log"))?
}

/// Whether the request with these headers is a gRPC call.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Writes a service's refusal of an HTTP request with these headers.
pub type Refuse = fn(&HeaderMap, Status) -> Response;

/// The refusal of a request with these headers, in gRPC or as `refuse` writes it.
pub fn refusal(headers: &HeaderMap, status: Status, refuse: Refuse) -> Response {
    if is_grpc(headers) { status.into_http() } else { refuse(headers, status) }
}

/// Why a body could not be read. A limit that it met lies among the causes.
pub fn unread(rejection: &(dyn std::error::Error + 'static)) -> Status {
    let mut causes = std::iter::successors(Some(rejection), |&error| error.source());
    let limit = causes.find_map(|cause| cause.downcast_ref::<Status>().cloned());
    limit.unwrap_or_else(|| Status::invalid_argument(rejection.to_string()))
}
