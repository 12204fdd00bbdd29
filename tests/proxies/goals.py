"""A goal at the ledger, set up and read as a person would, with no client."""

import json
import re
import secrets
import subprocess
from datetime import datetime, timezone

from services import LIMIT, PROGRAM, eventually


def run(*arguments, **options):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=LIMIT, check=False, **options)


def eur(amount):
    return {"micros": round(amount * 1_000_000), "currency": "EUR"}


def allowing(*patterns):
    return {"allow": {"items": [{"pattern": pattern} for pattern in patterns]}}


def branches(branch):
    yield branch
    for child in branch["handovers"]:
        yield from branches(child)


def own_goal(ledger, proxy):
    """The goal that a proxy has printed."""
    [id] = eventually(lambda: re.findall("in the goal ([0-9a-f]{32})", proxy.errors()))
    return Goal(ledger, id)


class Goal:
    def __init__(self, ledger, id=None):
        self.ledger = ledger
        self.id = id or secrets.token_hex(16)

    def open(self, **scope):
        people = {"person": "user-17", "owner": "assistant", "stoppers": ["user-17"]}
        self._append(id="open", opened={"agent": {"name": "assistant"}, "scope": {"depth": 5} | scope, **people})
        return self

    def hand_over(self, name, parent="open", **fields):
        """Starts a branch whose id is its agent's name."""
        self._append(id=name, parent=parent, handover={"to": {"name": name}, "state": "working", **fields})

    def close(self):
        self._append(id="close", parent="open", closed={})

    def _append(self, **event):
        line = json.dumps({"goal": self.id, "time": datetime.now(timezone.utc).isoformat(), **event})
        appended = run("append", "-", input=line)
        assert appended.returncode == 0, appended.stdout + appended.stderr

    def carrier(self, branch="open"):
        return {"baggage": f"counterfoil.goal={self.id},counterfoil.branch={branch}"}

    def stop(self, branch=""):
        self.ledger.stop(self.id, branch)

    def stop_with_no_grace(self):
        assert run("stop", self.id, "--as", "user-17", "--reason", "a test", "--grace", "0s").returncode in (0, 1)

    def answer_held(self, decision):
        self.ledger.answer(self.id, self.ledger.held(self.id), decision)

    def exists(self):
        try:
            return bool(self.ledger.get(f"goals/{self.id}"))
        except AssertionError:
            return False

    def events(self, kind=None):
        return [event for event in self.ledger.events(self.id) if not kind or kind in event] if self.exists() else []

    def content(self, name):
        """Each value of this field, in the ledger's order."""
        return [event["content"][name] for event in self.events() if name in event["content"]]

    def steps(self):
        """The operation and the outcome of each step that is reported."""
        return [(event["step"]["operation"], event["step"]["outcome"]) for event in self.events("step")]

    def tree(self):
        return self.ledger.tree(self.id)["tree"]

    def _branches(self):
        return list(branches(self.tree())) if self.exists() else []

    def calls(self):
        return [call for branch in self._branches() for call in branch["calls"]]

    def tasks(self):
        return [branch for branch in self._branches() if branch.get("shape") == "remote"]

    def states(self):
        """Each state that a remote handover has been reported in."""
        reports = (event.get("handover") or event.get("handover_update") for event in self.events())
        return [report["state"] for report in reports if report and "state" in report]

    def await_calls(self, *outcomes):
        """Waits until the calls in the tree stand like this, and gives them. A refused one stands as `denied`."""
        return self._await(self.calls, "outcome", outcomes)

    def await_tasks(self, *states):
        """The same for remote handovers."""
        return self._await(self.tasks, "state", states)

    def _await(self, read, field, wanted):
        work, seen = [], []

        def is_so():
            work[:] = read()
            seen[:] = (it["decision"] if it.get("decision") in ("denied", "held") else it.get(field) for it in work)
            return seen == list(wanted)

        try:
            eventually(is_so)
        except AssertionError:
            raise AssertionError(f"waited for {list(wanted)}, and the tree has {seen}") from None
        return work
