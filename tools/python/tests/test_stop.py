import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import counterfoil
from cast import agent, end_of, eur, goal, guarded
from counterfoil import Client, Stopped
from http_relay import Relay
from services import LIMIT, eventually


def stop(ledger, work, branch=""):
    counterfoil.flush(LIMIT)
    ledger.stop(work.goal, branch)


def assert_confirmed(ledger, goal_id):
    tree = ledger.tree(goal_id)
    assert (tree["findings"], tree["unknown"], ledger.running(goal_id)) == ([], [], [])


@counterfoil.tool_call()
async def hang(started):
    started.put_nowait(counterfoil.current())
    await asyncio.Future()


async def in_a_task_group(*coroutines):
    async with asyncio.TaskGroup() as group:
        for coroutine in coroutines:
            group.create_task(coroutine)


@pytest.mark.parametrize("together", [asyncio.gather, *[in_a_task_group] * (sys.version_info >= (3, 11))])
def test_a_stopped_goal_cancels_its_tasks_and_raises_once(ledger, together):
    async def stopper(started):
        calls = [await started.get() for _ in range(3)]
        await asyncio.to_thread(stop, ledger, calls[0])
        return calls

    async def main():
        started = asyncio.Queue()
        stopping = asyncio.create_task(stopper(started))
        with pytest.raises(Stopped):
            async with goal(), counterfoil.handover(agent("clerk")), counterfoil.step():
                await together(*(hang(started) for _ in range(3)))
        return await stopping

    calls = asyncio.run(main())
    counterfoil.flush(LIMIT)
    assert [end_of(ledger, call)["tool_call"]["outcome"] for call in calls] == ["cancelled"] * 3
    assert ledger.tree(calls[0].goal)["tree"]["handovers"][0]["state"] == "cancelled"
    assert_confirmed(ledger, calls[0].goal)


@pytest.mark.parametrize("enforce", [False, True])
def test_an_async_tool_is_cancelled_under_a_plain_with(ledger, enforce):
    async def main():
        started = asyncio.Queue()
        task = asyncio.create_task(hang(started))
        await asyncio.to_thread(stop, ledger, await started.get())
        await task

    with pytest.raises(Stopped), goal(enforce=enforce) as top:
        asyncio.run(main())
    assert [call["outcome"] for call in ledger.tree(top.goal)["tree"]["calls"]] == ["cancelled"]
    assert_confirmed(ledger, top.goal)


def test_a_stopped_branch_ends_and_its_parent_goes_on(ledger):
    async def main():
        async with goal() as top:
            with pytest.raises(Stopped):
                async with counterfoil.handover(agent("clerk")) as clerk:
                    try:
                        async with counterfoil.tool_call("slow"):
                            await asyncio.to_thread(stop, ledger, top, clerk.id)
                            await asyncio.Future()
                    except Exception:
                        pytest.fail("the stopped agent could catch its stop and go on")
            async with counterfoil.tool_call("after") as after:
                await asyncio.sleep(0)
        return top, after

    top, after = asyncio.run(main())
    assert not top.stopped
    assert end_of(ledger, after)["tool_call"]["outcome"] == "ok"
    assert_confirmed(ledger, top.goal)


def test_a_task_that_outlives_its_handover_is_still_stopped(ledger):
    async def main():
        started = asyncio.Queue()
        async with goal() as top:
            async with counterfoil.handover(agent("clerk")) as clerk:
                task = asyncio.create_task(hang(started))
                await started.get()
            await asyncio.to_thread(stop, ledger, top, clerk.id)
            with pytest.raises(Stopped):
                await task

    asyncio.run(main())


def test_another_cancellation_stays_a_cancellation(ledger):
    async def main():
        started = asyncio.Queue()
        async with goal():
            task = asyncio.create_task(hang(started))
            call = await started.get()
            task.cancel()
            await asyncio.wait([task])
        return call, task

    call, task = asyncio.run(main())
    assert task.cancelled()
    assert end_of(ledger, call)["tool_call"]["outcome"] == "cancelled"


def test_work_that_finishes_in_spite_of_the_stop_says_so(ledger):
    @counterfoil.tool_call()
    async def pay():
        try:
            await asyncio.to_thread(stop, ledger, counterfoil.current())
            await asyncio.Future()
        except asyncio.CancelledError:
            return "paid"

    async def main():
        async with goal() as top:
            assert await pay() == "paid"
            await asyncio.sleep(0)
        return top

    top = asyncio.run(main())
    assert [call["outcome"] for call in ledger.tree(top.goal)["tree"]["calls"]] == ["ok"]
    assert_confirmed(ledger, top.goal)


def test_sync_code_is_told_and_can_begin_nothing_more(ledger):
    told = threading.Event()
    with pytest.raises(Stopped), goal() as top:
        with counterfoil.tool_call("pay") as call:
            call.on_stop(told.set)
            call.check()
            stop(ledger, top)
            assert told.wait(LIMIT)
            assert call.stopped
        with counterfoil.tool_call("next"):
            pytest.fail("the block ran")
    assert [(each["tool"], each["outcome"]) for each in ledger.tree(top.goal)["tree"]["calls"]] == [("pay", "ok")]
    assert_confirmed(ledger, top.goal)


def test_sleep_is_cut_short(ledger):
    with pytest.raises(Stopped), goal() as top, counterfoil.tool_call("poll") as call:
        call.sleep(0)
        stop(ledger, top)
        call.sleep(LIMIT)
    assert end_of(ledger, call)["tool_call"]["outcome"] == "cancelled"


def test_a_stop_ends_the_wait_for_an_approval(ledger):
    with pytest.raises(Stopped), guarded() as top, ThreadPoolExecutor() as pool:
        pool.submit(lambda: ledger.held(top.goal) and ledger.stop(top.goal))
        with counterfoil.tool_call("buy", cost=eur(6)):
            pytest.fail("the block ran")
    assert ledger.findings(top.goal) == []


def test_a_denial_can_bring_the_stop_before_its_notice(ledger):
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        relay.loses_notices = True
        with pytest.raises(Stopped), guarded(client=client) as top:
            client.flush()
            ledger.stop(top.goal)
            with counterfoil.tool_call("buy", cost=eur(1)):
                pytest.fail("the block ran")
    assert top.stopped


def test_a_stop_arrives_after_a_restart(own_ledger):
    with Client(patience=LIMIT) as client, goal(client=client) as first, goal(client=client) as second:
        client.flush()
        own_ledger.stop(first.goal)
        eventually(lambda: first.stopped)
        assert not second.stopped
        own_ledger.halt()
        own_ledger.start()
        own_ledger.stop(second.goal)
        assert eventually(lambda: second.stopped)
