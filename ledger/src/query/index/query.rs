//! A search, as conditions on a goal's terms.

use std::{
    collections::BTreeSet,
    ops::{ControlFlow, RangeInclusive},
};

use counterfoil_forest::{Error, Forest, Order};
use counterfoil_proto::ledger::{ListGoalsRequest, Phase, Verdict};
use counterfoil_record::pattern::matches;

use super::{
    Entry,
    postings::{List, next_in_all, rank},
    term::{END, Field, cut, named},
};
use crate::storage::{Groups, disk::rows::POSTINGS};

/// A pattern is walked as the union of its names' lists if it has at most so many among the first so many names that it may match.
const LISTS: usize = 256;
const NAMES_TRIED: usize = 10_000;

/// A goal must have one of `terms`, or a name under a prefix that matches a pattern.
struct Condition {
    terms: Vec<Vec<u8>>,
    pattern: Option<(Vec<u8>, String)>,
}

impl Condition {
    fn holds(&self, entry: &Entry) -> bool {
        let is_matched = |(prefix, pattern): &(Vec<u8>, String)| entry.names(prefix).any(|name| matches(pattern, name));
        self.terms.iter().any(|term| entry.has(term)) || self.pattern.as_ref().is_some_and(is_matched)
    }

    /// Every term that fulfils it. `None` if those are too many.
    fn all_terms(&self, forest: &Forest) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let mut terms = self.terms.clone();
        let Some((prefix, pattern)) = &self.pattern else { return Ok(Some(terms)) };
        let mut from = named(prefix, pattern.split('*').next().unwrap_or_default());
        let mut cursor = forest.cursor_under(POSTINGS, &from);
        for _ in 0..NAMES_TRIED {
            let Some((key, _)) = cursor.at_or_after(&from)? else { return Ok(Some(terms)) };
            let term = &key[..key.len().saturating_sub(1 + size_of::<u64>())];
            let name = term.strip_prefix(&prefix[..]).and_then(|name| str::from_utf8(name).ok());
            terms.extend(name.filter(|name| matches(pattern, name)).map(|_| term.to_vec()));
            if terms.len() > LISTS {
                break;
            }
            from = [term, &[END; 2 + size_of::<u64>()]].concat();
        }
        Ok(None)
    }
}

/// What a goal must have to be found.
#[derive(Default)]
pub(crate) struct Query {
    conditions: Vec<Condition>,
    /// In lower case.
    text: String,
    is_without_group: bool,
    /// The tree ids of the only goals that can be found.
    among: Option<BTreeSet<u64>>,
}

impl Query {
    /// The goals of `groups` that `request` asks for, whenever they were first seen and whoever they are about.
    pub fn new(request: &ListGoalsRequest, groups: &Groups) -> Self {
        let mut query =
            Self { text: request.text.to_lowercase(), is_without_group: request.without_group, ..Self::default() };
        let hashed = [
            (Field::Rule, &request.rule),
            (Field::Person, &request.person),
            (Field::Mandate, &request.mandate),
            (Field::Ban, &request.ban),
        ];
        hashed
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .for_each(|(it, value)| query.require(it.hashed(value)));
        if request.verdict() != Verdict::Unspecified {
            query.require(Field::Verdict.numbered(request.verdict));
        }
        if request.state() != Phase::Unspecified {
            query.require(Field::State.numbered(request.state));
        }
        if !request.tool.is_empty() {
            query.require_name(Field::Tool.alone(), &request.tool);
        }
        match (request.agent.as_str(), request.agent_version.as_str()) {
            ("", "") => (),
            (agent, "") => query.require_name(Field::Agent.alone(), agent),
            (agent, version) => {
                query.require_name(Field::Version.hashed(version), if agent.is_empty() { "*" } else { agent })
            }
        }
        let mut require_any = |terms: Vec<Vec<u8>>| query.conditions.push(Condition { terms, pattern: None });
        if let Some(names) = groups.names() {
            require_any(names.iter().map(|group| Field::Group.hashed(group)).collect());
        }
        if !request.group.is_empty() {
            require_any(vec![Field::Group.hashed(&request.group)]);
        }
        if !request.with_plain_traces {
            require_any(vec![Field::Listed.alone()]);
        }
        query
    }

