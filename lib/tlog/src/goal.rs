//! Counterfoil's two levels of tree: a goal's key, and its head in the root log.

use std::{fmt, str::FromStr};

use crate::{Checkpoint, Error, Hash, note::check_name};

/// How the name of a key ends when its cosignature also promises that every goal only grew.
pub const GOALS_SUFFIX: &str = "/goals";
const GOAL_INFIX: &str = "/goal/";

/// Checks that `origin` can name a log. It must not look like the origin of a goal checkpoint.
pub fn check_origin(origin: &str) -> Result<(), Error> {
    check_name(origin)?;
    if origin.contains(',') {
        return Err(Error::malformed(
            "origin",
            "it may not contain a comma, which parts the keys that a witness is given",
        ));
    }
    if origin.contains(GOAL_INFIX) {
        return Err(Error::malformed(
            "origin",
            format!("it may not contain {GOAL_INFIX}, which marks goal checkpoints"),
        ));
    }
    Ok(())
}

/// How a witness's routes name an origin.
pub fn origin_hash(origin: &str) -> Hash {
    Hash::of(&[origin.as_bytes()])
}

/// Checks that `name` can name a witness. It must not look like the name of a witness's second key.
pub fn check_witness_name(name: &str) -> Result<(), Error> {
    check_name(name)?;
    if name.ends_with(GOALS_SUFFIX) {
        let why = format!("it may not end in {GOALS_SUFFIX}, which is added to name the witness's second key");
        return Err(Error::malformed("witness name", why));
    }
    Ok(())
}

/// The SHA-256 of a goal's id: all that a witness learns of it. Its text form is lowercase hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, std::hash::Hash)]
pub struct GoalKey(pub [u8; 32]);

impl GoalKey {
    /// No goal's id starts with this.
    pub const PREFIX: &str = "counterfoil:";

    /// The key of the goal with this `id`.
    pub fn of(id: &str) -> Self {
        Self(Hash::of(&[id.as_bytes()]).0)
    }

    /// What `name` may stand for where a goal's id or its key will do, the likelier first.
    pub fn candidates(name: &str) -> impl Iterator<Item = Self> + use<> {
        name.strip_prefix(Self::PREFIX).unwrap_or(name).parse().ok().into_iter().chain([Self::of(name)])
    }

    /// The name that stands for this goal, even if another goal has this key as its id.
    pub fn exact(self) -> String {
        format!("{}{self}", Self::PREFIX)
    }
}

impl FromStr for GoalKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let hash = Hash::from_hex(text).map_err(|_| Error::malformed("goal key", "expected 64 hexadecimal digits"))?;
        Ok(Self(hash.0))
    }
}

impl fmt::Display for GoalKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for GoalKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The state of one goal's tree, and a leaf of the root log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Which goal.
    pub goal: GoalKey,
    /// How many events it has.
    pub size: u64,
    /// The root of its tree.
    pub root: Hash,
}

impl Head {
    /// The length of a head's encoding.
    pub const BYTES: usize = 73;
    const VERSION: u8 = 1;

    /// The root log's entry: a version byte, the goal key, the size and the root.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [Self::VERSION; Self::BYTES];
        bytes[1..33].copy_from_slice(&self.goal.0);
        bytes[33..41].copy_from_slice(&self.size.to_be_bytes());
        bytes[41..].copy_from_slice(&self.root.0);
        bytes
    }

    /// The reverse of [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let decode = || {
            let (goal, rest) = bytes.strip_prefix(&[Self::VERSION])?.split_first_chunk()?;
            let (size, root) = rest.split_first_chunk()?;
            Some(Self { goal: GoalKey(*goal), size: u64::from_be_bytes(*size), root: root.try_into().ok()? })
        };
        decode().ok_or_else(|| match bytes.first() {
            Some(version) if *version > Self::VERSION => {
                Error::malformed("head", format!("it has version {version}, and this release reads 1; use a newer one"))
            }
            _ => Error::malformed("head", "expected 73 bytes, the first of them 1"),
        })
    }

    /// Its leaf hash in the root log.
    pub fn leaf(&self) -> Hash {
        Hash::leaf(&self.encode())
    }

    /// The checkpoint by which a witness says that this is the largest tree it has seen for the goal.
    pub fn goal_checkpoint(&self, ledger_origin: &str) -> Checkpoint {
        Checkpoint { origin: format!("{ledger_origin}{GOAL_INFIX}{}", self.goal), size: self.size, root: self.root }
    }
}
