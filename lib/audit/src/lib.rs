//! What events mean, with no I/O: which are well formed, how they become records, the delegation tree that they make,
//! and the evidence that proves them.

mod decode;
mod difference;
mod entry;
pub mod evidence;
pub mod limits;
mod rebuild;
mod record;
mod refusal;
pub mod tree;
mod validate;

pub use decode::decode;
pub use entry::{CheckedEntry, check_entry, entry};
pub use rebuild::rebuild_root;
pub use record::{BadRecord, Sealed, Stamp, commitment, read_record, seal};
pub use refusal::{conflict, malformed, too_large};
pub use validate::validate;
