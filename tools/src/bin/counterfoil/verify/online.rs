//! `verify --online`: asking the witnesses what has become of a goal since its proof or export was made.

use anyhow::{Result, bail, ensure};
use counterfoil::Witness;
use counterfoil_tlog::{Head, Policy, ProvenEvent, SignedCheckpoint, merkle};
use counterfoil_verify::report::names;
use futures_util::future::join_all;
use serde_json::json;

use crate::{
    options::Options,
    output::{count, time},
    report::{Report, is_refusal, refused},
};

/// An answer that is older than this, in seconds, could be a replay. It allows for clocks that differ.
const FRESH: i64 = 300;

pub fn require_goal_witness(policy: &Policy) -> Result<()> {
    let has_one = policy.witnesses().iter().any(|witness| witness.checks_goals());
    ensure!(has_one, "--online needs a witness that checks goals, and the policy has none");
    Ok(())
}

pub async fn extend(
    report: &mut Report,
    proven: &ProvenEvent,
    must_be_whole: bool,
    policy: &Policy,
    options: &Options,
) -> Result<()> {
    require_goal_witness(policy)?;
    let (origin, head) = (&proven.witnessed.checkpoint().origin, &proven.head);
    let witnesses = options.witnesses_of(origin)?;
    let (mut answers, mut failure) = (Vec::new(), None);
    for answer in join_all(witnesses.iter().map(|witness| ask(witness, policy, origin, head))).await {
        match answer {
            Ok(signed) => answers.push(signed),
            Err(error) if is_refusal(&error) => return Err(error),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let Some(mut largest) = answers.iter().max_by_key(|signed| signed.claim().size).cloned() else {
        bail!(
            "the file verifies offline, but no witness could be asked: {:#}",
            failure.unwrap_or_else(|| anyhow::anyhow!("none is named"))
        );
    };
    let agreeing = answers.iter().filter(|other| other.note().text == largest.note().text);
    largest.add(agreeing.flat_map(|other| other.note().signatures.clone()).collect::<Vec<_>>());
    let seen = policy.verify_goal(&largest, origin, head.goal)?;

    let (who, size) = (names(seen.cosigned()), seen.head().size);
    let now = match (size - head.size, seen.whole_as_of()) {
        (0, Some(at)) => format!("the goal has not grown as of {}, says {who}", time(at)),
        (0, None) => format!("{who} has seen no later event, but the policy's quorum can be met without that"),
        (more, _) if must_be_whole => {
            let later = count(more, "later event");
            return Err(refused(format!(
                "the file is genuine, but not the whole goal: {who} has seen {later}; export it again"
            ))
            .into());
        }
        (more, _) => format!("the goal has since grown by {}, says {who}", count(more, "event")),
    };
    report.rows.push(("Now", now));
    report.json["online"] = json!({"events": size, "whole_as_of": seen.whole_as_of().map(time)});
    Ok(())
}

/// A fresh goal checkpoint that begins with `head`.
async fn ask(witness: &Witness, policy: &Policy, origin: &str, head: &Head) -> Result<SignedCheckpoint> {
    let (signed, url) = (witness.checkpoint(Some(head.goal)).await?, witness.url());
    let seen = policy.verify_goal(&signed, origin, head.goal)?;
    let Some(earliest) = seen.cosigned().first() else { bail!("the witness at {url} is not one of the policy's") };
    ensure!(
        jiff::Timestamp::now().as_second() - earliest.time as i64 <= FRESH,
        "the answer from {url} is dated {}",
        time(earliest.time)
    );
    let (size, root) = (seen.head().size, &seen.head().root);
    ensure!(size >= head.size, "the witness at {url} has seen only {}", count(size, "event"));
    if seen.head() == head {
        return Ok(signed);
    }
    // One witness's word is not enough to refuse a file. Another head counts only if the ledger signed it.
    let last = witness.proof(head.goal, size - 1, 0).await?;
    policy.verify_log(&last.checkpoint).and_then(|()| last.verify_paths())?;
    ensure!(
        last.head == *seen.head() && last.checkpoint.claim().origin == origin,
        "the witness at {url} cannot prove its head"
    );
    let then = witness.root(Some(head.goal), head.size).await?;
    merkle::verify_consistency(
        (head.size, &then),
        (size, root),
        &witness.consistency(Some(head.goal), head.size, size).await?,
    )?;
    if then != head.root {
        return Err(refused(format!(
            "the ledger has signed another history of this goal, which {} holds",
            earliest.name
        ))
        .into());
    }
    Ok(signed)
}
