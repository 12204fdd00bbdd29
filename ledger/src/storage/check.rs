//! Rebuilding every hash from the stored records and content, and naming what does not fit.

use std::collections::BTreeSet;

use counterfoil_forest::{Error, Forest, Goal, Order, TreeHead};
use counterfoil_proto::event::{Erased, Event, event::Kind};
use counterfoil_record::{entry, goal_key, read_record, rebuild_root};
use counterfoil_tlog::{GoalKey, Hash, Head, merkle::Frontier};

use super::{
    EventReader, Location, Point, Revived, Storage,
    bucket::Link,
    disk::{
        Slot, damaged,
        journal::{self, Trailer},
    },
    goals_left_in_packs, has_unfinished_erasure, is_retired,
    packs::Marks,
    retirement,
};

/// The root log is rebuilt in perfect subtrees of this many leaves, so that it need not fit in memory.
const SUBTREE: usize = 1 << 16;

const REVIVED: &str =
    "A file from a backup may have brought that back; serve the ledger, and its background check removes it again";

fn require(holds: bool, why: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Damaged(why())) }
}

/// What is wrong, if `result` is damage. Any other error is passed on.
pub(crate) fn damage_in<T>(result: Result<T, Error>) -> Result<Option<String>, Error> {
    match result {
        Ok(_) => Ok(None),
        Err(Error::Damaged(why) | Error::OutOfRange(why)) => Ok(Some(why)),
        Err(other) => Err(other),
    }
}

/// Reads one event, whose record must hash to `leaf` and whose content must match the record. Returns the events that are said
/// to have erased any of it, and whether any field is left.
fn read(reader: &mut EventReader<'_>, at: Location, leaf: Option<Hash>) -> Result<(Vec<u32>, bool), Error> {
    let sealed = reader.checked(at, leaf)?;
    let erasures =
        entry(0, u64::MAX, sealed.record, Some(sealed.content)).and_then(|_| sealed.erasures()).map_err(damaged)?;
    let has_content = sealed.salted().count() > erasures.len();
    Ok((erasures, has_content))
}

/// The check of one goal, a head at a time. The goal may grow and lose content in between.
pub(crate) struct GoalCheck {
    goal: Goal,
    pub id: String,
    /// The number of events that it had at the start.
    size: u64,
    frontier: Frontier,
    /// The events that have lost content, each with the event that is said to record that and has not been read yet.
    unexplained: BTreeSet<(u32, u32)>,
    /// For each event so far, whether it has been seen to have content.
    has_content: Vec<bool>,
    /// The erasures whose content is there all the same.
    pub revived: Vec<Revived>,
    /// Whether the directory is on a bucket, and so need not have every pack.
    is_cache: bool,
    /// How many events have been passed over, because only the bucket has them.
    remote: u64,
    /// Whether any event has not been read. It may be the one that records an erasure.
    is_partial: bool,
    was_retirement_published: bool,
}

impl GoalCheck {
    pub fn new(forest: &Forest, goal: Goal) -> Result<Self, Error> {
        let id = String::from_utf8_lossy(&goal.label).into_owned();
        require(
            (is_retired(&goal) || GoalKey::of(&id) == goal.key) && forest.tree_id(goal.key)? == Some(goal.tree_id),
            || "its key does not lead to it".into(),
        )?;
        let was_retirement_published =
            is_retired(&goal) && Marks::load(forest)?.retired <= Point::of(&forest.last_tree_head()?).commit;
        let size = forest.tree(goal.tree_id).size()?;
        let (is_cache, (frontier, unexplained, remote)) = (Link::load(forest)?.is_some(), Default::default());
        Ok(Self {
            goal,
            id,
            size,
            frontier,
            unexplained,
            has_content: Vec::new(),
            revived: Vec::new(),
            is_cache,
            remote,
            is_partial: false,
            was_retirement_published,
        })
    }

    pub fn is_done(&self) -> bool {
        self.frontier.size() >= self.size
    }

