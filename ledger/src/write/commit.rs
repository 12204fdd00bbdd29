//! Giving each event its place, and making that durable.
//!
//! A [`Writer`] changes its memory first and the disk second. After any error it may be ahead of the disk, so it is
//! dropped, and a new one is loaded from whatever the disk turns out to hold.

use counterfoil_audit::{Sealed, conflict, limits, read_record, too_large};
use counterfoil_forest::{Edge, Error, Forest, Growth};
use counterfoil_proto::{event::Event, ledger::Refusal, time};
use counterfoil_tlog::{GoalKey, Hash};

use super::{
    Batch,
    goals::{OpenGoals, Tree},
    intake::{Outcomes, Placed},
    publish::publish,
    seal::Prepared,
};
use crate::{
    Ledger,
    ledger::Point,
    store::{
        Slot, content, damaged,
        journal::{self, Draft, Trailer},
    },
};

pub(super) struct Writer {
    edge: Edge,
    goals: OpenGoals,
    content: content::Appender,
    draft: Draft,
    last: Trailer,
}

/// Reads what is on disk, to compare it with an event that may be a resend.
struct Stored<'a> {
    records: journal::Reader<'a>,
    content: content::Reader<'a>,
}

impl Writer {
    /// Reads the state of the store, with the commits that no checkpoint covers yet.
    pub fn load(ledger: &Ledger, forest: &Forest, cache_bytes: usize) -> Result<Self, Error> {
        let (edge, last) = (Edge::load(forest)?, Trailer::at_or_before(forest, u64::MAX)?);
        let mut goals = OpenGoals::new(cache_bytes);
        for commit in Point::of(edge.mark()).commit + 1..=last.commit {
            let first_seen = Trailer::at_or_before(forest, commit)?.time;
            journal::replay(forest, commit, |slot, record| {
                let Event { goal, id, .. } = event_of(record)?;
                let slot = Slot { fingerprint: ledger.fingerprints.of(&id), ..slot };
                goals
                    .open(forest, GoalKey::of(&goal), || Ok(Tree::New { id: goal, first_seen }))?
                    .push(slot, Hash::leaf(record));
                Ok(())
            })?;
        }
        let mut draft = Draft::default();
        draft.follow(last);
        Ok(Self { edge, goals, content: content::Appender::open(&ledger.content, last.content_end)?, draft, last })
    }

    /// The number of the last commit.
    pub fn committed(&self) -> u64 {
        self.last.commit
    }

    /// The latest checkpoint.
    pub fn published(&self) -> Point {
        Point::of(self.edge.mark())
    }

    /// How many events no checkpoint covers.
    pub fn unpublished(&self) -> usize {
        self.goals.tally.events
    }

    /// Places the events of `batch`. The outcomes hold only once [`Self::commit`] has returned.
    pub fn stage(&mut self, ledger: &Ledger, forest: &Forest, batch: &Batch) -> Result<Outcomes, Error> {
        let mut stored =
            Stored { records: journal::Reader::new(forest), content: content::Reader::new(&ledger.content) };
        let mut outcomes = Vec::with_capacity(batch.events.len());
        for event in &batch.events {
            if self.goals.is_overfull() {
                self.commit(forest, true)?;
            }
            outcomes.push(match event {
                Ok(event) => self.place(forest, &mut stored, event, batch.sealed(event))?.map_err(Box::new),
                Err(refusal) => Err(refusal.clone()),
            });
        }
        Ok(outcomes)
    }

    fn place(
        &mut self,
        forest: &Forest,
        stored: &mut Stored<'_>,
        event: &Prepared,
        sealed: Sealed<'_>,
    ) -> Result<Result<Placed, Refusal>, Error> {
        let new = || Ok(Tree::New { id: event_of(sealed.record)?.goal, first_seen: time::now_nanos() });
        let open = self.goals.open(forest, event.goal, new)?;
        for (index, slot) in open.goal.candidates(event.fingerprint) {
            let content;
            let earlier = if slot.commit == self.draft.commit {
                self.draft.get(slot)?
            } else {
                let (record, extent) = stored.records.read(slot)?;
                content = stored.content.read(extent)?;
                Sealed { record, content: &content }
            };
            match earlier.difference(&sealed).map_err(damaged)? {
                None => {
                    return Ok(Ok(Placed {
                        index,
                        leaf: Hash::leaf(earlier.record),
                        resent: true,
                        commit: slot.commit,
                    }));
                }
                Some(field) if event_of(earlier.record)?.id == event_of(sealed.record)?.id => {
                    return Ok(Err(conflict(index, &field)));
                }
                Some(_) => (),
            }
        }
        if open.goal.slots.len() >= limits::GOAL_EVENTS {
            return Ok(Err(too_large("goal", open.goal.slots.len() + 1, "events", limits::GOAL_EVENTS)));
        }
        let index = open.push(self.draft.push(sealed, event.fingerprint), event.leaf);
        Ok(Ok(Placed { index, leaf: event.leaf, resent: false, commit: self.draft.commit }))
    }

    /// Syncs all that is staged and, if `publishing`, a checkpoint over it.
    pub fn commit(&mut self, forest: &Forest, publishing: bool) -> Result<(), Error> {
        let publishing = publishing && self.unpublished() > 0;
        if publishing || !self.draft.is_empty() {
            let (mut growth, time) = (Growth::new(forest, &self.edge), time::now_nanos());
            if !self.draft.is_empty() {
                // Content first. A crash after this line leaves bytes that nothing points to, which the next start cuts.
                self.content.append(&self.draft.content)?;
                self.last = self.draft.stage(growth.batch(), time, self.content.end());
                self.draft.follow(self.last);
            }
            if publishing {
                publish(&mut growth, &mut self.goals, Point::of(self.edge.mark()).commit, self.last.commit, time);
            }
            // One atomic write. A checkpoint is signed only when it is read back from here, so never before it is synced.
            self.edge = growth.commit()?;
        }
        self.goals.trim();
        Ok(())
    }
}

fn event_of(record: &[u8]) -> Result<Event, Error> {
    Ok(read_record(record).map_err(damaged)?.event.unwrap_or_default())
}
