//! How often a witness is asked. These tests require only that requests are no closer than they may be.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, http::StatusCode, response::IntoResponse, routing::post};
use counterfoil_tlog::{KeyKind, SignedCheckpoint, SignerKey};

use crate::{peers::Peer, world::*};

/// Stands before a plain witness, and notes when each `add-checkpoint` arrives.
struct Door {
    url: String,
    state: Arc<Mutex<State>>,
    witness: Peer,
}

#[derive(Default)]
struct State {
    arrivals: Vec<Instant>,
    /// A status and a `Retry-After` with which it answers in the witness's place.
    refusal: Option<(StatusCode, &'static str)>,
    /// A key with which it adds a second cosignature.
    second_key: Option<SignerKey>,
}

impl Door {
    fn new(world: &World) -> Self {
        let (witness, state) = (Peer::plain(world, "plain"), Arc::<Mutex<State>>::default());
        let (shared, behind) = (state.clone(), format!("{}/add-checkpoint", witness.service.url));
        let pass = async move |body: String| {
            let (refusal, second_key) = {
                let mut state = shared.lock().unwrap();
                state.arrivals.push(Instant::now());
                (state.refusal, state.second_key.clone())
            };
            if let Some((status, wait)) = refusal {
                return (status, [("retry-after", wait)]).into_response();
            }
            let answer = http().post(&behind).body(body.clone()).send().await.unwrap();
            let (status, mut lines) = (answer.status(), answer.text().await.unwrap());
            if let Some(key) = second_key.filter(|_| status == StatusCode::OK) {
                let signed: SignedCheckpoint = body.split_once("\n\n").unwrap().1.parse().unwrap();
                lines += &key.cosign(&signed.note().text, counterfoil_proto::time::now().seconds as u64).to_string();
            }
            (status, lines).into_response()
        };
        let url = run(async {
            let listener = tokio::net::TcpListener::bind(own_address()).await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            tokio::spawn(axum::serve(listener, Router::new().route("/add-checkpoint", post(pass))).into_future());
            url
        });
        Self { url, state, witness }
    }

    fn line(&self) -> String {
        self.witness.line.replace(&self.witness.service.url, &self.url)
    }

