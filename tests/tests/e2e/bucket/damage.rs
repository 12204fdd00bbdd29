//! Objects that are damaged, altered, swapped or gone.

use std::fs;

use counterfoil_proto::event::Event;
use counterfoil_tlog::Hash;

use super::{cluster::*, relay::Relay};
use crate::{check::edit_files, world::*};

fn flipped(mut object: Vec<u8>) -> Vec<u8> {
    *object.last_mut().unwrap() ^= 1;
    object
}

/// A commit's object as the signed commit and the signed blob.
fn split(object: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (rest, length) = object.split_last_chunk().unwrap();
    let (commit, blob) = rest.split_at(rest.len() - u64::from_be_bytes(*length) as usize);
    (commit.into(), blob.into())
}

fn joined(commit: &[u8], blob: &[u8]) -> Vec<u8> {
    [commit, blob, &(blob.len() as u64).to_be_bytes()].concat()
}

/// As someone would leave it who knows the format and has no key.
fn rehashed(object: &[u8], old: &str, new: &str) -> Vec<u8> {
    let start = memchr::memmem::find_iter(object, b"\n\n").nth(1).unwrap() + 2;
    let (note, mut body) = (str::from_utf8(&object[..start]).unwrap(), object[start..].to_vec());
    let (before, at) = (Hash::of(&[&body]).to_string(), memchr::memmem::find(&body, old.as_bytes()).unwrap());
    body[at..at + old.len()].copy_from_slice(new.as_bytes());
    [note.replace(&before, &Hash::of(&[&body]).to_string()).as_bytes(), &body].concat()
}

#[test]
#[ignore = "needs an object store"]
fn a_new_machine_names_a_bad_commit_or_bad_content_and_does_not_start() {
    let mut cluster = Cluster::new(&[]);
    one_by_one(&cluster.world.ledger, &calls("a", 0..4));
    cluster.world.ledger.stop().unwrap();
    let store = &cluster.store;
    let (name, other) = (store.with("private 1").remove(0), store.with("private 2").remove(0));
    let (commit, blob) = split(&store.get(&name).unwrap());
    for (object, why) in [
        (Some(joined(&flipped(commit.clone()), &blob)), "does not make its hash"),
        (Some(flipped(joined(&commit, &blob))), "does not make its hash"),
        (Some(commit[..40].to_vec()), "does not start with a signed note"),
        (Some(joined(&rehashed(&commit, "search", "delete"), &blob)), "is not signed by a key"),
        (Some(joined(&commit, &rehashed(&blob, "private 1", "private 9"))), "is not signed by a key"),
        (Some(joined(&commit, &split(&store.get(&other).unwrap()).1)), "was written as"),
        (Some(Vec::new()), "is empty, and no later snapshot stands in for it"),
        (None, "is missing"),
    ] {
        object.map_or_else(|| store.delete(&name), |object| store.put(&name, object));
        cluster.refused("new").says(2, &format!("{}/{name} {why}", store.url("evidence/prod")));
    }
    store.put(&name, joined(&commit, &blob));
    cluster.require_sound("new", &mut cluster.start("new", &[]), 4);
}

#[test]
#[ignore = "needs an object store"]
fn a_standby_does_not_fill_a_gap_and_goes_on_once_the_object_is_back() {
    let mut cluster = Cluster::new(&[]);
    let mut second = cluster.start("second", &[]);
    second.stop().unwrap();
    let acks = one_by_one(&cluster.world.ledger, &calls("a", 0..4));
    kill(&mut cluster.world.ledger);
    let name = cluster.store.with("private 1").remove(0);
    let object = cluster.store.get(&name).unwrap();
    [&name, "leader"].into_iter().for_each(|name| cluster.store.delete(name));

    let second = cluster.start("second", &[]);
    cluster.wait_for_log("second", &format!("{name} is missing"));
    eventually("it says so", || get(&format!("{}/readyz", second.url)).1.contains("damaged"));
    assert_eq!(cluster.store.get(&name), None);
    cluster.store.put(&name, object);
    eventually("it leads", || leads(&second));
    cluster.require_witnessed(&second, &acks);
}

