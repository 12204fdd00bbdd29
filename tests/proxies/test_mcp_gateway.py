"""What passes through the gateway, what it records of that, and how stops reach it."""

import json

import pytest

from services import LIMIT, eventually

from .goals import Goal, allowing, eur
from .mcp_gateway import encode
from .mcp_proxy import LEGACY, MODERN, REVISION, text

both = pytest.mark.parametrize("revision", [LEGACY, MODERN])


@pytest.fixture
def gateway(goal, mcp_server, mcp_gateway):
    return mcp_gateway(mcp_server.url, "--goal", goal.id, "--enforce")


@both
def test_messages_and_headers_pass_both_ways_and_no_credential_is_recorded(goal, mcp_server, gateway, revision):
    sent = gateway.client(revision, token="made-up").call(1, "search", headers={"mcp-param-region": "eu"})
    request = mcp_server.expect("tools/call")
    assert (request.path, request.headers["host"]) == ("/tools", mcp_server.url.split("/")[2])
    assert (request.headers["authorization"], request.headers["mcp-param-region"]) == ("Bearer made-up", "eu")
    body = b'{ "id": 1, "result": {"content": [], "n": 1.50} }'
    request.reply(200, body, {"mcp-session-id": "s-1"})
    assert (sent.response.read(), sent.response.headers["mcp-session-id"]) == (body, "s-1")
    goal.await_calls("ok")
    assert (goal.content("result"), "made-up" in json.dumps(goal.events())) == (['{"content": [], "n": 1.50}'], False)


@both
def test_a_stream_passes_event_by_event(goal, mcp_server, gateway, revision):
    sent = gateway.client(revision).call(1, "export")
    request = mcp_server.expect("tools/call").stream()
    request.event(method="notifications/progress", params={"progress": 1})
    assert sent.receive()["method"] == "notifications/progress"
    goal.await_calls("running")
    request.wfile.write(b'data: {"id": 1,\rdata: "result": {"isError": true}}\r\r\n')
    request.end()
    assert sent.response.read().endswith(b'data: {"id": 1,\ndata: "result": {"isError": true}}\n\n')
    goal.await_calls("failed")


@both
def test_a_denied_call_never_reaches_the_server_and_is_not_listed(ledger, mcp_server, gateway, revision):
    goal = Goal(ledger).open(**allowing("search"))
    client = gateway.client(revision)
    client.headers |= goal.carrier()
    assert "outside-scope" in client.call(1, "wipe").refusal()
    sent, request = client.request(2, "tools/list"), mcp_server.expect("tools/list")
    request.stream().event(id=2, result={"tools": [{"name": "wipe"}, {"name": "search"}]})
    assert sent.receive()["result"] == {"tools": [{"name": "search"}]}


def test_meta_names_the_goal_before_the_headers_do(ledger, mcp_server, gateway):
    meta, header, trace = (Goal(ledger).open() for _ in range(3))
    client, traceparent = gateway.client(), {"traceparent": f"00-{trace.id}-{'b' * 16}-01"}
    client.complete(mcp_server, 1, "first", meta.carrier(), header.carrier())
    client.complete(mcp_server, 2, "second", traceparent | {"baggage": "tier=gold"}, header.carrier())
    client.complete(mcp_server, 3, "third", headers=traceparent)
    assert [goal.await_calls("ok")[0]["tool"] for goal in (meta, header, trace)] == ["first", "second", "third"]


def test_a_challenge_passes_through_and_the_call_costs_nothing(ledger, mcp_server, mcp_gateway):
    goal = Goal(ledger).open(budget={"money": eur(1)})
    client = mcp_gateway(mcp_server.url, "--goal", goal.id, "--enforce", "--cost", "1 EUR").client()
    challenge = 'Bearer resource_metadata="https://tools.example/.well-known/oauth-protected-resource"'
    for sent, method in [(lambda: client.call(1, "search"), "tools/call"), (lambda: client.http("GET"), "GET")]:
        sent = sent()
        mcp_server.expect(method).reply(401, b"Who?", {"www-authenticate": challenge})
        response = sent.response
        assert (response.status, response.headers["www-authenticate"], response.read()) == (401, challenge, b"Who?")
    client.complete(mcp_server, 1, "search")
    goal.await_calls("failed", "ok")


