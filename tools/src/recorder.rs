//! Sending events in the background. Each is stored, or refused aloud, or handed back at the close.

use std::{
    collections::{BTreeSet, VecDeque},
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use counterfoil_proto::{
    event::Event,
    ledger::{Ack, Refusal, Wait, ack},
};
use counterfoil_record::text::count;
use counterfoil_tlog::GoalKey;
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use crate::{Error, Ledger};

/// New work waits while this much is unanswered.
const QUEUE_BYTES: usize = 64 << 20;
const PAUSE: Duration = Duration::from_millis(200);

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
}

pub(crate) type Tell = Arc<dyn Fn(Trouble) + Send + Sync>;

#[derive(Default)]
struct Queue {
    /// What has no answer yet, oldest first.
    events: VecDeque<Event>,
    bytes: usize,
    answered: u64,
    /// How many events had been recorded when the unanswered ones were last handed back.
    handed_back: u64,
}

pub(crate) struct Recorder {
    queue: Arc<watch::Sender<Queue>>,
    pub tell: Tell,
    /// The sender goes on until this is dropped and the queue is empty.
    _open: Arc<()>,
}

impl Recorder {
    pub fn start(ledger: Ledger, tell: Tell) -> Self {
        let (queue, open) = (Arc::new(watch::Sender::default()), Arc::new(()));
        tokio::spawn(send(ledger, LastWord(queue.clone(), tell.clone()), Arc::downgrade(&open)));
        Self { queue, tell, _open: open }
    }

    pub fn record(&self, event: Event) {
        match Ledger::fits(&event) {
            Err(refusal) => (self.tell)(Trouble::Refused(Box::new(event), refusal)),
            Ok(()) => self.queue.send_modify(|queue| {
                queue.bytes += event.encoded_len();
                queue.events.push_back(event);
            }),
        }
    }

    pub async fn room(&self) {
        drop(self.queue.subscribe().wait_for(|queue| queue.bytes < QUEUE_BYTES).await);
    }

    pub async fn flush(&self) {
        let mut queue = self.queue.subscribe();
        let given = {
            let now = queue.borrow();
            now.answered + now.events.len() as u64
        };
        drop(queue.wait_for(|queue| queue.answered >= given).await);
    }

    pub fn unanswered(&self) -> Vec<Event> {
        self.queue.send_modify(|queue| queue.handed_back = queue.answered + queue.events.len() as u64);
        self.queue.borrow().events.iter().cloned().collect()
    }
}

/// The sender's task owns this, and so it is dropped when the runtime ends.
struct LastWord(Arc<watch::Sender<Queue>>, Tell);

impl Drop for LastWord {
    fn drop(&mut self) {
        let queue = self.0.borrow();
        let lost: Vec<Event> =
            queue.events.iter().skip(queue.handed_back.saturating_sub(queue.answered) as usize).cloned().collect();
        drop(queue);
        if !lost.is_empty() {
            (self.1)(Trouble::Lost(lost));
        }
    }
}

impl Queue {
    fn batch(&self) -> Vec<Event> {
        let mut bytes = 0;
        let has_room = |event: &&Event| {
            let is_first = bytes == 0;
            bytes += event.encoded_len();
            is_first || bytes <= Ledger::BATCH_BYTES
        };
        self.events.iter().take(Ledger::BATCH_EVENTS).take_while(has_room).cloned().collect()
    }
}

async fn send(ledger: Ledger, last_word: LastWord, open: Weak<()>) {
    let LastWord(queue, tell) = &last_word;
    let (mut changes, mut is_delayed) = (queue.subscribe(), false);
    let mut warnings = BTreeSet::new();
    loop {
        let events = changes.borrow_and_update().batch();
        if events.is_empty() {
            if open.strong_count() == 0 {
                return;
            }
            drop(tokio::time::timeout(Duration::from_secs(5), changes.changed()).await);
            continue;
        }
        let acks = match append(&ledger, events).await {
            Ok(acks) => acks,
            Err(status) => {
                if !std::mem::replace(&mut is_delayed, true) {
                    tell(Trouble::Delayed(ledger.blame(status)));
                }
                tokio::time::sleep(PAUSE).await;
                continue;
            }
        };
        is_delayed = false;
        // A refusal is told before a flush can return.
        for (at, ack) in acks.iter().enumerate() {
            let event = || queue.borrow().events[at].clone();
            match &ack.result {
                Some(ack::Result::Refusal(refusal)) => tell(Trouble::Refused(Box::new(event()), refusal.clone())),
                Some(ack::Result::Stored(it)) if !it.warning.is_empty() && warnings.insert(it.warning.clone()) => {
                    tell(Trouble::Warned(event().id, it.warning.clone()))
                }
                _ => (),
            }
        }
        queue.send_modify(|queue| {
            queue.bytes -= queue.events.drain(..acks.len()).map(|event| event.encoded_len()).sum::<usize>();
            queue.answered += acks.len() as u64;
        });
    }
}

async fn append(ledger: &Ledger, events: Vec<Event>) -> Result<Vec<Ack>, Status> {
    let request = ledger.append_request(events, Wait::Synced);
    let kept = ledger.guard.as_ref().map(|guard| (guard, request.events.clone()));
    let response = ledger.append_once(request).await?;
    kept.into_iter().for_each(|(guard, events)| guard.appended(&events, &response));
    Ok(response.acks)
}
