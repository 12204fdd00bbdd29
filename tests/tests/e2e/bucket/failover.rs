//! Losing the leader, or the store, under load.

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use axum::http::Method;
use counterfoil::{Ledger, local::Service};
use counterfoil_proto::{
    event::Event,
    ledger::{Ack, Wait},
};
use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;
use tonic::Code;

use super::{cluster::*, relay::Mishap};
use crate::{crash::Done, faults::Who, goal::event, world::*};

/// Counts what a load has had acknowledged.
struct Load(AtomicUsize);

impl Load {
    fn wait_for_more(&self) {
        let wanted = self.0.load(Ordering::SeqCst) + 400;
        eventually("more events are acknowledged", || self.0.load(Ordering::SeqCst) > wanted);
    }
}

/// Appends on two streams for as long as `meanwhile` takes, and returns each event's goal with its acknowledgement.
fn under_load(client: &Ledger, meanwhile: impl FnOnce(&Load)) -> Vec<(String, Ack)> {
    let (done, load) = (&AtomicBool::new(false), &Load(AtomicUsize::new(0)));
    let send = move |stream: usize, wait| {
        let event = |number: usize| call(&format!("goal-{}", number / 500 * 7 + number % 7), 2 * number + stream);
        let batches =
            stream::iter((0..).step_by(10).take_while(|_| !done.load(Ordering::Relaxed))).then(async |first| {
                tokio::time::sleep(Duration::from_millis(20)).await;
                (first..first + 10).map(event).collect()
            });
        let mut all = Vec::new();
        let answered = |events: Vec<Event>, acks: Vec<Ack>| {
            load.0.fetch_add(acks.iter().filter(|ack| !stored(ack).resent).count(), Ordering::SeqCst);
            all.extend(events.into_iter().map(|event| event.goal).zip(acks));
        };
        run(client.append(batches, wait, answered)).unwrap();
        all
    };
    thread::scope(|scope| {
        let streams =
            [(0, Wait::Synced), (1, Wait::Witnessed)].map(|(stream, wait)| scope.spawn(move || send(stream, wait)));
        let ending = Done(done);
        load.wait_for_more();
        meanwhile(load);
        load.wait_for_more();
        drop(ending);
        streams.map(|stream| stream.join().unwrap()).concat()
    })
}

#[test]
#[ignore = "needs an object store"]
fn nothing_is_lost_when_leaders_are_killed_and_their_directories_deleted() {
    let mut cluster = Cluster::new(&["--snapshot-commits", "20"]);
    let (mut second, mut third) = (cluster.start("second", &[]), cluster.start("third", &[]));
    let acks = under_load(&client(&[&third, &second, &cluster.world.ledger]), |load| {
        kill(&mut cluster.world.ledger);
        fs::remove_dir_all(cluster.world.pair.dir.join("ledger")).unwrap();
        eventually("a standby leads", || leads(&second) || leads(&third));
        load.wait_for_more();
        assert!(leads(&second) != leads(&third));
        if leads(&third) {
            std::mem::swap(&mut second, &mut third);
        }
        kill(&mut second);
        eventually("the last one leads", || leads(&third));
    });
    cluster.require_witnessed(&third, &acks);
    cluster.cli(&[&third], "export goal-0 -o goal.json").says(0, "");
    cluster.world.cli("verify goal.json").says(0, "Verified");
}

#[test]
#[ignore = "needs an object store"]
fn a_leader_that_is_paused_replaced_and_resumed_steps_back_and_can_lead_again() {
    let mut cluster = Cluster::new(&[]);
    let mut second = cluster.start("second", &[]);
    let acks = under_load(&client(&[&cluster.world.ledger, &second]), |load| {
        cluster.world.ledger.signal(Signal::STOP).unwrap();
        eventually("the standby leads", || leads(&second));
        load.wait_for_more();
        cluster.world.ledger.signal(Signal::CONT).unwrap();
        cluster.wait_for_log("ledger", "steps back");
        let refused = cluster.world.try_append(&calls("late", 0..1)).unwrap_err();
        assert!(refused.code() == Code::Unavailable && refused.message().contains("standby"), "{refused}");
        load.wait_for_more();
        assert!(second.stop().unwrap().success());
    });
    cluster.require_witnessed(&cluster.world.ledger, &acks);
    assert!(!cluster.log("ledger").contains("ALARM") && !cluster.log("second").contains("ALARM"));
    cluster.world.ledger.stop().unwrap();
    cluster.world.admin("ledger check ledger").says(0, &format!("No damage. Events: {}.", acks.len() + 1));
}

