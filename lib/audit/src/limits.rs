//! How large things may be.

/// Bytes in a goal id, an event id or a content field's name.
pub const ID_BYTES: usize = 256;
/// Bytes in a record: all of an event but its content.
pub const RECORD_BYTES: usize = 256 << 10;
/// Content fields in an event.
pub const CONTENT_FIELDS: usize = 256;
/// Bytes of content in an event.
pub const CONTENT_BYTES: usize = 16 << 20;
/// Events in a batch.
pub const BATCH_EVENTS: usize = counterfoil_proto::RawAppendRequest::MAX_EVENTS;
/// Bytes in a request, after decompression.
pub const REQUEST_BYTES: usize = 32 << 20;
/// Events in a goal.
pub const GOAL_EVENTS: usize = 4_000_000;
