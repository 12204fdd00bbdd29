//! Choosing what an extract discloses, and when a disclosure is recorded.

use serde_json::{Value, json};

use crate::{
    extract::INCIDENT,
    goal::{debit, handover, opening, small_debits},
    reading::has_all,
    secured::{As, Secured},
    world::*,
};

/// Two branches with a debit each, of 11 and of 22.
fn two_branches(goal: &str, scope: Value) -> Vec<counterfoil_proto::event::Event> {
    let branch = |name: &str, amount| {
        [handover(goal, name, "open", Value::Null), debit(goal, &format!("{name}-debit"), name, amount)]
    };
    [opening(goal, scope)].into_iter().chain(branch("left", 11)).chain(branch("right", 22)).collect()
}

#[test]
fn a_dry_run_and_a_refused_choice_record_nothing() {
    let world = World::new();
    let mut events = two_branches("g", Value::Null);
    events[2].content.insert("result".into(), "line\n\u{1b}[2J  #9 forged".into());
    events[2].binary_content.insert("scan".into(), b"a\xff".to_vec().into());
    world.record(&events);
    world.write("incident.toml", format!("{INCIDENT}events = ['left-debit']"));
    let extract = |flags: &str| world.cli(&format!("extract g --incident incident.toml {flags}"));
    let said = extract("--dry-run").says(0, "would disclose 2 fields and withhold 1 chosen field");
    has_all(
        &said,
        &["#2 call of bank.debit by left", r#"| {"amount":11}"#, r"| \u{1b}[2J  #9 forged", "scan: WITHHELD"],
    );
    assert!(!said.contains(r#""amount":22"#));
    extract("--dry-run --field scan").says(0, r"| a\xff");
    for flags in
        ["-o out.zip --field arguments,typo", "--dry-run --field typo", "-o out.zip --branch right --field scan"]
    {
        extract(flags).says(2, "the chosen branches have no content named");
    }
    assert_eq!(
        (world.ledger_json("/v1/goals/g")["events"].as_u64(), world.cli("incidents --json").1.as_str()),
        (Some(5), "")
    );
    assert!(!world.pair.dir.join("out.zip").exists());
}

#[test]
fn later_reports_start_from_the_incidents_choice() {
    let mut world = World::new();
    world.record(&two_branches("g", Value::Null));
    let amounts = |world: &World, flags: &str| {
        let evidence =
            world.extract(format!("g {flags}").trim_end(), "events = ['left-debit']").text("evidence-1.json");
        [11, 22].map(|amount| evidence.contains(&format!(r#"\"amount\":{amount}"#)))
    };
    assert_eq!([amounts(&world, ""), amounts(&world, "--withhold-content")], [[true, false], [false; 2]]);
    world.restart_ledger(&[]);
    world.cli("incident open g --incident incident.toml").says(0, "");
    world
        .cli("extract g --incident incident.toml --dry-run --branch left")
        .says(0, "Chosen: the text of the branches g#1");
    assert_eq!([amounts(&world, ""), amounts(&world, "--branch right")], [[false; 2], [false, true]]);
    // The agent's name no longer picks out one branch.
    let mut again = handover("g", "right", "open", Value::Null);
    again.id = "again".into();
    world.record(&[again]);
    assert_eq!([amounts(&world, ""), amounts(&world, "--incident-branch")], [[false, true], [true, false]]);
}

#[test]
fn a_disclosure_is_recorded_only_when_content_goes_out() {
    let mut secured = Secured::new();
    let (writer, officer) =
        (secured.token("--name w --role writer --agent *"), secured.token("--name c --role compliance"));
    let mut bounded = two_branches("bounded", small_debits());
    bounded[0].content.insert("task".into(), "no rule reads this".into());
    bounded[2].subjects = vec!["ann".into()];
    let events = [two_branches("plain", Value::Null), bounded, vec![opening("bare", Value::Null)]].concat();
    secured.world.write("events", events.iter().map(|event| json!(event).to_string() + "\n").collect::<String>());
    secured.cli(&writer, "append events").says(0, "");
    let reader = secured.token("--name r --role auditor");
    let disclosed = |secured: &Secured, who: &As, goal: &str| {
        let entries = secured.cli(who, &format!("events {goal}")).json_lines();
        json!(Vec::from_iter(
            entries.iter().filter_map(|entry| entry["event"].get("disclosed")).map(|it| &it["events"])
        ))
    };

    secured.cli(&officer, "gate --all").says(0, "");
    secured.cli(&officer, "export bare -o bare.json").says(0, "");
    secured.cli(&reader, "goals --subject ann").says(0, "bounded");
    for route in ["HEAD /v1/goals/plain/evidence", "HEAD /v1/goals/plain/events", "HEAD /goals/plain?node=2"] {
        assert_eq!(send(secured.request(&officer, route)).0, 200);
    }
    assert_eq!(send(secured.request(&officer, "GET /goals/plain/events/99")).0, 404);
    assert_eq!(
        ["plain", "bounded", "bare"].map(|goal| disclosed(&secured, &reader, goal)),
        [json!([]), json!([[2, 4]]), json!([])]
    );

    secured.world.write("incident.toml", INCIDENT);
    secured.cli(&officer, "extract bounded --incident incident.toml --dry-run --branch right").says(0, "22");
    secured.cli(&officer, "export --subject ann").says(0, "11");
    assert_eq!(disclosed(&secured, &reader, "bounded"), json!([[2, 4], [4], [2]]));

    secured.world.witness.stop().unwrap();
    secured.cli(&officer, "export plain -o plain.json").says(2, "witness");
    assert_eq!(disclosed(&secured, &reader, "plain"), json!([]));
}
