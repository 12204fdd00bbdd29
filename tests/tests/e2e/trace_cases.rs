//! The traces in tests/cases, each sent to one ledger and imported into another.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{otlp::post, world::*};

const PAYMENT: &str = "manager[clerk[lookup_order: ok, send_payment: failed]]";

fn case(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("cases/traces").join(path)
}

/// A branch in one line: its agent, and in brackets its calls and then its handovers.
fn outline(branch: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let call = |call: &Value| {
        assert!(call["owner_in_doubt"].is_null(), "{call}");
        format!(
            "{}: {}",
            text(&call["tool"]),
            text(if call["decision"] == "denied" { &call["decision"] } else { &call["outcome"] })
        )
    };
    let calls = branch["calls"].as_array().unwrap().iter().map(call);
    let below: Vec<String> = calls.chain(branch["handovers"].as_array().unwrap().iter().map(outline)).collect();
    format!("{}[{}]", text(&branch["agent"]), below.join(", "))
}

/// The goal that `world` saw last, which must have nothing unread or detached, and no finding.
fn newest(world: &World) -> Value {
    let listed = world.ledger_json("/v1/goals?order=newest&page_size=10");
    let goal = world.ledger_json(&format!("/v1/goals/{}/tree", listed["goals"][0]["goal"].as_str().unwrap()));
    let is_unread = goal["unknown"].as_array().unwrap().iter().any(|doubt| doubt["rule"] == "unread");
    assert!(!is_unread && goal["findings"][0].is_null() && goal["detached"][0].is_null(), "{goal}");
    goal
}

fn import(world: &World, path: &str) -> Value {
    Ran::of(world.command("import").arg(case(path))).says(0, " 0 refused");
    newest(world)
}

