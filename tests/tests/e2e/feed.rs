//! The feed: what it tells, what it keeps to itself, and following it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Read,
    path::Path,
    process::Command,
};

use counterfoil::local::Service;
use flate2::read::GzDecoder;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    trace::v1::{ResourceSpans, ScopeSpans},
};
use prost::Message;
use serde_json::{Value, json};

use crate::{check::edit_files, goal::*, otlp::post, tenants::*, world::*};

/// Each alert as `TOPIC GOAL RULE`, sorted.
fn told(alerts: &[Value]) -> Vec<String> {
    let words = |alert: &Value| {
        ["topic", "goal", "rule"]
            .map(|field| alert[field].as_str().filter(|it| !it.is_empty()).unwrap_or("-"))
            .join(" ")
    };
    let mut all: Vec<String> = alerts.iter().map(words).collect();
    all.sort();
    all
}

impl World {
    /// The whole feed, once every event so far is judged.
    pub fn alerts(&self) -> Vec<Value> {
        eventually("all is judged", || {
            self.ledger_json("/v1/feed?after=now")["unjudged"].as_str().unwrap_or("0") == "0"
        });
        self.cli("feed --once --json").json_lines()
    }

    fn follow_feed(&self, options: &str, file: &str) -> Service {
        let out = File::create(self.pair.dir.join(file)).unwrap();
        Service { child: self.command(&format!("feed {options}")).stdout(out).spawn().unwrap(), url: String::new() }
    }
}

#[test]
fn every_topic_is_told_once_with_no_content_and_a_follower_misses_none_over_a_crash() {
    let (mut world, flags) = (World::new(), ["--silent-after", "1s"]);
    world.restart_ledger(&flags);
    let _follower = world.follow_feed("--json", "followed");
    let request = |id: &str, most: u32| {
        let call = json!({"tool": id, "max_cost": euros(most)});
        event("asking", id, "open", json!({"tool_call": call, "content": {"arguments": "private input"}}))
    };
    let running =
        json!({"tool_call": {"tool": "sweep", "outcome": "running"}, "content": {"arguments": "private 101"}});
    world.record(&[
        opening("greedy\u{9b}", small_debits()),
        debit("greedy\u{9b}", "debit", "open", 987_654),
        opening("asking", json!({"deny": {"items": ["wipe"]}, "approval_threshold": euros(10)})),
        opening("deaf", json!({})),
        event("deaf", "sweep", "open", running),
    ]);
    world.authorize(&[request("wipe", 1), request("pay", 50)], "").says(1, "pay: held");
    let first = world.alerts();
    assert_eq!(
        told(&first),
        ["denial asking outside-scope", "finding greedy\u{9b} outside-intent", "held asking unapproved"]
    );
    let denial = first.iter().find(|alert| alert["topic"] == "denial").unwrap()["message"].as_str().unwrap();
    assert!(denial.starts_with("The call to wipe by assistant was denied. It is"), "{denial}");
    let held = first.iter().find(|alert| alert["topic"] == "held").unwrap();
    assert_eq!(
        json!([held["tool"], held["agent"], held["approvers"], held["amount"]["micros"], held["event"]["id"]]),
        json!(["pay", "assistant", ["user-17"], "50000000", "pay"])
    );
    for line in [
        "counterfoil_ledger_findings_total{rule=\"outside-intent\"} 1\n",
        "counterfoil_ledger_denials_total{rule=\"outside-scope\"} 1\n",
        "counterfoil_ledger_findings_total{rule=\"outside-scope\"} 0\n",
        "counterfoil_ledger_judge_lag_heads 0\n",
    ] {
        eventually(line, || ok(world.ask_ledger("/metrics")).contains(line));
    }

    // The ledger is killed before it can have judged these, and before the silence and the grace period are over.
    world.authorize(&[request("look", 2)], "").says(0, "allowed");
    world.write("incident.toml", incident_file("private trouble", ""));
    world.cli("incident open asking --incident incident.toml").says(0, "");
    let stop = json!({"by": "user-17", "reason": "private reason", "grace": "1s"}).to_string();
    let order = http().post(format!("{}/v1/goals/deaf/stop", world.ledger.url));
    assert_eq!(send(order.header("content-type", "application/json").body(stop)).0, 200);
    world.record(&[debit("greedy\u{9b}", "stray", "lost", 1)]);
    world.restart_ledger(&flags);
    let has = |world: &World, start: &str| told(&world.alerts()).iter().any(|alert| alert.starts_with(start));
    for start in ["silent", "deadline", "stop_failed", "finding greedy\u{9b} orphan"] {
        eventually(start, || has(&world, start));
    }
    world.ledger.stop().unwrap();
    edit_files(&world.pair.dir.join("ledger/content"), b"private 101", b"private 999");
    world.restart_ledger(&flags);
    eventually("an alarm", || has(&world, "alarm"));

    let all = world.alerts();
    assert_eq!(
        told(&all),
        [
            "alarm deaf -",
            "deadline asking -",
            "denial asking outside-scope",
            "finding greedy\u{9b} orphan",
            "finding greedy\u{9b} outside-intent",
            "held asking unapproved",
            "silent asking -",
            "stop_failed deaf stop-unanswered",
        ]
    );
    eventually("the follower has all", || world.read("followed").matches('\n').count() >= all.len());
    assert_eq!(Ran(0, world.read("followed")).json_lines(), all);
    let cursor = first[2]["cursor"].as_str().unwrap();
    assert_eq!(world.cli(&format!("feed --once --json --after {cursor}")).json_lines(), all[3..]);
    assert_eq!(world.cli("feed --once --after now").says(0, ""), "");
    let text = world.cli("feed --once").says(0, r"finding      greedy\u{9b} #1: outside-intent: ");
    assert!(text.lines().count() == all.len() && !text.contains('\u{9b}'), "{text}");
    let everything = text + &world.read("followed");
    assert!(!everything.contains("private") && !everything.contains("987654"), "{everything}");
    world.cli("feed --after 999").says(2, "no alert with that cursor");
    world.cli("feed --once --after yesterday").says(2, "give the `cursor`");
}

