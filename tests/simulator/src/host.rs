//! A machine with a ledger or a witness on it, which is started again whenever it is not running.

use std::{
    future::poll_fn,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use anyhow::Result;
use counterfoil_ledger::{BucketSetup, Ledger, Remote, Scheduler, Setup, Task, Tuning};
use counterfoil_service::{Clock, Machine};
use counterfoil_witness::{Origins, Witness};
use tokio::sync::oneshot;

use crate::{
    bucket::Connection, disk::Volume, executor::Executor, lock, network::Link, process::Process, world::World,
};

/// Where each service has its directory.
pub const DIRECTORY: &str = "data";
/// Noon, so that no run reaches the end of a day.
pub const START_NANOS: u64 = (20_800 * 24 + 12) * 3600 * 1_000_000_000;
/// How long anyone waits for an answer.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ledger,
    GoalWitness,
    PlainWitness,
}

#[derive(Clone)]
pub enum Service {
    Ledger(Box<Ledger>),
    Witness(Arc<Witness>),
}

pub struct Host {
    pub name: String,
    pub role: Role,
    pub volume: Arc<Volume>,
    pub clock: Arc<HostClock>,
    pub is_cut_from_bucket: AtomicBool,
    /// From every other host, and from the clients.
    pub is_cut_off: AtomicBool,
    /// Whether the witness is to be started as restored, from the checkpoint in the file `last`.
    pub is_restored: AtomicBool,
    process: Mutex<Option<Arc<Process>>>,
    service: Mutex<Option<Service>>,
}

pub struct HostClock {
    executor: Arc<Executor>,
    /// By how many seconds it is wrong.
    pub error: AtomicI64,
}

impl Clock for HostClock {
    fn system(&self) -> u64 {
        (START_NANOS + self.executor.now().as_nanos() as u64)
            .saturating_add_signed(self.error.load(Relaxed) * 1_000_000_000)
    }

    fn monotonic(&self) -> Duration {
        self.executor.now()
    }
}

struct ProcessScheduler(Arc<Executor>, Arc<Process>);

impl Scheduler for ProcessScheduler {
    fn sleep(&self, duration: Duration) -> Task {
        self.0.sleep(duration)
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.0.spawn(&self.1, async move { work() });
    }
}

impl Host {
    pub fn new(name: &str, role: Role, volume: Arc<Volume>, executor: &Arc<Executor>) -> Arc<Self> {
        let clock = Arc::new(HostClock { executor: executor.clone(), error: 0.into() });
        let (is_cut_from_bucket, is_cut_off, is_restored, process, service) = Default::default();
        Arc::new(Self {
            name: name.into(),
            role,
            volume,
            clock,
            is_cut_from_bucket,
            is_cut_off,
            is_restored,
            process,
            service,
        })
    }

    pub fn process(&self) -> Option<Arc<Process>> {
        lock(&self.process).clone().filter(|process| process.is_alive())
    }

    /// Its service, once that has started.
    pub fn service(&self) -> Option<Service> {
        self.process().and_then(|_| lock(&self.service).clone())
    }

    pub fn ledger(&self) -> Option<Ledger> {
        if let Service::Ledger(ledger) = self.service()? { Some(*ledger) } else { None }
    }

    pub fn kill(&self) {
        self.process().into_iter().for_each(|process| process.kill());
        drop(lock(&self.service).take());
    }

    pub fn machine(&self, world: &World, process: &Arc<Process>) -> Machine {
        Machine { clock: self.clock.clone(), random: Arc::new(world.dice.clone()), disk: self.volume.mount(process) }
    }

    /// Starts its service, unless that is running or starting.
    pub fn start(self: &Arc<Self>, world: &Arc<World>) {
        if self.process().is_some() {
            return;
        }
        self.kill();
        let process = Process::new(&self.name, &world.oracle);
        *lock(&self.process) = Some(process.clone());
        let (host, world, own) = (self.clone(), world.clone(), process.clone());
        world.executor.clone().spawn(&process, async move {
            let started = if host.role == Role::Ledger {
                host.start_ledger(&world, &own)
            } else {
                host.start_witness(&world, &own)
            };
            match started {
                Ok(service) => *lock(&host.service) = Some(service),
                Err(why) => {
                    tracing::warn!("it does not start: {why:#}");
                    own.kill();
                }
            }
        });
    }

