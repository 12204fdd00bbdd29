//! What a tree is made of.

use std::sync::Arc;

use counterfoil_proto::{
    Timestamp,
    event::{self, Approval, Scope, Stop, event::Kind},
    ledger::Inference,
};
use counterfoil_record::Fact;

use super::budgets::OwnWeight;
use crate::{
    rule::{Breach, Rules},
    scope::Terms,
    work::{Amounts, Call, Handed, Share, Spend, Step, Weight, share_of},
};

/// A branch, a call or a step with all its reports, or one other event.
#[derive(Clone)]
pub struct Item {
    /// Its position among the tree's items.
    pub id: u32,
    /// Its first event, which has no id for a branch that no event started.
    pub fact: Arc<Fact>,
    /// The branch that it lies in. The root lies in itself.
    pub holder: usize,
    /// What it is.
    pub work: Work,
    /// The item of the nearest call above it in that branch. For a branch, that call carried it.
    pub via: Option<u32>,
    /// For a call, a branch that it carried.
    pub carried: Option<u32>,
    /// Whether it is a span that a later report of the same call is booked for.
    pub(super) is_repeat: bool,
    pub(crate) broken: Rules,
    /// How many of its reports have been checked.
    pub(crate) checked: u8,
    pub(super) is_touched: bool,
}

/// What an item is.
#[derive(Clone)]
pub enum Work {
    /// The branch at this position among the tree's.
    Branch(usize),
    /// A tool call.
    Call(Box<Call>),
    /// A step.
    Step(Box<Step>),
    /// Any other event.
    Other,
}

/// Who vouches for an approval or a stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Voucher {
    /// The ledger saw a person give it.
    Ledger,
    /// A producer says that one did.
    Producer,
}

impl Voucher {
    pub(crate) fn of_approval(fact: &Fact) -> Option<(&Approval, Self)> {
        match fact.kind.as_ref()? {
            Kind::Answered(approval) => Some((approval, Self::Ledger)),
            Kind::Approval(approval) => Some((approval, Self::Producer)),
            _ => None,
        }
    }
}

impl Item {
    /// The branch that it is.
    pub fn branch(&self) -> Option<usize> {
        if let Work::Branch(branch) = self.work { Some(branch) } else { None }
    }

    /// The branch that it is, or else the one that it lies in.
    pub fn nearest_branch(&self) -> usize {
        self.branch().unwrap_or(self.holder)
    }

    /// The call that it is.
    pub fn call(&self) -> Option<&Call> {
        if let Work::Call(call) = &self.work { Some(call) } else { None }
    }

    /// Whether it is a step.
    pub fn is_step(&self) -> bool {
        matches!(self.work, Work::Step(_))
    }

    /// The first report of the step that it is.
    pub fn step(&self) -> Option<&event::Step> {
        self.is_step().then(|| self.fact.step())?
    }

    /// The other event that it is.
    pub fn other(&self) -> Option<&Kind> {
        matches!(self.work, Work::Other).then(|| self.fact.kind.as_ref())?
    }

    /// The stop that it is.
    pub fn stop(&self) -> Option<(&Stop, Voucher)> {
        match self.other()? {
            Kind::Stopped(stop) => Some((stop, Voucher::Ledger)),
            Kind::Stop(stop) => Some((stop, Voucher::Producer)),
            _ => None,
        }
    }

    /// The answer to a request for approval that it is.
    pub fn approval(&self) -> Option<(&Approval, Voucher)> {
        self.other().and_then(|_| Voucher::of_approval(&self.fact))
    }
}

/// What makes a branch one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The goal's opening.
    Opening,
    /// A handover.
    Handover,
    /// A handoff to an agent above it. It holds no work, which goes on in that agent's own branch.
    HandBack,
    /// The one handover at the top of a goal that has no opening, as a trace has none.
    Promoted,
    /// An agent's span, before inference has said whether it is a handover.
    Run,
    /// No event: it gathers those that hang from the same place.
    Gathered,
}

