//! Requests that wait for a person: holding one, answering it, and ending the wait without an answer.

use std::collections::{BTreeMap, HashSet};

use counterfoil_proto::{
    event::{Approval, Cause, Decided, Decision, Erased, event::Kind},
    ledger::{
        AnswerRequest, AnswerResponse, AuthorizeResponse, HeldRequest, Reference, held_request, watch_response::Notice,
    },
};
use counterfoil_record::{fields_of, identifier, within};

use super::{Act, Objection, Setting, authorize::Request, denial, response};
use crate::{
    GoalState,
    rule::{Breach, Rule},
    tree::{
        Site, Voucher,
        checks::{
            approvals::{Applicant, subject},
            attempt::Names,
            needs::Input,
        },
    },
    work::{Action, Amounts},
};

impl GoalState {
    /// The decision on a request that breaks no rule: allowed, unless it needs an approval that it does not have.
    pub(super) fn clearance(&self, request: &Request<'_>, worst: &Amounts, setting: Setting<'_>) -> Decided {
        let allowed = |approval: &str| Decided {
            decision: Decision::Allowed.into(),
            approval: approval.into(),
            ..Decided::default()
        };
        let (tree, site, action) = (&self.reported, request.site(), request.action);
        if matches!(action, Action::Step(..)) || !tree.asks_for_approvals(site) {
            return allowed("");
        }
        let needs = tree
            .needs(site, action, &Names::of(action), Some(worst), &|| Input::Reports(vec![fields_of(request.event)]));
        if needs.has_two_currencies {
            return denial(Breach::two_currencies(Rule::Unapproved));
        }
        let people = needs.people();
        let Some(need) = needs.certain.or(needs.possible) else { return allowed("") };
        let own =
            tree.approvals.answers.get(&request.event.id).map(|index| tree.facts[*index as usize].event.id.as_str());
        let (shown, needed) = (own.unwrap_or(action.approval()), format!("The {action} {}", need.why));
        let reason = match self.fault(shown, request, worst, people, setting) {
            None => return allowed(shown),
            Some(_) if shown.is_empty() => format!("{needed}."),
            Some(why) => format!("{needed}, and its approval {why}."),
        };
        let mut approvers = tree.approvers(site).0.unwrap_or_default();
        approvers.retain(|name| !tree.identities.is_agent(name, u32::MAX) && name != action.name());
        let unapproved = |reason: String| denial(Breach::broken(Rule::Unapproved, reason));
        match (own, approvers.iter().collect::<HashSet<_>>().len() as u32) {
            (Some(_), _) => unapproved(reason),
            (None, 0) => unapproved(format!("{needed}, and no person may approve it.")),
            (None, few) if few < people => {
                unapproved(format!("{needed}. That takes {people} people, and only {few} may approve it."))
            }
            (None, _) => Decided {
                decision: Decision::Held.into(),
                approvers,
                people: Some(people).filter(|people| *people > 1),
                lapse_time: Some(setting.now.plus(setting.lapse_after)),
                ..unapproved(reason)
            },
        }
    }

