//! A goal's events, and the delegation tree that they make.

use std::{ops::Range, sync::Arc};

use counterfoil_audit::{entry, limits, read_record, tree::Builder};
use counterfoil_forest::{Error, Forest, page_size};
use counterfoil_proto::{
    event::Entry,
    ledger::{Goal, ListEventsRequest, ListEventsResponse, Node},
};
use prost::Message;
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::Status;

use crate::{
    Ledger,
    store::{Slot, content, damaged, journal},
};

/// A page takes no further entry once it has this size, which keeps it under gRPC's usual limit of 4 MiB.
const PAGE_BYTES: usize = 1 << 20;
/// A tree is held in memory until it has been sent. All together, trees may have as many events as the largest goal.
static TREE_EVENTS: Semaphore = Semaphore::const_new(limits::GOAL_EVENTS);

/// A goal with its delegation tree.
pub(crate) struct Tree {
    pub goal: Goal,
    pub nodes: Vec<Node>,
    /// To be kept for as long as the nodes are, in whatever form.
    pub room: SemaphorePermit<'static>,
}

impl Ledger {
    pub(crate) async fn list_events(
        self: &Arc<Self>,
        request: ListEventsRequest,
    ) -> Result<ListEventsResponse, Status> {
        let (goal, start) = match request.page_token.as_str() {
            "" => (self.find_latest(&request.goal).await?, u64::from(request.start)),
            token => {
                let start = token
                    .parse::<u32>()
                    .map_err(|_| Status::invalid_argument("page_token is not one that this listing gave"))?;
                (self.find(&request.goal).await?, start.into())
            }
        };
        self.with(move |ledger, forest| {
            let size = forest.tree(goal.birth).size()?;
            let wanted = start..size.min(start + page_size(request.page_size) as u64);
            let entries = ledger.entries(forest, goal.birth, wanted, request.withhold_content)?;
            let next = start + entries.len() as u64;
            Ok(ListEventsResponse {
                entries,
                next_page_token: if next < size { next.to_string() } else { String::new() },
            })
        })
        .await
    }

    /// As many of a goal's `events` as make a page, and at least the first.
    pub(super) fn entries(
        &self,
        forest: &Forest,
        birth: u64,
        events: Range<u64>,
        withhold: bool,
    ) -> Result<Vec<Entry>, Error> {
        let (mut records, mut content) = (journal::Reader::new(forest), content::Reader::new(&self.content));
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut tree = forest.tree(birth);
        for (slot, index) in Slot::read(&mut tree, events.clone())?.into_iter().zip(events) {
            let (record, extent) = records.read_proven(slot, tree.segment(index)?.leaf(index))?;
            let content = (!withhold).then(|| content.read(extent)).transpose()?;
            let entry = entry(index as u32, record, content.as_deref()).map_err(damaged)?;
            bytes += entry.encoded_len();
            if bytes > PAGE_BYTES && !entries.is_empty() {
                break;
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    pub(crate) async fn tree(self: &Arc<Self>, name: &str) -> Result<Tree, Status> {
        let found = self.find_latest(name).await?;
        let birth = found.birth;
        let goal = self.with(move |ledger, forest| ledger.describe(forest, &found)).await?;
        let room = TREE_EVENTS.acquire_many(goal.events).await.map_err(|why| Status::internal(why.to_string()))?;
        self.with(move |_, forest| {
            let (mut records, mut builder) = (journal::Reader::new(forest), Builder::default());
            let (mut tree, events) = (forest.tree(birth), 0..u64::from(goal.events));
            for (slot, index) in Slot::read(&mut tree, events.clone())?.into_iter().zip(events) {
                let (record, _) = records.read_proven(slot, tree.segment(index)?.leaf(index))?;
                builder.push(read_record(record).map_err(damaged)?.event.unwrap_or_default());
            }
            Ok(Tree { goal, nodes: builder.finish(), room })
        })
        .await
    }
}
