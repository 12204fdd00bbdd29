//! Checkpoints and `add-checkpoint` requests: only the text that was really signed passes the policy.
#![no_main]

use std::sync::LazyLock;

use counterfoil_tlog::{AddCheckpoint, Hash, Policy, SignedCheckpoint};

static POLICY: LazyLock<Policy> = LazyLock::new(|| include_str!("../seeds/policy").parse().expect("a policy"));

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(signed) = text.parse::<SignedCheckpoint>() {
        assert_eq!(signed.to_string(), text);
        if POLICY.verify(&signed).is_ok() {
            assert!(include_str!("../seeds/checkpoint").starts_with(&format!("{}\n", signed.note().text)));
        }
    }
    if let Ok(request) = text.parse::<AddCheckpoint>() {
        assert_eq!(request.to_string(), text);
        drop(request.verify_growth(&Hash::empty_root()));
    }
});
