//! The names of the rules, and what it is for one not to hold.

use std::{borrow::Cow, fmt, str::FromStr};

use counterfoil_proto::ledger::Basis;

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
    ConflictingReport "conflicting-report"
    ReportedLate "reported-late"
    Unread "unread"
    Banned "banned"
    MandateExceeded "mandate-exceeded"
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

/// Some rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rules(u32);

impl Rules {
    pub fn has(self, rule: Rule) -> bool {
        self.0 & 1 << rule as u32 != 0
    }

    pub fn add(&mut self, rule: Rule) {
        self.0 |= 1 << rule as u32;
    }

    pub fn iter(self) -> impl Iterator<Item = Rule> {
        Rule::ALL.iter().copied().take_while(move |_| self.0 != 0).filter(move |rule| self.has(*rule))
    }
}

/// How sure it is that a rule does not hold, and whether a later event can change that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Standing {
    /// It is broken for good.
    Broken,
    /// It is broken until what is missing arrives.
    Missing,
    /// The facts that would tell are not there.
    Unknown,
}

/// A rule that does not hold. Its message goes into records, so it never quotes content, and it cuts names short.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Breach {
    pub rule: Rule,
    pub standing: Standing,
    pub basis: Option<Basis>,
    pub message: Cow<'static, str>,
}

impl Breach {
    pub fn broken(rule: Rule, message: impl Into<Cow<'static, str>>) -> Self {
        Self { rule, standing: Standing::Broken, basis: None, message: message.into() }
    }

    pub fn missing(rule: Rule, message: impl Into<Cow<'static, str>>) -> Self {
        Self { standing: Standing::Missing, ..Self::broken(rule, message) }
    }

    /// The message names nobody, so that all cases of one doubt are listed as one.
    pub fn unknown(rule: Rule, message: impl Into<Cow<'static, str>>) -> Self {
        Self { standing: Standing::Unknown, ..Self::broken(rule, message) }
    }

    pub fn two_currencies(rule: Rule) -> Self {
        Self::unknown(rule, "A cost is in another currency than its limit.")
    }

    /// A rule holds by the time that an event claims, and not by the time of its receipt.
    pub fn reported_late(message: &'static str) -> Self {
        Self::unknown(Rule::ReportedLate, message)
    }

    /// The same, where it took content to tell, or would take it.
    pub fn on_content(self) -> Self {
        Self { basis: Some(Basis::Content), ..self }
    }

    pub fn is_certain(&self) -> bool {
        self.standing != Standing::Unknown
    }
}
