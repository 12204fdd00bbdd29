//! HTTP: the gRPC calls as JSON under `/v1`, and the root log as tiles under `/log`.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{
        DefaultBodyLimit, FromRef, Path, Query, State,
        rejection::{JsonRejection, PathRejection, QueryRejection},
    },
    http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use counterfoil_audit::{limits, reading::write_json};
use counterfoil_proto::{from_json, ledger::*};
use counterfoil_service::{blocking, gauges, http_status};
use counterfoil_tlog::tile::Tile;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};
use tonic::Status;

use super::Api;
use crate::{Ledger, read::Room};

type Shared = State<Arc<Ledger>>;
type FromPath<T> = Result<Path<T>, PathRejection>;
type FromQuery<T> = Result<Query<T>, QueryRejection>;
type FromBody = Result<Json<Box<RawValue>>, JsonRejection>;
type Reply<T> = Result<Json<T>, Failure>;

impl FromRef<Api> for Arc<Ledger> {
    fn from_ref(api: &Api) -> Self {
        api.ledger.clone()
    }
}

pub(super) fn routes(api: Api) -> Router {
    Router::new()
        .route("/v1/goals", get(goals))
        .route("/v1/goals/{goal}", get(goal))
        .route("/v1/goals/{goal}/events", get(events))
        .route("/v1/goals/{goal}/tree", get(tree))
        .route("/v1/goals/{goal}/receipt", get(receipt))
        .route("/v1/goals/{goal}/undo-plan", get(undo_plan))
        .route("/v1/goals/{goal}/in-flight", get(in_flight))
        .route("/v1/goals/{goal}/answer", post(answer))
        .route("/v1/goals/{goal}/stop", post(stop))
        .route("/v1/authorize", post(authorize).layer(DefaultBodyLimit::max(limits::REQUEST_BYTES)))
        .route("/v1/held", get(held))
        .route("/v1/erase", post(erase))
        .route("/v1/holds", get(holds).post(place_hold))
        .route("/v1/holds/{id}/lift", post(lift_hold))
        .route("/v1/incidents", post(open_incident))
        .route("/v1/extracts", post(extract))
        .route("/v1/goals/{goal}/proof/{index}", get(inclusion))
        .route("/v1/goals/{goal}/consistency/{old_size}/{new_size}", get(consistency))
        .route("/v1/goals/{goal}/evidence", get(evidence))
        .route("/v1/consistency/{old_size}/{new_size}", get(consistency))
        .route("/v1/checkpoint", get(checkpoints))
        .route("/v1/witnesses", get(async |State(ledger): Shared| Json(ledger.list_witnesses())))
        .route("/metrics", get(metrics))
        .route("/log/checkpoint", get(log_checkpoint))
        .route("/log/tile/{*path}", get(tile))
        .with_state(api)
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

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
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

/// Writes a reading as JSON off the network's threads, and keeps its room until the body has been sent.
async fn render<T: Send + 'static>(
    (reading, room): (T, Room),
    write: fn(&mut Vec<u8>, &T) -> std::io::Result<()>,
) -> Result<Response, Failure> {
    struct Rendered(Vec<u8>, #[expect(dead_code, reason = "it is only held")] Room);
    impl AsRef<[u8]> for Rendered {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let mut json = Vec::new();
    let rendered = blocking(move || Ok(write(&mut json, &reading).map(|()| Rendered(json, room))?)).await?;
    Ok(([(CONTENT_TYPE, "application/json")], Bytes::from_owner(rendered)).into_response())
}

fn as_json(out: &mut Vec<u8>, reading: &impl Serialize) -> std::io::Result<()> {
    Ok(serde_json::to_writer(out, reading)?)
}

type Reading = Result<Response, Failure>;

async fn tree(State(ledger): Shared, goal: FromPath<String>, query: FromQuery<GetTreeRequest>) -> Reading {
    render(ledger.tree(&goal?, query?.0.branch).await?, write_json).await
}

async fn receipt(State(ledger): Shared, goal: FromPath<String>, query: FromQuery<GetReceiptRequest>) -> Reading {
    let read = ledger.read(&goal?, query?.0.branch, |_, _, view| GetReceiptResponse { lines: view.receipt() }).await?;
    render(read, as_json).await
}

async fn undo_plan(State(ledger): Shared, goal: FromPath<String>, query: FromQuery<GetUndoPlanRequest>) -> Reading {
    let read =
        ledger.read(&goal?, query?.0.branch, |_, _, view| GetUndoPlanResponse { changes: view.undo_plan() }).await?;
    render(read, as_json).await
}

async fn in_flight(State(ledger): Shared, goal: FromPath<String>, query: FromQuery<GetInFlightRequest>) -> Reading {
    let GetInFlightRequest { branch, at, .. } = query?.0;
    render(
        ledger.read(&goal?, branch, move |_, _, view| GetInFlightResponse { work: view.in_flight(at) }).await?,
        as_json,
    )
    .await
}

fn message<T: DeserializeOwned>(body: FromBody) -> Result<T, Failure> {
    from_json(body?.get()).map_err(|why| Failure(Status::invalid_argument(why)))
}

async fn authorize(State(api): State<Api>, body: FromBody) -> Reply<AuthorizeResponse> {
    Ok(Json(api.decide(Ok(message::<AuthorizeRequest>(body)?.event.unwrap_or_default())).await?))
}

async fn erase(State(api): State<Api>, body: FromBody) -> Reply<EraseResponse> {
    Ok(Json(api.ledger.erase(&api.intake, message(body)?).await?))
}

async fn holds(State(ledger): Shared, query: FromQuery<ListHoldsRequest>) -> Reply<ListHoldsResponse> {
    Ok(Json(ledger.list_holds(query?.0).await?))
}

async fn place_hold(State(api): State<Api>, body: FromBody) -> Reply<PlaceHoldResponse> {
    Ok(Json(api.ledger.place_hold(&api.intake, message(body)?).await?))
}

async fn lift_hold(State(api): State<Api>, id: FromPath<String>, body: FromBody) -> Reply<LiftHoldResponse> {
    Ok(Json(Ledger::lift_hold(&api.intake, LiftHoldRequest { id: id?.0, ..message(body)? }).await?))
}

async fn open_incident(State(api): State<Api>, body: FromBody) -> Reply<OpenIncidentResponse> {
    Ok(Json(api.ledger.open_incident(&api.intake, message(body)?).await?))
}

async fn extract(State(api): State<Api>, body: FromBody) -> Result<Response, Failure> {
    let IssueExtractResponse { hold, data: file, .. } = api.ledger.issue_extract(&api.intake, message(body)?).await?;
    let hold = hold.unwrap_or_default();
    let issued = hold.issued.unwrap_or_default();
    let name = format!("{}-{}{}.zip", hold.id, issued.number, if issued.provisional { "-provisional" } else { "" });
    let headers = [
        (CONTENT_TYPE, "application/zip".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
    ];
    Ok((headers, file).into_response())
}

async fn held(State(ledger): Shared, query: FromQuery<ListHeldRequest>) -> Reply<ListHeldResponse> {
    Ok(Json(ledger.list_held(query?.0).await?))
}

async fn answer(State(api): State<Api>, goal: FromPath<String>, body: FromBody) -> Reply<AnswerResponse> {
    Ok(Json(api.take_answer(AnswerRequest { goal: goal?.0, ..message(body)? }).await?))
}

async fn stop(State(api): State<Api>, goal: FromPath<String>, body: FromBody) -> Reply<StopResponse> {
    Ok(Json(api.take_stop(StopRequest { goal: goal?.0, ..message(body)? }).await?))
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
