//! The OpenInference convention. It names a span after its agent, its tool or its chain.

use crate::reading::{Reading, Role, Source, undecorated, with_cached};
use counterfoil_infer::UNNAMED;

pub(crate) fn read(source: &Source<'_>, reading: &mut Reading) {
    let attributes = source.attributes;
    let Some(kind) = attributes.text("openinference.span.kind").map(str::to_ascii_lowercase) else { return };
    let name = Some(source.span.name.as_str()).filter(|name| !name.is_empty()).unwrap_or(UNNAMED);
    // A node's id may be random.
    let agent = attributes
        .first(&["agent.name", "graph.node.name"])
        .or(attributes.text("graph.node.id").filter(|id| *id == name));
    let role = match (kind.as_str(), attributes.text("tool.name"), agent) {
        // Some instrumentation calls whatever has "agent" in its name an agent, tools too.
        ("tool" | "agent", Some(tool), _) => Role::Tool(tool.into()),
        ("tool", None, _) => Role::Tool(undecorated(name).into()),
        ("agent", _, Some(agent)) => Role::Agent(agent.into()),
        // An agent, or only the wrapper of one. What lies in it will tell.
        ("agent", _, None) => {
            Role::Workflow(name.strip_suffix(".run").or(name.strip_suffix(".arun")).unwrap_or(name).into())
        }
        ("llm", ..) => Role::Step("chat".into()),
        ("embedding", ..) => Role::Step("embeddings".into()),
        ("unknown", ..) => Role::Step(String::new()),
        _ => Role::Step(kind),
    };
    // A span may follow both conventions.
    if reading.is_unclaimed() {
        reading.role = role;
    }
    attributes.first(&["llm.model_name", "embedding.model_name"]).inspect(|model| reading.model = (*model).into());
    attributes.first(&["tool.id", "tool_call.id"]).inspect(|id| reading.call_id = (*id).into());
    let count = |key| attributes.count(&[key]);
    let (input, output) = (count("llm.token_count.prompt"), count("llm.token_count.completion"));
    if input > 0 || output > 0 {
        let cached = count("llm.token_count.prompt_details.cache_read")
            .saturating_add(count("llm.token_count.prompt_details.cache_write"));
        let input = with_cached(input, cached, output, count("llm.token_count.total"));
        reading.tokens = reading.tokens.max((input, output));
    }
    if reading.tool().is_some() {
        reading.arguments = reading.arguments.take().or_else(|| attributes.content("input.value"));
        reading.result = reading.result.take().or_else(|| attributes.content("output.value"));
    }
}
