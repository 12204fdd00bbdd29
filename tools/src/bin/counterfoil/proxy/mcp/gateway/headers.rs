//! What HTTP headers say of a message and its sender.

use axum::http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use counterfoil_tlog::Hash;

use crate::proxy::mcp::{
    message::{Message, Own, Target},
    peer::lasting,
};

pub const SESSION: &str = "mcp-session-id";
pub const LAST_EVENT: &str = "last-event-id";
pub const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
const REVISION: &str = "mcp-protocol-version";

/// A digest of the headers that may authenticate a client. No standard names them all.
pub fn credentials(headers: &HeaderMap) -> Hash {
    let is_one = |name: &str| ["auth", "cookie", "key", "secret", "token"].iter().any(|word| name.contains(word));
    let found = headers.iter().filter(|(name, _)| is_one(name.as_str()) && !name.as_str().contains("idempotency"));
    let mut lines =
        Vec::from_iter(found.map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"].concat()));
    lines.sort();
    Hash::of(&[&lines.concat()])
}

/// Whether the server will read the body as the proxy does, as JSON in UTF-8.
pub fn is_plain_json(headers: &HeaderMap) -> bool {
    let is_json = |kind: &HeaderValue| {
        let kind = kind.to_str().unwrap_or_default().to_ascii_lowercase().replace([' ', '"'], "");
        matches!(kind.as_str(), "application/json" | "application/json;charset=utf-8")
    };
    headers.contains_key(CONTENT_TYPE)
        && headers.get_all(CONTENT_TYPE).iter().all(is_json)
        && !headers.contains_key(CONTENT_ENCODING)
}

fn decoded(value: &HeaderValue) -> Option<Vec<u8>> {
    match value.as_bytes().strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(value.as_bytes().to_vec()),
    }
}

fn encoded(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?base64?");
    HeaderValue::try_from(if is_plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    })
    .ok()
}

/// The header that says something else than the `message`. The proxy decides by the body, and a router behind it may go by these.
pub fn mismatch(headers: &HeaderMap, message: &Message<'_>) -> Option<&'static str> {
    let method = message.method.as_deref().unwrap_or_default();
    let task = || message.params::<Target<'_>>().ok()?.task_id.filter(|_| method.starts_with("tasks/"));
    let name = || message.call().ok().flatten().map(|call| call.name).or_else(task);
    let name = headers.contains_key(NAME).then(name).flatten();
    if headers.get_all(METHOD).iter().any(|value| value != method) {
        Some("Mcp-Method")
    } else if name
        .is_some_and(|name| headers.get_all(NAME).iter().any(|it| decoded(it).as_deref() != Some(name.as_bytes())))
    {
        Some("Mcp-Name")
    } else {
        // The revision decides how a call is cancelled.
        let revision = message.meta().revision()?;
        let is_stated = headers.contains_key(REVISION) && headers.get_all(REVISION).iter().all(|it| *it == revision);
        (!is_stated).then_some("MCP-Protocol-Version")
    }
}

/// The headers of the proxy's `own` message, from those of the client for which it speaks.
pub fn of_own(own: &Own, client: &HeaderMap) -> HeaderMap {
    let mut headers = lasting(client);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    if own.is_modern {
        headers.insert(METHOD, HeaderValue::from_static(own.method));
        own.task.as_deref().and_then(encoded).map(|task| headers.insert(NAME, task));
    }
    headers
}
