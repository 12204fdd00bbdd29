//! Retiring goals: by `counterfoil retire`, and after `--retire-after`.

use counterfoil_proto::{
    event::Event,
    ledger::{Goal, Reason},
};
use counterfoil_record::read_record;
use counterfoil_tlog::GoalKey;
use serde_json::{Value, json};

use crate::{
    goal::*,
    packs::{NOWHERE, files},
    world::*,
};

/// A goal that is in every table which can name one: it has a mandate, a subject, a retention, a finding, a stop and a lifted hold.
pub fn leave_traces(world: &World, goal: &str) {
    let mut opened =
        json!(opening(goal, json!({"budget": {"money": euros(10)}, "data_policy": {"retention": "86400s"}})));
    (opened["opened"]["mandate"], opened["subjects"]) = ("payroll".into(), json!(["ann"]));
    opened["opened"]["scope"]["intent"] = small_debits()["intent"].take();
    let paid = json!({"tool_call": {"tool": "bank.debit", "outcome": "ok", "cost": {"money": euros(8)}},
        "content": {"arguments": r#"{"amount": 500, "to": "Plantedmann"}"#}});
    world.record(&[serde_json::from_value(opened).unwrap(), event(goal, "planted-id", "open", paid)]);
    world.cli(&format!("stop {goal} --reason wrong --grace 0s --as user-17"));
    let hold = &world.cli(&format!("hold {goal} --reason lawsuit --json")).json_lines()[0]["id"];
    world.cli(&format!("retire {goal} --early --reason old")).says(2, "is on hold");
    world.cli(&format!("lift {} --reason settled", hold.as_str().unwrap())).says(0, "");
    eventually("the feed has it", || world.ledger_json("/v1/feed").to_string().contains(goal));
}

#[test]
fn a_retired_goal_is_gone_from_the_disk_and_its_hashes_still_serve() {
    for is_packed in [false, true] {
        let (mut world, goal) = (World::new(), "planted-goal");
        world.append_witnessed(&calls("kept", 0..3));
        leave_traces(&world, goal);
        world.export_whole(goal);
        world.cli("prove planted-goal 1 -o proof").says(0, "");
        if is_packed {
            world.compact();
        }
        let (kept, events) = (world.answers("kept"), world.ledger_json("/v1/goals/planted-goal")["events"].take());
        let cursor = world.ledger_json("/v1/feed")["cursor"].take();
        world.cli("retire planted-goal absent --early --reason old").says(2, "no goal");
        let said = format!("retired with its {events} events, as event #{events} records");
        (0..2).for_each(|_| drop(world.cli("retire planted-goal --early --reason old --as user-17").says(0, &said)));
        for text in [goal, "planted-id", "Plantedmann", "bank.debit"] {
            assert_eq!(world.folders_with("ledger", text), NOWHERE, "{text}");
        }

        world.restart_ledger(&[]);
        assert_eq!(world.answers("kept"), kept);
        world.cli("verify planted-goal.json").says(0, "Verified");
        world.cli("consistency proof --goal planted-goal").says(0, "Verified");
        assert_eq!(world.ledger_json("/v1/goals/planted-goal/proof/1")["proof"], world.read("proof"));
        let found = world.ledger_json("/v1/goals/planted-goal");
        let retired = json!({"cause": "requested", "by": "user-17", "reason": "old"});
        assert_eq!((&found["goal"], &found["retirement"]["event"]["retired"]), (&json!(""), &retired));
        for line in ["show", "events", "export", "erase --reason asked", "hold --reason late", "stop --reason late"] {
            world.cli(&format!("{line} planted-goal")).says(2, "has been retired");
        }
        world.cli("show planted-goal").says(2, r#"by "user-17", for the reason "old""#);
        assert!(world.ask_ledger("/goals/planted-goal").1.contains("has been retired"));
        assert_eq!(refusal(&world.append(&[opening(goal, json!({}))])[0]).reason(), Reason::Retired);
        world.authorize(&[call(goal, 0)], "").says(2, "has been retired");
        for query in ["", "?with_summary=true", "?subject=ann", "?mandate=payroll", "?grown_after="] {
            let listed = world.ledger_json(&format!("/v1/goals{query}")).to_string();
            assert!(!listed.contains(&GoalKey::of(goal).to_string()), "{query}: {listed}");
        }
        let feed = world.ledger_json("/v1/feed");
        assert!(feed["caught_up"] == true && feed["cursor"].as_str() >= cursor.as_str(), "{feed}");

        // What it has spent still counts, and its notice's number is not given again.
        let mut next = json!(opening("next", json!({"budget": {"money": euros(10)}})));
        next["opened"]["mandate"] = "payroll".into();
        world.record(&[serde_json::from_value::<Event>(next).unwrap()]);
        let pay = event("next", "pay", "open", json!({"tool_call": {"tool": "pay", "max_cost": euros(3)}}));
        world.authorize(&[pay], "").says(1, "the mandate");
        world.cli("stop next --reason enough --grace 0s --as user-17");
        let notice = run(futures_util::StreamExt::next(&mut Box::pin(world.client().watch("", 0)))).unwrap().unwrap();
        assert_eq!((notice.goal.as_str(), notice.number), ("next", 2));
        world.cli("status").says(0, "All is well");
        world.ledger.stop().unwrap();
        world.admin("ledger check ledger").says(0, "No damage");
    }
}

#[test]
fn nothing_is_retired_that_waits_for_a_person_or_is_the_ledgers_own() {
    let world = World::new();
    world.record(&[opening("waiting", json!({"approval_threshold": euros(1)})), call("other", 0)]);
    let pay = event("waiting", "pay", "open", json!({"tool_call": {"tool": "pay", "max_cost": euros(3)}}));
    world.authorize(&[pay], "").says(1, "held");
    world.cli("retire other waiting --early --reason old").says(2, "waits for a person");
    world.cli("events other").says(0, "private 0");
    world.cli("ban clerk --reason bad").says(0, "");
    world.cli("retire counterfoil:limits --early --reason old").says(2, "the ledger's own");
}

#[test]
fn an_order_retires_nothing_that_must_be_kept_and_a_dry_run_nothing_at_all() {
    let world = World::new();
    world.set_ceilings("[bound]\nleast_retention = '190d'").says(0, "");
    let retained = opening("retained", json!({"data_policy": {"retention": "86400s"}}));
    world.record(&[retained, Event { parent: "open".into(), ..call("retained", 1) }]);
    world.record(&[Event { agent: "bound".into(), ..call("bound", 2) }, call("young", 3)]);
    for dry_run in ["", " --dry-run"] {
        let retire = |goals: &str| world.cli(&format!("retire {goals} --reason old{dry_run}"));
        retire("bound").says(2, "by a ceiling's `least_retention`");
        retire("young bound --early").says(2, "bound must be kept until 20");
        retire("retained").says(2, "whose retention has not expired; give --early");
        retire("young").says(2, "in the last six months");
    }
    world.cli("retire young retained --early --dry-run --reason old").says(0, "retained: would be retired with its");
    world.cli("hold young --reason lawsuit").says(0, "");
    world.cli("retire young --early --dry-run --reason old").says(2, "is on hold");
    for (goal, content) in [("retained", "private 1"), ("bound", "private 2"), ("young", "private 3")] {
        world.cli(&format!("events {goal}")).says(0, content);
    }
}

#[test]
fn goals_are_retired_after_the_period_unless_something_keeps_them() {
    let mut world = World::new();
    let retained = opening("retained", json!({"data_policy": {"retention": "86400s"}}));
    world.record(&[retained, Event { parent: "open".into(), ..call("retained", 20) }]);
    world.append_witnessed(&[calls("planted-goal", 0..2), calls("held", 10..12)].concat());
    let hold = world.cli("hold held --reason lawsuit --json").json_lines()[0]["id"].take();
    let is_retired = |world: &World, goal| world.ledger_json(&format!("/v1/goals/{goal}"))["retirement"].is_object();
    assert!(!is_retired(&world, "planted-goal"));
    world.restart_ledger(&["--retire-after", "1s"]);
    world.append_witnessed(&calls("last", 30..31));
    eventually("it is gone", || is_retired(&world, "last") && world.folders_with("ledger", "planted-goal").is_empty());
    let event = world.ledger_json("/v1/goals/planted-goal")["retirement"]["event"].take();
    assert_eq!(event["retired"], json!({"cause": "expired"}));
    assert!(!is_retired(&world, "held") && !is_retired(&world, "retained"));
    world.cli(&format!("lift {} --reason settled", hold.as_str().unwrap())).says(0, "");
    eventually("it goes once that is lifted", || is_retired(&world, "held"));
}

#[test]
fn a_damaged_goal_is_not_retired_by_its_age_until_it_is_mended() {
    let mut world = World::new();
    world.append_witnessed(&calls("damaged", 0..2));
    world.compact();
    world.append_witnessed(&calls("later", 10..11));
    world.ledger.stop().unwrap();
    let (pack, away) = (files(&world.pair.dir.join("ledger/packs")).remove(0), world.pair.dir.join("away"));
    std::fs::rename(&pack, &away).unwrap();
    world.restart_ledger(&["--retire-after", "1s"]);
    let is_retired = |goal| world.ask_ledger(&format!("/v1/goals/{goal}/events")).1.contains("retired");
    eventually("the later one goes", || is_retired("later"));
    assert!(!is_retired("damaged"));
    std::fs::rename(&away, &pack).unwrap();
    eventually("it goes too", || is_retired("damaged"));
}

#[test]
fn a_goal_waits_for_the_least_retention_of_its_ceiling_and_goes_then() {
    let mut world = World::new();
    world.set_ceilings("[long]\nleast_retention = '190d'\n[short]\nleast_retention = '4s'").says(0, "");
    for goal in ["long", "short", "other"] {
        world.record(&[Event { agent: goal.into(), ..call(goal, 0) }]);
    }
    world.restart_ledger(&["--retire-after", "1s"]);
    let retirement = |goal: &str| world.ledger_json(&format!("/v1/goals/{goal}"));
    eventually("they go", || ["other", "short"].iter().all(|goal| retirement(goal)["retirement"].is_object()));
    let short: Goal = serde_json::from_value(retirement("short")).unwrap();
    let retired = read_record(&short.retirement.unwrap().record).unwrap().received_time;
    assert!(retired.unwrap().seconds >= short.first_seen.unwrap().seconds + 4);
    assert_eq!(retirement("long")["goal"], "long");
}

#[test]
fn an_audit_tells_a_retired_goal_from_a_hidden_one() {
    let world = World::new();
    for goal in ["gone", "other", "kept"] {
        world.append_witnessed(&[opening(goal, small_debits()), close(goal)]);
    }
    let since = counterfoil_proto::time::now();
    world.cli("retire gone other --early --reason <old> --as user-17").says(0, "");
    let said = world.cli("audit --since 1h -o audit").says(1, "less than six months after its last event");
    crate::reading::has_all(&said, &["2 goals, each with a witnessed event", "1 of 3 verified", "WRONG: 2 problems"]);
    let line = format!("RETIRED     {}: retired on 20", GoalKey::of("gone"));
    crate::reading::has_all(&said, &[&line, r#"user-17 asked for it, with the reason "<old>""#]);
    assert!(world.read("audit/report.html").contains("user-17") && !world.read("audit/report.html").contains("<old>"));

    let later = world.cli(&format!("audit --since {since} -o later")).says(1, "2 of them began before the period");
    crate::reading::has_all(&later, &[&line, "WRONG: 2 problems"]);

    let sampled = world.cli("audit --since 1h --sample 1 -o sampled").says(1, "less than six months");
    assert!(sampled.contains("3 of them: all that are retired"), "{sampled}");

    // It is not enough that a goal began years ago. Its last event must be that old.
    let mut plan: Value = serde_json::from_str(&world.read("audit/plan.json")).unwrap();
    (0..2).for_each(|goal| plan["goals"][goal]["first_seen"] = "2020-01-01T00:00:00Z".into());
    world.write("audit/plan.json", plan.to_string());
    world.cli("audit audit").says(1, "less than six months");
    let file = |goal| format!("audit/evidence/{}.retired", GoalKey::of(goal));
    for goal in ["gone", "other"] {
        let mut saved: Value = serde_json::from_str(&world.read(&file(goal))).unwrap();
        assert!(saved["seen"][0].is_string() && saved["seen"][0].as_str() <= saved["seen"][1].as_str());
        saved["seen"][0] = "2020-01-01T00:00:00Z".into();
        world.write(&file(goal), saved.to_string());
    }
    world.cli("audit audit").says(0, "Nothing wrong was found in 1 goal, and 2 are retired");

    let (good, mut other) =
        (world.read(&file("gone")), serde_json::from_str::<Value>(&world.read(&file("other"))).unwrap());
    world.write(&file("gone"), other.to_string());
    world.cli("audit audit").says(1, "the proof is for another goal");
    other["proof"] = world.ledger_json("/v1/goals/gone/proof/2")["proof"].take();
    world.write(&file("gone"), other.to_string());
    world.cli("audit audit").says(1, "the proof is for another record");
    world.write(&file("gone"), good);
    plan["goals"][0]["events"] = 4.into();
    plan["goals"][0]["at_ledger"][1] = 4.into();
    world.write("audit/plan.json", plan.to_string());
    world.cli("audit audit").says(1, "the witness saw events after it");

    // A ledger that only says so.
    let last = world.ledger_json("/v1/goals/kept/events")["entries"][1].take();
    let saved =
        json!({"event": last, "proof": world.ledger_json("/v1/goals/kept/proof/1")["proof"], "seen": [null, null]});
    world.write(&file("kept"), saved.to_string());
    std::fs::remove_file(world.pair.dir.join(file("kept")).with_extension("json")).unwrap();
    world.cli("audit audit").says(1, "its last event does not retire it");
}
