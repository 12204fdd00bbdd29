//! The laws, where work is reported by spans.

use counterfoil_proto::{event::Record, ledger::Verdict};
use counterfoil_rules::{Options, Rule::*};
use serde_json::{Value, json};

use crate::goal::*;

fn scoped(event: Value, scope: Value) -> Value {
    with(event, json!({"traced": {"scope": scope}}))
}

fn chat(tokens: u32) -> Value {
    span(json!({"step": {"operation": "chat", "cost": {"input_tokens": tokens}}}))
}

fn handoff(to: &str) -> Value {
    with(call("transfer", json!({})), json!({"traced": {"handoff": {"to": [to]}}}))
}

#[test]
fn an_opening_does_not_replace_what_a_trace_has_said() {
    let top = with(run("boss"), json!({"traced": {"opening": {"person": "sam", "scope": {"allow": ["ls"]}}}}));
    let goal = Goal::default().and("c", "top", span(call("rm", json!({})))).and("top", "", top);
    assert_eq!(goal.fails(), "outside-scope");
    let opened = json!({"person": "pat", "agent": agent("boss"), "owner": "boss", "stoppers": ["pat"], "scope": {}});
    let goal = goal.and("o", "", json!({"opened": opened}));
    assert_eq!((goal.fails().as_str(), goal.judged().tree().person()), ("conflicting-report outside-scope", "sam"));
}

#[test]
fn a_call_that_takes_a_spans_tool_as_its_alias_does_not_acquit_it() {
    let cover = || call("ls", json!({"alias": "rm", "capability": "ls"}));
    let spans = [
        (json!({"allow": ["ls"]}), span(call("rm", json!({})))),
        (json!({"deny": ["rm"]}), span(call("rm", json!({})))),
        (json!({}), span(call("rm", json!({"decision": "denied"})))),
    ];
    for (scope, denied) in spans {
        for cover in [cover(), span(cover())] {
            let goal = Goal::new(scope.clone()).and("s", "o", denied.clone()).and("c", "s", cover);
            assert_eq!(goal.fails(), "outside-scope", "{scope}");
            let judged = goal.judged();
            assert_eq!(judged.tree().items().iter().find_map(|item| item.call()).unwrap().aliases(), ["rm"]);
        }
    }
}

#[test]
fn a_span_around_a_clients_call_is_that_call() {
    let own = with(call("pay", json!({"alias": "settle", "cost": {"money": "6 EUR"}})), json!({"span": "s"}));
    let goal = Goal::new(json!({"allow": ["pay"], "budget": {"money": "10 EUR", "actions": 1}})).and("c", "o", own);
    let goal = goal.and("s", "top", span(call("settle", json!({"cost": {"money": "6 EUR"}}))));
    goal.keeps(BudgetExceeded);
    goal.and("top", "", run("boss")).closed().keeps(OutsideScope);
}

#[test]
fn a_client_cannot_hide_a_second_span_inside_its_call() {
    let goal = Goal::new(json!({"budget": {"actions": 1}})).and("c", "o", call("pay", json!({})));
    let goal = goal.and("1", "c", span(call("pay", json!({}))));
    goal.keeps(BudgetExceeded);
    goal.and("2", "c", span(call("pay", json!({})))).breaks(BudgetExceeded, "2 actions");
}

#[test]
fn a_request_counts_nested_spans_as_the_verdict_does() {
    for top in ["o", "not-yet-sent"] {
        let mut goal = Goal::new(json!({"budget": {"actions": 2, "tokens": 10}}))
            .and("server", "send", span(call("pay", json!({"mcp": true}))))
            .and("send", "tool", span(json!({"step": {}})))
            .and("tool", top, span(call("bank_pay", json!({}))))
            .and("provider", "model", chat(8))
            .and("model", top, chat(8));
        assert_eq!(["1", "2"].map(|id| goal.ask(id, "o", wish("ls", "0 EUR"))), ["allowed", "budget-overcommitted"]);
        assert_eq!(goal.fails(), "");
    }
}

