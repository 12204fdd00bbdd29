"""`enforce()` for the OpenAI Agents SDK.

Its run hooks can end a run, but cannot answer for a tool, see a failure or see a run end. So this wraps the runner,
each `Model`, and the one function through which function tools are invoked.
"""

import asyncio
import contextlib
import copy
import inspect
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import agents.tool
from agents import (
    Agent,
    AgentBase,
    ApplyPatchTool,
    CustomTool,
    FunctionTool,
    Handoff,
    HostedMCPTool,
    LocalShellTool,
    Model,
    ModelResponse,
    RunContextWrapper,
    RunResult,
    RunResultStreaming,
    RunState,
    ShellTool,
    Tool,
    ToolSearchTool,
)
from agents.items import TResponseStreamEvent
from agents.run import AgentRunner
from agents.run_internal import tool_execution
from agents.tool_context import ToolContext
from agents.tracing.spans import SpanImpl
from opentelemetry import trace

from .._content import plain
from .._errors import Error
from .._waiting import Suspending
from .._work import CURRENT
from ._calls import Call, explain
from ._hosted import hosted_in
from ._questions import Question
from ._run import RUN, Run, has_stop
from ._span_parents import move
from ._terms import Enforcer
from ._wrapping import refuse_live, wrap, wrap_subclasses

__all__ = ["enforce"]

_MODEL_SIGNATURE = inspect.signature(Model.get_response)
_CALL: ContextVar[Call | None] = ContextVar("counterfoil-call", default=None)
# The model call that is being made, and the run that makes it.
_ASKED: ContextVar[tuple[Question, Run | None] | None] = ContextVar("counterfoil-asked", default=None)


class _Run(Run):
    # The span of the agent that has started last.
    span: trace.Span | None = None


# Runs


async def _run(
    original: Callable[..., Awaitable[RunResult]],
    runner: AgentRunner,
    starting_agent: Agent[Any],
    input: object,
    **options: Any,
) -> RunResult:
    is_resumed = isinstance(input, RunState)
    run = _Run(enforce.terms, None if is_resumed else input)
    async with run.lasting():
        if not is_resumed:
            await run.take(starting_agent.name, Suspending())
        with run.running():
            result = await original(runner, starting_agent, input, **options)
        run.result = result.final_output
    return result


def _run_streamed(
    original: Callable[..., RunResultStreaming],
    runner: AgentRunner,
    starting_agent: Agent[Any],
    input: object,
    **options: Any,
) -> RunResultStreaming:
    run = _Run(enforce.terms, None if isinstance(input, RunState) else input)
    try:
        with run.as_current():
            result = original(runner, starting_agent, input, **options)
    except BaseException as error:
        run.end(error)
        raise
    loop = result.run_loop_task
    assert loop

    async def supervise() -> None:
        async with run.lasting():
            with run.running():
                await loop
            run.result = result.final_output

    def clean_up(_: object) -> None:
        # It may have been cancelled or stopped before it began to await the loop.
        loop.cancel()
        run.end(asyncio.CancelledError())

    async def stream_events(original: Callable[[], AsyncGenerator[object, None]]) -> AsyncGenerator[object, None]:
        try:
            async with contextlib.aclosing(original()) as events:
                async for event in events:
                    yield event
        except asyncio.CancelledError:
            if has_stop(run):
                await asyncio.wait([supervisor])
            raise

    supervisor = result.run_loop_task = asyncio.create_task(supervise())
    supervisor.add_done_callback(clean_up)
    wrap(result, "stream_events", stream_events)
    return result


async def _get_all_tools(
    original: Callable[..., Awaitable[list[Tool]]], agent: AgentBase[Any], run_context: RunContextWrapper[Any]
) -> list[Tool]:
    """The runner calls this at the start of each turn, and before it resumes one."""
    if not isinstance(agent, Agent):
        refuse_live()
    if isinstance(run := CURRENT.get(), _Run):
        await run.take(agent.name, Suspending())
        move(run.span, run.span_parent)
    return [_guard_executor(tool) for tool in await original(agent, run_context)]


