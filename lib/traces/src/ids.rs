//! The ids that a span has as an event.

use counterfoil_proto::ledger::{Reason, Refusal};
use counterfoil_record::validate_id;
use sha2::{Digest, Sha256};

use crate::reading::Source;
use counterfoil_infer::LOGGED;

/// A conversation's id is that of its goal if it is no longer than this.
const CONVERSATION_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct Ids {
    /// The goal, unless a label names another.
    pub goal: String,
    pub id: String,
    pub parent: String,
    /// Empty unless the span was sent before it ended. Its end will have this id, which its children name too.
    pub start_of: String,
    /// The event that it lies in, if that arrives.
    pub around: String,
    /// The agent at the top of the goal, if that is a conversation's.
    pub holder: Option<&'static str>,
}

impl Ids {
    pub fn of(source: &Source<'_>) -> Result<Self, Refusal> {
        let (span, attributes) = (source.span, source.attributes);
        let trace = in_hex("trace_id", &span.trace_id, 16)?;
        // Logfire announces a start with a span of its own, right under the one that has begun.
        let is_pending = attributes.text("logfire.span_type") == Some("pending_span");
        let pending_parent = || hex::decode(attributes.text("logfire.pending_parent_id")?).ok();
        let (own, parent) = match is_pending {
            true => (&span.parent_span_id, &pending_parent().unwrap_or_default()),
            false => (&span.span_id, &span.parent_span_id),
        };
        let parent = match parent.iter().all(|byte| *byte == 0) {
            true => String::new(),
            false => format!("{trace}-{}", in_hex("parent_span_id", parent, 8)?),
        };
        let id = format!("{trace}-{}", in_hex("span_id", own, 8)?);
        let mut ids = Self { goal: trace, id, parent, ..Self::default() };
        if is_pending || span.end_time_unix_nano == 0 {
            ids.announce();
        }
        Ok(ids)
    }

    /// Makes it the start of the event that has its id.
    pub fn announce(&mut self) {
        self.start_of = self.id.clone();
        self.id.push_str("-start");
    }
}

/// A 128-bit hash of `parts`, in hexadecimal. It tells things apart, and keeps no secret.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let update = |hash: Sha256, part: &[u8]| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    hex::encode(&parts.into_iter().fold(Sha256::new(), update).finalize()[..16])
}

/// The goal of the conversation with this id. An id that is not plainly opaque, such as a mail address, is not recorded.
pub(crate) fn of_conversation(id: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    match id.len() <= CONVERSATION_BYTES && id.bytes().all(is_plain) && validate_id(id).is_ok() {
        true => id.to_owned(),
        false => format!("conversation-{}", digest([id.as_bytes()])),
    }
}

/// The id of the handover to the subagent that a coding agent knows by `agent_id`.
pub(crate) fn of_subagent(agent_id: &str) -> String {
    format!("{LOGGED}run-{}", digest([agent_id.as_bytes()]))
}

pub(crate) fn in_hex(field: &str, bytes: &[u8], length: usize) -> Result<String, Refusal> {
    if bytes.len() != length || bytes.iter().all(|byte| *byte == 0) {
        let message = format!("must be {length} bytes ({} hexadecimal digits), not all zero", 2 * length);
        return Err(Refusal { reason: Reason::Malformed.into(), field: field.into(), message });
    }
    Ok(hex::encode(bytes))
}
