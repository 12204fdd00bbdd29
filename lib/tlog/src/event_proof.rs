//! The proof of one event, through both levels of tree.

use std::{fmt, str::FromStr};

use crate::{Error, Hash, Head, Policy, SignedCheckpoint, TlogProof, Witnessed, merkle};

/// The path from an event to its goal's head, and from that head to a checkpoint. Its text form is a `tlog-proof`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventProof {
    /// The event's position in its goal.
    pub index: u64,
    /// The hash of its record.
    pub leaf: Hash,
    /// The path from there to the head's root.
    pub goal_path: Vec<Hash>,
    /// A head that covers the event.
    pub head: Head,
    /// The head's position in the root log.
    pub position: u64,
    /// The path from there to the checkpoint's root.
    pub log_path: Vec<Hash>,
    /// A checkpoint that covers the head.
    pub checkpoint: SignedCheckpoint,
}

/// What an [`EventProof`] has been found to prove. Only [`EventProof::verify`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProvenEvent {
    /// The event's position in its goal.
    pub index: u64,
    /// The hash of its record.
    pub leaf: Hash,
    /// The head that covers it.
    pub head: Head,
    /// The checkpoint that covers the head.
    pub witnessed: Witnessed,
}

impl EventProof {
    /// Checks both paths, and the signatures against `policy`.
    pub fn verify(&self, policy: &Policy) -> Result<ProvenEvent, Error> {
        let witnessed = policy.verify(&self.checkpoint)?;
        self.verify_paths()?;
        Ok(ProvenEvent { index: self.index, leaf: self.leaf, head: self.head, witnessed })
    }

    /// Checks both paths and no signature, which shows only that the proof is in one piece.
    pub fn verify_paths(&self) -> Result<(), Error> {
        let log = self.checkpoint.claim();
        merkle::verify_inclusion(&self.head.leaf(), self.position, log.size, &self.log_path, &log.root)
            .map_err(|why| Error::BadProof(format!("the goal's head is not in the root log: {why}")))?;
        merkle::verify_inclusion(&self.leaf, self.index, self.head.size, &self.goal_path, &self.head.root)
            .map_err(|why| Error::BadProof(format!("the event is not in the goal's tree: {why}")))
    }
}

impl FromStr for EventProof {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let TlogProof { extra, index: position, path: log_path, checkpoint } = text.parse()?;
        let short = || Error::malformed("proof", "its extra line does not hold a head, an index and a leaf hash");
        let (head, rest) = extra.split_at_checked(Head::BYTES).ok_or_else(short)?;
        let (index, rest) = rest.split_first_chunk().ok_or_else(short)?;
        let (leaf, goal_path) = rest.split_first_chunk().ok_or_else(short)?;
        let (index, leaf, goal_path) = (u64::from_be_bytes(*index), Hash(*leaf), Hash::split(goal_path)?);
        Ok(Self { index, leaf, goal_path, head: Head::decode(head)?, position, log_path, checkpoint })
    }
}

impl fmt::Display for EventProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extra = [&self.head.encode()[..], &self.index.to_be_bytes(), &self.leaf.0, &Hash::join(&self.goal_path)];
        let (path, checkpoint) = (self.log_path.clone(), self.checkpoint.clone());
        TlogProof { extra: extra.concat(), index: self.position, path, checkpoint }.fmt(f)
    }
}
