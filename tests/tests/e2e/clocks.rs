//! Clocks that are wrong for a while.

#![cfg(target_os = "linux")]

use std::{fs, os::unix::fs::symlink, path::PathBuf, sync::LazyLock};

use counterfoil::local::{Pair, Service};
use counterfoil_proto::{Timestamp, event::Event, time};
use counterfoil_tlog::SignedCheckpoint;
use serde_json::json;

use crate::{
    faults::{Who, preload},
    forger::Forger,
    goal::*,
    peers::Peer,
    world::*,
};

static WRONG_CLOCK: LazyLock<PathBuf> = LazyLock::new(|| preload("wrong-clock"));

const DAY: i64 = 24 * 60 * 60;

impl World {
    /// Sets a service's clock off by so many seconds.
    fn set_clock(&self, who: Who, offset: i64) {
        let (link, draft) = (self.pair.dir.join(format!("clock-{who:?}")), self.pair.dir.join("clock"));
        symlink(offset.to_string(), &draft).and(fs::rename(draft, link)).unwrap();
    }

    /// Stops a service, and starts it again with a clock that can be set.
    fn restart_with_clock(&mut self, who: Who, offset: i64, flags: &[&str]) {
        self.service(who).stop().unwrap();
        self.set_clock(who, offset);
        let mut command = match who {
            Who::Ledger => self.pair.ledger(self.ledger.address()),
            Who::Witness => self.pair.witness(self.witness.address()),
        };
        command.env("LD_PRELOAD", &*WRONG_CLOCK).env("WRONG_CLOCK", self.pair.dir.join(format!("clock-{who:?}")));
        *self.service(who) = Service::start(command.args(flags).env("RUST_LOG", "off")).unwrap();
    }

    fn has_clock_alarm(&self, witness: &str) -> bool {
        self.standing(witness)["alarm"].as_str().unwrap().contains("clock")
    }

    /// Requires that a new goal is dated now, by the ledger and by the witness, and that its evidence verifies.
    #[track_caller]
    fn assert_dated_now(&self, goal: &str) {
        self.append_witnessed(&calls(goal, 0..2));
        let at_witness: serde_json::Value = serde_json::from_str(&ok(self.ask_witness("goals"))).unwrap();
        let key = counterfoil_tlog::GoalKey::of(goal).to_string();
        let seen = at_witness["goals"].as_array().unwrap().iter().find(|it| it["key"] == key).unwrap();
        for dated in [&self.ledger_json(&format!("/v1/goals/{goal}")), seen] {
            let first_seen: Timestamp = serde_json::from_value(dated["first_seen"].clone()).unwrap();
            assert!(first_seen.seconds.abs_diff(time::now().seconds) < 600, "{dated}");
        }
        self.export_whole(goal);
        self.cli(&format!("verify {goal}.json --online")).says(0, "yes, as of");
    }
}

fn secret(goal: &str) -> [Event; 2] {
    let note = event(goal, "note", "open", json!({"step": {}, "content": {"text": format!("secret of {goal}.")}}));
    [opening(goal, json!({})), note]
}

/// A goal whose content goes after a restart that follows at once. That shows that expiry has been at work.
fn marker() -> [Event; 2] {
    [opening("marker", json!({"data_policy": {"retention": "3s"}})), secret("marker")[1].clone()]
}

#[test]
fn a_witness_that_is_behind_from_the_start_cannot_have_content_expire_early() {
    let mut world = World::new();
    world.ledger.stop().unwrap();
    // A new ledger, which has never agreed with any witness on the time.
    fs::remove_dir_all(world.pair.dir.join("ledger")).unwrap();
    world.pair = Pair::prepare(&world.pair.dir).unwrap();
    world.restart_with_clock(Who::Witness, -500 * DAY, &[]);
    world.adopt(&[&world.local_line(), "quorum local"], &["--retention", "400d"]);
    world.append(&secret("fresh"));
    eventually("it is alarmed", || world.has_clock_alarm("local"));
    world.set_clock(Who::Witness, 0);
    world.assert_dated_now("later");
    world.let_expiry_pass();
    assert!(world.is_on_disk("secret of fresh."));
}

