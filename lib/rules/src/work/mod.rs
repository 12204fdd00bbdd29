//! One call, step or handover as all its reports describe it: whether it ran, whether it has ended, and what it weighs.
//!
//! Where two reports differ, the one that is worse for the agent counts.

mod action;
mod amounts;
mod bill;
mod branch;
mod call;
mod course;
mod days;

mod step;

pub(crate) use action::Action;
pub(crate) use amounts::Overrun;
pub use amounts::{Amounts, Share, Spend, Weight};
pub(crate) use bill::Bill;
pub use branch::Handed;
pub(crate) use branch::{given_scope, is_remote, share_of};
pub(crate) use call::is_finished;
pub use call::{Call, Said};
pub use course::{Course, Moment, TOLERANCE};
pub(crate) use days::{DailySpend, Days, zone};
pub use step::Step;
