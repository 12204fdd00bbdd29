//! Finding goals by what their events say. The [index](super::index) has all but the goals that the judge has not reached, and a
//! search judges those itself, so that it sees every event that was acknowledged before it began.

use std::{
    collections::BTreeMap,
    ops::{ControlFlow, RangeInclusive},
    time::Duration,
};

use counterfoil_forest::{self as forest, Error, Forest, Listing, Order, page_size};
use counterfoil_proto::{
    ledger::{GetOverviewRequest, GetOverviewResponse, Goal, ListGoalsRequest, ListGoalsResponse},
    time,
};
use counterfoil_rules::Rule;
use counterfoil_views::{Judged, day_of};

use super::{
    Reader,
    goals::{describe, listing, named},
    index::{Entry, Position, Query, read_tallies},
};
use crate::{
    Cause, RequestError,
    storage::{
        disk::rows::{self, PENDING, REVISITS},
        group_of, is_retired,
    },
};

/// A search judges the goals of so many heads itself, and waits so long for the judge to come that close.
const OWN_HEADS: u64 = 5000;
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK: Duration = Duration::from_millis(200);
/// One that may be stale reads no more events than this, of the newest goals.
const QUICK_EVENTS: u64 = 50_000;
/// The least that a goal counts towards that.
const GOAL_AS_EVENTS: u64 = 100;
const DAY_SECONDS: i64 = 24 * 60 * 60;
const OVERVIEW_DAYS: i64 = 30;
const MOST_OVERVIEW_DAYS: i64 = 400;

/// The goals that the index has in an older state or not at all, as they are now, by tree id.
#[derive(Default)]
pub(crate) struct Fresh {
    entries: BTreeMap<u64, (forest::Goal, Entry)>,
    /// How many heads are left out.
    pub unjudged: u64,
}

/// Whether `request` needs the index.
pub(super) fn is_search(request: &ListGoalsRequest) -> bool {
    let ListGoalsRequest { page_size, page_token, since, until, order, with_plain_traces, allow_stale, .. } =
        request.clone();
    let rest = ListGoalsRequest::default();
    *request != ListGoalsRequest { page_size, page_token, since, until, order, with_plain_traces, allow_stale, ..rest }
}

/// The goals among `tree_ids` that the judge has yet to come to, each with its size. Or else by how many heads it is too far behind.
fn unjudged(
    forest: &Forest,
    tree_ids: &RangeInclusive<u64>,
    now: u64,
) -> Result<Result<Vec<(forest::Goal, u64)>, u64>, Error> {
    let position = Position::load(forest)?;
    let (lag, most) = (position.lag(forest)?, OWN_HEADS as usize + 1);
    if lag > OWN_HEADS {
        return Ok(Err(lag));
    }
    let is_due = |key: &[u8]| key < &now.to_be_bytes()[..];
    let waiting = [
        rows::scan(forest, PENDING, &[], |_| true, most)?,
        rows::scan(forest, REVISITS, &position.revisited.to_be_bytes(), is_due, most)?,
    ];
    if waiting.iter().any(|rows| rows.len() == most) {
        return Ok(Err(lag + most as u64));
    }
    let waiting = waiting.iter().flatten().filter_map(|(key, _)| key.last_chunk().copied().map(u64::from_be_bytes));
    let grown = forest.heads(position.heads..position.heads + lag)?.into_iter().map(|(_, tree_id)| tree_id);
    let mut all: Vec<u64> = grown.chain(waiting).filter(|tree_id| tree_ids.contains(tree_id)).collect();
    all.sort_unstable();
    all.dedup();
    let mut goals = Vec::new();
    for tree_id in all {
        // A goal whose size cannot be read is found to be damaged when it is judged.
        let size = forest.tree(tree_id).size().unwrap_or(u64::MAX);
        if !Entry::load(forest, tree_id)?.is_current(size, now) {
            goals.extend(Some((forest.goal_with_tree(tree_id)?, size)).filter(|(goal, _)| !is_retired(goal)));
        }
    }
    Ok(Ok(goals))
}

impl Fresh {
    /// Gives `visit` the tree id of each goal among `tree_ids` that `query` finds, in this `order`, until it has had enough.
    pub fn visit(
        &self,
        forest: &Forest,
        query: &Query,
        tree_ids: RangeInclusive<u64>,
        order: Order,
        mut visit: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut fitting = Vec::new();
        for (tree_id, (goal, entry)) in self.entries.iter().filter(|(tree_id, _)| tree_ids.contains(tree_id)) {
            fitting.extend(query.fits(*tree_id, entry, || Ok(named(goal).goal))?.then_some(*tree_id));
        }
        // The next is last.
        if order == Order::OldestFirst {
            fitting.reverse();
        }
        let mut flow = ControlFlow::Continue(());
        query.visit(forest, tree_ids, order, |found| {
            let is_before = |fresh: &mut u64| if order == Order::OldestFirst { *fresh < found } else { *fresh > found };
            let earlier = std::iter::from_fn(|| fitting.pop_if(is_before));
            flow = earlier.chain(Some(found).filter(|it| !self.entries.contains_key(it))).try_for_each(&mut visit);
            flow
        })?;
        if flow.is_continue() {
            let _ = fitting.into_iter().rev().try_for_each(visit);
        }
        Ok(())
    }

    pub fn entry(&self, forest: &Forest, tree_id: u64) -> Result<Entry, Error> {
        self.entries.get(&tree_id).map_or_else(|| Entry::load(forest, tree_id), |(_, entry)| Ok(entry.clone()))
    }
}

