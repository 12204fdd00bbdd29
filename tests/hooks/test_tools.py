"""Tool calls, in each framework."""

import asyncio
import contextlib
import json
import threading

import pytest
from script import Script
from story import MODES, Story, tool

import counterfoil
from cast import eur
from counterfoil import Range, Scope
from services import LIMIT


@MODES
def test_a_denied_tool_does_not_run_and_the_model_is_told(framework, ledger, traces, mode):
    ran, is_async = [], mode != "run_sync"
    tools = [tool("find", ran), tool("check", ran, is_async), tool("pay", ran), tool("wire", ran, is_async)]
    desk = Script("desk", [["find", "pay", "check"], ["wire"]], tools)
    story = Story(ledger, Scope(allow=["find", "check"])).play(framework, framework.build(desk), mode)
    assert sorted(ran) == ["check", "find"]
    assert "outside-scope: The call to pay" in desk.requests[1]
    assert "outside-scope: The call to wire" in desk.requests[2]
    ends = ["check: ok", "find: ok", "pay: denied", "wire: denied"]
    assert story.facts == [f"desk calls {end}" for end in ends]
    story.assert_clean(desk)


def test_arguments_are_bounded_and_results_recorded(framework, ledger):
    def pay(amount: int) -> str:
        return f"paid {amount}"

    desk = Script("desk", [[("pay", {"amount": 500})], [("pay", {"amount": 5})]], [pay])
    story = Story(ledger, Scope(intent={"pay": {"amount": Range(max=100)}})).play(framework, framework.build(desk))
    assert "outside-intent" in desk.requests[1]
    assert [event["content"]["result"] for event in story.events("tool_call") if "result" in event["content"]] == [
        "paid 5"
    ]


@pytest.mark.parametrize("scope", [Scope(deny=["pay"]), Scope(intent={"pay": {"invoice": "INV-2"}})])
def test_the_span_around_a_denied_call_is_no_finding(framework, ledger, traces, scope):
    desk = Script("desk", [["pay"]], [tool("pay")])
    story = Story(ledger, scope).play(framework, framework.build(desk))
    assert story.facts == ["desk calls pay: denied"]
    story.assert_clean(desk)


def test_a_tool_that_raises_has_failed(framework, ledger):
    def fail():
        raise ConnectionError("the bank is closed")

    story = Story(ledger)
    with contextlib.nullcontext() if "openai" in framework.__name__ else pytest.raises(ConnectionError):
        story.play(framework, framework.build(Script("desk", [["pay"]], [tool("pay", body=fail)])))
    assert story.facts == ["desk calls pay: failed"]
    assert story.events("tool_call")[-1]["content"]["error"] == "ConnectionError: the bank is closed"


def test_tools_get_their_terms_by_name_or_pattern(framework, ledger, traces):
    def pay(invoice: str, pin: str, iban: str) -> str:
        return "paid"

    paying = counterfoil.tool_call("bank.pay", cost=eur(2), omit=["pin"])
    framework.enforce(
        tools={"*": counterfoil.tool_call(capability="reading", cost=eur(0)), "pay": paying},
        models={"script*": eur("0.01")},
        omit=["iban"],
    )
    paid = ("pay", {"invoice": "INV-1", "pin": "1234", "iban": "DE02"})
    desk = Script("desk", [["find"], [paid], [paid]], [tool("find"), pay])
    story = Story(ledger, Scope(allow=["bank.pay", "reading"], budget=eur(3))).play(framework, framework.build(desk))
    assert story.facts == ["desk calls bank.pay: denied", "desk calls bank.pay: ok", "desk calls find: ok"]
    assert "budget-overcommitted" in desk.requests[3]
    recorded = [json.loads(event["content"].get("arguments", "{}")) for event in story.events("tool_call")]
    assert {key for arguments in recorded for key in arguments} == {"invoice"}
    story.assert_clean(desk)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_decorated_tool_is_one_call_on_its_own_terms(framework, ledger, traces, is_async):
    ran = []

    def charge():
        counterfoil.current().charge(eur(1))
        return "fine"

    pay = counterfoil.tool_call("bank.pay", max_cost=eur(2))(tool("pay", ran, is_async, charge))
    wire = counterfoil.tool_call("bank.wire")(tool("wire", ran, is_async))
    desk = Script("desk", [["pay", "wire"]], [pay, wire])
    story = Story(ledger, Scope(allow=["bank.pay", "wire"])).play(framework, framework.build(desk))
    assert ran == ["pay"]
    assert "The call to bank.wire" in desk.requests[1]
    assert story.facts == ["desk calls bank.pay: ok", "desk calls bank.wire: denied"]
    assert [event["tool_call"]["cost"]["money"]["micros"] for event in story.events("tool_call")[2:]] == ["1000000"]
    story.assert_clean(desk)


