//! As much of a tree as one page can show. Branches fold, and a long one is shown in part, so the size of an outline does not
//! follow that of its goal.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use counterfoil_proto::{
    Timestamp,
    event::{Decision, Outcome, event::Kind},
    ledger::Node,
};

use super::{View, agent_name};
use crate::{
    Judged,
    tree::{Part, Work},
};

/// Branches unfold by themselves while there are no more rows than this.
const ROWS: usize = 200;
/// Nor does a reader unfold more than this.
const MOST_ROWS: usize = 1500;
const DEPTH: usize = 10;
/// Of a long branch: the first rows, the last, and those between that call for attention.
const FIRST: usize = 40;
const LAST: usize = 10;
const NOTABLE: usize = 25;
/// The rows of the top branch, once the reader pages through it.
const PAGE: usize = 100;
const STEPS: usize = 100;
/// A time this far from most others is left out of the extent.
const WRONG_CLOCK_SECONDS: u64 = 365 * 86_400;

/// What a reader has done to an outline. A node is named by its key, which stays the same as the goal grows: the position of its
/// event, or for a branch that no event started, `g` and that of its first.
#[derive(Clone, Default)]
pub struct Folds {
    /// The branch at the top. Empty for the root.
    pub top: String,
    /// The first of its children to show.
    pub from: Option<usize>,
    /// Branches that were unfolded.
    pub open: BTreeSet<String>,
    /// Branches that were folded.
    pub shut: BTreeSet<String>,
    /// A node that must be among the rows.
    pub chosen: String,
}

/// When work began, and when it ended.
pub type Span = (Timestamp, Option<Timestamp>);

/// A branch on the way to a node.
#[derive(Clone)]
pub struct Crumb {
    /// Its key.
    pub key: String,
    /// Its agent.
    pub name: String,
}

/// What lies in a branch, or in a gap.
#[derive(Clone, Copy, Default)]
pub struct Inside {
    /// Branches.
    pub handovers: u32,
    /// Tool calls.
    pub calls: u32,
    /// Those of both that have not ended.
    pub running: u32,
    /// Those that wait for a person.
    pub held: u32,
    /// Whatever broke a rule, or failed.
    pub wrong: u32,
}

/// Whether a row's children follow it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    /// It has none.
    Leaf,
    /// They do.
    Open,
    /// They can.
    Shut,
    /// They can only with this row at the top.
    Deep,
}

/// One node.
pub struct Row {
    /// Its key.
    pub key: String,
    /// Its depth counts from the outline's top.
    pub node: Node,
    /// Whether it is a branch that hangs from nothing.
    pub is_detached: bool,
    /// `None` if it is no work, or did not run.
    pub span: Option<Span>,
    /// The first of its agent's model calls.
    pub steps: Vec<Span>,
    /// For a branch, when a stop was given for it at the ledger.
    pub stopped: Option<Timestamp>,
    /// What lies below it.
    pub inside: Inside,
    /// Whether that is shown.
    pub fold: Fold,
}

/// One line of an outline.
pub enum Line {
    /// A node.
    Row(Box<Row>),
    /// Children of a branch that are left out.
    Gap {
        /// Their depth.
        depth: usize,
        /// The branch's key.
        branch: String,
        /// The value of [`Folds::from`] that shows the nearest.
        from: usize,
        /// How many they are.
        rows: usize,
        /// They, and all below them.
        inside: Inside,
    },
}

/// A branch, as far as it is unfolded.
pub struct Outline {
    /// The branches from the root down to its top.
    pub path: Vec<Crumb>,
    /// In the order of the tree.
    pub lines: Vec<Line>,
    /// The key of the row that stands for the chosen node.
    pub chosen: Option<String>,
    /// From the first start to the last sign of life of all its work.
    pub extent: Range<Timestamp>,
    /// Whether any of that has not ended.
    pub is_running: bool,
}

pub(super) fn is_custody(part: &Part) -> bool {
    use Kind::{Disclosed, Erased, HoldLifted, HoldPlaced, Incident, Issued};
    matches!(part.other(), Some(Erased(_) | HoldPlaced(_) | HoldLifted(_) | Incident(_) | Issued(_) | Disclosed(_)))
}