#[test]
#[ignore = "needs an object store"]
fn while_the_store_is_away_writes_are_refused_and_reads_go_on() {
    let mut cluster = Cluster::new(&[]);
    let mut second = cluster.start("second", &[]);
    cluster.world.append_witnessed(&calls("early", 0..3));
    let require_reads_only = |cluster: &Cluster, second: &_| {
        eventually("it knows", || cluster.world.ask_ledger("/readyz").1.contains("cannot reach its bucket"));
        let refused = cluster.world.try_append(&calls("refused", 0..1)).unwrap_err();
        assert!(refused.code() == Code::Unavailable && refused.message().contains("bucket"), "{refused}");
        for ledger in [&cluster.world.ledger, second] {
            assert!(ok(get(&format!("{}/v1/goals/early/events", ledger.url))).contains("private 2"));
            cluster.cli(&[ledger], "export early -o early.json").says(0, "");
            cluster.world.cli("verify early.json").says(0, "Verified");
        }
    };
    let client = client(&[&cluster.world.ledger, &second]);
    let mut acks = under_load(&client, |_| {
        cluster.store.kill();
        require_reads_only(&cluster, &second);
        cluster.store.restart();
    });
    // A store that takes connections and never answers.
    cluster.store.server.signal(Signal::STOP).unwrap();
    require_reads_only(&cluster, &second);
    kill(&mut second);
    let second = cluster.start("second", &[]);
    require_reads_only(&cluster, &second);
    cluster.store.server.signal(Signal::CONT).unwrap();

    let both = [&cluster.world.ledger, &second];
    acks.extend(
        append(&urls(&both), &calls("after", 0..5), 5, Wait::Witnessed).into_iter().map(|ack| ("after".into(), ack)),
    );
    cluster.require_witnessed(both.into_iter().find(|ledger| leads(ledger)).unwrap(), &acks);
    cluster.cli(&both, "show refused").says(2, "no goal");
}

#[test]
#[ignore = "needs an object store"]
fn clients_leave_a_leader_that_is_cut_off_from_the_bucket() {
    let (cluster, relay) = Cluster::behind_a_relay();
    let second = cluster.start("second", &[]);
    let acks = under_load(&client(&[&cluster.world.ledger, &second]), |_| relay.cut(true));
    cluster.require_witnessed(&second, &acks);
}

#[test]
#[ignore = "needs an object store"]
fn a_leader_that_cannot_write_its_content_leaves_the_lead_to_another() {
    let mut cluster = Cluster::new(&[]);
    cluster.world.ledger.stop().unwrap();
    let mut faulty = cluster.command("ledger", &cluster.store.server.url);
    cluster.world.ledger = Service::start(cluster.world.on_faulty_disk(Who::Ledger, &mut faulty)).unwrap();
    let second = cluster.start("second", &[]);
    let acks =
        under_load(&client(&[&cluster.world.ledger, &second]), |_| cluster.world.order(Who::Ledger, "full .dat"));
    cluster.require_witnessed(&second, &acks);
}

#[test]
#[ignore = "needs an object store"]
fn a_write_that_timed_out_but_landed_is_read_back_and_acknowledged() {
    let (cluster, relay) = Cluster::behind_a_relay();
    relay.arm(Method::PUT, "/commits/", Mishap::Unanswered, 1);
    let acks = cluster.world.try_append(&calls("a", 0..2)).unwrap();
    relay.wait_for_hit();
    cluster
        .require_witnessed(&cluster.world.ledger, &acks.into_iter().map(|ack| ("a".into(), ack)).collect::<Vec<_>>());
    assert!(!cluster.log("ledger").contains("nothing can be appended"));
}

#[test]
#[ignore = "needs an object store"]
fn a_write_that_lands_after_it_was_given_up_changes_nothing_and_leaves_no_content() {
    let (cluster, relay) = Cluster::behind_a_relay();
    relay.arm(Method::PUT, "/commits/", Mishap::Held, 1);
    assert_eq!(cluster.world.try_append(&calls("a", 7..8)).unwrap_err().code(), Code::Unavailable);
    let acks = one_by_one(&cluster.world.ledger, &calls("a", 0..2));
    relay.release();
    cluster.require_witnessed(&cluster.world.ledger, &acks);
    eventually("its content is deleted", || cluster.store.with("private 7").is_empty());
    cluster.require_sound("new", &mut cluster.start("new", &[]), 3);
}

#[test]
#[ignore = "needs an object store"]
fn of_two_that_both_write_one_loses_and_acknowledges_nothing() {
    let (cluster, relay) = Cluster::behind_a_relay();
    let second = cluster.start("second", &["--takeover-after", "2s"]);
    // Its heartbeat is held up, and with it the commit that it is writing.
    relay.arm(Method::PUT, "/prod/", Mishap::Held, usize::MAX);
    let acks = thread::scope(|scope| {
        let lost = scope.spawn(|| cluster.world.try_append(&calls("a", 7..8)));
        eventually("the standby leads", || leads(&second));
        let acks = one_by_one(&second, &calls("a", 0..2));
        relay.release();
        assert_eq!(lost.join().unwrap().unwrap_err().code(), Code::Unavailable);
        acks
    });
    cluster.wait_for_log("ledger", "steps back");
    cluster.require_witnessed(&second, &acks);
    assert_eq!(cluster.world.ledger_json("/v1/goals/a/events")["entries"].as_array().unwrap().len(), 2);
    eventually("its content is gone", || {
        cluster.store.with("private 7").is_empty() && !cluster.is_on_disk("ledger", "private 7")
    });
}

