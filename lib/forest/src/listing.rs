//! Listing goals by tree id, a page at a time. A new goal comes after all others, so paging never skips or repeats one.
//! The exception is when a clock that was ahead has been put right.

use std::ops::RangeInclusive;

use bytes::Buf;

use crate::{Error, Forest, Goal, Table, lookup::decode_goal};

/// The direction of a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// By rising tree id.
    OldestFirst,
    /// By falling tree id.
    NewestFirst,
}

/// Asks for one page of goals.
#[derive(Clone, Debug)]
pub struct Listing<'a> {
    /// Only goals first seen at or after this.
    pub since: Option<u64>,
    /// Only goals first seen before this.
    pub until: Option<u64>,
    /// The direction.
    pub order: Order,
    /// As [`page_size`] takes it.
    pub page_size: u32,
    /// What the previous page returned, or empty.
    pub page_token: &'a str,
}

/// The size of a page for a caller who asked for `asked` entries, or for 0 if it does not mind.
pub fn page_size(asked: u32) -> usize {
    if asked == 0 { 100 } else { asked.min(1000) as usize }
}

impl Goal {
    /// The token of the page that starts with this goal.
    pub fn page_token(&self) -> String {
        format!("{:x}", self.tree_id)
    }
}

impl Listing<'_> {
    /// The tree ids that the page may have.
    pub fn tree_ids(&self) -> Result<RangeInclusive<u64>, Error> {
        let (mut first, mut last) = (self.since.unwrap_or(0), self.until.unwrap_or(u64::MAX).saturating_sub(1));
        if !self.page_token.is_empty() {
            let foreign = |_| Error::BadRequest("page_token is not one that this listing gave".into());
            let next = u64::from_str_radix(self.page_token, 16).map_err(foreign)?;
            match self.order {
                Order::OldestFirst => first = first.max(next),
                Order::NewestFirst => last = last.min(next),
            }
        }
        Ok(first..=last)
    }

    /// One page of these `goals`, and the token of the next, which is empty if there is none.
    fn page_of(&self, mut goals: Vec<Goal>) -> Result<(Vec<Goal>, String), Error> {
        let (tree_ids, size) = (self.tree_ids()?, page_size(self.page_size));
        goals.retain(|goal| tree_ids.contains(&goal.tree_id));
        goals.sort_by_key(|goal| if self.order == Order::OldestFirst { goal.tree_id } else { !goal.tree_id });
        let token = goals.get(size).map(Goal::page_token);
        goals.truncate(size);
        Ok((goals, token.unwrap_or_default()))
    }
}

impl Forest {
    /// One page of all goals, and the token of the next, which is empty if there is none.
    pub fn list(&self, listing: &Listing<'_>) -> Result<(Vec<Goal>, String), Error> {
        listing.page_of(self.goals(listing.tree_ids()?, listing.order, page_size(listing.page_size) + 1)?)
    }

    /// Up to `limit` of the goals whose trees are among `tree_ids`.
    pub fn goals(&self, tree_ids: RangeInclusive<u64>, order: Order, limit: usize) -> Result<Vec<Goal>, Error> {
        let (mut cursor, mut goals) = (self.cursor(Table::GOALS_BY_TREE_ID), Vec::new());
        while goals.len() < limit {
            let row = match (order, goals.is_empty()) {
                (Order::OldestFirst, true) => cursor.at_or_after(&tree_ids.start().to_be_bytes()),
                (Order::NewestFirst, true) => cursor.at_or_before(&tree_ids.end().to_be_bytes()),
                (Order::OldestFirst, false) => cursor.forward(),
                (Order::NewestFirst, false) => cursor.back(),
            };
            let Some((mut key, row)) = row? else { break };
            let tree_id = key.try_get_u64()?;
            if !tree_ids.contains(&tree_id) {
                break;
            }
            goals.push(decode_goal(tree_id, row)?);
        }
        Ok(goals)
    }
}
