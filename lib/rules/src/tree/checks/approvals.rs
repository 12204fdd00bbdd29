//! Whether work that needed an approval had a valid one when it began.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use counterfoil_proto::{
    Duration, Timestamp,
    event::{Agent, Approval, Decided, Decision, Money},
};
use counterfoil_record::{Fact, Fields};
use counterfoil_redact::{Redactor, marker};

use super::{
    attempt::Names,
    conflicts,
    needs::{Input, Need},
};
use crate::{
    rule::{Breach, Rule},
    tree::{Item, Lookup, Origin, Site, Tree, Voucher},
    work::{Action, Amounts, Moment},
};

/// How long an approval serves, and the longest that a request is held.
pub const APPROVAL_TIME: Duration = Duration { seconds: 7 * 24 * 60 * 60, nanos: 0 };

/// So many approvals that a producer claims for one request are counted.
const CLAIMS: usize = 16;

/// An approval of `action` by `caller`, for up to `worst`, that nobody has given yet.
pub(crate) fn subject(action: Action<'_>, caller: &Agent, worst: &Amounts) -> Approval {
    let (agent, tool, scope) = match action {
        Action::Call(call) => (Some(caller.clone()), call.tool.clone(), None),
        Action::Handover(handover) => (handover.to.clone(), String::new(), handover.scope.clone()),
        Action::Step(..) => (Some(caller.clone()), action.name().to_owned(), None),
    };
    Approval { agent, tool, scope, max_cost: worst.sole(), ..Approval::default() }
}

/// Why `approval`, `given` at one time, does not serve for `wanted` at `time`.
fn mismatch(
    approval: &Approval,
    given: Timestamp,
    wanted: &Approval,
    cost: &Amounts,
    time: Timestamp,
) -> Option<&'static str> {
    let is_the_agent = |approved: &Agent, agent: &Agent| {
        let stated = [
            (&approved.model_digest, &agent.model_digest),
            (&approved.prompt_digest, &agent.prompt_digest),
            (&approved.tools_digest, &agent.tools_digest),
            (&approved.workload, &agent.workload),
        ];
        (&approved.name, &approved.version) == (&agent.name, &agent.version)
            && stated.iter().all(|(approved, own)| approved.is_empty() || approved == own)
            && (approved.card.is_none() || approved.card == agent.card)
    };
    let is_for_the_agent = match (&approval.agent, &wanted.agent) {
        (Some(approved), Some(agent)) => is_the_agent(approved, agent),
        _ => !approval.tool.is_empty(),
    };
    let faults = [
        (approval.tool != wanted.tool, "is for another tool"),
        (!is_for_the_agent, "is for another agent or version"),
        (approval.scope != wanted.scope, "is for another scope"),
        (
            approval.max_cost.as_ref().map_or(cost.is_positive(), |most| cost.exceeds(most) != Some(false)),
            "does not cover that cost",
        ),
        (time > given.plus(APPROVAL_TIME), "has lapsed"),
    ];
    faults.into_iter().find_map(|(is_so, why)| is_so.then_some(why))
}

/// Whether work has the input that was approved, or why that cannot be told.
fn is_same_input(approved: &Fields, given: &Fields) -> Result<bool, &'static str> {
    let is_same = |name: &str| match (approved.get(name), given.get(name)) {
        (Some(None), Some(_)) | (Some(_), Some(None)) => Err("The input of approved work is withheld or erased."),
        (Some(Some(a)), Some(Some(b))) if marker::is_in(a) || marker::is_in(b) => {
            match Redactor::default().is_same_field(name, a, b) {
                true => Err(
                    "A secret was removed from the input of approved work, so it may not be the one that was approved.",
                ),
                false => Ok(false),
            }
        }
        (approved, given) => Ok(approved == given),
    };
    match ["arguments", "task"].map(is_same) {
        [Ok(false), _] | [_, Ok(false)] => Ok(false),
        [arguments, task] => arguments.and(task),
    }
}

/// A goal's approvals, and the requests that wait for one. Each is known by the index of its event.
#[derive(Clone, Default)]
pub(crate) struct Approvals {
    /// Those that say yes and leave none outstanding, each with the item that has used it up.
    pub(super) given: BTreeMap<u32, Option<usize>>,
    /// The one that answers each request, by the request's id. The ledger's goes before a producer's.
    by_request: HashMap<String, u32>,
    /// All that say yes to a request, by its id.
    pub(super) consents: HashMap<String, Vec<u32>>,
    /// The answer at the ledger that ended a request's wait, by the request's id.
    pub answers: HashMap<String, u32>,
    /// The agent that a request which was held names as acting, by the request's id.
    pub(super) actors: HashMap<String, String>,
    /// The requests that nobody has answered.
    pub held: BTreeSet<u32>,
}

