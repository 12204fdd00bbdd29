"""Stops and cancellations of plain MCP calls."""

import pytest

from .goals import Goal
from .mcp_proxy import LEGACY, MODERN, text, trace


@pytest.mark.parametrize("options", [[], ["--enforce"]])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_a_stop_cancels_the_call_answers_the_client_and_refuses_the_next(goal, mcp_proxy, revision, options):
    proxy = mcp_proxy(*options, revision=revision)
    proxy.begin(1, "export", goal.carrier())
    goal.await_calls("running")
    goal.stop()
    assert proxy.server.expect("notifications/cancelled")["params"]["requestId"] == 1
    result = proxy.client.receive()["result"]
    assert (result["isError"], result.get("resultType")) == (True, "complete" if revision == MODERN else None)
    assert goal.await_calls("cancelled")[0]["reaction"] == "confirmed"
    proxy.call(2, "export", goal.carrier())
    assert "stopped" in proxy.refusal(2)
    proxy.assert_quiet()
    goal.await_calls("cancelled", "denied")


def test_the_first_call_in_a_stopped_goal_never_reaches_the_server(goal, mcp_proxy):
    goal.stop()
    proxy = mcp_proxy()
    proxy.call(1, "export", goal.carrier())
    assert "stopped" in proxy.refusal(1)
    proxy.assert_quiet()
    goal.await_calls("denied")


def test_a_stop_reaches_a_branch_whose_handover_came_after_it(goal, mcp_proxy, a2a_proxy, agent):
    goal.hand_over("clerk")
    goal.stop("clerk")
    goal.hand_over("intern", parent="clerk")
    carrier = {"baggage": goal.carrier("intern")["baggage"] + ",counterfoil.above=open%20clerk"}
    proxy = mcp_proxy()
    proxy.call(1, "export", carrier)
    assert "stopped" in proxy.refusal(1)
    proxy.assert_quiet()
    assert "stopped" in a2a_proxy(agent.url).submit(carrier)["error"]["message"]


def test_a_branch_stop_reaches_below_it_and_spares_a_sibling(goal, mcp_proxy):
    goal.hand_over("clerk")
    goal.hand_over("intern", parent="clerk")
    goal.hand_over("auditor")
    proxy = mcp_proxy()
    proxy.begin(1, "export", goal.carrier("intern"))
    proxy.begin(2, "export", goal.carrier("auditor"))
    goal.await_calls("running", "running")
    goal.stop("clerk")
    assert proxy.server.expect("notifications/cancelled")["params"]["requestId"] == 1
    assert "stopped" in proxy.refusal(1)
    proxy.finish(2, text("done"))
    proxy.complete(3, "export", goal.carrier("auditor"))
    goal.await_calls("cancelled", "ok", "ok")


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [({"result": text("paid")}, "ok"), ({"error": {"code": 0, "message": "Request cancelled"}}, "cancelled")],
)
def test_a_late_answer_after_a_stop_is_kept_from_the_client(goal, mcp_proxy, answer, outcome):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "pay")
    goal.await_calls("running")
    goal.stop()
    proxy.server.expect("notifications/cancelled")
    proxy.refusal(1)
    proxy.server.send(id=1, **answer)
    proxy.assert_quiet()
    proxy.leave()
    assert [call["outcome"] for call in goal.calls()] == [outcome]


def test_a_late_result_after_the_clients_own_cancellation_passes_and_counts(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "pay")
    proxy.client.send(method="notifications/cancelled", params={"requestId": 1})
    proxy.server.expect("notifications/cancelled")
    goal.await_calls("cancelled")
    proxy.finish(1, text("paid"))
    goal.await_calls("ok")


def test_a_stop_ends_a_call_that_needs_input_and_refuses_its_retry(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id, revision=MODERN)
    proxy.begin(1, "pay")
    proxy.finish(1, {"resultType": "input_required", "requestState": "s"})
    goal.await_calls("running")
    goal.stop()
    goal.await_calls("cancelled")
    proxy.call(2, "pay", requestState="s")
    assert "stopped" in proxy.refusal(2)
    proxy.assert_quiet()


def test_that_retry_is_refused_in_a_new_trace_too(ledger, goal, mcp_proxy):
    proxy = mcp_proxy(revision=MODERN)
    proxy.begin(1, "pay", trace(goal))
    proxy.finish(1, {"resultType": "input_required", "requestState": "s"})
    goal.stop()
    goal.await_calls("cancelled")
    proxy.call(2, "pay", trace(Goal(ledger)), requestState="s")
    assert "stopped" in proxy.refusal(2)
    proxy.assert_quiet()
