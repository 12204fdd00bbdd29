//! As much of a tree as one page can show. Branches fold, and a long one is shown in part, so the size of an outline does not
//! follow that of its goal.

mod layout;

use std::{collections::BTreeSet, ops::Range};

use counterfoil_proto::{
    Timestamp,
    event::{Decision, Outcome, event::Kind},
    ledger::Node,
};
use counterfoil_rules::tree::{Item, Work};

use self::layout::{DEPTH, Layout};
use super::{Crumb, Judged, nodes::is_node};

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
    /// The time before that for which it was held for a person, if it was then allowed or is held still.
    pub wait: Option<Span>,
    /// Whether a person has settled it, and it has not reported its end. Its span then ends at its last sign of life.
    pub is_settled: bool,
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

pub(super) fn is_custody(item: &Item) -> bool {
    use Kind::{Disclosed, Erased, HoldLifted, HoldPlaced, Incident, Issued};
    matches!(item.other(), Some(Erased(_) | HoldPlaced(_) | HoldLifted(_) | Incident(_) | Issued(_) | Disclosed(_)))
}

fn is_row(item: &Item) -> bool {
    is_node(item) && !is_custody(item)
}

/// What one walk over a branch finds.
struct Walk {
    /// What lies before each of its positions, and last what lies in them all.
    sums: Vec<Inside>,
    /// Each start and each end.
    moments: Vec<Timestamp>,
    is_running: bool,
}

impl Judged {
    /// `None` if the top is not in the goal.
    pub fn outline(&self, folds: &Folds) -> Option<Outline> {
        let chosen = Some(&folds.chosen).filter(|key| !key.is_empty()).and_then(|key| self.find(key));
        let chosen = chosen.map(|item| if is_row(item) { item } else { self.head(item.nearest_branch()) });
        let mut top = self.find(&folds.top)?.nearest_branch();
        if let Some(chosen) = chosen.filter(|_| folds.top.is_empty()) {
            let mut above = self.tree().upward(chosen.holder);
            top = above.nth(DEPTH / 2).filter(|_| above.nth(DEPTH / 2 - 1).is_some()).unwrap_or(top);
        }
        let Walk { sums, mut moments, is_running } = self.walk(top);
        if let middle @ 1.. = moments.len() / 2 {
            let median = moments.select_nth_unstable(middle).1.seconds;
            moments.retain(|time| time.seconds.abs_diff(median) <= WRONG_CLOCK_SECONDS);
        }
        let layout = Layout { judged: self, folds, chosen: chosen.map(|it| self.position(it.id as usize)), top, sums };
        let own = self.head(top).fact.event.time.unwrap_or_default();
        Some(Outline {
            path: self.path(top),
            lines: layout.lines(),
            chosen: chosen.map(|item| self.key(item)),
            extent: *moments.iter().min().unwrap_or(&own)..*moments.iter().max().unwrap_or(&own),
            is_running,
        })
    }

    pub(super) fn span(&self, item: &Item) -> Option<Span> {
        let (asked, ended) = self.tree().span(item)?;
        let began = self.wait(item).and_then(|(_, allowed)| allowed).unwrap_or(asked.time);
        let settled = || self.is_settled(item).then(|| self.last_sign(item, began));
        Some((began, ended.map(|ended| ended.time).or_else(settled)))
    }

    fn wait(&self, item: &Item) -> Option<Span> {
        let course = self.tree().course(item).filter(|course| !course.approvers.is_empty())?;
        match (course.decision(), course.span()) {
            (Decision::Held, None) => Some((course.dated(), None)),
            // The decision is dated by the ledger's clock, and the request and its end by the producer's.
            (Decision::Allowed, Some((asked, ended))) => {
                let allowed = ended.map_or(course.dated(), |ended| ended.time.min(course.dated()));
                Some((asked.time, Some(allowed.max(asked.time))))
            }
            _ => None,
        }
    }

    pub(super) fn is_settled(&self, item: &Item) -> bool {
        self.tree().course(item).is_some_and(|course| course.settled.is_some() && course.ended.is_none())
    }

    /// When work that `began` then, or anything in it, was last seen.
    pub(super) fn last_sign(&self, item: &Item, began: Timestamp) -> Timestamp {
        item.branch().map_or(began, |branch| self.totals(branch).last_seen.max(began))
    }

    pub(super) fn row(&self, item: &Item, depth: usize, inside: Inside, fold: Fold) -> Row {
        let is_its_stop =
            |stop: &&Item| Some(stop.holder) == item.branch() && matches!(stop.other(), Some(Kind::Stopped(_)));
        let steps = self.children(item).filter(|child| child.step().is_some_and(|step| !step.model.is_empty()));
        Row {
            key: self.key(item),
            node: Node { depth: depth as u32, ..self.whole().node(item) },
            is_detached: item.branch().is_some_and(|branch| branch > 0 && self.tree().branches()[branch].depth == 0),
            span: self.span(item),
            wait: self.wait(item),
            is_settled: self.is_settled(item),
            steps: steps.filter_map(|step| self.span(step)).take(STEPS).collect(),
            stopped: self.tree().stops().find(is_its_stop).and_then(|stop| stop.fact.event.time),
            inside,
            fold,
        }
    }

    fn walk(&self, top: usize) -> Walk {
        let (mut sum, reach) = (Inside::default(), self.reach(top));
        let mut walk = Walk { sums: Vec::with_capacity(reach.len() + 1), moments: Vec::new(), is_running: false };
        walk.sums.push(sum);
        for item in reach.map(|position| self.at(position)) {
            let (span, call) = (self.span(item), item.call().filter(|_| item.carried.is_none()));
            let (is_running, wait) = (span.is_some_and(|(_, ended)| ended.is_none()), self.wait(item));
            if let Some(course) = self.tree().course(item).filter(|_| is_node(item)) {
                *if matches!(item.work, Work::Branch(_)) { &mut sum.handovers } else { &mut sum.calls } += 1;
                sum.running += u32::from(is_running);
                sum.held += u32::from(!course.ran() && course.decision() == Decision::Held);
            }
            let has_failed = call.is_some_and(|call| call.outcome() == Outcome::Failed);
            sum.wrong += u32::from(has_failed || self.broken_by(item).next().is_some());
            walk.sums.push(sum);
            walk.moments.extend(span.into_iter().flat_map(|(began, ended)| [began, ended.unwrap_or(began)]));
            walk.moments.extend(wait.map(|(asked, _)| asked));
            walk.is_running |= is_running;
        }
        walk
    }
}
