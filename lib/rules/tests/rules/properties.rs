//! What must hold for any scopes and any events.

use counterfoil_proto::{
    event::{Ceilings, Decision, Scope},
    ledger::Verdict,
};
use counterfoil_record::pattern::matches;
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::goal::*;

const TOOLS: &[&str] = &["a", "ab", "b", "ba"];

fn euros(most: u8) -> impl Strategy<Value = String> {
    (0..=most).prop_map(|euros| format!("{euros} EUR"))
}

fn rarely<S: Strategy>(strategy: S) -> impl Strategy<Value = Option<S::Value>> {
    option::weighted(0.3, strategy)
}

/// Scopes from so few words that one often lies within another, and often just does not.
pub fn scope() -> impl Strategy<Value = Value> {
    let pattern = || select(&["*", "*", "a*", "*a", "*b*", "a", "ab", "b"][..]);
    let grant = (pattern(), rarely(euros(3))).prop_map(|(pattern, cap)| json!({"pattern": pattern, "cap": cap}));
    let limit = prop_oneof![
        (0..2_u8, 2..4_u8).prop_map(|(min, max)| json!({"range": {"min": min.to_string(), "max": max.to_string()}})),
        vec("[0-3]", 1..3).prop_map(|values| json!({"one_of": values})),
        "[0-3]".prop_map(|value| json!({"exact": value})),
    ];
    let bound = limit.prop_map(|limit| with(json!({"argument": "n"}), limit));
    let action = (pattern(), vec(bound, 0..2)).prop_map(|(action, bounds)| json!({"action": action, "bounds": bounds}));
    let time = || rarely(select(&["2026-01-01T00:00:00Z", "2027-01-01T00:00:00Z"][..]));
    let rule = action.clone().prop_map(|it| json!({"action": it["action"], "unless": it["bounds"]}));
    let lists =
        (rarely(vec(grant, 0..3)), rarely(vec(pattern(), 0..2)), rarely(vec(action, 0..3)), rarely(vec(rule, 0..3)));
    (lists, rarely(euros(3)), rarely(euros(3)), rarely(0..3), time(), any::<bool>(), rarely(vec(pattern(), 0..2))).prop_map(
        |((allow, deny, intent, approvals), per_call, threshold, depth, time, is_start, contacts)| {
            json!({
                "allow": allow, "deny": deny, "intent": intent, "budget": {"per_call": per_call}, "contacts": contacts,
                "approvals": approvals, "approval_threshold": threshold, "depth": depth, if is_start { "not_before" } else { "not_after" }: time,
            })
        },
    )
}

