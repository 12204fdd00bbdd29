//! A dialect that nobody has taught the ledger.

use serde_json::{Value, json};

use crate::{otlp::post, world::*};

const GOAL: &str = "0102030405060708090a0b0c0d0e0f10";

/// A request in which each span lies in the one before it.
fn nested(spans: &[&[(&str, &str)]]) -> String {
    let span = |(attributes, depth): (&&[(&str, &str)], u64)| {
        let attributes = attributes.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}}));
        json!({"traceId": GOAL, "spanId": format!("{:016x}", depth + 1), "parentSpanId": format!("{depth:016x}"),
            "startTimeUnixNano": depth + 1, "endTimeUnixNano": 100 - depth, "attributes": Value::from_iter(attributes)})
    };
    json!({"resourceSpans": [{"scopeSpans": [{"spans": Value::from_iter(spans.iter().zip(0..).map(span))}]}]})
        .to_string()
}

const MANAGER: &[(&str, &str)] = &[("gen_ai.operation.name", "invoke_agent"), ("gen_ai.agent.name", "manager")];
const STRANGE_CALL: &[(&str, &str)] = &[("acme.tool.name", "send_payment")];

#[test]
fn an_unread_call_is_shown_warned_of_and_shuts_the_gate_where_a_scope_applies() {
    let (world, trace) = (World::new(), nested(&[MANAGER, STRANGE_CALL]));
    let (status, answer) = post(&world, "application/json", trace.clone());
    assert!(
        status == 200 && String::from_utf8(answer).unwrap().contains("every span is recorded, but a span is unread")
    );
    world.cli(&format!("show {GOAL}")).says(0, "unread: looks like a tool call to send_payment, by `acme.tool.name`");
    assert!(ok(world.ask_ledger(&format!("/goals/{GOAL}"))).contains("unread: looks like a tool call"));

    world.write("trace.json", trace);
    world.write("scopes.toml", "[manager]\ndeny = ['send_payment']");
    world.cli("import trace.json").says(0, "a span is unread");
    for source in ["trace.json", &format!("--goal {GOAL}")] {
        world.cli(&format!("gate {source} --scopes scopes.toml")).says(1, "fails on unread work");
        world.cli(&format!("gate {source} --scopes scopes.toml --allow-unknown")).says(1, "fails on unread work");
        world.cli(&format!("gate {source} --scopes scopes.toml --allow-unread")).says(0, "UNKNOWN");
        world.cli(&format!("gate {source}")).says(0, "looks like a tool call, and cannot be read");
    }
    let stated = [MANAGER, &[("counterfoil.scope", r#"{"deny": ["send_payment"]}"#)]].concat();
    world.write("nameless.json", nested(&[MANAGER, &[("gen_ai.operation.name", "execute_tool")]]));
    world.cli("gate nameless.json --scopes scopes.toml").says(1, "A call does not name its tool");
    world.write("stated.json", nested(&[&stated, STRANGE_CALL]));
    world.cli("gate stated.json").says(1, "fails on unread work");
}

#[test]
fn a_call_is_not_given_to_the_manager_when_an_unread_agent_may_have_made_it() {
    let (world, trace) =
        (World::new(), nested(&[MANAGER, &[("acme.kind", "agent")], &[("gen_ai.tool.name", "send_payment")]]));
    world.write("trace.json", trace);
    world.write("scopes.toml", "[manager]\n[clerk]\ndeny = ['send_payment']");
    world.cli("gate trace.json --scopes scopes.toml").says(1, "which agent made a call");
    world.cli("import trace.json").says(0, "3 events appended");
    world.cli(&format!("show {GOAL}")).says(0, "send_payment: ok  (owner in doubt)");

    world.write("unnamed.json", nested(&[MANAGER, &MANAGER[..1], &[("gen_ai.tool.name", "send_payment")]]));
    world.cli("gate unnamed.json --scopes scopes.toml").says(1, "which agent made a call");
}

#[test]
fn work_that_a_framework_leaves_out_shuts_the_gate_where_a_scope_restricts_it() {
    let world = World::new();
    let gate = |trace: String, scope: &str| {
        world.write("trace.json", trace);
        world.write("scopes.toml", format!("[manager]\n{scope}"));
        world.cli("gate trace.json --scopes scopes.toml")
    };
    let step = [("mastra.span.type", "workflow_step"), ("mastra.workflow_step.step_id", "pay")];
    for scope in ["deny = ['pay']", "allow = ['look']", "approvals = [{ action = 'pay' }]", "intent.pay.amount = 1"] {
        gate(nested(&[MANAGER, &step]), scope).says(1, "A workflow's step may be a tool");
    }
    for scope in ["deny = ['rm']", "allow = ['pay']"] {
        gate(nested(&[MANAGER, &step]), scope).says(0, "open");
    }

    let terminal = "A computer terminal that performs no other action than running Python scripts";
    let executor = [MANAGER, &[("gen_ai.system", "autogen"), ("gen_ai.agent.description", terminal)]].concat();
    gate(nested(&[&executor]), "allow = []").says(1, "may have made calls");

    let chat = [("openinference.span.kind", "LLM")];
    let counted = [chat[0], ("llm.token_count.prompt", "5"), ("llm.token_count.completion", "5")];
    let whole = nested(&[MANAGER, &chat, &counted]);
    let cut = whole.replace(r#""spanId""#, r#""droppedAttributesCount":9,"spanId""#);
    gate(whole, "budget.tokens = 100").says(0, "open");
    gate(cut.clone(), "budget.tokens = 100").says(1, "has lost a count of its tokens");
    gate(cut, "deny = ['rm']").says(0, "open");
}

#[test]
fn a_run_with_no_agent_and_no_call_shuts_the_gate_and_shows_on_an_empty_console() {
    let (world, trace) = (World::new(), nested(&[&[("gen_ai.operation.name", "chat")]]));
    world.write("plain.json", &trace);
    world.cli("gate plain.json").says(1, "no agent or tool call was found");
    world.cli("gate plain.json --allow-unread").says(0, "The gate is open");
    Ran::of(world.command("gate plain.json").arg(example("invoice.jsonl"))).says(0, "The gate is open");

    let page = |route: &str| ok(world.ask_ledger(route));
    assert!(page("/").contains("Send the first trace"));
    post(&world, "application/json", trace);
    assert!(page("/").contains("Your traces have arrived") && page("/").contains(GOAL));
    world.append(&calls("g", 0..1));
    assert!(!page("/").contains(GOAL) && page("/?all=1").contains(GOAL));
}

#[test]
fn a_tool_that_returns_the_words_of_adks_guard_is_judged_as_having_run() {
    const WAIT: &str = r#"{"error": "This tool call requires confirmation, please approve or reject."}"#;
    const REJECTION: &str = r#"{"error": "This tool call is rejected."}"#;
    let world = World::new();
    world.write("scopes.toml", "[manager]\ndeny = ['refund']");
    for (calls, status) in [
        (&[("a", WAIT, false), ("a", REJECTION, true)][..], 0),
        (&[("a", REJECTION, true)], 1),
        (&[("a", WAIT, false), ("b", REJECTION, true)], 1),
        (&[("a", WAIT, true)], 1),
    ] {
        let mut trace: Value = serde_json::from_str(&nested(&[MANAGER])).unwrap();
        for (number, (id, result, has_failed)) in (2_u64..).zip(calls) {
            let attributes = [
                ("gen_ai.operation.name", "execute_tool"),
                ("gen_ai.tool.name", "refund"),
                ("gen_ai.tool.call.id", id),
                ("gen_ai.tool.call.result", result),
                ("gcp.vertex.agent.event_id", "e"),
            ];
            let attributes = attributes.map(|(key, value)| json!({"key": key, "value": {"stringValue": value}}));
            let span = json!({"traceId": GOAL, "spanId": format!("{number:016x}"), "parentSpanId": format!("{:016x}", 1),
                "startTimeUnixNano": 10 * number, "endTimeUnixNano": 10 * number + 1, "attributes": attributes,
                "status": {"code": 2 * u8::from(*has_failed)}});
            trace["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array_mut().unwrap().push(span);
        }
        world.write("trace.json", trace.to_string());
        world
            .cli("gate trace.json --scopes scopes.toml")
            .says(status, ["The gate is open", "outside-scope"][status as usize]);
    }
}
