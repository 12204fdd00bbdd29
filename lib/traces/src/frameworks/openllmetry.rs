//! OpenLLMetry. `traceloop.span.kind` says what a span is, and each of its instrumentations means something else by that.

use counterfoil_proto::event::{Likeness, Outcome};

use super::langgraph;
use crate::{
    reading::{Reading, Role, Source, by_keyword},
    shallow::{member, text},
};
use counterfoil_infer::{FLAT_WORKFLOW, UNNAMED};

const KIND: &str = "traceloop.span.kind";
const INPUT: &str = "traceloop.entity.input";
const OUTPUT: &str = "traceloop.entity.output";

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    let (scope, kind) = (source.scope, source.attributes.text(KIND));
    let library = scope.strip_prefix("opentelemetry.instrumentation.");
    let library = library.or_else(|| scope.strip_prefix("@traceloop/instrumentation-"));
    if kind.is_none() && library.is_none() {
        return;
    }
    // The name of a module may follow.
    let library = library.and_then(|library| library.split('.').next());
    read_request_type(source, reading);
    let Some(kind) = kind else { return read_without_kind(source, library, reading) };
    read_entity(source, kind, reading);
    match library {
        Some("langchain") => langchain(source, kind, reading),
        Some("openai_agents") => openai_agents(source, kind, reading),
        Some("crewai") => crewai(source, kind, reading),
        Some("llamaindex") => llama_index(source, kind, reading),
        Some("mcp") => mcp(reading),
        _ => reading.arguments = reading.arguments.take().map(by_keyword),
    }
    if library != Some("openai_agents") {
        // It is that of the last `@agent` to begin, which may have ended, or have a graph of other agents inside it.
        reading.agent.clear();
    }
}

/// Older releases mark a model call only by this.
fn read_request_type(source: &Source<'_>, reading: &mut Reading) {
    if !reading.is_unclaimed() {
        return;
    }
    let operation = match source.attributes.text("llm.request.type") {
        Some("chat") => "chat",
        Some("completion") => "text_completion",
        Some("embedding") => "embeddings",
        _ => return,
    };
    reading.role = Role::Step(operation.into());
}

fn read_without_kind(source: &Source<'_>, library: Option<&str>, reading: &mut Reading) {
    let has = |key| source.attributes.0.iter().any(|attribute| attribute.key == key);
    match (library, &reading.role) {
        // It repeats a graph, whose work lies under the span of its callback. In a nested graph, that is beside this one.
        (Some("langchain"), Role::Agent(_)) if source.attributes.text("gen_ai.provider.name") == Some("langgraph") => {
            reading.role = Role::Step("graph".into());
            langgraph::excuse_control_flow(source, reading);
        }
        (Some("crewai"), _) if source.span.name == "crewai.workflow" => reading.role = Role::Workflow("crew".into()),
        (Some("mcp"), _) if reading.is_unclaimed() && (source.span.name.ends_with(".mcp") || has("mcp.request.id")) => {
            reading.role = Role::Step("mcp".into());
        }
        _ => (),
    }
}

/// The name of what ran. The span's own has the kind appended.
fn entity<'a>(source: &Source<'a>, kind: &str) -> &'a str {
    let from_name = || source.span.name.strip_suffix(kind)?.strip_suffix('.').filter(|name| !name.is_empty());
    source.attributes.text("traceloop.entity.name").or_else(from_name).unwrap_or(UNNAMED)
}

/// What the kinds mean on a decorated function.
fn read_entity(source: &Source<'_>, kind: &str, reading: &mut Reading) {
    let attributes = source.attributes;
    let name = |key| match entity(source, kind) {
        UNNAMED => attributes.text(key).unwrap_or(UNNAMED).to_owned(),
        name => name.to_owned(),
    };
    match kind {
        "agent" => reading.role = Role::Agent(name("gen_ai.agent.name")),
        "workflow" => reading.role = Role::Workflow(name("traceloop.workflow.name")),
        "tool" => {
            reading.role = Role::Tool(name("gen_ai.tool.name"));
            reading.arguments = reading.arguments.take().or_else(|| attributes.content(INPUT));
            reading.result = reading.result.take().or_else(|| attributes.content(OUTPUT));
        }
        "task" | "session" | "server" if reading.is_unclaimed() => reading.role = Role::Step(kind.into()),
        _ => (),
    }
}

