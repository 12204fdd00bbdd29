//! Sorting events into their branches, and laying the branches out as a flat list.

use std::{collections::HashMap, mem::take};

use counterfoil_proto::ledger::{Branch, Node, node::Kind};

use super::{
    Item, What,
    calls::Calls,
    links::{Holder, places},
    said,
};

/// A branch under construction.
#[derive(Default)]
struct Limb {
    item: Option<usize>,
    branch: Branch,
    /// Each with the item that gives its place in time.
    children: Vec<(usize, Child)>,
}

#[derive(Clone, Copy)]
enum Child {
    Limb(usize),
    Call(usize),
    Other,
}

struct Assembly<'a> {
    items: &'a [Item],
    limbs: Vec<Limb>,
    by_holder: HashMap<Holder<'a>, usize>,
    /// The root, then the limbs that hang from nothing.
    tops: Vec<usize>,
    calls: Calls<'a>,
}

pub(super) fn assemble(items: &[Item], opening: Option<usize>) -> Vec<Node> {
    let (limbs, by_holder) = (Vec::new(), HashMap::new());
    let mut assembly = Assembly { items, limbs, by_holder, tops: Vec::new(), calls: Calls::default() };
    assembly.fill(opening);
    if opening.is_none() {
        assembly.promote_sole_agent();
    }
    assembly.name_tops();
    assembly.flatten()
}

impl<'a> Assembly<'a> {
    fn limb(&mut self, holder: Holder<'a>, opening: Option<usize>) -> usize {
        *self.by_holder.entry(holder).or_insert_with(|| {
            let mut limb = Limb::default();
            match holder {
                Holder::Root => limb.item = opening,
                Holder::Handover(item) => limb.item = Some(item),
                Holder::Missing(id) => limb.branch.missing_parent = Some(id.to_owned()),
                Holder::Cycle(item) => limb.branch.cycle_at = Some(self.items[item].event.id.clone()),
            }
            if let Some(What::Branch(branch)) = limb.item.map(|item| &self.items[item].what) {
                limb.branch = Branch::clone(branch);
            }
            if !matches!(holder, Holder::Handover(_)) {
                self.tops.push(self.limbs.len());
            }
            self.limbs.push(limb);
            self.limbs.len() - 1
        })
    }

    fn fill(&mut self, opening: Option<usize>) {
        let (items, places) = (self.items, places(self.items, opening));
        let mut order: Vec<usize> = (0..items.len()).filter(|at| Some(*at) != opening).collect();
        order.sort_by_key(|at| items[*at].rank());
        let (mut call_of, mut carried) = (vec![0; items.len()], Vec::new());
        self.limb(Holder::Root, opening);
        for at in order {
            let limb = self.limb(places[at].holder, opening);
            match &items[at].what {
                What::Step => self.limbs[limb].branch.steps += 1,
                What::State(state) => self.limbs[limb].branch.state = said(*state).or(self.limbs[limb].branch.state),
                What::Other(_) => self.limbs[limb].children.push((at, Child::Other)),
                What::Call(report) => {
                    let known = self.calls.merged.len();
                    call_of[at] = self.calls.add(limb, &items[at].event, report);
                    self.limbs[limb].children.extend((call_of[at] == known).then_some((at, Child::Call(known))));
                }
                What::Branch(_) => {
                    let child = self.limb(Holder::Handover(at), opening);
                    self.limbs[limb].children.push((at, Child::Limb(child)));
                    carried.extend(places[at].under_call.map(|call| (child, call)));
                }
            }
        }
        for (limb, call) in carried {
            let carrier = &mut self.calls.merged[call_of[call]];
            carrier.carries_handover = true;
            self.limbs[limb].branch.via = Some(carrier.call.clone());
        }
        let merged = &self.calls.merged;
        for limb in &mut self.limbs {
            limb.children.retain(|(_, child)| !matches!(child, Child::Call(call) if merged[*call].carries_handover));
        }
    }

    /// A trace has no opening. If all its work lies under one agent, that agent is the root.
    fn promote_sole_agent(&mut self) {
        let work_under = |tops: &[usize]| -> Vec<(usize, Child)> {
            let children =
                tops.iter().flat_map(|top| self.limbs[*top].children.iter().map(|(_, child)| (*top, *child)));
            children.filter(|(_, child)| !matches!(child, Child::Other)).take(2).collect()
        };
        let work =
            Some(work_under(&self.tops[..1])).filter(|work| !work.is_empty()).unwrap_or_else(|| work_under(&self.tops));
        let [(holder, Child::Limb(agent))] = work[..] else { return };
        for top in [self.tops[0], holder] {
            let Limb { branch, children, .. } = take(&mut self.limbs[top]);
            let root = &mut self.limbs[agent];
            root.branch.steps += branch.steps;
            root.branch.missing_parent = branch.missing_parent.or(root.branch.missing_parent.take());
            root.branch.cycle_at = branch.cycle_at.or(root.branch.cycle_at.take());
            root.children.extend(children.into_iter().filter(|(_, child)| matches!(child, Child::Other)));
        }
        self.limbs[agent].children.sort_by_key(|(at, _)| self.items[*at].rank());
        self.tops[0] = agent;
        self.tops.retain(|top| *top != holder);
    }

    /// A branch that no event started takes its agent's name from its events, if those that name one agree.
    fn name_tops(&mut self) {
        for top in &self.tops {
            let limb = &mut self.limbs[*top];
            let mut names = limb.children.iter().map(|(at, _)| &self.items[*at].agent).filter(|name| !name.is_empty());
            if let (None, Some(first)) = (limb.item, names.next())
                && names.all(|name| name == first)
            {
                limb.branch.agent = first.clone();
            }
        }
    }

    fn flatten(mut self) -> Vec<Node> {
        let mut nodes = Vec::new();
        // Each entry: depth, item, child, and whether the item names another agent than its branch's.
        let mut stack: Vec<_> = self.tops.iter().rev().map(|top| (0, 0, Child::Limb(*top), false)).collect();
        while let Some((depth, at, child, is_foreign)) = stack.pop() {
            let (event, kind) = match child {
                Child::Limb(limb) => {
                    let Limb { item, branch, children } = take(&mut self.limbs[limb]);
                    let entry =
                        |(at, child): (usize, Child)| (depth + 1, at, child, self.items[at].agent != branch.agent);
                    stack.extend(children.into_iter().rev().map(entry));
                    (item.map(|item| self.items[item].event.clone()), Some(Kind::Branch(Box::new(branch))))
                }
                Child::Call(call) => {
                    let merged = &mut self.calls.merged[call];
                    merged.call.agent = said(self.items[at].agent.clone()).filter(|_| is_foreign);
                    (Some(take(&mut merged.event)), Some(Kind::Call(take(&mut merged.call))))
                }
                Child::Other => {
                    let kind =
                        if let What::Other(kind) = &self.items[at].what { kind.as_deref().cloned() } else { None };
                    (Some(self.items[at].event.clone()), kind)
                }
            };
            nodes.push(Node { depth, event, kind });
        }
        nodes
    }
}
