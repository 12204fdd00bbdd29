//! Running the real services as child processes, for `up`, `demo`, the tests and the load run. No stable interface.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Lets the system choose a free port.
pub const ANY_PORT: &str = "127.0.0.1:0";

/// The program `name` from beside the running one, which cargo puts one level down if it is a test, or else from PATH.
pub fn program(name: &str) -> Command {
    let running = env::current_exe().unwrap_or_default();
    let beside = running.ancestors().skip(1).take(2).map(|directory| directory.join(name)).find(|path| path.is_file());
    Command::new(beside.unwrap_or_else(|| name.into()))
}

fn not_started(command: &Command) -> String {
    format!("cannot run {}; it must lie beside this program or on the PATH", command.get_program().display())
}

/// A running service. Dropping it kills it.
pub struct Service {
    /// The process.
    pub child: Child,
    /// Where it answers.
    pub url: String,
}

impl Service {
    /// Runs a `serve` command, and returns once it listens.
    pub fn start(command: &mut Command) -> Result<Self> {
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().with_context(|| not_started(command))?;
        let mut service = Self { child, url: String::new() };
        let mut line = String::new();
        BufReader::new(service.child.stdout.take().context("no pipe")?).read_line(&mut line)?;
        let url = line.trim_end().strip_prefix("listening on ");
        service.url = url.with_context(|| format!("{} did not start", command.get_program().display()))?.to_owned();
        Ok(service)
    }

    /// Its `HOST:PORT`.
    pub fn address(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    /// Asks it to finish what it is doing, and waits for that.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        Ok(self.child.wait()?)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        drop(self.child.kill().and(self.child.wait()));
    }
}

/// A directory with a ledger, its one witness, and the policy that ties them together.
pub struct Pair {
    /// The directory.
    pub dir: PathBuf,
    /// The ledger's public key.
    pub ledger_key: String,
    /// The witness's two public keys, the plain one first.
    pub witness_keys: [String; 2],
}

impl Pair {
    /// Sets up whatever `dir` lacks.
    pub fn prepare(dir: &Path) -> Result<Self> {
        let suffix = format!("{:08x}", rand::random::<u32>());
        let ledger =
            keys("counterfoil-ledger", &dir.join("ledger"), "--origin", &format!("localhost/ledger-{suffix}"))?;
        let witness =
            keys("counterfoil-witness", &dir.join("witness"), "--name", &format!("localhost/witness-{suffix}"))?;
        let ledger_key = ledger.last().context("the ledger has no key")?.clone();
        Ok(Self {
            dir: dir.to_owned(),
            ledger_key,
            witness_keys: witness.try_into().ok().context("the witness needs two keys")?,
        })
    }

    /// The policy file.
    pub fn policy(&self) -> PathBuf {
        self.dir.join("policy")
    }

    /// The command that serves the witness.
    pub fn witness(&self, address: &str) -> Command {
        let mut command = program("counterfoil-witness");
        command.arg("serve").arg(self.dir.join("witness")).args(["--listen", address, "--ledger", &self.ledger_key]);
        command
    }

    /// The command that serves the ledger, once there is a policy.
    pub fn ledger(&self, address: &str) -> Command {
        let mut command = program("counterfoil-ledger");
        command.arg("serve").arg(self.dir.join("ledger")).args(["--listen", address, "--policy"]).arg(self.policy());
        command
    }

    /// Starts the witness, writes the policy and starts the ledger, which it returns first. They log only trouble.
    pub fn start(&self, ledger_address: &str, witness_address: &str) -> Result<(Service, Service)> {
        let level = env::var("RUST_LOG").unwrap_or_else(|_| "warn".into());
        let witness =
            Service::start(self.witness(witness_address).args(["--log-format", "text"]).env("RUST_LOG", &level))?;
        let (ledger_key, witness_key, url) = (&self.ledger_key, &self.witness_keys[1], &witness.url);
        fs::write(self.policy(), format!("log {ledger_key}\nwitness local {witness_key} {url}\nquorum local\n"))?;
        Ok((
            Service::start(self.ledger(ledger_address).args(["--log-format", "text"]).env("RUST_LOG", &level))?,
            witness,
        ))
    }
}

/// The public keys of the service in `dir`, which is set up with `name` if it is not there.
pub fn keys(service: &str, dir: &Path, flag: &str, name: &str) -> Result<Vec<String>> {
    let mut command = program(service);
    if dir.join("format").exists() {
        command.arg("keys").arg(dir)
    } else {
        command.arg("init").arg(dir).args([flag, name])
    };
    let output = command.stderr(Stdio::inherit()).output().with_context(|| not_started(&command))?;
    ensure!(output.status.success(), "{service} could not use {}", dir.display());
    Ok(String::from_utf8(output.stdout)?.lines().map(str::to_owned).collect())
}
