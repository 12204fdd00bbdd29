//! All that the index keeps of one goal.

use std::collections::{BTreeSet, HashSet};

use counterfoil_forest::{Error, Forest};
use counterfoil_infer::is_plain_fact;
use counterfoil_proto::{
    event::event::Kind,
    ledger::{Summary, Tally},
};
use counterfoil_record::Fact;
use counterfoil_rules::{GoalState, RULES_VERSION};
use counterfoil_views::Judged;
use prost::Message;

use super::term::{Field, NAME_BYTES, named};
use crate::storage::disk::rows::{self, ENTRIES};

/// The most agents, and the most tools, by which one goal is indexed.
const NAMES: usize = 4096;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Entry {
    /// The version of the rules by which so many `events` were judged.
    #[prost(uint32, tag = 1)]
    pub rules: u32,
    #[prost(uint32, tag = 2)]
    pub events: u32,
    /// Absent if the goal is damaged.
    #[prost(message, optional, tag = 3)]
    pub summary: Option<Summary>,
    #[prost(string, tag = 4)]
    pub group: String,
    /// Sorted.
    #[prost(bytes = "vec", repeated, tag = 5)]
    pub terms: Vec<Vec<u8>>,
    /// What it adds to the overview.
    #[prost(message, repeated, tag = 6)]
    pub tallies: Vec<Tally>,
    /// The keys of the findings and the silent work that the feed has.
    #[prost(fixed64, repeated, tag = 7)]
    pub told: Vec<u64>,
    /// When it must be judged again even if it has not grown, or 0.
    #[prost(uint64, tag = 8)]
    pub revisit: u64,
    /// Since when something has been missing from it that the feed does not have, or 0.
    #[prost(uint64, tag = 9)]
    pub missing_since: u64,
}

/// Whether `fact` says nothing of any agent or tool.
fn is_plain(fact: &Fact) -> bool {
    matches!(fact.kind, Some(Kind::Limits(_) | Kind::Directive(_) | Kind::Disclosed(_) | Kind::Signed(_)))
        || is_plain_fact(fact)
}

/// Up to one more than [`NAMES`] different ones.
fn distinct<T: std::hash::Hash + Eq>(names: impl Iterator<Item = T>) -> HashSet<T> {
    let mut found = HashSet::new();
    for name in names {
        if found.insert(name) && found.len() > NAMES {
            break;
        }
    }
    found
}

fn terms(judged: &Judged, summary: &Summary) -> BTreeSet<Vec<u8>> {
    let (tree, mut terms) = (judged.tree(), BTreeSet::new());
    let is_listed = !tree.facts().iter().all(|fact| is_plain(fact));
    terms.extend(is_listed.then(|| Field::Listed.alone()));
    terms.extend((is_listed && tree.is_running()).then(|| Field::Running.alone()));
    terms.extend([Field::Verdict.numbered(summary.verdict), Field::State.numbered(summary.state)]);
    terms.extend(summary.rules.iter().map(|rule| Field::Rule.hashed(rule)));
    let stated = [(Field::Group, &summary.group), (Field::Person, &summary.person), (Field::Mandate, &summary.mandate)];
    terms.extend(stated.into_iter().filter(|(_, value)| !value.is_empty()).map(|(field, value)| field.hashed(value)));
    let bans = tree.stops().filter_map(|item| Some(&item.stop()?.0.ban)).filter(|ban| !ban.is_empty());
    terms.extend(bans.map(|ban| Field::Ban.hashed(ban)));

    let holders = tree.branches().iter().filter_map(|branch| branch.handed.said().to.as_ref());
    let versions = distinct(holders.filter(|it| !it.version.is_empty()).map(|it| (&it.version, it.name.as_str())));
    let (agents, tools) = (distinct(tree.agents()), distinct(tree.tools()));
    let is_overfull = |names: &HashSet<&str>| names.len() > NAMES || names.iter().any(|name| name.len() > NAME_BYTES);
    let overfull = [
        (Field::Agent, is_overfull(&agents)),
        (Field::Version, is_overfull(&agents) || versions.len() > NAMES),
        (Field::Tool, is_overfull(&tools)),
    ];
    terms.extend(overfull.into_iter().filter(|it| it.1).map(|(field, _)| Field::Overfull.numbered(field as i32)));
    terms.extend(versions.into_iter().map(|(version, name)| named(&Field::Version.hashed(version), name)));
    terms.extend(agents.into_iter().map(|name| named(&Field::Agent.alone(), name)));
    terms.extend(tools.into_iter().map(|name| named(&Field::Tool.alone(), name)));
    terms
}

impl Entry {
    /// That of the goal with the tree `tree_id`, which is empty if it has never been judged.
    pub fn load(forest: &Forest, tree_id: u64) -> Result<Self, Error> {
        rows::message(&forest.get(ENTRIES, &tree_id.to_be_bytes())?.unwrap_or_default())
    }

    /// What a search needs of a goal that has just been `judged`.
    pub fn new(state: &GoalState, judged: &Judged) -> Self {
        let summary = Summary { group: state.group().to_owned(), ..judged.summary() };
        Self {
            rules: RULES_VERSION,
            events: state.size(),
            terms: terms(judged, &summary).into_iter().collect(),
            group: summary.group.clone(),
            summary: Some(summary),
            ..Self::default()
        }
    }

    /// The same entry for a goal of `group` that cannot be read. It may fit any search, so all find it.
    pub fn damaged(self, group: String) -> Self {
        let group = if group.is_empty() { self.group } else { group };
        let mut terms = vec![Field::Listed.alone(), Field::Damaged.alone()];
        terms.extend((!group.is_empty()).then(|| Field::Group.hashed(&group)));
        Self { summary: None, terms, group, ..self }
    }

    /// Whether it stands for the first so many `events` of its goal, at the time `now`.
    pub fn is_current(&self, events: u64, now: u64) -> bool {
        self.rules == RULES_VERSION && u64::from(self.events) >= events && (self.revisit == 0 || now < self.revisit)
    }

    /// Whether it is more than a plain trace.
    pub fn is_listed(&self) -> bool {
        self.has(&Field::Listed.alone())
    }

    pub(super) fn has(&self, term: &[u8]) -> bool {
        self.terms.binary_search_by(|own| own.as_slice().cmp(term)).is_ok()
    }

    /// The names in those of its terms that start with `prefix`.
    pub(super) fn names<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = &'a str> {
        let rest = &self.terms[self.terms.partition_point(|term| term.as_slice() < prefix)..];
        rest.iter().map_while(move |term| term.strip_prefix(prefix)).filter_map(|name| str::from_utf8(name).ok())
    }
}
