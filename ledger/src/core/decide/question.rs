//! Bringing a goal's state up to date and asking it something. It is the same on the sequencer's thread and on a worker.

use std::{cell::RefCell, sync::Arc};

use counterfoil_forest::Error;
use counterfoil_proto::{
    Duration, Timestamp,
    event::{Prices, Record},
};
use counterfoil_record::{Fields, Salt, Sender};
use counterfoil_rules::{
    GoalState,
    decide::{Setting, Verbatim},
};

/// Where a goal's events are read from.
pub(super) trait Events {
    fn record(&mut self, index: u32) -> Result<Record, Error>;

    fn content(&mut self, index: u32) -> Result<Fields, Interrupted>;

    /// The salt of a field of an event whose content has been read.
    fn salt(&mut self, index: u32, name: &str) -> Result<Option<Salt>, Error>;

    /// Whether `state` may be given `record` on this thread.
    fn admits(&self, _state: &GoalState, _record: &Record) -> bool {
        true
    }
}

/// Why a question has no answer.
pub(super) enum Interrupted {
    /// The state must be thrown away.
    Failed(Error),
    /// An event has too much content for this thread. The state must be thrown away.
    LargeContent,
    /// The rest is too much for this thread, and another can go on with the state.
    Costly,
}

impl From<Error> for Interrupted {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// [`Events`] for the rules, which take reading to be infallible. What they say after a failure is thrown away.
pub(super) struct Source<E> {
    events: RefCell<E>,
    failure: RefCell<Option<Interrupted>>,
}

impl<E: Events> Source<E> {
    pub fn new(events: E) -> Self {
        Self { events: RefCell::new(events), failure: RefCell::new(None) }
    }

    fn read<T: Default, Why: Into<Interrupted>>(&self, read: impl FnOnce(&mut E) -> Result<T, Why>) -> T {
        read(&mut self.events.borrow_mut()).map_err(|why| self.failure.replace(Some(why.into()))).unwrap_or_default()
    }

    /// Gives `state` the records that it lacks of so many.
    pub fn catch_up(&self, state: &mut GoalState, size: u32) -> Result<(), Interrupted> {
        for index in state.size()..size {
            let record = self.events.borrow_mut().record(index)?;
            if !self.events.borrow().admits(state, &record) {
                return Err(Interrupted::Costly);
            }
            state.push(record, &|index| self.read(|events| events.content(index)));
            self.failure.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

pub(super) struct Question<F> {
    /// How many events the goal has.
    pub size: u32,
    pub now: Timestamp,
    pub confirmed: Timestamp,
    pub sender: Arc<Sender>,
    pub lapse_after: Duration,
    pub is_kept: bool,
    pub prices: Arc<Prices>,
    pub ask: F,
}

impl<T, F: Fn(&mut GoalState, Setting<'_>) -> T> Question<F> {
    /// Gives `state` the records that it lacks, and then asks it, if it `may_ask`.
    pub fn put(
        &self,
        state: &mut GoalState,
        events: impl Events,
        may_ask: impl Fn(&GoalState) -> bool,
    ) -> Result<T, Interrupted> {
        let source = Source::new(events);
        source.catch_up(state, self.size)?;
        if !may_ask(state) {
            return Err(Interrupted::Costly);
        }
        let Self { sender, lapse_after, is_kept, ask, .. } = self;
        let (lapse_after, is_kept) = (*lapse_after, *is_kept);
        let setting = Setting {
            sender,
            now: self.now,
            confirmed: self.confirmed,
            lapse_after,
            is_kept,
            prices: &self.prices,
            events: &|index| source.read(|events| events.record(index)).event.unwrap_or_default(),
            contents: &|index| source.read(|events| events.content(index)),
            salts: &|index, name| source.read(|events| events.salt(index, name)),
            original: &Verbatim,
        };
        let answer = ask(state, setting);
        source.failure.take().map_or(Ok(answer), Err)
    }
}
