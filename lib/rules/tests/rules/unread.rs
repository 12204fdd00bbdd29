//! Spans that are unread, unfinished or doubled, and calls whose owner is in doubt.

use counterfoil_proto::event::Outcome;
use counterfoil_rules::Rule::*;
use serde_json::{Value, json};

use crate::goal::*;

fn unread(likeness: &str, sign: &str) -> Value {
    json!({"step": {}, "traced": {"unread": {"likeness": likeness, "sign": sign}}})
}

fn chat(library: &str, tokens: u32, from: i64, to: i64) -> Value {
    let said = json!({"step": {"operation": "chat", "cost": {"input_tokens": tokens}}});
    let end = at(to, json!({}))["time"].take();
    at(from, with(said, json!({"end_time": end, "traced": {"instrumentation": library}})))
}

fn start(of: &str, event: Value) -> Value {
    with(event, json!({"traced": {"start_of": of}}))
}

fn running(tool: &str) -> Value {
    call(tool, json!({"outcome": "running"}))
}

fn calls(goal: &Goal) -> Vec<(String, String, Outcome, bool)> {
    let judged = goal.judged();
    let tree = judged.tree();
    let calls = tree.items().iter().filter_map(|item| Some((item, item.call()?)));
    let describe = |(item, call): (&counterfoil_rules::tree::Item, &counterfoil_rules::work::Call)| {
        let holder = tree.branches()[item.holder].handed.name().to_owned();
        (holder, call.said.tool.clone(), call.outcome(), tree.is_owner_in_doubt(item))
    };
    calls.map(describe).collect()
}

fn tokens(goal: &Goal) -> u64 {
    goal.judged().score().cost.unwrap().input_tokens
}

#[test]
fn an_unread_span_makes_the_rules_that_it_could_break_unknown() {
    let goal = Goal::new(json!({"deny": ["rm"]})).and("s", "o", unread("call", "acme.tool"));
    [Unread, OutsideScope, OutsideIntent, BudgetExceeded, Unapproved].into_iter().for_each(|rule| goal.doubts(rule));
    goal.keeps(DepthExceeded);
    Goal::new(json!({})).and("s", "o", unread("agent", "acme.kind")).doubts(DepthExceeded);
}

#[test]
fn a_call_inside_an_unread_agent_has_no_sure_owner_and_still_breaks_what_binds_every_owner() {
    let goal = Goal::new(json!({"deny": ["rm"]}))
        .and("a", "o", unread("agent", "acme.kind"))
        .and("c", "a", span(call("rm", json!({}))))
        .and("r", "a", run("clerk"))
        .and("d", "r", span(call("ls", json!({}))));
    assert_eq!(calls(&goal).iter().map(|call| call.3).collect::<Vec<_>>(), [true, false]);
    assert_eq!(goal.fails(), "outside-scope");
}

