//! Holding an evidence file against a policy.

use std::io::{self, BufReader, Read};

use counterfoil_tlog::{EventProof, GoalKey, GoalSeen, Hash, Policy, ProvenEvent};

use super::read::File;
use crate::rebuild_root;

/// Why evidence was not verified.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    /// The file could not be read, which says nothing about it.
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    /// The file is not good evidence.
    #[error("{0}")]
    Refused(String),
}

/// What evidence has been found to prove. Only [`verify`] makes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VerifiedGoal {
    /// The goal's id.
    pub goal: String,
    /// Its first event.
    pub first: ProvenEvent,
    /// Its last event. The size of this head is the number of events.
    pub last: ProvenEvent,
    /// What the witnesses said of the goal's length, which equals that size.
    pub seen: Option<GoalSeen>,
    /// How many content fields are given.
    pub disclosed: usize,
    /// How many are left out.
    pub withheld: usize,
    /// How many records a later version wrote. The fields of their readable copies that it added are not checked.
    pub newer: usize,
}

/// Verifies evidence, trusting nothing but `policy`.
pub fn verify(file: impl Read, policy: &Policy) -> Result<VerifiedGoal, Invalid> {
    let file: File = serde_json::from_reader(BufReader::with_capacity(1 << 16, file)).map_err(|why| match why {
        _ if why.is_io() => Invalid::Unreadable(why.into()),
        _ if why.is_eof() => Invalid::Refused(format!("the file is cut short: it ends in line {}", why.line())),
        _ => Invalid::Refused(format!("it is not evidence as `counterfoil export` writes it: {why}")),
    })?;
    check(file, policy).map_err(Invalid::Refused)
}

fn check(file: File, policy: &Policy) -> Result<VerifiedGoal, String> {
    let (key, events) = (GoalKey::of(&file.goal), file.events);
    let prove = |field: &str, text: &str| match text.parse::<EventProof>().and_then(|proof| proof.verify(policy)) {
        Ok(proven) if proven.head.goal == key => Ok(proven),
        Ok(_) => Err(format!("{field} is the proof of another goal than {:?}", file.goal)),
        Err(why) => Err(format!("{field}: {why}")),
    };
    let (last, first) = (prove("last_proof", &file.last_proof)?, prove("first_proof", &file.first_proof)?);
    let origin = &last.witnessed.checkpoint().origin;
    if first.witnessed.checkpoint().origin != *origin {
        return Err("first_proof and last_proof come from different ledgers".into());
    }
    let seen = file.goal_checkpoint.map(|note| policy.verify_goal(&note.parse()?, origin, key)).transpose();
    let seen = seen.map_err(|why| format!("goal_checkpoint: {why}"))?;
    if policy.requires_goal_witness() && seen.as_ref().is_none_or(|seen| seen.cosigned().is_empty()) {
        return Err("no witness of the policy vouches for the goal's length, so its end may have been cut off".into());
    }

    events.fault.map_or(Ok(()), Err)?;
    if events.goal.is_some_and(|goal| goal != file.goal) {
        return Err(format!("its events belong to another goal than {:?}", file.goal));
    }
    if let Some(seen) = &seen {
        check_length(events.leaves.len(), seen.head().size, "the witness saw")?;
        if *seen.head() != last.head {
            return Err("goal_checkpoint and last_proof are about different trees".into());
        }
    }
    check_length(events.leaves.len(), last.head.size, "the witnessed head covers")?;
    check_event("last_proof", &last, last.head.size - 1, &events.leaves)?;
    check_event("first_proof", &first, 0, &events.leaves)?;
    let (disclosed, withheld, newer) = (events.disclosed, events.withheld, events.newer);
    Ok(VerifiedGoal { goal: file.goal, first, last, seen, disclosed, withheld, newer })
}

fn check_length(has: usize, expected: u64, who: &str) -> Result<(), String> {
    match expected.checked_sub(has as u64) {
        Some(0) => Ok(()),
        Some(1) => Err(format!("1 event is missing from the end: the file has {has}, and {who} {expected}")),
        Some(missing) => {
            Err(format!("{missing} events are missing from the end: the file has {has}, and {who} {expected}"))
        }
        None => Err(format!("events were added: the file has {has}, and {who} only {expected}")),
    }
}

fn check_event(field: &str, proven: &ProvenEvent, index: u64, leaves: &[Hash]) -> Result<(), String> {
    if proven.index != index {
        return Err(format!("{field} proves event {}, not event {index}", proven.index));
    }
    let covered = usize::try_from(proven.head.size).ok().and_then(|size| leaves.get(..size));
    if covered.is_none_or(|covered| rebuild_root(covered) != proven.head.root) {
        return Err(format!(
            "the records do not make the witnessed root in {field}: at least one was replaced or moved"
        ));
    }
    Ok(())
}
