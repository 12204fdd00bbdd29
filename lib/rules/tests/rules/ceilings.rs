//! The ledger's ceilings, beside the scopes that agents state.

use counterfoil_proto::{Duration, event::Ceilings};
use counterfoil_rules::{Rule, retention::RetentionPolicy};
use counterfoil_traces::scopes::ceilings_from_toml;
use serde_json::{Value, json};

use crate::goal::*;

/// A goal in which `boss` grants itself everything.
fn bound(ceilings: &str) -> Goal {
    Goal::default().under(ceilings).open(json!({"scope": {"allow": ["*"]}}))
}

fn used(tool: &str) -> Value {
    call(tool, json!({}))
}

fn free(tool: &str) -> Value {
    wish(tool, "0 EUR")
}

fn claiming(capability: &str, event: Value) -> Value {
    with(event, json!({"tool_call": {"capability": capability}}))
}

#[test]
fn a_ceiling_binds_its_agent_and_any_name_below_it() {
    let start = || {
        bound("boss = { allow = ['look', 'kid*'], depth = 1, contacts = [] }").and("h", "o", to("kid-new", json!({})))
    };
    let cases = [
        ("o", free("look"), "allowed"),
        ("o", free("rm"), "outside-scope"),
        ("h", free("rm"), "outside-scope"),
        ("h", by("nobody", free("rm")), "outside-scope"),
        ("o", claiming("look", free("rm")), "outside-scope"),
        ("o", with(free("rm"), json!({"tool_call": {"alias": "look"}})), "outside-scope"),
        ("h", to("kid-deep", json!({})), "depth-exceeded"),
        ("o", to("kid-far", json!({"shape": "peer"})), "contact-not-permitted"),
    ];
    for (number, (parent, work, expected)) in cases.into_iter().enumerate() {
        assert_eq!(start().ask("w", parent, work.clone()), expected, "case {number}");
        assert_eq!(start().and("w", parent, work).fails(), expected.replace("allowed", ""), "case {number}");
    }
    start().and("c", "h", used("rm")).breaks(Rule::OutsideScope, "is not on its ceiling's `allow` list");
    assert_eq!(start().and("c", "lost", used("rm")).fails(), "orphan outside-scope");
    assert_eq!(bound("other = { allow = [] }").ask("r", "o", free("rm")), "allowed");
}

#[test]
fn no_opening_gets_an_agent_out_of_its_ceiling() {
    let ceilings = "boss = { deny = ['rm'] }";
    let again = json!({"opened": {"person": "pat", "agent": agent("harmless"), "scope": {}}});
    assert_eq!(bound(ceilings).and("o2", "", again).ask("r", "o2", free("rm")), "outside-scope");
    Goal::default().under(ceilings).and("c", "", used("rm")).open(json!({})).breaks(Rule::OutsideScope, "`deny`");
}

#[test]
fn only_listed_tools_have_a_capability_and_no_other_ceiling_widens_it() {
    let ceilings = "
        '*' = { capabilities = { reading = ['look'], paying = ['bank.*'] }, deny = ['paying'] }
        boss = { allow = ['reading', 'writing', 'admin'] }
        admin = { capabilities = { reading = ['dump'], writing = ['rm'] } }";
    let mut goal = bound(ceilings).and("h", "o", to("admin", json!({})));
    let listed = ceilings_from_toml("boss = {}\n'b*' = { capabilities = { admin = ['wipe'] } }").unwrap();
    goal.limit(|limits| limits.ceilings.push(Ceilings { group: "team".into(), items: listed, ..Ceilings::default() }));
    assert_eq!(goal.ask("look", "o", free("look")), "allowed");
    let escapes = [
        ("o", free("bank.pay")),
        ("h", free("dump")),
        ("h", free("rm")),
        ("o", by("admin", free("rm"))),
        ("o", free("wipe")),
    ];
    for (number, (parent, request)) in escapes.into_iter().enumerate() {
        assert_eq!(goal.ask(&number.to_string(), parent, request), "outside-scope", "case {number}");
    }
    let stated =
        Goal::default().under(&ceilings.replace("boss", "other")).open(json!({"scope": {"allow": ["reading"]}}));
    stated
        .and("c", "o", by("admin", claiming("reading", used("dump"))))
        .breaks(Rule::OutsideScope, "claims the capability");
}

