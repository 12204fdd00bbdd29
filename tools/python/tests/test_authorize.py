import asyncio
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import counterfoil
from cast import agent, eur, goal, guarded
from counterfoil import Approval, Client, Range, Scope
from http_relay import Relay
from services import LIMIT

KINDS = {
    "call": lambda **options: counterfoil.tool_call("buy", **options),
    "handover": lambda **options: counterfoil.handover(agent("buyer"), **options),
}
each_kind = pytest.mark.parametrize("work", KINDS.values(), ids=KINDS)


def enter(block):
    with block:
        pytest.fail("the block ran")


def spend_ten():
    """It is allowed only if nothing is spent or reserved."""
    for _ in range(2):
        with counterfoil.tool_call("rest", cost=eur(5)):
            pass


def test_a_denied_call_does_not_run(ledger):
    with guarded() as top, pytest.raises(counterfoil.Denied, match=r"bank\.debit") as raised:
        enter(counterfoil.tool_call("bank.debit", cost=eur(0)))
    assert raised.value.rule == "outside-scope"
    assert ledger.tree(top.goal)["tree"]["calls"][0]["decision"] == "denied"
    assert ledger.findings(top.goal) == []


def test_enforcement_can_be_chosen_for_one_branch(ledger):
    with goal(scope=Scope(deny=["bank.*"])) as top:
        with counterfoil.handover(agent("clerk"), enforce=True), pytest.raises(counterfoil.Denied):
            enter(counterfoil.tool_call("bank.debit"))
        with counterfoil.tool_call("bank.debit"):
            pass
    assert ledger.findings(top.goal) == ["outside-scope"]


def test_an_end_frees_its_reservation_before_the_next_request(ledger):
    with guarded() as top:
        for _ in range(30):
            with counterfoil.tool_call("buy", max_cost=eur(5)) as call:
                call.charge(eur("0.1"))
    assert [call["decision"] for call in ledger.tree(top.goal)["tree"]["calls"]] == ["allowed"] * 30


@each_kind
def test_a_held_request_goes_ahead_once_it_is_approved(ledger, work):
    with guarded() as top, ThreadPoolExecutor() as pool:
        pool.submit(lambda: ledger.answer(top.goal, ledger.held(top.goal), "allowed"))
        with work(max_cost=eur(6)):
            assert any("answered" in event for event in ledger.events(top.goal))
    assert ledger.findings(top.goal) == []


def test_a_call_above_its_bound_waits_for_two_people(ledger):
    @counterfoil.tool_call("bank.transfer")
    async def transfer(amount):
        return amount

    async def main():
        rule = Approval("bank.transfer", unless={"amount": Range(max=1000)}, people=2)
        async with goal(scope=Scope(approvals=[rule], approvers=["cfo", "ceo", "cto"]), enforce=True) as top:
            assert await transfer(1000) == 1000
            large = asyncio.create_task(transfer(1001))
            request = await asyncio.to_thread(ledger.held, top.goal)
            for _ in range(2):
                ledger.answer(top.goal, request, "allowed", by="cfo")
            assert await transfer(1) == 1
            assert (large.done(), ledger.held(top.goal)) == (False, request)
            ledger.answer(top.goal, request, "allowed", by="ceo")
            assert await large == 1001
            with pytest.raises(counterfoil.Held, match="from 2 of cfo, ceo, cto") as raised:
                async with counterfoil.tool_call("bank.transfer", arguments={"amount": 2000}, approval_timeout=0.01):
                    pytest.fail("the block ran")
            assert raised.value.people == 2
        return top

    assert ledger.findings(asyncio.run(main()).goal) == []


def test_a_rejected_request_is_denied(ledger):
    with guarded() as top, ThreadPoolExecutor() as pool:
        pool.submit(lambda: ledger.answer(top.goal, ledger.held(top.goal), "denied"))
        with pytest.raises(counterfoil.Denied, match="user-17 rejected it"):
            enter(counterfoil.tool_call("buy", cost=eur(6)))


@each_kind
def test_a_wait_that_times_out_leaves_nothing_behind(ledger, work):
    with guarded(approval_timeout=0.01) as top:
        with pytest.raises(counterfoil.Held) as raised:
            enter(work(cost=eur(6), max_cost=eur(6)))
        ledger.answer(top.goal, ledger.held(top.goal), "allowed")
        spend_ten()
    assert raised.value.approvers == ("user-17",)
    assert (ledger.running(top.goal), ledger.findings(top.goal)) == ([], [])
    counterfoil.flush()


def test_the_loop_runs_while_a_request_is_held(ledger):
    @counterfoil.tool_call(cost=eur(6))
    async def buy():
        return "bought"

    async def main():
        async with guarded() as top:
            approved = asyncio.create_task(buy())
            ledger.answer(top.goal, await asyncio.to_thread(ledger.held, top.goal), "allowed")
            return await approved

    assert asyncio.run(main()) == "bought"


def on_a_loop(function):
    """Runs sync code on the thread of an event loop, as Google ADK and Jupyter do."""

    async def main():
        return function()

    return asyncio.run(main())


