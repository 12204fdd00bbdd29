//! The spans that coding agents send beside their log records, which the files in `logs` read.

use counterfoil_proto::event::{Decision, Likeness, Outcome};

use crate::{
    attributes::Attributes,
    ids::{self, Ids},
    reading::{Reading, Role, Source},
};
use counterfoil_infer::{NAMELESS_RUN, UNNAMED, UNSURE_CALL};

pub(crate) const CLAUDE_CODE: &str = "claude-code";
pub(crate) const CODEX: &str = "codex";
pub(crate) const GEMINI_CLI: &str = "gemini-cli";
pub(crate) const QWEN_CODE: &str = "qwen-code";
const CLAUDE_CODE_SCOPE: &str = "com.anthropic.claude_code.tracing";

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    match source.scope {
        CLAUDE_CODE_SCOPE => claude_code(source, reading),
        GEMINI_CLI => gemini_cli(source, reading),
        QWEN_CODE => qwen_code(source, reading),
        _ if is_codex(source) => codex(source, reading),
        _ => (),
    }
}

/// All but Claude Code cut a session into many traces, and log some of its work outside all of them. So their spans go to
/// the conversation's goal.
pub(crate) fn relocate(source: &Source<'_>, ids: &mut Ids) {
    let attributes = source.attributes;
    let (holder, conversation, is_top) = match source.scope {
        CLAUDE_CODE_SCOPE => return ids.around = attributes.text("agent_id").map(ids::of_subagent).unwrap_or_default(),
        GEMINI_CLI => (GEMINI_CLI, attributes.text("gen_ai.conversation.id"), false),
        QWEN_CODE => {
            let is_top = source.span.name == "qwen-code.interaction"
                || attributes.text("llm_request.context") == Some("standalone");
            (QWEN_CODE, attributes.first(&["session.id", "gen_ai.conversation.id"]), is_top)
        }
        // Most of its spans do not name their conversation, so a call leaves those above it behind.
        _ if is_codex(source) => (CODEX, codex_results(source).find_map(|it| it.text("conversation.id")), true),
        _ => return,
    };
    if let Some(conversation) = conversation {
        (ids.goal, ids.holder) = (ids::of_conversation(conversation), Some(holder));
        if is_top {
            ids.parent.clear();
        }
    }
}

fn step(operation: &str) -> Role {
    Role::Step(operation.into())
}

fn deny(reading: &mut Reading) {
    (reading.decision, reading.outcome) = (Decision::Denied, Outcome::Unspecified);
}

fn claude_code(source: &Source<'_>, reading: &mut Reading) {
    let attributes = source.attributes;
    let (tool, is_rejected) = (attributes.text("tool_name"), attributes.text("decision") == Some("reject"));
    // Earlier releases follow no convention, and name the tool only on the outer span.
    let is_early = || attributes.first(&["gen_ai.operation.name", "gen_ai.conversation.id"]).is_none();
    reading.agent.clear();
    reading.call_id = attributes.first(&["tool_use_id", "gen_ai.tool.call.id"]).unwrap_or_default().into();
    if attributes.content("success").as_deref() == Some("false") {
        reading.outcome = Outcome::Failed;
        reading.error = reading.error.take().or_else(|| attributes.content("error"));
    }
    reading.role = match (source.span.name.strip_prefix("claude_code.").unwrap_or_default(), tool) {
        ("interaction", _) => Role::Agent(CLAUDE_CODE.into()),
        ("llm_request", _) => {
            if reading.tokens == (0, 0) {
                reading.tokens = claude_code_tokens(attributes);
            }
            step("chat")
        }
        ("tool", _) if is_early() => {
            reading.outcome = Outcome::Unspecified;
            Role::Tool(tool.unwrap_or(UNNAMED).into())
        }
        ("tool.execution", Some(tool)) => Role::Tool(tool.into()),
        ("tool.execution", None) if !is_early() => Role::unclear(Likeness::Call, "span.type"),
        ("tool.blocked_on_user", Some(tool)) if is_rejected => {
            deny(reading);
            Role::Tool(tool.into())
        }
        // The outer span of a call is the same whether the call ran or was rejected.
        _ => step("step"),
    };
}

