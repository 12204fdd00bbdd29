"""The OpenAI Agents SDK, traced by OpenInference. Its own Responses client talks to a script in place of a network."""

import asyncio
import json
import sys
import uuid

import harness
import httpx2
from agents import Agent, OpenAIResponsesModel, Runner, function_tool, handoff, set_trace_processors, trace
from openai import AsyncOpenAI
from openinference.instrumentation import TraceConfig
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.trace import get_tracer

GOAL = "Pay invoice 7."


def scripted(owner, steps):
    """Each step is a list of tools to call at once. The call ids in the history say which step is next."""

    def call(name, step):
        arguments = {} if name.startswith("transfer_to_") else {"input": "invoice 7"}
        if name.startswith("ask_"):
            harness.delegated(owner, name.removeprefix("ask_"), "agent_as_tool")
        call_id = f"{owner}-{step}-{uuid.uuid4().hex[:6]}"
        return {"type": "function_call", "name": name, "call_id": call_id, "arguments": json.dumps(arguments)}

    def answer(request):
        history = json.loads(request.content)["input"]
        ids = [item["call_id"].split("-") for item in history if "call_id" in item]
        step = len({parts[1] for parts in ids if parts[0] == owner})
        calls = [call(name, step) for name in (steps[step] if step < len(steps) else [])]
        text = {"type": "output_text", "text": "Done.", "annotations": []}
        done = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
        read, written = 100 + 10 * len(history), 5 + len(calls)
        harness.used(read, written)
        response = {
            "id": f"resp_{uuid.uuid4().hex[:6]}",
            "object": "response",
            "created_at": 0,
            "model": "scripted-1",
            "status": "completed",
            "output": calls or [done],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }
        return httpx2.Response(200, json=response)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer), trust_env=False)
    client = AsyncOpenAI(api_key="unused", base_url="http://model.invalid", http_client=http)
    return OpenAIResponsesModel("scripted-1", client)


def work(owner, name, fails=False):
    @function_tool(name_override=name, description_override="Does one piece of work.")
    async def run(input: str):
        await asyncio.sleep(0.02)
        harness.called(owner, name, "failed" if fails else "ok")
        if fails:
            raise ConnectionError("the service is down")
        return "fine"

    return run


def ask(worker):
    return worker.as_tool(f"ask_{worker.name}", "Asks a worker.")


def agent(name, *steps):
    """A step holds tools, or the name of a handoff's tool."""
    tools = {one.name: one for step in steps for one in step if not isinstance(one, str)}
    names = [[getattr(one, "name", one) for one in step] for step in steps]
    return Agent(name, model=scripted(name, names), tools=list(tools.values()))


def connect(giver, taker, mechanism="handoff"):
    giver.handoffs.append(handoff(taker, on_handoff=lambda _: harness.delegated(giver.name, taker.name, mechanism)))


def parallel():
    verifier = agent("verifier", [work("verifier", "check_tax_id")])
    researcher = agent("researcher", [work("researcher", "search_vendor")], [ask(verifier)])
    payer = agent("payer", [work("payer", "send_payment", fails=True)], [work("payer", "queue_payment")])
    Runner.run_sync(agent("desk", [work("desk", "lookup_invoice")], [ask(researcher), ask(payer)]), GOAL)
    return "desk"


def twice():
    researcher = ask(agent("researcher", [work("researcher", "search_vendor")]))
    Runner.run_sync(agent("desk", [researcher], [researcher, researcher]), GOAL)
    return "desk"


def hand_back():
    verifier = agent("verifier", [work("verifier", "check_tax_id")])
    researcher = agent("researcher", ["transfer_to_verifier"])
    connect(researcher, verifier)
    desk = agent("desk", [work("desk", "lookup_invoice")], ["transfer_to_payer"], [work("desk", "close_ticket")])
    payer = agent("payer", [ask(researcher)], [work("payer", "send_payment")], ["transfer_to_auditor"])
    auditor = agent("auditor", [work("auditor", "read_books")], ["transfer_to_desk"])
    connect(desk, payer)
    connect(payer, auditor)
    connect(auditor, desk, "hand_back")
    Runner.run_sync(desk, GOAL)
    return "desk"


def hand_back_hidden():
    return hand_back()


def pipeline():
    """The code runs one agent, then two side by side, in one trace."""

    async def run(name, tool):
        harness.delegated("invoices", name, "workflow")
        await Runner.run(agent(name, [work(name, tool)]), GOAL)

    async def flow():
        with trace("invoices"):
            await run("researcher", "search_vendor")
            await asyncio.gather(run("payer", "send_payment"), run("auditor", "read_books"))

    asyncio.run(flow())
    return "invoices"


def two_processes():
    @function_tool(description_override="Asks a worker in another process.")
    def ask_researcher(input: str):
        harness.in_another_process("remote_researcher")
        return "fine"

    Runner.run_sync(agent("desk", [ask_researcher], [work("desk", "close_ticket")]), GOAL)
    return "desk"


def remote_researcher():
    Runner.run_sync(agent("researcher", [work("researcher", "search_vendor")]), GOAL)


def rejected():
    """A call waits for a person, who rejects its tool for good, and the model then asks for that again.

    The span of the wait looks like that of a tool that returns None, and only the second refusal has a span.
    """
    payment = work("desk", "send_payment")
    payment.needs_approval = True
    desk = agent("desk", [work("desk", "lookup_invoice")], [payment], [payment])
    # This span keeps both runs of the agent in one branch.
    said = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}
    with get_tracer("app").start_as_current_span("invoke_agent desk", attributes=said), trace("payment"):
        paused = Runner.run_sync(desk, GOAL)
        harness.called("desk", "send_payment", "unspecified")
        state = paused.to_state()
        state.reject(*paused.interruptions, always_reject=True)
        Runner.run_sync(desk, state)
        harness.called("desk", "send_payment", "denied")
    return "desk"


def instrument(provider):
    # The SDK starts with a processor that uploads to OpenAI.
    set_trace_processors([])
    hidden = sys.argv[1].endswith("_hidden")
    config = TraceConfig(hide_inputs=hidden, hide_outputs=hidden)
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider, config=config)


if __name__ == "__main__":
    scenarios = [parallel, twice, hand_back, hand_back_hidden, two_processes, pipeline, rejected]
    harness.main(instrument, scenarios, [remote_researcher])
