//! Gathering a goal's signatures as its records pass by, in a few bytes for each.

use std::collections::BTreeMap;

use counterfoil_proto::event::{Record, Signed, event::Kind};
use counterfoil_tlog::{GoalKey, Hash};

use super::{digest, is_envelope};
use crate::is_reported;

/// Whose signature an event needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Author {
    /// Nobody's, since it is the ledger's own.
    Ledger,
    /// Nobody's, since it is a stop in nobody's name, or for a ban.
    LedgersStop,
    /// Nobody's, since it is a signature.
    Signature,
    /// Any producer's.
    Producer,
    /// That of the person in whose name it answers a request or stops work.
    Person,
}

/// A `signed` event, whose signature has not been checked.
#[derive(Clone, Debug)]
pub(super) struct Unchecked {
    pub index: u32,
    pub signed: Signed,
    /// Whether the goal has the leaves that it is over.
    pub fits: bool,
}

/// All that it takes to [say who signed](Self::attribute) the records of one goal.
#[derive(Clone, Debug, Default)]
pub struct Signatures {
    pub(super) authors: Vec<Author>,
    /// By the index of each answer and stop, in whose name it is.
    pub(super) people: BTreeMap<u32, String>,
    pub(super) unchecked: Vec<Unchecked>,
}

impl Signatures {
    /// Takes the goal's next `record`. `earlier` has the leaf hashes of all before it.
    pub fn push(&mut self, record: &Record, earlier: &[Hash]) {
        let (index, event) = (self.authors.len() as u32, record.event.as_ref());
        let mut person = |by: &str| {
            self.people.insert(index, by.to_owned());
            Author::Person
        };
        let author = match event.and_then(|event| event.kind.as_ref()) {
            Some(Kind::Signed(signed))
                if record.commitments.is_empty() && event.is_some_and(|event| is_envelope(event, signed)) =>
            {
                let leaf = |index: &u32| earlier.get(*index as usize).map(|leaf| (*index, *leaf));
                let leaves: Option<Vec<_>> = signed.events.iter().map(leaf).collect();
                let fits = leaves.is_some_and(|leaves| signed.digest == digest(leaves.into_iter()).0[..]);
                self.unchecked.push(Unchecked { index, signed: Signed::clone(signed), fits });
                Author::Signature
            }
            Some(Kind::Answered(answer)) => person(&answer.by),
            Some(Kind::Stopped(stop)) if !stop.by.is_empty() && stop.ban.is_empty() => person(&stop.by),
            // With a producer's id, one of the ledger's kinds could stand in for that producer's event.
            _ if !event.is_some_and(|event| event.id.starts_with(GoalKey::PREFIX)) => Author::Producer,
            // What this version cannot read is not taken for the ledger's own.
            None | Some(Kind::Signed(_)) => Author::Producer,
            kind if is_reported(kind) => Author::Producer,
            Some(Kind::Stopped(_)) => Author::LedgersStop,
            Some(_) => Author::Ledger,
        };
        self.authors.push(author);
    }

    /// Whether the goal has no `signed` event.
    pub fn is_empty(&self) -> bool {
        self.unchecked.is_empty()
    }
}
