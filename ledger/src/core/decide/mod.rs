//! Deciding: requests to go ahead, answers and stops.
//!
//! Each decision is recorded on the sequencer's thread, between appends, and only if it was made on all the events that its goal
//! has then. So it sees every earlier decision and every acknowledged event, and is synced in one commit with the request and the
//! rows that follow from it. The rules themselves are in [`counterfoil_rules::decide`], and `consult.rs` says where they run.

mod chores;
mod command;
mod consult;
mod directives;
mod erasing;
mod lapse;
mod mandates;
mod question;
mod slices;
mod snapshot;
mod states;
mod ticket;
mod withdraw;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

pub(crate) use command::{Command, command};
use counterfoil_forest::{Error, Forest};
use counterfoil_proto::event::Erased;
use counterfoil_proto::{
    Duration,
    event::Event,
    ledger::{
        AnswerRequest, AnswerResponse, AuthorizeResponse, HeldRequest, RecordCopy, SettleRequest, SettleResponse,
        StopRequest, StopResponse,
    },
    time,
};
use counterfoil_record::{Sender, fields_of, limits};
use counterfoil_rules::{
    GoalState, Reach,
    decide::{Act, Objection, Setting, needs_a_person},
};
use counterfoil_tlog::GoalKey;
pub(crate) use directives::directives_goal;
pub(crate) use mandates::stored_mandate;
use prost::Message;
use slices::Slices;
use snapshot::Snapshot;
use states::States;
use ticket::Ticket;

use super::{
    Arrivals, Replica,
    secrets::{Sent, redacted},
    sequence::{Writer, refusal_of_stranger},
};
use crate::{
    Cause, RequestError, Tuning,
    error::no_such_goal,
    storage::{
        Groups,
        disk::{
            Scrub,
            rows::{FEED_FROM, HELD, HOLDS_BY_GOAL, NOTICES, SETTINGS, held_key, last_notice, mandate_key},
        },
    },
};

/// So many heavy goals can be worked on at once.
const WORKERS: usize = 16;

/// What is kept from one commit to the next. Like the writer, it is dropped after any error.
pub(crate) struct State {
    states: States,
    lapse_after: Duration,
    /// The number of the last notice.
    pub noticed: u64,
    /// Whether the store says from which head on the feed has its alerts.
    pub has_feed: bool,
    /// The slots whose content is to be overwritten once the present commit is synced.
    pub erased: Vec<Scrub>,
    /// The key in `HELD` before which every request has been given its chore.
    next_lapse: Vec<u8>,
    holding: withdraw::Holding,
    /// Unless a goal may be on hold, no request has to look whether its own is.
    pub may_have_holds: bool,
    /// Those that wait, the oldest first.
    pub chores: Vec<Box<dyn Command>>,
}

impl State {
    pub fn load(replica: &Replica, forest: &Forest, tuning: Tuning) -> Result<Self, Error> {
        Ok(Self {
            states: States::new(usize::from(tuning.account_cache) << 20),
            lapse_after: time::from_duration(tuning.lapse_after),
            noticed: last_notice(forest)?,
            has_feed: forest.get(SETTINGS, FEED_FROM)?.is_some(),
            erased: Vec::new(),
            next_lapse: Vec::new(),
            holding: replica.storage.damage.or_default(withdraw::Holding::load(forest))?,
            may_have_holds: !matches!(forest.cursor_under(HOLDS_BY_GOAL, &[]).at_or_after(&[]), Ok(None)),
            chores: Vec::new(),
        })
    }
}

/// Why a command has no answer.
pub(crate) enum Unanswered {
    /// It was refused, and nothing has changed.
    Refused(RequestError),
    /// It waits for a worker, or for its next time slice. The command is run again after the next commit.
    Behind,
    /// The writer's memory may be ahead of the disk.
    Failed(Error),
}

/// A goal that cannot be read fails its own commands only.
impl From<Error> for Unanswered {
    fn from(error: Error) -> Self {
        Self::Refused(error.into())
    }
}

impl From<Objection> for Unanswered {
    fn from(objection: Objection) -> Self {
        Self::Refused(objection.into())
    }
}

/// A request to go ahead, with what its command has learnt so far.
pub(crate) struct Authorization {
    event: Arc<Event>,
    sent: Arc<Sent>,
    pub bytes: usize,
    /// The key of its goal's mandate, once that is known.
    mandate: Option<GoalKey>,
    with_records: bool,
}

impl Authorization {
    pub fn new(event: Event, sent: Sent, with_records: bool) -> Self {
        Self { bytes: event.encoded_len(), event: Arc::new(event), sent: Arc::new(sent), mandate: None, with_records }
    }
}

