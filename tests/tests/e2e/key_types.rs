//! A witness with ML-DSA-44 keys, and keys of a type that is not known. `tests/interop` holds the signatures against other code.

use counterfoil_tlog::{KeyKind, SignerKey, VerifierKey};

use crate::world::*;

fn kinds(keys: &str) -> Vec<KeyKind> {
    keys.lines().map(|key| key.parse::<VerifierKey>().unwrap().kind()).collect()
}

#[test]
fn a_witness_with_ml_dsa_keys_serves_the_same_proof_after_a_restart_and_its_evidence_verifies() {
    let scratch = tempfile::tempdir().unwrap();
    let init = ["init", "witness", "--name", "pq.example", "--key-type", "ml-dsa-44"];
    let keys = Ran::of(counterfoil::local::program("counterfoil-witness").args(init).current_dir(&scratch));
    assert_eq!(kinds(&keys.says(0, "")), [KeyKind::MlDsa44; 2]);
    let mut world = World::within(scratch);
    world.append_witnessed(&calls("a", 0..3));
    let proof = world.cli("prove a 1").says(0, "pq.example/goals");
    world.restart_witness();
    assert_eq!(world.cli("prove a 1").says(0, ""), proof);
    assert_eq!(world.cli("prove a 1 --from ledger").says(0, ""), proof);

    world.cli("policy -o fetched").says(0, "");
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json --policy fetched").says(0, "yes, as of");
    world.cli("monitor --once").says(0, "witness local at 1");
    world.write("changed", proof.replace(&format!("{}\n1\n", world.origin()), &format!("{}\n2\n", world.origin())));
    assert_eq!(world.cli("verify changed").0, 1);

    let extract = world.extract("a", "");
    world.verify(&extract, "").says(0, "Verified");
    assert!(extract.text("report.html").contains("pq.example/goals"));
}

#[test]
fn rekey_keeps_the_type_unless_it_is_given_and_an_origin_that_ml_dsa_cannot_sign_is_refused() {
    let mut world = World::new();
    world.witness.stop().unwrap();
    for (flags, kind) in [("", KeyKind::Cosigner), (" --key-type ml-dsa-44", KeyKind::MlDsa44), ("", KeyKind::MlDsa44)]
    {
        assert_eq!(kinds(&world.admin(&format!("witness rekey witness{flags}")).says(0, "")), [kind; 2]);
    }
    let key = |name: &str, kind| SignerKey::from_seed(name, kind, &[1; 32]).unwrap().verifier().clone();
    let serve = |flag, key| world.admin(&format!("witness serve witness --listen {} {flag} {key}", own_address()));
    serve("--ledger", key(&"a".repeat(186), KeyKind::Log)).says(2, "longer than the 255 bytes");
    serve("--log", key(&"a".repeat(256), KeyKind::Log)).says(2, "longer than the 255 bytes");
    serve("--ledger", key("a", KeyKind::MlDsa44)).says(2, "give it with --log");
    serve("--log", key("a", KeyKind::Cosigner)).says(2, "a witness's key");
}

#[test]
fn a_key_of_an_unknown_type_matters_only_inside_the_quorum() {
    let mut world = World::new();
    let future = "witness future future.example+01020304+/wABAgM= http://127.0.0.1:1";
    world.adopt(&[future, &world.local_line(), "quorum local"], &[]);
    world.append_witnessed(&calls("a", 0..1));
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "yes, as of");
    world.write_policy("needs", &[future, &world.local_line(), "group g any future local", "quorum g"]);
    world.cli("verify a.json --policy needs").says(2, "the quorum counts the key on line 2");
}
