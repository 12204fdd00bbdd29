//! Event proofs: one that passes the policy proves the very event that the seed proves.
#![no_main]

use std::sync::LazyLock;

use counterfoil_tlog::{EventProof, Policy};

static POLICY: LazyLock<Policy> = LazyLock::new(|| include_str!("../seeds/policy").parse().expect("a policy"));
static SEED: LazyLock<EventProof> = LazyLock::new(|| include_str!("../seeds/proof").parse().expect("a proof"));

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(proof) = text.parse::<EventProof>() {
        assert_eq!(proof.to_string(), text);
        // The paths are checked first, because the signatures would shield them from nearly every input.
        if proof.verify_paths().is_ok() && proof.verify(&POLICY).is_ok() {
            assert_eq!((proof.head, proof.index, proof.leaf), (SEED.head, SEED.index, SEED.leaf));
        }
    }
});
