//! The audit log of Microsoft's Agent Governance Toolkit: a line of a sink, an entry of `export()`, or a CloudEvent.
//!
//! The ledger refuses an id that it knows with other content. So an entry's own event is the same in every form, and must
//! stay the same in every release. All else that is read from the entry goes into further events, with ids of their own.

mod calls;
mod fields;

use counterfoil_proto::{
    JsonSize, Timestamp,
    event::{Agent, Decision, Event, Handover, Outcome, State, Step, ToolCall, Traced, event::Kind},
};
pub(crate) use fields::read_envelope;
use serde_json::{Map, Value};

use crate::Imported;

/// An entry's data becomes content, so it may hold more than a message.
const ENTRY: JsonSize = JsonSize { values: 4_000_000, containers: 500_000, ..JsonSize::MESSAGE };
const TYPE_PREFIX: &str = "ai.agentmesh.";
/// CloudEvents put these beside an entry's `data`.
const BESIDE_DATA: [&str; 5] = ["action", "resource", "outcome", "policy_decision", "matched_rule"];
/// And these too, which the file sink drops.
const NOT_IN_ALL: [&str; 5] = ["policy_version", "arguments_hash", "approver_did", "issued_at", "completed_at"];
/// Each CloudEvents type that is not spelt as its entry's.
const TYPES: [(&str, &str); 9] = [
    ("tool.invoked", "tool_invocation"),
    ("tool.blocked", "tool_blocked"),
    ("policy.evaluation", "policy_evaluation"),
    ("policy.violation", "policy_violation"),
    ("trust.handshake", "trust_handshake"),
    ("trust.score.updated", "trust_score_updated"),
    ("agent.registered", "agent_registered"),
    ("agent.verified", "agent_verified"),
    ("audit.integrity.verified", "audit_integrity"),
];

/// The entry's own event, then any that says more of a call, and last one with the fields that only this form has.
pub(crate) fn read(json: &str) -> Vec<Result<Imported, String>> {
    events(json).map_or_else(|why| vec![Err(why)], |events| events.into_iter().map(Ok).collect())
}

fn events(json: &str) -> Result<Vec<Imported>, String> {
    ENTRY.check(json)?;
    let mut entry: Value = serde_json::from_str(json).map_err(|why| why.to_string())?;
    let given = entry.get_mut("data").and_then(Value::as_object_mut).map(std::mem::take).unwrap_or_default();
    let rest = fields::rest(&entry, &given);
    let is_cloud_event = entry.get("specversion").is_some();
    let [id, kind, agent, time, trace, session] = match is_cloud_event {
        true => ["id", "type", "source", "time", "traceid", "sessionid"],
        false => ["entry_id", "event_type", "agent_did", "timestamp", "trace_id", "session_id"],
    };
    let text = |key: &str| entry[key].as_str().filter(|text| !text.is_empty());
    let required = |key: &str| text(key).ok_or_else(|| format!("{key}: is required, as text"));
    let (mut kind, time) = (required(kind)?, parse_time(required(time)?).map_err(|why| format!("{time}: {why}"))?);
    let mut data = Map::new();
    if is_cloud_event {
        kind = kind.strip_prefix(TYPE_PREFIX).ok_or(format!("type: only CloudEvents of {TYPE_PREFIX}* are known"))?;
        kind = TYPES.iter().find(|(theirs, _)| *theirs == kind).map_or(kind, |(_, ours)| ours);
    } else {
        data.extend(BESIDE_DATA.map(|key| (key.to_owned(), entry[key].clone())));
    }
    data.extend(given);
    data.retain(|key, value| is_in_all(key, value));

    let (outcome, is_refused, warning) = match word(&data, "outcome").as_str() {
        "success" | "executed" => (Outcome::Ok, false, None),
        "failure" | "error" => (Outcome::Failed, false, None),
        "denied" | "blocked" => (Outcome::Unspecified, true, None),
        "" | "allowed" | "approved" => (Outcome::Unspecified, false, None),
        // `govern()` gives its verdict as the outcome.
        _ if ["policy_evaluation", "approval_decision", "advisory_check"].contains(&kind) => {
            (Outcome::Unspecified, false, None)
        }
        other => (
            Outcome::Unspecified,
            false,
            Some(format!("the outcome {:?} is not known, and is kept as content", format!("{other:.32}"))),
        ),
    };
    let (call, is_governed) = (calls::said(kind, &data, outcome, is_refused), calls::is_governed(kind, &data));
    let kind = kind_of(kind, &data, text("target_did"), outcome, is_refused || kind == "tool_blocked");
    let as_text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let named = ["arguments", "result", "task", "error"].map(|name| Some((name.into(), as_text(data.remove(name)?))));
    let event = Event {
        goal: text(trace).or(text(session)).map_or_else(|| format!("governance-{:.10}", time.to_string()), Into::into),
        id: required(id)?.into(),
        time: Some(time),
        agent: name(required(agent)?),
        source: "agent-governance-toolkit".into(),
        content: named.into_iter().flatten().chain([("entry".into(), Value::Object(data).to_string())]).collect(),
        traced: Some(Box::new(Traced { by_agent: true, ..Traced::default() })),
        kind: Some(kind),
        ..Event::default()
    };
    let call = call.map(|call| calls::event(&event, call, is_governed));
    let doubt = calls::doubt_of_owner(&event, call.as_ref().map_or(&event, |call| &call.event));
    let rest = fields::event(&event, rest);
    Ok([Imported { event, warning }].into_iter().chain(call).chain(doubt).chain([rest.into()]).collect())
}

