//! Walking posting lists: the union of some, and the intersection of such unions.
//!
//! A goal's *rank* is its tree id, or for the newest first the complement of that, so every walk goes upward.

use std::collections::BTreeSet;

use counterfoil_forest::{Cursor, Error, Forest, Order, Row};

use super::term::END;
use crate::storage::disk::rows::{ENTRIES, POSTINGS};

pub(super) fn rank(order: Order, tree_id: u64) -> u64 {
    if order == Order::OldestFirst { tree_id } else { !tree_id }
}

/// Goals in order.
pub(super) enum List<'a> {
    Stored(Stored<'a>),
    Given(&'a BTreeSet<u64>, Order),
}

/// The goals whose keys are a prefix and their tree ids.
pub(super) struct Stored<'a> {
    cursor: Cursor<'a>,
    prefix: Vec<u8>,
    order: Order,
    /// `None` before the first move, and `Some(None)` after the last goal.
    at: Option<Option<u64>>,
}

impl<'a> List<'a> {
    pub fn of_term(forest: &'a Forest, term: &[u8], order: Order) -> Self {
        let prefix = [term, &[END]].concat();
        Self::Stored(Stored { cursor: forest.cursor_under(POSTINGS, &prefix), prefix, order, at: None })
    }

    /// Every goal that has an entry.
    pub fn of_all(forest: &'a Forest, order: Order) -> Self {
        Self::Stored(Stored { cursor: forest.cursor(ENTRIES), prefix: Vec::new(), order, at: None })
    }

    /// The first rank that is at least `least`.
    fn seek(&mut self, least: u64) -> Result<Option<u64>, Error> {
        match self {
            Self::Stored(stored) => stored.seek(least),
            Self::Given(tree_ids, Order::OldestFirst) => Ok(tree_ids.range(least..).next().copied()),
            Self::Given(tree_ids, Order::NewestFirst) => Ok(tree_ids.range(..=!least).next_back().map(|it| !it)),
        }
    }
}

impl Stored<'_> {
    fn seek(&mut self, least: u64) -> Result<Option<u64>, Error> {
        let (order, is_rising) = (self.order, self.order == Order::OldestFirst);
        let read = |row: Row<'_>| Some(rank(order, u64::from_be_bytes(*row?.0.last_chunk()?)));
        let is_behind = |at: Option<Option<u64>>| at.is_none_or(|at| at.is_some_and(|at| at < least));
        // In a dense list the next row is as a rule the one, and a step is much cheaper than a seek.
        if self.at.is_some() && is_behind(self.at) {
            self.at = Some(read(if is_rising { self.cursor.forward() } else { self.cursor.back() }?));
        }
        if is_behind(self.at) {
            let key = [&self.prefix[..], &rank(order, least).to_be_bytes()].concat();
            self.at =
                Some(read(if is_rising { self.cursor.at_or_after(&key) } else { self.cursor.at_or_before(&key) }?));
        }
        Ok(self.at.flatten())
    }
}

/// The first rank from `least` on that each of `unions` has in one of its lists.
pub(super) fn next_in_all(unions: &mut [Vec<List<'_>>], mut least: u64) -> Result<Option<u64>, Error> {
    let mut agreeing = 0;
    for turn in (0..unions.len()).cycle() {
        let mut first = None::<u64>;
        for list in &mut unions[turn] {
            first = first.into_iter().chain(list.seek(least)?).min();
        }
        let Some(first) = first else { break };
        agreeing = if first == least { agreeing + 1 } else { 1 };
        least = first;
        if agreeing == unions.len() {
            return Ok(Some(least));
        }
    }
    Ok(None)
}
