//! What people and runtimes must act on: the requests that are held, and the notices of stops and answers.

use std::{future::ready, ops::Range, sync::Arc, time::Duration};

use counterfoil_forest::page_size;
use counterfoil_proto::{
    ledger::{
        HeldRequest, ListHeldRequestsRequest, ListHeldRequestsResponse, WatchRequest, WatchResponse,
        watch_response::Notice,
    },
    time,
};
use counterfoil_tlog::GoalKey;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{PAGE_BYTES, bad_token};
use crate::{
    Ledger,
    store::rows::{self, HELD, NOTICES},
};

const NOTICES_AT_ONCE: usize = 64;
const CUT_OFF: Duration = Duration::from_secs(1);

impl Ledger {
    pub(crate) async fn list_held_requests(
        self: &Arc<Self>,
        request: ListHeldRequestsRequest,
    ) -> Result<ListHeldRequestsResponse, Status> {
        let from =
            hex::decode(&request.page_token).map_err(|_| bad_token())?.max(time::now_nanos().to_be_bytes().into());
        let goal = match request.goal.as_str() {
            "" => None,
            name => Some(self.find_latest(name).await?.key),
        };
        self.with(move |_, forest| {
            let (size, mut page, mut bytes) = (page_size(request.page_size), ListHeldRequestsResponse::default(), 0);
            for ((key, row), seen) in rows::scan(forest, HELD, &from, |_| true, size + 1)?.into_iter().zip(0..) {
                if seen == size || bytes > PAGE_BYTES {
                    page.next_page_token = hex::encode(key);
                    break;
                }
                let held: HeldRequest = rows::message(&row)?;
                let is_theirs = request.approver.is_empty() || held.approvers.contains(&request.approver);
                if is_theirs && goal.is_none_or(|goal| goal == GoalKey::of(&held.goal)) {
                    bytes += held.encoded_len();
                    page.requests.push(held);
                }
            }
            Ok(page)
        })
        .await
    }

    /// The notices after `request.after`, without end, and if there is a `group` only its own. Each is
    /// read from the disk, so a slow reader costs no memory.
    pub(crate) fn watch(
        self: &Arc<Self>,
        request: WatchRequest,
        group: Option<String>,
        stopping: CancellationToken,
    ) -> Result<impl Stream<Item = Result<WatchResponse, Status>> + use<>, Status> {
        let (WatchRequest { goal, after }, present) = (request, *self.noticed.borrow());
        if after > present && self.progress().is_standby {
            return Err(Status::unavailable("this standby has not reached that notice yet; watch again"));
        }
        if after > present {
            return Err(Status::out_of_range("after: this ledger has given no notice with that number; watch from 0"));
        }
        let is_wanted = move |notice: &WatchResponse| {
            (goal.is_empty() || notice.goal == goal) && group.as_ref().is_none_or(|group| *group == notice.group)
        };
        let mark = WatchResponse { number: present, notice: Some(Notice::CaughtUp(true)), ..Default::default() };
        let notices = |numbers| {
            let is_wanted = is_wanted.clone();
            self.clone().notices(numbers, stopping.clone()).try_filter(move |notice| ready(is_wanted(notice)))
        };
        Ok(notices(after..present).chain(stream::iter([Ok(mark)])).chain(notices(present..u64::MAX)))
    }

    /// Returns once the bucket has been out of sight for a while. Another ledger may then be giving notices that this one lacks.
    async fn cut_off(&self) -> Status {
        loop {
            self.until(|progress| progress.fault.is_some()).await;
            if !self.within(CUT_OFF, |progress| progress.fault.is_none()).await {
                return Status::unavailable("the ledger cannot follow its bucket; watch again");
            }
        }
    }

    /// Those that follow each of `numbers`.
    fn notices(
        self: Arc<Self>,
        numbers: Range<u64>,
        stopping: CancellationToken,
    ) -> impl Stream<Item = Result<WatchResponse, Status>> {
        let pages = stream::try_unfold((self, stopping, numbers), async |(ledger, stopping, numbers)| {
            if numbers.is_empty() {
                return Ok(None);
            }
            let (Range { start: after, end }, mut noticed) = (numbers, ledger.noticed.subscribe());
            let last = tokio::select! {
                biased;
                () = stopping.cancelled() => return Err(Status::unavailable("the ledger is stopping; watch again")),
                Ok(last) = noticed.wait_for(|last| *last > after) => *last,
                why = ledger.cut_off(), if ledger.bucket.is_some() => return Err(why),
            };
            let last = last.min(end);
            let page = ledger.with(move |_, forest| {
                let is_synced = |key: &[u8]| key <= &last.to_be_bytes()[..];
                let rows = rows::scan(forest, NOTICES, &(after + 1).to_be_bytes(), is_synced, NOTICES_AT_ONCE)?;
                rows.iter().map(|(_, row)| rows::message(row)).collect::<Result<Vec<WatchResponse>, _>>()
            });
            let page = page.await?;
            let after = page.last().map_or(last, |notice| notice.number);
            Ok::<_, Status>(Some((stream::iter(page.into_iter().map(Ok)), (ledger, stopping, after..end))))
        });
        pages.try_flatten()
    }
}
