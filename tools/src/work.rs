//! One goal, handover, call or step that has begun.

use std::sync::Arc;

use counterfoil_proto::event::{
    Closed, Cost, Event, HandoverUpdate, Outcome, Scope, State, Step, ToolCall, event::Kind,
};
use counterfoil_record::fit;

use crate::{
    Context,
    notices::{Heard, Notices},
    recorder::Recorder,
};

/// Work that has begun. It counts as running until its end is reported, even if this is dropped.
#[derive(Clone)]
pub struct Work {
    recorder: Arc<Recorder>,
    /// The event that began it, without its content.
    event: Arc<Event>,
    pub(crate) notices: Arc<Notices>,
    pub(crate) scope: Option<Arc<Scope>>,
    /// The branches above its own that its place has named.
    pub(crate) above: Arc<[String]>,
    /// For work that the ledger allowed, how often it had refused the credential by then.
    lockouts: Option<u64>,
}

impl Work {
    pub(crate) fn new(recorder: Arc<Recorder>, event: &Event, notices: Arc<Notices>) -> Self {
        let event = Event { content: Default::default(), binary_content: Default::default(), ..event.clone() };
        Self { recorder, event: Arc::new(event), notices, scope: None, above: Arc::default(), lockouts: None }
    }

    /// Work that no stop can reach is not enforced. So from here on, a credential that the ledger refuses stops it.
    #[doc(hidden)]
    #[must_use]
    pub fn enforced(self) -> Self {
        let lockouts = Some(self.notices.heard.borrow().lockouts);
        Self { lockouts, ..self }
    }

    /// The event that began it, without its content.
    pub fn event(&self) -> &Event {
        &self.event
    }

    /// For a handover that the ledger allowed, the child's scope with all that it inherits.
    pub fn scope(&self) -> Option<&Scope> {
        self.scope.as_deref()
    }

    /// The place of work that is done for this work.
    pub fn context(&self) -> Context {
        let Event { goal, id, parent, kind, .. } = &*self.event;
        let branch = if matches!(kind, Some(Kind::ToolCall(_) | Kind::Step(_))) { parent } else { id };
        let outer = Some(parent).filter(|parent| *parent != branch && !parent.is_empty());
        let above = self.above.iter().chain(outer).filter(|id| !id.contains(' ')).cloned().collect();
        Context { goal: goal.clone(), branch: branch.clone(), span: id.clone(), above }
    }

    /// A new event right under this work, for [`Client::record`](crate::Client::record).
    pub fn report<'a>(&self, kind: Kind, content: impl IntoIterator<Item = (&'a str, String)>) -> Event {
        Event {
            source: self.event.source.clone(),
            agent: self.event.agent.clone(),
            subjects: self.event.subjects.clone(),
            content: content.into_iter().map(|(name, text)| (name.to_owned(), text)).collect(),
            ..Context { branch: self.event.id.clone(), ..self.context() }.event(kind)
        }
    }

    /// Records the end of a call, a step, a handover or a goal, with content such as `result` or `error`. Work that the ledger
    /// allowed then counts at what it reserved.
    pub fn end<'a>(&self, outcome: Outcome, content: impl IntoIterator<Item = (&'a str, String)>) {
        self.record(self.report(self.ending(outcome, None), content));
    }

    /// Records the end with what the work really cost, such as a model call's tokens. A goal has no cost of its own.
    pub fn end_with_cost<'a>(
        &self,
        outcome: Outcome,
        cost: Cost,
        content: impl IntoIterator<Item = (&'a str, String)>,
    ) {
        self.record(self.report(self.ending(outcome, Some(cost)), content));
    }

    /// Ends work that never began. It is unbilled, since it would otherwise count at what it reserved.
    pub(crate) fn withdraw(&self) {
        let unbilled = Cost { unbilled: true, ..Cost::default() };
        self.end_with_cost(Outcome::Cancelled, unbilled, [("error", "It was withdrawn before it began.".to_owned())]);
    }

    fn record(&self, mut event: Event) {
        fit(&mut event);
        self.recorder.record(event);
    }

    fn ending(&self, outcome: Outcome, cost: Option<Cost>) -> Kind {
        match &self.event.kind {
            Some(Kind::ToolCall(ToolCall { tool, .. })) => {
                Kind::ToolCall(ToolCall { tool: tool.clone(), outcome: outcome.into(), cost, ..ToolCall::default() })
            }
            Some(Kind::Step(begun)) => {
                let (operation, model) = (begun.operation.clone(), begun.model.clone());
                Kind::Step(Step { operation, model, outcome: outcome.into(), cost, ..Step::default() })
            }
            Some(Kind::Opened(_)) => Kind::Closed(Closed { met: None, delivered: Some(outcome == Outcome::Ok) }),
            _ => {
                let state = match outcome {
                    Outcome::Ok => State::Returned,
                    Outcome::Cancelled => State::Cancelled,
                    _ => State::Failed,
                };
                Kind::HandoverUpdate(HandoverUpdate { state: state.into(), cost, ..HandoverUpdate::default() })
            }
        }
    }

    /// Records a handover's new state.
    pub fn update<'a>(&self, state: State, content: impl IntoIterator<Item = (&'a str, String)>) {
        let update = HandoverUpdate { state: state.into(), ..HandoverUpdate::default() };
        self.record(self.report(Kind::HandoverUpdate(update), content));
    }

    fn is_stopped_in(&self, heard: &Heard) -> bool {
        ["", &self.event.id, &self.event.parent, &self.event.span].into_iter().any(|id| heard.stopped.contains(id))
            || self.above.iter().any(|id| heard.stopped.contains(id))
            || self.lockouts.is_some_and(|before| heard.lockouts > before)
    }

    /// Whether a stop has reached it. Work that was asked for is also stopped once the credential has been revoked.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped_in(&self.notices.heard.borrow())
    }

    /// Waits until a stop reaches it. End the work then, and report that.
    pub async fn stopped(&self) {
        self.notices.until(|heard| self.is_stopped_in(heard)).await;
    }
}
