//! Moving a ledger onto a bucket, and starting a new machine from it.

use axum::http::Method;
use counterfoil::local::Service;
use counterfoil_proto::{event::Event, ledger::Wait};

use super::{
    cluster::*,
    relay::{Mishap, Relay},
    store::Store,
};
use crate::world::*;

const FETCHED: &str = "all content has been fetched";

#[test]
#[ignore = "needs an object store"]
fn a_local_ledger_moves_and_a_new_machine_needs_only_the_keys() {
    let world = World::new();
    let large = |number| Event { content: [("text".into(), "x".repeat(900_000))].into(), ..call("large", number) };
    one_by_one(&world.ledger, &(0..12).map(large).collect::<Vec<_>>());
    world.append_witnessed(&calls("a", 0..50));
    world.cli("erase a --event #3 --reason asked").says(0, "");
    let (events, proof) = (world.ledger_json("/v1/goals/a/events"), ok(world.ask_ledger("/v1/goals/a/proof/1")));
    let mut cluster = Cluster::moving(world, &[]);
    let moved =
        cluster.store.list("content/").into_iter().filter(|name| name.starts_with("content/00000000000000000000-"));
    assert_eq!(moved.count(), 3);
    cluster.world.append_witnessed(&calls("b", 0..2));

    let keys = cluster.world.read("ledger/keys");
    // The secret is the fifth field, and its base64 may have a `+` of its own.
    assert_eq!(cluster.store.with(keys.trim().splitn(5, '+').nth(4).unwrap()), [] as [String; 0]);
    let mut new = cluster.start("new", &[]);
    kill(&mut cluster.world.ledger);
    cluster.world.admin("ledger serve ledger --policy policy").says(2, "belongs to a bucket");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&ok(get(&format!("{}/v1/goals/a/events", new.url)))).unwrap(),
        events
    );
    assert_eq!(ok(get(&format!("{}/v1/goals/a/proof/1", new.url))), proof);
    append(&new.url, &calls("a", 0..60), 60, Wait::Witnessed);
    cluster.wait_for_log("new", FETCHED);
    cluster.require_sound("new", &mut new, 12 + 61 + 2);
}

#[test]
#[ignore = "needs an object store"]
fn a_move_that_is_cut_short_leaves_the_ledger_usable_and_goes_on() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..5));
    world.ledger.stop().unwrap();
    let cluster = Cluster { world, store: Store::start() };
    let relay = Relay::to(&cluster.store.server.url);
    relay.arm(Method::PUT, "/parts/", Mishap::Held, 1);
    let child = cluster.command("ledger", &relay.url).stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut moving = Service { child, url: String::new() };
    relay.wait_for_hit();
    kill(&mut moving);
    cluster.refused("new").says(2, "holds no ledger yet");
    Service::start(&mut cluster.world.pair.ledger(&own_address())).unwrap().stop().unwrap();
    let _leader = cluster.start("ledger", &[]);
    let mut new = cluster.start("new", &[]);
    cluster.wait_for_log("new", FETCHED);
    cluster.require_sound("new", &mut new, 5);
}

#[test]
#[ignore = "needs an object store"]
fn a_new_machine_reads_nothing_from_before_the_last_snapshot_to_start() {
    let cluster = Cluster::new(&["--snapshot-commits", "10"]);
    let mut events = 0;
    while cluster.log("ledger").matches("a snapshot is in the bucket").count() < 4 {
        events += one_by_one(&cluster.world.ledger, &calls("a", events..events + 5)).len();
    }
    let mut cluster = cluster;
    cluster.world.ledger.stop().unwrap();
    let snapshots = cluster.store.list("snapshots/");
    assert_eq!(snapshots.len(), 2);
    let listed: String =
        snapshots.iter().map(|name| String::from_utf8(cluster.store.get(name).unwrap()).unwrap()).collect();
    assert!(cluster.store.list("parts/").iter().all(|part| listed.contains(&part["parts/".len()..])));

    // Older content is fetched afterwards, and until then when it is read.
    let relay = Relay::to(&cluster.store.server.url);
    relay.arm(Method::GET, cluster.store.with("private 0").remove(0).leak(), Mishap::Held, 1);
    let mut new = cluster.start_through("new", &relay.url, &[]);
    relay.wait_for_hit();
    assert!(ok(get(&format!("{}/v1/goals/a/events", new.url))).contains("\"private 0\""));
    relay.release();
    cluster.wait_for_log("new", FETCHED);
    cluster.require_sound("new", &mut new, events);
}

