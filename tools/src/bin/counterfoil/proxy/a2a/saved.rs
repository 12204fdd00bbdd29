//! What is [saved](crate::proxy::saved) of an open task.

use counterfoil_proto::{
    Timestamp,
    event::{Event, State},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::search::Sent;
use crate::proxy::saved::Headers;

/// All that is needed to go on with a task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The handover, without its content.
    pub event: Event,
    pub was_asked: bool,
    pub id: Option<String>,
    pub sent: Option<Sent>,
    pub is_confirmed: bool,
    pub state: State,
    pub last_message: Value,
    pub missing_since: Option<Timestamp>,
    pub tenant: Value,
    pub headers: Headers,
    pub query: Option<String>,
}
