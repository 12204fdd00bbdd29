"""MCP tasks that are open when the proxy ends."""

import stat

import pytest

from services import LIMIT, eventually

from .mcp_proxy import LEGACY, MODERN, text
from .test_mcp_tasks import both, created, task


def begin_task(gateway, server, revision):
    client = gateway.client(revision, session="s-1", token="the-clients")
    sent = client.call(1, "export", headers={"mcp-param-region": "an-argument"})
    server.expect("tools/call").answer(created(revision))
    sent.receive()
    return client


@both
@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_stop_reaches_a_task_after_the_gateway_has_restarted(goal, mcp_server, mcp_gateway, saved, revision, end):
    first = mcp_gateway(mcp_server.url, "--goal", goal.id)
    begin_task(first, mcp_server, revision)
    getattr(first.process, end)()
    first.process.wait(LIMIT)
    [file] = saved()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "mcp-param-region" not in file.read_text()
    mcp_gateway(mcp_server.url)
    mcp_server.expect("tasks/get").answer(task("working"))
    goal.stop()
    request = mcp_server.expect("tasks/cancel")
    assert (request.headers["authorization"], request.headers["mcp-session-id"]) == ("Bearer the-clients", "s-1")
    request.answer(task("cancelled"))
    assert goal.await_calls("cancelled")[0]["reaction"] == "confirmed"
    assert saved() == []


def test_a_task_is_saved_with_the_latest_credentials_until_its_session_ends(goal, mcp_server, mcp_gateway, saved):
    gateway = mcp_gateway(mcp_server.url, "--goal", goal.id)
    begin_task(gateway, mcp_server, LEGACY)
    gateway.client(session="s-1", token="renewed").assert_quiet(mcp_server)
    gateway.end()
    second = mcp_gateway(mcp_server.url)
    request = mcp_server.expect("tasks/get")
    assert request.headers["authorization"] == "Bearer renewed"
    request.answer(task("working"))
    second.client(session="s-1", token="renewed").http("DELETE")
    mcp_server.expect("DELETE").reply(200)
    eventually(lambda: not saved())


def restarted(goal, mcp_proxy):
    """A proxy whose server has got its first request, and the proxy's question about an earlier proxy's task."""
    first = mcp_proxy("--goal", goal.id, revision=MODERN)
    first.begin(1, "export")
    first.finish(1, created(MODERN))
    first.leave()
    second = mcp_proxy(revision=MODERN)
    # The server is not ready for the proxy's requests until the client has made one.
    second.assert_quiet()
    second.client.send(id=1, method="tools/list")
    requests = {request["method"]: request for request in (second.server.receive(), second.server.receive())}
    return second, requests["tasks/get"]


def test_the_next_local_server_is_told_of_a_stop(goal, mcp_proxy):
    proxy, question = restarted(goal, mcp_proxy)
    proxy.server.send(id=question["id"], result=task("working"))
    goal.stop()
    proxy.server.answer("tasks/cancel", task("cancelled"))
    goal.await_calls("cancelled")


def test_a_task_that_ended_meanwhile_is_recorded(goal, mcp_proxy, saved):
    proxy, question = restarted(goal, mcp_proxy)
    proxy.server.send(id=question["id"], result=task("completed", result=text("exported")))
    goal.await_calls("ok")
    assert saved() == []


def test_a_task_that_the_next_local_server_never_had_stays_open(goal, mcp_proxy, saved):
    proxy, question = restarted(goal, mcp_proxy)
    proxy.server.send(id=question["id"], error={"code": -32602, "message": "Task not found"})
    eventually(lambda: "no stop will reach" in proxy.errors())
    proxy.leave()
    assert ([call["outcome"] for call in goal.calls()], saved()) == (["running"], [])


def test_a_task_that_expired_unseen_is_not_recorded_as_failed(goal, mcp_server, mcp_gateway, saved):
    first = mcp_gateway(mcp_server.url, "--goal", goal.id)
    begin_task(first, mcp_server, LEGACY)
    first.end()
    second = mcp_gateway(mcp_server.url)
    mcp_server.expect("tasks/get").fail(-32602, "Task has expired")
    eventually(lambda: saved() == [])
    second.end()
    assert [call["outcome"] for call in goal.calls()] == ["running"]
