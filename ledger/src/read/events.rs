//! A goal's events, and the delegation tree that they make.

use std::{ops::Range, sync::Arc};

use counterfoil_audit::{entry, read_record, tree::Builder};
use counterfoil_forest::{Error, Forest, page_size};
use counterfoil_proto::{
    event::Entry,
    ledger::{Goal, ListEventsRequest, ListEventsResponse, Node},
};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::{
    Ledger,
    store::{Slot, content, damaged, journal},
};

/// A page takes no further entry once it has this size, which keeps it under gRPC's usual limit of 4 MiB.
const PAGE_BYTES: usize = 1 << 20;
/// A tree is built in memory, so only this many are built at once.
static TREES: Semaphore = Semaphore::const_new(2);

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
        for (slot, index) in Slot::read(&mut forest.tree(birth), events.clone())?.into_iter().zip(events) {
            let (record, extent) = records.read(slot)?;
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

    pub(crate) async fn tree(self: &Arc<Self>, name: &str) -> Result<(Goal, Vec<Node>), Status> {
        let goal = self.find_latest(name).await?;
        let turn = TREES.acquire().await;
        self.with(move |ledger, forest| {
            let (_turn, described) = (turn, ledger.describe(forest, &goal)?);
            let (mut records, mut builder) = (journal::Reader::new(forest), Builder::default());
            for slot in Slot::read(&mut forest.tree(goal.birth), 0..described.events.into())? {
                builder.push(read_record(records.read(slot)?.0).map_err(damaged)?.event.unwrap_or_default());
            }
            Ok((described, builder.finish()))
        })
        .await
    }
}
