//! Making a new folder in tests/pinned, with a little of everything that this version stores.

use std::{fs, path::Path, process::Command, sync::Arc, time::Duration};

use counterfoil::{Client, Ledger, spool::Spool};
use serde_json::json;

use super::{PINNED, add_to_the_plain_log, ask_under_the_mandate, follow_a_plain_log, tar};
use crate::{bucket::cluster::Cluster, goal::*, packs::files, world::*};

const DEPS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.deps");

/// The files that lie in the folder as they are. All else is in its archive.
const FILES: &str = "policy goal.json payment.tlog-proof extract.zip incident.toml baseline.json event-count signed.json \
    signed.producers failing-baseline.json acks.jsonl broken-promise.json retired.tlog-proof feed.jsonl";

const PYTHON: &str = r#"
import os, counterfoil
with counterfoil.goal("desk", id="spooled-python", person="user-17"):
    with counterfoil.tool_call("search", arguments={"text": "private 0"}):
        pass
os._exit(0)
"#;

const TYPESCRIPT: &str = r#"
import { goal, toolCall } from "counterfoil";
await goal({ agent: "desk", id: "spooled-typescript", person: "user-17" }, async () => {
  await toolCall({ tool: "search", arguments: { text: "private 0" } }, async () => "found");
  process.exit(0);
});
"#;

/// Runs each of `lines`, which must exit with the status before it.
fn follow(world: &World, lines: &[(i32, &str)]) {
    for (status, line) in lines {
        world.cli(line).says(*status, "");
    }
}

fn shell(world: &World, script: &str) {
    Ran::of(Command::new("sh").args(["-ec", script]).current_dir(&world.pair.dir)).says(0, "");
}

/// Goals with a retention, a mandate, a held request, an erasure, a stop, a hold and an incident, and another log that forks.
fn record_goals(world: &mut World) {
    world.append(&calls("erased", 0..2));
    let about = json!({"goal": "about", "id": "open", "time": "2026-12-25T10:00:00Z", "subjects": ["ann"], "content": {"task": "Help Ann."},
        "opened": {"agent": {"name": "desk"}, "scope": {"data_policy": {"retention": "3153600000s"}}}});
    world.append(&[serde_json::from_value(about).unwrap()]);
    world.cli("append examples/pipeline/open.jsonl").says(0, "");
    world.cli("authorize examples/pipeline/handover.jsonl").says(1, "held");
    follow_a_plain_log(world);
    assert_eq!([add_to_the_plain_log(world, 0, b"first"), add_to_the_plain_log(world, 1, b"second")], [200, 422]);
    ask_under_the_mandate(world, "first").says(0, "allowed");
    world.write("incident.toml", world.read("examples/overstep/incident.toml"));
    follow(
        world,
        &[
            (0, "append examples/invoice.jsonl examples/overstep/events.jsonl --witnessed"),
            (0, "erase erased --event #0 --reason asked --as user-17"),
            (1, "stop refund-1 --branch clerk --reason money --grace 0.1s --as user-17"),
            (0, "append examples/overstep/ends.jsonl"),
            (0, "hold refund-1 --reason lawsuit --as user-17"),
            (0, "extract refund-1 --incident incident.toml -o extract.zip --as user-17"),
            (0, "export invoice-1001 -o goal.json"),
            (0, "prove invoice-1001 4 -o payment.tlog-proof"),
        ],
    );
    world.write("baseline.json", world.cli("gate goal.json --json").says(0, ""));
}

/// Retiring packs all events so far. Those that come later stay in the journal.
fn retire_a_goal(world: &World) {
    world.append_witnessed(&calls("retired", 0..2));
    follow(
        world,
        &[(0, "prove retired 1 -o retired.tlog-proof"), (0, "retire retired --early --reason old --as user-17")],
    );
    assert_eq!(world.folders_with("ledger", "Help Ann."), ["packs"]);
}

fn set_limits(world: &World) {
    follow(
        world,
        &[
            (0, "ceilings set examples/limits/ceilings.toml --reason review --as admin-1"),
            (0, "prices set examples/limits/prices.toml --as admin-1"),
            (0, "ban spammer --reason misuse --as admin-1"),
            (0, "append examples/limits/open.jsonl"),
            (1, "authorize examples/limits/calls.jsonl"),
            (1, "authorize examples/limits/models.jsonl"),
            (0, "append examples/limits/ends.jsonl"),
        ],
    );
}

/// A goal that its producer signs, and whose finding rests on a copy of erased content.
fn sign_and_erase(world: &World) {
    world.write("signed.producers", world.cli("keygen desk -o desk.key").says(0, "desk+"));
    let person = "Erika Plantedmann, Lindenweg 12";
    let arguments = json!({"amount": 500, "to": person}).to_string();
    let events = [
        opening("signed", small_debits()),
        event("signed", "letter", "open", json!({"step": {}, "content": {"text": person}})),
        event(
            "signed",
            "debit",
            "open",
            json!({"tool_call": {"tool": "bank.debit", "outcome": "ok"}, "content": {"arguments": arguments}}),
        ),
    ];
    world.send(&events, "--key desk.key --acks acks.jsonl").says(0, "3 events");
    world.cli("erase signed --event letter --reason asked --as user-17").says(0, "1 field elsewhere");
    world.export_whole("signed");
    let Ran(_, results) = world.cli("gate signed.json --json");
    world.write("failing-baseline.json", format!("{}\n", results.lines().next().unwrap()));
}

