//! What users have stored with a release. Each folder of tests/pinned is one format version, and is never changed.
//!
//! These tests must pass at any later date. By then held requests have lapsed, and a pinned ledger records that as soon
//! as it is served.

#![cfg(target_os = "linux")]

mod files;
mod ledgers;
mod newer;
mod pin;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use counterfoil::local::{Service, program};
use counterfoil_tlog::{AddCheckpoint, Checkpoint, Hash, KeyKind, SignerKey};
use serde_json::Value;

use crate::world::*;

const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pinned");
/// Each of these has left a file in the pinned spool, for the goal `spooled-CLIENT`. They spell an event's JSON differently.
const SPOOLING_CLIENTS: [&str; 3] = ["proxy", "python", "typescript"];

fn versions() -> Vec<PathBuf> {
    let all: Vec<_> =
        fs::read_dir(PINNED).unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert!(!all.is_empty());
    all
}

fn first_version() -> PathBuf {
    Path::new(PINNED).join("v1")
}

/// The versions from 2 on, which have packs, limits, the feed, signatures, audits and the spool.
fn later_versions() -> Vec<PathBuf> {
    let later = Vec::from_iter(versions().into_iter().filter(|version| *version != first_version()));
    assert!(!later.is_empty(), "only version 1 is pinned");
    later
}

fn tar(directory: &Path, words: &str, archive: &Path, names: &str) {
    let mut tar = Command::new("tar");
    Ran::of(tar.args(words.split(' ')).arg(archive).args(names.split_whitespace()).current_dir(directory)).says(0, "");
}

/// A copy of the files of `version`, with its directories unpacked.
fn unpacked(version: &Path) -> tempfile::TempDir {
    let scratch = tempfile::tempdir().unwrap();
    for file in fs::read_dir(version).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), scratch.path().join(file.file_name())).unwrap();
    }
    tar(scratch.path(), "-xzf", &version.join("directories.tar.gz"), "");
    scratch
}

fn offline(directory: &Path, line: &str) -> Ran {
    let mut command = program("counterfoil");
    Ran::of(command.args(line.split(' ')).env_clear().env("COUNTERFOIL_POLICY", "policy").current_dir(directory))
}

/// The worked example's request for the pipeline, which reserves 3.10 EUR, in `goal` under a mandate of 5 EUR.
fn ask_under_the_mandate(world: &World, goal: &str) -> Ran {
    let mut open: Value = serde_json::from_str(&world.read("examples/pipeline/open.jsonl")).unwrap();
    (open["goal"], open["opened"]["mandate"]) = (goal.into(), "december".into());
    open["opened"]["scope"]["budget"]["money"]["micros"] = 5_000_000.into();
    open["opened"]["scope"]["approval_threshold"].take();
    world.write("open", open.to_string());
    world.write("ask", world.read("examples/pipeline/handover.jsonl").replace("pipeline-1", goal));
    world.cli("append open").says(0, "");
    world.cli("authorize ask")
}

fn plain_log() -> SignerKey {
    SignerKey::from_seed("log.example", KeyKind::Log, &[1; 32]).unwrap()
}

fn follow_a_plain_log(world: &mut World) {
    world.witness.stop().unwrap();
    let mut witness = world.pair.witness(world.witness.address());
    world.witness =
        Service::start(witness.arg(format!("--log={}", plain_log().verifier())).env("RUST_LOG", "off")).unwrap();
}

/// Offers the witness a log whose only entry is `entry`.
fn add_to_the_plain_log(world: &World, old_size: u64, entry: &[u8]) -> u16 {
    let checkpoint = Checkpoint { origin: "log.example".into(), size: 1, root: Hash::leaf(entry) }.sign(&[plain_log()]);
    let request = AddCheckpoint { old_size, proof: vec![], checkpoint }.to_string();
    send(http().post(format!("{}/add-checkpoint", world.witness.url)).body(request)).0
}
