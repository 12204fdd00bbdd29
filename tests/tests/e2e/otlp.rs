//! OpenTelemetry traces, by every way in.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use opentelemetry_proto::tonic::{
    collector::{
        logs::v1::{ExportLogsServiceRequest, logs_service_client::LogsServiceClient},
        metrics::v1::{ExportMetricsServiceRequest, metrics_service_client::MetricsServiceClient},
        trace::v1::{ExportTraceServiceRequest, trace_service_client::TraceServiceClient},
    },
    trace::v1::Span,
};
use prost::Message;
use serde_json::{Value, json};
use tonic::codec::CompressionEncoding;

use crate::world::*;

const GOAL: &str = "daf8a09799af0d93a040bccbfd23beb7";

fn batches() -> Vec<Vec<u8>> {
    (0..5).map(|n| fs::read(example(&format!("pydantic-ai/00{n}.binpb"))).unwrap()).collect()
}

pub fn post(world: &World, kind: &str, body: impl Into<Vec<u8>>) -> (u16, Vec<u8>) {
    send(http().post(format!("{}/v1/traces", world.ledger.url)).header("content-type", kind).body(body.into()))
}

fn flatten(node: &Value, delegations: &mut Vec<Value>, calls: &mut Vec<Value>) {
    let own = node["calls"].as_array().unwrap().iter();
    calls.extend(own.map(|call| json!({"agent": node["agent"], "tool": call["tool"], "outcome": call["outcome"]})));
    for child in node["handovers"].as_array().unwrap() {
        delegations.push(json!({"from": node["agent"], "to": child["agent"], "mechanism": "agent_as_tool", "via_tool": child["via"]["tool"]}));
        flatten(child, delegations, calls);
    }
}

#[track_caller]
fn assert_true_tree(world: &World) {
    let truth: Value = serde_json::from_slice(&fs::read(example("pydantic-ai/truth.json")).unwrap()).unwrap();
    let (goal, mut delegations, mut calls) =
        (world.cli(&format!("show {GOAL} --json")).json_lines().remove(0), vec![], vec![]);
    flatten(&goal["tree"], &mut delegations, &mut calls);
    assert_eq!(
        (&goal["events"], &goal["tree"]["agent"], &goal["detached"]),
        (&json!(25), &truth["root_agent"], &json!([]))
    );
    assert_eq!((json!(delegations), json!(calls)), (truth["delegations"].clone(), truth["tool_calls"].clone()));
}

#[test]
fn grpc_gives_the_true_tree() {
    let world = World::new();
    let mut client =
        run(TraceServiceClient::connect(world.ledger.url.clone())).unwrap().send_compressed(CompressionEncoding::Gzip);
    for batch in batches() {
        let response = run(client.export(ExportTraceServiceRequest::decode(&batch[..]).unwrap())).unwrap();
        assert_eq!(response.into_inner().partial_success, None);
    }
    assert_true_tree(&world);
}

#[test]
fn http_gives_the_true_tree_in_any_order_and_every_other_way_in_is_then_a_resend() {
    let world = World::new();
    for batch in batches().into_iter().rev() {
        assert_eq!(post(&world, "application/x-protobuf", batch), (200, vec![]));
    }
    assert_true_tree(&world);

    let lines = fs::read_to_string(example("pydantic-ai/traces.jsonl")).unwrap();
    for line in lines.lines() {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(line.as_bytes()).unwrap();
        let request = http().post(format!("{}/v1/traces", world.ledger.url)).body(gzip.finish().unwrap());
        let (status, body) =
            send(request.header("content-type", "application/json; charset=utf-8").header("content-encoding", "gzip"));
        assert_eq!((status, &serde_json::from_slice::<Value>(&body).unwrap()["partialSuccess"]), (200, &Value::Null));
    }
    world.write("trace.jsonl", lines);
    world.write("trace.binpb", batches().concat());
    world.cli("import trace.jsonl trace.binpb").says(0, "0 events appended, 50 already there, 0 refused");
    assert_true_tree(&world);
}

#[test]
fn a_model_call_that_version_1_stored_without_its_library_is_a_resend() {
    let (world, request) = (World::new(), counterfoil_traces::from_protobuf(&batches().concat()).unwrap());
    let mut events: Vec<_> = counterfoil_traces::events(request).map(|read| read.unwrap().event).collect();
    events.iter_mut().flat_map(|event| &mut event.traced).for_each(|traced| traced.instrumentation.clear());
    world.append(&events);
    Ran::of(world.command("import").arg(example("pydantic-ai/traces.jsonl"))).says(0, "25 already there, 0 refused");
}

