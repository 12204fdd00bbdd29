//! Each target holds for its seeds, and for each input that has ever broken it.

use std::{fs, panic, path::Path};

use counterfoil_fuzz::TARGETS;

#[test]
fn seeds_and_findings_keep_every_property() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{} has no seeds", target.name);
        for (number, seed) in seeds.iter().enumerate() {
            assert!(panic::catch_unwind(|| (target.check)(seed)).is_ok(), "seed {number} of {}", target.name);
        }
        let findings = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").join(target.name));
        for path in findings.into_iter().flatten().map(|entry| entry.unwrap().path()) {
            let input = fs::read(&path).unwrap();
            assert!(panic::catch_unwind(|| (target.check)(&input)).is_ok(), "{}", path.display());
        }
    }
}
