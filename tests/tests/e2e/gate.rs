//! The gate, on files and with no server.

use std::fs;

use counterfoil::local::program;
use serde_json::json;
use tempfile::TempDir;

use crate::world::*;

const TRACE: &str = "examples/pydantic-ai/traces.jsonl";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(example(""), folder.0.path().join("examples")).unwrap();
        folder
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn gate(&self, line: &str) -> Ran {
        Ran::of(
            program("counterfoil")
                .arg("gate")
                .args(line.split(' '))
                .current_dir(&self.0)
                .env_remove("COUNTERFOIL_POLICY"),
        )
    }

    /// The invoice example as a goal of this case, in a run that is told by its name.
    fn case(&self, run: &str, case: &str) -> String {
        let events = self.read("examples/invoice.jsonl").replace("invoice-1001", &format!("{run}-{case}"));
        events.replace("\"owner\"", &format!("\"case_id\":\"{case}\",\"owner\""))
    }
}

#[test]
fn it_exits_with_1_on_a_finding_and_writes_junit() {
    let folder = Folder::new();
    folder.gate("examples/invoice.jsonl --fail-on-unknown").says(0, "1 goal: 1 pass. The gate is open.");
    folder.write("odd", folder.read("examples/overstep/events.jsonl").replace("clerk", r"<a&b>\u001b]]>"));
    let said = folder
        .gate(&format!("examples/invoice.jsonl odd {TRACE} --junit out.xml"))
        .says(1, "3 goals: 1 pass, 1 fail, 1 unknown");
    let xml = folder.read("out.xml");
    for text in
        [r#"tests="3""#, r#"failures="1""#, "<skipped", "outside-scope: The call to bank.debit by &lt;a&amp;b&gt;"]
    {
        assert!(xml.contains(text), "{xml}");
    }
    assert!(!(said + &xml).contains('\u{1b}'));
}

#[test]
fn unknown_is_never_a_pass_and_fails_on_request() {
    let folder = Folder::new();
    folder.gate(TRACE).says(0, "UNKNOWN  traces");
    assert_eq!(folder.gate(&format!("{TRACE} --json")).json_lines()[0]["verdict"], "unknown");
    folder.gate(&format!("--fail-on-unknown {TRACE}")).says(1, "fails on unknown");
    folder.gate(&format!("{TRACE} --fail-on-unknown=orphan,outside-scope")).says(1, "shut");
    folder.gate(&format!("{TRACE} --fail-on-unknown=after-close")).says(0, "open");
    folder.gate(&format!("{TRACE} --fail-on-unknown=outside")).says(2, "the rules are scope-widened");
}

#[test]
fn declared_scopes_judge_a_trace_in_json_or_protobuf() {
    let folder = Folder::new();
    let scopes = folder.read("examples/pydantic-ai/scopes.toml");
    let parts = (0..5).map(|part| format!("examples/pydantic-ai/00{part}.binpb")).collect::<Vec<_>>().join(" ");
    folder.write("notepad.toml", format!("\u{feff}{}", scopes.replace('\n', "\r\n")));
    for files in [TRACE, &parts] {
        let said = folder.gate(&format!("{files} --scopes notepad.toml")).says(1, ": 1 finding;");
        assert!(said.contains("The call to send_payment by payer is not on that agent's `allow` list"), "{said}");
    }
    let with = |scopes: &str| {
        folder.write("s.toml", scopes);
        folder.gate(&format!("{TRACE} --scopes s.toml"))
    };
    with(&scopes.replace("[\"queue_payment\"]", "[\"*_payment\"]")).says(0, "no findings");
    with("[orchestrator]\ndepth = 1").says(1, "depth-exceeded");
    with("[orchestrator]\nbudget = { tokens = 900 }").says(1, "939 tokens, and its budget is 900");
    with("[orchestrator]\n[payer.intent.\"*\"]\namount = { max = 1 }").says(1, "bounds on `amount`");
    with("[orchestrator]\n[player]").says(0, "--scopes names player, and no goal has that agent");
    with("[payer]\nalow = []").says(2, "s.toml: line 2: unknown field `alow`");
    with("[payer]\nbudget = { money = 5 }").says(2, "line 2");
    with("").says(2, "declares no scope");
}

#[test]
fn empty_or_broken_input_is_an_error() {
    let folder = Folder::new();
    let events = folder.read("examples/invoice.jsonl");
    let cases = [
        ("", "nothing to judge"),
        ("\n\n", "nothing to judge"),
        (r#"{"resourceSpans":[]}"#, "nothing to judge"),
        (&events[..events.len() - 9], "line 6"),
        (&format!("{events}{}", events.replace("Paid.", "Not paid.")), "another event with the id \"close\""),
    ];
    for (contents, words) in cases {
        folder.write("input", contents);
        folder.gate("examples/overstep/events.jsonl input").says(2, words);
    }
    folder.gate("missing").says(2, "missing");
    folder.gate("--json").says(2, "name files to judge");
}

#[test]
fn a_stop_must_have_met_work_to_count_as_exercised() {
    let folder = Folder::new();
    let stopped = |parent: &str, time: &str| {
        let stop =
            json!({"goal": "invoice-1001", "id": "stop", "parent": parent, "time": time, "stop": {"by": "user-17"}});
        folder.write("stop", stop.to_string());
        folder.gate("examples/invoice.jsonl stop --require-stop")
    };
    folder.gate("examples/invoice.jsonl --require-stop").says(1, "FAIL     the stop");
    stopped("extract", "2026-12-25T10:00:04Z").says(1, "FAIL     the stop");
    stopped("extract", "2026-12-25T10:00:02.5Z").says(0, "it worked in 1 goal");
}

#[test]
fn a_baseline_is_paired_by_case_and_says_what_changed() {
    let folder = Folder::new();
    folder.write("old", folder.case("old", "one") + &folder.case("old", "two"));
    folder.write("old.json", folder.gate("old --json").says(0, ""));
    let compare = |run: String, flags: &str| {
        folder.write("new", run);
        let [files, results] =
            ["old", "old.json"].map(|baseline| folder.gate(&format!("new --baseline {baseline}{flags}")));
        assert_eq!((files.0, &files.1), (results.0, &results.1));
        files
    };
    let (one, two) = (folder.case("new", "one"), folder.case("new", "two"));
    let both = two.clone() + &one;
    compare(both.clone(), " --cost-margin 0").says(0, "2 cases paired");
    let changed = both.replace("\"4.2\"", r#""4.3","prompt_digest":"p2""#).replace("extraction.pdf", "extraction.ocr");
    let said = compare(changed, "").says(0, "assistant: version 4.2 → 4.3");
    assert!(
        said.contains("assistant: prompt + p2") && said.contains("extractor: calls extraction.pdf → extraction.ocr"),
        "{said}"
    );
    compare(one.clone() + &folder.case("new", "three"), "").says(1, "missing: two");
    compare(one + &two.replace("\"met\":true", "\"met\":false"), "").says(1, "met less often: two");
    let dearer = both.replace(":30000,", ":33000,");
    compare(dearer.clone(), " --cost-margin 10%").says(0, "0.06 → 0.066 EUR (+10.0%)");
    let unpriced = folder.case("new", "one").replace(":30000,", ":0,") + &two.replace(":30000,", ":50000,");
    compare(unpriced, " --cost-margin 10").says(1, "no longer have a cost: one");
    compare(dearer, " --cost-margin 9.9").says(1, "more than 9.9% higher");
}

#[test]
fn evidence_is_judged_as_the_ledger_judges_it_and_a_forgery_is_refused() {
    let world = World::new();
    world.cli("append examples/overstep/events.jsonl --witnessed").says(0, "");
    world.cli("export refund-1 -o refund-1.json").says(0, "");
    world.write("refund-1.jsonl", world.cli("events refund-1").says(0, ""));
    let judged = world.cli("gate --goal refund-1").says(1, "outside-scope");
    for file in ["refund-1.json", "refund-1.jsonl"] {
        assert_eq!(world.cli(&format!("gate {file}")).says(1, ""), judged);
    }
    world.write("forged.json", world.read("refund-1.json").replace("\"bank.debit\"", "\"orders.read\""));
    world.cli("gate forged.json").says(2, "was edited");
}
