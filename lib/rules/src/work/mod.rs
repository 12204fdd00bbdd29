//! One call, step or handover as all its reports describe it: whether it ran, whether it has ended, and what it weighs.
//!
//! Where two reports differ, the one that is worse for the agent counts.

mod action;
mod amounts;
mod branch;
mod call;
mod course;
mod days;
mod price;
mod step;

pub(crate) use action::Action;
pub(crate) use amounts::Overrun;
pub use amounts::{Amounts, Share, Spend, Weight};
pub use branch::Handed;
pub(crate) use branch::{given_scope, share_of};
pub use call::{Call, Said};
pub(crate) use call::is_finished;
pub use course::{Course, Moment, TOLERANCE};
pub(crate) use days::{DailySpend, Days, zone};
pub(crate) use price::Price;
pub use step::Step;
