//! MLflow's tracing. Each of its attributes is JSON, so text has quotes. If it is told to translate spans to the GenAI
//! convention, it drops those attributes, and the names of spans that are neither an agent's nor a tool's.

use counterfoil_proto::event::{Likeness, Outcome};

use super::langgraph;
use crate::{
    reading::{Reading, Role, Source, by_keyword, with_cached},
    shallow::{member, members, text},
};
use counterfoil_infer::UNNAMED;

const TYPE: &str = "mlflow.spanType";
const INPUTS: &str = "mlflow.spanInputs";
const OUTPUTS: &str = "mlflow.spanOutputs";
/// Autologging names a span `Class.method`. These classes say nothing of which agent ran.
const AGENT_CLASSES: [&str; 10] = [
    "Agent",
    "AgentWorkflow",
    "BaseWorkflowAgent",
    "CodeActAgent",
    "CodeAgent",
    "FunctionAgent",
    "MultiStepAgent",
    "ReAct",
    "ReActAgent",
    "ToolCallingAgent",
];
/// And these methods nothing of which tool.
const TOOL_METHODS: [&str; 8] =
    ["__call__", "acall", "call", "call_tool", "direct_call_tool", "execute_tool_call", "handle_call", "run"];

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    let Some(kind) = decoded(source, TYPE) else {
        if source.scope.starts_with("mlflow.") {
            read_translated(source, reading);
        }
        return;
    };
    let name = |key| {
        let name = decoded(source, key).unwrap_or_else(|| source.span.name.clone());
        if name.is_empty() { UNNAMED.into() } else { name }
    };
    // It gives a type to the spans that Strands makes, which have their operation.
    if source.attributes.text("gen_ai.operation.name").is_none_or(|operation| operation.starts_with('"')) {
        reading.agent = decoded(source, "gen_ai.agent.name").unwrap_or_default();
        reading.role = match kind.as_str() {
            "AGENT" => agent(source, &name("gen_ai.agent.name")),
            "TOOL" => tool(source, &name("gen_ai.tool.name")),
            "WORKFLOW" => Role::Workflow(name("gen_ai.workflow.name")),
            "CHAT_MODEL" | "LLM" => Role::Step("chat".into()),
            "EMBEDDING" => Role::Step("embeddings".into()),
            "CHAIN" | "EVALUATOR" | "GUARDRAIL" | "MEMORY" | "PARSER" | "RERANKER" | "RETRIEVER" | "TASK" => {
                Role::Step(kind.to_ascii_lowercase())
            }
            // The default, or a type of the user's own, which may be anything.
            _ => Role::Step(String::new()),
        };
    }
    decoded(source, "mlflow.llm.model").into_iter().for_each(|model| reading.model = model);
    source.attributes.text("mlflow.chat.tokenUsage").and_then(tokens).inspect(|tokens| reading.tokens = *tokens);
    if reading.tool().is_some() {
        read_call(source, reading);
    } else if source.span.name == "Handoff" && kind == "CHAIN" {
        read_handoff(source, reading);
    }
}

/// The text in an attribute. Older releases leave out the quotes here and there.
fn decoded(source: &Source<'_>, key: &str) -> Option<String> {
    let json = source.attributes.text(key).filter(|json| *json != "null")?;
    Some(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())).filter(|text| !text.is_empty())
}

/// The class and the method after which autologging has named the span.
fn method<'a>(source: &Source<'_>, name: &'a str) -> Option<(&'a str, &'a str)> {
    name.rsplit_once('.').filter(|_| source.attributes.text("mlflow.spanFunctionName").is_none())
}

