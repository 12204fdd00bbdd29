import uuid
from contextlib import asynccontextmanager

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, InstrumentationSettings, Tool, ToolOutput
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models import CompletedStreamedResponse
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage
from script import USAGE, Ask, Transfer

from counterfoil.frameworks.pydantic_ai import enforce

__all__ = ["enforce"]


def trace(provider):
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    return lambda: Agent.instrument_all(False)


class _Scripted(FunctionModel):
    @asynccontextmanager
    async def request_stream(self, messages, model_settings, model_request_parameters, run_context=None):
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)


def _part(call):
    match call:
        case Ask(agent):
            call = (f"ask_{agent}", {"task": "Check INV-1."})
        case Transfer(agent):
            call = (f"transfer_to_{agent}", {"task": "Check INV-1."})
    return ToolCallPart(*call, uuid.uuid4().hex)


def model(script):
    async def answer(messages, _):
        parts = [_part(call) for call in await script.next(messages)] or [TextPart("Done.")]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=USAGE[0], output_tokens=USAGE[1]))

    return _Scripted(answer, model_name="scripted")


def build(script, **options):
    def delegate(other):
        async def work(task: str) -> str:
            return (await build(other).run(task)).output

        return work

    tools = [*script.tools, *(Tool(delegate(other), name=f"ask_{other.name}") for other in script.asks)]
    # The framework's handoff is an output function.
    outputs = [ToolOutput(delegate(other), name=f"transfer_to_{other.name}") for other in script.transfers]
    settings = {"max_tokens": script.limit} if script.limit else None
    options = {"tools": tools, "output_type": [str, *outputs], "model_settings": settings} | options
    return Agent(model(script), name=script.name, **options)


async def run(agent):
    await agent.run("Pay INV-1.")


async def stream(agent):
    async with agent.run_stream("Pay INV-1.") as result:
        await result.get_output()


def run_sync(agent):
    agent.run_sync("Pay INV-1.")


def http_error(status):
    return ModelHTTPError(status, "scripted")


async def run_with_mcp(script, command, args):
    server = MCPToolset(StdioTransport(command, args, keep_alive=False), init_timeout=None)
    await build(script).run("Pay INV-1.", toolsets=[server])