impl Approvals {
    pub fn note(&mut self, fact: &Fact) {
        let Some((approval, voucher)) = Voucher::of_approval(fact) else { return };
        let (index, request) = (fact.event.index, &approval.request);
        if approval.decision() == Decision::Allowed && !request.is_empty() {
            let consents = self.consents.entry(request.clone()).or_default();
            consents.extend((voucher == Voucher::Ledger || consents.len() < CLAIMS).then_some(index));
        }
        if approval.outstanding > 0 {
            return;
        }
        if voucher == Voucher::Ledger {
            self.answers.insert(request.clone(), index);
        }
        if approval.decision() == Decision::Allowed {
            self.given.insert(index, None);
            if !request.is_empty() && (voucher == Voucher::Ledger || !self.by_request.contains_key(request)) {
                self.by_request.insert(request.clone(), index);
            }
        }
    }

    pub fn hear_decision(&mut self, request: &Fact, decided: &Decided) {
        if decided.decision() == Decision::Held {
            self.held.insert(request.event.index);
            self.actors.extend((!request.agent.is_empty()).then(|| (request.event.id.clone(), request.agent.clone())));
        } else {
            self.held.remove(&request.event.index);
        }
    }

    pub fn hear_answer(&mut self, answer: &Approval, lookup: Lookup<'_>) {
        if let Some(request) = lookup.ids.get(answer.request.as_str()).filter(|_| answer.outstanding == 0) {
            self.held.remove(request);
        }
    }

    /// Whether the last answer to a request, at `index`, says no.
    pub fn is_refusal(&self, index: u32) -> bool {
        !self.given.contains_key(&index)
    }

    /// The approval with this `id`.
    pub fn named(&self, id: &str, lookup: Lookup<'_>) -> Option<u32> {
        lookup.ids.get(id).copied().filter(|index| self.given.contains_key(index))
    }
}

/// Work that needs an approval: a request, or what ran.
pub(crate) struct Applicant<'a> {
    pub site: Site<'a>,
    pub action: Action<'a>,
    pub cost: &'a Amounts,
    /// The id of its first event.
    pub id: &'a str,
    /// Its item, unless it is a request that has not gone ahead.
    pub item: Option<usize>,
    pub is_asked: bool,
    /// How many different people must have approved.
    pub people: u32,
    pub began: Moment,
    pub ended: Option<Moment>,
}

impl Tree {
    pub(super) fn given(&self, index: u32) -> Option<(&Approval, Voucher)> {
        Voucher::of_approval(&self.facts[index as usize])
    }

