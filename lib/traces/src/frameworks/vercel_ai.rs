//! The Vercel AI SDK: the `ai.*` spans of versions 5 to 7, and the GenAI spans of version 7.
//!
//! It has one span for an agent's loop and for a single question to a model. So that span is read as a step, and
//! [`infer`](crate::infer) makes it an agent if tools were at hand below it.

use std::collections::HashSet;

use counterfoil_proto::event::{Graph, Likeness, ToolUse};

use crate::{
    attributes::Attributes,
    reading::{Reading, Role, Source, with_cached},
    shallow::{self, each_item, member},
};
use counterfoil_infer::{GENERATION, GENERATION_AFTER_APPROVAL, UNNAMED};

/// The starts of the ids of tools that a provider defines and the program runs. Their calls have spans.
const RUN_LOCALLY: [&str; 6] = [
    "anthropic.bash_",
    "anthropic.computer_",
    "anthropic.memory_",
    "anthropic.text_editor_",
    "openai.apply_patch",
    "openai.local_shell",
];

pub(super) fn correct(source: &Source<'_>, reading: &mut Reading) {
    match source.attributes.text("ai.operationId") {
        Some(operation) => read_legacy(source.attributes, operation, reading),
        None => correct_genai(source, reading),
    }
}

fn correct_genai(source: &Source<'_>, reading: &mut Reading) {
    // A program may give the SDK a tracer of another name.
    let (attributes, is_default_tracer) = (source.attributes, source.scope == "gen_ai");
    match &reading.role {
        Role::Step(operation) if operation == "agent_step" && source.span.name.starts_with("step ") => {
            reading.role = Role::Step("step".into());
        }
        Role::Step(operation) if is_default_tracer && operation == "chat" => {
            let tools = attributes.text("gen_ai.tool.definitions").filter(|tools| *tools != "[]");
            reading.tool_use = tools.map(|_| ToolUse::default());
        }
        // Unless it has a `functionId`, the span is named only after its model.
        Role::Agent(name)
            if attributes.text("gen_ai.request.model").is_some_and(|model| is_default_tracer || model == name)
                && attributes.text("gen_ai.agent.id").is_none() =>
        {
            read_generation(attributes.text("gen_ai.agent.name"), GENERATION, reading);
        }
        _ => (),
    }
}

fn read_legacy(attributes: Attributes<'_>, operation: &str, reading: &mut Reading) {
    let function = attributes.text("ai.telemetry.functionId");
    let string = |key| attributes.text(key).unwrap_or_default().to_owned();
    match operation {
        "ai.generateText" | "ai.streamText" | "ai.generateObject" | "ai.streamObject" => {
            let is_approved = attributes.text("ai.prompt").is_some_and(ends_with_approval);
            read_generation(function, if is_approved { GENERATION_AFTER_APPROVAL } else { GENERATION }, reading);
        }
        "ai.toolCall" => {
            reading.role = Role::Tool(attributes.text("ai.toolCall.name").unwrap_or(UNNAMED).into());
            reading.agent = function.unwrap_or_default().into();
            reading.call_id = string("ai.toolCall.id");
            reading.arguments = attributes.content("ai.toolCall.args");
            reading.result = attributes.content("ai.toolCall.result");
        }
        "ai.embed.doEmbed" | "ai.embedMany.doEmbed" => {
            reading.role = Role::Step("embeddings".into());
            (reading.model, reading.tokens) = (string("ai.model.id"), (attributes.count(&["ai.usage.tokens"]), 0));
        }
        _ if operation.ends_with(".doGenerate") || operation.ends_with(".doStream") => {
            read_model_call(attributes, reading)
        }
        // These hold the spans above, and sum up their tokens.
        "ai.embed" | "ai.embedMany" | "ai.rerank" => {
            (reading.role, reading.tokens) = (Role::Step("task".into()), (0, 0))
        }
        "ai.rerank.doRerank" => (reading.role, reading.model) = (Role::Step("rerank".into()), string("ai.model.id")),
        _ => (),
    }
}

/// Its tokens are the sum of those of the model calls in it.
fn read_generation(function: Option<&str>, operation: &str, reading: &mut Reading) {
    reading.role = Role::Step(operation.into());
    reading.graph = Some(Graph { name: function.unwrap_or(UNNAMED).into(), level: 0 });
    (reading.agent, reading.model, reading.tokens) = Default::default();
}

