//! Pinned files that are read with no ledger.

use serde_json::{Value, json};

use super::{first_version, later_versions, offline, unpacked, versions};
use crate::reading::has_all;

#[test]
fn a_pinned_proof_export_extract_and_baseline_still_serve() {
    for version in versions() {
        offline(&version, "verify payment.tlog-proof --event goal.json").says(0, "it is the one that you hold");
        offline(&version, "verify goal.json --goal invoice-1001").says(0, "Verified: 6 events");
        offline(&version, "gate goal.json --baseline baseline.json --cost-margin 0").says(0, "The gate is open");
        // If this fails, the same evidence gives another report: raise the version of the rules or of the layout.
        let extract = &offline(&version, "verify extract.zip --json").json_lines()[0];
        assert_eq!((&extract["verified"], &extract["proven_findings"]), (&true.into(), &1.into()));
    }
}

#[test]
fn an_extract_by_the_first_rules_is_judged_by_todays() {
    let said = offline(&first_version(), "verify extract.zip").says(0, "made by older rules (version 1)");
    has_all(&said, &["Proven       outside-scope: The call to bank.debit", "report.html were NOT compared"]);
    assert!(!said.contains("DIFFERS"), "{said}");
}

#[test]
fn pinned_signatures_and_promises_still_verify() {
    for version in later_versions() {
        let said = offline(&version, "verify signed.json --producers signed.producers").says(0, "2 marked as erased");
        has_all(&said, &["is signed, and no chain has a gap", "desk signs for 3 events"]);
        offline(&version, "verify acks.jsonl").says(0, "for 4 events");
        offline(&version, "verify broken-promise.json").says(0, "has another event in its place");
    }
}

#[test]
fn a_finding_that_an_erasure_recorded_stays_in_a_pinned_export_and_baseline() {
    for version in later_versions() {
        offline(&version, "gate signed.json").says(1, "outside-intent");
        offline(&version, "gate signed.json --baseline failing-baseline.json").says(1, "the baseline: 1 case paired");
    }
}

#[test]
fn a_pinned_audit_is_checked_again_with_the_same_result() {
    for version in later_versions() {
        let scratch = unpacked(&version);
        let saved = std::fs::read_to_string(scratch.path().join("audit/report.json")).unwrap();
        let again = offline(scratch.path(), "audit audit --json").says(1, "");
        let [saved, again] = [saved, again].map(|text| {
            let report: Value = serde_json::from_str(&text).unwrap();
            let problems = report["problems"].as_array().unwrap().iter().map(|it| json!([it["kind"], it["goals"]]));
            json!({"problems": Vec::from_iter(problems), "listed": report["listed"], "retired": report["retired"]})
        });
        assert_eq!(again, saved);
        assert_eq!(again["retired"][0]["reason"], "old");
    }
}
