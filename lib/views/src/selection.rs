//! Which of a goal's content an erasure is about.

use std::collections::BTreeSet;

use counterfoil_rules::retention::explains_custody;

use crate::{BadBranch, Judged};

/// What narrows an erasure. An empty field does not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// A branch, as [`Judged::view`] takes it.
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
    /// Its event's name is the index of the event with this id, and the id of the event at this index.
    #[error("{0:?} is the index of one event and the id of another; name the first as {1:?}, or the second as #{2}")]
    Ambiguous(String, String, u32),
}

impl BadSelection {
    /// Whether it fits several branches or events, and not none.
    pub fn is_ambiguous(&self) -> bool {
        matches!(self, Self::Branch(BadBranch::Ambiguous(..)) | Self::Ambiguous(..))
    }
}

impl Judged {
    /// The indexes of the chosen events that ever had content. The reasons for erasures and holds stay, unless one is chosen
    /// as the event.
    pub fn select(&self, selection: &Selection) -> Result<Vec<u32>, BadSelection> {
        let Selection { branch, event, subject } = selection;
        let (view, tree, facts) = (self.asked_view(branch)?, self.tree(), self.tree().facts());
        let mut chosen: BTreeSet<u32> = match event.as_str() {
            "" => facts.iter().filter(|it| !explains_custody(it.kind.as_ref())).map(|it| it.event.index).collect(),
            name => {
                let index = find_event(facts.iter().map(|fact| fact.event.id.as_str()), name);
                let event = &facts[index.ok_or_else(|| BadSelection::Event(format!("{name:.256}")))? as usize].event;
                if let Some(other) = facts.iter().find(|it| it.event.id == name && it.event.index != event.index) {
                    return Err(BadSelection::Ambiguous(name.into(), event.id.clone(), other.event.index));
                }
                [event.index].into()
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

/// The position among a goal's `ids` of the event that `name` means: `#` and its index, or else its id.
pub fn find_event<'a>(mut ids: impl ExactSizeIterator<Item = &'a str>, name: &str) -> Option<u32> {
    let position = name.strip_prefix('#').and_then(|digits| digits.parse().ok()).filter(|index| *index < ids.len());
    position.or_else(|| ids.position(|id| id == name)).map(|index| index as u32)
}
