"""`enforce()` for Google's Agent Development Kit.

It gives each runner a plugin, which sees calls end. The program's callbacks run after any plugin's, and may change a
request or a tool's arguments. So this asks the ledger in the two private functions that follow those callbacks.
"""

import asyncio
import contextlib
import inspect
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import Event
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.flows.llm_flows.tools import _caller
from google.adk.models import FallbackModel
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.runners import Runner
from google.adk.tools.base_tool import BaseTool
from google.adk.workflow import _tool_node
from google.genai import types
from opentelemetry import context

from .._errors import Error, Stopped
from .._waiting import Suspending
from ._calls import Call, explain
from ._hosted import hosted_in
from ._questions import Question
from ._run import RUN, Run, has_stop
from ._terms import Enforcer
from ._wrapping import refuse_live, wrap

__all__ = ["enforce"]

# By these the framework takes an agent's answer. They do nothing else.
_ANSWERS = ("FinishTaskTool", "SetModelResponseTool")
# Where `LiteLlm` and `OpenAIResponsesLlm` keep their options. Neither can be imported without its provider's package.
_MODEL_OPTIONS = ("_additional_args", "extra_request_args")

_Events = AsyncGenerator[Event, None]


class _Run(Run):
    # The framework closes an agent's generator once it has seen a transfer or an answer.
    control_flow = (GeneratorExit,)

    def __init__(self, task: types.Content | None, base: Run | None = None) -> None:
        super().__init__(enforce.terms, _text(task) or None, base)
        self.agents: dict[str, _Run] = {}
        self.question: Question | None = None
        self.is_answered = False

    def end_question(self, error: BaseException | None = None) -> None:
        question, self.question = self.question, None
        if question and (error or self.is_answered):
            question.end(error)
        elif question:
            question.withdraw()  # Another callback has answered in the model's place.

    def end(self, error: BaseException | None) -> None:
        self.end_question(None if isinstance(error, GeneratorExit) else error)
        super().end(error)


class _Plugin(BasePlugin):
    """Its callbacks raise none of the client's errors, which the framework would log and wrap. The run does."""

    def __init__(self) -> None:
        super().__init__("counterfoil")
        # By the id of its context, each call that has begun, and what takes its clean-up back.
        self._calls: dict[int, tuple[Call, Callable[[], object]]] = {}
        # The contexts of the calls that the framework has started and that have not been asked for.
        self._unasked: weakref.WeakSet[Context] = weakref.WeakSet()

    async def after_model_callback(self, *, callback_context: Context, llm_response: LlmResponse) -> None:
        run = _run()
        if not run.question:
            return
        run.is_answered = True
        if llm_response.partial:
            return
        if usage := llm_response.usage_metadata:
            run.question.usage = (
                (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0),
                (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0),
            )
        config = callback_context.run_config
        if llm_response.finish_reason or not config or config.streaming_mode.value != "sse":
            run.end_question(RuntimeError(llm_response.error_code) if llm_response.error_code else None)

    async def on_model_error_callback(
        self, *, callback_context: Context, llm_request: LlmRequest, error: BaseException
    ) -> None:
        _run().end_question(error)

    async def before_tool_callback(self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context) -> None:
        self._unasked.add(tool_context)

    async def ask(self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context) -> None:
        """Begins the call, or raises the client's error."""
        self._unasked.discard(tool_context)
        if type(tool).__name__ in _ANSWERS:
            return
        call = Call(enforce.terms, tool.name, tool_args, getattr(tool, "func", None), Suspending())
        await call.enter()
        key, task = id(tool_context), asyncio.current_task()
        assert task

        def clean_up(_: object) -> None:
            # The framework has called none of this plugin's callbacks. The context keeps its id till now.
            del self._calls[id(tool_context)]
            call.end(asyncio.CancelledError() if task.cancelled() else RuntimeError("A callback has failed."))

        task.add_done_callback(clean_up)
        self._calls[key] = (call, lambda: task.remove_done_callback(clean_up))

    async def _ask_late(
        self, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> dict[str, Any] | None:
        """For a call that never got to its tool, since a callback has answered it or the tool is unknown."""
        try:
            if tool_context in self._unasked:
                await self.ask(tool, tool_args, tool_context)
        except Error as error:
            tool_context.actions.transfer_to_agent = None
            return _refusal(error)
        return None

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: dict[str, Any]
    ) -> dict[str, Any] | None:
        if refusal := await self._ask_late(tool, tool_args, tool_context):
            return refusal
        if not (call := self._pop(tool_context)):
            return None
        actions, refused = tool_context.actions, None
        if call.work.result is None:
            call.work.result = result
        if isinstance(result, dict) and (result.get("error") or result.get("isError") or result.get("is_error")):
            call.failure = RuntimeError(result.get("error") or "The tool has reported an error.")
        try:
            if actions.transfer_to_agent:
                await _run().offer(actions.transfer_to_agent, None, Suspending())
        except Error as error:
            actions.transfer_to_agent, refused = None, error
        except BaseException as error:
            await _leave(call, error)
            raise
        await _leave(call, refused)
        return _refusal(refused) if refused else None

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, error: BaseException
    ) -> dict[str, Any] | None:
        if isinstance(error, Exception) and (refusal := await self._ask_late(tool, tool_args, tool_context)):
            return refusal
        if call := self._pop(tool_context):
            if isinstance(error, asyncio.CancelledError) and _has_thread(tool, tool_context) and has_stop(call.work):
                call.abandon()
            else:
                await _leave(call, error)
        return _refusal(error) if isinstance(error, Error) else None

    def _pop(self, tool_context: Context) -> Call | None:
        call, forget = self._calls.pop(id(tool_context), (None, lambda: None))
        forget()
        return call


