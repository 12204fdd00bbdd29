//! Finding the call that a report belongs to.

use std::{collections::HashMap, sync::Arc};

use counterfoil_proto::event::ToolCall;
use counterfoil_record::Fact;

use super::{Place, Tree, Work, checks::conflicts};
use crate::{Rule, work::Call};

/// The item of the latest call for each branch, tool and call id.
#[derive(Clone, Default)]
pub(super) struct Calls(pub HashMap<(usize, String, String), usize>);

impl Tree {
    /// Takes a report whose parent event reports the item `under`, and returns the item of its call.
    pub(super) fn attach_call(
        &mut self,
        fact: &Arc<Fact>,
        report: &ToolCall,
        above: Place,
        under: Option<usize>,
    ) -> usize {
        let key = (!report.call_id.is_empty()).then(|| (above.branch, report.tool.clone(), report.call_id.clone()));
        let call_at = |item: &usize| self.items[*item].call();
        let continued = under.filter(|item| call_at(item).is_some_and(|call| call.is_continued_by(report)));
        let candidate = continued.or_else(|| self.calls.0.get(key.as_ref()?).copied());
        let known = candidate.filter(|item| call_at(item).is_some_and(|call| call.is_open_to(fact, report)));

        let last = candidate.as_ref().and_then(call_at).and_then(|call| call.reports.last());
        let is_early = last.is_some_and(|last| last.event.id != fact.parent && last.rank() > fact.rank());
        let renamed = under.filter(|item| call_at(item).is_some_and(|call| conflicts::is_renamed(call, fact, report)));
        self.is_out_of_order |= is_early && !fact.is_asked;
        if let Some(item) = renamed {
            self.find(item, Some(fact.event.index), conflicts::of_call(&report.tool, "tool"));
        }

        self.note_work(above.branch, true);
        let item = known.unwrap_or_else(|| self.add_item(fact.clone(), above, Work::Call(Box::new(Call::new(fact)))));
        self.calls.0.extend(key.filter(|_| known.is_none()).map(|key| (key, item)));
        // A capability that comes once the call is found to be outside its scope is an excuse.
        let is_excuse = self.items[item].broken.has(Rule::OutsideScope)
            && !report.capability.is_empty()
            && self.items[item].call().is_some_and(|call| call.capabilities().is_empty());
        let contradicted = self.change(item, |tree| tree.call_mut(item)?.hear(fact, report));
        if let Some(field) = contradicted.or(is_excuse.then_some("capability")) {
            self.find(item, Some(fact.event.index), conflicts::of_call(&report.tool, field));
        }
        item
    }

    pub(super) fn call_mut(&mut self, item: usize) -> Option<&mut Call> {
        if let Work::Call(call) = &mut self.items[item].work { Some(call) } else { None }
    }
}
