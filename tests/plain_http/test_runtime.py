"""Appending, asking and watching with a bare HTTP client."""

import json
import re
import secrets
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest
from google.protobuf.json_format import ParseDict

from counterfoil.event.v1.event_pb2 import Event
from counterfoil.ledger.v1.control_pb2 import AuthorizeRequest, AuthorizeResponse
from counterfoil.ledger.v1.ledger_pb2 import AppendRequest, AppendResponse
from secured import SecuredLedger
from services import LIMIT, ROOT

TIME = "2026-12-25T10:00:00Z"
JSON = {"content-type": "application/json; charset=utf-8"}
PROTOBUF = {"content-type": "application/x-protobuf"}


def request(ledger, method, path, body=None, headers=JSON):
    connection = HTTPConnection(ledger.url.removeprefix("http://"), timeout=LIMIT)
    connection.request(method, f"/v1/{path}", body, {"connection": "close", **headers})
    return connection.getresponse()


def post(ledger, path, body, headers=JSON):
    with request(ledger, "POST", path, body if isinstance(body, bytes) else json.dumps(body), headers) as response:
        return response.status, json.load(response)


def events(stream):
    """Each server-sent event as its fields, with `data` parsed."""
    fields = {}
    for line in stream:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if value:
            fields[name] = json.loads(value) if name == "data" else value
        elif fields:
            yield fields
            fields = {}


def opening(goal):
    people = {"person": "user-17", "owner": "desk", "stoppers": ["user-17"], "scope": {"depth": 2}}
    return {"goal": goal, "id": "open", "time": TIME, "opened": {"agent": {"name": "desk"}, **people}}


def call(goal, id="pay", **fields):
    return {"goal": goal, "id": id, "parent": "open", "time": TIME, "tool_call": {"tool": "bank.pay"}, **fields}


@pytest.fixture
def goal():
    return secrets.token_hex(16)


