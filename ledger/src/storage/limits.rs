//! The ceilings, bans and prices, as they are stored.

use std::collections::BTreeMap;

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::{Ban, Limits, Prices};

use super::disk::rows::{self, LIMITS, SETTINGS};

/// The key of the prices in [`SETTINGS`].
pub(crate) const PRICES: &[u8] = b"prices";

/// The limits of each group that has ever had any. Those for all groups are under the empty name.
#[derive(Default)]
pub(crate) struct GroupLimits(pub BTreeMap<String, Limits>);

impl GroupLimits {
    pub fn load(forest: &Forest) -> Result<Self, Error> {
        let rows = rows::scan(forest, LIMITS, &[], |_| true, usize::MAX)?.into_iter();
        let read = |(group, row): rows::Row| Ok((String::from_utf8_lossy(&group).into_owned(), rows::message(&row)?));
        rows.map(read).collect::<Result<_, Error>>().map(Self)
    }

    fn binding(&self, group: &str) -> impl Iterator<Item = &Limits> + Clone {
        self.0.get("").into_iter().chain(self.0.get(group).filter(|_| !group.is_empty()))
    }

    /// The bans that hold in the goals of `group`.
    pub fn bans(&self, group: &str) -> Vec<Ban> {
        self.binding(group).flat_map(|limits| &limits.bans).cloned().collect()
    }

    /// All that binds the goals of `group`.
    pub fn in_force(&self, group: &str) -> Limits {
        let ceilings = self.binding(group).flat_map(|limits| &limits.ceilings).filter(|set| !set.items.is_empty());
        Limits { ceilings: ceilings.cloned().collect(), bans: self.bans(group) }
    }
}

/// With version 0 if none were ever set.
pub(crate) fn prices(forest: &Forest) -> Result<Prices, Error> {
    rows::message(&forest.get(SETTINGS, PRICES)?.unwrap_or_default())
}
