//! LlamaIndex, through OpenInference or its own integration. Both name a span `CLASS.METHOD`.
//!
//! An agent has no span. It takes turns, each a row of workflow steps side by side, and only the step that asks the model
//! names the agent, in Python's notation of its event. That step is read as the agent's run, and the tree joins the rest to
//! it. The own integration cuts the notation at 200 characters, which often takes the name.

use counterfoil_proto::event::{Gap, Likeness, Outcome};

use crate::{
    reading::{Reading, Role, Source},
    shallow::{member, members, text},
};
use counterfoil_infer::REST_OF_TURN;

pub(super) const OPENINFERENCE: &str = "openinference.instrumentation.llama_index";
const OWN: &str = "llamaindex.opentelemetry.tracer";
/// In the own integration, the event that started a step. The spans inside the step have it too.
const SUMMARY: &str = "llamaindex.step.input_summary";
const AGENTS: [&str; 4] = ["AgentWorkflow", "FunctionAgent", "ReActAgent", "CodeActAgent"];

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    if source.scope != OPENINFERENCE && source.scope != OWN {
        return;
    }
    let (class, method) = source.span.name.rsplit_once('.').unwrap_or_default();
    match method {
        _ if reading.tool().is_some() => read_call(reading),
        "run" if is_workflow(source, class) => reading.role = Role::Workflow(class.into()),
        "run_agent_step" if is_of_agent(class) => {
            let sign = if source.scope == OWN { SUMMARY } else { "input.value" };
            reading.role = agent(source).map_or_else(|| Role::unclear(Likeness::Agent, sign), Role::Agent);
        }
        "parse_agent_output" | "call_tool" | "aggregate_tool_results" if is_of_agent(class) => {
            reading.role = Role::Step(REST_OF_TURN.into());
        }
        // OpenInference takes any method of a model for a call of it.
        "_prepare_chat_with_tools" => reading.role = Role::Step("chain".into()),
        _ if reading.is_unclaimed() => read_own(source, class, method, reading),
        _ => (),
    }
    if reading.tool().is_some() && source.events("exception").any(|it| it.text("exception.type").is_some_and(is_wait)) {
        // It began, and has put a question to a person.
        (reading.outcome, reading.error) = (Outcome::Unspecified, None);
    }
}

fn is_wait(exception: &str) -> bool {
    exception.ends_with("WaitingForEvent")
}

fn is_workflow(source: &Source<'_>, class: &str) -> bool {
    AGENTS.contains(&class)
        || source.attributes.text("input.value").is_some_and(|input| input.starts_with("{\"init_state\""))
        || source.events("workflow.output").next().is_some()
}

/// A program's own workflow may have steps of the same names, and no agent.
pub(super) fn is_of_agent(class: &str) -> bool {
    class == "BaseWorkflowAgent" || AGENTS.contains(&class)
}

/// The name is the event's last field, so nothing in a prompt can stand for it.
fn agent(source: &Source<'_>) -> Option<String> {
    let event = match source.attributes.text("input.value") {
        Some(input) => text(input, "ev")?,
        None => source.attributes.text(SUMMARY)?.to_owned(),
    };
    let (_, name) = event.strip_suffix(')')?.rsplit_once(", current_agent_name=")?;
    let (name, rest) = quoted(name)?;
    rest.is_empty().then(|| name.into())
}

/// The Python string at the start of `notation`, and what follows it. `None` if it is empty, cut short or has escapes.
fn quoted(notation: &str) -> Option<(&str, &str)> {
    let quote = notation.chars().next().filter(|first| ['\'', '"'].contains(first))?;
    let (text, rest) = notation[1..].split_once(quote)?;
    (!text.is_empty() && !text.contains('\\') && !text.ends_with("...")).then_some((text, rest))
}

/// A tool's span from OpenInference, which has the arguments of the method and not those of the tool.
fn read_call(reading: &mut Reading) {
    let mut count = 0;
    let wrapped = reading.arguments.as_deref().and_then(|arguments| {
        let wanted = |name: &str| {
            count += 1;
            name == "kwargs"
        };
        Some(members(arguments, wanted)?.remove("kwargs")?.get().to_owned())
    });
    if wrapped.is_some() && count == 1 {
        reading.arguments = wrapped;
    }
    let result = reading.result.as_deref().unwrap_or("{}");
    let is_handoff = reading.tool() == Some("handoff");
    let is_refusal = |said: String| said.contains(". Please select a valid agent to hand off to.");
    if member(result, "is_error") == Some("true") || is_handoff && text(result, "raw_output").is_some_and(is_refusal) {
        reading.outcome = Outcome::Failed;
    } else if is_handoff {
        reading.hand_off_by("to_agent");
    }
}

/// A span of the own integration, which says little but its name.
fn read_own(source: &Source<'_>, class: &str, method: &str, reading: &mut Reading) {
    let call = source.attributes.text(SUMMARY).and_then(|event| quoted(event.strip_prefix("ToolCall(tool_name=")?));
    reading.role = match (method, call) {
        ("acall", Some((tool, rest))) => {
            if tool == "handoff" {
                let to = rest.split_once("'to_agent': ").and_then(|(_, to)| quoted(to));
                reading.handoff = Some(to.map(|(to, _)| to.to_owned()).into_iter().collect());
            }
            reading.gap = Gap::InnerTool;
            Role::Tool(tool.into())
        }
        // Code called the tool, and no step names it.
        ("acall" | "call" | "__call__", _) if class.ends_with("Tool") => Role::unclear(Likeness::Call, ""),
        _ if source.events("LLMChatStartEvent").next().is_some() => Role::Step("chat".into()),
        _ if source.events("LLMCompletionStartEvent").next().is_some() => Role::Step("text_completion".into()),
        _ => Role::Step("chain".into()),
    };
    if let Some(answer) = source.events("LLMChatEndEvent").chain(source.events("LLMCompletionEndEvent")).last() {
        let input = answer.count(&["response.raw.usage.prompt_tokens", "response.raw.usage.input_tokens"]);
        let output = answer.count(&["response.raw.usage.completion_tokens", "response.raw.usage.output_tokens"]);
        reading.tokens = (input, output);
        answer.text("response.raw.model").inspect(|model| reading.model = (*model).into());
    }
}
