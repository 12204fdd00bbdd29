//! Listing and describing goals.

use std::ops::Range;

use counterfoil_forest::{self as forest, Error, Forest, Listing, page_size};
use counterfoil_infer::is_plain_span;
use counterfoil_proto::{
    event::{Event, event::Kind},
    ledger::{GetGoalResponse, Goal, ListGoalsRequest, ListGoalsResponse, Order},
    time,
};
use counterfoil_record::{entry, read_record};
use counterfoil_tlog::{GoalKey, Hash};

use super::{PASSED_OVER, Reader, index::Entry, search::is_search};
use crate::{
    RequestError,
    core::Replica,
    storage::{
        EventReader, Groups, Location, Storage,
        disk::{
            Slot, damaged,
            rows::{self, SUBJECTS},
        },
        is_retired,
        packs::Piece,
        retirement,
    },
};

/// Most goals show what they are in their first event, so ever more are read only while all are plain. A goal with more
/// events than the last of these is listed.
const LOOKS: [u64; 3] = [1, 32, 4096];

fn is_plain(event: Event) -> bool {
    matches!(event.kind, Some(Kind::Limits(_) | Kind::Directive(_) | Kind::Disclosed(_) | Kind::Signed(_)))
        || is_plain_span(&event)
}

pub(super) fn is_plain_trace(storage: &Storage, forest: &Forest, tree_id: u64, events: u32) -> Result<bool, Error> {
    // The index knows, unless the judge is behind. That saves fetching a pack for each goal of a listing.
    if Piece::packed_events(forest, tree_id)? > 0
        && let entry = Entry::load(forest, tree_id)?
        && entry.events == events
    {
        return Ok(!entry.is_listed());
    }
    are_all(storage, forest, tree_id, 0..events.into(), is_plain)
}

/// Whether each of a goal's `events` `fits`. Too many to read do not.
pub(super) fn are_all(
    storage: &Storage,
    forest: &Forest,
    tree_id: u64,
    events: Range<u64>,
    fits: fn(Event) -> bool,
) -> Result<bool, Error> {
    let (mut reader, mut hashes) = (EventReader::new(storage, forest), forest.tree(tree_id));
    let mut start = events.start;
    for end in LOOKS.map(|look| events.end.min(events.start + look)) {
        for (slot, index) in Slot::read(&mut hashes, start..end)?.into_iter().zip(start..) {
            let at = Location { tree_id, index: index as u32, slot };
            let record = reader.read_proven(at, hashes.segment(index)?.leaf(index), false)?.record;
            if !read_record(record).map_err(damaged)?.event.is_some_and(fits) {
                return Ok(false);
            }
        }
        if end == events.end {
            return Ok(true);
        }
        start = end;
    }
    Ok(false)
}

/// The goals of `groups` in which an event lists `subject`.
fn about(forest: &Forest, groups: &Groups, subject: &str) -> Result<Vec<forest::Goal>, Error> {
    let subject = GoalKey::of(subject).0;
    let rows = rows::scan(forest, SUBJECTS, &subject, |key| key.starts_with(&subject), usize::MAX)?;
    let keys = rows.iter().filter_map(|(key, _)| key.last_chunk().copied().map(GoalKey));
    keys.filter_map(|key| groups.goal(forest, key).map(|it| it.filter(|it| !is_retired(it))).transpose()).collect()
}

/// One page of the goals of `groups`, and the position of the next.
fn list(forest: &Forest, groups: &Groups, listing: &Listing<'_>) -> Result<(Vec<forest::Goal>, String), Error> {
    if groups.are_all() {
        return forest.list(listing);
    }
    let (mut own, mut passed_over, mut position) = (Vec::new(), 0, listing.page_token.to_owned());
    loop {
        let (goals, next) = forest.list(&Listing { page_size: 0, page_token: &position, ..listing.clone() })?;
        for goal in goals {
            let is_own = groups.has_goal(forest, &goal)?;
            if passed_over == PASSED_OVER || is_own && own.len() == page_size(listing.page_size) {
                return Ok((own, goal.page_token()));
            }
            passed_over += usize::from(!is_own);
            own.extend(is_own.then_some(goal));
        }
        if next.is_empty() {
            return Ok((own, next));
        }
        position = next;
    }
}

