//! Approvals for a tool or for an argument's value, and by several people.

use counterfoil_proto::event::Decision::{Allowed, Denied};
use counterfoil_rules::{Rule, decide::Objection};
use serde_json::{Value, json};

use crate::goal::*;

fn rule(most: u32, people: u32) -> Value {
    json!({"action": "pay", "unless": [{"argument": "amount", "range": {"max": most.to_string()}}], "people": people})
}

fn start(people: u32) -> Goal {
    Goal::new(json!({"approvals": [rule(1000, people)], "approvers": ["pat", "sam", "kim"]}))
}

fn of(amount: u32, event: Value) -> Value {
    content(event, "arguments", &format!(r#"{{"amount":{amount}}}"#))
}

fn transfer(amount: u32) -> Value {
    of(amount, wish("pay", "0 EUR"))
}

fn done(amount: u32) -> Value {
    of(amount, paid("0 EUR"))
}

fn showing(approval: &str, event: Value) -> Value {
    with(event, json!({"tool_call": {"approval": approval}}))
}

/// `goal`, with a large transfer held as `r`.
fn holding(mut goal: Goal) -> Goal {
    assert_eq!(goal.ask("r", "o", transfer(5000)), "held");
    goal
}

#[test]
fn only_arguments_that_surely_keep_the_bound_need_no_approval() {
    let mut goal = start(1);
    assert_eq!(goal.ask("small", "o", transfer(1000)), "allowed");
    let others =
        [r#"{"amount":1000.01}"#, r#"{"amount":1,"amount":2000}"#, r#"{"Amount":1}"#, r#"{"amount":"1e4"}"#, "[1]"];
    for (number, arguments) in others.into_iter().enumerate() {
        let request = content(wish("pay", "0 EUR"), "arguments", arguments);
        assert_eq!(goal.ask(&number.to_string(), "o", request), "held", "{arguments}");
    }
    assert_eq!(goal.ask("bare", "o", wish("pay", "0 EUR")), "held");
    let aliased = with(transfer(5000), json!({"tool_call": {"tool": "other", "alias": "pay"}}));
    let reason = goal.try_ask("aliased", "o", aliased).unwrap().reason;
    assert!(reason.contains("`amount`") && !reason.contains("5000"), "{reason}");
    goal.erased(1).keeps(Rule::Unapproved);
}

#[test]
fn erasing_the_arguments_keeps_the_finding_and_withholding_them_is_no_pass() {
    start(1).and("c", "o", done(5000)).erased(1).breaks(Rule::Unapproved, "ran without one");
    start(1).and("c", "o", done(5)).withheld(1).doubts(Rule::Unapproved);

    // One approval is enough for the tool, and may not be for the amount.
    let mut goal = Goal::new(json!({"approvals": [{"action": "pay"}, rule(1000, 2)]}));
    goal.trust_claims = true;
    let claim = json!({"approval": {"by": "pat", "decision": "allowed", "tool": "pay", "request": "c"}});
    let goal = goal.and("a", "o", claim).and("c", "o", done(5));
    goal.keeps(Rule::Unapproved);
    goal.withheld(2).doubts(Rule::Unapproved);
}

#[test]
fn an_end_or_a_span_with_other_arguments_is_judged_by_those() {
    let asked = || {
        let mut goal = start(1);
        assert_eq!(goal.ask("r", "o", with(transfer(5), json!({"span": "s"}))), "allowed");
        goal
    };
    assert_eq!(asked().and("e", "r", done(5)).and("s", "o", span(done(5))).fails(), "");
    assert_eq!(asked().and("e", "r", done(5000)).fails(), "conflicting-report unapproved");
    asked().and("e", "r", paid("0 EUR")).and("s", "o", span(done(5000))).breaks(Rule::Unapproved, "ran without one");
    let wrapped = content(span(paid("0 EUR")), "arguments", r#"{"input":{"amount":5}}"#);
    assert_eq!(asked().and("e", "r", paid("0 EUR")).and("s", "o", wrapped).fails(), "");

    let mut goal = holding(Goal::new(json!({"approvals": [{"action": "pay"}]})));
    goal.answer("r", "pat", Allowed).unwrap();
    assert_eq!(goal.ask("r", "o", transfer(5000)), "allowed");
    goal.and("e", "r", done(9000)).breaks(Rule::ConflictingReport, "`arguments`");
}

#[test]
fn two_people_are_two_different_ones_and_either_can_reject() {
    let mut goal = holding(start(2));
    let first = goal.answer("r", "pat", Allowed).unwrap();
    assert_eq!(goal.answer("r", "pat", Allowed).unwrap(), first);
    assert!(matches!(goal.answer("r", "boss", Allowed), Err(Objection::Forbidden(_))));
    assert_eq!(goal.ask("r", "o", showing(&first, transfer(5000))), "held");
    goal.restart();
    let second = goal.answer("r", "sam", Allowed).unwrap();
    assert!(matches!(goal.answer("r", "kim", Denied), Err(Objection::NotHeld(_))));
    assert_eq!(goal.ask("other", "o", showing(&second, transfer(6000))), "held");
    assert_eq!(goal.ask("r", "o", transfer(5000)), "allowed");
    assert_eq!(goal.ask("again", "o", showing(&second, transfer(5000))), "held");
    goal.and("e", "r", done(5000)).keeps(Rule::Unapproved);

    for rejecter in ["pat", "sam"] {
        let mut goal = holding(start(2));
        goal.answer("r", "pat", Allowed).unwrap();
        goal.answer("r", rejecter, Denied).unwrap();
        assert!(goal.answer("r", "kim", Allowed).is_err() && goal.answer("r", "pat", Allowed).is_err());
        assert_eq!(goal.ask("r", "o", transfer(5000)), "unapproved");
        goal.and("e", "r", done(5000)).breaks(Rule::Unapproved, "ran without one");
    }
    let alone = Goal::new(json!({"approvals": [rule(1000, 2)]})).try_ask("r", "o", transfer(5000)).unwrap();
    assert!(alone.reason.contains("takes 2 people, and only 1 may"), "{alone:?}");
}

#[test]
fn each_claimed_approval_must_be_for_that_work() {
    let claimed = |second: &str, tool: &str| {
        let claim = |by, tool| json!({"approval": {"by": by, "decision": "allowed", "tool": tool, "request": "c"}});
        let goal = Goal { trust_claims: true, ..start(2) };
        goal.and("a", "o", claim("pat", "pay")).and("b", "o", claim(second, tool)).and("c", "o", done(5000))
    };
    claimed("sam", "pay").keeps(Rule::Unapproved);
    claimed("pat", "pay").breaks(Rule::Unapproved, "too few people");
    claimed("sam", "look").breaks(Rule::Unapproved, "too few people");
}

#[test]
fn a_ceilings_approvers_replace_those_that_the_goal_names() {
    let ceiling = |agent: &str| format!("{agent} = {{ approvals = [{{ action = 'pay' }}], approvers = ['kim'] }}");
    for (agent, request) in [("boss", transfer(5)), ("payer", by("payer", transfer(5)))] {
        let mut goal = Goal::new(json!({"approvers": ["friend"]})).under(&ceiling(agent));
        assert_eq!(goal.try_ask("r", "o", request.clone()).unwrap().approvers, ["kim"]);
        assert!(
            matches!(goal.answer("r", "friend", Allowed), Err(Objection::Forbidden(why)) if why.ends_with("Ask kim."))
        );
        goal.answer("r", "kim", Allowed).unwrap();
        assert_eq!((goal.ask("r", "o", request), goal.under("").fails()), ("allowed".into(), String::new()));
    }
}

#[test]
fn an_approval_must_satisfy_the_ceilings_under_which_the_work_begins() {
    for ceiling in ["boss = { approvers = ['kim'] }", "boss = { approval_people = 2 }"] {
        let mut goal = holding(start(1));
        goal.answer("r", "pat", Allowed).unwrap();
        let mut goal = goal.under(ceiling);
        assert_eq!((goal.ask("r", "o", transfer(5000)), goal.fails()), ("unapproved".into(), String::new()));
    }
    let mut goal = holding(start(2));
    goal.answer("r", "pat", Allowed).unwrap();
    let mut goal = goal.under("boss = { approvers = ['sam', 'kim'] }");
    for (by, expected) in [("sam", "held"), ("kim", "allowed")] {
        goal.answer("r", by, Allowed).unwrap();
        assert_eq!(goal.ask("r", "o", transfer(5000)), expected);
    }
    assert_eq!(goal.fails(), "");
}

#[test]
fn erasing_the_work_that_used_an_approval_does_not_free_it() {
    let mut goal = holding(start(1));
    let approval = goal.answer("r", "pat", Allowed).unwrap();
    let mut goal = goal.and("c", "o", showing(&approval, done(5000))).erased(4);
    goal.restart();
    assert!(goal.try_ask("r", "o", transfer(5000)).unwrap().reason.contains("has served before"));
}

#[test]
fn an_approval_that_names_no_cost_covers_any_that_no_threshold_limits() {
    let (mut goal, request) = (start(1), of(5000, json!({"tool_call": {"tool": "pay"}})));
    assert_eq!(goal.ask("r", "o", request.clone()), "held");
    goal.answer("r", "pat", Allowed).unwrap();
    assert_eq!(goal.ask("r", "o", request), "allowed");
    goal.and("e", "r", paid("0.02 EUR")).keeps(Rule::Unapproved);

    let claim = json!({"approval": {"by": "pat", "decision": "allowed", "tool": "pay", "request": "c"}});
    let goal = Goal::new(json!({"approvals": [{"action": "pay"}], "approval_threshold": "1 EUR"})).and("a", "o", claim);
    goal.and("c", "o", paid("2 EUR")).breaks(Rule::Unapproved, "does not cover that cost");
}

#[test]
fn a_child_may_make_a_rule_stricter_and_no_looser() {
    let hand = |rules: Value| start(2).ask("h", "o", to("kid", json!({"scope": {"approvals": rules}})));
    for stricter in [json!([rule(500, 2)]), json!([rule(1000, 3)]), json!([{"action": "*", "people": 2}])] {
        assert_ne!(hand(stricter.clone()), "scope-widened", "{stricter}");
    }
    for looser in [json!([]), json!([rule(1001, 2)]), json!([rule(500, 1)]), json!([{"action": "payer", "people": 2}])]
    {
        assert_eq!(hand(looser.clone()), "scope-widened", "{looser}");
    }
}
