"""A deployment of the previous release, whose services can be upgraded one at a time."""

import json
import random
import shutil
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from takeover.cluster import Cluster, answers

from services import LIMIT, eventually

from .releases import NEW, OLD, Programs

GOALS = ("first", "second", "third")


class Service:
    """A ledger or a witness that keeps its directory, its address and its log when it is started again."""

    def __init__(self, directory: Path, kind: str, options: list[str], env: dict[str, str]) -> None:
        self.directory, self._kind, self._options, self._env = directory, kind, options, env
        # No other test uses this loopback address, so the port is still free after a restart.
        self.url = "http://127.{}.{}.{}:0".format(*random.sample(range(1, 255), 3))

    @property
    def log(self) -> str:
        return self.directory.with_suffix(".log").read_text()

    def spawn(self, programs: Programs) -> bool:
        """Says whether it has started."""
        listen = ["--listen", self.url.removeprefix("http://")]
        command = [getattr(programs, self._kind), "serve", self.directory, *listen, *self._options]
        with self.directory.with_suffix(".log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.directory.parent, env=self._env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        line = self.process.stdout.readline()
        self.url = line.removeprefix("listening on ").strip() or self.url
        return line.startswith("listening on ")

    def start(self, programs: Programs) -> None:
        assert self.spawn(programs), self.log

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate(timeout=LIMIT)
        assert self.process.returncode == 0, self.log

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(LIMIT)
        self.process.stdout.close()

    def upgrade(self) -> None:
        self.stop()
        self.start(NEW)

    def leads(self) -> bool:
        return answers(f"{self.url}/readyz")


class Deployment(Cluster):
    """Its ledgers authenticate their callers. Leaving it ends all its processes."""

    def start_old(self, *standbys: str) -> list[Service]:
        """Starts a witness and a ledger, which gets a bucket if it has `standbys`. Gives the ledgers, leader first."""
        self.acks: list[dict] = []
        (ledger_key,) = self._run(OLD.ledger, "init", "ledger", "--origin", "localhost/ledger").splitlines()
        _, witness_key = self._run(OLD.witness, "init", "witness", "--name", "localhost/witness").splitlines()
        self.witness = self._start("witness", "witness", ["--ledger", ledger_key], {})
        self.write("policy", f"log {ledger_key}\nwitness local {witness_key} {self.witness.url}\nquorum local\n")
        for name, rights in {"writer": ["--agent", "*"], "admin": ["--person", "ada"]}.items():
            token = self._run(OLD.ledger, "token", "create", "ledger", "--name", name, "--role", name, *rights)
            self.write(f"{name}.token", token)
        for name in standbys:
            (self._folder / name).mkdir()
            for file in ("keys", "tokens"):
                shutil.copy(self._folder / "ledger" / file, self._folder / name)
        options = ["--policy", "policy", *(["--bucket", "s3://evidence/prod"] if standbys else [])]
        env = self._start_minio() if standbys else {}
        for name in ("ledger", *standbys):
            self.members.append(self._start(name, "ledger", options, env))
            eventually(self.members[0].leads)
        return self.members

    def run(
        self, programs: Programs, line: str, *, token: str = "admin", ledger: Service | None = None, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Runs the command line with the words of `line`, against `ledger` or else against all of them."""
        env = {
            "COUNTERFOIL_LEDGER": ledger.url if ledger else self.urls,
            "COUNTERFOIL_POLICY": "policy",
            "COUNTERFOIL_TOKEN_FILE": f"{token}.token",
        }
        command = [programs.cli, *line.split()]
        return subprocess.run(
            command, cwd=self._folder, env=env, input=stdin, capture_output=True, text=True, timeout=LIMIT
        )

    def output(self, programs: Programs, line: str, **options) -> str:
        """Like `run`, for a command that must succeed."""
        done = self.run(programs, line, **options)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def admin(self, programs: Programs, line: str) -> str:
        """Runs `counterfoil-ledger`, which must succeed."""
        return self._run(programs.ledger, *line.split())

    def append(self) -> None:
        """Adds an event to each goal with the old command line, and keeps the acknowledgements."""
        step = {"time": "2026-01-01T00:00:00Z", "step": {}, "content": {"text": "from the trickle"}}
        events = "".join(json.dumps({"goal": goal, "id": f"e{len(self.acks)}", **step}) + "\n" for goal in GOALS)

        def attempt() -> subprocess.CompletedProcess[str] | None:
            done = self.run(OLD, "append - --json", token="writer", stdin=events)
            # A command that begins while a lone ledger restarts finds nobody, and is run again.
            return None if len(self.members) == 1 and "cannot reach the ledger" in done.stderr else done

        done = eventually(attempt)
        acks = done.stdout.splitlines()
        assert (done.returncode, len(acks)) == (0, len(GOALS)), done.stderr
        self.acks += map(json.loads, acks)

    @contextmanager
    def trickle(self) -> Iterator[None]:
        """Appends without a pause while the block runs. No append may fail."""
        is_over = threading.Event()

        def append_until_over() -> None:
            while not is_over.is_set():
                self.append()

        with ThreadPoolExecutor(1) as pool:
            self._trickling = pool.submit(append_until_over)
            try:
                yield
            finally:
                is_over.set()
                self._trickling.result()

    def require_working(self) -> None:
        """Waits until the trickle has more events stored and witnessed, and then asks a monitor of each release."""
        wanted = len(self.acks) + 2 * len(GOALS)
        eventually(lambda: len(self.acks) >= wanted or self._trickling.done())
        assert not self._trickling.done(), self._trickling.exception()
        last = self.acks[wanted - 1]
        eventually(lambda: self.run(OLD, f"prove {last['goal']} {last['index']} -o last.proof").returncode == 0)
        for programs in (OLD, NEW):
            self.output(programs, f"verify last.proof --leaf {last['leaf_hash']}")
            self.output(programs, "monitor --once --state monitor", ledger=self.leader())

    def require_nothing_lost(self) -> None:
        """Each acknowledged event must be witnessed at its index, with its content, and nobody may have an alarm."""
        leader = self.leader()
        for goal in GOALS:
            self.output(NEW, f"export {goal} -o {goal}.json", ledger=leader)
            assert "yes, as of" in self.output(NEW, f"verify {goal}.json --goal {goal} --online")
            entries = json.loads((self._folder / f"{goal}.json").read_text())["events"]
            stored = [
                (entry["index"], entry["event"]["id"], entry["leaf_hash"], entry["content"][0]["text"])
                for entry in entries
                if "step" in entry["event"]
            ]
            acks = [ack for ack in self.acks if ack["goal"] == goal]
            assert stored == [(ack["index"], ack["id"], ack["leaf_hash"], "from the trickle") for ack in acks]
        assert "All is well." in self.output(NEW, "status", ledger=leader)
        assert [service.log for service in (self.witness, *self.members) if "ALARM" in service.log] == []

    def leader(self) -> Service:
        return eventually(lambda: next(filter(Service.leads, self.members), None))

    def _start(self, name: str, kind: str, options: list[str], env: dict[str, str]) -> Service:
        service = Service(self._folder / name, kind, options, env)
        self.callback(service.kill)
        service.start(OLD)
        return service
