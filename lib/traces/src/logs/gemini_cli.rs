//! Gemini CLI. It logs each call once, when it is over, and gives it no id.

use counterfoil_proto::event::Outcome;

use super::record::{Place, Record, Report};
use crate::{frameworks::coding_agents::GEMINI_CLI, reading::Role};
use counterfoil_infer::UNNAMED;

pub(super) fn read(name: &str, record: &Record<'_>) -> Option<Report> {
    let mut report = match name {
        "agent.start" | "agent.finish" => return Some(run(name, record)?.by(GEMINI_CLI)),
        // A tool that a policy rules out altogether is not registered.
        "tool_call" => {
            call(record, matches!(record.text("error_type"), Some("policy_violation" | "tool_not_registered")))
        }
        _ => conversation(name, record)?,
    };
    if let Some(agent) = subagent(record) {
        report.place = Place::InOrUnderSpan(agent.into());
    }
    Some(report.by(GEMINI_CLI))
}

/// The prompts and the model calls, which Qwen Code logs in the same way.
pub(super) fn conversation(name: &str, record: &Record<'_>) -> Option<Report> {
    let count = |key: &str| record.attributes.count(&[key]);
    match name {
        "user_prompt" => Some(Report::step("prompt")),
        "api_error" => Some(record.failed_model_call()),
        "api_response" => {
            // Whether the output includes the model's thoughts depends on the provider. The total always does.
            let input = count("input_token_count").saturating_add(count("tool_token_count"));
            let output = count("output_token_count").max(count("total_token_count").saturating_sub(input));
            Some(record.model_call((input, output)))
        }
        _ => None,
    }
}

/// `is_refused` says that a rule kept the call from running. A person's refusal is in the record's decision.
pub(super) fn call(record: &Record<'_>, is_refused: bool) -> Report {
    let mut report = record.call("function_name");
    report.reading.arguments = record.attributes.content("function_args");
    if report.reading.outcome != Outcome::Ok && (is_refused || record.text("decision") == Some("reject")) {
        report.reading.deny();
    }
    report
}

/// A subagent's prompts are `AGENT#TURN`, and those of the main agent have eight such signs or none.
pub(super) fn subagent<'a>(record: &Record<'a>) -> Option<&'a str> {
    let (agent, turn) = record.text("prompt_id")?.rsplit_once('#')?;
    Some(agent).filter(|agent| !agent.ends_with('#') && turn.parse::<u32>().is_ok())
}

fn run(name: &str, record: &Record<'_>) -> Option<Report> {
    let mut report = Report::new(Role::Agent(record.text("agent_name").unwrap_or(UNNAMED).into()));
    let agent = record.text("agent_id")?.into();
    report.place = if name == "agent.start" { Place::Starts(agent) } else { Place::Run(agent) };
    if record.text("terminate_reason").is_some_and(|reason| reason != "GOAL") {
        report.reading.outcome = Outcome::Failed;
    }
    Some(report)
}
