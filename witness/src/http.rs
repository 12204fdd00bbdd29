//! The HTTP side: `add-checkpoint` for logs, and everything that auditors ask. Errors are one line of text.

use std::{path::PathBuf, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, State, rejection::StringRejection},
    http::{
        StatusCode,
        header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    },
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use counterfoil_forest::{Error, Listing, Order};
use counterfoil_service::{blocking, http_status, store_status, unread};
use counterfoil_tlog::merkle::Frontier;
use counterfoil_tlog::{AddCheckpoint, GoalKey, Hash, hash_lines};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tonic::Status;

use crate::{
    ledger::Ledger,
    plain::Added,
    proofs::{Listed, Under},
    verifier,
    witness::Witness,
};

/// The most leaf hashes in one answer.
const MAX_LEAVES: u64 = 4096;

type Shared = State<Arc<Witness>>;

pub fn routes(witness: Arc<Witness>, verifier: PathBuf) -> Router {
    Router::new()
        .route("/", get(Redirect::temporary("verify")))
        .route("/verify", get(move |state| page(state, verifier.clone())))
        .route("/add-checkpoint", post(add_checkpoint))
        .route("/{origin}/checkpoint", get(checkpoint))
        .route("/{origin}/root/{new}", get(root))
        .route("/{origin}/consistency/{old}/{new}", get(consistency))
        .route("/{origin}/policy", get(policy))
        .route("/{origin}/goals", get(goals))
        .route("/{origin}/goal/{goal}/checkpoint", get(goal_checkpoint))
        .route("/{origin}/goal/{goal}/proof/{index}", get(proof))
        .route("/{origin}/goal/{goal}/root/{new}", get(root))
        .route("/{origin}/goal/{goal}/consistency/{old}/{new}", get(consistency))
        .route("/{origin}/goal/{goal}/leaves/{old}/{new}", get(leaves))
        .route("/{origin}/alarms", get(alarms))
        .route("/{origin}/alarms/{id}", get(alarm))
        .route("/{origin}/alarms/{id}/push", get(alarm_push))
        .with_state(witness)
}

async fn answer<T: IntoResponse + Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Response {
    match blocking(work).await {
        Ok(body) => body.into_response(),
        Err(status) => refuse(&status),
    }
}

pub fn refuse(status: &Status) -> Response {
    (http_status(status.code()), format!("{}\n", status.message())).into_response()
}

/// Answers from the store of the ledger that `origin` names.
async fn read<T: IntoResponse + Send + 'static>(
    witness: Arc<Witness>,
    origin: String,
    work: impl FnOnce(&Witness, &Ledger) -> Result<T, Error> + Send + 'static,
) -> Response {
    answer(move || {
        let ledger = witness.ledger(&parse_origin(&origin)?)?;
        ledger.check_may_sign()?;
        work(&witness, ledger).map_err(store_status)
    })
    .await
}

fn parse_origin(text: &str) -> Result<Hash, Status> {
    Hash::from_hex(text).map_err(|_| Status::not_found("a route starts with the SHA-256 of the origin, in hexadecimal"))
}

fn parse_goal(text: &str) -> Result<GoalKey, Error> {
    text.parse().map_err(|_| Error::BadRequest("a goal is named by the SHA-256 of its id, in hexadecimal".into()))
}

async fn add_checkpoint(State(witness): Shared, body: Result<String, StringRejection>) -> Response {
    answer(move || {
        let body = body.map_err(|rejection| unread(&rejection))?;
        let request = body.parse::<AddCheckpoint>().map_err(|why| Status::invalid_argument(why.to_string()))?;
        Ok(match witness.add_checkpoint(&request)? {
            Added::Cosigned(signature) => signature.to_string().into_response(),
            Added::Conflict(size) => {
                (StatusCode::CONFLICT, [(CONTENT_TYPE, "text/x.tlog.size")], format!("{size}\n")).into_response()
            }
        })
    })
    .await
}

async fn checkpoint(State(witness): Shared, Path(origin): Path<String>) -> Response {
    answer(move || Ok(witness.checkpoint(&parse_origin(&origin)?)?.to_string())).await
}

/// A policy that trusts this witness for one ledger, so that an auditor need take no key from the ledger's operator.
async fn policy(State(witness): Shared, Path(origin): Path<String>) -> Response {
    answer(move || {
        let keys = &witness.ledger(&parse_origin(&origin)?)?.keys;
        if keys.is_empty() {
            return Err(Status::not_found("this witness is no longer given a key of that ledger"));
        }
        let logs: String = keys.iter().map(|key| format!("log {key}\n")).collect();
        Ok(format!("{logs}witness this {}\nquorum this\n", witness.keys.goals.verifier()))
    })
    .await
}

/// The page itself forbids all else, and only a header can keep another site from framing it.
async fn page(State(witness): Shared, path: PathBuf) -> Response {
    answer(move || Ok(([(CONTENT_SECURITY_POLICY, "frame-ancestors 'none'")], Html(verifier::page(&witness, &path)?))))
        .await
}

/// One or two sizes of a goal's tree, or with no goal of the root log.
#[derive(Deserialize)]
struct Sizes {
    origin: String,
    goal: Option<String>,
    #[serde(default)]
    old: u64,
    new: u64,
}

