//! The one model of a goal.

mod custody;
mod effort;
mod inference;
mod lasting;
mod verdict;
mod waiting;

use std::{
    collections::{HashMap, HashSet},
    mem::take,
    sync::Arc,
};

use counterfoil_proto::event::{Record, event::Kind};
use counterfoil_record::{Contents, Fact, is_reported};

pub use self::effort::Reach;
use self::{custody::Custody, inference::Inference, lasting::Lasting, waiting::Waiting};
use crate::{
    footprint,
    opening::Opening,
    tree::{Lookup, Options, Tree},
    work::Amounts,
};

/// All that a goal's records say. It takes them in the ledger's order, and can be kept and continued.
///
/// It changes only by being given records, the ledger's own among them. So it can be dropped at any time and built again,
/// and its findings and decisions are then the same, whenever it was asked for any in between.
pub struct GoalState {
    pub(crate) goal: String,
    pub(crate) group: String,
    pub(crate) ids: HashMap<Box<str>, u32>,
    /// The tree by the parents that events name. It is always up to date, and decisions are tried on it.
    pub(crate) reported: Arc<Tree>,
    pub(crate) waiting: Waiting,
    /// The ids of the spans that events name as lying around them.
    named_spans: HashSet<String>,
    has_spans: bool,
    inference: Inference,
    /// What is broken, and no item of the reported tree shows.
    lasting: Vec<Lasting>,
    /// The index of each stop that was given at the ledger, by the id of its branch.
    pub(crate) stops: HashMap<String, u32>,
    custody: Custody,
    /// If it has a mandate, all the money that events have claimed without a decision of the ledger's.
    pub(crate) unallowed: Amounts,
    /// Whether the ledger has recorded that it took its mandate past a budget.
    pub(crate) is_overdrawn: bool,
    /// The memory that its facts take, and the most that one of them does.
    fact_bytes: usize,
    largest_fact: usize,
}

impl Default for GoalState {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl GoalState {
    /// A goal with no records yet.
    pub fn new(options: Options) -> Self {
        Self {
            reported: Arc::new(Tree::new(&Arc::default(), &Arc::new(options), &[], Arc::default())),
            goal: String::new(),
            group: String::new(),
            ids: HashMap::new(),
            waiting: Waiting::default(),
            named_spans: HashSet::new(),
            has_spans: false,
            inference: Inference::default(),
            lasting: Vec::new(),
            stops: HashMap::new(),
            custody: Custody::default(),
            unallowed: Amounts::default(),
            is_overdrawn: false,
            fact_bytes: 0,
            largest_fact: 0,
        }
    }

    /// How many records it has taken.
    pub fn size(&self) -> u32 {
        self.reported.size()
    }

    /// About how many bytes of memory it holds. Reading that takes constant time. It can grow with no new record, when a verdict
    /// or a decision needs the placed tree.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.fact_bytes
            + footprint::of_map(&self.ids)
            + self.reported.footprint()
            + self.inference.footprint()
            + footprint::BREACH * self.lasting.len()
    }

    /// The group of writers to which the goal belongs.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// Its records.
    pub fn facts(&self) -> &[Arc<Fact>] {
        &self.reported.facts
    }

    /// Takes the goal's next record. `contents` must give the content of that and of all earlier ones.
    pub fn push(&mut self, mut record: Record, contents: Contents<'_>) {
        if self.size() == 0 {
            self.goal = record.event.as_mut().map(|event| take(&mut event.goal)).unwrap_or_default();
            self.group = take(&mut record.group);
        }
        self.push_fact(Arc::new(Fact::new(self.size(), record)), contents);
    }

    fn push_fact(&mut self, fact: Arc<Fact>, contents: Contents<'_>) {
        let index = fact.event.index;
        let bytes = footprint::of_fact(&fact);
        (self.fact_bytes, self.largest_fact) = (self.fact_bytes + bytes, self.largest_fact.max(bytes));
        let freeze =
            self.needs_inference().then(|| self.inference.freeze(&self.reported, self.is_whole(), fact.received));
        let (was_awaited, was_out_of_order) = (self.waiting.awaits(&fact.event.id), self.clear_out_of_order());
        self.ids.entry(fact.event.id.as_str().into()).or_insert(index);
        let has_span = self.note_span(&fact);
        let opening = self.hear_opening(&fact);
        let (has_new_opening, claimed) = (opening.is_some(), self.claimed());
        self.reading(contents, |goal, contents| {
            match opening {
                Some(opening) => goal.reopen(opening, Some(&fact), contents),
                None => goal.add(&fact, contents),
            }
            if matches!(fact.kind, Some(Kind::Limits(_))) && goal.reported.lacks_budgets() {
                goal.reopen(goal.reported.opening.clone(), None, contents);
            }
            goal.check_unplaced(index, contents);
        });
        self.note_draw(&fact, claimed);
        self.note_custody(&fact);
        if let Some(Kind::Stopped(_)) = fact.kind {
            self.stops.entry(fact.parent.clone()).or_insert(index);
        }

        if has_span || has_new_opening || was_awaited || self.may_move_work(&fact) {
            self.inference.start_over(&self.reported, freeze.flatten());
        }
        self.has_spans |= has_span || was_out_of_order;
    }

    /// The most money that the goal may have spent or reserved, if it has a mandate.
    fn claimed(&self) -> Option<Amounts> {
        let tree = &self.reported;
        self.mandate().map(|_| tree.budgets[0].below.claimed().plus(&tree.unplaced).money)
    }

