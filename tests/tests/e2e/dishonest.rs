//! A ledger with the real key lies, and is refused or exposed.

use std::{
    fs::File,
    time::{SystemTime, UNIX_EPOCH},
};

use counterfoil::local::Service;
use counterfoil_record::rebuild_root;
use counterfoil_tlog::{
    AddCheckpoint, EventProof, Hash, Head, KeyKind, Note, Signature, SignedCheckpoint, SignerKey, TlogProof, merkle,
};
use counterfoil_witness_proto::{MAX_HEAD_LEAVES, PushRequest, push_response};
use prost::Message;
use serde_json::Value;
use tonic::Code;

use crate::{
    forger::*,
    peers::{Peer, mock},
    world::*,
};

/// A world whose witness has cosigned the heads a = [1 2 3] and b = [1].
fn start() -> (World, Forger) {
    let mut world = World::new();
    let mut forger = Forger::new(&mut world);
    world.witness.stop().unwrap();
    let log = File::create(world.pair.dir.join("witness.log")).unwrap();
    world.witness =
        Service::start(world.pair.witness(world.witness.address()).env("RUST_LOG", "info").stderr(log)).unwrap();
    forger.grow("a", "1 2 3").grow("b", "1").cosigned_by(&world.witness.url, 0);
    (world, forger)
}

/// Pushes, requires a refusal that changes nothing, and returns the one alarm.
#[track_caller]
fn refused(world: &World, request: PushRequest) -> Value {
    let before = ok(world.ask_witness("checkpoint"));
    for _ in 0..2 {
        assert_eq!(push(&world.witness.url, request.clone()).unwrap_err().code(), Code::FailedPrecondition);
    }
    assert_eq!(ok(world.ask_witness("checkpoint")), before);
    assert_eq!(
        ok(world.ask_witness_of("a", "checkpoint")).parse::<SignedCheckpoint>().unwrap().claim().root,
        rebuild_root(&hashes("1 2 3"))
    );
    assert!(ok(get(&format!("{}/metrics", world.witness.url))).contains("counterfoil_witness_alarms 1\n"));
    assert_eq!(world.read("witness.log").matches("ALARM").count(), 1);
    let [alarm] = &world.alarms()[..] else { panic!("not one alarm") };
    world.verify_alarm(alarm).says(0, "Verified: the ALARM is true");
    alarm.clone()
}

#[test]
fn an_attempt_with_a_stolen_key_shows_at_the_ledger_and_on_each_page_of_its_console() {
    let mut world = World::new();
    let mut forger = Forger::new(&mut world);
    world.restart_ledger(&[]);
    world.append_witnessed(&calls("g", 0..1));
    let pages = ["/", "/goals/g", "/goals/g/receipt", "/goals/none", "/approvals", "/incidents", "/witnesses"];
    let alarmed = || pages.map(|page| world.ask_ledger(page).1.contains("Alarm from the witness local"));
    assert_eq!(alarmed(), [false; 7]);
    push(&world.witness.url, forger.grow("other", "1").request(1)).unwrap_err();
    eventually("the ledger hears of it", || alarmed() == [true; 7]);
    world.cli("status").says(1, "it has refused 1 attempt made with the ledger's key");
}

/// The two checkpoints of an alarm, each checked against the ledger's key.
fn checkpoints(world: &World, alarm: &Value) -> [counterfoil_tlog::Checkpoint; 2] {
    ["earlier_checkpoint", "checkpoint"].map(|field| {
        let signed = alarm[field].as_str().unwrap().parse().unwrap();
        world.policy().verify_log(&signed).unwrap();
        signed.claim().clone()
    })
}

/// The heads of an alarm, each proven to lie under a checkpoint that the ledger signed.
fn heads(world: &World, alarm: &Value) -> Vec<Head> {
    let prove = |text: &Value| {
        let TlogProof { extra, index, path, checkpoint } = text.as_str().unwrap().parse().unwrap();
        world.policy().verify_log(&checkpoint).unwrap();
        merkle::verify_inclusion(&Hash::leaf(&extra), index, checkpoint.claim().size, &path, &checkpoint.claim().root)
            .unwrap();
        Head::decode(&extra).unwrap()
    };
    alarm["heads"].as_array().unwrap().iter().map(prove).collect()
}

fn listed(alarm: &Value, field: &str) -> Vec<Hash> {
    alarm[field].as_array().unwrap().iter().map(|hash| hash.as_str().unwrap().parse().unwrap()).collect()
}

