//! A runtime's side of the ledger: recording in the background, asking first, and hearing of stops.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use counterfoil_proto::event::{Cost, Decided, Decision, Event, Outcome, State, event::Kind};
use counterfoil_record::fit;
use lru::LruCache;
use tokio::{runtime::Handle, time::timeout};
use tokio_util::task::TaskTracker;

use crate::{Error, Ledger, Trouble, Work, notices::Notices, recorder::Recorder};

/// How long a request waits for the ledger.
const PATIENCE: Duration = Duration::from_secs(5);
/// So many goals are still followed when their work is over, so that new work there meets an earlier stop at once.
const GOALS_FOLLOWED: NonZeroUsize = NonZeroUsize::new(32).expect("not zero");

/// Why work may not begin.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// The ledger denies it.
    #[error("{} ({})", .0.reason, .0.rule)]
    Denied(Box<Decided>),
    /// Its goal or its branch has been stopped, by a stop or a ban.
    #[error("A person has stopped this work.")]
    Stopped,
    /// The ledger gave no decision.
    #[error("It could not be authorized: {0}")]
    Undecided(Error),
}

/// Records work as it happens. It is cheap to clone, and needs a Tokio runtime.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    ledger: Ledger,
    recorder: Arc<Recorder>,
    goals: Mutex<LruCache<String, Arc<Notices>>>,
    withdrawals: TaskTracker,
    runtime: Handle,
}

