//! Erasing a goal and issuing its extract, through a real ledger that is first empty and then has much else in it.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::time::Duration;

use counterfoil::{
    Ledger,
    local::{ANY_PORT, Pair},
};
use counterfoil_benches::{OPEN_GOALS, Workload, standard_call};
use counterfoil_proto::{
    event::Event,
    ledger::{EraseRequest, IssueExtractRequest, Wait},
};
use criterion::{BatchSize, Criterion, SamplingMode, criterion_group, criterion_main};
use futures_util::{StreamExt, stream};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const GOAL_EVENTS: usize = 10_000;
const OTHER_EVENTS: usize = 2_000_000;
const INCIDENT: &str = "classification = ['other']\naware_at = 2026-01-01T00:00:00Z\ndescription = 'A benchmark.'";

fn custody(criterion: &mut Criterion) {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a directory");
    let services = Pair::prepare(scratch.path()).and_then(|pair| pair.start(ANY_PORT, ANY_PORT)).expect("services");
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let ledger = runtime.block_on(Ledger::connect(&services.0.url, Default::default())).expect("a connection");
    let append = |events: &mut dyn Iterator<Item = Event>| {
        runtime
            .block_on(ledger.append(stream::iter(events).chunks(1024), Wait::Witnessed, |_, _| ()))
            .expect("appended");
    };
    let new_goal = || {
        let (goal, call) = (rand::random::<u64>().to_string(), standard_call());
        let event = |id: usize| Event { goal: goal.clone(), id: id.to_string(), parent: String::new(), ..call.clone() };
        append(&mut (0..GOAL_EVENTS).map(event));
        goal
    };
    let erase = |goal| {
        let request = EraseRequest { goal, by: "p".into(), reason: "r".into(), ..EraseRequest::default() };
        let erased = runtime.block_on(ledger.rpc().erase(request)).expect("erased").into_inner();
        assert_eq!(erased.goals[0].events as usize, GOAL_EVENTS);
    };
    let extract = |goal| {
        let request = IssueExtractRequest {
            goals: vec![goal],
            incident_file: INCIDENT.into(),
            by: "p".into(),
            ..Default::default()
        };
        let parts = runtime.block_on(ledger.rpc().issue_extract(request)).expect("issued").into_inner();
        assert!(runtime.block_on(parts.all(|part| async move { part.is_ok() })));
    };

    let mut group = criterion.benchmark_group("custody");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.warm_up_time(Duration::from_millis(1)).measurement_time(Duration::from_secs(1));
    group.bench_function("erase, in a new ledger", |bencher| {
        bencher.iter_batched(new_goal, erase, BatchSize::PerIteration)
    });
    let mut workload = Workload::new(0, OPEN_GOALS);
    append(&mut (0..OTHER_EVENTS).map(|_| workload.event().clone()));
    group.bench_function("erase, in a full one", |bencher| {
        bencher.iter_batched(new_goal, erase, BatchSize::PerIteration)
    });
    group.bench_function("extract", |bencher| bencher.iter_batched(new_goal, extract, BatchSize::PerIteration));
}

criterion_group!(benches, custody);
criterion_main!(benches);
