//! Packs in the bucket, the disk as their cache, and the commits that they make needless.

use std::thread;

use axum::http::{Method, StatusCode};
use counterfoil::local::Service;
use counterfoil_proto::{event::Event, ledger::Wait};
use rand::{RngExt, SeedableRng, distr::Alphanumeric, rngs::StdRng};
use serde_json::json;

use super::{
    cluster::*,
    relay::{Mishap, Relay, Rule},
};
use crate::{goal::*, packs::NOWHERE, retiring::leave_traces, world::*};

fn events_at(ledger: &Service, goal: &str) -> String {
    ok(get(&format!("{}/v1/goals/{goal}/events", ledger.url)))
}

/// An event of 300 KB in a goal of its own, which does not compress much.
fn large(number: usize) -> Event {
    let noise = StdRng::seed_from_u64(number as u64).sample_iter(Alphanumeric).take(300_000).map(char::from);
    Event { content: [("text".into(), noise.collect())].into(), ..call(&format!("g{number}"), number) }
}

impl Cluster {
    /// The folders of the bucket in which an object has `text`.
    fn folders_with(&self, text: &str) -> Vec<String> {
        let mut folders =
            Vec::from_iter(self.store.with(text).iter().map(|it| it.split('/').next().unwrap().to_owned()));
        folders.dedup();
        folders
    }
}

#[test]
#[ignore = "needs an object store"]
fn packed_commits_become_stubs_and_every_ledger_goes_on_from_the_packs() {
    let world = World::new();
    world.append_witnessed(&calls("early", 100..102));
    world.compact();
    world.append_witnessed(&calls("moved", 200..202));
    let mut cluster = Cluster::moving(world, &[]);
    let (mut running, mut stopped) = (cluster.start("running", &[]), cluster.start("stopped", &[]));
    let acks = one_by_one(&cluster.world.ledger, &calls("a", 300..304));
    eventually("the standby has it", || cluster.is_on_disk("stopped", "private 303"));
    stopped.stop().unwrap();
    cluster.world.admin("ledger compact stopped").says(2, "belongs to a bucket");
    cluster.world.admin("ledger compact running").says(2, "is a standby");
    cluster.world.cli("erase a --event e300 --reason asked").says(0, "");
    let commits = cluster.store.list("commits/");
    cluster.world.compact();
    for text in ["private 101", "private 201", "private 301", "\u{12}\u{4}e301"] {
        assert_eq!(cluster.folders_with(text), ["packs"], "{text}");
    }
    assert!(commits[1..commits.len() - 3].iter().all(|name| cluster.store.get(name).unwrap().is_empty()));

    // A new machine fetches a pack only when it is read.
    let mut new = cluster.start("new", &[]);
    assert!(!cluster.is_on_disk("new", "private") && events_at(&new, "a").contains("private 301"));
    assert!(events_at(&running, "a").contains("private 301") && events_at(&running, "early").contains("private 101"));
    cluster.world.cli("erase a --event e301 --reason asked").says(0, "");
    assert_eq!(cluster.folders_with("private 301"), NOWHERE);
    let mut stopped = cluster.start("stopped", &[]);
    assert!(cluster.log("stopped").contains("starts again from a snapshot"));
    for (dir, ledger) in [("new", &new), ("running", &running), ("stopped", &stopped)] {
        eventually("it is erased", || {
            !cluster.is_on_disk(dir, "private 301") && !cluster.is_on_disk(dir, "private 300")
        });
        assert_eq!(events_at(ledger, "a"), events_at(&cluster.world.ledger, "a"));
    }
    cluster.require_sound("running", &mut running, 10);
    cluster.require_sound("new", &mut new, 10);
    cluster.world.admin("ledger check new").says(0, "Of 2 events only the hashes were checked");

    kill(&mut cluster.world.ledger);
    eventually("it leads", || leads(&stopped));
    let again = append(&stopped.url, &calls("a", 300..304), 4, Wait::Synced);
    assert_eq!(leaves(&again), leaves(&Vec::from_iter(acks.into_iter().map(|(_, ack)| ack))));
    cluster.require_witnessed(&stopped, &[]);
    stopped.stop().unwrap();
}

