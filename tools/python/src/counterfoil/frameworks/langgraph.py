"""`enforce()` for LangGraph and LangChain.

A callback handler sees the model calls end. It cannot answer for a tool, cancel a run, or wait in both sync and async
code, and middleware reaches only `create_agent`. So this also wraps the methods that start a graph, a tool or a model.
"""

import contextlib
import copy
import functools
import re
import sys
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, BaseRunManager, CallbackManager
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel
from langgraph.types import Command, Send
from opentelemetry import trace

from .._errors import Error, Stopped
from .._waiting import Suspending, Waiter, finish, sync_waiter
from .._work import CURRENT
from ._calls import Call, explain
from ._hosted import hosted_in
from ._questions import Question
from ._run import RUN, Run
from ._span_parents import move
from ._terms import Enforcer
from ._wrapping import wrap

__all__ = ["enforce"]

_UNNAMED = "LangGraph"
_HANDOFF = re.compile("(?:transfer_to|transfer_back_to|handoff_to)_(.+)")
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_STORED = ("previous_response_id", "use_previous_response_id", "conversation", "cached_content")


class _Halt(Stopped, GraphBubbleUp):
    """The framework neither retries this kind of exception nor hands it to a model."""


@contextlib.contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except Stopped as stop:
        if isinstance(stop, _Halt):
            raise
        raise _Halt(*stop.args) from stop


def _span(run_id: UUID | None) -> trace.Span | None:
    """OpenInference's span for a run of LangChain. It never makes one current."""
    module = sys.modules.get("openinference.instrumentation.langchain")
    instrumentor = module.LangChainInstrumentor() if module and run_id else None
    return instrumentor.get_span(run_id) if instrumentor and instrumentor.is_instrumented_by_opentelemetry else None


def _in_span(span: trace.Span | None) -> contextlib.AbstractContextManager[object]:
    return (
        trace.use_span(span, record_exception=False, set_status_on_exception=False)
        if span
        else contextlib.nullcontext()
    )


# Graphs


class _Run(Run):
    """A graph is an agent once it calls a model or a tool itself. Until then it may be only a workflow."""

    control_flow = (GraphInterrupt, ParentCommand)

    def __init__(self, graph: Pregel[Any, Any, Any, Any], given: object, config: RunnableConfig | None) -> None:
        messages = given.get("messages") if isinstance(given, Mapping) else None
        last = messages[-1] if isinstance(messages, list) and messages else messages
        super().__init__(enforce.terms, last.content if isinstance(last, BaseMessage) else last)
        self.run_id: UUID | None = None
        node = str(ensure_config(config).get("metadata", {}).get("langgraph_node", ""))
        self.name = graph.get_name()
        if self.name == _UNNAMED and node not in ("", "tools"):
            self.name = node
        is_known = self.adopt(self.name, node) or self.terms.has_agent(self.name)
        self.known_agent = self.name if is_known else ""


async def _act(waiter: Waiter) -> None:
    if isinstance(run := CURRENT.get(), _Run):
        if run.holder != run.name:
            await run.take(run.name, waiter)
        move(_span(run.run_id), run.span_parent)


def _stream(
    original: Callable[..., Generator[Any, None, None]],
    graph: Pregel[Any, Any, Any, Any],
    input: object,
    config: RunnableConfig | None = None,
    **options: Any,
) -> Generator[Any, None, None]:
    with _halting():
        run = _Run(graph, input, config)
        yield from run.iterate(original(graph, input, config, **options), sync_waiter(), run.known_agent)


async def _astream(
    original: Callable[..., AsyncGenerator[Any, None]],
    graph: Pregel[Any, Any, Any, Any],
    input: object,
    config: RunnableConfig | None = None,
    **options: Any,
) -> AsyncGenerator[Any, None]:
    with _halting():
        run = _Run(graph, input, config)
        async with contextlib.aclosing(run.stream(original(graph, input, config, **options), run.known_agent)) as items:
            async for item in items:
                yield item


