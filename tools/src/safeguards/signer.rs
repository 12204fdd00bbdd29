//! Which checked records are still to be signed, and when. A signature costs as much as several events, so each covers all that
//! its goal has gained in a while.

use std::{
    collections::VecDeque,
    mem::take,
    time::{Duration, Instant},
};

use counterfoil_proto::{event::Event, time};
use counterfoil_record::{
    limits::SIGNED_EVENTS,
    signatures::{Chain, Link},
};
use counterfoil_tlog::{Hash, SignerKey};
use lru::LruCache;

/// A record is signed so long after it was acknowledged, at the latest. A crash leaves no more than that unsigned.
const DELAY: Duration = Duration::from_secs(1);
/// The chains of so many goals are remembered. One that makes way gets its last signature.
const GOALS: usize = 1 << 16;

struct Goal {
    chain: Chain,
    unsigned: Vec<(u32, Hash)>,
    /// Whether this producer has closed it, and so expects no more.
    is_closed: bool,
    /// Whether its latest signature was a last one.
    is_finished: bool,
}

/// A signature that is due, and has its place in its chain.
pub struct Draft {
    goal: String,
    link: Link,
    leaves: Vec<(u32, Hash)>,
    is_last: bool,
}

impl Draft {
    /// The event to append.
    pub fn sign(mut self, key: &SignerKey) -> Event {
        self.leaves.sort_unstable();
        self.leaves.dedup();
        self.link.sign(key, &self.goal, &self.leaves, self.is_last, time::now())
    }
}

impl Goal {
    fn draft(&mut self, goal: String, is_last: bool) -> Draft {
        self.is_finished = is_last;
        Draft { goal, link: self.chain.next_link(), leaves: take(&mut self.unsigned), is_last }
    }

    fn last_draft(mut self, goal: String) -> Option<Draft> {
        (!self.is_finished || !self.unsigned.is_empty()).then(|| self.draft(goal, true))
    }
}

/// One producer's chains.
pub struct Signer {
    goals: LruCache<String, Goal>,
    /// The goals with unsigned records, each with the time at which it is due, the earliest first.
    waiting: VecDeque<(Instant, String)>,
    ready: Vec<Draft>,
}

impl Default for Signer {
    fn default() -> Self {
        Self { goals: LruCache::unbounded(), waiting: VecDeque::new(), ready: Vec::new() }
    }
}

impl Signer {
    /// Takes a record of `goal` that has been checked at the time `now`. It `closes` the goal if it is a `closed` event.
    pub fn add(&mut self, goal: &str, index: u32, leaf: Hash, closes: bool, now: Instant) {
        let new =
            || Goal { chain: Chain::new(rand::random()), unsigned: Vec::new(), is_closed: false, is_finished: false };
        // A goal counts as used once for each signature. Doing so for each record would cost more than finding it.
        let state = match self.goals.peek_mut(goal) {
            Some(state) if !state.unsigned.is_empty() => state,
            _ => {
                self.waiting.push_back((now + DELAY, goal.to_owned()));
                self.goals.get_or_insert_mut_ref(goal, new)
            }
        };
        state.unsigned.push((index, leaf));
        state.is_closed |= closes;
        if state.unsigned.len() == SIGNED_EVENTS {
            self.ready.push(state.draft(goal.to_owned(), state.is_closed));
        }
        if self.goals.len() > GOALS {
            self.ready.extend(self.goals.pop_lru().and_then(|(goal, state)| state.last_draft(goal)));
        }
    }

    /// The signatures that are due by `now`.
    pub fn due(&mut self, now: Instant) -> Vec<Draft> {
        while let Some((_, goal)) = self.waiting.pop_front_if(|(due, _)| *due <= now) {
            let state = self.goals.peek_mut(&goal).filter(|state| !state.unsigned.is_empty());
            self.ready.extend(state.map(|state| state.draft(goal, state.is_closed)));
        }
        take(&mut self.ready)
    }

    /// All that is left, which ends every chain.
    pub fn finish(&mut self) -> Vec<Draft> {
        let Self { goals, ready, .. } = take(self);
        ready.into_iter().chain(goals.into_iter().filter_map(|(goal, state)| state.last_draft(goal))).collect()
    }

    /// How many records have no signature yet.
    pub fn unsigned(&self) -> usize {
        let drafted = self.ready.iter().map(|draft| draft.leaves.len());
        self.goals.iter().map(|(_, goal)| goal.unsigned.len()).chain(drafted).sum()
    }
}

#[cfg(test)]
mod tests {
    use counterfoil_proto::event::event::Kind;
    use counterfoil_tlog::KeyKind;

    use super::*;

    /// Each draft's goal, number, indexes, and whether it is a last one.
    fn signed(drafts: Vec<Draft>) -> Vec<(String, u32, Vec<u32>, bool)> {
        let key = SignerKey::from_seed("desk", KeyKind::Log, &[7; 32]).unwrap();
        let describe = |draft: Draft| match draft.sign(&key) {
            Event { goal, kind: Some(Kind::Signed(it)), .. } => (goal, it.number, it.events, it.last),
            other => panic!("{other:?}"),
        };
        drafts.into_iter().map(describe).collect()
    }

    #[test]
    fn a_goal_is_signed_once_for_all_that_it_gained_and_its_chain_ends_once() {
        let (mut signer, start, leaf) = (Signer::default(), Instant::now(), Hash::default());
        for (goal, index, closes) in [("open", 2, false), ("shut", 0, true), ("open", 0, false), ("open", 2, false)] {
            signer.add(goal, index, leaf, closes, start);
        }
        assert!(signer.due(start + DELAY / 2).is_empty());
        assert_eq!(
            signed(signer.due(start + DELAY)),
            [("open".into(), 0, vec![0, 2], false), ("shut".into(), 0, vec![0], true)]
        );
        assert_eq!(signed(signer.finish()), [("open".into(), 1, vec![], true)]);
        assert!(signer.finish().is_empty());
    }

    #[test]
    fn nothing_is_left_unsigned_by_a_long_goal_or_one_that_makes_way() {
        let (mut signer, now, leaf) = (Signer::default(), Instant::now(), Hash::default());
        (0..=SIGNED_EVENTS as u32).for_each(|index| signer.add("long", index, leaf, false, now));
        (0..GOALS).for_each(|goal| signer.add(&goal.to_string(), 0, leaf, false, now));
        let drafts = signed(signer.due(now));
        let shapes =
            Vec::from_iter(drafts.iter().map(|(goal, number, events, last)| (&**goal, *number, events.len(), *last)));
        assert_eq!(shapes, [("long", 0, SIGNED_EVENTS, false), ("long", 1, 1, true)]);
        assert_eq!(signer.unsigned(), GOALS);
    }
}
