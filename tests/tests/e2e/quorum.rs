//! Several witnesses, not all of them well.

use counterfoil_proto::ledger::Wait;
use counterfoil_tlog::{Checkpoint, EventProof, Hash, KeyKind, SignedCheckpoint, SignerKey};
use serde_json::Value;

use crate::{
    peers::{Peer, mock},
    world::*,
};

fn cosigners(world: &World, file: &str) -> Vec<String> {
    let verified = world.cli(&format!("verify {file} --json")).json_lines().remove(0);
    let mut names: Vec<String> = verified["recorded"]["cosigners"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["name"].as_str().unwrap().into())
        .collect();
    names.sort();
    names
}

fn size(note: &str) -> u64 {
    note.parse::<SignedCheckpoint>().unwrap().claim().size
}

#[test]
fn slow_dead_and_lying_witnesses_hold_up_neither_the_others_nor_the_writes() {
    let mut world = World::new();
    let (plain, mut dead) = (Peer::plain(&world, "plain"), Peer::goals(&world, "dead"));
    dead.service.stop().unwrap();
    let stranger = SignerKey::from_seed(world.origin(), KeyKind::Log, &[7; 32]).unwrap();
    let made_up = Checkpoint { origin: world.origin().into(), size: 999_999, root: Hash::leaf(b"") }
        .sign(&[stranger])
        .to_string();
    let mocks = [
        mock("slow", "slow.example/goals", None),
        mock("forger", "forger.example", Some((200, made_up.lines().last().unwrap().to_owned() + "\n"))),
        mock("ahead", "ahead.example", Some((409, "999999\n".into()))),
        mock("amnesiac", "amnesiac.example", Some((409, "0\n".into()))),
        mock("accuser", "accuser.example", Some((422, made_up))),
    ];
    let groups = [
        "group ours 1 local dead slow",
        "group theirs any plain forger ahead amnesiac accuser",
        "group both all ours theirs",
        "quorum both",
    ];
    world.adopt(&[&world.local_line(), &plain.line, &dead.line, &mocks.join("\n"), &groups.join("\n")], &[]);

    (0..3).for_each(|round| drop(world.append_witnessed(&calls("a", 10 * round..10 * round + 10))));
    world.cli("prove a 29 --from ledger -o proof").says(0, "");
    assert_eq!(cosigners(&world, "proof")[1], "plain.example");

    for (name, problem) in [("forger", "another key"), ("dead", "Unavailable"), ("amnesiac", "keeps disputing")] {
        eventually(name, || world.standing(name)["problem"].as_str().unwrap().contains(problem));
    }
    let ahead = world.standing("ahead");
    assert!(ahead["alarm"].as_str().unwrap().contains("size 999999") && ahead["size"] == "0", "{ahead}");
    assert!(ok(world.ask_ledger("/metrics")).contains("counterfoil_ledger_alarms 2\n"));
    assert_eq!((world.ask_ledger("/healthz").0, world.try_append(&calls("b", 0..1)).unwrap().len()), (200, 1));
}

#[test]
fn two_of_three_go_on_with_any_one_down_and_their_proofs_merge_without_the_ledger() {
    let mut world = World::new();
    let [mut b, mut c] = ["b", "c"].map(|name| Peer::goals(&world, name));
    world.adopt(
        &[&world.local_line(), &b.line, &c.line, "group g 2 local b c", "quorum g"],
        &["--checkpoint-interval", "0ms"],
    );
    b.service.stop().unwrap();
    append(&world.ledger.url, &calls("a", 0..40), 1, Wait::Witnessed);
    b.restart(&world, &[]);
    c.service.stop().unwrap();
    append(&world.ledger.url, &calls("a", 40..80), 1, Wait::Witnessed);

    world.ledger.stop().unwrap();
    for index in [0, 39, 79] {
        world.cli(&format!("prove a {index} -o proof")).says(0, "");
        assert_eq!(cosigners(&world, "proof")[0], "b.example/goals");
    }
}

