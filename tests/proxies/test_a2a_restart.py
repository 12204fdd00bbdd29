"""Tasks that are open when the proxy ends."""

import stat
import threading

import pytest

from services import LIMIT, eventually

from .a2a_proxy import message
from .mock_agent import task


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Gives the files of the open tasks."""
    monkeypatch.setenv("COUNTERFOIL_SPOOL", str(tmp_path / "spool"))
    return lambda: list((tmp_path / "spool/tasks").glob("*/*"))


def kill(proxy):
    proxy.process.kill()
    proxy.process.wait(LIMIT)


@pytest.mark.parametrize("end", [kill, lambda proxy: proxy.end()], ids=["killed", "ended"])
def test_a_stop_that_came_meanwhile_reaches_the_task_with_its_credentials(goal, agent, a2a_proxy, saved, end):
    agent.methods["CancelTask"] = task("CANCELED")
    first = a2a_proxy(agent.url)
    first.submit(goal.carrier() | {"authorization": "Bearer the-clients"})
    end(first)
    assert [stat.S_IMODE(file.stat().st_mode) for file in saved()] == [0o600]
    goal.stop()
    second = a2a_proxy(agent.url)
    goal.await_tasks("cancelled")
    [cancel] = agent.received("CancelTask")
    assert (cancel.body["params"], cancel.headers["authorization"]) == ({"id": "t-1"}, "Bearer the-clients")
    assert (goal.states(), second.end(), saved()) == (["admitted", "working", "cancelled"], 0, [])


def test_a_task_goes_on_as_the_same_handover_through_several_restarts(goal, agent, a2a_proxy, saved):
    agent.methods = {"SendMessage": {"task": task("INPUT_REQUIRED")}, "GetTask": task("INPUT_REQUIRED")}
    first = a2a_proxy(agent.url)
    first.submit(goal.carrier())
    kill(first)
    kill(a2a_proxy(agent.url))
    agent.methods["SendMessage"] = {"task": task("COMPLETED", artifacts=[{"artifactId": "a", "parts": []}])}
    a2a_proxy(agent.url).submit(taskId="t-1")
    goal.await_tasks("returned")
    assert (goal.states(), saved()) == (["admitted", "waiting", "completed", "returned"], [])
    assert len(goal.content("input")) == len(goal.content("result")) == len(goal.content("task_id")) == 1


def test_a_proxy_takes_no_task_of_one_that_runs_or_that_had_another_agent(goal, agent, mock_agent, a2a_proxy, saved):
    first = a2a_proxy(agent.url)
    first.submit(goal.carrier())
    before = saved()
    a2a_proxy(agent.url)
    kill(first)
    a2a_proxy(mock_agent().url)
    assert (len(before), saved()) == (1, before)


def test_a_message_that_had_no_answer_is_recorded_so(goal, agent, a2a_proxy, saved):
    answered = threading.Event()
    agent.methods["SendMessage"] = lambda _: answered.wait(LIMIT)
    first = a2a_proxy(agent.url)
    first.start("SendMessage", goal.carrier(), message=message())
    agent.await_request("SendMessage")
    kill(first)
    answered.set()
    a2a_proxy(agent.url)
    assert eventually(lambda: goal.content("error")) == ["The proxy ended before the agent had named a task."]
    assert saved() == []
