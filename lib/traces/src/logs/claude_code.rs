//! Claude Code. It logs a decision on each call, and the result of each call that ran.

use counterfoil_proto::event::{Decision, Likeness, Outcome};

use super::record::{Place, Record, Report};
use crate::{
    frameworks::coding_agents::{CLAUDE_CODE, claude_code_tokens},
    reading::Role,
    shallow,
};
use counterfoil_infer::UNNAMED;

pub(super) const SCOPE: &str = "com.anthropic.claude_code.events";
/// Stands for the name of any MCP server's tool.
const MCP_TOOL: &str = "mcp_tool";

pub(super) fn read(name: &str, record: &Record<'_>) -> Option<Report> {
    let mut report = match name {
        "user_prompt" => Report::step("prompt"),
        "assistant_response" => Report::step("response"),
        "api_request" => record.model_call(claude_code_tokens(record.attributes)),
        "api_error" => record.failed_model_call(),
        "tool_decision" => decision(record),
        "tool_result" => result(record),
        "subagent_completed" => subagent(record),
        _ => return None,
    };
    report.place = match record.text("agent_id") {
        Some(agent) if name == "subagent_completed" => Place::Run(agent.into()),
        Some(agent) => Place::In(agent.into()),
        // Nothing tells which work was this subagent's.
        None if name == "subagent_completed" => return Some(Report::step("task")),
        None => Place::Top,
    };
    // Its spans make one trace of each turn, which may lie inside another program's.
    let report = report.by(CLAUDE_CODE);
    Some(Report { holder: report.holder.filter(|_| record.trace().is_none()), ..report })
}

fn hidden(likeness: Likeness, sign: &str, what: &str) -> Report {
    Report::unread(likeness, sign, &format!("Claude Code does not name {what}; set OTEL_LOG_TOOL_DETAILS=1"))
}

/// `None` if the tool's name is hidden. An MCP server's tool gets the name that it has in spans and in permission rules.
fn call(record: &Record<'_>) -> Option<Report> {
    let mut report = record.call("tool_name");
    if report.reading.tool() == Some(MCP_TOOL) {
        let part = |key: &str| {
            let name = shallow::text(record.text("tool_parameters")?, key)?;
            Some(name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_"))
        };
        report.reading.role = Role::Tool(format!("mcp__{}__{}", part("mcp_server_name")?, part("mcp_tool_name")?));
    }
    Some(report)
}

fn is_rejected(record: &Record<'_>) -> bool {
    record.attributes.first(&["decision", "decision_type"]) == Some("reject")
}

fn decision(record: &Record<'_>) -> Report {
    // Without an id, as in early releases, an accepted call is counted by its result alone.
    let is_call = |report: &Report| is_rejected(record) || !report.reading.call_id.is_empty();
    let mut report = match call(record) {
        None if !is_rejected(record) => return hidden(Likeness::Call, "tool_name", "an MCP server's tool"),
        Some(report) if is_call(&report) => report,
        _ => return Report::step("decision"),
    };
    if is_rejected(record) {
        report.reading.deny();
        report.reading.arguments = record.attributes.content("tool_parameters");
    } else {
        report.reading.outcome = Outcome::Running;
        // A report with a decision is booked at once, before it is known whether a span repeats it.
        if record.span().is_none() {
            report.reading.decision = Decision::Allowed;
        }
    }
    Report { reporter: "logged decision", ..report }
}

fn result(record: &Record<'_>) -> Report {
    let Some(mut report) = call(record) else { return hidden(Likeness::Call, "tool_name", "an MCP server's tool") };
    report.reading.arguments = record.attributes.first(&["tool_input", "tool_parameters"]).map(Into::into);
    if is_rejected(record) {
        report.reading.deny();
    }
    report
}

fn subagent(record: &Record<'_>) -> Report {
    match record.text("agent_type").unwrap_or(UNNAMED) {
        "custom" => hidden(Likeness::Agent, "agent_type", "a subagent of your own"),
        name => Report::new(Role::Agent(name.into())),
    }
}