#[test]
fn a_request_sees_the_scopes_on_spans() {
    let only_ls = || json!({"allow": ["ls"]});
    let working = || span(json!({"handover": {"to": {"name": "kid"}}}));
    let workflow = json!({"step": {}, "traced": {"workflow": "kid"}});
    let goals = [
        Goal::new(json!({})).and("kid", "o", scoped(working(), only_ls())),
        Goal::new(json!({})).and("s", "o", scoped(json!({"step": {}}), only_ls())).and("kid", "s", working()),
        Goal::new(json!({})).and("kid", "o", scoped(workflow, only_ls())),
        Goal::default().and("kid", "", scoped(working(), only_ls())),
        Goal::default().and("kid", "", with(working(), json!({"traced": {"opening": {"scope": only_ls()}}}))),
    ];
    for mut goal in goals {
        assert_eq!(["rm", "ls"].map(|tool| goal.ask(tool, "kid", wish(tool, "0 EUR"))), ["outside-scope", "allowed"]);
        assert_eq!(goal.ask("by-span", "", with(wish("rm", "0 EUR"), json!({"span": "kid"}))), "outside-scope");
    }
}

#[test]
fn a_span_with_the_name_of_an_agent_above_does_not_get_that_agents_scope() {
    let goal = Goal::new(json!({})).and("h", "o", to("kid", json!({"scope": {"deny": ["rm"]}})));
    let mut goal = goal.and("as-boss", "h", span(json!({"handover": {"to": {"name": "boss"}}})));
    assert_eq!(goal.ask("r", "as-boss", wish("rm", "0 EUR")), "outside-scope");
    let goal = goal.and("c", "as-boss", span(call("rm", json!({}))));
    assert_eq!(goal.fails(), "outside-scope");
}

#[test]
fn a_request_that_says_that_it_is_a_span_keeps_its_reservation() {
    let mut goal = Goal::new(json!({"budget": {"money": "10 EUR"}}));
    for id in ["1", "2"] {
        goal.add(&format!("x{id}"), "o", with(call("pay", json!({"outcome": "running"})), json!({"span": id})));
    }
    assert_eq!(["1", "2"].map(|id| goal.ask(id, "o", span(wish("pay", "8 EUR")))), ["allowed", "budget-overcommitted"]);
}

/// `a` may not use `rm`, and hands off to `b`, who does. Only inference puts `b` under `a`.
fn relay() -> Goal {
    Goal::new(json!({}))
        .after(20)
        .and("pass", "a", at(5, handoff("b")))
        .and("a", "o", at(4, scoped(run("a"), json!({"deny": ["rm"]}))))
        .and("rm", "b", at(7, span(call("rm", json!({})))))
        .and("b", "o", at(6, run("b")))
}

#[test]
fn a_later_span_that_moves_work_takes_no_finding_back() {
    relay().breaks(OutsideScope, "call to rm by b");
    let moved = relay().and("c", "o", at(2, run("c"))).and("earlier", "c", at(3, handoff("b")));
    let judged = moved.judged();
    assert_eq!(judged.whole().findings()[0].path, ["pat", "boss", "c", "b"]);
    moved.breaks(OutsideScope, "call to rm by b");
    let tokens = Goal::new(json!({"budget": {"tokens": 10}})).and("model", "o", chat(50));
    tokens.and("inner", "model", chat(1)).breaks(BudgetExceeded, "50 tokens");
}

#[test]
fn what_only_inference_shows_is_unknown_until_the_trace_is_whole() {
    let hosted = with(run("kid"), json!({"traced": {"usage": {"input_tokens": 12}}}));
    let running = || Goal::new(json!({"budget": {"tokens": 10}})).and("1", "top", hosted.clone());
    running().doubts(BudgetExceeded);
    running().and("top", "", run("boss")).breaks(BudgetExceeded, "12 tokens");
    assert_eq!(running().closed().fails(), "orphan");
    // A client closes its goal before the spans are exported, and the top run may come before the span around it.
    let early = Goal::new(json!({"allow": []})).closed().and("run", "top", at(1, run("boss")));
    early.and("top", "", at(1, span(json!({"step": {}})))).keeps(OutsideScope);
    let denied = Goal::new(json!({"allow": []})).and("1", "top", chat(6)).and("c", "top", span(call("rm", json!({}))));
    denied.breaks(OutsideScope, "call to rm");
}

