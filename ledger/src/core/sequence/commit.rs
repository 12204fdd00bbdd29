//! Giving each event its index, and making that durable.
//!
//! A [`Writer`] changes its memory first and the disk second. After any error it may be ahead of the disk, so it is
//! dropped, and a new one is loaded from whatever the disk turns out to hold.

use std::mem::take;

use counterfoil_forest::{Edge, Error, Forest, Growth};
use counterfoil_proto::{
    event::Event,
    ledger::{RecordCopy, Refusal},
};
use counterfoil_record::{
    Sealed, Sender, conflict, damaged_goal, goal_key, limits, read_record, retired_goal, too_large,
};
use counterfoil_redact::is_same_record;
use counterfoil_tlog::{GoalKey, Hash};

use super::{
    Arrivals,
    goals::{Handle, OpenGoals, Tree},
    limits::InForce,
    publish::publish,
    reader::{GoalReader, Stored},
    seal::{Indexed, Prepared},
};
use crate::{
    core::Replica,
    storage::{
        Location, Point,
        bucket::{Bucket, Link},
        disk::{
            Slot, content, damaged,
            journal::{self, Draft, Trailer},
            rows::{self, Changes, GROWN, MEMBERS, PACK_SCRUBS, RETAINED, SETTINGS, SUBJECTS, nanos},
        },
        group_of,
        packs::Marks,
    },
};

/// Where an event lies in its goal.
pub(crate) struct Sequenced {
    pub index: u32,
    pub leaf: Hash,
    pub resent: bool,
    pub secrets_removed: u32,
    pub names_mail_address: bool,
    /// The commit that has it.
    pub commit: u64,
    /// For a resend, the stored record, if its sender has asked for that.
    pub copy: Option<Box<RecordCopy>>,
}

pub(crate) type Outcomes = Vec<Result<Sequenced, Box<Refusal>>>;

pub(crate) struct Writer {
    edge: Edge,
    pub(super) goals: OpenGoals,
    content: content::Appender,
    draft: Draft,
    /// The last commit with events.
    last: Trailer,
    /// With a bucket, the last commit of any kind.
    link: Option<Link>,
    has_committed: bool,
    pub rows: Changes,
    pub limits: InForce,
    /// The goals that have been closed since this was last emptied.
    pub closed: Vec<GoalKey>,
}

impl Writer {
    /// Reads the state of the store, with the commits that no checkpoint covers yet.
    pub fn load(replica: &Replica, forest: &Forest, cache_bytes: usize) -> Result<Self, Error> {
        let (edge, last) = (Edge::load(forest)?, Trailer::last(forest)?);
        let mut goals = OpenGoals::new(cache_bytes);
        for commit in Point::of(edge.tree_head()).commit + 1..=last.commit {
            let Some(Trailer { time: first_seen, .. }) = Trailer::of(forest, commit)? else { continue };
            journal::replay(forest, commit, |slot, record| {
                let event = event_of(record)?;
                let (key, Event { goal, id, .. }) = (goal_key(&event), event);
                let slot = Slot { fingerprint: replica.storage.fingerprints.of(&id), ..slot };
                goals
                    .open_for_replay(forest, key, || Ok(Tree::New { id: goal, first_seen }))?
                    .push(slot, Hash::leaf(record));
                Ok(())
            })?;
        }
        let (mut draft, link) = (Draft::default(), Link::load(forest)?);
        let content = replica.storage.appender(forest)?;
        draft.restart(link.map_or(last.commit, |link| link.number) + 1, content.end());
        Ok(Self {
            edge,
            goals,
            content,
            draft,
            last,
            link,
            has_committed: false,
            rows: Changes::default(),
            limits: InForce::load(forest)?,
            closed: Vec::new(),
        })
    }

    /// The number of the last commit with events.
    pub fn committed(&self) -> u64 {
        self.last.commit
    }

    /// How many bytes all commits have added to the journal and the content files.
    pub fn written(&self) -> u64 {
        self.last.written
    }

    /// Whether the file to which it appends content has been deleted.
    pub fn has_lost_its_file(&self) -> bool {
        self.content.is_unlinked()
    }

    /// The latest checkpoint.
    pub fn published(&self) -> Point {
        Point::of(self.edge.tree_head())
    }

    /// How many events no checkpoint covers.
    pub fn unpublished(&self) -> usize {
        self.goals.tally.events
    }

