//! The delegation tree: who handed what to whom, what that cost, and which rules it broke.
//!
//! A tree takes one event at a time, in two steps. [`attach`] puts the event in its place, with all that waited for it.
//! [`touched`] then books and checks each piece of work that this touched. What it finds to be broken is never taken back.
//! The rules are in [`checks`], and keep what they remember in the tree. Nothing here recurses, so any depth is safe.

mod attach;
mod budgets;
mod calls;
pub(crate) mod checks;
mod item;
mod limits;
mod placed;
mod spans;
mod touched;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    iter::successors,
    sync::Arc,
};

pub(crate) use budgets::{Budget, CeilingDays, too_deep};
use counterfoil_proto::{
    event::{Closed, Handover, Opened, Scope, event::Kind},
    ledger::Reference,
};
use counterfoil_record::{Contents, Fact};
pub(crate) use item::Found;
pub use item::{Branch, Item, Origin, Voucher, Work};
pub use limits::is_banned;
pub(crate) use limits::{Binding, Site};

use self::checks::{
    approvals::Approvals,
    identity::Identities,
    retries::Siblings,
    stops::{Clock, Order},
};
use crate::{
    footprint::{self, Footprint},
    opening::Opening,
    rule::Breach,
    scope::Terms,
    work::{Course, DailySpend, Handed, Moment, Spend, given_scope},
};

/// What a verdict depends on besides the goal.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether to believe the approvals that a producer reports. Otherwise work that rests on one is unknown.
    pub trust_claims: bool,
    /// By an agent's name, the scope that it has where it was given none.
    pub declared: BTreeMap<String, Scope>,
}

/// What the checks may look up while a tree takes an event.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'a> {
    /// The index of each event, by its id.
    pub ids: &'a HashMap<Box<str>, u32>,
    pub contents: Contents<'a>,
}

/// Where an event's children lie.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub branch: usize,
    /// The item of the nearest call in that branch.
    pub call: Option<u32>,
    /// The index of the nearest span in that branch that states a scope for the agents below it.
    pub label: Option<u32>,
    pub is_under_span: bool,
    /// Whether a step above it has a cost, which a span here may state again.
    pub is_under_model: bool,
    /// Whether a span above may have handed control back, so that `branch` is only the most that can be granted.
    pub is_unsure: bool,
    /// How many events lie around them.
    pub depth: u32,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    /// `None` while it waits for an ancestor.
    place: Option<Place>,
    /// The item that it reports.
    item: Option<u32>,
}

/// A goal's events, each in its branch.
#[derive(Clone, Default)]
pub struct Tree {
    /// In the ledger's order.
    pub(crate) facts: Vec<Arc<Fact>>,
    seen: Vec<Seen>,
    /// The root is first.
    pub(crate) items: Vec<Item>,
    /// The root is first, and a parent comes before its children.
    pub(crate) branches: Vec<Branch>,
    /// The root's is first.
    pub(crate) budgets: Vec<Budget>,
    pub(crate) opening: Arc<Opening>,
    pub(crate) options: Arc<Options>,
    /// The ledger's limits, in the order in which they came.
    editions: Vec<limits::Edition>,
    /// Whether the ledger had prices when any of its steps came.
    pub(crate) has_prices: bool,
    /// Whether inference has said where its spans lie. If not, it judges of a span only what holds wherever that lies.
    pub(crate) is_placed: bool,
    /// Work that the ledger allowed before this index was checked against what was known then, and is not checked again.
    pub(crate) checked_before: u32,

    /// The greatest depth of any place.
    pub(crate) deepest: u32,
    /// The events that wait for the one at an index to get its place.
    parked: HashMap<u32, Vec<u32>>,
    /// The items that are still to be checked.
    touched: Vec<usize>,
    /// The branches whose children are not in order of time.
    unsorted: BTreeSet<usize>,
    /// Whether reports came in another order than that of their times, where that decides how they are read.
    pub(crate) is_out_of_order: bool,
    calls: calls::Calls,
    spans: spans::Spans,
    /// At least all that the budgets lack, of events that wait and of spans.
    pub(crate) unplaced: Spend,
    /// What the whole goal spent, if it has a mandate.
    pub(crate) daily_spend: DailySpend,

    pub(crate) approvals: Approvals,
    pub(crate) identities: Identities,
    pub(crate) siblings: HashMap<(usize, String), Siblings>,
    pub(crate) stops: Vec<Order>,
    /// The indexes of the closes, as they arrived.
    pub(crate) closes: Vec<u32>,
    /// The messages to others than a parent or a subagent.
    pub(crate) messages: Vec<usize>,
    /// By the item of a settlement, that of its work.
    settlements: HashMap<usize, usize>,
    /// What is broken for good.
    pub(crate) breaches: Vec<Found>,
    /// By item, what cannot be judged so far.
    pub(crate) doubts: BTreeMap<usize, Vec<Breach>>,
    /// The memory that its items, branches and indexes point to, added up as they are made.
    bytes: usize,
}