#[test]
fn a_long_outage_and_a_restart_lose_nothing_that_was_witnessed() {
    let mut world = World::new();
    let mut other = Peer::goals(&world, "other");
    world.adopt(
        &[&world.local_line(), &other.line, "group g all local other", "quorum g"],
        &["--checkpoint-interval", "0ms"],
    );
    world.append_witnessed(&calls("early", 0..2));
    let witnessed = ok(world.ask_ledger("/log/checkpoint"));
    other.service.stop().unwrap();
    for number in 0..30 {
        world.append(&[call("late", number)]);
        eventually("the other witness does not hold this one up", || {
            world.ask_witness_of("late", &format!("proof/{number}")).0 == 200
        });
    }
    world.restart_ledger(&[]);
    assert_eq!(ok(world.ask_ledger("/log/checkpoint")), witnessed);
    assert!(stored(&world.append_witnessed(&calls("early", 0..1))[0]).resent);

    other.restart(&world, &[]);
    eventually("the quorum is back", || world.ledger_json("/v1/goals/late")["witnessed_events"] == 30);
    let proof: EventProof = world.ledger_json("/v1/goals/early/proof/0")["proof"].as_str().unwrap().parse().unwrap();
    assert_eq!(proof.checkpoint.claim().size, size(&witnessed));
}

#[test]
fn a_witness_that_is_added_later_catches_up_from_zero_in_bounded_pushes() {
    let mut world = World::new();
    world.append_witnessed(&(0..17_000).map(|n| call(&n.to_string(), 0)).collect::<Vec<_>>());
    let (late, plain) = (Peer::goals(&world, "late"), Peer::plain(&world, "plain"));
    world.adopt(&[&world.local_line(), &late.line, &plain.line, "group g all local late plain", "quorum g"], &[]);
    eventually("all three agree", || size(&ok(world.ask_ledger("/log/checkpoint"))) == 17_000);

    let from_late = |index: &str| {
        let url = &late.service.url;
        world
            .cli(&format!("prove {index} 0 --witness {url} --policy late.policy"))
            .says(0, "")
            .parse::<EventProof>()
            .unwrap()
            .checkpoint
            .claim()
            .size
    };
    world.write_policy("late.policy", &[&late.line, "quorum late"]);
    assert!(from_late("0") <= 16_384 && from_late("16999") == 17_000);
    world.cli("export 0 -o first.json").says(0, "");
    world.cli("verify first.json").says(0, "yes, as of");
}

#[test]
fn an_export_satisfies_auditors_who_each_trust_only_one_of_the_witnesses() {
    let mut world = World::new();
    let other = Peer::goals(&world, "other");
    world.adopt(&[&world.local_line(), &other.line, "group g all local other", "quorum g"], &[]);
    world.append(&calls("a", 0..3));
    world.cli("export a -o a.json").says(0, "");
    for (line, quorum) in [(&world.local_line(), "quorum local"), (&other.line, "quorum other")] {
        world.write_policy("own", &[line, quorum]);
        assert!(
            world
                .cli("verify a.json --policy own")
                .says(0, "yes, as of")
                .contains("3 signature lines by keys that are not in the policy")
        );
    }
}

#[test]
fn prove_gets_the_cosignature_of_a_plain_witness_from_that_or_else_from_the_ledger() {
    let mut world = World::new();
    let mut plain = Peer::plain(&world, "plain");
    world.adopt(&[&world.local_line(), &plain.line, "group both all local plain", "quorum both"], &[]);
    (0..3).for_each(|round| drop(world.append_witnessed(&calls("a", round..round + 1))));
    let prove = |world: &World| {
        world.cli("prove a 1 -o proof").says(0, "");
        assert_eq!(cosigners(world, "proof")[1], "plain.example");
    };
    world.ledger.stop().unwrap();
    prove(&world);
    plain.service.stop().unwrap();
    world.cli("prove a 1 -o proof").says(1, "name the ledger with --ledger");
    world.restart_ledger(&[]);
    prove(&world);
}

#[test]
fn plain_witnesses_alone_prove_events_but_not_that_a_goal_is_whole() {
    let mut world = World::new();
    let plain = Peer::plain(&world, "plain");
    world.adopt(&[&plain.line, "quorum plain"], &[]);
    world.append(&calls("a", 0..3));
    world.cli("export a -o a.json").says(0, "");
    assert!(world.cli("verify a.json").says(0, "Whole        NOT SHOWN").contains("they check only the root log"));
    assert_eq!(world.cli("verify a.json --json").json_lines()[0]["whole_as_of"], Value::Null);
    world.cli("verify a.json --not-before 2020-01-01").says(1, "needs the goal to be shown whole");
    world.cli("verify a.json --online").says(2, "needs a witness that checks goals");
}

#[test]
fn a_policy_that_cannot_work_is_refused_at_the_start() {
    let mut world = World::new();
    world.ledger.stop().unwrap();
    for (url, why) in [("", "witnesses that have a URL"), ("ftp://127.0.0.1", "must start with https:// or http://")] {
        world.write_policy("policy", &[&format!("witness w {} {url}", world.pair.witness_keys[1]), "quorum w"]);
        Ran::of(&mut world.pair.ledger(&own_address())).says(2, why);
    }
}
