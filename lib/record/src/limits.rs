//! How large things may be.

/// Bytes in a goal id, an event id or a content field's name.
pub const ID_BYTES: usize = 256;
/// Bytes in a record: all of an event but its content.
pub const RECORD_BYTES: usize = 256 << 10;
/// Content fields in an event.
pub const CONTENT_FIELDS: usize = 256;
/// Bytes of content in an event.
pub const CONTENT_BYTES: usize = 16 << 20;
/// Bytes in an event or an entry as JSON, where one byte of content may take six.
pub const EVENT_JSON_BYTES: usize = 128 << 20;
/// Events in a batch.
pub const BATCH_EVENTS: usize = counterfoil_proto::RawAppendRequest::MAX_EVENTS;
/// Events in a batch that asks for proofs.
pub const PROVEN_BATCH_EVENTS: usize = 256;
/// Events for which one signature signs.
pub const SIGNED_EVENTS: usize = 16_384;
/// Bytes in a request that brings events, after decompression.
pub const REQUEST_BYTES: usize = 32 << 20;
/// An OTLP request, as its specification recommends.
pub const OTLP_REQUEST_BYTES: usize = 64 << 20;
/// Bytes in any other request.
pub const ORDER_BYTES: usize = 2 << 20;
/// Events in a goal.
pub const GOAL_EVENTS: usize = 4_000_000;
/// Entries in one list of a scope, or of what a peer accepts.
pub const LIST_ENTRIES: usize = 1024;
/// Bounds on one planned action.
pub const BOUNDS: usize = 64;
/// Bytes in a pattern.
pub const PATTERN_BYTES: usize = 256;
/// Bytes in a number that is held against a range.
pub const NUMBER_BYTES: usize = 100;
/// Budgets that lie inside each other below the goal's own. Each cost is booked in all that lie around it.
pub const NESTED_BUDGETS: usize = 64;
/// Seconds in a stop's grace period.
pub const GRACE_SECONDS: i64 = 3600;
/// Bytes in the reason for a stop, an answer, an erasure or a hold.
pub const REASON_BYTES: usize = 64 << 10;
/// Goals in one legal hold, incident or extract.
pub const HOLD_GOALS: usize = 100;
/// People who must approve one request.
pub const APPROVAL_PEOPLE: u32 = 8;
/// Bytes in the ceilings of one group, or in those for all. Each goal holds a copy.
pub const CEILINGS_BYTES: usize = 64 << 10;
/// Bytes in the prices.
pub const PRICES_BYTES: usize = 128 << 10;
/// Bans that are in force for one group, or for all.
pub const BANS: usize = 50;
