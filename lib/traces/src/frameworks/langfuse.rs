//! Langfuse's SDKs, and what its API exports. A span is an observation, which is named after its agent or its tool.

use counterfoil_proto::event::{Likeness, Outcome};

use super::langgraph;
use crate::{
    reading::{Reading, Role, Source, by_keyword, undecorated},
    shallow::{members, text},
};
use counterfoil_infer::UNNAMED;

const METADATA: &str = "langfuse.observation.metadata";
/// So many keys of a model call's usage are read.
const DETAILS: usize = 64;

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    let attributes = source.attributes;
    let Some(kind) = attributes.text("langfuse.observation.type").map(str::to_ascii_lowercase) else { return };
    let name = Some(source.span.name.as_str()).filter(|name| !name.is_empty()).unwrap_or(UNNAMED);
    // Another library's span gets a type too, once the SDK has touched it.
    if reading.is_unclaimed() {
        reading.role = role(&kind, name);
    }
    let message = attributes.text("langfuse.observation.status_message");
    if attributes.text("langfuse.observation.level").is_some_and(|level| level.eq_ignore_ascii_case("error")) {
        reading.outcome = Outcome::Failed;
        reading.error = reading.error.take().or_else(|| message.map(str::to_owned));
    }
    attributes.text("langfuse.observation.model.name").inspect(|model| reading.model = (*model).into());
    let usage = attributes.content("langfuse.observation.usage_details");
    if let Some(tokens) = usage.as_deref().and_then(tokens).filter(|tokens| *tokens != (0, 0)) {
        reading.tokens = tokens;
    }
    if reading.tool().is_some() {
        let input = || attributes.content("langfuse.observation.input").map(by_keyword);
        reading.arguments = reading.arguments.take().or_else(input);
        reading.result = reading.result.take().or_else(|| attributes.content("langfuse.observation.output"));
    }

    let said = |key: &str| metadata(source, key);
    if reading.is_unclaimed() && said("langgraph_node").as_deref() == Some("tools") {
        // Before there were other types, the callback for LangChain made a `span` of a tool as of a chain.
        reading.role = Role::unclear(Likeness::Call, "langfuse.observation.type");
    }
    if matches!(&*kind, "agent" | "chain" | "tool") && langgraph::is_run(&said) {
        langgraph::read_run(source, name, &said, reading);
        let is_paused = message.is_some_and(|message| message.contains("Interrupt("));
        if reading.tool().is_some() && reading.result.is_none() && is_paused {
            // It began, and has put a question to a person.
            (reading.outcome, reading.error) = (Outcome::Unspecified, None);
        }
    }
}

fn role(kind: &str, name: &str) -> Role {
    match kind {
        // The callback for LangChain calls whatever has "agent" in its name an agent, even these parts of one.
        "agent" if name.ends_with("OutputParser") || name.contains("agent_scratchpad") => Role::Step("chain".into()),
        "agent" => Role::Agent(name.into()),
        "tool" => Role::Tool(undecorated(name).into()),
        "generation" => Role::Step("chat".into()),
        "embedding" => Role::Step("embeddings".into()),
        "chain" | "retriever" | "evaluator" | "guardrail" | "event" => Role::Step(kind.into()),
        // `span` is the default, and says nothing: a function that nobody gave a type may well be a tool.
        _ => Role::Step(String::new()),
    }
}

/// Each key has an attribute, whose text newer releases write as JSON. Or all are in one.
fn metadata(source: &Source<'_>, key: &str) -> Option<String> {
    match source.attributes.text(&format!("{METADATA}.{key}")) {
        Some(value) => Some(serde_json::from_str(value).unwrap_or_else(|_| value.to_owned())),
        None => text(source.attributes.text(METADATA)?, key),
    }
}

/// The tokens in and out. The details are a provider's own, or Langfuse's, which counts each token under one key only:
/// `input` then lacks those under `input_cache_read`, and `output` those under `output_reasoning`.
fn tokens(details: &str) -> Option<(u64, u64)> {
    let mut room = 0..DETAILS;
    let details = members(details, |_| room.next().is_some())?;
    let sum = |is_wanted: &dyn Fn(&str) -> bool| {
        let counts = details.iter().filter(|(key, _)| is_wanted(key));
        counts.filter_map(|(_, count)| count.get().parse().ok()).fold(0, u64::saturating_add)
    };
    let first = |keys: &[&str]| keys.iter().map(|key| sum(&|found| found == *key)).find(|count| *count > 0);
    let output = first(&["output", "output_tokens", "completion_tokens", "completionTokens"]).unwrap_or(0);
    // OpenAI's count has all of them.
    if let Some(input) = first(&["prompt_tokens", "promptTokens"]) {
        return Some((input, output));
    }
    let input = first(&["input", "input_tokens"]).unwrap_or(0);
    // A service tier's tokens are the same ones once more.
    let is_part = |key: &str, side: &str| {
        key.strip_prefix(side).is_some_and(|part| part != "tokens" && !part.starts_with("priority"))
    };
    let is_cached = |key: &str| {
        matches!(key, "cache_read_input_tokens" | "cache_creation_input_tokens") || key.starts_with("cached_modality_")
    };
    let more_output = sum(&|key| is_part(key, "output_"));
    let more_input = sum(&|key| is_part(key, "input_") || is_cached(key));
    // The parts may overlap, so they only fill what a total leaves.
    let known = input.saturating_add(output);
    let left = first(&["total", "total_tokens"]).and_then(|total| total.checked_sub(known)).unwrap_or(u64::MAX);
    let more_output = more_output.min(left);
    Some((input.saturating_add(more_input.min(left - more_output)), output.saturating_add(more_output)))
}
