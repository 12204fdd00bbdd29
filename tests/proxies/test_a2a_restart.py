"""Tasks that are open when the proxy ends."""

import json
import stat
import threading

import pytest

from services import LIMIT, eventually

from .a2a_proxy import message
from .goals import run
from .mock_agent import Raw, error, task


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
    agent.methods["ListTasks"] = error(-32601)
    a2a_proxy(agent.url)
    ended, unlisted = eventually(lambda: goal.content("error")[1:] and goal.content("error"))
    assert (ended, "cannot list its tasks" in unlisted) == ("The proxy ended before the agent had named a task.", True)
    eventually(lambda: not saved())


def test_a_proxy_that_started_first_takes_over_and_a_refused_message_takes_no_credentials_away(
    goal, agent, a2a_proxy, saved
):
    old, _new = a2a_proxy(agent.url), a2a_proxy(agent.url)
    old.submit(goal.carrier() | {"authorization": "Bearer good"})
    agent.methods |= {"SendMessage": Raw(401), "CancelTask": task("CANCELED")}
    assert old.start("SendMessage", message=message(taskId="t-1")).getresponse().status == 401
    assert "1 task" in run("spool").stdout
    old.end()
    goal.stop()
    goal.await_tasks("cancelled")
    assert (agent.received("CancelTask")[0].headers["authorization"], saved()) == ("Bearer good", [])


def test_a_result_that_is_fetched_after_a_restart_is_returned(goal, agent, a2a_proxy, saved):
    agent.methods["GetTask"] = task("COMPLETED")
    first = a2a_proxy(agent.url)
    first.submit(goal.carrier() | {"authorization": "Bearer good"})
    goal.await_tasks("completed")
    first.end()
    assert [json.loads(file.read_text())["headers"] for file in saved()] == [[]]
    a2a_proxy(agent.url).call("GetTask", id="t-1")
    goal.await_tasks("returned")
    assert saved() == []


def test_a_task_that_the_agent_has_not_found_for_a_day_is_given_up(goal, agent, a2a_proxy, saved):
    agent.methods["GetTask"] = error(-32001)
    first = a2a_proxy(agent.url)
    first.submit(goal.carrier())
    eventually(lambda: goal.content("error"))
    first.end()
    [file] = saved()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"missing_since": "2020-01-01T00:00:00Z"}))
    a2a_proxy(agent.url)
    eventually(lambda: "follows it no longer" in goal.content("error")[-1])
    assert (len(goal.content("error")), saved()) == (2, [])


def test_a_task_whose_id_the_killed_proxy_never_heard_is_found_and_stopped(goal, agent, a2a_proxy, saved):
    answered = threading.Event()
    agent.methods["SendMessage"] = lambda _: answered.wait(LIMIT)
    agent.methods |= {"ListTasks": {"tasks": [task("WORKING", history=[message()])]}, "CancelTask": task("CANCELED")}
    first = a2a_proxy(agent.url)
    first.start("SendMessage", goal.carrier(), message=message())
    agent.await_request("SendMessage")
    kill(first)
    answered.set()
    goal.stop()
    a2a_proxy(agent.url)
    goal.await_tasks("cancelled")
    assert agent.await_request("CancelTask").body["params"] == {"id": "t-1"}