@both
@pytest.mark.parametrize("has_begun", [False, True])
def test_a_stop_reaches_a_call_in_flight(goal, mcp_server, gateway, revision, has_begun):
    client = gateway.client(revision, session="s-1", token="pat")
    sent, request = client.call(1, "export"), mcp_server.expect("tools/call")
    if has_begun:
        request.stream().event(method="notifications/progress")
        sent.receive()
    goal.stop()
    assert "a person stopped" in sent.refusal()
    if revision == MODERN:
        request.await_close()
    else:
        told = mcp_server.expect("notifications/cancelled")
        assert told.message["params"]["requestId"] == 1
        assert (told.headers["mcp-session-id"], told.headers["authorization"]) == ("s-1", "Bearer pat")
        told.reply(202)
    assert goal.await_calls("cancelled")[0]["reaction"] == "confirmed"
    assert "stopped" in client.call(2, "export").refusal()
    client.assert_quiet(mcp_server)


def test_a_cancellation_that_may_have_come_first_is_repeated_and_a_late_result_counts(goal, mcp_server, gateway):
    sent, request = gateway.client(session="s-1").call(1, "pay"), mcp_server.expect("tools/call")
    goal.stop()
    sent.refusal()
    mcp_server.expect("notifications/cancelled").reply(202)
    request.stream()
    mcp_server.expect("notifications/cancelled").reply(202)
    request.event(id=1, result=text("paid"))
    goal.await_calls("ok")


def test_a_stop_is_not_confirmed_until_the_server_takes_the_cancellation(goal, mcp_server, gateway):
    sent = gateway.client(session="s-1", token="expired").call(1, "export")
    mcp_server.expect("tools/call")
    goal.stop()
    assert "a person stopped" in sent.refusal()
    refused = mcp_server.expect("notifications/cancelled")
    gateway.client(session="s-1", token="renewed").assert_quiet(mcp_server)
    refused.reply(401)
    repeated = mcp_server.expect("notifications/cancelled")
    assert (repeated.headers["authorization"], goal.calls()[0]["outcome"]) == ("Bearer renewed", "running")
    repeated.reply(202)
    goal.await_calls("cancelled")


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [({"result": text("paid")}, "ok"), ({"error": {"code": 0, "message": "No."}}, "cancelled"), (None, "cancelled")],
)
def test_a_call_may_end_before_its_cancellation_is_taken(goal, mcp_server, gateway, answer, outcome):
    sent, request = gateway.client(session="s-1").call(1, "pay"), mcp_server.expect("tools/call").stream()
    assert sent.response.status == 200
    goal.stop()
    mcp_server.expect("notifications/cancelled")
    if answer:
        request.event(id=1, **answer)
    request.end()
    goal.await_calls(outcome)
    assert "a person stopped" in sent.refusal()
    assert b"data:" not in sent.response.read()


def test_a_request_that_states_the_earlier_revision_is_cancelled_in_its_session(goal, mcp_server, gateway):
    gateway.client(session="s-1").call(1, "export", {REVISION: LEGACY})
    mcp_server.expect("tools/call")
    goal.stop()
    assert mcp_server.expect("notifications/cancelled").headers["mcp-session-id"] == "s-1"


@pytest.mark.parametrize("branch", ["", "clerk"])
def test_the_first_read_in_a_stopped_place_never_reaches_the_server(goal, mcp_server, gateway, branch):
    goal.hand_over("clerk")
    goal.hand_over("intern", parent="clerk")
    goal.stop(branch)
    client = gateway.client()
    sent = client.request(1, "resources/read", goal.carrier("intern"), uri="file:///orders")
    assert "refused the request. A person has stopped" in sent.receive()["error"]["message"]
    client.assert_quiet(mcp_server)


