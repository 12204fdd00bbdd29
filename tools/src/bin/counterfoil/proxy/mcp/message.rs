//! What the proxy reads of MCP's messages, in the revisions 2025-11-25 and 2026-07-28, and the few that it writes.

use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
/// In the range that JSON-RPC leaves to applications.
const REFUSED: i32 = 4030;

/// A request, a notification or a response.
#[derive(Deserialize)]
pub struct Message<'a> {
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    pub result: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    pub fn read(line: &'a [u8]) -> Result<Self, String> {
        let line = line.trim_ascii();
        if line.starts_with(b"[") {
            return Err("it is a batch, which MCP no longer has".into());
        }
        // Some servers would take it for several lines.
        if line.contains(&b'\r') {
            return Err("it has a carriage return inside".into());
        }
        serde_json::from_slice(line).map_err(|why| why.to_string())
    }

    pub fn params<T: Deserialize<'a>>(&self) -> Result<T, String> {
        serde_json::from_str(self.params.map_or("{}", RawValue::get)).map_err(|why| format!("params: {why}"))
    }
}

/// The parameters of `tools/call`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call<'a> {
    pub name: String,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
    #[serde(rename = "_meta")]
    meta: Option<Map<String, Value>>,
    /// Asks for a task, in the earlier revision.
    task: Option<Value>,
    /// These two continue a call that needed input.
    pub request_state: Option<String>,
    pub input_responses: Option<&'a RawValue>,
}

/// Parameters that point at an earlier request or at a task.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub request_id: Value,
    pub task_id: Option<String>,
}

/// A tool's result, or the state of a task.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub result_type: Option<String>,
    pub request_state: Option<String>,
    #[serde(borrow)]
    pub task: Option<Box<Report<'a>>>,
    pub task_id: Option<String>,
    pub status: Option<String>,
    pub status_message: Option<String>,
    pub result: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
}

impl<'a> Report<'a> {
    pub fn read(json: &'a RawValue) -> Self {
        serde_json::from_str(json.get()).unwrap_or_default()
    }
}

/// Whether a tool's result reports a failure. A result may have any other fields, so this reads no more.
pub fn is_error(result: &RawValue) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Flag {
        is_error: bool,
    }
    serde_json::from_str(result.get()).is_ok_and(|Flag { is_error }| is_error)
}

/// How one call wants to be spoken to.
#[derive(Clone)]
pub struct Dialect {
    /// The later revision has no handshake, and wants this in every request.
    meta: Option<Map<String, Value>>,
    pub wants_task: bool,
}

impl Call<'_> {
    pub fn meta(&self, key: &str) -> &str {
        self.meta.as_ref().and_then(|meta| meta.get(key)?.as_str()).unwrap_or_default()
    }

    pub fn client_name(&self) -> Option<&str> {
        self.meta.as_ref()?.get("io.modelcontextprotocol/clientInfo")?["name"].as_str()
    }

    pub fn dialect(&self) -> Dialect {
        let mut meta = self.meta.clone().filter(|meta| meta.contains_key(REVISION));
        meta.iter_mut().for_each(|meta| meta.retain(|key, _| key.starts_with("io.modelcontextprotocol/")));
        Dialect { wants_task: meta.is_none() && self.task.is_some(), meta }
    }
}

fn line(message: &Value) -> Vec<u8> {
    format!("{message}\n").into_bytes()
}

pub fn error(id: &Value, why: &str) -> Vec<u8> {
    line(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": REFUSED, "message": why}}))
}

pub fn cancellation(id: &Value, why: &str) -> Vec<u8> {
    line(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id, "reason": why}}))
}

impl Dialect {
    /// The answer to a call that does not go ahead. As a tool's failure it reaches the model, which can change course.
    pub fn failure(&self, id: &Value, why: &str) -> Vec<u8> {
        if self.wants_task {
            return error(id, why);
        }
        let mut result = json!({"content": [{"type": "text", "text": why}], "isError": true});
        if self.meta.is_some() {
            result["resultType"] = "complete".into();
        }
        line(&json!({"jsonrpc": "2.0", "id": id, "result": result}))
    }

    pub fn task_request(&self, id: &Value, method: &str, task: &str) -> Vec<u8> {
        let mut params = json!({"taskId": task});
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone().into();
        }
        line(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
    }

    /// The request that gives a completed task's result.
    pub fn result_method(&self) -> &'static str {
        if self.meta.is_some() { "tasks/get" } else { "tasks/result" }
    }
}
