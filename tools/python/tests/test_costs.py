"""What the client says that work has cost, and what becomes of a reservation."""

import contextlib
import json
import subprocess
from collections.abc import Callable
from typing import Any

import pytest

import counterfoil
from cast import agent, end_of, eur, goal, guarded
from counterfoil import Block, Client
from http_relay import Relay
from services import LIMIT, PROGRAM, Ledger

Kind = Callable[..., Block[Any]]
KINDS: dict[str, Kind] = {
    "call": lambda **options: counterfoil.tool_call("buy", arguments="a book", **options),
    "handover": lambda **options: counterfoil.handover(agent("buyer"), task="a book", **options),
}
each_kind = pytest.mark.parametrize("work", KINDS.values(), ids=KINDS)


def report(event: dict[str, Any]) -> dict[str, Any]:
    return event.get("tool_call") or event.get("handover_update") or event["step"]


def micros(cost: dict[str, Any]) -> int:
    return int(cost["money"].get("micros", 0))


def request_of(ledger: Ledger, goal: str) -> str:
    return next(event["parent"] for event in ledger.events(goal) if "decided" in event)


def assert_released(ledger: Ledger, goal: str) -> None:
    request = request_of(ledger, goal)
    ends = [each for each in ledger.events(goal) if each.get("parent") == request]
    (end,) = [report(each) for each in ends if each.get("source") == "counterfoil-python"]
    assert (end.get("outcome", end.get("state")), end["cost"]["unbilled"]) == ("cancelled", True)
    assert request not in [work["event"]["id"] for work in ledger.running(goal)]


@each_kind
@pytest.mark.parametrize("enforce", [False, True])
@pytest.mark.parametrize("error", [None, KeyError, KeyboardInterrupt])
def test_the_end_repeats_a_cost_given_beforehand(
    ledger: Ledger, work: Kind, enforce: bool, error: type[BaseException] | None
) -> None:
    with (
        goal(enforce=enforce),
        contextlib.suppress(KeyError, KeyboardInterrupt),
        work(cost=eur(2), max_cost=eur(3)) as bought,
    ):
        if error:
            raise error
    cost = report(end_of(ledger, bought))["cost"]
    assert (micros(cost), cost.get("unbilled", False)) == (2_000_000, False)


@each_kind
def test_a_charge_of_nothing_is_stated_and_no_charge_is_not(ledger: Ledger, work: Kind) -> None:
    with guarded():
        with work(max_cost=eur(3)) as free:
            free.charge(eur(0))
        with work(max_cost=eur(3)) as silent:
            pass
    assert micros(report(end_of(ledger, free))["cost"]) == 0
    assert "cost" not in report(end_of(ledger, silent))


def test_a_steps_end_repeats_its_operation(ledger: Ledger) -> None:
    with goal() as top, counterfoil.step("embeddings") as step:
        step.charge(eur(1))
    start, end = (event["step"] for event in ledger.events(top.goal) if "step" in event)
    assert (start["operation"], end["operation"]) == ("embeddings", "embeddings")
    assert ("cost" in start, micros(end["cost"])) == (False, 1_000_000)


def test_a_call_that_is_never_charged_counts_at_its_max_cost(ledger: Ledger) -> None:
    with guarded():
        for _ in range(2):
            with counterfoil.tool_call("buy", max_cost=eur(5)):
                pass
        with pytest.raises(counterfoil.Denied, match="budget"), counterfoil.tool_call("buy", cost=eur(1)):
            pass


@each_kind
def test_a_yes_that_no_longer_holds_frees_its_reservation(ledger: Ledger, work: Kind) -> None:
    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client, guarded(client=client) as top:
        relay.lost_decisions, relay.objection = 1, "that request was allowed, and may not go ahead now: it is late"
        with pytest.raises(counterfoil.Refused, match=r"may not go ahead now: it is late$"), work(max_cost=eur(5)):
            pytest.fail("the block ran")
        for _ in range(2):
            with counterfoil.tool_call("rest", cost=eur(5)):
                pass
    assert_released(ledger, top.goal)
    assert ledger.findings(top.goal) == []


@each_kind
@pytest.mark.parametrize("change", ["ended", "stopped", "closed", "erased"])
def test_work_that_is_ruled_out_while_its_answer_is_lost_does_not_run(ledger: Ledger, work: Kind, change: str) -> None:
    def run(*arguments: str, given: str = "") -> None:
        subprocess.run([PROGRAM, *arguments], input=given, text=True, check=True, timeout=LIMIT)

    def append(**fields: object) -> None:
        run("append", "-", given=json.dumps({"goal": top.goal, "id": change, "time": "2026-01-01T00:00:00Z"} | fields))

    def meanwhile() -> None:
        request = request_of(ledger, top.goal)
        if change == "stopped":
            ledger.stop(top.goal)
        elif change == "closed":
            append(parent=top.id, closed={})
        elif change == "erased":
            run("erase", top.goal, "--as", "user-17", "--reason", "a test")
        elif work is KINDS["call"]:
            append(parent=request, tool_call={"tool": "buy", "outcome": "cancelled"})
        else:
            append(parent=request, handover_update={"state": "cancelled"})

    with Relay(ledger) as relay:
        # Otherwise the notice of the stop might come before the answer.
        relay.loses_notices, relay.lost_decisions, relay.meanwhile = True, 1, meanwhile
        with (
            Client(relay.url, patience=LIMIT) as client,
            guarded(client=client) as top,
            pytest.raises(counterfoil.Refused, match="no longer go ahead"),
            work(max_cost=eur(5)),
        ):
            pytest.fail("the block ran")
    assert_released(ledger, top.goal)