impl Tree {
    /// A tree that has only its root. The root is held by the agent of the first `opened` event among `facts`, or else by
    /// the one to which `stand_in` hands the work.
    pub(crate) fn new(
        opening: &Arc<Opening>,
        options: &Arc<Options>,
        facts: &[Arc<Fact>],
        stand_in: Arc<Fact>,
    ) -> Self {
        let (fact, origin) = match opening.event {
            Some(index) => (facts[index].clone(), Origin::Opening),
            None if stand_in.event.id.is_empty() => (stand_in, Origin::Gathered),
            None => (stand_in, Origin::Promoted),
        };
        let mut said = match &fact.kind {
            Some(Kind::Opened(opened)) => Handover { to: opened.agent.clone(), ..Handover::default() },
            _ => fact.handover().cloned().unwrap_or_default(),
        };
        let declared = said.to.as_ref().and_then(|agent| options.declared.get(&agent.name));
        said.scope = said.scope.take().or_else(|| opening.scope().or(declared).cloned());
        let own = given_scope(&said);
        let terms = Terms::first(opening.scopes.iter().chain(own.as_deref()), own.is_some(), opening.person());
        let end_time = fact.event.end_time.filter(|_| origin == Origin::Promoted);
        let handed = Handed::new(Arc::new(Fact {
            event: Reference { end_time, ..fact.event.clone() },
            received: fact.received,
            kind: Some(Kind::Handover(Box::new(said))),
            ..Fact::default()
        }));
        let stated = opening.stated.as_ref().map_or(0, Footprint::footprint);
        let bytes = stated + opening.scopes.iter().map(Footprint::footprint).sum::<usize>();
        let mut tree = Self { opening: opening.clone(), options: options.clone(), bytes, ..Self::default() };
        // A branch gets a budget if any ceiling is ever to count there, so all are known from the start.
        facts.iter().for_each(|fact| tree.note_limits(fact));
        tree.add_branch(fact, 0, Branch::new(handed, origin, terms));
        tree
    }

    /// The branches, calls, steps and other events. The root is first.
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// The root is first, and a parent comes before its children.
    pub fn branches(&self) -> &[Branch] {
        &self.branches
    }

    /// Its events, in the ledger's order.
    pub fn facts(&self) -> &[Arc<Fact>] {
        &self.facts
    }

    pub(crate) fn size(&self) -> u32 {
        self.facts.len() as u32
    }

