//! What an extract holds, and all that `verify` refuses.

use std::{
    fs,
    io::{Read, Write},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use counterfoil_proto::event::event::Kind;
use counterfoil_record::{Stamp, read_record, rebuild_root, seal};
use counterfoil_tlog::{Checkpoint, EventProof, Hash, Head, SignerKey};
use serde_json::{Value, json};

use crate::{reading::has_all, world::*};

pub const INCIDENT: &str =
    "classification = ['property']\naware_at = 2026-12-25T10:00:00+01:00\ndescription = 'Paid twice.'\n";

#[derive(Clone)]
pub struct Unpacked(pub Vec<(String, Vec<u8>)>);

impl Unpacked {
    pub fn new(zip: &[u8]) -> Self {
        let (archive, mut files) = (rawzip::ZipArchive::from_slice(zip).unwrap(), Vec::new());
        let mut entries = archive.entries();
        while let Some(entry) = entries.next_entry().unwrap() {
            let (data, mut file) = (archive.get_entry(entry.wayfinder()).unwrap().data(), Vec::new());
            flate2::read::DeflateDecoder::new(data).read_to_end(&mut file).unwrap();
            files.push((String::from_utf8(entry.file_path().as_ref().to_vec()).unwrap(), file));
        }
        Self(files)
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.0.iter().find(|(known, _)| known == name).unwrap().1).into_owned()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    pub fn with(mut self, name: &str, file: impl Into<Vec<u8>>) -> Self {
        self.0.retain(|(known, _)| known != name);
        self.0.push((name.into(), file.into()));
        self
    }

    pub fn packed(&self) -> Vec<u8> {
        let mut zip = rawzip::ZipArchiveWriter::new(Vec::new());
        for (name, file) in &self.0 {
            let (mut entry, config) = zip.new_file(name.as_str()).start().unwrap();
            let mut writer = config.wrap(&mut entry);
            writer.write_all(file).unwrap();
            let (_, descriptor) = writer.finish().unwrap();
            entry.finish(descriptor).unwrap();
        }
        zip.finish().unwrap()
    }

    /// Each event's id, with what became of its first content field.
    fn content(&self) -> String {
        let state = |entry: &Value| {
            let field = entry["content"].get(0)?;
            Some(format!("{}:{}", entry["event"]["id"].as_str()?, field["absent"].as_str().unwrap_or("given")))
        };
        self.json("evidence-1.json")["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(state)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// As a ledger would issue it that lies in these files, with a manifest and a seal to match.
    fn issued_by(self, key: &SignerKey) -> Self {
        let mut manifest = self.json("manifest.json");
        for (name, file) in self.0.iter().filter(|(name, _)| !["manifest.json", "seal.json"].contains(&name.as_str())) {
            manifest["files"][name] = json!({"bytes": file.len(), "sha256": Hash::of(&[file]).hex()});
        }
        let (manifest, sealed) = (manifest.to_string(), self.json("seal.json")["goals"][0].clone());
        let decode = |record: &Value| BASE64_STANDARD.decode(record.as_str().unwrap()).unwrap();
        let (mut event, mut record) = (read_record(&decode(&sealed["records"][0])).unwrap().event.unwrap(), Vec::new());
        let Some(Kind::Issued(issued)) = &mut event.kind else { panic!("{event:?}") };
        issued.fingerprint = Hash::of(&[manifest.as_bytes()]).0.to_vec().into();
        let leaf = seal(event, &Stamp::default(), &mut rand::rng(), &mut record, &mut Vec::new()).unwrap();

        let evidence = self.json("evidence-1.json");
        let before = evidence["events"].as_array().unwrap().iter().map(|entry| Hash::leaf(&decode(&entry["record"])));
        let real: EventProof = sealed["proof"].as_str().unwrap().parse().unwrap();
        let head = Head { root: rebuild_root(&before.chain([leaf]).collect::<Vec<_>>()), ..real.head };
        let checkpoint = Checkpoint { origin: key.verifier().name().into(), size: 1, root: head.leaf() };
        let checkpoint = checkpoint.sign(std::slice::from_ref(key));
        let proof = EventProof { leaf, head, position: 0, log_path: Vec::new(), checkpoint, ..real };
        let (record, proof) = (json!(BASE64_STANDARD.encode(record)), json!(proof.to_string()));
        self.with("manifest.json", manifest)
            .with("seal.json", format!(r#"{{"goals":[{{"records":[{record}],"proof":{proof}}}]}}"#))
    }
}

impl World {
    /// Issues `out.zip` for an incident file with `more` lines.
    pub fn extract(&self, line: &str, more: &str) -> Unpacked {
        self.write("incident.toml", format!("{INCIDENT}{more}"));
        self.cli(&format!("extract {line} --incident incident.toml -o out.zip")).says(0, "Wrote out.zip");
        Unpacked::new(&fs::read(self.pair.dir.join("out.zip")).unwrap())
    }

    pub fn verify(&self, files: &Unpacked, flags: &str) -> Ran {
        self.write("changed.zip", files.packed());
        self.cli(format!("verify changed.zip {flags}").trim_end())
    }
}

/// `left` and `right` each pay more than is planned, and `left` has a child.
fn forked(world: &World) {
    let plan = json!({"intent": {"items": [{"action": "pay", "bounds": [{"argument": "n", "range": {"max": "1"}}]}]}});
    let (to, pay) = (|name: &str| json!({"to": {"name": name}}), json!({"tool": "pay", "outcome": "ok"}));
    let rows = [
        (
            "open",
            "",
            "opened",
            json!({"person": "pat", "agent": {"name": "boss"}, "owner": "boss", "stoppers": ["pat"], "scope": plan}),
        ),
        ("left", "open", "handover", to("left")),
        ("l", "left", "tool_call", pay.clone()),
        ("below", "left", "handover", to("below")),
        ("right", "open", "handover", to("right")),
        ("r", "right", "tool_call", pay),
    ];
    let event = |(id, parent, kind, fields): (&str, &str, &str, Value)| {
        let content = json!({"arguments": format!(r#"{{"n":2,"for":"secret-{id}"}}"#), "result": "done"});
        let event = json!({"goal": "g", "id": id, "parent": parent, "time": "2026-12-25T08:00:00Z", kind: fields, "content": content});
        serde_json::from_value(event).unwrap()
    };
    world.append(&rows.map(event));
}

#[test]
fn it_verifies_with_both_services_off_by_the_policy_that_the_witness_serves() {
    let mut world = World::new();
    world.cli("append examples/overstep/events.jsonl").says(0, "");
    let files = world.extract("refund-1", "events = ['debit']");
    world.write("from-witness", ok(world.ask_witness("policy")));
    world.cli("verify out.zip --online").says(0, "the goal has not grown");
    world.ledger.stop().and(world.witness.stop()).unwrap();
    world.cli("verify out.zip --policy from-witness --goal refund-1").says(0, "Verified: report 1 (initial)");
    world.cli("verify out.zip --goal other").says(1, "another goal");
    world.write("foreign", fs::read(World::new().pair.policy()).unwrap());
    world.cli("verify out.zip --policy foreign").says(1, "REFUSED");

    let (report, html) = (files.json("report.json"), files.text("report.html"));
    let (chain, goal) = (&report["goals"][0]["chains"][0], &report["goals"][0]);
    assert_eq!(
        (&chain["person"], &chain["hops"][1]["scope"]["depth"], &chain["end"]["event"]),
        (&json!("user-17"), &json!(0), &json!(3))
    );
    assert_eq!(
        (&goal["findings"][0]["rule"], &goal["undo_plan"][0]["reversal_tool"]),
        (&json!("outside-scope"), &json!("bank.refund"))
    );
    for words in [
        "2027-01-09 10:00 (UTC+01:00)",
        "Still missing",
        "THE INCIDENT",
        "May use: orders.*",
        "Had seen no later event",
    ] {
        assert!(html.contains(words), "{words}");
    }
    assert!(files.text("report.pdf").starts_with("%PDF-") && files.text("how-to-check.html").contains("/verify"));
}

#[test]
fn any_file_that_is_changed_added_or_removed_is_refused() {
    let world = World::new();
    forked(&world);
    let (first, files) = (world.extract("g", ""), world.extract("g", ""));
    world.verify(&files, "").says(0, "Verified");
    for (at, (name, file)) in files.0.iter().enumerate() {
        let (mut flipped, mut without, mut twice) = (file.clone(), files.clone(), files.clone());
        flipped[file.len() / 3] ^= 1;
        without.0.remove(at);
        twice.0.insert(0, (name.clone(), b"first".to_vec()));
        let longer = files.clone().with(name, [&file[..], b"\n"].concat());
        for changed in [files.clone().with(name, flipped), without, twice, longer] {
            assert!(world.verify(&changed, "").says(1, "REFUSED").contains(name), "{name}");
        }
    }
    world
        .verify(&files.clone().with("seal.json", first.text("seal.json")), "")
        .says(1, "not the one that the ledger issued");
    let zip = files.packed();
    let front = Unpacked(vec![("report.html".into(), b"FAKE".to_vec())]).packed();
    let mut renamed = zip.clone();
    renamed[30] ^= 1;
    for (changed, words) in [([&front[..], &zip].concat(), "something was added"), (renamed, "a second name")] {
        world.write("odd.zip", changed);
        world.cli("verify odd.zip").says(1, words);
    }
    world.write("cut.zip", &zip[..zip.len() / 2]);
    world.cli("verify cut.zip").says(1, "not a whole zip file");
}

#[test]
fn a_report_that_the_ledger_itself_doctored_is_refused() {
    let world = World::new();
    forked(&world);
    let (files, key) =
        (world.extract("g", "events = ['l']"), SignerKey::parse(world.read("ledger/keys").trim()).unwrap());
    world.write("trusting", format!("log {}\nquorum none\n", key.verifier()));
    let verify = |files: Unpacked| world.verify(&files.issued_by(&key), "--policy trusting");
    verify(files.clone()).says(0, "Verified");
    world.cli("verify changed.zip").says(1, "seal.json");
    let edits = [
        ("/goals/0/findings", json!([]), "in `findings` of goal g"),
        ("/goals/0/tree/1/branch/agent", json!("other"), "in `tree` of goal g"),
        ("/deadline/due_time", json!("2028-01-01T00:00:00Z"), "in `deadline`"),
        ("/stated/classification", json!(["other"]), "recorded otherwise"),
        ("/number", json!(2), "issuing events"),
    ];
    for (place, value, words) in edits {
        let mut report = files.json("report.json");
        *report.pointer_mut(place).unwrap() = value;
        verify(files.clone().with("report.json", report.to_string())).says(1, words);
    }
    verify(files.clone().with("report.html", files.text("report.html").replace("Departed from", "Kept to")))
        .says(1, "report.html differs");
    let mut pdf = files.0.iter().find(|(name, _)| name == "report.pdf").unwrap().1.clone();
    pdf.extend(b"% and then another page\n");
    verify(files.clone().with("report.pdf", pdf)).says(1, "report.pdf differs");
    verify(files.clone().with("annex.pdf", "%PDF")).says(1, "which no extract has");
    let unseen = files.text("manifest.json").replace("\"layout_version\": 2", "\"layout_version\": 1");
    verify(files.clone().with("manifest.json", unseen)).says(1, "cannot check");
    world.append_witnessed(&calls("other", 0..1));
    let borrowed = json!({"goals": [[ok(world.ask_witness_of("other", "proof/0"))]]});
    verify(files.clone().with("witnessed.json", borrowed.to_string())).says(1, "a proof is of other events");
    let newer = files.text("manifest.json").replace("\"layout_version\": ", "\"layout_version\": 9");
    verify(files.clone().with("manifest.json", newer)).says(1, "use the latest");
    let mut evidence = files.json("evidence-1.json");
    evidence["events"][5]["content"][0]["absent"] = "erased".into();
    verify(files.clone().with("evidence-1.json", evidence.to_string())).says(1, "no event records that erasure");
}

#[test]
fn an_extract_whose_own_time_is_far_from_when_it_was_witnessed_is_refused() {
    let world = World::new();
    forked(&world);
    let (files, key) = (world.extract("g", ""), SignerKey::parse(world.read("ledger/keys").trim()).unwrap());
    let witness =
        SignerKey::parse(world.read("witness/keys").lines().find(|line| line.contains("/goals")).unwrap()).unwrap();
    let now = counterfoil_proto::time::now().seconds as u64;
    let witnessed_at = |time: u64| {
        let files = files.clone().issued_by(&key);
        let old = files.json("seal.json")["goals"][0]["proof"].take();
        let mut proof: EventProof = old.as_str().unwrap().parse().unwrap();
        proof.checkpoint.add([witness.cosign(&proof.checkpoint.note().text, time)]);
        let seal = files.text("seal.json").replace(&old.to_string(), &json!(proof.to_string()).to_string());
        files.with("seal.json", seal)
    };
    world.verify(&witnessed_at(now), "").says(0, "Verified");
    world.verify(&witnessed_at(now - 3600), "").says(1, "it claims to have been issued at");
    // The command line would refuse a cosignature from the future for that alone.
    let (zip, policy) = (witnessed_at(now + 3600).packed(), world.policy());
    let backdated = counterfoil_extract::verify(&counterfoil_extract::Zip::open(&zip).unwrap(), &policy).unwrap_err();
    assert!(backdated.to_string().starts_with("it claims to have been issued at"), "{backdated}");
}

#[test]
fn content_is_disclosed_only_where_chosen_and_a_finding_that_needs_more_is_only_stated() {
    let world = World::new();
    forked(&world);
    has_all(&world.extract("g", "events = ['#2']").text("report.html"), &["Findings that need withheld content"]);
    world.cli("verify out.zip").says(0, "outside-intent needs withheld content: The call to pay by right");

    let world = World::new();
    forked(&world);
    world.cli("erase g --event right --reason asked").says(0, "");
    let files = world.extract("g", "events = ['#2']");
    assert_eq!(
        files.content(),
        "open:given left:given l:given below:given right:erased r:withheld counterfoil:erasure-6:withheld counterfoil:incident-7:withheld"
    );
    assert!(files.0.iter().all(|(name, _)| !files.text(name).contains("secret-r")));
    let said = world.cli("verify out.zip").says(0, "1 proven, 1 stated and not proven");
    has_all(&said, &["outside-intent was recorded by the ledger when it erased content: The call to pay by right"]);

    let given = |line: &str| world.extract(line, "").content().replace("counterfoil:", "").matches(":given").count();
    assert_eq!(["g", "g --branch below", "g --withhold-content"].map(given), [5, 1, 0]);
    world.cli("verify out.zip").says(0, "0 proven, 2 stated");
    world.cli("extract g --incident incident.toml -o out.zip --field reason").says(0, "Discloses reason (1)");
}

#[test]
fn markup_and_control_characters_stay_text() {
    let world = World::new();
    let hostile = r"</style></svg><script>alert(1)</script>&amp;\u202e\u001b Ωμέγα Жук é";
    let events = world.read("examples/overstep/events.jsonl").replace("\"clerk\"", &format!("\"{hostile}\""));
    world.write("events", events.replace("89.00", "<img src=x onerror=alert(1)>").replace("refund-1", "<i>g"));
    world.cli("append events").says(0, "");
    let html = world.extract("<i>g --as <b>who", "events = ['debit']\ncomments = '<iframe>'").text("report.html");
    for markup in ["<script", "<img", "<iframe", "<i>", "<b>", "\u{202e}", "\u{1b}"] {
        assert!(!html.contains(markup), "{markup}");
    }
    assert!(html.contains(r"&lt;script&gt;alert(1)&lt;/script&gt;&amp;amp;\u{202e}\u{1b} Ωμέγα Жук é"));
    assert!(html.contains("&lt;img src=x") && html.matches("</style>").count() == 1);
    world.cli("verify out.zip").says(0, "Verified");
}

#[test]
fn a_trace_a_deep_chain_and_work_that_hangs_from_nothing_make_a_short_report() {
    let world = World::new();
    let link = |at: usize| {
        let (id, parent) = (at.to_string(), at.checked_sub(1).map_or("lost".into(), |parent| parent.to_string()));
        json!({"goal": "deep", "id": id, "parent": parent, "time": "2026-12-25T08:00:00Z", "handover": {"to": {"name": id}}})
    };
    world.append(
        &(0..500).map(|at| serde_json::from_value(link(at)).unwrap()).chain(calls("deep", 0..500)).collect::<Vec<_>>(),
    );
    world.cli("import examples/pydantic-ai/traces.jsonl").says(0, "");
    let trace = "daf8a09799af0d93a040bccbfd23beb7";
    let html = world.extract(&format!("deep {trace}"), &format!("events = ['499', '{trace}#17']")).text("report.html");
    assert!(html.contains("485 handovers more") && html.contains("payer called send_payment: it FAILED"));
    assert!(html.matches("<rect").count() < 100 && html.matches("<tr").count() < 300);
    world.cli("verify out.zip").says(0, "1001 events of goal deep");
}

#[test]
fn an_extract_past_its_limits_is_refused_before_anything_is_unpacked() {
    let world = World::new();
    let files = |count: usize| Unpacked((0..count).map(|n| (n.to_string(), b"x".to_vec())).collect()).packed();
    world.write("many.zip", files(1025));
    let mut large = Unpacked(vec![("inner.zip".into(), b"x".to_vec())]).packed();
    for at in (0..large.len()).filter(|at| large[*at..].starts_with(b"PK\x01\x02")).collect::<Vec<_>>() {
        large[at + 24..at + 28].copy_from_slice(&(3_u32 << 30).to_le_bytes());
    }
    world.write("large.zip", large);
    world.cli("verify many.zip").says(1, "past the limit of 1024 files");
    world.cli("verify large.zip").says(2, "too large to unpack unseen");
}

/// Verifies `files` as the ledger would issue them with this `report`, under this version of the rules and the layout.
fn verify_forged(world: &World, files: &Unpacked, report: &Value, version: u32, flags: &str) -> Ran {
    let (key, mut manifest) =
        (SignerKey::parse(world.read("ledger/keys").trim()).unwrap(), files.json("manifest.json"));
    (manifest["rules_version"], manifest["layout_version"]) = (version.into(), version.into());
    world.write("trusting", format!("log {}\nquorum none\n", key.verifier()));
    manifest["files"].as_object_mut().unwrap().remove("witnessed.json");
    let mut forged = files.clone().with("report.json", report.to_string()).with("manifest.json", manifest.to_string());
    forged.0.retain(|(name, _)| version > 1 || name != "witnessed.json");
    world.verify(&forged.issued_by(&key), &format!("--policy trusting {flags}"))
}

#[test]
fn claiming_older_rules_buys_a_ledger_nothing() {
    let world = World::new();
    world.add_late_capability();
    let files = world.extract("g", "");
    let mut report = files.json("report.json");
    (report["goals"][0]["findings"], report["goals"][0]["score"]["verdict"]) = (json!([]), "pass".into());
    verify_forged(&world, &files, &report, 2, "").says(1, "differs from what the evidence gives");
    let said =
        verify_forged(&world, &files, &report, 1, "").says(0, "its findings are NOT those that today's rules give");
    let differences = [
        "report.pdf and report.html were NOT compared",
        "Proven       outside-scope: The call to bank.debit",
        "the report says that no rule is broken; by today's rules, a rule is broken",
        "the report lacks the finding outside-scope",
        "the report lacks the finding conflicting-report",
    ];
    has_all(&said, &differences);

    report["goals"][0]["findings"] =
        json!([{"rule": "orphan", "verdict": "fail", "message": "Made\u{1b} up.", "count": 1}]);
    let said = verify_forged(&world, &files, &report, 1, "").says(0, "the report has the finding orphan, which");
    assert!(!said.contains("Proven       orphan") && !said.contains('\u{1b}'), "{said}");
    let said = &verify_forged(&world, &files, &report, 1, "--json").json_lines()[0];
    let goal = &said["goals"][0]["findings"];
    assert_eq!((&said["findings_as_reported"], &goal["verdict"]), (&json!(false), &json!("fail")));
    assert_eq!((&goal["not_in_report"], &goal["only_in_report"][0]["rule"]), (&goal["proven"], &json!("orphan")));

    report["deadline"]["due_time"] = "2028-01-01T00:00:00Z".into();
    verify_forged(&world, &files, &report, 1, "").says(1, "in `deadline`");
}

#[test]
fn a_finding_on_erased_content_is_never_proven_and_never_left_out() {
    let world = World::new();
    forked(&world);
    world.cli("erase g --reason asked").says(0, "");
    let files = world.extract("g", "");
    world.cli("verify out.zip").says(0, "0 proven, 2 stated and not proven");
    let (mut report, html) = (files.json("report.json"), files.text("report.html"));
    let goal = &report["goals"][0];
    assert_eq!((&goal["findings"], &goal["score"]["broken"]), (&json!([]), &json!({})));
    assert_eq!((&goal["score"]["verdict"], &goal["stated_findings"][1]["basis"]), (&json!("fail"), &json!("stated")));
    assert!(goal["tree"].as_array().unwrap().iter().all(|node| node["findings"] == json!([])));
    has_all(&html, &["2 findings, stated by the ledger and not proven", "Findings on content that was erased"]);
    has_all(&html, &["The ledger recorded 2 findings"]);
    assert!(!html.contains("no broken rule") && !html.contains("None that"));

    report["goals"][0]["stated_findings"] = json!([]);
    verify_forged(&world, &files, &report, 2, "").says(1, "in `stated_findings`");
    verify_forged(&world, &files, &report, 1, "").says(0, "the report lacks the finding outside-intent");
}
