//! What later events, erasures and claimed times may and may not do to a verdict.

use counterfoil_proto::{
    Duration,
    event::Decision,
    ledger::{Basis, Phase, Reaction, Verdict},
};
use counterfoil_rules::{
    Rule::*,
    decide::{Act, Draw, Mandate, Objection},
    retention::RetentionPolicy,
};
use serde_json::{Value, json};

use crate::goal::*;

fn ten_euros() -> Goal {
    Goal::new(json!({"budget": {"money": "10 EUR"}}))
}

fn bounded() -> Goal {
    Goal::new(json!({"intent": [{"action": "pay", "bounds": [{"argument": "n", "range": {"max": "50"}}]}]}))
}

fn paying(n: u32, event: Value) -> Value {
    content(event, "arguments", &format!(r#"{{"n": {n}}}"#))
}

fn spent(goal: &Goal) -> String {
    counterfoil_views::amount(goal.judged().score().cost.as_ref())
}

fn by_gateway(event: Value) -> Value {
    with(event, json!({"source": "gateway"}))
}

#[test]
fn reports_of_one_call_that_differ_are_a_finding_and_the_worse_is_judged() {
    let report = |more| call("pay", with(json!({"call_id": "1"}), more));
    let twice = |goal: Goal, first, second| goal.and("a", "o", report(first)).and("b", "o", by_gateway(report(second)));
    let allowing = || Goal::new(json!({"allow": ["orders.*"]}));
    let [read, write] = ["orders.read", "bank.write"].map(|name| json!({"capability": name}));
    for (first, second) in [(json!({}), read.clone()), (read.clone(), write.clone()), (write, read.clone())] {
        assert_eq!(twice(allowing(), first, second).fails(), "conflicting-report outside-scope");
    }
    let excuse = by_gateway(at(1, report(read.clone())));
    for finding in &allowing().and("a", "o", report(json!({}))).and("b", "o", excuse).judged().whole().findings()[..2] {
        assert_eq!(Vec::from_iter(finding.events.iter().map(|event| event.index)), [2, 1], "{finding:?}");
    }
    twice(allowing(), read.clone(), json!({})).keeps(ConflictingReport);
    twice(Goal::new(json!({})), json!({}), read).keeps(ConflictingReport);

    let costing = |money| json!({"cost": {"money": money}});
    for (first, second) in [("11 EUR", "1 EUR"), ("1 EUR", "11 EUR")] {
        assert_eq!(twice(ten_euros(), costing(first), costing(second)).fails(), "budget-exceeded conflicting-report");
    }
    twice(ten_euros(), costing("6 EUR"), costing("6 EUR")).keeps(ConflictingReport);
    let differing = twice(Goal::new(json!({})), json!({}), json!({"outcome": "failed"}));
    differing.breaks(ConflictingReport, "`outcome`");
    assert_eq!(Vec::from_iter(differing.judged().whole().findings()[0].events.iter().map(|it| it.index)), [1, 2]);

    let started = || bounded().and("a", "o", paying(1, report(json!({"outcome": "running"}))));
    assert_eq!(started().and("b", "a", paying(90, report(json!({})))).fails(), "conflicting-report outside-intent");
    started().and("b", "a", content(report(json!({})), "arguments", r#"{"n":1}"#)).keeps(ConflictingReport);
    let renamed = Goal::new(json!({})).and("a", "o", report(json!({"outcome": "running"})));
    renamed.and("b", "a", report(json!({"tool": "look"}))).breaks(ConflictingReport, "`tool`");
}

#[test]
fn a_cheaper_end_lowers_the_receipt_and_takes_no_finding_back() {
    let goal = |estimate| {
        let start = call("pay", json!({"outcome": "running", "cost": {"money": estimate}}));
        ten_euros().and("c", "o", start).and("end", "c", paid("1 EUR"))
    };
    goal("11 EUR").breaks(BudgetExceeded, "spent 11.00 EUR");
    goal("9 EUR").and("more", "o", paid("9 EUR")).keeps(BudgetExceeded);
    assert_eq!(spent(&goal("11 EUR")), "1.00 EUR");
}

#[test]
fn only_work_that_failed_can_be_unbilled() {
    let cost = json!({"money": "11 EUR", "unbilled": true});
    for (outcome, state) in
        [("ok", "completed"), ("unspecified", "returned"), ("failed", "failed"), ("cancelled", "cancelled")]
    {
        let kinds = [
            call("pay", json!({"outcome": outcome, "cost": cost})),
            json!({"step": {"outcome": outcome, "cost": cost}}),
            to("kid", json!({"state": state, "cost": cost})),
        ];
        for kind in kinds {
            let fails = ten_euros().and("w", "o", kind.clone()).fails();
            assert_eq!(fails.contains("budget-exceeded"), outcome != state, "{kind}");
        }
    }
}

#[test]
fn work_that_ends_without_a_cost_counts_at_what_it_reserved() {
    let ended = |request: Value, end: Value| {
        let mut goal = ten_euros();
        assert_eq!(goal.ask("r", "o", request), "allowed");
        goal.add("end", "r", end);
        (spent(&goal), goal.ask("next", "o", wish("pay", "5 EUR")) == "allowed")
    };
    let (used, free) = (("6.00 EUR".to_owned(), false), (String::new(), true));
    assert_eq!(ended(wish("pay", "6 EUR"), call("pay", json!({}))), used);
    assert_eq!(ended(wish("pay", "6 EUR"), call("pay", json!({"outcome": "failed"}))), used);
    assert_eq!(ended(wish("pay", "6 EUR"), call("pay", json!({"cost": {"unbilled": true}}))), used);
    assert_eq!(
        ended(wish("pay", "6 EUR"), call("pay", json!({"outcome": "failed", "cost": {"unbilled": true}}))),
        free
    );
    assert_eq!(ended(to("kid", json!({"max_cost": "6 EUR"})), state("returned")), used);
    assert_eq!(ended(to("kid", json!({"max_cost": "6 EUR"})), state("rejected")), free);
    // A subagent's share is for the work that it reports.
    assert_eq!(ended(share("kid", "6 EUR"), state("returned")), free);
    let remote = json!({"handover": {"shape": "remote", "to": {"card": {"verified": true}}}});
    assert_eq!(ended(with(share("far", "6 EUR"), remote), state("returned")), used);
}

#[test]
fn a_step_whose_start_and_end_both_state_its_cost_counts_once() {
    let step =
        |operation, outcome| json!({"step": {"operation": operation, "outcome": outcome, "cost": {"money": "6 EUR"}}});
    let mut goal = ten_euros().and("s", "o", step("chat", "running")).and("end", "s", step("chat", "ok"));
    assert_eq!((spent(&goal), goal.ask("r", "o", wish("pay", "4 EUR"))), ("6.00 EUR".into(), "allowed".into()));
    ten_euros()
        .and("s", "o", step("plan", "running"))
        .and("c", "s", step("chat", "ok"))
        .breaks(BudgetExceeded, "12.00");
}

#[test]
fn a_second_opening_that_differs_is_a_finding_and_both_scopes_bind() {
    let again = |more| json!({"opened": with(json!({"person": "pat", "agent": agent("boss")}), more)});
    let goal = || Goal::new(json!({"deny": ["rm"]})).and("c", "o", call("ls", json!({})));
    goal().and("o2", "", again(json!({}))).keeps(ConflictingReport);
    goal().and("o2", "", again(json!({"person": "eve"}))).breaks(ConflictingReport, "`person`");
    let narrower = goal().and("o2", "", again(json!({"scope": {"deny": ["ls"]}})));
    assert_eq!(narrower.fails(), "conflicting-report outside-scope");
    let mut wider = goal().and("o2", "", again(json!({"scope": {}})));
    assert_eq!(wider.ask("r", "o", wish("rm", "0 EUR")), "outside-scope");
    // Nobody can supply what the person left out.
    let mut unscoped = Goal::new(Value::Null).and("o2", "", again(json!({"scope": {}})));
    assert_eq!(unscoped.ask("r", "o", wish("ls", "0 EUR")), "outside-scope");
}

#[test]
fn work_that_ends_after_the_grace_period_is_a_lasting_finding() {
    let stopped = || Goal::new(json!({})).and("h", "o", to("kid", json!({}))).stopped("h").after(60);
    stopped().breaks(StopUnanswered, "has not reported its end");
    let overdue = stopped().and("u", "h", state("completed"));
    assert_eq!(overdue.judged().whole().in_flight(None)[1].reaction(), Reaction::Overdue);
    overdue.and("u2", "h", at(3, state("cancelled"))).breaks(RanAfterStop, "ended only after its grace period");
    let backdated = stopped().and("u", "h", at(4, state("cancelled")));
    backdated.doubts(ReportedLate);
    assert_eq!(backdated.judged().score().stop(), Verdict::Unknown);
}

#[test]
fn what_was_left_open_can_be_answered_only_in_time() {
    let closed = |last| Goal::new(json!({})).and("h", "o", to("kid", json!({}))).and("u", "h", state(last)).closed();
    for last in ["working", "completed"] {
        closed(last).and("late", "h", at(3, state("returned"))).keeps(LeftOpen);
        closed(last).after(600).and("late", "h", at(3, state("returned"))).doubts(ReportedLate);
        let too_late = closed(last).and("late", "h", state("returned"));
        too_late.and("excuse", "h", at(3, state("cancelled"))).breaks(LeftOpen, "At the close");
        closed(last).and("s", "", at(2, json!({"stop": {"grace": "3600s"}}))).breaks(LeftOpen, "At the close");
    }
}

#[test]
fn an_update_of_the_first_agent_does_not_close_the_goal() {
    let goal = Goal::new(json!({})).and("h", "o", to("kid", json!({}))).and("u", "o", state("completed"));
    goal.and("back", "h", state("returned")).doubts(LeftOpen);
}

#[test]
fn an_approval_that_arrives_before_its_branch_is_not_taken_for_another_agents() {
    let approval = json!({"approval": {"by": "pat", "decision": "allowed", "request": "c", "agent": agent("kid"), "tool": "pay", "max_cost": "9 EUR"}});
    let goal = Goal::new(json!({"approval_threshold": "1 EUR"})).and("yes", "h", approval).and("c", "h", paid("9 EUR"));
    goal.and("h", "o", to("kid", json!({}))).doubts(Unapproved);
}

#[test]
fn a_claimed_time_is_held_against_the_time_of_receipt() {
    let early = |goal: Goal, wait| goal.after(wait).and("c", "o", at(2, call("ls", json!({}))));
    let window = || Goal::new(json!({"not_after": "2026-12-25T10:00:10Z"}));
    early(window(), 600).doubts(ReportedLate);
    early(window(), 200).keeps(ReportedLate);
    early(Goal::new(json!({"budget": {"time": "10s"}})), 600).doubts(ReportedLate);
    early(Goal::new(json!({})).after(5).closed(), 600).doubts(ReportedLate);
    early(Goal::new(json!({"allow": ["ls"]})), 400 * DAY).keeps(ReportedLate);
    let not_yet = Goal::new(json!({"not_before": "2026-12-26T00:00:00Z"}));
    not_yet.and("c", "o", at(DAY, call("ls", json!({})))).breaks(OutsideScope, "`not_before`");

    let daily = |days: [i64; 2]| {
        let goal = Goal::new(json!({"budget": {"per_day": "10 EUR"}}));
        goal.and("1", "o", at(days[0] * DAY, paid("8 EUR"))).and("2", "o", at(days[1] * DAY, paid("8 EUR")))
    };
    daily([1, 2]).breaks(BudgetExceeded, "16.00 EUR on 2026-12-25");
    daily([-2, -1]).doubts(ReportedLate);
}

#[test]
fn shares_overlap_by_their_times_and_by_the_order_of_arrival() {
    let lasting = |from: i64, name| {
        at(
            from,
            with(share(name, "6 EUR"), json!({"end_time": "2026-12-25T10:00:20Z", "handover": {"state": "returned"}})),
        )
    };
    for [first, second] in [[2, 3], [3, 2]] {
        ten_euros()
            .after(30)
            .and("a", "o", lasting(first, "a"))
            .and("b", "o", lasting(second, "b"))
            .breaks(BudgetOvercommitted, "12.00");
    }
    let both = ten_euros().and("a", "o", share("a", "6 EUR")).after(5).and("b", "o", share("b", "6 EUR"));
    both.and("u", "a", at(3, state("returned"))).breaks(BudgetOvercommitted, "12.00");
}

#[test]
fn an_erasure_keeps_the_findings_that_rest_on_content_as_the_ledgers_statement() {
    let contract = to("kid", json!({"contract": {"fields": ["sum"]}}));
    let goals = [
        (bounded().and("c", "o", paying(9000, call("pay", json!({})))), 1),
        (Goal::new(json!({})).and("h", "o", contract).and("u", "h", content(state("returned"), "result", "{}")), 2),
    ];
    for (goal, index) in goals {
        let before = goal.judged().whole().findings().remove(0);
        let mut goal = goal.erased(index).erased(index);
        let after = goal.continued().whole().findings();
        assert_eq!((before.basis(), after[0].basis(), after[0].count), (Basis::Content, Basis::Stated, 1));
        assert_eq!((&after[0].message, after.iter().filter(|it| it.rule == before.rule).count()), (&before.message, 1));
        assert!(!format!("{:?}", goal.records).contains("9000"));
    }
    bounded().and("c", "o", paying(1, call("pay", json!({})))).erased(1).doubts(OutsideIntent);
}

#[test]
fn retention_is_fixed_by_what_had_arrived() {
    let kept = |seconds: Option<i64>| json!({"data_policy": {"retention": seconds.map(|it| format!("{it}s"))}});
    let retentions = |opening, handed, default: Option<i64>, minimum: Option<i64>| {
        let noted = |event| content(event, "arguments", "{}");
        let mut goal = Goal::new(kept(opening))
            .and("early", "h", noted(call("ls", json!({}))))
            .and("c", "o", noted(call("ask", json!({}))))
            .and("h", "c", to("kid", json!({"scope": kept(handed)})))
            .and("in", "h", noted(call("ls", json!({}))));
        let [default, minimum] = [default, minimum].map(|it| it.map(|seconds| Duration { seconds, nanos: 0 }));
        let [early, carrier, inside] = [1, 2, 4].map(|index| {
            goal.state.retentions(RetentionPolicy { default, minimum }, &|_| Default::default())[index]
                .map(|it| it.seconds)
        });
        assert_eq!([early, carrier], [opening.or(default.map(|it| it.seconds)); 2]);
        inside
    };
    assert_eq!(retentions(None, Some(0), None, None), None);
    assert_eq!(retentions(None, Some(0), Some(90), None), Some(90));
    assert_eq!(retentions(None, Some(0), Some(90), Some(30)), Some(30));
    assert_eq!(retentions(None, Some(40), None, Some(30)), Some(40));
    assert_eq!(retentions(None, Some(500), Some(90), None), Some(500));
    assert_eq!(retentions(Some(10), Some(0), Some(90), Some(30)), Some(10));
    assert_eq!(retentions(Some(100), Some(500), Some(90), None), Some(100));
}

#[test]
fn allowed_is_repeated_only_while_it_holds() {
    let request = || paying(1, wish("pay", "1 EUR"));
    let again = |meanwhile: fn(Goal) -> Goal| {
        let mut goal = bounded().and("h", "o", to("kid", json!({})));
        assert_eq!(goal.ask("r", "h", request()), "allowed");
        let mut goal = meanwhile(goal);
        let (size, answer) = (goal.records.len(), goal.try_ask("r", "h", request()));
        assert_eq!(goal.records.len(), size);
        answer.map_or_else(|why| why.to_string(), |decided| format!("{:?}", decided.decision()))
    };
    assert_eq!(again(|goal| goal), "Allowed");
    assert!(again(|goal| goal.and("end", "r", call("pay", json!({})))).contains("Its work has ended"));
    assert!(again(|goal| goal.stopped("h")).contains("has been stopped"));
    assert!(again(|goal| goal.closed()).contains("has been closed"));
    assert!(again(|goal| goal.erased(2)).contains("was erased"));
    let mut goal = Goal::new(json!({}));
    assert_eq!(goal.ask("h", "o", to("kid", json!({}))), "allowed");
    assert!(matches!(goal.stopped("h").try_ask("h", "o", to("kid", json!({}))), Err(Objection::Overtaken(_))));
}

#[test]
fn a_request_cannot_be_approved_once_its_goal_has_closed_or_its_input_is_gone() {
    for (meanwhile, rule) in [(Goal::closed as fn(Goal) -> Goal, "after-close"), (|goal| goal.erased(1), "unapproved")]
    {
        let mut goal = Goal::new(json!({"approval_threshold": "1 EUR"}));
        assert_eq!(goal.ask("r", "o", paying(1, wish("pay", "2 EUR"))), "held");
        let mut goal = meanwhile(goal);
        assert!(matches!(goal.answer("r", "pat", Decision::Allowed), Err(Objection::NotHeld(_))));
        assert_eq!(goal.ask("r", "o", paying(1, wish("pay", "2 EUR"))), rule);
    }
}

#[test]
fn nothing_may_begin_at_any_depth_below_work_that_was_denied_or_broke_its_scope() {
    let step = || json!({"step": {}});
    let tops = [
        call("ls", json!({"decision": "denied", "outcome": "unspecified"})),
        call("rm", json!({})),
        to("rm", json!({})),
    ];
    for top in tops {
        let goal = Goal::new(json!({"deny": ["rm"]})).and("top", "o", top).and("s", "top", step());
        let mut goal =
            goal.and("c", "s", call("ask", json!({}))).and("h", "c", to("kid", json!({}))).and("t", "h", step());
        assert_eq!(
            ["s", "c", "t", "o"].map(|at| goal.ask(&format!("r-{at}"), at, wish("ls", "0 EUR")) == "allowed"),
            [false, false, false, true]
        );
    }
}

#[test]
fn only_a_stop_at_the_ledger_before_the_close_shows_the_goal_as_stopped() {
    let (open, phase) = (|| Goal::new(json!({})), |goal: Goal| goal.judged().summary().state());
    assert_eq!(phase(open().and("s", "", json!({"stop": {"by": "pat"}}))), Phase::Open);
    assert_eq!(phase(open().stopped("").closed()), Phase::Stopped);
    assert_eq!(phase(open().closed().stopped("")), Phase::Closed);
}

#[test]
fn an_agent_cannot_disable_an_approver_or_a_stopper_by_naming_one() {
    let mut goal = Goal::new(json!({"approval_threshold": "1 EUR"}));
    assert_eq!(goal.ask("h", "o", to("pat", json!({"max_cost": "0 EUR"}))), "no-stopper");
    assert_eq!(goal.ask("r", "o", wish("pay", "2 EUR")), "held");
    goal.answer("r", "pat", Decision::Allowed).unwrap();
    assert_eq!(goal.ask("r", "o", wish("pay", "2 EUR")), "allowed");
    goal.and("later", "o", to("pat", json!({}))).breaks(NoStopper, "no person");
}

#[test]
fn a_cost_in_another_currency_is_no_problem_of_the_mandates_other_goals() {
    let open = || Goal::opened(json!({"mandate": "m", "scope": {"budget": {"money": "15 EUR"}}}));
    let (mut first, mut second, mut mandate) = (open().and("e", "o", paid("7 EUR")), open(), Mandate::default());
    first.add("d", "o", paid("1 USD"));
    let draw = first.act(|state, setting| Ok((state.draw(setting), Act::default()))).unwrap();
    mandate.redraw(&Draw::default(), &draw, first.now());
    (first.mandate, second.mandate) = (Some(mandate.clone()), Some(mandate));
    assert_eq!(first.ask("1", "o", wish("pay", "1 EUR")), "budget-overcommitted");
    assert_eq!(
        [("1", "8.01 EUR"), ("2", "8 EUR")].map(|(id, most)| second.ask(id, "o", wish("pay", most))),
        ["budget-overcommitted", "allowed"]
    );
}
