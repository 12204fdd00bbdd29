//! Each limit of a request and of a service, and clients that stall.

use std::{
    io::{Read, Write},
    net::TcpStream,
    pin::pin,
};

use counterfoil::{Ledger, local::Service};
use counterfoil_proto::{
    event::Event,
    ledger::{AppendRequest, GetGoalRequest, ListEventsRequest, Reason, WatchRequest},
};
use counterfoil_record::limits;
use flate2::{Compression, write::GzEncoder};
use futures_util::{TryStreamExt, stream};
use serde_json::{Value, json};
use tonic::{Code, codec::CompressionEncoding::Gzip};

use crate::world::*;

/// Sends the start of an HTTP request, and no more.
fn begin(service: &Service, text: &str) -> TcpStream {
    let mut connection = TcpStream::connect(service.address()).unwrap();
    connection.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
    drop(connection.write_all(text.as_bytes()));
    connection
}

fn post(path: &str, length: usize, more: &str) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {length}\r\nConnection: close\r\n{more}\r\n"
    )
}

/// All that comes before the service hangs up.
fn answer(mut connection: TcpStream) -> String {
    let mut answer = Vec::new();
    let ended = connection.read_to_end(&mut answer);
    assert!(!ended.is_err_and(|why| why.kind() == std::io::ErrorKind::WouldBlock), "it never hung up");
    String::from_utf8_lossy(&answer).into()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in {text:.600}");
}

fn with_token(world: &World, name: &str) -> (String, Ledger) {
    let create = format!("ledger token create ledger --name {name} --role writer --role admin --agent * --group g");
    let token = world.admin(&create).says(0, "").trim().to_owned();
    let credentials = counterfoil::Credentials::default().with_token(token.clone()).unwrap();
    (token, run(Ledger::connect(&world.ledger.url, credentials)).unwrap())
}

#[test]
fn each_limit_of_an_event_is_named_and_what_just_fits_is_stored() {
    let scope = |scope: Value| json!({"opened": {"agent": {"name": "a"}, "scope": scope}});
    let bounded = |bounds: Vec<Value>| scope(json!({"intent": {"items": [{"action": "a", "bounds": bounds}]}}));
    let fields = |n: usize| (0..n).map(|n| (n.to_string(), "")).collect::<Value>();
    let cases: [(usize, &dyn Fn(usize) -> Value); 6] = [
        (limits::ID_BYTES, &|n| json!({"parent": "x".repeat(n), "step": {}})),
        (limits::CONTENT_FIELDS, &|n| json!({"content": fields(n), "step": {}})),
        (limits::LIST_ENTRIES, &|n| scope(json!({"deny": {"items": vec!["x"; n]}}))),
        (limits::PATTERN_BYTES, &|n| scope(json!({"deny": {"items": ["x".repeat(n)]}}))),
        (limits::BOUNDS, &|n| bounded(vec![json!({"argument": "a", "exact": "x"}); n])),
        (limits::NUMBER_BYTES, &|n| bounded(vec![json!({"argument": "a", "range": {"max": "9".repeat(n)}})])),
    ];
    let world = World::new();
    for (case, (limit, make)) in cases.into_iter().enumerate() {
        let event = |n: usize| {
            let Event { goal, id, time, .. } = call(&case.to_string(), n);
            Event { goal, id, time, ..serde_json::from_value(make(n)).unwrap() }
        };
        let acks = world.append(&[event(limit), event(limit + 1)]);
        stored(&acks[0]);
        assert_eq!(refusal(&acks[1]).reason(), Reason::TooLarge);
        assert_has(&refusal(&acks[1]).message, &[&format!("limit of {limit}")]);
    }
}

#[test]
fn each_limit_of_an_order_is_named() {
    let world = World::new();
    world.append(&calls("g", 0..1));
    let long = "x".repeat(limits::REASON_BYTES + 1);
    world.cli(&format!("stop g --reason {long}")).says(2, "limit of 65536");
    world.cli(&format!("erase g --reason {long}")).says(2, "limit of 65536");
    world.cli("stop g --reason x --grace 61m").says(2, "to an hour");
    world.cli(&format!("hold {}--reason x", "g ".repeat(limits::HOLD_GOALS + 1))).says(2, "from 1 to 100 goals");
}