# Tools


def _run_tool(original: Callable[..., Any], tool: BaseTool, tool_input: object, *args: Any, **options: Any) -> Any:
    with _halting():
        try:
            return original(_guarded(tool, tool_input), tool_input, *args, **options)
        except Error as error:
            return _refusal(error, tool, options.get("tool_call_id"))


async def _arun_tool(
    original: Callable[..., Any], tool: BaseTool, tool_input: object, *args: Any, **options: Any
) -> Any:
    with _halting():
        try:
            return await original(_guarded(tool, tool_input), tool_input, *args, **options)
        except Error as error:
            return _refusal(error, tool, options.get("tool_call_id"))


def _refusal(error: Error, tool: BaseTool, call_id: str | None) -> ToolMessage:
    # With no id, the caller is code and not a model.
    if call_id is None or not (why := explain(error)):
        raise error
    return ToolMessage(why, tool_call_id=call_id, name=tool.name, status="error")


def _guarded(tool: BaseTool, tool_input: object) -> BaseTool:
    """A copy that asks right around the tool's body: in its span, after its validation, and on its own thread."""
    has_functions = isinstance(tool, StructuredTool | Tool)

    def parse_input(*args: Any, **kwargs: Any) -> object:
        # The schema's validators, aliases and defaults decide what the body gets.
        nonlocal tool_input
        tool_input = tool._parse_input(*args, **kwargs)
        return tool_input

    async def call(function: object, body: Callable[[], Any], waiter: Waiter) -> Any:
        arguments = tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else tool_input
        await _act(waiter)
        with _in_span(_span(getattr(ensure_config().get("callbacks"), "parent_run_id", None))):
            asked = Call(enforce.terms, tool.name, arguments, function, waiter)

        async def run() -> Any:
            result = await body() if isinstance(waiter, Suspending) else body()
            await _follow_commands(tool, result, arguments, waiter)
            if asked.work.result is None and _commands(result):
                # Its update holds the graph's state, with the whole conversation.
                asked.work.result = {"goto": [node for command in _commands(result) for node in _nodes(command)]}
            return result

        return await asked.run(run)

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        function = getattr(tool, "func", None) if has_functions else tool._run
        return finish(call(function, lambda: tool._run(*args, **kwargs), sync_waiter()))

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        function = getattr(tool, "coroutine", None) if has_functions else tool._arun
        return await call(function, lambda: tool._arun(*args, **kwargs), Suspending())

    guarded = copy.copy(tool)
    vars(guarded).update(_parse_input=parse_input, _run=run)
    # Otherwise the copy's own `_arun` takes its `_run` to a thread.
    if getattr(tool, "coroutine", None) or type(tool)._arun not in (BaseTool._arun, StructuredTool._arun, Tool._arun):
        vars(guarded)["_arun"] = arun
    return guarded


def _commands(result: object) -> list[Command[Any]]:
    return [each for each in (result if isinstance(result, list) else [result]) if isinstance(each, Command)]


def _nodes(command: Command[Any]) -> list[str]:
    targets = [command.goto] if isinstance(command.goto, str | Send) else command.goto
    return [target.node if isinstance(target, Send) else str(target) for target in targets]


async def _follow_commands(tool: BaseTool, result: object, arguments: object, waiter: Waiter) -> None:
    """A node may hold no agent, so only a tool that says that it hands off is asked for before the node runs."""
    if not isinstance(run := RUN.get(), _Run):
        return
    is_handoff = "__handoff_destination" in (tool.metadata or {}) or _HANDOFF.fullmatch(tool.name)
    nodes = [node for each in _commands(result) if each.graph == Command.PARENT for node in _nodes(each)]
    for node in nodes:
        if is_handoff or run.terms.has_agent(node):
            await run.offer(node, arguments or None, waiter)
        else:
            run.expect(node)
    if len(nodes) > 1:
        run.fan_out(nodes)


# Models

_questions: dict[UUID, Question] = {}


