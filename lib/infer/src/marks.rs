//! What the reader of a span writes into its event for inference to find.

use counterfoil_proto::event::{Outcome, State};

/// Stands in where a span says that it is an agent's or a tool's, and not whose.
pub const UNNAMED: &str = "(unnamed)";

/// OpenLLMetry's workflow around a run of the OpenAI Agents SDK. All agents lie right under it, even those that ran
/// inside a tool.
pub const FLAT_WORKFLOW: &str = "Agent Workflow";

/// The operation of a span around an agent's run, if only a log record inside it can name the agent.
pub const NAMELESS_RUN: &str = "run_agent";

/// The operation of a span of a call, if only a log record inside it can tell whether the call ran.
pub const UNSURE_CALL: &str = "try_tool";

/// The id of each event that was made from a log record starts with this, and no span's does.
pub const LOGGED: &str = "log-";

/// How an agent stands whose span has this `outcome`.
pub fn state_of(outcome: Outcome) -> State {
    match outcome {
        Outcome::Failed => State::Failed,
        Outcome::Running => State::Working,
        _ => State::Completed,
    }
}