def test_a_result_with_very_many_values_passes(goal, mcp_server, gateway):
    sent, result = gateway.client().call(1, "export"), {"rows": [[]] * 500_001}
    mcp_server.expect("tools/call").answer(result)
    assert sent.receive().get("result") == result
    goal.await_calls("ok")


def test_a_result_that_comes_after_the_end_of_its_session_counts(goal, mcp_server, gateway):
    client = gateway.client(session="s-1")
    sent, request = client.call(1, "pay"), mcp_server.expect("tools/call")
    client.http("DELETE")
    mcp_server.expect("DELETE").reply(200)
    goal.await_calls("cancelled")
    request.answer(text("paid"))
    assert sent.receive()["result"] == text("paid")
    goal.await_calls("ok")


def test_a_stop_closes_the_connection_of_a_call_with_no_session(goal, mcp_server, gateway):
    sent, request = gateway.client().call(1, "export"), mcp_server.expect("tools/call")
    goal.stop()
    assert "a person stopped" in sent.refusal()
    request.await_close()


def test_a_client_that_does_not_read_delays_no_stop(goal, mcp_server, gateway):
    gateway.client(MODERN).call(1, "export")
    request = mcp_server.expect("tools/call").stream()
    request.connection.settimeout(0.2)
    with pytest.raises(TimeoutError):
        for _ in range(1000):
            request.event(method="notifications/message", params={"data": "x" * (1 << 18)})
    request.connection.settimeout(LIMIT)
    goal.stop()
    request.await_close()


def test_leaving_cancels_a_call_in_the_later_revision(goal, mcp_server, gateway):
    sent, request = gateway.client(MODERN).call(1, "export"), mcp_server.expect("tools/call")
    sent.close()
    request.await_close()
    goal.await_calls("cancelled")


def test_in_the_earlier_revision_the_call_is_recorded_to_its_end(goal, mcp_server, gateway):
    client = gateway.client(session="s-1")
    sent, request = client.call(1, "export"), mcp_server.expect("tools/call")
    sent.close()
    client.assert_quiet(mcp_server)
    request.stream().event(id=1, result=text("exported"))
    goal.await_calls("ok")


@both
def test_a_held_call_whose_client_leaves_is_withdrawn(ledger, mcp_server, gateway, revision):
    goal, client = Goal(ledger).open(approvals={"items": [{"action": "pay"}]}), gateway.client(revision, session="s-1")
    sent = client.call(1, "pay", goal.carrier())
    goal.await_calls("held")
    sent.close()
    eventually(lambda: goal.calls()[0].get("outcome") == "cancelled")
    client.assert_quiet(mcp_server)


@pytest.mark.parametrize("is_stopped", [False, True])
@pytest.mark.parametrize("session", ["s-1", None])
def test_a_stream_that_the_server_closes_is_resumed(goal, mcp_server, gateway, session, is_stopped):
    client = gateway.client(session=session)
    sent, request = client.call(1, "export"), mcp_server.expect("tools/call").stream()
    request.wfile.write(b"id: e-1\nretry: 10\ndata:\n\n")
    request.end()
    assert sorted(sent.response.read().split()) == [b"10", b"data:", b"e-1", b"id:", b"retry:"]
    if is_stopped:
        goal.stop()
        mcp_server.expect("notifications/cancelled").reply(202)
    resumed, request = client.http("GET", headers={"last-event-id": "e-1"}), mcp_server.expect("GET").stream()
    if not is_stopped:
        request.event(id=1, result=text("exported"))
    assert resumed.receive()["result"].get("isError", False) == is_stopped
    goal.await_calls("cancelled" if is_stopped else "ok")


