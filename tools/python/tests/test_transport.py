import asyncio
import os
import threading

import pytest

import counterfoil
from cast import eur, guarded, run_python
from counterfoil import Client, _rpc
from http_relay import Relay
from services import LIMIT, eventually


def buy():
    with counterfoil.tool_call("buy", cost=eur(1)):
        pass


def response(status, kind, body, length=None):
    head = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\nconnection: close\r\nlocation: /elsewhere\r\n"
    return f"{head}content-length: {length or len(body)}\r\n\r\n".encode() + body


def test_events_decisions_and_stops_find_a_way_round_a_silent_connection(ledger, monkeypatch):
    monkeypatch.setattr(_rpc, "_SILENCE", 0.2)
    monkeypatch.setattr(_rpc, "_STREAM_SILENCE", 0.5)
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        relay.silent = {"/v1/events", "/v1/authorize", "/v1/watch"}
        with guarded(client=client) as top:
            buy()
            ledger.stop(top.goal)
            eventually(lambda: top.stopped)
    assert relay.silent == set()
    assert [call["outcome"] for call in ledger.tree(top.goal)["tree"]["calls"]] == ["ok"]


def test_a_connection_that_was_closed_while_idle_is_no_cause_for_a_warning(ledger, caplog):
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client, guarded(client=client):
        buy()
        client.flush()
        relay.hang_up()
        buy()
    assert caplog.text == ""


@pytest.mark.parametrize(
    "canned",
    [
        b"not HTTP\r\n",
        response(200, "text/html", b"<p>Sign in</p>"),
        response(200, "application/x-protobuf", b"\xff"),
        response(200, "application/x-protobuf", b"", length=9),
        response(200, "text/event-stream", b"data: [\n\n"),
        response(307, "text/plain", b""),
        response(502, "application/json", b"[]"),
    ],
    ids=["garbage", "page", "damaged", "cut-off", "bad-notice", "redirect", "gateway"],
)
def test_an_answer_that_is_not_the_ledgers_allows_and_loses_nothing(ledger, canned):
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        relay.canned = dict.fromkeys(("/v1/events", "/v1/authorize", "/v1/watch"), canned)
        with guarded(client=client) as top:
            with pytest.raises(counterfoil.Denied), counterfoil.tool_call("bank.debit", cost=eur(0)):
                pytest.fail("it ran")
            ledger.stop(top.goal)
            eventually(lambda: top.stopped)
    assert (relay.canned, "/elsewhere" in relay.paths) == ({}, False)


def test_many_goals_at_once_share_one_stream_and_few_threads(ledger):
    async def work(client, started):
        async with guarded(client=client) as top, counterfoil.tool_call("buy", cost=eur(1)):
            started.put_nowait(top)
            await asyncio.Future()

    async def main(client):
        started, before = asyncio.Queue(), set(threading.enumerate())
        tasks = [asyncio.create_task(work(client, started)) for _ in range(150)]
        goals = [await started.get() for _ in tasks]
        threads = [each.name for each in set(threading.enumerate()) - before if each.name.startswith("counterfoil")]
        ledger.stop(goals[0].goal)
        (stopped,), _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        assert isinstance(stopped.exception(), counterfoil.Stopped)
        return threads

    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        threads = asyncio.run(main(client))
    assert (threads.count("counterfoil-notices"), len(threads) <= 34) == (1, True)
    assert relay.paths.count("/v1/watch?after=0") == 1


def test_no_proxy_of_the_environment_is_used_and_no_grpc(ledger):
    code = """
        import sys
        import counterfoil
        with counterfoil.goal("assistant", scope=counterfoil.Scope(depth=1), enforce=True), counterfoil.tool_call("a"):
            print("grpc" in sys.modules)
    """
    with Relay(ledger) as proxy:
        done = run_python(code, env=os.environ | {"http_proxy": proxy.url, "all_proxy": proxy.url, "no_proxy": ""})
    assert (done.stdout, done.stderr, proxy.paths) == ("False\n", "", [])
