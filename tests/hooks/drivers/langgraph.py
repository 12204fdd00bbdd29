import asyncio
import json
import uuid
from typing import Any

import httpx2
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph_swarm import create_handoff_tool, create_swarm
from openai import APIStatusError
from openinference.instrumentation.langchain import LangChainInstrumentor
from script import USAGE, Ask, Transfer

from counterfoil.frameworks.langgraph import enforce

__all__ = ["enforce"]

INPUT = {"messages": [("user", "Pay INV-1.")]}


def trace(provider):
    LangChainInstrumentor().instrument(tracer_provider=provider)
    return LangChainInstrumentor().uninstrument


def _call(call):
    match call:
        case Ask(agent):
            call = (f"ask_{agent}", {"task": "Check INV-1."})
        case Transfer(agent):
            call = (f"transfer_to_{agent}", {})
    return {"name": call[0], "args": call[1], "id": uuid.uuid4().hex}


class _Scripted(BaseChatModel):
    script: Any
    max_tokens: int | None
    model_name: str = "scripted"

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[each if isinstance(each, dict) else convert_to_openai_tool(each) for each in tools])

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        calls = [_call(call) for call in await self.script.next(messages)]
        usage = {"input_tokens": USAGE[0], "output_tokens": USAGE[1], "total_tokens": sum(USAGE)}
        reply = AIMessage("" if calls else "Done.", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _generate(self, messages, stop=None, run_manager=None, **_):
        return asyncio.run(self._agenerate(messages))

    async def _astream(self, messages, stop=None, run_manager=None, **_):
        reply = (await self._agenerate(messages)).generations[0].message
        chunks = [
            {"name": call["name"], "id": call["id"], "args": json.dumps(call["args"]), "index": index}
            for index, call in enumerate(reply.tool_calls)
        ]
        yield ChatGenerationChunk(message=AIMessageChunk(reply.content, tool_call_chunks=chunks))
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=reply.usage_metadata))


def model(script):
    return _Scripted(script=script, max_tokens=script.limit)


def _ask(other):
    def called(task: str):
        return build(other).invoke({"messages": [("user", task)]})["messages"][-1].content

    async def awaited(task: str):
        return (await build(other).ainvoke({"messages": [("user", task)]}))["messages"][-1].content

    return StructuredTool.from_function(called, awaited, f"ask_{other.name}", "Asks.")


def tools(script):
    own = [tool(description="Works.")(each) for each in script.tools]
    return [*own, *map(_ask, script.asks), *(create_handoff_tool(agent_name=other.name) for other in script.transfers)]


def build(first, **options):
    team = [create_agent(model(script), tools(script), name=script.name, **options) for script in first.team()]
    return create_swarm(team, default_active_agent=first.name).compile() if first.transfers else team[0]


async def run(graph):
    await graph.ainvoke(INPUT)


async def stream(graph):
    async for _ in graph.astream(INPUT, stream_mode="messages", subgraphs=True):
        pass


def run_sync(graph):
    graph.invoke(INPUT)


def http_error(status):
    return APIStatusError(str(status), response=httpx2.Response(status, request=httpx2.Request("POST", "/")), body=None)


async def run_with_mcp(script, command, args):
    async with MCPAdapter(StdioTransport(command, args, keep_alive=False)) as server:
        await run(create_agent(model(script), await server.list_tools(), name=script.name))
