//! What `verify` says of one goal's findings, and of where an older report differs.

use std::collections::BTreeSet;

use counterfoil_extract::{Difference, GoalVerdict};
use counterfoil_proto::ledger::{Finding, Verdict};
use counterfoil_views::doubts;

/// So many findings of one sort are printed.
const LISTED: usize = 10;

type Row = (&'static str, String);

pub(super) fn rows(goal: &GoalVerdict, differences: &[Difference]) -> Vec<Row> {
    let mut rows = vec![("Verdict", in_words(goal.verdict).to_owned())];
    rows.extend(list("Proven", &goal.proven, |rule| rule.into()));
    rows.extend(list("Stated", &goal.stated_on_erased_content, |rule| {
        format!("{rule} was recorded by the ledger when it erased content")
    }));
    rows.extend(list("Stated", &goal.stated_on_withheld_content, |rule| format!("{rule} needs withheld content")));
    let doubts = doubts(&goal.unknown).into_iter();
    rows.extend(
        doubts.map(|(why, rules)| ("Unknown", format!("{} ({})", why.trim_end_matches('.'), rules.join(", ")))),
    );
    rows.extend(
        ["When", "Remark"]
            .into_iter()
            .zip(&goal.times)
            .map(|(label, line)| (label, line.trim_end_matches('.').to_owned())),
    );
    if goal.verdict != goal.verdict_in_report {
        let (then, now) = (in_words(goal.verdict_in_report), in_words(goal.verdict));
        rows.push(("DIFFERS", format!("the report says that {then}; by today's rules, {now}")));
    }
    rows.extend(list("DIFFERS", &goal.not_in_report, |rule| format!("the report lacks the finding {rule}")));
    rows.extend(list("DIFFERS", &goal.only_in_report, |rule| {
        format!("the report has the finding {rule}, which today's rules do not prove")
    }));
    let own = differences.iter().filter(|difference| difference.goal.as_ref().is_none_or(|id| *id == goal.goal));
    let parts: BTreeSet<&str> = own.map(|difference| part(&difference.field)).collect();
    if !parts.is_empty() {
        rows.push(("Differs in", Vec::from_iter(parts).join("; ")));
    }
    rows
}

fn in_words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "no rule is broken",
        Verdict::Fail => "a rule is broken",
        Verdict::Unknown | Verdict::Unspecified => "no rule is shown to be broken, and some cannot be judged",
    }
}

/// `lead` words the start of a row, from the rule's name.
fn list(label: &'static str, findings: &[Finding], lead: impl Fn(&str) -> String) -> Vec<Row> {
    let row = |finding: &Finding| {
        let event = finding.events.first().map(|event| format!(" (#{})", event.index)).unwrap_or_default();
        let times = if finding.count > 1 { format!(", {} times", finding.count) } else { String::new() };
        (label, format!("{}: {}{event}{times}", lead(&finding.rule), finding.message.trim_end_matches('.')))
    };
    let more =
        (findings.len() > LISTED).then(|| (label, format!("{} more, which --json lists", findings.len() - LISTED)));
    findings.iter().take(LISTED).map(row).chain(more).collect()
}

/// What the report calls a field of `report.json`.
fn part(field: &str) -> &'static str {
    match field {
        "score" => "the summary",
        "findings" | "stated_findings" | "conflicting_reports" => "the findings or their wording",
        "unknown" => "what cannot be judged",
        "tree" | "incident_branches" => "who handed what to whom",
        "chains" => "the chain of authority",
        "timeline" => "the timeline",
        "approvals" => "the approvals",
        "stops" | "in_flight" => "the stop, and what was in flight",
        "dates" => "when the events were witnessed",
        "unauthenticated" => "whether their senders were authenticated",
        "signatures" => "who signed the events",
        "undo_plan" => "what would have to be undone",
        _ => "a field of report.json that this release does not have",
    }
}
