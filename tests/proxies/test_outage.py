"""The proxies while the ledger is away."""

import json

import pytest

from services import eventually

from . import keys
from .a2a_proxy import message
from .goals import Goal
from .mock_agent import CARD_PATH, task


@pytest.fixture
def goal(own_ledger):
    return Goal(own_ledger).open()


def test_work_goes_on_and_is_recorded_and_stopped_once_it_is_back(own_ledger, goal, mcp_proxy, a2a_proxy, agent):
    agent.methods["CancelTask"] = task("CANCELED")
    tools, remote = mcp_proxy("--goal", goal.id), a2a_proxy(agent.url, "--goal", goal.id)
    tools.begin(1, "export")
    goal.await_calls("running")
    own_ledger.halt()
    tools.complete(2, "search")
    assert "task" in remote.submit()["result"]
    eventually(lambda: all("will be sent again" in proxy.errors() for proxy in (tools, remote)))
    own_ledger.start()
    goal.await_calls("running", "ok")
    goal.await_tasks("working")
    goal.stop()
    goal.await_calls("cancelled", "ok")
    goal.await_tasks("cancelled")


def test_enforced_work_is_refused_and_shown_as_never_begun(own_ledger, goal, mcp_proxy, a2a_proxy, agent, trusting):
    agent.pages[CARD_PATH] = keys.signed(agent.card)
    tools, remote = mcp_proxy("--enforce"), a2a_proxy(agent.url, "--enforce", *trusting)
    reader = mcp_proxy("--enforce")
    own_ledger.halt()
    tools.call(1, "pay", goal.carrier())
    waiting = remote.start("SendMessage", goal.carrier(), message=message())
    reader.client.send(id=1, method="resources/read", params={"uri": "file:///orders", "_meta": goal.carrier()})
    reader.client.send(id=2, method="prompts/get", params={"name": "greet", "_meta": goal.carrier()})
    assert "could not be authorized" in tools.refusal(1)
    assert "could not be authorized" in json.load(waiting.getresponse())["error"]["message"]
    for _ in range(2):
        assert "could not be authorized" in reader.client.receive()["error"]["message"]
    reader.assert_quiet()
    own_ledger.start()
    goal.await_calls("cancelled")
    goal.await_tasks("cancelled")
    tools.complete(2, "pay", goal.carrier())
    assert agent.received("SendMessage") == []
