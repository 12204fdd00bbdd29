"""`enforce()` for Google's Agent Development Kit. It gives each runner a plugin."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.runners import Runner
from google.adk.tools.base_tool import BaseTool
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
    """It raises none of the client's errors, which the framework would log and wrap. The run raises them."""

    def __init__(self) -> None:
        super().__init__("counterfoil")
        # By the id of its context, each call that has begun, and what takes its clean-up back.
        self._calls: dict[int, tuple[Call, Callable[[], object]]] = {}

    async def before_model_callback(self, *, callback_context: Context, llm_request: LlmRequest) -> LlmResponse | None:
        run, config = _run(), llm_request.config
        run.end_question()
        offered = [tool for tool in config.tools or () if isinstance(tool, types.Tool)]
        hosted = [name for tool in offered for name, it in tool if it is not None and name != "function_declarations"]
        hosted += hosted_in(config.http_options and config.http_options.extra_body)
        if getattr(callback_context.get_invocation_context().agent, "code_executor", None):
            hosted.append("code_execution")
        schemas = [config.response_schema, config.response_json_schema]
        request = [llm_request.contents, config.system_instruction, offered, schemas]
        has_more = bool(config.cached_content or llm_request.previous_interaction_id)
        try:
            if callback_context.run_config and callback_context.run_config.support_cfc:
                refuse_live()
            model = llm_request.model or "unknown"
            question = Question(enforce.terms, model, request, config.max_output_tokens, hosted, has_more)
            await question.begin(Suspending())
        except Error as error:
            run.fail(error)
            return LlmResponse(error_code=type(error).__name__, error_message=str(error))
        run.question, run.is_answered = question, False
        # The model's span then lies under the call. The framework puts its caller's context back by itself.
        context.attach(question.work._context())
        return None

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

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context
    ) -> dict[str, Any] | None:
        if type(tool).__name__ in _ANSWERS:
            return None
        call = Call(enforce.terms, tool.name, tool_args, getattr(tool, "func", None), Suspending())
        try:
            await call.enter()
        except Error as error:
            return _refusal(error)
        key, task = id(tool_context), asyncio.current_task()
        assert task

        def clean_up(_: object) -> None:
            # Another callback has raised, and so none of this plugin's was called. The context keeps its id till now.
            del self._calls[id(tool_context)]
            call.end(asyncio.CancelledError() if task.cancelled() else RuntimeError("A callback has failed."))

        task.add_done_callback(clean_up)
        self._calls[key] = (call, lambda: task.remove_done_callback(clean_up))
        return None

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: dict[str, Any]
    ) -> dict[str, Any] | None:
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
    wrap(Runner, "run_async", _run_runner)
    wrap(BaseAgent, "run_async", _run_agent)
    wrap(Runner, "run_live", refuse_live)


enforce = Enforcer(_install)
