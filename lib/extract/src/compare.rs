//! Holding an extract's `report.json` against the one that its evidence gives.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::package::REPORT_JSON;

/// What no rule decides. A ledger could otherwise say anything of these by claiming older rules. So their shape is fixed.
const RULELESS: [&str; 7] = ["ledger", "earlier", "goal", "evidence", "events", "content", "witnesses"];

/// The top fields of the report, and of each goal, in which `given` is not `ours`. Only a report that `is_older` than today's
/// rules may have any, and only in what rules decide.
pub(crate) fn compare(given: &Value, ours: &Value, is_older: bool) -> Result<Vec<String>, String> {
    let goals = ours["goals"].as_array().into_iter().flatten().enumerate();
    let goals = goals.map(|(at, ours)| {
        (&given["goals"][at], ours, format!(" of goal {}", ours["goal"].as_str().unwrap_or_default()))
    });
    let mut differences = Vec::new();
    for (given, ours, of) in goals.chain([(given, ours, String::new())]) {
        let keys: BTreeSet<&String> =
            [given, ours].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
        for key in keys.into_iter().filter(|key| *key != "goals" && given.get(key) != ours.get(key)) {
            if !is_older || RULELESS.contains(&key.as_str()) {
                return Err(format!("{REPORT_JSON} differs from what the evidence gives, in `{key}`{of}"));
            }
            differences.push(format!("`{key}`{of}"));
        }
    }
    Ok(differences)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::compare;

    #[test]
    fn older_rules_excuse_only_what_rules_decide() {
        let report = |events: u32, findings| json!({"ledger": "a", "goals": [{"goal": "g", "events": events, "findings": findings}]});
        let (ours, other) = (report(2, json!([{"rule": "orphan"}])), report(2, json!([{}])));
        assert_eq!(compare(&ours, &ours, false), Ok(vec![]));
        assert_eq!(compare(&other, &ours, true), Ok(vec!["`findings` of goal g".into()]));
        assert!(compare(&other, &ours, false).is_err());
        assert!(compare(&report(1, json!([])), &ours, true).unwrap_err().contains("`events` of goal g"));
    }
}