pub(super) fn listing(request: &ListGoalsRequest) -> Listing<'_> {
    Listing {
        since: request.since.as_ref().map(time::to_nanos),
        until: request.until.as_ref().map(time::to_nanos),
        order: if request.order() == Order::Newest { forest::Order::NewestFirst } else { forest::Order::OldestFirst },
        page_size: request.page_size,
        page_token: &request.page_token,
    }
}

impl Reader {
    pub(crate) async fn list_goals(&self, request: ListGoalsRequest) -> Result<ListGoalsResponse, RequestError> {
        if request.grown_after.is_some() {
            return self.list_grown(request).await;
        }
        let page_token = self.page_position("goals", &request.page_token)?;
        let page = self.goals_from(ListGoalsRequest { page_token, ..request }).await?;
        Ok(ListGoalsResponse { next_page_token: self.page_token("goals", page.next_page_token)?, ..page })
    }

    /// The goals in which an event lists `subject`.
    pub(crate) async fn goals_about(&self, subject: &str) -> Result<Vec<forest::Goal>, RequestError> {
        let (subject, groups) = (subject.to_owned(), self.groups.clone());
        self.replica.with(move |_, forest| about(forest, &groups, &subject)).await
    }

    /// As [`Self::list_goals`], with positions in place of page tokens.
    async fn goals_from(&self, request: ListGoalsRequest) -> Result<ListGoalsResponse, RequestError> {
        if request.page_token.is_empty() {
            self.catch_up().await;
        }
        if is_search(&request) {
            return self.search(request).await;
        }
        let groups = self.groups.clone();
        let page = self.replica.with(move |replica, forest| {
            let (goals, next_page_token) = list(forest, &groups, &listing(&request))?;
            let mut listed = Vec::with_capacity(goals.len());
            for found in goals.into_iter().filter(|goal| !is_retired(goal)) {
                let mut goal = named(&found);
                let is_listed = describe(replica, forest, &found).and_then(|described| {
                    goal = described;
                    Ok(request.with_plain_traces
                        || !is_plain_trace(&replica.storage, forest, found.tree_id, goal.events)?)
                });
                match is_listed {
                    Ok(false) | Err(Error::Gone(_)) => continue,
                    Ok(true) => (),
                    // A damaged goal is listed with what is known of it, and hides no other.
                    Err(error @ Error::Damaged(_)) => replica.storage.damage.suspect(Some(found.key), &error),
                    Err(error) => return Err(error),
                }
                listed.push(goal);
            }
            Ok((listed, next_page_token))
        });
        let (goals, next_page_token) = page.await?;
        Ok(ListGoalsResponse { goals, next_page_token, ..ListGoalsResponse::default() })
    }

    /// The goal with this id or key, even if it has been retired.
    pub async fn get_goal(&self, name: &str) -> Result<GetGoalResponse, RequestError> {
        self.catch_up().await;
        let goal = self.find_tree(name).await?;
        self.replica
            .with_goal(goal.key, move |replica, forest| {
                Ok(GetGoalResponse { goal: Some(describe(replica, forest, &goal)?) })
            })
            .await
    }
}

/// What is known of `goal` without reading it.
pub(super) fn named(goal: &forest::Goal) -> Goal {
    let (id, first_seen) = (String::from_utf8_lossy(&goal.label).into_owned(), Some(time::from_nanos(goal.tree_id)));
    Goal { goal: id, key: goal.key.to_string(), first_seen, ..Goal::default() }
}

pub(super) fn describe(replica: &Replica, forest: &Forest, goal: &forest::Goal) -> Result<Goal, Error> {
    let (witnessed, mut tree) = (replica.progress().witnessed, forest.tree(goal.tree_id));
    let (events, witnessed_events) = (tree.size()? as u32, tree.size_at(witnessed.size)? as u32);
    let last = if is_retired(goal) { retirement(forest, goal.tree_id)? } else { None };
    // That event may have no head yet.
    let is_counted =
        |record| Ok::<_, Error>(tree.leaves(u64::from(events) - 1..events.into())? == [Hash::leaf(record)]);
    let events = events + u32::from(last.as_deref().map(is_counted).transpose()? == Some(false));
    let retirement = last.map(|record| entry(events - 1, events.into(), &record, None).map_err(damaged)).transpose()?;
    Ok(Goal { events, witnessed_events, retirement, ..named(goal) })
}
