//! What every span has, whatever its convention: ids, times, and the original to keep.

use counterfoil_proto::{
    event::Event,
    ledger::{Reason, Refusal},
    time,
};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;

use crate::{ExportTraceServiceRequest, attributes::Attributes, genai};

/// The binary content field that keeps the original: a protobuf `ResourceSpans` with the one span, its scope and its
/// resource.
pub const ORIGINAL: &str = "otlp";
const GOAL: &str = "counterfoil.goal";
const SUBJECT: &str = "counterfoil.subject";

/// One result for each span of `request`, in order. Each is made when it is asked for.
pub fn events(request: ExportTraceServiceRequest) -> impl Iterator<Item = Result<Event, Refusal>> {
    request.resource_spans.into_iter().flat_map(|mut resource| {
        std::mem::take(&mut resource.scope_spans).into_iter().flat_map(move |mut scope| {
            let spans = std::mem::take(&mut scope.spans);
            let mut original = ResourceSpans { scope_spans: vec![scope], ..resource.clone() };
            spans.into_iter().map(move |span| {
                original.scope_spans[0].spans = vec![span];
                event(&original)
            })
        })
    })
}

fn event(original: &ResourceSpans) -> Result<Event, Refusal> {
    let ScopeSpans { spans, .. } = &original.scope_spans[0];
    let span: &Span = &spans[0];
    let resource = Attributes(original.resource.as_ref().map_or(&[], |resource| &resource.attributes));
    let trace = id("trace_id", &span.trace_id, 16)?;
    let parent = match &span.parent_span_id {
        none if none.iter().all(|byte| *byte == 0) => String::new(),
        parent => format!("{trace}-{}", id("parent_span_id", parent, 8)?),
    };
    Ok(Event {
        id: format!("{trace}-{}", id("span_id", &span.span_id, 8)?),
        parent,
        goal: Attributes(&span.attributes).identifier(GOAL).or_else(|| resource.identifier(GOAL)).unwrap_or(trace),
        time: Some(time::from_nanos(span.start_time_unix_nano)),
        end_time: (span.end_time_unix_nano > 0).then(|| time::from_nanos(span.end_time_unix_nano)),
        source: resource.string("service.name"),
        subjects: Vec::from_iter(
            Attributes(&span.attributes).identifier(SUBJECT).or_else(|| resource.identifier(SUBJECT)),
        ),
        binary_content: [(ORIGINAL.to_owned(), original.encode_to_vec().into())].into(),
        ..genai::describe(span)
    })
}

fn id(field: &str, bytes: &[u8], length: usize) -> Result<String, Refusal> {
    if bytes.len() != length || bytes.iter().all(|byte| *byte == 0) {
        let message = format!("must be {length} bytes ({} hexadecimal digits), not all zero", 2 * length);
        return Err(Refusal { reason: Reason::Malformed.into(), field: field.into(), message });
    }
    Ok(hex::encode(bytes))
}
