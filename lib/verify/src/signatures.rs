//! Saying who signed a goal's events.

use counterfoil_record::{
    evidence::VerifiedGoal,
    signatures::{Attribution, Producers},
};
use serde_json::json;

use crate::Report;

/// So many signers and so many problems are printed.
const LISTED: usize = 20;

/// Adds to `report` who signed the events of `goal`. With `producers`, only their keys count, and whatever they have not signed
/// makes the report a failure. Without, signatures are only described, and a goal that has none gets no word.
pub fn attribute(report: &mut Report, goal: &VerifiedGoal, producers: Option<&Producers>) {
    if producers.is_none() && goal.signatures.is_empty() {
        return;
    }
    let found = goal.signatures.attribute(goal.last.head.goal, producers);
    // The producers' own keys say more than the ledger's authentication could.
    report.rows.retain(|(label, _)| *label != "Senders" || producers.is_none() || !found.problems.is_empty());
    report.rows.extend(rows(&found));
    if producers.is_none() {
        let advice =
            "these keys are as the events give them. To hold them against their owners' keys, give a producers file";
        report.rows.push(("Keys", advice.into()));
    }
    report.json["signatures"] = json!(found);
    report.json["signatures"]["checked"] = json!(producers.is_some());
    if let Some(first) = found.problems.first().filter(|_| producers.is_some()) {
        report.refusal = Some(format!("goal {} is as it was witnessed, but {}", goal.goal, first.message));
    }
}

fn rows(found: &Attribution) -> Vec<(&'static str, String)> {
    let more =
        |label, all: usize| (all > LISTED).then(|| (label, format!("{} more, which --json lists", all - LISTED)));
    let signers = found.signers.iter().take(LISTED).map(|signer| ("Signed", signer.describe()));
    let problems = found.problems.iter().take(LISTED).map(|problem| ("NOT signed", problem.message.clone()));
    let whole = found.problems.is_empty().then(|| ("Signatures", found.describe_whole()));
    (whole.into_iter().chain(signers).chain(more("Signed", found.signers.len())))
        .chain(problems)
        .chain(more("NOT signed", found.problems.len()))
        .collect()
}
