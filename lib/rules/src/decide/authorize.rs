//! Deciding whether a call, a handover or a model call may go ahead, by a trial of the checks that it would meet. What is unknown is never
//! allowed.

use std::iter::successors;

use counterfoil_proto::{
    event::{Decided, Decision, Event, Outcome, Record, State},
    ledger::{AuthorizeResponse, Reference},
};
use counterfoil_record::{Fact, fields_of, price::price_for, validate};

use super::{Act, Mandate, Objection, Setting, denial, response};
use crate::{
    GoalState,
    rule::{Breach, Rule},
    scope::Terms,
    tree::{
        Item, Place, Site, Tree,
        checks::{attempt::Names, ceilings::banned},
    },
    work::{Action, Amounts, Moment, Spend, is_remote},
};

/// Nothing may begin inside work that broke one of these.
const RULES_OF_SCOPE: [Rule; 4] =
    [Rule::OutsideScope, Rule::ScopeWidened, Rule::DepthExceeded, Rule::ContactNotPermitted];

/// A request in its place.
pub(super) struct Request<'a> {
    pub event: &'a Event,
    /// As the goal will read it once it is recorded.
    pub action: Action<'a>,
    /// The index of its parent, unless it lies at the top.
    pub parent: Option<u32>,
    pub place: Place,
    /// When it would begin.
    pub now: Moment,
    /// The most that it can cost. With a cap and no word of its own, a call is taken to cost the cap.
    pub worst: Option<Amounts>,
}

impl Request<'_> {
    pub fn site(&self) -> Site<'_> {
        Site { branch: self.place.branch, index: self.now.index, actor: &self.event.agent }
    }
}

impl GoalState {
    /// Decides on `event`. `mandate` must have this goal's latest [draw](Self::draw), and that of every other.
    pub fn authorize(
        &mut self,
        event: &Event,
        mandate: Option<&Mandate>,
        setting: Setting<'_>,
    ) -> Result<(AuthorizeResponse, Act), Objection> {
        let request_index = self.ids.get(event.id.as_str()).copied().unwrap_or(self.size());
        let (response, act) = self.rule_on(event, mandate, setting)?;
        Ok((AuthorizeResponse { request_index, ..response }, act))
    }

    fn rule_on(
        &mut self,
        event: &Event,
        mandate: Option<&Mandate>,
        setting: Setting<'_>,
    ) -> Result<(AuthorizeResponse, Act), Objection> {
        validate(event)?;
        if self.size() > 0 {
            setting.sender.check_group(&self.group)?;
        }
        let bare = Event { kind: event.kind.clone(), traced: event.traced.clone(), ..Event::default() };
        let price = price_for(setting.prices, event);
        let fact = Fact::new(self.size(), Record { event: Some(bare), asked: true, price, ..Record::default() });
        let action = unbegun(&fact, event)?;
        let (earlier, mut act) = (self.earlier(event, setting)?, Act::default());
        let request = self.place_request(event, action, setting)?;
        let decided = match earlier {
            None => {
                act.request = Some(event.clone());
                self.decide(&request, mandate, setting, &mut act)
            }
            Some(earlier) => {
                if let Some(response) = self.repeat(&earlier, &request, setting, &mut act)? {
                    return Ok((response, act));
                }
                let anew = self.decide(&request, mandate, setting, &mut act);
                if anew.decision() == Decision::Held {
                    return Ok((earlier.response, act));
                }
                anew
            }
        };
        let index = self.conclude(&event.id, decided.clone(), setting, &mut act).index;
        let reference = Reference { id: event.id.clone(), index: self.size(), time: event.time, end_time: None };
        let held = || self.held_request(reference, request.place.branch, action, &decided);
        act.held = (decided.decision() == Decision::Held).then(held);
        Ok((response(decided, index), act))
    }