#[test]
fn a_trace_under_way_shows_its_calls_under_the_agents_that_made_them() {
    let world = World::new();
    post(&world, "application/x-protobuf", batches().remove(0));
    let detached = &world.ledger_json(&format!("/v1/goals/{GOAL}/tree"))["detached"];
    assert_eq!(
        (&detached[0]["agent"], &detached[1]["calls"][1]["tool"]),
        (&json!("orchestrator"), &json!("fetch_contract"))
    );
}

#[test]
fn a_bad_span_is_a_partial_success_and_an_empty_attribute_is_no_fault() {
    let world = World::new();
    let attributes =
        json!([{"key": "empty", "value": {}}, {"key": "counterfoil.goal", "value": {"stringValue": "named"}}]);
    let spans = json!([{"traceId": GOAL, "spanId": "01"}, {"traceId": GOAL, "spanId": "0102030405060708", "attributes": attributes}]);
    let (status, body) =
        post(&world, "application/json", json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).to_string());
    let partial = &serde_json::from_slice::<Value>(&body).unwrap()["partialSuccess"];
    assert!(
        status == 200 && partial["errorMessage"].as_str().unwrap().starts_with("span 1 of the request: span_id"),
        "{partial}"
    );
    assert_eq!(world.ledger_json("/v1/goals/named")["events"], 1);
}

#[test]
fn what_is_not_a_trace_request_is_refused_with_the_reason() {
    let world = World::new();
    for (kind, body, status, text) in [
        ("text/plain", "{}", 415, "Content-Type"),
        ("application/json", "{\"resourceSpans\": [", 400, "line 1"),
        ("application/x-protobuf", "{}", 400, "not an OTLP trace request"),
    ] {
        let (got, answer) = post(&world, kind, body);
        assert!(got == status && String::from_utf8_lossy(&answer).contains(text), "{kind}: {got}");
    }
}

fn signal(world: &World, name: &str, body: &Value) -> Value {
    let request = http().post(format!("{}/v1/{name}", world.ledger.url)).header("content-type", "application/json");
    let (status, answer) = send(request.body(body.to_string()));
    assert_eq!(status, 200, "{}", String::from_utf8_lossy(&answer));
    serde_json::from_slice::<Value>(&answer).unwrap()["partialSuccess"].take()
}

#[test]
fn a_request_that_stores_nothing_says_so() {
    let world = World::new();
    for body in [json!({}), json!({"resourceSpans": []}), json!({"data": [{"traceID": GOAL, "spans": [{}]}]})] {
        assert_eq!(
            signal(&world, "traces", &body)["errorMessage"],
            "nothing is stored, since the request holds no span"
        );
    }
}

#[test]
fn metrics_are_taken_with_one_warning_and_then_in_silence() {
    let (world, body) = (World::new(), json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [{"name": "m"}]}]}]}));
    let first = signal(&world, "metrics", &body);
    assert!(
        first["rejectedDataPoints"] == 0 && first["errorMessage"].to_string().contains("stores no metrics"),
        "{first}"
    );
    assert_eq!(signal(&world, "metrics", &body), Value::Null);
    let mut client = run(MetricsServiceClient::connect(world.ledger.url.clone())).unwrap();
    assert_eq!(run(client.export(ExportMetricsServiceRequest::default())).unwrap().into_inner().partial_success, None);
}

#[test]
fn log_records_about_agents_are_stored_and_the_answer_counts_the_rest() {
    let text = |key: &str, value: &str| json!({"key": key, "value": {"stringValue": value}});
    let attributes = [
        text("event.name", "tool_result"),
        text("session.id", "s-1"),
        text("tool_name", "Bash"),
        text("success", "true"),
    ];
    let record = |body: &str, attributes: &[Value]| json!({"timeUnixNano": "1798000000000000000", "body": {"stringValue": body}, "attributes": attributes});
    let records = [record("listening", &[]), record("claude_code.tool_result", &attributes), record("bye", &[])];
    let scope = json!({"scope": {"name": "com.anthropic.claude_code.events"}, "logRecords": records});
    let (world, body) = (World::new(), json!({"resourceLogs": [{"scopeLogs": [scope]}]}));
    let partial = signal(&world, "logs", &body);
    assert!(
        partial["rejectedLogRecords"] == 2 && partial["errorMessage"].to_string().contains("not stored: 2"),
        "{partial}"
    );

    let mut client = run(LogsServiceClient::connect(world.ledger.url.clone())).unwrap();
    let again = run(client.export(serde_json::from_value::<ExportLogsServiceRequest>(body).unwrap())).unwrap();
    assert_eq!(again.into_inner().partial_success.unwrap().rejected_log_records, 2);
    let goal = world.ledger_json("/v1/goals/s-1/tree");
    let [events, agent, tool] = [&goal["events"], &goal["tree"]["agent"], &goal["tree"]["calls"][0]["tool"]];
    assert_eq!(json!([events, agent, tool]), json!([1, "claude-code", "Bash"]));
}

