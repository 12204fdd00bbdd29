//! Pinned directories and buckets are served, and take more events.

use std::{fs, path::Path, process::Command};

use counterfoil::local::program;
use counterfoil_proto::ledger::Reason;
use counterfoil_tlog::origin_hash;
use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{
    SPOOLING_CLIENTS, add_to_the_plain_log, ask_under_the_mandate, first_version, follow_a_plain_log, later_versions,
    tar, unpacked, versions,
};
use crate::{
    bucket::{
        cluster::{Cluster, leads},
        store::Store,
    },
    ceilings::{anything, wish},
    goal::{debit, handover, opening},
    reading::has_all,
    world::*,
};

/// What `check` says of the ledger in `version`.
fn is_sound(version: &Path) -> String {
    let events =
        if version == first_version() { "27".into() } else { fs::read_to_string(version.join("event-count")).unwrap() };
    format!("No damage. Events: {events}.")
}

/// Requires what a ledger has stored only since version 2, and that it goes on from there.
fn require_later_data(world: &World) {
    let told = |alert: &Value| json!([alert["cursor"], alert["topic"], alert["goal"], alert["rule"]]);
    let pinned = Vec::from_iter(world.read("feed.jsonl").lines().map(|it| told(&serde_json::from_str(it).unwrap())));
    assert_eq!(Vec::from_iter(world.alerts().iter().take(pinned.len()).map(told)), pinned);
    let found = world.cli("goals --rule outside-intent --json").json_lines();
    assert_eq!(Vec::from_iter(found.iter().map(|it| &it["goal"])), ["signed"]);

    assert_eq!(world.ledger_json("/v1/goals/retired")["retirement"]["event"]["retired"]["reason"], "old");
    assert_eq!(refusal(&world.append(&calls("retired", 0..1))[0]).reason(), Reason::Retired);
    world.cli("consistency retired.tlog-proof --goal retired").says(0, "Verified");

    world.cli("show payroll-1 --receipt").says(0, "3.00 EUR for a million tokens in");
    world.record(&[opening("limited", anything())]);
    world.authorize(&[wish("limited", "shell.run", "open")], "").says(1, "ceiling");
    world.authorize(&[handover("limited", "spammer", "open", json!({}))], "").says(1, "denied (banned)");

    assert!(!world.cli("events signed").says(0, "erased").contains("Plantedmann"));
    world.send(&[debit("signed", "later", "open", 1)], "--key desk.key --acks acks.jsonl").says(0, "1 event");
    world.cli("verify acks.jsonl --online").says(0, "the witnesses have each of those events at its index");
    world.export_whole("signed");
    world.cli("verify signed.json --producers signed.producers").says(0, "desk signs for 4 events");
    assert_eq!(world.standing("local")["alarm"], "");
}

/// Requires all that the ledger of `version` knows, and that it goes on from there.
fn require_whole(world: &World, version: &Path) {
    if version != first_version() {
        require_later_data(world);
    }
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

fn require_tokens(world: &World, version: &Path) {
    world.cli("status --token-file token").says(0, "token:pinned, with auditor");
    if version != first_version() {
        world.cli("goals --token-file revoked-token").says(2, "revoked");
    }
}

#[test]
fn pinned_directories_open_whole_and_go_on() {
    for version in versions() {
        let scratch = unpacked(&version);
        Ran::of(program("counterfoil-ledger").args(["check", "ledger"]).current_dir(&scratch))
            .says(0, &is_sound(&version));
        let mut world = World::within(scratch);
        assert_eq!(world.read("ledger/format"), "counterfoil-ledger 2\n");
        require_whole(&world, &version);
        follow_a_plain_log(&mut world);
        assert!(
            ok(get(&format!("{}/{}/alarms", world.witness.url, origin_hash("log.example").hex())))
                .contains("forked-log")
        );
        assert_eq!([add_to_the_plain_log(&world, 0, b"first"), add_to_the_plain_log(&world, 1, b"first")], [409, 200]);
        fs::copy(world.pair.dir.join("tokens"), world.pair.dir.join("ledger/tokens")).unwrap();
        require_tokens(&world, &version);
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
        admin("check ledger").says(0, &is_sound(&version));
        let world = World::within(scratch);
        // A lapse can have the ledger rewrite the pack just now, by way of a draft.
        eventually("the content is only in packs", || world.folders_with("ledger", "Help Ann.") == ["packs"]);
        require_whole(&world, &version);
    }
}

#[test]
#[ignore = "needs MinIO"]
fn a_new_machine_starts_from_a_pinned_bucket_and_packs_it() {
    for (version, is_packed) in versions().into_iter().flat_map(|version| [(version.clone(), false), (version, true)]) {
        let (mut world, minio) = (World::within(unpacked(&version)), Store::start());
        // The directory's ledger may have had a lapse cosigned by now, which the bucket's history does not have.
        world.ledger.stop().and(world.witness.stop()).unwrap();
        fs::remove_dir_all(world.pair.dir.join("witness")).unwrap();
        tar(&world.pair.dir, "-xzf", &version.join("directories.tar.gz"), "witness");
        world.restart_witness();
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
        require_whole(&cluster.world, &version);
        assert_eq!(cluster.store.with("Help Ann."), [] as [String; 0]);
        if version != first_version() {
            cluster.store.put("tokens", fs::read(cluster.world.pair.dir.join("bucket-tokens")).unwrap());
            eventually("it authenticates", || cluster.world.ask_ledger("/v1/goals").0 == 401);
            require_tokens(&cluster.world, &version);
        }
    }
}

#[test]
fn the_pinned_spool_of_each_client_is_sent() {
    for version in later_versions() {
        let world = World::within(unpacked(&version));
        let senders = world.cli("spool --spool spool --json").json_lines();
        assert_eq!(Vec::from_iter(senders.iter().map(|it| &it["client"])), SPOOLING_CLIENTS);
        for (sender, client) in senders.iter().zip(SPOOLING_CLIENTS) {
            let line = format!("spool send --spool spool --sender {}", sender["sender"].as_str().unwrap());
            world.cli(&line).says(0, &format!("{} events sent", sender["events"]));
            has_all(&world.cli(&format!("events spooled-{client}")).says(0, ""), &["\"outcome\":\"ok\"", "private 0"]);
        }
        world.cli("spool --spool spool").says(0, "No events wait");
    }
}
