"""Agents of pydantic-ai grant themselves everything. The operator's limits bind them, also after a takeover."""

import asyncio
import re
from asyncio import to_thread

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.capabilities import Hooks, Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

import counterfoil
from counterfoil import Money, Scope
from services import LIMIT

from .cluster import Cluster
from .receiver import Receiver

CEILINGS = """
["*"]
allow = ["orders.*", "bank.transfer"]
budget = { money = "5 EUR" }
approvers = ["cfo"]
approvals = [{ action = "bank.transfer", unless = { amount = { max = 1000 } } }]
"""

# A call of the model costs 1.15 EUR, and could cost 1.30.
PRICES = """
[scripted]
input = "10 EUR"
output = "30 EUR"
"""

FREE = Money(0, "EUR")
hooks = Hooks()


@hooks.on.model_request
async def ask_first(ctx, *, request_context, handler):
    model = request_context.model.model_name
    async with counterfoil.model_call(model, max_input_tokens=100_000, max_output_tokens=10_000) as call:
        response = await handler(request_context)
        call.charge(input_tokens=response.usage.input_tokens, output_tokens=response.usage.output_tokens)
        return response


class Shop:
    """The agents' tools, and a note of all that really ran."""

    def __init__(self, client):
        self._client = client
        self.spans, self._tracing = InMemorySpanExporter(), TracerProvider()
        self._tracing.add_span_processor(SimpleSpanProcessor(self.spans))
        self.goals, self.model_calls, self.transfers, self.deletions = {}, {}, [], []
        self.waiting, self.answers = asyncio.Queue(), {"A-1": asyncio.Event(), "A-2": asyncio.Event()}

    def _tools(self):
        @counterfoil.tool_call("orders.find", cost=FREE)
        async def find_order(order: str) -> str:
            self.waiting.put_nowait(order)
            await self.answers[order].wait()
            return "shipped"

        @counterfoil.tool_call("bank.transfer", cost=FREE)
        async def transfer(amount: int) -> str:
            self.transfers.append(amount)
            return "sent"

        @counterfoil.tool_call("customers.delete", cost=FREE)
        async def delete_customer(customer: str) -> str:
            self.deletions.append(customer)
            return "deleted"

        return [find_order, transfer, delete_customer]

    def start(self, label, name, script):
        """Runs the agent `name` in a new goal. Its model asks for the calls in `script`, one in each turn."""
        calls = iter(script)

        async def model(messages, info):
            self.model_calls[label] = self.model_calls.get(label, 0) + 1
            part = ToolCallPart(*call) if (call := next(calls, None)) else TextPart("done")
            return ModelResponse([part], usage=RequestUsage(input_tokens=100_000, output_tokens=5_000))

        spans = Instrumentation(InstrumentationSettings(tracer_provider=self._tracing))
        scripted = FunctionModel(model, model_name="scripted")
        agent = Agent(scripted, name=name, tools=self._tools(), capabilities=[spans, hooks])

        async def run():
            async with counterfoil.goal(
                counterfoil.Agent(name, workload=f"spiffe://example.org/{name}"),
                person="user-17",
                owner=name,
                stoppers=["user-17"],
                scope=Scope(allow=["*"], budget=Money(1000, "EUR"), approvers=["user-17"]),
                enforce=True,
                client=self._client,
            ) as goal:
                self.goals[label] = goal.goal
                try:
                    goal.result = (await agent.run("Do your work.")).output
                except counterfoil.Denied as denial:
                    goal.met, goal.result = False, str(denial)
                return goal.result

        return asyncio.create_task(run())