impl Judged {
    /// The branch that the node with this key is, or lies in.
    pub fn around(&self, key: &str) -> Option<View<'_>> {
        let part = &self.tree.parts[self.find(key)?];
        Some(self.view_of(part.limb().unwrap_or(part.holder)))
    }

    /// The branches from the root down to that one.
    pub fn path_to(&self, key: &str) -> Option<Vec<Crumb>> {
        let part = &self.tree.parts[self.find(key)?];
        Some(self.path(part.limb().unwrap_or(part.holder)))
    }

    /// `None` if the top is not in the goal.
    pub fn outline(&self, folds: &Folds) -> Option<Outline> {
        let tree = &self.tree;
        let limb_of = |at: usize| tree.parts[at].limb().unwrap_or(tree.parts[at].holder);
        let chosen = Some(&folds.chosen).filter(|key| !key.is_empty()).and_then(|key| self.find(key));
        let chosen = chosen.map(|at| if self.is_row(at) { at } else { tree.limbs[limb_of(at)].parts.start });
        let mut top = limb_of(self.find(&folds.top)?);
        if let Some(chosen) = chosen.filter(|_| folds.top.is_empty()) {
            let mut above = tree.upward(tree.parts[chosen].holder);
            top = above.nth(DEPTH / 2).filter(|_| above.nth(DEPTH / 2 - 1).is_some()).unwrap_or(top);
        }
        let within = tree.limbs[top].parts.clone();
        let layout = Layout { judged: self, folds, chosen, top, sums: self.sums(within.clone()) };
        let spans = || within.clone().filter_map(|at| self.span(at));
        let mut moments: Vec<Timestamp> = spans().flat_map(|(began, ended)| [began, ended.unwrap_or(began)]).collect();
        if let middle @ 1.. = moments.len() / 2 {
            let median = moments.select_nth_unstable(middle).1.seconds;
            moments.retain(|time| time.seconds.abs_diff(median) <= WRONG_CLOCK_SECONDS);
        }
        let own = tree.parts[within.start].moment().time;
        Some(Outline {
            path: self.path(top),
            lines: layout.lines(),
            chosen: chosen.map(|at| self.key(at)),
            extent: *moments.iter().min().unwrap_or(&own)..*moments.iter().max().unwrap_or(&own),
            is_running: spans().any(|(_, ended)| ended.is_none()),
        })
    }

    pub(super) fn key(&self, at: usize) -> String {
        match &self.tree.parts[at..] {
            [part, ..] if !part.event.id.is_empty() => part.event.index.to_string(),
            [_, first, ..] if at > 0 => format!("g{}", first.event.index),
            _ => "top".into(),
        }
    }

    /// The part with this key. Any event's position leads to the part that it is shown with.
    pub(super) fn find(&self, key: &str) -> Option<usize> {
        let tree = &self.tree;
        if matches!(key, "" | "top") {
            return Some(0);
        }
        let index =
            key.trim_start_matches('g').parse::<u32>().ok().filter(|index| (*index as usize) < tree.homes.len())?;
        let home = tree.limbs[self.branch_of(index)].parts.start;
        if key.starts_with('g') {
            // Once the missing parent has arrived, it is the branch in which that event now lies.
            return tree.limbs.iter().map(|limb| limb.parts.start).find(|at| self.key(*at) == key).or(Some(home));
        }
        let is_it = |part: &Part| match part.call() {
            Some(call) => !part.is_carrier && call.reports.contains(&index),
            None => part.event.index == index && !part.event.id.is_empty(),
        };
        Some(tree.parts.iter().position(is_it).unwrap_or(home))
    }

    pub(super) fn path(&self, limb: usize) -> Vec<Crumb> {
        let crumb = |limb: usize| {
            let limb = &self.tree.limbs[limb];
            Crumb { key: self.key(limb.parts.start), name: agent_name(limb.branch.name()).to_owned() }
        };
        let mut path: Vec<Crumb> = self.tree.upward(limb).map(crumb).collect();
        path.reverse();
        path
    }

    pub(super) fn span(&self, at: usize) -> Option<Span> {
        let (began, ended) = self.tree.span(&self.tree.parts[at])?;
        Some((began.time, ended.map(|ended| ended.time)))
    }

    pub(super) fn row(&self, at: usize, depth: usize, inside: Inside, fold: Fold) -> Row {
        let (tree, part) = (&self.tree, &self.tree.parts[at]);
        let children = || part.limb().into_iter().flat_map(|limb| tree.children(limb));
        let stop = children().map(|at| &tree.parts[at]).find(|part| matches!(part.other(), Some(Kind::Stopped(_))));
        let steps = children().filter(|at| tree.parts[*at].step().is_some_and(|step| !step.model.is_empty()));
        Row {
            key: self.key(at),
            node: Node { depth: depth as u32, ..self.whole().node(at) },
            is_detached: part.limb().is_some_and(|limb| limb > 0 && tree.limbs[limb].depth == 0),
            span: self.span(at),
            steps: steps.filter_map(|at| self.span(at)).take(STEPS).collect(),
            stopped: stop.map(|stop| stop.moment().time),
            inside,
            fold,
        }
    }

    fn is_row(&self, at: usize) -> bool {
        let part = &self.tree.parts[at];
        !part.is_carrier && part.step().is_none() && !is_custody(part)
    }

    /// What lies before each of `parts`, and last what lies in them all.
    fn sums(&self, parts: Range<usize>) -> Vec<Inside> {
        let (mut sum, mut sums) = (Inside::default(), vec![Inside::default()]);
        for (at, part) in parts.clone().zip(&self.tree.parts[parts]) {
            let course = match &part.work {
                Work::Branch(limb) => Some((&mut sum.handovers, &self.tree.limbs[*limb].branch.course)),
                Work::Call(call) if !part.is_carrier => Some((&mut sum.calls, &call.course)),
                _ => None,
            };
            if let Some((count, course)) = course {
                *count += 1;
                sum.running += u32::from(self.span(at).is_some_and(|(_, ended)| ended.is_none()));
                sum.held += u32::from(course.decision() == Decision::Held && !course.ran());
            }
            let has_failed = part.call().is_some_and(|call| call.outcome() == Outcome::Failed && !part.is_carrier);
            sum.wrong += u32::from(has_failed || self.findings.broken_by(at).next().is_some());
            sums.push(sum);
        }
        sums
    }
}

