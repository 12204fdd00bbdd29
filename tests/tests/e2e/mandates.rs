//! A mandate's view, settling the work that blocks it, and going past it.

use counterfoil_proto::event::Event;
use serde_json::json;

use crate::{goal::*, secured::Secured, world::*};

/// A goal under the mandate `payroll`, which has 10 EUR a day.
fn drawing(goal: &str) -> Event {
    let mut opened = json!(opening(goal, json!({"budget": {"per_day": euros(10)}})));
    opened["opened"]["mandate"] = "payroll".into();
    serde_json::from_value(opened).unwrap()
}

fn request(goal: &str, id: &str, amount: u32) -> Event {
    event(goal, id, "open", json!({"tool_call": {"tool": "pay", "max_cost": euros(amount)}}))
}

#[test]
fn settling_two_crashed_workers_frees_a_daily_mandate_and_going_past_it_is_a_finding() {
    let mut world = World::new();
    world.record(&["a", "b", "c"].map(drawing));
    world.authorize(&[request("a", "crashed", 5), request("b", "crashed", 5)], "").says(0, "allowed");
    world.authorize(&[request("c", "blocked", 1)], "").says(1, "the mandate");
    let said = world.cli("mandate payroll").says(0, "mandate payroll: within its budget");
    let rows = Vec::from_iter(said.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert!(rows[4].starts_with("Today, in UTC 10.00 EUR") && rows[4].ends_with(" 10.00 EUR"), "{said}");
    assert_eq!(rows[7..], ["b open - 5.00 EUR", "a open - 5.00 EUR", "c open - -"]);
    world.cli("mandate absent").says(2, "no goal draws on a mandate");

    world.cli("show a --in-flight").says(0, "#1  assistant  call to pay");
    let settle = |line: &str, cost: &str| Ran::of(world.command(line).args(["--reason", "crashed", "--cost", cost]));
    settle("settle a #9", "0 EUR").says(2, "no work that runs begins at #9");
    settle("settle a", "0 EUR").says(2, "<WORK>");
    settle("settle a #1", "nothing").says(2, "--cost");
    settle("settle a #1 --as user-17", "0 EUR").says(0, "Settled 1 piece of work, in event #3");
    settle("settle a #1", "0 EUR").says(0, "nothing was settled");
    settle("settle a crashed", "1 EUR").says(2, "does not run");
    assert_eq!(world.cli("settle b --reason crashed --json").json_lines()[0]["events"][0]["index"], 3);
    assert!(world.cli("show a").says(0, "user-17 settled #1 at 0.00 EUR").contains("#1  [settled]"));
    world.cli("show b --receipt").says(0, "No reservation remains");

    world.restart_ledger(&[]);
    let mandate = &world.cli("mandate payroll --json").json_lines()[0]["mandate"];
    assert_eq!((&mandate["spent"][0]["micros"], &mandate["reserved"][0]), (&json!("5000000"), &json!(null)));
    world.authorize(&[request("c", "freed", 5)], "").says(0, "allowed");

    // Alone it is within the goal's own budget.
    let paid = json!({"tool_call": {"tool": "pay", "outcome": "ok", "cost": {"money": euros(6)}}});
    world.record(&[event("a", "unasked", "open", paid)]);
    eventually("the ledger finds it unasked", || !rules(&world.shown("a")["findings"]).is_empty());
    assert_eq!(rules(&world.findings_offline_too("a")), ["mandate-exceeded"]);
    assert_eq!(rules(&world.shown("c")["findings"]), [""; 0]);
    assert!(world.cli("mandate payroll").says(0, "PAST ITS BUDGET").contains("mandate-exceeded"));
}

#[test]
fn mandates_of_one_name_are_told_apart_by_their_group_or_by_having_none() {
    // Only a ledger that authenticates nobody puts a goal in no group.
    let world = World::new();
    world.record(&[drawing("old")]);
    let secured = Secured::over(world, "");
    let root = secured.token("--name root --role admin --person user-17");
    let draw = |goal: &str, group: &str, mandate: &str| {
        let writer = secured.token(&format!("--name {goal} --role writer --agent * --group {group}"));
        let opened = json!({"person": "user-17", "agent": {"name": "desk"}, "mandate": mandate});
        secured.send(&writer, "append", &[("open", "", json!({"goal": goal, "opened": opened}))]).says(0, "");
    };
    let goals = |wanted: &str| {
        let view = secured.cli(&root, &format!("mandate {wanted} --json")).json_lines().remove(0);
        Vec::from_iter(view["goals"].as_array().unwrap().iter().map(|it| it["goal"].as_str().unwrap().to_owned()))
    };
    draw("a", "ours", "payroll");
    draw("b", "ours", "travel");
    assert_eq!(["payroll", "payroll --group ours", "travel"].map(goals), [["old"], ["a"], ["b"]]);
    draw("c", "theirs", "travel");
    secured.cli(&root, "mandate travel").says(2, "name one, such as ours");
    assert_eq!(goals("travel --group theirs"), ["c"]);
}
