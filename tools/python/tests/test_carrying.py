import asyncio
import os
import subprocess
import time

import pytest
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import counterfoil
from cast import agent, goal, python, run_python
from counterfoil import Scope
from counterfoil.stamp import GoalStamp
from services import LIMIT


def event_id(span):
    return f"{span.get_span_context().trace_id:032x}-{span.get_span_context().span_id:016x}"


def start_of(ledger, work):
    return next(event for event in ledger.events(work.goal) if event["id"] == work.id)


def test_the_current_span_is_the_innermost_work(ledger):
    with goal() as top, counterfoil.handover("clerk") as clerk, counterfoil.tool_call("find") as call:
        span = trace.get_current_span()
        assert baggage.get_all() == {
            "counterfoil.goal": top.goal,
            "counterfoil.branch": clerk.id,
            "counterfoil.above": top.id,
        }
    assert event_id(span) == call.id
    assert span.get_span_context().trace_flags.sampled
    assert not span.is_recording()
    assert not trace.get_current_span().get_span_context().is_valid
    assert baggage.get_all() == {}


def test_a_foreign_span_is_named_and_is_never_the_parent(ledger):
    tracer = TracerProvider().get_tracer("framework")
    with goal() as top, tracer.start_as_current_span("run") as span, counterfoil.tool_call("find") as call:
        pass
    assert (start_of(ledger, call)["parent"], start_of(ledger, call)["span"]) == (top.id, event_id(span))


