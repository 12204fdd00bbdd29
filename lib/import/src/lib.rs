//! Outside formats as Counterfoil events, with no I/O. Today that is OTLP traces in the OpenTelemetry GenAI convention.
//!
//! Each span becomes one event, with no look at any other span. So batches may arrive in any order or twice, and who
//! delegated to whom is worked out when the tree is read.

mod attributes;
mod genai;
mod otlp;
mod request;

pub use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
pub use otlp::{ORIGINAL, events};
pub use request::{BadRequest, from_json, from_protobuf};
