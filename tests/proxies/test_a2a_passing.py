"""What passes through the A2A proxy, and how it follows a task."""

import hashlib
import json
from http.client import IncompleteRead
from urllib.parse import unquote

import pytest

from services import eventually

from .a2a_proxy import message, next_result
from .mock_agent import WIRE, Raw, Stream, error, task, update


@pytest.fixture
def proxy(goal, agent, a2a_proxy):
    return a2a_proxy(agent.url, "--goal", goal.id)


def exchanges(name):
    """The recorded requests, each with the lines that answer it."""
    by_id = {}
    for line in (WIRE / f"{name}.jsonl").read_bytes().splitlines():
        by_id.setdefault(json.loads(line)["id"], []).append(line)
    return [(request, answers) for request, *answers in by_id.values()]


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("blocking-completed", "admitted completed returned"),
        ("stream-completed", "admitted working completed returned"),
        ("stream-input-required", "admitted working waiting working completed returned"),
        ("stream-failed", "admitted working failed"),
        ("stream-rejected", "admitted rejected"),
        ("stream-canceled", "admitted working cancelled"),
        ("cancel-finished-task-error", ""),
    ],
)
def test_a_recorded_exchange_is_answered_byte_for_byte(goal, agent, proxy, name, states):
    for line, answers in exchanges(name):
        request = json.loads(line)
        if request["method"] == "SendStreamingMessage":
            body = b": ping\r\n\r\n" + b"".join(b"data: %s\r\n\r\n" % answer for answer in answers)
            agent.methods[request["method"]] = Stream(body[:99], body[99:], None)
        else:
            [body] = answers
            agent.methods[request["method"]] = Raw(200, body)
        assert proxy.post(line).getresponse().read() == body
        if request["method"] == "SendMessage":
            request["params"]["configuration"]["returnImmediately"] = True
        assert request in [received.body for received in agent.requests]
    assert proxy.end() == 0
    assert goal.states() == states.split()


def test_the_handover_has_the_cards_name_and_digest(goal, agent, proxy):
    proxy.submit()
    assert goal.await_tasks("working")[0]["findings"] == ["identity-unverified"]
    to = goal.events("handover")[0]["handover"]["to"]
    assert (to["name"], to["version"]) == ("researcher", "1.0.0")
    canonical = json.dumps(agent.card, sort_keys=True, separators=(",", ":")).encode()
    assert to["card"]["digest"] == f"sha256:{hashlib.sha256(canonical).hexdigest()}"


def test_the_proxy_waits_in_place_of_a_blocking_client(goal, agent, proxy):
    waiting = proxy.start("SendMessage", message=message(), configuration={"historyLength": 3})
    assert agent.await_request("SendMessage").body["params"]["configuration"] == {
        "historyLength": 3,
        "returnImmediately": True,
    }
    assert agent.await_request("GetTask").body["params"] == {"id": "t-1", "historyLength": 3}
    agent.methods["GetTask"] = task("COMPLETED")
    assert json.load(waiting.getresponse()) == {"jsonrpc": "2.0", "id": 1, "result": {"task": task("COMPLETED")}}
    goal.await_tasks("returned")


def test_a_blocking_client_that_leaves_is_not_given_the_result(goal, agent, proxy):
    waiting = proxy.start("SendMessage", message=message())
    goal.await_tasks("working")
    waiting.close()
    # Only the proxy's looks for itself leave out the history.
    eventually(lambda: any("historyLength" in look.body["params"] for look in agent.received("GetTask")))
    agent.methods["GetTask"] = task("COMPLETED")
    goal.await_tasks("completed")
    proxy.end()
    assert goal.states() == ["admitted", "working", "completed"]


def test_a_stream_is_read_to_its_end_after_the_client_has_left(goal, agent, proxy):
    events = agent.methods["SendStreamingMessage"] = Stream({"task": task("WORKING")})
    connection = proxy.start("SendStreamingMessage", message=message())
    assert next_result(connection.getresponse()) == {"task": task("WORKING")}
    connection.close()
    for state, shown in [("INPUT_REQUIRED", "waiting"), ("FAILED", "failed")]:
        events.put(update(state))
        goal.await_tasks(shown)