    fn refuse(&self, refusal: Option<(StatusCode, &'static str)>) {
        self.state.lock().unwrap().refusal = refusal;
    }

    fn requests(&self) -> usize {
        self.state.lock().unwrap().arrivals.len()
    }

    fn shortest_gap(&self) -> Duration {
        self.state.lock().unwrap().arrivals.array_windows().map(|[one, next]| *next - *one).min().unwrap()
    }
}

const BOTH: &str = "group both all local plain\nquorum both";

/// Appends new goals until `is_done`.
fn keep_busy(world: &World, is_done: impl Fn() -> bool) {
    eventually("enough requests", || {
        world.append(&[call(&rand::random::<u64>().to_string(), 0)]);
        is_done()
    });
}

#[test]
fn by_default_a_plain_witness_is_asked_once_a_second_whether_it_works_or_fails() {
    let mut world = World::new();
    let door = Door::new(&world);
    world.adopt(&[&world.local_line(), &door.line(), BOTH], &[]);
    keep_busy(&world, || door.requests() >= 3);
    door.refuse(Some((StatusCode::INTERNAL_SERVER_ERROR, "never")));
    keep_busy(&world, || door.requests() >= 6);
    assert!(world.standing("plain")["problem"].as_str().unwrap().contains("500"));
    door.refuse(None);
    world.append_witnessed(&calls("a", 0..1));
    assert!(door.shortest_gap() >= Duration::from_secs(1), "{:?}", door.shortest_gap());
}

#[test]
fn a_slow_witness_that_the_quorum_needs_keeps_up_with_a_busy_ledger() {
    let mut world = World::new();
    let door = Door::new(&world);
    world.adopt(&[&world.local_line(), &door.line(), BOTH], &["--witness-pace", "plain=2s"]);
    world.append(&calls("a", 0..3));
    keep_busy(&world, || world.ledger_json("/v1/goals/a")["witnessed_events"] == 3);
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "plain.example");
    assert!(door.shortest_gap() >= Duration::from_secs(2), "{:?}", door.shortest_gap());
}

#[test]
fn a_slow_witness_that_the_quorum_can_do_without_slows_nobody_and_a_restart_does_not_hurry_it() {
    let mut world = World::new();
    let (door, flags) = (Door::new(&world), ["--witness-pace", "plain=1h"]);
    world.adopt(&[&world.local_line(), &door.line(), "group one any local plain", "quorum one"], &flags);
    eventually("it has cosigned", || world.standing("plain")["cosigned_time"].is_string());
    (0..3).for_each(|number| drop(world.append_witnessed(&[call("a", number)])));
    world.cli("status").says(0, "3 heads behind; last cosigned");
    assert!(ok(world.ask_ledger("/metrics")).contains("witness_pace_seconds{witness=\"plain\"} 3600\n"));

    world.restart_ledger(&flags);
    world.append_witnessed(&calls("a", 3..4));
    world.cli("status").says(0, "waits for its turn since the start; asked at most every 3600 s");
    assert_eq!(door.requests(), 1);

    world.write_policy("monitor", &[&world.local_line(), &door.witness.line, "quorum local"]);
    let monitor = |more: &str| world.cli(&format!("monitor --once --policy monitor --stale-after 0s{more}"));
    (0..2).for_each(|_| drop(monitor(" --witness-pace plain=1h").says(0, "witness plain at 0")));
    monitor("").says(1, "STALE: witness plain");
    monitor(" --witness-pace plane=1h").says(2, "no witness of the policy");

    // The wait is that of the present pace.
    world.restart_ledger(&[]);
    eventually("it has caught up", || world.standing("plain")["size"] == "4");
}

#[test]
fn a_slow_witness_still_halts_an_old_copy_at_its_start() {
    let mut world = World::new();
    let plain = Peer::plain(&world, "plain");
    world.adopt(&[&plain.line, "quorum plain"], &[]);
    world.append_witnessed(&calls("a", 0..1));
    world.admin("ledger backup ledger copy").says(0, "");
    world.append_witnessed(&calls("a", 1..2));
    world.ledger.stop().unwrap();
    world.replace("ledger", "copy");
    world.restart_ledger(&["--witness-pace", "plain=1h"]);
    eventually("it halts", || world.ask_ledger("/healthz").1.contains("has halted"));
}

#[test]
fn retry_after_is_heeded_even_across_a_restart() {
    let mut world = World::new();
    let (door, flags) = (Door::new(&world), ["--witness-pace", "plain=0s"]);
    door.refuse(Some((StatusCode::SERVICE_UNAVAILABLE, "3")));
    world.adopt(&[&world.local_line(), &door.line(), "quorum local"], &flags);
    keep_busy(&world, || door.requests() >= 2);
    door.refuse(Some((StatusCode::TOO_MANY_REQUESTS, "3600")));
    let is_held_off = |world: &World| world.standing("plain")["problem"].as_str().unwrap().contains("for 3600 s");
    eventually("it is told to wait", || is_held_off(&world));
    assert!(door.shortest_gap() >= Duration::from_secs(3), "{:?}", door.shortest_gap());

    let requests = door.requests();
    world.restart_ledger(&flags);
    world.append_witnessed(&calls("a", 0..1));
    world.cli("status").says(1, "it has asked not to be called for 3");
    assert_eq!(door.requests(), requests);
}

#[test]
fn two_keys_of_one_witness_share_its_requests() {
    let mut world = World::new();
    let (door, key) = (Door::new(&world), SignerKey::from_seed("plain.example", KeyKind::MlDsa44, &[4; 32]).unwrap());
    let second = format!("witness second {} {}", key.verifier(), door.url);
    door.state.lock().unwrap().second_key = Some(key);
    world.adopt(&[&door.line(), &second, "group both all plain second", "quorum both"], &[]);
    (0..2).for_each(|number| drop(world.append_witnessed(&[call("a", number)])));
    let signed: SignedCheckpoint = ok(world.ask_ledger("/log/checkpoint")).parse().unwrap();
    assert_eq!(world.policy().verify(&signed).unwrap().cosigned().len(), 2);
    assert!(door.shortest_gap() >= Duration::from_secs(1), "{:?}", door.shortest_gap());
}

#[test]
fn a_pace_that_makes_no_sense_is_refused_at_the_start() {
    let mut world = World::new();
    world.ledger.stop().unwrap();
    for (paces, why) in [
        ("locale=1s", "no witness of the policy"),
        ("local=1s,local=2s", "twice"),
        ("1s", "write NAME=DURATION"),
        ("local=2d", "from 0s to 1d"),
    ] {
        Ran::of(world.pair.ledger(&own_address()).args(["--witness-pace", paces])).says(2, why);
    }
}