    fn event(
        &mut self,
        storage: &Storage,
        forest: &Forest,
        reader: &mut EventReader<'_>,
        at: Location,
        leaf: Hash,
    ) -> Result<(), Error> {
        if is_retired(&self.goal) {
            // Its last event may have had no head when the check began.
            let fits = u64::from(at.index) + 1 < self.size
                || !self.was_retirement_published
                || retirement(forest, at.tree_id)?.is_some_and(|record| Hash::leaf(&record) == leaf);
            return require(fits, || "its id is gone, and its last event does not retire it".into());
        }
        if self.is_cache && reader.is_remote(at)? {
            (self.remote, self.is_partial) = (self.remote + 1, true);
            return Ok(());
        }
        // An erasure counts even if its own content is lost, as it is in a file from before it.
        let record = read_record(reader.read_proven(at, leaf, false)?.record).map_err(damaged)?;
        let event = record.event.unwrap_or_default();
        if let Some(Kind::Erased(erased)) = &event.kind {
            let events = erased.events.iter().chain(erased.quoting.iter().map(|quoting| &quoting.event));
            events.for_each(|event| _ = self.unexplained.remove(&(*event, at.index)));
            if !self.is_cache && self.has_any_of(forest, reader, erased)? {
                self.revived.push(Revived::Content { goal: self.goal.key, by: at.index, erased: (**erased).clone() });
            }
        }
        let (erasures, has_content) = read(reader, at, Some(leaf))?;
        self.has_content.resize(at.index as usize, false);
        self.has_content.push(has_content);
        // An erasure at or past `size` came after the start of the check, or is in the journal alone as yet.
        self.unexplained.extend(erasures.into_iter().filter(|by| u64::from(*by) < self.size).map(|by| (at.index, by)));
        let is_indexed = goal_key(&event) == self.goal.key && storage.fingerprints.of(&event.id) == at.slot.fingerprint;
        require(is_indexed, || "the index does not match its record".into())
    }

    /// Whether any of the content is there that `erased` has taken.
    fn has_any_of(&self, forest: &Forest, reader: &mut EventReader<'_>, erased: &Erased) -> Result<bool, Error> {
        let (tree_id, has_content) =
            (self.goal.tree_id, |index: u32| self.has_content.get(index as usize) == Some(&true));
        for quoting in erased.quoting.iter().filter(|quoting| has_content(quoting.event)) {
            let (index, mut tree) = (quoting.event, forest.tree(tree_id));
            let slot = Slot::in_segment(&*tree.segment(index.into())?, index.into())?;
            let fields = reader.read(Location { tree_id, index, slot }, true)?.content().map_err(damaged)?;
            if quoting.fields.iter().any(|name| fields.get(name).is_some_and(Option::is_some)) {
                return Ok(true);
            }
        }
        Ok(erased.events.iter().copied().any(has_content))
    }

    /// Checks the events of the next head, gives `report` each that is damaged, and returns how many there were. After damage in
    /// the tree itself, the check cannot go on.
    pub fn step(
        &mut self,
        storage: &Storage,
        forest: &Forest,
        report: &mut dyn FnMut(u32, String),
    ) -> Result<u64, Error> {
        let (mut tree, mut reader) = (forest.tree(self.goal.tree_id), EventReader::new(storage, forest));
        let segment = tree.segment(self.frontier.size())?;
        let (start, end) = (segment.range.start, segment.range.end);
        for (slot, index) in Slot::read(&mut tree, start..end)?.into_iter().zip(start as u32..) {
            let (at, leaf) = (Location { tree_id: self.goal.tree_id, index, slot }, segment.leaf(index.into()));
            match self.event(storage, forest, &mut reader, at, leaf) {
                // It has been retired since the check began.
                Err(Error::Gone(_)) => self.is_partial = true,
                checked => damage_in(checked)?.into_iter().for_each(|why| report(index, why)),
            }
        }
        require(segment.continues(&mut self.frontier), || {
            format!("the tree's nodes over events {start} to {} are wrong", end - 1)
        })?;
        let head = (Head { goal: self.goal.key, size: end, root: self.frontier.root() }, self.goal.tree_id);
        let logged = forest.heads(segment.position..segment.position.saturating_add(1))?;
        require(logged == [head], || format!("events {start} to {} do not make their head in the root log", end - 1))?;
        if let Some((index, _)) = self.unexplained.first().filter(|_| self.is_done() && !self.is_partial) {
            report(*index, "it has lost its content, and no event records that erasure".into());
        }
        Ok(end - start)
    }
}

/// How much [`all`] has read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub goals: u64,
    pub events: u64,
    /// Those of the events that only the bucket has, and of which only the hashes were checked.
    pub remote: u64,
    heads: u64,
    damages: u64,
}

/// Checks a store that nobody writes to, and gives `report` each damage. It goes on after one wherever it can.
pub(crate) fn all(
    storage: &Storage,
    forest: &Forest,
    report: &mut dyn FnMut(String),
    progress: &dyn Fn(Counts),
) -> Result<(), Error> {
    let mut check = FullCheck { storage, forest, report, progress, counts: Counts::default() };
    let (tree_head, mut from) = (forest.last_tree_head()?, 0);
    while let goals @ [.., last] = &forest.goals(from..=u64::MAX, Order::OldestFirst, 1000)?[..] {
        for goal in goals {
            let checked = check.goal(goal);
            check.note(|| format!("goal {:?}", String::from_utf8_lossy(&goal.label)), checked)?;
        }
        from = last.tree_id + 1;
    }
    let Counts { events, heads, damages, .. } = check.counts;
    let accounted = require((events, heads) == (tree_head.leaves, tree_head.size) || damages > 0, || {
        format!(
            "it covers {} events in {} heads, and the goals have {events} in {heads}",
            tree_head.leaves, tree_head.size
        )
    });
    check.note(|| "the root log".into(), accounted.and_then(|()| root_log(forest, &tree_head)))?;
    check.retired_goals()?;
    check.unpublished(&tree_head)
}