_PLUGIN = _Plugin()


def _run() -> _Run:
    run = RUN.get()
    if not isinstance(run, _Run):
        raise RuntimeError("The framework has called its plugin outside a run.")
    return run


async def _before_model(
    original: Callable[..., Awaitable[LlmResponse | None]],
    flow: BaseLlmFlow,
    invocation_context: InvocationContext,
    llm_request: LlmRequest,
    model_response_event: Event,
) -> LlmResponse | None:
    run = _run()
    run.end_question()
    if answer := await original(flow, invocation_context, llm_request, model_response_event):
        return answer
    try:
        question = await _question(invocation_context, llm_request)
        await question.begin(Suspending())
    except Error as error:
        run.fail(error)
        return LlmResponse(error_code=type(error).__name__, error_message=str(error))
    run.question, run.is_answered = question, False
    # The model's span then lies under the call. The framework puts its caller's context back by itself.
    context.attach(question.work._context())
    return None


async def _question(invocation_context: InvocationContext, llm_request: LlmRequest) -> Question:
    if invocation_context.run_config and invocation_context.run_config.support_cfc:
        refuse_live()
    config = llm_request.config or types.GenerateContentConfig()
    offered = [tool for tool in config.tools or () if isinstance(tool, types.Tool)]
    hosted = [name for tool in offered for name, it in tool if it is not None and name != "function_declarations"]
    hosted += hosted_in(config.http_options and config.http_options.extra_body)
    hosted += _hosted_by(await _model(invocation_context))
    if getattr(invocation_context.agent, "code_executor", None):
        hosted.append("code_execution")
    schemas = [config.response_schema, config.response_json_schema]
    request = [llm_request.contents, config.system_instruction, offered, schemas]
    has_more = bool(config.cached_content or llm_request.previous_interaction_id)
    return Question(enforce.terms, llm_request.model or "unknown", request, config.max_output_tokens, hosted, has_more)


