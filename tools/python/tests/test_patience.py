"""The client's patience is for a ledger that is silent. A clock that only the ledger's answers move shows that."""

import asyncio
import time
from types import SimpleNamespace

import pytest

import counterfoil
from cast import eur, guarded
from counterfoil import Client, _authorize, _link, _outbox, _rpc, _workers
from counterfoil.ledger.v1.control_pb2 import AuthorizeResponse
from http_relay import Relay
from services import LIMIT


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(ahead=0, monotonic=lambda: time.monotonic() + clock.ahead)
    for module in (_authorize, _link, _outbox, _rpc, _workers):
        monkeypatch.setattr(module, "time", clock)
    return clock


async def buy():
    async with counterfoil.tool_call("buy", cost=eur(0)):
        return "ran"


def test_requests_wait_their_turn_for_as_long_as_the_ledger_answers(ledger, clock, monkeypatch):
    def answer_slowly(response):
        clock.ahead += LIMIT / 4 if isinstance(response, AuthorizeResponse) else 0

    async def main():
        async with guarded(client=client):
            return await asyncio.gather(*(buy() for _ in range(20)))

    monkeypatch.setattr(_rpc, "_REQUESTS", 1)
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        relay.on_response = answer_slowly
        assert asyncio.run(main()) == ["ran"] * 20


def test_a_request_waits_for_earlier_events_for_as_long_as_the_ledger_takes_them(ledger, clock):
    def answer_slowly(_):
        clock.ahead += LIMIT / 4

    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        relay.is_standby, relay.on_response = True, answer_slowly
        with guarded(client=client):
            for _ in range(10):
                with counterfoil.tool_call("find", arguments="x" * 600_000, cost=eur(0), enforce=False):
                    pass
            relay.is_standby = False
            assert asyncio.run(buy()) == "ran"