#[test]
fn a_held_request_that_is_made_again_while_the_clock_is_ahead_does_not_lapse() {
    let mut world = World::new();
    world.cli("append examples/pipeline/open.jsonl").says(0, "");
    world.cli("authorize examples/pipeline/handover.jsonl").says(1, "held for user-17");
    world.export_whole("pipeline-1");
    world.witness.stop().unwrap();
    world.restart_with_clock(Who::Ledger, 30 * DAY, &[]);
    world.cli("authorize examples/pipeline/handover.jsonl").says(1, "held for user-17");
    world.set_clock(Who::Ledger, 0);
    world.restart_witness();
    world.cli("approve pipeline-1 pipeline --as user-17").says(0, "");
}

#[test]
fn a_request_that_is_held_while_the_clock_is_behind_does_not_lapse_when_that_is_put_right() {
    let mut world = World::new();
    world.cli("append examples/pipeline/open.jsonl").says(0, "");
    world.export_whole("pipeline-1");
    world.witness.stop().unwrap();
    world.restart_with_clock(Who::Ledger, -30 * DAY, &[]);
    world.cli("authorize examples/pipeline/handover.jsonl").says(1, "held for user-17");
    world.set_clock(Who::Ledger, 0);
    world.restart_witness();
    world.let_expiry_pass();
    world.cli("approve pipeline-1 pipeline --as user-17").says(0, "");
}

#[test]
fn a_ledger_that_starts_far_ahead_erases_nothing_and_dates_goals_by_its_witness() {
    let mut world = World::new();
    world.append_witnessed(&[secret("fresh"), marker()].concat());
    world.restart_with_clock(Who::Ledger, 500 * DAY, &["--retention", "400d"]);
    eventually("it is alarmed", || world.has_clock_alarm("local"));
    world.cli("status").says(1, "clock");
    assert!(ok(world.ask_ledger("/metrics")).contains("counterfoil_ledger_alarms 1\n"));
    world.append(&calls("meanwhile", 0..1));
    eventually("the marker expires", || !world.is_on_disk("secret of marker."));
    assert!(world.is_on_disk("secret of fresh."));

    world.set_clock(Who::Ledger, 0);
    world.assert_dated_now("meanwhile");
    eventually("the alarm ends", || !world.has_clock_alarm("local"));
    world.assert_dated_now("later");
    world.cli("status").says(0, "All is well");
}

#[test]
fn with_no_witness_in_reach_a_ledger_that_is_ahead_does_no_lasting_harm() {
    let mut world = World::new();
    world.append_witnessed(&secret("fresh"));
    world.cli("append examples/pipeline/open.jsonl").says(0, "");
    world.cli("authorize examples/pipeline/handover.jsonl").says(1, "held for user-17");
    world.append_witnessed(&marker());
    world.witness.stop().unwrap();
    world.restart_with_clock(Who::Ledger, 500 * DAY, &["--retention", "400d"]);
    world.append(&calls("misdated", 0..1));
    // The time that the process has run still counts.
    eventually("the marker expires", || !world.is_on_disk("secret of marker."));
    assert!(world.is_on_disk("secret of fresh."));

    world.restart_witness();
    world.restart_ledger(&[]);
    world.assert_dated_now("later");
    world.cli("approve pipeline-1 pipeline --as user-17").says(0, "");
    world.ledger.stop().unwrap();
    world.admin("ledger check ledger").says(0, "No damage");
}

#[test]
fn content_that_arrives_while_the_clock_is_behind_is_kept_for_its_whole_retention() {
    let mut world = World::new();
    world.witness.stop().unwrap();
    world.restart_with_clock(Who::Ledger, -500 * DAY, &["--retention", "400d"]);
    world.append(&secret("early"));
    world.set_clock(Who::Ledger, 0);
    world.restart_witness();
    world.assert_dated_now("later");
    world.let_expiry_pass();
    assert!(world.is_on_disk("secret of early."));
}