#[test]
#[ignore = "needs an object store"]
fn a_ledger_that_is_larger_than_its_cache_stays_within_it_and_can_be_copied_off_the_bucket() {
    let mut cluster = Cluster::new(&["--disk-cache", "1"]);
    let on_disk = |cluster: &Cluster| cluster.world.bytes_in("ledger/content") + cluster.world.bytes_in("ledger/packs");
    for number in 0..6 {
        cluster.world.append_witnessed(&[large(number)]);
        eventually("it is packed", || cluster.store.list("packs/").len() > number);
    }
    eventually("it fits", || on_disk(&cluster) < 1 << 20);
    for number in 0..6 {
        assert!(events_at(&cluster.world.ledger, &format!("g{number}")).contains(&large(number).content["text"]));
    }
    assert!(on_disk(&cluster) < 1 << 20);

    cluster.world.append_witnessed(&calls("hot", 0..2));
    cluster.world.cli("erase g0 --reason asked").says(0, "");
    let token = cluster.world.admin("ledger token create ledger --name admin --role admin").says(0, "");
    cluster.world.write("token", token.lines().next().unwrap());
    cluster.world.ledger.stop().unwrap();
    let objects = cluster.store.list("");
    let last = cluster.store.list("commits/").pop().unwrap();
    let commit = cluster.store.get(&last).unwrap();
    let number: u64 = last.rsplit('/').next().unwrap().parse().unwrap();
    let beyond = format!("commits/{:020}", number + 2);
    cluster.store.put(&beyond, commit.clone());
    cluster.download("short").says(2, "is missing");
    cluster.store.delete(&beyond);
    // The heartbeat names the last commit.
    cluster.store.delete(&last);
    cluster.download("cut").says(2, "is missing");
    cluster.store.put(&last, commit);
    cluster.download("examples").says(2, "is not empty");
    cluster.download("copy").says(0, "has all that the bucket had");
    assert_eq!(cluster.store.list(""), objects);
    cluster.store.kill();
    assert!(!cluster.world.admin("ledger check copy").says(0, "No damage. Events: 9.").contains("only the hashes"));
    cluster.world.replace("ledger", "copy");
    cluster.world.restart_ledger(&[]);
    assert_eq!(cluster.world.ask_ledger("/v1/goals/g1").0, 401);
    cluster.world.admin("ledger token accept ledger admin").says(0, "");
    eventually("it takes events", || cluster.world.cli("erase g1 --reason asked --token-file token").0 == 0);
    cluster.world.cli("events hot --token-file token").says(0, "private 1");
    let [erased, kept] = [1, 2].map(|number| cluster.is_on_disk("ledger", &large(number).content["text"][..64]));
    assert!(kept && !erased);
}

#[test]
#[ignore = "needs an object store"]
fn a_retired_goal_leaves_the_bucket_and_the_standbys() {
    let cluster = Cluster::new(&["--snapshot-commits", "10"]);
    let standby = cluster.start("standby", &[]);
    cluster.world.append_witnessed(&calls("kept", 0..2));
    leave_traces(&cluster.world, "planted-goal");
    cluster.wait_for_log("ledger", "a snapshot is in the bucket");
    cluster.world.cli("retire planted-goal --early --reason old").says(0, "retired");
    for text in ["planted-goal", "planted-id", "Plantedmann"] {
        assert_eq!(cluster.folders_with(text), NOWHERE, "{text}");
        eventually("it leaves the standby", || !cluster.is_on_disk("standby", text));
    }
    for ledger in [&standby, &cluster.start("new", &[])] {
        cluster.cli(&[ledger], "show planted-goal").says(2, "has been retired");
        assert!(events_at(ledger, "kept").contains("private 1"));
    }

    // A former leader's part arrives late. One of a later snapshot may be a successor's.
    let [late, later] = [1, 1 << 40].map(|commit: u64| format!("parts/{commit:020}-late"));
    [&later, &late].into_iter().for_each(|name| cluster.store.put(name, "planted-goal".into()));
    eventually("it is deleted", || cluster.store.get(&late).is_none());
    assert!(cluster.store.get(&later).is_some());
}

#[test]
#[ignore = "needs an object store"]
fn a_pack_that_arrives_late_does_not_bring_erased_content_back() {
    let (mut cluster, relay) = Cluster::behind_a_relay();
    cluster.world.append_witnessed(&calls("a", 1..3));
    relay.arm(Method::PUT, "/packs/", Mishap::Held, 1);
    cluster.world.write("ledger/compact", "");
    relay.wait_for_hit();
    kill(&mut cluster.world.ledger);
    let second = cluster.start("second", &[]);
    eventually("it leads", || leads(&second));
    cluster.cli(&[&second], "erase a --event e1 --reason asked").says(0, "");
    relay.release();
    cluster.world.admin("ledger compact second").says(0, "");
    assert_eq!(["private 1", "private 2"].map(|text| cluster.folders_with(text)), [&[][..], &["packs"]]);
}