#[test]
fn past_the_allowance_for_freezes_an_inferred_breach_is_unknown_and_never_a_pass() {
    let mut goal = Goal::new(json!({"budget": {"tokens": 5000}}));
    (0..2000).for_each(|number| goal.add(&number.to_string(), "o", chat(1)));
    goal.add("over", "o", with(run("kid"), json!({"traced": {"usage": {"input_tokens": 5000}}})));
    let unknown = goal.continued().whole().findings();
    assert!(unknown.iter().any(|it| it.rule == "budget-exceeded" && it.verdict() == Verdict::Unknown), "{unknown:?}");
    let mut goal = goal.closed();
    assert_eq!(goal.continued().counts(), [("budget-exceeded".into(), 1)].into());
}

#[test]
fn spans_from_a_file_are_judged_whole() {
    let goal = relay().and("1", "lost", chat(1)).and("2", "lost", chat(1));
    let records = goal.records.iter().map(|record| Record { received_time: None, ..record.clone() });
    let judged = counterfoil_views::judge(records, Options::default(), goal.now(), &|_| Default::default());
    assert_eq!(judged.counts(), [("outside-scope".into(), 1)].into());
}

fn bounded() -> Goal {
    Goal::new(json!({"intent": [{"action": "pay", "bounds": [{"argument": "n", "range": {"max": "50"}}]}]}))
}