#[test]
#[ignore = "needs an object store"]
fn a_bucket_that_has_lost_its_end_halts_the_ledger_and_forks_nothing() {
    let mut cluster = Cluster::new(&[]);
    cluster.world.append_witnessed(&calls("a", 0..1));
    cluster.world.ledger.stop().unwrap();
    let kept = cluster.store.list("commits/");
    cluster.world.ledger = cluster.start("ledger", &[]);
    cluster.world.append_witnessed(&calls("a", 1..2));
    cluster.world.ledger.stop().unwrap();
    let lost = cluster.store.list("commits/").into_iter().filter(|name| !kept.contains(name));
    lost.chain(["leader".into()]).for_each(|name| cluster.store.delete(&name));

    cluster.refused("ledger").says(2, "is missing, and this directory has it");
    let new = cluster.start("new", &[]);
    eventually("it halts", || get(&format!("{}/readyz", new.url)).1.contains("halted"));
    assert_eq!(cluster.world.alarms().len(), 0);
}

#[test]
#[ignore = "needs an object store"]
fn a_bad_snapshot_is_passed_over_and_bad_older_content_is_not_served() {
    let mut cluster = Cluster::new(&["--snapshot-commits", "10"]);
    one_by_one(&cluster.world.ledger, &calls("a", 0..12));
    cluster.wait_for_log("ledger", "a snapshot is in the bucket");
    cluster.world.ledger.stop().unwrap();
    let store = &cluster.store;
    let part = store.with("\u{6}search").into_iter().find(|name| name.starts_with("parts/")).unwrap();
    let good = store.get(&part).unwrap();
    store.put(&part, flipped(good.clone()));
    cluster.require_sound("new", &mut cluster.start("new", &[]), 12);
    assert!(cluster.log("new").contains(&format!("{part} does not make its hash")));

    store.put(&part, good);
    fs::remove_dir_all(cluster.world.pair.dir.join("new")).unwrap();
    let content = store.with("private 0").remove(0);
    let (commit, blob) = split(&store.get(&content).unwrap());
    store.put(&content, joined(&commit, &rehashed(&blob, "private 0", "private 9")));
    let new = cluster.start("new", &[]);
    let (status, body) = get(&format!("{}/v1/goals/a/events", new.url));
    assert!(status == 500 && !body.contains("private"), "{body}");
    cluster.wait_for_log("new", &format!("{content} is not signed"));
}

#[test]
#[ignore = "needs an object store"]
fn a_leader_does_not_go_on_when_the_store_comes_back_without_its_last_commit() {
    let mut cluster = Cluster::new(&[]);
    let relay = Relay::to(&cluster.store.server.url);
    cluster.world.ledger.stop().unwrap();
    cluster.world.ledger = cluster.start_through("ledger", &relay.url, &[]);
    cluster.world.append_witnessed(&calls("a", 0..1));
    relay.cut(true);
    eventually("it knows", || !leads(&cluster.world.ledger));
    let last = cluster.store.list("commits/").split_off(3);
    last.iter().for_each(|name| cluster.store.delete(name));
    relay.cut(false);
    cluster.wait_for_log("ledger", "is missing, and this directory has it");
    assert!(cluster.world.try_append(&calls("a", 1..2)).is_err() && cluster.store.list("commits/").len() == 3);
}

#[test]
#[ignore = "needs an object store"]
fn an_erasure_is_not_done_while_its_object_is_missing_and_reaches_it_once_it_is_back() {
    let cluster = Cluster::new(&[]);
    cluster.world.append(&calls("a", 0..1));
    let name = cluster.store.with("private 0").remove(0);
    let object = cluster.store.get(&name).unwrap();
    cluster.store.delete(&name);
    cluster.world.cli("erase a --reason asked").says(2, "damaged");
    cluster.world.append(&calls("b", 1..2));
    cluster.world.cli("erase b --reason asked").says(0, "");
    cluster.store.put(&name, object);
    eventually("it is rewritten", || cluster.store.with("private 0").is_empty());
}

