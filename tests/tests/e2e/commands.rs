//! The command lines, as a person uses them.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use counterfoil::local::{ANY_PORT, Service, program};
use counterfoil_proto::event::Event;
use serde_json::json;

use crate::world::*;

#[test]
fn the_demo_tells_the_whole_story() {
    let story = Ran::of(program("counterfoil").arg("demo")).says(0, "Both forgeries were refused");
    for line in [
        "   ├─ send_payment: FAILED",
        "Verified: event 17",
        "outcome was edited",
        "8 events are missing",
        "#3  !! outside-scope",
        "0 already there, 1 refused",
        "FAIL     refund-1: 2 findings",
        "Proven       outside-scope",
        "Confirmed: 2. Still running after the grace period: 0",
        "denied (ran-after-stop)",
        "Verified: report 1 (initial) on incident-",
    ] {
        assert!(story.contains(line), "{line}");
    }
}

#[test]
fn up_keeps_running_until_it_is_stopped_and_finds_its_data_again() {
    let scratch = tempfile::tempdir().unwrap();
    for expected in ["6 events appended", "6 already there"] {
        let mut up = program("counterfoil");
        up.args(["up", "--listen", ANY_PORT, "--witness-listen", ANY_PORT])
            .current_dir(&scratch)
            .stdout(Stdio::piped());
        let mut up = Service { child: up.spawn().unwrap(), url: String::new() };
        let mut lines = BufReader::new(up.child.stdout.take().unwrap()).lines();
        let exports: Vec<String> =
            lines.by_ref().skip(1).take(3).map(|line| line.unwrap().replace("export ", "").replace('\'', "")).collect();
        let settings = exports.iter().map(|line| line.split_once('=').unwrap());
        Ran::of(
            program("counterfoil").args(["append", "--witnessed"]).arg(example("invoice.jsonl")).envs(settings.clone()),
        )
        .says(0, expected);
        Ran::of(program("counterfoil").args(["prove", "invoice-1001", "5"]).envs(settings))
            .says(0, "c2sp.org/tlog-proof@v1");
        assert!(up.stop().unwrap().success());
    }
}

#[test]
fn show_draws_who_handed_what_to_whom_under_which_scope() {
    let world = World::new();
    Ran::of(world.command("append - --witnessed").stdin(fs::File::open(example("invoice.jsonl")).unwrap()))
        .says(0, "goal invoice-1001");
    let expected = "\
goal invoice-1001: 6 events, all witnessed

assistant  (for user-17; owned by assistant; can be stopped by user-17; cost 0.03 EUR; budget 50.00 EUR; depth 2)  #0
├─ → extractor  (subagent; returned; cost 0.03 EUR; may use extraction.*; budget 3.00 EUR)  #1
│  └─ extraction.pdf: ok  (0.03 EUR)  #2
├─ bank.transfer: ok  #4
└─ closed: the goal was met  #5

PASS  no findings; goal met; 1 handover; 0.03 EUR
";
    assert_eq!(world.cli("show invoice-1001").says(0, ""), expected);
}

#[test]
fn what_an_agent_wrote_stays_text_in_the_terminal() {
    let world = World::new();
    world.append(&[Event { agent: "evil\u{1b}[2J\n└─ forged: ok".into(), ..call("a\u{202e}b\u{9b}", 0) }]);
    let shown = world.cli("show a\u{202e}b\u{9b}").says(0, r"evil\u{1b}[2J\n")
        + &world.cli("goals").says(0, r"a\u{202e}b\u{9b}");
    assert!(!shown.contains(['\u{1b}', '\u{202e}', '\u{9b}']));
}

