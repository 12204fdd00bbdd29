//! `verify` of a file of signed acknowledgements.

use std::{
    io::Read,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use counterfoil::safeguards::promises::{Progress, Promises, save};
use counterfoil_tlog::Policy;
use counterfoil_verify::promise::{BrokenPromise, acknowledgements, not_asked};
use serde_json::json;

use super::online::require_goal_witness;
use crate::{
    options::Options,
    output::{count, time},
    report::Report,
};

/// How long it waits for events that were acknowledged just now.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);
/// So many proofs are saved.
const PROOFS: usize = 10;

pub fn offline(file: impl Read, policy: &Policy) -> Result<Report> {
    let mut report = acknowledgements(file, policy, |_, _| ())?;
    report.rows.push(not_asked());
    Ok(report)
}

/// Holds the promises in `file`, which lies at `path`, against the witnesses.
pub async fn online(file: impl Read, path: &Path, policy: &Policy, options: &Options) -> Result<Report> {
    require_goal_witness(policy)?;
    let mut promises = Promises::default();
    let mut report = acknowledgements(file, policy, |ack, due| promises.add(ack, due))?;
    let origin = report.json["origin"].as_str().unwrap_or_default().to_owned();
    let (witnesses, deadline) = (options.witnesses_of(&origin)?, Instant::now() + PATIENCE);
    let (mut kept, mut broken) = (0, Vec::new());
    let failure = loop {
        let mut failure = None;
        let note = |progress: Progress| {
            kept += progress.kept;
            broken.extend(progress.broken);
            failure = progress.failure.or(failure.take());
        };
        promises.confirm(&origin, &witnesses, policy, note).await;
        if promises.count() == 0 || Instant::now() > deadline {
            break failure;
        }
        tokio::time::sleep(PAUSE).await;
    };
    report.json["online"] = json!({"kept": kept, "open": promises.count(), "broken_goals": broken.len()});
    if !broken.is_empty() {
        return accuse(report, &broken, if path == "-" { Path::new("acks") } else { path });
    }
    if let Some(due) = promises.first_due() {
        let why = failure.map_or("the ledger has not passed them on".into(), |failure| failure.to_string());
        let open = count(promises.count(), "event");
        bail!("the witnesses have not confirmed {open}, of which the first is due at {}: {why}", time(due));
    }
    report.rows.push(("Kept", "yes: the witnesses have each of those events at its index".into()));
    Ok(report)
}

/// `report` as a refusal, with the proofs of the `broken` promises saved beside `path`.
fn accuse(mut report: Report, broken: &[(BrokenPromise, String)], path: &Path) -> Result<Report> {
    let mut proofs = Vec::new();
    for (proof, message) in broken.iter().take(PROOFS) {
        let saved =
            save(proof, path).with_context(|| format!("{message}, and the proof cannot be saved beside the file"))?;
        let goal = proof.ack.promises[proof.position].goal;
        report
            .rows
            .extend([("Broken", format!("in the goal {goal}, {message}")), ("Proof", saved.display().to_string())]);
        proofs.push(saved.display().to_string());
    }
    report.rows.extend((broken.len() > PROOFS).then(|| ("Broken", format!("in {} more goals", broken.len() - PROOFS))));
    report.json["online"]["proofs"] = json!(proofs);
    let goals = count(broken.len(), "goal");
    report.refusal =
        Some(format!("the ledger has broken its promise in {goals}. Anyone with the keys can verify the proof"));
    Ok(report)
}
