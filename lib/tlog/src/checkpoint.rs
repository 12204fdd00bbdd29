//! c2sp.org/tlog-checkpoint: a log's origin, size and root, as the text of a note.

use std::{fmt, str::FromStr};

use crate::{Error, Hash, Note, Signature, text};

/// The state of a tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The name of the tree.
    pub origin: String,
    /// How many leaves it has.
    pub size: u64,
    /// Its root.
    pub root: Hash,
}

impl Checkpoint {
    /// Reads a note's text, and passes over its extension lines.
    pub(crate) fn from_text(text: &str) -> Result<Self, Error> {
        let mut lines = text.split_terminator('\n');
        let (Some(origin), Some(size), Some(root)) = (lines.next(), lines.next(), lines.next()) else {
            return Err(Error::malformed("checkpoint", "it needs three lines: origin, size and root"));
        };
        if origin.is_empty() || lines.any(str::is_empty) {
            return Err(Error::malformed("checkpoint", "it has an empty line"));
        }
        Ok(Self { origin: origin.to_owned(), size: text::parse_decimal("checkpoint size", size)?, root: root.parse()? })
    }

    /// Puts `signatures` under it.
    pub fn with(self, signatures: Vec<Signature>) -> SignedCheckpoint {
        SignedCheckpoint { note: Note { text: self.to_string(), signatures }, claim: self }
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n{}", self.origin, self.size, self.root)
    }
}

/// A checkpoint with signatures that have not been checked. [`crate::Policy::verify`] checks them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedCheckpoint {
    claim: Checkpoint,
    note: Note,
}

impl SignedCheckpoint {
    /// What it says, true or not.
    pub fn claim(&self) -> &Checkpoint {
        &self.claim
    }

    /// The note, whose text includes any extension lines.
    pub fn note(&self) -> &Note {
        &self.note
    }

    /// Adds the `signatures` by keys that have not signed yet.
    pub fn add(&mut self, signatures: impl IntoIterator<Item = Signature>) {
        for new in signatures {
            if !self.note.signatures.iter().any(|old| old.names_same_key(&new)) {
                self.note.signatures.push(new);
            }
        }
    }

    /// The same text under other `signatures`.
    pub fn with_only(&self, signatures: Vec<Signature>) -> Self {
        Self { claim: self.claim.clone(), note: Note { text: self.note.text.clone(), signatures } }
    }
}

impl FromStr for SignedCheckpoint {
    type Err = Error;

    fn from_str(note: &str) -> Result<Self, Error> {
        let note: Note = note.parse()?;
        Ok(Self { claim: Checkpoint::from_text(&note.text)?, note })
    }
}

impl fmt::Display for SignedCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.note.fmt(f)
    }
}