/// All that the commands of one commit work with.
pub(crate) struct Transaction<'a> {
    pub replica: &'a Arc<Replica>,
    pub forest: &'a Forest,
    pub writer: &'a mut Writer,
    pub state: &'a mut State,
    slices: Slices,
    snapshots: BTreeMap<GoalKey, Arc<Snapshot>>,
    /// The mandates whose count goes on after the commit.
    uncounted: HashSet<GoalKey>,
    /// For whom the present command is run.
    pub sender: Arc<Sender>,
    /// The groups whose goals and holds it can find.
    pub groups: Groups,
    /// What it has asked of the workers.
    ticket: Ticket,
    /// It gets no worker while so many are busy.
    threads: usize,
}

impl<'a> Transaction<'a> {
    /// The transaction of the commit after one whose write took `last_write`.
    pub fn new(
        replica: &'a Arc<Replica>,
        forest: &'a Forest,
        writer: &'a mut Writer,
        state: &'a mut State,
        last_write: std::time::Duration,
    ) -> Self {
        let (slices, threads) = (Slices::new(last_write), WORKERS);
        let (snapshots, uncounted, sender, groups, ticket) = Default::default();
        Self { replica, forest, writer, state, slices, snapshots, uncounted, sender, groups, ticket, threads }
    }

    /// Runs `commands` and the ledger's own chores, and says whether any can go on right after the commit. The oldest go first, so
    /// that none loses its worker's answer to later ones for ever.
    pub fn run(mut self, commands: &mut [Box<dyn Command>]) -> Result<bool, Error> {
        self.state.states.collect();
        self.evict();
        self.resume_chores()?;
        self.begin_chores(Self::next_lapse)?;
        for command in commands {
            self.writer.make_room(self.replica, self.forest)?;
            command.run(&mut self)?;
        }
        self.begin_chores(Self::next_withdrawal)?;
        Ok(self.slices.has_more)
    }

    pub fn authorize(&mut self, request: &mut Authorization) -> Result<AuthorizeResponse, Unanswered> {
        let key = GoalKey::of(&request.event.goal);
        if let Err(Unanswered::Refused(why)) = self.size(key) {
            let stranger =
                if why.cause == Cause::Retired { refusal_of_stranger(self.forest, key, &self.sender)? } else { None };
            return Err(Unanswered::Refused(stranger.map_or(why, RequestError::from)));
        }
        self.bind(key, true)?;
        let (response, act) = loop {
            let (event, sent, counted) = (request.event.clone(), request.sent.clone(), request.mandate);
            // A goal that cannot be read may have drawn any amount. That stands in the way only of a request for money.
            let (mandate, uncounted) = match counted.map(|mandate| self.count_draws(mandate)).transpose() {
                Err(Unanswered::Refused(why)) if why.cause == Cause::Damaged => (Some(Arc::default()), Some(why)),
                mandate => (mandate?.map(Arc::new), None),
            };
            let given = mandate.clone();
            let trial =
                self.consult(key, Reach::Path(request.bytes), move |state, setting| match mandate_of(state) {
                    named if named != counted => Err(named),
                    _ => Ok((
                        given.clone(),
                        state.authorize(&event, given.as_deref(), Setting { original: &*sent, ..setting }),
                    )),
                })?;
            match trial {
                Err(named) => request.mandate = named,
                Ok((earlier, decision)) => {
                    // Other goals may have drawn on the mandate while a worker decided.
                    let ((response, act), mut sums) = (decision?, mandate.iter().zip(&earlier));
                    if let Some(why) = uncounted.filter(|_| act.draws_money() || act.held.is_some()) {
                        return Err(Unanswered::Refused(
                            Cause::Damaged.with(format!("another goal of the mandate cannot be counted: {why}")),
                        ));
                    }
                    let (confirmed, now) = self.replica.clock.range();
                    if sums.all(|(sum, earlier)| sum == earlier || sum.upholds(&act, earlier, confirmed, now)) {
                        break (response, act);
                    }
                }
            }
        };
        if act.request.is_some() && self.size(key)? as usize >= limits::GOAL_EVENTS {
            let full = format!("the goal has reached the limit of {} events; go on in a new goal", limits::GOAL_EVENTS);
            return Err(Unanswered::Refused(Cause::TooLarge.with(full)));
        }
        let sent = Some(&*request.sent).filter(|_| response.decided.as_ref().is_some_and(needs_a_person));
        self.carry_out_request(key, act, sent)?;
        self.keep_up(key);
        if request.with_records { self.with_copies(key, &request.event, response) } else { Ok(response) }
    }