@both
@pytest.mark.parametrize("how", ["stream ends", "connection breaks", "status", "no server"])
def test_a_call_with_no_response_has_failed(goal, mcp_server, gateway, revision, how):
    if how == "no server":
        mcp_server.close()
    sent = gateway.client(revision).call(1, "export")
    if how == "status":
        mcp_server.expect("tools/call").reply(500, b"Oops")
        assert (sent.response.status, sent.response.read()) == (500, b"Oops")
    else:
        if how != "no server":
            request = mcp_server.expect("tools/call")
            (request.stream() if how == "stream ends" else request).end()
        assert "got no answer" in sent.receive()["error"]["message"]
    goal.await_calls("failed")


def test_an_elicitation_lies_under_the_call_on_whose_stream_it_comes(goal, mcp_server, gateway):
    client = gateway.client(session="s-1", token="pat")
    client.call(1, "search")
    mcp_server.expect("tools/call")
    sent = client.call(2, "pay")
    mcp_server.expect("tools/call").stream().event(id=0, method="elicitation/create", params={"message": "Pay?"})
    assert sent.receive()["id"] == 0
    for sender, action, status in [
        (gateway.client(session="s-1", token="eve"), "accept", 403),
        (client, "decline", 202),
    ]:
        answer = sender.post(id=0, result={"action": action})
        mcp_server.expect("POST").reply(status)
        assert answer.response.status == status
    assert eventually(lambda: goal.content("input")) == ['{"action": "decline"}']
    assert {event["parent"] for event in goal.events("step")} == {goal.calls()[1]["event"]["id"]}


@both
def test_a_stop_cancels_a_task_with_the_clients_latest_credentials(goal, mcp_server, gateway, revision):
    task = {"taskId": "t 1", "status": "working"}
    old, new = (gateway.client(revision, session="s-1", token=token) for token in ("old", "new"))
    sent = old.call(1, "export", headers={"mcp-param-region": "eu"})
    mcp_server.expect("tools/call").answer({"task": task} if revision == LEGACY else task | {"resultType": "task"})
    sent.receive()
    sent = new.request(2, "tasks/get", taskId="t 1")
    mcp_server.expect("tasks/get").answer(task)
    sent.receive()
    goal.stop()
    mcp_server.expect("tasks/cancel").reply(503)
    request = mcp_server.expect("tasks/cancel")
    assert (request.headers["authorization"], request.headers["mcp-param-region"]) == ("Bearer new", None)
    if revision == MODERN:
        assert (request.headers["mcp-method"], request.headers["mcp-name"]) == ("tasks/cancel", "=?base64?dCAx?=")
        assert request.message["params"]["_meta"] == {REVISION: MODERN}
    request.answer({})
    mcp_server.expect("tasks/get").fail(-32602, "Task not found", status=400)
    assert goal.await_calls("cancelled")[0]["reaction"] == "confirmed"


@pytest.mark.parametrize(
    ("method", "status", "outcome"), [("DELETE", 200, "cancelled"), ("POST", 404, "failed"), ("GET", 404, "running")]
)
def test_the_end_of_a_session_ends_its_calls_and_no_others(goal, mcp_server, gateway, method, status, outcome):
    for session in ("s-1", "s-2"):
        gateway.client(session=session).call(1, "export")
        mcp_server.expect("tools/call")
    sent = gateway.client(session="s-1").http(method, encode(id=0, result={}))
    mcp_server.expect(method).reply(status)
    assert sent.response.status == status
    gateway.client().complete(mcp_server, 1, "search")
    goal.await_calls(outcome, "running", "ok")


def test_a_signal_cancels_the_calls_and_tells_both_sides(goal, mcp_server, gateway):
    client = gateway.client(session="s-1")
    listening = client.http("GET")
    mcp_server.expect("GET").stream().event(method="notifications/tools/list_changed")
    listening.receive()
    sent = client.http("POST", encode(id=1, method="tools/call", params={"name": "export"}))
    mcp_server.expect("tools/call")
    gateway.process.terminate()
    mcp_server.expect("notifications/cancelled").reply(202)
    assert "shutting down" in sent.refusal()
    assert gateway.process.wait(LIMIT) == 0
    assert [call["outcome"] for call in goal.calls()] == ["cancelled"]
