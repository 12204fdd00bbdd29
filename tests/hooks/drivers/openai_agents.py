import json
import uuid

import httpx2
from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner, function_tool, set_trace_processors
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from script import USAGE, Ask, Transfer

from counterfoil.frameworks.openai_agents import enforce

__all__ = ["enforce"]

# The SDK starts with a processor that uploads to OpenAI.
set_trace_processors([])


def trace(provider):
    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)

    def undo():
        OpenAIAgentsInstrumentor().uninstrument()
        set_trace_processors([])

    return undo


def _item(call):
    match call:
        case dict():
            return call
        case Ask(agent):
            call = (f"ask_{agent}", {"input": "Check INV-1."})
        case Transfer(agent):
            call = (f"transfer_to_{agent}", {})
    return {"type": "function_call", "name": call[0], "call_id": uuid.uuid4().hex, "arguments": json.dumps(call[1])}


def model(script):
    """The SDK's own client, with the script in place of a network."""

    async def answer(request):
        sent = json.loads(request.content)
        text = {"type": "output_text", "text": "Done.", "annotations": []}
        done = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
        usage = {"input_tokens": USAGE[0], "output_tokens": USAGE[1], "total_tokens": sum(USAGE)}
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        response = {"id": "resp_1", "object": "response", "created_at": 0, "model": "scripted", "status": "completed"}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage}
        try:
            response["output"] = [_item(call) for call in await script.next(sent)] or [done]
        except _Status as status:
            return httpx2.Response(status.args[0], json={})
        if not sent.get("stream"):
            return httpx2.Response(200, json=response)
        event = json.dumps({"type": "response.completed", "sequence_number": 0, "response": response})
        return httpx2.Response(200, text=f"data: {event}\n\n", headers={"content-type": "text/event-stream"})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer), trust_env=False)
    client = AsyncOpenAI(api_key="unused", base_url="http://model.invalid", http_client=http, max_retries=0)
    return OpenAIResponsesModel("scripted", client)


def build(first):
    built = {}
    for script in first.team():
        tools = [function_tool(tool) for tool in script.tools]
        tools += [build(other).as_tool(f"ask_{other.name}", "Asks.") for other in script.asks]
        settings = ModelSettings(max_tokens=script.limit)
        built[script.name] = Agent(script.name, model=model(script), tools=tools, model_settings=settings)
    for script in first.team():
        built[script.name].handoffs = [built[other.name] for other in script.transfers]
    return built[first.name]


async def run(agent):
    await Runner.run(agent, "Pay INV-1.")


async def stream(agent):
    async for _ in Runner.run_streamed(agent, "Pay INV-1.").stream_events():
        pass


def run_sync(agent):
    Runner.run_sync(agent, "Pay INV-1.")


class _Status(Exception):
    """The provider answers with this status."""


http_error = _Status


async def run_with_mcp(script, command, args):
    async with MCPServerStdio({"command": command, "args": args}, client_session_timeout_seconds=None) as server:
        await run(build(script).clone(mcp_servers=[server]))
