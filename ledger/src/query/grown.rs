//! Listing the goals that have grown since a cursor, by the heads of the root log.
//!
//! A listing fixes its end with its first page, and has each goal at the last of its heads before that end. So no goal is listed
//! twice, and one that grows meanwhile is in the next listing too.

use std::ops::Range;

use counterfoil_forest::{self as forest, Error, Forest, page_size};
use counterfoil_proto::{
    event::{Event, event::Kind},
    ledger::{Goal, ListGoalsRequest, ListGoalsResponse},
};

use super::{
    Reader, bad_token,
    goals::{are_all, describe, is_plain_trace, named},
};
use crate::{
    Cause, RequestError,
    core::Replica,
    storage::{Groups, is_retired},
};

/// A page ends after so many heads, however few goals it has.
const HEADS: u64 = 10_000;

/// The size of the root log with its root, so that the cursor of another ledger or of a lost history fits nowhere. It has one
/// length, which is all that shows of it once it is encrypted.
fn cursor_at(forest: &Forest, heads: u64) -> Result<String, Error> {
    Ok(format!("{heads:016x}{:.16}", forest.log().root(heads)?.hex()))
}

/// The heads from `cursor` on. `None` if it is no place in this root log.
fn heads_after(forest: &Forest, cursor: &str) -> Result<Option<Range<u64>>, Error> {
    let end = forest.last_tree_head()?.size;
    if cursor.is_empty() {
        return Ok(Some(0..end));
    }
    match cursor.get(..16).and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
        Some(start) if start <= end && cursor_at(forest, start)? == cursor => Ok(Some(start..end)),
        _ => Ok(None),
    }
}

/// The heads that are left of `all` at the page with this `position`.
fn heads_left(all: &Range<u64>, position: &str) -> Option<Range<u64>> {
    if position.is_empty() {
        return Some(all.clone());
    }
    let (next, end) = position.split_once('-')?;
    let left = u64::from_str_radix(next, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    [all.start, left.start, left.end, all.end].is_sorted().then_some(left)
}

/// Reading a goal's content adds one of these to it. If that counted, whoever reads what has grown would never be done.
fn is_disclosure(event: Event) -> bool {
    matches!(event.kind, Some(Kind::Disclosed(_)))
}

struct Listing {
    groups: Groups,
    heads: Range<u64>,
    with_plain_traces: bool,
}

impl Listing {
    /// `goal`, if it is listed at the head that gave it so many `events`.
    fn at_head(
        &self,
        replica: &Replica,
        forest: &Forest,
        goal: &forest::Goal,
        events: u64,
    ) -> Result<Option<Goal>, Error> {
        let mut tree = forest.tree(goal.tree_id);
        if tree.size_at(self.heads.end)? != events {
            return Ok(None);
        }
        let is_left_out = is_retired(goal)
            || !self.groups.has_goal(forest, goal)?
            || are_all(&replica.storage, forest, goal.tree_id, tree.size_at(self.heads.start)?..events, is_disclosure)?
            || !self.with_plain_traces && is_plain_trace(&replica.storage, forest, goal.tree_id, events as u32)?;
        if is_left_out { Ok(None) } else { describe(replica, forest, goal).map(Some) }
    }

    /// Up to `size` goals from the head at `next` on, and where the next page starts.
    fn page(&self, replica: &Replica, forest: &Forest, mut next: u64, size: usize) -> Result<(Vec<Goal>, u64), Error> {
        let mut goals = Vec::new();
        for (head, tree_id) in forest.heads(next..self.heads.end.min(next + HEADS))? {
            if goals.len() == size {
                break;
            }
            let goal = forest.goal_with_tree(tree_id)?;
            match self.at_head(replica, forest, &goal, head.size) {
                // A damaged goal is listed with what is known of it, and hides no other.
                Err(error @ Error::Damaged(_)) => {
                    replica.storage.damage.suspect(Some(goal.key), &error);
                    goals.extend(self.groups.has_goal(forest, &goal)?.then(|| named(&goal)));
                }
                Err(Error::Gone(_)) => (),
                listed => goals.extend(listed?),
            }
            next += 1;
        }
        Ok((goals, next))
    }
}

impl Reader {
    pub(super) async fn list_grown(&self, request: ListGoalsRequest) -> Result<ListGoalsResponse, RequestError> {
        let ListGoalsRequest { grown_after, page_size: size, page_token, with_plain_traces, .. } = request.clone();
        let (cursor, position) = (grown_after.clone().unwrap_or_default(), self.page_position("grown", &page_token)?);
        if request
            != (ListGoalsRequest { grown_after, page_size: size, page_token, with_plain_traces, ..Default::default() })
        {
            return Err(Cause::Invalid.with("grown_after: it takes no filter, order, summary or count"));
        }
        if position.is_empty() {
            self.catch_up().await;
        }
        let foreign = || Cause::OutOfRange.with("grown_after: this ledger has given you no such cursor");
        let cursor = self.page_position("cursor", &cursor).map_err(|_| foreign())?;
        let all = self.replica.with(move |_, forest| heads_after(forest, &cursor)).await?.ok_or_else(foreign)?;
        let Range { start: next, end } = heads_left(&all, &position).ok_or_else(bad_token)?;
        let listing = Listing { groups: self.groups.clone(), heads: all.start..end, with_plain_traces };
        let page = self.replica.with(move |replica, forest| {
            Ok((listing.page(replica, forest, next, page_size(size))?, cursor_at(forest, end)?))
        });
        let ((goals, next), cursor) = page.await?;
        let page = ListGoalsResponse { goals, ..ListGoalsResponse::default() };
        Ok(match next < end {
            true => ListGoalsResponse {
                next_page_token: self.page_token("grown", format!("{next:016x}-{end:016x}"))?,
                ..page
            },
            false => ListGoalsResponse { cursor: Some(self.page_token("cursor", cursor)?), ..page },
        })
    }
}
