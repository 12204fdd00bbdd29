//! OTLP in both encodings, the exports of trace stores, and what each framework's spans and log records are read as.

use std::{collections::BTreeSet, convert::Infallible};

use counterfoil_proto::event::Event;
use counterfoil_record::validate;
use counterfoil_traces::{
    Encoding, ExportTraceServiceRequest, ORIGINAL, Signal, events, from_protobuf, mend_json, read_export, read_json,
    span_texts, split_by_signal,
};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use prost::Message;
use serde_json::Value;

use crate::{goals, seeds};

/// Larger seeds are left out, since a change to one is slow to try and seldom matters.
const SEED_BYTES: usize = 6 << 10;

/// Each span or log record that is taken gives an event that a ledger takes, with an original that can be read again.
fn check_converted(event: &Event) {
    if let Some(original) = event.binary_content.get(ORIGINAL) {
        assert_eq!(validate(event), Ok(()));
        assert!(span_texts(original).is_some());
    }
}

fn exported(signal: Signal, request: &[u8]) -> Option<Vec<Event>> {
    let items = read_export(signal, Encoding::Protobuf, request).ok()?;
    Some(items.filter_map(|item| Some(item?.ok()?.event)).collect())
}

/// Splitting loses no byte, and mending changes nothing in a request that is well formed.
pub fn protobuf(input: &[u8]) {
    let parts = Vec::from_iter(split_by_signal(input));
    assert_eq!(parts.iter().map(|(_, request)| *request).collect::<Vec<_>>().concat(), input);
    for (signal, request) in parts.into_iter().filter_map(|(signal, request)| Some((signal?, request))) {
        let read = exported(signal, request);
        if let (Signal::Traces, Ok(exact)) = (signal, from_protobuf(request)) {
            assert_eq!(read, Some(events(exact).filter_map(|read| Some(read.ok()?.event)).collect()));
        }
        read.iter().flatten().for_each(check_converted);
        goals::record_and_judge(read.unwrap_or_default());
    }
}

/// Mending is done in one pass, and keeps the lines by which a mistake is named. An input may have a value on each line.
pub fn json(input: &[u8]) {
    let json = mend_json(input);
    assert_eq!(mend_json(json.as_bytes()), json);
    assert_eq!(json.split('\n').count(), input.split(|byte| *byte == b'\n').count());
    let mut all = Vec::new();
    for line in json.lines() {
        let Ok(_) = read_json::<Infallible>(line, &mut |part, _, read| {
            let (whole, part) = (line.as_bytes().as_ptr_range(), part.as_bytes().as_ptr_range());
            assert!(whole.start <= part.start && part.end <= whole.end);
            all.extend(read.map(|imported| imported.event));
            Ok(())
        });
    }
    all.iter().filter(|event| event.traced.is_some()).for_each(check_converted);
    goals::record_and_judge(all);
}

/// The recorded requests of one signal, as JSON.
fn recorded(signal: Signal) -> Vec<Value> {
    let read = |request: Vec<u8>| match split_by_signal(&request).next()?.0.filter(|found| *found == signal)? {
        Signal::Traces => serde_json::to_value(ExportTraceServiceRequest::decode(&request[..]).ok()?).ok(),
        Signal::Logs => serde_json::to_value(ExportLogsServiceRequest::decode(&request[..]).ok()?).ok(),
    };
    seeds::files(&["tests/traces"], &[".binpb.gz"]).into_iter().filter_map(read).collect()
}

/// A request for each sort of item in `requests`. Items are of one sort if they have the same scope and the same attribute names.
fn one_of_each_sort(requests: Vec<Value>, [resources, scopes, items]: [&str; 3]) -> Vec<Vec<u8>> {
    let list = |value: &Value, name: &str| value[name].as_array().cloned().unwrap_or_default();
    let (mut sorts, mut seeds) = (BTreeSet::new(), Vec::new());
    for resource in requests.iter().flat_map(|request| list(request, resources)) {
        for scope in list(&resource, scopes) {
            for item in list(&scope, items) {
                let name = |it: &Value| it["key"].to_string().replace(|it: char| it.is_ascii_digit(), "");
                let names = BTreeSet::from_iter(list(&item, "attributes").iter().map(name));
                let scope = serde_json::json!({"scope": scope["scope"], items: [item]});
                let seed = serde_json::json!({resources: [{scopes: [scope]}]}).to_string();
                if seed.len() <= SEED_BYTES && sorts.insert((scope["scope"]["name"].to_string(), names)) {
                    seeds.push(seed.into());
                }
            }
        }
    }
    seeds
}

pub fn span_seeds() -> Vec<Vec<u8>> {
    one_of_each_sort(recorded(Signal::Traces), ["resourceSpans", "scopeSpans", "spans"])
}

pub fn log_seeds() -> Vec<Vec<u8>> {
    one_of_each_sort(recorded(Signal::Logs), ["resourceLogs", "scopeLogs", "logRecords"])
}

pub fn protobuf_seeds() -> Vec<Vec<u8>> {
    let all = seeds::files(&["tests/traces", "tests/cases/traces"], &[".binpb.gz", ".binpb"]);
    all.into_iter().filter(|seed| seed.len() <= 2 * SEED_BYTES).collect()
}

pub fn otlp_seeds() -> Vec<Vec<u8>> {
    let all = seeds::files(&["tests/cases/traces"], &["trace.jsonl", "trace.json", "mcp.jsonl", "strands.jsonl"]);
    all.into_iter().filter(|seed| seed.len() <= 2 * SEED_BYTES).collect()
}

pub fn export_seeds() -> Vec<Vec<u8>> {
    let cases = seeds::files(
        &["tests/cases/traces"],
        &["jaeger.json", "langfuse.json", "tempo.json", "otlp.json", "export.json"],
    );
    let on_one_line = cases.into_iter().map(|json| json.into_iter().filter(|byte| *byte != b'\n').collect());
    let lines =
        seeds::lines(&["tests/fuzz/seeds/exports.jsonl", "tests/traces/governance-toolkit/governed"], &[".jsonl"]);
    on_one_line.chain(lines).collect()
}