def test_a_client_that_hangs_up_on_the_last_event_has_been_given_the_result(goal, agent, proxy):
    agent.methods["SendStreamingMessage"] = Stream({"task": task("COMPLETED")})
    connection = proxy.start("SendStreamingMessage", message=message())
    assert next_result(connection.getresponse()) == {"task": task("COMPLETED")}
    connection.close()
    goal.await_tasks("returned")


def test_a_task_is_followed_after_its_stream_breaks_off(goal, agent, proxy):
    agent.methods |= {"SendStreamingMessage": Stream({"task": task("WORKING")}, b"data: {", None)}
    assert proxy.stream().read().endswith(b"data: {")
    agent.methods["GetTask"] = task("COMPLETED", artifacts=[{"artifactId": "a"}])
    goal.await_tasks("completed")
    assert goal.content("result") == ['[{"artifactId":"a"}]']


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("first", ["SendStreamingMessage", "SubscribeToTask"])
def test_pieces_that_come_on_two_streams_are_recorded_once(goal, agent, proxy, first, last):
    def artifact(*words):
        return {"artifactId": "a", "parts": [{"text": word} for word in words]}

    if first == "SubscribeToTask":
        proxy.submit()
    streams = []
    for method in (first, "SubscribeToTask"):
        events = agent.methods[method] = Stream({"task": task("WORKING", artifacts=[artifact("one")])})
        streams.append((events, proxy.start(method, id="t-1", message=message()).getresponse()))
        next_result(streams[-1][1])
    for events, stream in streams:
        events.put({"artifactUpdate": {"taskId": "t-1", "artifact": artifact("two"), "append": True}})
        next_result(stream)
    streams[last][0].put(update("COMPLETED"))
    goal.await_tasks("returned")
    assert [json.loads(result) for result in goal.content("result")] == [[artifact("one", "two")]]


def test_a_client_that_gets_only_an_error_has_not_been_given_the_result(goal, agent, proxy):
    agent.methods |= {"GetTask": task("COMPLETED"), "CancelTask": error(-32002)}
    proxy.submit()
    goal.await_tasks("completed")
    assert proxy.call("CancelTask", id="t-1")["error"]["code"] == -32002
    proxy.end()
    assert goal.states() == ["admitted", "working", "completed"]


def test_a_waiting_task_is_followed_closely_again_after_the_next_message(goal, agent, proxy):
    agent.methods["GetTask"] = task("INPUT_REQUIRED")
    agent.methods["SendMessage"] = {"task": task("INPUT_REQUIRED")}
    proxy.submit()
    goal.await_tasks("waiting")
    proxy.submit(taskId="t-1")
    agent.methods["GetTask"] = task("COMPLETED")
    goal.await_tasks("completed")


def test_headers_reach_the_agent_and_never_the_record(goal, agent, proxy):
    agent.methods["CancelTask"] = task("CANCELED")
    proxy.submit({"authorization": "Bearer s3cret"})
    agent.await_request("GetTask")
    goal.await_tasks("working")
    goal.stop()
    goal.await_tasks("cancelled")
    for method in ("SendMessage", "GetTask", "CancelTask"):
        assert agent.await_request(method).headers["authorization"] == "Bearer s3cret"
    assert "s3cret" not in json.dumps(goal.events()) + proxy.errors()


