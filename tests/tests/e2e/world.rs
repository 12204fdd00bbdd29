//! A ledger and a witness to test against, and short ways to talk to them.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant},
};

use counterfoil::{
    Ledger,
    local::{Pair, Service, program},
};
use counterfoil_proto::{
    event::{Event, Outcome, ToolCall, event::Kind},
    ledger::{Ack, Refusal, Stored, Wait, ack},
    time,
};
use counterfoil_tlog::{GoalKey, Hash, Policy};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn run<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// A loopback address that no other test uses, so that a restarted service finds its port free.
pub fn own_address() -> String {
    let [a, b, c] = [(); 3].map(|()| rand::random_range(1..255_u8));
    if cfg!(target_os = "linux") { format!("127.{a}.{b}.{c}:0") } else { "127.0.0.1:0".into() }
}

pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name)
}

/// Waits for something that must happen. The limit only keeps a failure from hanging.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn call(goal: &str, number: usize) -> Event {
    Event {
        goal: goal.into(),
        id: format!("e{number}"),
        time: Some(time::from_nanos(1_700_000_000_000_000_000 + number as u64)),
        content: [("arguments".to_owned(), format!("private {number}"))].into(),
        kind: Some(Kind::ToolCall(ToolCall {
            tool: "search".into(),
            outcome: Outcome::Ok.into(),
            ..ToolCall::default()
        })),
        ..Event::default()
    }
}

pub fn calls(goal: &str, numbers: Range<usize>) -> Vec<Event> {
    numbers.map(|number| call(goal, number)).collect()
}

pub fn stored(ack: &Ack) -> &Stored {
    let Some(ack::Result::Stored(stored)) = &ack.result else { panic!("not stored: {ack:?}") };
    stored
}

pub fn refusal(ack: &Ack) -> &Refusal {
    let Some(ack::Result::Refusal(refusal)) = &ack.result else { panic!("not refused: {ack:?}") };
    refusal
}

pub fn leaves(acks: &[Ack]) -> Vec<Hash> {
    acks.iter().map(|ack| Hash::try_from(&stored(ack).leaf_hash[..]).unwrap()).collect()
}

pub fn append(url: &str, events: &[Event], batch: usize, wait: Wait) -> Vec<Ack> {
    let (batches, mut all) = (futures_util::stream::iter(events.chunks(batch).map(<[_]>::to_vec)), Vec::new());
    run(async {
        Ledger::connect(url, Default::default()).await?.append(batches, wait, |_, acks| all.extend(acks)).await
    })
    .unwrap();
    all
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap()
}

pub fn send(request: reqwest::RequestBuilder) -> (u16, Vec<u8>) {
    run(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.bytes().await.unwrap().into())
    })
}

pub fn get(url: &str) -> (u16, String) {
    let (status, body) = send(http().get(url));
    (status, String::from_utf8(body).unwrap())
}

#[track_caller]
pub fn ok((status, body): (u16, String)) -> String {
    assert_eq!(status, 200, "{body}");
    body
}

