//! Objects that are damaged, altered, swapped or gone.

use std::fs;

use counterfoil_tlog::Hash;

use super::{cluster::*, relay::Relay};
use crate::world::*;

fn flipped(mut object: Vec<u8>) -> Vec<u8> {
    *object.last_mut().unwrap() ^= 1;
    object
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
#[ignore = "needs MinIO"]
fn a_new_machine_names_a_bad_commit_or_bad_content_and_does_not_start() {
    let mut cluster = Cluster::new(&[]);
    one_by_one(&cluster.world.ledger, &calls("a", 0..4));
    cluster.world.ledger.stop().unwrap();
    let minio = &cluster.minio;
    let (content, other) = (minio.with("private 1").remove(0), minio.with("private 2").remove(0));
    let commit = format!("commits/{}", &content["content/".len()..][..20]);
    let (good_commit, good_content) = (minio.get(&commit).unwrap(), minio.get(&content).unwrap());
    for (name, object, why) in [
        (&commit, Some(flipped(good_commit.clone())), "does not make its hash"),
        (&commit, Some(good_commit[..40].to_vec()), "does not start with a signed note"),
        (&commit, Some(rehashed(&good_commit, "search", "delete")), "is not signed by a key"),
        (&commit, None, "is missing"),
        (&content, Some(rehashed(&good_content, "private 1", "private 9")), "is not signed by a key"),
        (&content, minio.get(&other), "was written as"),
        (&content, None, "is missing"),
    ] {
        object.map_or_else(|| minio.delete(name), |object| minio.put(name, object));
        cluster.refused("new").says(2, &format!("s3://evidence/prod/{name} {why}"));
        minio.put(&commit, good_commit.clone());
        minio.put(&content, good_content.clone());
    }
    cluster.require_sound("new", &mut cluster.start("new", &[]), 4);
}

#[test]
#[ignore = "needs MinIO"]
fn a_standby_does_not_fill_a_gap_and_goes_on_once_the_object_is_back() {
    let mut cluster = Cluster::new(&[]);
    let mut second = cluster.start("second", &[]);
    second.stop().unwrap();
    let acks = one_by_one(&cluster.world.ledger, &calls("a", 0..4));
    kill(&mut cluster.world.ledger);
    let name = format!("commits/{}", &cluster.minio.with("private 1")[0]["content/".len()..][..20]);
    let object = cluster.minio.get(&name).unwrap();
    [&name, "leader"].into_iter().for_each(|name| cluster.minio.delete(name));

    let second = cluster.start("second", &[]);
    cluster.wait_for_log("second", &format!("{name} is missing"));
    eventually("it says so", || get(&format!("{}/readyz", second.url)).1.contains("damaged"));
    assert_eq!(cluster.minio.get(&name), None);
    cluster.minio.put(&name, object);
    eventually("it leads", || leads(&second));
    cluster.require_witnessed(&second, &acks);
}

#[test]
#[ignore = "needs MinIO"]
fn a_bucket_that_has_lost_its_end_halts_the_ledger_and_forks_nothing() {
    let mut cluster = Cluster::new(&[]);
    cluster.world.append_witnessed(&calls("a", 0..1));
    cluster.world.ledger.stop().unwrap();
    let kept = cluster.minio.list("commits/");
    cluster.world.ledger = cluster.start("ledger", &[]);
    cluster.world.append_witnessed(&calls("a", 1..2));
    cluster.world.ledger.stop().unwrap();
    let lost = cluster.minio.list("commits/").into_iter().filter(|name| !kept.contains(name));
    lost.chain(["leader".into()]).for_each(|name| cluster.minio.delete(&name));

    cluster.refused("ledger").says(2, "is missing, and this directory has it");
    let new = cluster.start("new", &[]);
    eventually("it halts", || get(&format!("{}/readyz", new.url)).1.contains("halted"));
    assert_eq!(cluster.world.alarms().len(), 0);
}

#[test]
#[ignore = "needs MinIO"]
fn a_bad_snapshot_is_passed_over_and_bad_older_content_is_not_served() {
    let mut cluster = Cluster::new(&["--snapshot-commits", "10"]);
    one_by_one(&cluster.world.ledger, &calls("a", 0..12));
    cluster.wait_for_log("ledger", "a snapshot is in the bucket");
    cluster.world.ledger.stop().unwrap();
    let minio = &cluster.minio;
    let part = minio.with("\u{6}search").into_iter().find(|name| name.starts_with("parts/")).unwrap();
    let good = minio.get(&part).unwrap();
    minio.put(&part, flipped(good.clone()));
    cluster.require_sound("new", &mut cluster.start("new", &[]), 12);
    assert!(cluster.log("new").contains(&format!("{part} does not make its hash")));

    minio.put(&part, good);
    fs::remove_dir_all(cluster.world.pair.dir.join("new")).unwrap();
    let content = minio.with("private 0").remove(0);
    minio.put(&content, rehashed(&minio.get(&content).unwrap(), "private 0", "private 9"));
    let new = cluster.start("new", &[]);
    let (status, body) = get(&format!("{}/v1/goals/a/events", new.url));
    assert!(status == 500 && !body.contains("private"), "{body}");
    cluster.wait_for_log("new", &format!("{content} is not signed"));
}

#[test]
#[ignore = "needs MinIO"]
fn a_leader_does_not_go_on_when_the_store_comes_back_without_its_last_commit() {
    let mut cluster = Cluster::new(&[]);
    let relay = Relay::to(&cluster.minio.server.url);
    cluster.world.ledger.stop().unwrap();
    cluster.world.ledger = cluster.start_through("ledger", &relay.url, &[]);
    cluster.world.append_witnessed(&calls("a", 0..1));
    relay.cut(true);
    eventually("it knows", || !leads(&cluster.world.ledger));
    let last = cluster.minio.list("commits/").split_off(3);
    last.iter().for_each(|name| cluster.minio.delete(name));
    relay.cut(false);
    cluster.wait_for_log("ledger", "is missing, and this directory has it");
    assert!(cluster.world.try_append(&calls("a", 1..2)).is_err() && cluster.minio.list("commits/").len() == 3);
}

#[test]
#[ignore = "needs MinIO"]
fn an_erasure_is_not_done_while_its_object_is_missing_and_reaches_it_once_it_is_back() {
    let cluster = Cluster::new(&[]);
    cluster.world.append(&calls("a", 0..1));
    let name = cluster.minio.with("private 0").remove(0);
    let object = cluster.minio.get(&name).unwrap();
    cluster.minio.delete(&name);
    cluster.world.cli("erase a --reason asked").says(2, "damaged");
    cluster.world.append(&calls("b", 1..2));
    cluster.world.cli("erase b --reason asked").says(0, "");
    cluster.minio.put(&name, object);
    eventually("it is rewritten", || cluster.minio.with("private 0").is_empty());
}
