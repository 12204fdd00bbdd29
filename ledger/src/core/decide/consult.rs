//! Asking a goal's state, without letting one goal hold up the sequencer's thread.
//!
//! The sequencer does itself what the rules say is quick. Anything else goes to a worker, such as a goal whose pack
//! must be fetched. The sequencer waits a moment for that, which is enough for most questions, and otherwise commits
//! and asks again afterwards.

use std::{
    mem::{replace, take},
    sync::mpsc::channel,
    time::Duration,
};

use counterfoil_forest::Error;
use counterfoil_proto::event::Record;
use counterfoil_record::{Fields, Salt, Sealed};
use counterfoil_rules::{GoalState, Reach, decide::Setting};
use counterfoil_tlog::GoalKey;

use super::{
    Transaction, Unanswered,
    question::{Events, Interrupted, Question, Source},
    snapshot::Reader,
    states::Kept,
};
use crate::{clock::Clock, core::sequence::GoalReader, storage::disk::damaged};

/// The most content of one event that the rules are given on the sequencer's thread.
const SMALL_CONTENT_BYTES: usize = 64 << 10;

/// A goal's events, for as long as they are quick to take.
struct Quick<'a> {
    reader: GoalReader<'a>,
    clock: &'a Clock,
    deadline: Duration,
    has_large_content: bool,
}

impl Events for Quick<'_> {
    fn record(&mut self, index: u32) -> Result<Record, Error> {
        self.reader.record(index)
    }

    fn content(&mut self, index: u32) -> Result<Fields, Interrupted> {
        let read = |sealed: Sealed<'_>| {
            (sealed.content.len() <= SMALL_CONTENT_BYTES).then(|| sealed.content().map_err(damaged)).transpose()
        };
        let fields = if self.has_large_content { None } else { self.reader.with(index, read)? };
        self.has_large_content = fields.is_none();
        fields.ok_or(Interrupted::LargeContent)
    }

    fn salt(&mut self, index: u32, name: &str) -> Result<Option<Salt>, Error> {
        self.reader.with(index, |sealed| sealed.salt(name).map_err(damaged))
    }

    fn admits(&self, state: &GoalState, record: &Record) -> bool {
        state.is_quick_to_take(record) && self.clock.monotonic() < self.deadline
    }
}

