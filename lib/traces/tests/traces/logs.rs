//! Log records as events, and beside the spans of the same work.

use std::sync::Arc;

use counterfoil_infer::{Placement, Top, place};
use counterfoil_proto::event::{Decision, Event, Likeness, Outcome, event::Kind};
use counterfoil_record::{Fact, unsealed};
use counterfoil_traces::{Encoding, Item, ORIGINAL, Part, Signal, read_export, span_texts};
use serde_json::{Value, json};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SECOND: u64 = 1_000_000_000;
const NOW: u64 = 1_800_000_000 * SECOND;
const DETAILS: &str = "gen_ai.client.inference.operation.details";

fn value(plain: &Value) -> Value {
    match plain {
        Value::Bool(truth) => json!({"boolValue": truth}),
        Value::Number(number) => json!({"intValue": number}),
        Value::Object(_) => json!({"kvlistValue": {"values": pairs(plain)}}),
        text => json!({"stringValue": text}),
    }
}

fn pairs(object: &Value) -> Value {
    object.as_object().expect("an object").iter().map(|(key, it)| json!({"key": key, "value": value(it)})).collect()
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

/// A record of the conversation `talk`.
fn record(name: &str, attributes: Value) -> Value {
    json!({"eventName": name, "timeUnixNano": NOW, "attributes": pairs(&with(attributes, "session.id", json!("talk")))})
}

fn in_span(record: Value, span: u8) -> Value {
    with(with(record, "traceId", json!(TRACE)), "spanId", json!(format!("{span:016x}")))
}

fn items(resource: &Value, records: &[Value]) -> Vec<Item> {
    let scopes = json!([{"scope": {"name": "logger"}, "logRecords": records}]);
    let request = json!({"resourceLogs": [{"resource": {"attributes": pairs(resource)}, "scopeLogs": scopes}]});
    read_export(Signal::Logs, Encoding::Json, request.to_string().as_bytes()).expect("a request").collect()
}

fn stored(items: Vec<Item>) -> Vec<Event> {
    let events: Vec<Event> = items.into_iter().map(|item| item.expect("stored").expect("accepted").event).collect();
    events.iter().for_each(|event| counterfoil_record::validate(event).expect("well formed"));
    events
}

fn events(records: &[Value]) -> Vec<Event> {
    stored(items(&json!({"service.name": "desk"}), records))
}

/// Each span is its id, its parent's, its name and its attributes.
fn spans(scope: &str, spans: &[(u8, u8, &str, Value)]) -> Vec<Event> {
    let span = |(id, parent, name, attributes): &(u8, u8, &str, Value)| {
        json!({"traceId": TRACE, "spanId": format!("{id:016x}"), "parentSpanId": format!("{parent:016x}"), "name": name,
            "startTimeUnixNano": NOW - SECOND, "endTimeUnixNano": NOW - 1, "attributes": pairs(attributes)})
    };
    let scopes = json!([{"scope": {"name": scope}, "spans": spans.iter().map(span).collect::<Vec<_>>()}]);
    let request = json!({"resourceSpans": [{"scopeSpans": scopes}]}).to_string();
    stored(read_export(Signal::Traces, Encoding::Json, request.as_bytes()).expect("a request").collect())
}

fn placed(parts: &[Vec<Event>]) -> Placement {
    let facts = parts.concat().into_iter().zip(0..).map(|(event, at)| Arc::new(Fact::new(at, unsealed(event).0)));
    place(&facts.collect::<Vec<_>>(), None)
}

fn tokens(placement: &Placement) -> u64 {
    let costs = placement.facts.iter().filter_map(|fact| fact.step()?.cost.as_ref());
    costs.map(|cost| cost.input_tokens + cost.output_tokens).sum()
}

fn call(event: &Event) -> (&str, &str, Decision, Outcome) {
    let Some(Kind::ToolCall(call)) = &event.kind else { panic!("{event:?} is no call") };
    (&call.tool, &call.call_id, call.decision(), call.outcome())
}

fn usage(input: u64, output: u64) -> Value {
    json!({"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": output})
}

#[test]
fn ordinary_records_are_not_stored_even_inside_a_span() {
    let line = with(record("", json!({"code.function.name": "run_tool"})), "body", value(&json!("calling a tool")));
    let others = [
        in_span(line, 1),
        record("user.login", json!({"user_agent.original": "curl", "agent.name": "filebeat"})),
        record("gemini_cli.file_operation", json!({"tool_name": "read_file"})),
        record("codex.sse_event", json!({"event.kind": "response.completed"})),
    ];
    assert!(items(&json!({}), &others).iter().map(Option::is_none).eq([true; 4]));
}

#[test]
fn a_record_that_looks_like_a_call_is_unread_with_a_warning() {
    let records = [
        record("acme.toolCall", json!({})),
        record("claude_code.server_tool_use", json!({})),
        record("gen_ai.tool.started", json!({"gen_ai.tool.name": "pay"})),
        record("", json!({"type": "agent", "tool_name": "pay"})),
        with(record("", json!({})), "body", value(&json!({"tool": "pay"}))),
        record("claude_code.tool_result", json!({"tool_name": "mcp_tool", "success": "true"})),
    ];
    for item in items(&json!({}), &records) {
        let read = item.expect("stored").expect("accepted");
        assert!(read.warning.expect("a warning").starts_with("a log record is unread"));
        assert_eq!(read.event.traced.and_then(|it| it.unread).map(|it| it.likeness()), Some(Likeness::Call));
    }
}

#[test]
fn the_goal_is_a_label_else_the_trace_else_the_conversation() {
    let message = |attributes| record("gen_ai.user.message", attributes);
    let read = events(&[
        in_span(message(json!({"counterfoil.goal": "own"})), 1),
        in_span(message(json!({})), 1),
        message(json!({"gen_ai.conversation.id": "chat-7"})),
        message(json!({})),
        message(json!({"gen_ai.conversation.id": "pat@example.com"})),
    ]);
    assert!(read[..4].iter().map(|event| &event.goal).eq(["own", TRACE, "chat-7", "talk"]));
    assert_eq!(read[1].span, format!("{TRACE}-0000000000000001"));
    assert!(read[4].goal.starts_with("conversation-") && !read[4].goal.contains("pat"));
    assert_eq!(stored(items(&json!({"counterfoil.goal": "shared"}), &[message(json!({}))]))[0].goal, "shared");
}

#[test]
fn a_record_with_no_goal_or_no_time_is_refused_alone() {
    let good = record("gen_ai.choice", json!({}));
    let records = [with(good.clone(), "attributes", json!([])), with(good.clone(), "timeUnixNano", json!(0)), good];
    let fields = items(&json!({}), &records).into_iter().flatten().map(|it| it.err().map(|refusal| refusal.field));
    assert!(fields.eq([Some("trace_id".into()), Some("time_unix_nano".into()), None]));
}

#[test]
fn ids_tell_records_of_one_moment_apart_and_do_not_depend_on_content_or_batches() {
    let result = |sequence: u8, input: &str| {
        record("claude_code.tool_result", json!({"event.sequence": sequence, "tool_name": "Bash", "tool_input": input}))
    };
    let said = |words: &str| with(record("gen_ai.user.message", json!({})), "body", value(&json!({"content": words})));
    let ids = |records: &[Value]| events(records).into_iter().map(|event| event.id).collect::<Vec<_>>();
    let all = ids(&[result(1, "a"), result(2, "a"), said("yes"), said("no")]);
    assert_eq!(std::collections::HashSet::<&String>::from_iter(&all).len(), 4);
    assert_eq!([ids(&[result(1, "other")]), ids(&[result(2, ""), said("maybe"), said("")])].concat(), all);
}

#[test]
fn the_original_is_whole_and_nothing_personal_is_in_the_record() {
    let attributes = json!({"event.name": "user_prompt", "prompt": "Pay Pat", "user.email": "pat@example.com",
        "user.account_uuid": "account-1"});
    let prompt = with(record("", attributes), "body", value(&json!("claude_code.user_prompt")));
    let event = events(&[with(prompt, "severityText", json!("INFO"))]).remove(0);
    let texts = span_texts(&event.binary_content[ORIGINAL]).expect("a span");
    let part = |value: &str| texts.iter().rfind(|text| text.value == value).map(|text| text.part);
    assert_eq!(["Pay Pat", "pat@example.com"].map(part), [Some(Part::Conversation); 2]);
    assert_eq!(["claude_code.user_prompt", "INFO", "logger", "desk"].map(part), [Some(Part::Other); 4]);
    let record = json!(unsealed(event).0).to_string();
    assert!(["Pay Pat", "example.com", "account-1"].iter().all(|personal| !record.contains(personal)), "{record}");
}

#[test]
fn messages_about_tools_are_no_calls() {
    let asked = json!({"message": {"tool_calls": {"id": "c1", "function": {"name": "pay"}}}});
    let read = events(&[
        with(record("gen_ai.choice", json!({})), "body", value(&asked)),
        record("", json!({"event.name": "gen_ai.tool.message", "gen_ai.tool.name": "pay", "id": "c1"})),
        record("gen_ai.evaluation.result", json!({"gen_ai.evaluation.name": "tool_call_accuracy"})),
    ]);
    let placement = placed(&[read]);
    assert!(placement.facts.iter().all(|fact| fact.step().is_some() && fact.unread().is_none()));
    assert_eq!(placement.holders[&Top::Root], "desk");
}

#[test]
fn the_tokens_of_a_record_and_its_span_count_once() {
    let chat = spans("library", &[(1, 0, "request", json!({})), (2, 1, "chat", usage(100, 5))]);
    let total = |span, usage| tokens(&placed(&[chat.clone(), events(&[in_span(record(DETAILS, usage), span)])]));
    assert_eq!([total(2, usage(100, 5)), total(1, usage(100, 5)), total(1, usage(100, 9))], [105, 105, 109]);
    assert_eq!(total(1, usage(40, 5)), 150);
    let later = with(in_span(record(DETAILS, usage(100, 5)), 1), "timeUnixNano", json!(NOW + 60 * SECOND));
    assert_eq!(tokens(&placed(&[chat, events(&[later])])), 210);
    assert_eq!(tokens(&placed(&[events(&[record(DETAILS, usage(100, 5))])])), 105);
}

#[test]
fn records_with_no_call_id_take_those_of_the_spans_beside_them() {
    let tool = |id: &str, failure: &str| {
        json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "read", "gen_ai.tool.call.id": id,
            "error.type": failure})
    };
    let traced = spans("copilot-chat", &[(1, 0, "", json!({})), (2, 1, "", tool("a", "")), (3, 1, "", tool("b", "x"))]);
    let logged = [false, true, true].map(|success| {
        in_span(record("copilot_chat.tool.call", json!({"gen_ai.tool.name": "read", "success": success})), 1)
    });
    let placement = placed(&[events(&logged), traced]);
    assert!(placement.facts[..3].iter().filter_map(|fact| fact.call()).map(|call| &call.call_id).eq(["b", "a", ""]));
}

