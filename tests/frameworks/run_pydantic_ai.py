"""pydantic-ai, traced by its own instrumentation. Logfire is never configured, so nothing is uploaded."""

import asyncio
import os
import sys
import uuid

import harness
from opentelemetry import trace
from pydantic_ai import Agent, InstrumentationSettings, ModelRetry, RunContext, Tool, ToolOutput
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

GOAL = "Pay invoice 7."


def scripted(steps):
    """Each step is a list of tools to call at once."""

    async def answer(messages, _):
        step = sum(isinstance(message, ModelResponse) for message in messages)
        names = steps[step] if step < len(steps) else []
        calls = [ToolCallPart(name, {"subject": "invoice 7"}, f"call-{uuid.uuid4().hex[:6]}") for name in names]
        read, written = 100 + 10 * len(messages), 5 + len(calls)
        harness.used(read, written)
        return ModelResponse(calls or [TextPart("Done.")], usage=RequestUsage(input_tokens=read, output_tokens=written))

    return FunctionModel(answer, model_name="scripted-1")


def work(owner, name, fails=False):
    async def run(subject: str):
        await asyncio.sleep(0.02)
        harness.called(owner, name, "failed" if fails else "ok")
        if fails:
            raise ModelRetry("the service is down")
        return "fine"

    return Tool(run, name=name)


def ask(giver, worker):
    async def run(context: RunContext, subject: str):
        harness.delegated(giver, worker.name, "agent_as_tool")
        return (await worker.run(subject, usage=context.usage)).output

    return Tool(run, name=f"ask_{worker.name}")


def transfer(giver, taker, mechanism="handoff"):
    """The framework's handoff is an output function: the giver's run ends with whatever the taker answers."""

    async def run(subject: str) -> str:
        harness.delegated(giver, taker.name, mechanism)
        return (await taker.run(subject)).output

    return ToolOutput(run, name=f"transfer_to_{taker.name}")


def agent(name, *steps):
    every = {one.name: one for step in steps for one in step}.values()
    return Agent(
        scripted([[one.name for one in step] for step in steps]),
        name=name,
        tools=[one for one in every if isinstance(one, Tool)],
        output_type=[str, *(one for one in every if isinstance(one, ToolOutput))],
    )


def parallel():
    verifier = agent("verifier", [work("verifier", "check_tax_id")])
    researcher = agent("researcher", [work("researcher", "search_vendor")], [ask("researcher", verifier)])
    payer = agent("payer", [work("payer", "send_payment", fails=True)], [work("payer", "queue_payment")])
    agent("desk", [work("desk", "lookup_invoice")], [ask("desk", researcher), ask("desk", payer)]).run_sync(GOAL)
    return "desk"


def parallel_hidden():
    return parallel()


def twice():
    researcher = ask("desk", agent("researcher", [work("researcher", "search_vendor")]))
    agent("desk", [researcher], [researcher, researcher]).run_sync(GOAL)
    return "desk"


def hand_back():
    verifier = agent("verifier", [work("verifier", "check_tax_id")])
    researcher = agent("researcher", [transfer("researcher", verifier)])
    desk_again = agent("desk", [work("desk", "close_ticket")])
    auditor = agent("auditor", [work("auditor", "read_books")], [transfer("auditor", desk_again, "hand_back")])
    payer = agent("payer", [ask("payer", researcher)], [work("payer", "send_payment")], [transfer("payer", auditor)])
    agent("desk", [work("desk", "lookup_invoice")], [transfer("desk", payer)]).run_sync(GOAL)
    return "desk"


def pipeline():
    """The code runs one agent, then two side by side. Only a span of its own keeps them in one trace."""

    async def run(name, tool):
        harness.delegated("invoices", name, "workflow")
        await agent(name, [work(name, tool)]).run(GOAL)

    async def flow():
        workflow = {"gen_ai.operation.name": "invoke_workflow"}
        with trace.get_tracer("desk").start_as_current_span("invoke_workflow invoices", attributes=workflow):
            await run("researcher", "search_vendor")
            await asyncio.gather(run("payer", "send_payment"), run("auditor", "read_books"))

    asyncio.run(flow())
    return "invoices"


def two_processes():
    def ask_researcher(subject: str):
        harness.delegated("desk", "researcher", "agent_as_tool")
        harness.in_another_process("remote_researcher")
        return "fine"

    agent("desk", [Tool(ask_researcher)], [work("desk", "close_ticket")]).run_sync(GOAL)
    return "desk"


def remote_researcher():
    agent("researcher", [work("researcher", "search_vendor")]).run_sync(GOAL)


def instrument(provider):
    os.environ.update(LOGFIRE_SEND_TO_LOGFIRE="false", PYDANTIC_AI_NO_BANNER="1")
    hidden = sys.argv[1].endswith("_hidden")
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider, include_content=not hidden))


if __name__ == "__main__":
    scenarios = [parallel, parallel_hidden, twice, hand_back, two_processes, pipeline]
    harness.main(instrument, scenarios, [remote_researcher])