def _start(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    calls = original(*args, **options)
    try:
        finish(_ask(calls, args, options, sync_waiter()))
    except BaseException as error:
        for call in calls:
            call.on_llm_error(error)
        raise
    return calls


async def _astart(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    calls = await original(*args, **options)
    try:
        await _ask(calls, args, options, Suspending())
    except BaseException as error:
        for call in calls:
            await call.on_llm_error(error)
        raise
    return calls


async def _ask(calls: list[BaseRunManager], args: tuple[Any, ...], options: dict[str, Any], waiter: Waiter) -> None:
    """Asks for each call of a batch. None is sent unless all are allowed."""
    prompts = args[2] if len(args) > 2 else options.get("messages", options.get("prompts", []))
    with _halting():
        await _act(waiter)
        try:
            for call, prompt in zip(calls, prompts, strict=True):
                with _in_span(_span(call.run_id)):
                    question = _question(prompt, options.get("invocation_params") or {}, call.metadata)
                await question.begin(waiter)
                _questions[call.run_id] = question
        except BaseException:
            for call in calls:
                if allowed := _questions.pop(call.run_id, None):
                    allowed.withdraw()
            raise


def _question(prompt: str | list[BaseMessage], parameters: dict[str, Any], metadata: dict[str, Any]) -> Question:
    names = (metadata.get("ls_model_name"), *(parameters.get(key) for key in ("model", "model_name", "_type")))
    limits = (*(parameters.get(key) for key in _OUTPUT_LIMITS), metadata.get("ls_max_tokens"))
    limit = next((each for each in limits if isinstance(each, int) and each > 0), enforce.terms.max_output_tokens)
    tools, hosted = parameters.get("tools") or (), hosted_in(parameters)
    fields = ("type", "name", "content", "tool_calls", "tool_call_id", "additional_kwargs")
    sent = prompt if isinstance(prompt, str) else [[getattr(each, key, None) for key in fields] for each in prompt]
    request = [sent, tools, *(parameters.get(key) for key in ("functions", "response_format", "system"))]
    model, has_more = str(next(filter(None, names), "unknown")), any(parameters.get(key) for key in _STORED)
    return Question(enforce.terms, model, request, limit * (parameters.get("n") or 1), hosted, has_more)


def _usage(response: LLMResult) -> tuple[int, int]:
    # Where there are several answers, each states the usage of all.
    for generation in (each for answers in response.generations for each in answers):
        if usage := getattr(getattr(generation, "message", None), "usage_metadata", None):
            return usage["input_tokens"], usage["output_tokens"]
    usage = (response.llm_output or {}).get("token_usage") or {}
    return usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0


class _Handler(BaseCallbackHandler):
    raise_error = run_inline = True

    def on_chain_start(self, serialized: dict[str, Any], inputs: Any, *, run_id: UUID, **options: Any) -> None:
        if isinstance(run := RUN.get(), _Run):
            run.run_id = run.run_id or run_id
            if run.holder == run.name:
                move(_span(run.run_id), run.span_parent)

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, the framework would turn each conversation into text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **options: Any) -> None:
        if question := _questions.get(run_id):
            with _halting():
                question.work.check()

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **options: Any) -> None:
        if question := _questions.pop(run_id, None):
            question.usage = _usage(response)
            question.end(None)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **options: Any) -> None:
        if question := _questions.pop(run_id, None):
            question.end(error)


_HANDLER = _Handler()


def _install() -> None:
    register_configure_hook(ContextVar("counterfoil-handler", default=_HANDLER), inheritable=True)
    for start in ("on_chat_model_start", "on_llm_start"):
        wrap(CallbackManager, start, _start)
        wrap(AsyncCallbackManager, start, _astart)
    wrap(Pregel, "stream", _stream)
    wrap(Pregel, "astream", _astream)
    wrap(BaseTool, "run", _run_tool)
    wrap(BaseTool, "arun", _arun_tool)


enforce = Enforcer(_install)
