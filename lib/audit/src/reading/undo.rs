//! What would have to be undone.

use std::{cmp::Reverse, collections::HashMap};

use counterfoil_proto::{
    event::{Effect, Outcome},
    ledger::{Change, Reversal},
};

use super::View;
use crate::tree::Part;

impl View<'_> {
    /// The calls that changed something, or may have: first those that can be reversed, and each sort newest first. A call
    /// that undid another is listed with that one.
    pub fn undo_plan(&self) -> Vec<Change> {
        let tree = self.tree;
        let undoing = |part: &'_ Part| {
            part.call().is_some_and(|call| call.outcome() == Outcome::Ok && !call.said.reverses.is_empty())
        };
        let reversals: HashMap<u32, &Part> = tree
            .parts
            .iter()
            .filter(|part| undoing(part))
            .filter_map(|part| Some((part.call()?.reversed?, part)))
            .collect();
        let change = |(_, part): (usize, &Part)| {
            let call = part.call().filter(|call| call.course.ran() && call.said.effect() != Effect::Reads)?;
            let changes = call.said.effect() == Effect::Changes || !call.said.reversal_tool.is_empty();
            let reversed_by = call.reports.iter().find_map(|report| reversals.get(report));
            let reversal = match reversed_by {
                Some(_) => Reversal::Done,
                None if undoing(part) && call.reversed.is_some() || part.is_carrier && !changes => return None,
                None if !changes || !matches!(call.outcome(), Outcome::Ok | Outcome::Unspecified) => Reversal::Unknown,
                None if call.said.reversal_tool.is_empty() => Reversal::Impossible,
                None => Reversal::Possible,
            };
            let change = Change {
                event: tree.reference(part),
                agent: tree.limbs[part.holder].branch.name().to_owned(),
                tool: call.said.tool.clone(),
                outcome: call.outcome().into(),
                reversal: reversal.into(),
                reversal_tool: call.said.reversal_tool.clone(),
                reversed_by: reversed_by.and_then(|part| tree.reference(part)),
            };
            Some((call.course.ended.unwrap_or(call.course.began()), change))
        };
        let mut changes: Vec<_> = self.parts().filter_map(change).collect();
        changes.sort_by_key(|(moment, change)| (change.reversal, Reverse(*moment)));
        changes.into_iter().map(|(_, change)| change).collect()
    }
}