fn paying(n: u32, event: Value) -> Value {
    content(event, "arguments", &format!(r#"{{"n": {n}}}"#))
}

#[test]
fn a_span_that_waits_for_its_parent_cannot_be_acquitted_meanwhile() {
    let whole = |goal: Goal| goal.and("top", "o", span(json!({"step": {}}))).fails();
    let waiting = || bounded().and("s", "top", paying(9000, span(call("pay", json!({})))));
    assert_eq!(waiting().fails(), "outside-intent");
    assert_eq!(
        whole(waiting().and("c", "o", paying(12, with(call("pay", json!({})), json!({"span": "s"}))))),
        "outside-intent"
    );
    assert_eq!(whole(waiting().erased(1)), "outside-intent");

    let only_ls = || scoped(run("kid"), json!({"allow": ["ls"]}));
    let (first, cover) =
        (|| Goal::new(json!({})).and("s", "r", span(call("rm", json!({})))), span(call("ls", json!({"alias": "rm"}))));
    assert_eq!(first().and("r", "top", only_ls()).fails(), "outside-scope");
    assert_eq!(whole(first().and("cover", "s", cover).and("r", "top", only_ls())), "outside-scope");

    let tokens = Goal::new(json!({"budget": {"tokens": 100}})).and("s", "top", chat(9000)).and("inner", "s", chat(1));
    assert_eq!(whole(tokens), "budget-exceeded");
}

#[test]
fn the_arguments_that_a_server_saw_are_judged_too() {
    let served = |arguments: &str| {
        let mut goal = bounded();
        assert_eq!(goal.ask("c", "o", paying(12, wish("pay", "0 EUR"))), "allowed");
        goal.and("s", "c", content(span(call("pay", json!({"mcp": true}))), "arguments", arguments)).fails()
    };
    assert_eq!([r#"{"n": 9000}"#, r#"{"n": 12}"#, r#"{"params": {}}"#].map(served), ["outside-intent", "", ""]);
}

#[test]
fn allowed_work_is_still_held_to_its_word_after_a_span_adds_to_the_opening() {
    let opening = |opening: Value| json!({"step": {}, "traced": {"opening": opening}});
    let plan = json!({"intent": [{"action": "pay", "bounds": [{"argument": "n", "range": {"max": "50"}}]}]});
    let mut goal = Goal::default().and("top", "", opening(json!({"scope": plan})));
    assert_eq!(goal.ask("c", "top", paying(12, wish("pay", "0 EUR"))), "allowed");
    let goal =
        goal.and("more", "top", opening(json!({"case_id": "k"}))).and("end", "c", paying(9000, call("pay", json!({}))));
    assert_eq!(goal.fails(), "conflicting-report outside-intent");
}

#[test]
fn a_cost_that_two_layers_state_counts_once_in_any_order() {
    let (cost, within) = (json!({"cost": {"money": "6 EUR"}}), |event| with(event, json!({"span": "out"})));
    let (pay, step) = (|| call("pay", cost.clone()), || json!({"step": cost}));
    let pairs = [
        [("in", "out", span(pay())), ("out", "o", span(pay()))],
        [("out", "o", span(pay())), ("in", "out", span(pay()))],
        [("in", "o", within(pay())), ("out", "o", span(pay()))],
        [("out", "o", span(pay())), ("in", "o", within(pay()))],
        [("in", "o", within(step())), ("out", "o", span(step()))],
    ];
    for pair in pairs {
        let mut goal = Goal::new(json!({"budget": {"money": "10 EUR"}}));
        pair.iter().for_each(|(id, parent, event)| goal.add(id, parent, event.clone()));
        assert_eq!(
            [("1", "4.01 EUR"), ("2", "4 EUR")].map(|(id, most)| goal.ask(id, "o", wish("buy", most)) == "allowed"),
            [false, true]
        );
        assert_eq!(goal.and("end", "2", call("buy", json!({}))).fails(), "", "{pair:?}");
    }
}

#[test]
fn a_stray_span_hides_no_overrun() {
    let stray = |budget| Goal::new(json!({"budget": budget})).and("stray", "nowhere", chat(0));
    let twice = |goal: Goal, event: Value| goal.and("1", "o", event.clone()).and("2", "o", event);
    twice(stray(json!({"actions": 1})), span(call("ls", json!({})))).breaks(BudgetExceeded, "2 actions");
    twice(stray(json!({"tokens": 10})), chat(6)).breaks(BudgetExceeded, "12 tokens");
}

#[test]
fn nothing_may_begin_below_a_denied_span_over_mcp() {
    let mut goal = Goal::new(json!({"deny": ["rm"]})).and("s", "o", span(call("rm", json!({"mcp": true}))));
    assert_eq!(goal.ask("r", "s", wish("ls", "0 EUR")), "outside-scope");
}

#[test]
fn runs_that_wait_for_their_workflow_are_no_whole_trace() {
    let said = |event| with(event, json!({"traced": {"opening": {"scope": {"allow": []}}}}));
    let goal = Goal::default().and("1", "flow", said(run("desk"))).and("2", "flow", said(run("desk")));
    goal.and("flow", "", said(run("desk"))).keeps(Orphan);
}

#[test]
fn the_span_around_a_refused_request_shows_no_call_but_one_inside_it_or_before_it_does() {
    let (request, rm) = (with(wish("rm", "0 EUR"), json!({"span": "s"})), || span(call("rm", json!({}))));
    let refused = || {
        let mut goal = Goal::new(json!({"deny": ["rm"]}));
        assert_eq!(goal.ask("r", "o", request.clone()), "outside-scope");
        goal.and("s", "o", rm())
    };
    refused().keeps(OutsideScope);
    assert_eq!(refused().and("inside", "r", rm()).fails(), "outside-scope");
    assert_eq!(refused().and("beside", "o", rm()).fails(), "outside-scope");

    let mut late = Goal::new(json!({"deny": ["rm"]})).and("s", "o", rm());
    assert_eq!(late.ask("r", "o", request), "outside-scope");
    assert_eq!(late.fails(), "outside-scope");
}