    /// How many goals have such events.
    pub fn grown(&self) -> usize {
        self.goals.tally.grown.len()
    }

    /// How many events `goal` has. It can be [read](Self::reader) from now until the next commit.
    pub fn size(&mut self, forest: &Forest, goal: GoalKey) -> Result<u32, Error> {
        if !self.goals.cache.contains(&goal) && forest.tree_id(goal)?.is_none() {
            return Ok(0);
        }
        let open = self.goals.open(forest, goal, || Err(Error::Damaged(format!("goal {goal} has no tree"))))?;
        Ok(open.goal.ids.len() as u32)
    }

    pub fn reader<'a>(&'a self, replica: &'a Replica, forest: &'a Forest, goal: GoalKey) -> GoalReader<'a> {
        GoalReader { goal: self.goals.cache.peek(&goal), draft: &self.draft, stored: Stored::new(replica, forest) }
    }

    /// Takes away a `mark` that says that `goal` has grown.
    pub fn unmark(&mut self, goal: GoalKey, mark: Vec<u8>) {
        self.rows.delete(GROWN, mark);
        self.goals.cache.peek_mut(&goal).into_iter().for_each(|goal| goal.is_marked = false);
    }

    /// Commits at once if the open goals take too much memory.
    pub fn make_room(&mut self, replica: &Replica, forest: &Forest) -> Result<(), Error> {
        if self.goals.is_overfull() { self.commit(replica, forest, true) } else { Ok(()) }
    }

    /// Sequences those events of `batch` that have no `outcomes` yet. These hold only once [`Self::commit`] has returned.
    ///
    /// It stops before an event that is to be compared with one whose pack only the bucket has, and returns where that one lies. The
    /// first is compared wherever it lies if it `has_fetched`.
    pub fn stage(
        &mut self,
        replica: &Replica,
        forest: &Forest,
        batch: &Arrivals,
        outcomes: &mut Outcomes,
        mut has_fetched: bool,
    ) -> Result<Option<Location>, Error> {
        let mut stored = Stored::new(replica, forest);
        for event in &batch.events[outcomes.len()..] {
            stored.events.may_fetch = take(&mut has_fetched);
            self.make_room(replica, forest)?;
            outcomes.push(match event {
                // Damage is met only while reading, before anything has changed. It stays with its goal.
                Ok(event) => match self.sequence(replica, forest, &mut stored, event, batch) {
                    Err(error @ Error::Damaged(_)) => {
                        replica.storage.damage.suspect(Some(event.goal), &error);
                        Err(Box::new(damaged_goal()))
                    }
                    Err(Error::Remote(_)) if stored.events.missed.is_some() => return Ok(stored.events.missed),
                    Err(Error::Gone(_)) => {
                        let stranger = refusal_of_stranger(forest, event.goal, batch.sender())?;
                        Err(Box::new(stranger.unwrap_or_else(retired_goal)))
                    }
                    outcome => outcome?.map_err(Box::new),
                },
                Err(refusal) => Err(refusal.clone()),
            });
        }
        Ok(None)
    }

    /// Sequences events whose ids are known to be new, all in one commit. A full goal can still be stopped.
    pub fn stage_own(&mut self, forest: &Forest, batch: &Arrivals) -> Result<(), Error> {
        for event in batch.events.iter().flatten() {
            let new = || Ok(Tree::New { id: event_of(batch.sealed(event).record)?.goal, first_seen: batch.time() });
            let open = self.goals.open(forest, event.goal, new)?;
            push(open, &mut self.draft, &mut self.rows, event, batch.sealed(event));
        }
        Ok(())
    }

    /// Sequences the one event of `batch`, which retires its goal, and returns its record.
    pub fn stage_retirement(&mut self, forest: &Forest, goal: GoalKey, batch: &Arrivals) -> Result<Vec<u8>, Error> {
        // Nothing is left to count for its mandate.
        self.goals.cache.peek_mut(&goal).into_iter().for_each(|open| open.mandate = None);
        self.stage_own(forest, batch)?;
        self.goals.cache.peek_mut(&goal).into_iter().for_each(|open| open.is_retired = true);
        Ok(batch.events.iter().flatten().flat_map(|event| batch.sealed(event).record).copied().collect())
    }

    /// The number that the next commit will have.
    pub fn next_commit(&self) -> u64 {
        self.draft.commit
    }

    /// The group of the open `goal`, which has events.
    pub fn group(&mut self, replica: &Replica, forest: &Forest, goal: GoalKey) -> Result<String, Error> {
        let Some(open) = self.goals.cache.peek_mut(&goal) else { return Ok(String::new()) };
        Stored::new(replica, forest).group(open, &self.draft).map(str::to_owned)
    }

    /// The id of the open `goal`.
    pub fn id(&self, forest: &Forest, goal: GoalKey) -> Result<String, Error> {
        Ok(match self.goals.cache.peek(&goal).map(|open| &open.tree) {
            Some(Tree::Created(tip)) => String::from_utf8_lossy(&forest.goal_with_tree(tip.tree_id())?.label).into(),
            Some(Tree::New { id, .. }) => id.clone(),
            None => String::new(),
        })
    }

    fn sequence(
        &mut self,
        replica: &Replica,
        forest: &Forest,
        stored: &mut Stored<'_>,
        event: &Prepared,
        batch: &Arrivals,
    ) -> Result<Result<Sequenced, Refusal>, Error> {
        let (sealed, sender, &Prepared { secrets_removed, names_mail_address, .. }) =
            (batch.sealed(event), batch.sender(), event);
        let new = || Ok(Tree::New { id: event_of(sealed.record)?.goal, first_seen: batch.time() });
        let open = self.goals.open(forest, event.goal, new)?;
        // Before the resends, whose answers would tell a stranger what the goal holds.
        let size = open.goal.ids.len();
        if size > 0
            && !sender.group.is_empty()
            && let Err(refusal) = sender.check_group(stored.group(open.goal, &self.draft)?)
        {
            return Ok(Err(refusal));
        }
        for index in open.goal.ids.find(event.fingerprint) {
            let at = stored.locate(open.goal, index)?;
            let compare = |earlier: Sealed<'_>| {
                let is_same_field = |name: &str, stored: &[u8], given: &[u8]| batch.is_same_field(name, stored, given);
                Ok::<_, Error>(match earlier.difference(&sealed, is_same_record, is_same_field).map_err(damaged)? {
                    None => Some(Ok(Sequenced {
                        index,
                        leaf: Hash::leaf(earlier.record),
                        resent: true,
                        secrets_removed,
                        names_mail_address,
                        commit: at.slot.commit,
                        copy: batch.is_copied.then(|| Box::new(earlier.copy_for(sealed.salted().map(|(_, it)| it)))),
                    })),
                    Some(field) if event_of(earlier.record)?.id == event_of(sealed.record)?.id => {
                        // Content that has changed on the disk differs too.
                        earlier.content().map_err(damaged)?;
                        Some(Err(conflict(index, &field)))
                    }
                    Some(_) => None,
                })
            };
            if let Some(outcome) = compare(stored.read(&self.draft, at, true)?)? {
                return Ok(outcome);
            }
        }
        if size >= limits::GOAL_EVENTS {
            return Ok(Err(too_large("goal", size + 1, "events", limits::GOAL_EVENTS)));
        }
        let open = if self.limits.groups.0.is_empty() || event.is_inert {
            open
        } else {
            let is_the_senders = size == 0 || !sender.group.is_empty();
            let other = if is_the_senders { None } else { Some(stored.group(open.goal, &self.draft)?.to_owned()) };
            let group = other.as_ref().unwrap_or(&sender.group);
            if self.lacks_limits(forest, event.goal, group)? {
                self.record_limits(replica, forest, &event_of(sealed.record)?.goal, group, batch.received())?;
            }
            self.goals.open(forest, event.goal, new)?
        };
        let index = push(open, &mut self.draft, &mut self.rows, event, sealed);
        self.closed.extend(event.is_close.then_some(event.goal));
        Ok(Ok(Sequenced {
            index,
            leaf: event.leaf,
            resent: false,
            secrets_removed,
            names_mail_address,
            commit: self.draft.commit,
            copy: None,
        }))
    }

    /// Makes all that is staged durable and, if `publishing`, a checkpoint over it.
    pub fn commit(&mut self, replica: &Replica, forest: &Forest, publishing: bool) -> Result<(), Error> {
        if !self.has_committed {
            // Like content beyond the end, a pack that a backup has copied after its snapshot is out of every erasure's reach.
            replica.storage.packs.remove_from(Marks::load(forest)?.next_pack)?;
            self.has_committed = true;
        }
        self.content.cut()?;
        self.write(replica, forest, publishing)
    }

    /// Makes the rows durable that are staged. Nothing is signed or cut, so a ledger may do this while it is paused.
    pub fn commit_rows(&mut self, replica: &Replica, forest: &Forest) -> Result<(), Error> {
        self.write(replica, forest, false)
    }

    fn write(&mut self, replica: &Replica, forest: &Forest, publishing: bool) -> Result<(), Error> {
        let (publishing, bucket) = (publishing && self.unpublished() > 0, replica.storage.bucket.as_ref());
        if publishing || !self.draft.is_empty() || !self.rows.is_empty() || bucket.is_some_and(Bucket::wants_commit) {
            let (mut growth, time) = (Growth::new(forest, &self.edge), replica.clock.now());
            let address = self.content.end();
            if bucket.is_some() {
                growth.batch().transcribe();
            }
            if !self.draft.is_empty() {
                // Content first. A crash after this line leaves bytes that nothing points to, which the next start cuts.
                self.content.append(&self.draft.content)?;
                self.last = self.draft.stage(growth.batch(), self.last, time, self.content.end());
            }
            let marks = self.rows.puts(SETTINGS, Marks::KEY, &[]).next().map(|(_, row)| rows::message::<Marks>(row));
            let closed = marks.transpose()?.map_or(0, |marks| marks.closed);
            let changes_packs = self.rows.puts(PACK_SCRUBS, &[], &[]).next().is_some();
            self.rows.stage(growth.batch());
            if publishing {
                publish(&mut growth, &mut self.goals, Point::of(self.edge.tree_head()).commit, self.last.commit, time)?;
            }
            // The bucket before the disk, so that nothing is read, signed or acknowledged that another leader could lack.
            if let (Some(bucket), Some(link)) = (bucket, &mut self.link) {
                let stored = bucket.commit(*link, growth.batch(), address, &self.draft.content)?;
                *link = stored.ok_or_else(|| replica.step_back())?;
            }
            // One atomic write. A checkpoint is signed only when it is read back from here, so never before it is synced.
            self.edge = growth.commit()?;
            if changes_packs {
                replica.storage.note_erasure();
            }
            self.content.skip_to(closed)?;
            self.draft.restart(self.link.map_or(self.last.commit, |link| link.number) + 1, self.content.end());
        }
        self.goals.trim();
        Ok(())
    }
}

