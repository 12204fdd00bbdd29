//! What the ledger has announced for one goal.

use std::{
    collections::HashSet,
    future::ready,
    time::{Duration, Instant},
};

use counterfoil_proto::ledger::{WatchResponse, watch_response::Notice};
use futures_util::TryStreamExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{Ledger, Trouble, ledger::Watched, trouble::Tell};

/// A credential that has been refused for so long has been revoked. A shorter refusal may fall between two tokens.
const GRACE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_secs(1);
/// How long a silent ledger may hold up the first work in a goal.
const CATCH_UP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Heard {
    /// The ids of the stopped branches. The empty one stands for the whole goal.
    pub stopped: HashSet<String>,
    /// The ids of the requests that are held no longer.
    pub resolved: HashSet<String>,
    /// Rises each second while the ledger refuses the credential.
    pub lockouts: u64,
    /// Whether the earlier stops are known, or the ledger has turned out to be away.
    is_caught_up: bool,
}

impl Heard {
    /// Returns whether anything has changed.
    fn take(&mut self, watched: Watched) -> bool {
        let Watched::Notice(WatchResponse { notice, .. }) = watched else {
            return !std::mem::replace(&mut self.is_caught_up, true);
        };
        match notice {
            Some(Notice::Stop(stop)) => self.stopped.extend(stop.below.into_iter().chain([stop.branch])),
            Some(Notice::Resolved(request)) => drop(self.resolved.insert(request)),
            Some(Notice::CaughtUp(_)) | None => return false,
        }
        true
    }
}

/// Follows the goal until it is dropped.
pub(crate) struct Notices {
    pub heard: watch::Receiver<Heard>,
    began: Instant,
    _follower: AbortOnDropHandle<()>,
}

impl Notices {
    pub fn follow(ledger: Ledger, goal: String, tell: Tell) -> Self {
        let (hear, heard) = watch::channel(Heard::default());
        let follower = async move {
            let mut tell = Some(tell);
            let mut refused_since = None;
            loop {
                let take = |watched| {
                    hear.send_if_modified(|heard| heard.take(watched));
                    ready(Ok(()))
                };
                let began = Instant::now();
                if let Err(error) = ledger.follow(&goal, 0).try_for_each(take).await {
                    hear.send_if_modified(|heard| heard.take(Watched::Away));
                    // An attempt that lasted had got in.
                    refused_since.take_if(|_| !error.is_lockout() || began.elapsed() > GRACE);
                    if error.is_lockout() && refused_since.get_or_insert_with(Instant::now).elapsed() >= GRACE {
                        hear.send_modify(|heard| heard.lockouts += 1);
                    }
                    tell.take().inspect(|tell| tell(Trouble::Deaf(goal.clone(), error)));
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        Self { heard, began: Instant::now(), _follower: AbortOnDropHandle::new(tokio::spawn(follower)) }
    }

    /// Waits until the goal's earlier stops are known, unless the ledger is away.
    pub async fn catch_up(&self) {
        let deadline = (self.began + CATCH_UP).into();
        drop(tokio::time::timeout_at(deadline, self.until(|heard| heard.is_caught_up)).await);
    }

    pub async fn until(&self, holds: impl Fn(&Heard) -> bool) {
        drop(self.heard.clone().wait_for(holds).await);
    }
}
