"""`enforce()` for pydantic-ai. It gives each run two capabilities."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from pydantic_ai import Agent, AgentRun, RunContext
from pydantic_ai.capabilities import AbstractCapability, BatchModelRequests, CapabilityOrdering
from pydantic_ai.capabilities.abstract import WrapOutputProcessHandler, WrapToolExecuteHandler
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed, UnexpectedModelBehavior
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputContext
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets.function import FunctionToolsetTool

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


class _AskForTools(AbstractCapability[Any]):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        tool = _function_tool(ctx, call.tool_name)
        function = getattr(getattr(tool.call_func, "__self__", None), "function", None) if tool else None
        asked = Call(enforce.terms, call.tool_name, args, function, Suspending())
        try:
            return await asked.run(lambda: handler(args), has_thread=tool is not None and not tool.is_async)
        except Error as error:
            if why := explain(error):
                raise ToolFailed(why) from error
            raise

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: WrapOutputProcessHandler
    ) -> Any:
        if not output_context.has_function:
            return await handler(output)
        call, name = output_context.tool_call, output_context.function_name or "output_function"
        function = _output_function(ctx.agent.output_type if ctx.agent else None, name)
        arguments = call.args_as_dict() if call else output
        asked = Call(enforce.terms, call.tool_name if call else name, arguments, function, Suspending())
        has_thread = function is not None and not inspect.iscoroutinefunction(function)
        try:
            return await asked.run(lambda: handler(output), has_thread=has_thread)
        except Error as error:
            if why := explain(error):
                raise ModelRetry(why) from error
            raise


def _function_tool(ctx: RunContext[Any], name: str) -> FunctionToolsetTool[Any] | None:
    tool: object = (ctx.tool_manager.tools or {}).get(name) if ctx.tool_manager else None
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return tool if isinstance(tool, FunctionToolsetTool) else None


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
    capabilities = [*(options.get("capabilities") or ()), _AskForModels(), _AskForTools()]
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
    wrap(Agent, "iter", _iter)
    if hasattr(Agent, "realtime"):
        wrap(Agent, "realtime", refuse_live)


enforce = Enforcer(_install)
