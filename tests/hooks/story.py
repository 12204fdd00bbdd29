"""Goals for the tests, and what the ledger says of them."""

import asyncio
import concurrent.futures
import json

import pytest
from script import USAGE, Script

import counterfoil
from counterfoil import Range, Scope
from services import LIMIT

MODES = pytest.mark.parametrize("mode", ["run", "stream", "run_sync"])
ASYNC_MODES = pytest.mark.parametrize("mode", ["run", "stream"])
UP_TO_100 = Scope(intent={"pay": {"amount": Range(max=100)}})


def all_but(name):
    """A scope that allows the other tools and agents of these tests."""
    tools = {"find", "read", "pay", "wire", "close", "transfer_to_*"}
    return Scope(allow=(tools | {"payer", "auditor", "checks", "left", "right"}) - {name})


def only(*names):
    return pytest.mark.parametrize("framework", names, indirect=True)


class Story:
    """One goal of the agent `desk`. It does not have `enforce=True`, which the one line does not need."""

    def __init__(self, ledger, scope=None, **options):
        self.ledger, self.id = ledger, counterfoil._spans.new_trace_id()
        people = {"person": "user-17", "owner": "desk", "stoppers": ["user-17"]}
        self.goal = counterfoil.goal("desk", id=self.id, scope=scope or Scope(depth=5), **people | options)

    def play(self, framework, agent, mode="run"):
        if mode == "run_sync":
            with self.goal:
                framework.run_sync(agent)
        else:
            self.await_(lambda: getattr(framework, mode)(agent))
        return self

    def await_(self, function):
        async def main():
            async with self.goal:
                return await function()

        return asyncio.run(main())

    def play_beside(self, framework, agent, mode, person):
        """Plays on another thread, while `person` acts on this one."""
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            played = pool.submit(self.play, framework, agent, mode)
            try:
                person()
                return played.result(LIMIT)
            finally:
                if not played.done():
                    self.ledger.stop(self.id)

    @property
    def tree(self):
        counterfoil.flush(LIMIT)
        return self.ledger.tree(self.id)

    @property
    def facts(self):
        """Each call and handover, with the path to it and how it ended. Calls that carry a handover are left out."""
        tree = self.tree
        assert tree["detached"] == []
        return sorted(_facts(tree["tree"], tree["tree"]["agent"]))

    @property
    def findings(self):
        return [finding["rule"] for finding in self.tree.get("findings", [])]

    def events(self, kind):
        """The client's own events of that kind."""
        counterfoil.flush(LIMIT)
        return [event for event in self.ledger.events(self.id) if kind in event and "traced" not in event]

    @property
    def arguments(self):
        """The arguments of each call that the ledger was asked for."""
        contents = [event.get("content", {}) for event in self.events("tool_call")]
        return [json.loads(content["arguments"]) for content in contents if "arguments" in content]

    def branch(self, agent):
        return next(event["id"] for event in self.events("handover") if event["handover"]["to"]["name"] == agent)

    def assert_clean(self, *scripts):
        """Nothing is wrong or still running, and each answer of the `scripts` counts once."""
        tree = self.tree
        assert tree["findings"] == []
        assert self.ledger.running(self.id) == []
        if scripts:
            cost, answers = tree["tree"]["cost"], sum(len(script.requests) for script in scripts)
            assert int(cost["input_tokens"]) + int(cost["output_tokens"]) == sum(USAGE) * answers


def _facts(node, path):
    for call in node["calls"]:
        yield f"{path} calls {call['tool']}: {'denied' if call.get('decision') == 'denied' else call['outcome']}"
    for child in node["handovers"]:
        yield f"{path} > {child['agent']}: {'denied' if child.get('decision') == 'denied' else child['state']}"
        yield from _facts(child, f"{path} > {child['agent']}")


def tool(name, ran=None, is_async=False, body=lambda: "fine"):
    """A function that nobody has decorated. It adds its name to `ran`."""

    def called(invoice: str) -> str:
        if ran is not None:
            ran.append(name)
        return body()

    async def awaited(invoice: str) -> str:
        result = called(invoice)
        return await result if asyncio.iscoroutine(result) else result

    function = awaited if is_async else called
    function.__name__ = function.__qualname__ = name
    return function


def payment(paid):
    """A tool `pay` that adds each amount to `paid`."""

    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay


def paying(*amounts, tools=()):
    """The agent `desk`, whose model asks to pay each amount in turn."""
    return Script("desk", [[("pay", {"amount": amount})] for amount in amounts], list(tools))