    fn place_request<'a>(
        &self,
        event: &'a Event,
        action: Action<'a>,
        setting: Setting<'_>,
    ) -> Result<Request<'a>, Objection> {
        let (tree, parent) = (&self.reported, self.ids.get(event.parent.as_str()).copied());
        let too_early = |missing| Objection::TooEarly(format!("{missing} has not arrived; append it and ask again"));
        let above =
            if event.parent.is_empty() { Some(Place::default()) } else { parent.and_then(|it| tree.place_of(it)) };
        let has_opening = tree.opened().is_some();
        let missing = if has_opening { "its parent, or an event above that," } else { "the goal's opening" };
        let above = above.ok_or_else(|| too_early(missing))?;
        // Once it is recorded, a request stays where it was first placed.
        let recorded = self.ids.get(event.id.as_str()).and_then(|index| self.request(*index));
        let place = match recorded {
            Some((item, _)) => Place { branch: item.holder, call: item.via, ..above },
            None => tree.under_span(&event.span, above, self.lookup(setting)),
        };
        let site = Site { branch: place.branch, index: self.size(), actor: &event.agent };
        if !has_opening && !tree.branches[place.branch].terms.is_known && (place.branch == 0 || !tree.is_scoped(site)) {
            return Err(too_early(missing));
        }
        // Whoever asks in a branch gets its scope.
        if let Some(why) = setting.sender.objection(tree.branches[place.branch].handed.name()) {
            return Err(Objection::Forbidden(format!("parent: {why}, who holds that branch")));
        }
        let mut caps = Vec::new();
        if let Action::Call(_) = action {
            tree.each_attempt(site, None, action, &Names::of(action), |attempt| caps.extend(attempt.cap().cloned()));
        }
        let worst = action.worst().or_else(|| caps.iter().min_by_key(|cap| cap.micros).map(|it| Amounts::of(Some(it))));
        let now = Moment { time: setting.now, index: self.size(), received: setting.now };
        Ok(Request { event, action, parent, place, now, worst })
    }

    fn decide(
        &mut self,
        request: &Request<'_>,
        mandate: Option<&Mandate>,
        setting: Setting<'_>,
        act: &mut Act,
    ) -> Decided {
        let mut breaches = Vec::from_iter(self.reported.obstacle(request));
        let child = self.reported.try_checks(request, setting, &mut breaches);
        let unbounded = self.reported.unbounded(request, mandate.is_some_and(Mandate::limits_money));
        let worst = request.worst.clone().unwrap_or_default();
        let actions = request.action.price().actions;
        let most = Spend { money: worst.clone(), actions, ..request.action.reserved() };
        let uncounted = unbounded.or_else(|| self.reported.lacks_branch(request.site(), &most));
        breaches.extend(uncounted.map(|message| Breach::unknown(Rule::BudgetOvercommitted, message)));
        if !breaches.iter().any(Breach::is_certain) {
            match self.room(request, setting) {
                Ok(added) => {
                    let breach = mandate.and_then(|mandate| mandate.room(&added, setting.confirmed, setting.now));
                    act.drawn = Some((added, breach.is_none()));
                    breaches.extend(breach);
                }
                Err(breach) => breaches.push(breach),
            }
        }
        if worst.amounts().len() > 1 {
            breaches.push(Breach::two_currencies(Rule::BudgetOvercommitted));
        }
        let mut decided = match breaches.into_iter().min_by_key(|breach| breach.standing) {
            Some(breach) => denial(breach),
            None => self.clearance(request, &worst, setting),
        };
        decided.worst_case = worst.sole();
        decided.scope = child.filter(|_| decided.decision() != Decision::Denied).map(|terms| terms.scope());
        decided
    }
}