#[test]
fn log_records_that_differ_only_in_content_are_each_stored_once_whatever_their_requests() {
    let text = |key: &str, value: &str| json!({"key": key, "value": {"stringValue": value}});
    let payment = |amount: &u32| {
        let input = text("tool_input", &json!({"amount": amount}).to_string());
        let attributes = [text("session.id", "s-1"), text("tool_name", "pay"), text("success", "true"), input];
        json!({"timeUnixNano": "1798000000000000000", "eventName": "claude_code.tool_result", "attributes": attributes})
    };
    let requests = [&[1][..], &[2, 2], &[9000]]
        .map(|amounts| json!({"resourceLogs": [{"scopeLogs": [{"logRecords": Value::from_iter(amounts.iter().map(payment))}]}]}));
    let (live, imported) = (World::new(), World::new());
    imported.write("logs.jsonl", requests.iter().map(|request| format!("{request}\n")).collect::<String>());
    for said in ["4 events appended, 0 already there, 0 refused", "0 events appended, 4 already there, 0 refused"] {
        requests.iter().for_each(|request| assert_eq!(signal(&live, "logs", request), Value::Null));
        assert_eq!(live.ledger_json("/v1/goals/s-1/tree")["events"], 4);
        imported.cli("import logs.jsonl").says(0, said);
    }
    imported.write("scopes.toml", "[claude-code.intent.pay]\namount = { max = 50 }");
    for source in ["logs.jsonl", "--goal s-1"] {
        imported.cli(&format!("gate {source} --scopes scopes.toml")).says(1, "does not keep the bounds on `amount`");
    }
}

#[test]
fn the_gate_counts_log_records_that_differ_only_in_content_which_no_rule_reads() {
    let request = |note: &str| {
        let attributes =
            [("session.id", "s-1"), ("model", "m"), ("input_tokens", "60"), ("output_tokens", "0"), ("note", note)]
                .map(|(key, value)| json!({"key": key, "value": {"stringValue": value}}));
        let record = json!({"timeUnixNano": "1798000000000000000", "eventName": "claude_code.api_request", "attributes": attributes});
        format!("{}\n", json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}))
    };
    let world = World::new();
    world.write("scopes.toml", "[claude-code]\nbudget.tokens = 100");
    for (second, status, said) in [("first", 0, "The gate is open"), ("second", 1, "budget-exceeded")] {
        world.write("logs.jsonl", request("first") + &request(second));
        world.cli("gate logs.jsonl --scopes scopes.toml --allow-unread").says(status, said);
    }
}

#[test]
fn a_request_may_have_64_mib() {
    let (world, mut request) = (World::new(), ExportTraceServiceRequest::decode(&batches()[0][..]).unwrap());
    request.resource_spans.truncate(1);
    request.resource_spans[0].scope_spans.truncate(1);
    let spans = &mut request.resource_spans[0].scope_spans[0].spans;
    let large = Span { name: " ".repeat(9 << 20), ..spans[0].clone() };
    *spans = (1..=7).map(|id| Span { span_id: vec![id; 8], ..large.clone() }).collect();
    assert!(request.encoded_len() > 63 << 20);
    let mut client = run(TraceServiceClient::connect(world.ledger.url.clone())).unwrap();
    assert_eq!(run(client.export(request)).unwrap().into_inner().partial_success, None);
    assert_eq!(world.ledger_json(&format!("/v1/goals/{GOAL}"))["events"], 7);
}

#[test]
fn every_member_of_a_gzip_body_is_read() {
    let (world, mut body) = (World::new(), Vec::new());
    for batch in batches() {
        GzEncoder::new(&mut body, Compression::fast()).write_all(&batch).unwrap();
    }
    let request = http().post(format!("{}/v1/traces", world.ledger.url)).header("content-encoding", "GZIP");
    assert_eq!(send(request.header("content-type", "application/x-protobuf").body(body)), (200, vec![]));
    assert_true_tree(&world);
}