/// Whether every form has this member of an entry's data.
fn is_in_all(key: &str, value: &Value) -> bool {
    !value.is_null() && !NOT_IN_ALL.contains(&key)
}

/// A further event that is read from the same entry as `own`.
fn beside(own: &Event, suffix: &str, kind: Kind) -> Event {
    let (goal, id, source) = (own.goal.clone(), format!("{}-{suffix}", own.id), own.source.clone());
    Event { goal, id, source, time: own.time, kind: Some(kind), traced: Some(Box::default()), ..Event::default() }
}

/// The toolkit takes any text for these, so people spell them as they like.
fn word(data: &Map<String, Value>, key: &str) -> String {
    data.get(key).and_then(Value::as_str).unwrap_or_default().trim().to_lowercase()
}

/// The toolkit writes a `Z` after the offset in CloudEvents.
fn parse_time(text: &str) -> Result<Timestamp, String> {
    let parse = |text: &str| text.parse::<jiff::Timestamp>();
    let time = parse(text).or_else(|_| parse(text.trim_end_matches('Z')));
    time.map(Into::into).map_err(|_| "must be a time with its offset, such as 2026-12-25T10:00:00Z".into())
}

/// Scopes name agents, and the toolkit's own DIDs are a name with a prefix.
fn name(did: &str) -> String {
    did.strip_prefix("did:mesh:").filter(|name| !name.is_empty()).unwrap_or(did).into()
}

fn kind_of(kind: &str, data: &Map<String, Value>, target: Option<&str>, outcome: Outcome, is_refused: bool) -> Kind {
    let first = |keys: &[&str]| keys.iter().find_map(|key| data.get(*key)?.as_str().filter(|text| !text.is_empty()));
    let decision = match word(data, "policy_decision").as_str() {
        "require_approval" => Decision::Held,
        _ if is_refused => Decision::Denied,
        "deny" => Decision::Denied,
        "allow" => Decision::Allowed,
        _ => Decision::Unspecified,
    };
    // The toolkit's middleware logs a call twice, with the stage as the action.
    let stage = first(&["action"]).filter(|it| matches!(*it, "start" | "complete") && first(&["tool"]).is_some());
    let outcome = match stage {
        _ if is_refused => Outcome::Unspecified,
        Some("start") => Outcome::Running,
        _ => outcome,
    };
    let is_delegation = kind.contains("delegat") || kind.contains("handoff");
    let (to, tool) = (first(&["to", "resource"]).or(target), first(&["tool", "tool_name", "action"]));
    match (kind, to.filter(|_| is_delegation), tool) {
        (_, Some(did), _) => Kind::Handover(Box::new(Handover {
            to: Some(Agent { name: name(did), workload: did.into(), ..Agent::default() }),
            state: if outcome == Outcome::Failed { State::Failed } else { State::Unspecified }.into(),
            decision: decision.into(),
            ..Handover::default()
        })),
        ("tool_invocation" | "tool_blocked" | "mcp_tool_call", _, Some(tool)) => Kind::ToolCall(ToolCall {
            tool: tool.into(),
            call_id: stage.map(|_| "start-to-complete".into()).unwrap_or_default(),
            outcome: outcome.into(),
            decision: decision.into(),
            ..ToolCall::default()
        }),
        _ => {
            let outcome = if outcome == Outcome::Running { Outcome::Unspecified } else { outcome };
            Kind::Step(Step { operation: kind.into(), outcome: outcome.into(), ..Step::default() })
        }
    }
}