def test_the_trace_and_the_baggage_are_moved_to_the_handover(goal, agent, proxy):
    proxy.submit({"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "baggage": f"tier=gold,{goal.carrier()['baggage']}"})
    handover = goal.await_tasks("working")[0]["event"]["id"]
    headers = agent.await_request("SendMessage").headers
    assert headers["traceparent"] == f"00-{handover}-01"
    assert unquote(headers["baggage"]) == f"tier=gold,{goal.carrier(handover)['baggage']},counterfoil.above=open"


@pytest.mark.parametrize(
    ("answer", "state"),
    [(error(-32005), "rejected"), (error(-32603), "failed"), (Raw(401, b"Who?"), "rejected"), (Raw(504), "admitted")],
)
def test_an_error_passes_and_ends_the_handover_unless_a_task_may_have_begun(goal, agent, proxy, answer, state):
    agent.methods["SendMessage"] = answer
    response = proxy.start("SendMessage", message=message()).getresponse()
    assert (response.status, response.read()) == (answer.status, answer.body)
    proxy.end()
    assert ([task["state"] for task in goal.tasks()], len(goal.content("error"))) == ([state], 1)


def test_an_agent_that_is_down_fails_the_handover(goal, agent, proxy):
    agent.close()
    assert "no answer from the agent" in proxy.submit()["error"]["message"]
    goal.await_tasks("failed")


@pytest.mark.parametrize("method", ["ListTasks", "GetTaskPushNotificationConfig", "GetTask"])
def test_other_methods_of_the_protocol_pass_unrecorded(goal, agent, proxy, method):
    agent.methods[method] = {"any": "thing"}
    assert proxy.call(method, id="t-9")["result"] == {"any": "thing"}
    proxy.end()
    assert goal.tasks() == []


def test_what_is_not_of_the_protocol_is_refused(agent, proxy):
    assert proxy.call("message/send", message=message())["error"]["code"] == -32601
    assert proxy.call("SendMessage")["error"]["code"] == -32602
    for body in (b"{", b'[{"method": "SendMessage"}]'):
        assert json.load(proxy.post(body).getresponse())["error"]["code"] == -32700
    assert [request.body for request in agent.requests if request.body] == []


def test_a_message_of_countless_objects_is_refused_in_either_direction(agent, proxy):
    crowd, limit = [{}] * 500_000, "limit of 500000 JSON objects and lists"
    assert limit in proxy.submit(metadata=crowd)["error"]["message"]
    agent.methods["SendMessage"] = {"task": task("COMPLETED", metadata=crowd)}
    assert limit in proxy.submit()["error"]["message"]
    agent.methods["SendStreamingMessage"] = Stream({"task": task("COMPLETED", metadata=crowd)}, None)
    with pytest.raises(IncompleteRead):
        proxy.stream().read()


def test_a_task_stays_open_when_the_proxy_ends(goal, proxy):
    proxy.submit()
    assert proxy.end() == 0
    assert "1 task left unfinished" in proxy.errors()
    assert [task["state"] for task in goal.tasks()] == ["working"]


def test_the_query_goes_with_each_request_about_the_task(goal, agent, a2a_proxy):
    agent.methods["CancelTask"] = task("CANCELED")
    proxy, query = a2a_proxy(agent.url), "/?A2A-Version=1.0&key=a%20b"
    proxy.path = query
    proxy.submit(goal.carrier())
    proxy.call("GetTask", id="t-1")
    goal.stop()
    goal.await_tasks("cancelled")
    assert {request.path for request in agent.requests if request.body} == {query}
    assert "key=" not in json.dumps(goal.events())


@pytest.mark.parametrize(
    ("asked", "refused"),
    [(method, method) for method in ("SendMessage", "SendStreamingMessage", "GetTask", "GetExtendedAgentCard")]
    + [("SendMessage", "GetTask")],
)
def test_a_challenge_reaches_the_client_as_it_came(goal, agent, a2a_proxy, asked, refused):
    challenge = 'Bearer realm="agent", error="invalid_token"'
    agent.methods[refused] = Raw(401, error(-32000).body, {"www-authenticate": challenge})
    response = a2a_proxy(agent.url).start(asked, goal.carrier(), id="t-1", message=message()).getresponse()
    assert (response.status, response.headers["www-authenticate"]) == (401, challenge)
    assert response.read() == error(-32000).body
