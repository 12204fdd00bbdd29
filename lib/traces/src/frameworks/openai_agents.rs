//! The OpenAI Agents SDK, through OpenInference. A handoff is a `TOOL` span with no tool.

use counterfoil_proto::event::Outcome;

use crate::reading::{Reading, Role, Source};

const SCOPE: &str = "openinference.instrumentation.openai_agents";

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    let (name, error) = (source.span.name.as_str(), reading.error.as_deref().unwrap_or_default());
    // It holds one run, whose handoffs are not those of another run in the same trace.
    if name == "Agent workflow" && source.attributes.text("openinference.span.kind") == Some("CHAIN") {
        return reading.role = Role::Workflow(name.into());
    }
    if reading.tool().is_none() || source.attributes.text("openinference.span.kind").is_none() {
        return;
    }
    if source.attributes.text("tool.name").is_none() && (name == "handoff" || name.starts_with("handoff to ")) {
        reading.role = Role::Step("handoff".into());
        reading.handoff = name.strip_prefix("handoff to ").map(|to| vec![to.into()]);
        // Of several that were asked for, this is the one that took place.
        if error.starts_with("Multiple handoffs requested") {
            reading.outcome = Outcome::Ok;
        }
        (reading.arguments, reading.result) = (None, None);
    } else if error.starts_with("Function span cancelled") || error.starts_with("Tool execution cancelled") {
        reading.outcome = Outcome::Cancelled;
    } else if source.scope == SCOPE && is_rejection(error) {
        reading.deny();
    } else if source.scope == SCOPE && reading.outcome == Outcome::Ok && !has_output(source) {
        // A call that waits for approval has such a span, and so has one that ran and returned `None`.
        reading.outcome = Outcome::Unspecified;
    }
}

/// The SDK puts these words last. An exception of the tool's own may end in them too, but has another start.
fn is_rejection(error: &str) -> bool {
    error.ends_with(" was manually rejected by user.'}") && !error.starts_with("Error running tool")
}

/// An output that is empty or hidden is one too.
fn has_output(source: &Source<'_>) -> bool {
    source.attributes.0.iter().any(|attribute| attribute.key == "output.value")
}
