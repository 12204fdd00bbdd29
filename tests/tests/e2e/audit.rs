//! `counterfoil audit`.

use std::fs;

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use counterfoil_proto::{event::Event, time::now};
use counterfoil_tlog::GoalKey;
use serde_json::{Value, json};

use crate::{forger::*, goal::*, reading::has_all, secured::Secured, world::*};

fn clean(goal: &str) -> [Event; 3] {
    [opening(goal, small_debits()), debit(goal, "debit", "open", 5), close(goal)]
}

fn with_goals(count: usize) -> World {
    let world = World::new();
    world.append_witnessed(&Vec::from_iter((0..count).flat_map(|number| clean(&format!("g{number}")))));
    world
}

fn report(world: &World, folder: &str) -> Value {
    serde_json::from_str(&world.read(&format!("{folder}/report.json"))).unwrap()
}

fn evidence(folder: &str, goal: &str) -> String {
    format!("{folder}/evidence/{}.json", GoalKey::of(goal))
}

#[test]
fn it_checks_a_period_and_again_offline_and_names_what_is_wrong() {
    let mut world = with_goals(1100);
    let said = world.cli("audit --since 1h -o clean").says(0, "Nothing wrong was found in 1100 goals.\n");
    has_all(&said, &["the ledger has the same", "1100 pass", "authenticated nobody in 1100 goals"]);
    world.cli("audit --since 1h -o clean").says(2, "is complete");
    world.cli("audit --since 1h -o examples").says(2, "not empty");
    world.cli("audit --since 2020-01-01 --until 2021-01-01 -o none").says(0, "Nothing was checked");
    world.cli("audit --since 1h --until 2999-01-01 -o none2").says(2, "the period is not over");
    world.cli("audit --since 1h --until 2h -o none2").says(2, "--since must be before");

    let (since, hostile) = (now(), "<b>greedy\u{9b}");
    world.append_witnessed(
        &[
            &clean("a")[..],
            &clean("b"),
            &clean("c"),
            &[opening(hostile, small_debits()), debit(hostile, "d", "open", 500)],
        ]
        .concat(),
    );
    let said = world
        .cli(&format!("audit --since {since} -o late"))
        .says(1, r"FINDING     <b>greedy\u{9b}: it breaks outside-intent");
    assert_eq!(
        (&report(&world, "late")["listed"], &report(&world, "late")["rules"]),
        (&json!(4), &json!({"outside-intent": 1}))
    );
    let page = world.read("late/report.html");
    assert!(page.contains("greedy") && !page.contains("<b>greedy") && !page.contains('\u{9b}'));
    has_all(&said, &["WRONG: 1 problem, 1 with a rule or a budget and 0 with the evidence"]);
    let judged = report(&world, "late");
    let failed = judged["goals"].as_array().unwrap().iter().find(|goal| goal["goal"] == hostile).unwrap();
    let finding = failed["findings"][0]["message"].as_str().unwrap();
    has_all(&page, &[finding, ">#1 at 20", "<bdi>a</bdi>", judged["witness_keys"][0].as_str().unwrap()]);
    let blind = world.cli(&format!("audit --since {since} --withhold-content -o blind")).says(0, "withheld in 4 goals");
    has_all(&blind, &["Nothing wrong was found in 4 goals. 4 goals could not be fully judged."]);
    let doubt = report(&world, "blind")["goals"][0]["doubts"][0].as_str().unwrap().to_owned();
    has_all(&world.read("blind/report.html"), &[&doubt, "result unknown"]);
    let (whole, plan) = (world.read(&evidence("late", hostile)), world.read("late/plan.json"));
    world.write(&evidence("late", hostile), world.read(&evidence("blind", hostile)));
    world.cli("audit late").says(1, r"WITHHELD    <b>greedy\u{9b}: the ledger withheld content");
    world.write(&evidence("late", hostile), whole);
    let mut shorter: Value = serde_json::from_str(&plan).unwrap();
    shorter["goals"].as_array_mut().unwrap().retain(|goal| goal["at_ledger"][0] != hostile);
    world.write("late/plan.json", shorter.to_string());
    world.cli("audit late").says(1, &format!("UNLISTED    {}", GoalKey::of(hostile)));
    world.write("late/plan.json", plan);

    // The one older goal that grows lies beyond a page of goals that do not.
    let since = now();
    let last: Value = serde_json::from_str(&world.read("clean/plan.json")).unwrap();
    let last = last["goals"][1099]["at_ledger"][0].as_str().unwrap();
    world.append_witnessed(&[debit(last, "late", "open", 500)]);
    let page = ok(world.ask_witness(&format!("goals?grown_since={since}&page_size=1000")));
    let page: Value = serde_json::from_str(&page).unwrap();
    assert!(page["goals"] == json!([]) && page["next_page_token"] != "", "{page}");
    world.cli(&format!("audit --since {since} -o grown")).says(1, &format!("FINDING     {last}: it breaks"));

    world.ledger.stop().and(world.witness.stop()).unwrap();
    assert!(said.starts_with(&world.cli("audit late").says(1, "")));
    assert_eq!(
        serde_json::from_str::<Value>(&world.cli("audit late --json").says(1, "")).unwrap(),
        report(&world, "late")
    );
    world.write(&evidence("late", "a"), world.read(&evidence("late", "a")).replace("bank.debit", "bank.other"));
    world.write(&evidence("late", "b"), world.read(&evidence("clean", "g0")));
    fs::remove_file(world.pair.dir.join(evidence("late", "c"))).unwrap();
    let faults = [
        "FORGED      a: its evidence does not verify",
        "FORGED      b: its evidence is that of another goal",
        "NO-EVIDENCE c: ",
    ];
    has_all(
        &world.cli("audit late").says(1, "WRONG: 4 problems, 1 with a rule or a budget and 3 with the evidence"),
        &faults,
    );
    world.cli("audit examples").says(2, "not the folder of an audit");
}

