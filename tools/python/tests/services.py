"""A pytest plugin that runs the real ledger and witness. COUNTERFOIL_BIN names the folder with the programs."""

import json
import os
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

import counterfoil

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("COUNTERFOIL_BIN") or ROOT / "target/debug").resolve() / "counterfoil"
# No test expects to wait this long. It only turns a hang into a failure.
LIMIT = 60

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def eventually(probe):
    """Returns what `probe` gives, once that is true."""
    deadline = time.monotonic() + LIMIT
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


class Ledger:
    """`counterfoil up`, and what a person can see and do there. Reads give the JSON of the HTTP API."""

    def __init__(self, folder, *options):
        self._folder, self._options = folder, options
        self.url = "http://127.0.0.1:0"
        self.start()

    def start(self):
        """Starts it, and after a `halt` on the same port with the same data."""
        address = self.url.removeprefix("http://")
        command = [PROGRAM, "up", self._folder, "--listen", address, "--witness-listen", "127.0.0.1:0"]
        self._process = subprocess.Popen([*command, *self._options], stdout=subprocess.PIPE, text=True)
        self.env = {}
        for line in self._process.stdout:
            if line.startswith("export "):
                name, _, value = line.removeprefix("export ").strip().partition("=")
                self.env[name] = value.strip("'")
            elif line.startswith("# The console is at "):
                self.console = line.split()[-1]
                break
        assert self.env, "counterfoil up did not start"
        self.url = self.env["COUNTERFOIL_LEDGER"]

    def halt(self):
        self._process.terminate()
        self._process.wait(LIMIT)
        self._process.stdout.close()

    def get(self, route, **parameters):
        return self._send(f"{self.url}/v1/{route}?{urllib.parse.urlencode(parameters)}")

    def post(self, route, **fields):
        headers = {"content-type": "application/json"}
        return self._send(urllib.request.Request(f"{self.url}/v1/{route}", json.dumps(fields).encode(), headers))

    def tree(self, goal):
        return self.get(_route(goal, "tree"))

    def findings(self, goal):
        return [finding["rule"] for finding in self.tree(goal).get("findings", [])]

    def events(self, goal):
        """The events in the ledger's order, each with its text `content`."""
        events, token = [], ""
        while True:
            page = self.get(_route(goal, "events"), page_size=1000, page_token=token)
            for entry in page["entries"]:
                content = {field["name"]: field.get("text") for field in entry.get("content", [])}
                events.append(entry["event"] | {"content": content})
            if not (token := page.get("next_page_token")):
                return events

    def running(self, goal):
        return [work for work in self.get(_route(goal, "in-flight")).get("work", []) if work.get("running")]

    def held(self, goal):
        """Waits until a request of the goal is held, and gives its id."""

        def own():
            return [
                held for held in self.get("held-requests", page_size=1000).get("requests", []) if held["goal"] == goal
            ]

        return eventually(own)[0]["request"]["id"]

    def answer(self, goal, request, decision, by="user-17"):
        self.post(_route(goal, "answer"), request=request, by=by, decision=decision, reason="a test")

    def stop(self, goal, branch=""):
        self.post(_route(goal, "stop"), branch=branch, by="user-17", reason="a test", grace=f"{LIMIT}s")

    def _opener(self):
        return _http

    def _send(self, request):
        try:
            with self._opener().open(request, timeout=LIMIT) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{error.url}: {error.read().decode()}") from None


def _route(goal, rest):
    return f"goals/{urllib.parse.quote(goal, safe='')}/{rest}"


@pytest.fixture(scope="session", autouse=True)
def _own_spool(tmp_path_factory):
    """Keeps every test from the user's spool, also where it hides the COUNTERFOIL_ variables from a program."""
    state = tmp_path_factory.mktemp("state")
    os.environ.update(COUNTERFOIL_SPOOL=str(state / "spool"), XDG_STATE_HOME=str(state))


@pytest.fixture(scope="session")
def _shared_ledger(tmp_path_factory):
    ledger = Ledger(tmp_path_factory.mktemp("ledger"))
    yield ledger
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("COUNTERFOIL_LEDGER", ledger.url)
            counterfoil.flush(LIMIT)
    finally:
        ledger.halt()


@pytest.fixture
def ledger(_shared_ledger, monkeypatch):
    """The ledger that all tests share, named in COUNTERFOIL_LEDGER."""
    monkeypatch.setenv("COUNTERFOIL_LEDGER", _shared_ledger.url)
    return _shared_ledger


@pytest.fixture
def own_ledger(tmp_path, monkeypatch):
    """A ledger that this test may halt and start, named in COUNTERFOIL_LEDGER."""
    ledger = Ledger(tmp_path / "ledger")
    monkeypatch.setenv("COUNTERFOIL_LEDGER", ledger.url)
    yield ledger
    ledger.halt()
