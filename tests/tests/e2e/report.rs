//! What an extract's report says of its submitter, its deadline and its times, and which incident files it is made from.

use std::{fs, path::Path, thread::sleep, time::Duration};

use counterfoil_proto::time;
use counterfoil_tlog::Hash;
use serde_json::json;

use crate::{
    extract::{INCIDENT, Unpacked},
    goal::*,
    reading::has_all,
    secured::Secured,
    world::*,
};

fn case(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("cases/incidents/{name}.toml"))).unwrap()
}

fn issue(world: &World, file: &str) -> Ran {
    world.write("incident.toml", file);
    world.cli("extract refund-1 --incident incident.toml -o out.zip")
}

fn last(world: &World) -> Unpacked {
    world.cli("verify out.zip").says(0, "Verified");
    Unpacked::new(&fs::read(world.pair.dir.join("out.zip")).unwrap())
}

fn overstepped() -> World {
    let world = World::new();
    world.cli("append examples/overstep/events.jsonl").says(0, "");
    world
}

#[test]
fn a_file_with_impossible_times_or_a_mangled_path_opens_nothing() {
    let world = overstepped();
    let contradictions = [
        "affirmed_at lies in the future",
        "incident_to is before incident_from",
        "detected_at is before incident_from",
        "submitted_at is before aware_at",
        "next_report_at is before submitted_at",
    ];
    let cases = [
        (case("aware-in-the-future"), &["line 3: aware_at lies in the future"][..]),
        (case("contradictory-dates").replace("2030", "2999"), &contradictions),
        (case("windows-path"), &["line 4: comments: ", "single quotes"]),
        (case("windows-path").replace("temp", "Users"), &["line 4: ", "single quotes"]),
        (case("windows-path").replace("C:", r"\\server"), &["single quotes"]),
    ];
    for (file, words) in cases {
        has_all(&issue(&world, &file.replace("2037", "2937")).says(2, "incident.toml"), words);
        let body =
            json!({"goals": ["refund-1"], "by": "ada", "incident_file": file.replace("2037", "2937")}).to_string();
        let request =
            http().post(format!("{}/v1/incidents", world.ledger.url)).header("content-type", "application/json");
        assert_eq!(send(request.body(body)).0, 400);
    }
    world.cli("holds").says(0, "No goal is on hold");
    for written in [r"'C:\temp\new'", r#""C:\\temp\\new\nsecond line""#] {
        issue(
            &world,
            &format!(
                "{INCIDENT}comments = {written}\nincident_from = 2026-12-25\nincident_to = 2026-12-25T00:00:00+01:00"
            ),
        )
        .says(0, "");
        assert!(last(&world).text("report.html").contains(r"C:\temp\new"));
    }
}

#[test]
fn the_first_page_names_the_provider_and_the_system_and_never_calls_a_report_late() {
    let world = overstepped();
    issue(&world, &case("chinese-arabic").replace("2026", "2020")).says(0, "by the cautious count");
    let files = last(&world);
    let (html, how) = (files.text("report.html"), files.text("how-to-check.html"));
    let first_page = html.split("The form").next().unwrap();
    has_all(
        first_page,
        &["深圳智能科技有限公司", "Refund Assistant", "by the cautious count", "can end later", "authenticated nobody"],
    );
    assert!(!["issued after", "at the latest", "overdue"].iter().any(|words| first_page.contains(words)));
    has_all(&how, &[&format!("{}/verify", world.witness.url)]);
    // The PDF maps each glyph back to its character.
    has_all(&files.text("report.pdf"), &["<6DF1>", "<0645>", "<1EC5>"]);

    issue(&world, &format!("{INCIDENT}witness_address = 'https://witness.example.org/'")).says(0, "");
    let files = last(&world);
    assert!(files.text("how-to-check.html").contains("https://witness.example.org/verify"));
    assert!(files.0.iter().all(|(name, _)| !files.text(name).contains(world.witness.address())));
}

#[test]
fn a_slip_can_be_corrected_with_a_reason_until_the_first_extract() {
    let world = overstepped();
    let open = |file: &str| {
        world.write("incident.toml", file);
        world.cli("incident open refund-1 --incident incident.toml")
    };
    let id = open(&INCIDENT.replace("2026", "2025").replace("property", "death")).says(0, "2026-01-04T09:00:00Z");
    let id = id.split_whitespace().find(|word| word.starts_with("incident-")).unwrap().trim_end_matches(',');
    has_all(&open(&format!("{INCIDENT}incident = '{id}'")).says(0, "2026-01-04T09:00:00Z"), &["correction = "]);
    open(&format!("{INCIDENT}correction = 'Left over.'")).says(2, "name the incident that it corrects");
    let named = format!("{INCIDENT}incident = '{id}'\n");
    open(&format!("{named}correction = 'Wrong year, and nobody died.'")).says(0, "2027-01-09T09:00:00Z");
    assert_eq!(world.cli("incidents --json").json_lines().len(), 1);

    world.write("incident.toml", INCIDENT);
    world
        .cli("extract refund-1 --incident incident.toml -o out.zip --withhold-content")
        .says(0, "2027-01-09T09:00:00Z");
    let html = last(&world).text("report.html");
    has_all(
        &html,
        &[
            "aware at 2025-12-25 10:00",
            "to “property, aware at 2026-12-25 10:00",
            "Reason: Wrong year, and nobody died.",
        ],
    );

    issue(&world, &format!("{}correction = 'Again.'", named.replace("12-25", "12-26")))
        .says(2, "can no longer be put off");
    issue(&world, &format!("{named}correction = 'Wrong year, and nobody died.'")).says(0, "report 2");
    assert_eq!(last(&world).json("report.json")["corrections"].as_array().unwrap().len(), 1);
}

