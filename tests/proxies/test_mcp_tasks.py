"""Calls that become tasks, in both revisions. The `mcp` package has no tasks, so the test plays both ends."""

import json
import time

import pytest

from services import LIMIT

from .mcp_proxy import LEGACY, MODERN, REVISION, text

both = pytest.mark.parametrize("revision", [LEGACY, MODERN])


def task(status, **fields):
    return {"taskId": "t-1", "status": status, **fields}


def created(revision):
    return {"task": task("working")} if revision == LEGACY else task("working", resultType="task")


def ask_for_task(goal, mcp_proxy, revision):
    proxy = mcp_proxy("--goal", goal.id, revision=revision)
    proxy.begin(1, "export", **({"task": {"ttl": 60000}} if revision == LEGACY else {}))
    goal.await_calls("running")
    return proxy


@pytest.fixture
def proxy(goal, mcp_proxy, revision):
    """A proxy whose one call has become a task."""
    proxy = ask_for_task(goal, mcp_proxy, revision)
    proxy.finish(1, created(revision))
    return proxy


def look(proxy, id, result, method="tasks/get"):
    proxy.client.send(id=id, method=method, params={"taskId": "t-1"})
    assert proxy.server.expect(method)["id"] == id
    proxy.finish(id, result)


def notify(proxy, revision, state):
    method = "notifications/tasks/status" if revision == LEGACY else "notifications/tasks"
    proxy.server.send(method=method, params=state)
    assert proxy.client.expect(method)["params"] == state


@both
@pytest.mark.parametrize(("is_error", "outcome"), [(False, "ok"), (True, "failed")])
def test_a_task_runs_until_the_client_sees_its_end(goal, proxy, revision, is_error, outcome):
    result = text("exported", isError=is_error)
    look(proxy, 2, task("working"))
    if revision == LEGACY:
        look(proxy, 3, result, "tasks/result")
    else:
        look(proxy, 3, task("completed", result=result))
    goal.await_calls(outcome)
    assert [json.loads(recorded) for recorded in goal.content("result")] == [result]


@both
def test_the_proxy_fetches_a_result_that_a_notification_leaves_out(goal, proxy, revision):
    notify(proxy, revision, task("completed"))
    if revision == LEGACY:
        proxy.server.answer("tasks/result", text("exported"))
    else:
        proxy.server.answer("tasks/get", task("completed", result=text("exported")))
    goal.await_calls("ok")
    assert [json.loads(recorded) for recorded in goal.content("result")] == [text("exported")]
    proxy.assert_quiet()


@both
def test_a_completed_task_whose_result_is_gone_still_ends(goal, proxy, revision):
    notify(proxy, revision, task("completed"))
    proxy.server.send(id=proxy.server.receive()["id"], error={"code": -32602, "message": "Task has expired"})
    # In the earlier revision, an error here is the call's own.
    goal.await_calls("failed" if revision == LEGACY else "ok")
    assert "Task has expired" in goal.content("error")[0]
    proxy.assert_quiet()


@both
def test_a_notification_ends_a_failed_task(goal, proxy, revision):
    notify(proxy, revision, task("failed", statusMessage="The disk is full."))
    goal.await_calls("failed")
    assert goal.content("error") == ["The disk is full."]


@both
def test_a_stop_cancels_a_task_and_asks_until_it_has_ended(goal, proxy, revision):
    goal.stop()
    params = proxy.server.answer("tasks/cancel", {})["params"]
    assert params == {"taskId": "t-1"} | ({"_meta": {REVISION: MODERN}} if revision == MODERN else {})
    proxy.server.answer("tasks/get", task("working"))
    proxy.server.answer("tasks/get", task("cancelled"))
    assert goal.await_calls("cancelled")[0]["reaction"] == "confirmed"
    proxy.assert_quiet()


@both
def test_a_task_that_ignores_the_stop_is_unanswered_and_its_late_end_is_a_finding(goal, proxy, revision):
    goal.stop_with_no_grace()
    proxy.server.answer("tasks/cancel", task("working"))
    proxy.server.answer("tasks/get", task("working"))
    question = proxy.server.expect("tasks/get")
    assert [(call["outcome"], call["findings"]) for call in goal.calls()] == [("running", ["stop-unanswered"])]
    proxy.server.send(id=question["id"], result=task("cancelled"))
    assert goal.await_calls("cancelled")[0]["findings"] == ["ran-after-stop"]


@both
def test_a_task_that_is_announced_after_the_stop_is_cancelled(goal, mcp_proxy, revision):
    proxy = ask_for_task(goal, mcp_proxy, revision)
    # A second call shows when the proxy has heard of the stop.
    proxy.begin(2, "search")
    goal.stop()
    for _ in range(1 if revision == LEGACY else 2):
        proxy.server.expect("notifications/cancelled")
        assert proxy.client.receive()["result"]["isError"]
    if revision == LEGACY:
        proxy.finish(1, created(revision))
    else:
        proxy.server.send(id=1, result=created(revision))
    assert proxy.server.answer("tasks/cancel", task("cancelled"))["params"]["taskId"] == "t-1"
    goal.await_calls("cancelled", "cancelled")
    proxy.assert_quiet()