#[test]
fn a_tool_that_asks_a_model_and_calls_tools_is_an_agent_with_no_span() {
    let nested =
        Goal::new(json!({})).and("t", "o", span(call("ask", json!({})))).and("c", "t", span(call("ls", json!({}))));
    nested.keeps(Unread);
    let nested = nested.and("e", "t", with(chat("x", 5, 0, 1), json!({"step": {"operation": "embeddings"}})));
    nested.keeps(Unread);
    let goal = nested.and("m", "t", span(json!({"step": {"operation": "chat"}})));
    goal.doubts(Unread);
    assert_eq!(calls(&goal).iter().map(|call| call.3).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_span_that_names_another_agent_than_the_one_it_lies_in_is_in_doubt() {
    let by =
        |agent: &str| Goal::new(json!({})).and("c", "o", with(span(call("ls", json!({}))), json!({"agent": agent})));
    by("boss").keeps(Unread);
    by("clerk").doubts(Unread);
}

#[test]
fn an_unread_span_inside_a_call_of_the_tool_that_it_names_is_that_call() {
    let inside = |tool: &str| {
        let echo = with(unread("call", "tool.name"), json!({"traced": {"unread": {"tool": tool}}}));
        Goal::new(json!({})).and("c", "o", span(call("ls", json!({})))).and("u", "c", echo)
    };
    inside("ls").keeps(Unread);
    inside("rm").doubts(Unread);
    inside("").doubts(Unread);
}

#[test]
fn a_span_that_only_wraps_the_first_agent_is_none_itself() {
    let around = |sign: &str| Goal::default().and("r", "w", run("boss")).and("w", "", unread("agent", sign));
    around("").keeps(Unread);
    let twice = Goal::default().and("r", "v", run("boss")).and("v", "w", unread("agent", ""));
    twice.and("w", "", unread("agent", "")).keeps(Unread);
    around("acme.kind").doubts(Unread);
    around("").and("m", "w", chat("x", 5, 0, 1)).doubts(Unread);
    Goal::default()
        .and("r", "w", run("clerk"))
        .and("w", "b", unread("agent", ""))
        .and("b", "", run("boss"))
        .doubts(Unread);
}

#[test]
fn a_start_runs_until_its_end_arrives_and_they_are_one_action() {
    let working = span(json!({"handover": {"to": {"name": "clerk"}, "state": "working"}}));
    let goal = Goal::new(json!({"budget": {"actions": 2}})).and("r-start", "o", start("r", working)).and(
        "c-start",
        "r",
        start("c", running("pay")),
    );
    assert_eq!(calls(&goal), [("clerk".into(), "pay".into(), Outcome::Running, false)]);
    let goal = goal.and("c", "r", span(call("pay", json!({"outcome": "failed"})))).and("r", "o", run("clerk"));
    assert_eq!(calls(&goal), [("clerk".into(), "pay".into(), Outcome::Failed, false)]);
    assert_eq!((goal.fails().as_str(), goal.judged().score().handovers), ("", 1));
}

#[test]
fn an_end_cannot_hide_what_its_start_said() {
    let renamed = Goal::new(json!({"deny": ["rm"]})).and("s", "o", start("c", running("rm")));
    let renamed = renamed.and("c", "o", span(call("ls", json!({}))));
    assert_eq!((renamed.fails().as_str(), calls(&renamed).len()), ("outside-scope", 2));

    let bound = json!({"intent": [{"action": "pay", "bounds": [{"argument": "n", "range": {"max": "5"}}]}]});
    let pay = |event: Value, n: u8| content(event, "arguments", &json!({"n": n}).to_string());
    let end = pay(span(call("pay", json!({}))), 1);
    let cheaper = Goal::new(bound).and("c", "o", end).and("s", "o", pay(start("c", running("pay")), 9));
    assert_eq!(cheaper.fails(), "outside-intent");

    let scoped = with(start("r", run("clerk")), json!({"traced": {"scope": {"deny": ["rm"]}}}));
    for end in [run("clerk"), run("other"), with(run("clerk"), json!({"traced": {"scope": {}}}))] {
        let goal = Goal::new(json!({})).and("s", "o", scoped.clone()).and("c", "r", span(call("rm", json!({}))));
        goal.and("r", "o", end).breaks(OutsideScope, "rm");
    }

    let claimed = Goal::new(json!({})).and("s", "o", start("c", unread("agent", "")));
    claimed.and("c", "o", span(json!({"step": {"operation": "chain"}}))).keeps(Unread);
    let plain = Goal::new(json!({})).and("s", "o", start("c", unread("call", "")));
    plain.and("c", "o", span(json!({"step": {}}))).doubts(Unread);
}

#[test]
fn one_model_call_that_two_libraries_report_side_by_side_counts_once_and_for_the_deeper_agent() {
    let goal = || Goal::new(json!({"budget": {"tokens": 150}})).and("r", "o", run("clerk"));
    let twins = [("a", "o", chat("x", 100, 1, 2)), ("b", "r", chat("y", 100, 0, 3))];
    for order in [[0, 1], [1, 0]] {
        let goal = order.map(|at| twins[at].clone()).into_iter().fold(goal(), |goal, it| goal.and(it.0, it.1, it.2));
        assert_eq!((tokens(&goal), goal.fails().as_str()), (100, ""));
        assert_eq!(goal.judged().tree().branches()[1].steps.tokens, 100);
    }
    // Two calls of one library, at other times, or with other tokens.
    for (other, sum) in [(chat("x", 100, 0, 3), 200), (chat("y", 100, 3, 4), 200), (chat("y", 101, 0, 3), 201)] {
        let goal = goal().and("a", "r", chat("x", 100, 1, 2)).and("b", "r", other);
        assert_eq!((tokens(&goal), goal.fails().as_str()), (sum, "budget-exceeded"));
    }
    let of_model = |library, model| with(chat(library, 7, 0, 3), json!({"step": {"model": model}}));
    assert_eq!(tokens(&goal().and("a", "r", of_model("x", "one")).and("b", "r", of_model("y", "two"))), 14);
    let apart = goal().and("q", "o", run("other")).and("a", "r", chat("x", 7, 0, 3)).and("b", "q", chat("y", 7, 0, 3));
    assert_eq!(tokens(&apart), 14);
    let parallel = ["x", "y", "x", "y"].iter().zip(["a", "b", "c", "d"]);
    assert_eq!(tokens(&parallel.fold(goal(), |goal, (library, id)| goal.and(id, "r", chat(library, 7, 0, 3)))), 14);
}

#[test]
fn tokens_that_only_an_agents_span_has_leave_a_budget_of_money_unknown() {
    let start = || Goal::new(json!({"budget": {"money": "5 EUR"}})).and("c", "o", paid("1 EUR"));
    let hosted = with(run("kid"), json!({"traced": {"usage": {"input_tokens": 9_000_000}}}));
    start().and("k", "o", hosted.clone()).doubts(BudgetExceeded);
    start().and("k", "o", with(hosted, json!({"handover": {"cost": {"money": "1 EUR"}}}))).keeps(BudgetExceeded);
}

#[test]
fn a_logged_call_of_an_agent_with_two_givers_is_in_doubt() {
    let logged = |agent: &str, event: Value| by(agent, with(event, json!({"traced": {"by_agent": true}})));
    let goal = |second_giver: &str| {
        Goal::new(json!({}))
            .and("a", "", logged("boss", to("clerk", json!({"scope": {"deny": ["pay"]}}))))
            .and("b", "", logged("clerk", to("payer", json!({}))))
            .and("c", "", logged(second_giver, to("payer", json!({}))))
            .and("d", "", logged("payer", call("pay", json!({}))))
    };
    goal("boss").doubts(OutsideScope);
    assert!(calls(&goal("boss"))[0].3 && !calls(&goal("clerk"))[0].3);
}