#[test]
fn an_older_goal_is_judged_in_each_period_in_which_work_went_on_and_in_no_other() {
    let world = with_goals(20);
    world.append_witnessed(&[opening("long", small_debits()), opening("idle", small_debits())]);
    world.append_witnessed(&[opening("old", small_debits()), debit("old", "breach", "open", 500)]);
    let first = now();
    world.append_witnessed(&[debit("long", "breach", "open", 500)]);
    let held = Vec::from_iter((0..20).map(|number| format!("g{number}"))).join(" ");
    world.cli(&format!("hold old {held} --reason lawsuit")).says(0, "");
    world.export_whole("g19");
    world.export_whole("old");
    let second = now();
    world.append_witnessed(&[close("old")]);

    let period = format!("audit --since {first} --until {second}");
    let said = world.cli(&format!("{period} -o out")).says(1, "WRONG: 1 problem");
    has_all(&said, &["FINDING     long: it breaks outside-intent", "22 of them began before", "judged again: 21 "]);
    assert_eq!((&report(&world, "out")["earlier"], &report(&world, "out")["chosen"]), (&json!(22), &json!(1)));
    world.cli(&format!("{period} --sample 1 -o sample")).says(1, "FINDING     long");
    world.cli("audit sample").says(1, "WRONG: 1 problem");
    let next = world.cli(&format!("audit --since {second} -o next")).says(1, "WRONG: 1 problem");
    has_all(&next, &["FINDING     old", "1 of them began before"]);

    assert!(said.starts_with(&world.cli("audit out").says(1, "")));
    let quiet = |goal| evidence("out", goal).replace(".json", ".housekeeping");
    fs::rename(world.pair.dir.join(evidence("out", "long")), world.pair.dir.join(quiet("long"))).unwrap();
    world.write(&quiet("old"), world.read(&quiet("old")).replace("bank.debit", "bank.other"));
    let faults =
        ["FORGED      long: it is filed as having gained only", "FORGED      old: its evidence does not verify"];
    has_all(&world.cli("audit out").says(1, "WRONG: 2 problems"), &faults);
}

