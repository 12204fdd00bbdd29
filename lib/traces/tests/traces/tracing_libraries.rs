//! Quirks of OpenLLMetry, Langfuse, MLflow and OpenLIT that their captured runs do not show.

use std::sync::Arc;

use counterfoil_infer::{Placement, place};
use counterfoil_proto::event::Event;
use counterfoil_record::{Fact, unsealed};
use counterfoil_traces::{events, from_json};
use serde_json::{Value, json};

const LANGCHAIN: &str = "opentelemetry.instrumentation.langchain";
const AGENTS_SDK: &str = "opentelemetry.instrumentation.openai_agents";
const KIND: &str = "traceloop.span.kind";
const OPERATION: &str = "gen_ai.operation.name";

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

fn span(name: &str, pairs: &[(&str, &str)]) -> Value {
    json!({
        "traceId": "0af7651916cd43dd8448eb211c80319c", "spanId": "00000000000000a1", "name": name,
        "startTimeUnixNano": "5", "endTimeUnixNano": "6", "attributes": attributes(pairs),
    })
}

fn throwing(mut span: Value, class: &str) -> Value {
    span["status"] = json!({"code": 2, "message": "all that was said"});
    span["events"] = json!([{"name": "exception", "attributes": attributes(&[("exception.type", class)])}]);
    span
}

