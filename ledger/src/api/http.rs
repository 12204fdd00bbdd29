//! HTTP: the gRPC calls as JSON under `/v1`, and the root log as tiles under `/log`.

use std::sync::LazyLock;

use axum::{
    Json, Router,
    body::Body,
    extract::{
        FromRequestParts, Path, Query,
        rejection::{JsonRejection, PathRejection, QueryRejection},
    },
    handler::Handler,
    http::{
        Method,
        header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE},
        request::Parts,
    },
    response::{IntoResponse, Response},
    routing::{self, MethodRouter},
};
use counterfoil_proto::{from_json, ledger::*};
use counterfoil_service::blocking;
use counterfoil_tlog::tile::Tile;
use counterfoil_views::write_json;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tonic::Status;

use super::{
    Api, Call,
    failure::{Failure, JSON},
    openapi::{Answer, Operation, describe},
    runtime,
};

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

type Route = (Operation, MethodRouter<Api>);

fn get<T: 'static>(path: &'static str, rpc: &'static str, answer: Answer, handler: impl Handler<T, Api>) -> Route {
    (Operation { method: Method::GET, path, rpc, answer }, routing::get(handler))
}

fn post<T: 'static>(path: &'static str, rpc: &'static str, answer: Answer, handler: impl Handler<T, Api>) -> Route {
    (Operation { method: Method::POST, path, rpc, answer }, routing::post(handler))
}

/// The router and the OpenAPI description are both made from this.
fn table() -> Vec<Route> {
    use Answer::{AsAsked, File, Message, Response, Stream, Tree};
    vec![
        post("/v1/events", "Append", AsAsked, runtime::append),
        post("/v1/authorize", "Authorize", AsAsked, runtime::authorize),
        get("/v1/watch", "Watch", Stream, runtime::watch),
        get("/v1/goals", "ListGoals", Response, goals),
        get("/v1/goals/{goal}", "GetGoal", Message("Goal"), goal),
        get("/v1/goals/{goal}/events", "ListEvents", Response, events),
        get("/v1/goals/{goal}/tree", "GetTree", Tree, tree),
        get("/v1/goals/{goal}/receipt", "GetReceipt", Response, receipt),
        get("/v1/goals/{goal}/undo-plan", "GetUndoPlan", Response, undo_plan),
        get("/v1/goals/{goal}/in-flight", "GetInFlight", Response, in_flight),
        post("/v1/goals/{goal}/answer", "Answer", Response, answer),
        post("/v1/goals/{goal}/stop", "Stop", Response, stop),
        post("/v1/goals/{goal}/settle", "Settle", Response, settle),
        get("/v1/limits", "GetLimits", Response, limits),
        post("/v1/ceilings", "SetCeilings", Response, set_ceilings),
        post("/v1/prices", "SetPrices", Response, set_prices),
        post("/v1/bans", "Ban", Response, ban),
        post("/v1/bans/{id}/lift", "LiftBan", Response, lift_ban),
        get("/v1/mandates/{mandate}", "GetMandate", Response, mandate),
        get("/v1/feed", "ReadFeed", Response, feed),
        get("/v1/overview", "GetOverview", Response, overview),
        post("/v1/signatures", "Sign", Response, sign),
        get("/v1/held-requests", "ListHeldRequests", Response, held),
        post("/v1/erase", "Erase", Response, erase),
        post("/v1/retire", "Retire", Response, retire),
        get("/v1/holds", "ListHolds", Response, holds),
        post("/v1/holds", "PlaceHold", Response, place_hold),
        post("/v1/holds/{id}/lift", "LiftHold", Response, lift_hold),
        post("/v1/incidents", "OpenIncident", Response, open_incident),
        post("/v1/extracts", "IssueExtract", File("application/zip"), extract),
        post("/v1/extracts/preview", "PreviewExtract", Response, preview),
        get("/v1/goals/{goal}/subjects/{subject}", "ExportSubject", Response, subject),
        get("/v1/goals/{goal}/proof/{index}", "GetInclusionProof", Response, inclusion),
        get("/v1/goals/{goal}/consistency/{old_size}/{new_size}", "GetConsistencyProof", Response, consistency),
        get("/v1/consistency/{old_size}/{new_size}", "GetConsistencyProof", Response, consistency),
        get("/v1/goals/{goal}/evidence", "GetEvidence", File(JSON), evidence),
        get("/v1/checkpoint", "GetCheckpoint", Response, checkpoints),
        get("/v1/witnesses", "ListWitnesses", Response, async |call: Call| Json(call.reader.witnesses())),
        get("/v1/status", "GetStatus", Response, async |call: Call| Json(call.status())),
    ]
}

static DESCRIPTION: LazyLock<String> =
    LazyLock::new(|| format!("{:#}\n", describe(table().into_iter().map(|(operation, _)| operation))));

pub(crate) fn routes() -> Router<Api> {
    let routes = table().into_iter().fold(Router::new(), |routes, (it, handler)| routes.route(it.path, handler));
    routes
        .route("/v1/openapi.json", routing::get(async || ([(CONTENT_TYPE, JSON)], DESCRIPTION.as_str())))
        .route("/log/checkpoint", routing::get(log_checkpoint))
        .route("/log/tile/{*path}", routing::get(tile))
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
    Ok(([(CONTENT_TYPE, JSON)], json).into_response())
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

async fn sign(call: Call, body: FromBody) -> Reply<SignResponse> {
    Ok(Json(call.sign(message(body)?).await?))
}

async fn erase(call: Call, body: FromBody) -> Reply<EraseResponse> {
    Ok(Json(call.erase(message(body)?).await?))
}

async fn retire(call: Call, body: FromBody) -> Reply<RetireResponse> {
    Ok(Json(call.retire(message(body)?).await?))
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
    Ok(([(CONTENT_TYPE, JSON)], Body::from_stream(parts)))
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