def test_a_decorated_function_that_a_tool_calls_is_asked_for_too(framework, ledger):
    ran = []
    debit = counterfoil.tool_call("bank.debit")(tool("debit", ran))
    desk = Script("desk", [["refund"]], [tool("refund", body=lambda: debit("INV-1"))])
    story = Story(ledger, Scope(allow=["refund"])).play(framework, framework.build(desk))
    assert ran == []
    assert "The call to bank.debit" in desk.requests[1]
    assert story.facts == ["desk calls bank.debit: denied", "desk calls refund: failed"]


@pytest.mark.parametrize(
    ("mode", "decision", "decorator"),
    [("run", "allowed", counterfoil.tool_call()), ("stream", "denied", lambda it: it)],
)
def test_a_held_tool_waits_while_the_loop_runs(framework, ledger, traces, mode, decision, decorator):
    ran, is_held, has_run_on = [], threading.Event(), threading.Event()

    async def outlast():
        await asyncio.to_thread(is_held.wait, LIMIT)
        has_run_on.set()
        return "fine"

    def person():
        request = ledger.held(story.id)
        is_held.set()
        assert has_run_on.wait(LIMIT)
        assert ran == []
        ledger.answer(story.id, request, decision)

    desk = Script("desk", [["pay", "find"]], [decorator(tool("pay", ran)), tool("find", None, True, outlast)])
    story = Story(ledger, Scope(approvals=["pay"]))
    story.play_beside(framework, framework.build(desk), mode, person)
    assert ran == ["pay"] * (decision == "allowed")
    assert ("This was not allowed" in desk.requests[1]) == (decision == "denied")
    story.assert_clean(desk)


def test_the_model_is_told_when_nobody_approves_in_time(framework, ledger):
    ran = []
    desk = Script("desk", [["pay"]], [tool("pay", ran)])
    Story(ledger, Scope(approvals=["pay"]), approval_timeout=0).play(framework, framework.build(desk))
    assert ran == []
    assert "No answer came in time from user-17" in desk.requests[1]


@MODES
def test_nothing_runs_outside_a_goal(framework, mode):
    desk = Script("desk", [])
    with pytest.raises(counterfoil.NoGoal):
        started = getattr(framework, mode)(framework.build(desk))
        asyncio.run(started)
    assert desk.requests == []


def test_nothing_runs_once_the_ledger_is_away(framework, own_ledger):
    ran = []

    async def halt():
        counterfoil.current()._link.patience = 0.2
        own_ledger.halt()
        return ["pay"]

    desk = Script("desk", [halt], [tool("pay", ran)])
    client = counterfoil.Client(own_ledger.url, patience=LIMIT)
    with pytest.raises(counterfoil.Unreachable):
        Story(own_ledger, client=client).play(framework, framework.build(desk))
    assert (ran, len(desk.requests)) == ([], 1)
    own_ledger.start()
    client.flush(LIMIT)
    client.close()


@pytest.mark.parametrize(
    "options",
    [{"tools": {"pay": counterfoil.handover()}}, {"agents": {"payer": ["pay"]}}, {"models": {"x": 1}}, {"hosted": "x"}],
)
def test_options_of_the_wrong_kind_are_refused(framework, options):
    with pytest.raises(TypeError):
        framework.enforce(**options)
