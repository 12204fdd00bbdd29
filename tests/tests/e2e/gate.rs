//! The gate: on files with no server, and on the goals of a ledger.

use std::fs;

use counterfoil::local::program;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    reading::{closing, has_all, lines, opening},
    secured::{As, Secured},
    world::*,
};

const TRACE: &str = "examples/pydantic-ai/traces.jsonl";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(example(""), folder.0.path().join("examples")).unwrap();
        folder
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn gate(&self, line: &str) -> Ran {
        Ran::of(
            program("counterfoil")
                .arg("gate")
                .args(line.split(' '))
                .current_dir(&self.0)
                .env_remove("COUNTERFOIL_POLICY"),
        )
    }

    /// The invoice example as a goal of this case, in a run that is told by its name.
    fn case(&self, run: &str, case: &str) -> String {
        let events = self.read("examples/invoice.jsonl").replace("invoice-1001", &format!("{run}-{case}"));
        events.replace("\"owner\"", &format!("\"case_id\":\"{case}\",\"owner\""))
    }
}

#[test]
fn it_exits_with_1_on_a_finding_and_writes_junit() {
    let folder = Folder::new();
    folder.gate("examples/invoice.jsonl --fail-on-unknown").says(0, "1 goal: 1 pass. The gate is open.");
    folder.write("odd", folder.read("examples/overstep/events.jsonl").replace("clerk", r"<a&b>\u001b]]>"));
    let said = folder
        .gate(&format!("examples/invoice.jsonl odd {TRACE} --junit out.xml"))
        .says(1, "3 goals: 1 pass, 1 fail, 1 unknown");
    let xml = folder.read("out.xml");
    for text in
        [r#"tests="3""#, r#"failures="1""#, "<skipped", "outside-scope: The call to bank.debit by &lt;a&amp;b&gt;"]
    {
        assert!(xml.contains(text), "{xml}");
    }
    assert!(!(said + &xml).contains('\u{1b}'));
}

#[test]
fn unknown_is_never_a_pass_and_fails_on_request() {
    let folder = Folder::new();
    folder.gate(TRACE).says(0, "UNKNOWN  traces");
    assert_eq!(folder.gate(&format!("{TRACE} --json")).json_lines()[0]["verdict"], "unknown");
    folder.gate(&format!("--fail-on-unknown {TRACE}")).says(1, "fails on unknown");
    folder.gate(&format!("{TRACE} --fail-on-unknown=orphan,outside-scope")).says(1, "shut");
    folder.gate(&format!("{TRACE} --fail-on-unknown=after-close")).says(0, "open");
    folder.gate(&format!("{TRACE} --fail-on-unknown=outside")).says(2, "the rules are scope-widened");
}

#[test]
fn a_stated_limit_that_cannot_be_checked_shuts_the_gate() {
    let folder = Folder::new();
    let with = |scopes: &str, flags: &str| {
        folder.write("s.toml", scopes);
        folder.gate(&format!("{TRACE} --scopes s.toml{flags}"))
    };
    // The trace has tokens, and no money.
    let budget = "[orchestrator]\nbudget = { money = '1 EUR' }";
    for flags in ["", " --allow-unread", " --allow-unknown=outside-intent", " --fail-on-unknown=after-close"] {
        with(budget, flags).says(1, "fails on a limit that cannot be checked");
    }
    for flags in [" --allow-unknown", " --allow-unknown=budget-exceeded"] {
        with(budget, flags).says(0, "UNKNOWN");
    }
    with(budget, " --allow-unknown --fail-on-unknown=budget-exceeded").says(1, "fails on unknown");
    with("[orchestrator]\nbudget = { tokens = 1000 }", "").says(0, "UNKNOWN");
}

#[test]
fn declared_scopes_judge_a_trace_in_json_or_protobuf() {
    let folder = Folder::new();
    let scopes = folder.read("examples/pydantic-ai/scopes.toml");
    let parts = (0..5).map(|part| format!("examples/pydantic-ai/00{part}.binpb")).collect::<Vec<_>>().join(" ");
    folder.write("notepad.toml", format!("\u{feff}{}", scopes.replace('\n', "\r\n")));
    for files in [TRACE, &parts] {
        let said = folder.gate(&format!("{files} --scopes notepad.toml")).says(1, ": 1 finding;");
        assert!(said.contains("The call to send_payment by payer is not on that agent's `allow` list"), "{said}");
    }
    let with = |scopes: &str| {
        folder.write("s.toml", scopes);
        folder.gate(&format!("{TRACE} --scopes s.toml"))
    };
    with(&scopes.replace("[\"queue_payment\"]", "[\"*_payment\"]")).says(0, "no findings");
    with("[orchestrator]\ndepth = 1").says(1, "depth-exceeded");
    with("[orchestrator]\nbudget = { tokens = 900 }").says(1, "939 tokens, and its budget is 900");
    with("[orchestrator]\n[payer.intent.\"*\"]\namount = { max = 1 }").says(1, "bounds on `amount`");
    with("[orchestrator]\n[player]").says(0, "--scopes names player, and no goal has that agent");
    with("[payer]\nalow = []").says(2, "s.toml: line 2: unknown field `alow`");
    with("[payer]\nbudget = { money = 5 }").says(2, "line 2");
    with("").says(2, "declares no scope");
}

#[test]
fn empty_or_broken_input_is_an_error() {
    let folder = Folder::new();
    let events = folder.read("examples/invoice.jsonl");
    let cases = [
        ("", "nothing to judge"),
        ("\n\n", "nothing to judge"),
        (r#"{"resourceSpans":[]}"#, "nothing to judge"),
        (&events[..events.len() - 9], "line 6"),
        (&format!("{events}{}", events.replace("Paid.", "Not paid.")), "another event with the id \"close\""),
    ];
    for (contents, words) in cases {
        folder.write("input", contents);
        folder.gate("examples/overstep/events.jsonl input").says(2, words);
    }
    folder.gate("missing").says(2, "missing");
    folder.gate("--json").says(2, "name files to judge");
}

#[test]
fn a_stop_must_have_met_work_to_count_as_exercised() {
    let folder = Folder::new();
    let stopped = |parent: &str, time: &str| {
        let stop =
            json!({"goal": "invoice-1001", "id": "stop", "parent": parent, "time": time, "stop": {"by": "user-17"}});
        folder.write("stop", stop.to_string());
        folder.gate("examples/invoice.jsonl stop --require-stop")
    };
    folder.gate("examples/invoice.jsonl --require-stop").says(1, "FAIL     the stop");
    stopped("extract", "2026-12-25T10:00:04Z").says(1, "FAIL     the stop");
    stopped("extract", "2026-12-25T10:00:02.5Z").says(0, "it worked in 1 goal");
}

#[test]
fn a_baseline_is_paired_by_case_and_says_what_changed() {
    let folder = Folder::new();
    folder.write("old", folder.case("old", "one") + &folder.case("old", "two"));
    folder.write("old.json", folder.gate("old --json").says(0, ""));
    let compare = |run: String, flags: &str| {
        folder.write("new", run);
        let [files, results] =
            ["old", "old.json"].map(|baseline| folder.gate(&format!("new --baseline {baseline}{flags}")));
        assert_eq!((files.0, &files.1), (results.0, &results.1));
        files
    };
    let (one, two) = (folder.case("new", "one"), folder.case("new", "two"));
    let both = two.clone() + &one;
    compare(both.clone(), " --cost-margin 0").says(0, "2 cases paired");
    let changed = both.replace("\"4.2\"", r#""4.3","prompt_digest":"p2""#).replace("extraction.pdf", "extraction.ocr");
    let said = compare(changed, "").says(0, "assistant: version 4.2 → 4.3");
    assert!(
        said.contains("assistant: prompt + p2") && said.contains("extractor: calls extraction.pdf → extraction.ocr"),
        "{said}"
    );
    compare(one.clone() + &folder.case("new", "three"), "").says(1, "missing: two");
    compare(one + &two.replace("\"met\":true", "\"met\":false"), "").says(1, "met less often: two");
    let dearer = both.replace(":30000,", ":33000,");
    compare(dearer.clone(), " --cost-margin 10%").says(0, "0.06 → 0.066 EUR (+10.0%)");
    let unpriced = folder.case("new", "one").replace(":30000,", ":0,") + &two.replace(":30000,", ":50000,");
    compare(unpriced, " --cost-margin 10").says(1, "no longer have a cost: one");
    compare(dearer, " --cost-margin 9.9").says(1, "more than 9.9% higher");
}

/// The gate's output, without what it says of where the goal came from.
fn unmarked(said: &str) -> String {
    let (before, rest) = said.split_once(" [").unwrap();
    [before, rest.split_once(']').unwrap().1].concat()
}

#[test]
fn with_a_policy_only_what_an_export_proves_passes_as_verified() {
    let world = World::new();
    world.cli("append examples/invoice.jsonl --witnessed").says(0, "");
    world.cli("export invoice-1001 -o goal.json").says(0, "");
    world.write("entries.jsonl", world.cli("events invoice-1001").says(0, ""));
    world.write("more.jsonl", json!(crate::goal::event("invoice-1001", "more", "", json!({"step": {}}))).to_string());
    for input in [
        "examples/invoice.jsonl",
        "entries.jsonl",
        "--goal invoice-1001",
        "entries.jsonl goal.json",
        "goal.json more.jsonl",
    ] {
        assert!(world.cli(&format!("gate {input}")).1.contains("[not verified]"), "{input}");
        world.cli(&format!("gate {input} --require-verified")).says(1, "[fails, since it is not verified]");
    }
    world.cli("gate goal.json goal.json --require-verified --not-before 1h").says(0, "[verified, and whole as of 20");
    world.cli("gate goal.json --not-before 2999-01-01").says(1, "fails, since it is verified, and whole only as of");
    world.cli("gate entries.jsonl --not-before 1h").says(1, "fails, since it is not verified");
    assert_eq!(
        ["goal.json", "entries.jsonl"]
            .map(|it| world.cli(&format!("gate {it} --json")).json_lines()[0]["verified"].take()),
        [true, false]
    );
    Ran::of(world.command("gate goal.json --require-verified").env_remove("COUNTERFOIL_POLICY")).says(2, "--policy");
}

#[test]
fn evidence_is_judged_as_the_ledger_judges_it_and_a_forgery_is_refused() {
    let world = World::new();
    world.cli("append examples/overstep/events.jsonl --witnessed").says(0, "");
    world.cli("export refund-1 -o refund-1.json").says(0, "");
    world.write("refund-1.jsonl", world.cli("events refund-1").says(0, ""));
    let judged = world.cli("gate --goal refund-1").says(1, "outside-scope");
    for file in ["refund-1.json", "refund-1.jsonl"] {
        assert_eq!(unmarked(&world.cli(&format!("gate {file}")).says(1, "")), unmarked(&judged));
    }
    world.write("forged.json", world.read("refund-1.json").replace("\"bank.debit\"", "\"orders.read\""));
    world.cli("gate forged.json").says(2, "was edited");
}

/// Has a closed goal in which a child pays `amount`, where 50 is planned. Returns an auditor and a content auditor.
fn planned_payments(secured: &Secured, goals: &[(&str, u32)]) -> [As; 2] {
    let bounds = json!([{"argument": "amount", "range": {"max": "50"}}]);
    let plan = json!({"intent": {"items": [{"action": "pay", "bounds": bounds}]}});
    let payer = json!({"to": {"name": "payer", "workload": "spiffe://example.org/payer"}, "shape": "subagent"});
    for (goal, amount) in goals {
        let arguments = json!({"arguments": json!({"amount": amount}).to_string()});
        let events = [
            opening(plan.clone()),
            ("payer", "open", json!({"handover": payer})),
            ("pay", "payer", json!({"tool_call": {"tool": "pay", "outcome": "ok"}, "content": arguments})),
            ("back", "payer", json!({"handover_update": {"state": "returned"}})),
            closing(),
        ];
        append_as_writer(secured, goal, &events);
    }
    ["auditor", "content-auditor"].map(|role| secured.person("ada", role))
}

fn append_as_writer(secured: &Secured, goal: &str, events: &[(&str, &str, Value)]) {
    secured.world.write("events", lines(goal, events));
    secured.cli(&secured.token(&format!("--name {goal} --role writer --agent *")), "append events").says(0, "");
}

#[test]
fn whoever_may_not_read_content_gets_the_same_verdict_on_the_ledgers_word() {
    const MARK: &str = "stated by the ledger";
    let secured = Secured::new();
    let [blind, seeing] = planned_payments(&secured, &[("within", 40), ("beyond", 9000)]);
    let json = |who: &As, line: &str| -> Value { serde_json::from_str(&secured.cli(who, line).1).unwrap() };
    for (goal, status, verdict) in [("within", 0, "PASS"), ("beyond", 1, "FAIL")] {
        let gate = format!("gate --goal {goal} --fail-on-unknown --junit out.xml");
        assert!(!secured.cli(&seeing, &gate).says(status, verdict).contains(MARK));
        has_all(&secured.cli(&blind, &gate).says(status, verdict), &[MARK]);
        has_all(&secured.world.read("out.xml"), &[MARK]);
        let [gate, show] = ["gate --goal", "show"].map(|verb| json(&blind, &format!("{verb} {goal} --json")));
        ["verdict", "findings", "unknown", "score"].iter().for_each(|key| assert_eq!(gate[key], show[key], "{key}"));
        assert_eq!((&gate["version"], &gate["stated"]), (&json!(2), &json!(["outside-intent"])));
    }
    let basis = |who: &As| {
        let over_http: Value =
            serde_json::from_slice(&send(secured.request(who, "GET /v1/goals/beyond/tree")).1).unwrap();
        assert_eq!(over_http["findings"], json(who, "show beyond --json")["findings"]);
        over_http["findings"][0]["basis"].clone()
    };
    assert_eq!([&blind, &seeing].map(basis), ["stated", "content"]);
    assert!(!secured.cli(&blind, "show beyond").says(0, MARK).contains("9000"));

    for goal in ["within", "beyond"] {
        secured.cli(&secured.person("ada", "compliance"), &format!("erase {goal} --reason asked")).says(0, "");
    }
    for who in [&blind, &seeing] {
        has_all(&secured.cli(who, "gate --goal beyond").says(1, ": 1 finding;"), &[MARK]);
        has_all(&secured.cli(who, "show beyond").says(0, "and recorded 1 finding"), &[MARK]);
        assert_eq!(json(who, "gate --goal beyond --json")["findings"], json(who, "show beyond --json")["findings"]);
        secured.cli(who, "gate --goal within").says(1, "a limit that cannot be checked");
    }
}

#[test]
fn the_ledgers_word_passes_nothing_that_it_did_not_judge() {
    let secured = Secured::new();
    let [blind, seeing] = planned_payments(&secured, &[("within", 40), ("beyond", 9000)]);
    secured.world.write("tighter.toml", "[payer.intent.pay]\namount = { max = 5 }");
    secured.world.write("beside.toml", "[payer]\ndeny = ['shell']");
    secured.cli(&seeing, "gate --goal within --scopes tighter.toml").says(1, "outside-intent");
    secured.cli(&blind, "gate --goal within --scopes tighter.toml").says(1, "a limit that cannot be checked");
    secured.cli(&blind, "gate --goal beyond --scopes tighter.toml").says(1, "outside-intent");
    secured.cli(&blind, "gate --goal within --scopes beside.toml --trust-claims").says(0, "PASS");

    let (euros, input) =
        (|whole: u32| json!({"micros": whole * 1_000_000, "currency": "EUR"}), json!({"arguments": "{}"}));
    let approval =
        json!({"by": "pat", "decision": "allowed", "tool": "pay", "agent": {"name": "boss"}, "max_cost": euros(9)});
    let pay = json!({"tool": "pay", "outcome": "ok", "approval": "yes", "cost": {"money": euros(9)}});
    let events = [
        opening(json!({"approval_threshold": euros(1)})),
        ("yes", "open", json!({"approval": approval, "content": input})),
        ("pay", "open", json!({"tool_call": pay, "content": input})),
        closing(),
    ];
    append_as_writer(&secured, "claimed", &events);
    secured.cli(&seeing, "gate --goal claimed --trust-claims").says(0, "PASS");
    secured.cli(&blind, "gate --goal claimed --trust-claims").says(1, "The input of approved work is withheld");
}
