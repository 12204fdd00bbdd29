//! Removing content from a ledger that has halted.
//!
//! Such a ledger can never add an event, so nothing records the removal. The fields name an erasure beyond the end of any goal.
//! Evidence therefore has them as withheld, and still verifies.

use counterfoil_forest::{Error, Forest};
use counterfoil_proto::ledger::Erasure;

use super::{Custody, erase::Order, plan::Plan};
use crate::{
    RequestError,
    core::Pause,
    storage::{
        Erasing,
        disk::{
            Slot,
            rows::{self, Changes, HOLDS_BY_GOAL},
        },
    },
};

const NO_EVENT: u32 = u32::MAX;

impl Custody {
    pub(super) fn has_halted(&self) -> bool {
        self.replica.progress().pause == Some(Pause::Halted)
    }

    /// Waits until every event can be read. A halted ledger will publish no more than it has.
    pub(super) async fn catch_up(&self) -> Result<(), RequestError> {
        if self.has_halted() { Ok(()) } else { self.reader.catch_up_fully().await }
    }

    /// Schedules the content of `plans` to be overwritten, apart from that of goals on hold.
    pub(super) async fn erase_unrecorded(&self, plans: Vec<Plan>, order: Order) -> Result<Vec<Erasure>, RequestError> {
        self.replica
            .with(move |replica, forest| {
                let erasures = plans.iter().map(|plan| erase(forest, plan, &order)).collect();
                replica.storage.scrubs.left();
                replica.storage.note_erasure();
                erasures
            })
            .await
    }
}

fn erase(forest: &Forest, plan: &Plan, order: &Order) -> Result<Erasure, Error> {
    let key = plan.goal.key;
    let holds = rows::scan(forest, HOLDS_BY_GOAL, &key.0, |row| row.starts_with(&key.0), usize::MAX)?;
    let erasure =
        plan.foresee(holds.iter().map(|(row, _)| String::from_utf8_lossy(&row[key.0.len()..]).into()).collect());
    let is_due = erasure.holds.is_empty() && !order.is_dry_run && erasure.events > 0;
    let Some(goal) = forest.goal(key)?.filter(|_| is_due) else { return Ok(erasure) };
    let (mut tree, mut changes) = (forest.tree(goal.tree_id), Changes::default());
    let mut slot = |index: u32| {
        let slot = Slot::read(&mut tree, index.into()..u64::from(index) + 1)?.pop();
        slot.ok_or_else(|| Error::Damaged(format!("event {index} has no slot")))
    };
    for erased in plan.records(&order.erased) {
        Erasing::find(forest, &changes, key, &erased, &mut slot)?.stage(&mut changes, NO_EVENT);
    }
    changes.write(forest)?;
    tracing::warn!(goal_key = %key, events = erasure.events, by = order.erased.by, "erasing content with no record, since the ledger has halted");
    Ok(Erasure { unrecorded: true, ..erasure })
}
