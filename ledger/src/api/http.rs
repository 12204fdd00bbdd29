//! HTTP: the gRPC calls as JSON under `/v1`, and the root log as tiles under `/log`.

use axum::{
    Json, Router,
    body::Body,
    extract::{
        FromRequestParts, Path, Query,
        rejection::{JsonRejection, PathRejection, QueryRejection},
    },
    http::{
        header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE},
        request::Parts,
    },
    response::{IntoResponse, Response},
    routing::{get, post},
};
use counterfoil_proto::{from_json, ledger::*};
use counterfoil_service::blocking;
use counterfoil_tlog::tile::Tile;
use counterfoil_views::write_json;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tonic::Status;

use super::{Api, Call, failure::Failure};

type FromPath<T> = Result<Path<T>, PathRejection>;
type FromQuery<T> = Result<Query<T>, QueryRejection>;
type FromBody = Result<Json<Box<RawValue>>, JsonRejection>;
type Reply<T> = Result<Json<T>, Failure>;

impl FromRequestParts<Api> for Call {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Result<Self, Failure> {
        Ok(api.call(&request.extensions)?)
    }
}

pub(crate) fn routes() -> Router<Api> {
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
        .route("/v1/goals/{goal}/settle", post(settle))
        .route("/v1/limits", get(limits))
        .route("/v1/ceilings", post(set_ceilings))
        .route("/v1/prices", post(set_prices))
        .route("/v1/bans", post(ban))
        .route("/v1/bans/{id}/lift", post(lift_ban))
        .route("/v1/mandates/{mandate}", get(mandate))
        .route("/v1/feed", get(feed))
        .route("/v1/overview", get(overview))
        .route("/v1/authorize", post(authorize))
        .route("/v1/signatures", post(sign))
        .route("/v1/held-requests", get(held))
        .route("/v1/erase", post(erase))
        .route("/v1/holds", get(holds).post(place_hold))
        .route("/v1/holds/{id}/lift", post(lift_hold))
        .route("/v1/incidents", post(open_incident))
        .route("/v1/extracts", post(extract))
        .route("/v1/extracts/preview", post(preview))
        .route("/v1/goals/{goal}/subjects/{subject}", get(subject))
        .route("/v1/goals/{goal}/proof/{index}", get(inclusion))
        .route("/v1/goals/{goal}/consistency/{old_size}/{new_size}", get(consistency))
        .route("/v1/goals/{goal}/evidence", get(evidence))
        .route("/v1/consistency/{old_size}/{new_size}", get(consistency))
        .route("/v1/checkpoint", get(checkpoints))
        .route("/v1/witnesses", get(async |call: Call| Json(call.reader.witnesses())))
        .route("/v1/status", get(async |call: Call| Json(call.status())))
        .route("/log/checkpoint", get(log_checkpoint))
        .route("/log/tile/{*path}", get(tile))
}

async fn goals(Call { reader, .. }: Call, query: FromQuery<ListGoalsRequest>) -> Reply<ListGoalsResponse> {
    Ok(Json(reader.list_goals(query?.0).await?))
}

async fn goal(Call { reader, .. }: Call, goal: FromPath<String>) -> Reply<Option<Goal>> {
    Ok(Json(reader.get_goal(&goal?).await?.goal))
}

async fn events(call: Call, goal: FromPath<String>, query: FromQuery<ListEventsRequest>) -> Reply<ListEventsResponse> {
    Ok(Json(call.list_events(ListEventsRequest { goal: goal?.0, ..query?.0 }).await?))
}

/// Writes a reading as JSON off the network's threads.
async fn render<T: Send + 'static>(reading: T, write: fn(&mut Vec<u8>, &T) -> std::io::Result<()>) -> Reading {
    let mut json = Vec::new();
    let json = blocking(move || Ok(write(&mut json, &reading).map(|()| json)?)).await?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

fn as_json(out: &mut Vec<u8>, reading: &impl Serialize) -> std::io::Result<()> {
    Ok(serde_json::to_writer(out, reading)?)
}

