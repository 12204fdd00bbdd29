//! Telling an older goal in which work went on from one that only the ledger's housekeeping made grow.
//!
//! An audit that reads content adds a `disclosed` event to each goal. If that were reason to judge the goal again, every audit
//! would hand all its goals, with their findings, to the next.

use counterfoil_proto::event::event::Kind;
use counterfoil_verify::Export;

use super::plan::Listed;

/// Whether an event of this `kind` is only about the keeping of the goal's records, or states limits that bind only later
/// events. No producer can send these kinds.
fn is_housekeeping(kind: Option<&Kind>) -> bool {
    matches!(
        kind,
        Some(
            Kind::Disclosed(_)
                | Kind::Erased(_)
                | Kind::HoldPlaced(_)
                | Kind::HoldLifted(_)
                | Kind::Incident(_)
                | Kind::Issued(_)
                | Kind::Limits(_)
        )
    )
}

impl Listed {
    /// Whether its verified `export` shows that it began before the period, and gained nothing but housekeeping in it.
    pub fn gained_only_housekeeping(&self, export: &Export) -> bool {
        let gained = export.state.facts().get(self.gained.start as usize..self.gained.end as usize);
        self.began_earlier() && gained.is_some_and(|facts| facts.iter().all(|fact| is_housekeeping(fact.kind.as_ref())))
    }
}
