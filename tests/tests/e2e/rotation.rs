//! Changing the ledger's key.

use counterfoil::local::Service;

use crate::world::*;

#[test]
fn the_key_is_rotated_with_no_gap_and_old_evidence_still_verifies() {
    let mut world = World::new();
    world.append(&calls("a", 0..2));
    world.cli("export a -o old.json").says(0, "");
    let old = world.pair.ledger_key.clone();
    world.admin("ledger rotate ledger").says(2, "in use");
    world.ledger.stop().unwrap();
    world.admin(&format!("ledger retire ledger {old}")).says(2, "only key");
    let new = world.admin("ledger rotate ledger").says(0, world.origin()).trim().to_owned();

    // The witness and the auditors know only the old key, and notice nothing.
    world.restart_ledger(&[]);
    world.append_witnessed(&calls("a", 2..4));
    world.cli("prove a 3 -o proof").says(0, "");

    // The witness changes to the new key and keeps its history. Then the old key goes.
    world.witness.stop().unwrap();
    world.pair.ledger_key = new.clone();
    world.witness = Service::start(world.pair.witness(world.witness.address()).env("RUST_LOG", "off")).unwrap();
    world.ledger.stop().unwrap();
    world.admin(&format!("ledger retire ledger {old}")).says(0, "");
    assert_eq!(world.admin("ledger keys ledger").says(0, ""), format!("{new}\n"));
    world.write("old.policy", world.read("policy"));
    world.write("policy", format!("log {new}\n{}", world.read("policy")));
    world.restart_ledger(&[]);
    world.append_witnessed(&calls("a", 4..6));

    world.cli("export a -o new.json").says(0, "");
    ["old.json", "proof", "new.json"]
        .iter()
        .for_each(|file| drop(world.cli(&format!("verify {file}")).says(0, "Verified")));
    world.cli("consistency proof --goal a").says(0, "only grew from 4 to 6");
    world.cli("verify new.json --policy old.policy").says(1, "did not sign");
}
