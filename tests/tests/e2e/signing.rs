//! Producers and people sign for their events, and an auditor with their keys sees who signed what.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use counterfoil::{Client, Context, Safeguards};
use counterfoil_proto::event::{Event, Outcome, ToolCall, event::Kind};
use counterfoil_tlog::{Hash, SignerKey};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{goal::*, secured::*, world::*};

pub fn lines(events: &[Event]) -> String {
    events.iter().map(|event| json!(event).to_string() + "\n").collect()
}

/// A request to pay, which needs a person.
pub fn payment(goal: &str) -> Event {
    event(
        goal,
        "pay",
        "open",
        json!({"tool_call": {"tool": "pay", "max_cost": euros(9)}, "content": {"arguments": "{}"}}),
    )
}

impl World {
    /// Makes `NAME.key` for each of `names`, and lists them in `producers`.
    pub fn make_keys(&self, names: &[&str]) {
        let public = names.iter().map(|name| self.cli(&format!("keygen {name} -o {name}.key")).says(0, name));
        self.write("producers", String::from_iter(public));
    }

    pub fn key(&self, name: &str) -> SignerKey {
        SignerKey::parse(self.read(&format!("{name}.key")).trim()).unwrap()
    }

    /// Runs `counterfoil append` on `events`, with the words of `options`.
    pub fn send(&self, events: &[Event], options: &str) -> Ran {
        self.write("events", lines(events));
        self.cli(format!("append events {options}").trim_end())
    }

    /// Exports `goal`, and verifies it with the keys in `producers`.
    fn verify_signed(&self, goal: &str) -> Ran {
        self.export_whole(goal);
        self.cli(&format!("verify {goal}.json --producers producers"))
    }
}

/// The kind and the events of each problem that `verify --producers` finds in `file`.
#[track_caller]
pub fn problems(world: &World, file: &str) -> Value {
    let Ran(status, said) = world.cli(&format!("verify {file} --producers producers --json"));
    let report: Value = serde_json::from_str(&said).unwrap();
    let problems = report["signatures"]["problems"].as_array().unwrap_or_else(|| panic!("{said}"));
    assert_eq!((status, &report["verified"]), (i32::from(!problems.is_empty()), &json!(problems.is_empty())));
    problems.iter().map(|problem| json!([problem["kind"], problem["events"]])).collect()
}

#[test]
fn each_event_answer_and_stop_is_shown_with_who_signed_it_even_after_an_erasure() {
    let world = World::new();
    world.make_keys(&["desk", "clerk", "user-17"]);
    let scope = json!({"approval_threshold": euros(5), "depth": 2});
    world.send(&[opening("g", scope), handover("g", "clerk", "open", json!({}))], "--key desk.key").says(0, "2 events");
    world.send(&[debit("g", "debit", "clerk", 4711)], "--key clerk.key").says(0, "1 event");
    world.authorize(&[payment("g")], "--key desk.key").says(1, "held for user-17");
    let approved = "Signed, in event #9. The answer is about a call of pay by assistant, for at most 9.00 EUR.";
    world.cli("approve g pay --key user-17.key --reason fine").says(0, approved);
    // It is asked again at a later time, and so the record is the first request's.
    world.authorize(&[payment("g")], "--key desk.key").says(0, "warning: the event pay of the goal g was sent before");
    world.cli("stop g --key user-17.key --reason enough --grace 0s").says(1, "Signed, in event #13.");

    let expected = [
        "clerk signs for 1 event: #3",
        "desk signs for 5 events: #0 to #1, #5 to #6, #10",
        "user-17 signs for 2 events: #8, #12",
    ];
    let said = world.verify_signed("g").says(0, "every event is signed, and no chain has a gap");
    assert!(expected.iter().all(|row| said.contains(row)), "{said}");
    world.cli("verify g.json").says(0, "give a producers file");
    let unsalted = Hash::of(&[b"{\"amount\":4711}"]);
    assert!(![unsalted.hex(), unsalted.to_string()].iter().any(|hash| world.read("g.json").contains(hash)));

    world.cli("erase g --reason asked").says(0, "");
    let said = world.verify_signed("g").says(0, "marked as erased");
    assert!(expected.iter().all(|row| said.contains(row)) && !world.read("g.json").contains("4711}"), "{said}");
    let page = ok(world.ask_ledger("/goals/g/signatures"));
    assert!(expected.iter().all(|row| page.contains(row)) && page.contains("no chain has a gap"), "{page}");
}