impl Client {
    /// `tell` hears of each event that the ledger refuses, and of each time that it cannot be reached.
    pub fn new(ledger: Ledger, tell: impl Fn(Trouble) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared {
            recorder: Arc::new(Recorder::start(ledger.clone(), Arc::new(tell), true)),
            ledger,
            goals: Mutex::new(LruCache::new(GOALS_FOLLOWED)),
            withdrawals: TaskTracker::new(),
            runtime: Handle::current(),
        }))
    }

    /// Queues an event. It is sent with others, and again after a reconnect, for as long as it takes.
    pub fn record(&self, mut event: Event) {
        fit(&mut event);
        self.0.recorder.record(event);
    }

    /// Records that a goal, a handover, a call or a step begins, without asking the ledger. It waits while 64 MiB are queued.
    /// The first work in a goal also waits until the goal's earlier stops are known, for at most two seconds.
    pub async fn begin(&self, event: Event) -> Result<Work, Refused> {
        self.begin_below(&[], event).await
    }

    /// The same for work in a place that another process has sent. A stop of a branch [`above`](crate::Context::above) reaches it too.
    pub async fn begin_below(&self, above: &[String], mut event: Event) -> Result<Work, Refused> {
        self.0.recorder.room().await;
        let mut work = self.work(&event);
        work.above = above.into();
        if !matches!(event.kind, Some(Kind::Opened(_))) {
            work.notices.catch_up().await;
        }
        if work.is_stopped() {
            return Err(self.refuse(event, Refused::Stopped));
        }
        match &mut event.kind {
            Some(Kind::ToolCall(call)) => call.set_outcome(Outcome::Running),
            Some(Kind::Step(step)) => step.set_outcome(Outcome::Running),
            Some(Kind::Handover(handover)) if handover.state() == State::Unspecified => {
                handover.set_state(State::Admitted);
            }
            _ => (),
        }
        self.record(event);
        Ok(work)
    }

    /// Asks whether a handover, a tool call or a model call may begin, and waits for its approvers if it is held. It is
    /// refused if the ledger does not answer within 5 seconds. If it is refused so, or this future is dropped, the request is
    /// withdrawn. One whose content is past the limit is refused, since nobody could judge it.
    ///
    /// A model call is a step with its `model`, `max_input_tokens` and `max_output_tokens`. Give its real tokens to
    /// [`Work::end_with_cost`].
    pub async fn ask(&self, event: Event) -> Result<Work, Refused> {
        let work = self.work(&event);
        let mut pending = Pending(self, Some((event.clone(), work.clone())));
        let mut pause = Duration::ZERO;
        let answer = loop {
            let answer = timeout(PATIENCE, self.decide(&event)).await;
            match answer.map_err(|_| Refused::Undecided(self.0.ledger.silence(PATIENCE)))? {
                Ok(decided) if decided.decision() == Decision::Held => {
                    // With a credential that is refused no notice comes, and asking again says why.
                    let lockouts = work.notices.heard.borrow().lockouts;
                    work.notices.until(|heard| heard.resolved.contains(&event.id) || heard.lockouts > lockouts).await;
                    tokio::time::sleep(std::mem::replace(&mut pause, Duration::from_secs(1))).await;
                }
                answer => break answer,
            }
        };
        pending.1 = None;
        match answer {
            Ok(decided) if decided.decision() == Decision::Allowed => {
                let mut work = work.enforced();
                work.scope = decided.scope.map(Arc::new);
                Ok(work)
            }
            Ok(decided) => Err(Refused::Denied(Box::new(decided))),
            // The ledger has the request if it has held it, had allowed it, or has answered with a bad record of it.
            Err(error)
                if !pause.is_zero()
                    || matches!(error, Error::Ledger { is_overtaken: true, .. } | Error::Garbled(_)) =>
            {
                work.withdraw();
                Err(Refused::Undecided(error))
            }
            Err(error) => Err(self.refuse(event, Refused::Undecided(error))),
        }
    }

    /// Takes up work that an earlier process began with `event`, and records nothing. It `was_asked` for with [`Self::ask`], or not.
    pub fn resume(&self, event: &Event, was_asked: bool) -> Work {
        if was_asked { self.work(event).enforced() } else { self.work(event) }
    }

    /// Records that the runtime itself refuses a handover, a call or a step, and why.
    pub fn refuse<E: std::fmt::Display>(&self, mut event: Event, why: E) -> E {
        match &mut event.kind {
            Some(Kind::ToolCall(call)) => call.set_decision(Decision::Denied),
            Some(Kind::Handover(handover)) => handover.set_decision(Decision::Denied),
            Some(Kind::Step(step)) => {
                step.set_outcome(Outcome::Cancelled);
                step.cost = Some(Cost { unbilled: true, ..Cost::default() });
            }
            _ => return why,
        }
        event.content.insert("error".into(), why.to_string());
        self.record(event);
        why
    }

    /// Waits until the ledger has answered all that was recorded so far.
    pub async fn flush(&self) {
        self.0.recorder.flush().await;
    }

    /// Flushes for at most `patience`. The error holds the events with no answer, which are safe to send again. With
    /// [safeguards](Ledger::with_safeguards) it then [finishes](Ledger::finish) those with as much patience again. They tell of their own troubles.
    pub async fn close(&self, patience: Duration) -> Result<(), Vec<Event>> {
        self.0.withdrawals.close();
        let settled = async {
            self.0.withdrawals.wait().await;
            self.flush().await;
        };
        let is_flushed = timeout(patience, settled).await.is_ok();
        let _told = self.0.ledger.finish(if is_flushed { patience } else { Duration::ZERO }).await;
        Some(self.0.recorder.unanswered()).filter(|events| !events.is_empty()).map_or(Ok(()), Err)
    }

    /// Whether each event that has no answer is in the spool.
    #[doc(hidden)]
    pub fn is_spooled(&self) -> bool {
        self.0.recorder.is_spooled()
    }

    async fn decide(&self, request: &Event) -> Result<Decided, Error> {
        // The events above the request may still be in the queue.
        self.flush().await;
        Ok(self.0.ledger.authorize(request).await?.decided.unwrap_or_default())
    }

    fn work(&self, event: &Event) -> Work {
        let follow =
            || Arc::new(Notices::follow(self.0.ledger.clone(), event.goal.clone(), self.0.recorder.tell.clone()));
        let mut goals = self.0.goals.lock().unwrap_or_else(PoisonError::into_inner);
        Work::new(self.0.recorder.clone(), event, goals.get_or_insert_ref(&event.goal, follow).clone())
    }
}

/// A request that the ledger may have, and that nobody will act on if this is dropped.
struct Pending<'a>(&'a Client, Option<(Event, Work)>);

impl Drop for Pending<'_> {
    /// Only asking again tells whether the request was recorded, and with it a reservation.
    fn drop(&mut self) {
        let (client, Some((request, work))) = (self.0.clone(), self.1.take()) else { return };
        let withdraw = async move {
            let answer = loop {
                match client.decide(&request).await {
                    Err(Error::Unreachable { .. }) => (),
                    answer => break answer,
                }
            };
            match answer {
                Ok(decided) if decided.decision() == Decision::Denied => (),
                Ok(_) | Err(Error::Ledger { is_overtaken: true, .. }) => work.withdraw(),
                Err(error) => drop(client.refuse(request, Refused::Undecided(error))),
            }
        };
        self.0.0.withdrawals.spawn_on(withdraw, &self.0.0.runtime);
    }
}
