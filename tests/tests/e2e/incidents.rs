//! An incident's life: opening it, its reports, and what happens without the witness.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use crate::{
    extract::{INCIDENT, Unpacked},
    world::*,
};

fn with_goals() -> World {
    let world = World::new();
    world.append(&[calls("g", 0..3), calls("h", 0..2)].concat());
    world
}

#[test]
fn an_incident_holds_its_goals_and_shows_the_time_left_until_it_is_closed() {
    let mut world = with_goals();
    world.cli("incidents").says(0, "No incident is open");
    world.cli("incident new -o new.toml").says(0, "");
    world.cli("incident new -o new.toml").says(2, "exists");
    world.cli("incident open g --incident new.toml").says(2, "new.toml: line 8: classification is required");
    let aware = counterfoil_proto::time::now().plus(counterfoil_proto::Duration { seconds: -1800, nanos: 0 });
    world.write("now.toml", INCIDENT.replace("2026-12-25T10:00:00+01:00", &aware.to_string()));
    world.write("old.toml", INCIDENT.replace("2026", "2020"));
    (0..2).for_each(|_| drop(world.cli("incident open g --incident now.toml").says(0, "14 days 23 h left")));
    (0..2).for_each(|_| drop(world.cli("extract h --incident old.toml -o late.zip").says(0, "by the cautious count")));

    world.restart_ledger(&[]);
    let open = world.cli("incidents --json").json_lines();
    assert_eq!(open.iter().map(|it| it["seconds_left"].as_i64().unwrap() > 0).collect::<Vec<_>>(), [false, true]);
    assert_eq!(world.ledger_json("/v1/goals/g")["events"], 4);
    let id = open[1]["id"].as_str().unwrap();
    world.cli("erase g --reason r").says(2, id);
    world.cli(&format!("lift {id} --reason reported")).says(0, "");
    world.cli("erase g --reason r").says(0, "erased 4 fields");
    assert!(!world.cli("incidents").says(0, "2 initial").contains(id));
    world.cli("retire g --early --reason old").says(0, "retired");
    ok(world.ask_ledger(&format!("/incidents/{id}")));
}

#[test]
fn later_reports_refer_to_earlier_ones_and_reclassifying_does_not_restart_the_clock() {
    let world = with_goals();
    world.write(
        "late.toml",
        INCIDENT.replace("property", "death").replace("12-25", "12-26") + "report_type = 'follow-up'",
    );
    world.cli("extract g --incident late.toml -o x.zip").says(2, "no incident is open");
    world.extract("g", "");
    let first = world.cli("verify out.zip --json").json_lines().remove(0);
    world.cli("extract g h --incident late.toml -o late.zip").says(0, "2027-01-04T09:00:00Z");
    assert_eq!(world.cli("verify late.zip --json").json_lines()[0]["goals"][1]["goal"], "h");

    let last = world.extract("h", "report_type = 'final'");
    let report = last.json("report.json");
    assert_eq!((&report["incident"], &report["number"]), (&first["incident"], &json!(3)));
    assert_eq!(report["earlier"][0]["fingerprint"], first["fingerprint"]);
    assert_eq!(report["deadline"]["due_time"], "2027-01-04T09:00:00Z");
    assert!(last.text("report.html").contains("No. 2, Follow-up report"));
    world.cli("verify out.zip --goal g").says(0, "report 3 (final)");

    world.write("other.toml", INCIDENT.replace("12-25", "12-20"));
    world.cli("incident open g --incident other.toml").says(0, "is open on the same goal");
    world.cli("extract g --incident other.toml -o x.zip").says(0, "is open on the same goal");
    world.cli("extract g --incident late.toml -o x.zip").says(2, "several incidents fit");
    world.extract("g", &format!("report_type = 'final'\nincident = {}", first["incident"]));
}

#[test]
fn a_mistake_in_the_request_opens_nothing() {
    let world = with_goals();
    let cases = [
        ("g", "events = ['nowhere']", "line 4: events: there is no event \"nowhere\""),
        ("g h", "events = ['#1']", "GOAL#17"),
        ("g h", "events = ['h#e2']", "there is no event"),
        ("g --branch nobody", "", "no branch"),
        ("g missing", "", "no goal"),
        ("g", "incident = 'x'", "none with the id"),
        ("g", "widespread = yes", "incident.toml: line 4"),
    ];
    for (line, more, words) in cases {
        world.write("incident.toml", format!("{INCIDENT}{more}"));
        world.cli(&format!("extract {line} --incident incident.toml -o out.zip")).says(2, words);
    }
    world.cli("holds").says(0, "No goal is on hold");
    assert!(!world.pair.dir.join("out.zip").exists());
}

#[test]
fn with_the_witness_down_the_extract_is_plainly_provisional() {
    let mut world = with_goals();
    world.witness.stop().unwrap();
    let html = world.extract("g", "").text("report.html");
    assert!(html.contains("PROVISIONAL. No witness") && !html.contains("PROVEN BY"));
    assert!(html.contains("No witness is shown to have seen") && !html.contains("A witness first saw"));
    world.cli("verify out.zip").says(1, "PROVISIONAL");
    world.cli("verify out.zip --accept-provisional").says(0, "Verified: PROVISIONAL report 1");
    world.cli("incidents").says(0, "1 initial, PROVISIONAL");

    world.restart_witness();
    assert_eq!(world.extract("g", "").json("report.json")["earlier"][0]["provisional"], true);
    world.cli("verify out.zip").says(0, "Verified: report 2");
}

#[test]
fn over_http_an_extract_of_a_goal_that_keeps_growing_seals_what_came_meanwhile() {
    let (world, is_done) = (with_goals(), AtomicBool::new(false));
    let post = |file: &str| {
        let request =
            http().post(format!("{}/v1/extracts", world.ledger.url)).header("content-type", "application/json");
        send(request.body(json!({"goals": ["g"], "by": "officer", "incident_file": file}).to_string()))
    };
    let (status, zip) = std::thread::scope(|scope| {
        scope.spawn(|| {
            (3..5000).take_while(|_| !is_done.load(Relaxed)).for_each(|at| drop(world.append(&calls("g", at..at + 1))))
        });
        (post(INCIDENT), is_done.store(true, Relaxed)).0
    });
    assert_eq!((status, post("").0), (200, 400));
    assert!(Unpacked::new(&zip).json("seal.json")["goals"][0]["records"].as_array().unwrap().len() > 1);
    world.write("out.zip", zip);
    world.cli("verify out.zip").says(0, "came after the evidence was taken");
}