    fn start_ledger(self: &Arc<Self>, world: &Arc<World>, process: &Arc<Process>) -> Result<Service> {
        let (pack_after, cache_bytes) = match world.is_old.load(Relaxed) {
            true => (Duration::from_secs(1 << 32), u64::MAX),
            false => (world.pack_after, world.cache_bytes),
        };
        let bucket = world.bucket.is_some().then(|| BucketSetup {
            allows_old_versions: false,
            url: "sim://bucket".into(),
            backend: Arc::new(Connection { world: world.clone(), host: self.clone(), process: process.clone() }),
            takeover_after: Duration::from_secs(3),
            snapshot_commits: world.snapshot_commits,
            cache_bytes,
        });
        let link = |name: &str| {
            let to = world.hosts.iter().find(|host| host.name == name)?.clone();
            Some(Arc::new(Link { world: world.clone(), from: self.clone(), to }) as Arc<dyn Remote>)
        };
        let (ledger, mut sequencer) = Ledger::open(Setup {
            machine: self.machine(world, process),
            scheduler: Arc::new(ProcessScheduler(world.executor.clone(), process.clone())),
            path: Path::new(DIRECTORY),
            policy: world.keys().policy.clone(),
            connect: &|witness, _| Ok(link(&witness.name)),
            paces: &world.keys().paces,
            bucket,
            is_restored: false,
            tuning: Tuning { pack_after, ..Tuning::default() },
            redactor: Default::default(),
        })?;
        let (executor, own, id) = (world.executor.clone(), process.clone(), world.executor.new_id());
        world.executor.spawn(
            process,
            poll_fn(move |context| {
                let patience = sequencer.poll();
                executor.wake_at(executor.now() + patience, id, context.waker());
                *lock(&own.sequencer) = Some(context.waker().clone());
                Poll::Pending
            }),
        );
        ledger.tasks(&Default::default()).into_iter().for_each(|task| world.executor.spawn(process, task));
        let (failing, own) = (ledger.clone(), process.clone());
        world.executor.spawn(process, async move {
            failing.failed().await;
            own.kill();
        });
        Ok(Service::Ledger(Box::new(ledger)))
    }

    fn start_witness(&self, world: &Arc<World>, process: &Arc<Process>) -> Result<Service> {
        let (keys, restored) = (vec![world.keys().ledger.clone()], self.is_restored.load(Relaxed));
        let (ledgers, logs) = if self.role == Role::GoalWitness {
            (keys, Vec::new())
        } else {
            (Vec::new(), keys.into_iter().map(Into::into).collect())
        };
        let resume_from = Vec::from_iter(restored.then(|| Path::new(DIRECTORY).join("last")));
        let origins = Origins { ledgers, logs, resume_from, restored, ..Origins::default() };
        let witness = Arc::new(Witness::open(&self.machine(world, process), Path::new(DIRECTORY), origins)?);
        self.is_restored.store(false, Relaxed);
        let (recovering, executor) = (witness.clone(), world.executor.clone());
        world.executor.spawn(process, async move {
            loop {
                executor.sleep(Duration::from_secs(5)).await;
                recovering.recover();
            }
        });
        Ok(Service::Witness(witness))
    }

    /// Has its service do `work` after `delay`. `None` if it is out of reach, dies first or takes too long.
    pub async fn call<T: Send + 'static, F: Future<Output = T> + Send>(
        &self,
        delay: Duration,
        work: impl FnOnce(Service) -> F + Send + 'static,
    ) -> Option<T> {
        let (executor, (reply, answer)) = (&self.clock.executor, oneshot::channel());
        let (process, service) = self.process().zip(self.service()).filter(|_| !self.is_cut_off.load(Relaxed))?;
        let (arrival, own) = (executor.sleep(delay), process.clone());
        executor.spawn(&process, async move {
            arrival.await;
            let output = work(service).await;
            if own.is_alive() {
                drop(reply.send(output));
            }
        });
        tokio::select! {
            biased;
            answer = answer => answer.ok(),
            () = executor.sleep(PATIENCE) => None,
        }
    }
}
