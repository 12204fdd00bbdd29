//! An operator who holds the ledger's real key, and shows the witness another goal than the one that was acknowledged. The witness
//! has nothing to object to. Each forgery is exposed offline, by the producers' keys and by the acknowledgements that they kept.

use std::time::Duration;

use counterfoil::{Acks, ClientTls, FinishError, Safeguards, Witness};
use counterfoil_proto::{
    event::{Approval, Decided, Decision, Entry, Event, Hold, Stop, event::Kind},
    time,
};
use counterfoil_record::{
    Stamp, entry,
    evidence::{Anchors, Writer},
    own_event, seal,
    signatures::Chain,
};
use counterfoil_tlog::{Acknowledgement, GoalKey, Hash, Note, Promise};
use counterfoil_verify::promise::SignedAck;
use futures_util::stream;
use serde_json::{Value, json};

use crate::{forger::Forger, goal::*, signing::*, world::*};

/// A goal `g` that the ledger has acknowledged, and that no witness has seen. Its producer has signed twice.
///
/// | 0 | 1 | 2 | 3 | 4 | 5 | 6 |
/// |---|---|---|---|---|---|---|
/// | opening | debit | signature | debit | request | decision | last signature |
struct Scene {
    world: World,
    forger: Forger,
    records: Vec<Vec<u8>>,
}

fn record_of(event: Event) -> Vec<u8> {
    let (stamp, mut record) = (Stamp { received_time: time::now(), ..Stamp::default() }, Vec::new());
    seal(event, &stamp, &mut rand::rng(), &mut record, &mut Vec::new()).unwrap();
    record
}

/// One of the ledger's own events, which keeps the later ones at their indexes.
fn filler(index: u32) -> Vec<u8> {
    record_of(own_event("g", index, time::now(), Kind::HoldLifted(Hold::default())))
}

impl Scene {
    fn new() -> Self {
        let mut world = World::new();
        world.witness.stop().unwrap();
        world.make_keys(&["desk", "user-17"]);
        let witness = Witness::new(&world.witness.url, world.origin(), &ClientTls::default()).unwrap();
        let acks = Acks::open(world.pair.dir.join("acks"), world.policy(), vec![witness]).unwrap();
        let (plain, safeguards) = (world.client(), Safeguards::default().signing_with(world.key("desk")).keeping(acks));
        let ledger = run(async { plain.with_safeguards(safeguards, |_| ()) });
        let append = |events| run(ledger.append(stream::iter([events]), Default::default(), |_, _| ())).unwrap();
        let entries = || world.cli("events g").json_lines();

        append(vec![opening("g", json!({"approval_threshold": euros(5)})), debit("g", "large", "open", 9000)]);
        eventually("it has signed", || entries().len() == 3);
        append(vec![debit("g", "small", "open", 1)]);
        run(ledger.authorize(&payment("g"))).unwrap();
        assert_eq!(run(ledger.finish(Duration::from_secs(2))), Err(FinishError::Incomplete));
        eventually("it has signed again", || entries().last().unwrap()["event"]["signed"]["last"] == true);
        let records =
            entries().into_iter().map(|json| serde_json::from_value::<Entry>(json).unwrap().record.into()).collect();
        let forger = Forger::new(&mut world);
        world.restart_witness();
        Self { world, forger, records }
    }

    /// Has the witness cosign the records, and writes their evidence to `g.json`. It verifies.
    fn publish(&mut self) -> &World {
        let (world, leaves) = (&self.world, Vec::from_iter(self.records.iter().map(|record| Hash::leaf(record))));
        self.forger.claim("g", leaves.clone(), leaves).cosigned_by(&world.witness.url, 0);
        let (size, proof) =
            (self.records.len(), |index| ok(world.ask_witness_of("g", &format!("proof/{index}"))).parse().unwrap());
        let goal_checkpoint = Some(ok(world.ask_witness_of("g", "checkpoint")).parse().unwrap());
        let anchors = Anchors { goal: "g".into(), goal_checkpoint, first_proof: proof(0), last_proof: proof(size - 1) };
        let mut file = Writer::start(Vec::new(), &anchors).unwrap();
        for (record, index) in self.records.iter().zip(0..) {
            file.entry(&entry(index, size as u64, record, None).unwrap()).unwrap();
        }
        world.write("g.json", file.finish().unwrap());
        world.cli("verify g.json").says(0, "unchanged and in order");
        world
    }

