//! What one goal costs is that goal's affair: it holds up no other, and the caches stay within their bounds.

use std::{fs, process::Command, thread, time::Duration};

use counterfoil_proto::{
    event::{Decided, Decision, Event},
    ledger::{AuthorizeResponse, Wait},
};
use futures_util::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use crate::world::*;

fn event(goal: &str, id: impl ToString, mut fields: Value) -> Event {
    (fields["goal"], fields["id"], fields["time"]) =
        (goal.into(), id.to_string().into(), "2026-12-25T10:00:00Z".into());
    serde_json::from_value(fields).unwrap()
}

fn euros(euros: u64) -> Value {
    json!({"micros": euros * 1_000_000, "currency": "EUR"})
}

fn opening(goal: &str, mandate: &str, scope: Value) -> Event {
    event(
        goal,
        "open",
        json!({"opened": {"person": "pat", "agent": {"name": "a"}, "mandate": mandate, "scope": scope}}),
    )
}

/// `scope` with as many tools as it can allow, which makes its goal too heavy for the writer's thread.
fn heavy(mut scope: Value) -> Value {
    let tools: Vec<Value> = (0..1024).map(|number| json!({"pattern": format!("tool-{number}")})).collect();
    scope["allow"] = json!({"items": tools});
    scope
}

fn wish(goal: &str, id: impl ToString, most: u64) -> Event {
    event(goal, id, json!({"parent": "open", "tool_call": {"tool": "tool-7", "max_cost": euros(most)}}))
}

/// The limit only keeps a failure from hanging.
fn answer(world: &World, request: &Event) -> AuthorizeResponse {
    let client = world.client();
    let answer = run(async { tokio::time::timeout(Duration::from_secs(120), client.authorize(request)).await });
    answer.expect("never answered").unwrap()
}

fn ask(world: &World, request: &Event) -> Decided {
    answer(world, request).decided.unwrap()
}

