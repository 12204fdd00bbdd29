//! One event for each span, with the original to keep.

use counterfoil_proto::{
    event::{Agent, Cost, Event, Handoff, Handover, Outcome, Step, ToolCall, Traced, event::Kind},
    ledger::Refusal,
    time,
};
use counterfoil_record::fit;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use prost::Message;

use crate::{
    ExportTraceServiceRequest, Imported,
    attributes::Attributes,
    frameworks::{coding_agents, scopeless},
    ids::Ids,
    labels::{Labels, Warning},
    notes,
    reading::{Reading, Role, Source},
    unread,
};
use counterfoil_infer::{UNNAMED, state_of};

/// The binary content field that keeps the original: a protobuf `ResourceSpans` with the one span, its scope and its
/// resource.
pub const ORIGINAL: &str = "otlp";

/// One result for each span of `request`, in order. Each is made when it is asked for.
pub fn events(request: ExportTraceServiceRequest) -> impl Iterator<Item = Result<Imported, Refusal>> {
    request.resource_spans.into_iter().flat_map(|mut resource| {
        std::mem::take(&mut resource.scope_spans).into_iter().flat_map(move |mut scope| {
            let spans = std::mem::take(&mut scope.spans);
            let mut original = ResourceSpans { scope_spans: vec![scope], ..resource.clone() };
            let shared = Labels::of_resource(attributes(&original));
            spans.into_iter().map(move |span| {
                if let Some(refusal) = notes::refusal("span", &span.attributes) {
                    return Err(refusal);
                }
                let of_scope = original.scope_spans[0].scope.as_ref().map_or(&[][..], |scope| &scope.attributes);
                let changes = notes::changes(&span.attributes, of_scope, attributes(&original).0);
                original.scope_spans[0].spans = vec![span];
                event(&original, &shared).map(|imported| notes::warn(imported, changes))
            })
        })
    })
}

pub(crate) fn attributes(original: &ResourceSpans) -> Attributes<'_> {
    Attributes(original.resource.as_ref().map_or(&[], |resource| &resource.attributes))
}

fn event(original: &ResourceSpans, shared: &Labels) -> Result<Imported, Refusal> {
    let ScopeSpans { spans, scope, .. } = &original.scope_spans[0];
    let scope = scope.as_ref().map(|scope| scope.name.as_str()).filter(|name| !name.is_empty());
    let source = Source::new(&spans[0], scope.unwrap_or_else(|| scopeless::scope_of(&spans[0])));
    let mut ids = Ids::of(&source)?;
    coding_agents::relocate(&source, &mut ids);
    Ok(assemble(original, shared, &source, ids, source.read()))
}

/// The event for the one span in `original`, which `source` shows and of which `reading` was made.
pub(crate) fn assemble(
    original: &ResourceSpans,
    shared: &Labels,
    source: &Source<'_>,
    ids: Ids,
    mut reading: Reading,
) -> Imported {
    let Ids { goal, id, parent, start_of, around, holder } = ids;
    let (span, has_ended, mut warning) = (source.span, start_of.is_empty(), None);
    if !has_ended && matches!(reading.outcome, Outcome::Ok | Outcome::Unspecified) {
        reading.outcome = Outcome::Running;
    }
    if let Role::Unread(unread) = &reading.role {
        warning = Some(unread::warning(unread));
    } else if reading.tool() == Some(UNNAMED) {
        warning = Some("a call is unread, since it names no tool; give it gen_ai.tool.name".into());
    }
    let own = Labels::of_span(source, &mut warning);
    [&own, shared].into_iter().for_each(|labels| labels.check_names(&mut warning));
    let is_model_call = matches!(reading.role, Role::Step(_)) && reading.tokens != (0, 0);
    let library = Some(source.scope).filter(|name| !name.is_empty()).unwrap_or(UNNAMED);
    let instrumentation = if is_model_call { format!("{library:.128}") } else { String::new() };
    let mut traced =
        Traced { instrumentation, start_of, ..traced(&reading, parent.is_empty(), &own, shared, &mut warning) };
    if let Some(holder) = holder.filter(|_| parent.is_empty()) {
        shared.bind_holder(holder, &mut traced.opening, &mut warning);
    }
    let mut event = Event {
        id,
        parent,
        span: around,
        goal: own.goal(&mut warning).or_else(|| shared.goal(&mut warning)).unwrap_or(goal),
        time: Some(time::from_nanos(span.start_time_unix_nano)),
        end_time: has_ended.then(|| time::from_nanos(span.end_time_unix_nano)),
        source: attributes(original).text("service.name").unwrap_or_default().into(),
        subjects: own.list("subject").or_else(|| shared.list("subject")).unwrap_or_default(),
        binary_content: [(ORIGINAL.to_owned(), original.encode_to_vec().into())].into(),
        traced: Some(Box::new(traced)),
        ..describe(reading, &own, shared, &mut warning)
    };
    fit(&mut event);
    Imported { event, warning }
}