#[test]
fn claude_code_counts_an_accepted_call_with_no_id_by_its_result() {
    let decision = |said: &str| record("claude_code.tool_decision", json!({"tool_name": "Bash", "decision": said}));
    let read = events(&[decision("accept"), decision("reject")]);
    assert!(matches!(read[0].kind, Some(Kind::Step(_))));
    assert_eq!(call(&read[1]), ("Bash", "", Decision::Denied, Outcome::Unspecified));
}

#[test]
fn a_record_that_comes_before_its_span_waits_with_its_call_or_its_agent() {
    let about = json!({"tool_name": "Bash", "tool_use_id": "c1", "decision": "accept"});
    let logged = events(&[in_span(record("claude_code.tool_decision", about.clone()), 9)]);
    let parent = |span| placed(&[logged.clone(), spans("com.anthropic.claude_code.tracing", &[span])]).parents[0];
    assert_eq!(parent((3, 2, "claude_code.tool.execution", about)), Err(Top::Missing(1)));
    assert_eq!(parent((1, 0, "claude_code.interaction", json!({}))), Ok(1));
    assert_eq!(placed(&[logged]).holders[&Top::Root], "claude-code");
}

#[test]
fn a_subagent_that_claude_code_does_not_name_leaves_its_calls_in_doubt() {
    let placement = placed(&[events(&[
        record("claude_code.tool_result", json!({"tool_name": "Bash", "agent_id": "a1"})),
        record("claude_code.subagent_completed", json!({"agent_type": "custom", "agent_id": "a1"})),
    ])]);
    assert!(placement.unowned.contains(&0));
}