/// The spans of a framework's run in the order in which it sent them, each by itself.
fn spans(run: &str) -> Vec<ResourceSpans> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("traces").join(run)).unwrap();
    let files = BTreeSet::from_iter(files.map(|file| file.unwrap().path()));
    let mut spans = Vec::new();
    for path in files.iter().filter(|path| path.extension().is_some_and(|it| it == "gz")) {
        let mut bytes = Vec::new();
        GzDecoder::new(File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
        for resource in ExportTraceServiceRequest::decode(&bytes[..]).unwrap().resource_spans {
            for (scope, span) in resource.scope_spans.iter().flat_map(|it| it.spans.iter().map(move |span| (it, span)))
            {
                let scope_spans = vec![ScopeSpans { spans: vec![span.clone()], ..scope.clone() }];
                spans.push(ResourceSpans { scope_spans, ..resource.clone() });
            }
        }
    }
    spans
}

#[test]
fn spans_and_parents_that_are_on_their_way_raise_nothing() {
    let (world, spans) = (World::new(), spans("pydantic-ai/invoice"));
    // One copy of the trace stops after each of its spans, so the judge sees every stage of it without a wait for each.
    let send = |copy: usize, spans: &[ResourceSpans]| {
        let mut resource_spans = spans.to_vec();
        resource_spans.iter_mut().for_each(|it| it.scope_spans[0].spans[0].trace_id = vec![copy as u8; 16]);
        let body = ExportTraceServiceRequest { resource_spans }.encode_to_vec();
        assert_eq!(post(&world, "application/x-protobuf", body).0, 200);
    };
    (1..spans.len()).for_each(|copy| send(copy, &spans[..copy]));
    world.record(&[opening("late", json!({})), debit("late", "debit", "clerk", 1)]);
    assert_eq!(told(&world.alerts()), [""; 0]);
    world.cli("goals --rule orphan").says(0, "late");

    spans[1..].chunks(1).for_each(|span| send(1, span));
    (2..spans.len()).for_each(|copy| send(copy, &spans[copy..]));
    let returned = event("late", "back", "clerk", json!({"handover_update": {"state": "returned"}}));
    world.record(&[handover("late", "clerk", "open", json!({})), returned, close("late")]);
    assert_eq!(told(&world.alerts()), [""; 0]);
    assert_eq!(world.cli("goals --state closed --count").says(0, ""), format!("{}\n", spans.len()));
}

