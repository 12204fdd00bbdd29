//! A goal's events.

use std::ops::Range;

use counterfoil_forest::{Error, Forest, Goal, page_size};
use counterfoil_proto::{
    event::{Entry, content::Value, event::Kind},
    ledger::{ListEventsRequest, ListEventsResponse},
    time,
};
use counterfoil_record::{entry, read_record};
use prost::Message;

use super::{PAGE_BYTES, Reader, bad_token};
use crate::{
    Cause, RequestError,
    core::Replica,
    storage::{
        EventReader, Groups, Location,
        disk::{
            Slot, damaged,
            rows::{HELD, held_key},
        },
    },
};

impl Reader {
    /// A page of a goal's events, with the goal.
    pub async fn list_events(&self, request: ListEventsRequest) -> Result<(Goal, ListEventsResponse), RequestError> {
        if !request.indexes.is_empty() {
            return self.events_at(request).await;
        }
        let (goal, start) = match request.page_token.as_str() {
            "" => (self.find_latest(&request.goal).await?, u64::from(request.start)),
            token => {
                let start = token.parse::<u32>().map_err(|_| bad_token())?;
                (self.find(&request.goal).await?, start.into())
            }
        };
        let groups = self.groups.clone();
        self.replica
            .with_goal(goal.key, move |replica, forest| {
                let size = forest.tree(goal.tree_id).size()?;
                let wanted = start..size.min(start + page_size(request.page_size) as u64);
                let entries =
                    entries(replica, forest, &groups, goal.tree_id, wanted, u64::MAX, request.withhold_content)?;
                let next = start + entries.len() as u64;
                let next_page_token = if next < size { next.to_string() } else { String::new() };
                Ok((goal, ListEventsResponse { entries, next_page_token }))
            })
            .await
    }

    /// As many of the events at the request's `indexes` as make a page.
    async fn events_at(&self, request: ListEventsRequest) -> Result<(Goal, ListEventsResponse), RequestError> {
        if request.indexes.len() > page_size(u32::MAX) {
            return Err(Cause::Invalid.with(format!("indexes: name up to {} events", page_size(u32::MAX))));
        }
        let (goal, groups) = (self.find_latest(&request.goal).await?, self.groups.clone());
        let (key, tree_id) = (goal.key, goal.tree_id);
        let page = self.replica.with_goal(key, move |replica, forest| {
            let size = forest.tree(tree_id).size()?;
            if let Some(index) = request.indexes.iter().find(|index| u64::from(**index) >= size) {
                return Ok(Err(Cause::NotFound.with(format!("the goal has no event #{index}"))));
            }
            let (mut page, mut bytes) = (Vec::new(), 0);
            for run in request.indexes.chunk_by(|a, b| a + 1 == *b) {
                let events = u64::from(run[0])..u64::from(run[0]) + run.len() as u64;
                let read = entries(replica, forest, &groups, tree_id, events, u64::MAX, request.withhold_content)?;
                bytes += read.iter().map(Message::encoded_len).sum::<usize>();
                let (is_whole, fits) = (read.len() == run.len(), bytes <= PAGE_BYTES);
                if fits || page.is_empty() {
                    page.extend(read);
                }
                if !is_whole || !fits {
                    break;
                }
            }
            Ok(Ok(page))
        });
        Ok((goal, ListEventsResponse { entries: page.await??, ..Default::default() }))
    }

    /// Whether any of `goal`'s content would go to this reader. It reads as far as the first, and so fails where that is damaged.
    pub(crate) async fn has_content(&self, goal: &Goal) -> Result<bool, RequestError> {
        let (tree_id, groups) = (goal.tree_id, self.groups.clone());
        self.replica
            .with_goal(goal.key, move |replica, forest| {
                let (size, mut next) = (forest.tree(tree_id).size()?, 0);
                while next < size {
                    let page = entries(replica, forest, &groups, tree_id, next..size.min(next + 1000), size, false)?;
                    if page.iter().any(shows_content) {
                        return Ok(true);
                    }
                    next += page.len() as u64;
                }
                Ok(false)
            })
            .await
    }

    /// Gives those of `entries` their content that are requests waiting for a person. The rest of a page that this makes too
    /// large stays as it is.
    pub(crate) async fn with_held_input(&self, goal: Goal, mut page: Vec<Entry>) -> Result<Vec<Entry>, RequestError> {
        let groups = self.groups.clone();
        self.replica
            .with_goal(goal.key, move |replica, forest| {
                let mut bytes = 0;
                for entry in &mut page {
                    if !is_held(replica, forest, &goal, entry)? {
                        continue;
                    }
                    let index = u64::from(entry.index());
                    entries(replica, forest, &groups, goal.tree_id, index..index + 1, u64::MAX, false)?
                        .pop()
                        .into_iter()
                        .for_each(|whole| *entry = whole);
                    bytes += entry.encoded_len();
                    if bytes > PAGE_BYTES {
                        break;
                    }
                }
                Ok(page)
            })
            .await
    }
}

pub(crate) fn shows_content(entry: &Entry) -> bool {
    entry.content.iter().any(|field| matches!(field.value, Some(Value::Text(_) | Value::Data(_))))
}

/// Whether `entry` is a request that waits for a person. The event after a request is its first decision, which has the time
/// under which it is listed.
fn is_held(replica: &Replica, forest: &Forest, goal: &Goal, entry: &Entry) -> Result<bool, Error> {
    if !read_record(&entry.record).map_err(damaged)?.asked {
        return Ok(false);
    }
    let next = u64::from(entry.index()) + 1;
    let decision = entries(replica, forest, &Groups::default(), goal.tree_id, next..next + 1, u64::MAX, true)?.pop();
    let Some(Kind::Decided(decided)) = decision.and_then(|entry| entry.event?.kind) else { return Ok(false) };
    let Some(lapse) = decided.lapse_time.filter(|lapse| time::to_nanos(lapse) >= replica.clock.now()) else {
        return Ok(false);
    };
    Ok(forest.get(HELD, &held_key(lapse, goal.key, entry.index()))?.is_some())
}

/// The id of the hold or the incident whose reason or file `entry` has. Those speak of all its goals.
fn hold_of(entry: &Entry) -> Option<&str> {
    match entry.event.as_ref()?.kind.as_ref()? {
        Kind::HoldPlaced(hold) | Kind::HoldLifted(hold) => Some(&hold.id),
        Kind::Incident(incident) => Some(&incident.id),
        _ => None,
    }
}

/// As many of a goal's `events` as make a page, and at least the first, for a reader of `groups` who will see `size` events.
pub(crate) fn entries(
    replica: &Replica,
    forest: &Forest,
    groups: &Groups,
    tree_id: u64,
    events: Range<u64>,
    size: u64,
    withhold: bool,
) -> Result<Vec<Entry>, Error> {
    let mut reader = EventReader::new(&replica.storage, forest);
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let mut tree = forest.tree(tree_id);
    for (slot, index) in Slot::read(&mut tree, events.clone())?.into_iter().zip(events) {
        let at = Location { tree_id, index: index as u32, slot };
        let event = reader.read_proven(at, tree.segment(index)?.leaf(index), !withhold)?;
        let with = |content| entry(at.index, size, event.record, content).map_err(damaged);
        let mut entry = with((!withhold).then_some(event.content))?;
        if let Some(hold) = hold_of(&entry).filter(|_| !withhold)
            && !groups.has_hold_id(forest, hold)?
        {
            entry = with(None)?;
        }
        bytes += entry.encoded_len();
        if bytes > PAGE_BYTES && !entries.is_empty() {
            break;
        }
        entries.push(entry);
    }
    Ok(entries)
}