#[test]
fn what_no_listed_key_signs_for_fails_verify_audit_and_an_extract() {
    let world = World::new();
    world.make_keys(&["desk", "user-17"]);
    let stranger = world.cli("keygen desk -o stranger.key").says(0, "desk+");
    world.send(&[opening("g", json!({"approval_threshold": euros(5)}))], "--key desk.key").says(0, "");
    world.send(&[debit("g", "unsigned", "open", 1)], "").says(0, "");
    world.send(&[debit("g", "strange", "open", 2)], "--key stranger.key").says(0, "");
    world.authorize(&[payment("g")], "--key desk.key").says(1, "held");
    // A producer's key does not answer for a person.
    world.cli("approve g pay --as user-17 --key desk.key").says(0, "a producers file must list this key as");
    world.send(&[opening("fine", json!({}))], "--key desk.key").says(0, "");

    world
        .verify_signed("g")
        .says(1, "REFUSED: goal g is as it was witnessed, but the answer or stop in the name of user-17");
    assert_eq!(problems(&world, "g.json"), json!([["unsigned-order", [8]], ["unknown-key", [3]], ["unsigned", [2]]]));
    world.cli("verify g.json").says(0, "nobody signs for 1 event: #2");
    assert!(ok(world.ask_ledger("/goals/g/signatures")).contains("nobody signs for 1 event: #2"));

    world.export_whole("fine");
    let said = world.cli("audit --since 1h -o audit --producers producers").says(1, "1 of 2 goals in full");
    assert!(said.contains("UNSIGNED    g: nobody signs for 1 event: #2") && !said.contains("fine:"), "{said}");
    assert!(world.read("audit/report.html").contains(stranger.trim()));
    assert!(!world.cli("audit audit").1.contains("UNSIGNED"));

    let incident = world.read("examples/overstep/incident.toml");
    world.write(
        "incident.toml",
        String::from_iter(incident.lines().filter(|it| !it.starts_with("events")).map(|it| format!("{it}\n"))),
    );
    world.cli("extract g --incident incident.toml -o extract.zip").says(0, "");
    world.cli("verify extract.zip --producers producers").says(1, "only a key that is not listed signs for #3");
    world.cli("verify extract.zip --save-report report.html").says(0, "Verified");
    let report = world.read("report.html");
    assert!(
        ["Who signed it", "nobody signs for 1 event: #2", stranger.trim()].iter().all(|it| report.contains(it)),
        "{report}"
    );
}

#[test]
fn signatures_change_no_tree_and_no_verdict() {
    let worlds = [(World::new(), ""), (World::new(), " --key desk.key")];
    let shown = worlds.map(|(world, key)| {
        world.make_keys(&["desk"]);
        world.cli(&format!("append examples/invoice.jsonl examples/overstep/events.jsonl{key}")).says(0, "");
        world.cli(&format!("import examples/pydantic-ai/traces.jsonl{key}")).says(0, "25 events");
        let goals = world.cli("goals --json").json_lines();
        let mut shown = Vec::from_iter(goals.iter().map(|goal| world.shown(goal["goal"].as_str().unwrap())));
        shown.sort_by_key(|goal| goal["goal"].to_string());
        for goal in goals.iter().filter(|_| !key.is_empty()) {
            world.verify_signed(goal["goal"].as_str().unwrap()).says(0, "every event is signed");
        }
        Vec::from_iter(
            shown.iter().map(|it| ["tree", "detached", "findings", "unknown", "score"].map(|part| it[part].clone())),
        )
    });
    assert_eq!(shown[0].len(), 3);
    assert_eq!(shown[0], shown[1]);
}

