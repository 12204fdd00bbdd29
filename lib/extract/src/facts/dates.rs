//! When a goal's events are shown to have been witnessed, beside when they claim to have happened.

use counterfoil_proto::Timestamp;
use counterfoil_record::{CheckedEntry, is_reported};
use counterfoil_tlog::EventProof;
use serde::Serialize;

use super::event_of;

/// A time by which every witness that has cosigned `proof` had seen its events. It is the latest cosignature's, rounded up, so a
/// forged line cannot make it earlier.
pub fn witnessed_by(proof: &EventProof) -> Option<Timestamp> {
    let latest = proof.checkpoint.note().signatures.iter().filter_map(|line| Some(line.as_cosignature()?.1)).max()?;
    Some(Timestamp { seconds: latest.saturating_add(1).min(Timestamp::MAX_SECONDS as u64) as i64, nanos: 0 })
}

/// Events that agents reported, and that one proof dates.
#[derive(Serialize)]
pub(crate) struct Stretch {
    pub first_event: u32,
    pub last_event: u32,
    /// The earliest and the latest time that they claim.
    pub claimed_from: Timestamp,
    pub claimed_to: Timestamp,
    pub witnessed_by: Option<Timestamp>,
}

/// The reported events that no witness is shown to have seen before the submitter became aware.
#[derive(Serialize)]
pub(crate) struct AfterAwareness {
    pub first_event: u32,
    pub events: usize,
    /// How many of them claim to have happened before that.
    pub claiming_earlier: usize,
}

#[derive(Serialize)]
pub(crate) struct Dates {
    pub stretches: Vec<Stretch>,
    pub after_awareness: Option<AfterAwareness>,
    /// Each reported event, with the time that it claims.
    #[serde(skip)]
    claims: Vec<(u32, Timestamp)>,
}

impl Dates {
    /// The head of each of `proofs` must be one that `entries` begin with.
    pub fn new<'a>(entries: &[CheckedEntry], proofs: impl Iterator<Item = &'a EventProof>) -> Self {
        let reported = entries.iter().filter(|entry| is_reported(event_of(entry).kind.as_ref()));
        let claims = Vec::from_iter(reported.map(|entry| (entry.index, event_of(entry).time.unwrap_or_default())));
        let mut heads = Vec::from_iter(proofs.map(|proof| (witnessed_by(proof), proof.head.size)));
        heads.sort_by_key(|(time, size)| (time.is_none(), *time, u64::MAX - size));
        let (mut rest, mut stretches) = (&claims[..], Vec::new());
        for (witnessed_by, size) in heads {
            let dated;
            (dated, rest) = rest.split_at(rest.partition_point(|(index, _)| u64::from(*index) < size));
            let times = || dated.iter().map(|(_, time)| *time);
            if let (Some(first), Some(last), Some(claimed_from), Some(claimed_to)) =
                (dated.first(), dated.last(), times().min(), times().max())
            {
                stretches.push(Stretch {
                    first_event: first.0,
                    last_event: last.0,
                    claimed_from,
                    claimed_to,
                    witnessed_by,
                });
            }
        }
        Self { stretches, after_awareness: None, claims }
    }

    pub fn hold_against(&mut self, aware: Timestamp) {
        let first_late = self.stretches.iter().find(|stretch| stretch.witnessed_by.is_some_and(|time| time > aware));
        self.after_awareness = first_late.map(|&Stretch { first_event, .. }| {
            let late = &self.claims[self.claims.partition_point(|(index, _)| *index < first_event)..];
            let claiming_earlier = late.iter().filter(|(_, time)| *time < aware).count();
            AfterAwareness { first_event, events: late.len(), claiming_earlier }
        });
    }

    /// How many events agents reported.
    pub fn reported(&self) -> usize {
        self.claims.len()
    }
}