#[test]
#[ignore = "takes minutes: `make full-goal`"]
fn a_full_goal_takes_no_more_events() {
    let world = World::new();
    for start in (0..limits::GOAL_EVENTS).step_by(100_000) {
        world.append(&calls("g", start..start + 100_000));
    }
    let acks = world.append(&[call("g", limits::GOAL_EVENTS), call("g", 0)]);
    assert_has(&refusal(&acks[0]).message, &["limit of 4000000"]);
    assert!(stored(&acks[1]).resent);
}

#[test]
fn a_request_that_is_too_large_is_refused_before_it_is_read() {
    let world = World::new();
    for (service, path, limit) in [
        (&world.ledger, "/v1/traces", limits::OTLP_REQUEST_BYTES),
        (&world.ledger, "/v1/logs", limits::OTLP_REQUEST_BYTES),
        (&world.ledger, "/v1/authorize", limits::REQUEST_BYTES),
        (&world.ledger, "/v1/erase", limits::ORDER_BYTES),
        (&world.witness, "/add-checkpoint", 1 << 20),
    ] {
        assert_has(&answer(begin(service, &post(path, limit + 1, ""))), &[" 413 ", &format!("limit of {limit} bytes")]);
    }
    for service in [&world.ledger, &world.witness] {
        let headers = format!("GET /livez HTTP/1.1\r\nHost: localhost\r\nX: {}", "x".repeat(64 << 10));
        assert_has(&answer(begin(service, &headers[..64 << 10])), &[" 431 "]);
    }
    let chunks = stream::iter([1 << 20, 1 << 20, 1].map(|size| std::io::Result::Ok(vec![b' '; size])));
    let unannounced = http().post(format!("{}/v1/erase", world.ledger.url)).header("content-type", "application/json");
    assert_eq!(send(unannounced.body(reqwest::Body::wrap_stream(chunks))).0, 413);

    let refused =
        run(world.client().rpc().get_goal(GetGoalRequest { goal: "x".repeat(limits::ORDER_BYTES) })).unwrap_err();
    assert_eq!(
        (refused.code(), refused.message()),
        (Code::ResourceExhausted, "the request is past the limit of 2097152 bytes; send less at a time")
    );
    let packed = GetGoalRequest { goal: "x".repeat(limits::ORDER_BYTES) };
    assert_has(run(world.client().rpc().send_compressed(Gzip).get_goal(packed)).unwrap_err().message(), &["2097152"]);
    let posing = post("/v1/traces", limits::OTLP_REQUEST_BYTES + 1, "").replace("application/json", "application/grpc");
    assert_has(&answer(begin(&world.ledger, &posing)), &["67108864"]);
    let push = counterfoil_witness_proto::PushRequest { checkpoint: "x".repeat(4 << 20), ..Default::default() };
    let mut witness = run(counterfoil_witness_proto::witness_service_client::WitnessServiceClient::connect(
        world.witness.url.clone(),
    ))
    .unwrap();
    assert_has(run(witness.push(push)).unwrap_err().message(), &["limit of 4194304 bytes"]);
}