impl Reader {
    /// Judges the goals among `tree_ids` that the judge has not reached. Unless it `may_be_stale`, that is all of them.
    pub(crate) async fn fresh(&self, tree_ids: RangeInclusive<u64>, may_be_stale: bool) -> Result<Fresh, RequestError> {
        let (clock, mut fresh, mut read) = (&self.replica.clock, Fresh::default(), 0_u64);
        let started = clock.monotonic();
        let goals = loop {
            let tree_ids = tree_ids.clone();
            match self.replica.with(move |replica, forest| unjudged(forest, &tree_ids, replica.clock.now())).await? {
                Ok(goals) => break goals,
                Err(unjudged) if may_be_stale => return Ok(Fresh { unjudged, ..fresh }),
                Err(heads) if clock.since(started) > PATIENCE => {
                    return Err(Cause::Unavailable.with(format!(
                        "the ledger has yet to judge the goals of {heads} heads, so a search could miss some; try again later, or allow a stale answer"
                    )));
                }
                Err(_) => {
                    let _waiting = self.replica.waiting_searches.subscribe();
                    self.replica.scheduler.sleep(LOOK).await;
                }
            }
        };
        for (goal, size) in goals.into_iter().rev() {
            if may_be_stale && read.saturating_add(size) > QUICK_EVENTS {
                fresh.unjudged += 1;
                continue;
            }
            let now = clock.timestamp();
            let judged = self.consult_all(&goal, move |state, contents| {
                let judged = Judged::from(state.judge(now, contents));
                Entry::new(state, &judged)
            });
            let entry = match judged.await {
                // It is another group's, or has just been retired.
                Err(why) if matches!(why.cause, Cause::NotFound | Cause::Retired) => continue,
                Err(why) if why.cause == Cause::Damaged => {
                    let damaged = goal.clone();
                    Entry::default().damaged(self.replica.with(move |_, forest| group_of(forest, &damaged)).await?)
                }
                entry => entry?,
            };
            read += u64::from(entry.events).max(GOAL_AS_EVENTS);
            fresh.entries.insert(goal.tree_id, (goal, entry));
        }
        Ok(fresh)
    }

    /// One page of the goals that fit `request`, with their summaries.
    pub(super) async fn search(&self, request: ListGoalsRequest) -> Result<ListGoalsResponse, RequestError> {
        if !request.rule.is_empty() {
            request.rule.parse::<Rule>().map_err(|why| Cause::Invalid.with(format!("rule: {why}")))?;
        }
        let all = Listing { page_token: "", ..listing(&request) }.tree_ids()?;
        let (page, order) = (listing(&request).tree_ids()?, listing(&request).order);
        let fresh = self.fresh(if request.with_count { &all } else { &page }.clone(), request.allow_stale).await?;
        let mut query = Query::new(&request, &self.groups);
        if !request.subject.is_empty() {
            query.restrict_to(self.goals_about(&request.subject).await?.iter().map(|goal| goal.tree_id));
        }
        self.replica
            .with(move |replica, forest| {
                let (size, mut found, mut count) = (page_size(request.page_size), Vec::new(), 0);
                fresh.visit(forest, &query, page, order, |tree_id| {
                    found.push(tree_id);
                    if found.len() > size { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })?;
                if request.with_count {
                    fresh.visit(forest, &query, all, Order::OldestFirst, |_| {
                        count += 1;
                        ControlFlow::Continue(())
                    })?;
                }
                let next = found.get(size).map(|tree_id| forest.goal_with_tree(*tree_id)).transpose()?;
                let goal = |tree_id: &u64| {
                    let found = forest.goal_with_tree(*tree_id)?;
                    // A damaged goal is listed with what is known of it, and hides no other.
                    let goal = describe(replica, forest, &found).unwrap_or_else(|error| {
                        replica.storage.damage.suspect(Some(found.key), &error);
                        named(&found)
                    });
                    Ok(Goal { summary: fresh.entry(forest, *tree_id)?.summary, ..goal })
                };
                Ok(ListGoalsResponse {
                    goals: found.iter().take(size).map(goal).collect::<Result<_, Error>>()?,
                    next_page_token: next.map(|goal| goal.page_token()).unwrap_or_default(),
                    count: request.with_count.then_some(count),
                    unjudged: Some(fresh.unjudged).filter(|heads| *heads > 0),
                    cursor: None,
                })
            })
            .await
    }

    pub(crate) async fn overview(&self, request: GetOverviewRequest) -> Result<GetOverviewResponse, RequestError> {
        let last = day_of(request.until.unwrap_or_else(|| self.replica.clock.timestamp()));
        let first = day_of(
            request.since.unwrap_or(time::Timestamp { seconds: last.seconds - OVERVIEW_DAYS * DAY_SECONDS, nanos: 0 }),
        );
        if !(0..=MOST_OVERVIEW_DAYS * DAY_SECONDS).contains(&(last.seconds - first.seconds)) {
            return Err(Cause::Invalid.with(format!("since: must lie up to {MOST_OVERVIEW_DAYS} days before `until`")));
        }
        self.catch_up().await;
        let groups = self.groups.clone();
        self.replica
            .with(move |_, forest| {
                let unjudged = Position::load(forest)?.backlog(forest)?.heads;
                Ok(GetOverviewResponse { tallies: read_tallies(forest, &groups, first..=last)?, unjudged })
            })
            .await
    }
}
