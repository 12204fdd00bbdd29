//! Validating, redacting and sealing a batch. All hashing of records and content happens here, before the sequencer's thread.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use counterfoil_forest::Error;
use counterfoil_infer::is_plain_span;
use counterfoil_proto::{
    Duration, Timestamp,
    event::{Event, event::Kind},
    ledger::{RecordCopy, Refusal},
    time,
};
use counterfoil_record::{
    Fields, Salt, Sealed, Sender, Stamp, fit, goal_key, seal_with, validate, warning::names_mail_address,
};
use counterfoil_rules::retention::stated_retention;
use counterfoil_tlog::{GoalKey, Hash};
use rand::{SeedableRng, rngs::StdRng};

use crate::{
    core::{
        Replica,
        secrets::{Secrets, Sent, redacted},
    },
    storage::disk::{Fingerprints, rows::mandate_key},
};

/// Events that arrived together, each sealed or refused.
pub struct Arrivals {
    pub(super) events: Vec<Result<Prepared, Box<Refusal>>>,
    records: Vec<u8>,
    content: Vec<u8>,
    stamp: Stamp,
    fingerprints: Fingerprints,
    salts: StdRng,
    secrets: Arc<Secrets>,
    /// Whether its sender has asked for its records, so that a resend must bring back the stored one.
    pub(super) is_copied: bool,
}

pub(super) struct Prepared {
    pub goal: GoalKey,
    pub fingerprint: u32,
    pub leaf: Hash,
    pub is_close: bool,
    /// Whether no ceiling or ban can be about it, as with a signature or a web server's span.
    pub is_inert: bool,
    pub secrets_removed: u32,
    pub names_mail_address: bool,
    pub indexed: Option<Box<Indexed>>,
    record: Range<usize>,
    content: Range<usize>,
}

/// What few events have, and tables are kept for.
pub(super) struct Indexed {
    /// For an opening, the key of the mandate that it names.
    pub mandate: Option<GoalKey>,
    /// The keys of its subjects.
    pub subjects: Vec<GoalKey>,
    /// The retention that its scope states.
    pub retention: Option<Duration>,
}

impl Indexed {
    fn of(event: &Event, group: &str) -> Option<Box<Self>> {
        let mandate = match &event.kind {
            Some(Kind::Opened(opened)) if !opened.mandate.is_empty() => Some(mandate_key(group, &opened.mandate)),
            _ => None,
        };
        let retention = stated_retention(event);
        (mandate.is_some() || retention.is_some() || !event.subjects.is_empty()).then(|| {
            Box::new(Self { mandate, subjects: event.subjects.iter().map(|id| GoalKey::of(id)).collect(), retention })
        })
    }
}

impl Arrivals {
    pub(crate) fn new(replica: &Replica, sender: &Arc<Sender>, events: usize, bytes: usize) -> Self {
        Self {
            events: Vec::with_capacity(events),
            records: Vec::with_capacity(256 * events),
            content: Vec::with_capacity(bytes),
            stamp: Stamp {
                received_time: replica.clock.timestamp(),
                sender: sender.clone(),
                asked: false,
                prices: replica.prices.borrow().clone(),
            },
            fingerprints: replica.storage.fingerprints,
            salts: StdRng::from_seed(replica.storage.machine.random()),
            secrets: replica.secrets.clone(),
            is_copied: false,
        }
    }

    /// When it arrived, in nanoseconds since 1970.
    pub(super) fn time(&self) -> u64 {
        time::to_nanos(&self.stamp.received_time)
    }

    /// The version of the prices at which its steps were counted.
    pub(crate) fn prices_version(&self) -> u32 {
        self.stamp.prices.version
    }

    pub(super) fn received(&self) -> Timestamp {
        self.stamp.received_time
    }

    pub(super) fn sender(&self) -> &Sender {
        &self.stamp.sender
    }

    /// Adds an event, or the refusal of one that could not be read.
    pub fn push(&mut self, event: Result<Event, Refusal>) {
        let prepared = event.and_then(|mut event| {
            validate(&event)?;
            let secrets_removed = self.secrets.remove_from(&mut event)?.secrets as u32;
            self.stamp.sender.check(&event)?;
            if secrets_removed > 0 {
                // A marker can be longer than its secret.
                fit(&mut event);
            }
            Ok(Prepared { secrets_removed, ..self.prepare(event, |_, salt| salt)? })
        });
        self.events.push(prepared.map_err(Box::new));
    }