#[test]
fn a_ceilings_budget_counts_all_in_the_branch_with_what_is_reserved() {
    let start =
        || bound("boss = { budget = { money = '5 EUR', per_call = '4 EUR' } }").and("h", "o", to("kid", json!({})));
    let mut goal = start().and("c", "h", paid("2 EUR"));
    assert_eq!(goal.ask("1", "h", wish("pay", "2 EUR")), "allowed");
    let refused = [wish("pay", "1.01 EUR"), json!({"tool_call": {"tool": "pay"}}), share("boss", "2 EUR")];
    for (number, request) in refused.into_iter().enumerate() {
        assert_eq!(goal.ask(&format!("no-{number}"), "o", request), "budget-overcommitted", "case {number}");
    }
    assert!(goal.try_ask("usd", "o", wish("pay", "1 USD")).unwrap().reason.contains("another currency"));
    goal.and("d", "o", paid("3.01 EUR"))
        .breaks(Rule::BudgetExceeded, "boss spent 5.01 EUR, and its ceiling is 5.00 EUR");
    start().and("c", "h", paid("4.01 EUR")).breaks(Rule::BudgetExceeded, "4.00 EUR by its ceiling");
    start().and("c", "h", paid("9 USD")).doubts(Rule::BudgetExceeded);
}

#[test]
fn a_handover_with_a_price_must_say_what_it_can_cost() {
    let mut goal = bound("boss = { approval_threshold = '1 EUR' }");
    assert_eq!(goal.ask("1", "o", to("kid", json!({}))), "allowed");
    assert_eq!(goal.ask("2", "o", to("kid", json!({"cost": {"money": "90 EUR"}}))), "budget-overcommitted");
    assert_eq!(goal.ask("3", "o", to("kid", json!({"cost": {"money": "90 EUR"}, "max_cost": "90 EUR"}))), "held");
    assert_eq!(goal.fails(), "");
}

#[test]
fn a_claimed_time_or_deep_nesting_leaves_a_ceilings_budget_unknown() {
    let daily = || bound("boss = { budget = { per_day = '5 EUR' } }").and("a", "o", paid("3 EUR"));
    daily().and("b", "o", paid("3 EUR")).breaks(Rule::BudgetExceeded, "its ceiling for a day");
    daily().after(DAY).and("b", "o", paid("3 EUR")).keeps(Rule::ReportedLate);
    daily().and("b", "o", at(-DAY, paid("3 EUR"))).doubts(Rule::ReportedLate);

    let timed = || bound("boss = { budget = { time = '1m' } }").after(3600);
    timed().and("c", "o", used("look")).breaks(Rule::BudgetExceeded, "longer than its ceiling allows");
    timed().and("c", "o", at(5, used("look"))).doubts(Rule::ReportedLate);

    let shell = || to("shell", json!({"scope": {"budget": {"money": "99 EUR"}}}));
    let deep = bound("kid = { budget = { actions = 0 } }").and("0", "o", shell());
    let deep = (1..64).fold(deep, |goal, id| goal.and(&id.to_string(), &(id - 1).to_string(), shell()));
    deep.and("h", "63", to("kid", json!({}))).and("c", "h", paid("1 EUR")).doubts(Rule::BudgetExceeded);
}

#[test]
fn work_is_judged_under_the_ceilings_of_its_start() {
    let (tight, running) = ("boss = { deny = ['rm'] }", call("rm", json!({"outcome": "running"})));
    bound(tight).and("c", "o", used("rm")).under("").breaks(Rule::OutsideScope, "`deny`");
    bound("").and("c", "o", running).under(tight).and("e", "c", used("rm")).keeps(Rule::OutsideScope);

    let mut goal = bound("");
    assert_eq!(goal.ask("r", "o", free("rm")), "allowed");
    let mut goal = goal.under(tight).and("e", "r", used("rm"));
    assert_eq!((goal.ask("s", "o", free("rm")), goal.fails()), ("outside-scope".into(), String::new()));
}

#[test]
fn a_budget_that_comes_after_its_branch_counts_what_was_spent_before() {
    let mut goal = Goal::new(json!({})).and("h", "o", to("kid", json!({}))).and("a", "h", paid("7 EUR"));
    goal = goal.under("kid = { budget = { money = '8 EUR', per_day = '8 EUR' } }");
    assert_eq!(
        [goal.ask("1", "h", wish("pay", "1.01 EUR")), goal.ask("2", "h", wish("pay", "1 EUR"))],
        ["budget-overcommitted", "allowed"]
    );
    let goal = goal.under("kid = { budget = { money = '5 EUR' } }").and("e", "2", paid("1 EUR")).and(
        "u",
        "h",
        state("working"),
    );
    goal.keeps(Rule::BudgetExceeded);
    goal.and("b", "h", paid("1 EUR")).under("").breaks(Rule::BudgetExceeded, "kid spent 9.00 EUR");
}

