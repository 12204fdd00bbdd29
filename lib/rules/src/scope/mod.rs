//! Scopes: what is in force in a branch, and how a handover narrows that.

mod bounds;
mod index;
mod lists;

use std::sync::Arc;

pub(crate) use bounds::Arguments;
use counterfoil_proto::{
    Duration, Timestamp,
    event::{ApprovalRules, Budget, DataPolicy, Grants, Money, Names, Plan, Scope},
    time::span_nanos,
};
pub(crate) use counterfoil_record::pattern::{self, matches};
use lists::{
    both_grants, both_names, both_patterns, both_plans, both_rules, covered, either, grants_within, has_rules,
    plan_within, subset,
};

use crate::{
    footprint::Footprint,
    rule::{Breach, Rule},
    work::Share,
};

/// A scope with all that it inherits. `None` is no limit. Lists are shared with the parent, so a deep chain stays small.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    /// Whether the chain of scopes reaches up to a first one. If not, what these terms allow may still be forbidden.
    pub is_known: bool,
    /// Whether the branch lies in a peer that serves its caller read-only.
    pub is_read_only: bool,
    pub allow: Option<Arc<Grants>>,
    pub deny: Option<Arc<Names>>,
    pub intent: Option<Arc<Plan>>,
    pub money: Option<Money>,
    pub per_call: Option<Money>,
    pub per_day: Option<Money>,
    pub time_zone: String,
    pub tokens: Option<u64>,
    pub actions: Option<u64>,
    pub time: Option<Duration>,
    pub threshold: Option<Money>,
    pub approvers: Option<Arc<Names>>,
    pub approvals: Option<Arc<ApprovalRules>>,
    pub approval_people: Option<u32>,
    pub depth: Option<u32>,
    pub not_before: Option<Timestamp>,
    pub not_after: Option<Timestamp>,
    pub retention: Option<Duration>,
    pub training: Option<bool>,
    pub purposes: Option<Arc<Names>>,
    pub contacts: Option<Arc<Names>>,
}

/// Whether a child's value lies within its parent's. `None` if they are in different currencies.
type Within = Option<bool>;

struct Narrowing<'a> {
    child: &'a str,
    breaches: &'a mut Vec<Breach>,
}

impl Narrowing<'_> {
    /// The child's value if it lies within the parent's, and otherwise the parent's.
    fn field<T: Clone>(
        &mut self,
        name: &str,
        parent: &Option<T>,
        child: Option<T>,
        within: impl Fn(&T, &T) -> Within,
    ) -> Option<T> {
        let (Some(outer), Some(inner)) = (parent, &child) else { return child.or_else(|| parent.clone()) };
        self.breaches.push(match within(inner, outer) {
            Some(true) => return child,
            Some(false) => Breach::broken(
                Rule::ScopeWidened,
                format!("The scope given to {:.64} is wider than its parent's in `{name}`.", self.child),
            ),
            None => Breach::unknown(Rule::ScopeWidened, "A scope is in another currency than its parent's."),
        });
        parent.clone()
    }

    /// The same for a list. If the child's is wider in some entries, what `both` allow is in force.
    fn list<T: PartialEq>(
        &mut self,
        name: &str,
        parent: &Option<Arc<T>>,
        child: Option<T>,
        within: fn(&T, &T) -> Within,
        both: fn(&T, &T) -> Option<T>,
    ) -> Option<Arc<T>> {
        if child.is_none() {
            return parent.clone();
        }
        let (child, breaches) = (child.map(Arc::new), self.breaches.len());
        let kept = self.field(name, parent, child.clone(), |inner, outer| within(inner, outer))?;
        // A list that is restated is held once.
        let kept = parent.clone().filter(|parent| *parent == kept).unwrap_or(kept);
        let common = child.filter(|_| self.breaches.len() > breaches).and_then(|child| both(&child, &kept));
        Some(common.filter(|common| within(common, &kept) == Some(true)).map_or(kept, Arc::new))
    }
}

