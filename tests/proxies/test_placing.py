"""In which goal and branch each proxy records a request."""

import re

import pytest

from .goals import Goal
from .mock_agent import task

SPAN = "7f92e6e1e2e08340"


@pytest.fixture(params=["mcp", "a2a"])
def record(request, ledger, mcp_proxy, a2a_proxy, agent):
    """Sends one request through a new proxy, and gives what that printed."""

    def record(carrier, *options):
        if request.param == "mcp":
            proxy = mcp_proxy(*options)
            proxy.complete(1, "search", carrier)
            assert proxy.leave() == 0
        else:
            agent.methods["SendMessage"] = {"task": task("COMPLETED")}
            proxy = a2a_proxy(agent.url, *options)
            proxy.submit(carrier)
            assert proxy.end() == 0
        return proxy.errors()

    return record


def place(goal):
    """The parent and the span of the proxy's first event."""
    first = next(event for event in goal.events() if event.get("source", "").startswith("counterfoil proxy"))
    return first.get("parent"), first.get("span")


def test_baggage_comes_before_the_trace_and_the_options(ledger, goal, record):
    trace, option = Goal(ledger), Goal(ledger)
    record(goal.carrier("clerk") | {"traceparent": f"00-{trace.id}-{SPAN}-01"}, "--goal", option.id, "--branch", "b")
    assert place(goal) == ("clerk", f"{trace.id}-{SPAN}")
    assert (trace.exists(), option.exists()) == (False, False)


def test_the_trace_comes_before_the_options(ledger, goal, record):
    trace = Goal(ledger)
    record({"traceparent": f"00-{trace.id}-{SPAN}-01", "baggage": "tier=gold"}, "--goal", goal.id)
    assert place(trace) == (None, f"{trace.id}-{SPAN}")


def test_the_options_hold_where_the_request_names_nothing_valid(goal, record):
    record({"traceparent": "00-not-valid-01"}, "--goal", goal.id, "--branch", "clerk")
    assert place(goal) == ("clerk", None)


def test_pinned_options_always_hold(ledger, goal, record):
    named = Goal(ledger)
    record(named.carrier("boss"), "--pin", "--goal", goal.id, "--branch", "clerk")
    assert (place(goal), named.exists()) == (("clerk", None), False)


def test_with_nothing_named_a_new_goal_is_printed(ledger, record):
    [id] = re.findall("in the goal ([0-9a-f]{32})", record({}))
    assert place(Goal(ledger, id)) == (None, None)
