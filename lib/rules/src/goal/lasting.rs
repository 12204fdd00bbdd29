//! Breaches that outlast the tree in which they were found.

use std::collections::HashSet;

use counterfoil_proto::{Timestamp, event::StatedFinding, ledger::Basis};

use crate::{
    rule::{Breach, Standing},
    tree::{Found, Tree},
};

/// A breach that is known by its event, and so can be shown in any tree of the goal.
#[derive(Clone)]
pub(crate) struct Lasting {
    /// The index of the event. `None` for the goal as a whole.
    pub event: Option<u32>,
    pub also: Option<u32>,
    pub breach: Breach,
}

impl Tree {
    /// The breaches in it that no later event can answer.
    pub(super) fn lasting(&self) -> Vec<Lasting> {
        // Whether a grace period is over decides only what can be answered.
        let broken = self.survey_breaches(Timestamp::default()).found.into_iter();
        let lasting = |Found { item, also, breach }| {
            let event = &self.items[item].fact.event;
            Lasting { event: (item > 0 && !event.id.is_empty()).then_some(event.index), also, breach }
        };
        broken.filter(|found| found.breach.standing == Standing::Broken).map(lasting).collect()
    }
}

impl Lasting {
    /// What the ledger stated when it erased content in the event at `index`. `None` for a rule that this version does not
    /// know, or an event that is not there.
    pub fn stated(finding: &StatedFinding, index: u32) -> Option<Self> {
        let breach = Breach::broken(finding.rule.parse().ok()?, finding.message.clone());
        let event = Some(finding.event).filter(|event| *event < index)?;
        Some(Self { event: Some(event), also: None, breach: Breach { basis: Some(Basis::Stated), ..breach } })
    }

    /// What the ledger must state before it erases content, if this rests on any.
    pub fn statement(&self) -> Option<StatedFinding> {
        let Breach { rule, basis: Some(Basis::Content), message, .. } = &self.breach else { return None };
        Some(StatedFinding {
            event: self.event.unwrap_or_default(),
            rule: rule.to_string(),
            message: message.to_string(),
        })
    }

    pub fn is_stated(&self) -> bool {
        self.breach.basis == Some(Basis::Stated)
    }

    fn item(&self, tree: &Tree) -> usize {
        self.event.map_or(0, |event| tree.item_of(event))
    }
}

/// Adds to what was `found` in `tree` each of the `lasting` breaches that it does not show by itself.
///
/// Unless the tree `is_final`, a breach that only it shows could be undone by the next span, so it is put down as unknown.
pub(crate) fn merge<'a>(
    found: &mut Vec<Found>,
    lasting: impl Iterator<Item = &'a Lasting> + Clone,
    tree: &Tree,
    is_final: bool,
) {
    if !is_final {
        let confirmed: HashSet<_> = lasting.clone().map(|it| (it.item(tree), it.breach.rule)).collect();
        for Found { item, breach, .. } in found.iter_mut().filter(|found| found.breach.standing == Standing::Broken) {
            if !confirmed.contains(&(*item, breach.rule)) {
                let message =
                    "The rule is broken as the events are placed so far, and more spans may place them otherwise.";
                *breach = Breach { basis: breach.basis, ..Breach::unknown(breach.rule, message) };
            }
        }
    }
    if lasting.clone().next().is_none() {
        return;
    }
    let broken = found.iter().filter(|found| found.breach.standing == Standing::Broken);
    let mut shown: HashSet<_> = broken.map(|found| (found.item, found.breach.rule)).collect();
    for lasting in lasting.filter(|it| shown.insert((it.item(tree), it.breach.rule))) {
        found.push(Found { item: lasting.item(tree), also: lasting.also, breach: lasting.breach.clone() });
    }
}
