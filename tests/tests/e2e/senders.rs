//! What the record says of who wrote, decided and read, and that nobody writes as another.

use std::pin::pin;

use futures_util::TryStreamExt;
use serde_json::{Value, json};

use crate::{secured::*, world::*};

const DESK: As = As::Workload("desk");
const CLERK: As = As::Workload("clerk");
const GATEWAY: As = As::Workload("gateway");
const STRANGER: As = As::Workload("stranger");

fn eur(units: u64) -> Value {
    json!({"micros": units * 1_000_000, "currency": "EUR"})
}

fn opened(agent: &str) -> Value {
    json!({"opened": {"person": "ada", "agent": {"name": agent}, "scope": {"approval_threshold": eur(1)}}, "content": {"task": "secret task"}})
}

fn to(agent: &str) -> Value {
    json!({"handover": {"to": {"name": agent}}})
}

fn pay(units: u64) -> Value {
    json!({"tool_call": {"tool": "pay", "max_cost": eur(units)}, "content": {"arguments": format!("secret {units}")}})
}

fn with(mut event: Value, field: &str, value: Value) -> Value {
    event[field] = value;
    event
}

#[test]
fn a_workload_writes_as_itself_and_a_gateway_as_its_agents() {
    let secured = Secured::new();
    secured.send(&CLERK, "append", &[("o", "", opened("desk"))]).says(1, "may write as clerk, and not as desk");
    let mut posing = opened("desk");
    posing["opened"]["agent"]["workload"] = json!("spiffe://example.org/agents/clerk");
    secured.send(&DESK, "append", &[("o", "", posing)]).says(1, "opened.agent.workload: the sender is");
    secured
        .send(&DESK, "append", &[("o", "", opened("desk")), ("h", "o", to("clerk")), ("p", "o", to("payer"))])
        .says(0, "3 events");

    secured.send(&CLERK, "append", &[("x", "h", with(pay(0), "agent", json!("desk")))]).says(1, "agent: ");
    secured.send(&CLERK, "append", &[("x", "o", with(to("desk"), "traced", json!({})))]).says(1, "handover.to.name: ");
    secured.send(&CLERK, "authorize", &[("x", "o", pay(0))]).says(2, "not as desk, who holds that branch");
    secured.send(&GATEWAY, "authorize", &[("x", "p", pay(0))]).says(2, "may write as desk, c*, and not as payer");
    secured.send(&CLERK, "authorize", &[("c1", "h", pay(0))]).says(0, "allowed");
    secured.send(&GATEWAY, "authorize", &[("c2", "h", pay(0)), ("c3", "o", pay(0))]).says(0, "c3: allowed");
    let update = |state: &str| json!({"handover_update": {"state": state}});
    secured.send(&CLERK, "append", &[("u1", "h", update("completed"))]).says(0, "");
    secured.send(&DESK, "append", &[("u2", "h", update("returned"))]).says(0, "");

    let auditor = secured.person("bo", "auditor");
    let senders = secured
        .cli(&auditor, "events g")
        .json_lines()
        .iter()
        .map(|entry| entry["submitter"].clone())
        .collect::<Vec<_>>();
    let expected = ["agents/desk", "agents/clerk", "gateway"].map(|path| json!(format!("spiffe://example.org/{path}")));
    assert_eq!([&senders[0], &senders[3], &senders[5]], expected.each_ref());
    assert!(!secured.cli(&auditor, "show g").says(0, "").contains("identity-unverified"));
    secured.send(&CLERK, "append", &[("x", "o", pay(0))]).says(0, "");
    secured
        .cli(&auditor, "show g")
        .says(0, "agents/clerk wrote event 11 in the branch of desk, and may not write as that agent");
}