#[test]
fn a_crashed_producers_tail_is_named_and_sending_it_again_signs_it() {
    let world = World::new();
    world.make_keys(&["desk"]);
    let events = [opening("g", json!({})), debit("g", "first", "open", 1), debit("g", "second", "open", 2)];
    let mut producer =
        world.command("append - --key desk.key").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    producer.stdin.as_mut().unwrap().write_all(lines(&events[..2]).as_bytes()).unwrap();
    eventually("it has signed", || world.cli("events g").1.contains("\"signed\""));
    producer.kill().and(producer.wait()).unwrap();
    world.verify_signed("g").says(0, "Its chain has not ended");

    // What it would have sent in its last moment.
    world.record(&events[2..]);
    world.verify_signed("g").says(1, "The chain of desk breaks off before it, as it does when a producer crashes");
    assert_eq!(problems(&world, "g.json")[0][0], "unsigned-tail");
    world.send(&events, "--key desk.key").says(0, "3 already there");
    world.verify_signed("g").says(0, "every event is signed");
}

#[test]
fn a_request_is_signed_though_its_answer_was_lost_and_one_that_was_erased_raises_no_alarm() {
    let world = World::new();
    world.make_keys(&["desk"]);
    world.send(&[opening("g", json!({"approval_threshold": euros(5)}))], "--key desk.key").says(0, "");
    let (free, held) =
        ([event("g", "free", "open", json!({"tool_call": {"tool": "look", "max_cost": euros(0)}}))], [payment("g")]);
    world.authorize(&free, "").says(0, "allowed");
    world.authorize(&held, "--key desk.key").says(1, "held");
    world.cli("erase g --event pay --reason asked").says(0, "");
    assert!(!world.authorize(&held, "--key desk.key").says(1, "pay: denied").contains("error"));

    world.send(&[close("g")], "--key desk.key").says(0, "");
    world.authorize(&free, "--key desk.key").says(1, "refused, though it was allowed before");
    world.verify_signed("g").says(0, "desk signs for 6 events");
}

#[test]
fn ctrl_c_leaves_nothing_unsigned() {
    let world = World::new();
    world.make_keys(&["desk"]);
    let mut command = world.command("append - --key desk.key --json");
    let mut producer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut input = producer.stdin.take().unwrap();
    input.write_all(lines(&[opening("g", json!({}))]).as_bytes()).unwrap();
    producer.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    kill_process(Pid::from_child(&producer), Signal::INT).unwrap();
    assert_eq!(producer.wait().unwrap().code(), Some(2));
    assert!(!world.verify_signed("g").says(0, "desk signs for 1 event").contains("not ended"));
}

#[test]
fn secrets_that_the_ledger_removes_do_not_stand_in_the_way() {
    let mut world = World::new();
    world.restart_ledger(&["--redact-key", "ssn"]);
    world.make_keys(&["desk", "user-17"]);
    let content =
        json!({"arguments": "{\"password\": 12345678, \"ssn\": \"078-05-1120\", \"to\": \"ann\"}", "result": "fine"});
    let with_secrets = |id, call| event("g", id, "open", json!({"tool_call": call, "content": content}));
    let bound = json!({"argument": "password", "exact": "hunter2"});
    let scope = json!({"intent": {"items": [{"action": "login", "bounds": [bound]}, {"action": "pay"}]}});
    let events = [opening("g", scope), with_secrets("call", json!({"tool": "pay", "outcome": "ok"}))];
    world.send(&events, "--key desk.key").says(0, "the ledger removed 3 secrets");
    world.send(&events, "--key desk.key").says(0, "2 already there");
    world.authorize(&[with_secrets("ask", json!({"tool": "pay"}))], "--key desk.key").says(0, "allowed");
    world.cli("stop g --key user-17.key --grace 0s --reason password=hunter2hunter").says(1, "Signed");
    world.verify_signed("g").says(0, "no chain has a gap");

    // Where nothing is removed, a marker that the sender typed is its own text.
    world.restart_ledger(&["--no-redact"]);
    let typed = json!({"arguments": "{\"saw\": \"[redacted:password]\", \"password\": \"hunter2\"}"});
    let request = event("h", "ask", "open", json!({"tool_call": {"tool": "pay"}, "content": typed}));
    world.record(&[opening("h", json!({}))]);
    world.authorize(&[request], "--key desk.key").says(0, "allowed");
    world.restart_ledger(&["--redact-key", "ssn"]);

    // Whoever sends an erased event again learns no salt, and cannot check it.
    world.cli("erase g --reason asked").says(0, "");
    world.send(&events, "--key desk.key").says(2, "it no longer has content.arguments as it was sent");
}