@pytest.mark.parametrize("chosen", [None, "ticket 7"])
def test_a_frameworks_spans_land_under_the_work(ledger, chosen):
    otlp = pytest.importorskip("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    provider = TracerProvider()
    if chosen:
        provider.add_span_processor(GoalStamp())
    provider.add_span_processor(SimpleSpanProcessor(otlp.OTLPSpanExporter(f"{ledger.url}/v1/traces")))
    with goal(id=chosen) as top, counterfoil.handover("clerk") as clerk:
        span = provider.get_tracer("framework").start_span("chat")
        span.end()
    provider.shutdown()
    assert {event["id"]: event.get("parent") for event in ledger.events(top.goal)}[event_id(span)] == clerk.id


@pytest.fixture
def tool_span(ledger):
    """Opens the span that a framework puts around a tool, and exports it to the ledger."""
    otlp = pytest.importorskip("opentelemetry.exporter.otlp.proto.http.trace_exporter")
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(otlp.OTLPSpanExporter(f"{ledger.url}/v1/traces")))
    yield lambda name: provider.get_tracer("framework").start_as_current_span(
        f"execute_tool {name}", attributes={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    )
    provider.shutdown()


@pytest.mark.parametrize("enforce", [False, True])
@pytest.mark.parametrize("alias", ["", "lookup"])
def test_a_call_and_its_span_of_another_name_are_one(ledger, tool_span, alias, enforce):
    @counterfoil.tool_call("orders.find", alias=alias)
    def find_order(): ...

    with goal(scope=Scope(allow=["orders.*"]), enforce=enforce) as top, tool_span(alias or "find_order"):
        find_order()
    assert [call["tool"] for call in ledger.tree(top.goal)["tree"]["calls"]] == ["orders.find"]
    assert ledger.findings(top.goal) == []


@pytest.mark.parametrize("options", [{"tool": "orders.find", "alias": "find"}, {"tool": "find", "capability": "read"}])
def test_a_call_reaches_the_ledger_before_its_span_of_another_name(ledger, tool_span, options):
    with goal() as top:
        for _ in range(20):
            with tool_span("find"), counterfoil.tool_call(**options):
                pass
    events = ledger.events(top.goal)
    places = {event["id"]: place for place, event in enumerate(events)}
    assert [places[event["id"]] < places[event["span"]] for event in events if "span" in event] == [True] * 20


def test_a_call_does_not_keep_its_span_waiting_for_a_ledger_that_is_away(own_ledger):
    tracer = TracerProvider().get_tracer("framework")
    with counterfoil.Client(patience=LIMIT) as client, goal(client=client):
        own_ledger.halt()
        began = time.monotonic()
        for _ in range(30):
            with tracer.start_as_current_span("find"), counterfoil.tool_call("orders.find", alias="find"):
                pass
        waited = time.monotonic() - began
        own_ledger.start()
    assert waited < 15


def test_an_alias_does_not_hide_a_call_in_another_of_that_name(ledger):
    @counterfoil.tool_call("index.search")
    def search(): ...

    tracer = TracerProvider().get_tracer("framework")
    with goal() as top, counterfoil.tool_call("search"), tracer.start_as_current_span("query"):
        search()
    starts = [event["tool_call"] for event in ledger.events(top.goal) if "tool_call" in event]
    assert not any("alias" in start for start in starts)
    assert [call["tool"] for call in ledger.tree(top.goal)["tree"]["calls"]] == ["search", "index.search"]


def test_headers_are_w3c_and_can_be_resumed(ledger):
    token = context.attach(baggage.set_baggage("tenant", "a b"))
    with goal(id="a b+c,d;é=%") as top, counterfoil.handover("clerk") as clerk, counterfoil.tool_call("ask") as ask:
        headers = counterfoil.headers()
    context.detach(token)
    assert headers == {
        "traceparent": f"00-{ask.id}-01",
        "baggage": f"counterfoil.goal=a%20b%2Bc%2Cd%3B%C3%A9%3D%25,counterfoil.branch={clerk.id},"
        f"counterfoil.above={top.id},tenant=a%20b",
    }
    sent = {"Traceparent": headers["traceparent"], "Baggage": headers["baggage"].replace(",", " ;note=1, "), "n": 1}
    with counterfoil.resume(sent) as resumed:
        assert counterfoil.headers() == headers
        with counterfoil.tool_call("find") as call:
            pass
    assert resumed.goal == top.goal
    assert (start_of(ledger, call)["parent"], start_of(ledger, call)["span"]) == (clerk.id, ask.id)


def test_what_a_library_carries_can_be_resumed(ledger):
    carrier = {}
    with goal() as top:
        propagate.inject(carrier)
    token = context.attach(propagate.extract(carrier))
    with counterfoil.resume(), counterfoil.tool_call("find") as call:
        pass
    context.detach(token)
    assert start_of(ledger, call)["parent"] == top.id
    assert "span" not in start_of(ledger, call)


def test_a_carrier_with_no_branch_resumes_at_the_top_of_its_goal(ledger):
    with goal(scope=Scope(allow=["find"])) as top:
        counterfoil.flush()
        with counterfoil.resume({"baggage": f"counterfoil.goal={top.goal}"}, enforce=True):
            with counterfoil.resume(counterfoil.headers()), counterfoil.tool_call("find") as call:
                pass
            with pytest.raises(counterfoil.Denied), counterfoil.tool_call("pay"):
                pass
    assert "parent" not in start_of(ledger, call)


@pytest.mark.parametrize(
    "carried", ["", "counterfoil.goal=g,counterfoil.branch=%0A", "counterfoil.goal=%0A,counterfoil.branch=b", ",=;"]
)
def test_a_carrier_with_no_goal_is_refused(ledger, carried):
    with goal(), pytest.raises(counterfoil.NoGoal), counterfoil.resume({"baggage": carried}):
        pass


def test_another_process_is_bound_by_the_branchs_scope(ledger):
    with goal() as top, counterfoil.handover(agent("clerk"), scope=Scope(allow=["find"])):
        code = """
            import os, counterfoil
            with counterfoil.resume(os.environ, enforce=True):
                for tool in ("find", "pay"):
                    with counterfoil.tool_call(tool):
                        print(tool)
        """
        done = run_python(code, env=os.environ | counterfoil.environ())
    assert done.stdout == "find\n"
    assert "Denied: outside-scope" in done.stderr
    (branch,) = ledger.tree(top.goal)["tree"]["handovers"]
    assert [(call["tool"], call["decision"]) for call in branch["calls"]] == [("find", "allowed"), ("pay", "denied")]


WORKER = """
    import asyncio, os, counterfoil

    async def main():
        try:
            async with counterfoil.resume(os.environ), counterfoil.tool_call("slow"):
                await asyncio.to_thread(counterfoil.flush)
                print("running", flush=True)
                await asyncio.sleep(60)
        except counterfoil.Stopped:
            print("stopped")

    asyncio.run(main())
"""


@pytest.mark.parametrize("stopped", ["goal", "ancestor", "own"])
def test_a_stop_reaches_another_process(ledger, stopped):
    with goal() as top, counterfoil.handover(agent("lead")) as lead, counterfoil.handover(agent("clerk")) as clerk:
        counterfoil.flush(LIMIT)
        env = os.environ | counterfoil.environ()
        with subprocess.Popen(python(WORKER), env=env, stdout=subprocess.PIPE, text=True) as worker:
            assert worker.stdout.readline() == "running\n"
            ledger.stop(top.goal, {"goal": "", "ancestor": lead.id, "own": clerk.id}[stopped])
            assert worker.stdout.read() == "stopped\n"
    assert ledger.tree(top.goal)["tree"]["handovers"][0]["handovers"][0]["calls"][0]["outcome"] == "cancelled"
    assert ledger.findings(top.goal) == []


def test_a_process_that_starts_after_the_stop_begins_nothing(ledger):
    with goal() as top, counterfoil.handover(agent("lead")) as lead, counterfoil.handover(agent("clerk")):
        env = os.environ | counterfoil.environ()
        counterfoil.flush(LIMIT)
        ledger.stop(top.goal, lead.id)
        assert run_python(WORKER, env=env).stdout == "stopped\n"
    assert not any("tool_call" in event for event in ledger.events(top.goal))


def test_a_stop_reaches_a_branch_that_its_notice_does_not_list(ledger):
    with goal() as top, counterfoil.handover(agent("lead")) as lead:
        with counterfoil.handover(agent("clerk")):
            env = os.environ | counterfoil.environ()
        counterfoil.flush(LIMIT)
        ledger.stop(top.goal, lead.id)
        assert run_python(WORKER, env=env).stdout == "stopped\n"
    assert not any("tool_call" in event for event in ledger.events(top.goal))


def test_mcp_carries_the_branch_by_itself(ledger):
    mcp = pytest.importorskip("mcp")
    server = pytest.importorskip("mcp.server.mcpserver").MCPServer("shop")

    @server.tool()
    @counterfoil.resume()
    @counterfoil.tool_call()
    async def find(order: str) -> str:
        return order

    async def main():
        # The server's tasks start outside the goal, so only `_meta` can tell them of it.
        async with mcp.Client(server, mode="legacy") as client, goal() as top, counterfoil.handover(agent("clerk")):
            assert not (await client.call_tool("find", {"order": "A-1"})).is_error
        return top

    (branch,) = ledger.tree(asyncio.run(main()).goal)["tree"]["handovers"]
    assert [(call["tool"], call["outcome"]) for call in branch["calls"]] == [("find", "ok")]
