//! The texts of an event that go into its record, apart from its ids.

use counterfoil_proto::event::{Agent, Bound, Event, Names, Opened, Scope, bound::Limit, event::Kind};

/// What a text of a record is.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// It says who somebody is, in the field with this name. Erasure and approvals look for it as it was sent.
    Identity(&'static str),
    /// It is a value of a bound on this argument.
    Bound(&'a str),
    Name,
}

type Visit<'a> = &'a mut dyn FnMut(&mut String, Role<'_>);

fn identities<'a>(field: &'static str, texts: impl IntoIterator<Item = &'a mut String>, visit: Visit<'_>) {
    texts.into_iter().filter(|text| !text.is_empty()).for_each(|text| visit(text, Role::Identity(field)));
}

fn each<'a>(texts: impl IntoIterator<Item = &'a mut String>, visit: Visit<'_>) {
    texts.into_iter().filter(|text| !text.is_empty()).for_each(|text| visit(text, Role::Name));
}

fn items(names: &mut Option<Names>) -> impl Iterator<Item = &mut String> {
    names.iter_mut().flat_map(|names| &mut names.items)
}

/// Gives `visit` each text that a producer can put into a record, but for `goal`, `id`, `parent` and `span`.
pub(crate) fn texts(event: &mut Event, visit: Visit<'_>) {
    each([&mut event.agent, &mut event.source], visit);
    identities("subjects", &mut event.subjects, visit);
    if let Some(traced) = &mut event.traced {
        each(traced.handoff.iter_mut().flat_map(|handoff| &mut handoff.to), visit);
        each(traced.graph.iter_mut().map(|graph| &mut graph.name).chain([&mut traced.workflow]), visit);
        each(
            traced.unread.iter_mut().flat_map(|it| [&mut it.sign, &mut it.tool]).chain([&mut traced.instrumentation]),
            visit,
        );
        each([&mut traced.possible_tool], visit);
        traced.opening.iter_mut().for_each(|opened| opening(opened, visit));
        scope(&mut traced.scope, visit);
    }
    match &mut event.kind {
        Some(Kind::ToolCall(it)) => {
            each([&mut it.tool, &mut it.call_id, &mut it.reversal_tool, &mut it.reverses], visit);
            each([&mut it.approval, &mut it.capability, &mut it.alias], visit);
        }
        Some(Kind::Step(it)) => each([&mut it.operation, &mut it.model], visit),
        Some(Kind::Handover(it)) => {
            each([&mut it.purpose, &mut it.legal_basis, &mut it.approval, &mut it.task_id, &mut it.call_id], visit);
            each(it.contract.iter_mut().flat_map(|contract| &mut contract.fields), visit);
            each(items(&mut it.accepts).chain(items(&mut it.read_only_for)), visit);
            agent(&mut it.to, visit);
            scope(&mut it.scope, visit);
        }
        Some(Kind::HandoverUpdate(it)) => each(it.fields.iter_mut().chain([&mut it.stop_reason]), visit),
        Some(Kind::Message(it)) => agent(&mut it.to, visit),
        Some(Kind::Opened(it)) => opening(it, visit),
        Some(Kind::Approval(it)) => {
            identities("by", [&mut it.by], visit);
            each([&mut it.request, &mut it.tool], visit);
            agent(&mut it.agent, visit);
            scope(&mut it.scope, visit);
        }
        Some(Kind::Stop(it)) => identities("by", [&mut it.by], visit),
        // The others have no text, or are the ledger's own.
        _ => (),
    }
}

fn opening(it: &mut Opened, visit: Visit<'_>) {
    identities("person", [&mut it.person], visit);
    identities("owner", [&mut it.owner], visit);
    identities("stoppers", &mut it.stoppers, visit);
    each([&mut it.case_id, &mut it.mandate], visit);
    agent(&mut it.agent, visit);
    scope(&mut it.scope, visit);
}

fn agent(agent: &mut Option<Agent>, visit: Visit<'_>) {
    let Some(Agent { name, version, model_digest, prompt_digest, tools_digest, workload, card }) = agent else {
        return;
    };
    each([name, version, model_digest, prompt_digest, tools_digest], visit);
    identities("workload", [workload], visit);
    each(card.iter_mut().flat_map(|card| [&mut card.url, &mut card.digest]), visit);
}

fn scope(scope: &mut Option<Scope>, visit: Visit<'_>) {
    let Some(scope) = scope else { return };
    each(scope.allow.iter_mut().flat_map(|allow| &mut allow.items).map(|grant| &mut grant.pattern), visit);
    each(items(&mut scope.deny).chain(items(&mut scope.contacts)), visit);
    identities("approvers", items(&mut scope.approvers), visit);
    each(scope.data_policy.iter_mut().flat_map(|policy| items(&mut policy.purposes)), visit);
    for planned in scope.intent.iter_mut().flat_map(|plan| &mut plan.items) {
        bounded(&mut planned.action, &mut planned.bounds, visit);
    }
    for rule in scope.approvals.iter_mut().flat_map(|rules| &mut rules.items) {
        bounded(&mut rule.action, &mut rule.unless, visit);
    }
}

fn bounded(action: &mut String, bounds: &mut [Bound], visit: Visit<'_>) {
    visit(action, Role::Name);
    for bound in bounds {
        visit(&mut bound.argument, Role::Name);
        let values = match &mut bound.limit {
            Some(Limit::OneOf(values)) => &mut values.items[..],
            Some(Limit::Exact(value)) => std::slice::from_mut(value),
            _ => &mut [],
        };
        values.iter_mut().for_each(|value| visit(value, Role::Bound(&bound.argument)));
    }
}