/// What a command did: its exit status, and its output followed by its errors.
#[derive(Debug)]
pub struct Ran(pub i32, pub String);

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self(output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[track_caller]
    pub fn says(self, status: i32, text: &str) -> String {
        assert!(
            self.0 == status && self.1.contains(text),
            "expected {status} and {text:?}, got {} and:\n{}",
            self.0,
            self.1
        );
        self.1
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.says(0, "").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub struct World {
    pub ledger: Service,
    pub witness: Service,
    pub pair: Pair,
    _scratch: TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::within(tempfile::tempdir().unwrap())
    }

    /// With the ledger and the witness that `scratch` has, if it has them.
    pub fn within(scratch: TempDir) -> Self {
        let pair = Pair::prepare(scratch.path()).unwrap();
        if !scratch.path().join("examples").exists() {
            std::os::unix::fs::symlink(example(""), scratch.path().join("examples")).unwrap();
        }
        let (ledger, witness) = pair.start(&own_address(), &own_address()).unwrap();
        Self { ledger, witness, pair, _scratch: scratch }
    }

    /// Kills the ledger if it runs, and starts it again on its address.
    pub fn restart_ledger(&mut self, flags: &[&str]) {
        self.ledger.child.kill().and(self.ledger.child.wait()).unwrap();
        self.ledger =
            Service::start(self.pair.ledger(self.ledger.address()).args(flags).env("RUST_LOG", "off")).unwrap();
    }

    pub fn restart_witness(&mut self) {
        self.witness.child.kill().and(self.witness.child.wait()).unwrap();
        self.witness = Service::start(self.pair.witness(self.witness.address()).env("RUST_LOG", "off")).unwrap();
    }

    pub fn client(&self) -> Ledger {
        run(Ledger::connect(&self.ledger.url, Default::default())).unwrap()
    }

    pub fn append(&self, events: &[Event]) -> Vec<Ack> {
        append(&self.ledger.url, events, 1000, Wait::Synced)
    }

    pub fn append_witnessed(&self, events: &[Event]) -> Vec<Ack> {
        append(&self.ledger.url, events, 1000, Wait::Witnessed)
    }

    pub fn origin(&self) -> &str {
        self.pair.ledger_key.split('+').next().unwrap()
    }

    pub fn policy(&self) -> Policy {
        self.read("policy").parse().unwrap()
    }

    pub fn ask_ledger(&self, route: &str) -> (u16, String) {
        get(&format!("{}{route}", self.ledger.url))
    }

    #[track_caller]
    pub fn ledger_json(&self, route: &str) -> Value {
        serde_json::from_str(&ok(self.ask_ledger(route))).unwrap()
    }

    pub fn ask_witness(&self, route: &str) -> (u16, String) {
        get(&format!("{}/{}/{route}", self.witness.url, Hash::of(&[self.origin().as_bytes()]).hex()))
    }

    pub fn ask_witness_of(&self, goal: &str, route: &str) -> (u16, String) {
        self.ask_witness(&format!("goal/{}/{route}", GoalKey::of(goal)))
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = program("counterfoil");
        command.args(line.split(' ')).current_dir(&self.pair.dir).env_remove("COUNTERFOIL_ORIGIN");
        command.env("COUNTERFOIL_LEDGER", &self.ledger.url).env("COUNTERFOIL_WITNESS", &self.witness.url);
        command.env("COUNTERFOIL_POLICY", self.pair.policy());
        command
    }

    /// Runs `counterfoil` in the world's directory, with the words of `line`.
    pub fn cli(&self, line: &str) -> Ran {
        crate::corpus::keep(&self.pair.dir, line);
        Ran::of(&mut self.command(line))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.pair.dir.join(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.pair.dir.join(name), contents).unwrap();
    }
}

/// Runs one of the services' programs in the world's directory, with the words of `line`.
pub fn service_command(world: &World, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = program(&format!("counterfoil-{}", words.next().unwrap()));
    command.args(words).current_dir(&world.pair.dir);
    command
}

impl World {
    /// Runs a line such as `ledger check ledger`.
    pub fn admin(&self, line: &str) -> Ran {
        Ran::of(&mut service_command(self, line))
    }

    /// Puts the directory `copy` in the place of the stopped service's `dir`.
    pub fn replace(&self, dir: &str, copy: &str) {
        fs::remove_dir_all(self.pair.dir.join(dir)).unwrap();
        assert!(Command::new("cp").args(["-a", copy, dir]).current_dir(&self.pair.dir).status().unwrap().success());
    }

    /// Appends with no second try.
    pub fn try_append(&self, events: &[Event]) -> Result<Vec<Ack>, tonic::Status> {
        let request = futures_util::stream::iter([counterfoil_proto::ledger::AppendRequest {
            events: events.to_vec(),
            wait: 0,
            ..Default::default()
        }]);
        let mut rpc = self.client().rpc();
        run(async { Ok(rpc.append(request).await?.into_inner().message().await?.unwrap().acks) })
    }

    pub fn alarms(&self) -> Vec<Value> {
        serde_json::from_str::<Value>(&ok(self.ask_witness("alarms"))).unwrap()["alarms"].as_array().unwrap().clone()
    }
}
