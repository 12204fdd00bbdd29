//! Who sent a message, as far as its transport can tell. Whatever a client may cancel, continue or answer is found by this.

use std::sync::Arc;

use axum::http::HeaderMap;
use counterfoil_tlog::Hash;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

/// The messages among which a request's id is unique.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Channel {
    Stdio,
    Session(Arc<str>),
    /// One HTTP request with no session, by its number.
    Single(u64),
}

/// A request, by its channel and its id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key(pub Channel, String);

#[derive(Clone)]
pub struct Peer {
    pub channel: Channel,
    /// A digest of the headers that authenticate it.
    pub credentials: Hash,
    /// Whether the server has taken this very message, and so takes its sender for the session's client.
    pub is_accepted: bool,
    /// What the proxy's own requests for it carry. They are never recorded.
    pub headers: Arc<HeaderMap>,
    /// Takes the proxy's answer to a request that it calls off.
    pub answers: UnboundedSender<Vec<u8>>,
}

impl Peer {
    pub fn key(&self, id: &Value) -> Key {
        // A server in JavaScript answers `1.0` with `1`.
        let fraction = id.as_f64().filter(|_| id.is_f64());
        Key(self.channel.clone(), fraction.map_or_else(|| id.to_string(), |number| (number + 0.0).to_string()))
    }

    pub fn session(&self) -> Option<&str> {
        if let Channel::Session(id) = &self.channel { Some(id) } else { None }
    }

    /// Whether it is the client that `earlier` was.
    pub fn is(&self, earlier: &Self) -> bool {
        self.session() == earlier.session()
            && (self.credentials == earlier.credentials || self.is_accepted && self.session().is_some())
    }
}

/// Those of a client's `headers` that do not belong to one request.
pub fn lasting(headers: &HeaderMap) -> HeaderMap {
    let is_of_request = |name: &str| {
        ["mcp-method", "mcp-name", "last-event-id"].contains(&name)
            || name.starts_with("mcp-param-")
            || name.contains("idempotency")
    };
    let lasting = headers.iter().filter(|(name, _)| !is_of_request(name.as_str()));
    lasting.map(|(name, value)| (name.clone(), value.clone())).collect()
}