#[test]
#[ignore = "needs an object store"]
fn resends_reservations_approvals_stops_and_holds_carry_over() {
    let mut cluster = Cluster::new(&[]);
    let second = cluster.start("second", &[]);
    let world = &cluster.world;
    let first = world.append_witnessed(&calls("a", 0..3));
    world.cli("append examples/pipeline/open.jsonl").says(0, "");
    world.cli("authorize examples/pipeline/handover.jsonl").says(1, "held for user-17");
    world.cli("approve pipeline-1 pipeline --as user-17").says(0, "");
    world.cli("authorize examples/pipeline/handover.jsonl").says(0, "allowed");
    world.write("other", world.read("examples/pipeline/handover.jsonl").replace("\"pipeline\"", "\"other\""));
    world.cli("authorize other").says(1, "held for user-17");
    world.cli("append examples/overstep/events.jsonl").says(0, "");
    world.cli("stop refund-1 --branch clerk --reason money --grace 0.1s").says(1, "Still running");
    world.cli("hold a --reason lawsuit").says(0, "");

    // The standby has it all at once, proves it, and changes nothing.
    cluster.cli(&[&second], "show pipeline-1 --receipt").says(0, "Still reserved: 3.00 EUR");
    cluster.cli(&[&second], "status").says(0, "standby");
    cluster.cli(&[&second], "hold a --reason again").says(2, "standby");
    let proof = |url: &str| ok(get(&format!("{url}/v1/goals/a/proof/1")));
    assert_eq!(proof(&second.url), proof(&world.ledger.url));

    kill(&mut cluster.world.ledger);
    let both = [&cluster.world.ledger, &second];
    // An order that is given during the takeover waits for it.
    cluster.cli(&both, "hold refund-1 --reason lawsuit").says(0, "");
    let again = append(&urls(&both), &calls("a", 0..3), 3, Wait::Witnessed);
    assert!(leaves(&again) == leaves(&first) && again.iter().all(|ack| stored(ack).resent));
    cluster.cli(&both, "show pipeline-1 --receipt").says(0, "Still reserved: 3.00 EUR");
    cluster.cli(&both, "approve pipeline-1 other --as user-17").says(0, "Approved");
    cluster.cli(&both, "authorize examples/overstep/request.jsonl").says(1, "denied (ran-after-stop)");
    cluster.cli(&both, "erase a --reason asked").says(2, "on hold");
    let notices: Vec<_> = run(client(&both).watch("", 0).take(3).map(|notice| notice.unwrap()).collect());
    assert_eq!(
        notices.iter().map(|it| (it.number, &*it.goal)).collect::<Vec<_>>(),
        [(1, "pipeline-1"), (2, "refund-1"), (3, "pipeline-1")]
    );
}

#[test]
#[ignore = "needs an object store"]
fn the_first_steps_after_a_takeover_have_the_prices_in_force() {
    let mut cluster = Cluster::new(&[]);
    let second = cluster.start("second", &[]);
    cluster.world.cli("prices set examples/limits/prices.toml --as admin-1").says(0, "Version 1");
    kill(&mut cluster.world.ledger);
    let step = json!({"step": {"operation": "chat", "model": "large-2", "cost": {"input_tokens": 1_000_000}}});
    let steps = Vec::from_iter((0..50).map(|id| event("g", &id.to_string(), "", step.clone())));
    append(&urls(&[&second, &cluster.world.ledger]), &steps, 1, Wait::Synced).iter().for_each(|ack| _ = stored(ack));
    cluster.cli(&[&second], "show g --receipt").says(0, "150.00 EUR");
}

#[test]
#[ignore = "needs an object store"]
fn a_runtime_that_watches_a_ledger_cut_off_from_the_bucket_still_hears_a_stop() {
    let (cluster, relay) = Cluster::behind_a_relay();
    let second = cluster.start("second", &[]);
    cluster.world.append(&calls("a", 0..1));
    cluster.world.append(&calls("b", 0..1));
    cluster.world.cli("stop a --reason first").says(0, "");
    let mut notices = Box::pin(client(&[&cluster.world.ledger, &second]).watch("", 0));
    assert_eq!(run(notices.next()).unwrap().unwrap().goal, "a");
    relay.cut(true);
    eventually("the standby leads", || leads(&second));
    cluster.cli(&[&second], "stop b --reason second").says(0, "");
    assert_eq!(
        run(async { tokio::time::timeout(Duration::from_secs(120), notices.next()).await })
            .unwrap()
            .unwrap()
            .unwrap()
            .goal,
        "b"
    );
}
