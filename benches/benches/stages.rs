//! The stages one at a time, in process: redacting and sealing an event, committing a batch, and making and checking proofs.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::{sync::Arc, time::Duration};

use counterfoil_benches::{OPEN_GOALS, Workload, standard_call};
use counterfoil_forest::{Edge, Error, Forest, Growth, Store, local_disk};
use counterfoil_ledger::{Ledger, Setup, Tuning};
use counterfoil_proto::event::Event;
use counterfoil_record::{Stamp, seal, validate};
use counterfoil_redact::Redactor;
use counterfoil_service::Machine;
use counterfoil_tlog::{GoalKey, Hash};
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COMMIT_EVENTS: usize = 4096;
const GOAL_EVENTS: u64 = 1_000_000;

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("a directory")
}

fn sealing(criterion: &mut Criterion) {
    let (mut workload, stamp) = (Workload::new(0, OPEN_GOALS), Stamp::default());
    let (mut records, mut content) = (Vec::new(), Vec::new());
    criterion.bench_function("seal/one event", |bencher| {
        let run = |event| {
            records.clear();
            content.clear();
            validate(&event)
                .and_then(|()| seal(event, &stamp, &mut rand::rng(), &mut records, &mut content))
                .expect("sealed")
        };
        bencher.iter_batched(|| workload.event().clone(), run, BatchSize::SmallInput);
    });
}

/// The spans of a real run, as events.
fn spans() -> Vec<Event> {
    let file =
        |number| std::fs::read(format!("{}/../examples/pydantic-ai/00{number}.binpb", env!("CARGO_MANIFEST_DIR")));
    let request =
        counterfoil_traces::from_protobuf(&(0..5).flat_map(|it| file(it).expect("the example")).collect::<Vec<_>>());
    counterfoil_traces::events(request.expect("a request")).map(|span| span.expect("a span").event).collect()
}

fn redacting(criterion: &mut Criterion) {
    let (redactor, standard) = (Redactor::default(), standard_call());
    let arguments = r#"{"url": "https://api.example/v1/orders", "headers": {"Authorization": "Bearer made-up-1"}}"#;
    let secret = Event { content: [("arguments".into(), arguments.into())].into(), ..standard.clone() };
    for (name, events) in
        [("one event", vec![standard]), ("one span", spans()), ("one event with a secret", vec![secret])]
    {
        let mut events = events.iter().cycle();
        criterion.bench_function(&format!("redact/{name}"), |bencher| {
            let next = || events.next().expect("an event").clone();
            bencher.iter_batched_ref(next, |event| redactor.event(event).expect("redacted"), BatchSize::SmallInput);
        });
    }
}

fn committing(criterion: &mut Criterion) {
    let (scratch, mut workload) = (scratch(), Workload::new(0, OPEN_GOALS));
    let (machine, runtime) = (Machine::local(), tokio::runtime::Runtime::new().expect("a runtime"));
    counterfoil_ledger::init(&machine, scratch.path(), "bench.example", &Default::default()).expect("a ledger");
    let setup = Setup {
        machine,
        scheduler: Arc::new(runtime.handle().clone()),
        path: scratch.path(),
        policy: "quorum none".parse().expect("a policy"),
        connect: &|_, _| Ok(None),
        bucket: None,
        is_restored: false,
        paces: &[],
        tuning: Tuning::default(),
        redactor: Redactor::default(),
    };
    let (ledger, sequencer) = Ledger::open(setup).expect("open");
    let (intake, sequencer) = (&ledger.intake, std::thread::spawn(|| sequencer.run()));
    ledger.tasks(&Default::default()).into_iter().for_each(|task| drop(runtime.spawn(task)));
    let mut group = criterion.benchmark_group("commit");
    group.throughput(Throughput::Elements(COMMIT_EVENTS as u64)).sample_size(20);
    group.warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(3));
    group.bench_function("4096 sealed events, synced", |bencher| {
        let sealed = || {
            let mut batch = intake.arrivals(COMMIT_EVENTS, 0);
            (0..COMMIT_EVENTS).for_each(|_| batch.push(Ok(workload.event().clone())));
            batch
        };
        let commit = |batch| runtime.block_on(async { intake.submit(batch).await.synced().await }).expect("committed");
        bencher.iter_batched(sealed, commit, BatchSize::PerIteration);
    });
    drop((runtime, ledger));
    sequencer.join().expect("the sequencer ends");
}

/// One goal of a million events, which came 20 to a head.
fn large_goal(forest: &Forest) -> Result<(), Error> {
    let mut growth = Growth::new(forest, &Edge::load(forest)?);
    let mut tip = growth.create_tree(GoalKey::of("large"), &[], 1).expect("a goal");
    let leaves: Vec<Hash> = (0..GOAL_EVENTS).map(|index| Hash::leaf(&index.to_be_bytes())).collect();
    for added in leaves.chunks(20) {
        growth.integrate(&mut tip, added, &[]);
    }
    growth.add_tree_head(1, Vec::new());
    growth.commit().map(drop)
}

fn proving(criterion: &mut Criterion) {
    let scratch = scratch();
    Store::create(&local_disk(), &scratch.path().join("db")).and_then(|store| store.with(large_goal)).expect("a goal");
    // Opened again, so that it is read from files and not from the write buffer.
    let run = Store::open(&local_disk(), &scratch.path().join("db")).expect("open").with(|forest| {
        let goal = forest.goal(GoalKey::of("large"))?.expect("the goal");
        let checkpoint = forest.last_tree_head()?.checkpoint("bench.example").with(Vec::new());
        let prove =
            || forest.prove_event(&goal, rand::random_range(0..GOAL_EVENTS), checkpoint.clone()).expect("a proof");
        criterion.bench_function("prove/an event among a million", |bencher| bencher.iter(prove));
        criterion.bench_function("prove/consistency up to a million", |bencher| {
            bencher.iter(|| {
                forest.tree(goal.tree_id).consistency(rand::random_range(1..GOAL_EVENTS), GOAL_EVENTS).expect("a proof")
            });
        });
        criterion.bench_function("verify/both paths of an event", |bencher| {
            bencher.iter_batched(prove, |proof| proof.verify_paths().expect("valid"), BatchSize::SmallInput);
        });
        Ok::<_, Error>(())
    });
    run.expect("read");
}

criterion_group!(stages, redacting, sealing, committing, proving);
criterion_main!(stages);
