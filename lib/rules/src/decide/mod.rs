//! Before the fact: deciding on requests, and taking answers and stops.
//!
//! Nothing here changes a [`GoalState`]. It says what to record, as an [`Act`], and the goal takes those records as it takes
//! any other.

mod authorize;
mod ban;
mod held;
mod input;
mod mandate;
mod repeat;
mod room;
mod settle;
mod stop;

use counterfoil_proto::{
    Duration, Timestamp,
    event::{Decided, Decision, Event, Prices, event::Kind},
    ledger::{AuthorizeResponse, HeldRequest, Reference, WatchResponse, watch_response::Notice},
};
use counterfoil_record::{Contents, Salt, Sender, limits, own_event, too_large};
pub use input::{Original, Verbatim};
pub use mandate::{Debtor, Draw, Mandate};
pub use repeat::needs_a_person;

use crate::{
    GoalState,
    rule::Breach,
    tree::{Item, Lookup},
    work::{Amounts, Course},
};

/// What a decision depends on besides the goal's records.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// Who asks.
    pub sender: &'a Sender,
    /// The present.
    pub now: Timestamp,
    /// A time that has surely been reached. It is earlier if only one clock says that it is `now`, and all the days in between then
    /// share one day's budget.
    pub confirmed: Timestamp,
    /// How long a request is held.
    pub lapse_after: Duration,
    /// Whether a legal hold or an incident keeps the goal's content.
    pub is_kept: bool,
    /// The ledger's prices, as a request's record will have them.
    pub prices: &'a Prices,
    /// Gives the event at a position of the goal, without its content.
    pub events: &'a dyn Fn(u32) -> Event,
    /// Gives its content.
    pub contents: Contents<'a>,
    /// Gives the salt of its content field with a name.
    pub salts: &'a dyn Fn(u32, &str) -> Option<Salt>,
    /// What is known of a request to go ahead from before its secrets were removed.
    pub original: &'a dyn Original,
}

/// What the ledger must do, all of it or none, before it gives an answer.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Act {
    /// A new request, to be recorded first.
    pub request: Option<Event>,
    /// The ledger's own events, to be recorded next.
    pub events: Vec<Event>,
    /// A request that now waits for a person.
    pub held: Option<HeldRequest>,
    /// A request that still waits, with one more approval.
    pub still_held: Option<HeldRequest>,
    /// Requests that wait no longer, each with its lapse time and its position.
    pub released: Vec<(Timestamp, u32)>,
    /// What the runtimes must hear, not yet numbered.
    pub notices: Vec<WatchResponse>,
    /// The position of an event whose content is to be dropped, and that of the event that records this.
    pub erased: Option<(u32, u32)>,
    /// The money for which room was sought in the mandate, if the decision came to that, and whether there was room.
    drawn: Option<(Amounts, bool)>,
}

impl Act {
    /// Whether the decision would have asked a mandate for money.
    pub fn draws_money(&self) -> bool {
        self.drawn.as_ref().is_some_and(|(added, _)| added.is_positive())
    }
}

/// Why nothing is recorded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    /// The request is not well formed.
    #[error("{0}")]
    Malformed(String),
    /// An event above the request has not arrived.
    #[error("{0}")]
    TooEarly(String),
    /// The goal has another event with the request's id.
    #[error("{0}")]
    Conflict(String),
    /// The goal has no such request or branch.
    #[error("{0}")]
    Unknown(String),
    /// The person or the sender may not do that.
    #[error("{0}")]
    Forbidden(String),
    /// The request waits for no answer.
    #[error("{0}")]
    NotHeld(String),
    /// The request was allowed, and that no longer holds.
    #[error("that request was allowed, and may not go ahead now: {0}")]
    Overtaken(String),
}

impl From<counterfoil_proto::ledger::Refusal> for Objection {
    fn from(refusal: counterfoil_proto::ledger::Refusal) -> Self {
        let why = format!("{}: {}", refusal.field, refusal.message);
        if refusal.reason() == counterfoil_proto::ledger::Reason::Forbidden {
            Self::Forbidden(why)
        } else {
            Self::Malformed(why)
        }
    }
}

fn response(decided: Decided, index: u32) -> AuthorizeResponse {
    AuthorizeResponse { decided: Some(decided), index, ..AuthorizeResponse::default() }
}

fn denial(breach: Breach) -> Decided {
    let (rule, reason) = (breach.rule.to_string(), breach.message.into_owned());
    Decided { decision: Decision::Denied.into(), rule, reason, ..Decided::default() }
}

impl GoalState {
    fn lookup<'a>(&'a self, setting: Setting<'a>) -> Lookup<'a> {
        Lookup { ids: &self.ids, contents: setting.contents }
    }

    /// The request at `index`, if that event is one.
    fn request(&self, index: u32) -> Option<(&Item, &Course)> {
        let tree = &self.reported;
        let item = &tree.items[tree.reported_by(index).filter(|_| tree.facts[index as usize].is_asked)?];
        Some((item, tree.course(item)?))
    }

    /// Adds one of the ledger's own events to `act`.
    fn record(&self, act: &mut Act, now: Timestamp, parent: &str, kind: Kind) -> Reference {
        let index = self.size() + u32::from(act.request.is_some()) + act.events.len() as u32;
        let event = Event { parent: parent.to_owned(), ..own_event(&self.goal, index, now, kind) };
        let reference = Reference { id: event.id.clone(), index, time: event.time, end_time: None };
        act.events.push(event);
        reference
    }

    fn notify(&self, act: &mut Act, event: &Reference, notice: Notice) {
        act.notices.push(WatchResponse {
            number: 0,
            group: self.group.clone(),
            goal: self.goal.clone(),
            event: Some(event.clone()),
            notice: Some(notice),
        });
    }
}

impl Act {
    /// Keeps `reason` as content of the last event.
    fn explain(&mut self, reason: &str) -> Result<(), Objection> {
        if reason.len() > limits::REASON_BYTES {
            return Err(too_large("reason", reason.len(), "bytes", limits::REASON_BYTES).into());
        }
        if let Some(event) = self.events.last_mut().filter(|_| !reason.is_empty()) {
            event.content.insert("reason".into(), reason.into());
        }
        Ok(())
    }
}