/// Why `sender` may not write to the retired `goal` anyway, if it is of another group. It is then not told that the goal is retired.
pub(crate) fn refusal_of_stranger(forest: &Forest, goal: GoalKey, sender: &Sender) -> Result<Option<Refusal>, Error> {
    let group = forest.goal(goal)?.map(|goal| group_of(forest, &goal)).transpose()?;
    Ok(sender.check_group(&group.unwrap_or_default()).err())
}

/// Adds a new event to its goal, and returns its index. A goal with a mandate is marked as grown.
fn push(open: Handle<'_>, draft: &mut Draft, rows: &mut Changes, event: &Prepared, sealed: Sealed<'_>) -> u32 {
    let (slot, goal) = (draft.push(sealed, event.fingerprint), &mut *open.goal);
    if let Some(Indexed { mandate, subjects, retention }) = event.indexed.as_deref() {
        if let (None, Some(mandate)) = (goal.mandate, mandate) {
            rows.put(MEMBERS, event.goal.0, mandate.0);
            goal.mandate = Some(*mandate);
        }
        subjects.iter().for_each(|subject| rows.put(SUBJECTS, [subject.0, event.goal.0].concat(), []));
        if let Some(retention) = retention {
            rows.put(RETAINED, [&event.goal.0[..], &nanos(*retention).to_be_bytes()].concat(), []);
        }
    }
    if let Some(mandate) = goal.mandate.filter(|_| !goal.is_marked) {
        rows.put(GROWN, [&mandate.0[..], &slot.encode()].concat(), event.goal.0);
        goal.is_marked = true;
    }
    open.push(slot, event.leaf)
}

fn event_of(record: &[u8]) -> Result<Event, Error> {
    Ok(read_record(record).map_err(damaged)?.event.unwrap_or_default())
}