#[test]
fn a_fork_of_the_root_log_is_refused_and_the_honest_history_can_go_on() {
    let (mut world, mut honest) = start();
    let mut fork = Forger { log: honest.log[..1].to_vec(), ..honest.clone() };
    let alarm = refused(&world, fork.grow("c", "1").grow("c", "2").request(2));
    assert_eq!(alarm["kind"], "forked-log");
    assert_eq!(checkpoints(&world, &alarm), [honest.checkpoint().claim().clone(), fork.checkpoint().claim().clone()]);

    world.restart_witness();
    assert_eq!(world.alarms(), [alarm]);
    honest.grow("a", "4").cosigned_by(&world.witness.url, 2);
}

#[test]
fn another_root_for_a_size_that_is_past_is_exposed_with_a_proof_of_the_true_one() {
    let (world, honest) = start();
    let alarm = refused(&world, Forger { log: vec![], ..honest }.grow("c", "1").request(0));
    let ([earlier, offending], true_root) = (checkpoints(&world, &alarm), rebuild_root(&listed(&alarm, "frontier")));
    assert_eq!(
        merkle::verify_consistency(
            (offending.size, &true_root),
            (earlier.size, &earlier.root),
            &listed(&alarm, "consistency")
        ),
        Ok(())
    );
    assert_ne!(true_root, offending.root);
}

#[test]
fn a_goal_cannot_be_rewritten_shrunk_or_restarted_under_an_append_only_root_log() {
    for (all, pushed, kind) in [
        ("1 X 3 4", "4", "rewritten-goal"),
        ("1 X 3", "", "shrunk-goal"),
        ("1 2", "", "shrunk-goal"),
        ("X", "X", "shrunk-goal"),
        ("W X Y Z", "W X Y Z", "rewritten-goal"),
    ] {
        let (world, mut forger) = start();
        forger.grow("b", "2").claim("a", hashes(all), hashes(pushed));
        let alarm = refused(&world, forger.request(2));
        assert_eq!((&alarm["kind"], heads(&world, &alarm)), (&kind.into(), vec![forger.log[0].0, forger.log[3].0]));
        assert_eq!(world.ask_witness_of("b", "proof/1").0, 404, "the honest part of a refused push is not kept");
    }
}

#[test]
fn leaves_that_do_not_make_the_heads_root_are_kept_with_the_ledgers_signature_over_them() {
    let (world, mut forger) = start();
    let request = forger.grow("a", "4").claim("a", hashes("1 2 3 4 5"), hashes("X")).request(2);
    let alarm = refused(&world, request.clone());
    let (before, after) = (heads(&world, &alarm)[0], heads(&world, &alarm)[1]);
    assert_eq!((before.size, listed(&alarm, "frontier"), after.size), (4, vec![before.root], 5));

    let origin = Hash::of(&[world.origin().as_bytes()]).hex();
    let (_, bytes) =
        send(http().get(format!("{}/{origin}/alarms/{}/push", world.witness.url, alarm["id"].as_str().unwrap())));
    let kept = PushRequest::decode(&bytes[..]).unwrap();
    let statement = Note {
        text: kept.statement(&checkpoints(&world, &alarm)[1]),
        signatures: Signature::parse_lines(&kept.signature).unwrap(),
    };
    assert!(kept == request && forger.key.verifier().check(&statement).unwrap().is_some());
}

#[test]
fn a_stranger_who_replays_a_checkpoint_is_refused_and_the_ledger_is_not_blamed() {
    let (world, mut honest) = start();
    let replayed = honest.request(0);
    let real = honest.grow("a", "4").request(2);
    let (mut leaves, mut head) = (real.clone(), real.clone());
    leaves.growths[0].leaves = Hash::join(&hashes("X")).into();
    head.growths[0].head = honest.log[0].0.encode().to_vec().into();
    for made_up in [PushRequest { signature: String::new(), ..leaves.clone() }, leaves, head] {
        assert_eq!(push(&world.witness.url, made_up).unwrap_err().code(), Code::PermissionDenied);
    }
    assert!(matches!(push(&world.witness.url, replayed), Ok(push_response::Result::Conflict(at)) if at.size == 2));
    honest.cosigned_by(&world.witness.url, 2);
    assert_eq!(world.alarms(), [] as [Value; 0]);
}

#[test]
fn a_head_past_the_limit_is_refused() {
    let (world, mut forger) = start();
    let status = push(&world.witness.url, forger.grow("c", &"x ".repeat(MAX_HEAD_LEAVES + 1)).request(2)).unwrap_err();
    assert!(status.code() == Code::InvalidArgument && status.message().contains("1024 leaves a head"));
}

