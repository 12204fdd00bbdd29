//! What people and runtimes must act on: the requests that are held, and the notices of stops and answers.

use std::{
    future::ready,
    ops::{ControlFlow, Range},
    sync::Arc,
    time::Duration,
};

use counterfoil_forest::page_size;
use counterfoil_proto::ledger::{
    HeldRequest, ListHeldRequestsRequest, ListHeldRequestsResponse, WatchRequest, WatchResponse, watch_response::Notice,
};
use counterfoil_tlog::GoalKey;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::{PAGE_BYTES, PASSED_OVER, Reader, bad_token};
use crate::{
    Cause, RequestError,
    storage::disk::rows::{self, HELD, NOTICES},
};

const NOTICES_AT_ONCE: usize = 64;
const CUT_OFF: Duration = Duration::from_secs(1);

impl Reader {
    pub(crate) async fn list_held_requests(
        &self,
        request: ListHeldRequestsRequest,
    ) -> Result<ListHeldRequestsResponse, RequestError> {
        let from = hex::decode(self.page_position("held requests", &request.page_token)?)
            .map_err(|_| bad_token())?
            .max(self.replica.clock.now().to_be_bytes().into());
        let goal = match request.goal.as_str() {
            "" => None,
            name => Some(self.find_latest(name).await?.key),
        };
        let groups = self.groups.clone();
        if !groups.are_all() {
            // A goal's group is found only once the goal is published.
            self.catch_up().await;
        }
        let page = self.replica.with(move |_, forest| {
            let (mut page, mut seen, mut passed_over, mut bytes) = (ListHeldRequestsResponse::default(), 0, 0, 0);
            rows::visit(forest, HELD, &from, |key, row| {
                let held: HeldRequest = rows::message(row)?;
                let is_own = groups.has_key(forest, GoalKey::of(&held.goal))?;
                if passed_over == PASSED_OVER || is_own && (seen == page_size(request.page_size) || bytes > PAGE_BYTES)
                {
                    page.next_page_token = hex::encode(key);
                    return Ok(ControlFlow::Break(()));
                }
                *(if is_own { &mut seen } else { &mut passed_over }) += 1;
                let is_theirs = request.approver.is_empty()
                    || held.approvers.contains(&request.approver) && !held.approved_by.contains(&request.approver);
                if is_own && is_theirs && goal.is_none_or(|goal| goal == GoalKey::of(&held.goal)) {
                    bytes += held.encoded_len();
                    page.requests.push(held);
                }
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(page)
        });
        let page = page.await?;
        Ok(ListHeldRequestsResponse {
            next_page_token: self.page_token("held requests", page.next_page_token)?,
            ..page
        })
    }

    /// The notices after `request.after`, without end. Each is read from the disk, so a slow reader costs no memory.
    pub(crate) fn watch(
        self: &Arc<Self>,
        request: WatchRequest,
        stopping: CancellationToken,
    ) -> Result<impl Stream<Item = Result<WatchResponse, RequestError>> + use<>, RequestError> {
        let (WatchRequest { goal, after }, present) = (request, *self.replica.noticed.borrow());
        if after > present && self.replica.progress().is_standby {
            return Err(Cause::Unavailable.with("this standby has not reached that notice yet; watch again"));
        }
        if after > present {
            return Err(Cause::OutOfRange.with("after: this ledger has given no notice with that number; watch from 0"));
        }
        let groups = self.groups.clone();
        let is_wanted =
            move |notice: &WatchResponse| (goal.is_empty() || notice.goal == goal) && groups.has(&notice.group);
        let mark = WatchResponse { number: present, notice: Some(Notice::CaughtUp(true)), ..Default::default() };
        let notices = |numbers| {
            let is_wanted = is_wanted.clone();
            self.clone().notices(numbers, stopping.clone()).try_filter(move |notice| ready(is_wanted(notice)))
        };
        Ok(notices(after..present).chain(stream::iter([Ok(mark)])).chain(notices(present..u64::MAX)))
    }

    /// Returns once the bucket has been out of sight for a while. Another ledger may then be giving notices that this one lacks.
    async fn cut_off(&self) -> RequestError {
        loop {
            self.replica.until(|progress| progress.fault.is_some()).await;
            if !self.replica.within(CUT_OFF, |progress| progress.fault.is_none()).await {
                return Cause::Unavailable.with("the ledger cannot follow its bucket; watch again");
            }
        }
    }

    /// Those that follow each of `numbers`.
    fn notices(
        self: Arc<Self>,
        numbers: Range<u64>,
        stopping: CancellationToken,
    ) -> impl Stream<Item = Result<WatchResponse, RequestError>> {
        let pages = stream::try_unfold((self, stopping, numbers), async |(reader, stopping, numbers)| {
            if numbers.is_empty() {
                return Ok(None);
            }
            let (Range { start: after, end }, mut noticed) = (numbers, reader.replica.noticed.subscribe());
            let last = tokio::select! {
                biased;
                () = stopping.cancelled() => return Err(Cause::Unavailable.with("the ledger is stopping; watch again")),
                Ok(last) = noticed.wait_for(|last| *last > after) => *last,
                why = reader.cut_off(), if reader.replica.storage.bucket.is_some() => return Err(why),
            };
            let last = last.min(end);
            let page = reader.replica.with(move |_, forest| {
                let is_synced = |key: &[u8]| key <= &last.to_be_bytes()[..];
                let rows = rows::scan(forest, NOTICES, &(after + 1).to_be_bytes(), is_synced, NOTICES_AT_ONCE)?;
                rows.iter().map(|(_, row)| rows::message(row)).collect::<Result<Vec<WatchResponse>, _>>()
            });
            let page = page.await?;
            let after = page.last().map_or(last, |notice| notice.number);
            Ok::<_, RequestError>(Some((stream::iter(page.into_iter().map(Ok)), (reader, stopping, after..end))))
        });
        pages.try_flatten()
    }
}
