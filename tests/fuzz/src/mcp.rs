//! MCP's messages, as the proxy reads them.

use serde_json::Value;

use crate::seeds;

// The proxy is part of a program and not of a library, so its parser is compiled here a second time.
#[allow(dead_code, reason = "the proxy uses more of it")]
#[path = "../../../tools/src/bin/counterfoil/proxy/mcp/message.rs"]
mod proxy;

pub fn seeds() -> Vec<Vec<u8>> {
    seeds::lines(&["tests/cases/mcp", "tests/fuzz/seeds/mcp.jsonl"], &[".jsonl"])
}

/// The proxy sees the very call that a server with an ordinary parser would run. Its refusal is one line with the call's id.
pub fn message(input: &[u8]) {
    let Ok(message) = proxy::Message::read(input) else { return };
    drop(message.result.map(|result| (proxy::Report::read(result), proxy::is_error(result))));
    let Ok(served) = serde_json::from_slice::<Value>(input) else { return };
    assert_eq!(message.method.as_deref(), served["method"].as_str());
    assert_eq!(message.id.as_ref().unwrap_or(&Value::Null), &served["id"]);

    let Ok(Some(call)) = message.call() else { return };
    let name = if served["method"] == "resources/read" { "uri" } else { "name" };
    assert_eq!(served["params"][name], call.name);
    let arguments = call.arguments.and_then(|json| serde_json::from_str::<Value>(json.get()).ok());
    assert_eq!(served["params"]["arguments"], arguments.unwrap_or_default());

    let refusal = proxy::Dialect::of(&call, &message.meta(), true).failure(&served["id"], &call.name);
    assert_eq!(refusal.iter().position(|byte| *byte == b'\n'), Some(refusal.len() - 1));
    assert!(proxy::Message::read(&refusal).is_ok_and(|answer| answer.is_response() && answer.id.is_some()));
}
