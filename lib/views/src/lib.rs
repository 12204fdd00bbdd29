//! A judged goal as people read it, with no I/O: its nodes, findings, receipt, undo plan, what was in flight, and its score.

mod content;
mod detail;
mod drawing;
mod flight;
mod json;
mod keys;
mod nodes;
mod outline;
mod receipt;
mod score;
mod selection;
mod tallies;
mod undo;
mod words;

use std::ops::{Deref, Range};

use counterfoil_proto::{
    Timestamp,
    event::{Record, Scope},
    ledger::Finding,
};
use counterfoil_record::Contents;
use counterfoil_rules::{
    GoalState, Judgement, Options,
    tree::{Item, Origin, Tree},
};
pub use detail::{Detail, Meter};
pub use drawing::{Caption, Rails, agent_name, answer_in_words, is_wrong, meaning};
pub use json::write_json;
pub use keys::Crumb;
pub use outline::{Fold, Folds, Inside, Line, Outline, Row, Span};
pub use selection::{BadSelection, Selection, find_event, index_in};
pub use tallies::{OTHER_AGENTS, TALLIED_AGENTS, day_of};
pub use words::{
    amount, banned_in_words, ceiling_in_words, directive_in_words, doubts, group_in_words, limits_in_words,
    price_in_words, reaction, reversal_heading, scope_in_words, with_quotes, work_in_flight,
};

/// Why a name does not pick out one branch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadBranch {
    /// It fits none.
    #[error("the goal has no branch with the id, #index or agent {0:?}; `counterfoil show GOAL` draws them")]
    Unknown(String),
    /// It fits several, the first of which are given.
    #[error("{0:?} fits several branches; name one by its index: {1}")]
    Ambiguous(String, String),
}

/// A judgement, with the ways to read it.
pub struct Judged(Judgement);

impl From<Judgement> for Judged {
    fn from(judgement: Judgement) -> Self {
        Self(judgement)
    }
}

impl Deref for Judged {
    type Target = Judgement;

    fn deref(&self) -> &Judgement {
        &self.0
    }
}

/// Judges a whole goal once. `records` are in the ledger's order.
pub fn judge(
    records: impl IntoIterator<Item = Record>,
    options: Options,
    now: Timestamp,
    contents: Contents<'_>,
) -> Judged {
    let mut goal = GoalState::new(options);
    records.into_iter().for_each(|record| goal.push(record, contents));
    goal.judge(now, contents).into()
}

/// A goal, or one branch of it.
#[derive(Clone)]
pub struct View<'a> {
    judged: &'a Judged,
    tree: &'a Tree,
    /// The branch at its top.
    top: usize,
    /// The positions of that and of all in it.
    within: Range<usize>,
}

impl Judged {
    /// The whole goal.
    pub fn whole(&self) -> View<'_> {
        self.view_of(0)
    }

    /// One branch: by `#` and the index of its handover, by that event's id, or by its agent's name. Empty for all.
    pub fn view(&self, name: &str) -> Result<View<'_>, BadBranch> {
        if name.is_empty() {
            return Ok(self.whole());
        }
        let (mut all, unknown) = (0..self.tree().branches().len(), || BadBranch::Unknown(format!("{name:.256}")));
        let branch = match index_in(name) {
            Some(index) => all.find(|branch| self.position_of(*branch) == Some(index)),
            None => match all.find(|branch| self.head(*branch).fact.event.id == name) {
                None => self.only_branch(name, None)?,
                by_id => by_id,
            },
        };
        Ok(self.view_of(branch.ok_or_else(unknown)?))
    }

    /// The one branch among `also` and those whose agent is `name`, if there is any.
    fn only_branch(&self, name: &str, also: Option<usize>) -> Result<Option<usize>, BadBranch> {
        let branches = self.tree().branches();
        let fits = |branch: &usize| Some(*branch) == also || branches[*branch].handed.name() == name;
        let fitting = Vec::from_iter((0..branches.len()).filter(fits).take(10));
        if fitting.len() > 1 {
            let indexes = fitting.iter().map(|branch| format!("#{}", self.head(*branch).fact.event.index));
            return Err(BadBranch::Ambiguous(format!("{name:.256}"), Vec::from_iter(indexes).join(", ")));
        }
        Ok(fitting.first().copied())
    }

    /// The index by which [`Self::view`] finds `branch`, unless no event starts it.
    pub fn position_of(&self, branch: usize) -> Option<u32> {
        Some(&self.head(branch).fact.event).filter(|event| !event.id.is_empty()).map(|event| event.index)
    }

    /// The tree's branches in the order of the [nodes](View::nodes).
    pub fn branches_in_order(&self) -> Vec<usize> {
        let mut branches: Vec<usize> = (0..self.tree().branches().len()).collect();
        branches.sort_by_key(|branch| self.reach(*branch).start);
        branches
    }

    /// The scope in force in `branch`, with all that it inherits. `None` if that is not known.
    pub fn scope_in(&self, branch: usize) -> Option<Scope> {
        self.tree().branches()[branch].scope()
    }

    fn view_of(&self, top: usize) -> View<'_> {
        View { judged: self, tree: self.tree(), top, within: self.reach(top) }
    }

    /// The items that lie directly in `item`, if that is a branch. What hangs from nothing comes last in the root.
    fn children<'a>(&'a self, item: &Item) -> impl Iterator<Item = &'a Item> + use<'a> {
        let tree = self.tree();
        let children = item.branch().map_or(&[][..], |branch| &tree.branches()[branch].children);
        let below_root = if item.id == 0 { &tree.branches()[1..] } else { &[] };
        let detached = below_root.iter().filter(|branch| branch.origin == Origin::Gathered).map(|branch| branch.item);
        children.iter().map(|child| *child as usize).chain(detached).map(|child| &tree.items()[child])
    }

    /// The item that `branch` is.
    fn head(&self, branch: usize) -> &Item {
        &self.tree().items()[self.tree().branches()[branch].item]
    }

    /// The call that carried `item`, if that is a branch.
    fn carrier(&self, item: &Item) -> Option<&Item> {
        item.branch().and(item.via).map(|via| &self.tree().items()[via as usize])
    }

    /// The name of the agent that holds `branch`, which may be empty.
    fn holder(&self, branch: usize) -> &str {
        self.tree().branches()[branch].handed.name()
    }
}

impl<'a> View<'a> {
    /// What is broken here, and then what is unknown about the goal.
    pub fn findings(&self) -> Vec<Finding> {
        self.judged.findings(self.top)
    }

    /// The branch at its top.
    pub fn top(&self) -> usize {
        self.top
    }

    /// Whether the event at `index` belongs here.
    pub fn has_event(&self, index: u32) -> bool {
        self.within.contains(&self.judged.reach(self.tree.branch_of(index)).start)
    }

    fn items(&self) -> impl Iterator<Item = &'a Item> + use<'a> {
        let judged = self.judged;
        self.within.clone().map(move |position| judged.at(position))
    }

    /// How many branches of the view lie above `item`.
    fn depth(&self, item: &Item) -> u32 {
        let depth = |branch: usize| self.tree.branches()[branch].depth;
        item.branch().map_or(depth(item.holder) + 1, depth) - depth(self.top)
    }
}