#[test]
fn the_disclosures_of_one_audit_do_not_bring_its_goals_into_the_next() {
    let world = World::new();
    world.append_witnessed(&[opening("old", small_debits()), debit("old", "breach", "open", 500)]);
    let secured = Secured::over(world, "");
    let (world, auditor) = (&secured.world, secured.token("--name audit --role content-auditor"));
    let size = || ok(world.ask_witness_of("old", "checkpoint")).lines().nth(1).unwrap().to_owned();
    let since = now();
    secured.cli(&auditor, &format!("audit --since 1h --until {since} -o first")).says(1, "FINDING     old");
    assert_eq!(size(), "3");
    secured.cli(&auditor, &format!("audit --since {since} -o second")).says(0, "not judged again: 1 ");
    assert_eq!((size().as_str(), &report(world, "second")["housekeeping"]), ("3", &json!(["old"])));
    assert!(!world.read(&evidence("second", "old").replace(".json", ".housekeeping")).contains(r#"amount\":500"#));
}

#[test]
fn a_witness_that_cannot_say_which_goals_grew_fails_the_audit() {
    let world = with_goals(1);
    let (ignoring, checkpoint) = (ok(world.ask_witness("goals")), ok(world.ask_witness_of("g0", "checkpoint")));
    for answer in [(StatusCode::BAD_REQUEST, "unknown field `grown_since`".to_owned()), (StatusCode::OK, ignoring)] {
        let socket = run(tokio::net::TcpListener::bind(own_address())).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let answers = [answer, (StatusCode::OK, checkpoint.clone())];
        let answer =
            move |uri: Uri| std::future::ready(answers[usize::from(uri.path().ends_with("checkpoint"))].clone());
        let routes = Router::new().fallback(answer);
        run(async { drop(tokio::spawn(axum::serve(socket, routes).into_future())) });
        Ran::of(world.command("audit --since 1h -o out").env("COUNTERFOIL_WITNESS", url))
            .says(2, "have its operator upgrade it");
    }
}

#[test]
fn a_sample_is_new_each_time_unless_its_seed_is_given_and_an_audit_resumes() {
    let mut world = with_goals(60);
    let drawn = |world: &World, folder: &str, more: &str| {
        world.cli(&format!("audit --since 1h --sample 10 -o {folder}{more}")).says(0, "10 of them, drawn by the seed");
        Vec::from_iter(
            report(world, folder)["goals"].as_array().unwrap().iter().map(|it| it["goal"].as_str().unwrap().to_owned()),
        )
    };
    let first = drawn(&world, "first", "");
    assert_eq!(
        drawn(&world, "again", &format!(" --seed {}", report(&world, "first")["seed"].as_str().unwrap())),
        first
    );
    assert_ne!(drawn(&world, "other", ""), first);

    // As if it had been cut short, and goals had come meanwhile.
    let kept = world.read(&evidence("first", &first[0]));
    for file in ["first/report.json".to_owned(), evidence("first", &first[9])] {
        fs::remove_file(world.pair.dir.join(file)).unwrap();
    }
    world.append_witnessed(&[&clean("newer")[..], &calls(&first[0], 0..1)].concat());
    world.cli("audit --since 2h --sample 10 -o first").says(2, "other options");
    world.witness.stop().unwrap();
    world.cli("audit --since 1h --sample 10 -o first").says(2, "the same command resumes it");
    world.restart_witness();
    assert_eq!(drawn(&world, "first", ""), first);
    assert_eq!((world.read(&evidence("first", &first[0])), &report(&world, "first")["listed"]), (kept, &json!(60)));
}

#[test]
fn goals_that_the_ledger_hides_or_has_cut_short_and_true_alarms_are_found() {
    let mut world = World::new();
    world.append_witnessed(&clean("kept")[..2]);
    world.admin("ledger backup ledger copy").says(0, "");
    world.append_witnessed(&clean("hidden")[..2]);
    let since = now();
    world.append_witnessed(&[close("hidden"), close("kept")]);
    let mut forger = Forger::new(&mut world);
    push(&world.witness.url, forger.grow("other", "1").request(0)).unwrap_err();
    world.replace("ledger", "copy");
    world.restart_ledger(&[]);
    let said = world.cli("audit --since 1h -o out").says(1, "the ledger differs in 2");
    let hidden = format!("HIDDEN      {}: the witness saw 3 events", GoalKey::of("hidden"));
    has_all(
        &said,
        &[&hidden, "SHORTENED   kept: the witness saw 3 events, and the ledger has 2", "ALARM       the ledger signed"],
    );
    let later = world.cli(&format!("audit --since {since} -o later")).says(1, "2 of them began before the period");
    has_all(&later, &[&hidden, "SHORTENED   kept"]);
    let known = format!("audit out --known-alarm {}", world.alarms()[0]["id"].as_str().unwrap());
    assert!(!world.cli(&known).says(1, "1 raised, 1 true").contains("ALARM"));
}

#[test]
fn a_mandate_is_summed_over_its_goals_by_day_too() {
    let world = World::new();
    let spend = |goal: &str, mandate: &str, day: u32| {
        let mut opened = json!(opening(goal, json!({"budget": {"money": euros(15), "per_day": euros(10)}})));
        opened["opened"]["mandate"] = mandate.into();
        let mut paid = json!(event(
            goal,
            "pay",
            "open",
            json!({"tool_call": {"tool": "pay", "outcome": "ok", "cost": {"money": euros(6)}}})
        ));
        paid["time"] = format!("2026-03-0{day}T12:00:00Z").into();
        [opened, paid].map(|event| serde_json::from_value::<Event>(event).unwrap())
    };
    let goals = [("a", "daily", 1), ("b", "daily", 1), ("c", "within", 1), ("d", "within", 2)];
    world.append_witnessed(&goals.map(|(goal, mandate, day)| spend(goal, mandate, day)).concat());
    let said = world.cli("audit --since 1h -o out").says(1, "2 summed over those goals, 1 past a budget");
    has_all(
        &said,
        &["MANDATE     a, b: the mandate daily spent 12.00 EUR on 2026-03-01, and its budget for a day is 10.00 EUR"],
    );
    assert_eq!(report(&world, "out")["mandates"][1]["spent"][0]["micros"], "12000000");
}

#[test]
fn the_ledgers_own_goal_leaves_no_doubt_in_the_headline() {
    let world = with_goals(1);
    world.cli("ban spammer --reason misuse --as admin-1").says(0, "");
    world.export_whole("counterfoil:limits");
    world.cli("audit --since 1h -o out").says(0, "Nothing wrong was found in 2 goals.\n");
}
