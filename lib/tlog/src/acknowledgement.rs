//! A signed acknowledgement: a note by which a ledger promises that its witnesses will have some leaves at some indexes.

use std::{fmt, str::FromStr};

use crate::{Error, GoalKey, Hash, Note, Policy, text};

/// It has a space, so that no checkpoint begins like it.
const HEADER: &str = "counterfoil-acknowledgement 1";

/// That an event lies at an index of its goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promise {
    /// The goal.
    pub goal: GoalKey,
    /// The event's index in it.
    pub index: u32,
    /// The hash of its record.
    pub leaf: Hash,
}

/// The text that a ledger signs for one response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acknowledgement {
    /// The ledger's name.
    pub origin: String,
    /// By when the events will have been witnessed, in seconds since 1970.
    pub due: u64,
    /// The hash over the promises, in the order of the response.
    pub digest: Hash,
}

impl Acknowledgement {
    /// How many seconds a ledger gives itself to have an event witnessed. It is twice what clocks may differ by.
    pub const DELAY: u64 = 2 * crate::CLOCK_SKEW.as_secs();

    /// What the ledger named `origin` promises at the time `now`.
    pub fn new(origin: &str, now: u64, promises: &[Promise]) -> Self {
        Self { origin: origin.to_owned(), due: now + Self::DELAY, digest: digest(promises) }
    }

    /// Checks that a ledger of `policy` has signed `note`, and that it is over exactly these `promises`.
    pub fn verify(note: &Note, promises: &[Promise], policy: &Policy) -> Result<Self, Error> {
        let claim: Self = note.text.parse()?;
        policy.verify_note(&claim.origin, note, "acknowledgement")?;
        if claim.digest != digest(promises) {
            return Err(Error::BadProof("the acknowledgement was signed for other events".into()));
        }
        Ok(claim)
    }
}

fn digest(promises: &[Promise]) -> Hash {
    let mut bytes = Vec::with_capacity(68 * promises.len());
    for Promise { goal, index, leaf } in promises {
        bytes.extend_from_slice(&goal.0);
        bytes.extend_from_slice(&index.to_be_bytes());
        bytes.extend_from_slice(&leaf.0);
    }
    Hash::of(&[&bytes])
}

impl fmt::Display for Acknowledgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}\norigin {}\ndue {}\nevents {}", self.origin, self.due, self.digest)
    }
}

impl FromStr for Acknowledgement {
    type Err = Error;

    fn from_str(mut lines: &str) -> Result<Self, Error> {
        let fields = [HEADER, "origin ", "due ", "events "].map(|prefix| text::take_line(&mut lines, prefix));
        let ([Some(""), Some(origin), Some(due), Some(digest)], "") = (fields, lines) else {
            return Err(Error::malformed("acknowledgement", format!("expected {HEADER:?}, origin, due and events")));
        };
        Ok(Self { origin: origin.to_owned(), due: text::parse_decimal("due time", due)?, digest: digest.parse()? })
    }
}
