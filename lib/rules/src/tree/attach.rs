//! Putting an event in its place.

use std::{collections::VecDeque, sync::Arc};

use counterfoil_proto::event::{Handover, event::Kind};
use counterfoil_record::{Fact, speaks_for};

use super::{Branch, Item, Lookup, Origin, Place, Seen, Site, Tree, Work, checks::conflicts};
use crate::{
    footprint::{self, Footprint},
    scope::Terms,
    work::{Call, Handed, Moment, Step},
};

impl Tree {
    /// Takes the goal's next event. It has no place until it is [linked](Self::link).
    pub(crate) fn note(&mut self, fact: Arc<Fact>) {
        match &fact.kind {
            Some(Kind::Closed(_)) => {
                self.closes.push(fact.event.index);
                self.branches[0].handed.course.end(Moment::start(&fact));
            }
            Some(Kind::Approval(_) | Kind::Answered(_)) => self.approvals.note(&fact),
            Some(Kind::Limits(_)) => self.note_limits(&fact),
            _ => (),
        }
        if !self.is_placed {
            self.note_unplaced(&fact);
        }
        self.note_actor(&fact);
        self.has_prices |= fact.price.is_some();
        self.bytes += footprint::of_copies(&fact);
        self.facts.push(fact);
        self.seen.push(Seen::default());
    }

    /// Puts the event at `index` under the one at `parent`, or at the top of the goal. If that has no place yet, it waits.
    pub(crate) fn link(&mut self, index: u32, parent: Option<u32>, lookup: Lookup<'_>) {
        if parent.is_some_and(|parent| self.place_of(parent).is_none()) {
            return self.parked.entry(parent.unwrap_or_default()).or_default().push(index);
        }
        let (mut next, mut ready) = (Some((index, parent)), VecDeque::new());
        while let Some((index, parent)) = next {
            let fact = self.facts[index as usize].clone();
            let above = parent.and_then(|parent| self.place_of(parent)).unwrap_or_default();
            let above = self.under_span(&fact.span, above, lookup);
            self.attach(&fact, above, parent);
            if !self.parked.is_empty() {
                ready.extend(self.parked.remove(&index).into_iter().flatten().map(|child| (child, Some(index))));
            }
            next = ready.pop_front();
        }
    }

    /// Attaches `fact`, whose `parent` has the place `above`.
    pub(super) fn attach(&mut self, fact: &Arc<Fact>, above: Place, parent: Option<u32>) {
        let (index, under) = (fact.event.index, parent.and_then(|parent| self.reported_by(parent)));
        let above = self.within(fact, above);
        let (item, place) = match &fact.kind {
            _ if self.branches[0].origin != Origin::Gathered && self.items[0].fact.event.index == index => {
                self.carry(0, above.call);
                (Some(0), Place { is_under_span: above.is_under_span, ..Place::default() })
            }
            _ if self.is_passed_over(fact, above) => (None, above),
            // A signature is no work, and is made in nobody's branch.
            Some(Kind::Signed(_)) => return self.seen[index as usize].place = Some(above),
            Some(Kind::ToolCall(report)) => {
                if fact.traced.is_none() {
                    self.unbook_span_around(report, above);
                }
                let call = self.attach_call(fact, report, above, under);
                (Some(call), Place { call: Some(call as u32), ..above })
            }
            Some(Kind::Step(step)) => {
                let is_under_model = above.is_under_model || step.cost.is_some();
                (self.attach_step(fact, above, under), Place { is_under_model, ..above })
            }
            Some(Kind::Handover(said)) if fact.traced.is_some() && !self.is_placed => {
                self.attach_run(fact, said, above)
            }
            Some(Kind::Handover(said)) => {
                let branch = self.attach_handover(fact, said, above);
                (Some(self.branches[branch].item), Place { branch, call: None, label: None, ..above })
            }
            Some(Kind::HandoverUpdate(update)) => {
                let item = self.branches[above.branch].item;
                let has_other_cost = self.change(item, |tree| tree.branches[above.branch].handed.update(fact, update));
                if has_other_cost {
                    self.find(item, Some(index), conflicts::of_handover(self.name(above.branch)));
                }
                (Some(item), above)
            }
            Some(Kind::Decided(decided)) => {
                if let (Some(item), Some(request)) = (under, parent) {
                    self.approvals.hear_decision(&self.facts[request as usize], decided);
                    self.change(item, |tree| tree.course_mut(item).map(|it| it.decide(Moment::start(fact), decided)));
                }
                (under, above)
            }
            Some(Kind::Settled(settled)) => {
                if let Some(item) = under {
                    self.change(item, |tree| tree.course_mut(item).map(|course| course.settle(index, settled)));
                }
                let item = self.add_item(fact.clone(), above, Work::Other);
                self.settlements.extend(under.map(|work| (item, work)));
                (Some(item), above)
            }
            _ => (Some(self.add_item(fact.clone(), above, Work::Other)), above),
        };
        let place = Place { depth: above.depth + 1, ..place };
        self.deepest = self.deepest.max(place.depth);
        self.seen[index as usize] = Seen { place: Some(place), item: item.map(|item| item as u32) };
        self.check_sender(fact, above.branch);
        if !self.is_placed {
            self.note_attached(fact, item);
        }
    }

    /// Passes over a span that is no work of its own.
    pub(super) fn skip(&mut self, fact: &Fact, above: Place) {
        self.seen[fact.event.index as usize].place = Some(self.within(fact, above));
        self.check_sender(fact, above.branch);
    }

    /// `above`, as it is for what lies in `fact`.
    fn within(&self, fact: &Fact, above: Place) -> Place {
        let Some(traced) = &fact.traced else { return above };
        let label = traced.scope.as_ref().map(|_| fact.event.index).or(above.label);
        Place { label, is_under_span: true, ..above }
    }

