//! Events as records, with no I/O: which are well formed, how they are sealed, and the evidence that proves them. What they
//! mean is left to `counterfoil-rules`.

mod decode;
mod difference;
mod entry;
pub mod evidence;
mod fact;
mod fit;
pub mod limits;
mod newer;
pub mod pattern;
pub mod price;
mod rebuild;
mod record;
mod refusal;
mod sender;
pub mod signatures;
pub mod text;
mod validate;
pub mod warning;

pub use decode::decode;
pub use difference::first_difference;
pub use entry::{CheckedEntry, check_entry, entry, fields_in};
pub use fact::{Fact, is_reported};
pub use fit::fit;
pub use rebuild::rebuild_root;
pub use record::{
    BadRecord, Contents, Fields, Salt, Sealed, Stamp, commitment, fields_of, goal_key, read_record, seal, seal_with,
    unsealed,
};
pub use refusal::{conflict, damaged_goal, forbidden, malformed, retired_goal, too_large};
pub use sender::{Sender, speaks_for};
pub use validate::{
    identifier, own_event, validate, validate_ban, validate_ceiling, validate_ceilings, validate_grace, validate_id,
    validate_money, validate_order, validate_price, validate_prices, validate_scope, within,
};