#[test]
#[ignore = "needs an object store"]
fn one_request_without_an_answer_does_not_undo_a_download() {
    let cluster = Cluster::new(&[]);
    cluster.world.append(&calls("a", 0..2));
    let relay = Relay::to(&cluster.store.server.url);
    relay.arm(Method::GET, "/parts/", Mishap::Unanswered, 1);
    let mut new = cluster.start_through("new", &relay.url, &[]);
    relay.wait_for_hit();
    cluster.require_sound("new", &mut new, 2);
}

#[test]
#[ignore = "needs an object store"]
fn a_directory_joins_only_the_bucket_that_has_its_history() {
    let world = World::new();
    world.admin("ledger backup ledger empty").says(0, "");
    world.append_witnessed(&calls("a", 0..1));
    world.admin("ledger backup ledger earlier").says(0, "");
    world.append_witnessed(&calls("a", 1..2));
    let cluster = Cluster::moving(world, &[]);
    let elsewhere = |dir, place| {
        let bucket = cluster.store.url(place);
        let mut command = service_command(
            &cluster.world,
            &format!("ledger serve {dir} --policy policy --listen 127.0.0.1:0 --bucket {bucket}"),
        );
        Ran::of(cluster.store.emulator.point(&mut command, &cluster.store.server.url))
    };
    cluster.refused("earlier").says(2, "holds another history than this directory");
    elsewhere("earlier", "evidence/other").says(2, "a restored or halted ledger cannot move");
    elsewhere("earlier", "absent/other").says(2, "make the bucket first");
    cluster.world.admin("ledger init stranger --origin example.com/other").says(0, "");
    cluster.refused("stranger").says(2, "is another ledger's");
    let mut wrong = cluster.command("new", &cluster.store.server.url);
    Ran::of(wrong.env(cluster.store.emulator.secret_variable(), "mistaken")).says(2, "check the credentials");

    // A backup that has fallen behind catches up, and does not halt.
    cluster.world.admin("ledger backup ledger behind").says(0, "");
    cluster.world.append_witnessed(&calls("a", 2..3));
    elsewhere("behind", "evidence/other").says(2, "check --bucket");
    cluster.require_sound("behind", &mut cluster.start("behind", &[]), 3);
    let mut empty = cluster.start("empty", &[]);
    cluster.wait_for_log("empty", FETCHED);
    cluster.require_sound("empty", &mut empty, 3);
}

#[test]
#[ignore = "needs an object store"]
fn after_a_change_of_key_the_new_one_is_enough() {
    let mut cluster = Cluster::new(&[]);
    cluster.world.append_witnessed(&calls("a", 0..3));
    cluster.world.ledger.stop().unwrap();
    cluster.command("old", "");
    cluster.world.admin("ledger rotate ledger").says(0, "");
    cluster.world.ledger = cluster.start("ledger", &[]);
    cluster.wait_for_log("ledger", "a snapshot is in the bucket");
    cluster.world.ledger.stop().unwrap();
    cluster.world.admin(&format!("ledger retire ledger {}", cluster.world.pair.ledger_key)).says(0, "");

    let new = cluster.start("new", &[]);
    assert!(ok(get(&format!("{}/v1/goals/a/events", new.url))).contains("private 2"));
    cluster.cli(&[&new], "erase a --reason asked").says(0, "");
    assert_eq!(cluster.store.with("private 2"), [] as [String; 0]);
    cluster.refused("old").says(2, "is not signed by a key that this directory has");
}
