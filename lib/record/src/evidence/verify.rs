//! Holding an evidence file against a policy.

use std::io::{self, Read};

use counterfoil_tlog::{EventProof, GoalKey, GoalSeen, Hash, Policy, ProvenEvent};

use super::{
    Anchors,
    read::{Discard, Events, File},
};
use crate::{CheckedEntry, rebuild_root, signatures::Signatures};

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
    /// How many the ledger has erased, as an event of the goal says.
    pub erased: usize,
    /// How many records a later version wrote. The fields of their readable copies that it added are not checked.
    pub newer: usize,
    /// How many records name a sender whom the ledger authenticated.
    pub authenticated: usize,
    /// Its producers' signatures, which have not been checked.
    pub signatures: Signatures,
}

/// Verifies evidence, trusting nothing but `policy`.
pub fn verify(file: impl Read, policy: &Policy) -> Result<VerifiedGoal, Invalid> {
    check(File::<Discard>::read(file)?, policy).map(|(verified, _)| verified).map_err(Invalid::Refused)
}

/// Evidence that has been read whole.
#[derive(Debug)]
#[non_exhaustive]
pub struct Opened {
    /// Its proofs.
    pub anchors: Anchors,
    /// Its entries, in order.
    pub entries: Vec<CheckedEntry>,
    /// What it proves, if a policy was given.
    pub verified: Option<VerifiedGoal>,
}

/// Reads evidence. With a `policy` it is verified. Without one it is only found to agree with itself, which catches an edit
/// but not a forgery.
pub fn open(file: impl Read, policy: Option<&Policy>) -> Result<Opened, Invalid> {
    let file: File<Vec<CheckedEntry>> = File::read(file)?;
    let open = || {
        let proof = |field: &str, text: &str| text.parse::<EventProof>().map_err(|why| format!("{field}: {why}"));
        let goal_checkpoint = file.goal_checkpoint.as_deref().map(str::parse).transpose();
        let anchors = Anchors {
            goal: file.goal.clone(),
            goal_checkpoint: goal_checkpoint.map_err(|why| format!("goal_checkpoint: {why}"))?,
            first_proof: proof("first_proof", &file.first_proof)?,
            last_proof: proof("last_proof", &file.last_proof)?,
        };
        if let Some(policy) = policy {
            return check(file, policy).map(|(verified, entries)| Opened {
                anchors,
                entries,
                verified: Some(verified),
            });
        }
        file.events.fault.map_or(Ok(()), Err)?;
        check_length(file.events.leaves.len(), anchors.last_proof.head.size, "its head covers")?;
        if rebuild_root(&file.events.leaves) != anchors.last_proof.head.root {
            return Err("the records do not make the root in last_proof: at least one was replaced or moved".to_owned());
        }
        Ok(Opened { anchors, entries: file.events.kept, verified: None })
    };
    open().map_err(Invalid::Refused)
}

fn check<K>(file: File<K>, policy: &Policy) -> Result<(VerifiedGoal, K), String> {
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
        return Err("no witness of the policy vouches for the goal's length, so its end may have been cut off; have it exported again".into());
    }

    events.fault.clone().map_or(Ok(()), Err)?;
    if events.goal.as_ref().is_some_and(|goal| *goal != file.goal) {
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
    let Events { disclosed, withheld, erased, newer, authenticated, signatures, kept, .. } = events;
    let goal = file.goal;
    Ok((VerifiedGoal { goal, first, last, seen, disclosed, withheld, erased, newer, authenticated, signatures }, kept))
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