    /// The goals of `group`, or of all, that still run and have an agent which matches `agent`.
    pub fn running(agent: &str, group: &str) -> Self {
        let request = ListGoalsRequest { agent: agent.into(), group: group.into(), ..ListGoalsRequest::default() };
        let mut query = Self::new(&request, &Groups::All);
        query.conditions.push(Condition { terms: vec![Field::Running.alone()], pattern: None });
        query
    }

    /// Lets it find no other goals than those with these `tree_ids`, not even a damaged one.
    pub fn restrict_to(&mut self, tree_ids: impl Iterator<Item = u64>) {
        self.among = Some(tree_ids.collect());
    }

    fn require(&mut self, term: Vec<u8>) {
        self.conditions.push(Condition { terms: vec![term, Field::Damaged.alone()], pattern: None });
    }

    /// A goal with more names than the index keeps may have this one, so it is found too.
    fn require_name(&mut self, prefix: Vec<u8>, name: &str) {
        let (mut terms, is_pattern) =
            (vec![Field::Overfull.numbered(prefix[0].into()), Field::Damaged.alone()], name.contains('*'));
        terms.extend((!is_pattern).then(|| named(&prefix, name)));
        self.conditions.push(Condition { terms, pattern: is_pattern.then(|| (prefix, cut(name).to_owned())) });
    }

    /// Whether the goal with the tree `tree_id` and this `entry` is found. `id` gives its id.
    pub fn fits(&self, tree_id: u64, entry: &Entry, id: impl FnOnce() -> Result<String, Error>) -> Result<bool, Error> {
        let is_among = self.among.as_ref().is_none_or(|among| among.contains(&tree_id));
        let is_in_wrong_group = self.is_without_group && !entry.group.is_empty();
        if !is_among || is_in_wrong_group || !self.conditions.iter().all(|condition| condition.holds(entry)) {
            return Ok(false);
        }
        let Some(summary) = entry.summary.as_ref().filter(|_| !self.text.is_empty()) else { return Ok(true) };
        let (agents, tools, has_text) =
            (Field::Agent.alone(), Field::Tool.alone(), |name: &str| name.to_lowercase().contains(&self.text));
        let mut names = [summary.person.as_str()].into_iter().chain(entry.names(&agents)).chain(entry.names(&tools));
        Ok(names.any(has_text) || has_text(&id()?))
    }

    /// Gives `visit` the tree id of each goal among `tree_ids` that the index finds, in this `order`, until it has had enough.
    pub fn visit(
        &self,
        forest: &Forest,
        tree_ids: RangeInclusive<u64>,
        order: Order,
        mut visit: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (mut unions, mut is_exact) = (Vec::new(), self.text.is_empty() && !self.is_without_group);
        unions.extend(self.among.as_ref().map(|among| vec![List::Given(among, order)]));
        for condition in &self.conditions {
            match condition.all_terms(forest)? {
                Some(terms) => unions.push(terms.iter().map(|term| List::of_term(forest, term, order)).collect()),
                None => is_exact = false,
            }
        }
        if unions.is_empty() {
            unions.push(vec![List::of_all(forest, order)]);
        }
        let [start, end] = [*tree_ids.start(), *tree_ids.end()].map(|tree_id| rank(order, tree_id));
        let (mut next, last) = (Some(start.min(end)).filter(|_| !tree_ids.is_empty()), start.max(end));
        while let Some(least) = next
            && let Some(found) = next_in_all(&mut unions, least)?.filter(|found| *found <= last)
        {
            let tree_id = rank(order, found);
            let id = || Ok(String::from_utf8_lossy(&forest.goal_with_tree(tree_id)?.label).into_owned());
            if (is_exact || self.fits(tree_id, &Entry::load(forest, tree_id)?, id)?) && visit(tree_id).is_break() {
                break;
            }
            next = found.checked_add(1);
        }
        Ok(())
    }
}