    /// Why the approval with this `id` does not serve for `request`.
    fn fault(
        &self,
        id: &str,
        request: &Request<'_>,
        cost: &Amounts,
        people: u32,
        setting: Setting<'_>,
    ) -> Option<&'static str> {
        let (tree, lookup, site) = (&self.reported, self.lookup(setting), request.site());
        let Some(given) = tree.approvals.named(id, lookup) else {
            return Some("is not one that a person gave at this ledger");
        };
        let (action, id, began) = (request.action, request.event.id.as_str(), request.now);
        let applicant = Applicant { site, action, cost, id, item: None, is_asked: true, people, began, ended: None };
        let is_void = || tree.approver_fault(given, site).is_some();
        let is_other_input =
            || setting.has_input(request.event, tree.approved_input(given, lookup), true) != Some(true);
        tree.approval_fault(given, &applicant, lookup)
            .or_else(|| is_void().then_some("is by somebody who may not give it"))
            .or_else(|| is_other_input().then_some("is for another input"))
    }

    /// What a person is shown of the `request` for `action` in `branch`, which is held.
    pub(super) fn held_request(
        &self,
        request: Reference,
        branch: usize,
        action: Action<'_>,
        decided: &Decided,
    ) -> HeldRequest {
        let name = action.name().to_owned();
        HeldRequest {
            goal: self.goal.clone(),
            request: Some(request),
            path: self.reported.path(branch),
            action: Some(match action {
                Action::Handover(_) => held_request::Action::Agent(name),
                Action::Call(_) | Action::Step(..) => held_request::Action::Tool(name),
            }),
            worst_case: decided.worst_case.clone(),
            approvers: decided.approvers.clone(),
            lapse_time: decided.lapse_time,
            reason: decided.reason.clone(),
            people: decided.people,
            approved_by: Vec::new(),
        }
    }

    /// The decision that holds the request at `index`, if nobody has answered it.
    fn waiting(&self, index: u32) -> Option<&Decided> {
        self.reported.approvals.held.contains(&index).then(|| self.request(index)?.1.ruling())?
    }

    /// Ends the wait of the request with this `id`, if it waits, and tells the runtimes that `event` did that.
    fn release(&self, id: &str, event: &Reference, act: &mut Act) {
        if let Some((&index, ruling)) = self.ids.get(id).and_then(|index| Some((index, self.waiting(*index)?))) {
            act.released.push((ruling.lapse_time.unwrap_or_default(), index));
            self.notify(act, event, Notice::Resolved(id.to_owned()));
        }
    }

    /// Records a decision on the request with this `id`.
    pub(super) fn conclude(&self, id: &str, decided: Decided, setting: Setting<'_>, act: &mut Act) -> Reference {
        let event = self.record(act, setting.now, id, Kind::Decided(Box::new(decided)));
        self.release(id, &event, act);
        event
    }

    /// Why the held request at `index` can no longer be approved, whatever the time.
    fn moot(&self, index: u32) -> Option<Breach> {
        let closed = || Breach::broken(Rule::AfterClose, "The goal was closed while it waited.");
        let erased = || Breach::broken(Rule::Unapproved, "Its input was erased while it waited.");
        self.reported.close().map(|_| closed()).or_else(|| self.is_erased(index).then(erased))
    }

    /// Denies the held request at `index` if it has become moot, or if it has lapsed. The input of one that lapses is dropped.
    pub(super) fn end_hold(&mut self, index: u32, setting: Setting<'_>, act: &mut Act) -> Option<AuthorizeResponse> {
        // That cannot be undone, so one clock is not enough for it.
        let has_lapsed = self.waiting(index).is_some_and(|ruling| ruling.lapse_time <= Some(setting.confirmed));
        let lapsed = || Decided {
            lapsed: true,
            ..denial(Breach::broken(Rule::Unapproved, "Nobody answered in time, and the request has lapsed."))
        };
        let decided = has_lapsed.then(lapsed).or_else(|| self.moot(index).map(denial))?;
        let request = self.facts()[index as usize].clone();
        let decision = self.conclude(&request.event.id, decided.clone(), setting, act);
        if has_lapsed && !setting.is_kept {
            // Only if it ran all the same can a finding rest on its input.
            let has_run = self.request(index).is_some_and(|(_, course)| course.ran());
            let mut findings = if has_run { self.findings_on_content(setting.contents) } else { Vec::new() };
            findings.retain(|finding| finding.event == index);
            let erased = Erased { events: vec![index], cause: Cause::Lapsed.into(), findings, ..Erased::default() };
            let erasure = self.record(act, setting.now, &request.parent, Kind::Erased(Box::new(erased)));
            act.erased = Some((index, erasure.index));
        }
        Some(response(decided, decision.index))
    }

    /// Denies the request at `index` and drops its input, if it still waits and its time is up.
    pub fn lapse(&mut self, index: u32, setting: Setting<'_>) -> Act {
        let mut act = Act::default();
        if self.waiting(index).is_some() {
            self.end_hold(index, setting, &mut act);
        }
        act
    }

    /// Denies each request that waits though the goal has closed or its input is gone.
    pub fn withdraw(&self, setting: Setting<'_>) -> Act {
        let mut act = Act::default();
        for (index, breach) in self.reported.approvals.held.iter().filter_map(|index| Some((index, self.moot(*index)?)))
        {
            self.conclude(&self.facts()[*index as usize].event.id, denial(breach), setting, &mut act);
        }
        act
    }

    /// The index of the request with this `id` and the decision that holds it, if a person may answer it now.
    fn answerable(&self, id: &str, setting: Setting<'_>) -> Result<(u32, &Decided), Objection> {
        let index = self.ids.get(id).copied();
        let Some((index, decided)) = index.and_then(|index| Some((index, self.request(index)?.1.ruling()?))) else {
            return Err(Objection::Unknown(format!(
                "the goal has no request with the id {:?}; `counterfoil approvals` lists those that wait",
                format!("{id:.256}")
            )));
        };
        Err(Objection::NotHeld(match (decided.decision(), self.moot(index)) {
            (Decision::Held, _) if decided.lapse_time <= Some(setting.now) => {
                "that request has lapsed; the agent must ask again with a new id".into()
            }
            (Decision::Held, Some(breach)) => format!("that request can no longer be answered: {}", breach.message),
            (Decision::Held, None) => return Ok((index, decided)),
            (Decision::Allowed, _) => "that request was allowed".into(),
            _ => format!("that request was denied: {}", decided.reason),
        }))
    }

    /// Takes a person's answer. An approval reserves nothing: the runtime asks again, and the budgets are as they are then.
    pub fn answer(&self, answer: &AnswerRequest, setting: Setting<'_>) -> Result<(AnswerResponse, Act), Objection> {
        within("by", identifier(&answer.by))?;
        let (id, mut act) = (answer.request.as_str(), Act::default());
        if !matches!(answer.decision(), Decision::Allowed | Decision::Denied) {
            return Err(Objection::Malformed("decision: must be allowed or denied".into()));
        }
        let tree = &self.reported;
        let item = &tree.items[self.ids.get(id).map_or(0, |index| tree.item_of(*index))];
        let (branch, site) = (item.holder, Site { branch: item.holder, index: self.size(), actor: &item.fact.agent });
        let consents: BTreeMap<&str, u32> = tree.consents(id, Voucher::Ledger, site).into_iter().collect();
        if let Some(fact) = consents.get(answer.by.as_str()).map(|index| &tree.facts[*index as usize])
            && answer.decision() == Decision::Allowed
        {
            let waiting = self.ids.get(id).and_then(|index| self.waiting(*index)?.people);
            let outstanding = waiting.map_or(0, |people| people.saturating_sub(consents.len() as u32));
            let is_rejected = tree.approvals.answers.get(id).is_some_and(|it| tree.approvals.is_refusal(*it));
            if !is_rejected && (waiting.is_some() || tree.approvals.answers.contains_key(id)) {
                return Ok((AnswerResponse { event: Some(fact.event.clone()), outstanding }, act));
            }
        }
        if let Some(fact) = tree.approvals.answers.get(id).map(|index| &tree.facts[*index as usize])
            && let Some((earlier, _)) = Voucher::of_approval(fact)
        {
            if (&earlier.by, earlier.decision) == (&answer.by, answer.decision) {
                return Ok((AnswerResponse { event: Some(fact.event.clone()), outstanding: 0 }, act));
            }
            let verb = if earlier.decision() == Decision::Allowed { "approved" } else { "rejected" };
            return Err(Objection::NotHeld(format!("{} has already {verb} that request", earlier.by)));
        }
        let (index, ruling) = self.answerable(id, setting)?;
        let (request, holder) = (&tree.facts[index as usize], &tree.branches[branch]);
        if let Some(breach) = tree.authority(&answer.by, tree.identities.is_agent(&answer.by, u32::MAX), site) {
            let mut approvers = tree.approvers(site).0.unwrap_or_default();
            approvers.retain(|name| !tree.identities.is_agent(name, u32::MAX));
            let advice = if approvers.is_empty() {
                "Nobody may answer it now".into()
            } else {
                format!("Ask {}", approvers.join(" or "))
            };
            return Err(Objection::Forbidden(format!("{} {advice}.", breach.message)));
        }
        let wanted = ruling.people.filter(|_| answer.decision() == Decision::Allowed).unwrap_or(1);
        let outstanding = wanted.saturating_sub(consents.len() as u32 + 1);
        let action = Action::of(request).ok_or_else(|| Objection::Unknown("the request cannot be read".into()))?;
        let approval = Approval {
            by: answer.by.clone(),
            decision: answer.decision,
            request: id.to_owned(),
            outstanding,
            ..subject(action, &holder.handed.agent(), &Amounts::of(ruling.worst_case.as_ref()))
        };
        let event = self.record(&mut act, setting.now, &request.parent, Kind::Answered(Box::new(approval)));
        act.explain(&answer.reason)?;
        if answer.decision() == Decision::Denied {
            let rejected = denial(Breach::broken(Rule::Unapproved, format!("{:.64} rejected it.", answer.by)));
            self.conclude(id, rejected, setting, &mut act);
        } else if outstanding > 0 {
            let approved_by = consents.into_keys().chain([answer.by.as_str()]).map(str::to_owned).collect();
            let held = self.held_request(request.event.clone(), branch, action, ruling);
            act.still_held = Some(HeldRequest { approved_by, ..held });
        } else {
            self.release(id, &event, &mut act);
        }
        Ok((AnswerResponse { event: Some(event), outstanding }, act))
    }
}
