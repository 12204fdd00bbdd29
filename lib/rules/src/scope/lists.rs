//! The lists of a scope: whether one lies within another, and what two allow together.

use std::collections::{BTreeSet, HashSet};

use counterfoil_proto::event::{ApprovalRule, ApprovalRules, Grant, Grants, Money, Names, Plan, PlannedAction};
use counterfoil_record::limits;
use prost::Message;

use super::{
    Within, any, bounds,
    index::{Patterns, Wildcards},
    matches, no_dearer,
};

pub(super) fn subset(inner: &Names, outer: &Names) -> Within {
    let outer: HashSet<&String> = outer.items.iter().collect();
    Some(inner.items.iter().all(|name| outer.contains(name)))
}

pub(super) fn covered(inner: &Names, outer: &Names) -> Within {
    let outer = Patterns::new(&outer.items);
    Some(inner.items.iter().all(|pattern| outer.any_matches(pattern)))
}

pub(super) fn grants_within(inner: &Grants, outer: &Grants) -> Within {
    let granted = Patterns::new(outer.items.iter().map(|grant| &grant.pattern));
    if !inner.items.iter().all(|grant| granted.any_matches(&grant.pattern)) {
        return Some(false);
    }
    let caps: Vec<_> = outer.items.iter().filter_map(|grant| Some((&grant.pattern, grant.cap.as_ref()?))).collect();
    if caps.is_empty() { Some(true) } else { loses_a_cap(&inner.items, caps).map(|is| !is) }
}

/// Every cap whose pattern matches a name binds it, so a child must keep each cap that could reach one of its `grants`: by one
/// grant that covers the cap's whole pattern, or else by all that overlap it.
fn loses_a_cap(grants: &[Grant], mut caps: Vec<(&String, &Money)>) -> Option<bool> {
    let loses = |grant: &Grant, cap: &Money| grant.cap.as_ref().map_or(Some(true), |own| Some(!no_dearer(own, cap)?));
    let own = Patterns::new(grants.iter().map(|grant| &grant.pattern));
    caps.retain(|(pattern, cap)| !own.matching(pattern).any(|at| loses(&grants[at], cap) == Some(false)));

    let (wild, named): (Vec<_>, Vec<_>) = caps.into_iter().partition(|(pattern, _)| pattern.contains('*'));
    let patterns = || wild.iter().map(|(pattern, _)| *pattern);
    let (by_name, by_ends) = (Patterns::new(patterns()), Wildcards::new(patterns()));
    let of_named = named.iter().map(|(name, cap)| any(own.matching(name).map(|at| loses(&grants[at], cap))));
    let of_wild = grants.iter().map(|grant| match grant.pattern.contains('*') {
        true => any(by_ends.overlapping(&grant.pattern).map(|at| loses(grant, wild[at].1))),
        false => any(by_name.matching(&grant.pattern).map(|at| loses(grant, wild[at].1))),
    });
    any(of_named.chain(of_wild))
}

pub(super) fn plan_within(inner: &Plan, outer: &Plan) -> Within {
    let keeps_bounds = |inner: &PlannedAction, outer: &PlannedAction| {
        outer.bounds.iter().all(|outer| inner.bounds.iter().any(|inner| bounds::is_as_tight(inner, outer)))
    };
    let actions = Patterns::new(outer.items.iter().map(|planned| &planned.action));
    // A plan can have one action many times, with other bounds. An entry that is restated is found without trying them all.
    let stated: HashSet<Vec<u8>> = outer.items.iter().map(Message::encode_to_vec).collect();
    Some(inner.items.iter().all(|inner| {
        stated.contains(&inner.encode_to_vec()) && keeps_bounds(inner, inner)
            || actions.matching(&inner.action).any(|at| keeps_bounds(inner, &outer.items[at]))
    }))
}

/// `items` as a list, unless they are too many.
fn list<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(items.take(limits::LIST_ENTRIES + 1).collect::<Vec<T>>()).filter(|items| items.len() <= limits::LIST_ENTRIES)
}

/// Each pair of entries of which one's pattern covers the other's, joined under the narrower pattern.
fn pairs<T>(a: &[T], b: &[T], pattern: fn(&T) -> &String, join: impl Fn(String, &T, &T) -> T) -> Option<Vec<T>> {
    let (in_a, in_b) = (Patterns::new(a.iter().map(pattern)), Patterns::new(b.iter().map(pattern)));
    let under_b = a.iter().enumerate().flat_map(|(i, entry)| in_b.matching(pattern(entry)).map(move |j| (i, j)));
    let under_a = b.iter().enumerate().flat_map(|(j, entry)| in_a.matching(pattern(entry)).map(move |i| (i, j)));
    let found: BTreeSet<(usize, usize)> = list(under_b)?.into_iter().chain(list(under_a)?).collect();
    list(found.into_iter().map(|(i, j)| {
        let (one, other) = (pattern(&a[i]), pattern(&b[j]));
        join(if matches(one, other) { other } else { one }.clone(), &a[i], &b[j])
    }))
}

