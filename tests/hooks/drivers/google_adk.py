from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
from google.genai import types
from google.genai.errors import APIError
from mcp import StdioServerParameters
from script import USAGE, Ask, Transfer

from counterfoil.frameworks.google_adk import enforce

__all__ = ["enforce"]

MESSAGE = {"user_id": "user", "session_id": "session", "new_message": types.UserContent("Pay INV-1.")}


def trace(provider):
    """The framework always makes its spans, with the global provider."""
    return lambda: None


def _part(call):
    match call:
        case Ask(agent):
            call = (agent, {"request": "Check INV-1."})
        case Transfer(agent):
            call = ("transfer_to_agent", {"agent_name": agent})
    return types.Part.from_function_call(name=call[0], args=call[1])


class _Scripted(BaseLlm):
    script: Any

    async def generate_content_async(self, llm_request, stream=False):
        parts = [_part(call) for call in await self.script.next(llm_request.contents)] or [types.Part(text="Done.")]
        if stream:
            yield LlmResponse(content=types.ModelContent("Well"), partial=True)
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=USAGE[0], candidates_token_count=USAGE[1])
        yield LlmResponse(
            content=types.ModelContent(parts), finish_reason=types.FinishReason.STOP, usage_metadata=usage
        )


def build(script, above=(), **options):
    below = [build(other, (*above, script.name)) for other in script.transfers if other.name not in above]
    options = {
        "tools": [*script.tools, *(AgentTool(build(other)) for other in script.asks)],
        "sub_agents": below,
        "generate_content_config": types.GenerateContentConfig(max_output_tokens=script.limit),
    } | options
    return LlmAgent(name=script.name, model=_Scripted(model="scripted", script=script), **options)


def _runner(agent, **options):
    runner = InMemoryRunner(agent=agent, **options)
    runner.auto_create_session = True
    return runner


async def run(agent, config=None, **options):
    async for _ in _runner(agent, **options).run_async(**MESSAGE, run_config=config):
        pass


async def stream(agent):
    await run(agent, RunConfig(streaming_mode=StreamingMode.SSE))


def run_sync(agent):
    list(_runner(agent).run(**MESSAGE))


def http_error(status):
    return APIError(status, {})


async def run_with_mcp(script, command, args):
    parameters = StdioServerParameters(command=command, args=args)
    server = McpToolset(connection_params=StdioConnectionParams(server_params=parameters, timeout=600))
    try:
        await run(build(script, tools=[server]))
    finally:
        await server.close()