struct FullCheck<'a> {
    storage: &'a Storage,
    forest: &'a Forest,
    report: &'a mut dyn FnMut(String),
    progress: &'a dyn Fn(Counts),
    counts: Counts,
}

impl FullCheck<'_> {
    /// Reports `result` if it is damage, and passes on any other error.
    fn note<T>(&mut self, place: impl FnOnce() -> String, result: Result<T, Error>) -> Result<(), Error> {
        if let Some(why) = damage_in(result)? {
            self.counts.damages += 1;
            (self.report)(format!("{}: {why}", place()));
        }
        (self.progress)(self.counts);
        Ok(())
    }

    fn goal(&mut self, goal: &Goal) -> Result<(), Error> {
        self.counts.goals += 1;
        let mut check = GoalCheck::new(self.forest, goal.clone())?;
        let id = check.id.clone();
        while !check.is_done() {
            let events = check.step(self.storage, self.forest, &mut |index, why| {
                self.counts.damages += 1;
                (self.report)(format!("goal {id:?}, event {index}: {why}"));
            })?;
            (self.counts.events, self.counts.heads) = (self.counts.events + events, self.counts.heads + 1);
            (self.progress)(self.counts);
        }
        self.counts.remote += check.remote;
        if !check.revived.is_empty() && !has_unfinished_erasure(self.forest, std::slice::from_ref(&id))? {
            self.note(
                || format!("goal {id:?}"),
                require(false, || format!("it has content that was erased. {REVIVED}")),
            )?;
        }
        let leaves = self.forest.tree(goal.tree_id).leaves(0..check.size)?;
        require(rebuild_root(&leaves) == check.frontier.root(), || "rs_merkle makes another root of its events".into())
    }

    /// Looks for retired goals in the packs.
    fn retired_goals(&mut self) -> Result<(), Error> {
        let due = goals_left_in_packs(self.forest)?;
        for pack in 0..Marks::load(self.forest)?.next_pack {
            let is_overlooked =
                |it: &Revived| matches!(it, Revived::Goal { tree_id, .. } if !due.contains(&Some(*tree_id)));
            let is_clean =
                due.contains(&None) || !self.storage.revived_in(self.forest, pack)?.0.iter().any(is_overlooked);
            self.note(
                || format!("pack {pack}"),
                require(is_clean, || format!("it has a goal that was retired. {REVIVED}")),
            )?;
        }
        Ok(())
    }

    /// The events that were synced just before the ledger stopped, and are in no tree yet.
    fn unpublished(&mut self, tree_head: &TreeHead) -> Result<(), Error> {
        let mut reader = EventReader::new(self.storage, self.forest);
        for commit in Point::of(tree_head).commit + 1..=Trailer::last(self.forest)?.commit {
            journal::replay(self.forest, commit, |slot, record| {
                self.counts.events += 1;
                let Event { goal, id, .. } = read_record(record).ok().and_then(|it| it.event).unwrap_or_default();
                let checked = read(&mut reader, Location { tree_id: 0, index: 0, slot }, None);
                self.note(|| format!("goal {goal:?}, the event with the id {id:?}"), checked)
            })?;
        }
        Ok(())
    }
}

/// Checks the root log's leaves against its heads, its nodes against its leaves, and every checkpoint against those.
fn root_log(forest: &Forest, last: &TreeHead) -> Result<(), Error> {
    let (mut log, mut frontier, mut leaves, mut subtrees) = (forest.log(), Frontier::default(), Vec::new(), Vec::new());
    while frontier.size() < last.size {
        let segment = log.segment(frontier.size())?;
        for ((head, _), position) in forest.heads(segment.range.clone())?.into_iter().zip(segment.range.clone()) {
            require(head.leaf() == segment.leaf(position), || format!("head {position} does not make its leaf hash"))?;
            leaves.push(head.leaf());
            if leaves.len() == SUBTREE {
                subtrees.push(rebuild_root(&std::mem::take(&mut leaves)));
            }
        }
        require(segment.continues(&mut frontier), || {
            format!("its nodes from head {} on are wrong", segment.range.start)
        })?;
        let tree_head = forest.tree_head_at_or_before(frontier.size())?;
        require(tree_head.size < frontier.size() || tree_head.root == frontier.root(), || {
            format!("the checkpoint of size {} has another root", tree_head.size)
        })?;
    }
    subtrees.extend((!leaves.is_empty()).then(|| rebuild_root(&leaves)));
    require(rebuild_root(&subtrees) == last.root, || "its heads do not make the root of the last checkpoint".into())
}