async fn root(State(witness): Shared, Path(Sizes { origin, goal, new, .. }): Path<Sizes>) -> Response {
    read(witness, origin, move |_, ledger| {
        ledger.with_tree(goal.as_deref().map(parse_goal).transpose()?, |tree| Ok(hash_lines(&[tree.root(new)?])))
    })
    .await
}

async fn consistency(State(witness): Shared, Path(Sizes { origin, goal, old, new }): Path<Sizes>) -> Response {
    read(witness, origin, move |_, ledger| {
        ledger.with_tree(goal.as_deref().map(parse_goal).transpose()?, |tree| {
            Ok(hash_lines(&tree.consistency(old, new)?))
        })
    })
    .await
}

/// The leaf hashes from `old` up to `new`, after the frontier at `old`. Together they make the root at `new`.
async fn leaves(State(witness): Shared, Path(Sizes { origin, goal, old, new }): Path<Sizes>) -> Response {
    read(witness, origin, move |_, ledger| {
        ledger.with_tree(goal.as_deref().map(parse_goal).transpose()?, |tree| {
            if old >= new || new - old > MAX_LEAVES {
                return Err(Error::BadRequest(format!("ask for 1 to {MAX_LEAVES} leaves")));
            }
            if new > tree.size()? {
                return Err(Error::OutOfRange("this witness has not seen so many events of that goal".into()));
            }
            Ok(hash_lines(Frontier::load(tree, old)?.peaks()) + &hash_lines(&tree.leaves(old..new)?))
        })
    })
    .await
}

async fn goal_checkpoint(State(witness): Shared, Path((origin, goal)): Path<(String, String)>) -> Response {
    answer(move || {
        let (origin, goal) = (parse_origin(&origin)?, parse_goal(&goal).map_err(store_status)?);
        Ok(witness.goal_checkpoint(&origin, goal)?.to_string())
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProofQuery {
    checkpoint: Option<u64>,
    from: Option<u64>,
}

async fn proof(
    State(witness): Shared,
    Path((origin, goal, index)): Path<(String, String, u64)>,
    Query(query): Query<ProofQuery>,
) -> Response {
    let under = query.checkpoint.map_or(Under::EarliestFrom(query.from.unwrap_or(0)), Under::Exactly);
    read(witness, origin, move |witness, ledger| {
        Ok(ledger.prove(parse_goal(&goal)?, index, under, &witness.keys.goals)?.to_string())
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GoalsQuery {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    grown_since: Option<Timestamp>,
    grown_until: Option<Timestamp>,
    order: Direction,
    page_size: u32,
    page_token: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Direction {
    #[default]
    Oldest,
    Newest,
}

async fn goals(State(witness): Shared, Path(origin): Path<String>, Query(query): Query<GoalsQuery>) -> Response {
    read(witness, origin, move |_, ledger| {
        let nanos = |time: Timestamp| time.as_nanosecond().clamp(0, u64::MAX.into()) as u64;
        let period = (query.grown_since.is_some() || query.grown_until.is_some())
            .then(|| query.grown_since.map_or(0, nanos)..query.grown_until.map_or(u64::MAX, nanos));
        let listing = Listing {
            since: query.since.map(nanos),
            until: query.until.map(nanos),
            order: match query.order {
                Direction::Oldest => Order::OldestFirst,
                Direction::Newest => Order::NewestFirst,
            },
            page_size: query.page_size,
            page_token: &query.page_token,
        };
        let (goals, next_page_token) = ledger.goals(&listing, period)?;
        let goals = goals.into_iter().map(|Listed { goal, size, gained }| {
            let first_seen = Timestamp::from_nanosecond(goal.tree_id.into()).ok();
            let mut listed = json!({"key": goal.key.to_string(), "events": size, "first_seen": first_seen});
            if let Some(gained) = gained {
                listed["gained"] = json!(gained);
            }
            listed
        });
        Ok(Json(json!({"goals": goals.collect::<Vec<_>>(), "next_page_token": next_page_token})))
    })
    .await
}

async fn alarms(State(witness): Shared, Path(origin): Path<String>) -> Response {
    answer(move || Ok(Json(json!({"alarms": witness.alarms.of(&parse_origin(&origin)?).map_err(store_status)?})))).await
}

/// One alarm with its push, which `counterfoil verify` can check by itself.
async fn alarm(State(witness): Shared, Path((origin, id)): Path<(String, String)>) -> Response {
    answer(move || {
        let origin = parse_origin(&origin)?;
        let found = witness.alarms.of(&origin).map_err(store_status)?.into_iter().find(|alarm| alarm.id == id);
        let mut alarm = json!(found.ok_or_else(|| Status::not_found("there is no such alarm"))?);
        if let Some(push) = witness.alarms.push(&origin, &id).map_err(store_status)? {
            alarm["push"] = BASE64_STANDARD.encode(push).into();
        }
        Ok(Json(alarm))
    })
    .await
}

async fn alarm_push(State(witness): Shared, Path((origin, id)): Path<(String, String)>) -> Response {
    answer(move || {
        let push = witness.alarms.push(&parse_origin(&origin)?, &id).map_err(store_status)?;
        push.ok_or_else(|| Status::not_found("there is no such alarm, or it has no push"))
    })
    .await
}