fn convert(scope: &str, spans: &[Value]) -> Vec<Event> {
    let request = json!({"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]});
    let read = events(from_json(request.to_string().as_bytes()).expect("a request"));
    let events: Vec<Event> = read.map(|read| read.expect("an event").event).collect();
    events.iter().for_each(|event| counterfoil_record::validate(event).expect("well formed"));
    events
}

fn event(scope: &str, span: Value) -> Value {
    let mut event = convert(scope, &[span]).remove(0);
    event.binary_content.clear();
    json!(event)
}

fn read(scope: &str, name: &str, pairs: &[(&str, &str)]) -> Value {
    event(scope, span(name, pairs))
}

fn arguments(event: &Value) -> Value {
    serde_json::from_str(event["content"]["arguments"].as_str().expect("arguments")).expect("JSON")
}

fn likeness(event: &Value) -> Option<&str> {
    event["traced"]["unread"]["likeness"].as_str()
}

fn tokens(event: &Value) -> [u64; 2] {
    let count = |key: &str| event["step"]["cost"][key].as_str().map_or(0, |count| count.parse().expect("a number"));
    ["input_tokens", "output_tokens"].map(count)
}

#[test]
fn keyword_arguments_go_to_the_top_and_none_is_lost() {
    let given = |input: Value| {
        let pairs = [(KIND, "tool"), ("traceloop.entity.input", &input.to_string())];
        arguments(&read("traceloop.tracer", "pay.tool", &pairs))
    };
    assert_eq!(given(json!({"args": [], "kwargs": {"amount": 9}})), json!({"amount": 9}));
    assert_eq!(given(json!({"args": ["a"], "kwargs": {"amount": 9}})), json!({"args": ["a"], "amount": 9}));
    for whole in [
        json!({"args": [9], "kwargs": {}}),
        json!({"args": [9], "kwargs": {"args": 1}}),
        json!({"args": [], "kwargs": {"amount": 9}, "to": "b"}),
        json!({"args": [], "kwargs": 3}),
    ] {
        assert_eq!(given(whole.clone()), whole);
    }
}

#[test]
fn openllmetry_names_a_tool_without_its_suffix_and_ignores_an_inherited_agent() {
    let call = read("@traceloop/node-server-sdk", "orders.pay.tool", &[(KIND, "tool"), ("gen_ai.agent.name", "ended")]);
    assert_eq!((&call["tool_call"]["tool"], &call["agent"]), (&json!("orders.pay"), &Value::Null));
}

#[test]
fn openllmetry_reads_a_model_call_by_its_older_attributes() {
    let pairs = [("llm.request.type", "chat"), ("gen_ai.usage.prompt_tokens", "7")];
    let call = read("opentelemetry.instrumentation.openai.v1", "openai.chat", &pairs);
    assert_eq!((&call["step"]["operation"], tokens(&call)), (&json!("chat"), [7, 0]));
}

#[test]
fn openllmetry_unwraps_a_call_of_langchain() {
    let input = json!({"input_str": "{'amount': 9}", "metadata": {}, "inputs": {"amount": 9}}).to_string();
    let output = json!({"output": {"lc": 1, "kwargs": {"type": "tool", "status": "error"}}, "kwargs": {}}).to_string();
    let pairs = [(KIND, "tool"), ("traceloop.entity.input", &input), ("traceloop.entity.output", &output)];
    let call = read(LANGCHAIN, "pay.tool", &pairs);
    assert_eq!((arguments(&call), &call["tool_call"]["outcome"]), (json!({"amount": 9}), &json!("failed")));
}

#[test]
fn a_graph_that_passes_control_or_pauses_has_not_failed() {
    let thrown = |kind, class| event(LANGCHAIN, throwing(span(&format!("desk.{kind}"), &[(KIND, kind)]), class));
    let passed = thrown("task", "langgraph.errors.ParentCommand");
    assert_eq!((&passed["step"]["outcome"], &passed["content"]), (&json!("ok"), &Value::Null));
    assert_eq!(thrown("tool", "GraphInterrupt")["tool_call"], json!({"tool": "desk"}));
    assert_eq!(thrown("task", "ValueError")["step"]["outcome"], "failed");
}

#[test]
fn a_graph_that_starts_anew_inside_another_does_not_inherit_its_depth() {
    let level = |kind| {
        let pairs = [(KIND, kind), ("traceloop.association.properties.langgraph_checkpoint_ns", "a:1|b:2")];
        read(LANGCHAIN, &format!("clerk.{kind}"), &pairs)["traced"]["graph"].take()
    };
    assert_eq!([level("workflow"), level("task")], [json!({"name": "clerk"}), json!({"name": "clerk", "level": 2})]);
}

#[test]
fn openllmetry_reads_a_call_over_mcp() {
    let input = r#"{"tool_name": "pay", "arguments": {"amount": 9}}"#;
    let pairs = [(KIND, "tool"), ("traceloop.entity.name", "pay"), ("traceloop.entity.input", input)];
    let call = read("opentelemetry.instrumentation.mcp.instrumentation", "pay.tool", &pairs);
    assert_eq!((&call["tool_call"]["mcp"], arguments(&call)), (&json!(true), json!({"amount": 9})));
}

#[test]
fn a_crews_task_is_unread_if_it_has_tools_and_its_text_stays_out_of_the_record() {
    let scope = "opentelemetry.instrumentation.crewai.instrumentation";
    let task = |tools| {
        read(scope, "Pay Ann.task", &[(KIND, "task"), (OPERATION, "invoke_agent"), ("crewai.task.tools", tools)])
    };
    let (idle, busy) = (task("[]"), task(r#"[{"name": "pay"}]"#));
    assert_eq!((likeness(&idle), likeness(&busy)), (None, Some("call")));
    assert!(idle["step"].is_object() && !idle.to_string().contains("Ann"), "{idle}");
    assert_eq!(read(scope, "crewai.workflow", &[(OPERATION, "invoke_agent")])["traced"]["workflow"], "crew");
}

#[test]
fn openllmetry_gives_the_calls_of_llama_index_and_not_its_agents() {
    let scope = "opentelemetry.instrumentation.llamaindex";
    let output = ("traceloop.entity.output", r#"{"tool_id": "c1", "tool_output": {"is_error": true}}"#);
    let call = read(scope, "call_tool.task", &[(KIND, "task"), ("tool.name", "pay"), output]);
    assert_eq!(call["tool_call"], json!({"tool": "pay", "call_id": "c1", "outcome": "failed"}));
    assert_eq!(likeness(&read(scope, "FunctionAgent.workflow", &[(KIND, "workflow")])), Some("agent"));
    assert_eq!(likeness(&read(scope, "RetrieverQueryEngine.workflow", &[(KIND, "workflow")])), None);
}

/// Places spans of the OpenAI Agents SDK, each with its name, the index of its parent, its start and its end.
fn flat(spans: &[(&str, usize, u64, u64)]) -> Placement {
    let id = |at: usize| format!("{:016x}", at + 1);
    let timed = spans.iter().enumerate().map(|(at, &(name, parent, start, end))| {
        let mut span = span(name, &[(KIND, name.rsplit_once('.').map_or("workflow", |(_, kind)| kind))]);
        span["spanId"] = json!(id(at));
        span["parentSpanId"] = json!(if at == 0 { String::new() } else { id(parent) });
        (span["startTimeUnixNano"], span["endTimeUnixNano"]) = (json!(start.to_string()), json!(end.to_string()));
        span
    });
    let events = convert(AGENTS_SDK, &timed.collect::<Vec<_>>()).into_iter().zip(0..);
    place(&events.map(|(event, at)| Arc::new(Fact::new(at, unsealed(event).0))).collect::<Vec<_>>(), None)
}

#[test]
fn an_agent_lies_under_the_call_that_lasted_as_long() {
    let placed = flat(&[
        ("Agent Workflow", 0, 1, 99),
        ("desk.agent", 0, 2, 98),
        ("first.tool", 1, 10, 50),
        ("clerk.agent", 0, 11, 49),
        ("second.tool", 3, 20, 40),
        ("payer.agent", 0, 21, 39),
        ("outlasts.agent", 0, 22, 60),
    ]);
    assert_eq!([3, 5, 6].map(|run| placed.parents[run]), [Ok(2), Ok(4), Ok(0)]);
}

#[test]
fn a_run_that_fits_calls_of_two_agents_is_given_to_neither() {
    let spans = [
        ("Agent Workflow", 0, 1, 99),
        ("desk.agent", 0, 2, 98),
        ("first.tool", 1, 10, 50),
        ("second.tool", 1, 10, 50),
        ("clerk.agent", 0, 11, 49),
        ("third.tool", 4, 20, 40),
        ("payer.agent", 0, 21, 39),
    ];
    let certain = flat(&spans[..5]);
    assert!(certain.parents[4] == Ok(1) && certain.facts[0].unread().is_none());
    let unsure = flat(&spans);
    assert!(unsure.parents[6] == Ok(0) && unsure.facts[0].unread().is_some());
}

fn observation(name: &str, kind: &str, more: &[(&str, &str)]) -> Value {
    read("langfuse-export", name, &[&[("langfuse.observation.type", kind)], more].concat())
}

#[test]
fn langfuse_counts_each_token_once() {
    for (usage, expected) in [
        (json!({"input": 10, "input_cache_read": 90, "output": 3, "output_reasoning": 4, "total": 107}), [100, 7]),
        (json!({"input": 100, "input_cached_tokens": 90, "output": 7, "total": 107}), [100, 7]),
        (json!({"input": 100, "input_priority": 100, "output": 7}), [100, 7]),
        (json!({"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 7}), [100, 7]),
        (json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 90}, "output_tokens": 7}), [100, 7]),
        (json!({"prompt_tokens": 100, "cache_read_input_tokens": 90, "completion_tokens": 7}), [100, 7]),
        (json!({"input": -1, "output": "many"}), [0, 0]),
    ] {
        let call = observation("call", "generation", &[("langfuse.observation.usage_details", &usage.to_string())]);
        assert_eq!(tokens(&call), expected, "{usage}");
    }
}

#[test]
fn langfuse_tells_a_failure_by_its_level() {
    let said = [("langfuse.observation.level", "ERROR"), ("langfuse.observation.status_message", "declined")];
    let call = observation("pay", "TOOL", &said);
    assert_eq!((&call["tool_call"]["outcome"], &call["content"]["error"]), (&json!("failed"), &json!("declined")));
}

#[test]
fn langfuse_does_not_make_an_agent_of_a_node_or_a_parser() {
    for said in [
        ("langfuse.observation.metadata.langgraph_checkpoint_ns", "agent:1"),
        ("langfuse.observation.metadata", r#"{"langgraph_checkpoint_ns": "agent:1"}"#),
    ] {
        assert_eq!(observation("agent", "agent", &[said])["traced"]["graph"], json!({"name": "agent", "level": 1}));
    }
    assert_eq!(observation("ToolsAgentOutputParser", "agent", &[])["step"]["operation"], "chain");
}

#[test]
fn a_span_of_the_default_type_may_still_be_unread() {
    assert_eq!(likeness(&observation("tool: pay", "span", &[])), Some("call"));
    assert_eq!(
        likeness(&observation("pay", "span", &[("langfuse.observation.metadata.langgraph_node", "tools")])),
        Some("call")
    );
    assert_eq!(likeness(&observation("load settings", "span", &[])), None);
    assert_eq!(likeness(&mlflow("call_tool", "UNKNOWN", &[])), Some("call"));
}

fn mlflow(name: &str, kind: &str, more: &[(&str, &str)]) -> Value {
    read("mlflow.tracing.provider", name, &[&[("mlflow.spanType", &*json!(kind).to_string())], more].concat())
}

#[test]
fn mlflow_never_names_a_tool_or_an_agent_after_its_class() {
    let tool = |name, more: &[(&str, &str)]| mlflow(name, "TOOL", more)["tool_call"]["tool"].take();
    assert_eq!(tool("FunctionTool.acall", &[("name", "\"pay\"")]), "pay");
    assert_eq!(tool("MCPToolset.direct_call_tool", &[("mlflow.spanInputs", r#"{"name": "pay", "args": {}}"#)]), "pay");
    assert_eq!(tool("orders.run", &[]), "orders.run");
    assert_eq!(tool("pay it", &[("gen_ai.tool.name", "\"pay\"")]), "pay");
    assert_eq!(likeness(&mlflow("SimpleTool.__call__", "TOOL", &[])), Some("call"));

    let agent = |name, more: &[(&str, &str)]| mlflow(name, "AGENT", more)["handover"]["to"]["name"].take();
    assert_eq!(agent("clerk.on_messages", &[]), "clerk");
    assert_eq!(agent("CodeAgent.run", &[("name", "\"clerk\"")]), "clerk");
    assert_eq!(likeness(&mlflow("Agent.run", "AGENT", &[])), Some("agent"));
}

#[test]
fn mlflow_adds_cached_tokens_that_its_input_lacks() {
    let usage = r#"{"input_tokens": 10, "output_tokens": 7, "cache_read_input_tokens": 90}"#;
    assert_eq!(tokens(&mlflow("Messages.create", "CHAT_MODEL", &[("mlflow.chat.tokenUsage", usage)])), [100, 7]);
}

#[test]
fn a_graph_that_mlflow_has_translated_is_unread() {
    let graph = read(
        "mlflow.tracing.provider",
        "CHAIN",
        &[(OPERATION, "CHAIN"), ("metadata", r#"{"ls_integration": "langgraph"}"#)],
    );
    assert_eq!((likeness(&graph), &graph["traced"]["graph"]), (Some("agent"), &Value::Null));
}

#[test]
fn under_openlit_a_graph_is_unread_and_a_node_is_no_agent() {
    let (scope, copied) = ("openlit.instrumentation.langgraph", ("gen_ai.usage.input_tokens", "7"));
    let graph =
        read(scope, "invoke_workflow desk", &[(OPERATION, "invoke_workflow"), ("gen_ai.workflow.name", "desk")]);
    assert_eq!(likeness(&graph), Some("agent"));
    let node = read(scope, "invoke_agent model", &[(OPERATION, "invoke_agent"), copied]);
    assert_eq!(node["step"], json!({"operation": "chain", "outcome": "ok"}));
}

#[test]
fn openlit_gives_arguments_in_pythons_notation() {
    let call = |python| {
        let pairs = [(OPERATION, "execute_tool"), ("gen_ai.tool.call.arguments", python)];
        read("openlit.instrumentation.langchain", "execute_tool pay", &pairs)
    };
    let python = r#"{'to': "Ann's", 'note': 'True \'"\\\n\xa0é', 'sums': [1.5, -2], 'now': True, 'ref': None}"#;
    let json = json!({"to": "Ann's", "note": "True '\"\\\n\u{a0}é", "sums": [1.5, -2], "now": true, "ref": null});
    assert_eq!(arguments(&call(python)), json);
    for other in ["{'when': datetime.date(2026, 1, 2)}", "{'cut': 'of", r"{'bad': '\x", "plain text"] {
        assert_eq!(call(other)["content"]["arguments"], other);
    }
}

#[test]
fn openlit_may_leave_out_the_name_of_a_tool_over_mcp() {
    let (scope, calls) = ("openlit.instrumentation.mcp", ("mcp.operation.name", "tools_call"));
    assert_eq!(read(scope, "mcp tools/call", &[calls, ("mcp.tool.name", "pay")])["tool_call"]["tool"], "pay");
    assert_eq!(likeness(&read(scope, "mcp tools/call", &[calls])), Some("call"));
}
