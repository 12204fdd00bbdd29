//! Several ledgers on one bucket, with one witness.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    process::Command,
};

use counterfoil::{
    Ledger,
    local::{Service, program},
};
use counterfoil_proto::{
    event::Event,
    ledger::{Ack, Wait},
};
use counterfoil_record::rebuild_root;
use counterfoil_tlog::SignedCheckpoint;

use super::{relay::Relay, store::Store};
use crate::world::*;

/// The world's own ledger is in the directory `ledger`, and others lie beside it.
pub struct Cluster {
    pub world: World,
    pub store: Store,
}

impl Cluster {
    pub fn new(flags: &[&str]) -> Self {
        Self::moving(World::new(), flags)
    }

    /// A new bucket, beside a world whose ledger is stopped.
    pub fn unmoved(mut world: World) -> Self {
        world.ledger.stop().unwrap();
        Self { world, store: Store::start() }
    }

    /// Moves the world's ledger onto a new bucket.
    pub fn moving(world: World, flags: &[&str]) -> Self {
        let mut cluster = Self::unmoved(world);
        cluster.world.ledger = cluster.start("ledger", flags);
        cluster
    }

    /// A cluster whose ledger reaches the store through a relay.
    pub fn behind_a_relay() -> (Self, Relay) {
        Self::behind_a_relay_with(&[])
    }

    pub fn behind_a_relay_with(flags: &[&str]) -> (Self, Relay) {
        let mut cluster = Self::unmoved(World::new());
        let relay = Relay::to(&cluster.store.server.url);
        cluster.world.ledger = cluster.start_through("ledger", &relay.url, flags);
        (cluster, relay)
    }

    /// The command that serves `dir`, which gets the ledger's keys and nothing else if it is new.
    pub fn command(&self, dir: &str, endpoint: &str) -> Command {
        let place = self.world.pair.dir.join(dir);
        if !place.exists() {
            fs::create_dir(&place).and(fs::copy(self.world.pair.dir.join("ledger/keys"), place.join("keys"))).unwrap();
        }
        let mut command = program("counterfoil-ledger");
        self.store.emulator.point(&mut command, endpoint).current_dir(&self.world.pair.dir);
        command.args(["serve", dir, "--listen", &own_address(), "--policy", "policy", "--bucket"]);
        command.arg(self.store.url("evidence/prod"));
        command
    }

    pub fn start(&self, dir: &str, flags: &[&str]) -> Service {
        self.start_through(dir, &self.store.server.url, flags)
    }

    pub fn start_through(&self, dir: &str, endpoint: &str, flags: &[&str]) -> Service {
        let log =
            File::options().create(true).append(true).open(self.world.pair.dir.join(format!("{dir}.log"))).unwrap();
        Service::start(self.command(dir, endpoint).args(flags).stderr(log))
            .unwrap_or_else(|why| panic!("{why}:\n{}", self.log(dir)))
    }

    /// Serves `dir`, which must refuse to start.
    pub fn refused(&self, dir: &str) -> Ran {
        Ran::of(&mut self.command(dir, &self.store.server.url))
    }

    /// Copies the ledger off the bucket into `dir`.
    pub fn download(&self, dir: &str) -> Ran {
        self.download_through(dir, &self.store.server.url)
    }

    pub fn download_through(&self, dir: &str, endpoint: &str) -> Ran {
        let line = format!("ledger download ledger {dir} --bucket {}", self.store.url("evidence/prod"));
        Ran::of(self.store.emulator.point(&mut service_command(&self.world, &line), endpoint))
    }

    pub fn log(&self, dir: &str) -> String {
        self.world.read(&format!("{dir}.log"))
    }

    pub fn wait_for_log(&self, dir: &str, text: &str) {
        eventually(text, || self.log(dir).contains(text));
    }

    pub fn is_on_disk(&self, dir: &str, text: &str) -> bool {
        !self.world.folders_with(dir, text).is_empty()
    }

    /// Runs `counterfoil` against these ledgers.
    pub fn cli(&self, ledgers: &[&Service], line: &str) -> Ran {
        Ran::of(self.world.command(line).env("COUNTERFOIL_LEDGER", urls(ledgers)))
    }

    /// Requires that the witness has exactly the acknowledged events, each once and in its place, and has seen no fork.
    pub fn require_witnessed(&self, leader: &Service, acks: &[(String, Ack)]) {
        append(&leader.url, &calls("last", 0..1), 1, Wait::Witnessed);
        let mut goals = HashMap::<&str, BTreeMap<u32, Ack>>::new();
        for (goal, ack) in acks {
            assert!(
                goals.entry(goal).or_default().insert(stored(ack).index, ack.clone()).is_none(),
                "two events of {goal} share an index"
            );
        }
        for (goal, acks) in goals {
            let seen: SignedCheckpoint = ok(self.world.ask_witness_of(goal, "checkpoint")).parse().unwrap();
            assert_eq!(seen.claim().root, rebuild_root(&leaves(&acks.into_values().collect::<Vec<_>>())), "{goal}");
        }
        assert_eq!(self.world.alarms(), [] as [serde_json::Value; 0]);
        self.cli(&[leader], "status").says(0, "");
    }

    /// Stops `ledger` once it has all content, and checks its directory.
    pub fn require_sound(&self, dir: &str, ledger: &mut Service, events: usize) {
        ok(get(&format!("{}/v1/goals", ledger.url)));
        assert!(ledger.stop().unwrap().success(), "{}", self.log(dir));
        self.world.admin(&format!("ledger check {dir}")).says(0, &format!("No damage. Events: {events}."));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let files = fs::read_dir(&self.world.pair.dir).unwrap().map(|entry| entry.unwrap().path());
        for log in files.filter(|file| std::thread::panicking() && file.extension().is_some_and(|it| it == "log")) {
            eprintln!("== {}\n{}", log.display(), fs::read_to_string(&log).unwrap());
        }
    }
}

pub fn urls(ledgers: &[&Service]) -> String {
    ledgers.iter().map(|ledger| ledger.url.as_str()).collect::<Vec<_>>().join(",")
}

pub fn client(ledgers: &[&Service]) -> Ledger {
    run(Ledger::connect(&urls(ledgers), Default::default())).unwrap()
}

pub fn leads(ledger: &Service) -> bool {
    get(&format!("{}/readyz", ledger.url)).0 == 200
}

pub fn kill(ledger: &mut Service) {
    ledger.child.kill().and(ledger.child.wait()).unwrap();
}

/// Appends each of `events` in a commit of its own, and returns its goal with its acknowledgement.
pub fn one_by_one(ledger: &Service, events: &[Event]) -> Vec<(String, Ack)> {
    let one = |event: &Event| {
        (event.goal.clone(), append(&ledger.url, std::slice::from_ref(event), 1, Wait::Synced).remove(0))
    };
    events.iter().map(one).collect()
}
