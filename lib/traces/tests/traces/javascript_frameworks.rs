//! The Vercel AI SDK and Mastra, where the captured runs do not show it.

use std::sync::Arc;

use counterfoil_proto::event::{Event, Outcome};
use counterfoil_record::{Fact, unsealed};
use counterfoil_traces::{events, from_json};
use serde_json::{Value, json};

fn any_value(value: &Value) -> Value {
    match value {
        Value::Array(items) => json!({"arrayValue": {"values": items.iter().map(any_value).collect::<Vec<_>>()}}),
        Value::Number(number) => json!({"intValue": number}),
        text => json!({"stringValue": text}),
    }
}

fn span(id: u8, parent: u8, name: &str, attributes: Value) -> Value {
    let attributes = attributes.as_object().into_iter().flatten();
    json!({
        "traceId": "0af7651916cd43dd8448eb211c80319c", "spanId": format!("{id:016x}"), "parentSpanId": format!("{parent:016x}"),
        "name": name, "startTimeUnixNano": id.to_string(), "endTimeUnixNano": "99",
        "attributes": attributes.map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect::<Vec<_>>(),
    })
}

fn legacy(id: u8, parent: u8, operation: &str, mut attributes: Value) -> Value {
    attributes["ai.operationId"] = operation.into();
    span(id, parent, operation, attributes)
}