#[test]
#[ignore = "needs an object store"]
fn a_flood_waits_for_packing_but_no_decision_does_and_packing_that_fails_holds_up_nothing() {
    let (cluster, relay) = Cluster::behind_a_relay_with(&["--disk-cache", "1"]);
    let (world, url) = (&cluster.world, &cluster.world.ledger.url);
    world.record(&[opening("asked", json!({}))]);
    relay.arm(Method::PUT, "/packs/", Mishap::Held, 1);
    thread::scope(|scope| {
        let flood = scope.spawn(|| append(url, &Vec::from_iter((0..12).map(large)), 1, Wait::Synced));
        relay.wait_for_hit();
        eventually("it waits", || !ok(world.ask_ledger("/metrics")).contains("slowed_batches_total 0"));
        world.authorize(&[event("asked", "call", "open", json!({"tool_call": {"tool": "search"}}))], "").says(0, "");
        assert!(!flood.is_finished() && world.bytes_in("ledger/content") < 10 * 300_000);
        relay.release();
        assert!(flood.join().unwrap().iter().all(|ack| !stored(ack).resent));
    });

    world.compact();
    relay.arm(Method::PUT, "/packs/", Mishap::Refused(StatusCode::FORBIDDEN), usize::MAX);
    append(url, &Vec::from_iter((20..50).map(large)), 1, Wait::Synced);
    assert!(world.bytes_in("ledger/content") > 30 * 300_000);
}

#[test]
#[ignore = "needs an object store"]
fn a_resend_or_a_request_that_needs_a_pack_from_the_bucket_holds_up_no_other_goal() {
    let (mut cluster, relay) = Cluster::behind_a_relay();
    let acks = cluster.world.append_witnessed(&[calls("cold", 0..2), vec![opening("asked", json!({}))]].concat());
    cluster.world.compact();
    cluster.world.ledger.stop().unwrap();
    cluster.world.ledger = cluster.start_through("new", &relay.url, &[]);
    let (world, url) = (&cluster.world, &cluster.world.ledger.url);
    eventually("it leads", || leads(&world.ledger));
    relay.arm(Method::GET, "/packs/", Mishap::Held, usize::MAX);
    let ask = || world.authorize(&[event("asked", "call", "open", json!({"tool_call": {"tool": "search"}}))], "");
    thread::scope(|scope| {
        let mixed = [call("warm", 0), call("cold", 1), call("cold", 2), call("warm", 1)];
        let (resend, request) = (scope.spawn(move || append(url, &mixed, 4, Wait::Synced)), scope.spawn(ask));
        eventually("the first event is stored", || world.ask_ledger("/v1/goals/warm").0 == 200);
        relay.wait_for_hits(2);
        world.append_witnessed(&calls("other", 0..1));
        assert!(!resend.is_finished() && !request.is_finished());
        relay.release();
        let again = resend.join().unwrap();
        let places = again.iter().map(stored).map(|it| (it.index, it.resent));
        assert!(places.eq([(0, false), (1, true), (2, false), (1, false)]) && leaves(&again)[1] == leaves(&acks)[1]);
        request.join().unwrap().says(0, "allowed");
    });
}

#[test]
#[ignore = "needs an object store"]
fn a_download_takes_the_packs_that_are_made_while_it_runs() {
    let mut cluster = Cluster::new(&[]);
    cluster.world.append_witnessed(&calls("a", 0..2));
    cluster.world.compact();
    cluster.world.ledger.stop().unwrap();
    let [own, relay] = [(); 2].map(|()| Relay::to(&cluster.store.server.url));
    // It packs, and cannot free the commits that the download still needs.
    own.enforce(Some(Rule::Immutable("/commits/", StatusCode::FORBIDDEN)));
    cluster.world.ledger = cluster.start_through("ledger", &own.url, &["--pack-after", "1s"]);
    relay.arm(Method::GET, "/packs/", Mishap::Held, 1);
    thread::scope(|scope| {
        let download = scope.spawn(|| cluster.download_through("copy", &relay.url));
        relay.wait_for_hit();
        cluster.world.append_witnessed(&calls("b", 10..12));
        own.wait_for_refusals(1);
        relay.release();
        download.join().unwrap().says(0, "has all that the bucket had");
    });
    cluster.world.admin("ledger check copy").says(0, "No damage. Events: 4.");
}

#[test]
#[ignore = "needs an object store"]
fn a_download_asks_again_for_a_pack_that_does_not_come() {
    let cluster = Cluster::new(&[]);
    cluster.world.append_witnessed(&calls("a", 0..2));
    cluster.world.compact();
    let relay = Relay::to(&cluster.store.server.url);
    relay.arm(Method::GET, "/packs/", Mishap::Held, 1);
    cluster.download_through("copy", &relay.url).says(0, "has all that the bucket had");
    relay.wait_for_hit();
    cluster.world.admin("ledger check copy").says(0, "No damage. Events: 2.");
}

#[test]
#[ignore = "needs an object store"]
fn a_damaged_pack_in_the_bucket_goes_with_its_last_goal() {
    let cluster = Cluster::new(&[]);
    cluster.world.append_witnessed(&[calls("a", 0..1), calls("b", 10..11)].concat());
    cluster.world.compact();
    let name = cluster.store.list("packs/").remove(0);
    cluster.store.put(&name, cluster.store.get(&name).unwrap()[1..].into());
    cluster.world.cli("retire a --early --reason old").says(2, "damaged or missing");
    cluster.world.cli("retire a b --early --reason old").says(0, "retired");
    assert_eq!(cluster.store.get(&name), Some(Vec::new()));
}
