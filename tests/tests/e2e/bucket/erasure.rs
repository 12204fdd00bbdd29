//! Erasure and expiry, in the bucket and on every machine.

use std::thread;

use axum::http::Method;

use super::{cluster::*, relay::Mishap};
use crate::world::*;

const NOWHERE: [String; 0] = [];

#[test]
#[ignore = "needs an object store"]
fn a_field_that_quotes_goes_everywhere_and_the_rest_of_its_event_stays() {
    let cluster = Cluster::moving(World::new(), &[]);
    let mut standby = cluster.start("standby", &[]);
    crate::quotes::customers(&cluster.world, "g");
    eventually("the standby has it", || cluster.is_on_disk("standby", "Plantedmann"));
    cluster.world.cli("erase g --event ann --reason asked").says(0, "1 field elsewhere");
    assert_eq!((cluster.store.with("Plantedmann").len(), cluster.store.with("kept-on-file").len()), (0, 1));
    eventually("it reaches the standby", || !cluster.is_on_disk("standby", "Plantedmann"));
    let mut new = cluster.start("new", &[]);
    eventually("a new machine has the rest", || cluster.is_on_disk("new", "kept-on-file"));
    for (dir, ledger) in [("standby", &mut standby), ("new", &mut new)] {
        assert!(cluster.is_on_disk(dir, "kept-on-file") && !cluster.is_on_disk(dir, "Plantedmann"));
        cluster.require_sound(dir, ledger, 7);
    }
}

#[test]
#[ignore = "needs an object store"]
fn an_erasure_reaches_the_bucket_the_standbys_and_new_machines_and_spares_the_rest() {
    let world = World::new();
    world.append(&[call("a", 100), call("kept", 200)]);
    let cluster = Cluster::moving(world, &["--snapshot-commits", "10"]);
    let (mut running, mut stopped) = (cluster.start("running", &[]), cluster.start("stopped", &[]));
    cluster.world.append(&[call("a", 101), call("kept", 201)]);
    one_by_one(&cluster.world.ledger, &calls("kept", 0..10));
    cluster.wait_for_log("ledger", "a snapshot is in the bucket");
    let is_everywhere = |text| ["running", "stopped"].iter().all(|dir| cluster.is_on_disk(dir, text));
    eventually("the standbys have it", || is_everywhere("private 100") && is_everywhere("private 101"));
    stopped.stop().unwrap();

    cluster.world.cli("erase a --reason asked").says(0, "");
    assert_eq!(cluster.store.with("private 10"), NOWHERE);
    assert_eq!(cluster.store.with("private 20").len(), 2);
    eventually("it reaches the standby", || !cluster.is_on_disk("running", "private 10"));
    let (mut stopped, mut new) = (cluster.start("stopped", &[]), cluster.start("new", &[]));
    eventually("it reaches the one that was stopped", || !cluster.is_on_disk("stopped", "private 10"));
    cluster.wait_for_log("new", "all content has been fetched");
    assert!(!cluster.is_on_disk("new", "private 10") && cluster.is_on_disk("new", "private 200"));
    cluster.cli(&[&new], "export a -o a.json").says(0, "");
    cluster.world.cli("verify a.json").says(0, "Verified");
    for (dir, ledger) in [("running", &mut running), ("stopped", &mut stopped), ("new", &mut new)] {
        cluster.require_sound(dir, ledger, 15);
    }
}

#[test]
#[ignore = "needs an object store"]
fn expiry_reaches_them_too_even_if_it_falls_to_the_next_leader() {
    let mut cluster = Cluster::new(&[]);
    let _second = cluster.start("second", &["--retention", "1s"]);
    cluster.world.append_witnessed(&calls("a", 0..2));
    let _third = cluster.start("third", &["--takeover-after", "3600s"]);
    assert!(cluster.is_on_disk("third", "private 1") && cluster.store.with("private 1").len() == 1);
    kill(&mut cluster.world.ledger);
    eventually("it expires everywhere", || {
        cluster.store.with("private").is_empty()
            && !cluster.is_on_disk("second", "private")
            && !cluster.is_on_disk("third", "private")
    });
}

#[test]
#[ignore = "needs an object store"]
fn a_successor_finishes_an_erasure_and_a_late_rewrite_brings_nothing_back() {
    let (mut cluster, relay) = Cluster::behind_a_relay();
    cluster.world.append(&[call("a", 1), call("b", 2), call("c", 3)]);
    // The rewrite of their commit, which erases `a` and still has `b`.
    relay.arm(Method::PUT, cluster.store.with("private 1").remove(0).leak(), Mishap::Held, 1);
    let mut erase = cluster.world.command("erase a --reason asked");
    let erasing = thread::spawn(move || Ran::of(&mut erase));
    relay.wait_for_hit();
    kill(&mut cluster.world.ledger);
    erasing.join().unwrap().says(2, "");

    let second = cluster.start("second", &[]);
    eventually("the erasure is finished", || cluster.store.with("private 1").is_empty() && leads(&second));
    cluster.cli(&[&second], "erase b --reason asked").says(0, "");
    relay.release();
    assert_eq!((cluster.store.with("private 2"), cluster.store.with("private 3").len()), (NOWHERE.into(), 1));
}