#[test]
fn a_mandates_daily_spend_holds_while_the_clock_is_days_ahead_and_afterwards() {
    let mut world = World::new();
    // A zone in which it is near noon, so that the day cannot end during the test.
    let zone = format!("Etc/GMT{:+}", time::now().seconds / 3600 % 24 - 12);
    let open = |goal: &str| {
        let mut opening = json!(opening(goal, json!({"budget": {"per_day": euros(10), "time_zone": zone}})));
        opening["opened"]["mandate"] = "daily".into();
        serde_json::from_value::<Event>(opening).unwrap()
    };
    let pay = |goal: &str, id: &str, call| event(goal, id, "open", json!({"tool_call": call}));
    let ask =
        |world: &World, id: &str| world.authorize(&[pay("b", id, json!({"tool": "pay", "max_cost": euros(3)}))], "");
    let paid = json!({"tool": "pay", "outcome": "ok", "cost": {"money": euros(8)}});
    world.append_witnessed(&[open("a"), open("b"), pay("a", "paid", paid)]);
    ask(&world, "before").says(1, "for a day");

    world.restart_with_clock(Who::Ledger, 3 * DAY, &[]);
    ask(&world, "meanwhile").says(1, "for a day");
    world.witness.stop().unwrap();
    world.restart_with_clock(Who::Ledger, 3 * DAY, &[]);
    world.record(&[event("a", "step", "open", json!({"step": {}}))]);
    world.authorize(&[pay("b", "free", json!({"tool": "pay", "max_cost": euros(0)}))], "").says(0, "allowed");
    ask(&world, "alone").says(1, "for a day");
    world.restart_ledger(&[]);
    ask(&world, "afterwards").says(1, "for a day");
}

#[test]
fn a_witness_whose_clock_is_wrong_dates_nothing_and_goes_on_once_it_is_right() {
    for offset in [500 * DAY, -500 * DAY] {
        let mut world = World::new();
        world.append_witnessed(&calls("a", 0..1));
        world.restart_with_clock(Who::Witness, offset, &[]);
        world.append(&calls("a", 1..2));
        eventually("the ledger is alarmed", || world.has_clock_alarm("local"));
        assert_eq!(world.ledger_json("/v1/goals/a")["witnessed_events"], 1);
        assert_eq!(world.ask_witness_of("a", "proof/1").0, 404);
        assert!(ok(get(&format!("{}/metrics", world.witness.url))).contains("witness_skewed_origins 1\n"));

        world.set_clock(Who::Witness, 0);
        world.assert_dated_now("later");
        world.export_whole("a");
        world.cli("verify a.json").says(0, "2 events");
        eventually("the alarm ends", || !world.has_clock_alarm("local"));
    }
}

#[test]
fn a_plain_witnesss_cosignature_from_the_future_does_not_count() {
    let mut world = World::new();
    let mut plain = Peer::plain(&world, "plain");
    world.set_clock(Who::Witness, DAY);
    let clock = world.pair.dir.join("clock-Witness");
    plain.restart_with(&world, |command| command.env("LD_PRELOAD", &*WRONG_CLOCK).env("WRONG_CLOCK", clock));
    world.adopt(&[&plain.line, "quorum plain"], &[]);
    world.append(&calls("a", 0..1));
    eventually("the ledger is alarmed", || world.has_clock_alarm("plain"));
    assert_eq!(world.ledger_json("/v1/goals/a")["witnessed_events"], 0);
    let monitor = format!("monitor --once --witness {}", plain.service.url);
    world.cli(&monitor).says(1, "CLOCK: the cosignature by plain.example is dated");

    world.set_clock(Who::Witness, 0);
    world.export_whole("a");
    world.cli("verify a.json").says(0, "1 event");
    world.cli(&monitor).says(0, "");
}

