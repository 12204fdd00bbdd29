//! A record in the form in which it is placed and judged.

use counterfoil_proto::{
    Timestamp,
    event::{Cost, Handover, Price, Record, Step, ToolCall, Traced, Unread, event::Kind},
    ledger::Reference,
};

use crate::price::priced;

/// What a record says, without its goal, its nonce and its commitments.
#[derive(Clone, Default)]
pub struct Fact {
    /// Its id, its index and the times that it claims.
    pub event: Reference,
    /// The id of the event under which it happened.
    pub parent: String,
    /// The agent that it names as acting.
    pub agent: String,
    /// Who says that they report it.
    pub source: String,
    /// Who sent it, if that was authenticated.
    pub submitter: String,
    /// Patterns of the agents as which the sender may write. Empty for any.
    pub speaks_for: Vec<String>,
    /// The people whom its content is about.
    pub subjects: Vec<String>,
    /// When the ledger received it. An event from a file has no such time.
    pub received: Option<Timestamp>,
    /// Whether it came as a request to go ahead.
    pub is_asked: bool,
    /// How many content fields it came with.
    pub fields: usize,
    /// Whether one of those is `arguments`.
    pub has_arguments: bool,
    /// The id of the span around it.
    pub span: String,
    /// Present if it was read from a trace or a log.
    pub traced: Option<Box<Traced>>,
    /// For a step, its model's price, if the ledger had prices.
    pub price: Option<Box<Price>>,
    /// `None` for a kind that this version does not know.
    pub kind: Option<Kind>,
}

/// Whether an event of this `kind` is one in which agents report their work. The others are signatures, and the ledger's own.
pub fn is_reported(kind: Option<&Kind>) -> bool {
    use Kind::{Approval, Closed, Handover, HandoverUpdate, Message, Opened, Step, Stop, ToolCall};
    kind.is_some_and(|kind| {
        matches!(kind, Opened(_) | Handover(_) | HandoverUpdate(_) | ToolCall(_) | Step(_))
            || matches!(kind, Message(_) | Approval(_) | Stop(_) | Closed(_))
    })
}

impl Fact {
    /// The record at `index` of its goal.
    pub fn new(index: u32, record: Record) -> Self {
        let mut event = record.event.unwrap_or_default();
        // A request is its sender's own report. If it counted as a span, another report could take its place.
        if let Some(traced) = event.traced.take_if(|_| record.asked)
            && let Some(Kind::Handover(handover)) = &mut event.kind
        {
            handover.scope = handover.scope.take().or(traced.scope);
        }
        Self {
            event: Reference { id: event.id, index, time: event.time, end_time: event.end_time },
            parent: event.parent,
            agent: event.agent,
            source: event.source,
            submitter: record.submitter,
            speaks_for: record.speaks_for,
            subjects: event.subjects,
            received: record.received_time,
            is_asked: record.asked,
            fields: record.commitments.len(),
            has_arguments: record.commitments.iter().any(|field| field.name == "arguments"),
            span: event.span,
            traced: event.traced,
            price: record.price,
            kind: event.kind,
        }
    }

    /// Orders events by what their producers said, and not by their arrival.
    pub fn rank(&self) -> (Option<Timestamp>, &str) {
        (self.event.time, &self.event.id)
    }

    /// The call that it reports.
    pub fn call(&self) -> Option<&ToolCall> {
        if let Some(Kind::ToolCall(call)) = &self.kind { Some(call) } else { None }
    }

    /// The step that it reports.
    pub fn step(&self) -> Option<&Step> {
        if let Some(Kind::Step(step)) = &self.kind { Some(step) } else { None }
    }

    /// What that step says that it cost, with its tokens at the ledger's price.
    pub fn step_cost(&self) -> Option<Cost> {
        Some(priced(self.step()?.cost.clone()?, self.price.as_deref()))
    }

    /// What it looks like, if it is a span that could not be read.
    pub fn unread(&self) -> Option<&Unread> {
        self.step().and(self.traced.as_ref())?.unread.as_ref()
    }

    /// If it is a span that was sent before it ended, the id that its end has.
    pub fn start_of(&self) -> Option<&str> {
        Some(self.traced.as_ref()?.start_of.as_str()).filter(|id| !id.is_empty())
    }

    /// The handover that it reports.
    pub fn handover(&self) -> Option<&Handover> {
        if let Some(Kind::Handover(handover)) = &self.kind { Some(handover) } else { None }
    }
}