fn read_model_call(attributes: Attributes<'_>, reading: &mut Reading) {
    // Version 5 leaves it to the provider whether the input includes the cached tokens.
    let (cached, total) =
        (attributes.count(&["ai.usage.cachedInputTokens"]), attributes.count(&["ai.usage.totalTokens"]));
    reading.tokens.0 = with_cached(reading.tokens.0, cached, reading.tokens.1, total);
    let tools = attributes.content("ai.prompt.tools").filter(|tools| tools != "[]");
    let (offer, calls) = (tools.as_deref().and_then(Offer::parse), attributes.text("ai.response.toolCalls"));
    // Where the offer is not recorded, only a call's own span shows that the provider did not run it.
    let calls_in_doubt = calls.filter(|_| offer.is_none()).map_or(0, count_valid);
    reading.tool_use = (tools.is_some() || calls.is_some()).then_some(ToolUse { calls_in_doubt });
    reading.role = match sign_of_provider_call(attributes, calls, offer) {
        Some(sign) => Role::unclear(Likeness::Call, sign),
        None => Role::Step("chat".into()),
    };
}

/// The tools that a model call was offered.
#[derive(Default)]
struct Offer {
    /// The names of those that the program runs.
    local: HashSet<String>,
    has_provider_tools: bool,
}

impl Offer {
    /// `None` if a definition was cut short.
    fn parse(list: &str) -> Option<Self> {
        let mut offer = Self::default();
        let add = |item: &str| {
            let tool = serde_json::from_str::<String>(item).map_err(drop)?;
            let runs_locally = |id: String| RUN_LOCALLY.iter().any(|start| id.starts_with(start));
            if shallow::text(&tool, "type").ok_or(())? == "function"
                || shallow::text(&tool, "id").is_some_and(runs_locally)
            {
                offer.local.extend(shallow::text(&tool, "name"));
            } else {
                offer.has_provider_tools = true;
            }
            Ok::<_, ()>(())
        };
        each_item(list, add)?.ok().map(|()| offer)
    }
}

/// A tool that the provider runs has no span, and shows only in the model's answer. Gives the attribute by which it does.
fn sign_of_provider_call(
    attributes: Attributes<'_>,
    calls: Option<&str>,
    offer: Option<Offer>,
) -> Option<&'static str> {
    // A request that failed has no answer.
    attributes.text("ai.response.finishReason")?;
    let is_providers = |call: &str| match &offer {
        _ if member(call, "providerExecuted") == Some("true") => true,
        Some(offer) if is_valid(call) => {
            shallow::text(call, "toolName").is_none_or(|name| !offer.local.contains(&name))
        }
        _ => false,
    };
    if let Some(is_found) = calls.and_then(|calls| has_item(calls, is_providers)) {
        return is_found.then_some("ai.response.toolCalls");
    }
    let is_answer_known = calls.is_none() && attributes.text("ai.response.text").is_some();
    (offer?.has_provider_tools && !is_answer_known).then_some("ai.prompt.tools")
}

/// Nobody runs a call that the SDK has marked as invalid.
fn is_valid(call: &str) -> bool {
    member(call, "invalid") != Some("true")
}

fn count_valid(calls: &str) -> u32 {
    let mut count = 0_u32;
    each_item(calls, |call| {
        count = count.saturating_add(is_valid(call).into());
        Ok::<_, ()>(())
    });
    count
}

/// Whether the last message approves a call, which the SDK then makes before it asks the model.
fn ends_with_approval(prompt: &str) -> bool {
    if !prompt.contains("tool-approval-response") {
        return false;
    }
    let last = member(prompt, "messages").or_else(|| member(prompt, "prompt")).and_then(shallow::last_item);
    let parts = last.and_then(|message| member(message, "content"));
    parts.and_then(|parts| has_item(parts, |part| member(part, "approved") == Some("true"))) == Some(true)
}

/// `None` unless `json` is a list.
fn has_item(json: &str, is_wanted: impl Fn(&str) -> bool) -> Option<bool> {
    each_item(json, |item| if is_wanted(item) { Err(()) } else { Ok(()) }).map(|walk| walk.is_err())
}