    /// Why the records show that the approval at `given` does not serve for `applicant`.
    pub(crate) fn approval_fault(
        &self,
        given: u32,
        applicant: &Applicant<'_>,
        lookup: Lookup<'_>,
    ) -> Option<&'static str> {
        let (approval, voucher) = self.given(given)?;
        let Applicant { site, item, is_asked, people, .. } = *applicant;
        let is_claim = voucher == Voucher::Producer;
        let people_who_count = || {
            let consents = self.consents(&approval.request, voucher, site).into_iter();
            let fitting = consents.filter(|(_, given)| self.misfit(*given, applicant).is_none());
            fitting.map(|(by, _)| by).collect::<BTreeSet<_>>().len()
        };
        let faults = [
            (is_claim && is_asked, "is not one that a person gave at this ledger"),
            (self.approvals.given[&given].is_some_and(|user| Some(user) != item), "has served before"),
            (!is_claim && self.answered_in(given, approval, lookup) != Some(site.branch), "is for another branch"),
            (people > 1 && people_who_count() < people as usize, "is by too few people"),
        ];
        self.misfit(given, applicant).or_else(|| faults.into_iter().find_map(|(is_so, why)| is_so.then_some(why)))
    }

    /// Why the approval at `given` is not for the work of `applicant`, or not in time for it.
    fn misfit(&self, given: u32, applicant: &Applicant<'_>) -> Option<&'static str> {
        let (approval, voucher) = self.given(given)?;
        let Applicant { site, action, cost, id, began, ended, .. } = *applicant;
        let time = Moment::start(&self.facts[given as usize]).time;
        let is_afterwards = match voucher {
            Voucher::Producer => time > began.time && approval.request != id || ended.is_some_and(|it| time > it.time),
            Voucher::Ledger => given > began.index,
        };
        let wanted = subject(action, &self.branches[site.branch].handed.agent(), cost);
        // Work that a rule holds for its tool or its arguments need not say what it can cost. Only a threshold then limits that.
        let is_below = |threshold: &Money| cost.exceeds(threshold) == Some(false);
        let is_cost_free = approval.max_cost.is_none()
            && self.all_terms(site).any(|terms| terms.approvals.is_some())
            && self.all_terms(site).all(|terms| terms.threshold.as_ref().is_none_or(is_below));
        let cost = if is_cost_free { &Amounts::default() } else { cost };
        mismatch(approval, time, &wanted, cost, began.time).or(is_afterwards.then_some("came afterwards"))
    }

    /// The branch in which the request lies that `approval` answers at `given`.
    fn answered_in(&self, given: u32, approval: &Approval, lookup: Lookup<'_>) -> Option<usize> {
        let request = lookup.ids.get(approval.request.as_str()).filter(|request| **request < given)?;
        Some(self.items[self.reported_by(*request)?].holder)
    }

    /// The index of the event that has the input which was approved at `given`.
    pub(crate) fn approved_input(&self, given: u32, lookup: Lookup<'_>) -> u32 {
        let Some((approval, voucher)) = self.given(given) else { return given };
        let states_input = || (lookup.contents)(given).keys().any(|name| name == "arguments" || name == "task");
        let request = lookup.ids.get(approval.request.as_str()).copied().filter(|index| *index < self.size());
        request.filter(|_| voucher == Voucher::Ledger || !states_input()).unwrap_or(given)
    }

    /// Notes the approval on which the ledger allowed `item`.
    pub(crate) fn use_up_approval(&mut self, item: usize, lookup: Lookup<'_>) {
        let ruling = self.course(&self.items[item]).and_then(|course| course.ruling());
        let shown = ruling.map(|decided| &decided.approval).filter(|id| !id.is_empty());
        if let Some(given) = shown.and_then(|id| self.approvals.named(id, lookup)) {
            self.approvals.given.entry(given).or_default().get_or_insert(item);
        }
    }

    /// Whether the item `at` has the approval that it needs, for its tool and its arguments, and `by_cost` for that too.
    pub(crate) fn check_approval(&mut self, at: usize, by_cost: bool, lookup: Lookup<'_>) {
        let item = &self.items[at];
        let Some((action, course)) = self.action(item).zip(self.course(item)) else { return };
        let (site, is_held) = (self.site(item), course.decision() == Decision::Held);
        if !is_held && !self.asks_for_approvals(site) {
            return;
        }
        let cost = self.cost_to_approve(item);
        let reports = || item.call().into_iter().flat_map(|call| &call.reports).filter(|it| it.has_arguments);
        let inputs = || reports().map(|report| (lookup.contents)(report.event.index)).collect::<Vec<Fields>>();
        let names = item.call().map(Names::of_reports).unwrap_or_default();
        let needs = self.needs(site, action, &names, by_cost.then_some(&cost), &|| Input::Reports(inputs()));

        // A person approves an input, so the reports of approved work must agree on it.
        let is_approved = self.approval_of(at, lookup).is_some();
        let arguments =
            if (needs.reads_arguments || is_approved) && reports().count() > 1 { inputs() } else { Vec::new() };
        let mut arguments = arguments.iter().filter_map(|fields| fields.get("arguments")?.as_ref());
        let differs =
            arguments.next().is_some_and(|first| arguments.any(|it| !conflicts::are_same_arguments(first, it)));
        let mut breaches = Vec::from_iter(differs.then(|| conflicts::of_call(action.name(), "arguments").on_content()));
        // The ledger read the arguments of what it allowed, and an approval covers whatever they are.
        let is_read = course.allowed().is_some() && reports().all(|report| report.is_asked);
        let is_covered = is_read || course.allowed().is_some() && is_approved;
        breaches.extend(needs.doubt().filter(|it| it.basis.is_none() || !is_covered));
        let held = || {
            let people = course.ruling().and_then(|decided| decided.people).unwrap_or(self.usual_people(site));
            Need { people, why: String::new(), is_on_content: false }
        };
        let (need, last) =
            (needs.certain.or_else(|| is_held.then(held)), reports().next_back().map(|it| it.event.index));
        let need = need.map(|need| Need { is_on_content: need.is_on_content && !is_held, ..need });
        self.forget_doubts(at, |doubt| doubt.rule == Rule::Unapproved);
        breaches.into_iter().for_each(|breach| self.find(at, last, breach));
        need.into_iter().for_each(|need| self.serve(at, &cost, &need, lookup));
        // Whether it needed its approval is forgotten with its arguments, and erasing them must not free that for other work.
        if needs.reads_arguments
            && !is_read
            && let Some(given) = self.approval_of(at, lookup)
            && self.applicant(at, &cost, 1).is_some_and(|it| self.approval_fault(given, &it, lookup).is_none())
        {
            self.approvals.given.insert(given, Some(at));
        }
    }

    /// Whether the arguments in `span`, which is another layer's report of the call `at`, ask for an approval.
    pub(super) fn check_span_approval(&mut self, at: usize, span: u32, lookup: Lookup<'_>) {
        let item = &self.items[at];
        let Some((call, site)) = item.call().map(|call| (call, self.site(item))) else { return };
        let (action, names, input) = (Action::Call(&call.said), Names::of_reports(call), || (lookup.contents)(span));
        let needs = self.needs(site, action, &names, None, &|| Input::Span(input()));
        if let Some(need) = needs.certain.filter(|need| need.is_on_content) {
            self.serve(at, &self.cost_to_approve(item), &need, lookup);
        }
    }

    fn cost_to_approve(&self, item: &Item) -> Amounts {
        let mut cost = self.cost_of(item).unwrap_or_default();
        cost.raise(&self.worst_of(item).unwrap_or_default());
        cost
    }

    /// The item `at`, which ran, as work that so many `people` must have approved for that `cost`.
    fn applicant<'a>(&'a self, at: usize, cost: &'a Amounts, people: u32) -> Option<Applicant<'a>> {
        let item = &self.items[at];
        // An approval is for the scope that the handover states, and not for one that is declared for it.
        let action = item.call().map(|call| Action::Call(&call.said)).or(item.fact.handover().map(Action::Handover))?;
        let (course, site, id) = (self.course(item)?, self.site(item), item.fact.event.id.as_str());
        let (is_asked, began, ended) = (course.is_asked, course.began.unwrap_or_default(), course.ended);
        Some(Applicant { site, action, cost, id, item: Some(at), is_asked, people, began, ended })
    }

    /// The approval that the item `at` shows, or that answers it, among those that have arrived.
    fn approval_of(&self, at: usize, lookup: Lookup<'_>) -> Option<u32> {
        let item = &self.items[at];
        let shown = self.course(item)?.ruling().map(|decided| decided.approval.as_str()).filter(|id| !id.is_empty());
        let named = self.approvals.named(shown.unwrap_or(self.action(item)?.approval()), lookup);
        named.or_else(|| self.approvals.by_request.get(&item.fact.event.id).copied())
    }

    /// Holds the item `at` against its approval, and uses that up.
    fn serve(&mut self, at: usize, cost: &Amounts, need: &Need, lookup: Lookup<'_>) {
        let item = &self.items[at];
        let Some((applicant, course)) = self.applicant(at, cost, need.people).zip(self.course(item)) else { return };
        let (action, holder, index) = (applicant.action, item.holder, item.fact.event.index);
        let unapproved = |why: &str| {
            let message = format!("The {action} by {:.64} needed an approval, and {why}.", self.name(holder));
            let breach = Breach::broken(Rule::Unapproved, message);
            if need.is_on_content { breach.on_content() } else { breach }
        };
        let Some(given) = self.approval_of(at, lookup) else {
            return self.find(at, None, unapproved("ran without one"));
        };
        // Whether an approval is for the right agent cannot be told of work that hangs from nothing.
        if holder > 0 && self.branches[holder].origin == Origin::Gathered {
            return;
        }
        if let Some(why) = self.approval_fault(given, &applicant, lookup) {
            return self.find(at, Some(given), unapproved(&format!("the one that it shows {why}")));
        }
        // The ledger compared the input of what it allowed.
        let input =
            Some(self.approved_input(given, lookup)).filter(|input| *input != index && course.allowed().is_none());
        let is_same =
            input.map_or(Ok(true), |input| is_same_input(&(lookup.contents)(input), &(lookup.contents)(index)));
        let is_claim = self.given(given).is_some_and(|(_, voucher)| voucher == Voucher::Producer);
        let doubt = |message| Breach::unknown(Rule::Unapproved, message);
        let mut breaches = Vec::from_iter(match is_same {
            _ if self.approver_fault(given, applicant.site).is_some_and(|breach| breach.is_certain()) => {
                Some(unapproved("its approver could not give one"))
            }
            Ok(true) => None,
            Ok(false) => Some(unapproved("the one that it shows is for another input").on_content()),
            Err(why) => Some(doubt(why).on_content()),
        });
        if is_claim && !self.options.trust_claims {
            breaches.push(doubt("Work rests on an approval that only the producer reports."));
        }
        self.approvals.given.insert(given, Some(at));
        breaches.into_iter().for_each(|breach| self.find(at, Some(given), breach));
    }
}
