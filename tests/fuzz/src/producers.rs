//! Producers' signatures over a goal's events.

use std::sync::LazyLock;

use counterfoil_proto::{Timestamp, event::Event, from_json};
use counterfoil_record::{
    signatures::{Chain, Producers, Signatures},
    unsealed,
};
use counterfoil_tlog::{GoalKey, Hash, KeyKind, SignerKey};
use prost::Message;

const GOAL: &str = "invoice-1001";

static KEY: LazyLock<SignerKey> =
    LazyLock::new(|| SignerKey::from_seed("desk", KeyKind::Log, &[3; 32]).expect("a key"));
static PRODUCERS: LazyLock<Producers> = LazyLock::new(|| KEY.verifier().to_string().parse().expect("a key"));
/// The example's events, and then a chain of two signatures over them.
static GENUINE: LazyLock<Vec<Event>> = LazyLock::new(|| {
    let mut all = events(include_str!("../../../examples/invoice.jsonl"));
    let (leaves, mut chain) = (Vec::from_iter((0..).zip(all.iter().map(leaf))), Chain::new([4; 16]));
    for (leaves, last) in [(&leaves[..2], false), (&leaves[2..], true)] {
        all.push(chain.next_link().sign(&KEY, GOAL, leaves, last, Timestamp::default()));
    }
    all
});

fn events(lines: &str) -> Vec<Event> {
    lines.lines().filter_map(|line| from_json(line).ok()).collect()
}

fn leaf(event: &Event) -> Hash {
    Hash::leaf(&event.encode_to_vec())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let lines = GENUINE.iter().map(|event| serde_json::to_string(event).expect("an event is JSON") + "\n");
    vec![String::from_iter(lines).into()]
}

/// The input is a goal's events. The producer is said to sign only what it signed, and any other event is either named as a problem,
/// or a signature, or declared to be the ledger's own.
pub fn signed_goal(input: &[u8]) {
    let Ok(lines) = str::from_utf8(input) else { return };
    let (events, mut signatures) = (events(lines), Signatures::default());
    let leaves = Vec::from_iter(events.iter().map(leaf));
    for (index, event) in events.iter().enumerate() {
        signatures.push(&unsealed(event.clone()).0, &leaves[..index]);
    }
    let found = signatures.attribute(GoalKey::of(GOAL), Some(&PRODUCERS));
    let is_genuine = |index: u32| events.get(index as usize) == GENUINE.get(index as usize);
    let mut signed = found.signers.iter().filter(|signer| signer.listed == Some(true)).flat_map(|it| &it.events);
    assert!(signed.all(|index| is_genuine(*index)));
    if events == *GENUINE {
        assert!(found.problems.is_empty(), "{:?}", found.problems);
    } else if found.problems.is_empty() {
        for (event, index) in events.iter().zip(0..) {
            let is_signature = GENUINE.iter().any(|it| it.id.starts_with("signed-") && it.id == event.id);
            assert!(is_genuine(index) || is_signature || found.own_events.contains(&index), "event {index}");
        }
    }
}