    fn attach_step(&mut self, fact: &Arc<Fact>, above: Place, under: Option<usize>) -> Option<usize> {
        let report = fact.step()?;
        self.note_work(above.branch, report.cost.is_some());
        let is_its_start = |item: &usize| match &self.items[*item] {
            // A span inside a client's step is a part of it, and not its end.
            Item { fact: first, .. } if first.traced.is_none() && fact.traced.is_some() => false,
            Item { work: Work::Step(step), fact, .. } => fact.step().is_some_and(|it| step.is_ended_by(it, report)),
            _ => false,
        };
        let Some(item) = under.filter(is_its_start) else {
            self.branches[above.branch].step_count += 1;
            return Some(self.add_item(fact.clone(), above, Work::Step(Box::new(Step::new(fact, report)))));
        };
        self.change(item, |tree| {
            if let Item { work: Work::Step(step), fact: first, .. } = &mut tree.items[item] {
                step.hear(first, fact, report);
            }
        });
        Some(item)
    }

    fn attach_handover(&mut self, fact: &Arc<Fact>, said: &Handover, above: Place) -> usize {
        let declared = said.to.as_ref().and_then(|agent| self.options.declared.get(&agent.name));
        let handed = Handed::new(with_scope(fact, declared));
        let site = Site { branch: above.branch, index: fact.event.index, actor: &fact.agent };
        let (terms, pending) = self.derive(site, handed.said());
        let mut branch = Branch { pending, ..Branch::new(handed, Origin::Handover, terms) };
        branch.is_forged = !speaks_for(&fact.speaks_for, self.branches[above.branch].handed.name());
        self.note_work(above.branch, true);
        let branch = self.add_branch(fact.clone(), above.branch, branch);
        self.carry(branch, above.call);
        self.note_sibling(branch);
        branch
    }

    pub(super) fn carry(&mut self, branch: usize, call: Option<u32>) {
        self.items[self.branches[branch].item].via = call;
        if let Some(call) = call {
            self.items[call as usize].carried = Some(branch as u32);
        }
    }

    pub(super) fn note_work(&mut self, branch: usize, is_work: bool) {
        if is_work && !self.branches[branch].handed.has_work {
            self.change(self.branches[branch].item, |tree| tree.branches[branch].handed.has_work = true);
        }
    }

    pub(super) fn add_branch(&mut self, fact: Arc<Fact>, parent: usize, mut branch: Branch) -> usize {
        let (at, is_top) = (self.branches.len(), self.branches.is_empty() || branch.origin == Origin::Gathered);
        (branch.item, branch.parent, branch.is_traced) = (self.items.len(), parent, fact.traced.is_some());
        branch.depth = if is_top { 0 } else { self.branches[parent].depth + 1 };
        branch.stated = if branch.origin == Origin::Run { self.branches[parent].stated } else { at };
        if let Some(parent) = self.branches.get(parent) {
            branch.handovers = parent.handovers + u32::from(branch.origin == Origin::Handover);
            branch.is_detached = parent.is_detached || is_top;
        }
        self.bytes += self.footprint_of(&branch, &fact);
        self.branches.push(branch);
        let item = self.push_item(fact, Place { branch: parent, ..Place::default() }, Work::Branch(at));
        if !is_top {
            self.adopt(item);
        }
        self.bind(at);
        self.open_budget(at);
        at
    }

    /// What a new `branch` points to, and shares neither with its parent nor with its `fact`.
    fn footprint_of(&self, branch: &Branch, fact: &Fact) -> usize {
        let (said, none) = (branch.handed.said(), Terms::default());
        let is_copy = fact.handover().is_none_or(|stated| !std::ptr::eq(stated, said));
        branch.terms.footprint(self.branches.get(branch.parent).map_or(&none, |parent| &parent.terms))
            + footprint::BREACH * branch.pending.len()
            + if is_copy { size_of::<Fact>() + said.footprint() } else { 0 }
    }

    pub(super) fn add_item(&mut self, fact: Arc<Fact>, above: Place, work: Work) -> usize {
        let item = self.push_item(fact, above, work);
        self.adopt(item);
        item
    }

    fn push_item(&mut self, fact: Arc<Fact>, above: Place, work: Work) -> usize {
        let (at, broken) = (self.items.len(), Default::default());
        let (id, holder, via) = (at as u32, above.branch, above.call);
        self.bytes += match work {
            Work::Call(_) => size_of::<Call>(),
            Work::Step(_) => size_of::<Step>(),
            Work::Branch(_) | Work::Other => 0,
        };
        self.items.push(Item {
            id,
            fact,
            holder,
            work,
            via,
            carried: None,
            is_repeat: false,
            broken,
            checked: 0,
            is_touched: false,
        });
        self.touch(at);
        at
    }

    fn adopt(&mut self, item: usize) {
        let Item { fact, holder, id, .. } = &self.items[item];
        let children = &mut self.branches[*holder].children;
        if children.last().is_some_and(|last| self.items[*last as usize].fact.rank() > fact.rank()) {
            self.unsorted.insert(*holder);
        }
        children.push(*id);
    }
}

/// The handover in `fact`, with `scope` if it states none.
pub(super) fn with_scope(fact: &Arc<Fact>, scope: Option<&counterfoil_proto::event::Scope>) -> Arc<Fact> {
    let mut fact = fact.clone();
    if let Some(scope) = scope.filter(|_| fact.handover().is_some_and(|said| said.scope.is_none()))
        && let Some(Kind::Handover(said)) = &mut Arc::make_mut(&mut fact).kind
    {
        said.scope = Some(scope.clone());
    }
    fact
}
