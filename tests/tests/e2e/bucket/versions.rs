//! Buckets that keep what is replaced or deleted, by versioning or by soft delete.

use std::{
    collections::{BTreeMap, HashMap},
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query, State},
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use counterfoil::local::Service;
use serde_json::json;

use super::{
    cluster::*,
    minio::Minio,
    relay::{Relay, Rule, serve},
};
use crate::world::*;

const NOT_GONE: &str = "NOT GONE from the bucket";

#[test]
#[ignore = "needs an object store"]
fn no_ledger_moves_onto_a_bucket_that_keeps_copies_and_one_that_is_there_says_so() {
    let (mut cluster, relay) = Cluster::behind_a_relay();
    cluster.world.append(&[call("a", 0), call("b", 1)]);
    assert!(!cluster.world.cli("erase a --reason asked").says(0, "erased").contains(NOT_GONE));
    cluster.world.ledger.stop().unwrap();
    let setting = keep_copies(&cluster, &relay);
    cluster.world.ledger = cluster.start_through("ledger", &relay.url, &[]);
    eventually("it leads", || leads(&cluster.world.ledger));
    for order in ["erase b --dry-run", "erase b", "retire b --early"] {
        assert!(cluster.world.cli(&format!("{order} --reason asked")).says(0, NOT_GONE).contains(setting));
    }

    cluster.world.admin("ledger init other --origin other.example/prod").says(0, "");
    let line = format!("ledger serve other --policy policy --bucket {}", cluster.store.url("evidence/other"));
    let key = cluster.world.admin("ledger keys other").says(0, "");
    cluster.world.write("policy", format!("log {key}quorum none\n"));
    let mut command = service_command(&cluster.world, &line);
    assert_refused(cluster.store.emulator.point(&mut command, &relay.url), setting);
}

/// Turns on the setting that the emulator's cloud has, and returns how the ledger names it.
fn keep_copies(cluster: &Cluster, relay: &Relay) -> &'static str {
    if cluster.store.emulator.scheme() == "s3" {
        Minio::turn_versioning_on(&cluster.store.server.url);
        return "has versioning on";
    }
    relay.enforce(Some(Rule::SoftDelete));
    "has soft delete on"
}

#[track_caller]
fn assert_refused(serve: &mut Command, why: &str) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let started = Service::start(serve.args(["--listen", &own_address()]).stderr(log.reopen().unwrap()));
    let said = std::fs::read_to_string(log.path()).unwrap();
    assert!(started.is_err() && said.contains(why) && said.contains("--allow-old-versions"), "{said}");
}

#[derive(Clone, Copy, PartialEq)]
enum Keeps {
    Nothing,
    Versions,
    SoftDeleted,
    /// It does not let the ledger find out.
    Secret,
}

/// As much of Google Cloud Storage as a ledger uses.
struct Google {
    keeps: Keeps,
    /// Every object that was stored, with its name. Its generation is its place here, counted from 1.
    history: Vec<(String, Bytes)>,
    live: BTreeMap<String, usize>,
}

type Shared = State<Arc<Mutex<Google>>>;
type Parameters = Query<HashMap<String, String>>;

async fn object(
    State(google): Shared,
    Path(name): Path<String>,
    Query(query): Parameters,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut google = google.lock().unwrap();
    let live = google.live.get(&name).copied();
    let generation = match method {
        Method::PUT => {
            if headers.get("x-goog-if-generation-match").is_some_and(|it| *it != live.unwrap_or(0).to_string()) {
                return StatusCode::PRECONDITION_FAILED.into_response();
            }
            google.history.push((name.clone(), body));
            let generation = google.history.len();
            google.live.insert(name, generation);
            Some(generation)
        }
        Method::DELETE => google.live.remove(&name),
        _ => match query.get("generation") {
            Some(asked) => asked.parse().ok().filter(|it| google.keeps == Keeps::Versions || Some(*it) == live),
            None => live,
        },
    };
    let Some(generation) = generation else { return StatusCode::NOT_FOUND.into_response() };
    let headers = [
        ("x-goog-generation", generation.to_string()),
        ("etag", format!("\"{generation}\"")),
        ("last-modified", "Sun, 27 Dec 2026 10:00:00 GMT".into()),
    ];
    (headers, google.history[generation - 1].1.clone()).into_response()
}

async fn list(State(google): Shared, Query(query): Parameters) -> String {
    let (google, after) = (google.lock().unwrap(), query.get("start-after").cloned().unwrap_or_default());
    let names = google.live.keys().filter(|name| name.starts_with(&query["prefix"]) && **name > after);
    let entry = |name| {
        format!("<Contents><Key>{name}</Key><Size>1</Size><LastModified>2026-12-27T10:00:00Z</LastModified></Contents>")
    };
    format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(names.map(entry)))
}

async fn list_soft_deleted(State(google): Shared, Query(query): Parameters, headers: HeaderMap) -> Response {
    let google = google.lock().unwrap();
    assert!(query["softDeleted"] == "true" && headers["authorization"] == "Bearer only-for-this-test");
    let names = google.history.iter().map(|(name, _)| name).filter(|name| name.starts_with(&query["prefix"]));
    match google.keeps {
        Keeps::SoftDeleted => {
            Json(json!({"items": Vec::from_iter(names.map(|it| json!({"name": it})))})).into_response()
        }
        Keeps::Secret => StatusCode::FORBIDDEN.into_response(),
        _ => (StatusCode::BAD_REQUEST, "Soft delete policy is required to list soft-deleted versions").into_response(),
    }
}

#[test]
fn googles_default_of_soft_delete_is_refused_unless_the_operator_accepts_it() {
    for accepts in [false, true] {
        let mut world = World::new();
        world.append(&calls("a", 0..1));
        world.ledger.stop().unwrap();
        let google =
            Arc::new(Mutex::new(Google { keeps: Keeps::SoftDeleted, history: Vec::new(), live: BTreeMap::new() }));
        let routes = Router::new().route("/evidence", get(list)).route("/evidence/{*name}", any(object));
        let (url, _server) =
            serve(routes.route("/storage/v1/b/evidence/o", get(list_soft_deleted)).with_state(google.clone()));
        let command = || {
            let mut command =
                service_command(&world, "ledger serve ledger --policy policy --bucket gs://evidence/prod");
            command.env_clear().envs([("GOOGLE_BASE_URL", &*url), ("GOOGLE_ALLOW_HTTP", "true")]);
            command.env("GOOGLE_BEARER_TOKEN", "only-for-this-test").env("RUST_LOG", "error");
            command
        };
        let mut start = command();
        if accepts {
            start.arg("--allow-old-versions");
        } else {
            for (keeps, why) in [
                (Keeps::SoftDeleted, "has soft delete on"),
                (Keeps::Versions, "has versioning on"),
                (Keeps::Secret, "does not say whether it keeps deleted objects (it answers 403"),
            ] {
                google.lock().unwrap().keeps = keeps;
                assert_refused(&mut command(), why);
            }
            assert!(google.lock().unwrap().history.iter().all(|(name, _)| name.starts_with("prod/probes/")));
            google.lock().unwrap().keeps = Keeps::Nothing;
        }
        world.ledger = Service::start(start.args(["--listen", world.ledger.address()])).unwrap();
        eventually("it leads", || leads(&world.ledger));
        assert_eq!(world.cli("erase a --reason asked").says(0, "erased").contains(NOT_GONE), accepts);
    }
}
