//! What the proxy reads of MCP's messages, in the revisions 2025-11-25 and 2026-07-28, and the few that it writes.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};

const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const LATER_REVISION: &str = "2026-07-28";
/// In the range that JSON-RPC leaves to applications.
pub const REFUSED: i32 = 4030;
pub const INVALID_REQUEST: i32 = -32600;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;
/// The longest id of a request, and the longest name of a tool.
pub const NAME_BYTES: usize = 1024;
/// The longest member of `_meta` that is read.
const META_BYTES: usize = 16 << 10;

/// A request, a notification or a response.
#[derive(Deserialize)]
pub struct Message<'a> {
    #[serde(default, deserialize_with = "id")]
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    pub result: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
}

fn id<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    let Some(json) = Option::<&RawValue>::deserialize(from)? else { return Ok(None) };
    let id = Some(json.get()).filter(|json| json.len() <= NAME_BYTES).and_then(|json| serde_json::from_str(json).ok());
    let id = id.filter(|id: &Value| id.is_string() || id.is_number());
    id.map(Some)
        .ok_or_else(|| de::Error::custom(format!("an id is a number or a string of at most {NAME_BYTES} bytes")))
}

/// Requires an object that has these members in no other case. Go's decoder takes `Name` for `name`, so such a server would
/// run another call than the one that the proxy saw.
struct Spelled(&'static [&'static str]);

impl<'de> Visitor<'de> for Spelled {
    type Value = ();

    fn expecting(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, IgnoredAny)) = members.next_entry::<String, _>()? {
            let folded = key.to_lowercase().to_uppercase();
            if let Some(name) = self.0.iter().find(|name| **name != key && name.eq_ignore_ascii_case(&folded)) {
                return Err(de::Error::custom(format!("a server may take `{key}` for `{name}`")));
            }
        }
        Ok(())
    }
}

impl Spelled {
    fn check(self, json: &[u8]) -> Result<(), String> {
        serde_json::Deserializer::from_slice(json).deserialize_map(self).map_err(|why| why.to_string())
    }
}

pub fn is_batch(json: &[u8]) -> bool {
    json.trim_ascii().starts_with(b"[")
}

impl<'a> Message<'a> {
    pub fn read(json: &'a [u8]) -> Result<Self, String> {
        if is_batch(json) {
            return Err("it is a batch, which MCP no longer has".into());
        }
        Spelled(&["id", "method", "params"]).check(json)?;
        serde_json::from_slice(json).map_err(|why| why.to_string())
    }

    pub fn params<T: Deserialize<'a>>(&self) -> Result<T, String> {
        serde_json::from_str(self.params.map_or("{}", RawValue::get)).map_err(|why| format!("params: {why}"))
    }

    pub fn is_response(&self) -> bool {
        self.method.is_none() && (self.result.is_some() || self.error.is_some())
    }

    /// The `_meta` of its parameters, or an empty one.
    pub fn meta(&self) -> Meta<'a> {
        #[derive(Deserialize)]
        struct Params<'a> {
            #[serde(borrow, rename = "_meta")]
            meta: Meta<'a>,
        }
        self.params().map(|Params { meta }| meta).unwrap_or_default()
    }

    /// What it calls, if it is a `tools/call`, a `resources/read` or a `prompts/get`.
    pub fn call(&self) -> Result<Option<Call<'a>>, String> {
        let Some(method @ ("tools/call" | "resources/read" | "prompts/get")) = self.method.as_deref() else {
            return Ok(None);
        };
        self.id.as_ref().ok_or_else(|| format!("it is a {method} with no id"))?;
        let names = Spelled(&["name", "uri", "arguments", "task", "requestState", "inputResponses"]);
        names.check(self.params.map_or("{}", RawValue::get).as_bytes()).map_err(|why| format!("params: {why}"))?;
        let mut call: Call<'a> = self.params()?;
        if method == "resources/read" {
            call.name = call.uri.take().ok_or("params: it has no `uri`")?;
        } else if !(1..=NAME_BYTES).contains(&call.name.len()) {
            return Err(format!("params: `name` must have 1 to {NAME_BYTES} bytes"));
        }
        Ok(Some(call))
    }
}

/// The parameters of a call.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call<'a> {
    /// The tool, the prompt, or the resource's URI.
    #[serde(default)]
    pub name: String,
    uri: Option<String>,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
    /// Asks for a task, in the earlier revision.
    pub task: Option<IgnoredAny>,
    /// These two continue a call that needed input.
    pub request_state: Option<String>,
    pub input_responses: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
