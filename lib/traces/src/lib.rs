//! Outside formats as Counterfoil events, with no I/O: OTLP traces and logs, the exports of trace stores, the audit
//! log of the Agent Governance Toolkit, and scopes as people write them.
//!
//! Each span or entry becomes one event, with no look at any other. So batches may arrive in any order or twice, and
//! [`counterfoil_infer`] works out who delegated to whom from all of them together.

mod attributes;
mod census;
mod conventions;
mod cursor;
mod error;
mod export;
mod exports;
mod frameworks;
mod genai;
mod governance;
mod ids;
mod json;
mod labels;
mod lenient;
mod logs;
mod mend;
mod notes;
mod openinference;
mod otlp;
mod reading;
mod request;
mod scalars;
pub mod scopes;
mod shallow;
mod signals;
mod texts;
mod transcode;
mod unread;
mod wire;
mod writer;

use counterfoil_proto::{event::Event, ledger::Refusal};
pub use error::BadRequest;
pub use export::read_export;
pub use json::{PassedOver, Sink, read_json};
pub use lenient::{NOT_TEXT, mend_json};
pub use logs::next_log_id;
pub use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
pub use otlp::{ORIGINAL, events};
pub use request::{Encoding, Signal, from_json, from_protobuf};
pub use signals::split_by_signal;
pub use texts::{Part, SpanText, field_in_words, span_in_words, span_texts};

/// An event that was made from something else.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The event.
    pub event: Event,
    /// What could not be understood, and is kept only as content.
    pub warning: Option<String>,
}

impl From<Event> for Imported {
    fn from(event: Event) -> Self {
        Self { event, warning: None }
    }
}

/// What became of one span or log record. `None` is a log record that is about no agent, and is not stored.
pub type Item = Option<Result<Imported, Refusal>>;
