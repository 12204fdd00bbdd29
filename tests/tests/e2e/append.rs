//! The `Append` stream.

use std::{thread, time::Duration};

use counterfoil_proto::{
    RawAppendRequest,
    event::Event,
    ledger::{AppendRequest, AppendResponse, Reason, Wait},
};
use counterfoil_record::{limits, rebuild_root};
use counterfoil_tlog::SignedCheckpoint;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Code, client::Grpc, transport::Endpoint};
use tonic_prost::ProstCodec;

use crate::world::*;

fn witnessed_root(world: &World, goal: &str) -> counterfoil_tlog::Hash {
    ok(world.ask_witness_of(goal, "checkpoint")).parse::<SignedCheckpoint>().unwrap().claim().root
}

#[test]
fn a_resend_gets_its_first_acknowledgement_in_the_same_batch_later_and_after_a_restart() {
    let mut world = World::new();
    let first = world.append(&[call("a", 0), call("b", 0), call("a", 1), call("a", 0)]);
    assert!(first.iter().map(stored).map(|ack| (ack.index, ack.resent)).eq([
        (0, false),
        (0, false),
        (1, false),
        (0, true)
    ]));
    assert_eq!(leaves(&first[3..]), leaves(&first[..1]));
    for _ in 0..2 {
        let again = world.append_witnessed(&calls("a", 0..2));
        assert!(again.iter().map(stored).map(|ack| (ack.index, ack.resent)).eq([(0, true), (1, true)]));
        assert_eq!(leaves(&again), leaves(&[first[0].clone(), first[2].clone()]));
        assert_eq!(witnessed_root(&world, "a"), rebuild_root(&leaves(&again)));
        world.restart_ledger(&[]);
    }
}

#[test]
fn the_same_id_with_another_body_is_refused_and_the_first_stays() {
    let world = World::new();
    let other_content = Event { content: call("a", 1).content, ..call("a", 0) };
    let acks = world.append(&[call("a", 0), other_content.clone()]);
    let later = world.append(&[other_content, Event { agent: "x".into(), ..call("a", 0) }]);
    for (ack, field) in [(&acks[1], "content.arguments"), (&later[0], "content.arguments"), (&later[1], "agent")] {
        assert!(
            refusal(ack).reason() == Reason::Conflict && refusal(ack).message.contains(&format!("differs in {field};")),
            "{ack:?}"
        );
    }
    let entries = &world.ledger_json("/v1/goals/a/events")["entries"];
    assert_eq!((entries.as_array().unwrap().len(), entries[0]["content"][0]["text"].as_str()), (1, Some("private 0")));
}

#[test]
fn a_malformed_event_is_refused_alone_and_the_stream_goes_on() {
    let world = World::new();
    let request = |events: &[Vec<u8>]| RawAppendRequest {
        events: events.iter().cloned().map(Into::into).collect(),
        wait: 0,
        ..Default::default()
    };
    let (good, timeless) = (|n| call("a", n).encode_to_vec(), Event { time: None, ..call("a", 9) }.encode_to_vec());
    let requests = [request(&[good(0), timeless, vec![0x12, 1, 0xff], good(1)]), request(&[]), request(&[good(2)])];
    let responses: Vec<AppendResponse> = run(async {
        let mut client = Grpc::new(Endpoint::from_shared(world.ledger.url.clone()).unwrap().connect().await.unwrap());
        client.ready().await.unwrap();
        let (request, path) = (
            tonic::Request::new(stream::iter(requests)),
            "/counterfoil.ledger.v1.LedgerService/Append".parse().unwrap(),
        );
        client.streaming(request, path, ProstCodec::default()).await.unwrap().into_inner().try_collect().await.unwrap()
    });
    let [first, empty, last] = &responses[..] else { panic!("{responses:?}") };
    assert_eq!((refusal(&first.acks[1]).field.as_str(), refusal(&first.acks[2]).field.as_str()), ("time", "id"));
    assert_eq!((stored(&first.acks[3]).index, empty.acks.len(), stored(&last.acks[0]).index), (1, 0, 2));
}

