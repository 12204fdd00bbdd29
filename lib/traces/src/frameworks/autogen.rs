//! AutoGen: its own spans for agents and tools, those of its runtime, and those that OpenInference adds to AgentChat.

use counterfoil_proto::event::{Gap, Outcome};

use crate::reading::{Reading, Role, Source};

pub(super) const OWN: &str = "autogen-core";
pub(super) const OPENINFERENCE: &str = "openinference.instrumentation.autogen_agentchat";
/// The length of a UUID.
const TEAM_ID: usize = 36;
/// The starts of the default descriptions of a `CodeExecutorAgent`. The code that it runs has no span.
const CODE_EXECUTORS: [&str; 2] = ["A computer terminal that performs no other action", "A Code Execution Agent that"];

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    match source.scope {
        OWN => match &reading.role {
            // Each is a trace of its own, in which no agent has acted.
            Role::Step(operation) if operation == "create_agent" => reading.agent.clear(),
            Role::Agent(_) if is_code_executor(source) => reading.gap = Gap::Calls,
            _ => note_handoff(source.attributes.text("gen_ai.tool.description"), reading),
        },
        OPENINFERENCE => read_agent_chat(source, reading),
        scope if scope.starts_with("autogen ") && reading.is_unclaimed() => {
            reading.role = recipient(source).map_or(Role::Step("message".into()), |name| Role::Agent(name.into()));
        }
        _ => (),
    }
}

fn is_code_executor(source: &Source<'_>) -> bool {
    let description = source.attributes.text("gen_ai.agent.description").unwrap_or_default();
    CODE_EXECUTORS.iter().any(|start| description.starts_with(start))
}

fn read_agent_chat(source: &Source<'_>, reading: &mut Reading) {
    let name = source.span.name.as_str();
    if reading.tool().is_some() {
        let result = reading.result.as_deref().unwrap_or_default();
        if result.starts_with("Error: tool '") && result.ends_with("' not found in any workbench") {
            reading.outcome = Outcome::Failed;
        }
        note_handoff(source.attributes.text("tool.description"), reading);
    } else if let Some(agent) = name.strip_suffix(".on_messages_stream") {
        reading.role = Role::Agent(agent.into());
        // The status is OK from the start. A stream that is left once it has answered is cancelled later.
        let is_failure = |kind: &str| !kind.ends_with("CancelledError");
        let mut thrown = source.events("exception");
        if let Some(error) = thrown.find(|event| event.text("exception.type").is_some_and(is_failure)) {
            (reading.outcome, reading.error) = (Outcome::Failed, error.content("exception.message"));
        }
    } else if let Some(team) = name.strip_suffix(".run_stream") {
        reading.role = Role::Workflow(team.into());
    }
}

/// A handoff's tool may have any name. Its default description and its default result each give the target.
fn note_handoff(description: Option<&str>, reading: &mut Reading) {
    let described = description.and_then(|text| text.strip_prefix("Handoff to ")?.strip_suffix('.'));
    let answered = reading.result.as_deref().and_then(|text| {
        let (to, again) = text.strip_prefix("Transferred to ")?.split_once(", adopting the role of ")?;
        (again.strip_suffix(" immediately.") == Some(to)).then_some(to)
    });
    let is_name = |name: &&str| name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    if let Some(to) = answered.or(described).filter(is_name).filter(|_| reading.tool().is_some()) {
        reading.handoff = Some(vec![to.into()]);
    }
}

/// The agent that handles a message, if the program registered it with the runtime itself. A team of AgentChat registers
/// its members and its manager under names that end in the team's id, and the members have spans of their own.
fn recipient<'a>(source: &Source<'a>) -> Option<&'a str> {
    source.attributes.text("messaging.operation").filter(|operation| *operation == "process")?;
    let (agent, _) = source.attributes.text("messaging.destination")?.strip_suffix(")-A")?.split_once(".(")?;
    let is_team_id = |id: &str| id.len() == TEAM_ID && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    Some(agent).filter(|agent| !agent.rsplit('_').next().is_some_and(is_team_id))
}