#[test]
fn other_goals_go_on_while_one_is_stuck() {
    let world = World::new();
    let plan = json!({"items": [{"action": "*", "bounds": [{"argument": "n", "exact": "1"}]}]});
    let with_arguments = |event| Event { content: [("arguments".into(), r#"{"n":1}"#.into())].into(), ..event };
    world.append(&[opening("stuck", "", heavy(json!({"intent": plan}))), with_arguments(wish("stuck", "done", 0))]);
    world.append(&[opening("light", "", json!({})), opening("heavy", "", heavy(json!({})))]);

    // Whoever opens the content file now waits, as on a disk that hangs. The writer has it open already.
    let [file, aside, pipe] = ["ledger/content/00000000.dat", "aside", "pipe"].map(|name| world.pair.dir.join(name));
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    fs::rename(&file, &aside).and(fs::hard_link(&pipe, &file)).unwrap();
    let (client, request) = (world.client(), with_arguments(wish("stuck", "next", 0)));
    let stuck = thread::spawn(move || run(client.authorize(&request)).unwrap().decided.unwrap().decision());
    for number in 0..20 {
        for goal in ["light", "heavy"] {
            assert_eq!(ask(&world, &wish(goal, number, 0)).decision(), Decision::Allowed);
        }
        world.append(&[wish("light", format!("more-{number}"), 0), wish("stuck", format!("more-{number}"), 0)]);
    }
    assert!(!stuck.is_finished());

    // Reading the pipe fails, and the client asks again.
    fs::rename(&aside, &file).unwrap();
    let _opened = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    assert_eq!(stuck.join().unwrap(), Decision::Allowed);
}

#[test]
fn a_costly_decision_is_made_on_all_events_though_its_goal_never_stops_growing() {
    let world = World::new();
    // With no room in the budget, it matters which spans repeat each other, and each new one means working that out anew.
    let span = |number: usize| {
        event("busy", number, json!({"parent": "later", "traced": {}, "tool_call": {"tool": "t", "outcome": "ok"}}))
    };
    world.append(&[opening("busy", "", json!({"budget": {"actions": 100}}))]);
    world.append(&(0..3000).map(span).collect::<Vec<_>>());

    let (client, mut others) = (world.client(), Vec::new());
    let AuthorizeResponse { decided, index, .. } = thread::scope(|threads| {
        let asking = threads.spawn(|| answer(&world, &wish("busy", "x", 0)));
        let batches = stream::iter((3000..).take_while(|_| !asking.is_finished())).then(async |number| {
            tokio::time::sleep(Duration::from_millis(1)).await;
            [call("other", number)].into_iter().chain((number % 2 == 0).then(|| span(number))).collect()
        });
        run(client.append(batches, Wait::Synced, |_, acks| others.push(stored(&acks[0]).index))).unwrap();
        asking.join().unwrap()
    });
    // Batches that waited for the decision were not overtaken by those that did not have to.
    assert!(others.iter().copied().eq(0..others.len() as u32), "{others:?}");
    // Each event before the decision is an action, but for the opening.
    let reason = decided.unwrap().reason;
    assert!(reason.contains(&format!(" {} actions", index - 1)), "{index}: {reason}");
}

#[test]
fn heavy_goals_that_race_under_one_mandate_never_overrun_it() {
    let world = World::new();
    let open = |goal: usize| opening(&goal.to_string(), "m", heavy(json!({"budget": {"money": euros(10)}})));
    world.append(&(0..8).map(open).collect::<Vec<_>>());
    // To narrow so long a scope takes longer than the writer waits.
    let handover = json!({"to": {"name": "tool-7"}, "scope": heavy(json!({"budget": {"money": euros(1)}}))});
    let request = |id: usize| event(&(id % 8).to_string(), id, json!({"parent": "open", "handover": handover}));
    let (client, requests) = (world.client(), Vec::from_iter((0..32).map(request)));
    let answers = run(join_all(requests.iter().map(|request| client.authorize(request))));
    let decisions = answers.into_iter().map(|answer| answer.unwrap().decided.unwrap().decision());
    assert_eq!(decisions.filter(|decision| *decision == Decision::Allowed).count(), 10);
}

#[test]
fn a_large_mandate_is_counted_over_many_commits_and_misses_no_goal() {
    let world = World::new();
    let paid = json!({"parent": "open", "tool_call": {"tool": "t", "outcome": "ok", "cost": {"money": euros(1)}}});
    let goal = |number: usize| {
        let goal = number.to_string();
        [opening(&goal, "m", json!({"budget": {"money": euros(2001)}})), event(&goal, "paid", paid.clone())]
    };
    world.append(&(0..2000).flat_map(goal).collect::<Vec<_>>());
    let denied = ask(&world, &wish("0", "dear", 2));
    assert!(denied.reason.contains("the mandate would have spent or reserved 2002.00 EUR"), "{denied:?}");
    world.append(&goal(2000));
    assert_eq!(
        [1, 0].map(|most| ask(&world, &wish("0", most, most)).decision()),
        [Decision::Denied, Decision::Allowed]
    );
}

#[test]
fn requests_in_heavy_goals_lapse_and_are_withdrawn_after_a_restart_too() {
    let mut world = World::new();
    let hold = |world: &World, goal: &str| {
        world.append(&[opening(goal, "", heavy(json!({"approval_threshold": euros(1)})))]);
        for id in 0..3 {
            let request = Event { content: [("task".into(), format!("secret of {goal}"))].into(), ..wish(goal, id, 2) };
            assert_eq!(ask(world, &request).decision(), Decision::Held);
        }
    };
    hold(&world, "closed");
    world.restart_ledger(&["--lapse-after", "1s"]);
    hold(&world, "lapsed");
    world.restart_ledger(&[]);
    world.append(&[event("closed", "end", json!({"parent": "open", "closed": {}}))]);
    eventually("nothing waits", || world.cli("approvals").1.contains("Nothing waits"));
    eventually("the input is overwritten", || !world.is_on_disk("secret of lapsed"));
    assert!(world.is_on_disk("secret of closed"));
}

#[test]
fn a_subject_with_more_goals_than_share_a_commit_is_erased_in_all() {
    let world = World::new();
    let about = |goal: usize| Event { subjects: vec!["sam".into()], ..call(&goal.to_string(), 0) };
    world.append(&(0..200).map(about).collect::<Vec<_>>());
    let erased = world.cli("erase --subject sam --reason asked --json").json_lines();
    assert_eq!(erased[0]["goals"].as_array().unwrap().len(), 200);
    assert!(!world.is_on_disk("private 0"));
}

#[test]
#[cfg(target_os = "linux")]
fn goals_with_long_scopes_stay_within_the_caches() {
    let mut world = World::new();
    let (first, goals) = (opening("", "", heavy(json!({}))), Vec::from_iter((0..300).map(|goal| goal.to_string())));
    world.append(&Vec::from_iter(goals.iter().map(|goal| Event { goal: goal.clone(), ..first.clone() })));
    world.ledger.stop().unwrap();
    // Otherwise the allocator keeps freed memory for a while, and the figure depends on when it is read.
    let mut serve = world.pair.ledger(world.ledger.address());
    serve.args(["--account-cache", "4", "--read-cache", "4", "--judge-cache", "4"]).env("MIMALLOC_PURGE_DELAY", "0");
    world.ledger = counterfoil::local::Service::start(serve.env("RUST_LOG", "off")).unwrap();
    let mib = || {
        let status = fs::read_to_string(format!("/proc/{}/status", world.ledger.child.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|word| *word != "RssAnon:");
        words.nth(1).unwrap().parse::<usize>().unwrap() >> 10
    };
    let before = mib();
    goals.iter().for_each(|goal| assert_eq!(ask(&world, &wish(goal, 0, 0)).decision(), Decision::Allowed));
    world.cli("goals --long").says(0, "pat");
    // The work itself leaves about 50 MiB. With all the goals, each cache would add about 100.
    assert!(mib() < before + 90, "from {before} to {} MiB", mib());
}
