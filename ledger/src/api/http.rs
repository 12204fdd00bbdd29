//! Reading over HTTP: the gRPC calls as JSON under `/v1`, and the root log as tiles under `/log`.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
    http::header::{CACHE_CONTROL, CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use counterfoil_audit::tree::write_json;
use counterfoil_proto::ledger::*;
use counterfoil_service::{blocking, gauges, http_status};
use counterfoil_tlog::tile::Tile;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::SemaphorePermit;
use tonic::Status;

use crate::{Ledger, read::Tree};

type Shared = State<Arc<Ledger>>;
type FromPath<T> = Result<Path<T>, PathRejection>;
type FromQuery<T> = Result<Query<T>, QueryRejection>;
type Reply<T> = Result<Json<T>, Failure>;

pub(super) fn routes(ledger: Arc<Ledger>) -> Router {
    Router::new()
        .route("/v1/goals", get(goals))
        .route("/v1/goals/{goal}", get(goal))
        .route("/v1/goals/{goal}/events", get(events))
        .route("/v1/goals/{goal}/tree", get(tree))
        .route("/v1/goals/{goal}/proof/{index}", get(inclusion))
        .route("/v1/goals/{goal}/consistency/{old_size}/{new_size}", get(consistency))
        .route("/v1/goals/{goal}/evidence", get(evidence))
        .route("/v1/consistency/{old_size}/{new_size}", get(consistency))
        .route("/v1/checkpoint", get(checkpoints))
        .route("/v1/witnesses", get(async |State(ledger): Shared| Json(ledger.list_witnesses())))
        .route("/metrics", get(metrics))
        .route("/log/checkpoint", get(log_checkpoint))
        .route("/log/tile/{*path}", get(tile))
        .with_state(ledger)
}

/// An error as `google.rpc.Status` in JSON.
struct Failure(Status);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (http_status(self.0.code()), Json(json!({"code": self.0.code() as i32, "message": self.0.message()})))
            .into_response()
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

async fn goals(State(ledger): Shared, query: FromQuery<ListGoalsRequest>) -> Reply<ListGoalsResponse> {
    Ok(Json(ledger.list_goals(query?.0).await?))
}

async fn goal(State(ledger): Shared, goal: FromPath<String>) -> Reply<Option<Goal>> {
    Ok(Json(ledger.get_goal(&goal?).await?.goal))
}

async fn events(
    State(ledger): Shared,
    goal: FromPath<String>,
    query: FromQuery<ListEventsRequest>,
) -> Reply<ListEventsResponse> {
    Ok(Json(ledger.list_events(ListEventsRequest { goal: goal?.0, ..query?.0 }).await?))
}

async fn tree(State(ledger): Shared, goal: FromPath<String>) -> Result<impl IntoResponse, Failure> {
    struct Rendered(
        Vec<u8>,
        #[expect(dead_code, reason = "held until the body has been sent")] SemaphorePermit<'static>,
    );
    impl AsRef<[u8]> for Rendered {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let (Tree { goal, nodes, room }, mut json) = (ledger.tree(&goal?).await?, Vec::new());
    let rendered = blocking(move || Ok(write_json(&mut json, &goal, &nodes).map(|()| Rendered(json, room))?)).await?;
    Ok(([(CONTENT_TYPE, "application/json")], Bytes::from_owner(rendered)))
}

async fn inclusion(State(ledger): Shared, path: FromPath<(String, u32)>) -> Reply<GetInclusionProofResponse> {
    let Path((goal, index)) = path?;
    Ok(Json(ledger.inclusion_proof(&goal, index).await?))
}

#[derive(Deserialize)]
struct Sizes {
    #[serde(default)]
    goal: String,
    old_size: u64,
    new_size: u64,
}

async fn consistency(State(ledger): Shared, path: FromPath<Sizes>) -> Reply<GetConsistencyProofResponse> {
    let Path(Sizes { goal, old_size, new_size }) = path?;
    Ok(Json(ledger.consistency_proof(GetConsistencyProofRequest { goal, old_size, new_size }).await?))
}

async fn evidence(
    State(ledger): Shared,
    goal: FromPath<String>,
    query: FromQuery<GetEvidenceRequest>,
) -> Result<impl IntoResponse, Failure> {
    let parts = ledger.evidence(GetEvidenceRequest { goal: goal?.0, ..query?.0 }).await?;
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(parts)))
}

async fn checkpoints(State(ledger): Shared) -> Reply<GetCheckpointResponse> {
    Ok(Json(ledger.checkpoints().await?))
}

async fn log_checkpoint(State(ledger): Shared) -> Result<impl IntoResponse, Failure> {
    Ok(([(CACHE_CONTROL, "no-cache")], ledger.checkpoints().await?.witnessed))
}

async fn tile(State(ledger): Shared, path: FromPath<String>) -> Result<impl IntoResponse, Failure> {
    let tile = path?.parse::<Tile>().map_err(|why| Status::not_found(why.to_string()))?;
    Ok(([(CACHE_CONTROL, "public, max-age=31536000, immutable")], ledger.tile(tile).await?))
}

async fn metrics(State(ledger): Shared) -> impl IntoResponse {
    let (progress, witnesses) = (ledger.progress(), ledger.list_witnesses().witnesses);
    gauges([
        (
            "ledger_alarms",
            "Witnesses that dispute the ledger's history",
            witnesses.iter().filter(|w| !w.alarm.is_empty()).count() as u64,
        ),
        ("ledger_accepting", "Whether events can be appended", progress.trouble().is_none().into()),
        (
            "ledger_unwitnessed_heads",
            "Heads that no quorum has cosigned yet",
            progress.published.size.saturating_sub(progress.witnessed.size),
        ),
    ])
}