/// Replaces a JSON object by one of its members, if it has that.
fn unwrap_member(content: &mut Option<String>, names: &[&str]) {
    let json = content.as_deref().unwrap_or_default();
    if let Some(inner) = names.iter().find_map(|name| member(json, name)) {
        *content = Some(serde_json::from_str(inner).unwrap_or_else(|_| inner.to_owned()));
    }
}

/// The first run of a chain is a `workflow`, and all others are `task`s, graphs too.
fn langchain(source: &Source<'_>, kind: &str, reading: &mut Reading) {
    match (kind, source.attributes.text("gen_ai.operation.name")) {
        ("tool", _) => {
            unwrap_member(&mut reading.arguments, &["inputs", "input_str"]);
            unwrap_member(&mut reading.result, &["output"]);
        }
        (_, None | Some("execute_task" | "invoke_agent")) => reading.role = Role::Step("chain".into()),
        _ => return,
    }
    // Each key has a prefix that the user may choose. A first run inherits those of any graph that its caller lies in.
    let said = |key: &str| {
        let is_key = |found: &str| found.strip_suffix(key).is_some_and(|prefix| prefix.ends_with('.'));
        let found = source.attributes.texts().find(|(found, _)| is_key(found)).filter(|_| kind != "workflow");
        found.map(|(_, value)| value.to_owned())
    };
    langgraph::read_run(source, entity(source, kind), &said, reading);
}

fn openai_agents(source: &Source<'_>, kind: &str, reading: &mut Reading) {
    match kind {
        "workflow" => reading.role = Role::Workflow(FLAT_WORKFLOW.into()),
        "handoff" => {
            reading.role = Role::Step("handoff".into());
            // As a rule the span is made before the SDK knows to whom.
            let to = source.attributes.text("gen_ai.handoff.to_agent");
            reading.handoff = Some(to.map(str::to_owned).into_iter().collect());
            // Of several that were asked for, this is the one that took place.
            if reading.error.take_if(|error| error.contains("Multiple handoffs requested")).is_some() {
                reading.outcome = Outcome::Ok;
            }
        }
        _ => (),
    }
}

fn crewai(source: &Source<'_>, kind: &str, reading: &mut Reading) {
    const TOOLS: &str = "crewai.task.tools";
    if kind == "task" {
        // Calls have no spans here, so a task that has tools may have made any.
        reading.role = match source.attributes.content(TOOLS).as_deref() {
            None | Some("[]") => Role::Step("task".into()),
            Some(_) => Role::unclear(Likeness::Call, TOOLS),
        };
    }
}

/// Spans are named after classes and methods, and none after an agent.
fn llama_index(source: &Source<'_>, kind: &str, reading: &mut Reading) {
    let attributes = source.attributes;
    let class = source.span.name.split('.').next().unwrap_or_default();
    if let Some(tool) = attributes.text("tool.name") {
        (reading.role, reading.arguments) = (Role::Tool(tool.into()), attributes.content("tool.arguments"));
        reading.result = attributes.content(OUTPUT);
        reading.call_id = reading.result.as_deref().and_then(|result| text(result, "tool_id")).unwrap_or_default();
        unwrap_member(&mut reading.result, &["tool_output"]);
        if reading.result.as_deref().and_then(|output| member(output, "is_error")) == Some("true") {
            reading.outcome = Outcome::Failed;
        }
    } else if kind == "agent" || kind == "workflow" && class.contains("Agent") {
        reading.role = Role::unclear(Likeness::Agent, KIND);
    } else if kind == "tool" || kind == "workflow" && class.ends_with("Tool") {
        reading.role = Role::unclear(Likeness::Call, KIND);
    } else if kind == "workflow" {
        reading.role = Role::Step(attributes.text("gen_ai.operation.name").unwrap_or("chain").into());
    }
}

fn mcp(reading: &mut Reading) {
    if reading.tool().is_some() {
        reading.is_mcp = true;
        unwrap_member(&mut reading.arguments, &["arguments"]);
    }
}
