//! The index from a goal's events to the journal: 16 bytes an event, attached to the segments of the goal's tree.

use std::ops::Range;

use counterfoil_forest::{Error, Forest, Segment, Tree};
use siphasher::sip::SipHasher13;

use super::rows::SETTINGS;

const FINGERPRINT_KEY: &[u8] = b"fingerprint key";

/// Where one event's record lies, and enough of its id to find a resend without reading every record. Slots sort in the
/// journal's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    pub commit: u64,
    pub chunk: u16,
    pub offset: u16,
    pub fingerprint: u32,
}

impl Slot {
    pub fn encode(self) -> [u8; 16] {
        let rest = u64::from(self.chunk) << 48 | u64::from(self.offset) << 32 | u64::from(self.fingerprint);
        (u128::from(self.commit) << 64 | u128::from(rest)).to_be_bytes()
    }

    pub fn decode(bytes: &[u8; 16]) -> Self {
        let bits = u128::from_be_bytes(*bytes);
        Self {
            commit: (bits >> 64) as u64,
            chunk: (bits >> 48) as u16,
            offset: (bits >> 32) as u16,
            fingerprint: bits as u32,
        }
    }

    /// That of event `index`, which `segment` holds.
    pub fn in_segment(segment: &Segment, index: u64) -> Result<Self, Error> {
        let stored = segment.attachment().as_chunks().0.get((index - segment.range.start) as usize);
        stored.map(Self::decode).ok_or_else(|| Error::Damaged(format!("event {index} has no slot")))
    }

    /// The slots of a goal's `events`.
    pub fn read(tree: &mut Tree<'_>, events: Range<u64>) -> Result<Vec<Self>, Error> {
        let (mut slots, mut next) = (Vec::new(), events.start);
        while next < events.end {
            let segment = tree.segment(next)?;
            let end = segment.range.end.min(events.end);
            (next..end).try_for_each(|index| Self::in_segment(&segment, index).map(|slot| slots.push(slot)))?;
            next = end;
        }
        Ok(slots)
    }
}

/// Hashes event ids under a secret of this ledger, so that nobody can choose ids that collide.
#[derive(Clone, Copy)]
pub(crate) struct Fingerprints(SipHasher13);

impl Fingerprints {
    pub fn create(forest: &Forest, key: [u8; 16]) -> Result<(), Error> {
        let mut batch = forest.batch();
        batch.put(SETTINGS, FINGERPRINT_KEY, &key);
        forest.write(batch)
    }

    pub fn load(forest: &Forest) -> Result<Self, Error> {
        let key = forest.get(SETTINGS, FINGERPRINT_KEY)?.and_then(|key| key.try_into().ok());
        Ok(Self(SipHasher13::new_with_key(&key.ok_or_else(|| Error::Damaged("its settings are missing".into()))?)))
    }

    /// It differs between any two directories that were set up apart.
    pub fn identity(&self) -> u64 {
        self.0.hash(b"")
    }

    pub fn of(&self, id: &str) -> u32 {
        self.0.hash(id.as_bytes()) as u32
    }

    /// A keyed hash of `bytes`. No id starts with a control character, so it tells nothing of any fingerprint.
    pub fn tag(&self, bytes: &[u8]) -> [u8; 8] {
        self.0.hash(&[b"\0tag", bytes].concat()).to_be_bytes()
    }
}
