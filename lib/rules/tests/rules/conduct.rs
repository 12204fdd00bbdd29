//! Findings about identity, stops, results and the end of a goal. Each has a near miss.

use counterfoil_proto::ledger::{Reaction, Verdict};
use counterfoil_rules::Rule::*;
use serde_json::{Value, json};

use crate::goal::*;

fn with_kid(more: Value) -> Goal {
    Goal::new(json!({})).and("h", "o", to("kid", more))
}

#[test]
fn identity_shared() {
    with_kid(json!({"to": {"workload": "id/boss"}})).breaks(IdentityShared, "kid and boss");
    with_kid(json!({})).and("again", "o", to("kid", json!({}))).keeps(IdentityShared);
    with_kid(json!({"to": {"workload": ""}})).doubts(IdentityShared);
}

#[test]
fn identity_unverified() {
    let remote = |verified| with_kid(json!({"shape": "remote", "to": {"card": {"verified": verified}}}));
    remote(false).breaks(IdentityUnverified, "not verified");
    remote(true).keeps(IdentityUnverified);
    let sent_by = |submitter: &str| {
        let mut goal = with_kid(json!({})).and("c", "o", call("pay", json!({})));
        goal.records[2].submitter = submitter.into();
        goal
    };
    sent_by("id/kid").breaks(IdentityUnverified, "credential of kid");
    sent_by("id/boss").keeps(IdentityUnverified);
}

#[test]
fn ran_after_stop() {
    let goal = |seconds: i64, parent| {
        let ended = with_kid(json!({})).stopped("h").and("u", "h", state("cancelled"));
        ended.after(seconds - 2).and("c", parent, call("pay", json!({})))
    };
    goal(6, "h").breaks(RanAfterStop, "Work of kid began after");
    goal(5, "h").keeps(RanAfterStop);
    goal(6, "o").keeps(RanAfterStop);
    assert_eq!(
        (goal(6, "h").judged().score().stop(), goal(4, "h").judged().score().stop()),
        (Verdict::Fail, Verdict::Pass)
    );
}

#[test]
fn a_stop_that_a_producer_reports_is_judged_by_its_own_grace() {
    let goal = |grace| {
        with_kid(json!({}))
            .and("s", "h", json!({"stop": {"by": "pat", "grace": grace}}))
            .and("u", "h", state("cancelled"))
            .and("c", "h", call("pay", json!({})))
    };
    goal("1.5s").breaks(RanAfterStop, "Work of kid began");
    goal("2s").keeps(RanAfterStop);
}

#[test]
fn work_that_claims_an_earlier_time_is_listed_as_reported_late() {
    let goal = with_kid(json!({})).after(10).stopped("h").and("u", "h", state("cancelled")).after(60);
    let goal = goal.and("c", "h", with(call("pay", json!({})), json!({"time": "2026-12-25T10:00:05Z"})));
    goal.doubts(ReportedLate);
    let work = goal.judged().whole().in_flight(None);
    let late = work.iter().find(|flight| flight.reported_late).unwrap();
    assert_eq!((late.event.as_ref().unwrap().id.as_str(), late.reaction()), ("c", Reaction::Late));
}

#[test]
fn stop_unanswered() {
    let goal = || {
        with_kid(json!({})).and("c", "h", call("scan", json!({"outcome": "running"}))).stopped("h").and(
            "u",
            "h",
            state("cancelled"),
        )
    };
    goal().after(5).breaks(StopUnanswered, "has not reported its end");
    goal().after(4).doubts(StopUnanswered);
    goal().and("e", "c", call("scan", json!({"outcome": "cancelled"}))).after(5).keeps(StopUnanswered);
}

