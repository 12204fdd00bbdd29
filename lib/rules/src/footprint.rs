//! How much memory a goal's parts take, so that a cache of goals can be bounded in bytes.
//!
//! A message's text is taken to be as long as its encoding. Its lists come on top, since an entry of a few bytes takes many
//! times that in memory.

use std::collections::HashMap;

use counterfoil_proto::event::{
    ApprovalRules, Bound, Decided, Grants, Handover, Limits, Names, Opened, Plan, Scope, ToolCall, Traced,
    bound::Limit, event::Kind,
};
use counterfoil_record::Fact;
use prost::Message;

/// What the allocator adds to a small block, in rounding it up.
const BLOCK: usize = 16;
/// What a breach takes with its sentence, in which names are cut short.
pub(crate) const BREACH: usize = 256;

/// The memory of `items` themselves, without what they point to.
pub(crate) fn of_vec<T>(items: &Vec<T>) -> usize {
    items.capacity() * size_of::<T>()
}

/// The same for a hash table, which has a control byte for each place and keeps an eighth of them free.
pub(crate) fn of_map<K, V>(map: &HashMap<K, V>) -> usize {
    map.capacity() * (size_of::<(K, V)>() + 1) * 8 / 7
}

/// A list whose entries each have a text of their own, without the text.
fn entries<T>(items: &Vec<T>) -> usize {
    of_vec(items) + items.len() * BLOCK
}

/// A message that can have long lists.
pub(crate) trait Footprint: Message + Sized {
    /// What its lists take beyond their text.
    fn lists(&self) -> usize;

    /// All that it takes in a block of its own.
    fn footprint(&self) -> usize {
        size_of::<Self>() + self.encoded_len() + self.lists()
    }
}

fn lists<T: Footprint>(message: &Option<T>) -> usize {
    message.as_ref().map_or(0, T::lists)
}

impl Footprint for Names {
    fn lists(&self) -> usize {
        entries(&self.items)
    }
}

impl Footprint for Grants {
    fn lists(&self) -> usize {
        entries(&self.items)
    }
}

fn of_bounds(bounds: &Vec<Bound>) -> usize {
    let limits = bounds.iter().map(|bound| match &bound.limit {
        Some(Limit::OneOf(values)) => values.lists(),
        _ => 2 * BLOCK,
    });
    entries(bounds) + limits.sum::<usize>()
}

impl Footprint for Plan {
    fn lists(&self) -> usize {
        entries(&self.items) + self.items.iter().map(|planned| of_bounds(&planned.bounds)).sum::<usize>()
    }
}

impl Footprint for ApprovalRules {
    fn lists(&self) -> usize {
        entries(&self.items) + self.items.iter().map(|rule| of_bounds(&rule.unless)).sum::<usize>()
    }
}

impl Footprint for Limits {
    fn lists(&self) -> usize {
        let ceilings = self.ceilings.iter().flat_map(|set| &set.items).map(|ceiling| {
            let tools = ceiling.capabilities.iter().map(|capability| entries(&capability.tools));
            size_of_val(ceiling) + lists(&ceiling.scope) + entries(&ceiling.capabilities) + tools.sum::<usize>()
        });
        ceilings.sum::<usize>() + entries(&self.bans)
    }
}

impl Footprint for Scope {
    fn lists(&self) -> usize {
        let purposes = self.data_policy.as_ref().map_or(0, |policy| lists(&policy.purposes));
        let names = lists(&self.deny) + lists(&self.approvers) + lists(&self.contacts) + purposes;
        lists(&self.allow) + lists(&self.intent) + lists(&self.approvals) + names
    }
}

impl Footprint for Opened {
    fn lists(&self) -> usize {
        lists(&self.scope) + entries(&self.stoppers)
    }
}

impl Footprint for Handover {
    fn lists(&self) -> usize {
        let contract = self.contract.as_ref().map_or(0, |contract| entries(&contract.fields));
        lists(&self.scope) + lists(&self.accepts) + lists(&self.read_only_for) + contract
    }
}

impl Footprint for Decided {
    fn lists(&self) -> usize {
        lists(&self.scope) + entries(&self.approvers)
    }
}

impl Footprint for Traced {
    fn lists(&self) -> usize {
        lists(&self.opening) + lists(&self.scope) + self.handoff.as_ref().map_or(0, |handoff| entries(&handoff.to))
    }
}

fn of_kind(kind: &Kind) -> usize {
    let beyond_text = match kind {
        Kind::Opened(opened) => return opened.footprint(),
        Kind::Handover(handover) => return handover.footprint(),
        Kind::Decided(decided) => return decided.footprint(),
        Kind::Limits(limits) => return limits.footprint(),
        Kind::Approval(approval) | Kind::Answered(approval) => size_of_val(&**approval) + lists(&approval.scope),
        Kind::ToolCall(ToolCall { tool, call_id, reversal_tool, reverses, approval, capability, alias, .. }) => {
            return 2 * BLOCK + of_texts([tool, call_id, reversal_tool, reverses, approval, capability, alias]);
        }
        Kind::Message(message) => size_of_val(&**message),
        Kind::HandoverUpdate(update) => entries(&update.fields),
        Kind::Erased(erased) => {
            size_of_val(&**erased) + of_vec(&erased.events) + entries(&erased.findings) + entries(&erased.quoting)
        }
        Kind::Disclosed(disclosed) => of_vec(&disclosed.events),
        Kind::Signed(signed) => size_of_val(&**signed) + of_vec(&signed.events),
        _ => 2 * BLOCK,
    };
    kind.encoded_len() + beyond_text
}

fn of_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| text.len().next_multiple_of(BLOCK)).sum()
}

/// All that `fact` takes.
pub(crate) fn of_fact(fact: &Fact) -> usize {
    let Fact { event, parent, agent, source, submitter, speaks_for, subjects, span, traced, kind, .. } = fact;
    size_of::<Fact>()
        + of_texts([&event.id, parent, agent, source, submitter, span].into_iter().chain(speaks_for).chain(subjects))
        + of_vec(speaks_for)
        + of_vec(subjects)
        + traced.as_ref().map_or(0, |traced| traced.footprint())
        + fact.price.as_ref().map_or(0, |price| size_of_val(&**price) + 4 * BLOCK)
        + kind.as_ref().map_or(0, of_kind)
}

/// What a tree and its indexes copy from `fact`, at most.
pub(crate) fn of_copies(fact: &Fact) -> usize {
    let of_kind = match &fact.kind {
        // A later report that says more makes its call copy the first.
        Some(Kind::ToolCall(call)) => size_of::<Fact>() / 2 + of_texts([&call.tool, &call.call_id]),
        Some(Kind::Handover(handover)) => 2 * (handover.to.as_ref().map_or(0, Message::encoded_len) + 8 * BLOCK),
        Some(Kind::Decided(decided)) => decided.footprint() + of_vec(&decided.approvers) + of_texts(&decided.approvers),
        _ => 0,
    };
    4 * BLOCK + of_texts([&fact.event.id, &fact.parent, &fact.span, &fact.agent]) + of_kind
}