type Reading = Result<Response, Failure>;

async fn tree(call: Call, goal: FromPath<String>, query: FromQuery<GetTreeRequest>) -> Reading {
    render(call.tree(&goal?, query?.0.branch).await?, write_json).await
}

async fn receipt(Call { reader, .. }: Call, goal: FromPath<String>, query: FromQuery<GetReceiptRequest>) -> Reading {
    let read = reader.read(&goal?, query?.0.branch, |_, _, view| GetReceiptResponse { lines: view.receipt() }).await?;
    render(read, as_json).await
}

async fn undo_plan(Call { reader, .. }: Call, goal: FromPath<String>, query: FromQuery<GetUndoPlanRequest>) -> Reading {
    let read =
        reader.read(&goal?, query?.0.branch, |_, _, view| GetUndoPlanResponse { changes: view.undo_plan() }).await?;
    render(read, as_json).await
}

async fn in_flight(Call { reader, .. }: Call, goal: FromPath<String>, query: FromQuery<GetInFlightRequest>) -> Reading {
    let GetInFlightRequest { branch, at, .. } = query?.0;
    render(
        reader.read(&goal?, branch, move |_, _, view| GetInFlightResponse { work: view.in_flight(at) }).await?,
        as_json,
    )
    .await
}

fn message<T: DeserializeOwned>(body: FromBody) -> Result<T, Failure> {
    from_json(body?.get()).map_err(|why| Failure(Status::invalid_argument(why)))
}

async fn authorize(call: Call, body: FromBody) -> Reply<AuthorizeResponse> {
    let request = call
        .turns
        .clone()
        .offload(body.as_ref().map_or(0, |json| json.get().len()), || message::<AuthorizeRequest>(body))
        .await??;
    Ok(Json(call.authorize(request).await?))
}

async fn sign(call: Call, body: FromBody) -> Reply<SignResponse> {
    Ok(Json(call.sign(message(body)?).await?))
}

async fn erase(call: Call, body: FromBody) -> Reply<EraseResponse> {
    Ok(Json(call.erase(message(body)?).await?))
}

async fn holds(call: Call, query: FromQuery<ListHoldsRequest>) -> Reply<ListHoldsResponse> {
    Ok(Json(call.custody.list_holds(query?.0).await?))
}

async fn place_hold(call: Call, body: FromBody) -> Reply<PlaceHoldResponse> {
    Ok(Json(call.place_hold(message(body)?).await?))
}

async fn lift_hold(call: Call, id: FromPath<String>, body: FromBody) -> Reply<LiftHoldResponse> {
    Ok(Json(call.lift_hold(LiftHoldRequest { id: id?.0, ..message(body)? }).await?))
}

async fn open_incident(call: Call, body: FromBody) -> Reply<OpenIncidentResponse> {
    Ok(Json(call.open_incident(message(body)?).await?))
}

async fn extract(call: Call, body: FromBody) -> Result<Response, Failure> {
    Ok(extract_file(call.issue_extract(message(body)?).await?))
}

async fn preview(call: Call, body: FromBody) -> Reading {
    render(call.preview_extract(message(body)?).await?, as_json).await
}

async fn subject(call: Call, path: FromPath<(String, String)>, query: FromQuery<ExportSubjectRequest>) -> Reading {
    let Path((goal, subject)) = path?;
    render(call.export_subject(ExportSubjectRequest { goal, subject, ..query?.0 }).await?, as_json).await
}

