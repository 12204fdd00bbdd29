"""A pytest plugin with a ledger and a witness that run apart, and the files of a producer and its auditor."""

import json
import os
import shutil
import subprocess

import pytest

import counterfoil
from counterfoil._tlog.keys import SignerKey
from services import LIMIT, PROGRAM, Ledger

LEDGER, WITNESS = (PROGRAM.with_name(f"counterfoil-{name}") for name in ("ledger", "witness"))
ORIGIN = "example.org/ledger"


def run(program, *arguments, **options):
    """It sees none of the test's own settings."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}
    command = [program, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=LIMIT, check=False, **options)


def output(program, *arguments, **options):
    done = run(program, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _serve(program, folder, url, *options):
    command = [program, "serve", folder, "--listen", url.partition("://")[2], *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    line = process.stdout.readline()
    assert line.startswith("listening on "), f"{program.name} did not start"
    return process, line.split()[-1]


class WitnessedLedger(Ledger):
    def __init__(self, folder, *options, witness_options=()):
        self.folder, self._options, self._witness_options = folder, options, witness_options
        self.url = self.witness_url = "http://127.0.0.1:0"
        self.policy = folder / "policy"
        self.log_key = output(LEDGER, "init", folder / "ledger", "--origin", ORIGIN).split()[-1]
        keys = output(WITNESS, "init", folder / "witness", "--name", "witness.example.org").split()
        self.witness_key = next(key for key in keys if "/goals+" in key)
        self.start_witness()
        self.policy.write_text(f"log {self.log_key}\nwitness w {self.witness_key} {self.witness_url}\nquorum w\n")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.halt()
        self.halt_witness()

    def start(self):
        self._process, self.url = _serve(
            LEDGER, self.folder / "ledger", self.url, "--policy", self.policy, *self._options
        )

    def start_witness(self):
        options = ("--ledger", self.log_key, *self._witness_options)
        self._witness, self.witness_url = _serve(WITNESS, self.folder / "witness", self.witness_url, *options)

    def halt_witness(self):
        self._witness.terminate()
        self._witness.communicate(timeout=LIMIT)

    def back_up(self):
        output(LEDGER, "backup", self.folder / "ledger", self.folder / "backup")

    def restore(self):
        """Loses the ledger with its disk, and puts the backup in its place without starting it."""
        self._process.kill()
        self.halt()
        shutil.rmtree(self.folder / "ledger")
        (self.folder / "backup").rename(self.folder / "ledger")

    def private_key(self):
        """With it, a test can sign what a dishonest ledger would."""
        return SignerKey((self.folder / "ledger/keys").read_text())


class Desk:
    """A producer's files, and the command line as its auditor runs it."""

    def __init__(self, ledger, folder):
        self.ledger, self.folder = ledger, folder
        self.key, self.acks, self.producers = (folder / name for name in ("desk.key", "acks.jsonl", "producers"))
        self.producers.write_text(output(PROGRAM, "keygen", "desk", "-o", self.key))

    def client(self, url=None, **options):
        own = {"key": self.key, "acks": self.acks, "policy": self.ledger.policy, "patience": LIMIT}
        return counterfoil.Client(url or self.ledger.url, **own | options)

    def environ(self):
        own = {"LEDGER": self.ledger.url, "KEY": self.key, "ACKS": self.acks, "POLICY": self.ledger.policy}
        return os.environ | {f"COUNTERFOIL_{name}": str(value) for name, value in own.items()}

    def command(self, *arguments, **options):
        return run(PROGRAM, *arguments, "--ledger", self.ledger.url, "--policy", self.ledger.policy, **options)

    def verify(self, file, *options):
        """The exit status, and the report."""
        done = self.command("verify", file, "--json", *options)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def signatures(self, goal):
        """Who signed what in an export of `goal`. It fails the verifier exactly if there are `problems`."""
        assert (done := self.command("export", goal, "-o", self.folder / "goal.json")).returncode == 0, done.stderr
        status, report = self.verify(self.folder / "goal.json", "--producers", self.producers)
        assert status == bool(report["signatures"]["problems"])
        return report["signatures"]

    def problems(self, goal):
        return [(problem["kind"], problem["events"]) for problem in self.signatures(goal)["problems"]]


@pytest.fixture(scope="session")
def witnessed_ledger(tmp_path_factory):
    rules = ["--redact-key", "customer.ssn", "--redact-pattern", r"PIN (?<secret>\d+)"]
    with WitnessedLedger(tmp_path_factory.mktemp("witnessed"), *rules) as ledger:
        yield ledger


@pytest.fixture
def desk(witnessed_ledger, tmp_path):
    """A producer with a key of its own, at the ledger that these tests share."""
    return Desk(witnessed_ledger, tmp_path)


@pytest.fixture
def own_desk(tmp_path):
    """The same at a ledger and a witness that this test may halt and start."""
    with WitnessedLedger(tmp_path) as ledger:
        yield Desk(ledger, tmp_path)
