//! Work that has gone silent, settling it, and who takes a mandate past its budget.

use counterfoil_proto::Duration;
use counterfoil_rules::{
    Rule,
    decide::{Act, Draw, Mandate, Objection},
};
use serde_json::json;

use crate::goal::*;

/// `kid` has a share of 8 EUR in `h`, of which its call `c` has reserved 3.
fn crashed() -> Goal {
    let mut goal =
        Goal::new(json!({"budget": {"money": "20 EUR", "per_day": "10 EUR"}, "approvals": [{"action": "ask"}]}));
    assert_eq!([goal.ask("h", "o", share("kid", "8 EUR")), goal.ask("c", "h", wish("pay", "3 EUR"))], ["allowed"; 2]);
    goal
}

/// The ids of the work that has been silent for a minute.
fn silent(goal: &Goal) -> Vec<String> {
    let judged = goal.judged();
    let silence = judged.silence(goal.now(), Duration { seconds: 60, nanos: 0 });
    silence.work.iter().map(|(item, _)| item.fact.event.id.clone()).collect()
}

#[test]
fn the_highest_work_that_gives_no_sign_of_life_is_silent() {
    assert!(silent(&crashed().after(58)).is_empty());
    assert_eq!(silent(&crashed().after(60)), ["h"]);
    assert_eq!(silent(&crashed().after(60).and("u", "h", state("working"))), ["c"]);
    assert_eq!(silent(&crashed().after(60).stopped("h")), ["h"], "a person's stop is no sign of life");
    assert_eq!(silent(&crashed().and("u", "h", state("waiting")).after(60)), ["c"]);

    let mut held = crashed().and("e", "c", paid("1 EUR"));
    assert_eq!(held.ask("q", "h", wish("ask", "0 EUR")), "held");
    assert!(silent(&held.after(DAY)).is_empty());

    let mut waiting = crashed().and("i", "h", share("helper", "1 EUR")).and("u", "i", state("waiting")).after(60);
    waiting.settle("i", None).unwrap();
    assert_eq!(silent(&waiting), ["h"]);
}

#[test]
fn settling_a_branch_frees_all_that_it_reserved() {
    let mut goal = crashed().after(DAY);
    assert_eq!(goal.ask("1", "o", wish("pay", "10 EUR")), "budget-overcommitted");
    assert_eq!([goal.settle("h", None), goal.settle("h", None)], [Ok(2), Ok(0)]);
    goal.restart();
    assert_eq!(goal.sums(), ["3.00 EUR", ""]);
    assert_eq!(goal.ask("2", "h", wish("pay", "0 EUR")), "outside-scope");
    assert!(matches!(goal.try_ask("c", "h", wish("pay", "3 EUR")), Err(Objection::Overtaken(_))));
    assert_eq!(goal.ask("3", "o", wish("pay", "10 EUR")), "allowed", "it counts on the day on which it began");
    goal.closed().breaks(Rule::LeftOpen, "had not finished");
}

#[test]
fn a_late_end_counts_in_place_of_the_settlement_as_far_as_it_says_anything() {
    let silent_end = || call("pay", json!({}));
    let cases = [
        ("1 EUR", None, "1.00 EUR", ""),
        ("0 EUR", Some(paid("2 EUR")), "2.00 EUR", ""),
        ("0 EUR", Some(silent_end()), "3.00 EUR", ""),
        ("4 EUR", Some(silent_end()), "4.00 EUR", "budget-exceeded"),
        ("4 EUR", Some(paid("1 EUR")), "1.00 EUR", "budget-exceeded"),
    ];
    for (number, (cost, end, spent, broken)) in cases.into_iter().enumerate() {
        let mut goal = crashed();
        goal.settle("c", Some(cost)).unwrap();
        end.into_iter().for_each(|end| goal.add("e", "c", end));
        assert_eq!((goal.sums()[0].as_str(), goal.fails().as_str()), (spent, broken), "case {number}");
    }
    let mut model = Goal::new(json!({"budget": {"tokens": 10}}));
    assert_eq!(model.ask("r", "o", prompt("m", 5, 5)), "allowed");
    model.settle("r", Some("0 EUR")).unwrap();
    assert_eq!(model.judged().totals(0).below.spent.tokens, 0);
    assert_eq!(model.and("e", "r", chat("m", 0, 0)).judged().totals(0).below.spent.tokens, 10);
}

#[test]
fn only_work_that_has_its_place_and_runs_is_settled() {
    let mut goal =
        crashed().and("e", "c", paid("1 EUR")).and("lost", "gone", call("pay", json!({"outcome": "running"})));
    assert!(matches!(goal.settle("c", Some("0 EUR")), Err(Objection::NotHeld(_))));
    assert!(matches!(goal.settle("none", None), Err(Objection::Unknown(_))));
    assert!(matches!(goal.settle("lost", None), Err(Objection::TooEarly(_))));
    assert!(matches!(goal.settle("", Some("1 EUR")), Err(Objection::Malformed(_))));
    assert_eq!(goal.settle("", None), Ok(1));
}

#[test]
fn settling_answers_no_stop_and_a_later_stop_does_not_wait_for_it() {
    let mut stopped = crashed().stopped("h").after(60);
    stopped.settle("h", None).unwrap();
    assert_eq!(stopped.fails(), "stop-unanswered");

    let mut settled = crashed();
    settled.settle("h", None).unwrap();
    let settled = settled.stopped("h").after(60);
    assert_eq!(settled.fails(), "");
    assert_eq!(settled.and("e", "c", paid("1 EUR")).fails(), "ran-after-stop");
}

#[test]
fn only_the_goal_whose_unallowed_work_passed_the_budget_overdraws_a_mandate() {
    let open = || (Goal::opened(json!({"mandate": "m", "scope": {"budget": {"money": "10 EUR"}}})), Draw::default());
    let mut mandate = Mandate::default();
    // As the ledger does after each commit.
    let mut redraw = |(goal, old): &mut (Goal, Draw)| {
        let (new, now) = (goal.act(|state, setting| Ok((state.draw(setting), Act::default()))).unwrap(), goal.now());
        mandate.redraw(old, &new, now);
        if let Some((overdrawn, debtor)) = mandate.overdraft(old, &new, now, now).zip(goal.state.debtor()) {
            goal.act(|_, _| Ok(((), debtor.overdraw(overdrawn, now)))).unwrap();
        }
        *old = new;
    };
    let [mut honest, mut early, mut rash, mut foreign] = [(); 4].map(|()| open());
    early.0.add("c", "o", paid("1 EUR"));
    redraw(&mut early);
    assert_eq!(honest.0.ask("r", "o", wish("pay", "6 EUR")), "allowed");
    redraw(&mut honest);
    rash.0.add("c", "o", paid("4 EUR"));
    redraw(&mut rash);
    honest.0.add("e", "r", paid("6 EUR"));
    foreign.0.add("c", "o", paid("50 USD"));
    [&mut honest, &mut early, &mut foreign].into_iter().for_each(redraw);
    assert_eq!([honest.0.fails(), early.0.fails(), foreign.0.fails()], [""; 3]);
    rash.0.breaks(Rule::MandateExceeded, "has spent or reserved 11.00 EUR, and its budget is 10.00 EUR");
}