    /// `response` with the records of the `request` in `goal` and of its decision.
    fn with_copies(
        &mut self,
        goal: GoalKey,
        request: &Event,
        response: AuthorizeResponse,
    ) -> Result<AuthorizeResponse, Unanswered> {
        self.size(goal)?;
        let mut reader = self.writer.reader(self.replica, self.forest, goal);
        let texts = request.content.values().map(String::as_bytes);
        let values = texts.chain(request.binary_content.values().map(|value| &value[..]));
        let copy = reader.with(response.request_index, |stored| Ok(stored.copy_for(values)))?;
        let decision = reader.with(response.index, |stored| Ok(stored.copy_for(std::iter::empty())))?;
        let request = RecordCopy { redacted: redacted(fields_of(request)), ..copy };
        Ok(AuthorizeResponse { request: Some(request), decision: Some(decision), ..response })
    }

    pub fn answer(&mut self, request: &Arc<AnswerRequest>) -> Result<AnswerResponse, Unanswered> {
        let (key, request) = (self.find(&request.goal)?, request.clone());
        self.bind(key, false)?;
        let (response, act) =
            self.consult(key, Reach::Path(0), move |state, setting| state.answer(&request, setting))??;
        self.carry_out(key, act).map(|()| response)
    }

    pub fn stop(&mut self, request: &Arc<StopRequest>) -> Result<StopResponse, Unanswered> {
        let (key, request) = (self.find(&request.goal)?, request.clone());
        let (response, act) =
            self.consult(key, Reach::Whole, move |state, setting| state.stop(&request, setting))??;
        self.carry_out(key, act).map(|()| response)
    }

    pub fn settle(&mut self, request: &Arc<SettleRequest>) -> Result<SettleResponse, Unanswered> {
        let (key, request) = (self.find(&request.goal)?, request.clone());
        let (response, act) =
            self.consult(key, Reach::Whole, move |state, setting| state.settle(&request, setting))??;
        self.carry_out(key, act).map(|()| response)
    }

    fn find(&mut self, name: &str) -> Result<GoalKey, Unanswered> {
        for key in GoalKey::candidates(name) {
            if self.groups.has_key(self.forest, key)? && self.size(key)? > 0 {
                return Ok(key);
            }
        }
        Err(Unanswered::Refused(no_such_goal(name)))
    }

    fn carry_out(&mut self, goal: GoalKey, act: Act) -> Result<(), Unanswered> {
        self.carry_out_request(goal, act, None)
    }

    /// The same. With how it was `sent`, the request can later be told from one with other secrets.
    fn carry_out_request(&mut self, goal: GoalKey, act: Act, sent: Option<&Sent>) -> Result<(), Unanswered> {
        let request = act.request.map(|event| (event, sent));
        let batch = Arrivals::own(self.replica, &self.sender, request, act.events).map_err(Objection::from)?;
        let erasing = |index: u32| self.erasing(goal, &Erased { events: vec![index], ..Erased::default() });
        let erased = act.erased.map(|(index, by)| erasing(index).map(|erasing| (erasing, by))).transpose()?;
        self.writer.stage_own(self.forest, &batch).map_err(Unanswered::Failed)?;
        if let Some((erasing, by)) = erased {
            self.schedule_erasure(erasing, by);
        }
        let (rows, state) = (&mut self.writer.rows, &mut *self.state);
        let mut put_held = |held: HeldRequest| {
            let index = held.request.as_ref().map_or(0, |event| event.index);
            let key = held_key(held.lapse_time.unwrap_or_default(), goal, index);
            rows.put(HELD, &key[..], held.encode_to_vec());
            key
        };
        act.still_held.into_iter().for_each(|held| drop(put_held(held)));
        if let Some(key) = act.held.map(put_held) {
            state.holding.add(goal);
            state.next_lapse = key.min(std::mem::take(&mut state.next_lapse));
        }
        state.holding.release(goal, act.released.len());
        act.released.into_iter().for_each(|(lapse, index)| rows.delete(HELD, held_key(lapse, goal, index)));
        for mut notice in act.notices {
            state.noticed += 1;
            notice.number = state.noticed;
            rows.put(NOTICES, notice.number.to_be_bytes(), notice.encode_to_vec());
        }
        Ok(())
    }
}

fn mandate_of(state: &GoalState) -> Option<GoalKey> {
    state.mandate().map(|name| mandate_key(state.group(), name))
}