#[test]
fn a_second_try_that_codex_is_refused_does_not_hide_the_first() {
    let about = |name: &str, attributes: Value| {
        record(name, with(with(attributes, "tool_name", json!("shell")), "call_id", json!("c1")))
    };
    let rejected = json!({"success": "false", "output": "exec command rejected by user"});
    let read = events(&[
        about("codex.tool_decision", json!({"decision": "approved"})),
        about("codex.tool_decision", json!({"decision": "denied"})),
        about("codex.tool_result", rejected.clone()),
        about("codex.tool_result", with(rejected, "mcp_server", json!("bank"))),
    ]);
    let denied = ("shell", "c1/denied", Decision::Denied, Outcome::Unspecified);
    let ran = [(Decision::Allowed, Outcome::Unspecified), (Decision::Unspecified, Outcome::Failed)];
    let [allowed, failed] = ran.map(|(decision, outcome)| ("shell", "c1", decision, outcome));
    assert!(read.iter().map(call).eq([allowed, denied, denied, failed]));
}

#[test]
fn a_span_of_codex_with_no_success_is_unread_until_a_record_says_whether_the_call_ran() {
    let result =
        json!({"event.name": "codex.tool_result", "tool_name": "shell", "success": "false", "conversation.id": "talk"});
    let span = json!({"traceId": TRACE, "spanId": "0000000000000001", "startTimeUnixNano": NOW, "endTimeUnixNano": NOW,
        "attributes": pairs(&json!({"target": "codex_core::tools"})), "events": [{"attributes": pairs(&result)}]});
    let request = json!({"resourceSpans": [{"scopeSpans": [{"scope": {"name": "codex_exec"}, "spans": [span]}]}]});
    let read = read_export(Signal::Traces, Encoding::Json, request.to_string().as_bytes()).expect("a request");
    let (traced, logged) = (stored(read.collect()), events(&[in_span(record("", result), 1)]));
    assert_eq!(traced[0].goal, logged[0].goal);
    assert!(placed(std::slice::from_ref(&traced)).facts[0].unread().is_some());
    assert!(placed(&[traced, logged]).facts[0].unread().is_none());
}