/// Thirty goals, each in a commit of its own and in a table file of a stopped leader.
fn with_table_files() -> (Cluster, Vec<Event>) {
    let mut cluster = Cluster::new(&[]);
    let events: Vec<Event> = (0..30).map(|goal| call(&format!("g{goal}"), 1000 + goal)).collect();
    one_by_one(&cluster.world.ledger, &events);
    cluster.world.ledger.stop().unwrap();
    cluster.world.admin("ledger check ledger").says(0, "No damage");
    (cluster, events)
}

#[test]
#[ignore = "needs an object store"]
fn a_flipped_bit_in_the_leaders_table_file_is_mended_and_reaches_no_new_machine() {
    let (mut cluster, events) = with_table_files();
    edit_files(&cluster.world.pair.dir.join("ledger/db"), b"\x12\x05e1007", b"\x12\x05e1006");
    // Only the snapshot that is due reads the file.
    cluster.world.ledger = cluster.start("ledger", &["--snapshot-commits", "10", "--check-rate", "0"]);
    cluster.wait_for_log("ledger", "has been replaced from the bucket");
    cluster.wait_for_log("ledger", "a snapshot is in the bucket");
    assert!(cluster.world.append_witnessed(&events).iter().all(|ack| stored(ack).resent));
    cluster.world.cli("status").says(0, "All is well");

    let mut new = cluster.start("new", &[]);
    cluster.wait_for_log("new", "all content has been fetched");
    cluster.require_sound("new", &mut new, 30);
    assert!(!cluster.log("new").contains("passed over"));
    cluster.world.ledger.stop().unwrap();
    cluster.world.admin("ledger check ledger").says(0, "No damage. Events: 30.");
}

#[test]
#[ignore = "needs an object store"]
fn lost_or_changed_content_is_mended_without_what_was_erased() {
    let (mut cluster, _) = with_table_files();
    cluster.world.ledger = cluster.start("ledger", &[]);
    cluster.world.cli("erase g3 --reason asked").says(0, "");
    let directory = cluster.world.pair.dir.join("ledger/content");
    edit_files(&directory, b"private 1009", b"private 9999");
    eventually("it is read again", || cluster.world.ask_ledger("/v1/goals/g9/events").1.contains("private 1009"));

    // A check that is still under way would make the file anew with only what it reads.
    std::thread::sleep(std::time::Duration::from_secs(2));
    fs::remove_file(directory.join("00000000.dat")).unwrap();
    cluster.world.append(&calls("later", 0..1));
    eventually("it is back", || cluster.is_on_disk("ledger", "private 1029"));
    assert!(!cluster.is_on_disk("ledger", "private 1003"));
    cluster.world.ledger.stop().unwrap();
    cluster.world.admin("ledger check ledger").says(0, "No damage. Events: 32.");
}

#[test]
#[ignore = "needs an object store"]
fn a_ledger_that_has_lost_its_logs_takes_all_from_the_bucket() {
    let mut cluster = Cluster::new(&[]);
    let acks = one_by_one(&cluster.world.ledger, &calls("a", 0..4));
    kill(&mut cluster.world.ledger);
    let files = fs::read_dir(cluster.world.pair.dir.join("ledger/db")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|it| it == "log")).for_each(|log| fs::remove_file(log).unwrap());
    let ledger = cluster.start("ledger", &[]);
    assert!(cluster.log("ledger").contains("writes that it had synced"));
    eventually("it leads", || leads(&ledger));
    cluster.require_witnessed(&ledger, &acks);
}

#[test]
#[ignore = "needs an object store"]
fn a_damaged_ledger_is_not_moved_onto_a_bucket() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    world.ledger.stop().unwrap();
    edit_files(&world.pair.dir.join("ledger/content"), b"private 1", b"private 9");
    let cluster = Cluster::unmoved(world);
    cluster.refused("ledger").says(2, "goal \"a\", event 1");
    assert!(cluster.store.list("content/").is_empty() && cluster.store.list("commits/").is_empty());
}
