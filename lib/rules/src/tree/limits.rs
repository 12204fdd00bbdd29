//! Which of the ledger's ceilings and bans bind each branch.
//!
//! A goal has them as `limits` events. Each holds for the work that begins after it and before the next, so no change of the limits
//! acquits or convicts earlier work. A ceiling binds the branches of the agents that it matches with all that lies below, beside
//! the scopes that are stated there. It is never merged with those, so no scope can put it out of force.

use std::{
    iter::successors,
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use counterfoil_proto::{
    Duration,
    event::{Agent, Ban, Ceiling, Limits, event::Kind},
    time::span_nanos,
};
use counterfoil_record::{Fact, pattern::matches};

use super::Tree;
use crate::{footprint, scope::Terms};

/// Whether `ban` is for an agent with this `name` and `version`. One that states no version may be the one that is banned.
pub fn is_banned(ban: &Ban, name: &str, version: &str) -> bool {
    matches(&ban.agent, name) && (ban.agent_version.is_empty() || version.is_empty() || ban.agent_version == version)
}

/// A ceiling that binds a branch, in a chain with those that bind it from above.
#[derive(Clone, Copy)]
struct Link {
    /// The ceiling's position among those of its edition.
    ceiling: u32,
    /// The highest branch of the path whose holder it matches.
    branch: u32,
    outer: Option<u32>,
}

/// What binds one branch.
#[derive(Clone, Copy, Default)]
struct Bound {
    link: Option<u32>,
    /// The position of a ban of its holder, or of an agent above that.
    ban: Option<u32>,
}

/// The limits of one `limits` event.
#[derive(Clone)]
pub(crate) struct Edition {
    fact: Arc<Fact>,
    /// For each ceiling, once it binds anything.
    terms: Vec<OnceLock<Box<Terms>>>,
    links: Vec<Link>,
    by_branch: Vec<Bound>,
}

/// A ceiling where it binds.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    pub ceiling: &'a Ceiling,
    pub terms: &'a Terms,
    /// The branch that its budgets and its depth are counted from.
    pub branch: usize,
}

/// Where and when work is done, and by whom.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub branch: usize,
    /// The index of the event with which it begins.
    pub index: u32,
    /// The agent that its report names as acting, which may be empty.
    pub actor: &'a str,
}

fn limits_in(fact: &Fact) -> Option<&Limits> {
    if let Some(Kind::Limits(limits)) = &fact.kind { Some(limits) } else { None }
}

impl Edition {
    fn ceilings(&self) -> impl Iterator<Item = &Ceiling> {
        limits_in(&self.fact).into_iter().flat_map(|limits| &limits.ceilings).flat_map(|set| &set.items)
    }

    fn bans(&self) -> &[Ban] {
        limits_in(&self.fact).map_or(&[], |limits| &limits.bans)
    }

    fn links_from(&self, link: Option<u32>) -> impl Iterator<Item = Link> {
        let at = |link: u32| self.links[link as usize];
        successors(link.map(at), move |link| link.outer.map(at))
    }

    /// Binds the next branch, which `agent` holds and which lies in `parent`.
    fn bind(&mut self, parent: Option<usize>, agent: &Agent) {
        let mut bound = parent.map(|parent| self.by_branch[parent]).unwrap_or_default();
        let is_new = |at: &u32| self.links_from(bound.link).all(|link| link.ceiling != *at);
        let matching = self.ceilings().zip(0..).filter(|(ceiling, _)| matches(&ceiling.agent, &agent.name));
        for ceiling in matching.map(|(_, at)| at).filter(is_new).collect::<Vec<u32>>() {
            self.links.push(Link { ceiling, branch: self.by_branch.len() as u32, outer: bound.link });
            bound.link = Some(self.links.len() as u32 - 1);
        }
        let own = || self.bans().iter().position(|ban| is_banned(ban, &agent.name, &agent.version));
        bound.ban = bound.ban.or_else(|| own().map(|at| at as u32));
        self.by_branch.push(bound);
    }

    fn binding(&self, at: u32, branch: usize) -> Option<Binding<'_>> {
        let ceiling = self.ceilings().nth(at as usize)?;
        let terms = self.terms[at as usize].get_or_init(|| Box::new(Terms::first(ceiling.scope.iter(), true, "")));
        Some(Binding { ceiling, terms, branch })
    }

    /// The ceilings that bind `branch`, the innermost first.
    pub fn bindings(&self, branch: usize) -> impl Iterator<Item = Binding<'_>> {
        self.links_from(self.by_branch[branch].link).filter_map(|link| self.binding(link.ceiling, link.branch as usize))
    }

    /// The others, which match `actor`.
    fn of_actor<'a>(&'a self, branch: usize, actor: &'a str) -> impl Iterator<Item = Binding<'a>> {
        let all = self.ceilings().zip(0..).take_while(move |_| !actor.is_empty());
        all.filter(move |(ceiling, at)| {
            matches(&ceiling.agent, actor) && self.links_from(self.by_branch[branch].link).all(|it| it.ceiling != *at)
        })
        .filter_map(move |(_, at)| self.binding(at, branch))
    }

    fn footprint(&self) -> usize {
        footprint::of_vec(&self.terms) + footprint::of_vec(&self.links) + footprint::of_vec(&self.by_branch)
    }
}