def test_sync_work_on_a_loop_gets_its_decision(ledger):
    @guarded()
    def run():
        spend_ten()
        with pytest.raises(counterfoil.Denied):
            enter(counterfoil.tool_call("bank.debit", cost=eur(0)))
        return counterfoil.current()

    top = on_a_loop(run)
    counterfoil.flush(LIMIT)
    assert [call["decision"] for call in ledger.tree(top.goal)["tree"]["calls"]] == ["allowed", "allowed", "denied"]
    assert ledger.findings(top.goal) == []


@each_kind
@pytest.mark.parametrize(("timeout", "said"), [(math.inf, "freeze the event loop"), (0.01, "No answer came in time")])
def test_a_held_request_does_not_freeze_a_loop(ledger, work, timeout, said):
    with guarded(approval_timeout=timeout) as top:
        with pytest.raises(counterfoil.Held, match=said):
            on_a_loop(lambda: enter(work(cost=eur(6), max_cost=eur(6))))
        ledger.answer(top.goal, ledger.held(top.goal), "allowed")
        spend_ten()
    assert (ledger.running(top.goal), ledger.findings(top.goal)) == ([], [])


def test_sync_work_on_a_loop_can_be_approved_within_its_timeout(ledger):
    with guarded(approval_timeout=LIMIT) as top, ThreadPoolExecutor() as pool:
        pool.submit(lambda: ledger.answer(top.goal, ledger.held(top.goal), "allowed"))
        assert on_a_loop(counterfoil.tool_call("buy", cost=eur(6))(lambda: "bought")) == "bought"
    assert ledger.findings(top.goal) == []


def test_sync_work_on_a_loop_waits_no_longer_than_the_patience(ledger):
    with Relay(ledger) as relay, Client(relay.url, patience=1) as client, guarded(client=client):
        relay.loses_requests = True
        with pytest.raises(counterfoil.Unreachable):
            on_a_loop(lambda: enter(counterfoil.tool_call("buy", cost=eur(1))))


def test_a_lost_decision_is_asked_for_again(ledger):
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client, guarded(client=client) as top:
        relay.lost_decisions = 2
        spend_ten()
    assert relay.lost_decisions == 0
    assert len(ledger.tree(top.goal)["tree"]["calls"]) == 2


@each_kind
@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_request_cancelled_without_its_decision_leaves_nothing_behind(ledger, work, has_arrived):
    @work(cost=eur(5), max_cost=eur(5))
    async def buy():
        pytest.fail("the block ran")

    async def main(relay, client):
        async with guarded(client=client) as top:
            relay.lost_decisions, relay.loses_requests = math.inf, not has_arrived
            task = asyncio.create_task(buy())
            await asyncio.to_thread(relay.has_lost.wait)
            task.cancel()
            await asyncio.wait([task])
            await asyncio.to_thread(client.flush)
            relay.lost_decisions, relay.loses_requests = 0, False
            await asyncio.to_thread(spend_ten)
        return top

    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        top = asyncio.run(main(relay, client))
    tree = ledger.tree(top.goal)["tree"]
    (abandoned,) = [each for each in tree["calls"] + tree["handovers"] if each.get("tool") != "rest"]
    assert abandoned["decision"] == ("allowed" if has_arrived else "denied")
    assert abandoned.get("outcome", abandoned.get("state")) == "cancelled"
    assert (ledger.running(top.goal), ledger.findings(top.goal)) == ([], [])


def test_work_is_refused_while_the_ledger_is_away_and_that_is_recorded(own_ledger):
    with Client(patience=0.5) as client:
        with guarded(client=client) as top:
            own_ledger.halt()
            with pytest.raises(counterfoil.Unreachable, match=own_ledger.url):
                enter(counterfoil.tool_call("buy", cost=eur(1)))
        own_ledger.start()
        client.flush(LIMIT)
    assert [call["decision"] for call in own_ledger.tree(top.goal)["tree"]["calls"]] == ["denied"]
    assert own_ledger.findings(top.goal) == []


def test_a_held_request_outlasts_a_restart(own_ledger):
    def restart_and_approve():
        request = own_ledger.held(top.goal)
        own_ledger.halt()
        own_ledger.start()
        own_ledger.answer(top.goal, request, "allowed")

    with Client(patience=LIMIT) as client, guarded(client=client) as top, ThreadPoolExecutor() as pool:
        pool.submit(restart_and_approve)
        with counterfoil.tool_call("buy", cost=eur(6)):
            pass
    assert [call["outcome"] for call in own_ledger.tree(top.goal)["tree"]["calls"]] == ["ok"]


def test_a_request_that_cannot_be_judged_is_refused(ledger):
    with guarded() as top:
        with pytest.raises(counterfoil.Refused, match="larger than"):
            enter(counterfoil.tool_call("buy", arguments="x" * (17 << 20), cost=eur(1)))
        with pytest.raises(counterfoil.Refused, match="must not be empty"):
            enter(counterfoil.handover("clerk", scope=Scope(allow=[""])))
    assert (ledger.running(top.goal), ledger.findings(top.goal)) == ([], [])
