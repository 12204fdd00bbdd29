//! A real ledger and witness in a scratch directory, and what they take of the machine.

use std::{
    fs, io,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use counterfoil::{
    ClientTls, Credentials, Ledger, Witness,
    local::{ANY_PORT, Pair, Service, program},
};
use counterfoil_proto::ledger::ReadFeedRequest;
use counterfoil_tlog::GoalKey;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use crate::rounded;

const SECURED: &str = "tls-cert = 'ledger.pem'\ntls-key = 'ledger.key'\ntls-client-ca = 'ca.pem'\n\
    [[workload]]\nid = 'spiffe://example.org/reviewer'\nroles = ['writer', 'content-auditor']\ngroup = 'load'\n";

/// How often the judge is asked whether it has caught up, and for how long it may make no headway.
const POLL: Duration = Duration::from_millis(50);
const STALL: Duration = Duration::from_secs(120);

/// How far the judge is behind.
#[derive(Clone, Copy)]
pub struct Lag {
    pub heads: u64,
    pub seconds: u64,
}

impl Lag {
    pub fn worse(self, other: Self) -> Self {
        Self { heads: self.heads.max(other.heads), seconds: self.seconds.max(other.seconds) }
    }
}

pub struct Rig {
    pub ledger: Service,
    pub witness: Service,
    pub pair: Pair,
    tls: ClientTls,
    bucket: Option<String>,
    /// Further options for a ledger on the bucket, and another way to that than `AWS_ENDPOINT`.
    pub flags: Vec<String>,
    pub endpoint: Option<String>,
    _scratch: TempDir,
}

pub fn scratch(dir: &Path) -> Result<TempDir> {
    let scratch = tempfile::Builder::new().prefix("counterfoil-load-").tempdir_in(dir);
    let scratch = scratch.context("cannot make a scratch directory")?;
    // Or the file system would free the last run's blocks in the middle of this one.
    rustix::fs::syncfs(fs::File::open(dir)?)?;
    Ok(scratch)
}

impl Rig {
    fn new(ledger: Service, witness: Service, pair: Pair, scratch: TempDir) -> Self {
        let (tls, bucket, flags, endpoint) = Default::default();
        Self { ledger, witness, pair, tls, bucket, flags, endpoint, _scratch: scratch }
    }

    pub fn start(dir: &Path) -> Result<Self> {
        let scratch = scratch(dir)?;
        let pair = Pair::prepare(scratch.path())?;
        let (ledger, witness) = pair.start(ANY_PORT, ANY_PORT)?;
        Ok(Self::new(ledger, witness, pair, scratch))
    }

    /// The same with the two services in the folder `programs`. These cannot be started again.
    pub fn start_other(dir: &Path, programs: &Path) -> Result<Self> {
        let scratch = scratch(dir)?;
        let init = |service: &str, flag: &str| {
            let (program, data) = (programs.join(format!("counterfoil-{service}")), scratch.path().join(service));
            let output =
                Command::new(&program).arg("init").arg(data).args([flag, &format!("localhost/{service}")]).output();
            let output = output.with_context(|| format!("cannot run {}", program.display()))?;
            ensure!(output.status.success(), "{}: {}", program.display(), String::from_utf8_lossy(&output.stderr));
            Ok(String::from_utf8(output.stdout)?.lines().map(str::to_owned).collect::<Vec<_>>())
        };
        let pair = Pair {
            dir: scratch.path().to_owned(),
            ledger_key: init("ledger", "--origin")?.pop().context("the ledger has no key")?,
            witness_keys: init("witness", "--name")?.try_into().ok().context("the witness needs two keys")?,
        };
        let start = |program: &str, own: Command| {
            Service::start(Command::new(programs.join(program)).args(own.get_args()).env("RUST_LOG", "warn"))
        };
        let witness = start("counterfoil-witness", pair.witness(ANY_PORT))?;
        let (ledger_key, witness_key, url) = (&pair.ledger_key, &pair.witness_keys[1], &witness.url);
        fs::write(pair.policy(), format!("log {ledger_key}\nwitness local {witness_key} {url}\nquorum local\n"))?;
        let ledger = start("counterfoil-ledger", pair.ledger(ANY_PORT))?;
        Ok(Self::new(ledger, witness, pair, scratch))
    }

    /// `command`, which serves a ledger, with the bucket if there is one.
    fn on_bucket(&self, mut command: Command) -> Command {
        command.env("RUST_LOG", "warn").envs(self.endpoint.iter().map(|url| ("AWS_ENDPOINT", url)));
        command.args(self.bucket.iter().flat_map(|bucket| ["--bucket", bucket])).args(&self.flags);
        command
    }

    fn serve(&self) -> Command {
        self.on_bucket(self.pair.ledger(self.ledger.address()))
    }

    /// Compacts the running ledger, and returns how many seconds that took.
    pub fn compact(&self) -> Result<f64> {
        let (mut command, started) = (program("counterfoil-ledger"), Instant::now());
        command.arg("compact").arg(self.pair.dir.join("ledger")).stdout(Stdio::null());
        ensure!(command.status()?.success(), "compact failed");
        Ok(rounded(started.elapsed().as_secs_f64()))
    }

    /// Starts the ledger again on a new prefix of `bucket`.
    pub fn move_onto(&mut self, bucket: &str) -> Result<()> {
        self.bucket = Some(format!("{}/load-{:016x}", bucket.trim_end_matches('/'), rand::random::<u64>()));
        self.ledger.stop()?;
        self.ledger = Service::start(&mut self.serve())?;
        Ok(())
    }

    /// A standby that starts with only the keys.
    pub fn new_machine(&self) -> Result<Service> {
        let (dir, mut command) = (self.pair.dir.join("standby"), program("counterfoil-ledger"));
        fs::create_dir(&dir).and(fs::copy(self.pair.dir.join("ledger/keys"), dir.join("keys")))?;
        command.arg("serve").arg(dir).args(["--listen", ANY_PORT, "--policy"]).arg(self.pair.policy());
        Service::start(&mut self.on_bucket(command))
    }

    /// Starts the ledger again, so that it answers only one workload, over mutual TLS.
    pub fn secure(&mut self) -> Result<()> {
        let (file, mut about) = (|name: &str| self.pair.dir.join(name), CertificateParams::default());
        about.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        about.distinguished_name.push(DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(about, KeyPair::generate()?)?;
        for name in ["ledger", "reviewer"] {
            let (mut about, key) = (CertificateParams::new(["127.0.0.1".to_owned()])?, KeyPair::generate()?);
            about.subject_alt_names.push(SanType::URI(format!("spiffe://example.org/{name}").try_into()?));
            fs::write(file(&format!("{name}.pem")), about.signed_by(&key, &authority)?.pem())?;
            fs::write(file(&format!("{name}.key")), key.serialize_pem())?;
        }
        fs::write(file("ca.pem"), authority.pem()).and(fs::write(file("ledger.toml"), SECURED))?;
        self.tls =
            ClientTls::default().trusting(file("ca.pem"), None)?.showing(file("reviewer.pem"), file("reviewer.key"))?;
        self.ledger.stop()?;
        self.ledger = Service::start(self.serve().arg("--config").arg(file("ledger.toml")))?;
        Ok(())
    }

    /// Kills both services, and starts them again, one after the other.
    pub fn crash(&mut self) -> Result<()> {
        for service in [&mut self.ledger, &mut self.witness] {
            service.child.kill().and(service.child.wait())?;
        }
        self.witness = Service::start(self.pair.witness(self.witness.address()).env("RUST_LOG", "warn"))?;
        self.ledger = Service::start(&mut self.serve())?;
        Ok(())
    }

    /// A connection of its own to the ledger.
    pub async fn connect(&self) -> Result<Channel> {
        Ok(self.tls.connect(&Endpoint::from_shared(self.ledger.url.clone())?).await?)
    }

    pub async fn client(&self) -> Result<Ledger> {
        Ok(Ledger::connect(&self.ledger.url, Credentials::new(self.tls.clone())).await?)
    }

    /// As the ledger's metrics give it. `None` for a ledger that does not judge.
    pub async fn lag(&self) -> Result<Option<Lag>> {
        let answer = self.tls.http().build()?.get(format!("{}/metrics", self.ledger.url)).send().await?;
        let metrics = answer.error_for_status()?.text().await?;
        let gauge = |name: &str| metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        let both = gauge("counterfoil_ledger_judge_lag_heads").zip(gauge("counterfoil_ledger_judge_lag_seconds"));
        Ok(both.map(|(heads, seconds)| Lag { heads, seconds }))
    }

    /// Waits until the judge has followed every head, and returns how long that took.
    pub async fn until_judged(&self) -> Result<Duration> {
        let (started, mut least) = (Instant::now(), (u64::MAX, Instant::now()));
        while let heads @ 1.. = self.lag().await?.context("the ledger does not judge")?.heads {
            least = if heads < least.0 { (heads, Instant::now()) } else { least };
            ensure!(least.1.elapsed() < STALL, "the judge stays {heads} heads behind");
            tokio::time::sleep(POLL).await;
        }
        Ok(started.elapsed())
    }

    /// How many alerts the feed has.
    pub async fn alerts(&self) -> Result<u64> {
        let (mut rpc, mut after, mut alerts) = (self.client().await?.rpc(), String::new(), 0);
        loop {
            let page = rpc.read_feed(ReadFeedRequest { after, page_size: 1000, wait: None }).await?.into_inner();
            (after, alerts) = (page.cursor, alerts + page.alerts.len() as u64);
            if page.caught_up {
                return Ok(alerts);
            }
        }
    }

    /// How many seconds the command line takes.
    pub fn time(&self, arguments: &[&str]) -> Result<f64> {
        let (mut command, started) = (program("counterfoil"), Instant::now());
        command.args(arguments).args(["--ledger", &self.ledger.url]).env("COUNTERFOIL_POLICY", self.pair.policy());
        ensure!(command.current_dir(&self.pair.dir).stdout(Stdio::null()).status()?.success(), "{arguments:?} failed");
        Ok(rounded(started.elapsed().as_secs_f64()))
    }

    pub fn witness(&self) -> Result<Witness> {
        let origin = self.pair.ledger_key.split('+').next().unwrap_or_default();
        Ok(Witness::new(&self.witness.url, origin, &ClientTls::default())?)
    }

    /// Each goal with its size, as the witness has it. They must add up to `events`.
    pub async fn witnessed(&self, events: u64) -> Result<Vec<(GoalKey, u64)>> {
        let (witness, mut goals, mut token) = (self.witness()?, Vec::new(), String::new());
        loop {
            let page = witness.goals(&[("page_size", "1000".into()), ("page_token", token)]).await?;
            for goal in page.goals {
                goals.push((goal.key.parse()?, goal.events));
            }
            token = page.next_page_token;
            if token.is_empty() {
                break;
            }
        }
        let witnessed: u64 = goals.iter().map(|(_, events)| events).sum();
        ensure!(witnessed == events, "{events} events were acknowledged, and the witness has {witnessed}");
        Ok(goals)
    }

    /// The ledger's and the witness's memory in MiB. `VmRSS` is what they hold now, and `VmHWM` the most that they have held.
    pub fn memory(&self, measure: &str) -> [Option<u64>; 2] {
        [&self.ledger, &self.witness].map(|service| {
            let status = fs::read_to_string(format!("/proc/{}/status", service.child.id())).ok()?;
            Some(status.split_once(measure)?.1.split_whitespace().nth(1)?.parse::<u64>().ok()? / 1024)
        })
    }

    /// The bytes in the ledger's directory and in the witness's, in the files whose names have this `ending`.
    pub fn disk(&self, ending: &str) -> Result<[u64; 2]> {
        Ok([bytes_in(&self.pair.dir.join("ledger"), ending)?, bytes_in(&self.pair.dir.join("witness"), ending)?])
    }

    /// Stops both, and returns all their [`Self::disk`].
    pub fn finish(mut self) -> Result<[u64; 2]> {
        ensure!(self.ledger.stop()?.success() && self.witness.stop()?.success(), "a service did not stop cleanly");
        self.disk("")
    }
}

fn bytes_in(path: &Path, ending: &str) -> io::Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path(), ending)).sum()
    } else {
        // RocksDB may delete a file at any time.
        Ok(path.metadata().ok().filter(|_| path.to_string_lossy().ends_with(ending)).map_or(0, |file| file.len()))
    }
}
