//! The Rust client, as a runtime uses it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use counterfoil::{
    Client, Context, Ledger, Refused, Trouble, Work,
    event::{Cost, Event, Outcome, ToolCall, event::Kind},
};
use serde_json::{Value, json};

use crate::world::*;

fn client(world: &World) -> (Client, Arc<Mutex<Vec<Trouble>>>) {
    let troubles = Arc::new(Mutex::new(Vec::new()));
    let heard = troubles.clone();
    let tell = move |trouble| heard.lock().unwrap().push(trouble);
    (run(async { Client::new(Ledger::new(&world.ledger.url, Default::default()).unwrap(), tell) }), troubles)
}

fn event(place: &Context, kind: Value) -> Event {
    place.event(serde_json::from_value::<Event>(kind).unwrap().kind.unwrap())
}

fn tool(place: &Context, name: &str) -> Event {
    place.event(Kind::ToolCall(ToolCall { tool: name.into(), ..ToolCall::default() }))
}

fn open(client: &Client, scope: Value) -> Work {
    let opened = json!({"opened": {"person": "ada", "agent": {"name": "desk"}, "scope": scope}});
    run(client.begin(event(&Context::new("g"), opened))).unwrap()
}

fn shown(world: &World) -> Value {
    world.ledger_json("/v1/goals/g/tree")["tree"].take()
}

#[test]
fn what_is_recorded_while_the_ledger_is_away_arrives_once_and_a_refusal_is_told() {
    let mut world = World::new();
    let (client, troubles) = client(&world);
    calls("g", 0..1500).into_iter().for_each(|event| client.record(event));
    world.ledger.child.kill().and(world.ledger.child.wait()).unwrap();
    calls("g", 1500..3000).into_iter().for_each(|event| client.record(event));
    client.record(Event { time: None, ..call("g", 3000) });
    eventually("the delay is told", || !troubles.lock().unwrap().is_empty());
    assert!(run(client.close(Duration::ZERO)).unwrap_err().len() > 1500);

    world.restart_ledger(&[]);
    run(client.flush());
    assert_eq!(world.ledger_json("/v1/goals/g")["events"], 3000);
    let troubles = troubles.lock().unwrap();
    assert!(matches!(&troubles[..], [Trouble::Delayed(_), Trouble::Refused(event, _)] if event.id == "e3000"));
}

#[test]
fn content_that_is_too_large_gives_way_and_the_event_stays() {
    let world = World::new();
    let (client, troubles) = client(&world);
    let mut large = call("g", 0);
    large.content.insert("result".into(), "x".repeat(17 << 20));
    client.record(large);
    run(client.flush());
    let said = world.cli("events g").says(0, "result: 17825792 bytes");
    assert!(said.contains("private 0") && troubles.lock().unwrap().is_empty());
}

#[test]
fn a_request_is_allowed_denied_or_held_and_one_that_is_given_up_is_withdrawn() {
    let world = World::new();
    let (client, _) = client(&world);
    let eur = |units: u64| json!({"micros": units * 1_000_000, "currency": "EUR"});
    let place = open(&client, json!({"deny": {"items": ["rm"]}, "approval_threshold": eur(1)})).context();
    let priced = |name: &str, units| event(&place, json!({"tool_call": {"tool": name, "max_cost": eur(units)}}));
    run(client.ask(priced("look", 0))).unwrap().end(Outcome::Ok, [("result", "found".into())]);
    assert!(matches!(run(client.ask(priced("rm", 0))), Err(Refused::Denied(why)) if why.rule == "outside-scope"));

    for (name, is_approved) in [("pay", true), ("wire", false)] {
        let (request, asker) = (priced(name, 2), client.clone());
        let id = request.id.clone();
        let asking = run(async { Some(tokio::spawn(async move { asker.ask(request).await })) }).unwrap();
        eventually("it is held", || world.cli("approvals").1.contains(&id));
        if is_approved {
            world.cli(&format!("approve g {id} --as ada")).says(0, "");
            run(asking).unwrap().unwrap().end(Outcome::Failed, None);
        } else {
            asking.abort();
            assert!(run(asking).is_err());
        }
    }
    run(client.close(Duration::from_secs(60))).unwrap();
    let tree = shown(&world);
    let calls = tree["calls"].as_array().unwrap().iter().map(|call| json!([call["decision"], call["outcome"]]));
    let expected = json!([["allowed", "ok"], ["denied", "unspecified"], ["allowed", "failed"], ["held", "cancelled"]]);
    assert_eq!(calls.collect::<Value>(), expected);
}