/// An agent and the work that it was given.
#[derive(Clone)]
pub struct Branch {
    /// The handover and what became of it.
    pub handed: Handed,
    /// What makes it a branch.
    pub origin: Origin,
    /// How its giver was found, if no parent links lead there.
    pub inferred: Inference,
    /// Its own item.
    pub item: usize,
    /// The branch above it. The root lies in itself, and what hangs from nothing lies in the root.
    pub parent: usize,
    /// How many branches lie above it, not counting the root above one that hangs from nothing.
    pub depth: u32,
    /// The items that lie directly in it, in order of time.
    pub children: Vec<u32>,
    /// Whether it, or what it gathers, was read from a trace or a log.
    pub is_traced: bool,
    /// The id of the parent that its events name, and that has not arrived.
    pub missing_parent: Option<String>,
    /// The id of the event at which a cycle above it was cut.
    pub cycle_at: Option<String>,
    /// What its holder's own steps cost.
    pub steps: Spend,
    /// How many those are.
    pub step_count: u32,

    pub(crate) terms: Terms,
    /// How many handovers lead from the root to it.
    pub(crate) handovers: u32,
    /// Whether it, or a branch above it, hangs from nothing.
    pub(crate) is_detached: bool,
    /// The nearest branch at or above it that no span started.
    pub(super) stated: usize,
    /// The budget on which work in it draws: its own, or else its parent's.
    pub(crate) budget: usize,
    /// What its own calls and steps weigh.
    pub(crate) direct: Weight,
    /// The last time at which any of those is known to have run.
    pub(crate) last_seen: Timestamp,
    /// The most money that it has ever stood at, with all below it if it has a share.
    pub(crate) peak: Amounts,
    /// What is wrong with the handover, until it is seen to run.
    pub(super) pending: Vec<Breach>,
    /// Whether it has a budget that lies inside too many others to be kept.
    pub(crate) is_unbudgeted: bool,
    pub(crate) is_stopped: bool,
    /// Whether its handover came from a sender who may not write as the giver, so that it passes on no rights.
    pub(crate) is_forged: bool,
}

impl Branch {
    pub(super) fn new(handed: Handed, origin: Origin, terms: Terms) -> Self {
        Self {
            handed,
            origin,
            terms,
            inferred: Inference::Unspecified,
            item: 0,
            parent: 0,
            depth: 0,
            children: Vec::new(),
            is_traced: false,
            missing_parent: None,
            cycle_at: None,
            steps: Spend::default(),
            step_count: 0,
            handovers: 0,
            is_detached: false,
            stated: 0,
            budget: 0,
            direct: Weight::default(),
            last_seen: Timestamp::default(),
            peak: Amounts::default(),
            pending: Vec::new(),
            is_unbudgeted: false,
            is_stopped: false,
            is_forged: false,
        }
    }

    /// The scope in force in it, with all that it inherits. `None` if that is not known.
    pub fn scope(&self) -> Option<Scope> {
        self.terms.is_known.then(|| self.terms.scope())
    }

    /// The budget that it has to itself.
    pub fn share(&self) -> Share {
        if self.item == 0 { self.terms.share() } else { share_of(self.handed.said()) }
    }

    /// Its agent's own price. Only a handover is an action.
    pub fn own(&self) -> Spend {
        let cost = self.handed.cost().filter(|cost| !cost.unbilled);
        match self.origin {
            _ if !self.handed.course.ran() => Spend::default(),
            Origin::Run => Spend { money: Spend::of(cost.as_ref(), 0).money, ..Spend::default() },
            origin => Spend::of(cost.as_ref(), (origin == Origin::Handover).into()),
        }
    }

    /// What it took from the budgets above it when it began.
    pub fn reserved(&self) -> Spend {
        let has_reserved = self.origin == Origin::Handover && self.handed.course.ran() && !self.is_unbudgeted;
        if has_reserved { self.handed.reserved() } else { Spend::default() }
    }

    pub(super) fn own_weight(&self) -> OwnWeight {
        let is_running = self.origin != Origin::Gathered && self.handed.course.is_running();
        OwnWeight { price: self.own(), reserved: self.reserved(), is_running }
    }

    /// What it weighs with `below` in it.
    pub(crate) fn weight(&self, below: &Weight) -> Weight {
        self.own_weight().with(below)
    }
}

/// A breach by an item of a tree.
#[derive(Clone)]
pub(crate) struct Found {
    pub item: usize,
    /// The index of another event that helps to show it.
    pub also: Option<u32>,
    pub breach: Breach,
}

impl Found {
    pub fn new(item: usize, breach: Breach) -> Self {
        Self { item, also: None, breach }
    }
}
