//! When work began and ended, and what was decided about it.

use counterfoil_proto::{
    Duration, Timestamp,
    event::{Decided, Decision, Money, Settled},
};
use counterfoil_record::{Fact, price::dearer};

/// How far a claimed time may lie from the time of receipt, for clocks and delivery.
pub const TOLERANCE: Duration = Duration { seconds: 5 * 60, nanos: 0 };

/// When something happened by its producer's clock, and when the ledger heard of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// The claimed time. Nothing happened after it was received, so a time beyond that and the tolerance is the receipt's.
    pub time: Timestamp,
    /// The index of the event that claims it.
    pub index: u32,
    /// When that event arrived. One from a file is taken at its word.
    pub received: Timestamp,
}

impl Moment {
    fn claimed(fact: &Fact, time: Option<Timestamp>) -> Self {
        let time = time.unwrap_or_default();
        let received = fact.received.unwrap_or(time);
        let is_impossible = time > received && time > received.plus(TOLERANCE);
        Self { time: if is_impossible { received } else { time }, index: fact.event.index, received }
    }

    /// When the event says that it began.
    pub fn start(fact: &Fact) -> Self {
        Self::claimed(fact, fact.event.time)
    }

    pub(crate) fn end(fact: &Fact) -> Self {
        Self::claimed(fact, fact.event.end_time.or(fact.event.time))
    }

    /// Whether it was received after `time`, beyond the tolerance.
    pub(crate) fn arrived_after(self, time: Timestamp) -> bool {
        self.received > time && self.received > time.plus(TOLERANCE)
    }

    /// The claimed time if the report came promptly, and else the time of receipt.
    pub(crate) fn by_receipt(self) -> Timestamp {
        if self.arrived_after(self.time) { self.received } else { self.time }
    }
}

/// The life of a piece of work. Its beginning and its end are each fixed by the first report that shows them.
#[derive(Clone, Debug, Default)]
pub struct Course {
    /// Its first report.
    pub(crate) reported: Moment,
    /// Whether it came to the ledger as a request.
    pub(crate) is_asked: bool,
    /// The ledger's latest decision.
    pub(crate) decided: Option<Box<(Moment, Decided)>>,
    /// The people whom the ledger asked, if it ever held it.
    pub approvers: Vec<String>,
    guard: Decision,
    /// The first sign that it went ahead, whatever was decided.
    sign: Option<Moment>,
    /// When it went ahead: for work that the ledger allowed, the moment of that decision.
    pub(crate) began: Option<Moment>,
    /// When it ended.
    pub ended: Option<Moment>,
    /// A person's word that it runs no longer, if that came before any report of its end.
    pub settled: Option<Box<Settled>>,
    /// The index of that event.
    settled_at: u32,
}

impl Course {
    pub(crate) fn new(fact: &Fact) -> Self {
        Self { reported: Moment::start(fact), is_asked: fact.is_asked, ..Self::default() }
    }

    pub(crate) fn decide(&mut self, moment: Moment, decided: &Decided) {
        if decided.decision() == Decision::Held {
            self.approvers.clone_from(&decided.approvers);
        }
        if self.decided.as_ref().is_none_or(|earlier| earlier.0.index < moment.index) {
            self.decided = Some(Box::new((moment, decided.clone())));
        }
    }

    pub(super) fn hear_guard(&mut self, said: Decision) {
        let order = [Decision::Denied, Decision::Allowed, Decision::Held];
        self.guard = order.into_iter().find(|one| [self.guard, said].contains(one)).unwrap_or_default();
    }

    pub(crate) fn note_sign(&mut self, moment: Moment) {
        self.sign.get_or_insert(moment);
    }

    pub(crate) fn end(&mut self, moment: Moment) {
        self.ended.get_or_insert(moment);
    }

    /// Fixes the beginning of work that has not begun, if the reports so far show one.
    pub(crate) fn begin(&mut self) -> Option<Moment> {
        let decision = self.decided.as_deref().map(|(moment, _)| *moment);
        self.began = if self.is_refused() { self.sign } else { decision.or(Some(self.reported)) };
        self.began
    }

    /// The ledger's latest decision.
    pub fn ruling(&self) -> Option<&Decided> {
        self.decided.as_deref().map(|(_, decided)| decided)
    }

    /// What the ledger said, or else the producer's guard.
    pub fn decision(&self) -> Decision {
        match self.ruling() {
            Some(decided) => decided.decision(),
            None if self.is_asked => Decision::Held,
            None => self.guard,
        }
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.decision(), Decision::Held | Decision::Denied)
    }

    /// The ledger's decision, if the work went ahead on that.
    pub(crate) fn allowed(&self) -> Option<Moment> {
        self.decided.as_deref().map(|(moment, _)| *moment).filter(|moment| self.began == Some(*moment))
    }

    /// Whether it went ahead.
    pub fn ran(&self) -> bool {
        self.began.is_some()
    }

    /// Whether it went ahead, and has neither ended nor been settled.
    pub fn is_running(&self) -> bool {
        self.ran() && !self.is_over()
    }

    pub(crate) fn is_over(&self) -> bool {
        self.ended.is_some() || self.settled.is_some()
    }

    pub(crate) fn settle(&mut self, index: u32, settled: &Settled) {
        if !self.is_over() {
            (self.settled, self.settled_at) = (Some(Box::new(settled.clone())), index);
        }
    }

    /// Whether it was settled before the event at `index`, and has not reported an end since.
    pub(crate) fn was_settled_by(&self, index: u32) -> bool {
        self.settled.is_some() && self.ended.is_none() && self.settled_at < index
    }

    /// The index of the last event that began, ended or settled it.
    pub(crate) fn last_index(&self) -> u32 {
        self.began.into_iter().chain(self.ended).map(|moment| moment.index).fold(self.settled_at, u32::max)
    }

    /// What it is taken to have cost if it is over and no end says: what it was settled at, or else what it `reserved`. After an end
    /// of its own, the higher of the two.
    pub(crate) fn assumed_cost(&self, reserved: impl FnOnce() -> Option<Money>) -> Option<Money> {
        let settled = self.settled.as_ref().and_then(|settled| settled.cost.clone());
        match self.ended {
            Some(_) => dearer(settled, reserved()),
            None => settled.or_else(|| self.is_over().then(reserved)?),
        }
    }

    /// When it began and when it ended, by its producer's clock. `None` if it did not run.
    pub fn span(&self) -> Option<(Moment, Option<Moment>)> {
        Some((self.allowed().map_or(self.began?, |_| self.reported), self.ended))
    }

    /// The time from which a budget of time runs.
    pub fn dated(&self) -> Timestamp {
        self.began.unwrap_or(self.reported).time
    }
}
