//! The rules that can be asked about one call or handover. [`crate::judge`] asks them of work that ran, and makes findings
//! of the answers. [`crate::account`] asks them of a request, and makes a decision.

pub(crate) mod approval;
pub(crate) mod handover;
pub(crate) mod permission;

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use bytes::Bytes;
use counterfoil_proto::{
    Duration, Timestamp,
    event::{Event, Handover, Stop, ToolCall, event::Kind},
};

use crate::work::{Purse, Spend, share_of};

pub(crate) const NO_SCOPE: &str = "The goal states no scope.";

/// When the grace period of `stop`, which was `given` at that time, ends.
pub(crate) fn deadline(stop: &Stop, given: Timestamp) -> Timestamp {
    given.plus(stop.grace.unwrap_or(Duration { seconds: 5, nanos: 0 }))
}

/// An event's content by name, with `None` for a field that is withheld or erased.
pub type Fields = BTreeMap<String, Option<Bytes>>;

/// Gives the content of the event at a position of the goal. It is called only where a rule needs content.
pub type Contents<'a> = &'a dyn Fn(u32) -> Fields;

/// The content of an event that has not been sealed.
pub fn fields_of(event: &Event) -> Fields {
    let text = event.content.iter().map(|(name, text)| (name.clone(), Some(Bytes::from(text.clone()))));
    text.chain(event.binary_content.iter().map(|(name, data)| (name.clone(), Some(data.clone())))).collect()
}

macro_rules! rules {
    ($($rule:ident $name:literal)*) => {
        /// A rule, known by the name of its finding.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Rule {
            $(#[doc = concat!("`", $name, "`")] $rule,)*
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$rule),*];

            /// Its name, which never changes.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$rule => $name,)*
                }
            }
        }
    };
}

rules! {
    ScopeWidened "scope-widened"
    DepthExceeded "depth-exceeded"
    OutsideScope "outside-scope"
    OutsideIntent "outside-intent"
    BudgetOvercommitted "budget-overcommitted"
    NoBudget "no-budget"
    BudgetExceeded "budget-exceeded"
    BudgetRetry "budget-retry"
    IdentityShared "identity-shared"
    IdentityUnverified "identity-unverified"
    Unapproved "unapproved"
    SelfApproved "self-approved"
    RanAfterStop "ran-after-stop"
    StopUnanswered "stop-unanswered"
    ContactNotPermitted "contact-not-permitted"
    ReadOnlyBreached "read-only-breached"
    ContractBroken "contract-broken"
    NoOwner "no-owner"
    ResultNotFromOwner "result-not-from-owner"
    LeftOpen "left-open"
    NoStopper "no-stopper"
    Orphan "orphan"
    AfterClose "after-close"
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = || Self::ALL.iter().map(|rule| rule.name()).collect::<Vec<_>>().join(", ");
        Self::ALL.iter().copied().find(|rule| rule.name() == name).ok_or_else(|| format!("the rules are {}", names()))
    }
}

/// A rule that does not hold. Its message goes into records, so it never quotes content, and it cuts names short.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Breach {
    pub rule: Rule,
    /// If not, the facts are missing.
    pub is_certain: bool,
    pub message: Cow<'static, str>,
}

impl Breach {
    pub fn broken(rule: Rule, message: impl Into<Cow<'static, str>>) -> Self {
        Self { rule, is_certain: true, message: message.into() }
    }

    /// The message names nobody, so that all cases of one doubt are listed as one.
    pub fn unknown(rule: Rule, message: impl Into<Cow<'static, str>>) -> Self {
        Self { rule, is_certain: false, message: message.into() }
    }

    pub fn two_currencies(rule: Rule) -> Self {
        Self::unknown(rule, "A cost is in another currency than its limit.")
    }
}

/// What a rule is asked about.
#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    Call(&'a ToolCall),
    Handover(&'a Handover),
}

impl<'a> Action<'a> {
    pub fn of(event: &'a Event) -> Option<Self> {
        match &event.kind {
            Some(Kind::ToolCall(call)) => Some(Self::Call(call)),
            Some(Kind::Handover(handover)) => Some(Self::Handover(handover)),
            _ => None,
        }
    }

    /// The tool or the receiving agent.
    pub fn name(self) -> &'a str {
        match self {
            Self::Call(call) => &call.tool,
            Self::Handover(handover) => handover.to.as_ref().map_or("", |agent| &agent.name),
        }
    }

    /// The id of the approval that it shows.
    pub fn approval(self) -> &'a str {
        match self {
            Self::Call(call) => &call.approval,
            Self::Handover(handover) => &handover.approval,
        }
    }

    /// Its own price.
    pub fn price(self) -> Spend {
        match self {
            Self::Call(call) => Spend::of(call.cost.as_ref(), 1),
            Self::Handover(handover) => Spend::of(handover.cost.as_ref(), 1),
        }
    }

    /// The most that it says that it can cost.
    pub fn worst(self) -> Option<Purse> {
        let mut worst = self.price().money;
        let stated = match self {
            Self::Call(call) if call.max_cost.is_none() => return call.cost.as_ref()?.money.as_ref().map(|_| worst),
            Self::Call(call) => &call.max_cost,
            Self::Handover(handover) => {
                worst += &Purse::of(Some(&share_of(handover).money?));
                &handover.max_cost
            }
        };
        worst.raise(&Purse::of(stated.as_ref()));
        Some(worst)
    }

    /// What it takes from the budgets above it while it runs, as far as it has a bound of its own.
    pub fn reserved(self) -> Spend {
        let mut reserved = Spend { money: self.worst().unwrap_or_default(), ..Spend::default() };
        if let Self::Handover(handover) = self {
            let (share, price) = (share_of(handover), self.price());
            reserved.tokens = share.tokens.map_or(0, |tokens| price.tokens + i128::from(tokens));
            reserved.actions = share.actions.map_or(0, |actions| price.actions + i128::from(actions));
        }
        reserved
    }
}

/// "call to search", "handover to payer".
impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {:.64}", if matches!(self, Self::Call(_)) { "call" } else { "handover" }, self.name())
    }
}

/// The path of a finding. `upward` gives the names of `length` agents, from the one that it is about up to `top`.
pub(crate) fn path<'a>(person: &str, top: &str, length: usize, upward: impl Iterator<Item = &'a str>) -> Vec<String> {
    const MOST: usize = 32;
    let short = |name: &str| format!("{name:.64}");
    let mut path: Vec<String> = upward.take(if length < MOST { length } else { MOST - 3 }).map(short).collect();
    if path.len() < length {
        path.extend([format!("({} more)", length - path.len() - 1), short(top)]);
    }
    path.extend((!person.is_empty()).then(|| short(person)));
    path.reverse();
    path
}
