//! What goes wrong in the background, where no caller waits for it.

use std::{path::PathBuf, sync::Arc};

use counterfoil_proto::{event::Event, ledger::Refusal};
use counterfoil_record::text::count;
use counterfoil_tlog::GoalKey;

use crate::Error;

/// What a [`Client`](crate::Client) has to say about events that it was given.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Trouble {
    /// The ledger will not take this event.
    #[error("the ledger refuses the event {}: {}: {}", .0.id, .1.field, .1.message)]
    Refused(Box<Event>, Refusal),
    /// The ledger has stored the event with this id, and warns of something in it. Each warning is told once.
    #[error("the ledger warns of the event {0}: {1}")]
    Warned(String, String),
    /// The ledger has stopped taking events. They are kept, and sent again until it does.
    #[error("events are waiting, and will be sent again: {0}")]
    Delayed(Error),
    /// The ledger refuses to tell of this goal's stops. It is asked again until it does.
    #[error("stops of the goal {0} will not be heard: {1}")]
    Deaf(String, Error),
    /// The runtime ended with these events unanswered, and [`Client::close`](crate::Client::close) had not handed them back.
    #[error("{} events did not reach the ledger; close the client before the program ends", .0.len())]
    Lost(Vec<Event>),
    /// The ledger's record of an event is not what was sent. It is not signed for.
    #[error("the event {id} of the goal {goal} is NOT recorded as it was sent: {why}")]
    #[non_exhaustive]
    Altered {
        /// The goal's id.
        goal: String,
        /// The event's id.
        id: String,
        /// What differs.
        why: String,
    },
    /// An event was sent before, and its record cannot be checked against this copy. That is no fault, and it is not signed for.
    #[error("the event {id} of the goal {goal} was sent before, and is not checked or signed now: {why}")]
    #[non_exhaustive]
    Unchecked {
        /// The goal's id.
        goal: String,
        /// The event's id.
        id: String,
        /// What stands in the way.
        why: String,
    },
    /// A response has no signature that would hold the ledger to it, or that could not be kept.
    #[error("an acknowledgement CANNOT be relied on: {0}")]
    BadAck(String),
    /// The ledger has broken the promise in a signed acknowledgement.
    #[error("in the goal {goal}, {message}{}", .proof.as_ref().map(|it| format!(". {} proves it", it.display())).unwrap_or_default())]
    #[non_exhaustive]
    Broken {
        /// The goal's key.
        goal: GoalKey,
        /// What has happened.
        message: String,
        /// The file that proves it to anyone with the keys. `counterfoil verify --online` makes it again from the acknowledgements.
        proof: Option<PathBuf>,
    },
    /// So many acknowledged events have not been confirmed by the witnesses after a minute, or at the end, for this reason.
    #[error("the witnesses have not confirmed {}: {}", count(*.0, "acknowledged event"), .1)]
    Unwitnessed(usize, String),
    /// So many events are stored, and their signatures are not. Sending them again signs for them.
    #[error("the producer has left {} unsigned; close the client before the program ends, while the ledger is up", count(*.0, "event"))]
    Unsigned(usize),
    /// A file or a folder of the spool cannot be written, read or removed.
    #[error("{0}")]
    Spool(String),
}

pub(crate) type Tell = Arc<dyn Fn(Trouble) + Send + Sync>;