    /// Finds a broken promise in `acks`, and verifies its proof with nothing running. Gives that proof.
    fn expose(&mut self, acks: &str, how: &str) -> Value {
        let said = self.world.cli(&format!("verify {acks} --online")).says(1, "the ledger has broken its promise");
        let proof = said.lines().find_map(|line| line.trim().strip_prefix("Proof")).unwrap().trim();
        self.world.witness.stop().unwrap();
        self.world.cli(&format!("verify {proof}")).says(0, how);
        serde_json::from_str(&self.world.read(proof)).unwrap()
    }

    fn kinds(&mut self) -> Vec<String> {
        let found = problems(self.publish(), "g.json");
        found.as_array().unwrap().iter().map(|problem| problem[0].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn the_goal_as_it_was_acknowledged_passes() {
    let mut scene = Scene::new();
    assert_eq!(scene.kinds(), [""; 0]);
    scene.world.cli("verify acks --online").says(0, "the witnesses have each of those events");
}

#[test]
fn an_acknowledged_event_that_is_dropped_is_exposed() {
    let mut scene = Scene::new();
    scene.records.remove(1);
    assert_eq!(scene.kinds()[0], "changed");
    let proof = scene.expose("acks", "event 1, which it acknowledged, has another event in its place");

    // Nobody can so accuse a ledger of what it kept, or of what it never promised.
    let refuses = |edit: &dyn Fn(&mut Value), why| {
        let mut proof = proof.clone();
        edit(&mut proof);
        scene.world.write("accusation", proof.to_string());
        scene.world.cli("verify accusation").says(1, why);
    };
    refuses(&|proof| proof["broken"] = json!(0), "not about the place that was promised");
    refuses(&|proof| proof["broken"] = json!(2), "no such promise");
    refuses(&|proof| proof["events"][1]["leaf_hash"] = json!(Hash::default().to_string()), "signed for other events");
    refuses(
        &|proof| proof["note"] = json!(proof["note"].as_str().unwrap().replace("due 1", "due 2")),
        "does not match the signed text",
    );
}

#[test]
fn a_dropped_event_leaves_a_gap_even_if_its_signature_goes_too_and_nothing_moves() {
    let mut scene = Scene::new();
    scene.records.splice(0..3, [0, 1, 2].map(filler));
    assert_eq!(scene.kinds(), ["gap"]);
    scene.world.cli("verify g.json --producers producers").says(1, "the chain of desk lacks 1 signature before");
    scene.expose("acks", "has another event in its place");
}

#[test]
fn a_dropped_end_is_exposed_once_it_is_due() {
    let mut scene = Scene::new();
    let dropped = Promise { goal: GoalKey::of("g"), index: 3, leaf: Hash::leaf(&scene.records[3]) };
    scene.records.truncate(3);
    scene
        .publish()
        .cli("verify g.json --producers producers")
        .says(0, "Its chain has not ended, so it may have sent more");
    scene.world.cli("verify acks --online").says(2, "the witnesses have not confirmed");

    // What the ledger would have signed, had all this been a while ago.
    let then = time::now().seconds as u64 - Acknowledgement::DELAY - 5;
    let text = Acknowledgement::new(scene.world.origin(), then, &[dropped]).to_string();
    let note = Note { signatures: vec![scene.forger.key.sign(&text)], text };
    scene.world.write("earlier", SignedAck { note, promises: vec![dropped] }.line());
    let mut proof = scene.expose("earlier", "event 3, which it acknowledged, was not witnessed when it was due");

    // The same goal checkpoint shows nothing against an acknowledgement that was not due then.
    let fresh =
        scene.world.read("acks").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).next_back().unwrap();
    (proof["note"], proof["events"]) = (fresh["note"].clone(), fresh["events"].clone());
    scene.world.write("accusation", proof.to_string());
    scene.world.cli("verify accusation").says(1, "does not show that every quorum of the policy lacked the event");
}

#[test]
fn an_event_that_is_changed_before_it_is_witnessed_is_exposed() {
    let mut scene = Scene::new();
    scene.records[1] = record_of(debit("g", "large", "open", 90));
    assert_eq!(problems(scene.publish(), "g.json"), json!([["changed", [0, 1]]]));
    scene.expose("acks", "event 1, which it acknowledged, has another event in its place");
}

#[test]
fn a_decision_that_is_changed_after_it_was_given_is_exposed() {
    let mut scene = Scene::new();
    let last = scene.records.len() as u32 - 2;
    let denial = Decided { decision: Decision::Denied.into(), ..Decided::default() };
    let event = Event { parent: "pay".into(), ..own_event("g", last, time::now(), Kind::Decided(Box::new(denial))) };
    scene.records[last as usize] = record_of(event);
    assert_eq!(scene.kinds(), ["changed"]);
}

#[test]
fn the_ledgers_own_events_are_listed_and_cannot_pass_for_a_producers() {
    let mut scene = Scene::new();
    let index = scene.records.len() as u32;
    let stop = Stop { by: "user-17".into(), ban: "made-up".into(), ..Stop::default() };
    scene.records.extend([filler(index), record_of(own_event("g", index + 1, time::now(), Kind::Stopped(stop)))]);
    let mut posing = Scene::new();
    posing.records.push(record_of(Event {
        id: "later".into(),
        ..own_event("g", 0, time::now(), Kind::HoldLifted(Hold::default()))
    }));

    let listed = format!("but the ledger's own (#{index} to #{0}, with a stop at #{0})", index + 1);
    scene.publish().cli("verify g.json --producers producers").says(0, &listed);
    assert_eq!(posing.kinds(), ["unsigned"]);
}

#[test]
fn an_invented_call_is_exposed_whatever_signature_comes_with_it() {
    let mut scene = Scene::new();
    let (index, call) = (scene.records.len() as u32, record_of(debit("g", "invented", "open", 50_000)));
    let leaves = [(index, Hash::leaf(&call))];
    let sign = |key| Chain::new([7; 16]).next_link().sign(key, "g", &leaves, true, time::now());
    // The operator's own signature, under the producer's public key.
    let mut posing = sign(&scene.forger.key);
    let Some(Kind::Signed(signed)) = &mut posing.kind else { panic!() };
    signed.key = scene.world.key("desk").verifier().to_string();
    scene.records.extend([call, record_of(posing)]);
    assert_eq!(problems(scene.publish(), "g.json"), json!([["bad-signature", [index + 1]], ["unsigned", [index]]]));
}

#[test]
fn an_invented_approval_is_exposed_even_if_the_producer_signs_for_it() {
    let mut scene = Scene::new();
    let index = scene.records.len() as u32;
    let approval = Approval {
        by: "user-17".into(),
        decision: Decision::Allowed.into(),
        request: "pay".into(),
        ..Approval::default()
    };
    let answer = record_of(own_event("g", index, time::now(), Kind::Answered(Box::new(approval))));
    let link = Chain::new([7; 16]).next_link();
    let colluding = link.sign(&scene.world.key("desk"), "g", &[(index, Hash::leaf(&answer))], true, time::now());
    scene.records.extend([answer, record_of(colluding)]);
    assert_eq!(problems(scene.publish(), "g.json"), json!([["unsigned-order", [index]]]));
    scene.world.cli("verify g.json --producers producers").says(1, "in the name of user-17");
}
