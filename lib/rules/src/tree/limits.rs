//! Which of the ledger's ceilings and bans bind each branch.
//!
//! A goal has them as `limits` events. Each holds for the work that begins after it and before the next, so no change of the limits
//! acquits or convicts earlier work. A ceiling binds the branches of the agents that it matches with all that lies below, beside
//! the scopes that are stated there. It is never merged with those, so no scope can put it out of force.

use std::{
    borrow::Cow,
    collections::HashMap,
    iter::successors,
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

use counterfoil_proto::{
    Duration,
    event::{Agent, Ban, Ceiling, Limits, event::Kind},
    time::span_nanos,
};
use counterfoil_record::{
    Fact,
    pattern::{any_matches, matches},
};

use super::{Origin, Tree, checks::ceilings::due};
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
    /// Of the bans of its holder and of the agents above, the position of the one that falls due first.
    ban: Option<u32>,
}

/// The limits of one `limits` event.
#[derive(Clone)]
pub(crate) struct Edition {
    fact: Arc<Fact>,
    /// For each ceiling, once it binds anything.
    terms: Vec<OnceLock<Box<Terms>>>,
    /// By the name of each agent that has been met, the positions of the ceilings that match it.
    matching: HashMap<Box<str>, Box<[u32]>>,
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
    /// Whether it is for all groups.
    pub is_general: bool,
    /// Whether it binds only because a report names its agent as acting.
    pub is_of_actor: bool,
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

    fn matching(&self, name: &str) -> Cow<'_, [u32]> {
        let scan = || self.ceilings().zip(0..).filter(|(it, _)| matches(&it.agent, name)).map(|(_, at)| at).collect();
        self.matching.get(name).map_or_else(scan, |known| Cow::Borrowed(&known[..]))
    }

    /// Works out once which ceilings match `name`. Returns the memory that this takes.
    fn meet(&mut self, name: &str) -> usize {
        if self.terms.is_empty() || self.matching.contains_key(name) {
            return 0;
        }
        let matching: Box<[u32]> = self.matching(name).into();
        let bytes = 2 * size_of::<(Box<str>, Box<[u32]>)>() + name.len() + size_of_val(&*matching);
        self.matching.insert(name.into(), matching);
        bytes
    }

    /// The ceilings that match `name`, and are not in the chain from `link`.
    fn unlinked(&self, name: &str, link: Option<u32>) -> Vec<u32> {
        let matching = self.matching(name);
        let mut is_linked = vec![false; matching.len()];
        let linked = self.links_from(link).filter_map(|link| matching.binary_search(&link.ceiling).ok());
        linked.for_each(|at| is_linked[at] = true);
        matching.iter().zip(is_linked).filter(|(_, is_linked)| !is_linked).map(|(at, _)| *at).collect()
    }

    /// Binds the next branch, which `agent` holds and which lies in `parent`. Returns the memory that this takes.
    fn bind(&mut self, parent: Option<usize>, agent: &Agent) -> usize {
        let (mut bound, bytes) = (parent.map(|it| self.by_branch[it]).unwrap_or_default(), self.meet(&agent.name));
        let added = self.unlinked(&agent.name, bound.link);
        for &ceiling in &added {
            self.links.push(Link { ceiling, branch: self.by_branch.len() as u32, outer: bound.link });
            bound.link = Some(self.links.len() as u32 - 1);
        }
        let own = self.bans().iter().zip(0..).filter(|(ban, _)| is_banned(ban, &agent.name, &agent.version));
        let bans = bound.ban.into_iter().chain(own.map(|(_, at)| at));
        bound.ban = bans.min_by_key(|at| due(&self.bans()[*at as usize]));
        self.by_branch.push(bound);
        bytes + 2 * (size_of::<Bound>() + added.len() * size_of::<Link>())
    }

    fn binding(&self, at: u32, branch: usize) -> Option<Binding<'_>> {
        let mut rest = at as usize;
        for set in &limits_in(&self.fact)?.ceilings {
            let Some(ceiling) = set.items.get(rest) else {
                rest -= set.items.len();
                continue;
            };
            let first = || Box::new(Terms::first(ceiling.scope.iter(), true, ""));
            let terms = self.terms[at as usize].get_or_init(first);
            return Some(Binding { ceiling, terms, branch, is_general: set.group.is_empty(), is_of_actor: false });
        }
        None
    }

    /// The ceilings that bind `branch`, the innermost first.
    pub fn bindings(&self, branch: usize) -> impl Iterator<Item = Binding<'_>> {
        self.links_from(self.by_branch[branch].link).filter_map(|link| self.binding(link.ceiling, link.branch as usize))
    }

    /// The others, which match `actor`.
    fn of_actor(&self, branch: usize, actor: &str) -> impl Iterator<Item = Binding<'_>> + use<'_> {
        let others = if actor.is_empty() { Vec::new() } else { self.unlinked(actor, self.by_branch[branch].link) };
        others.into_iter().filter_map(move |at| Some(Binding { is_of_actor: true, ..self.binding(at, branch)? }))
    }
}