#[test]
fn the_largest_content_is_kept_whole_and_more_is_refused_by_its_limit() {
    let world = World::new();
    let sized =
        |number, bytes| Event { content: [("result".to_owned(), "x".repeat(bytes))].into(), ..call("a", number) };
    let acks = append(
        &world.ledger.url,
        &[sized(0, limits::CONTENT_BYTES), sized(1, limits::CONTENT_BYTES + 1)],
        1,
        Wait::Synced,
    );
    assert!(refusal(&acks[1]).message.contains(&limits::CONTENT_BYTES.to_string()));
    world.cli("export a -o a.json").says(0, "");
    world.cli("verify a.json").says(0, "1 field checked");

    let request =
        AppendRequest { events: vec![Event::default(); limits::BATCH_EVENTS + 1], wait: 0, ..Default::default() };
    let mut rpc = world.client().rpc();
    let status = run(async { rpc.append(stream::iter([request])).await?.into_inner().message().await }).unwrap_err();
    assert!(status.code() == Code::InvalidArgument && status.message().contains("16384"), "{status}");
}

#[test]
fn requests_keep_their_order_whatever_their_sizes_and_all_before_a_bad_one_are_answered() {
    let mut world = World::new();
    // A client's share is then 512 KiB, which some of them pass alone.
    world.restart_ledger(&["--max-mib-in-flight", "2"]);
    let kib = [200, 40, 0, 600, 600, 0, 40, 3000, 40, 200];
    let request = |(number, kib): (usize, usize)| AppendRequest {
        events: vec![Event { content: [("result".to_owned(), "x".repeat(kib << 10))].into(), ..call("a", number) }],
        ..Default::default()
    };
    let bad = AppendRequest { events: vec![call("a", 98)], wait: 7, ..Default::default() };
    let requests: Vec<_> = kib.into_iter().enumerate().map(request).chain([bad, request((99, 40))]).collect();
    let mut rpc = world.client().rpc();
    let mut answers: Vec<_> =
        run(async { rpc.append(stream::iter(requests)).await.unwrap().into_inner().collect().await });
    assert_eq!(answers.pop().unwrap().unwrap_err().code(), Code::InvalidArgument);
    assert!(answers.into_iter().map(|answer| stored(&answer.unwrap().acks[0]).index).eq(0..10));
    assert_eq!(stored(&world.append(&[call("a", 100)])[0]).index, 10);
}

