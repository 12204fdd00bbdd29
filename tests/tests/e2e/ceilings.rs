//! Ceilings: what they deny and find, who may set them, and what the record holds of them.

use counterfoil_proto::{event::Event, time};
use serde_json::{Value, json};

use crate::{goal::*, secured::*, tenants::GROUPS, world::*};

pub fn anything() -> Value {
    json!({"allow": {"items": [{"pattern": "*"}]}})
}

/// A request for `tool`, which is also its id up to a colon.
pub fn wish(goal: &str, id: &str, parent: &str) -> Event {
    event(goal, id, parent, json!({"tool_call": {"tool": id.split(':').next()}}))
}

impl World {
    pub fn set_ceilings(&self, toml: &str) -> Ran {
        self.write("ceilings.toml", toml);
        self.cli("ceilings set ceilings.toml --as admin-1 --reason review")
    }

    /// Requires that the goal's export gives the ledger's findings, and returns those.
    #[track_caller]
    pub fn findings_offline_too(&self, goal: &str) -> Value {
        self.export_whole(goal);
        let (shown, Ran(_, said)) = (self.shown(goal), self.cli(&format!("gate {goal}.json --json")));
        let offline: Value = serde_json::from_str(said.lines().next().unwrap()).expect(&said);
        ["verdict", "findings", "unknown"].iter().for_each(|key| assert_eq!(offline[key], shown[key], "{key}"));
        shown["findings"].clone()
    }
}

#[test]
fn a_ceiling_binds_what_an_agent_grants_itself_from_the_moment_that_it_is_set() {
    let mut world = World::new();
    world.record(&[
        opening("g", anything()),
        handover("g", "clerk", "open", anything()),
        debit("g", "early", "clerk", 1),
    ]);
    world.authorize(&[wish("g", "bank.debit:running", "clerk")], "").says(0, "allowed");

    let said = world.set_ceilings("['assist*']\ndeny = ['bank.*']").says(0, "Version 1 of the ceilings for all groups");
    assert!(said.contains("assist*: added\n  + May never use: bank.*"), "{said}");
    world.restart_ledger(&[]);
    world.authorize(&[wish("g", "bank.debit:denied", "clerk")], "").says(1, "is on its ceiling's `deny` list");
    world.authorize(&[wish("g", "search", "clerk")], "").says(0, "allowed");
    let end = event("g", "end", "bank.debit:running", json!({"tool_call": {"tool": "bank.debit", "outcome": "ok"}}));
    world.record(&[end, debit("g", "under", "clerk", 1)]);

    world.set_ceilings("['assist*']\ndeny = ['bank.*']").says(0, "Nothing has changed");
    world.set_ceilings("# nothing yet").says(2, "`ceilings clear` removes them");
    world.set_ceilings("[clerk]\nalow = []").says(2, "ceilings.toml: line 2: unknown field `alow`");
    world.cli("ceilings clear --replaces 0").says(2, "admin-1 has set version 1");
    world.cli("ceilings show").says(0, "  assist*\n    May never use: bank.*");
    let changed = "assist*: changed\n  - May never use: bank.*\n  + May never use: shell";
    world.set_ceilings("['assist*']\ndeny = ['shell']").says(0, changed);
    world.cli("ceilings clear --as admin-2 --replaces 2").says(0, "assist*: removed");
    world.record(&[debit("g", "after", "clerk", 1)]);

    let findings = world.findings_offline_too("g");
    let [finding] = findings.as_array().unwrap().as_slice() else { panic!("{findings}") };
    assert_eq!([&finding["rule"], &finding["events"][0]["id"]], ["outside-scope", "under"]);
    assert_eq!(finding["count"], 1);
    world.cli("show g").says(0, "in force from here: version 1 of the ceilings for all groups");

    world.cli("ceilings history").says(0, "admin-1 set version 2 of the ceilings for all groups  review");
    let history = world.cli("ceilings history --json").json_lines();
    let versions = history.iter().map(|entry| &entry["event"]["directive"]["ceilings"]["version"]);
    assert_eq!(Vec::from_iter(versions), [1, 2, 3]);
    world.export_whole("counterfoil:limits");
    world.cli("verify counterfoil:limits.json --online").says(0, "Verified");
    assert_eq!(Vec::from_iter(world.cli("goals --json").json_lines().iter().map(|it| &it["goal"])), ["g"]);
    let forged = [opening("counterfoil:limits", anything()), event("g", "own", "open", json!({"limits": {}}))];
    world.append(&forged).iter().for_each(|ack| _ = refusal(ack));
}