/// Each client records a goal while the ledger is stopped, and ends before it can send that.
fn leave_a_spool(world: &World) {
    let (folder, url) = (world.pair.dir.join("spool"), &world.ledger.url);
    let spool = Spool::open(&folder, "proxy", url, String::new(), String::new()).unwrap();
    run(async {
        let client = Client::new(Ledger::new(url, Default::default()).unwrap().with_spool(Some(Arc::new(spool))), drop);
        calls("spooled-proxy", 0..2).into_iter().for_each(|event| client.record(event));
        assert!(client.close(Duration::ZERO).await.is_err());
    });
    let (mut python, mut node) = (Command::new(format!("{DEPS}/python/bin/python")), Command::new("node"));
    python.args(["-c", PYTHON]);
    node.args(["--input-type=module", "-e", TYPESCRIPT]).current_dir(format!("{DEPS}/typescript"));
    for client in [&mut python, &mut node] {
        Ran::of(client.env("COUNTERFOIL_LEDGER", url).env("COUNTERFOIL_SPOOL", &folder)).says(0, "");
    }
}

/// A copy of the ledger in `kept` acknowledges an event, and is then put back to before that.
fn broken_promise(kept: &Path) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    Ran::of(Command::new("cp").args(["-a", "ledger", "witness"]).arg(scratch.path()).current_dir(kept)).says(0, "");
    let mut world = World::within(scratch);
    world.append_witnessed(&calls("promised", 0..1));
    world.witness.stop().unwrap();
    world.admin("ledger backup ledger copy").says(0, "");
    world.send(&calls("promised", 1..2), "--acks acks").says(2, "have not confirmed");
    world.ledger.stop().unwrap();
    world.replace("ledger", "copy");
    world.restart_witness();
    world.restart_ledger(&[]);
    world.append_witnessed(&calls("promised", 2..3));
    world.cli("verify acks --online").says(1, "broken its promise");
    fs::read(files(&world.pair.dir).iter().find(|it| it.to_string_lossy().contains("acks.broken-")).unwrap()).unwrap()
}

/// Moves the ledger onto a bucket, which gets packs, stubs and a commit with content. The witness stays stopped, since the
/// ledger would otherwise remember cosignatures that the pinned witness does not have.
fn keep_a_bucket(world: World) -> Cluster {
    let mut cluster = Cluster::moving(world, &[]);
    cluster.world.record(&calls("in-the-bucket", 0..1));
    cluster.world.compact();
    cluster.world.record(&calls("in-the-bucket", 1..2));
    cluster.world.ledger.stop().unwrap();
    for name in cluster.store.list("") {
        let file = cluster.world.pair.dir.join("kept/bucket").join(&name);
        fs::create_dir_all(file.parent().unwrap()).and(fs::write(file, cluster.store.get(&name).unwrap())).unwrap();
    }
    cluster
}

/// The tokens are kept apart from the directory and the bucket, since they switch authentication on.
fn keep_tokens(cluster: &mut Cluster) {
    cluster.world.ledger = cluster.start("ledger", &[]);
    let world = &cluster.world;
    for (name, file) in [("pinned", "kept/token"), ("former", "kept/revoked-token")] {
        let said = world.admin(&format!("ledger token create ledger --name {name} --role auditor")).says(0, "cft_");
        world.write(file, said.lines().next().unwrap());
    }
    world.admin("ledger token revoke ledger former").says(0, "");
    world.write("kept/tokens", world.read("ledger/tokens"));
    world.write("kept/bucket-tokens", cluster.store.get("tokens").unwrap());
}

/// Not a test. `make pin VERSION=vN` runs it once for each new format version.
#[test]
#[ignore = "`make pin`"]
fn pin_this_version() {
    let (mut world, version) = (World::new(), Path::new(PINNED).join(std::env::var("VERSION").unwrap()));
    assert!(!version.exists(), "a version that is pinned is never made again");
    record_goals(&mut world);
    retire_a_goal(&world);
    set_limits(&world);
    sign_and_erase(&world);
    follow(&world, &[(1, "audit --since 1h -o audit"), (0, "monitor --once --state monitor")]);
    world.write("feed.jsonl", String::from_iter(world.alerts().iter().map(|alert| format!("{alert}\n"))));
    world.ledger.stop().and(world.witness.stop()).unwrap();
    let checked = world.admin("ledger check ledger").says(0, "No damage");
    world.write("event-count", checked.split("Events: ").nth(1).unwrap().split('.').next().unwrap());
    leave_a_spool(&world);

    shell(&world, "mkdir -p kept/examples; cp -a ledger witness monitor audit spool desk.key kept");
    shell(&world, "cp -r examples/invoice.jsonl examples/overstep examples/pipeline kept/examples");
    let directory = world.pair.dir.clone();
    world.write("broken-promise.json", broken_promise(&directory.join("kept")));
    let mut cluster = keep_a_bucket(world);
    keep_tokens(&mut cluster);

    fs::create_dir(&version).unwrap();
    let words = "--exclude=LOG* --exclude=socket --owner=0 --group=0 --numeric-owner --sort=name -czf";
    let kept = "examples ledger witness monitor audit spool desk.key bucket bucket-tokens token revoked-token tokens";
    tar(&directory.join("kept"), words, &version.join("directories.tar.gz"), kept);
    for name in FILES.split_whitespace() {
        fs::copy(directory.join(name), version.join(name)).unwrap();
    }
}