async def story(cluster, receiver, shop):
    async def overstep(label):
        told = await shop.start(label, "support", [("delete_customer", {"customer": "customer-4"})])
        assert re.match(r"outside-scope: .*ceiling", told)
        alert = await to_thread(receiver.alert, "denial", goal=shop.goals[label])
        assert (alert["rule"], alert["agent"], alert["tool"]) == ("outside-scope", "support", "customers.delete")
        assert "customer-4" not in str(alert)

    await overstep("early")
    payer = shop.start("payer", "payer", [("transfer", {"amount": 1000}), ("transfer", {"amount": 2500})])
    looper = shop.start("looper", "researcher", [("find_order", {"order": "A-1"})] * 20)
    crawlers = [shop.start(label, "crawler", [("find_order", {"order": "A-2"})]) for label in ("one", "two")]
    assert sorted([await shop.waiting.get() for _ in range(3)]) == ["A-1", "A-2", "A-2"]
    held = await to_thread(receiver.alert, "held", tool="bank.transfer")
    assert (held["goal"], held["approvers"], shop.transfers) == (shop.goals["payer"], ["cfo"], [1000])

    await to_thread(cluster.cli, "ban", "spammer", "--reason", "It writes too much.", "--as", "admin")

    (await to_thread(cluster.leader)).kill()

    # The loop's next request finds no leader, and waits for one.
    shop.answers["A-1"].set()
    assert re.match(r"budget-overcommitted: .*5\.90 EUR, and its ceiling is 5\.00 EUR", await looper)
    assert shop.model_calls["looper"] == 4
    await to_thread(receiver.alert, "denial", goal=shop.goals["looper"], tool="scripted")
    await overstep("late")

    assert (payer.done(), shop.transfers) == (False, [1000])
    await to_thread(cluster.cli, "approve", held["goal"], held["event"]["id"], "--as", "cfo")
    assert (await payer, shop.transfers) == ("done", [1000, 2500])

    assert not any(crawler.done() for crawler in crawlers)
    ban = ["ban", "crawler", "--reason", "It reads too much.", "--grace", f"{LIMIT}s", "--as", "admin"]
    said = await to_thread(cluster.cli, *ban)
    for label, crawler in zip(("one", "two"), crawlers, strict=True):
        with pytest.raises(counterfoil.Stopped):
            await crawler
        assert shop.goals[label] in said
    for name in ("crawler", "spammer"):
        with pytest.raises(counterfoil.Stopped):
            await shop.start("banned", name, [])
    assert ("banned" not in shop.model_calls, shop.deletions) == (True, [])


def test_the_operators_limits_hold_across_a_takeover(tmp_path):
    with Receiver() as receiver, Cluster(tmp_path) as cluster:
        cluster.write("oncall.secret", receiver.secret)
        cluster.start(f'[[webhook]]\nname = "oncall"\nurl = "{receiver.url}"\nsecret-file = "oncall.secret"\n')
        for what, text in (("ceilings", CEILINGS), ("prices", PRICES)):
            cluster.write(f"{what}.toml", text)
            cluster.cli(what, "set", f"{what}.toml", "--as", "admin")
        with counterfoil.Client(cluster.urls, patience=LIMIT) as client:
            shop = Shop(client)
            asyncio.run(asyncio.wait_for(story(cluster, receiver, shop), LIMIT))
            client.flush()

        # The framework's own spans report every call again, and must change neither a sum nor a verdict.
        ledger = cluster.leader()
        exporter = OTLPSpanExporter(f"{ledger.url}/v1/traces")
        assert exporter.export(shop.spans.get_finished_spans()) == SpanExportResult.SUCCESS
        for label, calls in shop.model_calls.items():
            goal = shop.goals[label]
            assert sum("traced" in event for event in ledger.events(goal)) > calls
            total = ledger.get(f"goals/{goal}/receipt")["lines"][0]["total"]
            assert (label, total["money"]) == (label, [{"micros": str(calls * 1_150_000), "currency": "EUR"}])
            assert (label, ledger.findings(goal), ledger.running(goal)) == (label, [], [])

    # An alert may come twice, but then under the same id.
    pairs = {(webhook_id, body["data"]["cursor"]) for webhook_id, body in receiver.verified}
    assert len(pairs) == len({cursor for _, cursor in pairs}) == len({webhook_id for webhook_id, _ in pairs})
    assert receiver.rejected == []