#[test]
fn events_that_were_first_witnessed_after_awareness_are_remarked_on() {
    let world = World::new();
    world.append_witnessed(&[opening("refund-1", json!({})), debit("refund-1", "early", "open", 1)]);
    let backdated = debit("refund-1", "backdated", "open", 2);
    // A cosignature's time is rounded to the second.
    sleep(Duration::from_millis(1100));
    let aware = time::now();
    sleep(Duration::from_millis(10));
    world.append_witnessed(&[backdated, debit("refund-1", "honest", "open", 3)]);
    issue(&world, &INCIDENT.replace("2026-12-25T10:00:00+01:00", &aware.to_string())).says(0, "");
    let files = last(&world);
    let dates = files.json("report.json")["goals"][0]["dates"].take();
    assert_eq!(dates["after_awareness"], json!({"first_event": 2, "events": 2, "claiming_earlier": 1}));
    assert_eq!([&dates["stretches"][0]["last_event"], &dates["stretches"][1]["first_event"]], [1, 2]);
    let remark =
        "2 of them, from #2 on, were first witnessed after the submitter became aware. Nothing shows that 1 event";
    has_all(&files.text("report.html"), &[remark, "After awareness"]);
    world.cli("verify out.zip").says(0, remark);
}

#[test]
fn a_ledger_that_authenticates_gets_no_remark_on_its_senders() {
    let secured = Secured::new();
    let (writer, officer) = (secured.token("--name w --role writer --agent *"), secured.person("ada", "compliance"));
    secured.cli(&writer, "append examples/overstep/events.jsonl").says(0, "");
    secured.cli(&officer, "extract refund-1 --incident examples/overstep/incident.toml -o out.zip").says(0, "");
    assert!(!last(&secured.world).text("report.html").contains("authenticate"));
    assert!(!secured.world.cli("verify out.zip").1.contains("authenticate"));
}

#[test]
fn a_traces_timeline_has_its_handovers_and_calls_under_the_trees_names() {
    let world = World::new();
    let run = Path::new(env!("CARGO_MANIFEST_DIR")).join("traces/langgraph/swarm");
    let spans = fs::read_dir(run)
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "gz"));
    Ran::of(world.command("import").args(spans)).says(0, "");
    let goal = world.cli("goals --json").json_lines()[0]["goal"].take();
    let facts = world.extract(goal.as_str().unwrap(), "").json("report.json")["goals"][0].take();
    let told =
        Vec::from_iter(facts["timeline"].as_array().unwrap().iter().map(|moment| moment["what"].as_str().unwrap()));
    let nodes = facts["tree"].as_array().unwrap();
    let names = nodes
        .iter()
        .filter(|it| it["event"].is_object())
        .filter_map(|it| it["branch"]["agent"].as_str().or(it["call"]["tool"].as_str()));
    assert!(names.inspect(|name| assert!(told.iter().any(|it| it.contains(name)), "{name}: {told:#?}")).count() > 5);
    assert!(told.len() <= nodes.len() && told.iter().all(|it| !it.contains("took a step")), "{told:#?}");
    assert!(told.iter().any(|it| it.contains("handed work to researcher")), "{told:#?}");
}

/// A verifier compares these files byte for byte. If this fails, what is drawn has changed, and `LAYOUT_VERSION` must rise.
#[test]
fn the_same_evidence_is_drawn_as_it_always_was() {
    let pinned = Path::new(env!("CARGO_MANIFEST_DIR")).join("pinned/v1");
    let (extract, policy) =
        (fs::read(pinned.join("extract.zip")).unwrap(), fs::read_to_string(pinned.join("policy")).unwrap());
    let verified =
        counterfoil_extract::verify(&counterfoil_extract::Zip::open(&extract).unwrap(), &policy.parse().unwrap())
            .unwrap();
    let hashes = [verified.report.as_bytes(), &verified.pdf].map(|file| format!("{:.16}", Hash::of(&[file]).hex()));
    assert_eq!(hashes, ["84e4e417611a9925", "49b7016907c68132"]);
}
