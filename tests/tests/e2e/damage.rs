//! Damage in a ledger with no bucket: it stays with its goals, and is named.

use std::fs;

use counterfoil_proto::ledger::Reason;
use counterfoil_tlog::GoalKey;
use serde_json::json;

use crate::{check::edit_files, goal::*, world::*};

/// Starts the ledger again with its log in the file `log`.
fn restart(world: &mut World, flags: &[&str]) {
    world.ledger.stop().unwrap();
    let log = fs::File::create(world.pair.dir.join("log")).unwrap();
    let mut command = world.pair.ledger(world.ledger.address());
    world.ledger = counterfoil::local::Service::start(command.args(flags).stderr(log)).unwrap();
}

#[track_caller]
fn assert_named(world: &World, goal: &str, event: u32) {
    let key = GoalKey::of(goal);
    let gauge = format!("counterfoil_ledger_damaged_events{{goal_key=\"{key}\",event=\"{event}\"}}");
    eventually("a metric names it", || ok(world.ask_ledger("/metrics")).contains(&gauge));
    world.cli("status").says(1, &format!("goal {goal:?}, event {event}"));
    assert!(world.read("log").contains(&format!("\"goal_key\":\"{key}\",\"event\":{event}")), "{}", world.read("log"));
}

#[test]
fn a_resend_whose_content_is_lost_is_refused_alone() {
    let mut world = World::new();
    world.append_witnessed(&[calls("a", 0..3), calls("b", 100..103)].concat());
    restart(&mut world, &["--check-rate", "0"]);
    let content = world.pair.dir.join("ledger/content/00000000.dat");
    fs::rename(&content, content.with_extension("away")).unwrap();

    let acks = world.try_append(&[call("c", 0), call("b", 101), call("b", 103)]).unwrap();
    assert_eq!((stored(&acks[0]).index, refusal(&acks[1]).reason(), stored(&acks[2]).index), (0, Reason::Damaged, 3));
    assert_eq!(world.ask_ledger("/readyz").0, 200);
    assert_named(&world, "b", 0);

    fs::rename(content.with_extension("away"), &content).unwrap();
    assert!(stored(&world.append(&[call("b", 101)])[0]).resent);
    eventually("it is no longer named", || world.cli("status").0 == 0);
}

#[test]
fn damage_that_nobody_reads_is_found_in_the_background() {
    let mut world = World::new();
    world.append_witnessed(&[calls("a", 0..40), calls("b", 100..103)].concat());
    world.ledger.stop().unwrap();
    edit_files(&world.pair.dir.join("ledger/content"), b"private 101", b"private 999");
    restart(&mut world, &[]);
    assert_named(&world, "b", 1);
}

#[test]
fn a_flipped_bit_in_a_table_file_takes_away_only_the_goals_that_it_touches() {
    let mut world = World::new();
    for goal in 0..20 {
        world.append_witnessed(&calls(&format!("g{goal}"), 1000 * goal..1000 * goal + 100));
    }
    restart(&mut world, &[]);
    world.ledger.stop().unwrap();
    edit_files(&world.pair.dir.join("ledger/db"), b"\x12\x05e7000", b"\x12\x05e7001");
    restart(&mut world, &["--check-rate", "0"]);

    let unreadable = (0..20).filter(|goal| world.ask_ledger(&format!("/v1/goals/g{goal}/tree")).0 != 200);
    assert_eq!(unreadable.collect::<Vec<_>>(), [7]);
    assert_named(&world, "g7", 0);
    for listing in ["/v1/goals", "/v1/goals?with_summary=true"] {
        assert_eq!(world.ledger_json(listing)["goals"].as_array().unwrap().len(), 20, "{listing}");
    }
    let acks = world.append_witnessed(&[call("g7", 7000), call("g8", 8000), call("new", 0)]);
    assert!(refusal(&acks[0]).reason() == Reason::Damaged && stored(&acks[1]).resent && !stored(&acks[2]).resent);
}

#[test]
fn a_compaction_that_meets_damage_does_not_stop_the_ledger() {
    let mut world = World::new();
    // Each start leaves a table file, and the fourth starts a compaction. Enough goals put this one's rows in a block apart.
    let goals = |round: usize| (0..2000).map(|goal| call(&format!("goal-{round}-{goal}"), 0)).collect::<Vec<_>>();
    world.append_witnessed(&goals(0));
    restart(&mut world, &[]);
    world.ledger.stop().unwrap();
    let label = [&GoalKey::of("goal-0-1000").0[..], b"goal-0-1000"].concat();
    edit_files(&world.pair.dir.join("ledger/db"), &label, &label.to_ascii_uppercase());
    for round in 1..6 {
        restart(&mut world, &["--check-rate", "0"]);
        world.append_witnessed(&goals(round));
    }
    world.cli("status").says(1, "checksum");
    world.cli("retire goal-5-0 --early --reason old").says(2, "a table file is damaged");
}

#[test]
fn a_damaged_goal_keeps_the_others_of_its_mandate_only_from_money() {
    let mut world = World::new();
    for goal in ["a", "b"] {
        let mut opening = json!(opening(goal, json!({"budget": {"money": euros(10)}})));
        opening["opened"]["mandate"] = "shared".into();
        world.append_witnessed(&[
            serde_json::from_value(opening).unwrap(),
            event(goal, &format!("step-{goal}"), "open", json!({"step": {}})),
        ]);
        restart(&mut world, &[]);
    }
    world.ledger.stop().unwrap();
    edit_files(&world.pair.dir.join("ledger/db"), b"step-a", b"step-A");
    restart(&mut world, &[]);
    let ask = |id, call| world.authorize(&[event("b", id, "open", json!({"tool_call": call}))], "");
    ask("free", json!({"tool": "search", "max_cost": euros(0)})).says(0, "allowed");
    ask("paid", json!({"tool": "pay", "max_cost": euros(1)})).says(2, "another goal of the mandate");
}