    /// The memory that it takes, without the facts that it was given.
    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.bytes
            + footprint::of_vec(&self.facts)
            + footprint::of_vec(&self.seen)
            + footprint::of_vec(&self.items)
            + footprint::of_vec(&self.branches)
            + footprint::of_vec(&self.budgets)
            + footprint::of_map(&self.calls.0)
            + footprint::of_map(&self.siblings)
            + footprint::BREACH * (self.breaches.len() + self.doubts.len())
    }

    /// What is said of the whole goal.
    pub fn opened(&self) -> Option<&Opened> {
        self.opening.stated.as_ref()
    }

    /// The person who gave the goal. Empty if none is named.
    pub fn person(&self) -> &str {
        self.opening.person()
    }

    /// The people who can stop the goal.
    pub fn stoppers(&self) -> &[String] {
        self.opened().map_or(&[], |opened| &opened.stoppers)
    }

    /// The name of each agent that held a branch, or that an event names as acting. Names repeat.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        let holders = self.branches.iter().map(|branch| branch.handed.name());
        holders.chain(self.identities.actors.iter().map(String::as_str)).filter(|name| !name.is_empty())
    }

    /// The tool of each call.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(Item::call).map(|call| call.said.tool.as_str())
    }

    /// `branch`, and each one above it.
    pub fn upward(&self, branch: usize) -> impl Iterator<Item = usize> {
        successors(Some(branch), |branch| (*branch > 0).then(|| self.branches[*branch].parent))
    }

    /// What to call a branch's holder in a sentence.
    pub(crate) fn name(&self, branch: usize) -> &str {
        Some(self.branches[branch].handed.name()).filter(|name| !name.is_empty()).unwrap_or("an unnamed agent")
    }

    /// The stops, whoever vouches for them.
    pub fn stops(&self) -> impl Iterator<Item = &Item> {
        self.stops.iter().filter(|order| order.clock != Clock::Heard).map(|order| &self.items[order.item])
    }

    /// Where and when the work of `item` began, or was first reported.
    pub(crate) fn site<'a>(&self, item: &'a Item) -> Site<'a> {
        let began = self.course(item).and_then(|course| course.began);
        // A span that hands work over may name the agent that gets it, and only inference tells which spans do.
        let is_named = item.fact.traced.is_none() || self.is_placed && item.carried.is_none();
        let (index, actor) = (began.map_or(item.fact.event.index, |it| it.index), &item.fact.agent);
        Site { branch: item.holder, index, actor: if is_named { actor } else { "" } }
    }

    /// The index of the last event that has said anything of the work of `item`.
    pub(crate) fn last_report(&self, item: &Item) -> u32 {
        let reports = item.call().into_iter().flat_map(|call| call.reports());
        let update = item.branch().and_then(|branch| self.branches[branch].handed.updates.last());
        let of_course = self.course(item).map_or(0, Course::last_index);
        reports.chain(update.map(|fact| &**fact)).map(|fact| fact.event.index).fold(of_course, u32::max)
    }

    /// The work that `item` settles, if it is a settlement.
    pub fn settled_by(&self, item: &Item) -> Option<&Item> {
        self.settlements.get(&(item.id as usize)).map(|work| &self.items[*work])
    }

    /// The first close that arrived.
    pub fn close(&self) -> Option<(&Fact, &Closed)> {
        let fact = &self.facts[*self.closes.first()? as usize];
        if let Some(Kind::Closed(closed)) = &fact.kind { Some((fact, closed)) } else { None }
    }

    /// The life of `item`, if it is a branch, a call or a step.
    pub fn course<'a>(&'a self, item: &'a Item) -> Option<&'a Course> {
        match &item.work {
            Work::Branch(branch) => Some(&self.branches[*branch].handed.course),
            Work::Call(call) => Some(&call.course),
            Work::Step(step) => Some(&step.course),
            Work::Other => None,
        }
    }

    fn course_mut(&mut self, item: usize) -> Option<&mut Course> {
        match &mut self.items[item].work {
            Work::Branch(branch) => Some(&mut self.branches[*branch].handed.course),
            Work::Call(call) => Some(&mut call.course),
            Work::Step(step) => Some(&mut step.course),
            Work::Other => None,
        }
    }

    /// When the work of `item` began and ended, by its producer's clock. `None` if it is no work, or did not run.
    pub fn span(&self, item: &Item) -> Option<(Moment, Option<Moment>)> {
        match item.work {
            Work::Branch(at) if matches!(self.branches[at].origin, Origin::Gathered | Origin::HandBack) => None,
            Work::Other => {
                let sent = matches!(item.fact.kind, Some(Kind::Message(_))).then(|| Moment::start(&item.fact))?;
                Some((sent, Some(sent)))
            }
            _ => self.course(item)?.span(),
        }
    }

    /// The event of `item`. That of a call has the end that any report gives. `None` for a branch that no event started.
    pub fn reference(&self, item: &Item) -> Option<Reference> {
        let (event, ended) =
            (&item.fact.event, item.call().filter(|call| call.is_merged()).and_then(|it| it.course.ended));
        let end_time = ended.map(|ended| ended.time).or(event.end_time);
        (!event.id.is_empty()).then(|| Reference { end_time, ..event.clone() })
    }

    /// Where the children of the event at `index` lie. `None` while it waits for an ancestor.
    pub(crate) fn place_of(&self, index: u32) -> Option<Place> {
        self.seen.get(index as usize)?.place
    }

    /// The item that the event at `index` reports.
    pub(crate) fn reported_by(&self, index: u32) -> Option<usize> {
        self.seen.get(index as usize)?.item.map(|item| item as usize)
    }

    /// The item that the event at `index` reports, or else that of the branch in which it lies.
    pub fn item_of(&self, index: u32) -> usize {
        self.reported_by(index).unwrap_or_else(|| self.branches[self.place_of(index).unwrap_or_default().branch].item)
    }

    /// The branch that the event at `index` belongs to. A handover, and the call that carried it, belong to the branch that
    /// they start.
    pub fn branch_of(&self, index: u32) -> usize {
        let item = &self.items[self.item_of(index)];
        item.carried.map_or(item.nearest_branch(), |branch| branch as usize)
    }

    /// Puts each branch's children in order of time.
    pub(crate) fn sort(&mut self) {
        for branch in std::mem::take(&mut self.unsorted) {
            self.branches[branch].children.sort_by_key(|child| self.items[*child as usize].fact.rank());
        }
    }

    /// Whether any event waits for an ancestor that has arrived, and has no place itself.
    pub(crate) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub(crate) fn is_sorted(&self) -> bool {
        self.unsorted.is_empty()
    }
}
