//! Giving each goal a copy of the ceilings and bans that bind it, so that its evidence is judged the same anywhere.
//!
//! The copy is an event of the ledger's own. It comes right before the first event or request that the goal gets under new limits,
//! so a goal that has gone quiet costs nothing when they change.

use std::{collections::HashMap, sync::Arc};

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::{
    Timestamp,
    event::{Limits, Prices, event::Kind},
};
use counterfoil_record::own_event;
use counterfoil_tlog::{GoalKey, Hash};
use prost::Message;

use super::{Arrivals, Writer};
use crate::{
    core::Replica,
    storage::{
        disk::rows::{BOUND, LIMITS, SETTINGS},
        limits::{self, GroupLimits, PRICES},
    },
};

/// Tells one set of limits from another. It is all zeros for none.
pub(super) type Digest = [u8; 16];

/// The limits as the sequencer has them.
pub(crate) struct InForce {
    pub groups: GroupLimits,
    pub prices: Arc<Prices>,
    /// By group, as far as they have been needed since the last change.
    digests: HashMap<Box<str>, Digest>,
}

impl InForce {
    pub fn load(forest: &Forest) -> Result<Self, Error> {
        let (groups, prices) = (GroupLimits::load(forest)?, Arc::new(limits::prices(forest)?));
        Ok(Self { groups, prices, digests: HashMap::new() })
    }

    fn digest(&mut self, group: &str) -> Digest {
        // All groups with no limits of their own have the same.
        let group = if self.groups.0.contains_key(group) { group } else { "" };
        if let Some(known) = self.digests.get(group) {
            return *known;
        }
        let encoded = self.groups.in_force(group).encode_to_vec();
        let digest = Hash::of(&[&encoded]).0.first_chunk().copied().filter(|_| !encoded.is_empty());
        *self.digests.entry(group.into()).or_insert(digest.unwrap_or_default())
    }
}

impl Writer {
    /// Replaces the ceilings and bans of `group`.
    pub fn set_limits(&mut self, group: &str, limits: Limits) {
        self.rows.put(LIMITS, group, limits.encode_to_vec());
        self.limits.groups.0.insert(group.to_owned(), limits);
        self.limits.digests.clear();
    }

    pub fn set_prices(&mut self, prices: Prices) {
        self.rows.put(SETTINGS, PRICES, prices.encode_to_vec());
        self.limits.prices = Arc::new(prices);
    }

    /// Whether any group has ever had limits.
    pub fn has_limits(&self) -> bool {
        !self.limits.groups.0.is_empty()
    }

    /// Whether the open `goal` of `group` has other limits on its record than those in force.
    pub fn lacks_limits(&mut self, forest: &Forest, goal: GoalKey, group: &str) -> Result<bool, Error> {
        let Some(open) = self.goals.cache.peek_mut(&goal) else { return Ok(false) };
        if open.limits.is_none() {
            let row = if open.ids.len() == 0 { None } else { self.rows.get(forest, BOUND, &goal.0)? };
            open.limits = Some(row.and_then(|row| row.try_into().ok()).unwrap_or_default());
        }
        Ok(open.limits != Some(self.limits.digest(group)))
    }

    /// Records the limits of `group` in its open goal with this `id`.
    pub fn record_limits(
        &mut self,
        replica: &Replica,
        forest: &Forest,
        id: &str,
        group: &str,
        time: Timestamp,
    ) -> Result<(), Error> {
        let (goal, digest) = (GoalKey::of(id), self.limits.digest(group));
        let event = own_event(id, self.size(forest, goal)?, time, Kind::Limits(self.limits.groups.in_force(group)));
        self.stage_own(forest, &Arrivals::in_group(replica, "", group, event)?)?;
        self.rows.put(BOUND, goal.0, digest);
        self.goals.cache.peek_mut(&goal).into_iter().for_each(|open| open.limits = Some(digest));
        Ok(())
    }
}