    /// A valid `request` to go ahead, if there is one, and then the ledger's `own` events, which name `sender` as their cause.
    /// Their secrets have been removed. The request's salts get tags if it comes with how it was sent.
    pub(crate) fn own(
        replica: &Replica,
        sender: &Arc<Sender>,
        request: Option<(Event, Option<&Sent>)>,
        own: Vec<Event>,
    ) -> Result<Self, Refusal> {
        let mut batch = Self::new(replica, sender, own.len() + 1, 0);
        let cause = Arc::new(Sender { name: sender.name.clone(), ..Sender::default() });
        let request = request.map(|(event, sent)| (event, sent, sender, true));
        for (event, sent, sender, asked) in
            request.into_iter().chain(own.into_iter().map(|event| (event, None, &cause, false)))
        {
            (batch.stamp.sender, batch.stamp.asked) = (sender.clone(), asked);
            let prepared = batch.prepare(event, |name, salt| sent.map_or(salt, |sent| sent.salt(name, salt)))?;
            batch.events.push(Ok(prepared));
        }
        Ok(batch)
    }

    /// One of the ledger's own events that may be the first of its goal, and so makes that one of `group`. It arrives at its own time.
    pub(crate) fn in_group(replica: &Replica, submitter: &str, group: &str, event: Event) -> Result<Self, Error> {
        let sender = Sender { name: submitter.to_owned(), group: group.to_owned(), ..Sender::default() };
        let mut batch = Self::new(replica, &Arc::new(sender), 1, 0);
        batch.stamp.received_time = event.time.unwrap_or(batch.stamp.received_time);
        let prepared = batch.prepare(event, |_, salt| salt).map_err(|why| Error::BadRequest(why.message))?;
        batch.events.push(Ok(prepared));
        Ok(batch)
    }

    fn prepare(&mut self, event: Event, salt: impl Fn(&str, Salt) -> Salt) -> Result<Prepared, Refusal> {
        let indexed = Indexed::of(&event, &self.stamp.sender.group);
        let (is_close, names_mail_address) = (matches!(event.kind, Some(Kind::Closed(_))), names_mail_address(&event));
        let is_inert = matches!(event.kind, Some(Kind::Signed(_)))
            || is_plain_span(&event)
                && matches!(&event.kind, Some(Kind::Step(step)) if step.cost.is_none())
                && event.traced.as_ref().is_some_and(|traced| traced.graph.is_none());
        let (goal, fingerprint) = (goal_key(&event), self.fingerprints.of(&event.id));
        let (record, content) = (self.records.len(), self.content.len());
        let leaf = seal_with(event, &self.stamp, &mut self.salts, salt, &mut self.records, &mut self.content)?;
        Ok(Prepared {
            goal,
            fingerprint,
            leaf,
            is_close,
            is_inert,
            secrets_removed: 0,
            names_mail_address,
            indexed,
            record: record..self.records.len(),
            content: content..self.content.len(),
        })
    }

    /// Whether the content field `name` that is `stored` is the one that is `given`, but for their secrets.
    pub(super) fn is_same_field(&self, name: &str, stored: &[u8], given: &[u8]) -> bool {
        self.secrets.redactor.is_same_field(name, stored, given)
    }

    /// The goal of each event that is not refused.
    pub(crate) fn goals(&self) -> impl Iterator<Item = GoalKey> {
        self.events.iter().flatten().map(|event| event.goal)
    }

    /// The goal of the event at `position`, unless that is refused.
    pub(crate) fn goal_at(&self, position: usize) -> Option<GoalKey> {
        Some(self.events.get(position)?.as_ref().ok()?.goal)
    }

    /// The same for each event.
    pub(crate) fn each_goal(&self) -> Vec<Option<GoalKey>> {
        (0..self.len()).map(|position| self.goal_at(position)).collect()
    }

    /// A copy of each event's record, as it is stored if it is new. The outcome of a resend then has the one that was stored first.
    pub(crate) fn copies(&mut self) -> Vec<Option<RecordCopy>> {
        self.is_copied = true;
        let (mut salts, mut ends) = (Vec::with_capacity(16 * self.events.len()), Vec::with_capacity(self.events.len()));
        for event in self.events.iter().flatten() {
            self.sealed(event).salted().for_each(|(salt, _)| salts.extend_from_slice(salt));
            ends.push(salts.len());
        }
        let (records, salts, mut ends, mut start) =
            (Bytes::copy_from_slice(&self.records), Bytes::from(salts), ends.into_iter(), 0);
        let mut copy = |event: &Prepared| {
            let end = ends.next()?;
            let fields = if event.secrets_removed > 0 { self.sealed(event).content().ok()? } else { Fields::new() };
            let salts = salts.slice(std::mem::replace(&mut start, end)..end);
            Some(RecordCopy { record: records.slice(event.record.clone()), salts, redacted: redacted(fields) })
        };
        self.events.iter().map(|event| copy(event.as_ref().ok()?)).collect()
    }

    /// How many events it has, refused or not.
    pub(crate) fn len(&self) -> usize {
        self.events.len()
    }

    /// Roughly the memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.records.len() + self.content.len() + size_of_val(self.events.as_slice())
    }

    pub(super) fn sealed(&self, event: &Prepared) -> Sealed<'_> {
        Sealed { record: &self.records[event.record.clone()], content: &self.content[event.content.clone()] }
    }
}
