//! What users have stored with a release. Each folder of tests/pinned is one format version, and is never changed.

#![cfg(target_os = "linux")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use counterfoil::local::{Service, program};
use counterfoil_tlog::{AddCheckpoint, Checkpoint, Hash, KeyKind, SignerKey, origin_hash};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::{
    bucket::{
        cluster::{Cluster, leads},
        store::Store,
    },
    world::*,
};

const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pinned");
/// The events of all goals together, in a pinned ledger.
const EVENTS: usize = 27;

fn versions() -> Vec<PathBuf> {
    let all: Vec<_> =
        fs::read_dir(PINNED).unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert!(!all.is_empty());
    all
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

#[test]
fn a_pinned_proof_export_extract_and_baseline_still_serve() {
    for version in versions() {
        offline(&version, "verify payment.tlog-proof --event goal.json").says(0, "it is the one that you hold");
        offline(&version, "verify goal.json --goal invoice-1001").says(0, "Verified: 6 events");
        offline(&version, "gate goal.json --baseline baseline.json --cost-margin 0").says(0, "The gate is open");
        // If this fails, the same evidence gives another report: raise the version of the rules or of the layout.
        let extract = &offline(&version, "verify extract.zip --json").json_lines()[0];
        assert_eq!((&extract["verified"], &extract["proven_findings"]), (&true.into(), &1.into()));
    }
}

#[test]
fn an_extract_by_the_first_rules_is_judged_by_todays() {
    let said = offline(&Path::new(PINNED).join("v1"), "verify extract.zip").says(0, "made by older rules (version 1)");
    crate::reading::has_all(
        &said,
        &["Proven       outside-scope: The call to bank.debit", "report.html were NOT compared"],
    );
    assert!(!said.contains("DIFFERS"), "{said}");
}

/// Requires all that a pinned ledger knows, and that it goes on from there.
fn require_whole(world: &World) {
    let export = |name| serde_json::from_str::<Value>(&world.read(name)).unwrap()["events"].take();
    world.cli("export invoice-1001 -o again.json").says(0, "");
    world.cli("verify again.json").says(0, "Verified");
    assert_eq!(export("again.json"), export("goal.json"));
    world.cli("prove invoice-1001 4 -o again.tlog-proof").says(0, "");
    assert_eq!(world.read("again.tlog-proof"), world.read("payment.tlog-proof"));
    world.cli("append examples/invoice.jsonl").says(0, "already");
    assert_eq!(world.ledger_json("/v1/goals/invoice-1001")["events"], 6);
    assert!(!world.cli("events erased 0").says(0, "erased").contains("private"));
    world.cli("erase --subject ann --reason asked").says(0, "about");
    // It is held still, or has lapsed by now.
    world.cli("authorize examples/pipeline/handover.jsonl --json").says(1, "unapproved");
    world.cli("erase refund-1 --reason asked").says(2, "on hold");
    world.cli("incidents").says(0, "1 initial");
    world.cli("extract refund-1 --incident incident.toml -o again.zip").says(0, "report 2");
    world.cli("authorize examples/overstep/request.jsonl").says(1, "ran-after-stop");
    assert_eq!(run(Box::pin(world.client().watch("", 0)).next()).unwrap().unwrap().goal, "refund-1");
    world.cli("show first --receipt").says(0, "Still reserved: 3.00 EUR");
    ask_under_the_mandate(world, "second").says(1, "mandate");
    world.append_witnessed(&calls("invoice-1001", 0..1));
    world.cli("consistency payment.tlog-proof --goal invoice-1001").says(0, "Verified");
    world.cli("monitor --once --state monitor").says(0, "");
    assert_eq!(world.alarms().len(), 0);
}

#[test]
fn pinned_directories_open_whole_and_go_on() {
    for version in versions() {
        let scratch = unpacked(&version);
        Ran::of(program("counterfoil-ledger").args(["check", "ledger"]).current_dir(&scratch))
            .says(0, &format!("No damage. Events: {EVENTS}."));
        let mut world = World::within(scratch);
        assert_eq!(world.read("ledger/format"), "counterfoil-ledger 2\n");
        require_whole(&world);
        follow_a_plain_log(&mut world);
        assert!(
            ok(get(&format!("{}/{}/alarms", world.witness.url, origin_hash("log.example").hex())))
                .contains("forked-log")
        );
        assert_eq!([add_to_the_plain_log(&world, 0, b"first"), add_to_the_plain_log(&world, 1, b"first")], [409, 200]);
        fs::copy(world.pair.dir.join("tokens"), world.pair.dir.join("ledger/tokens")).unwrap();
        world.cli("status --token-file token").says(0, "token:pinned, with auditor");
    }
}

#[test]
fn a_pinned_directory_is_whole_once_it_is_compacted() {
    for version in versions() {
        let scratch = unpacked(&version);
        let admin = |line: &str| Ran::of(program("counterfoil-ledger").args(line.split(' ')).current_dir(&scratch));
        let format = |dir: &str| fs::read_to_string(scratch.path().join(dir).join("format")).unwrap();
        let before = format("ledger");
        // Neither raises the version, so the release that wrote it can still serve both.
        admin("backup ledger copy").says(0, "");
        admin("check ledger").says(0, "");
        assert_eq!([format("ledger"), format("copy")], [before.clone(), before]);
        admin("compact ledger").says(0, "are in packs");
        admin("check ledger").says(0, &format!("No damage. Events: {EVENTS}."));
        let world = World::within(scratch);
        assert_eq!(world.folders_with("ledger", "Help Ann."), ["packs"]);
        require_whole(&world);
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_new_machine_starts_from_a_pinned_bucket_and_packs_it() {
    for (version, is_packed) in versions().into_iter().flat_map(|version| [(version.clone(), false), (version, true)]) {
        let (mut world, minio) = (World::within(unpacked(&version)), Store::start());
        world.ledger.stop().unwrap();
        let names = Ran::of(
            Command::new("find")
                .args([".", "-type", "f", "-printf", "%P\n"])
                .current_dir(world.pair.dir.join("bucket")),
        );
        names
            .says(0, "commits/")
            .lines()
            .for_each(|name| minio.put(name, fs::read(world.pair.dir.join("bucket").join(name)).unwrap()));
        let mut cluster = Cluster { world, store: minio };
        cluster.world.ledger = cluster.start("new", &[]);
        if is_packed {
            cluster.world.admin("ledger compact new").says(0, "are in packs");
            assert!(cluster.store.list("content/").iter().all(|name| cluster.store.get(name).unwrap().is_empty()));
            cluster.world.ledger.stop().unwrap();
            cluster.world.ledger = cluster.start("newer", &[]);
            eventually("it leads", || leads(&cluster.world.ledger));
        }
        cluster.world.cli("show in-the-bucket").says(0, "search");
        require_whole(&cluster.world);
        assert_eq!(cluster.store.with("Help Ann."), [] as [String; 0]);
    }
}

#[test]
fn what_a_newer_version_stored_is_refused_by_name() {
    let mut world = World::within(unpacked(&Path::new(PINNED).join("v1")));
    let raised = |world: &World, name: &str, old: &str, new: &str| {
        assert!(world.read(name).contains(old), "{name}");
        world.write(name, world.read(name).replacen(old, new, 1));
    };
    raised(&world, "monitor/format", " 1", " 99");
    world.cli("monitor --once --state monitor").says(2, "has the format \"counterfoil-monitor 99\"");
    raised(&world, "baseline.json", "\"version\":1", "\"version\":99");
    world.cli("gate goal.json --baseline baseline.json").says(2, "has version 99");
    raised(&world, "payment.tlog-proof", "@v1", "@v99");
    world.cli("verify payment.tlog-proof").says(1, "tlog-proof@v99");
    raised(&world, "goal.json", "evidence/v1", "evidence/v99");
    world.cli("verify goal.json").says(1, "its format is \"counterfoil/evidence/v99\"");
    raised(
        &world,
        "incident.toml",
        "classification",
        "format = 'counterfoil/incident/v99'\nnew_key = 1\nclassification",
    );
    world.cli("extract refund-1 --incident incident.toml -o new.zip").says(2, "counterfoil/incident/v99");
    let manifest = br#"{"format": "counterfoil/extract/v99"}"#.to_vec();
    world.write(
        "extract.zip",
        crate::extract::Unpacked([("manifest.json".to_owned(), manifest)].into_iter().collect()).packed(),
    );
    world.cli("verify extract.zip").says(1, "has the format counterfoil/extract/v99");
    world.write("ledger/tokens", world.read("tokens").replacen('{', "{\"only_from\":\"10.0.0.1\",", 1));
    world.admin("ledger token list ledger").says(2, "does not know [\"only_from\"]");

    world.ledger.stop().and(world.witness.stop()).unwrap();
    for (service, line) in
        [("ledger", "ledger check ledger"), ("witness", "witness serve witness --listen 127.0.0.1:0")]
    {
        world.write(&format!("{service}/format"), format!("counterfoil-{service} 99\n"));
        world.admin(line).says(2, &format!("has format version 99, and this counterfoil-{service} reads version"));
    }
}

/// Not a test. `make pin VERSION=vN` runs it once for each new format version.
#[test]
#[ignore = "`make pin`"]
fn pin_this_version() {
    let (mut world, version) = (World::new(), Path::new(PINNED).join(std::env::var("VERSION").unwrap()));
    fs::create_dir(&version).expect("a version that is pinned is never made again");
    world.append(&calls("erased", 0..2));
    let about = json!({"goal": "about", "id": "open", "time": "2026-12-25T10:00:00Z", "subjects": ["ann"], "content": {"task": "Help Ann."},
        "opened": {"agent": {"name": "desk"}, "scope": {"data_policy": {"retention": "3153600000s"}}}});
    world.append(&[serde_json::from_value(about).unwrap()]);
    world.cli("append examples/pipeline/open.jsonl").says(0, "");
    world.cli("authorize examples/pipeline/handover.jsonl").says(1, "held");
    // Another log, which forks.
    follow_a_plain_log(&mut world);
    assert_eq!([add_to_the_plain_log(&world, 0, b"first"), add_to_the_plain_log(&world, 1, b"second")], [200, 422]);
    ask_under_the_mandate(&world, "first").says(0, "allowed");
    world.write("incident.toml", world.read("examples/overstep/incident.toml"));
    for line in [
        "append examples/invoice.jsonl examples/overstep/events.jsonl --witnessed",
        "erase erased --event #0 --reason asked --as user-17",
        "stop refund-1 --branch clerk --reason money --grace 0.1s --as user-17",
        "append examples/overstep/ends.jsonl",
        "hold refund-1 --reason lawsuit --as user-17",
        "extract refund-1 --incident incident.toml -o extract.zip --as user-17",
        "export invoice-1001 -o goal.json",
        "prove invoice-1001 4 -o payment.tlog-proof",
        "monitor --once --state monitor",
    ] {
        let Ran(status, said) = world.cli(line);
        assert_eq!(status, i32::from(line.starts_with("stop")), "{said}");
    }
    world.write("baseline.json", world.cli("gate goal.json --json").says(0, ""));
    world.ledger.stop().and(world.witness.stop()).unwrap();
    let directory = world.pair.dir.clone();
    Ran::of(Command::new("sh").args(["-c", "mkdir kept && cp -a ledger witness monitor kept && mkdir kept/examples && cd examples && cp -r invoice.jsonl overstep pipeline \"$OLDPWD/kept/examples\""]).current_dir(&directory))
        .says(0, "");

    // The bucket has one event more, which the pinned witness has yet to see.
    world.restart_witness();
    let mut cluster = Cluster::moving(world, &[]);
    cluster.world.append_witnessed(&calls("in-the-bucket", 0..1));
    cluster.world.ledger.stop().unwrap();
    for name in cluster.store.list("") {
        let file = directory.join("kept/bucket").join(&name);
        fs::create_dir_all(file.parent().unwrap()).and(fs::write(file, cluster.store.get(&name).unwrap())).unwrap();
    }
    cluster.world.write(
        "kept/token",
        cluster
            .world
            .admin("ledger token create ledger --name pinned --role auditor")
            .says(0, "cft_")
            .lines()
            .next()
            .unwrap(),
    );
    cluster.world.write("kept/tokens", cluster.world.read("ledger/tokens"));
    let words = "--exclude=LOG* --exclude=socket --owner=0 --group=0 --numeric-owner --sort=name -czf";
    tar(
        &directory.join("kept"),
        words,
        &version.join("directories.tar.gz"),
        "examples ledger witness monitor bucket token tokens",
    );
    for name in ["policy", "goal.json", "payment.tlog-proof", "extract.zip", "incident.toml", "baseline.json"] {
        fs::copy(directory.join(name), version.join(name)).unwrap();
    }
}
