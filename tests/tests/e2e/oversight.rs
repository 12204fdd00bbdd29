//! What a person sees of a goal, and stopping it.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use counterfoil::local::Service;
use serde_json::{Value, json};

use crate::{
    goal::{event, opening},
    world::*,
};

fn overstepped() -> World {
    let world = World::new();
    world.cli("append examples/overstep/events.jsonl").says(0, "5 events appended");
    world
}

#[test]
fn show_marks_the_finding_and_gives_the_undo_plan_and_what_is_in_flight() {
    let world = overstepped();
    world.cli("show refund-1").says(0, "├─ bank.debit: ok  #3  !! outside-scope");
    world.cli("show refund-1 --branch clerk").says(0, "user-17 → assistant → clerk  #3");
    world.cli("show refund-1 --branch nobody").says(2, "no branch");
    let shown = &world.cli("show refund-1 --json").json_lines()[0];
    assert_eq!(
        (&shown["findings"][0]["rule"], &shown["unknown"][0]["rule"]),
        (&json!("outside-scope"), &json!("left-open"))
    );
    assert_eq!(shown["findings"], world.ledger_json("/v1/goals/refund-1/tree")["findings"]);

    world.cli("show refund-1 --undo").says(0, "#3 bank.debit by clerk: call bank.refund");
    assert_eq!(
        world.cli("show refund-1 --undo --json").json_lines()[0],
        world.ledger_json("/v1/goals/refund-1/undo-plan")
    );
    world.cli("show refund-1 --in-flight").says(0, "call to orders.search");
    let earlier = world.cli("show refund-1 --in-flight --at 2026-12-25T10:00:02.5Z").says(0, "clerk");
    assert!(!earlier.contains("orders.search"), "{earlier}");
}

#[test]
fn a_stop_that_nobody_confirms_exits_with_1() {
    let world = overstepped();
    world
        .cli("stop refund-1 --branch clerk --reason money --grace 0.2s")
        .says(1, "Still running after the grace period: 2");
    world.cli("authorize examples/overstep/request.jsonl").says(1, "denied (ran-after-stop)");
    world.cli("gate --goal refund-1").says(1, "stop-unanswered");
    world.cli("append examples/overstep/ends.jsonl").says(0, "");
    let again = world
        .cli("stop refund-1 --branch clerk --reason money")
        .says(1, "The branch of clerk (#1) had been stopped, in event #5");
    assert!(again.contains("Reported too late to tell: 2"), "{again}");
    world.cli("stop refund-2 --reason money").says(2, "refund-2");
    world.cli("stop refund-1 --reason money --grace 2h").says(2, "grace");
}

#[test]
fn an_id_that_an_agent_chose_draws_no_stop_or_erasure_away_from_its_work() {
    let world = World::new();
    let hand =
        |id, agent| event("g", id, "open", json!({"handover": {"to": {"name": agent}}, "content": {"task": id}}));
    world.record(&[opening("g", json!({})), hand("real", "clerk"), hand("clerk", "clerk"), hand("#1", "decoy")]);
    world.cli("erase g --reason asked --branch clerk").says(2, "name one by its index: #1, #2");
    for option in ["--branch", "--event"] {
        world
            .cli(&format!("erase g --reason asked {option} #1"))
            .says(2, "write #01 for the index, or #03 for that event");
    }
    world.cli("erase g --reason asked --event #01").says(0, "");
    let tasks = world.cli("events g").says(0, r##""text":"#1""##);
    assert!(!tasks.contains(r#""text":"real""#), "{tasks}");

    let stop = |name| world.cli(&format!("stop g --branch {name} --reason money --grace 0.1s"));
    stop("clerk").says(1, "An agent of that name still runs; stop it with --branch '#1'");
    stop("#1").says(1, "The branch of clerk (#1) is stopped");
    world.cli("ban decoy --reason misuse --grace 0.1s --as admin").says(1, "#3 decoy");
}

#[test]
fn a_watching_runtime_hears_each_stop_once_across_a_restart_and_confirms() {
    let mut world = overstepped();
    world.append(&calls("other", 0..1));
    let watch = |world: &World, line: &str| {
        let mut child = world.command(line).stdout(Stdio::piped()).spawn().unwrap();
        let notices = BufReader::new(child.stdout.take().unwrap()).lines();
        (
            Service { child, url: String::new() },
            notices.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()),
        )
    };
    let (_all, mut notices) = watch(&world, "watch");
    world.cli("stop other --reason first").says(0, "");
    assert_eq!(notices.next().unwrap()["goal"], "other");

    world.restart_ledger(&[]);
    let stop = world
        .command("stop refund-1 --branch #1 --reason money --grace 2m --json")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let notice = notices.next().unwrap();
    assert_eq!((&notice["number"], &notice["stop"]["branch"]), (&json!("2"), &json!("look")));
    world.cli("append examples/overstep/ends.jsonl").says(0, "");
    let output = stop.wait_with_output().unwrap();
    let told: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (output.status.code(), &told["running"], &told["work"][1]["reaction"]),
        (Some(0), &json!(0), &json!("confirmed"))
    );

    for line in ["watch refund-1", "watch --after 1"] {
        let (_later, mut notices) = watch(&world, line);
        assert_eq!(notices.next().unwrap(), notice);
    }
    world.cli("gate --goal refund-1 --require-stop").says(1, "PASS     the stop");
}

#[test]
fn append_still_records_what_breaks_a_rule() {
    let world = overstepped();
    world.cli("stop refund-1 --reason money --grace 0s").says(1, "");
    let late = counterfoil_proto::event::Event {
        parent: "look".into(),
        time: Some(counterfoil_proto::time::now()),
        ..call("refund-1", 0)
    };
    assert_eq!(stored(&world.append(&[late])[0]).index, 6);
    world.cli("show refund-1").says(0, "#6  [BEGAN AFTER THE STOP]  !! outside-scope  !! ran-after-stop");
}

#[test]
fn goals_are_listed_by_person_agent_tool_time_and_state() {
    let world = overstepped();
    world.cli("append examples/invoice.jsonl").says(0, "");
    world.write("other", world.read("examples/pipeline/open.jsonl").replace("user-17", "user-18"));
    world.cli("append other").says(0, "");
    world.cli("stop pipeline-1 --reason no --grace 0s").says(1, "");
    let listed = |filter: &str| {
        let goals = world.cli(&format!("goals --json {filter}")).json_lines();
        goals.iter().map(|goal| goal["goal"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    for (filter, expected) in [
        ("--person user-17", "refund-1 invoice-1001"),
        ("--agent clerk", "refund-1"),
        ("--tool bank.transfer", "invoice-1001"),
        ("--state open", "refund-1"),
        ("--state closed", "invoice-1001"),
        ("--state stopped --agent assistant --since 2020-01-01", "pipeline-1"),
        ("--person user-18 --tool bank.debit", ""),
        ("--person user-17 --until 2020-01-01", ""),
    ] {
        assert_eq!(listed(filter), expected, "{filter}");
    }
    assert_eq!(world.ledger_json("/v1/goals?agent=extractor&state=closed")["goals"][0]["goal"], "invoice-1001");
    world.cli("gate --person user-17").says(1, "2 goals: 1 pass, 1 fail");
    world.cli("gate --person nobody").says(2, "nothing to judge");
}
