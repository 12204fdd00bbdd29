//! All that there is in one run.

use std::{
    path::Path,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use counterfoil_ledger::Pace;
use counterfoil_tlog::{Policy, SignerKey, VerifierKey};

use crate::{
    bucket::Bucket,
    dice::Dice,
    disk::Volume,
    executor::Executor,
    host::{DIRECTORY, Host, Role},
    oracle::Oracle,
    process::Process,
};

pub const ORIGIN: &str = "ledger.example";

pub struct World {
    pub dice: Dice,
    pub executor: Arc<Executor>,
    pub oracle: Arc<Oracle>,
    /// The ledgers, and then the witnesses. With a bucket, the last ledger is a spare that starts only at the end.
    pub hosts: Vec<Arc<Host>>,
    pub bucket: Option<Mutex<Bucket>>,
    pub snapshot_commits: u64,
    pub pack_after: Duration,
    pub cache_bytes: u64,
    /// That of the clients, and of requests that are on their way. Nothing happens to it.
    pub outside: Arc<Process>,
    /// Whether the ledgers have yet to be upgraded from version 1, and so pack and retire nothing.
    pub is_old: AtomicBool,
    /// Whether faults still strike.
    pub is_stormy: AtomicBool,
    keys: OnceLock<Keys>,
}

pub struct Keys {
    pub ledger: VerifierKey,
    pub private: SignerKey,
    pub policy: Policy,
    pub paces: Vec<Pace>,
}

impl World {
    /// Two of three worlds have three ledgers on a bucket, and the others one ledger on its disk alone. Each has one or two
    /// witnesses that check goals and a plain one, under a policy that needs one, two or all of them.
    pub fn new(seed: u64) -> Result<Arc<Self>> {
        let (dice, oracle) = (Dice::new(seed), Arc::<Oracle>::default());
        let (executor, has_bucket) = (Executor::new(&dice), !seed.is_multiple_of(3));
        let host = |name: String, role| Host::new(&name, role, Volume::new(&dice), &executor);
        let ledgers = (0..if has_bucket { 4 } else { 1 }).map(|number| host(format!("ledger-{number}"), Role::Ledger));
        let witnesses = (0..=dice.below(2)).map(|number| host(format!("witness-{number}"), Role::GoalWitness));
        let hosts = ledgers.chain(witnesses).chain([host("plain".into(), Role::PlainWitness)]).collect();
        let world = Self {
            hosts,
            bucket: has_bucket.then(Mutex::default),
            snapshot_commits: 10 + dice.below(60),
            pack_after: Duration::from_secs([1, 3, 10, 30][dice.below(4) as usize]),
            cache_bytes: [10_000, 100_000, 1 << 30][dice.below(3) as usize],
            outside: Process::new("clients", &oracle),
            is_old: dice.one_in(3).into(),
            is_stormy: false.into(),
            keys: OnceLock::new(),
            dice,
            executor,
            oracle,
        };
        let keys = world.set_up_directories()?;
        world.keys.get_or_init(|| keys);
        Ok(Arc::new(world))
    }

    fn set_up_directories(&self) -> Result<Keys> {
        let (path, machine) = (Path::new(DIRECTORY), |host: &Host| host.machine(self, &self.outside));
        let first = machine(&self.hosts[0]);
        let ledger = counterfoil_ledger::init(&first, path, ORIGIN, &Default::default())?;
        let private = first.disk.read(&path.join("keys"))?.context("the ledger has no keys")?;
        let (mut policy, mut names) = (format!("log {ledger}\n"), Vec::new());
        for host in &self.hosts[1..] {
            let (machine, name) = (machine(host), &host.name);
            if host.role == Role::Ledger {
                machine.disk.create_directory(path)?;
                machine.disk.replace(&path.join("keys"), &private)?;
                continue;
            }
            let keys = counterfoil_witness::init(
                &machine,
                path,
                &format!("{name}.example"),
                Default::default(),
                &Default::default(),
            )?;
            let key = if host.role == Role::GoalWitness { keys.goals } else { keys.plain };
            policy += &format!("witness {name} {} http://{name}.example\n", key.verifier());
            names.push(name.as_str());
        }
        policy +=
            &format!("group enough {} {}\nquorum enough\n", 1 + self.dice.below(names.len() as u64), names.join(" "));
        let interval = Duration::from_millis([0, 200, 1000, 2500][self.dice.below(4) as usize]);
        let private = SignerKey::parse(str::from_utf8(&private)?.trim())?;
        Ok(Keys { ledger, private, policy: policy.parse()?, paces: vec![Pace { witness: "plain".into(), interval }] })
    }

    pub fn keys(&self) -> &Keys {
        self.keys.get().expect("they are made with the world")
    }

    pub fn ledgers(&self) -> &[Arc<Host>] {
        &self.hosts[..self.hosts.partition_point(|host| host.role == Role::Ledger)]
    }

    pub fn spare(&self) -> Option<&Arc<Host>> {
        self.ledgers().last().filter(|_| self.bucket.is_some())
    }

    /// All but the spare.
    pub fn active_hosts(&self) -> Vec<Arc<Host>> {
        self.hosts.iter().filter(|host| self.spare().is_none_or(|spare| spare.name != host.name)).cloned().collect()
    }

    /// Whether a fault that comes once in so many `times` strikes now.
    pub fn strikes(&self, times: u64) -> bool {
        self.is_stormy.load(Relaxed) && self.dice.one_in(times)
    }

    /// A time of up to so many milliseconds.
    pub fn up_to(&self, milliseconds: u64) -> Duration {
        Duration::from_micros(1 + self.dice.below(1000 * milliseconds))
    }
}
