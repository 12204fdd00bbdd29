//! Holding an extract's `report.json` against the one that its evidence gives.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

use crate::package::REPORT_JSON;

/// What no rule decides. A ledger could otherwise say anything of these by claiming older rules. So their shape is fixed.
const RULELESS: [&str; 11] = [
    "ledger",
    "corrections",
    "earlier",
    "deadline",
    "missing",
    "goal",
    "evidence",
    "events",
    "incident_events",
    "content",
    "witnesses",
];

/// A field of `report.json` that is not what today's rules give.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    /// The field's name.
    pub field: String,
    /// The goal whose field it is, if any.
    pub goal: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.field)?;
        self.goal.iter().try_for_each(|goal| write!(f, " of goal {goal}"))
    }
}

/// The top fields of the report, and of each goal, in which `given` is not `ours`. Only a report that `is_older` than today's
/// rules may have any, and only in what rules decide.
pub(crate) fn compare(given: &Value, ours: &Value, is_older: bool) -> Result<Vec<Difference>, String> {
    let goals = ours["goals"].as_array().into_iter().flatten().enumerate();
    let goals = goals.map(|(at, ours)| (&given["goals"][at], ours, ours["goal"].as_str()));
    let mut differences = Vec::new();
    for (given, ours, goal) in goals.chain([(given, ours, None)]) {
        let keys: BTreeSet<&String> =
            [given, ours].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
        for key in keys.into_iter().filter(|key| *key != "goals" && given.get(key) != ours.get(key)) {
            let difference = Difference { field: key.clone(), goal: goal.map(str::to_owned) };
            if !is_older || RULELESS.contains(&key.as_str()) {
                return Err(format!("{REPORT_JSON} differs from what the evidence gives, in {difference}"));
            }
            differences.push(difference);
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
        assert_eq!(compare(&other, &ours, true).unwrap()[0].to_string(), "`findings` of goal g");
        assert!(compare(&other, &ours, false).is_err());
        assert!(compare(&report(1, json!([])), &ours, true).unwrap_err().contains("`events` of goal g"));
    }
}