/// A child that states rules for approvals must keep each of its parent's: by one for as much work or more, and as many people or more.
pub(super) fn has_rules(inner: &ApprovalRules, outer: &ApprovalRules) -> Within {
    let is_as_strict = |inner: &ApprovalRule, outer: &ApprovalRule| {
        let is_kept = |outer| inner.unless.iter().any(|inner| bounds::is_as_tight(inner, outer));
        inner.people.unwrap_or(1) >= outer.people.unwrap_or(1)
            && (inner.unless.is_empty() || !outer.unless.is_empty() && outer.unless.iter().all(is_kept))
    };
    let stated: HashSet<Vec<u8>> = inner.items.iter().map(Message::encode_to_vec).collect();
    let actions = Patterns::new(inner.items.iter().map(|rule| &rule.action));
    Some(outer.items.iter().all(|outer| {
        stated.contains(&outer.encode_to_vec())
            || actions.matching(&outer.action).any(|at| is_as_strict(&inner.items[at], outer))
    }))
}

pub(super) fn both_rules(a: &ApprovalRules, b: &ApprovalRules) -> Option<ApprovalRules> {
    let in_b: HashSet<Vec<u8>> = b.items.iter().map(Message::encode_to_vec).collect();
    let added = a.items.iter().filter(|rule| !in_b.contains(&rule.encode_to_vec()));
    list(b.items.iter().chain(added).cloned()).map(|items| ApprovalRules { items })
}

pub(super) fn either(a: &Names, b: &Names) -> Option<Names> {
    let in_b = Patterns::new(&b.items);
    let added = a.items.iter().filter(|pattern| !in_b.any_matches(pattern));
    list(b.items.iter().chain(added).cloned()).map(|items| Names { items })
}

pub(super) fn both_names(a: &Names, b: &Names) -> Option<Names> {
    let in_b: HashSet<&String> = b.items.iter().collect();
    list(a.items.iter().filter(|name| in_b.contains(name)).cloned()).map(|items| Names { items })
}

pub(super) fn both_patterns(a: &Names, b: &Names) -> Option<Names> {
    pairs(&a.items, &b.items, |pattern| pattern, |pattern, _, _| pattern).map(|items| Names { items })
}

pub(super) fn both_grants(a: &Grants, b: &Grants) -> Option<Grants> {
    let join = |pattern, a: &Grant, b: &Grant| Grant {
        pattern,
        cap: b.cap.iter().chain(&a.cap).min_by_key(|cap| cap.micros).cloned(),
    };
    pairs(&a.items, &b.items, |grant| &grant.pattern, join).map(|items| Grants { items })
}

pub(super) fn both_plans(a: &Plan, b: &Plan) -> Option<Plan> {
    let join = |action, a: &PlannedAction, b: &PlannedAction| {
        let added = a.bounds.iter().filter(|bound| !b.bounds.contains(bound));
        PlannedAction { action, bounds: b.bounds.iter().chain(added).take(2 * limits::BOUNDS).cloned().collect() }
    };
    pairs(&a.items, &b.items, |planned| &planned.action, join).map(|items| Plan { items })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::{super::pattern::overlap, any, *};

    /// What `grants_within` means, with every pair compared.
    fn by_scanning(inner: &[Grant], outer: &[Grant]) -> Within {
        let is_lost = |pattern: &str, cap: &Money| {
            let keeps = |grant: &Grant| grant.cap.as_ref().map_or(Some(false), |own| no_dearer(own, cap));
            if inner.iter().any(|grant| matches(&grant.pattern, pattern) && keeps(grant) == Some(true)) {
                return Some(false);
            }
            any(inner.iter().filter(|grant| overlap(&grant.pattern, pattern)).map(|grant| keeps(grant).map(|is| !is)))
        };
        if !inner.iter().all(|grant| outer.iter().any(|outer| matches(&outer.pattern, &grant.pattern))) {
            return Some(false);
        }
        any(outer.iter().filter_map(|outer| Some(is_lost(&outer.pattern, outer.cap.as_ref()?)))).map(|is| !is)
    }

    fn grants() -> impl Strategy<Value = Vec<Grant>> {
        let cap = (0..3_i64, "EUR|EUR|EUR|USD").prop_map(|(micros, currency)| Money { micros, currency });
        vec(("[abé*]{1,7}", option::of(cap)).prop_map(|(pattern, cap)| Grant { pattern, cap }), 0..24)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_indexes_give_the_answers_of_a_scan(a in grants(), mut b in grants()) {
            let all = a.iter().flat_map(|a| b.iter().map(move |b| (a, b)));
            let related = all.filter(|(a, b)| matches(&a.pattern, &b.pattern) || matches(&b.pattern, &a.pattern));
            let caps = |_, a: &Grant, b: &Grant| Grant { pattern: format!("{} {}", a.pattern, b.pattern), cap: None };
            let scanned: Vec<_> = related.map(|(a, b)| caps(String::new(), a, b)).collect();
            prop_assert_eq!(pairs(&a, &b, |grant| &grant.pattern, caps), Some(scanned));

            // With all granted only the caps matter, and short lists keep one lost cap from hiding the others.
            b.push(Grant { pattern: "*".into(), cap: None });
            let lists = |list: &[Grant]| list.chunks(1).chain([list]).map(<[_]>::to_vec).collect::<Vec<_>>();
            for inner in lists(&a) {
                for outer in [&b[..], &b[..b.len() - 1], &b[b.len().saturating_sub(2)..]] {
                    let within = grants_within(&Grants { items: inner.clone() }, &Grants { items: outer.to_vec() });
                    prop_assert_eq!(within, by_scanning(&inner, outer));
                }
            }
        }
    }
}