fn agent(source: &Source<'_>, name: &str) -> Role {
    match method(source, name) {
        // The OpenAI Agents SDK has a span for a run, and one with no input for a trace of several.
        Some(("AgentRunner", _)) => Role::Workflow("AgentRunner".into()),
        _ if source.attributes.text(INPUTS) == Some("\"\"") && source.attributes.text(OUTPUTS) == Some("\"\"") => {
            Role::Workflow(name.into())
        }
        Some((class, _)) if AGENT_CLASSES.contains(&class) => {
            decoded(source, "name").map_or_else(|| Role::unclear(Likeness::Agent, TYPE), Role::Agent)
        }
        // AutoGen's are named after the agent itself.
        Some((agent, "run" | "on_messages")) => Role::Agent(agent.into()),
        _ => Role::Agent(name.into()),
    }
}

fn tool(source: &Source<'_>, name: &str) -> Role {
    match method(source, name).filter(|(class, _)| class.starts_with(char::is_uppercase)) {
        Some((_, "list_tools")) => Role::Step("tools/list".into()),
        Some((class, method)) if class == "Tool" || TOOL_METHODS.contains(&method) => {
            let over_mcp = || text(source.attributes.text(INPUTS).filter(|_| class.starts_with("MCP"))?, "name");
            decoded(source, "name").or_else(over_mcp).map_or_else(|| Role::unclear(Likeness::Call, TYPE), Role::Tool)
        }
        _ => Role::Tool(name.into()),
    }
}

fn read_call(source: &Source<'_>, reading: &mut Reading) {
    let mut inputs = decoded(source, INPUTS);
    if method(source, &source.span.name).is_some_and(|(class, _)| class.starts_with("MCP")) {
        reading.is_mcp = true;
        let arguments = |inputs: &str| Some(member(inputs, "args").or_else(|| member(inputs, "tool_args"))?.to_owned());
        inputs = inputs.as_deref().and_then(arguments).or(inputs);
    }
    reading.arguments = reading.arguments.take().or(inputs.map(by_keyword));
    reading.result = reading.result.take().or_else(|| decoded(source, OUTPUTS));
    decoded(source, "tool_call_id").into_iter().for_each(|id| reading.call_id = id);
}

/// A handoff of the OpenAI Agents SDK.
fn read_handoff(source: &Source<'_>, reading: &mut Reading) {
    if source.attributes.text(INPUTS).and_then(|inputs| member(inputs, "from_agent")).is_none() {
        return;
    }
    reading.role = Role::Step("handoff".into());
    reading.handoff =
        Some(source.attributes.text(OUTPUTS).and_then(|json| text(json, "to_agent")).into_iter().collect());
    // Of several that were asked for, this is the one that took place.
    if reading.error.take_if(|error| error.starts_with("Multiple handoffs requested")).is_some() {
        reading.outcome = Outcome::Ok;
    }
}

fn tokens(usage: &str) -> Option<(u64, u64)> {
    const KEYS: [&str; 5] =
        ["input_tokens", "output_tokens", "total_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let usage = members(usage, |key| KEYS.contains(&key))?;
    let [input, output, total, read, written] =
        KEYS.map(|key| usage.get(key).and_then(|count| count.get().parse::<u64>().ok()).unwrap_or(0));
    Some((with_cached(input, read.saturating_add(written), output, total), output))
}

fn read_translated(source: &Source<'_>, reading: &mut Reading) {
    const OPERATION: &str = "gen_ai.operation.name";
    let is_graph = || {
        let said = |key: &str| text(source.metadata, key);
        langgraph::is_run(&said) && said("langgraph_node").is_none()
    };
    reading.role = match &reading.role {
        // Its handoffs can no longer be told from other steps.
        Role::Agent(name) if name.starts_with("AgentRunner.") => Role::unclear(Likeness::Agent, OPERATION),
        Role::Agent(name) => agent(source, name),
        Role::Tool(name) => tool(source, name),
        // The graphs in it have lost their names.
        Role::Step(operation) if operation == "CHAIN" && is_graph() => Role::unclear(Likeness::Agent, OPERATION),
        Role::Step(operation) if operation == "UNKNOWN" => Role::Step(String::new()),
        _ => return,
    };
}
