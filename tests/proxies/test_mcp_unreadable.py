"""Messages by which a call could pass unrecorded, or be recorded with another's result."""

import json
import sys

import pytest

from services import ROOT

from .goals import run
from .mcp_proxy import text

modes = pytest.mark.parametrize("options", [[], ["--enforce"]])

UNREADABLE = [
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","name":"u"}}\n',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","Name":"u"}}\n',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","argument\\u017f":{}}}\n',
    b'{"jsonrpc":"2.0","id":1,"method":"ping","METHOD":"tools/call","params":{"name":"t"}}\n',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":["t"]}\n',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":""}}\n',
    b'{"jsonrpc":"2.0","id":[1],"method":"tools/call","params":{"name":"t"}}\n',
    b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":"t"}}\n',
    b'{"jsonrpc":"2.0","id":1,\n',
]


def play(case, goal, options):
    folder = ROOT / "tests/cases/mcp" / case
    requests = (folder / "requests.jsonl").read_text()
    ran = run(
        "proxy", "mcp", "--goal", goal.id, *options, "--", sys.executable, "server.py", input=requests, cwd=folder
    )
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


@modes
def test_the_case_of_one_id_twice(goal, options):
    refusal = play("mcp-one-id-twice", goal, options)[0]
    assert (refusal["id"], "id 1 is that of an earlier one" in refusal["error"]["message"]) == (None, True)
    calls = {call["tool"]: call for call in goal.calls()}
    assert (calls["lookup_order"]["outcome"], calls["send_payment"]["decision"]) == ("failed", "denied")


@modes
def test_the_case_of_a_batch(goal, options):
    assert "it is a batch" in play("mcp-batch-unrecorded", goal, options)[0]["error"]["message"]


@pytest.mark.parametrize(
    ("first", "second"), [("ping", "tools/call"), ("tools/call", "ping"), ("tools/call", "tools/call")]
)
@pytest.mark.parametrize("again", [1, 1.0])
def test_no_two_open_requests_share_an_id(goal, mcp_proxy, first, second, again):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.client.send(id=1, method=first, params={"name": "lookup"})
    proxy.server.expect(first)
    proxy.client.send(id=again, method=second, params={"name": "pay"})
    assert "earlier one" in proxy.client.receive()["error"]["message"]
    proxy.finish(1, text("found"))
    proxy.complete(1, "search")
    proxy.leave()
    ran = [call["tool"] for call in goal.calls() if call.get("outcome") == "ok"]
    assert ran == ["lookup"] * (first == "tools/call") + ["search"]


def test_the_id_of_a_cancelled_call_is_not_free_while_its_answer_may_come(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "pay")
    proxy.client.send(method="notifications/cancelled", params={"requestId": 1})
    proxy.server.expect("notifications/cancelled")
    proxy.call(1, "search")
    assert "earlier one" in proxy.client.receive()["error"]["message"]
    proxy.finish(1, text("paid"))
    goal.await_calls("ok", "denied")


def test_an_unreadable_line_passes_and_the_goal_is_then_no_pass(ledger, goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    for line in UNREADABLE:
        proxy.client.write(line)
        assert proxy.server.lines.readline() == line
    proxy.leave()
    assert proxy.errors().count("passes unread") == len(UNREADABLE)
    assert goal.content("message") == [line.decode() for line in UNREADABLE]
    assert "unread" in [it["rule"] for it in ledger.tree(goal.id)["unknown"]]


def test_an_unreadable_line_is_refused_when_enforcing(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id, "--enforce")
    for line in UNREADABLE:
        proxy.client.write(line)
        assert "cannot read" in proxy.client.receive()["error"]["message"]
    proxy.assert_quiet()


def test_the_gateway_always_refuses_it(goal, mcp_server, mcp_gateway):
    client = mcp_gateway(mcp_server.url, "--goal", goal.id).client()
    for body in [*UNREADABLE, b'[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t"}}]']:
        sent = client.http("POST", body)
        assert (sent.response.status, "cannot read" in sent.receive()["error"]["message"]) == (400, True)
    client.assert_quiet(mcp_server)


def test_a_request_past_the_limit_of_open_ones_is_refused(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    for batch in range(100):
        ids = range(batch * 100, batch * 100 + 100)
        proxy.client.write(b"".join(b'{"id":%d,"method":"ping"}\n' % id for id in ids))
        assert [proxy.server.receive()["id"] for _ in ids] == list(ids)
    proxy.call("one more", "search")
    assert "10000 others" in proxy.client.receive()["error"]["message"]
    proxy.finish(0, {})
    proxy.complete("one more", "search")
