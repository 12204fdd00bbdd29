//! Killing both services at random under load, and stopping the ledger in good order.

#![cfg(target_os = "linux")]

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use counterfoil::Ledger;
use counterfoil_proto::{
    event::Event,
    ledger::{Ack, AppendRequest, Wait},
};
use counterfoil_record::rebuild_root;
use counterfoil_tlog::{Hash, SignedCheckpoint};
use futures_util::{StreamExt, stream};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rustix::process::Signal;
use tonic::Code;

use crate::{faults::Who, world::*};

/// Appends until `done`, through every restart, and returns each event's goal with its acknowledgement.
fn load(client: &Ledger, stream: usize, wait: Wait, done: &AtomicBool) -> Vec<(String, Ack)> {
    let event = |number: usize| call(&format!("goal-{}", number / 4000 * 7 + number % 7), 2 * number + stream);
    let batches = stream::iter((0..).step_by(20).take_while(|_| !done.load(Ordering::Relaxed))).then(async |first| {
        tokio::time::sleep(Duration::from_millis(2)).await;
        (first..first + 20).map(event).collect()
    });
    let mut all = Vec::new();
    run(client.append(batches, wait, |events: Vec<Event>, acks| {
        all.extend(events.into_iter().map(|event| event.goal).zip(acks))
    }))
    .unwrap();
    all
}

/// Collects every checkpoint that either service shows until `done`, and requires that neither goes back.
fn watch(urls: [String; 2], done: &AtomicBool) -> HashSet<(u64, Hash)> {
    let (mut seen, mut sizes, client) = (HashSet::new(), [0; 2], http());
    while !done.load(Ordering::Relaxed) {
        for (url, size) in urls.iter().zip(&mut sizes) {
            let body =
                run(async { client.get(url).send().await?.error_for_status()?.text().await }).unwrap_or_default();
            let note = serde_json::from_str::<serde_json::Value>(&body)
                .map_or(body.clone(), |json| json["latest"].as_str().unwrap().into());
            if let Ok(signed) = note.parse::<SignedCheckpoint>() {
                assert!(std::mem::replace(size, signed.claim().size) <= signed.claim().size, "{url} went back");
                seen.insert((signed.claim().size, signed.claim().root));
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
    seen
}

/// Ends the other threads of a test also when it fails.
pub struct Done<'a>(pub &'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn survive(kills: usize, seed: u64) {
    let (mut world, mut random, done) = (World::new(), StdRng::seed_from_u64(seed), &AtomicBool::new(false));
    [Who::Ledger, Who::Witness].into_iter().for_each(|who| world.restart_on_faulty_disk(who));
    let origin = Hash::of(&[world.origin().as_bytes()]).hex();
    let (client, urls) = (
        &world.client(),
        [format!("{}/v1/checkpoint", world.ledger.url), format!("{}/{origin}/checkpoint", world.witness.url)],
    );
    let (acks, checkpoints) = thread::scope(|scope| {
        let streams = [(0, Wait::Synced), (1, Wait::Witnessed)]
            .map(|(stream, wait)| scope.spawn(move || load(client, stream, wait, done)));
        let (watcher, ending) = (scope.spawn(move || watch(urls, done)), Done(done));
        for _ in 0..kills {
            thread::sleep(Duration::from_millis(random.random_range(0..400)));
            let who = if random.random_bool(0.6) { Who::Ledger } else { Who::Witness };
            // SIGKILL alone leaves the page cache whole, so a missing sync would never show.
            if random.random_bool(0.5) {
                world.order(who, if who == Who::Ledger && random.random() { "power .dat" } else { "power .log" });
                eventually("the power fails", || world.service(who).child.try_wait().unwrap().is_some());
            }
            // The ledger's alarm, raised by a witness that has lost what it cosigned, does not outlive the ledger.
            assert!(who == Who::Ledger || world.standing("local")["alarm"] == "");
            world.restart_on_faulty_disk(who);
        }
        drop(ending);
        (streams.map(|stream| stream.join().unwrap()).concat(), watcher.join().unwrap())
    });

    world.append_witnessed(&calls("last", 0..1));
    let mut goals = HashMap::<&str, BTreeMap<u32, Ack>>::new();
    for (goal, ack) in &acks {
        assert!(
            goals.entry(goal).or_default().insert(stored(ack).index, ack.clone()).is_none(),
            "two events of {goal} share an index"
        );
    }
    // The witness's root over exactly the acknowledged leaves: so none was lost, none doubled and none changed.
    for (goal, acks) in goals {
        let seen: SignedCheckpoint = ok(world.ask_witness_of(goal, "checkpoint")).parse().unwrap();
        assert_eq!(seen.claim().root, rebuild_root(&leaves(&acks.into_values().collect::<Vec<_>>())), "{goal}");
    }
    for (size, root) in &checkpoints {
        assert_eq!(
            ok(world.ask_witness(&format!("root/{size}"))),
            format!("{root}\n"),
            "two checkpoints conflict at size {size}"
        );
    }
    assert!(checkpoints.len() > 1 && world.alarms().is_empty() && world.standing("local")["alarm"] == "");
    world.ledger.stop().unwrap();
    world.admin("ledger check ledger").says(0, &format!("No damage. Events: {}.", acks.len() + 1));
    println!("{kills} kills with seed {seed}: {} events and {} checkpoints, all sound", acks.len(), checkpoints.len());
}

#[test]
fn nothing_acknowledged_is_lost_or_doubled_and_no_checkpoints_conflict() {
    survive(12, 1);
}

#[test]
#[ignore = "takes minutes: `make crash`"]
fn the_same_through_many_kills() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seed = setting("SEED").unwrap_or_else(rand::random);
    println!("SEED={seed}");
    survive(setting("KILLS").unwrap_or(500) as usize, seed);
}

#[test]
fn sigterm_answers_all_that_was_accepted_and_has_it_witnessed() {
    let mut world = World::new();
    let endless = stream::iter((0..).map(|n| AppendRequest {
        events: calls("a", 50 * n..50 * n + 50),
        wait: 0,
        ..Default::default()
    }));
    let mut responses = run(world.client().rpc().append(endless)).unwrap().into_inner();
    let mut acknowledged = run(responses.message()).unwrap().unwrap().acks.len();
    world.ledger.signal(Signal::TERM).unwrap();
    let status = loop {
        match run(responses.message()) {
            Ok(response) => acknowledged += response.unwrap().acks.len(),
            Err(status) => break status,
        }
    };
    assert!(status.code() == Code::Unavailable && status.message().contains("stopping"), "{status}");
    drop(responses);
    assert!(world.ledger.child.wait().unwrap().success());
    assert_eq!(
        ok(world.ask_witness_of("a", "checkpoint")).parse::<SignedCheckpoint>().unwrap().claim().size,
        acknowledged as u64
    );
    world.admin("ledger check ledger").says(0, &format!("Events: {acknowledged}."));
    assert!(world.witness.stop().unwrap().success());
}