def _start_span(original: Callable[..., None], span: SpanImpl[Any], *args: Any, **kwargs: Any) -> None:
    before = trace.get_current_span()
    original(span, *args, **kwargs)
    if (started := trace.get_current_span()) is before:
        return
    if span.span_data.type == "agent" and isinstance(run := RUN.get(), _Run):
        run.span = started
    elif span.span_data.type in ("response", "generation") and (asked := _ASKED.get()):
        move(started, asked[0].work.id)


# Handoffs


class _AskingHandoff:
    def __init__(self, handoff: Handoff[Any, Any], run: Run) -> None:
        self._handoff, self._run = handoff, run

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        await self._run.offer(self._handoff.agent_name, _parsed(arguments) or None, Suspending())
        return await self._handoff.on_invoke_handoff(context, arguments)

    async def on_error(self, context: RunContextWrapper[Any], error: Exception) -> Any:
        self._run.withdraw(self._handoff.agent_name)
        if why := explain(error):
            return why
        if isinstance(error, Error) or not self._handoff.failure_error_function:
            raise error
        return await _awaited(self._handoff.failure_error_function(context, error))


def _guard_handoff(handoff: Handoff[Any, Any], run: Run) -> Handoff[Any, Any]:
    """Without this, the taker would be asked for at its first turn, when the giver can no longer be told."""
    if isinstance(handoff.on_invoke_handoff, _AskingHandoff):
        return handoff
    guarded, asking = copy.copy(handoff), _AskingHandoff(handoff, run)
    guarded.on_invoke_handoff, guarded.failure_error_function = asking, asking.on_error
    return guarded


# Tools


async def _invoke_function(
    original: Callable[..., Awaitable[Any]], *, function_tool: FunctionTool, context: ToolContext[Any], arguments: str
) -> Any:
    function = getattr(function_tool, "__wrapped__", None)
    call = Call(enforce.terms, function_tool.qualified_name, _parsed(arguments), function, Suspending())

    async def invoke() -> Any:
        token = _CALL.set(call)
        try:
            result = await original(function_tool=function_tool, context=context, arguments=arguments)
        finally:
            _CALL.reset(token)
        if result.is_sdk_generated_error and not call.failure:
            call.failure = TimeoutError(result.output)
        if call.work.result is None:
            call.work.result = result.output
        return result

    try:
        return await call.run(invoke, has_thread=function is not None and not _is_async(function))
    except Error as error:
        return agents.tool._FunctionToolInvocationResult(_refusal(error), is_sdk_generated_error=True)


async def _format_failure(original: Callable[..., Awaitable[str | None]], **options: Any) -> str | None:
    """The SDK turns a tool's exception into text for the model, unless this gives None."""
    if call := _CALL.get():
        if isinstance(options["error"], Error):
            return None
        call.failure = options["error"]
    return await original(**options)


def _guard_executor(tool: Tool) -> Tool:
    """For the other tools that run in this process."""
    if isinstance(tool, ShellTool | LocalShellTool) and tool.executor:
        tool = copy.copy(tool)
        tool.executor = _asking(tool.name, tool.executor, lambda request: plain(request.data.action))
    elif isinstance(tool, CustomTool):
        tool = copy.copy(tool)
        tool.on_invoke_tool = _asking(tool.name, tool.on_invoke_tool, lambda _, text: text)
    elif isinstance(tool, ApplyPatchTool):
        tool = copy.copy(tool)
        tool.editor = _Editor(tool)
    return tool


class _Editor:
    def __init__(self, tool: ApplyPatchTool) -> None:
        def arguments(operation: object) -> object:
            return {key: getattr(operation, key) for key in ("type", "path", "move_to", "diff")}

        self.create_file = _asking(tool.name, tool.editor.create_file, arguments)
        self.update_file = _asking(tool.name, tool.editor.update_file, arguments)
        self.delete_file = _asking(tool.name, tool.editor.delete_file, arguments)


def _asking(tool: str, function: Any, arguments: Callable[..., object]) -> Callable[..., Awaitable[Any]]:
    async def asking(*args: Any) -> Any:
        call = Call(enforce.terms, tool, arguments(*args), function, Suspending())
        try:
            return await call.run(lambda: _awaited(function(*args)))
        except Error as error:
            return _refusal(error)

    return asking


