//! Stores that refuse writes: under a hold, or because a name is written too often.

use std::thread;

use axum::http::{Method, StatusCode};
use counterfoil::local::Service;

use super::{
    cluster::*,
    relay::{Mishap, Relay, Rule},
    store::Store,
};
use crate::world::*;

/// How Azure and Google Cloud Storage refuse to change an object that is on hold.
const ON_HOLD: [StatusCode; 2] = [StatusCode::CONFLICT, StatusCode::FORBIDDEN];

/// A stopped ledger with two events, and an empty bucket behind a relay.
fn before_the_move() -> (Cluster, Relay) {
    let mut world = World::new();
    world.append_witnessed(&calls("early", 0..2));
    world.ledger.stop().unwrap();
    let cluster = Cluster { world, store: Store::start() };
    let relay = Relay::to(&cluster.store.server.url);
    (cluster, relay)
}

#[test]
#[ignore = "needs an object store"]
fn an_erasure_under_a_hold_fails_holds_up_no_other_and_is_finished_once_that_is_lifted() {
    let (cluster, relay) = Cluster::behind_a_relay();
    one_by_one(&cluster.world.ledger, &[call("held", 1), call("a", 2), call("b", 3)]);
    let blob = cluster.store.with("private 1").remove(0);
    for (status, free, its_content) in [(ON_HOLD[0], "a", "private 2"), (ON_HOLD[1], "b", "private 3")] {
        relay.enforce(Some(Rule::Immutable(blob.clone().leak(), status)));
        let mut erase = cluster.world.command("erase held --reason asked");
        let erasing = thread::spawn(move || Ran::of(&mut erase));
        eventually("the command ends", || erasing.is_finished());
        erasing.join().unwrap().says(2, "the bucket refuses to replace the content");
        assert!(cluster.log("ledger").contains(&format!("{blob}: the store refuses")));
        cluster.world.cli(&format!("erase {free} --reason asked")).says(0, "");
        assert_eq!((cluster.store.with(its_content), cluster.store.with("private 1")), (vec![], vec![blob.clone()]));
    }
    relay.enforce(None);
    eventually("it is rewritten", || cluster.store.with("private 1").is_empty());
}

#[test]
#[ignore = "needs an object store"]
fn a_snapshot_whose_part_is_refused_does_not_count_as_stored() {
    let (cluster, relay) = before_the_move();
    relay.arm(Method::PUT, "/parts/", Mishap::Refused(StatusCode::CONFLICT), usize::MAX);
    let moving = Service::start(&mut cluster.command("ledger", &relay.url));
    assert!(moving.is_err() && cluster.store.list("snapshots/").is_empty());
    relay.release();
    let _leader = cluster.start_through("ledger", &relay.url, &[]);
    let new = cluster.start("new", &[]);
    assert!(ok(get(&format!("{}/v1/goals/early/events", new.url))).contains("private 1"));
}

#[test]
#[ignore = "needs an object store"]
fn a_leader_whose_heartbeat_is_refused_shows_by_commits_that_it_lives() {
    let (cluster, relay) = Cluster::behind_a_relay();
    eventually("it has a heartbeat", || cluster.store.get("leader").is_some());
    for status in ON_HOLD {
        relay.enforce(Some(Rule::Immutable("prod/", status)));
        let before = cluster.store.list("commits/").len();
        eventually("it commits while idle", || cluster.store.list("commits/").len() > before + 2);
    }
    cluster.world.append_witnessed(&calls("a", 0..1));
    let log = cluster.log("ledger");
    assert!(log.matches("leader: the store refuses").count() == 1 && !log.contains("nothing can be appended"));
    cluster.require_sound("new", &mut cluster.start("new", &[]), 1);
}

#[test]
#[ignore = "needs an object store"]
fn a_ledger_that_starts_under_a_hold_serves_reads_leaves_one_probe_and_leads_once_that_is_lifted() {
    let (mut cluster, relay) = Cluster::behind_a_relay();
    cluster.world.append_witnessed(&calls("a", 0..1));
    cluster.world.ledger.stop().unwrap();
    relay.enforce(Some(Rule::Immutable("prod/", StatusCode::CONFLICT)));
    cluster.world.ledger = cluster.start_through("ledger", &relay.url, &[]);
    relay.wait_for_refusals(15);
    assert_eq!(cluster.store.list("probes/").len(), 1);
    assert!(cluster.log("ledger").contains("the store refuses") && !leads(&cluster.world.ledger));
    assert!(ok(cluster.world.ask_ledger("/v1/goals/a/events")).contains("private 0"));
    relay.enforce(None);
    eventually("it leads", || leads(&cluster.world.ledger));
    assert_eq!(cluster.store.list("probes/"), [] as [String; 0]);
}

#[test]
#[ignore = "needs an object store"]
fn a_ledger_moves_onto_a_store_that_allows_one_write_a_second_to_a_name() {
    let (mut cluster, relay) = before_the_move();
    relay.enforce(Some(Rule::OneWriteASecond));
    cluster.world.ledger = cluster.start_through("ledger", &relay.url, &[]);
    cluster.world.append_witnessed(&calls("a", 2..3));
}

#[test]
#[ignore = "needs an object store"]
fn erasures_and_a_handover_work_with_one_write_a_second_to_a_name() {
    let (mut cluster, relay) = Cluster::behind_a_relay();
    // It can lead only if it hears the leader resign.
    let second = cluster.start_through("second", &relay.url, &["--takeover-after", "3600s"]);
    relay.enforce(Some(Rule::OneWriteASecond));
    cluster.world.append(&[call("a", 1), call("b", 2)]);
    cluster.world.cli("erase a --reason asked").says(0, "");
    cluster.world.cli("erase b --reason asked").says(0, "");
    assert_eq!(cluster.store.with("private"), [] as [String; 0]);

    let wait_for_heartbeat = |cluster: &Cluster| {
        let last = cluster.store.get("leader");
        eventually("there is a new heartbeat", || cluster.store.get("leader") != last);
    };
    wait_for_heartbeat(&cluster);
    assert!(cluster.world.ledger.stop().unwrap().success());
    assert!(!cluster.log("ledger").contains("cannot be told"));
    eventually("the standby leads", || leads(&second));
    wait_for_heartbeat(&cluster);
    assert!(!(cluster.log("ledger") + &cluster.log("second")).contains("cannot be written"));
}
