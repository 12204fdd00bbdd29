//! Which unknown rules shut the gate.

use counterfoil_proto::ledger::Finding;
use counterfoil_rules::Rule;

use super::{Args, Scored};

/// Whether a doubt about `rule` means that a limit which somebody stated may have been passed. The other rules ask for
/// facts that few traces have, such as a goal's owner.
fn is_about_limit(rule: Rule, has_scope: bool) -> bool {
    match rule {
        Rule::IdentityShared
        | Rule::IdentityUnverified
        | Rule::NoOwner
        | Rule::ResultNotFromOwner
        | Rule::NoStopper
        | Rule::LeftOpen
        | Rule::Orphan => false,
        // A child with no share of its own draws on its parent's budget, which is still checked.
        Rule::NoBudget => false,
        Rule::ContractBroken | Rule::StopUnanswered | Rule::ReportedLate => true,
        _ => has_scope,
    }
}

/// An option that is given with no rules is about all of them.
fn names(option: Option<&[Rule]>, rule: &str) -> bool {
    option.is_some_and(|rules| rules.is_empty() || rules.iter().any(|named| named.name() == rule))
}

/// Why the doubts about `goal` shut the gate, if they do.
pub(super) fn objection(goal: &Scored, args: &Args) -> Option<&'static str> {
    // Unread work puts several rules in doubt, all in the same words.
    let unread = Rule::Unread.name();
    let is_unread = |doubt: &Finding| goal.unknown.iter().any(|it| it.rule == unread && it.message == doubt.message);
    let shuts = |doubt: &Finding| {
        let cause = if is_unread(doubt) { unread } else { &doubt.rule };
        let is_allowed = if cause == unread { args.allow_unread } else { names(args.allow_unknown.as_deref(), cause) };
        // A newer ledger may state a rule that this release does not know.
        !is_allowed && cause.parse().ok().is_none_or(|rule| is_about_limit(rule, goal.has_scope))
    };
    if goal.unknown.iter().any(|doubt| is_unread(doubt) && shuts(doubt)) {
        Some("fails on unread work")
    } else if goal.unknown.iter().any(shuts) {
        Some("fails on a limit that cannot be checked")
    } else {
        let is_named = |doubt: &Finding| names(args.fail_on_unknown.as_deref(), &doubt.rule);
        goal.unknown.iter().any(is_named).then_some("fails on unknown")
    }
}
