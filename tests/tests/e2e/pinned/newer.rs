//! Data in a format from the future is refused, with a message that names its version.

use super::{first_version, later_versions, unpacked};
use crate::{packs::files, world::*};

#[track_caller]
fn raised(world: &World, name: &str, old: &str, new: &str) {
    assert!(world.read(name).contains(old), "{name}");
    world.write(name, world.read(name).replacen(old, new, 1));
}

#[test]
fn what_a_newer_version_stored_is_refused_by_name() {
    let mut world = World::within(unpacked(&first_version()));
    raised(&world, "monitor/format", " 1", " 99");
    world.cli("monitor --once --state monitor").says(2, "has the format \"counterfoil-monitor 99\"");
    raised(&world, "baseline.json", "\"version\":1", "\"version\":99");
    world.cli("gate goal.json --baseline baseline.json").says(2, "has version 99");
    raised(&world, "payment.tlog-proof", "@v1", "@v99");
    world.cli("verify payment.tlog-proof").says(1, "tlog-proof@v99");
    raised(&world, "goal.json", "evidence/v1", "evidence/v99");
    world.cli("verify goal.json").says(1, "its format is \"counterfoil/evidence/v99\"");
    raised(
        &world,
        "incident.toml",
        "classification",
        "format = 'counterfoil/incident/v99'\nnew_key = 1\nclassification",
    );
    world.cli("extract refund-1 --incident incident.toml -o new.zip").says(2, "counterfoil/incident/v99");
    let manifest = br#"{"format": "counterfoil/extract/v99"}"#.to_vec();
    world.write(
        "extract.zip",
        crate::extract::Unpacked([("manifest.json".to_owned(), manifest)].into_iter().collect()).packed(),
    );
    world.cli("verify extract.zip").says(1, "has the format counterfoil/extract/v99");
    world.write("ledger/tokens", world.read("tokens").replacen('{', "{\"only_from\":\"10.0.0.1\",", 1));
    world.admin("ledger token list ledger").says(2, "does not know [\"only_from\"]");

    world.ledger.stop().and(world.witness.stop()).unwrap();
    for (service, line) in
        [("ledger", "ledger check ledger"), ("witness", "witness serve witness --listen 127.0.0.1:0")]
    {
        world.write(&format!("{service}/format"), format!("counterfoil-{service} 99\n"));
        world.admin(line).says(2, &format!("has format version 99, and this counterfoil-{service} reads version"));
    }
}

#[test]
fn a_newer_promise_audit_or_spool_file_is_refused_by_name() {
    let world = World::within(unpacked(&later_versions()[0]));
    raised(&world, "acks.jsonl", "acknowledgement/v1", "acknowledgement/v99");
    world.cli("verify acks.jsonl").says(1, "counterfoil/acknowledgement/v99");
    raised(&world, "broken-promise.json", "broken-promise/v1", "broken-promise/v99");
    world.cli("verify broken-promise.json").says(1, "counterfoil/broken-promise/v99");
    raised(&world, "audit/plan.json", "audit/v1", "audit/v99");
    world.cli("audit audit").says(2, "counterfoil/audit/v99");
    let file = files(&world.pair.dir.join("spool")).remove(0);
    raised(&world, file.to_str().unwrap(), "\"spool\":1", "\"spool\":99");
    world.cli("spool send --spool spool").says(1, "a newer release has written it");
    assert!(file.exists());
}
