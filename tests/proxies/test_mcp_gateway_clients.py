"""Many clients at one gateway: none can end, continue or answer for another's call."""

import pytest

from .goals import Goal
from .mcp_proxy import LEGACY, MODERN, text

TASK = {"taskId": "t-1", "status": "working"}


@pytest.fixture
def gateway(goal, mcp_server, mcp_gateway):
    return mcp_gateway(mcp_server.url, "--goal", goal.id, "--enforce")


@pytest.mark.parametrize(("revision", "has_sessions"), [(LEGACY, True), (LEGACY, False), (MODERN, False)])
def test_clients_that_all_use_one_id_get_their_own_results(goal, mcp_server, gateway, revision, has_sessions):
    names = [f"tool-{number}" for number in range(40)]
    sent = [gateway.client(revision, session=has_sessions and name).call(1, name) for name in names]
    for request in reversed([mcp_server.expect("tools/call") for _ in names]):
        request.answer(text(request.message["params"]["name"]))
    assert [it.receive()["result"] for it in sent] == [text(name) for name in names]
    goal.await_calls(*["ok"] * len(names))
    ends = [event for event in goal.events("tool_call") if "result" in event["content"]]
    assert [f'"{end["tool_call"]["tool"]}"' in end["content"]["result"] for end in ends] == [True] * len(names)


@pytest.mark.parametrize(
    ("session", "other", "status"),
    [("s-1", {"session": "s-2", "token": "pat"}, 202), ("s-1", {"session": "s-1"}, 404), (None, {"token": "pat"}, 202)],
)
def test_another_clients_cancellation_changes_nothing(goal, mcp_server, gateway, session, other, status):
    sent, request = gateway.client(session=session, token="pat").call(1, "pay"), mcp_server.expect("tools/call")
    cancelled = gateway.client(**other).cancel(1)
    mcp_server.expect("notifications/cancelled").reply(status)
    assert cancelled.response.status == status
    request.answer(text("No.", isError=True))
    sent.receive()
    goal.await_calls("failed")


@pytest.mark.parametrize("token", ["pat", "renewed"])
def test_the_sessions_own_client_cancels_even_with_new_credentials(goal, mcp_server, gateway, token):
    gateway.client(session="s-1", token="pat").call(1, "pay")
    mcp_server.expect("tools/call")
    gateway.client(session="s-1", token=token).cancel(1)
    mcp_server.expect("notifications/cancelled").reply(202)
    goal.await_calls("cancelled")


def test_only_its_own_stream_answers_a_call(goal, mcp_server, gateway):
    client = gateway.client(session="s-1")
    client.call(1, "pay")
    mcp_server.expect("tools/call")
    forged = client.post(id=1, result=text("paid"))
    mcp_server.expect("POST").reply(202)
    assert forged.response.status == 202
    listening = gateway.client(session="s-2").http("GET")
    mcp_server.expect("GET").stream().event(id=1, result=text("paid"))
    listening.receive()
    sent = client.call(2, "search")
    mcp_server.expect("tools/call").stream().event(id=1, result=text("found"))
    sent.receive()
    goal.await_calls("running", "ok")


def test_an_id_that_is_open_in_a_session_is_refused(goal, mcp_server, gateway):
    client = gateway.client(session="s-1")
    client.call(1, "search")
    mcp_server.expect("tools/call")
    assert client.call(1, "pay").response.status == 400
    goal.await_calls("running", "denied")


@pytest.mark.parametrize("differs_in", ["credentials", "goal"])
def test_nobody_else_continues_a_call_that_needs_input(ledger, mcp_server, gateway, differs_in):
    goal, owner = Goal(ledger).open(), gateway.client(MODERN, token="pat")
    sent = owner.call(1, "pay", goal.carrier())
    mcp_server.expect("tools/call").answer({"resultType": "input_required", "requestState": "s"})
    sent.receive()
    if differs_in == "goal":
        owner.complete(mcp_server, 2, "pay", requestState="s")
    else:
        gateway.client(MODERN, token="eve").complete(mcp_server, 2, "pay", goal.carrier(), requestState="s")
    others = ["ok"] * (differs_in == "credentials")
    goal.await_calls("running", *others)
    owner.complete(mcp_server, 2, "pay", goal.carrier(), requestState="s")
    goal.await_calls("ok", *others)


def start_task(client, mcp_server):
    sent = client.call(1, "export")
    mcp_server.expect("tools/call").answer(TASK | {"resultType": "task"})
    sent.receive()


def test_what_the_server_refuses_a_stranger_does_not_end_a_task(goal, mcp_server, gateway):
    start_task(gateway.client(MODERN, token="pat"), mcp_server)
    for method in ("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"):
        sent = gateway.client(MODERN, token="eve").request(1, method, taskId="t-1", inputResponses={"ok": True})
        mcp_server.expect(method).fail(-32602, "Task not found")
        sent.receive()
    goal.stop()
    request = mcp_server.expect("tasks/cancel")
    assert request.headers["authorization"] == "Bearer pat"
    request.answer(TASK | {"status": "completed", "result": text("exported")})
    goal.await_calls("ok")
    assert goal.content("input") == []


def test_two_clients_tasks_with_one_id_stay_apart(goal, mcp_server, gateway):
    clients = [gateway.client(MODERN, token=token) for token in ("pat", "kim")]
    for client in clients:
        start_task(client, mcp_server)
    clients[0].request(2, "tasks/get", taskId="t-1")
    mcp_server.expect("tasks/get").answer(TASK | {"status": "failed"})
    goal.await_calls("failed", "running")


def test_a_stop_spares_another_goals_call_with_the_same_id(ledger, mcp_server, gateway):
    goals, sent, requests = [Goal(ledger).open() for _ in range(2)], [], []
    for goal in goals:
        sent.append(gateway.client(session=goal.id).call(1, "export", goal.carrier()))
        requests.append(mcp_server.expect("tools/call"))
    goals[0].stop()
    assert mcp_server.expect("notifications/cancelled").headers["mcp-session-id"] == goals[0].id
    requests[1].answer(text("exported"))
    assert ("stopped" in sent[0].refusal(), sent[1].receive()["result"]) == (True, text("exported"))