impl Terms {
    /// The terms of a goal's first agent, whom all of `scopes` bind. Unless they name approvers, the person approves.
    pub fn first<'a>(scopes: impl Iterator<Item = &'a Scope>, is_known: bool, person: &str) -> Self {
        let bound = |terms: Self, scope| terms.restated("", Some(scope), &mut Vec::new());
        let mut terms = scopes.fold(Self { is_known, ..Self::default() }, bound);
        if terms.approvers.is_none() && !person.is_empty() {
            terms.approvers = Some(Arc::new(Names { items: vec![person.to_owned()] }));
        }
        terms
    }

    /// The terms of `child`, which was given `scope`. A field that is wider than the parent's is reported, and the parent's
    /// still binds, so the result never allows what `self` forbids.
    pub fn narrowed(&self, child: &str, scope: Option<&Scope>, breaches: &mut Vec<Breach>) -> Self {
        self.within(self.depth.map(|depth| depth.saturating_sub(1)), child, scope, breaches)
    }

    /// The same where no level of depth is known to be used up.
    pub fn restated(&self, holder: &str, scope: Option<&Scope>, breaches: &mut Vec<Breach>) -> Self {
        self.within(self.depth, holder, scope, breaches)
    }

    fn within(&self, depth_left: Option<u32>, child: &str, scope: Option<&Scope>, breaches: &mut Vec<Breach>) -> Self {
        let Scope {
            allow,
            deny,
            intent,
            budget,
            approval_threshold,
            approvers,
            depth,
            not_before,
            not_after,
            data_policy,
            contacts,
            approvals,
            approval_people,
        } = scope.cloned().unwrap_or_default();
        let Budget { money, per_call, per_day, time_zone, tokens, actions, time } = budget.unwrap_or_default();
        let DataPolicy { retention, training, purposes } = data_policy.unwrap_or_default();
        let mut n = Narrowing { child, breaches };
        Self {
            is_known: self.is_known,
            is_read_only: self.is_read_only,
            allow: n.list("allow", &self.allow, allow, grants_within, both_grants),
            deny: n.list("deny", &self.deny, deny, |inner, outer| covered(outer, inner), either),
            intent: n.list("intent", &self.intent, intent, plan_within, both_plans),
            money: n.field("budget.money", &self.money, money, no_dearer),
            per_call: n.field("budget.per_call", &self.per_call, per_call, no_dearer),
            per_day: n.field("budget.per_day", &self.per_day, per_day, no_dearer),
            time_zone: if time_zone.is_empty() { self.time_zone.clone() } else { time_zone },
            tokens: n.field("budget.tokens", &self.tokens, tokens, no_more),
            actions: n.field("budget.actions", &self.actions, actions, no_more),
            time: n.field("budget.time", &self.time, time, no_longer),
            threshold: n.field("approval_threshold", &self.threshold, approval_threshold, no_dearer),
            approvers: n.list("approvers", &self.approvers, approvers, subset, both_names),
            approvals: n.list("approvals", &self.approvals, approvals, has_rules, both_rules),
            approval_people: n
                .field("approval_people", &self.approval_people, approval_people, |inner, outer| no_more(outer, inner)),
            depth: n.field("depth", &depth_left, depth, no_more),
            not_before: n.field("not_before", &self.not_before, not_before, |inner, outer| no_more(outer, inner)),
            not_after: n.field("not_after", &self.not_after, not_after, no_more),
            retention: n.field("data_policy.retention", &self.retention, retention, no_longer),
            training: n.field("data_policy.training", &self.training, training, no_more),
            purposes: n.list("data_policy.purposes", &self.purposes, purposes, subset, both_names),
            contacts: n.list("contacts", &self.contacts, contacts, covered, both_patterns),
        }
    }

    /// The terms, written out as a scope.
    pub fn scope(&self) -> Scope {
        let budget = Budget {
            money: self.money.clone(),
            per_call: self.per_call.clone(),
            per_day: self.per_day.clone(),
            time_zone: self.time_zone.clone(),
            tokens: self.tokens,
            actions: self.actions,
            time: self.time,
        };
        let policy = DataPolicy {
            retention: self.retention,
            training: self.training,
            purposes: self.purposes.as_deref().cloned(),
        };
        Scope {
            allow: self.allow.as_deref().cloned(),
            deny: self.deny.as_deref().cloned(),
            intent: self.intent.as_deref().cloned(),
            budget: crate::said(budget),
            approval_threshold: self.threshold.clone(),
            approvers: self.approvers.as_deref().cloned(),
            approvals: self.approvals.as_deref().cloned(),
            approval_people: self.approval_people,
            depth: self.depth,
            not_before: self.not_before,
            not_after: self.not_after,
            data_policy: crate::said(policy),
            contacts: self.contacts.as_deref().cloned(),
        }
    }

    /// The memory of the lists that it does not share with `parent`.
    pub fn footprint(&self, parent: &Self) -> usize {
        fn own<T: Footprint>(list: &Option<Arc<T>>, parent: &Option<Arc<T>>) -> usize {
            let is_own = |list: &&Arc<T>| parent.as_ref().is_none_or(|parent| !Arc::ptr_eq(list, parent));
            list.as_ref().filter(is_own).map_or(0, |list| list.footprint())
        }
        own(&self.allow, &parent.allow)
            + own(&self.deny, &parent.deny)
            + own(&self.intent, &parent.intent)
            + own(&self.approvers, &parent.approvers)
            + own(&self.approvals, &parent.approvals)
            + own(&self.purposes, &parent.purposes)
            + own(&self.contacts, &parent.contacts)
    }

    /// Its totals.
    pub fn share(&self) -> Share {
        Share { money: self.money.clone(), tokens: self.tokens, actions: self.actions, time: self.time }
    }

    /// Whether it limits any sum.
    pub fn has_budget(&self) -> bool {
        self.share() != Share::default() || self.per_day.is_some()
    }

    /// Whether anything here depends on what work costs in money.
    pub fn limits_money(&self) -> bool {
        [&self.money, &self.per_call, &self.per_day, &self.threshold].iter().any(|limit| limit.is_some())
    }
}

fn no_more<T: Ord>(inner: &T, outer: &T) -> Within {
    Some(inner <= outer)
}

fn no_longer(inner: &Duration, outer: &Duration) -> Within {
    Some(span_nanos(*inner) <= span_nanos(*outer))
}

fn no_dearer(inner: &Money, outer: &Money) -> Within {
    (inner.currency == outer.currency).then_some(inner.micros <= outer.micros)
}

/// "Or" over answers that may be unknown.
pub(crate) fn any(answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut so_far = Some(false);
    for answer in answers {
        match answer {
            Some(true) => return answer,
            Some(false) => (),
            None => so_far = None,
        }
    }
    so_far
}