#[test]
fn what_both_services_dated_in_the_future_is_refused_and_is_dated_anew_when_their_clocks_are_right() {
    let mut world = World::new();
    world.ledger.stop().unwrap();
    for who in [Who::Witness, Who::Ledger] {
        world.restart_with_clock(who, 500 * DAY, &[]);
    }
    (0..5).for_each(|number| drop(world.append_witnessed(&calls("a", number..number + 1))));
    world.cli("export a -o future.json").says(0, "");
    world.cli("verify future.json").says(1, "seconds in the future");
    world.cli("monitor --once").says(1, "CLOCK");

    for who in [Who::Witness, Who::Ledger] {
        world.restart_with_clock(who, 0, &[]);
    }
    world.export_whole("a");
    world.cli("verify a.json --online").says(0, "5 events");
    world.assert_dated_now("later");
    world.cli("prove a 0 -o proof").says(0, "");
    world.cli("verify proof").says(0, "");
    world.cli("monitor --once").says(0, "");
}

#[test]
fn a_ledger_that_states_no_time_cannot_have_a_witness_date_its_checkpoints_earlier_than_the_last() {
    let mut world = World::new();
    let mut forger = Forger::new(&mut world);
    let dated = |world: &World| {
        let signed: SignedCheckpoint = ok(world.ask_witness("checkpoint")).parse().unwrap();
        signed.note().signatures.iter().find_map(|it| it.as_cosignature()).unwrap().1
    };
    forger.grow("a", "1").cosigned_by(&world.witness.url, 0);
    let first = dated(&world);
    world.restart_with_clock(Who::Witness, -500 * DAY, &[]);
    forger.grow("a", "2").cosigned_by(&world.witness.url, 1);
    assert_eq!(dated(&world), first);
}

#[test]
fn a_goal_that_is_old_enough_is_retired_on_a_plain_order() {
    let mut world = World::new();
    world.set_ceilings("[bound]\nleast_retention = '190d'").says(0, "");
    world.append_witnessed(&[Event { agent: "bound".into(), ..call("old", 0) }]);
    world.restart_with_clock(Who::Witness, 200 * DAY, &[]);
    world.restart_with_clock(Who::Ledger, 200 * DAY, &[]);
    world.append_witnessed(&calls("new", 1..2));
    world.cli("retire new --reason old").says(2, "in the last six months");
    world.cli("retire old --reason old").says(0, "retired with its");
}

#[test]
fn a_goal_is_not_retired_on_a_plain_order_until_six_months_after_a_witness_saw_it() {
    let mut world = World::new();
    world.witness.stop().unwrap();
    world.append(&calls("late", 0..1));
    world.ledger.stop().unwrap();
    for days in [100, 200] {
        world.restart_with_clock(Who::Witness, days * DAY, &[]);
        world.restart_with_clock(Who::Ledger, days * DAY, &[]);
        world.append_witnessed(&calls(&format!("day-{days}"), 1..2));
    }
    world.cli("retire late --reason old").says(2, "in the last six months");
}

#[test]
fn an_audits_period_ends_by_the_witnesss_clock_so_that_the_next_misses_nothing() {
    let world = World::new();
    let (clock, out) = (world.pair.dir.join("clock-auditor"), world.pair.dir.join("out"));
    symlink("60", &clock).unwrap();
    let audit = |period: &str| {
        let mut command = world.command(&format!("audit {period} -o out"));
        Ran::of(command.env("LD_PRELOAD", &*WRONG_CLOCK).env("WRONG_CLOCK", &clock))
    };
    audit("--since 1h --until 30s").says(2, "the period is not over");
    let mut since = "1h".to_owned();
    for goal in ["first", "second"] {
        world.append_witnessed(&calls(goal, 0..1));
        audit(&format!("--since {since}")).says(0, "1 of 1 verified");
        let plan: serde_json::Value = serde_json::from_str(&world.read("out/plan.json")).unwrap();
        plan["until"].as_str().unwrap().clone_into(&mut since);
        fs::remove_dir_all(&out).unwrap();
    }
}
