//! Producers' signatures.
//!
//! The ledger puts random bytes into a record, so a producer signs afterwards. It appends a `signed` event to the goal, over the
//! indexes and leaf hashes of records that it has checked. Those cover content only through salted commitments, so a signature
//! gives nothing away and outlasts an erasure.

mod attribution;
mod collect;
mod producers;

pub use attribution::{Attribution, Fault, Problem, Signer, spans};
pub use collect::Signatures;
use counterfoil_proto::{
    Timestamp,
    event::{Event, Signed, event::Kind},
};
use counterfoil_tlog::{GoalKey, Hash, Note, Signature, SignerKey, VerifierKey};
pub use producers::{Producers, person_of};

/// The signatures that one run of a producer makes in one goal. They are numbered, so that a missing one shows.
#[derive(Clone, Debug)]
pub struct Chain {
    id: [u8; 16],
    next: u32,
}

impl Chain {
    /// A chain with no signature yet. Its `id` must be random.
    pub fn new(id: [u8; 16]) -> Self {
        Self { id, next: 0 }
    }

    /// The place of its next signature.
    pub fn next_link(&mut self) -> Link {
        self.next += 1;
        Link { chain: self.id, number: self.next - 1 }
    }
}

/// One place in a chain.
#[derive(Debug)]
pub struct Link {
    chain: [u8; 16],
    number: u32,
}

impl Link {
    /// The event that signs `leaves` of `goal` with their indexes. The `last` says that no more is expected.
    pub fn sign(self, key: &SignerKey, goal: &str, leaves: &[(u32, Hash)], last: bool, now: Timestamp) -> Event {
        let mut signed = Signed {
            key: key.verifier().to_string(),
            chain: hex::encode(self.chain),
            number: self.number,
            last,
            events: leaves.iter().map(|(index, _)| *index).collect(),
            digest: digest(leaves.iter().copied()).0.to_vec().into(),
            signature: String::new(),
        };
        signed.signature = key.sign(&statement(GoalKey::of(goal), &signed)).to_string();
        envelope(goal.to_owned(), signed, Some(now))
    }
}

/// The only form in which an event may hold a signature. Nobody signs for that event, so it must say nothing else.
pub(crate) fn envelope(goal: String, signed: Signed, time: Option<Timestamp>) -> Event {
    // Only the key's owner can know this id, so no other writer can take it first.
    let id = format!("signed-{:.32}", Hash::of(&[signed.signature.as_bytes()]).hex());
    Event { goal, id, time, kind: Some(Kind::Signed(Box::new(signed))), ..Event::default() }
}

/// Whether `event`, which holds `signed`, has that form.
pub(crate) fn is_envelope(event: &Event, signed: &Signed) -> bool {
    *event == envelope(event.goal.clone(), signed.clone(), event.time)
}

fn digest(leaves: impl ExactSizeIterator<Item = (u32, Hash)>) -> Hash {
    let mut bytes = Vec::with_capacity(36 * leaves.len());
    for (index, leaf) in leaves {
        bytes.extend_from_slice(&index.to_be_bytes());
        bytes.extend_from_slice(&leaf.0);
    }
    Hash::of(&[&bytes])
}

/// The text that is signed. Its first line has a space, so that no checkpoint begins like it.
fn statement(goal: GoalKey, signed: &Signed) -> String {
    let (Signed { chain, number, .. }, last) = (signed, if signed.last { " last" } else { "" });
    let digest = Hash::try_from(&signed.digest[..]).unwrap_or_default();
    format!("counterfoil-signature 1\ngoal {goal}\nchain {chain} {number}{last}\nevents {digest}\n")
}

/// Whether `key` has made the signature in `signed`, for `goal`.
fn is_signed_by(key: &VerifierKey, goal: GoalKey, signed: &Signed) -> bool {
    let Ok(signatures) = Signature::parse_lines(&signed.signature) else { return false };
    matches!(key.check(&Note { text: statement(goal, signed), signatures }), Ok(Some(_)))
}