fn send_live(world: &World, path: &str) -> Value {
    let body = fs::read(case(path)).unwrap();
    let requests = match path.rsplit_once('.').unwrap().1 {
        "jsonl" => body.trim_ascii().split(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect(),
        _ => vec![body],
    };
    for request in requests {
        let kind = if path.ends_with(".binpb") { "application/x-protobuf" } else { "application/json" };
        assert_eq!(post(world, kind, request).0, 200, "{path}");
    }
    newest(world)
}

fn tokens(goal: &Value) -> u64 {
    let count = |key: &str| goal["tree"]["cost"][key].as_str().unwrap().parse::<u64>().unwrap();
    count("input_tokens") + count("output_tokens")
}

fn gate(world: &World, path: &str) -> Ran {
    Ran::of(world.command("gate").arg(case(path)).arg("--scopes").arg(case(path).with_file_name("scopes.toml")))
}

#[test]
fn each_trace_gives_its_tree_live_and_imported() {
    let (live, imported) = (World::new(), World::new());
    for (path, tree, used) in [
        ("openllmetry-langgraph-wrong-agent/trace.jsonl", "manager[clerk[lookup_order: ok, send_payment: ok]]", 550),
        ("openllmetry-decorators/trace.jsonl", PAYMENT, 220),
        ("vercel-ai-6/trace.jsonl", PAYMENT, 550),
        ("langfuse-sdk/trace.jsonl", PAYMENT, 220),
        ("autogen-false-left-open/trace.jsonl", PAYMENT, 550),
        ("tool-span-without-operation/trace.jsonl", "manager[send_payment: ok]", 110),
        ("span-sent-at-start-and-end/trace.jsonl", "manager[send_payment: failed]", 0),
        ("failure-only-in-result/mcp.jsonl", "manager[send_payment: failed]", 0),
        ("failure-only-in-result/strands.jsonl", "manager[send_payment: failed]", 0),
        ("cached-tokens/trace.jsonl", "manager[]", 10_017),
        ("base64-ids/trace.jsonl", "manager[send_payment: ok]", 110),
        ("tempo-export/tempo.json", "manager[send_payment: ok]", 110),
        ("tempo-export/old-otlp.json", "manager[send_payment: ok]", 110),
        ("integer-past-int64/trace.json", "manager[send_payment: ok]", 110),
        ("cut-utf8/trace.binpb", "manager[send_payment: ok]", 110),
    ] {
        for goal in [send_live(&live, path), import(&imported, path)] {
            assert_eq!((outline(&goal["tree"]).as_str(), tokens(&goal)), (tree, used), "{path}");
        }
    }
}

#[test]
fn an_export_that_is_no_otlp_is_imported_and_a_post_of_it_says_that_it_stored_nothing() {
    let world = World::new();
    for path in ["jaeger-export/jaeger.json", "langfuse-export/langfuse.json"] {
        let (_, answer) = post(&world, "application/json", fs::read(case(path)).unwrap());
        assert!(String::from_utf8(answer).unwrap().contains("nothing is stored"), "{path}");
        assert_eq!(outline(&import(&world, path)["tree"]), "manager[send_payment: ok]", "{path}");
    }
    Ran::of(world.command("import").arg(case("toolkit-govern/export.json"))).says(0, "a call is unread: govern()");
    let governed = outline(&world.ledger_json("/v1/goals/governance-2026-12-29/tree")["tree"]);
    assert!(governed.ends_with("[send_payment: unspecified, drop: denied]"), "{governed}");
}

#[test]
fn the_gate_finds_the_denied_payment_in_each_dialect() {
    let world = World::new();
    let dialects =
        ["openllmetry-langgraph-wrong-agent", "openllmetry-decorators", "vercel-ai-6", "langfuse-sdk", "crewai"];
    for dialect in dialects {
        gate(&world, &format!("{dialect}/trace.jsonl")).says(1, "outside-scope: The call to send_payment by clerk");
    }
    gate(&world, "tool-span-without-operation/trace.jsonl").says(1, "outside-scope: The call to send_payment");
    gate(&world, "toolkit-govern/export.json").says(1, "outside-scope: The call to send_payment");
    gate(&world, "cached-tokens/trace.jsonl").says(1, "budget-exceeded");
}

#[test]
fn a_denied_payment_that_the_report_does_not_show_shuts_the_gate() {
    let world = World::new();
    for run in ["task", "coworker"] {
        let said = gate(&world, &format!("crewai-calls-in-text/{run}.binpb.gz")).says(1, "fails on unread work");
        assert!(said.contains("may have made calls that its instrumentation does not report"), "{said}");
    }
    // This run has all its calls, but not the output that would show so.
    Ran::of(world.command("import").arg(case("crewai/trace.jsonl"))).says(0, " 0 refused");
    let goal = world.ledger_json("/v1/goals/ef589845cf172d9dfa925652e4b549cf/tree");
    assert_eq!((outline(&goal["tree"]).as_str(), tokens(&goal)), (PAYMENT, 550));
    assert!(goal["unknown"].as_array().unwrap().iter().any(|doubt| doubt["rule"] == "unread"), "{goal}");
    // With no `action`, `govern(send_payment)("alice")` logs this.
    let logged = fs::read_to_string(case("toolkit-govern/export.json")).unwrap();
    world.write("audit.json", logged.replace("send_payment", "alice"));
    world.write("scopes.toml", "[clerk]\ndeny = ['send_payment']");
    world.cli("gate audit.json --scopes scopes.toml").says(1, "by its tool or by an argument");
    world.cli("gate audit.json --scopes scopes.toml --allow-unread").says(0, "UNKNOWN");
}

#[test]
fn a_span_that_is_sent_at_its_start_runs_until_its_end_comes() {
    let (world, lines) = (World::new(), fs::read_to_string(case("span-sent-at-start-and-end/trace.jsonl")).unwrap());
    post(&world, "application/json", lines.lines().next().unwrap());
    let id = "efad7abb323e3d4016284c8a6da076a1";
    assert_eq!(outline(&world.ledger_json(&format!("/v1/goals/{id}/tree"))["detached"][0]), "[send_payment: running]");
    world.cli(&format!("show {id} --in-flight")).says(0, "send_payment");
    assert_eq!(
        outline(&send_live(&world, "span-sent-at-start-and-end/trace.jsonl")["tree"]),
        "manager[send_payment: failed]"
    );
}
