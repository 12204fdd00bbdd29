//! The tree of a goal whose events do not all say where they lie: it has spans, or no opening, or parents are missing.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use counterfoil_infer::{Placement, Top, place};
use counterfoil_proto::event::{Agent, Handover, event::Kind};
use counterfoil_record::Fact;

use super::{Branch, Lookup, Options, Origin, Place, Tree};
use crate::{footprint, opening::Opening, scope::Terms, work::Handed};

/// What stands for the handover of a branch that no event started.
fn unreported(holder: Option<&String>) -> Arc<Fact> {
    let to = holder.map(|name| Agent { name: name.clone(), ..Agent::default() });
    Arc::new(Fact { kind: Some(Kind::Handover(Box::new(Handover { to, ..Handover::default() }))), ..Fact::default() })
}

impl Tree {
    /// The tree of `facts` as inference places them. They are attached in order of time and then checked together, so the
    /// result does not depend on the order of their arrival.
    pub(crate) fn placed(
        facts: &[Arc<Fact>],
        opening: &Arc<Opening>,
        options: &Arc<Options>,
        lookup: Lookup<'_>,
    ) -> Self {
        let placement = place(facts, opening.event);
        let stand_in = match placement.sole_agent {
            Some(sole) => placement.facts[sole.handover].clone(),
            None => unreported(placement.holders.get(&Top::Root)),
        };
        let mut tree =
            Self { is_placed: true, checked_before: u32::MAX, ..Self::new(opening, options, facts, stand_in) };
        placement.facts.iter().for_each(|fact| tree.note(fact.clone()));
        let edited = placement.facts.iter().zip(facts).filter(|(placed, given)| !Arc::ptr_eq(placed, given));
        tree.bytes += edited.map(|(fact, _)| footprint::of_fact(fact)).sum::<usize>();

        let mut tops = HashMap::from([(Top::Root, 0)]);
        if let Some(sole) = placement.sole_agent {
            tops.insert(sole.top, 0);
            tree.hang(0, sole.top);
        }
        let mut ready = VecDeque::new();
        for &first in &placement.order {
            match placement.parents[first] {
                Ok(parent) if tree.place_of(parent as u32).is_none() => {
                    tree.parked.entry(parent as u32).or_default().push(first as u32);
                }
                _ => ready.push_back(first),
            }
            while let Some(at) = ready.pop_front() {
                let above = match placement.parents[at] {
                    Ok(parent) => tree.place_of(parent as u32).unwrap_or_default(),
                    Err(top) => {
                        let branch = *tops.entry(top).or_insert_with(|| tree.gather(top, &placement));
                        tree.branches[branch].is_traced |= matches!(top, Top::Missing(_)) && facts[at].traced.is_some();
                        Place { branch, ..Place::default() }
                    }
                };
                tree.attach_placed(at, above, &placement);
                ready.extend(tree.parked.remove(&(at as u32)).into_iter().flatten().map(|child| child as usize));
            }
        }
        tree.check_touched(lookup);
        tree
    }

    fn attach_placed(&mut self, at: usize, above: Place, placement: &Placement) {
        let fact = &placement.facts[at];
        if placement.repeats.contains_key(&at) {
            return self.skip(fact, above);
        }
        self.attach(fact, above, placement.parents[at].ok().map(|parent| parent as u32));
        let Some(item) = self.reported_by(at as u32) else { return };
        self.call_mut(item).into_iter().for_each(|call| call.is_unowned |= placement.unowned.contains(&at));
        for span in placement.spans.get(&at).into_iter().flatten() {
            // A span around two tries of a call is charged to the first.
            let (index, layer) = (span.event.index as usize, placement.repeats[&(span.event.index as usize)]);
            let is_first = *self.seen[index].item.get_or_insert(item as u32) == item as u32;
            self.call_mut(item).into_iter().for_each(|call| call.hear_span(span, layer, is_first));
        }
        if let Some((branch, inferred)) = self.items[item].branch().zip(placement.handovers.get(&at)) {
            let branch = &mut self.branches[branch];
            branch.inferred = inferred.how;
            branch.handed.course.ended.iter_mut().for_each(|ended| ended.time = inferred.until.unwrap_or(ended.time));
            if inferred.is_back {
                branch.origin = Origin::HandBack;
            }
        }
    }

    /// A branch for the events that hang from `top`. It lies somewhere below the root, under scopes that have not arrived.
    fn gather(&mut self, top: Top, placement: &Placement) -> usize {
        let (fact, terms) = (unreported(placement.holders.get(&top)), self.branches[0].terms.clone());
        let branch = Branch::new(Handed::new(fact.clone()), Origin::Gathered, Terms { is_known: false, ..terms });
        let branch = self.add_branch(fact, 0, branch);
        self.hang(branch, top);
        branch
    }

    fn hang(&mut self, branch: usize, top: Top) {
        match top {
            Top::Root => (),
            Top::Missing(at) => self.branches[branch].missing_parent = Some(self.facts[at].parent.clone()),
            Top::Cycle(at) => self.branches[branch].cycle_at = Some(self.facts[at].event.id.clone()),
        }
    }
}
