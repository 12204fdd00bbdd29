//! What events mean, with no I/O: which are well formed, how they become records, the delegation tree that they make,
//! whether that keeps the rules, and the evidence that proves them.
//!
//! The rules are used twice. [`judge()`] holds a whole [`tree::Tree`] against them after the fact, and an
//! [`account::Account`] follows a goal event by event and decides on requests before the fact.

pub mod account;
pub mod custody;
mod decode;
mod difference;
mod entry;
pub mod evidence;
mod fit;
mod judge;
pub mod limits;
mod newer;
pub mod reading;
mod rebuild;
mod record;
mod refusal;
mod rule;
mod rules;
mod scope;
mod sender;
pub mod text;
pub mod tree;
mod validate;
mod work;

pub use decode::decode;
pub use entry::{CheckedEntry, check_entry, entry, fields_in};
pub use fit::fit;
pub use judge::{Judged, Judging, judge};
pub use rebuild::rebuild_root;
pub use record::{BadRecord, Contents, Fields, Sealed, Stamp, commitment, fields_of, read_record, seal};
pub use refusal::{conflict, forbidden, malformed, too_large};
pub use rule::Rule;
pub use rules::approval::APPROVAL_TIME;
pub use scope::matches;
pub use sender::Sender;
pub use validate::{identifier, own_event, validate, validate_money, validate_order, validate_scope};

/// Protobuf's default values mean that nothing was said.
fn said<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
