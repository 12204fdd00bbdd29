//! The OpenTelemetry GenAI convention, with its part on MCP.

use counterfoil_proto::event::Outcome;

use crate::{
    attributes::Attributes,
    reading::{Reading, Role, Source, with_cached},
    shallow::member,
    unread::is_plumbing,
};
use counterfoil_infer::UNNAMED;

/// The operations after which the convention names a span, and that decide how it is read.
const OPERATIONS: [&str; 8] = [
    "execute_tool",
    "invoke_agent",
    "invoke_workflow",
    "create_agent",
    "chat",
    "generate_content",
    "text_completion",
    "embeddings",
];

pub(crate) fn read(source: &Source<'_>, reading: &mut Reading) {
    let attributes = source.attributes;
    let string = |keys: &[&str]| attributes.first(keys).unwrap_or_default().to_owned();
    let over_mcp = || attributes.text("mcp.method.name").filter(|method| *method == "tools/call");
    if let Some(operation) = attributes.text("gen_ai.operation.name").or_else(over_mcp) {
        reading.role = role(source, operation);
    }
    reading.agent = string(&["gen_ai.agent.name"]);
    reading.version = string(&["gen_ai.agent.version"]);
    reading.model = string(&["gen_ai.response.model", "gen_ai.request.model"]);
    reading.call_id = string(&["gen_ai.tool.call.id"]);
    reading.tokens = tokens(attributes);
    reading.arguments = attributes.content("gen_ai.tool.call.arguments");
    reading.result = attributes.content("gen_ai.tool.call.result");
}

/// Reads a span that states no operation, and that no other convention has claimed, by its name or its tool.
pub(crate) fn read_without_operation(source: &Source<'_>, reading: &mut Reading) {
    let (attributes, name) = (source.attributes, source.span.name.as_str());
    let has_convention = || attributes.0.iter().any(|attribute| attribute.key.starts_with("gen_ai."));
    let first_word = name.split(' ').next().filter(|word| OPERATIONS.contains(word) && has_convention());
    // A model call may name the tool that it asks for.
    let is_call = attributes.text("gen_ai.tool.name").is_some()
        && reading.model.is_empty()
        && reading.tokens == (0, 0)
        && !is_plumbing(attributes);
    if let Some(operation) = first_word.or(is_call.then_some("execute_tool")) {
        reading.role = role(source, operation);
    }
}

/// Whether a call failed, though its span's status does not say so.
pub(crate) fn note_failure(source: &Source<'_>, reading: &mut Reading) {
    // An MCP server reports a tool's failure in a result, which is no error to the protocol.
    let is_error = |result: &str| {
        let says = |flag: &&str| result.contains(flag) && member(result, flag) == Some("true");
        ["isError", "is_error"].iter().any(says) && (reading.is_mcp || member(result, "content").is_some())
    };
    if source.attributes.first(&["gen_ai.tool.status", "tool.status"]) == Some("error")
        || reading.result.as_deref().is_some_and(is_error)
    {
        reading.outcome = Outcome::Failed;
    }
}

fn role(source: &Source<'_>, operation: &str) -> Role {
    let attributes = source.attributes;
    // The convention names a span after its operation and its subject. Other span names are free text, which may hold
    // anything, and so stay out of the record.
    let subject = |keys: &[&str], unnamed: &str| {
        // MCP's Python SDK puts these words before the name of a client's span.
        let name = source.span.name.trim_start_matches("MCP send ");
        let from_name = name.strip_prefix(operation).and_then(|rest| rest.strip_prefix(' '));
        attributes.first(keys).or(from_name.filter(|name| !name.is_empty())).unwrap_or(unnamed).to_owned()
    };
    match operation {
        "invoke_agent" => {
            Role::Agent(subject(&["gen_ai.agent.name"], attributes.text("gen_ai.agent.id").unwrap_or(UNNAMED)))
        }
        "invoke_workflow" => Role::Workflow(subject(&["gen_ai.workflow.name"], "workflow")),
        "execute_tool" | "tools/call" => Role::Tool(subject(&["gen_ai.tool.name", "mcp.tool.name"], UNNAMED)),
        other => Role::Step(other.to_owned()),
    }
}

fn tokens(attributes: Attributes<'_>) -> (u64, u64) {
    let input = attributes.count(&["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"]);
    let output = attributes.count(&["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"]);
    if !attributes.0.iter().any(|attribute| attribute.key.starts_with("gen_ai.usage.cache_")) {
        return (input, output);
    }
    let read = attributes.count(&["gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"]);
    let written = attributes.count(&[
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
    ]);
    (with_cached(input, read.saturating_add(written), output, attributes.count(&["gen_ai.usage.total_tokens"])), output)
}
