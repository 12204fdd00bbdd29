//! Buckets that cannot be used. These tests need no emulator.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
};

use super::{minio::Minio, relay::serve, store::Emulator};
use crate::world::*;

/// An S3 that pays no heed to `If-Match`, and to `If-None-Match` only if it `heeds_absent`.
fn careless_store(heeds_absent: bool) -> Router {
    let objects = Arc::new(Mutex::new(HashMap::<String, Bytes>::new()));
    Router::new().fallback(async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        let (mut objects, name) = (objects.lock().unwrap(), uri.path().to_owned());
        let is_refused = heeds_absent && headers.contains_key("if-none-match") && objects.contains_key(&name);
        let (status, body) = match method {
            Method::PUT if is_refused => (StatusCode::PRECONDITION_FAILED, Bytes::new()),
            Method::PUT => (StatusCode::OK, objects.insert(name, body).unwrap_or_default()),
            Method::GET => (StatusCode::OK, objects[&name].clone()),
            _ => (StatusCode::OK, "<DeleteResult><Deleted><Key>probe</Key></Deleted></DeleteResult>".into()),
        };
        (status, [("etag", "\"1\""), ("last-modified", "Sun, 27 Dec 2026 10:00:00 GMT")], body)
    })
}

#[test]
fn a_store_that_ignores_a_condition_is_refused_and_the_ledger_stays_local() {
    let mut world = World::new();
    world.append(&calls("a", 0..1));
    world.ledger.stop().unwrap();
    for (heeds_absent, lack) in [(false, "create-if-absent"), (true, "replace-if-unchanged")] {
        let (url, _server) = serve(careless_store(heeds_absent));
        let mut command = service_command(&world, "ledger serve ledger --policy policy --bucket s3://evidence/prod");
        Ran::of(Minio.point(&mut command, &url)).says(2, &format!("does not enforce {lack}"));
    }
    let (url, _server) = serve(careless_store(true));
    let mut command = service_command(&world, "ledger serve ledger --policy policy --bucket s3://evidence/prod");
    Ran::of(Minio.point(&mut command, &url).env_remove("AWS_ALLOW_HTTP")).says(2, "AWS_ALLOW_HTTP");
    for url in ["file:///tmp/bucket", "http://127.0.0.1:9/evidence"] {
        world.admin(&format!("ledger serve ledger --policy policy --bucket {url}")).says(2, "write s3://BUCKET/PREFIX");
    }
    let (url, _server) = serve(Router::new().fallback(async || {
        let document =
            "<?xml version=\"1.0\"?>\n<Error><Code>NoSuchBucket</Code><Message>It does not exist.</Message></Error>";
        (StatusCode::NOT_FOUND, document)
    }));
    let mut command = service_command(&world, "ledger serve ledger --policy policy --bucket s3://evidence/prod");
    Ran::of(Minio.point(&mut command, &url))
        .says(2, ": 404 Not Found: NoSuchBucket: It does not exist; make the bucket first");
    world.admin("ledger serve ledger --policy absent --disk-cache 4096").says(2, "--disk-cache needs --bucket");
    for option in ["--disk-cache", "--read-cache"] {
        world.admin(&format!("ledger serve ledger --policy absent {option} 4G")).says(2, "such as 4096 for 4 GiB");
    }
    world.restart_ledger(&[]);
    assert_eq!(stored(&world.append(&calls("a", 1..2))[0]).index, 1);
}