/// Claude Code counts cached tokens apart from the rest of the input.
pub(crate) fn claude_code_tokens(attributes: Attributes<'_>) -> (u64, u64) {
    let input = ["input_tokens", "cache_read_tokens", "cache_creation_tokens"].map(|key| attributes.count(&[key]));
    (input.into_iter().fold(0, u64::saturating_add), attributes.count(&["output_tokens"]))
}

fn gemini_cli(source: &Source<'_>, reading: &mut Reading) {
    let attributes = source.attributes;
    reading.role = match attributes.text("gen_ai.operation.name") {
        Some("llm_call") => step("generate_content"),
        Some("agent_call") => step(NAMELESS_RUN),
        Some("schedule_tool_calls" | "user_prompt" | "system_prompt") => step("step"),
        Some("tool_call") => {
            // The status is the same for a call that failed.
            reading.outcome = Outcome::Unspecified;
            reading.call_id = attributes.text("gen_ai.tool.call_id").unwrap_or_default().into();
            Role::Tool(attributes.text("gen_ai.tool.name").unwrap_or(UNNAMED).into())
        }
        _ => return,
    };
}

fn qwen_code(source: &Source<'_>, reading: &mut Reading) {
    match source.span.name.strip_prefix("qwen-code.").unwrap_or_default() {
        // Each turn is more work of the agent that holds the conversation.
        "interaction" | "hook" | "tool.execution" | "tool.blocked_on_user" => reading.role = step("step"),
        "tool" => match source.attributes.text("tool.failure_kind").unwrap_or_default() {
            kind if kind.ends_with("_denied") || kind.ends_with("_blocked") => deny(reading),
            // Only the log record tells whether it was rejected, or stopped as it ran.
            "cancelled" => reading.outcome = Outcome::Unspecified,
            _ => (),
        },
        _ => (),
    }
}

/// The scope has the name of the program that runs Codex, and each span that of the Rust module that made it.
fn is_codex(source: &Source<'_>) -> bool {
    source.scope.get(..CODEX.len()).is_some_and(|start| start.eq_ignore_ascii_case(CODEX))
        && source.attributes.text("target").is_some()
}

fn codex_results<'a>(source: &Source<'a>) -> impl Iterator<Item = Attributes<'a>> + use<'a> {
    let events = source.span.events.iter().map(|event| Attributes(&event.attributes));
    events.filter(|event| event.text("event.name") == Some("codex.tool_result"))
}

/// The name of a tool of Codex. That of an MCP server's has the server in front, as in `mcp__bank__send_payment`.
pub(crate) fn codex_tool(attributes: Attributes<'_>) -> String {
    let name = attributes.text("tool_name").unwrap_or(UNNAMED);
    match attributes.text("tool_namespace").filter(|namespace| namespace.starts_with("mcp__")) {
        Some(server) => format!("{}__{name}", server.trim_end_matches('_')),
        None => name.to_owned(),
    }
}

/// Many spans lie around a call and name its tool. The one with its result stands for it.
fn codex(source: &Source<'_>, reading: &mut Reading) {
    let mut results = codex_results(source);
    reading.role = match (results.next(), results.next()) {
        // A call that was rejected looks like one that failed.
        (Some(result), None) if result.content("success").as_deref() != Some("true") => step(UNSURE_CALL),
        (Some(result), None) => {
            (reading.agent, reading.call_id) = (CODEX.into(), result.text("call_id").unwrap_or_default().into());
            Role::Tool(codex_tool(result))
        }
        (Some(_), Some(_)) => Role::unclear(Likeness::Call, "tool_name"),
        (None, _) if reading.tokens != (0, 0) => step("chat"),
        (None, _) => step("step"),
    };
}