#[test]
fn a_model_call_counts_at_its_real_tokens_and_one_that_never_began_at_none() {
    let world = World::new();
    let (client, troubles) = client(&world);
    let place = open(&client, json!({"budget": {"tokens": 1000}})).context();
    let step = json!({"operation": "chat", "model": "small", "max_input_tokens": 300, "max_output_tokens": 200});
    let chat = || event(&place, json!({"step": step}));

    // The first poll finds no answer yet, so the request is given up while it is under way.
    run(async {
        tokio::select! {
            biased;
            _ = client.ask(chat()) => panic!("it was answered at once"),
            () = std::future::ready(()) => (),
        }
    });
    run(client.close(Duration::from_secs(60))).unwrap();
    client.refuse(chat(), "the runtime says no");
    let used = Cost { input_tokens: 150, output_tokens: 50, ..Cost::default() };
    run(client.ask(chat())).unwrap().end_with_cost(Outcome::Ok, used, []);
    run(client.ask(chat())).unwrap().end(Outcome::Failed, []);
    assert!(matches!(run(client.ask(chat())), Err(Refused::Denied(why)) if why.rule == "budget-overcommitted"));

    let total = &world.ledger_json("/v1/goals/g/receipt")["lines"][0]["total"];
    assert_eq!((&total["input_tokens"], &total["output_tokens"]), (&json!("450"), &json!("250")));
    assert!(troubles.lock().unwrap().is_empty());
}

#[test]
fn with_no_ledger_a_request_is_refused() {
    let mut world = World::new();
    let (client, _) = client(&world);
    let place = open(&client, json!({})).context();
    run(client.flush());
    world.ledger.child.kill().and(world.ledger.child.wait()).unwrap();
    assert!(matches!(run(client.ask(tool(&place, "pay"))), Err(Refused::Undecided(_))));
    world.restart_ledger(&[]);
    run(client.close(Duration::from_secs(60))).unwrap();
    assert_eq!(shown(&world)["calls"][0]["outcome"], "cancelled");
}

#[test]
fn a_stop_reaches_work_below_its_branch_in_another_client_and_no_other() {
    let world = World::new();
    let ((first, _), (second, _)) = (client(&world), client(&world));
    let to = |place: &Context, name: &str| {
        run(first.begin(event(place, json!({"handover": {"to": {"name": name}}})))).unwrap()
    };
    let goal = open(&first, json!({}));
    let (clerk, auditor) = (to(&goal.context(), "clerk"), to(&goal.context(), "auditor"));
    let payer = to(&clerk.context(), "payer");
    let carried = Context::from_headers(&payer.context().traceparent().unwrap(), &payer.context().baggage("")).unwrap();
    let pay = run(second.begin(tool(&carried, "pay"))).unwrap();
    run(async { tokio::join!(first.flush(), second.flush()) });

    for work in [clerk, payer, pay] {
        run(async {
            tokio::spawn(async move {
                work.stopped().await;
                work.end(Outcome::Cancelled, None);
            });
        });
    }
    world.cli("stop g --branch clerk --reason test --grace 60s").says(0, "Confirmed: 3.");
    assert!(!auditor.is_stopped() && !goal.is_stopped());
    assert!(matches!(run(second.begin(tool(&carried, "pay"))), Err(Refused::Stopped)));
}

#[test]
fn events_that_a_program_ends_without_are_told() {
    let (runtime, lost) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), Arc::new(Mutex::new(0)));
    let told = lost.clone();
    let tell =
        move |trouble| *told.lock().unwrap() += if let Trouble::Lost(events) = trouble { events.len() } else { 0 };
    // Nothing is sent, since the runtime gets no turn.
    runtime.block_on(async {
        Client::new(Ledger::new(&format!("http://{}", own_address()), Default::default()).unwrap(), tell)
            .record(call("g", 0))
    });
    drop(runtime);
    assert_eq!(*lost.lock().unwrap(), 1);
}

#[test]
fn the_end_of_a_step_ends_no_handover_and_a_request_too_large_to_judge_is_refused() {
    let world = World::new();
    let (client, _) = client(&world);
    let top = open(&client, json!({}));
    let kid = run(client.begin(event(&top.context(), json!({"handover": {"to": {"name": "kid"}}})))).unwrap();
    run(client.begin(event(&kid.context(), json!({"step": {"operation": "chat"}})))).unwrap().end(Outcome::Ok, []);
    let mut large = tool(&kid.context(), "pay");
    large.content.insert("arguments".into(), "x".repeat(17 << 20));
    assert!(matches!(run(client.ask(large)), Err(Refused::Undecided(_))));
    run(client.flush());
    let kid = &shown(&world)["handovers"][0];
    assert_eq!(kid["steps"], 1);
    assert_eq!((&kid["state"], &kid["calls"][0]["decision"]), (&json!("admitted"), &json!("denied")));
}
