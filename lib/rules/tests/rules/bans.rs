//! Bans: what they deny, what they find and what they stop.

use counterfoil_rules::{Rule, decide::Objection};
use serde_json::json;

use crate::goal::*;

/// `kid` is at work in `h`, and has handed some to `helper` in `i`.
fn start() -> Goal {
    Goal::new(json!({})).and("h", "o", to("kid", json!({}))).and("i", "h", to("helper", json!({})))
}

#[test]
fn a_ban_denies_new_work_of_its_agent_and_below_it_until_it_is_lifted() {
    let mut goal = start();
    assert_eq!(goal.ask("early", "h", wish("look", "0 EUR")), "allowed");
    let mut goal = goal.banning("kid", "1");
    let version = |version: &str| to("kid", json!({"to": {"version": version}}));
    let cases = [
        ("h", wish("look", "0 EUR"), "banned"),
        ("i", prompt("m", 1, 1), "banned"),
        ("o", by("kid", wish("look", "0 EUR")), "banned"),
        ("o", version("1"), "banned"),
        ("o", version(""), "banned"),
        ("o", version("2"), "allowed"),
        ("o", wish("look", "0 EUR"), "allowed"),
    ];
    for (number, (parent, request, expected)) in cases.into_iter().enumerate() {
        assert_eq!(goal.ask(&number.to_string(), parent, request), expected, "case {number}");
    }
    assert!(matches!(goal.try_ask("early", "h", wish("look", "0 EUR")), Err(Objection::Overtaken(_))));
    goal.limit(|limits| limits.bans.clear());
    assert_eq!((goal.ask("late", "h", wish("look", "0 EUR")), goal.fails()), ("allowed".into(), String::new()));
}

#[test]
fn work_that_begins_after_the_grace_period_is_a_finding_for_good() {
    let (banned, look) = (|| start().banning("kid", ""), || call("look", json!({})));
    banned().and("c", "h", look()).keeps(Rule::Banned);
    banned().after(9).and("c", "h", at(0, look())).doubts(Rule::ReportedLate);
    banned().after(9).and("j", "o", to("kid", json!({"state": "rejected"}))).keeps(Rule::Banned);
    let message = json!({"message": {"to": {"name": "boss"}}});
    for (parent, work) in
        [("h", look()), ("h", message), ("o", by("kid", look())), ("o", run("kid")), ("h", chat("m", 1, 1))]
    {
        let mut goal = banned().after(9).and("c", parent, work);
        goal.limit(|limits| limits.bans.clear());
        goal.breaks(Rule::Banned, "kid began work while kid was banned");
    }
    Goal::default().banning("boss", "").after(9).open(json!({})).breaks(Rule::Banned, "boss began");
}

#[test]
fn a_second_ban_gives_no_new_grace() {
    let goal = start().banning("helper", "").after(60).banning("kid", "");
    goal.and("c", "i", call("look", json!({}))).breaks(Rule::Banned, "while helper was banned");
}

#[test]
fn a_ban_stops_the_highest_branches_that_run_and_each_once() {
    let more =
        start().and("again", "i", to("kid", json!({}))).and("done", "o", to("kid", json!({"state": "returned"})));
    let mut goal = more.and("next", "o", to("kid", json!({}))).banning("k*", "");
    assert_eq!([goal.enforce(), goal.enforce()], [vec!["h", "next"], vec![]]);
    assert_eq!(goal.banning("boss", "1").enforce(), [""]);

    assert!(start().banning("kid", "2").enforce().is_empty());
    assert!(Goal::new(json!({})).closed().banning("boss", "").enforce().is_empty());
    let spans = Goal::default().and("c", "unsent", by("kid", span(call("look", json!({})))));
    assert_eq!(spans.banning("kid", "").enforce(), [""]);
}

#[test]
fn a_ban_stops_the_branch_in_which_an_agent_that_is_only_named_is_at_work() {
    let work = |outcome: &str| by("guest", call("look", json!({"outcome": outcome})));
    assert_eq!(start().and("c", "i", work("running")).banning("guest", "").enforce(), ["i"]);
    assert_eq!(start().and("c", "o", work("running")).banning("guest", "").enforce(), [""]);
    assert!(start().and("c", "i", work("ok")).banning("guest", "").enforce().is_empty());
}

#[test]
fn a_ban_leaves_a_trace_alone_that_has_ended_with_no_agent_at_its_top() {
    let (look, top) = (by("kid", span(call("look", json!({})))), span(json!({"step": {}})));
    assert!(Goal::default().and("c", "top", look).and("top", "", top).banning("kid", "").enforce().is_empty());
}

#[test]
fn a_ban_denies_what_waits_for_a_person() {
    let mut goal = Goal::new(json!({"approvals": [{"action": "pay"}]})).and("h", "o", to("kid", json!({})));
    assert_eq!(goal.ask("r", "h", wish("pay", "0 EUR")), "held");
    let mut goal = goal.banning("kid", "");
    assert_eq!(goal.enforce(), ["h"]);
    assert_eq!(goal.ask("r", "h", wish("pay", "0 EUR")), "ran-after-stop");
}
