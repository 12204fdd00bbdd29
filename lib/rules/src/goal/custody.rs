//! A goal's content: how long it is kept, and what is gone.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    mem::{replace, take},
    sync::Arc,
};

use counterfoil_proto::{
    Duration,
    event::{Erased, event::Kind},
    time::span_nanos,
};
use counterfoil_record::{Contents, Fact, Fields};

use super::{GoalState, lasting::Lasting};
use crate::retention::{RetentionPolicy, Retentions, retention};

/// The content that a goal's erasures have taken.
#[derive(Clone, Default)]
struct Gone {
    /// The indexes of the events that have lost all of it.
    events: HashSet<u32>,
    /// By index, the names of the fields that others have lost.
    fields: HashMap<u32, HashSet<String>>,
}

impl Gone {
    fn add(&mut self, erased: &Erased) {
        self.events.extend(&erased.events);
        erased.quoting.iter().for_each(|it| self.fields.entry(it.event).or_default().extend(it.fields.iter().cloned()));
    }

    /// Takes the erased values out of the `fields` of the event at `index`.
    fn hide(&self, index: u32, mut fields: Fields) -> Fields {
        let (is_whole, names) = (self.events.contains(&index), self.fields.get(&index));
        let gone = fields.iter_mut().filter(|(name, _)| is_whole || names.is_some_and(|names| names.contains(*name)));
        gone.for_each(|(_, value)| *value = None);
        fields
    }
}

#[derive(Default)]
pub(super) struct Custody {
    retentions: Retentions,
    erased: Arc<Gone>,
    /// By index, whether the rules have seen any of an event's values.
    is_read: Vec<bool>,
    has_read_erased: bool,
}

impl GoalState {
    /// Runs `work`, and notes whose content it reads. It gets no erased values, even if the bytes are still there.
    pub(super) fn reading<T>(&mut self, contents: Contents<'_>, work: impl FnOnce(&mut Self, Contents<'_>) -> T) -> T {
        let (erased, is_read) = (self.custody.erased.clone(), RefCell::new(take(&mut self.custody.is_read)));
        let watched = |index: u32| {
            let fields = erased.hide(index, contents(index));
            if fields.values().any(Option::is_some) {
                let (mut is_read, at) = (is_read.borrow_mut(), index as usize);
                let size = is_read.len().max(at + 1);
                is_read.resize(size, false);
                is_read[at] = true;
            }
            fields
        };
        let result = work(self, &watched);
        self.custody.is_read = is_read.into_inner();
        result
    }

    /// Fixes the retention of the event that has just been taken, and notes what it erases.
    pub(super) fn note_custody(&mut self, fact: &Fact) {
        let (index, tree, custody) = (fact.event.index, &self.reported, &mut self.custody);
        if fact.fields > 0 {
            let in_force = tree.branches[tree.place_of(index).unwrap_or_default().branch].terms.retention;
            custody.retentions.fix(index, tree.opening.scope().and_then(retention), in_force);
        }
        if let Some(Kind::Erased(erased)) = &fact.kind {
            Arc::make_mut(&mut custody.erased).add(erased);
            let mut touched = erased.events.iter().chain(erased.quoting.iter().map(|it| &it.event));
            custody.has_read_erased |= touched.any(|it| custody.is_read.get(*it as usize) == Some(&true));
            self.lasting.extend(erased.findings.iter().filter_map(|finding| Lasting::stated(finding, index)));
        }
    }

    /// If content has been erased since it was read, takes the records again, so that no more is known here than a verifier
    /// could know.
    pub(super) fn forget_erased(&mut self, contents: Contents<'_>) {
        if self.custody.has_read_erased {
            let mut fresh = Self::new((*self.reported.options).clone());
            (fresh.goal, fresh.group) = (take(&mut self.goal), take(&mut self.group));
            fresh.custody.erased = take(&mut self.custody.erased);
            let facts = replace(self, fresh).facts().to_vec();
            facts.into_iter().for_each(|fact| self.push_fact(fact, contents));
        }
    }

    /// Whether the event at `index` has lost any of its content.
    pub(crate) fn is_erased(&self, index: u32) -> bool {
        self.custody.erased.events.contains(&index) || self.custody.erased.fields.contains_key(&index)
    }

    /// `contents` without the values that have been erased, even if their bytes are still there.
    pub fn unerased<'a>(&self, contents: Contents<'a>) -> impl Fn(u32) -> Fields + use<'a> {
        let erased = self.custody.erased.clone();
        move |index| erased.hide(index, contents(index))
    }

    /// How many content fields the event at `index` still has.
    pub fn fields(&self, index: u32) -> usize {
        let Gone { events, fields } = &*self.custody.erased;
        let all = if events.contains(&index) { 0 } else { self.facts()[index as usize].fields };
        all.saturating_sub(fields.get(&index).map_or(0, HashSet::len))
    }

    /// From each index on, the least retention of the ceilings that bind the goal.
    fn least_retentions(&mut self, contents: Contents<'_>) -> Vec<(u32, Option<Duration>)> {
        match self.reported.has_ceilings() {
            true => self.placed(contents).least_retentions(!self.needs_inference() || self.is_whole()),
            false => Vec::new(),
        }
    }

    /// The longest time for which a ceiling has had the goal's content kept, at any point in the goal.
    pub fn least_retention(&mut self, contents: Contents<'_>) -> Option<Duration> {
        self.least_retentions(contents).into_iter().filter_map(|(_, least)| least).max_by_key(|kept| span_nanos(*kept))
    }

    /// For each event, for how long after its arrival its content is kept. `None` is for good. The input of a request that
    /// lapsed is due at once.
    pub fn retentions(&mut self, policy: RetentionPolicy, contents: Contents<'_>) -> Vec<Option<Duration>> {
        let least = self.least_retentions(contents);
        let (goal, tree) = (&*self, &self.reported);
        let retention = |index: u32| {
            let request = tree.reported_by(index).filter(|_| goal.facts()[index as usize].is_asked);
            if request.and_then(|item| tree.course(&tree.items[item])?.ruling()).is_some_and(|decided| decided.lapsed) {
                return Some(Duration::default());
            }
            let (stated, then) =
                (goal.custody.retentions.of(index, policy)?, least.partition_point(|it| it.0 <= index));
            // The ceilings of its arrival bind, and so do those that the goal has now.
            let least = [then.checked_sub(1).map(|at| &least[at]), least.last()].into_iter().flatten();
            least.filter_map(|(_, least)| *least).chain([stated]).max_by_key(|kept| span_nanos(*kept))
        };
        (0..self.size()).map(retention).collect()
    }
}
