"""The Python client around the OpenAI Agents SDK, against a real ledger. `make test-hooks` runs these."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

import harness
import pytest
from agents import Agent, FunctionTool, RunConfig, Runner, function_tool, set_trace_processors, trace
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from run_openai_agents import GOAL, agent

import counterfoil
from cast import agent as identity
from cast import eur
from counterfoil import Block, Goal, Scope
from services import Ledger

ALLOW = ["ask_*", "researcher", "payer", "vendors.search", "bank.pay"]
TRUTH = [
    "desk to payer",
    "desk to researcher",
    "payer calls bank.pay",
    "researcher calls vendors.search",
]


@pytest.fixture(params=[BatchSpanProcessor, SimpleSpanProcessor])
def provider(
    request: pytest.FixtureRequest, ledger: Ledger, monkeypatch: pytest.MonkeyPatch
) -> Iterator[TracerProvider]:
    monkeypatch.setattr(harness, "note", lambda *_: None)
    # The SDK starts with a processor that uploads to OpenAI.
    set_trace_processors([])
    provider = TracerProvider(resource=Resource.create({"service.name": "desk"}))
    provider.add_span_processor(request.param(OTLPSpanExporter(f"{ledger.url}/v1/traces")))
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
    yield provider
    OpenAIAgentsInstrumentor().uninstrument()
    provider.shutdown()


def goal(enforce: bool = True) -> Block[Goal]:
    people: dict[str, Any] = {"person": "user-17", "owner": "desk", "stoppers": ["user-17"]}
    return counterfoil.goal(identity("desk"), scope=Scope(allow=ALLOW), enforce=enforce, **people)


def facts(node: dict[str, Any]) -> list[str]:
    found = [f"{node['agent']} calls {call['tool']}" for call in node["calls"]]
    for child in node["handovers"]:
        found += [f"{node['agent']} to {child['agent']}", *facts(child)]
    return sorted(found)


def outcome(ledger: Ledger, provider: TracerProvider, top: Goal) -> tuple[list[str], list[str]]:
    provider.force_flush()
    counterfoil.flush()
    tree = ledger.tree(top.goal)
    assert tree["detached"] == []
    return facts(tree["tree"]), ledger.findings(top.goal)


def tool(name: str, function: str, known_as: str | None = None, is_sync: bool = False) -> FunctionTool:
    """The client calls it `name`, and the SDK `known_as` or else `function`."""

    def called(input: str) -> str:
        return "fine"

    async def awaited(input: str) -> str:
        return "fine"

    body: Callable[..., Any] = called if is_sync else awaited
    body.__name__ = function
    return function_tool(counterfoil.tool_call(name, cost=eur(1))(body), name_override=known_as)


def ask(worker: Agent, allow: list[str], style: str = "async with") -> FunctionTool:
    def handover() -> Block[counterfoil.Handover]:
        return counterfoil.handover(identity(worker.name), scope=Scope(allow=allow), cost=eur(0))

    async def awaited(input: str) -> str:
        async with handover():
            return str((await Runner.run(worker, input)).final_output)

    def called(input: str) -> str:
        with handover():
            return str(Runner.run_sync(worker, input).final_output)

    @handover()
    async def decorated(input: str) -> str:
        return str((await Runner.run(worker, input)).final_output)

    body: Any = {"async with": awaited, "with": called, "decorator": decorated}[style]
    return function_tool(body, name_override=f"ask_{worker.name}")


def desk(style: str = "async with", known_as: str | None = None) -> Agent:
    researcher = agent("researcher", [tool("vendors.search", "search_vendor", None, style == "with")])
    payer = agent("payer", [tool("bank.pay", "pay", known_as, style == "with")])
    return agent("desk", [ask(researcher, ["vendors.search"], style)], [ask(payer, ["bank.pay"], style)])


def run(first: Agent, enforce: bool = True, config: RunConfig | None = None) -> Goal:
    async def main() -> Goal:
        async with goal(enforce) as top:
            await Runner.run(first, GOAL, run_config=config)
        return top

    return asyncio.run(main())


@pytest.mark.parametrize("enforce", [False, True])
@pytest.mark.parametrize("style", ["async with", "with", "decorator"])
@pytest.mark.parametrize("known_as", [None, "send_payment"])
def test_a_nested_run_is_its_handover(
    ledger: Ledger, provider: TracerProvider, enforce: bool, style: str, known_as: str | None
) -> None:
    assert outcome(ledger, provider, run(desk(style, known_as), enforce)) == (TRUTH, [])


def test_nested_runs_side_by_side_keep_their_handovers(ledger: Ledger, provider: TracerProvider) -> None:
    assert outcome(ledger, provider, run(agent("desk", desk().tools))) == (TRUTH, [])


def test_a_nested_run_can_nest_another(ledger: Ledger, provider: TracerProvider) -> None:
    payer = agent("payer", [tool("bank.pay", "pay", "send_payment")])
    researcher = agent("researcher", [ask(payer, ["bank.pay"])])
    found, findings = outcome(ledger, provider, run(agent("desk", [ask(researcher, ALLOW)])))
    assert found == ["desk to researcher", "payer calls bank.pay", "researcher to payer"]
    assert findings == []


def test_a_goal_inside_a_trace_keeps_its_run(ledger: Ledger, provider: TracerProvider) -> None:
    with trace("invoices"):
        top = run(desk())
    assert outcome(ledger, provider, top) == (TRUTH, [])


def test_a_run_after_a_handover_lies_outside_it(ledger: Ledger, provider: TracerProvider) -> None:
    @function_tool
    async def ask_both(input: str) -> None:
        async with counterfoil.handover(identity("researcher")):
            await Runner.run(agent("researcher"), input)
        await Runner.run(agent("payer"), input)

    found, findings = outcome(ledger, provider, run(agent("desk", [ask_both])))
    assert (found, findings) == (["desk to payer", "desk to researcher"], [])


def test_a_function_that_a_tool_calls_does_not_hide_the_tool(ledger: Ledger, provider: TracerProvider) -> None:
    @counterfoil.tool_call("vendors.search")
    def search(input: str) -> None: ...

    @function_tool
    async def refund(input: str) -> None:
        await asyncio.to_thread(search, input)

    first = agent("desk", [refund])
    first.tools.append(function_tool(search))
    assert outcome(ledger, provider, run(first)) == (
        ["desk calls refund", "desk calls vendors.search"],
        ["outside-scope"],
    )


def test_a_trace_that_is_switched_off_stays_off(ledger: Ledger, provider: TracerProvider) -> None:
    top = run(desk(), config=RunConfig(tracing_disabled=True))
    assert outcome(ledger, provider, top)[1] == []
    assert not any("traced" in event for event in ledger.events(top.goal))
