"""`enforce()` for pydantic-ai.

It gives each run a capability that wraps the model. A capability's wrapper of a tool lies around the hooks that may
change the arguments, so this asks for tools in the private functions that follow those hooks.
"""

import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from pydantic_ai import Agent, AgentRun, RunContext, _output, tool_manager
from pydantic_ai._utils import is_model_like
from pydantic_ai.capabilities import AbstractCapability, BatchModelRequests, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed, UnexpectedModelBehavior
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tool_manager import ToolManager, ValidatedToolCall
from pydantic_ai.toolsets.function import FunctionToolset, FunctionToolsetTool

from .._content import plain
from .._errors import Error
from .._waiting import Suspending
from ._calls import Call, explain
from ._hosted import hosted_in
from ._questions import Question
from ._run import Run
from ._terms import Enforcer
from ._wrapping import refuse_live, wrap

__all__ = ["enforce"]

# The name that its traces give to an agent that has none.
_UNNAMED = "agent"
# Settings by which the provider puts a stored conversation in front of the request.
_STORED = ("openai_previous_response_id", "openai_conversation_id", "google_cached_content")


class _Run(Run):
    control_flow = (ApprovalRequired, CallDeferred)


class _AskForModels(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        # A batch is sent past the models that it wraps.
        return CapabilityOrdering(wraps=[BatchModelRequests])

    def get_wrapper_model(self, model: Model) -> Model:
        return _Model(model)


class _Allowed(NamedTuple):
    """A call that is on its way through the toolsets, any of which may still change it."""

    tool: str
    arguments: object
    # The tool's name at its MCP server, once the call has got to that toolset.
    remote_name: str | None = None


_ALLOWED: ContextVar[_Allowed | None] = ContextVar("counterfoil-allowed", default=None)


@contextlib.contextmanager
def _passing(allowed: _Allowed | None) -> Iterator[None]:
    token = _ALLOWED.set(allowed)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


async def _call(name: str, arguments: object, tool: object, body: Callable[[], Awaitable[Any]]) -> Any:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    function, has_thread = None, False
    if isinstance(tool, FunctionToolsetTool):
        function, has_thread = getattr(getattr(tool.call_func, "__self__", None), "function", None), not tool.is_async
    return await Call(enforce.terms, name, arguments, function, Suspending()).run(body, has_thread=has_thread)


async def _execute_tool(
    original: Callable[..., Awaitable[Any]],
    manager: ToolManager[Any],
    validated: ValidatedToolCall[Any],
    **options: Any,
) -> Any:
    name, arguments, tool = validated.call.tool_name, validated.validated_args, validated.tool
    try:
        with _passing(_Allowed(name, plain(arguments))):
            return await _call(name, arguments, tool, lambda: original(manager, validated, **options))
    except Error as error:
        if why := explain(error):
            raise ToolFailed(why) from error
        raise


async def _call_function(
    original: Callable[..., Awaitable[Any]],
    toolset: object,
    name: str,
    tool_args: dict[str, Any],
    ctx: RunContext[Any],
    tool: object,
) -> Any:
    """Asks again if a toolset around this one has changed the arguments."""
    allowed = _ALLOWED.get()
    with _passing(None):
        if not allowed or allowed.arguments == plain(tool_args):
            return await original(toolset, name, tool_args, ctx, tool)
        return await _call(allowed.tool, tool_args, tool, lambda: original(toolset, name, tool_args, ctx, tool))


async def _call_mcp(
    original: Callable[..., Awaitable[Any]], toolset: object, name: str, *args: Any, **kwargs: Any
) -> Any:
    allowed = _ALLOWED.get()
    with _passing(allowed and allowed._replace(remote_name=name)):
        return await original(toolset, name, *args, **kwargs)


async def _send_mcp(
    original: Callable[..., Awaitable[Any]], toolset: object, name: str, args: dict[str, Any], **options: Any
) -> Any:
    """Asks again if a toolset or `process_tool_call` has changed the arguments, or has chosen another tool."""
    allowed = _ALLOWED.get()
    with _passing(None):
        if allowed:
            tool = allowed.tool if allowed.remote_name in (None, name) else name
            if (tool, plain(args)) != (allowed.tool, allowed.arguments):
                return await _call(tool, args, None, lambda: original(toolset, name, args, **options))
        return await original(toolset, name, args, **options)


async def _process_output(
    original: Callable[..., Awaitable[Any]],
    capability: object,
    *,
    run_context: RunContext[Any],
    output_context: OutputContext,
    do_process: Callable[[Any], Awaitable[Any]],
    **options: Any,
) -> Any:
    async def asking(output: object) -> Any:
        call, name = output_context.tool_call, output_context.function_name or "output_function"
        function = _output_function(run_context.agent.output_type if run_context.agent else None, name)
        arguments = _output_arguments(output_context, output)
        asked = Call(enforce.terms, call.tool_name if call else name, arguments, function, Suspending())
        has_thread = function is not None and not inspect.iscoroutinefunction(function)
        try:
            return await asked.run(lambda: do_process(output), has_thread=has_thread)
        except Error as error:
            if why := explain(error):
                raise ModelRetry(why) from error
            raise

    process = asking if output_context.has_function else do_process
    return await original(
        capability, run_context=run_context, output_context=output_context, do_process=process, **options
    )


def _output_arguments(output_context: OutputContext, output: object) -> object:
    """`output` under the names by which the model gives it. The framework takes a lone argument out of its name."""
    if not output_context.tool_def:
        return output
    names = list(output_context.tool_def.parameters_json_schema.get("properties", ()))
    return {names[0]: output} if len(names) == 1 and not is_model_like(output_context.output_type) else plain(output)


def _output_function(output_type: object, name: str) -> object:
    if inspect.isroutine(output_type):
        return output_type if output_type.__name__ == name else None
    if isinstance(output_type, list | tuple):
        return next(filter(None, (_output_function(each, name) for each in output_type)), None)
    marked = (getattr(output_type, key, None) for key in ("output", "outputs", "output_function"))
    return None if isinstance(output_type, type) or not output_type else _output_function(list(marked), name)


class _Model(WrapperModel):
    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        question = await self._ask(messages, model_settings, model_request_parameters)
        with question.ending(), question.as_span():
            response = await super().request(messages, model_settings, model_request_parameters)
            question.usage = (response.usage.input_tokens, response.usage.output_tokens)
        return response

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        question = await self._ask(messages, model_settings, model_request_parameters)
        with question.ending():
            async with super().request_stream(messages, model_settings, model_request_parameters, run_context) as it:
                yield it
            # A stream that was cut short has not told all that it cost.
            if (response := it.get()).state == "complete":
                question.usage = (response.usage.input_tokens, response.usage.output_tokens)

    async def _ask(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Question:
        merged: dict[str, Any] = {**(self.settings or {}), **(settings or {})}
        # A search among the agent's own tools does nothing, and the tools that it finds are asked for.
        hosted = [tool.unique_id for tool in parameters.native_tools if tool.kind != "tool_search"]
        hosted += [
            tool["type"] for key in ("openai_native_tools", "openai_builtin_tools") for tool in merged.get(key, ())
        ]
        hosted += [tool.name for tool in parameters.function_tools if tool.kind == "external"]
        hosted += hosted_in(merged.get("extra_body"))
        tools = [*parameters.function_tools, *parameters.output_tools]
        request = [
            [message.parts for message in messages],
            parameters.instruction_parts or getattr(messages[-1], "instructions", None),
            [(tool.name, tool.description, tool.parameters_json_schema, tool.return_schema) for tool in tools],
            parameters.output_object,
        ]
        has_more = any(merged.get(key) for key in _STORED)
        question = Question(enforce.terms, self.model_name, request, merged.get("max_tokens"), hosted, has_more)
        await question.begin(Suspending())
        return question


def _iter(
    original: Callable[..., AbstractAsyncContextManager[AgentRun[Any, Any]]],
    agent: Agent[Any, Any],
    user_prompt: object = None,
    **options: Any,
) -> AbstractAsyncContextManager[AgentRun[Any, Any]]:
    if agent.name is None and options.get("infer_name", True):
        # The framework would look for the agent's variable in this function, and not in its caller.
        frame = inspect.currentframe()
        agent._infer_name(frame and frame.f_back)
    capabilities = [*(options.get("capabilities") or ()), _AskForModels()]
    options |= {"infer_name": False, "capabilities": capabilities}

    @contextlib.asynccontextmanager
    async def enforced() -> AsyncIterator[AgentRun[Any, Any]]:
        run = _Run(enforce.terms, user_prompt)
        async with run.lasting():
            await run.take(agent.name or _UNNAMED, Suspending())
            with run.running():
                try:
                    async with original(agent, user_prompt, **options) as agent_run:
                        yield agent_run
                except UnexpectedModelBehavior as error:
                    # An output function was refused, and the model could not be asked again.
                    if isinstance(refusal := error.__cause__ and error.__cause__.__cause__, Error):
                        run.fail(refusal)
                    raise
                run.result = agent_run.result.output if agent_run.result else None

    return enforced()


def _install() -> None:
    # A version that lacks one of these private functions raises here, before anything seems to be enforced.
    wrap(ToolManager, "_raw_execute", _execute_tool)
    wrap(_output, "run_output_process_hooks", _process_output)
    wrap(tool_manager, "run_output_process_hooks", _process_output)
    wrap(FunctionToolset, "call_tool", _call_function)
    with contextlib.suppress(ImportError):  # MCP is an extra of the framework.
        from pydantic_ai.mcp import MCPToolset

        wrap(MCPToolset, "call_tool", _call_mcp)
        wrap(MCPToolset, "_call_tool_checked", _send_mcp)
    wrap(Agent, "iter", _iter)
    if hasattr(Agent, "realtime"):
        wrap(Agent, "realtime", refuse_live)


enforce = Enforcer(_install)
