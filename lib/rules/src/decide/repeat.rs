//! A request that is made again.

use counterfoil_proto::{
    event::{Decided, Decision, Event, event::Kind},
    ledger::AuthorizeResponse,
};
use counterfoil_record::first_difference;
use counterfoil_redact::is_same_record;

use super::{Act, Objection, Setting, authorize::Request, response};
use crate::{
    GoalState,
    tree::checks::attempt::{Attempt, Names},
};

/// Whether a request that was so `decided` waits for an approval or has used one. Its input is then compared exactly.
pub fn needs_a_person(decided: &Decided) -> bool {
    decided.decision() == Decision::Held || !decided.approval.is_empty()
}

/// A request that the goal has already.
pub(super) struct Earlier {
    pub index: u32,
    /// Its latest decision.
    pub response: AuthorizeResponse,
}

impl GoalState {
    /// The earlier request with the id of `event`. Asking again may bring a later time and an approval, and must otherwise
    /// be the same request.
    pub(super) fn earlier(&self, event: &Event, setting: Setting<'_>) -> Result<Option<Earlier>, Objection> {
        if self.waiting.awaits(&event.id) {
            return Err(Objection::Conflict("id: events of the goal lie under this id, so its work has begun".into()));
        }
        let Some(&index) = self.ids.get(event.id.as_str()) else { return Ok(None) };
        let conflict = |how: &str| Objection::Conflict(format!("id: event {index} of the goal has this id, and {how}"));
        let Some((moment, decided)) = self.request(index).and_then(|(_, course)| course.decided.as_deref()) else {
            return Err(conflict("was appended without asking"));
        };
        let bare = |event: &Event| {
            let mut bare =
                Event { time: None, content: Default::default(), binary_content: Default::default(), ..event.clone() };
            match &mut bare.kind {
                Some(Kind::ToolCall(call)) => call.approval.clear(),
                Some(Kind::Handover(handover)) => handover.approval.clear(),
                _ => (),
            }
            bare
        };
        let (first, again) = (bare(&(setting.events)(index)), bare(event));
        if !is_same_record(&first, &again) {
            return Err(conflict(&format!("differs in {}", first_difference(&first, &again))));
        }
        // Erased values cannot be compared, and no request is allowed on them.
        if setting.has_input(event, index, needs_a_person(decided)) == Some(false) {
            return Err(conflict("differs in its content"));
        }
        Ok(Some(Earlier { index, response: response(decided.clone(), moment.index) }))
    }

    /// The answer to `request`, unless it was held and may now be decided anew.
    pub(super) fn repeat(
        &mut self,
        earlier: &Earlier,
        request: &Request<'_>,
        setting: Setting<'_>,
        act: &mut Act,
    ) -> Result<Option<AuthorizeResponse>, Objection> {
        let (id, as_before) = (&request.event.id, Some(earlier.response.clone()));
        match earlier.response.decided.as_ref().map(|decided| decided.decision()) {
            Some(Decision::Allowed) => {
                self.overtaken(earlier.index, request).map(Objection::Overtaken).map_or(Ok(as_before), Err)
            }
            Some(Decision::Held) if self.request(earlier.index).is_some_and(|(_, course)| course.ran()) => {
                Err(Objection::NotHeld("that request has gone ahead already; ask with a new id".into()))
            }
            Some(Decision::Held) => {
                let has_news =
                    self.reported.approvals.answers.contains_key(id) || !request.action.approval().is_empty();
                Ok(self.end_hold(earlier.index, setting, act).or(as_before.filter(|_| !has_news)))
            }
            _ => Ok(as_before),
        }
    }

    /// Why the request at `index`, which was allowed, may not go ahead now.
    fn overtaken(&self, index: u32, request: &Request<'_>) -> Option<String> {
        let (tree, (item, course), names) = (&self.reported, self.request(index)?, Names::default());
        if course.is_over() {
            return Some("Its work has ended. Ask with a new id.".into());
        }
        if self.is_erased(index) {
            return Some("Its input was erased, so it cannot be compared. Ask with a new id.".into());
        }
        let mut expired = None;
        if !item.is_step() {
            let note = |attempt: &Attempt<'_>| expired = expired.take().or_else(|| attempt.timely(request.now));
            tree.each_attempt(request.site(), None, request.action, &names, note);
        }
        tree.refusal(item).or_else(|| tree.obstacle(request)).or(expired).map(|it| it.message.into_owned())
    }
}
