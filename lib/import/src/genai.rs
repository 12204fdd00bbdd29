//! The OpenTelemetry GenAI convention: what a span's attributes say that it is.

use std::collections::BTreeMap;

use counterfoil_proto::event::{Agent, Cost, Event, Handover, Outcome, State, Step, ToolCall, event::Kind};
use opentelemetry_proto::tonic::trace::v1::{Span, status::StatusCode};

use crate::attributes::Attributes;

/// Stands in where a span says that it is an agent's or a tool's, and not whose.
const UNNAMED: &str = "(unnamed)";

/// The kind, the agent and the readable content of the span's event.
pub(crate) fn describe(span: &Span) -> Event {
    let attributes = Attributes(&span.attributes);
    let error = span.status.as_ref().filter(|status| status.code() == StatusCode::Error);
    let has_failed = error.is_some() || attributes.text("error.type").is_some();
    let outcome = if has_failed { Outcome::Failed } else { Outcome::Ok }.into();
    let operation = attributes.text("gen_ai.operation.name").unwrap_or_default();
    // The convention names a span after its operation and its subject. Other span names are free text, which may hold
    // anything, and so stay out of the record.
    let subject = |key| {
        let from_name = span.name.strip_prefix(operation).and_then(|rest| rest.strip_prefix(' '));
        attributes.text(key).or(from_name.filter(|name| !name.is_empty())).unwrap_or(UNNAMED).to_owned()
    };

    let mut agent = attributes.string("gen_ai.agent.name");
    let kind = match operation {
        "invoke_agent" => {
            // The span names the agent that got the work. The one that gave it is found from the span's ancestors.
            agent.clear();
            Kind::Handover(Box::new(Handover {
                to: Some(Agent {
                    name: subject("gen_ai.agent.name"),
                    version: attributes.string("gen_ai.agent.version"),
                    ..Agent::default()
                }),
                state: if has_failed { State::Failed } else { State::Completed }.into(),
                ..Handover::default()
            }))
        }
        "execute_tool" => Kind::ToolCall(ToolCall {
            tool: subject("gen_ai.tool.name"),
            call_id: attributes.string("gen_ai.tool.call.id"),
            outcome,
            ..ToolCall::default()
        }),
        _ => Kind::Step(Step {
            operation: operation.to_owned(),
            model: attributes.string("gen_ai.request.model"),
            outcome,
            cost: tokens(attributes),
        }),
    };

    let fields = [
        ("arguments", attributes.text("gen_ai.tool.call.arguments")),
        ("result", attributes.text("gen_ai.tool.call.result")),
        ("error", error.map(|status| status.message.as_str()).filter(|message| !message.is_empty())),
    ];
    let content: BTreeMap<_, _> =
        fields.into_iter().filter_map(|(name, text)| Some((name.into(), text?.into()))).collect();
    Event { agent, kind: Some(kind), content, ..Event::default() }
}

fn tokens(attributes: Attributes<'_>) -> Option<Cost> {
    let input_tokens = attributes.count("gen_ai.usage.input_tokens").unwrap_or(0);
    let output_tokens = attributes.count("gen_ai.usage.output_tokens").unwrap_or(0);
    (input_tokens > 0 || output_tokens > 0).then(|| Cost { input_tokens, output_tokens, ..Cost::default() })
}