async def _model(invocation_context: InvocationContext) -> object:
    if resolve := getattr(invocation_context.agent, "canonical_model_async", None):
        return await resolve(ReadonlyContext(invocation_context))
    return getattr(invocation_context.agent, "canonical_model", None)


def _hosted_by(model: object) -> list[str]:
    """The hosted tools in the options that a model adds to each request, after all callbacks."""
    if isinstance(model, FallbackModel):
        return [name for each in model.models for name in _hosted_by(each)]
    return [name for options in _MODEL_OPTIONS for name in hosted_in(getattr(model, options, None))]


async def _before_tool(
    original: Callable[..., Awaitable[object]], tool: BaseTool, function_args: dict[str, Any], tool_context: Context
) -> object:
    """The framework passes an error from here to the plugin, as if the tool had raised it."""
    await _PLUGIN.ask(tool, function_args, tool_context)
    return await original(tool, function_args, tool_context)


async def _leave(call: Call, error: BaseException | None) -> None:
    with contextlib.suppress(Stopped):
        await call.leave(error)


def _refusal(error: Error) -> dict[str, Any]:
    if not (why := explain(error)):
        _run().fail(error)
    return {"error": why or str(error)}


def _has_thread(tool: BaseTool, tool_context: Context) -> bool:
    function = getattr(tool, "func", None)
    has_pool = bool(tool_context.run_config and tool_context.run_config.tool_thread_pool_config)
    return has_pool and function is not None and not inspect.iscoroutinefunction(function)


def _text(content: types.Content | None) -> str:
    return "".join(part.text or "" for part in (content and content.parts) or () if not part.thought)


def _plug_in(manager: PluginManager) -> None:
    # The first plugin that answers keeps the later ones from being called.
    if manager.plugins[:1] != [_PLUGIN]:
        manager.plugins[:] = [_PLUGIN, *(plugin for plugin in manager.plugins if plugin is not _PLUGIN)]


async def _run_runner(original: Callable[..., _Events], runner: Runner, **options: Any) -> _Events:
    _plug_in(runner.plugin_manager)
    run = _Run(options.get("new_message"))
    # A workflow is no agent to the framework, but it is one to the ledger, since it chooses who works.
    workflow = "" if isinstance(runner.agent, BaseAgent) else runner.agent.name
    async with contextlib.aclosing(run.stream(original(runner, **options), workflow)) as events:
        async for event in events:
            yield event


async def _run_agent(original: Callable[..., _Events], agent: BaseAgent, parent_context: InvocationContext) -> _Events:
    _plug_in(parent_context.plugin_manager)
    outer = RUN.get()
    beside = outer.agents if isinstance(outer, _Run) else {}
    giver = None
    if getattr(agent, "mode", None) == "task" and agent.parent_agent:
        # It runs while its parent's generator is suspended, and the parent then starts anew.
        giver = beside.get(agent.parent_agent.name)
    if giver:
        giver.expect(giver.holder)
    run = beside[agent.name] = _Run(parent_context.user_content, giver)
    run.adopt(agent.name)
    try:
        async with contextlib.aclosing(run.stream(original(agent, parent_context), agent.name)) as events:
            async for event in events:
                if event.author == agent.name and event.actions.transfer_to_agent:
                    run.expect(event.actions.transfer_to_agent)
                if event.is_final_response():
                    run.result = _text(event.content) or run.result
                yield event
    finally:
        beside.pop(agent.name, None)


def _install() -> None:
    # A version that lacks one of these private functions raises here, before anything seems to be enforced.
    wrap(BaseLlmFlow, "_handle_before_model_callback", _before_model)
    wrap(_caller, "apply_confirmation_gate", _before_tool)
    wrap(_tool_node, "apply_confirmation_gate", _before_tool)
    wrap(Runner, "run_async", _run_runner)
    wrap(BaseAgent, "run_async", _run_agent)
    wrap(Runner, "run_live", refuse_live)


enforce = Enforcer(_install)
