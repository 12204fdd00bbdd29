"""The stop, in each framework."""

import asyncio
import threading

import pytest
from script import Ask, Script, Transfer
from story import ASYNC_MODES, MODES, Story, tool

import counterfoil
from counterfoil import Client, Credentials, Scope, _notices
from secured import SecuredLedger
from services import LIMIT, eventually


class Hang:
    """Work that goes on until it is stopped."""

    def __init__(self):
        self.begun, self.ended = threading.Event(), threading.Event()

    async def awaited(self):
        self.begun.set()
        try:
            await asyncio.sleep(10 * LIMIT)
        finally:
            self.ended.set()

    def called(self):
        self.begun.set()
        try:
            counterfoil.current().sleep(10 * LIMIT)
        finally:
            self.ended.set()

    def tool(self, is_async=True):
        return tool("wait", None, is_async, self.awaited if is_async else self.called)


def stop_at(hang, story, agent=""):
    def person():
        assert hang.begun.wait(LIMIT)
        story.ledger.stop(story.id, agent and story.branch(agent))

    return person


def assert_confirmed(story):
    eventually(lambda: story.ledger.running(story.id) == [])
    assert story.findings == []


@pytest.mark.parametrize(("mode", "is_async"), [("run", True), ("run", False), ("stream", True), ("run_sync", False)])
def test_a_stop_ends_the_tool_and_the_run(framework, ledger, mode, is_async):
    hang, ran, story = Hang(), [], Story(ledger)
    desk = Script("desk", [["wait"], ["pay"]], [hang.tool(is_async), tool("pay", ran)])
    with pytest.raises(counterfoil.Stopped):
        story.play_beside(framework, framework.build(desk), mode, stop_at(hang, story))
    assert (hang.ended.is_set(), ran, len(desk.requests)) == (True, [], 1)
    assert story.facts == ["desk calls wait: cancelled"]
    assert_confirmed(story)


@ASYNC_MODES
def test_a_stop_ends_a_model_call(framework, ledger, mode):
    hang, story = Hang(), Story(ledger)
    with pytest.raises(counterfoil.Stopped):
        story.play_beside(framework, framework.build(Script("desk", [hang.awaited])), mode, stop_at(hang, story))
    assert hang.ended.is_set()
    assert story.events("step")[-1]["step"]["outcome"] == "cancelled"
    assert_confirmed(story)


@ASYNC_MODES
def test_a_stop_is_not_confirmed_while_a_thread_still_works(framework, ledger, mode):
    begun, heard, may_end, story = threading.Event(), threading.Event(), threading.Event(), Story(ledger)

    def work():
        counterfoil.current().on_stop(heard.set)
        begun.set()
        assert may_end.wait(LIMIT)
        return "paid"

    def person():
        assert begun.wait(LIMIT)
        ledger.stop(story.id)
        assert heard.wait(LIMIT)
        try:
            assert story.facts == ["desk calls pay: running"]
        finally:
            may_end.set()

    desk = Script("desk", [["pay"]], [tool("pay", body=work)])
    with pytest.raises(counterfoil.Stopped):
        story.play_beside(framework, framework.build(desk), mode, person)
    assert (story.facts, len(desk.requests)) == (["desk calls pay: ok"], 1)
    assert_confirmed(story)


@pytest.mark.parametrize("mode", ["run", "run_sync"])
def test_a_tool_that_swallows_the_stop_does_not_save_the_run(framework, ledger, mode):
    hang, story = Hang(), Story(ledger)

    def swallow():
        try:
            hang.called()
        except counterfoil.Stopped:
            return "fine"

    desk = Script("desk", [["wait"]], [tool("wait", body=swallow)])
    with pytest.raises(counterfoil.Stopped):
        story.play_beside(framework, framework.build(desk), mode, stop_at(hang, story))
    assert len(desk.requests) == 1
    assert_confirmed(story)


def test_a_revoked_credential_ends_the_run(framework, tmp_path, monkeypatch):
    monkeypatch.setattr(_notices, "_GRACE", 0)

    async def revoke():
        counterfoil.current()._link.patience = 0.05
        await asyncio.to_thread(secured.revoke, "revoked")
        await asyncio.Future()

    desk = Script("desk", [["wait"]], [tool("wait", None, True, revoke)])
    with SecuredLedger(tmp_path, tls=False) as secured:
        credentials = Credentials(token=secured.token("revoked"))
        client = Client(secured.url, credentials=credentials, patience=LIMIT, spool=tmp_path / "spool")
        with pytest.raises(counterfoil.Stopped, match="revoked"):
            Story(secured, client=client).play(framework, framework.build(desk))
        with pytest.raises(counterfoil.Undelivered):
            client.close()
    assert len(desk.requests) == 1


def test_a_stop_ends_a_held_tool(framework, ledger):
    ran, story = [], Story(ledger, Scope(approvals=["pay"]))
    desk = Script("desk", [["pay"]], [tool("pay", ran)])
    with pytest.raises(counterfoil.Stopped):
        story.play_beside(
            framework, framework.build(desk), "run", lambda: (ledger.held(story.id), ledger.stop(story.id))
        )
    assert (ran, len(desk.requests)) == ([], 1)
    assert_confirmed(story)


@MODES
def test_a_giver_goes_on_when_only_its_agent_is_stopped(framework, ledger, traces, mode):
    hang, ran, story = Hang(), [], Story(ledger)
    payer = Script("payer", [["wait"]], [hang.tool(mode != "run_sync")])
    desk = Script("desk", [[Ask("payer")], ["close"]], [tool("close", ran)], asks=[payer])
    story.play_beside(framework, framework.build(desk), mode, stop_at(hang, story, "payer"))
    assert (hang.ended.is_set(), ran, len(payer.requests)) == (True, ["close"], 1)
    assert "A person has stopped this work" in desk.requests[1]
    assert {"desk > payer: cancelled", "desk > payer calls wait: cancelled"} < set(story.facts)
    assert_confirmed(story)


@pytest.mark.parametrize(("mode", "how"), [("run", Ask), ("stream", Transfer)])
def test_a_stop_of_the_goal_reaches_another_agent(framework, ledger, mode, how):
    hang, story = Hang(), Story(ledger)
    payer = Script("payer", [["wait"]], [hang.tool()])
    desk = Script("desk", [[how("payer")]], **{"asks" if how is Ask else "transfers": [payer]})
    with pytest.raises(counterfoil.Stopped):
        story.play_beside(framework, framework.build(desk), mode, stop_at(hang, story))
    assert (hang.ended.is_set(), len(desk.requests), len(payer.requests)) == (True, 1, 1)
    assert {"desk > payer: cancelled", "desk > payer calls wait: cancelled"} <= set(story.facts)
    assert_confirmed(story)


@ASYNC_MODES
def test_a_stop_of_the_agent_that_took_over_ends_its_work(framework, ledger, mode):
    hang, story = Hang(), Story(ledger)
    payer = Script("payer", [hang.awaited])
    agent = framework.build(Script("desk", [[Transfer("payer")]], transfers=[payer]))
    if "pydantic_ai" in framework.__name__ and mode == "run":
        # There the giver still runs, and its model is told.
        story.play_beside(framework, agent, mode, stop_at(hang, story, "payer"))
    else:
        with pytest.raises(counterfoil.Stopped):
            story.play_beside(framework, agent, mode, stop_at(hang, story, "payer"))
    assert hang.ended.is_set()
    assert "desk > payer: cancelled" in story.facts
    assert ledger.running(story.id) == []
