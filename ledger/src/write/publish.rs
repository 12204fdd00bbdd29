//! Publishing: giving every goal that has grown a new head, and the root log a new checkpoint.
//!
//! It happens at most once in an interval and not at every commit, because a head and its index row cost as much as
//! several events do. Until then the journal alone has the events, and a restart replays them from it.

use std::mem::take;

use counterfoil_forest::Growth;
use counterfoil_witness_proto::{MAX_HEAD_LEAVES, MAX_PUSH_HEADS, MAX_PUSH_LEAVES};

use super::goals::{OpenGoals, Tree};

/// Stages all that `goals` hold beyond the commit `published`, up to and including the commit `last`.
pub(super) fn publish(growth: &mut Growth<'_>, goals: &mut OpenGoals, published: u64, last: u64, time: u64) {
    let mut slots = Vec::new();
    for key in take(&mut goals.tally.grown) {
        let goal = goals.cache.peek_mut(&key).expect("a goal with unpublished events is never dropped");
        if let Tree::New { id, first_seen } = &goal.tree {
            goal.tree = Tree::Planted(growth.plant(key, id.as_bytes(), *first_seen));
        }
        let Tree::Planted(tip) = &mut goal.tree else { unreachable!("it has just been planted") };
        for leaves in take(&mut goal.unpublished).chunks(MAX_HEAD_LEAVES) {
            // A witness must be able to take the step from one checkpoint to the next in one push.
            let (heads, added) = growth.unmarked();
            if heads == MAX_PUSH_HEADS || added + leaves.len() > MAX_PUSH_LEAVES {
                growth.mark(time, published.to_be_bytes().into());
            }
            slots.clear();
            slots.extend(goal.slots[tip.size() as usize..][..leaves.len()].iter().map(|slot| slot.encode()));
            growth.grow(tip, leaves, slots.as_flattened());
        }
    }
    goals.tally.events = 0;
    growth.mark(time, last.to_be_bytes().into());
}
