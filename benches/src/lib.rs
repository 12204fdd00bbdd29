//! The standard workload: events of 512 bytes, 200 of record and 312 of content, spread at random over 1,000 open goals
//! of 200 events each. A goal is an opening and calls within its scope, so it raises no alert.

use std::fmt::Write;

use counterfoil_proto::{
    event::{Agent, Event, Grant, Grants, Opened, Outcome, Scope, ToolCall, event::Kind},
    time,
};
use rand::{RngExt, SeedableRng, distr::Alphanumeric, rngs::SmallRng};

/// Bytes in an event's record.
pub const RECORD_BYTES: usize = 200;
/// Bytes of content in an event.
pub const CONTENT_BYTES: usize = 312;
/// How many goals are being written to at any time.
pub const OPEN_GOALS: usize = 1000;
const GOAL_EVENTS: u64 = 200;

/// Decides which goal gets the next event.
pub struct Schedule {
    random: SmallRng,
    /// Each open goal's id and size.
    goals: Vec<(u128, u64)>,
    /// The size at which a goal is full.
    full: u64,
}

/// Where the next event goes.
pub struct Turn {
    /// Which of the open goals.
    pub place: usize,
    /// That goal's id.
    pub goal: u128,
    /// The event's index in it.
    pub index: u64,
}

impl Schedule {
    /// The schedule for `seed`, with so many `open_goals`.
    pub fn new(seed: u64, open_goals: usize) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        Self { goals: (0..open_goals).map(|_| (random.random(), 0)).collect(), random, full: GOAL_EVENTS }
    }

    /// The next event's place. A goal that is full makes way for a new one.
    pub fn turn(&mut self) -> Turn {
        let place = self.random.random_range(0..self.goals.len());
        if self.goals[place].1 == self.full {
            self.goals[place] = (self.random.random(), 0);
        }
        let (goal, index) = self.goals[place];
        self.goals[place].1 += 1;
        Turn { place, goal, index }
    }
}

/// The id of a goal's opening.
const OPENING: &str = "0000000000000000";

/// The opening of `goal`, which breaks no rule, and lets `agent` call `extraction.*`.
pub fn opening_of(goal: &str, person: &str, agent: &str) -> Event {
    let allow = Grants { items: vec![Grant { pattern: "extraction.*".into(), cap: None }] };
    let opened = Opened {
        person: person.into(),
        agent: Some(Agent { name: agent.into(), ..Agent::default() }),
        owner: agent.into(),
        stoppers: vec![person.into()],
        scope: Some(Scope { allow: Some(allow), ..Scope::default() }),
        ..Opened::default()
    };
    let kind = Some(Kind::Opened(opened.into()));
    Event { goal: goal.into(), id: OPENING.into(), time: Some(time::now()), kind, ..Event::default() }
}

/// The first call of `agent` under that opening.
pub fn call_in(goal: &str, agent: &str, tool: &str) -> Event {
    let call = ToolCall { tool: tool.into(), outcome: Outcome::Ok.into(), ..ToolCall::default() };
    Event {
        goal: goal.into(),
        id: format!("{:016x}", 1),
        parent: OPENING.into(),
        time: Some(time::now()),
        agent: agent.into(),
        kind: Some(Kind::ToolCall(call)),
        ..Event::default()
    }
}

/// A call of the standard size.
pub fn standard_call() -> Event {
    Workload::new(0, 1).call
}

/// Makes the events of a schedule, in two buffers, so that the load takes little of the machine that it measures.
pub struct Workload {
    schedule: Schedule,
    opening: Event,
    call: Event,
}

impl Workload {
    /// The events of [`Schedule::new`].
    pub fn new(seed: u64, open_goals: usize) -> Self {
        let text: String =
            SmallRng::seed_from_u64(seed).sample_iter(Alphanumeric).take(CONTENT_BYTES).map(char::from).collect();
        let (goal, content) = (format!("{:032x}", 0), |name: &str| [(name.to_owned(), text.clone())].into());
        Self {
            schedule: Schedule::new(seed, open_goals),
            opening: Event { content: content("task"), ..opening_of(&goal, "user-17", "reviewer") },
            call: Event { content: content("arguments"), ..call_in(&goal, "reviewer", "extraction.invoice") },
        }
    }

    /// Such events in one goal that is never full, and its id.
    pub fn one_goal() -> (Self, String) {
        let mut workload = Self::new(u64::MAX, 1);
        workload.schedule.full = u64::MAX;
        let id = format!("{:032x}", workload.schedule.goals[0].0);
        (workload, id)
    }

    /// The next event.
    pub fn event(&mut self) -> &Event {
        let Turn { goal, index, .. } = self.schedule.turn();
        let event = if index == 0 { &mut self.opening } else { &mut self.call };
        event.goal.clear();
        event.id.clear();
        write!(event.goal, "{goal:032x}").and(write!(event.id, "{index:016x}")).expect("a string takes any text");
        event
    }
}

#[cfg(test)]
mod tests {
    use counterfoil_record::{Stamp, seal, validate};

    use super::*;

    #[test]
    fn an_event_has_the_standard_size() {
        let at = counterfoil_proto::Timestamp { seconds: 1_800_000_000, nanos: 500_000_000 };
        let event = Event { time: Some(at), ..standard_call() };
        validate(&event).unwrap();
        assert_eq!(event.content["arguments"].len(), CONTENT_BYTES);
        let mut record = Vec::new();
        seal(event, &Stamp { received_time: at, ..Stamp::default() }, &mut rand::rng(), &mut record, &mut Vec::new())
            .unwrap();
        assert_eq!(record.len(), RECORD_BYTES);
    }
}