def _refusal(error: Error) -> str:
    if why := explain(error):
        return why
    if run := RUN.get():
        run.fail(error)
    raise error


def _hosted_name(tool: Tool) -> str:
    """Its name, if its calls are not intercepted."""
    # A search among the agent's own tools does nothing, and the tools that it finds are asked for.
    if isinstance(tool, FunctionTool | CustomTool | LocalShellTool | ApplyPatchTool | ToolSearchTool):
        return ""
    if isinstance(tool, HostedMCPTool):
        return f"{tool.name}.{tool.tool_config['server_label']}"
    return "" if isinstance(tool, ShellTool) and tool.executor else tool.name


# Models


async def _ask(model: Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Question | None:
    """Gives None for a model to which another has passed its call."""
    run, asked = RUN.get(), _ASKED.get()
    if asked and asked[1] is run:
        return None
    # A subclass may take keywords that the interface lacks.
    given: dict[str, Any] = dict(zip(_MODEL_SIGNATURE.parameters, (model, *args), strict=False)) | kwargs
    tools, handoffs, schema = given["tools"], given["handoffs"], given["output_schema"]
    if isinstance(run, _Run):
        # The runner makes this list for one turn, and looks up the model's choice in it.
        handoffs[:] = [_guard_handoff(handoff, run) for handoff in handoffs]
    request = [
        given["system_instructions"],
        given["input"],
        [[getattr(tool, key, None) for key in ("name", "description", "params_json_schema")] for tool in tools],
        [(each.tool_name, each.tool_description, each.input_json_schema) for each in handoffs],
        schema.json_schema() if schema and not schema.is_plain_text() else None,
    ]
    has_more = any(given.get(key) for key in ("previous_response_id", "conversation_id", "prompt"))
    name = getattr(model, "model", None)
    name = name if name and isinstance(name, str) else type(model).__name__
    settings = given["model_settings"]
    hosted = list(filter(None, map(_hosted_name, tools)))
    hosted += hosted_in({"prompt": given.get("prompt"), "extra_body": settings.extra_body})
    hosted += hosted_in(settings.extra_args)
    question = Question(enforce.terms, name, request, settings.max_tokens, hosted, has_more)
    await question.begin(Suspending())
    return question


async def _while_asked(question: Question, step: Awaitable[Any]) -> Any:
    token = _ASKED.set((question, RUN.get()))
    try:
        return await step
    finally:
        _ASKED.reset(token)


async def _get_response(
    original: Callable[..., Awaitable[ModelResponse]], model: Model, *args: Any, **kwargs: Any
) -> ModelResponse:
    if not (question := await _ask(model, args, kwargs)):
        return await original(model, *args, **kwargs)
    with question.ending():
        response: ModelResponse = await _while_asked(question, original(model, *args, **kwargs))
        question.usage = (response.usage.input_tokens, response.usage.output_tokens)
    return response


async def _stream_response(
    original: Callable[..., AsyncGenerator[TResponseStreamEvent, None]], model: Model, *args: Any, **kwargs: Any
) -> AsyncGenerator[TResponseStreamEvent, None]:
    question = await _ask(model, args, kwargs)
    with question.ending() if question else contextlib.nullcontext():
        events = original(model, *args, **kwargs)
        try:
            while event := await (_while_asked(question, anext(events, None)) if question else anext(events, None)):
                if question and (usage := getattr(getattr(event, "response", None), "usage", None)):
                    question.usage = (usage.input_tokens, usage.output_tokens)
                if question and event.type == "response.completed":
                    question.end(None)
                yield event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()


def _parsed(arguments: str) -> object:
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return arguments


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def _install() -> None:
    # A version that lacks this private function raises here, before anything seems to be enforced.
    wrap(tool_execution, "_invoke_function_tool_with_metadata", _invoke_function)
    wrap(agents.tool, "maybe_invoke_function_tool_failure_error_function", _format_failure)
    wrap(AgentRunner, "run", _run)
    wrap(AgentRunner, "run_streamed", _run_streamed)
    wrap(AgentBase, "get_all_tools", _get_all_tools)
    wrap(SpanImpl, "start", _start_span)
    wrap_subclasses(Model, {"get_response": _get_response, "stream_response": _stream_response})


enforce = Enforcer(_install)
