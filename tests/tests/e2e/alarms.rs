//! Checking alarms. That the true ones verify is required of each lie in `dishonest.rs`.

use base64::prelude::{BASE64_STANDARD, Engine};
use counterfoil_record::rebuild_root;
use counterfoil_tlog::{Hash, TlogProof, merkle};
use prost::Message;
use serde_json::{Value, json};

use crate::{forger::*, peers::mock, world::*};

impl World {
    /// Verifies the `listed` alarm, as the witness gives it with its push.
    pub fn verify_alarm(&self, listed: &Value) -> Ran {
        self.write("alarm.json", ok(self.ask_witness(&format!("alarms/{}", listed["id"].as_str().unwrap()))));
        self.cli("verify alarm.json")
    }
}

struct Leaves(Vec<Hash>);

impl merkle::Nodes for Leaves {
    type Error = counterfoil_tlog::Error;

    fn node(&mut self, level: u32, index: u64) -> Result<Hash, Self::Error> {
        Ok(rebuild_root(&self.0[(index << level) as usize..((index + 1) << level) as usize]))
    }
}

/// Alarms that a lying witness could make of what an honest ledger has signed.
fn slanders(world: &mut World) -> Vec<Value> {
    let mut honest = Forger::new(world);
    let earlier = honest.grow("a", "1 2").grow("a", "3 4").clone();
    honest.grow("b", "1").grow("a", "5");
    let mut log = Leaves(honest.log.iter().map(|(head, _)| head.leaf()).collect());
    let mut head = |index: u64| {
        let (extra, path) =
            (honest.log[index as usize].0.encode().into(), merkle::prove_inclusion(&mut log, index, 4).unwrap());
        TlogProof { extra, index, path, checkpoint: honest.checkpoint() }.to_string()
    };
    let (old, new, nonsense) =
        (earlier.checkpoint().to_string(), honest.checkpoint().to_string(), Hash::leaf(b"").to_string());
    let (root, goal_root) =
        (earlier.checkpoint().claim().root.to_string(), |at: usize| honest.log[at].0.root.to_string());
    let mut tampered = honest.request(2);
    tampered.growths.swap(0, 1);
    let changes = [
        json!({"frontier": [root]}),
        json!({"frontier": [nonsense]}),
        json!({"frontier": [root], "push": BASE64_STANDARD.encode(tampered.encode_to_vec())}),
        json!({"earlier_checkpoint": new}),
        json!({"earlier_checkpoint": new, "checkpoint": old, "frontier": [nonsense], "consistency": [nonsense]}),
        json!({"kind": "shrunk-goal", "heads": [head(3), head(1)]}),
        json!({"kind": "shrunk-goal", "heads": [head(1), head(2)]}),
        json!({"kind": "shrunk-goal", "heads": [head(1), head(1)]}),
        json!({"kind": "rewritten-goal", "heads": [head(1), head(3)], "frontier": [goal_root(1)]}),
        json!({"kind": "rewritten-goal", "heads": [head(1), head(3)], "frontier": [nonsense]}),
        json!({"kind": "rewritten-goal", "heads": [head(0), head(3)], "frontier": [goal_root(0)]}),
        json!({"kind": "rewritten-goal", "heads": [head(3)]}),
        json!({"kind": "rewritten-goal", "heads": [head(2)]}),
    ];
    let alarm = |changes: Value| {
        let mut alarm = json!({
            "id": "1", "time": "2026-12-25T10:00:00Z", "origin": world.origin(), "kind": "forked-log", "message": "it lied\u{1b}",
            "goal": null, "earlier_checkpoint": old, "checkpoint": new, "heads": [], "frontier": [], "consistency": [],
            "push": BASE64_STANDARD.encode(honest.request(2).encode_to_vec()),
        });
        alarm.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        alarm
    };
    changes.map(alarm).into()
}

#[test]
fn a_witness_cannot_frame_an_honest_ledger() {
    let mut world = World::new();
    let slanders = slanders(&mut world);
    for alarm in &slanders {
        world.write("alarm.json", alarm.to_string());
        world.cli("verify alarm.json").says(1, "REFUSED: the alarm proves nothing");
    }

    let liar = mock("liar", "liar.example/goals", Some((200, json!({"alarms": [slanders[5]]}).to_string())));
    world.write("lied-to", format!("log {}\n{}\n{liar}\nquorum local\n", world.pair.ledger_key, world.local_line()));
    let said = world.cli("monitor --once --policy lied-to").says(2, "but the alarm proves nothing");
    assert!(!said.contains('\u{1b}') && !world.cli("monitor --once --policy lied-to").says(2, "").contains("ALARM"));
}

#[test]
fn a_true_alarm_fails_every_look_until_it_is_known() {
    let mut world = World::new();
    let mut forger = Forger::new(&mut world);
    forger.grow("a", "1 2").cosigned_by(&world.witness.url, 0);
    push(&world.witness.url, forger.claim("a", hashes("1 X 3"), hashes("3")).request(1)).unwrap_err();
    world.cli("monitor --once").says(1, "ALARM: witness local proves that the ledger logged the goal");
    let said = world.cli("monitor --once").says(1, "no growth of its size 2");
    world.cli(&format!("verify {}", said.split(['[', ']']).nth(1).unwrap())).says(0, "the ALARM is true");
    let listed = &world.alarms()[0];
    let known = format!("monitor --once --known-alarm {}", listed["id"].as_str().unwrap());
    assert!(!world.cli(&known).says(2, "not checked: the ledger").contains("ALARM"));

    world.write("listed.json", listed.to_string());
    world.cli("verify listed.json").says(2, "lacks its push");
    world.write("foreign", World::new().read("policy"));
    world.verify_alarm(listed).says(0, "");
    world.cli("verify alarm.json --policy foreign").says(1, "trusts no log");
}