impl Tree {
    /// Takes the limits in `fact`, if it has any that are not known yet.
    pub(super) fn note_limits(&mut self, fact: &Arc<Fact>) {
        let is_known = |last: &Edition| last.fact.event.index >= fact.event.index;
        if limits_in(fact).is_none() || self.editions.last().is_some_and(is_known) {
            return;
        }
        let (matching, links, by_branch) = Default::default();
        let mut edition = Edition { fact: fact.clone(), terms: Vec::new(), matching, links, by_branch };
        edition.terms.resize(edition.ceilings().count(), OnceLock::new());
        let bind = |at: usize| edition.bind(self.bound_through(at), &self.branches[at].handed.agent());
        let bound: usize = (0..self.branches.len()).map(bind).sum();
        self.bytes += bound + footprint::of_vec(&edition.terms) + footprint::of_fact(fact);
        self.editions.push(edition);
    }

    /// Notes the agent that `fact` names as acting.
    pub(super) fn note_actor(&mut self, fact: &Fact) {
        if let Some(number) = self.edition_number(fact.event.index).filter(|_| !fact.agent.is_empty()) {
            self.bytes += self.editions[number].meet(&fact.agent);
        }
    }

    /// Whether `branch` only gathers the top of a goal that names no first agent. An agent right in it is a first agent itself.
    pub(crate) fn is_nobodys(&self, branch: usize) -> bool {
        let branches = [0, branch].map(|at| &self.branches[at]);
        branches.iter().all(|branch| branch.origin == Origin::Gathered && branch.handed.name().is_empty())
    }

    /// The branch whose limits bind the branch `at` too.
    fn bound_through(&self, at: usize) -> Option<usize> {
        let branch = &self.branches[at];
        let is_first = branch.origin != Origin::Gathered && self.is_nobodys(branch.parent);
        (at > 0 && !is_first).then_some(branch.parent)
    }

    /// Binds the branch `at`, which has just been added.
    pub(super) fn bind(&mut self, at: usize) {
        let parent = self.bound_through(at);
        for edition in &mut self.editions {
            self.bytes += edition.bind(parent, &self.branches[at].handed.agent());
        }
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
        inherited.into_iter().chain(edition.bans().iter().filter(is_named)).min_by_key(|ban| due(ban))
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
        self.ceilings_at(branch, u32::MAX)
    }

    /// The same for work that begins with the event at `index`.
    pub fn ceilings_at(&self, branch: usize, index: u32) -> Vec<&Ceiling> {
        let mut ceilings: Vec<&Ceiling> =
            self.bindings(Site { branch, index, actor: "" }).map(|it| it.ceiling).collect();
        ceilings.reverse();
        ceilings
    }

    /// The index of the event whose limits bind the work that the event at `index` reports.
    pub fn start_of(&self, index: u32) -> u32 {
        self.reported_by(index).map_or(index, |item| self.site(&self.items[item]).index)
    }

    /// Whether any ceiling at `index` lists `tool` for a capability, wherever that ceiling binds.
    pub(super) fn may_have_capability(&self, tool: &str, index: u32) -> bool {
        let mut defined =
            self.edition_at(index).into_iter().flat_map(Edition::ceilings).flat_map(|it| &it.capabilities);
        defined.any(|capability| any_matches(&capability.tools, tool))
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