fn read(scope: &str, spans: &[Value]) -> Vec<Event> {
    let request = json!({"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]});
    let request = from_json(request.to_string().as_bytes()).expect("a request");
    events(request).map(|read| read.expect("an event").event).collect()
}

/// The agents, the calls and the unread spans, once they are placed.
fn work(events: Vec<Event>) -> Vec<String> {
    let facts: Vec<_> = events.into_iter().zip(0..).map(|(it, at)| Arc::new(Fact::new(at, unsealed(it).0))).collect();
    let describe = |fact: &Arc<Fact>| {
        let agent = fact.handover().and_then(|run| run.to.as_ref()).map(|agent| format!("agent {}", agent.name));
        let call = fact.call().map(|call| format!("call {}", call.tool));
        agent.or(call).or_else(|| Some(format!("unread {}", fact.unread()?.sign)))
    };
    counterfoil_infer::place(&facts, None).facts.iter().filter_map(describe).collect()
}

fn desk() -> Value {
    legacy(1, 0, "ai.generateText", json!({"ai.telemetry.functionId": "desk"}))
}

fn model_call(offered: &[Value], asked: &[Value]) -> Value {
    let mut attributes = json!({"ai.response.finishReason": "tool-calls"});
    if !offered.is_empty() {
        attributes["ai.prompt.tools"] = offered.iter().map(Value::to_string).collect();
    }
    if !asked.is_empty() {
        attributes["ai.response.toolCalls"] = json!(asked).to_string().into();
    }
    legacy(2, 1, "ai.generateText.doGenerate", attributes)
}

fn tool_call(parent: u8, name: &str) -> Value {
    legacy(3, parent, "ai.toolCall", json!({"ai.toolCall.name": name}))
}

#[test]
fn a_generation_is_an_agent_only_with_tools() {
    let plain = read("ai", &[desk(), model_call(&[], &[])]);
    assert!(plain.iter().all(counterfoil_infer::is_plain_span));
    assert!(work(plain).is_empty());
    let offered = model_call(&[json!({"type": "function", "name": "pay"})], &[]);
    assert_eq!(work(read("ai", &[desk(), offered])), ["agent desk"]);
}

#[test]
fn an_agent_with_no_function_id_is_not_named_after_its_model() {
    let of = |operation: &str| json!({"gen_ai.operation.name": operation, "gen_ai.request.model": "gpt"});
    let spans = [
        span(1, 0, "invoke_agent gpt", of("invoke_agent")),
        span(2, 1, "step 1", of("agent_step")),
        span(3, 2, "execute_tool pay", of("execute_tool")),
    ];
    for scope in ["gen_ai", "a tracer of the program's"] {
        assert_eq!(work(read(scope, &spans)), ["agent (unnamed)", "call pay"]);
    }
}

#[test]
fn a_call_that_the_provider_ran_is_unread() {
    let function = json!({"type": "function", "name": "pay"});
    let hosted = json!({"type": "provider", "name": "search", "id": "openai.web_search"});
    let (pay, search) = (json!({"toolName": "pay"}), json!({"toolName": "search"}));
    let found = |offered: &[&Value], asked: &[&Value]| {
        let owned = |values: &[&Value]| values.iter().copied().cloned().collect::<Vec<_>>();
        work(read("ai", &[desk(), model_call(&owned(offered), &owned(asked)), tool_call(1, "pay")]))
    };
    let (sound, unread) = (["agent desk", "call pay"], ["agent desk", "unread ai.response.toolCalls", "call pay"]);
    assert_eq!(found(&[&function, &hosted], &[&pay]), sound);
    assert_eq!(found(&[&function, &hosted], &[&pay, &search]), unread);
    assert_eq!(found(&[&function], &[&pay, &json!({"toolName": "pya", "invalid": true})]), sound);
    assert_eq!(found(&[&json!({"type": "provider", "name": "pay", "id": "anthropic.bash_20250124"})], &[&pay]), sound);
    // With `recordInputs` off, and then with `recordOutputs` off.
    assert_eq!(found(&[], &[&pay]), sound);
    assert_eq!(found(&[], &[&pay, &search]), unread);
    assert_eq!(found(&[&function], &[]), sound);
    assert_eq!(found(&[&function, &hosted], &[]), ["agent desk", "unread ai.prompt.tools", "call pay"]);
}

#[test]
fn an_approved_call_with_no_span_is_unread() {
    let found = |approved: bool, more: &[Value]| {
        let answer = json!({"role": "tool", "content": [{"type": "tool-approval-response", "approved": approved}]});
        let prompt = json!({"messages": [{"role": "user", "content": "Pay."}, answer]}).to_string();
        let run = legacy(1, 0, "ai.streamText", json!({"ai.telemetry.functionId": "desk", "ai.prompt": prompt}));
        work(read("ai", &[&[run, model_call(&[], &[])], more].concat()))
    };
    assert_eq!(found(true, &[]), ["agent desk", "unread ai.prompt"]);
    assert_eq!(found(true, &[tool_call(1, "pay")]), ["agent desk", "call pay"]);
    assert_eq!(found(true, &[tool_call(2, "later")]), ["agent desk", "unread ai.prompt", "call later"]);
    assert!(found(false, &[]).is_empty());
}

#[test]
fn cached_tokens_that_the_input_lacks_are_added() {
    let usage = json!({"gen_ai.usage.input_tokens": 7, "ai.usage.cachedInputTokens": 900});
    let event = read("ai", &[legacy(1, 0, "ai.streamText.doStream", usage)]).remove(0);
    assert_eq!(json!(event)["step"]["cost"]["input_tokens"], "907");
}

#[test]
fn mastra_passes_a_call_to_the_client_with_no_outcome() {
    let attributes = json!({
        "gen_ai.operation.name": "client_tool_call", "mastra.span.type": "client_tool_call",
        "mastra.client_tool_call.input": r#"{"amount":5}"#,
    });
    let event = read("@mastra/otel-exporter", &[span(1, 0, "client_tool_call pay", attributes)]).remove(0);
    assert_eq!(json!(event)["tool_call"], json!({"tool": "pay"}));
    assert_eq!(event.content["arguments"], r#"{"amount":5}"#);
}

#[test]
fn a_mastra_call_that_does_not_fit_its_schema_has_failed() {
    for (result, outcome) in [
        (json!({"error": true, "validationErrors": {}}), Outcome::Failed),
        (json!({"error": false, "validationErrors": {}}), Outcome::Ok),
    ] {
        let attributes = json!({
            "gen_ai.operation.name": "execute_tool", "mastra.span.type": "tool_call",
            "gen_ai.tool.call.result": result.to_string(),
        });
        let event = read("@mastra/otel-exporter", &[span(1, 0, "execute_tool pay", attributes)]).remove(0);
        assert_eq!(Fact::new(0, unsealed(event).0).call().map(|call| call.outcome()), Some(outcome));
    }
}
