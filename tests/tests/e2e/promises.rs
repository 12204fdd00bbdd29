//! Signed acknowledgements, and the proofs that come with witnessed ones.

use std::process::Stdio;

use counterfoil_proto::ledger::{AppendRequest, Wait};
use futures_util::stream;
use serde_json::{Value, json};

use crate::{
    goal::*,
    peers::{Peer, mock},
    signing::*,
    world::*,
};

#[test]
fn acknowledgements_are_kept_and_found_at_the_witness() {
    let mut world = World::new();
    // More than the witness gives in one answer, with another producer's events between them.
    world
        .send(&[vec![opening("g", json!({}))], calls("g", 0..3000), calls("other", 0..3)].concat(), "--acks acks")
        .says(0, "");
    world.record(&calls("g", 3000..3010));
    world.send(&[calls("g", 2990..5000), vec![call("", 0)]].concat(), "--acks acks").says(1, "1 refused");
    world.authorize(&[payment("g")], "--acks acks").says(0, "allowed");
    world.cli("verify acks").says(0, "NOT checked: only a witness can say");
    world.ledger.stop().unwrap();
    let said = world.cli("verify acks --online").says(0, "yes: the witnesses have each of those events at its index");
    assert!(said.contains("for 5016 events"), "{said}");

    let kept = world.read("acks");
    world.write("edited", kept.replacen("\"index\":1,", "\"index\":2,", 1));
    // How many events share a request depends on how fast they are read.
    let line = 1 + kept.lines().position(|line| line.contains("\"index\":1,")).unwrap();
    world.cli("verify edited").says(1, &format!("line {line}: the acknowledgement was signed for other events"));
    world.write("other", World::new().read("policy"));
    world.cli("verify acks --policy other").says(1, "the policy trusts no log named");
    world.witness.stop().unwrap();
    world.cli("verify acks --online").says(2, "the witnesses have not confirmed 5016 events");
}

#[test]
fn a_file_that_a_crash_cut_short_goes_on_and_another_file_is_left_alone() {
    let world = World::new();
    world.send(&calls("g", 0..1), "--acks acks").says(0, "");
    let first = world.read("acks");
    world.write("acks", format!("{first}{}", &first[..100]));
    world.send(&calls("g", 1..2), "--acks acks").says(0, "");
    let said = world.cli("verify acks --online").says(0, "2 acknowledgements for 2 events");
    assert!(said.contains("1 line cut short"), "{said}");

    world.send(&calls("g", 2..3), "--acks events").says(2, "the file holds something else");
    assert_eq!(world.read("events"), lines(&calls("g", 2..3)));
    Ran::of(world.command("append events --acks acks").env_remove("COUNTERFOIL_POLICY"))
        .says(2, "--acks needs the ledger's key");
    // Nobody could be held to a signature by another key.
    let impostor = world.cli(&format!("keygen {} -o other.key", world.origin())).says(0, "");
    world.write("other", world.read("policy").replace(&world.pair.ledger_key, impostor.trim()));
    world.cli("append events --acks acks --policy other").says(1, "an acknowledgement CANNOT be relied on");
}

#[test]
fn a_ledger_that_is_restored_to_before_an_acknowledgement_has_broken_its_promise() {
    let mut world = World::new();
    world.append_witnessed(&calls("g", 0..2));
    world.witness.stop().unwrap();
    world.admin("ledger backup ledger copy").says(0, "");
    world.write("events", lines(&calls("g", 2..4)));
    let waiting =
        world.command("append events --acks acks").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it is acknowledged", || std::fs::read(world.pair.dir.join("acks")).is_ok_and(|it| it.ends_with(b"\n")));

    world.ledger.stop().unwrap();
    world.replace("ledger", "copy");
    world.restart_witness();
    world.restart_ledger(&[]);
    world.append_witnessed(&calls("g", 7..8));
    let output = waiting.wait_with_output().unwrap();
    // On a slow machine it has given up waiting by now.
    let told = String::from_utf8(output.stderr).unwrap();
    let expected =
        if output.status.code() == Some(1) { "BROKEN A PROMISE" } else { "have not confirmed 2 acknowledged events" };
    assert!(!output.status.success() && told.contains(expected), "{told}");

    let found = world.cli("verify acks --online --json").says(1, "the ledger has broken its promise in 1 goal");
    let proof = serde_json::from_str::<Value>(&found).unwrap()["online"]["proofs"][0].as_str().unwrap().to_owned();
    world.ledger.stop().and(world.witness.stop()).unwrap();
    world.cli(&format!("verify {proof}")).says(0, "event 2, which it acknowledged, has another event in its place");
}

#[test]
fn a_witness_that_hangs_holds_nothing_up_if_the_quorum_can_do_without_it() {
    let mut world = World::new();
    let (second, silent) = (Peer::goals(&world, "second"), mock("silent", "silent.example/goals", None));
    world.adopt(&[&silent, &world.local_line(), &second.line, "group two 2 silent local second", "quorum two"], &[]);
    world.send(&calls("g", 0..3), "--acks acks").says(0, "3 events appended");
}

#[test]
fn a_ledger_makes_no_promise_that_its_pace_would_break() {
    let mut world = World::new();
    world.restart_ledger(&["--witness-pace", "local=1h"]);
    world.send(&calls("g", 0..1), "--acks acks").says(2, "cannot promise events to its witnesses in time");
    world.authorize(&[payment("g")], "--acks acks").says(2, "cannot promise events to its witnesses in time");
    assert_eq!((world.ask_ledger("/v1/goals/g").0, &*world.read("acks")), (404, ""));
}

#[test]
fn a_witnessed_acknowledgement_brings_its_proof() {
    let world = World::new();
    world.record(&calls("g", 0..5));
    let stored = world.send(&[calls("g", 0..300), calls("h", 0..2)].concat(), "--proofs proofs --json").json_lines();
    assert_eq!(std::fs::read_dir(world.pair.dir.join("proofs")).unwrap().count(), 302);
    for line in [&stored[0], &stored[299], &stored[301]] {
        let [proof, goal, leaf] = ["proof", "goal", "leaf_hash"].map(|field| line[field].as_str().unwrap());
        world
            .cli(&format!("verify {proof} --goal {goal} --leaf {leaf}"))
            .says(0, &format!("event {} is in", line["index"]));
    }

    for (events, wait) in [(calls("g", 0..1), Wait::Synced), (calls("g", 0..257), Wait::Witnessed)] {
        let request = AppendRequest { events, wait: wait.into(), with_proofs: true, ..Default::default() };
        let mut rpc = world.client().rpc();
        let answer = run(async { rpc.append(stream::iter([request])).await?.into_inner().message().await });
        assert!(answer.unwrap_err().message().contains("it takes WAIT_WITNESSED, and at most 256 events"));
    }
}

#[test]
fn the_witness_gives_only_leaves_that_it_has_and_not_too_many() {
    let world = World::new();
    let leaves = leaves(&world.append_witnessed(&calls("g", 0..3)));
    assert_eq!(ok(world.ask_witness_of("g", "leaves/1/3")), counterfoil_tlog::hash_lines(&leaves));
    let statuses = ["leaves/2/2", "leaves/0/4097", "leaves/0/4"].map(|route| world.ask_witness_of("g", route).0);
    assert_eq!(statuses, [400, 400, 404]);
}
