//! The rules, after the fact and before it.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod approvals;
mod bans;
mod budgets;
mod ceilings;
mod conduct;
mod cost;
mod decisions;
mod goal;
mod histories;
mod laws;
mod models;
mod needs;
mod properties;
mod readings;
mod scopes;
mod secrets;
mod settling;
mod spans;
mod unread;