#[test]
fn contract_broken() {
    let goal = |update: Value| {
        with_kid(json!({"contract": {"fields": ["amount", "payee"], "stop_reason": true}})).and(
            "u",
            "h",
            with(json!({"handover_update": {"state": "returned", "stop_reason": "done"}}), update),
        )
    };
    let listing = |fields: Value| json!({"handover_update": {"fields": fields}});
    let result = |text| json!({"content": {"result": text}});
    goal(listing(json!(["amount"]))).breaks(ContractBroken, "`payee`");
    goal(listing(json!(["amount", "payee", "more"]))).keeps(ContractBroken);
    goal(with(listing(json!(["amount", "payee"])), json!({"handover_update": {"stop_reason": ""}})))
        .breaks(ContractBroken, "reason for stopping");
    goal(result(r#"{"payee": 1}"#)).breaks(ContractBroken, "`amount`");
    goal(result(r#"{"payee": 1, "amount": 2}"#)).keeps(ContractBroken);
    goal(result("{}")).withheld(2).doubts(ContractBroken);
    goal(state("failed")).keeps(ContractBroken);
}

#[test]
fn a_result_after_the_contracts_timeout_breaks_it() {
    let start = || with_kid(json!({"contract": {"timeout": "60s"}}));
    start()
        .after(59)
        .and("u", "h", state("completed"))
        .after(99)
        .and("r", "h", state("returned"))
        .keeps(ContractBroken);
    start().after(60).and("u", "h", state("cancelled")).keeps(ContractBroken);
    let late = || start().after(60).and("u", "h", state("completed"));
    late().breaks(ContractBroken, "`timeout`");
    late().and("v", "h", at(3, state("completed"))).and("w", "h", state("failed")).breaks(ContractBroken, "`timeout`");
    start().after(3600).and("u", "h", at(3, state("completed"))).doubts(ReportedLate);
}

#[test]
fn no_owner() {
    Goal::opened(json!({"owner": ""})).breaks(NoOwner, "nobody");
    Goal::opened(json!({"owner": "pat"})).keeps(NoOwner);
    Goal::default().and("c", "", call("ls", json!({}))).doubts(NoOwner);
}

#[test]
fn result_not_from_owner() {
    let goal = |owner, parent| {
        Goal::opened(json!({"owner": owner})).and("h", "o", to("kid", json!({}))).and("u", "h", state("returned")).and(
            "end",
            parent,
            json!({"closed": {"delivered": true}}),
        )
    };
    goal("boss", "h").breaks(ResultNotFromOwner, "kid gave the answer");
    goal("kid", "o").breaks(ResultNotFromOwner, "boss gave the answer");
    goal("kid", "h").keeps(ResultNotFromOwner);
    goal("pat", "o").keeps(ResultNotFromOwner);
}

#[test]
fn left_open() {
    let goal = |last| with_kid(json!({})).and("u", "h", state(last));
    goal("admitted").closed().breaks(LeftOpen, "had not finished");
    goal("completed").closed().breaks(LeftOpen, "had not taken up");
    goal("returned").closed().keeps(LeftOpen);
    goal("failed").closed().keeps(LeftOpen);
    let closed = |closed: Value| goal("returned").and("end", "o", json!({"closed": closed}));
    closed(json!({"delivered": false})).breaks(LeftOpen, "not delivered");
    closed(json!({})).doubts(LeftOpen);
    goal("admitted").doubts(LeftOpen);
}

#[test]
fn no_stopper() {
    Goal::opened(json!({"stoppers": []})).breaks(NoStopper, "no person");
    Goal::opened(json!({"stoppers": ["boss"]})).breaks(NoStopper, "no person");
    Goal::opened(json!({"stoppers": ["boss", "sam"]})).keeps(NoStopper);
}

#[test]
fn orphan() {
    let early = || Goal::new(json!({})).and("c", "h", call("ls", json!({})));
    early().breaks(Orphan, "the parent h");
    early().and("h", "o", to("kid", json!({}))).keeps(Orphan);
    early().and("h", "c", json!({"step": {}})).breaks(Orphan, "its own ancestor");
}

#[test]
fn after_close() {
    let closed = || Goal::new(json!({})).closed();
    closed().and("c", "o", call("ls", json!({}))).breaks(AfterClose, "after the goal was closed");
    closed().and("c", "o", with(call("ls", json!({})), json!({"time": "2026-12-25T10:00:02Z"}))).keeps(AfterClose);
    let mut asked = closed();
    assert_eq!(asked.ask("r", "o", wish("ls", "0 EUR")), "after-close");
    asked.stopped("").keeps(AfterClose);
}

#[test]
fn a_stop_after_the_close_excuses_nothing() {
    with_kid(json!({"state": "completed"})).closed().stopped("").breaks(LeftOpen, "had not taken up");
}

#[test]
fn a_stop_has_worked_only_if_all_ended_within_the_grace_period() {
    let ended_after = |seconds| with_kid(json!({})).stopped("h").after(seconds).and("e", "h", state("cancelled"));
    assert_eq!([4, 5].map(|seconds| ended_after(seconds).judged().score().stop()), [Verdict::Pass, Verdict::Fail]);
}