struct Layout<'a> {
    judged: &'a Judged,
    folds: &'a Folds,
    chosen: Option<usize>,
    top: usize,
    sums: Vec<Inside>,
}

/// A branch's children that can be rows, each with whether it is shown.
type Children = Vec<(usize, bool)>;

impl Layout<'_> {
    /// The part `at` and all below it.
    fn reach(&self, at: usize) -> Range<usize> {
        let tree = &self.judged.tree;
        tree.parts[at].limb().map_or(at..at + 1, |limb| tree.limbs[limb].parts.clone())
    }

    fn inside(&self, parts: Range<usize>) -> Inside {
        let start = self.judged.tree.limbs[self.top].parts.start;
        let (before, after) = (self.sums[parts.start - start], self.sums[parts.end - start]);
        Inside {
            handovers: after.handovers - before.handovers,
            calls: after.calls - before.calls,
            running: after.running - before.running,
            held: after.held - before.held,
            wrong: after.wrong - before.wrong,
        }
    }

    fn children(&self, limb: usize) -> Children {
        let all: Vec<usize> = self.judged.tree.children(limb).filter(|at| self.judged.is_row(*at)).collect();
        let (page, mut room) = (self.folds.from.filter(|_| limb == self.top), [NOTABLE; 2]);
        let is_shown = |(turn, at): (usize, &usize)| {
            let (reach, Inside { running, held, wrong, .. }) = (self.reach(*at), self.inside(self.reach(*at)));
            let mut take = |sort: usize| room[sort].checked_sub(1).map(|left| room[sort] = left).is_some();
            let is_shown = match page {
                _ if self.chosen.is_some_and(|chosen| reach.contains(&chosen)) => true,
                Some(from) => turn >= from && turn - from < PAGE,
                None if all.len() <= PAGE || turn < FIRST || turn + LAST >= all.len() => true,
                None => running + held > 0 && take(0) || wrong > 0 && take(1),
            };
            (*at, is_shown)
        };
        all.iter().enumerate().map(is_shown).collect()
    }

    /// The children of each branch that is unfolded. A level unfolds by itself if all of it fits, and else only where something
    /// calls for attention.
    fn unfold(&self) -> HashMap<usize, Children> {
        let tree = &self.judged.tree;
        let (mut unfolded, mut level, mut rows) = (HashMap::new(), vec![self.top], [0; 2]);
        let shown = |children: &Children| children.iter().filter(|(_, is_shown)| *is_shown).count();
        for depth in 0..DEPTH {
            let branches: Vec<_> = level.drain(..).map(|limb| (limb, self.children(limb))).collect();
            let all_fit = rows[0] + branches.iter().map(|(_, children)| shown(children)).sum::<usize>() <= ROWS;
            for (limb, children) in branches {
                let parts = &tree.limbs[limb].parts;
                let (key, Inside { running, held, wrong, .. }) =
                    (self.judged.key(parts.start), self.inside(parts.clone()));
                // What the reader unfolds is counted apart, so that the rest stays as it was.
                let is_asked = usize::from(self.folds.open.contains(&key));
                let more = rows[is_asked] + shown(&children);
                let is_open = match () {
                    () if self.folds.shut.contains(&key) => false,
                    () if depth == 0 || self.chosen.is_some_and(|it| it > parts.start && it < parts.end) => true,
                    () if is_asked == 1 => more <= MOST_ROWS,
                    () => more <= ROWS && (all_fit || running + held + wrong > 0),
                };
                if is_open {
                    rows[is_asked] = more;
                    level.extend(
                        children.iter().filter_map(|(at, is_shown)| tree.parts[*at].limb().filter(|_| *is_shown)),
                    );
                    unfolded.insert(limb, children);
                }
            }
        }
        unfolded
    }

    fn lines(&self) -> Vec<Line> {
        let (mut lines, start) = (Vec::new(), self.judged.tree.limbs[self.top].parts.start);
        self.write(start, 0, &self.unfold(), &mut lines);
        lines
    }

    /// It recurses at most [`DEPTH`] deep.
    fn write(&self, at: usize, depth: usize, unfolded: &HashMap<usize, Children>, lines: &mut Vec<Line>) {
        let (judged, limb) = (self.judged, self.judged.tree.parts[at].limb());
        let children = limb.and_then(|limb| unfolded.get(&limb));
        let fold = match limb {
            Some(limb) if !judged.tree.children(limb).any(|at| judged.is_row(at)) => Fold::Leaf,
            None => Fold::Leaf,
            Some(_) if children.is_some() => Fold::Open,
            Some(_) if depth >= DEPTH || self.folds.open.contains(&judged.key(at)) => Fold::Deep,
            Some(_) => Fold::Shut,
        };
        lines.push(Line::Row(Box::new(judged.row(at, depth, self.inside(at + 1..self.reach(at).end), fold))));
        let mut turn = 0;
        for run in children.into_iter().flat_map(|children| children.chunk_by(|a, b| a.1 == b.1)) {
            let ((first, is_shown), (last, _), rows) = (run[0], run[run.len() - 1], run.len());
            if is_shown {
                run.iter().for_each(|(at, _)| self.write(*at, depth + 1, unfolded, lines));
            } else {
                let from = if turn == 0 { rows.saturating_sub(PAGE) } else { turn };
                let inside = self.inside(first..self.reach(last).end);
                lines.push(Line::Gap { depth: depth + 1, branch: judged.key(at), from, rows, inside });
            }
            turn += rows;
        }
    }
}
