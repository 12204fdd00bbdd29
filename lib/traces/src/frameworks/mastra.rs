//! Mastra, through its OpenTelemetry exporter.

use counterfoil_proto::event::Outcome;

use crate::{
    attributes::Attributes,
    reading::{Reading, Role, Source},
    shallow::member,
};
use counterfoil_infer::UNNAMED;

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    match source.attributes.text("mastra.span.type") {
        // Its operation is `agent_step`, and it is one turn of an agent that has a span of its own.
        Some("model_step") => reading.role = Role::Step("step".into()),
        Some("model_inference") if is_replay(source.attributes) => {
            (reading.role, reading.tokens) = (Role::Step("replay".into()), (0, 0));
        }
        // The span ends when the call is passed to the client, and so does not tell how it went.
        Some("client_tool_call") => {
            reading.role = Role::Tool(source.span.name.strip_prefix("client_tool_call ").unwrap_or(UNNAMED).into());
            reading.arguments = source.attributes.content("mastra.client_tool_call.input");
            if reading.outcome == Outcome::Ok {
                reading.outcome = Outcome::Unspecified;
            }
        }
        Some("tool_call" | "mcp_tool_call") if reading.result.as_deref().is_some_and(is_invalid) => {
            reading.outcome = Outcome::Failed;
        }
        // These may carry the metadata of a call, and are none.
        Some("processor_run" | "model_chunk" | "generic" | "mapping") => reading.role = Role::Step("step".into()),
        Some(kind) if kind.starts_with("workflow_") && matches!(reading.role, Role::Step(_)) => {
            reading.role = Role::Step("step".into());
            // A step that `createStep(tool)` made has the tool's id, and no span of a call.
            reading.possible_tool = source.attributes.text("mastra.workflow_step.step_id").unwrap_or_default().into();
        }
        _ => (),
    }
}

/// A run that resumes reports once more the model call whose tools it waited for. Nothing was sent to that, or streamed from it.
fn is_replay(attributes: Attributes<'_>) -> bool {
    attributes.text("mastra.metadata.resumedFromSpanId").is_some()
        && attributes.first(&["gen_ai.input.messages", "mastra.completion_start_time"]).is_none()
}

/// Input or output that does not fit the tool's schema gives a result, and no error.
fn is_invalid(result: &str) -> bool {
    result.contains("validationErrors") && member(result, "error") == Some("true")
}
