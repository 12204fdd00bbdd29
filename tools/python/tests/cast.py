"""The people, agents and goals that the tests have in common."""

import subprocess
import sys
import textwrap

import counterfoil
from counterfoil import Agent, Money, Scope
from services import LIMIT


def eur(amount):
    return Money(amount, "EUR")


def agent(name):
    return Agent(name, workload=f"spiffe://example.org/{name}")


def goal(**options):
    people = {"person": "user-17", "owner": "assistant", "stoppers": ["user-17"], "scope": Scope(depth=5)}
    return counterfoil.goal(agent("assistant"), **people | options)


def guarded(**options):
    """An enforced goal of 10 EUR, with approval above 5."""
    return goal(scope=Scope(budget=eur(10), approval_threshold=eur(5), deny=["bank.*"]), enforce=True, **options)


def end_of(ledger, work):
    """The last report under `work`."""
    kinds = {"tool_call", "handover_update", "step", "closed"}
    return [event for event in ledger.events(work.goal) if event.get("parent") == work.id and kinds & set(event)][-1]


def python(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


def run_python(code, **options):
    return subprocess.run(python(code), capture_output=True, text=True, timeout=LIMIT, check=False, **options)
