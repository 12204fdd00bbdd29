//! Model calls that are asked for, and tokens as money.

use counterfoil_rules::{Rule, decide::Objection};
use serde_json::{Value, json};

use crate::goal::*;

/// A thousand tokens of `small` cost 1 EUR in and 2 out, and those of `large` ten times that.
const PRICES: &str = "
    'small*' = { input = '1000 EUR', output = '2000 EUR' }
    large = { input = '10000 EUR', output = '20000 EUR' }";

fn start() -> Goal {
    Goal::new(json!({"allow": [], "budget": {"money": "5 EUR"}})).priced(PRICES)
}

/// With 3 EUR reserved for `r`.
fn asked() -> Goal {
    let mut goal = start();
    assert_eq!(goal.ask("r", "o", prompt("small", 1000, 1000)), "allowed");
    goal
}

fn ended(outcome: &str, cost: Value) -> Value {
    json!({"step": {"outcome": outcome, "cost": cost}})
}

#[test]
fn a_loop_ends_at_its_budget() {
    let mut goal = start();
    let turn = |id: &u32| {
        let is_allowed = goal.ask(&id.to_string(), "o", prompt("small", 1000, 500)) == "allowed";
        is_allowed.then(|| goal.add(&format!("end-{id}"), &id.to_string(), chat("small", 1000, 100))).is_some()
    };
    assert_eq!((0..9).take_while(turn).count(), 3);
    assert_eq!((goal.sums(), goal.fails()), (["3.60 EUR".into(), String::new()], String::new()));
    assert_eq!(goal.judged().whole().receipt()[0].prices[0].model, "small*");
    goal.add("off", "3", ended("cancelled", json!(null)));
    assert_eq!(goal.fails(), "");
}

#[test]
fn asking_twice_reserves_once_and_not_after_the_end() {
    let mut goal = asked();
    assert_eq!(
        (goal.ask("r", "o", prompt("small", 1000, 1000)), goal.sums()[1].as_str()),
        ("allowed".into(), "3.00 EUR")
    );
    assert!(matches!(goal.try_ask("r", "o", prompt("large", 1000, 1000)), Err(Objection::Conflict(_))));
    goal.add("e", "r", chat("small", 1, 1));
    assert!(matches!(goal.try_ask("r", "o", prompt("small", 1000, 1000)), Err(Objection::Overtaken(_))));
}

#[test]
fn an_end_cannot_talk_the_price_down() {
    let cases = [
        (ended("ok", json!(null)), "3.00 EUR"),
        (ended("failed", json!({"unbilled": true})), ""),
        (ended("ok", json!({"input_tokens": 1000, "unbilled": true})), "1.00 EUR"),
        (ended("ok", json!({"input_tokens": 1000, "money": "0 EUR"})), "1.00 EUR"),
        (ended("ok", json!({"input_tokens": 1000, "money": "1 XYZ"})), "1.00 EUR"),
        (ended("ok", json!({"input_tokens": 1000, "money": "2 EUR"})), "2.00 EUR"),
        (chat("unheard-of", 1000, 0), "1.00 EUR"),
        (chat("large", 200, 0), "2.00 EUR"),
    ];
    for (end, spent) in cases {
        let goal = asked().and("e", "r", end.clone());
        assert_eq!((goal.sums(), goal.fails()), ([spent.into(), String::new()], String::new()), "{end}");
    }
    let dearer = asked().and("e", "r", chat("large", 400, 0));
    dearer.breaks(Rule::BudgetExceeded, "cost 4.00 EUR, and was to cost at most 3.00 EUR");
    assert_eq!(dearer.judged().whole().receipt()[0].prices[0].model, "large");
    asked().and("e", "r", chat("small", 2001, 0)).breaks(Rule::BudgetExceeded, "took 2001 tokens");
}

#[test]
fn a_call_keeps_the_price_at_which_it_was_allowed() {
    for model in ["small", "small-2026"] {
        let goal = asked().priced(&PRICES.replace("'1000", "'9000")).and("e", "r", chat(model, 1000, 1000));
        assert_eq!((goal.sums()[0].as_str(), goal.fails().as_str()), ("3.00 EUR", ""));
    }
}

#[test]
fn a_call_that_was_denied_and_ran_is_a_finding_and_is_charged() {
    let mut goal = asked();
    assert_eq!(goal.ask("s", "o", prompt("small", 1000, 1000)), "budget-overcommitted");
    let goal = goal.and("e", "s", chat("small", 100, 0));
    goal.breaks(Rule::BudgetOvercommitted, "was denied, and ran anyway");
    assert_eq!(goal.sums()[0], "0.10 EUR");
}

#[test]
fn what_has_no_price_or_no_bound_is_not_allowed_and_no_pass() {
    let reason = |mut goal: Goal, request| goal.try_ask("r", "o", request).unwrap().reason;
    assert!(reason(start(), prompt("new", 1, 1)).contains("no price for that model"));
    assert!(reason(start(), prompt("small", 0, 0)).contains("`max_input_tokens`"));
    assert!(reason(Goal::new(json!({"budget": {"tokens": 9}})), prompt("new", 5, 5)).contains("10 tokens"));
    assert_eq!(reason(start(), with(prompt("new", 1, 1), json!({"step": {"max_cost": "1 EUR"}}))), "");
    start().and("a", "o", chat("small", 1, 1)).and("b", "o", chat("new", 1, 1)).doubts(Rule::BudgetExceeded);
    start().and("a", "o", chat("large", 501, 0)).breaks(Rule::BudgetExceeded, "spent 5.01 EUR");
}

#[test]
fn one_call_that_several_layers_report_is_priced_once() {
    let library = |name: &str| {
        at(
            5,
            with(
                chat("small", 1000, 1000),
                json!({"traced": {"instrumentation": name}, "end_time": "2026-12-25T10:00:06Z"}),
            ),
        )
    };
    let mut named = start();
    assert_eq!(named.ask("r", "o", with(prompt("small", 1000, 1000), json!({"span": "s"}))), "allowed");
    let goals = [
        start().and("outer", "o", library("x")).and("inner", "outer", library("y")),
        start().and("inner", "outer", library("y")).and("outer", "o", library("x")),
        start().and("one", "o", library("x")).and("twin", "o", library("y")),
        named.and("e", "r", chat("small", 1000, 1000)).and("s", "o", library("x")),
    ];
    for (number, goal) in goals.into_iter().enumerate() {
        assert_eq!((goal.sums()[0].as_str(), goal.fails().as_str()), ("3.00 EUR", ""), "case {number}");
    }
}
