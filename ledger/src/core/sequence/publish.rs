//! Publishing: giving every goal that has grown a new head, and the root log a new checkpoint.
//!
//! It happens at most once in an interval and not at every commit, because a head and its index row cost as much as
//! several events do. Until then the journal alone has the events, and a restart replays them from it.

use std::{mem::take, time::Duration};

use counterfoil_forest::{Error, Growth};
use counterfoil_witness_proto::{MAX_HEAD_LEAVES, MAX_PUSH_HEADS, MAX_PUSH_LEAVES};

use super::goals::{OpenGoals, Tree};
use crate::{core::Progress, storage::Point};

/// A checkpoint with more heads than this is costly.
const MANY_HEADS: usize = 2048;
const LONGEST_INTERVAL: Duration = Duration::from_secs(2);

/// The pause after a checkpoint that a reader has hurried, before another can be, and what each of its heads adds to that.
const PAUSE: Duration = Duration::from_millis(2);
const PAUSE_FOR_A_HEAD: Duration = Duration::from_micros(100);
/// A checkpoint's rows stay for good. So readers can hurry so many in a row, and after that one in each such time.
const BURST: u32 = 500;
const REFILL: Duration = Duration::from_millis(100);

/// How long after the last checkpoint the next is due, if it would have so many `heads`.
///
/// A costly one waits until the last is witnessed, which the witnesses must finish first anyway. Meanwhile its goals grow
/// further under one head each. So the more behind the witnesses are, the less work an event is for them. It never
/// keeps a reader waiting, who may be on the way to a stop.
pub(crate) fn interval(usual: Duration, heads: usize, progress: &Progress) -> Duration {
    let Progress { awaited, published, witnessed, .. } = progress;
    let can_wait = witnessed.size < published.size && *awaited <= published.commit;
    if heads > MANY_HEADS && can_wait { LONGEST_INTERVAL } else { usual }
}

/// When a reader can next have a checkpoint before its time. An occasional reader gets one at once, and those who never stop
/// add at most ten checkpoints or 10,000 heads a second.
#[derive(Default)]
pub(crate) struct Haste {
    /// The last commit for which a reader has asked.
    commit: u64,
    /// By the monotonic clock.
    next: Duration,
    /// When they can next hurry a whole burst.
    refilled: Duration,
}

impl Haste {
    pub fn ask(&mut self, commit: u64) {
        self.commit = self.commit.max(commit);
    }

    /// How long it is from `now` until the checkpoint after `published` is due, if a reader waits for it.
    pub fn until_due(&self, published: Point, now: Duration) -> Option<Duration> {
        (self.commit > published.commit).then(|| self.next.saturating_sub(now))
    }

    /// The checkpoint `new` has followed `old` at `now`.
    pub fn note(&mut self, old: Point, new: Point, now: Duration) {
        if self.until_due(old, now) == Some(Duration::ZERO) {
            self.refilled = self.refilled.max(now) + REFILL;
            let paused = now + PAUSE + PAUSE_FOR_A_HEAD * (new.size - old.size) as u32;
            self.next = paused.max(self.refilled.saturating_sub(BURST * REFILL));
        }
    }
}

/// Stages all that `goals` hold beyond the commit `published`, up to and including the commit `last`.
pub(super) fn publish(
    growth: &mut Growth<'_>,
    goals: &mut OpenGoals,
    published: u64,
    last: u64,
    time: u64,
) -> Result<(), Error> {
    let (mut grown, mut leaves, mut slots) = (take(&mut goals.tally.grown), Vec::new(), Vec::new());
    // Rows are then written in the order of their keys, here and at the witness, and read in that order for the push.
    grown.sort_by_key(|(tree_id, _)| tree_id.unwrap_or(u64::MAX));
    for (_, key) in grown {
        let goal = goals.cache.peek_mut(&key).expect("a goal with unpublished events is never dropped");
        if let Tree::New { id, first_seen } = &goal.tree {
            goal.tree = Tree::Created(growth.create_tree(key, id.as_bytes(), *first_seen)?);
        }
        let Tree::Created(tip) = &mut goal.tree else { unreachable!("it has just been created") };
        for events in take(&mut goal.unpublished).chunks(MAX_HEAD_LEAVES) {
            // A witness must be able to take the step from one checkpoint to the next in one push.
            let (heads, added) = growth.uncovered();
            if heads == MAX_PUSH_HEADS || added + events.len() > MAX_PUSH_LEAVES {
                growth.add_tree_head(time, published.to_be_bytes().into());
            }
            leaves.clear();
            slots.clear();
            leaves.extend(events.iter().map(|(leaf, _)| *leaf));
            slots.extend(events.iter().map(|(_, slot)| slot.encode()));
            growth.integrate(tip, &leaves, slots.as_flattened());
        }
    }
    goals.tally.events = 0;
    growth.add_tree_head(time, last.to_be_bytes().into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_a_checkpoint_at_once_and_the_next_after_a_pause_that_grows_with_its_heads() {
        let (ms, point) = (Duration::from_millis, |size, commit| Point { size, commit });
        let mut haste = Haste::default();
        haste.note(point(0, 0), point(5000, 1), ms(10));
        assert_eq!(haste.until_due(point(5000, 1), ms(10)), None);
        haste.ask(2);
        assert_eq!(haste.until_due(point(5000, 1), ms(10)), Some(ms(0)));
        haste.note(point(5000, 1), point(8000, 2), ms(10));
        assert_eq!(haste.until_due(point(8000, 2), ms(11)), None);
        haste.ask(3);
        assert_eq!(haste.until_due(point(8000, 2), ms(12)), Some(ms(300)));
        // One that came at its usual time does not lengthen the pause.
        haste.note(point(8000, 2), point(9000, 3), ms(110));
        haste.ask(4);
        assert_eq!(haste.until_due(point(9000, 3), ms(112)), Some(ms(200)));
    }

    #[test]
    fn a_reader_who_never_stops_adds_ten_checkpoints_a_second_after_a_burst() {
        let (mut haste, mut now, mut count) = (Haste::default(), Duration::ZERO, 0);
        while now < Duration::from_secs(60) {
            let [old, new] = [count, count + 1].map(|it| Point { size: it, commit: it });
            haste.ask(new.commit);
            now += haste.until_due(old, now).unwrap();
            haste.note(old, new, now);
            count += 1;
        }
        assert_eq!(count, u64::from(BURST) + 601);
    }

    #[test]
    fn only_a_costly_checkpoint_waits_and_only_while_the_witnesses_are_behind_and_nobody_reads() {
        let (usual, published) = (Duration::from_millis(100), Point { size: 9, commit: 3 });
        let behind = Progress { published, ..Progress::default() };
        let level = Progress { witnessed: published, ..behind.clone() };
        assert_eq!(interval(usual, MANY_HEADS + 1, &behind), LONGEST_INTERVAL);
        assert_eq!(interval(usual, MANY_HEADS, &behind), usual);
        assert_eq!(interval(usual, MANY_HEADS + 1, &level), usual);
        assert_eq!(interval(usual, MANY_HEADS + 1, &Progress { awaited: 3, ..behind.clone() }), LONGEST_INTERVAL);
        assert_eq!(interval(usual, MANY_HEADS + 1, &Progress { awaited: 4, ..behind }), usual);
    }
}