#[test]
fn what_is_too_large_once_unpacked_or_too_many_is_refused() {
    let world = World::new();
    let traces = |kind: &str, coding: &str, body: Vec<u8>| {
        let request = http().post(format!("{}/v1/traces", world.ledger.url)).header("content-type", kind);
        let (status, body) = send(request.header("content-encoding", coding).body(body));
        format!("{status} {}", String::from_utf8_lossy(&body))
    };
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(&vec![b' '; 1 << 20]).unwrap();
    assert_has(
        &traces("application/json", "gzip", member.finish().unwrap().repeat(1000)),
        &["413 ", "limit of 67108864 bytes"],
    );
    let mut large = call("g", 0);
    large.content.insert("result".into(), " ".repeat(limits::REQUEST_BYTES));
    let mut packing = world.client().rpc().send_compressed(Gzip);
    let refused = run(async {
        packing
            .append(stream::iter([AppendRequest { events: vec![large], wait: 0, ..Default::default() }]))
            .await?
            .into_inner()
            .message()
            .await
    });
    assert_has(refused.unwrap_err().message(), &["33554432"]);

    let field = |tag: u8, body: Vec<u8>| {
        let mut field = vec![tag];
        prost::encode_length_delimiter(body.len(), &mut field).unwrap();
        [field, body].concat()
    };
    let resource = |attributes: Vec<u8>, spans: usize| {
        field(0x0a, [field(0x0a, attributes), field(0x12, [0x12, 0].repeat(spans))].concat())
    };
    for (body, limit) in [
        (resource(Vec::new(), 100_001), "100000 spans"),
        (resource([0x0a, 0].repeat(1_000_000), 1), "1000000 protobuf messages"),
        (resource(field(0x0a, field(0x0a, vec![b'k'; 1 << 20])), 257), "268435456 bytes for a copy"),
    ] {
        assert_has(&traces("application/x-protobuf", "identity", body), &["400 ", limit]);
    }
    let body = format!(r#"{{"resourceSpans": [{{"resource": {{"attributes": [{}{{}}]}}}}]}}"#, "{},".repeat(1_000_000));
    assert_has(&traces("application/json", "identity", body.into()), &["400 ", "1000000 protobuf messages"]);
}

#[test]
fn a_request_that_stalls_is_ended_and_so_is_a_silent_connection_but_not_a_quiet_stream() {
    let mut world = World::new();
    world.witness.stop().unwrap();
    world.witness = Service::start(
        world.pair.witness(world.witness.address()).args(["--stall-timeout", "1s"]).env("RUST_LOG", "off"),
    )
    .unwrap();
    world.restart_ledger(&["--stall-timeout", "1s"]);
    let (batches, stream) = tokio::sync::mpsc::unbounded_channel();
    let mut acks = run(world.client().rpc().append(tokio_stream::wrappers::UnboundedReceiverStream::new(stream)))
        .unwrap()
        .into_inner();

    let stalled = [(&world.ledger, "/v1/traces"), (&world.witness, "/add-checkpoint")].map(|(service, path)| {
        [post(path, 100, "") + "{", "GET /live".into(), String::new()].map(|text| begin(service, &text))
    });
    for [in_the_body, in_the_head, silent] in stalled {
        assert_has(&answer(in_the_body), &["--stall-timeout"]);
        assert!(!answer(in_the_head).contains(" 200 ") && answer(silent).is_empty());
    }
    for (service, path) in
        [(&world.ledger, "/counterfoil.ledger.v1.LedgerService/GetCheckpoint"), (&world.witness, "/add-checkpoint")]
    {
        let bodiless = post(path, 100, "").replace("application/json", "application/grpc");
        assert_has(&answer(begin(service, &bodiless)), &["--stall-timeout"]);
    }
    world.append_witnessed(&calls("g", 0..1));
    batches.send(AppendRequest { events: calls("g", 1..2), wait: 0, ..Default::default() }).unwrap();
    assert_eq!(stored(&run(acks.message()).unwrap().unwrap().acks[0]).index, 1);
}

#[test]
fn a_client_that_keeps_too_many_streams_open_is_refused_alone() {
    let mut world = World::new();
    world.restart_ledger(&["--max-requests", "8"]);
    let ((_, greedy), (_, other)) = (with_token(&world, "greedy"), with_token(&world, "other"));
    let watch = |ledger: &Ledger| run(ledger.rpc().watch(WatchRequest::default()));
    let open = [watch(&greedy).unwrap(), watch(&greedy).unwrap()];
    let refused = watch(&greedy).unwrap_err();
    assert_eq!(refused.code(), Code::Unavailable);
    assert_has(refused.message(), &["one client may have 2 requests in flight, a quarter of --max-requests"]);
    watch(&other).unwrap();
    drop(open);
    eventually("there is room again", || watch(&greedy).is_ok());
}

#[test]
fn strangers_have_one_share_between_them() {
    let mut world = World::new();
    world.restart_ledger(&["--max-requests", "8"]);
    let (_, known) = with_token(&world, "known");
    let bodiless = post("/counterfoil.ledger.v1.LedgerService/GetCheckpoint", 100, "")
        .replace("application/json", "application/grpc");
    let _stalled = [(); 8].map(|()| begin(&world.ledger, &bodiless));
    eventually("their share is used up", || world.ask_ledger("/v1/checkpoint").0 == 503);
    run(known.rpc().watch(WatchRequest::default())).unwrap();
}

#[test]
fn a_stream_with_too_many_unanswered_events_is_not_read_until_they_are_answered() {
    let mut world = World::new();
    world.witness.stop().unwrap();
    let (size, wait) = (limits::BATCH_EVENTS, counterfoil_proto::ledger::Wait::Witnessed.into());
    // An event that is refused counts too, and costs next to nothing.
    let batch = move |at| AppendRequest {
        events: [calls("g", at..at + 1), vec![Event::default(); size - 1]].concat(),
        wait,
        ..Default::default()
    };
    let mut acks = run(world.client().rpc().append(stream::iter((0..6).map(batch)))).unwrap().into_inner();
    let stored = |world: &World| {
        run(world.client().rpc().get_goal(GetGoalRequest { goal: "g".into() }))
            .map_or(0, |it| it.into_inner().goal.unwrap().events)
    };
    eventually("65,536 events are open", || stored(&world) >= 4);
    world.append(&calls("other", 0..20_000));
    assert_eq!(stored(&world), 4);
    world.restart_witness();
    (0..6).for_each(|_| assert_eq!(run(acks.message()).unwrap().unwrap().acks.len(), size));
}

#[test]
fn a_client_that_stalls_with_large_requests_or_reads_no_answers_holds_up_nobody_else() {
    let mut world = World::new();
    world.restart_ledger(&["--max-mib-in-flight", "64", "--stall-timeout", "600s"]);
    let ((token, slow), (_, other)) = (with_token(&world, "slow"), with_token(&world, "other"));
    let mut large = call("g", 0);
    large.content.insert("result".into(), "x".repeat(15 << 20));
    let append = |ledger: &Ledger, event: &Event| {
        let request = stream::iter([AppendRequest { events: vec![event.clone()], wait: 0, ..Default::default() }]);
        run(async { pin!(ledger.rpc().append(request).await?.into_inner()).try_next().await })
    };
    append(&other, &large).unwrap();
    let bearer = format!("Authorization: Bearer {token}\r\n");
    let sending = post("/v1/traces", 30 << 20, &bearer) + &" ".repeat(9 << 20);
    for request in [sending, format!("GET /v1/goals/g/events HTTP/1.1\r\nHost: localhost\r\n{bearer}\r\n")] {
        let stalled = [(); 2].map(|()| begin(&world.ledger, &request));
        eventually("its share is used up", || {
            append(&slow, &call("g", 1))
                .is_err_and(|why| why.message().contains("16777216 bytes in flight, a quarter of --max-mib-in-flight"))
        });
        append(&other, &call("g", 2)).unwrap();
        let page = run(other.rpc().list_events(ListEventsRequest { goal: "g".into(), ..Default::default() })).unwrap();
        assert_eq!(page.into_inner().entries.len(), 1);
        drop(stalled);
        eventually("there is room again", || append(&slow, &call("g", 1)).is_ok());
    }
}

#[test]
fn a_tree_that_is_larger_than_a_share_arrives_whole_and_gives_its_room_back() {
    let mut world = World::new();
    world.append(&calls("g", 0..5000));
    let whole = run(world.client().tree("g", "")).unwrap().nodes;
    world.restart_ledger(&["--max-mib-in-flight", "1"]);
    let ledger = world.client();
    assert!(whole.len() >= 5000 && run(ledger.tree("g", "")).unwrap().nodes == whole);
    eventually("it can be asked again", || run(ledger.tree("g", "")).is_ok());
}

#[test]
fn connections_past_the_limit_are_told_so() {
    let mut world = World::new();
    world.ledger.stop().unwrap();
    world.witness.stop().unwrap();
    world.witness = Service::start(
        world.pair.witness(world.witness.address()).args(["--max-connections", "4"]).env("RUST_LOG", "off"),
    )
    .unwrap();
    let open = [(); 4].map(|()| begin(&world.witness, ""));
    let (status, said) = get(&format!("{}/metrics", world.witness.url));
    assert_has(&format!("{status} {said}"), &["503 ", "may have 4 connections, by --max-connections"]);
    drop(open);
    let counted = r#"counterfoil_limited_total{limit="connections"} "#;
    eventually("there is room again", || get(&format!("{}/metrics", world.witness.url)).1.contains(counted));
}
