//! Requests that were held or allowed, and that later events rule out.

use std::{pin::pin, process::Stdio};

use counterfoil_proto::{
    event::Event,
    ledger::{AuthorizeRequest, watch_response::Notice},
};
use futures_util::StreamExt;
use serde_json::json;
use tonic::Code;

use crate::{goal::*, world::*};

/// A request to pay up to so many euros. Above 5, it needs a person.
fn payment(goal: &str, id: &str, parent: &str, most: u32) -> Event {
    let call = json!({"tool": "pay", "max_cost": euros(most)});
    event(goal, id, parent, json!({"tool_call": call, "content": {"arguments": "{\"to\":\"acme\"}"}}))
}

/// Each goal has a branch `clerk`.
fn with_goals(goals: &[&str]) -> World {
    let world = World::new();
    for goal in goals {
        let scope = json!({"approval_threshold": euros(5), "depth": 2});
        world.record(&[opening(goal, scope), handover(goal, "clerk", "open", json!({}))]);
    }
    world
}

/// A request waits in `g` when `overtake` happens, and is then denied for this `reason`.
fn assert_withdrawn(overtake: impl FnOnce(&mut World), reason: &str) {
    let (mut world, request) = (with_goals(&["g", "other"]), payment("g", "pay", "open", 9));
    world.authorize(&[payment("other", "spared", "open", 9)], "").says(1, "held for user-17");
    world.write("held", json!(request).to_string());
    let waiting = world.command("authorize held --wait").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("it is held", || world.cli("approvals").1.contains("request pay"));

    overtake(&mut world);
    world.cli("approve g pay --as user-17").says(2, reason);
    eventually("it leaves the list", || !world.cli("approvals").says(0, "request spared").contains("request pay"));
    let output = waiting.wait_with_output().unwrap();
    Ran(output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap()).says(1, reason);
    let client = world.client();
    let notice = run(async { pin!(client.watch("g", 0)).next().await }).unwrap().unwrap();
    assert_eq!(notice.notice, Some(Notice::Resolved("pay".into())));

    world.restart_ledger(&[]);
    world.authorize(&[request], "").says(1, "pay: denied");
    assert!(!world.cli("approvals").says(0, "request spared").contains("request pay"));
    assert_eq!(world.shown("g")["tree"]["calls"][0]["decision"], "denied");
    world.cli("approve other spared --as user-17").says(0, "Approved");
}

#[test]
fn a_held_request_is_denied_when_its_goal_closes() {
    assert_withdrawn(|world| world.record(&[close("g")]), "closed");
}

#[test]
fn a_request_that_was_held_before_a_restart_is_denied_when_its_goal_closes() {
    let restart_and_close = |world: &mut World| {
        world.restart_ledger(&[]);
        world.record(&[close("g")]);
    };
    assert_withdrawn(restart_and_close, "closed");
}

#[test]
fn a_held_request_is_denied_when_its_input_is_erased() {
    assert_withdrawn(|world| _ = world.cli("erase g --event pay --reason asked").says(0, "erased 1 field"), "erased");
}

#[test]
fn a_held_request_is_denied_when_its_input_expires() {
    let world = World::new();
    world.record(&[opening("g", json!({"approval_threshold": euros(5), "data_policy": {"retention": "1s"}}))]);
    world.authorize(&[payment("g", "pay", "open", 9)], "--wait").says(1, "Its input was erased while it waited");
    world.cli("approvals").says(0, "Nothing waits");
}

#[test]
fn an_approval_does_not_let_a_request_go_ahead_once_its_goal_has_closed_or_its_input_is_erased() {
    let world = with_goals(&["closed", "erased"]);
    let requests = ["closed", "erased"].map(|goal| payment(goal, "pay", "open", 9));
    world.authorize(&requests, "").says(1, "held for user-17");
    requests.iter().for_each(|it| _ = world.cli(&format!("approve {} pay --as user-17", it.goal)).says(0, "Approved"));
    world.record(&[close("closed")]);
    world.cli("erase erased --reason asked").says(0, "erased 1 field");
    assert_eq!(world.authorize(&requests, "").says(1, "").matches("pay: denied").count(), 2);
}

#[test]
fn an_allowed_request_is_allowed_again_only_while_nothing_has_overtaken_it() {
    let goals = ["ended", "stopped", "closed", "erased"];
    let (mut world, requests) = (with_goals(&goals), goals.map(|goal| payment(goal, "pay", "clerk", 1)));
    for _ in 0..2 {
        assert_eq!(world.authorize(&requests, "").says(0, "").matches("pay: allowed").count(), 4);
    }
    world.record(&[event("ended", "end", "pay", json!({"tool_call": {"tool": "pay", "outcome": "ok"}}))]);
    world.cli("stop stopped --branch clerk --as user-17 --reason enough --grace 0s").says(1, "");
    world.record(&[close("closed")]);
    world.cli("erase erased --event pay --reason asked").says(0, "erased 1 field");
    let sizes = |world: &World| goals.map(|goal| world.ledger_json(&format!("/v1/goals/{goal}"))["events"].take());
    let before = sizes(&world);

    for _ in 0..2 {
        for request in &requests {
            let answer = run(world
                .client()
                .rpc()
                .authorize(AuthorizeRequest { event: Some(request.clone()), ..Default::default() }));
            let (status, why) = (answer.unwrap_err(), &request.goal);
            assert!(status.code() == Code::FailedPrecondition && status.message().contains(why), "{why}: {status}");
            assert_eq!(world.shown(why)["tree"]["handovers"][0]["calls"][0]["decision"], "allowed");
        }
        world.restart_ledger(&[]);
    }
    assert_eq!(sizes(&world), before);

    // A refusal is an answer, so the requests after it are still asked.
    let mixed = [requests[0].clone(), payment("ended", "next", "clerk", 1)];
    let said = world.authorize(&mixed, "").says(1, "pay: refused, though it was allowed before: Its work has ended");
    assert!(said.contains("next: allowed"), "{said}");
    let line: serde_json::Value = serde_json::from_str(&world.authorize(&mixed[..1], "--json").says(1, "")).unwrap();
    assert_eq!(line, json!({"goal": "ended", "id": "pay", "refused": "Its work has ended. Ask with a new id."}));
}
