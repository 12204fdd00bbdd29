//! The address of a view. All that a reader has chosen or folded is in it.

use std::collections::BTreeSet;

use counterfoil_tlog::GoalKey;
use counterfoil_views::{Fold, Folds, Row};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::{api::Call, core::decide::directives_goal};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// `path` with those of `parameters` that are not empty.
pub(super) fn address(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query: Vec<_> = given.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED))).collect();
    if query.is_empty() { path.into() } else { format!("{path}?{}", query.join("&")) }
}

/// The goal's id where that is safe in a path and a file's name, and cannot be taken for a key. Otherwise its key.
pub(super) fn short_name(id: &str) -> String {
    let is_plain = id.len() < 64 && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_plain { id.to_owned() } else { GoalKey::of(id).to_string() }
}

/// The name by which a call finds the goal with this id, and no other.
pub(super) fn exact(id: &str) -> String {
    GoalKey::of(id).exact()
}

/// Whether the goal with this id is no agent's, but one in which the ledger records its limits.
pub(super) fn is_ledgers(id: &str) -> bool {
    id.starts_with(GoalKey::PREFIX)
}

pub(super) fn goal_path(id: &str) -> String {
    format!("/goals/{}", short_name(id))
}

/// The goal that records the changes to the limits of `group`, if the caller may read it.
pub(super) fn history_path(call: &Call, group: &str) -> Option<String> {
    call.caller.groups.has(group).then(|| goal_path(&directives_goal(group)))
}

pub(super) fn ban_path(id: &str) -> String {
    address("/bans", &[("ban", id)])
}

pub(super) fn mandate_path(name: &str, group: &str) -> String {
    address("/mandate", &[("name", name), ("group", group)])
}

/// The parameters of a goal's pages. Nodes are named by their [keys](Folds).
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    /// The goal's path.
    #[serde(skip)]
    pub goal: String,
    pub branch: String,
    pub node: String,
    pub from: Option<usize>,
    /// Keys with points between them.
    open: String,
    shut: String,
    /// The start and the length of the time that is shown, in milliseconds, with a point between them.
    time: String,
}

fn keys(list: &str) -> BTreeSet<String> {
    list.split('.').filter(|key| !key.is_empty()).map(str::to_owned).collect()
}

impl Place {
    pub fn folds(&self) -> Folds {
        let (top, chosen) = (self.branch.clone(), self.node.clone());
        Folds { top, from: self.from, open: keys(&self.open), shut: keys(&self.shut), chosen }
    }

    pub fn window(&self) -> Option<[u64; 2]> {
        let (start, length) = self.time.split_once('.')?;
        Some([start.parse().ok()?, length.parse().ok()?])
    }

    /// The tree as it is, with only this `time` on its axis.
    pub fn zoom(&self, time: &str) -> String {
        Self { time: time.into(), ..self.clone() }.choose(&self.node)
    }

    /// Another page of the same branch, such as `/receipt`.
    pub fn tab(&self, page: &str) -> String {
        self.at(page, &self.branch)
    }

    pub fn at(&self, page: &str, branch: &str) -> String {
        address(&format!("{}{page}", self.goal), &[("branch", branch)])
    }

    /// A page of a long list.
    pub fn page(&self, page: &str, branch: &str, from: &usize) -> String {
        address(&format!("{}{page}", self.goal), &[("branch", branch), ("from", &from.to_string())])
    }

    /// The tree as it is, with this node chosen.
    pub fn choose(&self, node: impl ToString) -> String {
        let from = self.from.map(|from| from.to_string()).unwrap_or_default();
        let kept = [
            ("branch", &*self.branch),
            ("from", &from),
            ("open", &self.open),
            ("shut", &self.shut),
            ("time", &self.time),
        ];
        address(&self.goal, &[&kept[..], &[("node", &node.to_string())]].concat())
    }

    /// The whole tree, with this node chosen.
    pub fn find(&self, node: impl ToString) -> String {
        address(&self.goal, &[("node", &node.to_string())])
    }

    /// The tree with `row` folded the other way.
    pub fn toggle(&self, row: &Row) -> String {
        if row.fold == Fold::Deep {
            return self.at("", &row.key);
        }
        let [open, shut] = [(&self.open, Fold::Shut), (&self.shut, Fold::Open)].map(|(list, joins)| {
            let others = keys(list).into_iter().filter(|key| *key != row.key);
            others.chain((row.fold == joins).then(|| row.key.clone())).collect::<Vec<_>>().join(".")
        });
        Self { open, shut, ..self.clone() }.choose(&self.node)
    }
}