pub struct Meta<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

impl Meta<'_> {
    fn get(&self, key: &str) -> Option<Value> {
        serde_json::from_str(Some(self.0.get(key)?.get()).filter(|json| json.len() <= META_BYTES)?).ok()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key)?.as_str().map(str::to_owned)
    }

    /// Only the later revision has to state it.
    pub fn revision(&self) -> Option<String> {
        self.text(REVISION)
    }

    pub fn is_modern(&self) -> bool {
        self.revision().is_some_and(|date| date.as_str() >= LATER_REVISION)
    }

    pub fn client_name(&self) -> Option<String> {
        self.get(CLIENT)?["name"].as_str().map(str::to_owned)
    }

    pub fn related_task(&self) -> Option<String> {
        self.get("io.modelcontextprotocol/related-task")?["taskId"].as_str().map(str::to_owned)
    }
}

/// The parameters of `initialize`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Greeting {
    pub client_info: Named,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

/// Parameters that point at an earlier request or at a task.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target<'a> {
    #[serde(deserialize_with = "id")]
    pub request_id: Option<Value>,
    pub task_id: Option<String>,
    #[serde(borrow)]
    pub input_responses: Option<&'a RawValue>,
}

/// A response's error.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub code: i32,
    pub message: String,
}

/// A tool's result, or the state of a task.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub result_type: Option<String>,
    pub request_state: Option<String>,
    pub input_requests: Option<&'a RawValue>,
    #[serde(borrow)]
    pub task: Option<Box<Report<'a>>>,
    pub task_id: Option<String>,
    pub status: Option<String>,
    pub status_message: Option<String>,
    #[serde(alias = "pollInterval")]
    pub poll_interval_ms: Option<f64>,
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
#[derive(Clone, Serialize, Deserialize)]
pub struct Dialect {
    /// The later revision has no handshake, and wants this in every request.
    meta: Option<Box<RawValue>>,
    pub wants_task: bool,
    is_tool: bool,
}

/// A message of the proxy's own for the server.
pub struct Own {
    /// A notification has none.
    pub id: Option<Value>,
    pub method: &'static str,
    pub task: Option<String>,
    /// The id of the request that it cancels.
    pub cancels: Option<Value>,
    pub is_modern: bool,
    pub line: Vec<u8>,
}

fn line(message: &Value) -> Vec<u8> {
    format!("{message}\n").into_bytes()
}

pub fn error(id: &Value, code: i32, why: &str) -> Vec<u8> {
    line(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": why}}))
}

pub fn cancellation(id: &Value, why: &str, is_modern: bool) -> Own {
    let method = "notifications/cancelled";
    let line = line(&json!({"jsonrpc": "2.0", "method": method, "params": {"requestId": id, "reason": why}}));
    Own { id: None, method, task: None, cancels: Some(id.clone()), is_modern, line }
}

impl Dialect {
    pub fn of(call: &Call<'_>, meta: &Meta<'_>, is_tool: bool) -> Self {
        let members = [REVISION, CLIENT, CAPABILITIES].into_iter().filter_map(|key| Some((key, meta.get(key)?)));
        let meta = serde_json::value::to_raw_value(&BTreeMap::from_iter(members)).ok().filter(|_| meta.is_modern());
        Self { wants_task: meta.is_none() && call.task.is_some(), meta, is_tool }
    }

    pub fn is_modern(&self) -> bool {
        self.meta.is_some()
    }

    /// The answer to a call that does not go ahead. As a tool's failure it reaches the model, which can change course.
    pub fn failure(&self, id: &Value, why: &str) -> Vec<u8> {
        if self.wants_task || !self.is_tool {
            return error(id, REFUSED, why);
        }
        let mut result = json!({"content": [{"type": "text", "text": why}], "isError": true});
        if self.is_modern() {
            result["resultType"] = "complete".into();
        }
        line(&json!({"jsonrpc": "2.0", "id": id, "result": result}))
    }

    pub fn task_request(&self, id: Value, method: &'static str, task: &str) -> Own {
        let mut params = json!({"taskId": task});
        if let Some(meta) = &self.meta {
            params["_meta"] = serde_json::from_str(meta.get()).unwrap_or_default();
        }
        let line = line(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        Own { id: Some(id), method, task: Some(task.into()), cancels: None, is_modern: self.is_modern(), line }
    }

    /// The request that gives a completed task's result.
    pub fn result_method(&self) -> &'static str {
        if self.is_modern() { "tasks/get" } else { "tasks/result" }
    }
}
