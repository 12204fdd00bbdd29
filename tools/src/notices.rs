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
use tonic::Code;

use crate::{Error, Ledger, Trouble, trouble::Tell};

/// Two refusals of the credential within this time show that it has been revoked.
const AGAIN: Duration = Duration::from_secs(30);

fn is_lockout(error: &Error) -> bool {
    matches!(error, Error::Ledger { code, .. } if matches!(Code::from(*code), Code::Unauthenticated | Code::PermissionDenied))
}

#[derive(Default)]
pub(crate) struct Heard {
    /// The ids of the stopped branches. The empty one stands for the whole goal.
    pub stopped: HashSet<String>,
    /// The ids of the requests that are held no longer.
    pub resolved: HashSet<String>,
    /// Rises each second while the ledger refuses the credential.
    pub lockouts: u64,
}

/// Follows the goal until it is dropped.
pub(crate) struct Notices {
    pub heard: watch::Receiver<Heard>,
    _follower: AbortOnDropHandle<()>,
}

impl Notices {
    pub fn follow(ledger: Ledger, goal: String, tell: Tell) -> Self {
        let (hear, heard) = watch::channel(Heard::default());
        let follower = async move {
            let mut tell = Some(tell);
            let mut refused: Option<Instant> = None;
            loop {
                let take = |notice: WatchResponse| {
                    hear.send_modify(|heard| match notice.notice {
                        Some(Notice::Stop(stop)) => heard.stopped.extend(stop.below.into_iter().chain([stop.branch])),
                        Some(Notice::Resolved(request)) => drop(heard.resolved.insert(request)),
                        Some(Notice::CaughtUp(_)) | None => (),
                    });
                    ready(Ok(()))
                };
                if let Err(error) = ledger.watch(&goal, 0).try_for_each(take).await {
                    // One refusal alone may fall between a token's end and the arrival of the next.
                    if is_lockout(&error) && refused.replace(Instant::now()).is_some_and(|last| last.elapsed() < AGAIN)
                    {
                        hear.send_modify(|heard| heard.lockouts += 1);
                    }
                    tell.take().inspect(|tell| tell(Trouble::Deaf(goal.clone(), error)));
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        Self { heard, _follower: AbortOnDropHandle::new(tokio::spawn(follower)) }
    }

    pub async fn until(&self, holds: impl Fn(&Heard) -> bool) {
        drop(self.heard.clone().wait_for(holds).await);
    }
}
