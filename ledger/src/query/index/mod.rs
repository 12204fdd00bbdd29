//! The index of goals, which the [judge](crate::judge) writes and searches read.
//!
//! Each goal has an [`Entry`] with its summary and its terms, and each term a posting list of the goals that have it, in the order of
//! their tree ids. A search walks the lists of its terms together, so it costs about what the shortest of them holds.

mod entry;
mod postings;
mod query;
mod tallies;
mod term;

use counterfoil_forest::{Error, Forest};
use counterfoil_rules::RULES_VERSION;
pub(crate) use entry::Entry;
use prost::Message;
pub(crate) use query::Query;
pub(crate) use tallies::{change_tallies, read_tallies};
pub(crate) use term::posting_key;

use crate::storage::disk::rows::{self, PENDING, SETTINGS};

/// At most so many pending goals count towards the backlog.
const PENDING_COUNTED: usize = 5000;

/// What the judge has yet to judge.
pub(crate) struct Backlog {
    /// A pending goal counts as one.
    pub heads: u64,
    /// Since when the oldest of them has waited.
    pub since: Option<u64>,
}

/// How far the judge has come.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Position {
    /// The goals of so many heads are in the index, or are pending.
    #[prost(uint64, tag = 1)]
    pub heads: u64,
    /// The version of the rules by which they were judged.
    #[prost(uint32, tag = 2)]
    pub rules: u32,
    /// The number of the last alert.
    #[prost(uint64, tag = 3)]
    pub alerts: u64,
    /// No revisit is due before this time.
    #[prost(uint64, tag = 4)]
    pub revisited: u64,
    /// The ids of the bans for which the running goals have been made pending.
    #[prost(string, repeated, tag = 5)]
    pub swept: Vec<String>,
    /// The alarms and deadlines that stand, and that the feed has.
    #[prost(fixed64, repeated, tag = 6)]
    pub standing: Vec<u64>,
    /// How often this row has been written.
    #[prost(uint64, tag = 7)]
    pub writes: u64,
}

impl Position {
    /// Its key in [`SETTINGS`].
    pub const KEY: &[u8] = b"judged";

    /// Under other rules than those of its `row`, every goal is judged again.
    pub fn decode_row(row: Option<&[u8]>) -> Result<Self, Error> {
        let stored: Self = rows::message(row.unwrap_or_default())?;
        Ok(Self { heads: if stored.rules == RULES_VERSION { stored.heads } else { 0 }, rules: RULES_VERSION, ..stored })
    }

    pub fn load(forest: &Forest) -> Result<Self, Error> {
        Self::decode_row(forest.get(SETTINGS, Self::KEY)?.as_deref())
    }

    /// How many heads it has yet to follow.
    pub fn lag(&self, forest: &Forest) -> Result<u64, Error> {
        Ok(forest.last_tree_head()?.size.saturating_sub(self.heads))
    }

    pub fn backlog(&self, forest: &Forest) -> Result<Backlog, Error> {
        let pending = rows::scan(forest, PENDING, &[], |_| true, PENDING_COUNTED)?;
        let times = pending.iter().filter_map(|(_, since)| since.first_chunk().copied().map(u64::from_be_bytes));
        let since = times.chain(forest.tree_head_at_or_after(self.heads + 1)?.map(|head| head.time)).min();
        Ok(Backlog { heads: self.lag(forest)? + pending.len() as u64, since })
    }
}