#[test]
fn two_witnesses_that_are_shown_different_histories_make_no_quorum_and_the_monitor_exposes_it() {
    let (world, mut first) = start();
    let (other, mut second) = (Peer::goals(&world, "other"), first.clone());
    first.grow("a", "paid").cosigned_by(&world.witness.url, 2);
    second.grow("a", "refused").grow("b", "2").cosigned_by(&other.service.url, 0);
    world.write_policy("policy", &[&world.local_line(), &other.line, "group both all local other", "quorum both"]);

    world.cli("prove a 3 -o proof").says(1, "quorum is not met");
    let said = world.cli("monitor --once --json").says(1, "split-view");
    let finding = serde_json::from_str::<Value>(said.lines().next().unwrap()).unwrap()["problems"][0].clone();
    let kept = [0, 1].map(|at| {
        world.read(finding["evidence"][at].as_str().unwrap()).parse::<SignedCheckpoint>().unwrap().claim().clone()
    });
    assert_eq!(kept, [first.checkpoint().claim().clone(), second.checkpoint().claim().clone()]);
}

#[test]
fn a_plain_witness_keeps_two_roots_for_one_size_but_does_not_blame_the_log_for_a_bad_proof() {
    let (world, honest) = start();
    let plain = Peer::plain(&world, "plain");
    let add = |old_size, forger: &Forger| {
        let request = AddCheckpoint { old_size, proof: vec![], checkpoint: forger.checkpoint() };
        send(http().post(format!("{}/add-checkpoint", plain.service.url)).body(request.to_string())).0
    };
    let alarms = || ok(get(&format!("{}/{}/alarms", plain.service.url, Hash::of(&[world.origin().as_bytes()]).hex())));
    assert_eq!(
        (add(0, &honest), add(2, honest.clone().grow("a", "4")), alarms()),
        (200, 422, r#"{"alarms":[]}"#.into())
    );
    assert_eq!(add(2, Forger { log: vec![], ..honest.clone() }.grow("x", "1").grow("x", "2")), 422);
    assert!(alarms().contains("two different trees of size 2"));

    let request = AddCheckpoint { old_size: 0, proof: vec![], checkpoint: honest.checkpoint() };
    assert_eq!(
        send(http().post(format!("{}/add-checkpoint", world.witness.url)).body(request.to_string())).0,
        404,
        "an origin has one kind"
    );
}

#[test]
fn an_old_head_passed_off_as_the_last_is_caught_online() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    world.cli("export a -o old.json").says(0, "");
    world.cli("prove a 1 -o proof").says(0, "");
    world.cli("verify old.json --online").says(0, "the goal has not grown as of");
    world.append_witnessed(&calls("a", 3..5));
    world.ledger.stop().unwrap();
    world.cli("verify old.json").says(0, "yes, as of");
    world.cli("verify old.json --online").says(1, "has seen 2 later events");
    world.cli("verify proof --online").says(0, "has since grown by 2 events");
    world.witness.stop().unwrap();
    world.cli("verify old.json --online").says(2, "no witness could be asked");
}

#[test]
fn a_proof_is_dated_by_the_witness_whatever_time_the_event_claims() {
    let world = World::new();
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let dated = || {
        ok(world.ask_witness_of("a", "proof/0"))
            .parse::<EventProof>()
            .unwrap()
            .verify(&world.policy())
            .unwrap()
            .witnessed
            .time()
            .unwrap()
    };
    let before = now();
    // The event says that it happened in 2023.
    world.append_witnessed(&calls("a", 0..1));
    let first = dated();
    assert!((before..=now()).contains(&first));
    eventually("the clock moves on", || now() > first);
    world.append_witnessed(&calls("a", 1..2));
    assert_eq!(dated(), first);
}

#[test]
fn online_only_what_the_ledger_signed_can_count_against_a_file() {
    let (world, mut first) = start();
    let (other, mut second) = (Peer::goals(&world, "other"), first.clone());
    first.grow("a", "paid").cosigned_by(&world.witness.url, 2);
    world.cli("prove a 3 -o proof").says(0, "");

    let liar = SignerKey::from_seed("liar/goals", KeyKind::Cosigner, &[3; 32]).unwrap();
    let claim = Head { size: 99, ..first.log[2].0 }.goal_checkpoint(world.origin());
    let lie = claim.clone().with(vec![liar.cosign(&claim.to_string(), u32::MAX.into())]).to_string();
    let line = mock("liar", "liar/goals", Some((200, lie)));
    let line = format!("witness liar {} {}", liar.verifier(), line.rsplit(' ').next().unwrap());
    world.write_policy("policy", &[&world.local_line(), &other.line, &line, "quorum local"]);
    world.cli("verify proof --online").says(0, "the goal has not grown");

    second.grow("a", "refused and more").cosigned_by(&other.service.url, 0);
    world
        .cli("verify proof --online")
        .says(1, "the ledger has signed another history of this goal, which other.example/goals holds");
}
