//! A tree with all that the rules say of it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use counterfoil_proto::{
    Timestamp,
    ledger::{Finding, Verdict},
};

use crate::{
    Rule,
    findings::{Failure, Findings},
    tree::{
        Item, Origin, Tree,
        checks::{
            Survey,
            stops::{Meeting, Meetings},
        },
    },
    work::Weight,
};

/// What lies in a branch.
#[derive(Clone)]
pub struct Totals {
    /// What it all weighs, without the branch's own price.
    pub below: Weight,
    /// The last time at which any of it, or the branch itself, is known to have run.
    pub last_seen: Timestamp,
}

/// A goal as it stood when it was judged.
///
/// Its items have positions in the order of the tree: each branch is followed by all that lies in it, in order of time. The
/// root is first, and what hangs from nothing comes last and counts as lying in the root.
pub struct Judgement {
    tree: Arc<Tree>,
    /// The item at each position, and the position of each item.
    order: Vec<u32>,
    positions: Vec<u32>,
    /// For each branch, the position after the last one in it.
    ends: Vec<u32>,
    totals: Vec<Totals>,
    meetings: Meetings,
    findings: Findings,
}

impl Tree {
    /// For each branch.
    pub(crate) fn totals(&self) -> Vec<Totals> {
        let own = self.branches.iter().map(|branch| {
            let last_seen = branch.handed.course.ended.map_or(branch.last_seen, |it| it.time.max(branch.last_seen));
            Totals { below: branch.direct.clone(), last_seen }
        });
        let mut totals: Vec<Totals> = own.collect();
        for (at, branch) in self.branches.iter().enumerate().skip(1).rev() {
            let (weight, last_seen) = (branch.weight(&totals[at].below), totals[at].last_seen);
            let parent = &mut totals[branch.parent];
            parent.below.replace(&Weight::default(), &weight);
            parent.last_seen = parent.last_seen.max(last_seen);
        }
        totals
    }
}

impl Judgement {
    pub(crate) fn new(tree: Arc<Tree>, Survey { mut found, meetings }: Survey) -> Self {
        let (mut order, mut positions) = (Vec::with_capacity(tree.items.len()), vec![0; tree.items.len()]);
        let mut ends = vec![0; tree.branches.len()];
        let tops = tree.branches.iter().filter(|branch| branch.item == 0 || branch.origin == Origin::Gathered);
        let tops: Vec<u32> = tops.map(|branch| branch.item as u32).collect();
        let mut open = vec![(0, tops.iter())];
        while let Some((branch, children)) = open.last_mut() {
            let Some(&item) = children.next() else {
                ends[*branch] = order.len() as u32;
                open.pop();
                continue;
            };
            positions[item as usize] = order.len() as u32;
            order.push(item);
            open.extend(
                tree.items[item as usize].branch().map(|branch| (branch, tree.branches[branch].children.iter())),
            );
        }
        found.sort_by_key(|found| (positions[found.item], found.breach.rule));
        let (findings, totals) = (Findings::new(&tree, found), tree.totals());
        Self { tree, order, positions, ends, totals, meetings, findings }
    }

    /// What was judged.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// The item at `position`.
    pub fn at(&self, position: usize) -> &Item {
        &self.tree.items[self.order[position] as usize]
    }

    /// The position of the item with this id.
    pub fn position(&self, item: usize) -> usize {
        self.positions[item] as usize
    }

    /// The positions of `branch` and of all that lies in it.
    pub fn reach(&self, branch: usize) -> Range<usize> {
        self.position(self.tree.branches[branch].item)..self.ends[branch] as usize
    }

    /// What lies in `branch`.
    pub fn totals(&self, branch: usize) -> &Totals {
        &self.totals[branch]
    }

    /// What `item` weighs on its holder, with all that lies in it.
    pub fn weight(&self, item: &Item) -> Weight {
        match item.branch() {
            Some(branch) => self.tree.branches[branch].weight(&self.totals[branch].below),
            None => self.tree.weight_of_work(item),
        }
    }

    /// What became of `item`, if a stop met it.
    pub fn meeting(&self, item: &Item) -> Option<Meeting> {
        self.meetings.get(&(item.id as usize)).copied()
    }

    /// What became of all the work that stops met, in no order.
    pub fn meetings(&self) -> impl Iterator<Item = &Meeting> {
        self.meetings.values()
    }

    /// The rules that `item` breaks.
    pub fn broken_by(&self, item: &Item) -> impl Iterator<Item = Rule> + use<> {
        self.findings.broken_by(item.id as usize).iter()
    }

    /// What is broken in `branch`, in the order of the tree, and then every doubt about the goal.
    pub fn findings(&self, branch: usize) -> Vec<Finding> {
        self.findings.list(&self.tree, |item| self.reach(branch).contains(&self.position(item)))
    }

    /// What is broken in the goal.
    pub fn failures(&self) -> Vec<Failure> {
        self.findings.failures(&self.tree)
    }

    /// Each item that breaks any rule, with how many it breaks, in no order.
    pub fn breakers(&self) -> impl Iterator<Item = (&Item, usize)> {
        self.findings.by_item().map(|(item, rules)| (&self.tree.items[item], rules))
    }

    /// How often each rule is broken.
    pub fn counts(&self) -> BTreeMap<String, u32> {
        self.findings.counts()
    }

    /// Fail if any rule is broken, or else unknown if any cannot be judged.
    pub fn verdict(&self) -> Verdict {
        self.findings.verdict()
    }
}