@both
def test_the_proxy_follows_a_task_that_the_client_cancels(goal, proxy, revision):
    proxy.client.send(id=2, method="tasks/cancel", params={"taskId": "t-1"})
    proxy.server.answer("tasks/cancel", {})
    assert proxy.client.receive()["id"] == 2
    proxy.server.answer("tasks/get", task("cancelled"))
    goal.await_calls("cancelled")
    proxy.assert_quiet()


@pytest.mark.parametrize("revision", [LEGACY])
def test_a_task_goes_on_when_the_client_gives_up_waiting_for_its_result(goal, proxy):
    proxy.client.send(id=2, method="tasks/result", params={"taskId": "t-1"})
    proxy.client.send(method="notifications/cancelled", params={"requestId": 2})
    proxy.server.expect("tasks/result")
    proxy.server.expect("notifications/cancelled")
    proxy.server.send(id=2, error={"code": 0, "message": "Request cancelled"})
    assert proxy.client.receive()["id"] == 2
    look(proxy, 3, text("exported"), "tasks/result")
    goal.await_calls("ok")


@both
def test_a_task_stays_open_when_the_server_ends(goal, proxy, revision):
    proxy.server.hang_up()
    assert proxy.process.wait(LIMIT) == 7
    assert "1 task unfinished" in proxy.errors()
    assert [call["outcome"] for call in goal.calls()] == ["running"]


def test_a_refused_request_for_a_task_gets_an_error_since_no_task_exists(goal, mcp_proxy):
    goal.stop()
    proxy = mcp_proxy("--goal", goal.id, "--enforce")
    proxy.call(1, "export", task={})
    assert "stopped" in proxy.client.receive()["error"]["message"]


def fail_look(proxy, code, message):
    proxy.client.send(id=2, method="tasks/get", params={"taskId": "t-1"})
    proxy.server.expect("tasks/get")
    proxy.server.send(id=2, error={"code": code, "message": message})
    assert proxy.client.receive()["error"]["message"] == message


@both
def test_an_expired_task_ends_its_call(goal, proxy, revision):
    fail_look(proxy, -32603, "The database is away.")
    fail_look(proxy, -32602, "Failed to retrieve task: Task has expired")
    goal.await_calls("failed")
    assert ["expired" in error for error in goal.content("error")] == [True]
    proxy.assert_quiet()


@both
@pytest.mark.parametrize("is_gone", [False, True])
def test_the_proxy_asks_itself_where_the_clients_request_may_have_been_malformed(goal, proxy, revision, is_gone):
    fail_look(proxy, -32602, "Invalid params")
    answer = {"error": {"code": -32602, "message": "Invalid params"}} if is_gone else {"result": task("working")}
    proxy.server.send(id=proxy.server.expect("tasks/get")["id"], **answer)
    proxy.assert_quiet()
    assert proxy.leave() == 0
    assert [call["outcome"] for call in goal.calls()] == ["failed" if is_gone else "running"]


@both
def test_a_cancelled_task_that_the_server_has_dropped_confirms_the_stop(goal, proxy, revision):
    goal.stop()
    proxy.server.answer("tasks/cancel", {})
    proxy.server.send(id=proxy.server.expect("tasks/get")["id"], error={"code": -32602, "message": "No such task"})
    assert goal.await_calls("cancelled")[0]["reaction"] == "confirmed"
    proxy.assert_quiet()


@both
def test_polling_keeps_to_the_servers_interval(goal, proxy, revision):
    interval = "pollInterval" if revision == LEGACY else "pollIntervalMs"
    goal.stop()
    proxy.server.answer("tasks/cancel", {})
    question, answered = proxy.server.expect("tasks/get"), time.monotonic()
    proxy.server.send(id=question["id"], result=task("working", **{interval: 400}))
    proxy.server.answer("tasks/get", task("cancelled"))
    assert time.monotonic() - answered >= 0.4
    goal.await_calls("cancelled")


@both
def test_a_long_interval_does_not_delay_the_cancellation(goal, proxy, revision):
    look(proxy, 2, task("working", pollIntervalMs=3_600_000))
    goal.stop()
    proxy.server.answer("tasks/cancel", task("cancelled"))
    goal.await_calls("cancelled")


def test_a_stop_reaches_a_request_for_a_task_that_the_server_runs_as_a_plain_call(goal, mcp_proxy):
    proxy = ask_for_task(goal, mcp_proxy, LEGACY)
    goal.stop()
    assert proxy.server.expect("notifications/cancelled")["params"]["requestId"] == 1
    assert "stopped" in proxy.client.receive()["error"]["message"]
    goal.await_calls("cancelled")
