//! The sorts of refusal.

use counterfoil_proto::ledger::{Reason, Refusal};

/// `field` is missing, unknown or has a value that it may not have.
pub fn malformed(field: impl Into<String>, message: impl Into<String>) -> Refusal {
    Refusal { reason: Reason::Malformed.into(), field: field.into(), message: message.into() }
}

/// `field` has `size` of `unit`, which is more than `limit`.
pub fn too_large(field: impl Into<String>, size: usize, unit: &str, limit: usize) -> Refusal {
    Refusal {
        reason: Reason::TooLarge.into(),
        ..malformed(field, format!("{size} {unit} is past the limit of {limit}"))
    }
}

/// Event `index` of the goal has the same id, and another value for `differing`.
pub fn conflict(index: u32, differing: &str) -> Refusal {
    let message =
        format!("event {index} of the goal has this id, and differs in {differing}; give a new event a new id");
    Refusal { reason: Reason::Conflict.into(), ..malformed("id", message) }
}

/// What is stored of the event's goal cannot be read.
pub fn damaged_goal() -> Refusal {
    let message = "the ledger's copy of this goal is damaged, so it cannot tell whether the event is new; `counterfoil status` \
                   says where. Send the event again once that is mended";
    Refusal { reason: Reason::Damaged.into(), ..malformed("goal", message) }
}

/// The event's goal has been retired.
pub fn retired_goal() -> Refusal {
    let message = "this goal has been retired, and its id cannot be used again; go on in a new goal";
    Refusal { reason: Reason::Retired.into(), ..malformed("goal", message) }
}

/// The sender may not write what `field` says.
pub fn forbidden(field: impl Into<String>, message: impl Into<String>) -> Refusal {
    Refusal { reason: Reason::Forbidden.into(), ..malformed(field, message) }
}