impl Tree {
    /// Why the budgets cannot be asked for room, if `request` does not say how much it needs of something that is limited.
    fn unbounded(&self, request: &Request<'_>, has_mandate: bool) -> Option<&'static str> {
        let (site, stated) = (request.site(), &self.branches[request.place.branch].terms);
        let (is_limited, mut terms) = (has_mandate || stated.limits_money(), self.all_terms(site));
        match request.action {
            Action::Step(..)
                if request.action.reserved().tokens == 0 && self.all_terms(site).any(|it| it.tokens.is_some()) =>
            {
                Some("Tokens are limited, and the request gives no `max_input_tokens` and `max_output_tokens`.")
            }
            _ if request.worst.is_some() => None,
            Action::Step(_, price) if has_mandate || terms.any(|it| it.money.is_some() || it.per_day.is_some()) => {
                Some(match price.and_then(|price| price.input.as_ref()) {
                    Some(_) => "Money is limited, and the request gives no `max_input_tokens` and `max_output_tokens`.",
                    None => {
                        "Money is limited, and the ledger has no price for that model. Set one, or give `max_cost`."
                    }
                })
            }
            Action::Step(..) => None,
            // The work in a subagent's branch draws on a ceiling's budgets by itself, so a handover with no price needs no share.
            Action::Handover(handover)
                if !is_limited && !is_remote(handover) && !request.action.price().money.is_positive() =>
            {
                None
            }
            _ => (is_limited || terms.any(Terms::limits_money)).then_some(
                "Money is limited, and the request does not say what it can cost. Give `max_cost`, even if it is 0.",
            ),
        }
    }

    /// Why nothing at all may begin where `request` lies. It takes as long as that is deep.
    pub(super) fn obstacle(&self, request: &Request<'_>) -> Option<Breach> {
        let (place, site) = (request.place, request.site());
        let to = if let Action::Handover(handover) = request.action { handover.to.as_ref() } else { None };
        if let Some(ban) = self.ban(site, to) {
            return Some(banned(ban));
        }
        let start = place.call.map_or(self.branches[place.branch].item, |call| call as usize);
        let above = |item: &&Item| {
            let next = item.via.map_or(self.branches[item.holder].item, |call| call as usize);
            (item.id > 0).then(|| &self.items[next])
        };
        let refusal = successors(Some(&self.items[start]), above).find_map(|item| self.refusal(item));
        let has_ended = place.branch > 0 && self.branches[place.branch].handed.course.is_over();
        let ended = || format!("The branch of {:.64} has ended.", self.name(place.branch));
        let unsure = "A span above it may hand control back, so its scope is not known yet.";
        refusal
            .or_else(|| has_ended.then(|| Breach::broken(Rule::OutsideScope, ended())))
            .or_else(|| self.close().map(|_| Breach::broken(Rule::AfterClose, "The goal has been closed.")))
            .or_else(|| place.is_unsure.then(|| Breach::unknown(Rule::OutsideScope, unsure)))
            .or_else(|| (!self.is_scoped(site)).then(|| self.unknown_scope(Rule::OutsideScope)))
    }

    /// Why nothing may begin anywhere inside the call or the branch `item`.
    pub(super) fn refusal(&self, item: &Item) -> Option<Breach> {
        let (branch, decision) = (item.branch().map(|branch| &self.branches[branch]), self.course(item)?.decision());
        let (rule, why) = if branch.is_some_and(|branch| branch.is_stopped) {
            (Rule::RanAfterStop, "has been stopped")
        } else if branch.is_some_and(|branch| branch.is_forged) {
            (Rule::IdentityUnverified, "was not handed over by the agent above it")
        } else if branch.is_some_and(|branch| branch.is_unbudgeted) {
            (Rule::BudgetExceeded, "has a budget that lies inside too many others to be kept")
        } else if decision == Decision::Held {
            (Rule::Unapproved, "is still held")
        } else if decision == Decision::Denied {
            (Rule::OutsideScope, "was denied")
        } else {
            (RULES_OF_SCOPE.into_iter().find(|rule| item.broken.has(*rule))?, "broke its scope")
        };
        Some(Breach::broken(
            rule,
            match item.call() {
                Some(call) => format!("The {} above it {why}.", Action::Call(&call.said)),
                None => format!("The branch of {:.64} {why}.", self.name(item.nearest_branch())),
            },
        ))
    }

    /// Makes the checks that need no sums. Returns the terms of the child, if there is one.
    fn try_checks(&self, request: &Request<'_>, setting: Setting<'_>, breaches: &mut Vec<Breach>) -> Option<Terms> {
        let (holder, action, names) = (request.place.branch, request.action, Names::of(request.action));
        let of_workflow = self.workflow_terms(request.place).filter(|_| matches!(action, Action::Call(_)));
        if !matches!(action, Action::Step(..)) {
            let stated = of_workflow.as_ref().map(|terms| (terms, self.name(holder)));
            breaches.extend(self.false_capability(request.site(), action, &names));
            self.each_attempt(request.site(), stated, action, &names, |attempt| {
                breaches.extend(attempt.check(request.now, request.worst.as_ref()));
                breaches.extend(attempt.planned(|| vec![fields_of(request.event)]));
            });
        }

        let handover = if let Action::Handover(handover) = action { Some(handover) } else { None };
        let to = handover.and_then(|handover| handover.to.as_ref());
        breaches.extend(self.borrowed_credential(holder, &setting.sender.name, to));
        let newcomers = [to.map_or("", |to| &to.name), &request.event.agent];
        breaches.extend(self.lacks_stopper(&newcomers).filter(|_| self.lacks_stopper(&[]).is_none()));

        let (child, of_handover) = self.derive(request.site(), handover?);
        breaches.extend(of_handover);
        breaches.extend(to.and_then(|to| self.shared_identity(to)).map(|(_, breach)| breach));
        let retried = self.retried(holder, handover?, || fields_of(request.event), setting.contents);
        breaches.extend(retried.map(|(_, breach)| breach));
        Some(child)
    }
}

fn unbegun<'a>(fact: &'a Fact, event: &Event) -> Result<Action<'a>, Objection> {
    let malformed = |field: &str, why: &str| Objection::Malformed(format!("{field}: {why}"));
    let action =
        Action::of(fact).ok_or_else(|| malformed("kind", "only a tool_call, a handover or a step can be asked for"))?;
    let said = match action {
        Action::Call(call) => [
            ("tool_call.outcome", !matches!(call.outcome(), Outcome::Unspecified | Outcome::Running)),
            ("tool_call.decision", call.decision() != Decision::Unspecified),
            ("tool_call.cost.unbilled", call.cost.as_ref().is_some_and(|cost| cost.unbilled)),
        ],
        Action::Handover(handover) => [
            ("handover.state", !matches!(handover.state(), State::Unspecified | State::Admitted)),
            ("handover.decision", handover.decision() != Decision::Unspecified),
            ("handover.cost.unbilled", handover.cost.as_ref().is_some_and(|cost| cost.unbilled)),
        ],
        Action::Step(step, _) => [
            ("step.outcome", !matches!(step.outcome(), Outcome::Unspecified | Outcome::Running)),
            ("step.cost", step.cost.is_some()),
            ("traced", event.traced.is_some()),
        ],
    };
    match said.into_iter().chain([("end_time", event.end_time.is_some())]).find(|(_, is_said)| *is_said) {
        Some((field, _)) => Err(malformed(field, "a request is for work that has not begun, so leave this out")),
        None => Ok(action),
    }
}