/// Every call and handover that those scopes can tell apart.
fn requests() -> impl Iterator<Item = Value> {
    let each = TOOLS.iter().flat_map(|name| (0..4).map(move |euros| (name, format!("{euros} EUR"))));
    each.flat_map(|(name, most)| {
        let calls = [0, 1, 2, 3].map(|n| content(wish(name, &most), "arguments", &format!(r#"{{"n":{n}}}"#)));
        calls.into_iter().chain([to(name, json!({"shape": "peer", "max_cost": most}))])
    })
}

/// How `parent` is answered on each of the requests: 0 if allowed, 1 if held and 2 if denied.
fn strictness(goal: &mut Goal, parent: &str) -> Vec<usize> {
    let rank =
        |(number, request)| match goal.try_ask(&format!("{parent}-{number}"), parent, request).unwrap().decision() {
            Decision::Allowed => 0,
            Decision::Held => 1,
            _ => 2,
        };
    requests().enumerate().map(rank).collect()
}

/// Whether each of the requests breaks a rule when it runs under `parent` without asking.
fn faults(goal: &mut Goal, parent: &str) -> Vec<bool> {
    let first = goal.state.size();
    requests().enumerate().for_each(|(number, work)| goal.add(&format!("{parent}-{number}"), parent, work));
    let judged = goal.continued();
    let item = |index| &judged.tree().items()[judged.tree().item_of(index)];
    (first..goal.state.size()).map(|index| judged.broken_by(item(index)).next().is_some()).collect()
}

/// Events of every kind with parents that may be missing, later or themselves.
fn events() -> impl Strategy<Value = Vec<(usize, Value)>> {
    let kind = prop_oneof![
        (select(TOOLS), scope(), euros(3))
            .prop_map(|(name, scope, most)| to(name, json!({"scope": scope, "max_cost": most}))),
        (select(TOOLS), euros(3), select(&["ok", "running", "failed"][..]))
            .prop_map(|(tool, money, outcome)| call(tool, json!({"cost": {"money": money}, "outcome": outcome}))),
        select(&["working", "completed", "returned", "exhausted"][..]).prop_map(state),
        select(vec![
            json!({"closed": {"delivered": true}}),
            json!({"stop": {"by": "pat", "grace": "1s"}}),
            json!({"message": {"to": {"name": "a"}}}),
            json!({"step": {"cost": {"money": "1 EUR"}}}),
            chat("m", 1000, 10),
        ]),
    ];
    vec((prop_oneof![Just(0), 0..12_usize], kind), 1..12)
}

/// The tree, without its findings and the positions in the ledger.
fn shape(goal: &Goal) -> Vec<String> {
    fn blank(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, _| !["index", "reports", "findings", "reaction"].contains(&key.as_str()));
                fields.values_mut().for_each(blank);
            }
            Value::Array(items) => items.iter_mut().for_each(blank),
            _ => (),
        }
    }
    let mut nodes = json!(goal.judged().whole().nodes());
    blank(&mut nodes);
    nodes.as_array().unwrap().iter().map(Value::to_string).collect()
}