impl Transaction<'_> {
    /// How many events `goal` has. It can be read from now until the commit.
    pub(crate) fn size(&mut self, goal: GoalKey) -> Result<u32, Unanswered> {
        self.writer.size(self.forest, goal).map_err(|error| self.unreadable(goal, error))
    }

    fn unreadable(&self, goal: GoalKey, error: Error) -> Unanswered {
        self.replica.storage.damage.suspect(Some(goal), &error);
        error.into()
    }

    /// What `ask`, which has this `reach`, says of `goal` with all the events that it has now.
    pub(crate) fn consult<T: Send + 'static>(
        &mut self,
        goal: GoalKey,
        reach: Reach,
        ask: impl Fn(&mut GoalState, Setting<'_>) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        let size = self.size(goal)?;
        if let Some(answer) = self.ticket.claim(goal, size)? {
            return Ok(answer);
        }
        if self.state.states.is_lent(goal) {
            return Err(Unanswered::Behind);
        }
        let (clock, left) = (&self.replica.clock, self.slices.left(goal).ok_or(Unanswered::Behind)?);
        let (started, (confirmed, now), sender) = (clock.monotonic(), clock.range(), self.sender.clone());
        let (lapse_after, is_kept) =
            (self.state.lapse_after, self.state.may_have_holds && !self.holds_on(goal)?.is_empty());
        let prices = self.replica.prices.borrow().clone();
        let question = Question { size, now, confirmed, sender, lapse_after, is_kept, prices, ask };
        let answer = self.put(goal, question, reach, started + left);
        self.evict();
        self.slices.charge(goal, clock.since(started));
        answer
    }

    /// Gives the state of `goal` a request and its decision while those are still in memory, if that is quick.
    pub(super) fn keep_up(&mut self, goal: GoalKey) {
        let (Ok(size), Some(left)) = (self.size(goal), self.slices.left(goal)) else { return };
        if !self.state.states.peek(goal).is_some_and(|kept| !kept.has_large_content && kept.state.size() + 2 == size) {
            return;
        }
        let (mut kept, clock) = (self.state.states.take(goal), &self.replica.clock);
        let reader = self.writer.reader(self.replica, self.forest, goal).without_fetching();
        let events = Quick { reader, clock, deadline: clock.monotonic() + left, has_large_content: false };
        match Source::new(events).catch_up(&mut kept.state, size) {
            Ok(()) | Err(Interrupted::Costly) => self.state.states.put(goal, kept),
            Err(interrupted) => {
                let has_large_content = matches!(interrupted, Interrupted::LargeContent);
                self.state.states.put(goal, Kept { has_large_content, ..Kept::default() });
                self.discard(kept);
            }
        }
    }

    /// Works on `question` for as long as that is quick and the `deadline` has not passed, and leaves the rest to a worker.
    fn put<T: Send + 'static>(
        &mut self,
        goal: GoalKey,
        question: Question<impl Fn(&mut GoalState, Setting<'_>) -> T + Send + 'static>,
        reach: Reach,
        deadline: Duration,
    ) -> Result<T, Unanswered> {
        let mut kept = self.state.states.take(goal);
        if !kept.has_large_content {
            let reader = self.writer.reader(self.replica, self.forest, goal).without_fetching();
            let events = Quick { reader, clock: &self.replica.clock, deadline, has_large_content: false };
            match question.put(&mut kept.state, events, |state| state.is_quick_to_ask(reach)) {
                Ok(answer) => {
                    self.state.states.put(goal, kept);
                    return Ok(answer);
                }
                Err(Interrupted::Failed(Error::Remote(_))) => self.discard(take(&mut kept)),
                Err(Interrupted::Failed(error)) => {
                    self.discard(kept);
                    return Err(self.unreadable(goal, error));
                }
                Err(Interrupted::LargeContent) => {
                    self.discard(replace(&mut kept, Kept { has_large_content: true, ..Kept::default() }));
                }
                Err(Interrupted::Costly) => (),
            }
        }
        self.lend(goal, kept, question)
    }

    /// Gives `question` to a worker, and returns its answer if that comes within the commit's slice.
    fn lend<T: Send + 'static>(
        &mut self,
        goal: GoalKey,
        mut kept: Kept,
        question: Question<impl Fn(&mut GoalState, Setting<'_>) -> T + Send + 'static>,
    ) -> Result<T, Unanswered> {
        let size = question.size;
        let snapshot = match self.state.states.lent() < self.threads {
            true => self.snapshot(goal, size).map_err(Unanswered::from),
            false => Err(Unanswered::Behind),
        };
        let snapshot = match snapshot {
            Ok(snapshot) => snapshot,
            Err(why) => {
                self.state.states.put(goal, kept);
                return Err(why);
            }
        };
        let (replica, (reply, answer), (give_back, back)) = (self.replica.clone(), channel(), channel());
        self.replica.scheduler.spawn_blocking(Box::new(move || {
            let read = |forest: &_| question.put(&mut kept.state, Reader::new(snapshot, &replica, forest), |_| true);
            match replica.storage.store.with(read) {
                // The answer goes first, so that its command finds it before any later one can have the state.
                Ok(answer) => drop((reply.send(Ok(answer)), give_back.send(kept))),
                Err(Interrupted::Failed(error)) => {
                    replica.storage.damage.suspect(Some(goal), &error);
                    drop(reply.send(Err(error)));
                }
                Err(Interrupted::LargeContent | Interrupted::Costly) => unreachable!("a worker admits any work"),
            }
        }));
        self.ticket.expect(goal, size, answer);
        self.state.states.lend(goal, back);
        self.slices.wait(&self.replica.clock, |patience| self.state.states.wait_for(goal, patience));
        self.ticket.claim(goal, size)?.ok_or(Unanswered::Behind)
    }

    /// Drops the states for which there is no room.
    pub(super) fn evict(&mut self) {
        while let Some(kept) = self.state.states.evict() {
            self.discard(kept);
        }
    }

    /// Freeing a large state takes too long for this thread.
    fn discard(&self, kept: Kept) {
        if !kept.state.is_quick_to_ask(Reach::Whole) {
            self.replica.scheduler.spawn_blocking(Box::new(move || drop(kept)));
        }
    }
}