#[test]
fn what_a_looser_ceiling_allowed_is_not_held_against_an_earlier_one() {
    let most = |euros: u8| format!("'*' = {{ budget = {{ money = '{euros} EUR' }} }}");
    let start = || bound(&most(5)).and("h", "o", to("kid", json!({"cost": {"money": "1 EUR"}}))).under(&most(50));
    start().and("c", "h", paid("20 EUR")).and("u", "h", state("working")).keeps(Rule::BudgetExceeded);
    // In the placed tree the dear call comes first.
    start().and("c", "o", at(1, span(paid("20 EUR")))).keeps(Rule::BudgetExceeded);
}

#[test]
fn a_trace_is_bound_in_any_order() {
    let ceilings = "'*' = { allow = ['look', 'kid', 'ask'] }\nkid = { allow = ['look'], budget = { money = '1 EUR' } }";
    let cases = [
        (used("look"), ""),
        (used("ask"), "outside-scope"),
        (call("look", json!({"cost": {"money": "2 EUR"}})), "budget-exceeded"),
    ];
    for (work, expected) in cases {
        // The span of the call that hands work over names the agent that gets it.
        let spans = [
            ("b", "", run("boss")),
            ("t", "b", by("kid", span(used("ask")))),
            ("k", "t", run("kid")),
            ("c", "k", span(work)),
        ];
        for order in [[3, 2, 1, 0], [2, 0, 3, 1], [0, 2, 1, 3]] {
            let add = |goal: Goal, turn: usize| {
                let (id, parent, span) = spans[turn].clone();
                goal.and(
                    id,
                    parent,
                    with(at(turn as i64, span), json!({"end_time": format!("2026-12-25T10:00:0{}Z", 9 - turn)})),
                )
            };
            let goal = order.into_iter().fold(Goal::default().under(ceilings).after(9), add);
            assert_eq!(goal.under("").fails(), expected, "{order:?}");
        }
    }
    let two = Goal::default().under(ceilings).and("a", "", run("first")).and("b", "", run("second"));
    assert_eq!(two.fails(), "", "nobody handed work to the agents at the top");
    two.and("c", "b", span(used("rm"))).breaks(Rule::OutsideScope, "ceiling");
}

#[test]
fn a_span_that_waits_may_turn_out_to_have_a_capability() {
    let goal = Goal::new(json!({"allow": ["kid", "reading"]})).under("kid = { capabilities = { reading = ['look'] } }");
    assert_eq!(goal.and("c", "k", span(used("look"))).and("k", "o", run("kid")).fails(), "");
}

#[test]
fn content_is_kept_for_the_least_retention_of_an_agent_that_takes_part() {
    let kept = |mut goal: Goal| {
        goal.state.retentions(RetentionPolicy::default(), &|_| Default::default())[2].map(|it: Duration| it.seconds)
    };
    let start = || {
        let goal = Goal::default().under("kid = { least_retention = '30d' }");
        goal.open(json!({"scope": {"data_policy": {"retention": "60s"}}})).and(
            "c",
            "o",
            content(used("look"), "result", "x"),
        )
    };
    assert_eq!(kept(start()), Some(60));
    assert_eq!(kept(start().and("h", "o", to("kid", json!({}))).under("")), Some(30 * DAY));
    assert_eq!(kept(start().and("d", "o", by("kid", used("look")))), Some(30 * DAY));
}

#[test]
fn many_ceilings_take_little_memory_for_each_branch() {
    let ceilings: String = (0..1024).map(|it| format!("'agent-{it}-*' = {{ deny = ['rm'] }}\n")).collect();
    let branches = std::env::var("BRANCHES").map_or(500, |it| it.parse().unwrap());
    let grown = |mut goal: Goal| {
        let before = goal.state.footprint();
        (0..branches).for_each(|id| goal.add(&id.to_string(), "o", to(&format!("agent-{}-x", id % 20), json!({}))));
        (goal.state.footprint() - before, goal.ask("r", "7", free("rm")))
    };
    let ((with_ceilings, decision), (without, _)) = (grown(bound(&ceilings)), grown(Goal::new(json!({}))));
    assert_eq!(decision, "outside-scope");
    assert!(with_ceilings < without + 100 * branches, "{with_ceilings} against {without}");
}

#[test]
fn an_agent_with_no_branch_does_not_escape_its_ceilings_budget() {
    let start = || bound("payer = { budget = { money = '5 EUR' } }");
    start().and("c", "o", by("payer", paid("9 EUR"))).doubts(Rule::BudgetExceeded);
    assert_eq!(start().ask("r", "o", by("payer", wish("pay", "9 EUR"))), "budget-overcommitted");
    assert_eq!(start().ask("r", "o", by("payer", free("look"))), "allowed");
    let mut handed = start().and("h", "o", to("payer", json!({})));
    assert_eq!(handed.ask("r", "h", by("payer", wish("pay", "4 EUR"))), "allowed");
}
