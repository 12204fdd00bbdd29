"""The client under the ledger's own ceilings and bans."""

import asyncio

import pytest

import counterfoil
from cast import agent, end_of, goal
from counterfoil import Client
from http_relay import Relay
from services import LIMIT


def ban(ledger, name):
    return ledger.post("bans", agent=name, by="admin", reason="a test", grace=f"{LIMIT}s")["ban"]["id"]


def test_a_ceiling_is_scope_enough_for_a_goal(own_ledger):
    ceiling = {"agent": "assistant", "scope": {"allow": {"items": [{"pattern": "orders.*"}, {"pattern": "clerk"}]}}}
    own_ledger.post("ceilings", items=[ceiling], by="admin")
    with Client() as client:
        with goal(scope=None, enforce=True, client=client) as top, counterfoil.handover(agent("clerk")):
            carrier = counterfoil.headers()
            with counterfoil.resume(carrier, enforce=True, client=client), counterfoil.tool_call("orders.find"):
                pass
            with pytest.raises(counterfoil.Denied, match="ceiling"), counterfoil.tool_call("bank.debit"):
                pytest.fail("the block ran")
        with (
            counterfoil.goal("stranger", enforce=True, client=client),
            pytest.raises(counterfoil.Denied, match="scope"),
            counterfoil.tool_call("orders.find"),
        ):
            pytest.fail("the block ran")
    limits, opening, *_ = own_ledger.events(top.goal)
    assert ("limits" in limits, opening["id"]) == (True, top.id)
    assert own_ledger.tree(top.goal)["verdict"] == "pass"


def test_a_ban_ends_its_agents_branch_and_no_other(own_ledger):
    async def main(client):
        async with goal(enforce=True, client=client) as top:
            with pytest.raises(counterfoil.Stopped):
                async with counterfoil.handover(agent("clerk")), counterfoil.tool_call("orders.find") as call:
                    given = ban(own_ledger, "clerk")
                    await asyncio.sleep(LIMIT)
            with pytest.raises(counterfoil.Denied, match="banned"):
                async with counterfoil.handover(agent("clerk")):
                    pytest.fail("the block ran")
            own_ledger.post(f"bans/{given}/lift", by="admin", reason="a test")
            async with counterfoil.handover(agent("clerk")), counterfoil.model_call("small"):
                pass
        return top, call

    with Client() as client:
        top, call = asyncio.run(main(client))
    assert end_of(own_ledger, call)["tool_call"]["outcome"] == "cancelled"
    assert own_ledger.findings(top.goal) == []


def test_a_denial_for_a_ban_is_a_stop_even_without_its_notice(own_ledger):
    with Relay(own_ledger) as relay:
        relay.loses_notices = True
        with Client(relay.url) as client, goal(enforce=True, client=client) as top:
            client.flush(LIMIT)
            ban(own_ledger, "assistant")
            with pytest.raises(counterfoil.Stopped) as raised, counterfoil.model_call("small"):
                pytest.fail("the block ran")
            assert (top.stopped, raised.value.__cause__.rule) == (True, "banned")
