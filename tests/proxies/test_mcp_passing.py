"""What passes through the MCP proxy, what it records of that, and how it ends."""

import json
import signal
from pathlib import Path

import pytest

from services import LIMIT

from .goals import Goal, run
from .mcp_proxy import MODERN, text

WIRE = Path(__file__).parent / "wire/mcp"


@pytest.mark.parametrize("name", ["stdio-legacy", "stdio-modern"])
def test_a_recorded_session_passes_byte_for_byte(goal, mcp_proxy, name):
    proxy, lines = mcp_proxy("--pin", "--goal", goal.id), (WIRE / f"{name}.jsonl").read_bytes().splitlines(True)
    for line in lines:
        sender, receiver = (proxy.client, proxy.server)[:: 1 if "method" in json.loads(line) else -1]
        sender.write(line)
        assert receiver.lines.readline() == line
    assert proxy.leave() == 0
    assert (proxy.client.lines.read(), proxy.server.lines.read(), proxy.errors()) == (b"", b"", "")
    assert [(call["tool"], call["outcome"]) for call in goal.calls()] == [
        ("lookup_invoice", "ok"),
        ("send_payment", "failed"),
        ("no_such_tool", "failed"),
        ("export_ledger", "cancelled"),
    ]
    assert goal.content("arguments")[:2] == ['{"invoice_id":"INV-1001"}', '{"invoice_id":"INV-1001","amount":1250.5}']
    assert [result.encode() in b"".join(lines) for result in goal.content("result")] == [True] * 3


@pytest.mark.parametrize("options", [[], ["--enforce"]])
def test_odd_spelling_and_other_messages_pass_untouched(goal, mcp_proxy, options):
    proxy = mcp_proxy("--goal", goal.id, *options)
    client, server = proxy.client, proxy.server
    arguments = b'{"n": 1.50, "big": 123456789012345678901234567890, "s": "\\u00e9\xc3\xa9"}'
    for sender, receiver, line in [
        (
            client,
            server,
            b' { "id" : "a", "method":"tools\\/call","params":{"name":"t","arguments":%s}}\r\n' % arguments,
        ),
        (server, client, b'{"jsonrpc":"2.0","id":"a","method":"elicitation/create","params":{}}\n'),
        (client, server, b'{"jsonrpc":"2.0","id":"a","result":{"action":"accept"}}\n'),
        (server, client, b"a stray print \xff\n"),
        (client, server, b"\n"),
        (client, server, b'{"jsonrpc":"2.0","method":"vendor/unknown","params":[1]}\n'),
        (server, client, b'{"result": {"content": []}, "id": "\\u0061"}\r\n'),
    ]:
        sender.write(line)
        assert receiver.lines.readline() == line
    goal.await_calls("ok")
    assert (goal.content("arguments"), goal.content("result")) == ([arguments.decode()], ['{"content": []}'])


def test_calls_run_from_their_start_and_end_in_any_order(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    for id in (1, "1", 2):
        proxy.begin(id, "search")
    goal.await_calls("running", "running", "running")
    proxy.finish("1", text("found"))
    goal.await_calls("running", "ok", "running")
    proxy.server.send(id=1, error={"code": -32602, "message": "No."})
    assert proxy.client.receive()["error"]["message"] == "No."
    goal.await_calls("failed", "ok", "running")
    assert [json.loads(error)["code"] for error in goal.content("error")] == [-32602]


def test_a_failure_is_seen_whatever_else_the_result_has(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "fetch")
    proxy.finish(1, text("Not found", isError=True, status=404, task="fetching"))
    proxy.leave()
    assert [call["outcome"] for call in goal.calls()] == ["failed"]


def test_a_retry_with_input_is_the_same_call_and_is_not_asked_about_again(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id, "--enforce", revision=MODERN)
    proxy.begin(1, "pay", arguments={"amount": 1, "to": "acme"})
    proxy.finish(1, {"resultType": "input_required", "inputRequests": {}, "requestState": "s"})
    proxy.complete(2, "pay", arguments={"to": "acme", "amount": 1}, requestState="s", inputResponses={})
    goal.await_calls("ok")
    assert len(goal.events("decided")) == 1


@pytest.mark.parametrize(("is_named", "outcome"), [(False, "ok"), (True, "cancelled")])
def test_a_retry_in_a_new_trace_is_the_same_call_unless_it_names_another_goal(ledger, mcp_proxy, is_named, outcome):
    def meta(goal):
        return goal.carrier() if is_named else {"traceparent": f"00-{goal.id}-{'b' * 16}-01"}

    first, second, proxy = Goal(ledger).open(), Goal(ledger).open(), mcp_proxy(revision=MODERN)
    proxy.begin(1, "pay", meta(first))
    proxy.finish(1, {"resultType": "input_required", "requestState": "s"})
    proxy.complete(2, "pay", meta(second), requestState="s")
    proxy.leave()
    assert ([call["outcome"] for call in first.calls()], len(second.calls())) == ([outcome], is_named)


def test_a_retry_with_other_arguments_is_a_new_call(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id, "--enforce", revision=MODERN)
    proxy.begin(1, "pay", arguments={"amount": 1})
    proxy.finish(1, {"resultType": "input_required", "requestState": "s"})
    proxy.complete(2, "pay", arguments={"amount": 1000}, requestState="s")
    goal.await_calls("running", "ok")
    assert len(goal.events("decided")) == 2


def test_a_server_that_ends_fails_its_calls_and_gives_its_status(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "export")
    proxy.server.write(b"last words")
    proxy.server.hang_up()
    assert (proxy.process.wait(LIMIT), proxy.client.lines.read()) == (7, b"last words")
    assert [call["outcome"] for call in goal.calls()] == ["failed"]


def test_a_client_that_leaves_cancels_its_calls(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "export")
    assert proxy.leave() == 0
    assert [call["outcome"] for call in goal.calls()] == ["cancelled"]


def test_a_signal_ends_the_server_too(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "export")
    proxy.process.terminate()
    assert (proxy.process.wait(LIMIT), proxy.server.lines.read()) == (128 + signal.SIGTERM, b"")
    goal.await_calls("cancelled")


def test_a_server_that_cannot_start_is_named(ledger, tmp_path):
    result = run("proxy", "mcp", "--", tmp_path / "missing")
    assert (result.returncode, result.stdout) == (2, "")
    assert f"cannot start {tmp_path / 'missing'}" in result.stderr


def test_content_past_the_limit_passes_and_is_left_out_of_the_record(goal, mcp_proxy):
    proxy = mcp_proxy("--goal", goal.id)
    proxy.begin(1, "export")
    proxy.finish(1, text("x" * (16 << 20)))
    goal.await_calls("ok")
    assert goal.content("result") == []
    assert goal.content("omitted")[0].startswith("result: ")


def test_a_line_past_the_limit_ends_the_session(ledger, mcp_proxy):
    proxy = mcp_proxy()
    proxy.client.write(b"x" * (64 << 20))
    assert (proxy.process.wait(LIMIT), proxy.server.lines.read()) == (2, b"")
    assert "past the limit" in proxy.errors()


def test_many_goals_at_once_are_all_recorded_and_stopped(ledger, mcp_proxy):
    proxy, goals = mcp_proxy(), [Goal(ledger) for _ in range(300)]
    for id, goal in enumerate(goals):
        proxy.begin(id, "export", {"traceparent": f"00-{goal.id}-{'1' * 16}-01"})
    for id in (299, 0):
        goals[id].await_calls("running")
        goals[id].stop()
        assert proxy.server.expect("notifications/cancelled")["params"]["requestId"] == id
        goals[id].await_calls("cancelled")