impl Tree {
    /// Takes the limits in `fact`, if it has any that are not known yet.
    pub(super) fn note_limits(&mut self, fact: &Arc<Fact>) {
        let is_known = |last: &Edition| last.fact.event.index >= fact.event.index;
        if limits_in(fact).is_none() || self.editions.last().is_some_and(is_known) {
            return;
        }
        let mut edition = Edition { fact: fact.clone(), terms: Vec::new(), links: Vec::new(), by_branch: Vec::new() };
        edition.terms.resize(edition.ceilings().count(), OnceLock::new());
        for (at, branch) in self.branches.iter().enumerate() {
            edition.bind((at > 0).then_some(branch.parent), &branch.handed.agent());
        }
        self.bytes += edition.footprint() + footprint::of_fact(fact);
        self.editions.push(edition);
    }

    /// Binds the branch `at`, which has just been added.
    pub(super) fn bind(&mut self, at: usize) {
        let branch = &self.branches[at];
        for edition in &mut self.editions {
            edition.bind((at > 0).then_some(branch.parent), &branch.handed.agent());
        }
        self.bytes += 2 * self.editions.len() * (size_of::<Bound>() + size_of::<Link>());
    }

    fn edition_number(&self, index: u32) -> Option<usize> {
        self.editions.partition_point(|edition| edition.fact.event.index <= index).checked_sub(1)
    }

    fn edition_at(&self, index: u32) -> Option<&Edition> {
        self.edition_number(index).map(|number| &self.editions[number])
    }

    /// All that were in force at any of `indexes`. None if there was a time with no limits among those.
    pub(crate) fn editions_during(&self, indexes: RangeInclusive<u32>) -> &[Edition] {
        let numbers = self.edition_number(*indexes.start()).zip(self.edition_number(*indexes.end()));
        numbers.and_then(|(first, last)| self.editions.get(first..=last)).unwrap_or_default()
    }

    /// The ceilings that bind work at `site`.
    pub(crate) fn bindings<'a>(&'a self, site: Site<'a>) -> impl Iterator<Item = Binding<'a>> {
        self.edition_at(site.index).into_iter().flat_map(move |edition| {
            let actor = if site.actor == self.branches[site.branch].handed.name() { "" } else { site.actor };
            edition.bindings(site.branch).chain(edition.of_actor(site.branch, actor))
        })
    }

    /// The terms of the branch of `site`, and those of each ceiling there.
    pub(crate) fn all_terms<'a>(&'a self, site: Site<'a>) -> impl Iterator<Item = &'a Terms> {
        [&self.branches[site.branch].terms].into_iter().chain(self.bindings(site).map(|binding| binding.terms))
    }

    /// The ceilings that have ever begun to bind at `branch`, and so count their budgets there.
    pub(super) fn ceilings_from(&self, branch: usize) -> impl Iterator<Item = Binding<'_>> {
        self.editions.iter().flat_map(move |it| it.bindings(branch).take_while(move |it| it.branch == branch))
    }

    /// The ban under which no work may begin at `site`, or be given `to` another agent there.
    pub(crate) fn ban(&self, site: Site<'_>, to: Option<&Agent>) -> Option<&Ban> {
        let edition = self.edition_at(site.index)?;
        let is_actor = |ban: &Ban| {
            let is_holder = site.actor.is_empty() || site.actor == self.branches[site.branch].handed.name();
            !is_holder && is_banned(ban, site.actor, "")
        };
        let is_named = |ban: &&Ban| is_actor(ban) || to.is_some_and(|to| is_banned(ban, &to.name, &to.version));
        let inherited = edition.by_branch[site.branch].ban.map(|at| &edition.bans()[at as usize]);
        inherited.or_else(|| edition.bans().iter().find(is_named))
    }

    /// Whether it is known what may be done at `site`: by a chain of scopes that reaches up to a first one, or by a ceiling that
    /// says what is allowed.
    pub(crate) fn is_scoped(&self, site: Site<'_>) -> bool {
        let branch = &self.branches[site.branch];
        branch.terms.is_known
            || !branch.is_detached && self.bindings(Site { actor: "", ..site }).any(|it| it.terms.allow.is_some())
    }

    /// Whether any ceiling has been in force in the goal.
    pub(crate) fn has_ceilings(&self) -> bool {
        self.editions.iter().any(|edition| !edition.terms.is_empty())
    }

    /// The limits that bind new work.
    pub fn limits(&self) -> Option<&Limits> {
        limits_in(&self.editions.last()?.fact)
    }

    /// The ceilings that bind new work in `branch`, the outermost first.
    pub fn ceilings_of(&self, branch: usize) -> Vec<&Ceiling> {
        let bindings = self.editions.last().into_iter().flat_map(|edition| edition.bindings(branch));
        let mut ceilings: Vec<&Ceiling> = bindings.map(|binding| binding.ceiling).collect();
        ceilings.reverse();
        ceilings
    }

    /// From each index on, the least retention of the ceilings that bind any branch. Unless the goal `is_certain` of its agents,
    /// any ceiling may turn out to.
    pub(crate) fn least_retentions(&self, is_certain: bool) -> Vec<(u32, Option<Duration>)> {
        let least = |edition: &Edition| {
            let mut is_bound = vec![!is_certain; edition.terms.len()];
            edition.links.iter().for_each(|link| is_bound[link.ceiling as usize] = true);
            let is_acting = |ceiling: &Ceiling| self.identities.actors.iter().any(|it| matches(&ceiling.agent, it));
            let stating = edition.ceilings().zip(is_bound).filter(|(ceiling, _)| ceiling.least_retention.is_some());
            let bound = stating.filter(|(ceiling, is_bound)| *is_bound || is_acting(ceiling));
            bound.filter_map(|(ceiling, _)| ceiling.least_retention).max_by_key(|kept| span_nanos(*kept))
        };
        self.editions.iter().map(|edition| (edition.fact.event.index, least(edition))).collect()
    }
}
