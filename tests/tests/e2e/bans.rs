//! Banning an agent in every goal, and lifting that.

use std::process::Stdio;

use counterfoil_proto::event::Event;
use serde_json::{Value, json};

use crate::{ceilings::*, goal::*, world::*};

fn to_clerk(goal: &str, id: &str, version: &str) -> Event {
    let to = json!({"name": "clerk", "version": version, "workload": "spiffe://example.org/clerk"});
    event(goal, id, "open", json!({"handover": {"to": to, "shape": "subagent"}}))
}

fn cancelled(goal: &str) -> Event {
    event(goal, "end", "clerk", json!({"handover_update": {"state": "cancelled"}}))
}

#[test]
fn a_ban_stops_one_version_in_every_goal_and_denies_it_work_until_it_is_lifted() {
    let mut world = World::new();
    for (goal, version) in [("named", "2"), ("unnamed", ""), ("other", "3")] {
        world.record(&[opening(goal, anything()), to_clerk(goal, "clerk", version)]);
    }
    world.authorize(&[wish("named", "search", "open")], "").says(0, "allowed");
    let line = "ban clerk --agent-version 2 --grace 2m --reason misuse --as user-17";
    let ban = world.command(&format!("{line} --json")).stdout(Stdio::piped()).spawn().unwrap();
    for goal in ["named", "unnamed"] {
        eventually("the branch is stopped", || world.cli(&format!("show {goal}")).1.contains("with ban-"));
        world.record(&[cancelled(goal)]);
    }
    let output = ban.wait_with_output().unwrap();
    let told: Value = serde_json::from_slice(&output.stdout).unwrap();
    let goals = told["goals"].as_array().unwrap().iter().map(|it| [&it["goal"], &it["work"][0]["reaction"]]);
    assert_eq!(Vec::from_iter(goals), [["named", "confirmed"], ["unnamed", "confirmed"]]);
    assert_eq!((output.status.code(), &told["running"]), (Some(0), &json!(0)), "{told}");

    world.restart_ledger(&[]);
    let id = told["ban"]["id"].as_str().unwrap();
    let again = world.cli(line).says(0, &format!("clerk 2 in all groups had been banned, by {id}"));
    assert!(again.contains("unnamed  1 of 1") && again.contains("in 2 goals. Confirmed: 2."), "{again}");
    world.cli("bans").says(0, id);
    world.authorize(&[to_clerk("other", "denied", "2")], "").says(1, "denied (banned)");
    world.authorize(&[wish("other", "search", "clerk"), wish("named", "search:2", "open")], "").says(0, "allowed");

    world.cli(&format!("lift {id} --reason fixed")).says(0, "no longer bans clerk 2");
    world.cli(&format!("lift {id} --reason fixed")).says(2, "no ban with the id");
    world.cli("bans").says(0, "No agent is banned");
    world.authorize(&[to_clerk("other", "allowed", "2")], "").says(0, "allowed");
    world.authorize(&[wish("named", "search:3", "clerk")], "").says(1, "denied");
}

#[test]
fn a_ban_lists_first_the_goals_that_have_not_confirmed_and_work_that_defies_it_is_a_finding() {
    let world = World::new();
    let start = |goal: String| [opening(&goal, anything()), to_clerk(&goal, "clerk", "2")];
    world.record(&Vec::from_iter((0..60).flat_map(|number| start(format!("g{number}")))));
    world.record(&[cancelled("g0")]);
    // What another stop has met is no concern of the ban's.
    world.record(&[handover("g1", "bystander", "open", json!({}))]);
    world.cli("stop g1 --branch bystander --reason other --grace 0s").says(1, "");

    let said = world.cli("ban cl* --grace 0s --reason misuse").says(1, "and 19 more goals, which --json lists");
    assert!(said.contains("in 59 goals. Confirmed: 0. Still running after the grace period: 59."), "{said}");
    assert!(said.contains("g1    0 of 1     #1 clerk: its branch\n"), "{said}");
    world.cli("settle g1 clerk --reason dead").says(0, "Settled 1 piece");
    world.cli("show g1 --branch clerk --in-flight").says(0, "HAS NOT CONFIRMED; settled");
    world.cli("ban idle --reason misuse").says(0, "It found no work to stop");
    world.cli("ban idle --reason misuse --group=").says(2, "--group");

    world.record(&start("defiant".into()));
    eventually("the ledger stops it unasked", || world.cli("show defiant").1.contains("with ban-"));
    assert!(rules(&world.findings_offline_too("defiant")).contains(&"banned"));
}