#[test]
fn small_requests_that_arrive_together_each_get_their_own_response() {
    let (world, mut sent) = (World::new(), 0);
    // Each has up to three new events, and then maybe a resend and a malformed one. Some ask for more than acknowledgements.
    let request = |number: usize| {
        let mut events = calls("a", sent..sent + number % 4);
        sent += events.len();
        events.extend((number % 5 == 4).then(|| call("a", 0)));
        events.extend((number % 7 == 6).then(Event::default));
        let wait = if number % 499 == 498 { Wait::Witnessed } else { Wait::Synced };
        AppendRequest { events, wait: wait.into(), with_records: number % 301 == 300, ..Default::default() }
    };
    let requests: Vec<_> = (0..2000).map(request).collect();
    let bad = AppendRequest { wait: 7, ..Default::default() };
    let after = AppendRequest { events: vec![call("a", sent)], ..Default::default() };
    let (all, mut rpc) = ([requests.clone(), vec![bad, after]].concat(), world.client().rpc());
    let mut answers: Vec<_> = run(async { rpc.append(stream::iter(all)).await.unwrap().into_inner().collect().await });
    assert_eq!(answers.pop().unwrap().unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(answers.len(), requests.len());

    let mut indexes = 0..;
    for (number, (request, answer)) in requests.iter().zip(answers).enumerate() {
        let acks = answer.unwrap().acks;
        assert_eq!(acks.len(), request.events.len());
        let (new, rest) = acks.split_at(number % 4);
        for ack in new.iter().map(stored) {
            assert_eq!(
                (Some(ack.index), ack.resent, ack.copy.is_some()),
                (indexes.next(), false, request.with_records)
            );
        }
        assert!(number % 5 != 4 || stored(&rest[0]).resent && stored(&rest[0]).index == 0);
        assert!(number % 7 != 6 || refusal(rest.last().unwrap()).field == "goal");
    }
    assert_eq!(world.ledger_json("/v1/goals/a")["events"], sent);
}

#[test]
fn a_read_that_hurries_a_checkpoint_sees_every_acknowledged_event_and_that_is_witnessed() {
    let mut world = World::new();
    world.restart_ledger(&["--checkpoint-interval", "1000ms"]);
    let mut acks = Vec::new();
    for number in 0..20 {
        acks.extend(world.append(&[call("a", number)]));
        assert_eq!(world.ledger_json("/v1/goals/a")["events"], number + 1);
    }
    eventually("the witness catches up", || world.ledger_json("/v1/goals/a")["witnessed_events"] == 20);
    assert_eq!(witnessed_root(&world, "a"), rebuild_root(&leaves(&acks)));
}

#[test]
fn streams_that_append_to_one_goal_at_once_get_one_order_with_no_gap() {
    let world = World::new();
    // Each stream has 200 events of its own, and all race to send the same 50.
    let send = |stream: usize| {
        let own = calls("shared", 1000 * stream..1000 * stream + 200);
        append(&world.ledger.url, &[calls("shared", 9000..9050), own].concat(), 7, Wait::Witnessed)
    };
    let acks: Vec<_> =
        thread::scope(|scope| [0, 1, 2, 3].map(|n| scope.spawn(move || send(n))).map(|t| t.join().unwrap()).into());
    for own in &acks {
        assert!(own[50..].is_sorted_by_key(|ack| stored(ack).index));
        assert_eq!(leaves(&own[..50]), leaves(&acks[0][..50]));
    }
    let mut new: Vec<_> = acks.concat().into_iter().filter(|ack| !stored(ack).resent).collect();
    new.sort_by_key(|ack| stored(ack).index);
    assert!(new.iter().map(|ack| stored(ack).index).eq(0..850));
    assert_eq!(witnessed_root(&world, "shared"), rebuild_root(&leaves(&new)));
}

#[test]
fn a_goal_that_drops_out_of_the_cache_grows_as_if_it_had_stayed() {
    let mut world = World::new();
    world.restart_ledger(&["--goal-cache", "1"]);
    let before = world.append(&calls("quiet", 0..37));
    // 1 MiB holds fewer than 2,000 goals.
    append(
        &world.ledger.url,
        &(0..5000).map(|n| call(&format!("busy-{n}"), 0)).collect::<Vec<_>>(),
        5000,
        Wait::Witnessed,
    );
    let after = world.append_witnessed(&calls("quiet", 30..50));
    assert!(after.iter().map(stored).map(|ack| (ack.index, ack.resent)).eq((30..50).map(|index| (index, index < 37))));
    assert_eq!(witnessed_root(&world, "quiet"), rebuild_root(&[leaves(&before), leaves(&after[7..])].concat()));
}

#[test]
fn a_resend_is_found_when_a_checkpoint_comes_in_the_middle_of_its_request() {
    let mut world = World::new();
    world.restart_ledger(&["--goal-cache", "1"]);
    let before = world.append_witnessed(&calls("a", 0..300));
    // The other goals fill the cache, which forces checkpoints. `a` is used often enough to stay in it.
    let round = |n: usize| (0..500).map(move |m| call(&format!("busy-{n}-{m}"), 0)).chain(calls("a", 299 + n..301 + n));
    let events: Vec<_> = (0..10).flat_map(round).collect();
    let acks = append(&world.ledger.url, &events, events.len(), Wait::Witnessed);
    let pairs: Vec<_> = acks.chunks(502).map(|round| [stored(&round[500]), stored(&round[501])]).collect();
    let placed = pairs.iter().map(|pair| pair.each_ref().map(|ack| (ack.index, ack.resent)));
    assert!(placed.eq((0..10).map(|n| [(299 + n, true), (300 + n, false)])));
    let new: Vec<_> = acks.chunks(502).map(|round| round[501].clone()).collect();
    assert_eq!(witnessed_root(&world, "a"), rebuild_root(&[leaves(&before), leaves(&new)].concat()));
}

#[test]
fn events_that_no_checkpoint_covers_yet_survive_a_kill() {
    let mut world = World::new();
    world.restart_ledger(&["--checkpoint-interval", "1000ms"]);
    let acks = append(&world.ledger.url, &calls("a", 0..30), 1, Wait::Synced);
    let more = world.append(&[call("a", 30), call("b", 0)]);
    world.restart_ledger(&[]);
    assert_eq!(stored(&world.append_witnessed(&[call("a", 30)])[0]).index, 30);
    assert_eq!(witnessed_root(&world, "a"), rebuild_root(&[leaves(&acks), leaves(&more[..1])].concat()));
    world.cli("export b -o b.json").says(0, "");
    world.cli("verify b.json").says(0, "1 event of goal b");
}

#[test]
fn while_the_witness_is_down_events_are_synced_and_only_those_who_wait_for_it_wait() {
    let mut world = World::new();
    world.witness.stop().unwrap();
    let request = AppendRequest { events: calls("waits", 0..1), wait: Wait::Witnessed.into(), ..Default::default() };
    let mut rpc = world.client().rpc();
    let mut waiting = run(rpc.append(stream::iter([request]))).unwrap().into_inner();
    // More than one head can add, and more heads than one push can hold.
    let many: Vec<_> = calls("long", 0..2500).into_iter().chain((0..17_000).map(|n| call(&n.to_string(), 0))).collect();
    let acks = world.append(&many);
    assert_eq!(world.ledger_json("/v1/goals/waits")["witnessed_events"], 0);
    assert!(run(async { tokio::time::timeout(Duration::from_millis(50), waiting.next()).await }).is_err());

    world.restart_witness();
    assert_eq!(stored(&run(waiting.message()).unwrap().unwrap().acks[0]).index, 0);
    eventually("the witness catches up", || world.ask_witness_of("16999", "proof/0").0 == 200);
    assert_eq!(witnessed_root(&world, "long"), rebuild_root(&leaves(&acks[..2500])));
}

#[test]
fn a_stream_whose_answers_are_stuck_is_read_no_further_and_holds_up_nobody() {
    let mut world = World::new();
    let endless = stream::iter((0..).map(|n| AppendRequest {
        events: vec![call("deaf", n)],
        wait: Wait::Witnessed.into(),
        ..Default::default()
    }));
    let mut rpc = world.client().rpc();
    world.witness.stop().unwrap();
    let _never_read = run(rpc.append(endless)).unwrap();
    let size =
        || serde_json::from_str::<serde_json::Value>(&world.ask_ledger("/v1/goals/deaf").1).unwrap()["events"].as_u64();
    eventually("the stream fills its window", || size() >= Some(1024));
    assert_eq!(world.append(&calls("other", 0..3000)).len(), 3000);
    assert!(size() < Some(1100), "{:?}", size());
}

#[test]
fn an_id_that_looks_like_a_mail_address_is_stored_with_a_warning() {
    let world = World::new();
    let about = |number: usize, id: &str| Event { subjects: vec![id.into()], ..call("g", number) };
    let mut opening = crate::goal::opening("g", serde_json::Value::Null);
    if let Some(counterfoil_proto::event::event::Kind::Opened(opened)) = &mut opening.kind {
        opened.person = "Pat <pat@example.org>".into();
    }
    let events =
        [opening, about(0, "ann@example.org"), about(1, "customer-88"), about(2, "tool@1.2"), about(3, "bob@host")];
    let warned =
        world.append(&events).iter().map(|ack| stored(ack).warning.contains("mail address")).collect::<Vec<_>>();
    assert_eq!(warned, [true, true, false, false, false]);

    world.write("events", serde_json::to_string(&about(4, "ann@example.org")).unwrap());
    world
        .cli("append events")
        .says(0, "warning: events, line 1: `person` or `subjects` has what looks like a mail address");
    let request =
        crate::goal::event("g", "ask", "open", serde_json::json!({"tool_call": {"tool": "t"}, "subjects": ["a@b.io"]}));
    assert!(run(world.client().authorize(&request)).unwrap().warning.contains("mail address"));

    let span = serde_json::json!({"traceId": "ab".repeat(16), "spanId": "cd".repeat(8), "name": "s", "startTimeUnixNano": "1",
        "attributes": [{"key": "counterfoil.subject", "value": {"stringValue": "ann@example.org"}}]});
    let body = serde_json::json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).to_string();
    let post = http().post(format!("{}/v1/traces", world.ledger.url)).header("content-type", "application/json");
    assert!(String::from_utf8_lossy(&send(post.body(body)).1).contains("every span is recorded, but `person` or"));
}
