//! Which of a goal's content an erasure is about.

use std::collections::BTreeSet;

use counterfoil_rules::retention::explains_custody;

use crate::{BadBranch, Judged};

/// What narrows an erasure. An empty field does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// A branch, as [`Judged::view`] takes it. An id is refused if it is also the agent of another branch.
    pub branch: String,
    /// An event's id, or `#` and its index.
    pub event: String,
    /// One of an event's subjects.
    pub subject: String,
}

/// Why a selection picks nothing out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSelection {
    /// Its branch.
    #[error(transparent)]
    Branch(#[from] BadBranch),
    /// Its event.
    #[error("the goal has no event with the id or #index {0:?}; `counterfoil events GOAL` lists them")]
    Event(String),
}

impl Judged {
    /// The indexes of the chosen events that ever had content. The reasons for erasures and holds stay, unless one is chosen
    /// as the event.
    pub fn select(&self, selection: &Selection) -> Result<Vec<u32>, BadSelection> {
        let Selection { branch, event, subject } = selection;
        let (view, tree, facts) = (self.view(branch)?, self.tree(), self.tree().facts());
        // An agent could give a decoy its own name as an id, to keep its real work out of the selection.
        if !branch.is_empty() && index_in(branch).is_none() {
            self.only_branch(branch, Some(view.top()))?;
        }
        let mut chosen: BTreeSet<u32> = match event.as_str() {
            "" => facts.iter().filter(|it| !explains_custody(it.kind.as_ref())).map(|it| it.event.index).collect(),
            name => {
                let index = find_event(facts.iter().map(|fact| fact.event.id.as_str()), name);
                [index.ok_or_else(|| BadSelection::Event(format!("{name:.256}")))?].into()
            }
        };
        chosen.retain(|index| subject.is_empty() || facts[*index as usize].subjects.contains(subject));
        let reports_with = |index: &u32| {
            let call = tree.items()[tree.item_of(*index)].call();
            let reports: Vec<u32> = call.iter().flat_map(|call| call.reports()).map(|it| it.event.index).collect();
            if reports.contains(index) { reports } else { Vec::new() }
        };
        let reports: Vec<u32> = chosen.iter().flat_map(reports_with).collect();
        chosen.extend(reports);
        Ok(chosen.into_iter().filter(|index| facts[*index as usize].fields > 0 && view.has_event(*index)).collect())
    }
}

/// The index in a name such as `#17`. Such a name never means an id, so that no agent can take it for its own event.
pub fn index_in(name: &str) -> Option<u32> {
    name.strip_prefix('#')?.parse().ok()
}

/// The position among a goal's `ids` of the event that `name` means: `#` and its index, or else its id.
pub fn find_event<'a>(mut ids: impl ExactSizeIterator<Item = &'a str>, name: &str) -> Option<u32> {
    match index_in(name) {
        Some(index) => ((index as usize) < ids.len()).then_some(index),
        None => ids.position(|id| id == name).map(|index| index as u32),
    }
}