fn traced(reading: &Reading, is_top: bool, own: &Labels, shared: &Labels, warning: Warning<'_>) -> Traced {
    let name = match &reading.role {
        Role::Agent(name) | Role::Workflow(name) => Some(name),
        _ => reading.graph.as_ref().map(|graph| &graph.name),
    };
    // A resource's labels would otherwise be in the record of every span.
    let unsaid = Labels::default();
    let for_goal = if is_top || name.is_some() { shared } else { &unsaid };
    let (input_tokens, output_tokens) = reading.tokens;
    let by_name = |labels: &Labels, warning: Warning<'_>| labels.scope_of(name?, warning);
    Traced {
        handoff: reading.handoff.clone().map(|to| Handoff { to }),
        opening: own.opening(for_goal, warning),
        workflow: if let Role::Workflow(name) = &reading.role { name.clone() } else { String::new() },
        scope: by_name(own, warning).or_else(|| by_name(shared, warning)).or_else(|| own.scope(warning)),
        graph: reading.graph.clone(),
        tool_use: reading.tool_use,
        gap: reading.gap.into(),
        possible_tool: reading.possible_tool.clone(),
        usage: Some(Cost { input_tokens, output_tokens, ..Cost::default() })
            .filter(|usage| name.is_some() && reading.graph.is_none() && *usage != Cost::default()),
        unread: if let Role::Unread(unread) = &reading.role { Some(unread.clone()) } else { None },
        ..Traced::default()
    }
}

/// The kind, the agent and the readable content.
fn describe(reading: Reading, own: &Labels, shared: &Labels, warning: Warning<'_>) -> Event {
    let Reading { role, mut agent, version, model, call_id, outcome, decision, tokens, is_mcp, .. } = reading;
    // The tokens on any other span are as a rule the sum of those of model calls.
    let (input_tokens, output_tokens) = if matches!(role, Role::Step(_) | Role::Unread(_)) { tokens } else { (0, 0) };
    let cost = Cost { money: own.cost(warning), input_tokens, output_tokens, unbilled: false };
    let cost = Some(cost).filter(|cost| *cost != Cost::default());
    let kind = match role {
        Role::Agent(name) => {
            // The span names the agent that got the work. The one that gave it is found from the other spans.
            agent.clear();
            let workload = own.text("workload").or_else(|| shared.text("workload")).unwrap_or_default();
            let to = Some(Agent { name, version, workload, model_digest: model, ..Agent::default() });
            let state = state_of(outcome).into();
            Kind::Handover(Box::new(Handover { to, state, cost, ..Handover::default() }))
        }
        Role::Tool(tool) => Kind::ToolCall(ToolCall {
            tool,
            call_id,
            mcp: is_mcp,
            outcome: outcome.into(),
            decision: decision.into(),
            cost,
            effect: own.effect(warning).into(),
            reversal_tool: own.text("reversal_tool").unwrap_or_default(),
            ..ToolCall::default()
        }),
        Role::Workflow(_) => {
            agent.clear();
            Kind::Step(Step {
                operation: "invoke_workflow".into(),
                model,
                outcome: outcome.into(),
                cost,
                ..Step::default()
            })
        }
        Role::Step(operation) => {
            Kind::Step(Step { operation, model, outcome: outcome.into(), cost, ..Step::default() })
        }
        Role::Unread(_) => {
            Kind::Step(Step { operation: String::new(), model, outcome: outcome.into(), cost, ..Step::default() })
        }
    };
    let fields = [("arguments", reading.arguments), ("result", reading.result), ("error", reading.error)];
    let content = fields.into_iter().filter_map(|(name, text)| Some((name.into(), text?))).collect();
    Event { agent, kind: Some(kind), content, ..Event::default() }
}
