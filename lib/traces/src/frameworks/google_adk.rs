//! Google's Agent Development Kit, in its present schema and its legacy one.

use counterfoil_proto::event::{Gap, Outcome};

use crate::{
    reading::{Reading, Role, Source},
    shallow,
};

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    let attributes = source.attributes;
    if source.scope != "gcp.vertex.agent" && attributes.text("gcp.vertex.agent.event_id").is_none() {
        return;
    }
    if source.span.name == "invocation" {
        reading.role = Role::Workflow("invocation".into());
    }
    let Some(tool) = reading.tool().map(str::to_owned) else { return };
    // The legacy schema writes an empty object where it withholds content.
    let legacy = |key| attributes.content(key).filter(|text| text != "{}" && text != "N/A");
    reading.arguments = reading.arguments.take().or_else(|| legacy("gcp.vertex.agent.tool_call_args"));
    reading.result = reading.result.take().or_else(|| legacy("gcp.vertex.agent.tool_response"));
    if reading.call_id == "<not specified>" {
        reading.call_id.clear();
    }
    match (tool.as_str(), attributes.text("gen_ai.tool.type").unwrap_or_default()) {
        // It gathers the answers of parallel calls.
        ("(merged tools)", _) => (reading.role, reading.result) = (Role::Step("merge".into()), None),
        (_, "SetModelResponseTool" | "FinishTaskTool") => reading.role = Role::Step("answer".into()),
        ("transfer_to_agent", _) => reading.hand_off_by("agent_name"),
        // The agent runs beside the tool's span, and not below it.
        (_, "_SingleTurnAgentTool") => reading.handoff = Some(vec![tool]),
        _ => note_guards(source, reading),
    }
}

/// A call has a span even if it waits for a person, or if a person or a callback keeps it from running.
fn note_guards(source: &Source<'_>, reading: &mut Reading) {
    let error = reading.result.as_deref().and_then(|result| shallow::text(result, "error"));
    let is_intercepted = source.attributes.text("adk.experimental.response.source") == Some("before_tool_callback");
    match error.as_deref() {
        // A tool can return either text. ADK marks any error that a tool returns as a failure, and a real wait as none.
        Some(error)
            if error.starts_with("This tool call requires confirmation") && reading.outcome != Outcome::Failed =>
        {
            reading.hold()
        }
        Some("This tool call is rejected.") if !is_intercepted => {
            reading.deny();
            reading.gap = Gap::Denial;
        }
        _ if !is_intercepted => (),
        // A callback that gives no error may have done the tool's work in its place.
        None if reading.outcome == Outcome::Ok => reading.outcome = Outcome::Unspecified,
        _ => reading.deny(),
    }
}