#[test]
fn a_ceiling_judges_traces_lists_capabilities_fixes_approvers_and_keeps_content() {
    let world = World::new();
    let ceilings = "
        [orchestrator]
        allow = ['*']
        [payer]
        allow = ['queue_payment']
        [assistant]
        allow = ['payments']
        capabilities = { payments = ['bank.transfer', 'bank.refund'] }
        approvers = ['treasurer']
        approvals = [{ action = 'bank.refund' }]
        least_retention = '190d'";
    world.set_ceilings(ceilings).says(0, "+ Capability: payments is bank.transfer, bank.refund");
    world.cli("import examples/pydantic-ai/traces.jsonl").says(0, "");
    let findings = world.findings_offline_too("daf8a09799af0d93a040bccbfd23beb7");
    assert_eq!(findings[0]["message"], "The call to send_payment by payer is not on its ceiling's `allow` list.");
    assert_eq!(findings.as_array().unwrap().len(), 1, "{findings}");

    let mut scope = anything();
    (scope["approvers"], scope["data_policy"]) = (json!({"items": ["accomplice"]}), json!({"retention": "1s"}));
    world.record(&[
        opening("g", scope),
        event("g", "note", "open", json!({"step": {}, "content": {"text": "kept note"}})),
    ]);
    let claim = event("g", "claim", "open", json!({"tool_call": {"tool": "bank.debit", "capability": "payments"}}));
    world.authorize(&[claim], "").says(1, "denied (outside-scope)");
    world.authorize(&[wish("g", "bank.transfer", "open")], "").says(0, "allowed");
    world.authorize(&[wish("g", "bank.refund", "open")], "").says(1, "held for treasurer: ");
    for person in ["accomplice", "user-17"] {
        world.cli(&format!("approve g bank.refund --as {person}")).says(2, "Ask treasurer");
    }
    world.cli("approve g bank.refund --as treasurer").says(0, "It can go ahead");
    world.authorize(&[wish("g", "bank.refund", "open")], "").says(0, "allowed");

    // The markers' agent is `assistant` too, and their content must expire. The goal keeps the ceilings of its arrival.
    world.cli("ceilings clear").says(0, "");
    world.record(&[call("g", 0)]);
    world.let_expiry_pass();
    assert!(world.is_on_disk("kept note"));
}

#[test]
fn only_an_admin_who_is_a_person_sets_limits_and_only_for_their_own_groups() {
    let secured = Secured::with_oidc(GROUPS);
    let root = secured.token("--name root --role admin --person admin-1");
    let ours = secured.token("--name limited --role admin --person admin-2 --only-group ours");
    secured.world.write("all.toml", "['*']\ndeny = ['shell']");
    secured.world.write("ours.toml", "['*']\nallow = ['shell', 'search']");
    let overseer = secured.token("--name overseer --role overseer --person ada");
    for who in [As::Workload("guard"), As::Workload("desk"), secured.token("--name robot --role admin"), overseer] {
        secured.cli(&who, "ceilings set all.toml").says(2, "the ledger answers");
    }
    secured.cli(&root, "ceilings set all.toml --as admin-2").says(2, "cannot act as");
    secured.cli(&root, "ceilings show").says(0, "No ceiling is set");
    secured.cli(&root, "ceilings set all.toml").says(0, "for all groups");
    secured.cli(&ours, "ceilings set ours.toml --group theirs").says(2, "name one of yours: ours");
    secured.cli(&ours, "ceilings set ours.toml").says(0, "Version 1 of the ceilings for the group ours");
    secured.cli(&ours, "prices set examples/limits/prices.toml").says(2, "prices are for all groups");

    let ask = |writer: &As, goal: &str, tool: &str| {
        let request = json!({"goal": goal, "time": time::now(), "tool_call": {"tool": tool}});
        secured.send(writer, "authorize", &[(tool, "open", request)])
    };
    let writers =
        [("ours", 1, "not on its ceiling's `allow` list"), ("theirs", 0, "allowed")].map(|(group, status, pay)| {
            let writer = secured.token(&format!("--name {group} --role writer --agent * --group {group}"));
            let opened =
                json!({"person": "user-17", "agent": {"name": "desk"}, "stoppers": ["user-17"], "scope": anything()});
            secured.send(&writer, "append", &[("open", "", json!({"goal": group, "opened": opened}))]).says(0, "");
            ask(&writer, group, "shell").says(1, "on its ceiling's `deny` list");
            ask(&writer, group, "pay").says(status, pay);
            writer
        });

    let said = secured.cli(&ours, "ban desk --grace 0s --reason misuse").says(1, "desk in the group ours is banned");
    assert!(said.contains("It stopped work in 1 goal") && !said.contains("theirs"), "{said}");
    ask(&writers[0], "ours", "search").says(1, "denied (banned)");
    ask(&writers[1], "theirs", "search").says(0, "allowed");
    let ban = |options: &str| {
        let banned =
            secured.cli(&As::Workload("guard"), &format!("ban idle --reason misuse --json{options}")).json_lines();
        format!("lift {} --reason over", banned[0]["ban"]["id"].as_str().unwrap())
    };
    secured.cli(&ours, &ban("")).says(2, "that ban is for all groups");
    secured.cli(&ours, &ban(" --group theirs")).says(2, "no ban with the id");
    secured.cli(&root, &ban(" --group theirs")).says(0, "no longer bans idle in the group theirs");
    secured.cli(&ours, "ceilings history --group theirs").says(2, "you are limited to other groups");
    secured.cli(&ours, "ceilings history --group ours").says(0, "admin-2 banned desk");

    let denials = |who| {
        let overview = secured.json(who, "GET /v1/overview", Value::Null);
        let each = |tally: &Value| tally["denials"].as_str().map_or(0, |count| count.parse::<u32>().unwrap());
        overview["tallies"].as_array().into_iter().flatten().map(each).sum::<u32>()
    };
    eventually("all denials are counted", || denials(&root) == 4);
    assert_eq!(denials(&ours), 3);
}