#[test]
fn a_finding_is_told_once_however_its_trace_arrives() {
    let world = World::new();
    world.write("ceilings.toml", "['*']\nallow = ['nothing']\nbudget = { tokens = 10 }");
    world.cli("ceilings set ceilings.toml").says(0, "Version 1");
    let mut traces = ["pydantic-ai/invoice", "pydantic-ai/parallel", "openai-agents/invoice"].map(spans).to_vec();
    traces.extend(traces.clone().into_iter().map(|spans| spans.into_iter().rev().collect()));
    for turn in 0..traces.iter().map(Vec::len).max().unwrap() {
        let next = |(spans, copy): (&Vec<ResourceSpans>, u8)| {
            let mut span = spans.get(turn)?.clone();
            span.scope_spans[0].spans[0].trace_id = vec![copy; 16];
            Some(span)
        };
        let resource_spans = traces.iter().zip(1..).filter_map(next).collect();
        let body = ExportTraceServiceRequest { resource_spans }.encode_to_vec();
        assert_eq!(post(&world, "application/x-protobuf", body).0, 200);
        world.alerts();
    }
    let told = told(&world.alerts());
    for copy in 1..=traces.len() {
        let goal = format!("{copy:02x}").repeat(16);
        let findings = world.shown(&goal)["findings"].take();
        let broken = findings.as_array().unwrap().iter().filter(|finding| finding["verdict"] == "fail");
        let broken =
            Vec::from_iter(broken.map(|finding| format!("finding {goal} {}", finding["rule"].as_str().unwrap())));
        assert!(!broken.is_empty());
        for line in told.iter().filter(|line| line.contains(&goal)).chain(&broken) {
            let count = |lines: &[String]| lines.iter().filter(|other| *other == line).count();
            assert!((1..=count(&broken)).contains(&count(&told)), "{line} in:\n{}", world.cli("feed --once").1);
        }
    }
}

#[test]
fn a_reader_who_is_limited_to_a_group_gets_only_its_alerts_and_counts() {
    let tenants = Tenants::new();
    let (secured, ours, root) = (&tenants.secured, tenants.person(json!("ours")), &tenants.root);
    let deadlines = || secured.cli(root, "feed --once").1.matches("  deadline  ").count();
    eventually("the three incidents are told", || deadlines() == 3);
    let all = secured.cli(root, "feed --once --json").json_lines();
    let own = secured.cli(&ours, "feed --once --json").json_lines();
    assert!(told(&all).contains(&"held theirs-goal unapproved".into()));
    assert!(told(&own).contains(&"held ours-goal unapproved".into()));
    assert_eq!(own, Vec::from_iter(all.into_iter().filter(|alert| alert["group"] == "ours")));
    assert_eq!(tenants.leak(&json!(own).to_string()), None);
    assert!(!tenants.shared.iter().any(|hold| json!(own).to_string().contains(hold)));
    for (who, filter, count) in
        [(root, "--all", 4), (root, "--group theirs", 2), (&ours, "--subject ann", 2), (&ours, "--group theirs", 0)]
    {
        assert_eq!(secured.cli(who, &format!("goals --count {filter}")).says(0, ""), format!("{count}\n"), "{filter}");
    }
    secured.cli(&tenants.ours.writer, "feed").says(2, "role");
}

#[test]
fn a_store_from_before_the_feed_is_indexed_and_only_what_is_new_is_told() {
    let scratch = tempfile::tempdir().unwrap();
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("pinned/v1/directories.tar.gz");
    Ran::of(Command::new("tar").arg("-xzf").arg(&archive).current_dir(&scratch)).says(0, "");
    fs::copy(archive.with_file_name("policy"), scratch.path().join("policy")).unwrap();
    let world = World::within(scratch);
    let findings = || Vec::from_iter(told(&world.alerts()).into_iter().filter(|it| !it.starts_with("deadline")));
    let old = findings();
    // What still stands is told: silent work, and a request that lapses now.
    assert!(old.iter().all(|it| it.starts_with("silent") || it == "denial pipeline-1 unapproved"), "{old:?}");
    assert_eq!(world.cli("goals --rule outside-scope --json").json_lines()[0]["goal"], "refund-1");
    assert!(
        world
            .ledger_json("/v1/overview?since=2026-12-01T00:00:00Z&until=2027-12-01T00:00:00Z")
            .to_string()
            .contains("clerk")
    );

    world.record(&[event(
        "refund-1",
        "once-more",
        "look",
        json!({"tool_call": {"tool": "bank.close", "outcome": "ok"}}),
    )]);
    let new = world.alerts().into_iter().filter(|alert| alert["topic"] == "finding");
    assert_eq!(
        Vec::from_iter(new.map(|it| json!([it["rule"], it["event"]["id"]]))),
        [json!(["outside-scope", "once-more"])]
    );
}