fn covers(pattern: &[u8], name: &[u8]) -> bool {
    match pattern {
        [] => name.is_empty(),
        [b'*', rest @ ..] => (0..=name.len()).any(|skipped| covers(rest, &name[skipped..])),
        [first, rest @ ..] => name.first() == Some(first) && covers(rest, &name[1..]),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(73), failure_persistence: None, ..ProptestConfig::default() })]

    /// The child is appended, so it may ask for any scope at all.
    #[test]
    fn a_derived_scope_never_allows_what_its_parent_forbids(parent in scope(), child in scope()) {
        let mut goal = Goal::new(parent).and("h", "o", to("kid", json!({"scope": child})));
        let (outer, inner) = (faults(&mut goal, "o"), faults(&mut goal, "h"));
        prop_assert!(outer.iter().zip(&inner).all(|(outer, inner)| outer <= inner), "{outer:?}\n{inner:?}");
    }

    #[test]
    fn the_scope_that_is_handed_to_a_runtime_is_the_one_in_force(parent in scope(), child in scope()) {
        let mut goal = Goal::new(parent);
        let decided = goal.try_ask("h", "o", to("ab", json!({"scope": child, "max_cost": "0 EUR"}))).unwrap();
        if let Some(derived) = decided.scope.clone().filter(|_| decided.decision() == Decision::Allowed) {
            let mut opening = Goal::new(json!({})).records.remove(0).event.unwrap();
            if let Some(counterfoil_proto::event::event::Kind::Opened(opened)) = &mut opening.kind {
                opened.scope = Some::<Scope>(derived);
            }
            let mut alone = Goal::default();
            alone.record(opening, false);
            prop_assert_eq!(strictness(&mut goal, "h"), strictness(&mut alone, "o"));
        }
    }

    #[test]
    fn a_pattern_that_covers_another_matches_all_that_it_does(outer in "[ab*]{0,4}", inner in "[ab*]{0,4}", names in vec("[ab]{0,5}", 30)) {
        for name in names {
            prop_assert_eq!(matches(&outer, &name), covers(outer.as_bytes(), name.as_bytes()));
            prop_assert!(!(matches(&outer, &inner) && matches(&inner, &name)) || matches(&outer, &name));
        }
    }

    #[test]
    fn the_order_of_arrival_does_not_change_the_tree(
        (rows, order) in events().prop_flat_map(|rows| (Just(rows.clone()), Just((0..=rows.len()).collect::<Vec<_>>()).prop_shuffle())),
        first in scope(),
    ) {
        let priced = || Goal::default().priced("m = { input = '1000 EUR', output = '1000 EUR' }");
        let mut goal = priced().open(json!({"scope": with(first, json!({"budget": {"money": "5 EUR"}}))}));
        let name = |at: usize| if at == 0 { "o".into() } else { at.to_string() };
        rows.into_iter().zip(1..).for_each(|((parent, kind), at)| goal.add(&name(at), &name(parent), kind));
        let mut shuffled = Goal { clock: goal.clock, ..priced() };
        order.iter().for_each(|at| shuffled.record(goal.records[*at].event.clone().unwrap(), false));
        prop_assert_eq!(shape(&shuffled), shape(&goal));
    }

    /// A runtime that asks first and keeps its word is never at fault, and never overruns a budget.
    #[test]
    fn what_was_allowed_raises_no_finding(steps in vec((0..5_u8, any::<prop::sample::Index>(), 0..6_u8, scope()), 1..30)) {
        let mut goal = Goal::new(json!({"budget": {"money": "12 EUR", "per_day": "9 EUR"}, "approval_threshold": "3 EUR"}));
        let (mut branches, mut calls) = (vec!["o".to_owned()], Vec::<(String, u8)>::new());
        for (number, (kind, pick, euros, scope)) in steps.into_iter().enumerate() {
            let (id, most, branch) = (number.to_string(), format!("{euros} EUR"), pick.get(&branches).clone());
            let request = match kind {
                0 => to("ab", json!({"scope": with(scope, json!({"budget": {"money": most}}))})),
                1 | 2 => content(wish("a", &most), "arguments", r#"{"n":1}"#),
                3 if !calls.is_empty() => {
                    let (asked, most) = calls.swap_remove(pick.index(calls.len()));
                    goal.add(&id, &asked, call("a", json!({"cost": {"money": format!("{} EUR", most.min(euros))}})));
                    continue;
                }
                _ => {
                    if branch != "o" {
                        goal.add(&id, &branch, state("returned"));
                    }
                    goal.restart();
                    continue;
                }
            };
            if goal.ask(&id, &branch, request.clone()) == "held" {
                goal.answer(&id, "pat", Decision::Allowed).unwrap();
            }
            match (goal.ask(&id, &branch, request).as_str(), kind) {
                ("allowed", 0) => branches.push(id),
                ("allowed", _) => calls.push((id, euros)),
                _ => (),
            }
        }
        let broken: Vec<_> = goal.judged().whole().findings().into_iter().filter(|it| it.verdict() == Verdict::Fail).collect();
        prop_assert_eq!(broken, []);
        let root = goal.judged().whole().receipt().remove(0);
        let claimed = root.total.iter().flat_map(|total| &total.money).chain(&root.outstanding);
        prop_assert!(claimed.map(|money| money.micros).sum::<i64>() <= 9_000_000, "{root:?}");
    }
}

proptest! {
    // Each case decides 240 requests.
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(73), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_ceiling_and_a_scope_together_are_as_strict_as_the_stricter(ceiling in scope(), stated in scope()) {
        let mut both = Goal::new(stated.clone());
        let items = vec![read(json!({"agent": "b*", "scope": ceiling}))];
        both.limit(|limits| limits.ceilings.push(Ceilings { items, ..Ceilings::default() }));
        let [first, second] = [ceiling, stated].map(|scope| strictness(&mut Goal::new(scope), "o"));
        let stricter: Vec<usize> = first.into_iter().zip(second).map(|(a, b)| a.max(b)).collect();
        prop_assert_eq!(strictness(&mut both, "o"), stricter);
    }
}