#[test]
fn a_file_saved_on_windows_or_written_loosely_is_the_same_file() {
    let world = World::new();
    let clean = fs::read_to_string(example("invoice.jsonl")).unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n").trim_end());
    world.write("clean", clean);
    world.write("notepad", &windows);
    world.write("powershell", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    world.write("python", windows.replace("30000,", "30000.0,").replace("\"time\"", "\"agent\":null,\"time\""));
    world.cli("append clean notepad powershell python").says(0, "6 events appended, 18 already there, 0 refused");
}

#[test]
fn a_bad_line_is_named_and_the_rest_is_appended() {
    let world = World::new();
    let line = |number| json!(call("a", number)).to_string();
    let lines =
        [line(0), line(1).replace("\"ok\"", "\"fine\""), "{\"goal\":".into(), line(3).replace("search", ""), line(4)];
    world.write("events", lines.join("\n"));
    let said = world.cli("append events").says(1, "2 events appended, 0 already there, 3 refused");
    for text in [
        "events, line 2: tool_call.outcome: unknown variant `fine`",
        "line 3: it is not JSON: EOF",
        "line 4: tool_call.tool: must not be empty",
    ] {
        assert!(said.contains(text), "{said}");
    }
    world.write("good", line(4));
    assert_eq!(world.cli("append good --json").json_lines()[0]["index"], 1);
}

#[test]
fn a_command_that_cannot_do_its_job_says_why_and_exits_with_2() {
    let mut world = World::new();
    world.append(&calls("a", 0..1));
    world.write("pretty", format!("{:#}", json!(call("a", 1))));
    world.write("trace", fs::read(example("pydantic-ai/traces.jsonl")).unwrap());
    world.write("empty", "\n");
    world.write("kept", "what was there before");
    for (line, why) in [
        ("append missing", "cannot read missing"),
        ("append pretty", "on a line of its own"),
        ("append trace", "use `counterfoil import`"),
        ("append empty", "holds nothing to append"),
        ("import policy", "neither JSON nor an OTLP request"),
        ("show b", "no goal with the id or key \"b\""),
        ("prove a 7 -o kept", "the goal has 1 events"),
        ("export b -o kept", "no goal"),
        ("export a -o no/such/directory", "cannot write no/such/directory"),
        ("verify kept --policy trace", "line 1: a line starts with"),
        ("goals --since yesterday", "2026-12-25T10:00:00Z"),
    ] {
        world.cli(line).says(2, why);
    }
    assert_eq!(world.read("kept"), "what was there before");
    Ran::of(world.command("verify kept").env_remove("COUNTERFOIL_POLICY")).says(2, "--policy FILE");
    world.witness.stop().unwrap();
    world.cli("export a").says(2, "no witness answers");
    world.ledger.stop().unwrap();
    world.cli("goals").says(2, "cannot reach the ledger");
}

#[test]
fn consistency_is_checked_between_sizes_and_from_a_kept_proof() {
    let mut world = World::new();
    world.append_witnessed(&calls("a", 0..3));
    world.cli("prove a 1 -o kept").says(0, "");
    world.append_witnessed(&[calls("a", 3..9), calls("b", 0..1)].concat());
    world.ledger.stop().unwrap();
    world.cli("consistency 2 5 --goal a").says(0, "only grew from 2 to 5 events");
    world.cli("consistency kept --goal a").says(0, "only grew from 3 to 9 events");
    world.cli("consistency kept").says(0, "the root log only grew from 1 to 3 heads");
    assert_eq!(world.cli("consistency 1 2 --json").json_lines()[0]["proof"].as_array().unwrap().len(), 1);
    world.cli("consistency 4").says(2, "from 1 to the 3 heads");
    world.cli("consistency kept --goal b").says(2, "another goal");
}

#[test]
fn a_directory_is_guarded_against_the_wrong_use() {
    let mut world = World::new();
    let (ledger, witness) = (world.pair.dir.join("ledger"), world.pair.dir.join("witness"));
    for (service, dir) in [("counterfoil-ledger", &ledger), ("counterfoil-witness", &witness)] {
        assert_eq!(fs::metadata(dir.join("keys")).unwrap().permissions().mode() & 0o777, 0o600);
        let flag = if dir == &ledger { "--origin" } else { "--name" };
        Ran::of(program(service).arg("init").arg(dir).args([flag, "again"])).says(2, "already set up");
        Ran::of(program(service).arg("init").arg(&world.pair.dir).args([flag, "again"])).says(2, "not empty");
        Ran::of(program(service).arg("init").arg(dir.join("new")).args([flag, "x/goal/y/goals"])).says(2, "may not");
    }
    Ran::of(&mut world.pair.ledger(ANY_PORT)).says(2, "in use by another process");
    Ran::of(&mut world.pair.witness(ANY_PORT)).says(2, "in use by another process");
    Ran::of(program("counterfoil-witness").arg("serve").arg(&ledger)).says(2, "not a directory of counterfoil-witness");

    world.witness.stop().unwrap();
    Ran::of(program("counterfoil-witness").arg("serve").arg(&witness).args(["--log", &world.pair.ledger_key]))
        .says(2, "one kind only");
    world.ledger.stop().unwrap();
    world.write("ledger/format", "counterfoil-ledger 3\n");
    Ran::of(&mut world.pair.ledger(ANY_PORT)).says(2, "has format version 3");
}

#[test]
fn a_goals_key_serves_everywhere_and_an_empty_branch_stops_nothing() {
    let world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    let key = counterfoil_tlog::GoalKey::of("a");
    world.cli(&format!("prove {} #0", key.exact())).says(0, "tlog-proof");
    world.cli("stop a --branch= --reason test").says(2, "--branch");
    assert_eq!(world.ledger_json("/v1/goals/a")["events"], 1);

    world.cli("stop a --reason test").says(0, "");
    let child = world.command(&format!("watch {key}")).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut watching = counterfoil::local::Service { child, url: String::new() };
    let mut notices = std::io::BufRead::lines(std::io::BufReader::new(watching.child.stdout.take().unwrap()));
    assert!(notices.next().unwrap().unwrap().contains(r#""goal":"a""#));
}

#[test]
fn status_asks_no_witness_that_nobody_named_and_an_origin_has_no_comma() {
    let world = World::new();
    world.append_witnessed(&calls("a", 0..1));
    world.write("alone", format!("log {}\nquorum none\n", world.pair.ledger_key));
    let said = Ran::of(world.command("status --policy alone").env_remove("COUNTERFOIL_WITNESS")).says(0, "All is well");
    assert!(!said.contains("Alarms"), "{said}");
    world.admin("ledger init other --origin a,b").says(2, "comma");
}
