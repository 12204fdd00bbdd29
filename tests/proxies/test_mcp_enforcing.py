"""`proxy mcp --enforce`."""

import pytest

from .goals import Goal, allowing, eur
from .mcp_proxy import text


@pytest.fixture
def guarded(ledger):
    return Goal(ledger).open(budget={"money": eur(10)}, approval_threshold=eur(1))


@pytest.fixture
def holding(guarded, mcp_proxy):
    """A proxy whose call 1 waits for a person."""
    proxy = mcp_proxy("--enforce", "--max-cost", "2 EUR")
    proxy.call(1, "pay", guarded.carrier())
    guarded.await_calls("held")
    return proxy


def test_a_call_outside_the_scope_never_reaches_the_server(ledger, mcp_proxy):
    goal, proxy = Goal(ledger).open(**allowing("orders.*")), mcp_proxy("--enforce")
    proxy.call(1, "bank.debit", goal.carrier())
    assert "outside-scope" in proxy.refusal(1)
    proxy.complete(2, "orders.find", goal.carrier())
    goal.await_calls("denied", "ok")
    assert ledger.findings(goal.id) == []


def test_without_enforcing_it_runs_and_is_a_finding(ledger, mcp_proxy):
    goal = Goal(ledger).open(**allowing("orders.*"))
    mcp_proxy().complete(1, "bank.debit", goal.carrier())
    assert goal.await_calls("ok")[0]["findings"] == ["outside-scope"]


def test_arguments_are_held_against_the_plan(ledger, mcp_proxy):
    plan = {"items": [{"action": "pay", "bounds": [{"argument": "amount", "range": {"max": "100"}}]}]}
    goal, proxy = Goal(ledger).open(intent=plan), mcp_proxy("--enforce")
    proxy.call(1, "pay", goal.carrier(), arguments={"amount": 100.01})
    assert "outside-intent" in proxy.refusal(1)
    proxy.complete(2, "pay", goal.carrier(), arguments={"amount": 100})


def test_a_goal_with_no_opening_is_refused(ledger, mcp_proxy):
    goal = Goal(ledger)
    proxy = mcp_proxy("--enforce", "--goal", goal.id)
    proxy.call(1, "search")
    assert "could not be authorized" in proxy.refusal(1)
    proxy.assert_quiet()
    goal.await_calls("denied")
    goal.open()
    proxy.complete(2, "search")


def test_a_budget_of_money_needs_a_worst_case(guarded, mcp_proxy):
    proxy = mcp_proxy("--enforce")
    proxy.call(1, "search", guarded.carrier())
    assert "max_cost" in proxy.refusal(1)


def test_a_cap_in_the_scope_is_a_worst_case(ledger, mcp_proxy):
    goal = Goal(ledger).open(budget={"money": eur(1)}, allow={"items": [{"pattern": "search", "cap": eur(0.6)}]})
    proxy = mcp_proxy("--enforce")
    proxy.begin(1, "search", goal.carrier())
    proxy.call(2, "search", goal.carrier())
    assert "budget" in proxy.refusal(2)


def test_calls_use_up_a_budget_at_their_price(ledger, mcp_proxy):
    goal, proxy = Goal(ledger).open(budget={"money": eur(1)}), mcp_proxy("--enforce", "--cost", "0.60 EUR")
    proxy.complete(1, "search", goal.carrier())
    proxy.call(2, "search", goal.carrier())
    assert "budget" in proxy.refusal(2)
    assert ledger.findings(goal.id) == []


def test_a_held_call_lets_others_pass_and_runs_once_approved(guarded, holding):
    holding.assert_quiet()
    guarded.answer_held("allowed")
    assert holding.server.expect("tools/call")["id"] == 1
    holding.finish(1, text("paid"))
    assert guarded.await_calls("ok")[0]["findings"] == []


def test_a_held_call_is_refused_once_rejected(guarded, holding):
    guarded.answer_held("denied")
    assert "refused" in holding.refusal(1)
    holding.assert_quiet()


def test_a_held_call_is_refused_at_a_stop(guarded, holding):
    guarded.stop()
    assert "stopped" in holding.refusal(1)
    holding.assert_quiet()


def test_a_held_call_that_the_client_cancels_never_runs(guarded, holding):
    holding.client.send(method="notifications/cancelled", params={"requestId": 1})
    holding.server.expect("notifications/cancelled")
    assert holding.leave() == 0
    assert holding.server.lines.read() == b""
    assert [call["outcome"] for call in guarded.calls()] == ["cancelled"]


def test_a_held_call_is_withdrawn_when_the_server_ends(guarded, holding):
    holding.server.hang_up()
    assert holding.client.lines.read() == b""
    assert [call["outcome"] for call in guarded.calls()] == ["cancelled"]
