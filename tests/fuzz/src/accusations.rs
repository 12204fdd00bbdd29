//! Acknowledgements, broken promises and alarms. The ledger here is honest, so no accusation against it may verify.
//!
//! It has one goal, and has logged a head for each of the goal's two events. The seeds are accusations made of all that it signed.

use std::sync::LazyLock;

use base64::prelude::*;
use counterfoil_record::rebuild_root;
use counterfoil_tlog::{
    Acknowledgement, Checkpoint, EventProof, GoalKey, Hash, Head, KeyKind, Note, Policy, Promise, SignedCheckpoint,
    SignerKey, TlogProof,
};
use counterfoil_verify::{
    alarm::Alarm,
    promise::{BrokenPromise, Rebuttal, SignedAck, acknowledgements},
};
use counterfoil_witness_proto::{Growth, PushRequest};
use prost::Message;
use serde_json::json;

const ORIGIN: &str = "ledger.example/fuzz";
const NOW: u64 = 1_767_268_800;
const LEAVES: [Hash; 2] = [Hash([1; 32]), Hash([2; 32])];

static LEDGER: LazyLock<SignerKey> =
    LazyLock::new(|| SignerKey::from_seed(ORIGIN, KeyKind::Log, &[1; 32]).expect("a key"));
static WITNESS: LazyLock<SignerKey> =
    LazyLock::new(|| SignerKey::from_seed("witness.example/goals", KeyKind::Cosigner, &[2; 32]).expect("a key"));
static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    format!("log {}\nwitness w {}\nquorum w\n", LEDGER.verifier(), WITNESS.verifier()).parse().expect("a policy")
});
static ACK: LazyLock<SignedAck> = LazyLock::new(|| {
    let promises =
        Vec::from_iter(LEAVES.into_iter().zip(0..).map(|(leaf, index)| Promise { goal: goal(), index, leaf }));
    let text = Acknowledgement::new(ORIGIN, NOW, &promises).to_string();
    SignedAck { note: Note { signatures: vec![LEDGER.sign(&text)], text }, promises }
});

fn goal() -> GoalKey {
    GoalKey::of("invoice")
}

fn head(size: usize) -> Head {
    Head { goal: goal(), size: size as u64, root: rebuild_root(&LEAVES[..size]) }
}

fn checkpoint(size: usize) -> SignedCheckpoint {
    let root = rebuild_root(&Vec::from_iter((1..=size).map(|size| head(size).leaf())));
    Checkpoint { origin: ORIGIN.into(), size: size as u64, root }.sign(std::slice::from_ref(&LEDGER))
}

/// The witness's word that the goal had `size` events at `time`.
fn seen(size: usize, time: u64) -> SignedCheckpoint {
    let claim = head(size).goal_checkpoint(ORIGIN);
    let cosignature = WITNESS.cosign(&claim.to_string(), time);
    claim.with(vec![cosignature])
}

pub fn promise_seeds() -> Vec<Vec<u8>> {
    let (goal_path, log_path) = (vec![LEAVES[0]], vec![head(1).leaf()]);
    let kept = EventProof {
        index: 1,
        leaf: LEAVES[1],
        goal_path,
        head: head(2),
        position: 1,
        log_path,
        checkpoint: checkpoint(2),
    };
    let due = NOW + Acknowledgement::DELAY;
    let rebuttals = [Rebuttal::Other(Box::new(kept)), Rebuttal::Missing(vec![seen(1, due), seen(2, due + 1)])];
    let files = rebuttals.map(|rebuttal| BrokenPromise { ack: ACK.clone(), position: 1, rebuttal }.file());
    files.into_iter().chain([ACK.line()]).map(Vec::from).collect()
}

/// An acknowledgement that verifies is the one that was signed. No promise is shown to be broken.
pub fn promises(input: &[u8]) {
    let is_genuine = |ack: SignedAck, due| {
        assert_eq!((ack.promises, due), (ACK.promises.clone(), NOW + Acknowledgement::DELAY));
    };
    drop(acknowledgements(input, &POLICY, is_genuine));
    if let Ok(claim) = BrokenPromise::read(input) {
        assert!(claim.report(&POLICY).is_err());
        assert_eq!(BrokenPromise::read(claim.file().as_bytes()).map(|again| again.file()), Ok(claim.file()));
    }
}

pub fn alarm_seeds() -> Vec<Vec<u8>> {
    let growth = Growth { head: head(2).encode().to_vec().into(), leaves: LEAVES[1].0.to_vec().into() };
    let mut push = PushRequest { old_size: 1, growths: vec![growth], ..PushRequest::default() };
    push.signature = LEDGER.sign(&push.statement(checkpoint(2).claim())).to_string();
    let heads = [(0, 2), (1, 1)].map(|(index, other)| {
        let (extra, path) = (head(index + 1).encode().into(), vec![head(other).leaf()]);
        TlogProof { extra, index: index as u64, path, checkpoint: checkpoint(2) }.to_string()
    });
    let alarm = |kind: &str, earlier: usize, later: usize, peak: Hash| {
        let alarm = json!({
            "id": "1", "time": "", "origin": ORIGIN, "kind": kind, "message": "", "goal": goal().to_string(),
            "earlier_checkpoint": checkpoint(earlier).to_string(), "checkpoint": checkpoint(later).to_string(),
            "heads": heads, "frontier": [peak.to_string()], "consistency": [head(2).leaf().to_string()],
            "push": BASE64_STANDARD.encode(push.encode_to_vec()),
        });
        alarm.to_string().into()
    };
    let first = head(1).leaf();
    vec![alarm("forked-log", 1, 2, first), alarm("forked-log", 2, 1, first), alarm("rewritten-goal", 1, 2, LEAVES[0])]
}

/// No alarm is true.
pub fn alarm(input: &[u8]) {
    assert_eq!(Alarm::read(input).and_then(|alarm| alarm.verify(&POLICY)).ok(), None);
}