#[test]
fn a_handover_that_its_giver_did_not_write_passes_on_no_rights_and_is_found() {
    let secured = Secured::new();
    let (show, traced) =
        (|| secured.cli(&secured.person("bo", "auditor"), "show g").1, |event| with(event, "traced", json!({})));
    secured.send(&DESK, "append", &[("o", "", opened("desk"))]).says(0, "");
    secured
        .send(&CLERK, "append", &[("own", "o", traced(to("clerk"))), ("s", "o", traced(json!({"step": {}})))])
        .says(0, "");
    secured.send(&CLERK, "authorize", &[("c", "own", pay(0))]).says(1, "was not handed over by the agent above it");
    assert!(
        show().contains("unknown: Only the agent that got a handover has reported it.")
            && !show().contains("!! identity-unverified")
    );

    secured.send(&CLERK, "append", &[("cost", "o", traced(json!({"step": {"cost": {"money": eur(99)}}})))]).says(0, "");
    assert!(show().contains("agents/clerk wrote event 5 in the branch of desk"), "{}", show());
    secured.send(&GATEWAY, "append", &[("p", "o", to("payer"))]).says(0, "");
    secured.send(&CLERK, "append", &[("x", "p", with(traced(to("other")), "agent", json!("clerk")))]).says(0, "");
    assert!(show().contains("agents/clerk wrote event 7 in the branch of payer"), "{}", show());
}

#[test]
fn a_goal_with_its_notices_and_its_mandate_belongs_to_the_group_that_started_it() {
    let secured = Secured::new();
    let mut first = opened("desk");
    (first["opened"]["mandate"], first["opened"]["scope"]) = (json!("m"), json!({"budget": {"money": eur(1)}}));
    secured.send(&DESK, "append", &[("o", "", first.clone())]).says(0, "");
    secured.send(&DESK, "authorize", &[("a", "o", pay(1))]).says(0, "allowed");
    for (command, event, status) in [
        ("append", ("o", "", first.clone()), 1),
        ("append", ("x", "o", pay(0)), 1),
        ("authorize", ("x", "o", pay(0)), 2),
    ] {
        secured
            .send(&STRANGER, command, &[event])
            .says(status, "started by a writer outside the group spiffe://example.org/stranger");
    }
    let spans = json!([{"traceId": "1".repeat(32), "spanId": "1".repeat(16), "attributes": [{"key": "counterfoil.goal", "value": {"stringValue": "g"}}]}]);
    let export = secured.request(&STRANGER, "POST /v1/traces").header("content-type", "application/json");
    let (_, answer) = send(export.body(json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).to_string()));
    assert!(String::from_utf8(answer).unwrap().contains("outside the group"));

    let own = |event| with(event, "goal", json!("own"));
    secured.send(&STRANGER, "append", &[("o", "", own(first))]).says(0, "");
    secured.send(&STRANGER, "authorize", &[("a", "o", own(pay(1)))]).says(0, "allowed");
    for goal in ["g", "own"] {
        secured.cli(&As::Workload("guard"), &format!("stop {goal} --reason test --grace 0s")).says(1, "is stopped");
    }
    let first_heard = |who| run(pin!(secured.client(&who).watch("", 0)).try_next()).unwrap().unwrap().goal;
    assert_eq!([STRANGER, CLERK].map(first_heard), ["own", "g"]);

    // Nor does a stranger learn that a goal is retired.
    secured.cli(&secured.person("user-17", "admin"), "retire g --early --reason old").says(0, "retired");
    for (command, status) in [("append", 1), ("authorize", 2)] {
        secured.send(&STRANGER, command, &[("y", "o", pay(0))]).says(status, "outside the group");
        secured.send(&DESK, command, &[("y", "o", pay(0))]).says(status, "retired");
    }
}

