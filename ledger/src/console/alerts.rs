//! The page to which an alert leads.

use counterfoil_proto::ledger::{Alert, Topic};

use super::links::{address, goal_path, short_name};

/// Its path and query.
pub(crate) fn page_of(alert: &Alert) -> String {
    let (goal, index) =
        (goal_path(&alert.goal), alert.event.as_ref().map(|it| it.index.to_string()).unwrap_or_default());
    match alert.topic() {
        Topic::Deadline => format!("/incidents/{}", alert.incident),
        _ if alert.goal.is_empty() => "/witnesses".into(),
        Topic::Held => address("/approvals", &[("goal", &short_name(&alert.goal)), ("all", "1")]),
        Topic::StopFailed => address(&format!("{goal}/stop"), &[("branch", &index)]),
        _ => address(&goal, &[("node", &index)]),
    }
}