def test_the_manuals_commands_open_ask_report_and_hear_a_stop(own_ledger):
    work, wait = re.findall("```bash\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)
    prelude = "export no_proxy=127.0.0.1\n"
    said = subprocess.run(["bash", "-ec", prelude + work], capture_output=True, text=True, timeout=LIMIT, check=True)
    opened, decided, ended = map(json.loads, said.stdout.splitlines())
    assert ("stored" in opened["acks"][0], "stored" in ended["acks"][0]) == (True, True)
    assert decided["decided"]["decision"] == "allowed"
    tree = own_ledger.tree("order-7")
    assert ([call["outcome"] for call in tree["tree"]["calls"]], tree["findings"]) == (["ok"], [])
    with subprocess.Popen(["bash", "-ec", prelude + wait], stdout=subprocess.PIPE, text=True) as waiting:
        own_ledger.stop("order-7")
        assert json.loads(waiting.communicate(timeout=LIMIT)[0].removeprefix("data: "))["stop"]["branch"] == ""


def test_a_bad_event_is_refused_alone_and_a_resend_doubles_nothing(ledger, goal):
    secret = "ghp_" + "a1B2" * 9
    bad = [call(goal, "odd", tool_call={"tool": "t", "outcome": secret}), 7, call(goal, ""), call(goal, "open")]
    batch = {"events": [opening(goal), *bad, call(goal, end_time=None)]}
    for is_resent in (False, True):
        status, answer = post(ledger, "events", batch)
        first, *refused, last = answer["acks"]
        assert (status, first["stored"]["index"], last["stored"]["index"]) == (200, 0, 1)
        assert last["stored"]["resent"] == is_resent
        assert [(it["refusal"]["reason"], it["refusal"]["field"]) for it in refused] == [
            ("malformed", "tool_call.outcome"),
            ("malformed", "event"),
            ("malformed", "id"),
            ("conflict", "id"),
        ]
        assert secret not in json.dumps(answer)


def test_a_batch_can_wait_for_the_witness_and_bring_records_proofs_and_a_signature(ledger, goal):
    wishes = {"wait": "witnessed", "signed_ack": True, "withRecords": True, "with_proofs": True}
    _, answer = post(ledger, "events", b"\xef\xbb\xbf" + json.dumps({"events": [opening(goal)], **wishes}).encode())
    stored = answer["acks"][0]["stored"]
    assert stored["proof"] == ledger.get(f"goals/{goal}/proof/0")["proof"]
    assert stored["copy"]["record"] == ledger.get(f"goals/{goal}/events")["entries"][0]["record"]
    assert "\n— " in answer["signed_ack"]


def test_an_event_may_be_larger_than_other_requests(ledger, goal):
    _, answer = post(ledger, "events", {"events": [call(goal, content={"result": "x " * (2 << 20)})]})
    assert "stored" in answer["acks"][0]


@pytest.mark.parametrize(
    ("body", "status", "why"),
    [
        (opening("g"), 400, "unknown field `goal`, expected one of `events`"),
        ([opening("g")], 400, '{"events": [...]}'),
        ({}, 400, "missing field `events`"),
        (b'{"events": [', 400, "EOF"),
        ('{"events": []}'.encode("utf-16"), 400, "not UTF-8"),
        ({"events": [], "with_proofs": True}, 400, "WAIT_WITNESSED"),
        ({"events": [{}] * 16_385}, 400, "16384 events"),
        ({"events": [0] * 4_000_001}, 400, "4000000 JSON values"),
    ],
    ids=range(8),
)
def test_a_request_that_is_no_batch_is_told_why(ledger, body, status, why):
    answered, failure = post(ledger, "events", body)
    assert (answered, why in failure["message"]) == (status, True), failure


@pytest.mark.parametrize("path", ["events", "authorize"])
def test_a_form_is_refused(ledger, path):
    status, failure = post(ledger, path, {}, {"content-type": "application/x-www-form-urlencoded"})
    assert (status, "application/json" in failure["message"]) == (415, True)


def test_protobuf_is_answered_in_protobuf(ledger, goal):
    batch = AppendRequest(events=[ParseDict(opening(goal), Event()), Event(goal=goal)])
    with request(ledger, "POST", "events", batch.SerializeToString(), PROTOBUF) as response:
        assert [ack.WhichOneof("result") for ack in AppendResponse.FromString(response.read()).acks] == [
            "stored",
            "refusal",
        ]
    asked = AuthorizeRequest(event=ParseDict(call(goal), Event()))
    with request(ledger, "POST", "authorize", asked.SerializeToString(), PROTOBUF) as response:
        assert AuthorizeResponse.FromString(response.read()).request_index == 1
    with request(ledger, "POST", "events", b"\xff", PROTOBUF) as response:
        assert (response.status, response.headers["content-type"]) == (400, PROTOBUF["content-type"])


def test_a_request_that_a_stop_has_overtaken_is_marked(ledger, goal):
    post(ledger, "events", {"events": [opening(goal)]})
    assert post(ledger, "authorize", {"event": call(goal)})[1]["decided"]["decision"] == "allowed"
    ledger.stop(goal)
    with request(ledger, "POST", "authorize", json.dumps({"event": call(goal)})) as response:
        assert (response.status, response.headers["counterfoil-overtaken"]) == (422, "true")


def test_a_watch_tells_of_earlier_and_later_stops_and_goes_on_where_it_broke_off(ledger, goal):
    branch = {"goal": goal, "id": "clerk", "parent": "open", "time": TIME, "handover": {"to": {"name": "clerk"}}}
    post(ledger, "events", {"events": [opening(goal), branch]})
    ledger.stop(goal, "clerk")
    with closing(request(ledger, "GET", f"watch?goal={goal}")) as stream:
        assert stream.headers["content-type"] == "text/event-stream"
        heard = events(stream)
        first = next(heard)
        assert (first["data"]["stop"]["branch"], next(heard)["data"]["caught_up"]) == ("clerk", True)
        ledger.stop(goal)
        second = next(heard)
        assert (second["data"]["stop"]["branch"], second["id"]) == ("", second["data"]["number"])
        assert stream.readline() == b":\n"
    for query, headers in [(f"&after={first['id']}", {}), ("", {"last-event-id": first["id"]})]:
        with closing(request(ledger, "GET", f"watch?goal={goal}{query}", headers=headers)) as stream:
            assert next(events(stream)) == second
    with request(ledger, "GET", "watch?after=999999999") as response:
        assert (response.status, "watch from 0" in json.load(response)["message"]) == (404, True)


def test_a_quiet_watch_fails_once_its_token_is_revoked(tmp_path):
    with SecuredLedger(tmp_path, tls=False) as ledger:
        headers = {"authorization": f"Bearer {ledger.token('worker')}"}
        with closing(request(ledger, "GET", "watch", headers=headers)) as stream:
            heard = events(stream)
            assert next(heard)["data"]["caught_up"]
            ledger.revoke("worker")
            [last] = heard
        assert (last["event"], last["data"]["code"]) == ("failure", 16)