#[test]
fn an_order_bears_the_name_of_the_person_who_gave_it() {
    let secured = Secured::new();
    secured.send(&DESK, "append", &[("o", "", opened("desk"))]).says(0, "");
    secured.send(&DESK, "authorize", &[("small", "o", pay(0)), ("large", "o", pay(2))]).says(1, "held for ada");
    let (ada, bo) = (secured.person("ada", "overseer"), secured.person("bo", "overseer"));
    secured.cli(&ada, "approvals").says(0, "secret 2");
    let seen = secured.cli(&ada, "events g").says(0, "secret 2");
    assert!(!seen.contains("secret 0") && !seen.contains("secret task"));

    secured.cli(&bo, "approve g large --as ada").says(2, "you are bo, and cannot act as ada");
    secured.cli(&bo, "approve g large").says(2, "Ask ada");
    secured.cli(&As::Workload("guard"), "approve g large --as ada").says(2, "needs a person");
    secured.cli(&ada, "approve g large").says(0, "");
    assert!(!secured.cli(&ada, "events g").says(0, "").contains("secret"));
    secured.cli(&secured.person("cy", "compliance"), "erase g --reason asked").says(0, "");
    let entries = secured.cli(&ada, "events g").json_lines();
    let by = |kind: &str| {
        entries.iter().find_map(|entry| Some(json!([entry["event"].get(kind)?["by"], entry["submitter"]])))
    };
    assert_eq!([by("answered"), by("erased")], [Some(json!(["ada", "oidc:ada"])), Some(json!(["cy", "oidc:cy"]))]);
}

#[test]
fn content_goes_only_to_roles_that_see_it_and_each_disclosure_is_recorded() {
    let secured = Secured::new();
    secured
        .send(&DESK, "append", &[("o", "", opened("desk")), ("h", "o", to("clerk")), ("c", "o", pay(0))])
        .says(0, "");
    let (blind, seeing) = (secured.person("bo", "auditor"), secured.token("--name firm --role content-auditor"));
    assert!(!secured.cli(&blind, "events g").says(0, "withheld").contains("secret"));
    assert!(!secured.cli(&blind, "export g -o -").says(0, "withheld").contains("secret"));
    secured.cli(&seeing, "export g --withhold-content -o none.json").says(0, "");
    assert_eq!(secured.cli(&blind, "events g").json_lines().len(), 3);

    secured.cli(&seeing, "events g").says(0, "secret task");
    secured.cli(&seeing, "export g -o all.json").says(0, "");
    secured.world.cli("verify all.json").says(0, "Verified: 5 events");
    let entries = secured.cli(&blind, "events g").json_lines();
    let disclosed: Vec<&Value> = entries[3..].iter().map(|entry| &entry["event"]["disclosed"]).collect();
    assert_eq!(json!(disclosed), json!([{"to": "token:firm", "events": [0, 2]}, {"to": "token:firm"}]));
    secured.send(&DESK, "append", &[("d", "", json!({"disclosed": {"to": "x"}}))]).says(1, "only the ledger itself");
}

#[test]
fn the_log_is_json_and_has_no_key_token_or_content_at_its_finest_level() {
    let mut secured = Secured::new();
    let callers = [
        secured.token("--name w --role writer --agent *"),
        secured.person("ada", "admin"),
        As::Token("cft_wrong".into()),
    ];
    for who in &callers {
        secured.send(who, "append", &[("o", "", opened("desk")), ("o", "", pay(0))]);
        secured.cli(who, "events g");
        send(
            secured
                .request(who, "POST /v1/authorize")
                .header("content-type", "application/json")
                .body(r#"{"event": "secret"}"#),
        );
    }
    secured.world.ledger.stop().unwrap();
    let (log, world) = (secured.world.read("log"), &secured.world);
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["call"] == "LedgerService/Append" && line["caller"] == "oidc:ada"), "{log}");
    let tokens = callers.map(|who| if let As::Token(token) = who { token } else { unreachable!() });
    let keys =
        [world.read("ledger/keys").trim().to_owned(), world.read("server.key").lines().nth(1).unwrap().to_owned()];
    for secret in tokens.iter().chain(&keys).map(String::as_str).chain(["secret"]) {
        assert!(!log.contains(secret), "{secret}");
    }
}
