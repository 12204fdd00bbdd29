//! CrewAI, through OpenInference, which either listens to its events or wraps its methods. Where it wraps them, a coworker
//! has no span, so the span of the delegating tool stands for the coworker's run. Nor has a call a span there if the model
//! asked for it in text, for want of function calling.

use counterfoil_proto::event::{Gap, Likeness, Outcome};

use crate::{
    reading::{Reading, Role, Source},
    shallow,
};

pub(super) const WRAPPERS: &str = "openinference.instrumentation.crewai";
pub(super) const EVENTS: &str = "openinference.instrumentation.crewai._event_listener";
/// As they are declared, and as the events spell them.
const DELEGATIONS: [&str; 4] =
    ["Delegate work to coworker", "Ask question to coworker", "delegate_work_to_coworker", "ask_question_to_coworker"];
/// The starts of what a delegation returns in place of raising an error.
const NO_SUCH_COWORKER: &str = "Error executing tool. coworker mentioned not found";
const COWORKER_FAILED: &str = "Error executing task with agent '";
/// A role with more commas than this is not looked for in a list of roles.
const COMMAS: usize = 8;

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    if !source.scope.starts_with(WRAPPERS) {
        return;
    }
    // A role from a YAML file often ends in a line break.
    let role = |key| source.attributes.text(key).map(str::trim).filter(|role| !role.is_empty());
    match source.attributes.text("openinference.span.kind") {
        // The span's name may quote the task.
        Some("AGENT") => {
            reading.role = role("graph.node.id").map_or_else(|| Role::unclear(Likeness::Agent, "graph.node.id"), agent);
            if source.scope == WRAPPERS && !shows_no_calls_in_text(source) {
                reading.gap = Gap::Calls;
            }
        }
        Some("CHAIN") if source.attributes.text("flow.node.name").is_none() => {
            if let Some(name) = source.span.name.strip_suffix(".kickoff") {
                reading.role = Role::Workflow(without_id(name).into());
            }
        }
        Some("TOOL") => {
            role("tool.agent_role").inspect(|role| reading.agent = (*role).into());
            // Old releases trace this method, whose arguments are not the tool's.
            if source.span.name.ends_with("._use") {
                reading.arguments = None;
            }
            if reading.tool().is_some_and(|tool| DELEGATIONS.contains(&tool)) {
                read_delegation(source, reading);
            }
        }
        _ => (),
    }
}

fn agent(role: &str) -> Role {
    Role::Agent(role.into())
}

/// A run's output has its conversation. A model that is to call tools in text is told so there, with these words.
fn shows_no_calls_in_text(source: &Source<'_>) -> bool {
    let messages = source.attributes.text("output.value").and_then(|output| shallow::member(output, "messages"));
    messages.is_some_and(|messages| messages != "[]" && !messages.contains("Action Input"))
}

/// A crew or a flow with no name goes by an id that is new in each run.
fn without_id(name: &str) -> &str {
    match name.split_once('_') {
        Some(("Crew", id)) if id.len() == 36 => "crew",
        Some(("Flow", id)) if id.len() == 36 => "flow",
        _ => name,
    }
}

fn read_delegation(source: &Source<'_>, reading: &mut Reading) {
    let result = reading.result.as_deref().unwrap_or_default().trim_start();
    let found_nobody = result.starts_with(NO_SUCH_COWORKER);
    if found_nobody || result.starts_with(COWORKER_FAILED) {
        reading.outcome = Outcome::Failed;
    }
    if source.scope == WRAPPERS && !found_nobody {
        let coworker = reading.arguments.as_deref().and_then(|arguments| coworker(source, arguments));
        reading.role = coworker.as_deref().map_or_else(|| Role::unclear(Likeness::Agent, "tool.name"), agent);
        // The span does not have the coworker's conversation.
        reading.gap = Gap::AllCallsOrNone;
    }
}

/// The role of the agent that got the work. A model may spell it otherwise than a scope does, so it is looked up among
/// those that the tool's description lists.
fn coworker(source: &Source<'_>, arguments: &str) -> Option<String> {
    let asked = shallow::text(arguments, "coworker")?;
    let listed = asked.strip_prefix('[').and_then(|list| list.strip_suffix(']')?.split(',').next());
    let asked = listed.unwrap_or(&asked).trim();
    let Some(description) = source.attributes.text("tool.description") else {
        return Some(asked.to_owned()).filter(|role| !role.is_empty());
    };
    let (roles, _) = description.split_once("following coworkers: ")?.1.split_once("\nThe input to this tool")?;
    let (pieces, wanted) = (roles.split(", ").collect::<Vec<_>>(), plain(asked));
    let commas = Some(wanted.matches(", ").count()).filter(|commas| *commas <= COMMAS)?;
    let role = pieces.windows(commas + 1).map(|role| role.join(", ")).find(|role| plain(role) == wanted)?;
    Some(role.trim().to_owned()).filter(|role| !role.is_empty())
}

/// A role as CrewAI compares it.
fn plain(role: &str) -> String {
    role.split_whitespace().collect::<Vec<_>>().join(" ").replace('"', "").to_lowercase()
}
