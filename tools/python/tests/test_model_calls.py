"""Model calls that are asked for, and what they count at."""

import asyncio
import contextlib
import math

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import counterfoil
from cast import end_of, eur, goal
from counterfoil import Budget, Client, Scope
from http_relay import Relay
from services import LIMIT


def chat(**options):
    return counterfoil.model_call("small", **{"max_input_tokens": 300, "max_output_tokens": 200} | options)


def thrifty(**options):
    """Its budget has room for two calls at their worst."""
    return goal(**{"scope": Scope(budget=Budget(tokens=1000)), "enforce": True} | options)


def tokens(ledger, top):
    total = ledger.get(f"goals/{top.goal}/receipt")["lines"][0].get("total", {})
    return int(total.get("input_tokens", 0)), int(total.get("output_tokens", 0))


def test_a_loop_ends_when_the_worst_case_no_longer_fits(ledger):
    @chat()
    def think():
        counterfoil.current().charge(input_tokens=150, output_tokens=50)

    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client, thrifty(client=client) as top:
        relay.lost_decisions, relay.lost_acks = 2, 2
        for _ in range(3):
            think()
        with pytest.raises(counterfoil.Denied, match="budget-overcommitted"):
            think()
        with chat(enforce=False) as unasked:
            unasked.charge(input_tokens=1)
    assert (relay.lost_decisions, tokens(ledger, top), ledger.findings(top.goal)) == (0, (451, 150), [])


def test_a_failed_call_counts_at_its_worst_unless_it_says_otherwise(ledger):
    with thrifty() as top:
        with contextlib.suppress(TimeoutError), chat() as refused:
            refused.unbilled = True
            raise TimeoutError
        with contextlib.suppress(TimeoutError), chat() as partial:
            partial.charge(input_tokens=7)
            partial.unbilled = True
            raise TimeoutError
        with contextlib.suppress(TimeoutError), chat() as silent:
            raise TimeoutError
    assert [end_of(ledger, call)["step"]["outcome"] for call in (refused, partial, silent)] == ["failed"] * 3
    assert tokens(ledger, top) == (307, 200)


def test_a_budget_of_money_needs_a_price_or_a_max_cost(ledger):
    with goal(scope=Scope(budget=eur(1)), enforce=True):
        with pytest.raises(counterfoil.Denied, match="no price for that model"), chat():
            pytest.fail("the block ran")
        with chat(max_cost=eur(1)) as call:
            call.charge(eur("0.25"))
        with pytest.raises(counterfoil.Denied, match=r"1\.25 EUR"), chat(max_cost=eur(1)):
            pytest.fail("the block ran")


@pytest.mark.parametrize(("count", "error"), [(-1, ValueError), (2**64, ValueError), (1.5, TypeError)])
def test_a_count_that_is_none_is_refused(count, error):
    with pytest.raises(error):
        chat(max_output_tokens=count)


def test_a_stop_cancels_a_model_call(ledger):
    async def main():
        with pytest.raises(counterfoil.Stopped):
            async with thrifty() as top, chat() as call:
                ledger.stop(top.goal)
                await asyncio.sleep(LIMIT)
        return call

    call = asyncio.run(main())
    assert end_of(ledger, call)["step"]["outcome"] == "cancelled"
    assert (ledger.running(call.goal), ledger.findings(call.goal)) == ([], [])


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_request_cancelled_without_its_decision_counts_at_nothing(ledger, has_arrived):
    @chat()
    async def think():
        pytest.fail("the block ran")

    async def main(relay, client):
        async with thrifty(client=client) as top:
            relay.lost_decisions, relay.loses_requests = math.inf, not has_arrived
            task = asyncio.create_task(think())
            await asyncio.to_thread(relay.has_lost.wait)
            task.cancel()
            await asyncio.wait([task])
            await asyncio.to_thread(client.flush)
            relay.lost_decisions, relay.loses_requests = 0, False
            async with chat(max_input_tokens=800) as call:
                call.charge(input_tokens=1)
        return top

    with Relay(ledger) as relay, Client(relay.url, patience=LIMIT) as client:
        top = asyncio.run(main(relay, client))
    assert (tokens(ledger, top), ledger.running(top.goal), ledger.findings(top.goal)) == ((1, 0), [], [])


def test_a_request_that_never_arrived_does_not_defy_a_stop(ledger):
    with Relay(ledger) as relay:
        relay.loses_notices = relay.loses_requests = True
        with Client(relay.url, patience=1) as client, thrifty(client=client) as top:
            client.flush(LIMIT)
            ledger.post(f"goals/{top.goal}/stop", by="user-17", reason="a test", grace="0s")
            with pytest.raises(counterfoil.Unreachable), chat():
                pytest.fail("the block ran")
            client.flush(LIMIT)
            reports = [event["step"] for event in ledger.events(top.goal) if "step" in event]
            assert [report["outcome"] for report in reports] == ["cancelled"] * 2
            assert "ran-after-stop" not in ledger.findings(top.goal)


@pytest.mark.parametrize("layers", ["around", "inside", "around inside"])
@pytest.mark.parametrize("in_a_run", [False, True])
def test_a_call_and_its_spans_count_once(ledger, layers, in_a_run):
    otlp = pytest.importorskip("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(otlp.OTLPSpanExporter(f"{ledger.url}/v1/traces")))
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 200, "gen_ai.usage.output_tokens": 50}
    run = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "assistant"}

    def span(library, attributes, is_wanted):
        start = provider.get_tracer(library).start_as_current_span
        return start(library, attributes=attributes) if is_wanted else contextlib.nullcontext()

    # The third call has room only if the others count once, and the budget holds only if all do.
    with thrifty() as top, span("framework", run, in_a_run):
        for _ in range(3):
            with span("framework", usage, "around" in layers), chat() as call:
                with span("provider", usage, "inside" in layers), span("http", {}, "inside" in layers):
                    pass
                call.charge(input_tokens=200, output_tokens=50)
    provider.shutdown()
    assert (tokens(ledger, top), ledger.findings(top.goal)) == ((600, 150), [])
