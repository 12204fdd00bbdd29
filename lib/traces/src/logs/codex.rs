//! OpenAI's Codex. It logs a result for each call, even a rejected one, and a decision on some.

use counterfoil_proto::event::{Decision, Outcome};

use super::record::{Record, Report};
use crate::{
    frameworks::coding_agents::{CODEX, codex_tool},
    reading::Role,
};

/// How the output of one of its own tools starts, if the call was not let run.
const REJECTIONS: [&str; 5] = [
    "exec_command failed: CreateProcess { message: \"Rejected(",
    "exec command rejected",
    "patch rejected",
    "rejected by user",
    "rejected by configuration",
];

pub(super) fn read(name: &str, record: &Record<'_>) -> Option<Report> {
    let count = |key: &str| record.attributes.count(&[key]);
    let has_failed = || record.text("error.message").is_some() || count("http.response.status_code") >= 400;
    let report = match name {
        "user_prompt" => Report::step("prompt"),
        "tool_decision" => decision(record),
        "tool_result" => result(record),
        "api_request" | "sse_event" | "websocket_request" if has_failed() => record.failed_model_call(),
        // The end of a response is logged twice, once with its tokens.
        "sse_event" if record.attributes.content("input_token_count").is_some() => {
            record.model_call((count("input_token_count"), count("output_token_count")))
        }
        _ => return None,
    };
    Some(report.by(CODEX))
}

fn call(record: &Record<'_>) -> Report {
    let mut report = record.call("tool_name");
    report.reading.role = Role::Tool(codex_tool(record.attributes));
    report
}

/// A command may run in the sandbox, and then be refused a second try outside it. So what is refused is a call of its own.
fn deny(report: &mut Report) {
    report.reading.deny();
    if !report.reading.call_id.is_empty() {
        report.reading.call_id.push_str("/denied");
    }
}

fn decision(record: &Record<'_>) -> Report {
    let mut report = call(record);
    match record.text("decision").unwrap_or_default() {
        "denied" | "abort" | "timed_out" | "timedout" => deny(&mut report),
        said if said.starts_with("approved") => report.reading.decision = Decision::Allowed,
        _ => return Report::step("decision"),
    }
    Report { reporter: "logged decision", ..report }
}

fn result(record: &Record<'_>) -> Report {
    let (mut report, output) = (call(record), record.text("output"));
    report.reading.arguments = record.attributes.content("arguments");
    if report.reading.outcome != Outcome::Failed {
        report.reading.result = output.map(Into::into);
        return report;
    }
    report.reading.error = output.map(Into::into);
    // An MCP server writes its own output, and could pass a call off as rejected.
    let is_rejection = |output: &str| REJECTIONS.iter().any(|start| output.starts_with(start));
    if record.text("mcp_server").is_none() && output.is_some_and(is_rejection) {
        deny(&mut report);
    }
    report
}