pub(crate) fn extract_file(IssueExtractResponse { hold, data: file, .. }: IssueExtractResponse) -> Response {
    let hold = hold.unwrap_or_default();
    let issued = hold.issued.unwrap_or_default();
    let name = format!("{}-{}{}.zip", hold.id, issued.number, if issued.provisional { "-provisional" } else { "" });
    let headers = [
        (CONTENT_TYPE, "application/zip".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
    ];
    (headers, file).into_response()
}

async fn held(Call { reader, .. }: Call, query: FromQuery<ListHeldRequestsRequest>) -> Reply<ListHeldRequestsResponse> {
    Ok(Json(reader.list_held_requests(query?.0).await?))
}

async fn answer(call: Call, goal: FromPath<String>, body: FromBody) -> Reply<AnswerResponse> {
    Ok(Json(call.answer(AnswerRequest { goal: goal?.0, ..message(body)? }).await?))
}

async fn stop(call: Call, goal: FromPath<String>, body: FromBody) -> Reply<StopResponse> {
    Ok(Json(call.stop(StopRequest { goal: goal?.0, ..message(body)? }).await?))
}

async fn settle(call: Call, goal: FromPath<String>, body: FromBody) -> Reply<SettleResponse> {
    Ok(Json(call.settle(SettleRequest { goal: goal?.0, ..message(body)? }).await?))
}

async fn limits(call: Call) -> Reply<GetLimitsResponse> {
    Ok(Json(call.control().limits().await?))
}

async fn set_ceilings(call: Call, body: FromBody) -> Reply<SetCeilingsResponse> {
    Ok(Json(call.set_ceilings(message(body)?).await?))
}

async fn set_prices(call: Call, body: FromBody) -> Reply<SetPricesResponse> {
    Ok(Json(call.set_prices(message(body)?).await?))
}

async fn ban(call: Call, body: FromBody) -> Reply<BanResponse> {
    Ok(Json(call.ban(message(body)?).await?))
}

async fn lift_ban(call: Call, id: FromPath<String>, body: FromBody) -> Reply<LiftBanResponse> {
    Ok(Json(call.lift_ban(LiftBanRequest { id: id?.0, ..message(body)? }).await?))
}

async fn mandate(call: Call, name: FromPath<String>, query: FromQuery<GetMandateRequest>) -> Reply<GetMandateResponse> {
    Ok(Json(call.control().mandate(GetMandateRequest { mandate: name?.0, ..query?.0 }).await?))
}

async fn feed(call: Call, query: FromQuery<ReadFeedRequest>) -> Reply<ReadFeedResponse> {
    Ok(Json(call.read_feed(query?.0).await?))
}

async fn overview(Call { reader, .. }: Call, query: FromQuery<GetOverviewRequest>) -> Reply<GetOverviewResponse> {
    Ok(Json(reader.overview(query?.0).await?))
}

async fn inclusion(Call { reader, .. }: Call, path: FromPath<(String, u32)>) -> Reply<GetInclusionProofResponse> {
    let Path((goal, index)) = path?;
    Ok(Json(reader.inclusion_proof(&goal, index).await?))
}

#[derive(Deserialize)]
struct Sizes {
    #[serde(default)]
    goal: String,
    old_size: u64,
    new_size: u64,
}

async fn consistency(Call { reader, .. }: Call, path: FromPath<Sizes>) -> Reply<GetConsistencyProofResponse> {
    let Path(Sizes { goal, old_size, new_size }) = path?;
    Ok(Json(reader.consistency_proof(GetConsistencyProofRequest { goal, old_size, new_size }).await?))
}

async fn evidence(
    call: Call,
    goal: FromPath<String>,
    query: FromQuery<GetEvidenceRequest>,
) -> Result<impl IntoResponse, Failure> {
    let parts = call.evidence(GetEvidenceRequest { goal: goal?.0, ..query?.0 }).await?;
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(parts)))
}

async fn checkpoints(Call { reader, .. }: Call) -> Reply<GetCheckpointResponse> {
    Ok(Json(reader.checkpoints().await?))
}

async fn log_checkpoint(Call { reader, .. }: Call) -> Result<impl IntoResponse, Failure> {
    Ok(([(CACHE_CONTROL, "no-cache")], reader.checkpoints().await?.witnessed))
}

async fn tile(Call { reader, .. }: Call, path: FromPath<String>) -> Result<impl IntoResponse, Failure> {
    let tile = path?.parse::<Tile>().map_err(|why| Status::not_found(why.to_string()))?;
    Ok(([(CACHE_CONTROL, "public, max-age=31536000, immutable")], reader.tile(tile).await?))
}