#[test]
fn a_run_of_gemini_cli_is_unread_until_a_record_names_its_agent() {
    let attributes = json!({"gen_ai.operation.name": "agent_call", "gen_ai.conversation.id": "talk"});
    let tool = with(attributes.clone(), "gen_ai.operation.name", json!("tool_call"));
    let traced = spans("gemini-cli", &[(1, 0, "agent_call", attributes), (2, 1, "tool_call", tool)]);
    assert!(placed(std::slice::from_ref(&traced)).unowned.contains(&1));
    let start =
        events(&[in_span(record("gemini_cli.agent.start", json!({"agent_id": "a1", "agent_name": "clerk"})), 1)]);
    assert_eq!([&traced[0].goal, &start[0].goal], ["talk"; 2]);
    let placement = placed(&[traced, start]);
    assert!(placement.unowned.is_empty() && placement.parents[1] == Ok(2));
}

#[test]
fn a_subagent_of_qwen_code_with_no_span_is_found_by_its_name() {
    let tool = |prompt: &str| record("qwen-code.tool_call", json!({"function_name": "read", "prompt_id": prompt}));
    let start = record("qwen-code.subagent_execution", json!({"subagent_name": "note-clerk", "status": "started"}));
    let start = with(start, "timeUnixNano", json!(NOW - SECOND));
    let placement = placed(&[events(&[start, tool("talk#note-clerk-x1y2z3#0"), tool("talk########1")])]);
    assert_eq!(placement.parents, [Err(Top::Root), Ok(0), Err(Top::Root)]);
    assert_eq!(placement.holders[&Top::Root], "qwen-code");
}

#[test]
fn the_scope_of_a_conversations_agent_becomes_the_goals() {
    let resource = json!({"counterfoil.scope.codex": r#"{"deny": ["shell"]}"#, "counterfoil.person": "user-17"});
    let prompt = [record("codex.user_prompt", json!({}))];
    let opening = json!(stored(items(&resource, &prompt))[0].traced)["opening"].take();
    assert!(opening["person"] == "user-17" && opening["scope"].to_string().contains("shell"), "{opening}");
    let both = items(&with(resource, "counterfoil.scope", json!(r#"{"deny": ["pay"]}"#)), &prompt).remove(0);
    assert!(both.expect("stored").expect("accepted").warning.is_some_and(|it| it.contains("scope.codex is left out")));
}
