//! Reading the feed. A cursor is the number of an alert.

use std::{ops::ControlFlow, time::Duration};

use counterfoil_forest::{Error, Forest, page_size};
use counterfoil_proto::{
    ledger::{Alert, ReadFeedRequest, ReadFeedResponse},
    time::span_nanos,
};
use tokio_util::sync::CancellationToken;

use super::{PASSED_OVER, Reader, index::Position};
use crate::{
    Cause, RequestError,
    storage::{
        Groups,
        disk::rows::{self, FEED},
    },
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How often a reader who waits looks by itself, since nothing wakes it on a standby.
const LOOK: Duration = Duration::from_millis(250);

/// The alerts of `groups` after the one with the number `after`, or after the last. `None` if the feed has not come that far.
fn page(forest: &Forest, groups: &Groups, after: Option<u64>, size: usize) -> Result<Option<ReadFeedResponse>, Error> {
    let position = Position::load(forest)?;
    // This comes first, so that a goal which is judged meanwhile is counted here or has its alerts on the page.
    let unjudged = position.backlog(forest)?.heads;
    let (mut last, mut alerts, mut passed_over) = (after.unwrap_or(position.alerts), Vec::new(), 0);
    if last > position.alerts {
        return Ok(None);
    }
    let mut is_cut_short = false;
    rows::visit(forest, FEED, &(last + 1).to_be_bytes(), |key, row| {
        is_cut_short = alerts.len() == size || passed_over == PASSED_OVER;
        if is_cut_short {
            return Ok(ControlFlow::Break(()));
        }
        last = key.first_chunk().copied().map_or(last, u64::from_be_bytes);
        match rows::message::<Alert>(row)? {
            alert if groups.has(&alert.group) => alerts.push(Alert { cursor: last.to_string(), ..alert }),
            _ => passed_over += 1,
        }
        Ok(ControlFlow::Continue(()))
    })?;
    // The last alerts may have gone with their goal.
    last = if is_cut_short { last } else { last.max(position.alerts) };
    let (cursor, caught_up) = (last.to_string(), last >= Position::load(forest)?.alerts);
    Ok(Some(ReadFeedResponse { alerts, cursor, caught_up, unjudged }))
}

impl Reader {
    /// The next alerts. It waits for one as long as `request` says, or until the ledger is `stopping`.
    pub async fn read_feed(
        &self,
        request: ReadFeedRequest,
        stopping: &CancellationToken,
    ) -> Result<ReadFeedResponse, RequestError> {
        let foreign = |_| Cause::Invalid.with("after: give the `cursor` of an alert, or `now`, or leave it out");
        let mut after = match request.after.as_str() {
            "now" => None,
            "" => Some(0),
            cursor => Some(cursor.parse::<u64>().map_err(foreign)?),
        };
        let wait = request.wait.map_or(Ok(0), |wait| u64::try_from(span_nanos(wait))).map(Duration::from_nanos);
        let wait = wait.ok().filter(|wait| *wait <= LONGEST_WAIT);
        let wait = wait.ok_or_else(|| Cause::Invalid.with("wait: must be from 0 to a minute"))?;
        // Whoever does not wait wants to know how things stand, and events that have no head yet would not count as unjudged.
        if wait.is_zero() {
            self.catch_up().await;
        }
        let (replica, mut alerted) = (&self.replica, self.replica.alerted.subscribe());
        let started = replica.clock.monotonic();
        loop {
            let groups = self.groups.clone();
            let read = replica.with(move |_, forest| page(forest, &groups, after, page_size(request.page_size)));
            let page = read.await?.ok_or_else(|| match replica.progress().is_standby {
                true => Cause::Unavailable.with("this standby has not reached that alert yet; ask again"),
                false => Cause::OutOfRange.with("after: this ledger has given no alert with that cursor"),
            })?;
            let left = wait.saturating_sub(replica.clock.since(started));
            if !page.alerts.is_empty() || !page.caught_up || left.is_zero() || stopping.is_cancelled() {
                return Ok(page);
            }
            after = page.cursor.parse().ok();
            replica.scheduler.timeout(left.min(LOOK), alerted.changed()).await;
        }
    }
}
