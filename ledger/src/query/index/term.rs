//! What goals are indexed by. A term is the byte of its field and then a value: a name as it is where patterns are to find it, and
//! otherwise a hash. The numbers are part of the format.

use counterfoil_tlog::Hash;

/// A name is cut after so many bytes.
pub(super) const NAME_BYTES: usize = 256;
/// No name holds this byte, since it is not in UTF-8.
pub(super) const END: u8 = 0xff;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    /// It is no plain trace. It has no value, and nor have `Running` and `Damaged`.
    Listed = 0,
    /// It, or work in it, has not ended.
    Running = 1,
    /// In the field that is its value it has too many names, or too long a one, so any may be missing there.
    Overfull = 2,
    /// It cannot be read, so any term but its group may be missing.
    Damaged = 3,
    Group = 4,
    Verdict = 5,
    State = 6,
    Rule = 7,
    Person = 8,
    Mandate = 9,
    Ban = 10,
    Tool = 12,
    Agent = 13,
    /// The hash of a version, and the name of the agent that has it.
    Version = 14,
}

pub(super) fn hash(value: &str) -> [u8; 16] {
    Hash::of(&[value.as_bytes()]).0.first_chunk().copied().unwrap_or_default()
}

impl Field {
    pub fn alone(self) -> Vec<u8> {
        vec![self as u8]
    }

    pub fn hashed(self, value: &str) -> Vec<u8> {
        [&[self as u8][..], &hash(value)].concat()
    }

    pub fn numbered(self, value: i32) -> Vec<u8> {
        vec![self as u8, value as u8]
    }
}

pub(super) fn cut(name: &str) -> &str {
    &name[..name.floor_char_boundary(NAME_BYTES)]
}

/// The term that is `prefix` and then `name`.
pub(super) fn named(prefix: &[u8], name: &str) -> Vec<u8> {
    [prefix, cut(name).as_bytes()].concat()
}

/// The key by which the posting list of `term` has the goal with the tree `tree_id`.
pub(crate) fn posting_key(term: &[u8], tree_id: u64) -> Vec<u8> {
    [term, &[END], &tree_id.to_be_bytes()].concat()
}
