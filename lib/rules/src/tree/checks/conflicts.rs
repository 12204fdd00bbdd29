//! Reports that contradict each other. The worse is judged, and the finding points to both.

use counterfoil_infer::is_same_call;
use counterfoil_proto::event::ToolCall;
use counterfoil_record::Fact;

use crate::{
    rule::{Breach, Rule},
    work::Call,
};

pub(crate) fn of_call(tool: &str, field: &str) -> Breach {
    Breach::broken(Rule::ConflictingReport, format!("Two reports of the call to {tool:.64} differ in `{field}`."))
}

pub(crate) fn of_handover(agent: &str) -> Breach {
    Breach::broken(Rule::ConflictingReport, format!("Two reports of the handover to {agent:.64} differ in `cost`."))
}

/// Whether `report`, which lies right under `call`, has its call id and names another tool. Layers may name one tool
/// differently, so a span does not count.
pub(crate) fn is_renamed(call: &Call, fact: &Fact, report: &ToolCall) -> bool {
    !report.call_id.is_empty()
        && report.call_id == call.said.call_id
        && !is_same_call(&call.said, report)
        && call.reports().chain([fact]).all(|report| report.traced.is_none())
}

/// Whether two texts are the same arguments, however they are spaced and ordered.
pub(super) fn are_same_arguments(a: &[u8], b: &[u8]) -> bool {
    let parse = |json| serde_json::from_slice::<serde_json::Value>(json).ok();
    a == b || parse(a).is_some_and(|a| Some(a) == parse(b))
}