/// Stands before the ledger at `url`, and replaces `from` with `to` on the way there or `back`. Gives its own URL.
fn tampering_relay(url: &str, from: &'static str, to: &'static str, back: bool) -> String {
    let (listener, ledger) = (TcpListener::bind("127.0.0.1:0").unwrap(), url.trim_start_matches("http://").to_owned());
    let own = format!("http://{}", listener.local_addr().unwrap());
    let pass = move |mut source: TcpStream, mut sink: TcpStream, tampers: bool| {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(size @ 1..) = source.read(&mut bytes) {
            let found = bytes[..size].windows(from.len()).position(|window| tampers && window == from.as_bytes());
            found.into_iter().for_each(|at| bytes[at..at + to.len()].copy_from_slice(to.as_bytes()));
            if sink.write_all(&bytes[..size]).is_err() {
                break;
            }
        }
    };
    std::thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(ledger).unwrap());
        let (near_copy, far_copy) = (near.try_clone().unwrap(), far.try_clone().unwrap());
        std::thread::spawn(move || pass(far_copy, near_copy, back));
        pass(near, far, !back);
    });
    own
}

#[test]
fn a_record_that_is_not_what_was_sent_is_told_of_and_not_signed() {
    let world = World::new();
    world.make_keys(&["desk", "user-17"]);
    let through = |from, to, back| format!("--ledger {}", tampering_relay(&world.ledger.url, from, to, back));
    let events = [opening("g", json!({"approval_threshold": euros(5)})), debit("g", "debit", "open", 9000)];
    let said = "the event debit of the goal g is NOT recorded as it was sent: its record differs in content.arguments";
    world.send(&events, &format!("--key desk.key {}", through(":9000}", ":1000}", false))).says(1, said);
    let call = [debit("g", "other", "open", 1)];
    world
        .send(&call, &format!("--acks acks {}", through("bank.debit", "bank.debut", false)))
        .says(1, "in tool_call.tool");

    world.authorize(&[payment("g")], "--key desk.key").says(1, "held");
    let told_otherwise = format!("--key desk.key {}", through("user-17", "user-18", true));
    world.authorize(&[payment("g")], &told_otherwise).says(2, "the ledger has recorded another decision than it gave");
    let another = format!("--key desk.key {}", through("bank.debit", "bank.query", false));
    let request = event("h", "ask", "open", json!({"tool_call": {"tool": "bank.debit"}}));
    world.record(&[opening("h", json!({}))]);
    assert!(!world.authorize(&[request], &another).says(2, "differs in tool_call.tool").contains("allowed"));
    let answer = format!("reject g pay --key user-17.key --reason too-dear {}", through("too-dear", "too-late", false));
    world.cli(&answer).says(1, "is NOT what you ordered, and is not signed");
    world.export_whole("g");
    assert_eq!(problems(&world, "g.json"), json!([["unsigned-order", [7]], ["unsigned", [1, 3]]]));
}

#[test]
fn the_rust_client_signs_what_it_records_and_asks() {
    let world = World::new();
    world.make_keys(&["desk"]);
    let (troubles, ledger) = (Arc::new(Mutex::new(Vec::new())), world.client());
    let tell = |troubles: Arc<Mutex<Vec<String>>>| {
        move |it: counterfoil::Trouble| troubles.lock().unwrap().push(it.to_string())
    };
    let safeguarded =
        || ledger.with_safeguards(Safeguards::default().signing_with(world.key("desk")), tell(troubles.clone()));
    run(async {
        let client = Client::new(safeguarded(), tell(troubles.clone()));
        let goal = client.begin(opening("g", json!({}))).await.unwrap();
        let call = Kind::ToolCall(ToolCall { tool: "search".into(), ..ToolCall::default() });
        client.ask(goal.context().event(call)).await.unwrap().end(Outcome::Ok, [("result", "found".into())]);
        goal.end(Outcome::Ok, []);
        client.close(Duration::from_secs(60)).await.unwrap();
    });
    assert_eq!(*troubles.lock().unwrap(), [""; 0]);
    let said = world.verify_signed("g").says(0, "desk signs for 5 events");
    assert!(!said.contains("not ended"), "{said}");

    run(async {
        let batches = futures_util::stream::iter([vec![Context::new("g").event(close("g").kind.unwrap())]]);
        safeguarded().append(batches, Default::default(), |_, _| ()).await.unwrap();
    });
    eventually("it tells of what it left", || {
        troubles.lock().unwrap().iter().any(|it| it.contains("1 event") && it.contains("unsigned"))
    });
}

