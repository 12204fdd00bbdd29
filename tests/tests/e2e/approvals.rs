//! Approvals by tool and by argument, and by several people.

use counterfoil_proto::event::Event;
use serde_json::{Value, json};

use crate::{goal::*, secured::*, world::*};

/// Two of three people must approve a transfer above 1,000.
fn two_above_a_thousand() -> Value {
    let unless = json!([{"argument": "amount", "range": {"max": "1000"}}]);
    let rule = json!({"action": "bank.transfer", "unless": unless, "people": 2});
    json!({"approvers": {"items": ["user-17", "user-18", "user-19"]}, "approvals": {"items": [rule]}})
}

fn transfer(id: &str, arguments: Value) -> Event {
    let content = json!({"arguments": arguments.to_string()});
    event("g", id, "open", json!({"tool_call": {"tool": "bank.transfer"}, "content": content}))
}

#[test]
fn a_transfer_above_its_bound_waits_for_two_different_people() {
    let mut world = World::new();
    world.record(&[opening("g", two_above_a_thousand())]);
    world.cli("show g").says(0, "approval by user-17, user-18, user-19 for bank.transfer by 2 people (unless amount");
    world.authorize(&[transfer("small", json!({"amount": 1000}))], "").says(0, "small: allowed");
    let large = [transfer("large", json!({"amount": "1000.01"}))];
    world.authorize(&large, "").says(1, "held for 2 of user-17, user-18, user-19: ");
    world
        .cli("approvals")
        .says(0, "needs an approval for its `amount`.\n  2 different people must approve. Nobody has");
    for _ in 0..2 {
        world.cli("approve g large --as user-17").says(0, "It stays held until one more person approves");
    }
    world.restart_ledger(&[]);
    world.authorize(&large, "").says(1, "held");
    world.cli("approvals --as user-17").says(0, "Nothing waits for user-17");
    world.cli("approvals --as user-18").says(0, "So far user-17 has.\n  user-18 or user-19 may answer");
    assert_eq!(world.cli("approve g large --as user-18 --json").json_lines()[0]["outstanding"], 0);
    world.authorize(&large, "").says(0, "large: allowed");

    let vague = [transfer("vague", json!({"sum": 5}))];
    world.authorize(&vague, "").says(1, "held");
    world.cli("approve g vague --as user-17").says(0, "stays held");
    world.cli("reject g vague --as user-19").says(0, "Rejected");
    world.cli("approve g vague --as user-18").says(2, "user-19 has already rejected");
    world.authorize(&vague, "").says(1, "denied (unapproved)");

    let ran = json!({"tool_call": {"tool": "bank.transfer", "outcome": "ok"}});
    let unasked = Event { kind: event("g", "", "", ran.clone()).kind, ..transfer("unasked", json!({"amount": 7777})) };
    world.record(&[event("g", "large-end", "large", ran), unasked]);
    let findings = world.findings_offline_too("g");
    let [finding] = findings.as_array().unwrap().as_slice() else { panic!("{findings}") };
    assert_eq!(
        [&finding["rule"], &finding["events"][0]["id"], &finding["basis"]],
        ["unapproved", "unasked", "content"]
    );
    assert!(!finding.to_string().contains("7777"), "{finding}");
}

#[test]
fn the_ledgers_word_does_not_answer_for_a_declared_rule_of_approval() {
    let secured = Secured::new();
    let paid =
        json!({"tool_call": {"tool": "bank.transfer", "outcome": "ok"}, "content": {"arguments": "{\"amount\":500}"}});
    let events = [
        opening("g", two_above_a_thousand()),
        handover("g", "payer", "open", Value::Null),
        event("g", "pay", "payer", paid),
        event("g", "back", "payer", json!({"handover_update": {"state": "returned"}})),
        close("g"),
    ];
    secured.world.write("events", events.map(|event| format!("{}\n", json!(event))).concat());
    secured.cli(&secured.token("--name writer --role writer --agent *"), "append events").says(0, "");
    let rule = |max| format!("{{ action = 'bank.transfer', unless = {{ amount = {{ max = {max} }} }}, people = 2 }}");
    secured.world.write("tighter.toml", format!("[payer]\napprovals = [{}, {}]", rule(1000), rule(100)));
    let [blind, seeing] = ["auditor", "content-auditor"].map(|role| secured.person("ada", role));
    secured.cli(&blind, "gate --goal g").says(0, "PASS");
    secured.cli(&seeing, "gate --goal g --scopes tighter.toml").says(1, "unapproved");
    secured.cli(&blind, "gate --goal g --scopes tighter.toml").says(1, "a limit that cannot be checked");
}
