//! The calls that the toolkit logs as something else: `govern()` and `AgentMeshClient` log only the verdict on one.

use counterfoil_proto::event::{Decision, Event, Gap, Likeness, Outcome, Step, ToolCall, Traced, Unread, event::Kind};
use serde_json::{Map, Value};

use super::{beside, word};
use crate::Imported;
use counterfoil_infer::UNNAMED;

/// A longer action is no name.
const NAME_BYTES: usize = 128;
/// The middleware for Microsoft Agent Framework logs every agent's calls under the first, and `govern()` under the second
/// unless it is given an `agent_id`.
const NOBODY: [&str; 2] = ["capability-guard", "*"];

/// The call that an entry of this `kind` stands for. Its tool is empty if the entry does not name it.
pub(super) fn said(kind: &str, data: &Map<String, Value>, outcome: Outcome, is_refused: bool) -> Option<ToolCall> {
    let action = data.get("action")?;
    let verdict = match word(data, "policy_decision").as_str() {
        _ if is_refused => Decision::Denied,
        "allow" => Decision::Allowed,
        "deny" => Decision::Denied,
        "require_approval" => Decision::Held,
        _ => Decision::Unspecified,
    };
    // The verdict comes before the call, and so does not tell how that went.
    let (name, outcome) = match kind {
        _ if is_governed(kind, data) => (action, Outcome::Unspecified),
        "policy_evaluation" if data.contains_key("policy_decision") => (action.get("type")?, Outcome::Unspecified),
        "agent_action" => (action, outcome),
        _ => return None,
    };
    let tool = name.as_str().filter(|name| is_name(name)).unwrap_or_default().into();
    Some(ToolCall { tool, outcome: outcome.into(), decision: verdict.into(), ..ToolCall::default() })
}

/// With no argument `action`, `govern()` logs the function's first argument, which may be a prompt or an address, or else
/// `unknown`. Only what looks like a name may go into the record.
fn is_name(action: &str) -> bool {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || "_-.:".contains(letter);
    action != "unknown"
        && action.len() <= NAME_BYTES
        && action.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && action.chars().all(is_part)
        // More digits are those of an account, an order or a key.
        && action.bytes().filter(u8::is_ascii_digit).count() <= 2
}

/// Whether the entry is a verdict of `govern()`.
pub(super) fn is_governed(kind: &str, data: &Map<String, Value>) -> bool {
    kind == "policy_evaluation" && data.contains_key("evaluation_ms")
}

pub(super) fn event(own: &Event, mut call: ToolCall, is_governed: bool) -> Imported {
    if call.tool.is_empty() {
        if !is_refused(&call) {
            let warning =
                "a call is unread: its action is not a tool's name; pass action=\"NAME\" to a governed function";
            return unread(own, "call", Unread::of(Likeness::Call, "action"), warning);
        }
        call.tool = UNNAMED.into();
    }
    let arguments = own.content.get_key_value("arguments").map(|(name, text)| (name.clone(), text.clone()));
    let (agent, mut traced, content) = (own.agent.clone(), own.traced.clone(), arguments.into_iter().collect());
    // A first argument may look like a name too, and the log does not say which it has.
    let warning = (is_governed && !is_refused(&call)).then(|| {
        traced.iter_mut().for_each(|traced| traced.gap = Gap::Tool.into());
        "a call is unread: govern() does not log whether its action is a tool's name or a first argument".into()
    });
    Imported { event: Event { agent, traced, content, ..beside(own, "call", Kind::ToolCall(call)) }, warning }
}

/// No agent's scope binds a call that is logged as nobody's, so it must not pass for one that was judged.
pub(super) fn doubt_of_owner(own: &Event, call: &Event) -> Option<Imported> {
    let Some(Kind::ToolCall(said)) = &call.kind else { return None };
    let is_second_report = !said.call_id.is_empty() && said.outcome() != Outcome::Running;
    let warning =
        "an agent is unread: the log does not say which agent made a call; give govern() an agent_id, or import traces";
    let sign = || Unread::of(Likeness::Agent, "agent_did");
    (NOBODY.contains(&own.agent.as_str()) && !is_refused(said) && !is_second_report)
        .then(|| unread(own, "agent", sign(), warning))
}

pub(super) fn is_refused(call: &ToolCall) -> bool {
    matches!(call.decision(), Decision::Denied | Decision::Held)
}

fn unread(own: &Event, suffix: &str, unread: Unread, warning: &str) -> Imported {
    let traced = Some(Box::new(Traced { by_agent: true, unread: Some(unread), ..Traced::default() }));
    let event = Event { agent: own.agent.clone(), traced, ..beside(own, suffix, Kind::Step(Step::default())) };
    Imported { event, warning: Some(warning.into()) }
}
