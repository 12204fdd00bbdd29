//! What a goal's events mean, with no I/O and no clock: its delegation tree, whether that keeps the rules, and whether more
//! work may go ahead.
//!
//! A [`GoalState`] takes the goal's records in the ledger's order. Its [findings](GoalState::judge) are what it found on the
//! way, so no later event takes one back, and a [decision](GoalState::authorize) is a trial of the same checks.

pub mod decide;
mod findings;
mod footprint;
mod goal;
mod judgement;
mod opening;
pub mod retention;
mod rule;
mod scope;
mod silence;
pub mod tree;
pub mod work;

pub use findings::Failure;
pub use goal::{GoalState, Reach};
pub use judgement::{Judgement, Totals};
pub use rule::Rule;
pub use silence::Silence;
pub use tree::{
    Options,
    checks::{approvals::APPROVAL_TIME, stops::Meeting},
};

/// The version of the rules. It rises with any change to what is said of the same records, in findings or in an extract's
/// `report.json`.
pub const RULES_VERSION: u32 = 2;

/// Protobuf's default values mean that nothing was said.
pub fn said<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}