    /// Notes what `fact` has added to what was claimed `before` it.
    fn note_draw(&mut self, fact: &Fact, before: Option<Amounts>) {
        self.is_overdrawn |= matches!(fact.kind, Some(Kind::Overdrawn(_)));
        if let Some(mut added) = self.claimed().filter(|_| !matches!(fact.kind, Some(Kind::Decided(_)))) {
            added -= &before.unwrap_or_default();
            added.amounts().iter().for_each(|money| self.unallowed += &Amounts::of(Some(money)));
        }
    }

    /// Whether inference must see `fact`, which the reported tree has just taken, though it is no span and ends no wait.
    fn may_move_work(&self, fact: &Fact) -> bool {
        let (tree, index) = (&self.reported, fact.event.index);
        let Some(place) = tree.place_of(index) else { return true };
        let is_end = || tree.reported_by(index).is_some_and(|item| tree.items[item].fact.event.index != index);
        let is_proxied =
            || tree.reported_by(index).and_then(|item| tree.items[item].fact.call()).is_some_and(|call| call.mcp);
        match &fact.kind {
            // A request is not placed without its decision.
            Some(Kind::Decided(_)) => self.inference.has_placed(index.saturating_sub(1)),
            // A ceiling may count in a branch that only inference shows.
            Some(Kind::Limits(_)) => true,
            Some(Kind::Settled(_)) => place.is_under_span,
            // A span may have the tokens that come with the end of a step.
            Some(Kind::Step(step)) if self.has_spans && step.cost.is_some() && is_end() => true,
            // The times of its start and its end show which span it lies in.
            Some(Kind::ToolCall(call)) if self.has_spans && (call.mcp || is_proxied()) => true,
            Some(kind) if !is_reported(Some(kind)) => false,
            _ => place.is_under_span || tree.opening.event.is_none() || tree.is_out_of_order,
        }
    }

    /// Whether the last event came out of order. From then on the goal is placed by inference, as one with spans is.
    fn clear_out_of_order(&mut self) -> bool {
        self.reported.is_out_of_order && take(&mut Arc::make_mut(&mut self.reported).is_out_of_order)
    }

    /// Whether `fact` is a span, or brings an event together with the span that it names.
    fn note_span(&mut self, fact: &Fact) -> bool {
        let names_known_span = !fact.span.is_empty() && self.ids.contains_key(fact.span.as_str());
        if !fact.span.is_empty() && !names_known_span {
            self.named_spans.insert(fact.span.clone());
        }
        let is_named = !self.named_spans.is_empty() && self.named_spans.remove(&fact.event.id);
        fact.traced.is_some() || names_known_span || is_named
    }

    /// The goal's opening with what `fact` says of it, if that changes how the goal is judged.
    fn hear_opening(&mut self, fact: &Fact) -> Option<Arc<Opening>> {
        let (opening, conflict) = self.reported.opening.hear(fact);
        let (event, also) = (Some(fact.event.index), Some(self.reported.opening.first));
        self.lasting.extend(conflict.map(|breach| Lasting { event, also, breach }));
        opening.map(Arc::new)
    }

    /// Adds `fact` to the reported tree.
    fn add(&mut self, fact: &Arc<Fact>, contents: Contents<'_>) {
        let (tree, lookup) = (Arc::make_mut(&mut self.reported), Lookup { ids: &self.ids, contents });
        let index = fact.event.index;
        tree.note(fact.clone());
        match self.ids.get(fact.parent.as_str()).filter(|parent| **parent <= index) {
            _ if fact.parent.is_empty() || tree.opening.event == Some(index as usize) => tree.link(index, None, lookup),
            Some(parent) => tree.link(index, Some(*parent), lookup),
            None => self.waiting.add(fact),
        }
        for child in self.waiting.release(&fact.event.id, &tree.facts) {
            tree.link(child, Some(index), lookup);
        }
        tree.check_touched(lookup);
    }

    /// Builds the reported tree again, under the `opening` that a `new` fact brings or for new ceilings. What the old one showed is
    /// kept. An opening has few fields, and each is news once, so a producer can make this happen a bounded number of times.
    fn reopen(&mut self, opening: Arc<Opening>, new: Option<&Arc<Fact>>, contents: Contents<'_>) {
        self.lasting.extend(self.reported.lasting());
        let facts: Vec<Arc<Fact>> = self.facts().iter().chain(new).cloned().collect();
        let mut tree = Tree::new(&opening, &self.reported.options, &facts, Arc::default());
        let last = facts.len() as u32 - 1;
        // New ceilings change nothing for earlier work, which is therefore checked just as it was.
        tree.checked_before = if new.is_some() { last } else { self.reported.checked_before };
        (self.reported, self.waiting) = (Arc::new(tree), Waiting::default());
        facts.iter().for_each(|fact| self.add(fact, contents));
        if new.is_some() {
            (0..last).for_each(|index| self.check_unplaced(index, contents));
        }
    }

    fn check_unplaced(&mut self, index: u32, contents: Contents<'_>) {
        let breaches = self.reported.check_unplaced(index, contents).into_iter();
        self.lasting.extend(breaches.map(|(call, breach)| Lasting { event: Some(call), also: None, breach }));
    }

    /// Whether the reported tree leaves the place of any event open.
    pub(crate) fn needs_inference(&self) -> bool {
        let tree = &self.reported;
        self.has_spans
            || tree.is_out_of_order
            || tree.opening.event.is_none()
            || !self.waiting.is_empty()
            || tree.has_parked()
    }

    fn is_whole(&self) -> bool {
        self.waiting.is_whole(self.reported.opening.event.is_some())
    }
}