#[test]
fn a_person_signs_without_being_a_writer_and_can_add_nothing_else() {
    let secured = Secured::new();
    let (world, ada) = (&secured.world, secured.person("ada", "overseer"));
    let writer = secured.token("--name desk --role writer --agent assistant --group shop");
    world.make_keys(&["shop", "ada"]);
    let scope = json!({"approval_threshold": euros(5), "approvers": {"items": ["ada"]}});
    world.write("events", lines(&[opening("g", scope)]));
    world.write("request", lines(&[payment("g")]));
    secured.cli(&writer, "append events --key shop.key").says(0, "");
    secured.cli(&writer, "authorize request --key shop.key").says(1, "held for ada");
    secured.cli(&ada, "approve g pay --key ada.key --reason fine").says(0, "Signed");
    secured.cli(&ada, "export g -o g.json").says(0, "");
    world.cli("verify g.json --producers producers").says(0, "ada signs for 1 event");
    secured.cli(&ada, "gate g.json").says(0, "");

    let signature = secured.cli(&ada, "events g 1").json_lines()[0]["event"].clone();
    let post = |edit: &dyn Fn(&mut Value)| {
        let mut event = signature.clone();
        edit(&mut event);
        let request = secured.request(&ada, "POST /v1/signatures").header("content-type", "application/json");
        let (status, body) = send(request.body(json!({"event": event}).to_string()));
        Ran(status.into(), String::from_utf8(body).unwrap())
    };
    post(&|event| *event = json!(debit("g", "debit", "open", 1))).says(400, "must be of the kind signed");
    post(&|event| event["content"] = json!({"note": "anything"})).says(400, "only a goal, a time and the id");
    post(&|event| event["goal"] = json!("new")).says(404, "");
    post(&|_| ()).says(200, "\"index\":1");
}

#[test]
fn keys_and_lists_of_keys_are_read_as_people_save_them_and_mistakes_are_named() {
    let world = World::new();
    world.make_keys(&["desk"]);
    let (key, public) = (world.read("desk.key"), world.read("producers"));
    assert_eq!(world.pair.dir.join("desk.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    world.cli("keygen desk -o desk.key").says(2, "exists");
    world.cli("keygen a+b -o other.key").says(2, "plus sign");
    assert_eq!(world.read("desk.key"), key);

    let as_windows = |text: &str| {
        Vec::from_iter(format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes))
    };
    world.write("windows.key", as_windows(&key));
    world.cli("append examples/invoice.jsonl --key producers").says(2, "that is the public key");
    world.cli("append examples/invoice.jsonl --key policy").says(2, "not a key as `counterfoil keygen` writes one");
    world.cli("append examples/invoice.jsonl --key windows.key").says(0, "6 events appended");
    world.write("producers", as_windows(&format!("# from the platform\n\n  {}  # the desk\n", public.trim())));
    world.verify_signed("invoice-1001").says(0, "desk signs for 6 events");

    for (text, why) in [
        ("", "lists no key"),
        (&key, "private key"),
        (&world.read("policy"), "it is a policy"),
        (&public[1..], "line 1"),
    ] {
        world.write("wrong", text);
        let said = world.cli("verify invoice-1001.json --producers wrong").says(2, why);
        assert!(!said.contains(key.trim().rsplit('+').next().unwrap()), "{said}");
    }
    world.cli("prove invoice-1001 0 -o proof").says(0, "");
    world.cli("verify proof --producers producers").says(2, "--producers goes with an export or an extract");
}
