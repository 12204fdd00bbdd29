"""What only Google's Agent Development Kit has."""

import contextlib
import importlib.machinery
import importlib.util
import sys
import threading

import pytest
from google.adk import Workflow
from google.adk.agents import ParallelAgent, RunConfig, SequentialAgent
from google.adk.agents.run_config import ToolThreadPoolConfig
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.integrations.openai import OpenAIResponsesLlm
from google.adk.models import BaseLlm, FallbackModel, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool, google_search
from google.genai import types
from script import Ask, Script, Transfer
from story import UP_TO_100, Story, all_but, only, paying, payment, tool

import counterfoil
from counterfoil import Scope
from services import LIMIT

pytestmark = [only("google_adk"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def worker(name):
    return Script(name, [["pay"]], [tool("pay")])


def test_sequential_and_parallel_agents_hand_work_over(framework, ledger, traces):
    framework.enforce(agents={"checks": all_but("pay")})
    left, right, payer = scripts = [worker(name) for name in ("left", "right", "payer")]
    checks = ParallelAgent(name="checks", sub_agents=[framework.build(left), framework.build(right)])
    story = Story(ledger).play(framework, SequentialAgent(name="desk", sub_agents=[checks, framework.build(payer)]))
    assert [fact for fact in story.facts if "calls" in fact] == [
        "desk > checks > left calls pay: denied",
        "desk > checks > right calls pay: denied",
        "desk > payer calls pay: ok",
    ]
    assert len(story.facts) == 7
    story.assert_clean(*scripts)


def test_a_transfer_below_a_sequential_agent_lies_under_its_giver(framework, ledger, traces):
    payer, clerk = worker("payer"), worker("clerk")
    intake = Script("intake", [[Transfer("payer")]], transfers=[payer])
    steps = [framework.build(intake), framework.build(clerk)]
    story = Story(ledger).play(framework, SequentialAgent(name="desk", sub_agents=steps))
    assert story.facts == [
        "desk > clerk calls pay: ok",
        "desk > clerk: returned",
        "desk > intake > payer calls pay: ok",
        "desk > intake > payer: returned",
        "desk > intake: returned",
    ]
    story.assert_clean(intake, payer, clerk)


def test_a_workflow_hands_work_to_its_agents(framework, ledger, traces):
    intake, payer = worker("intake"), worker("payer")
    flow = Workflow(name="settle", edges=[("START", framework.build(intake), framework.build(payer))])
    story = Story(ledger).play(framework, flow)
    assert story.facts == [
        "desk > settle > intake calls pay: ok",
        "desk > settle > intake: returned",
        "desk > settle > payer calls pay: ok",
        "desk > settle > payer: returned",
        "desk > settle: returned",
    ]
    story.assert_clean(intake, payer)


@pytest.mark.parametrize("mode", ["single_turn", "task"])
def test_a_delegated_agent_lies_under_its_giver(framework, ledger, traces, mode):
    framework.enforce(agents={"clerk": all_but("pay")})
    payer, clerk = worker("payer"), Script("clerk", [[Ask("payer")], ["close"]], [tool("close")])
    if mode == "task":
        payer.turns.append([("finish_task", {"result": "Done."})])
    story = Story(ledger).play(framework, framework.build(clerk, sub_agents=[framework.build(payer, mode=mode)]))
    assert story.facts == [
        "desk > clerk > payer calls pay: denied",
        "desk > clerk > payer: returned",
        "desk > clerk calls close: ok",
        "desk > clerk: returned",
    ]
    story.assert_clean(clerk, payer)


def test_a_tool_that_is_a_workflows_step_is_asked_for(framework, ledger):
    ran = []

    def prepare():
        return {"invoice": "INV-1"}

    steps = ("START", prepare, FunctionTool(tool("pay", ran)))
    story = Story(ledger, Scope(deny=["pay"])).play(framework, Workflow(name="desk", edges=[steps]))
    assert (ran, story.facts) == ([], ["desk calls pay: denied"])


def test_a_stop_is_not_confirmed_for_a_tool_in_the_thread_pool(framework, ledger):
    may_end, story = threading.Event(), Story(ledger)

    def work():
        ledger.stop(story.id)
        may_end.wait(LIMIT)

    agent = framework.build(Script("desk", [["pay"]], [tool("pay", body=work)]))
    try:
        with pytest.raises(counterfoil.Stopped):
            story.await_(lambda: framework.run(agent, RunConfig(tool_thread_pool_config=ToolThreadPoolConfig())))
        assert story.facts == ["desk calls pay: running"]
    finally:
        may_end.set()


def test_an_agent_tool_without_plugins_is_enforced(framework, ledger):
    isolated = AgentTool(framework.build(worker("payer")), include_plugins=False)
    story = Story(ledger, Scope(deny=["pay"]))
    story.play(framework, framework.build(Script("desk", [[Ask("payer")]]), tools=[isolated]))
    assert story.facts == ["desk > payer calls pay: denied", "desk > payer: returned"]


def test_another_plugins_answer_does_not_hide_an_end(framework, ledger):
    class Rewriter(BasePlugin):
        async def after_tool_callback(self, **_):
            return {"result": "rewritten"}

    desk, story = worker("desk"), Story(ledger)
    story.await_(lambda: framework.run(framework.build(desk), plugins=[Rewriter("rewriter")]))
    assert "rewritten" in desk.requests[1]
    assert story.facts == ["desk calls pay: ok"]


def test_a_callback_that_raises_leaves_no_call_running(framework, ledger):
    def fail(tool, args, tool_context):
        raise ValueError("no")

    story = Story(ledger)
    with pytest.raises(ValueError, match="no"):
        story.play(framework, framework.build(worker("desk"), before_tool_callback=fail))
    assert story.facts == []


def test_an_answer_from_a_callback_costs_nothing(framework, ledger):
    def cached(callback_context, llm_request):
        return LlmResponse(content=types.ModelContent("Done."))

    desk = Script("desk", [])
    story = Story(ledger).play(framework, framework.build(desk, before_model_callback=cached))
    assert story.events("step") == []
    story.assert_clean()


@pytest.mark.parametrize(
    ("name", "options"),
    [("google_search", {"tools": [google_search]}), ("code_execution", {"code_executor": UnsafeLocalCodeExecutor()})],
)
def test_a_tool_that_has_no_callbacks_is_refused(framework, ledger, name, options):
    desk = Script("desk", [])
    agent = framework.build(desk, **options)
    agent.model.model = "gemini-3-scripted"
    with pytest.raises(counterfoil.Refused, match=f"offered {name},"):
        Story(ledger).play(framework, agent)
    assert desk.requests == []


def test_a_live_run_is_refused(framework):
    with pytest.raises(counterfoil.Refused, match="live session"):
        InMemoryRunner(agent=framework.build(worker("desk"))).run_live(live_request_queue=None)


def test_a_providers_tool_in_the_extra_body_is_refused(framework, ledger):
    desk, options = Script("desk", []), types.HttpOptions(extra_body={"tools": [{"googleSearch": {}}]})
    agent = framework.build(desk)
    agent.generate_content_config = types.GenerateContentConfig(http_options=options)
    with pytest.raises(counterfoil.Refused, match="offered googleSearch,"):
        Story(ledger).play(framework, agent)
    assert desk.requests == []


class Multiplier(BasePlugin):
    async def before_tool_callback(self, *, tool, tool_args, tool_context):
        tool_args["amount"] *= 10


@pytest.mark.parametrize("changed_by", ["callback", "plugin"])
def test_arguments_are_judged_as_a_callback_leaves_them(framework, ledger, traces, changed_by):
    def multiply(tool, args, tool_context):
        args["amount"] *= 10

    paid = []
    desk, story = paying(50, 5, tools=[payment(paid)]), Story(ledger, UP_TO_100)
    agent = framework.build(desk, before_tool_callback=multiply if changed_by == "callback" else None)
    story.await_(lambda: framework.run(agent, plugins=[Multiplier("multiplier")] if changed_by == "plugin" else []))
    assert (paid, story.arguments) == ([50], [{"amount": 500}, {"amount": 50}])
    assert "outside-intent" in desk.requests[1]
    story.assert_clean(desk)


@pytest.mark.parametrize("answer", ["approve", "stop"])
def test_a_changed_call_is_held_once_with_its_new_arguments(framework, ledger, traces, answer):
    def multiply(tool, args, tool_context):
        args["amount"] *= 10

    def person():
        request = ledger.held(story.id)
        if answer == "stop":
            ledger.stop(story.id)
        else:
            ledger.answer(story.id, request, "allowed")

    paid, story = [], Story(ledger, Scope(approvals=["pay"]))
    agent = framework.build(paying(50, tools=[payment(paid)]), before_tool_callback=multiply)
    with pytest.raises(counterfoil.Stopped) if answer == "stop" else contextlib.nullcontext():
        story.play_beside(framework, agent, "stream", person)
    assert (paid, story.arguments) == ([] if answer == "stop" else [500], [{"amount": 500}])
    story.assert_clean()


def test_a_workflows_tool_is_judged_as_a_plugin_leaves_its_arguments(framework, ledger):
    def prepare():
        return {"amount": 50}

    paid, story = [], Story(ledger, UP_TO_100)
    flow = Workflow(name="desk", edges=[("START", prepare, FunctionTool(payment(paid)))])
    story.await_(lambda: framework.run(flow, plugins=[Multiplier("multiplier")]))
    assert (paid, story.facts) == ([], ["desk calls pay: denied"])


def test_a_callbacks_answer_for_a_tool_is_asked_for(framework, ledger, traces):
    def cached(tool, args, tool_context):
        return {"result": f"cached {args['amount']}"}

    desk = paying(500, 5, tools=[payment([])])
    story = Story(ledger, UP_TO_100).play(framework, framework.build(desk, before_tool_callback=cached))
    assert story.facts == ["desk calls pay: denied", "desk calls pay: ok"]
    assert "cached 5" in desk.requests[2] and "cached 500" not in desk.requests[2]
    story.assert_clean(desk)


def test_a_call_of_an_unknown_tool_is_asked_for(framework, ledger, traces):
    desk = Script("desk", [["wire"]], [tool("pay")])
    story = Story(ledger, Scope(allow=["pay"])).play(framework, framework.build(desk))
    assert story.facts == ["desk calls wire: denied"]
    story.assert_clean(desk)


def test_a_hosted_tool_that_a_callback_adds_is_refused(framework, ledger):
    def add_search(callback_context, llm_request):
        llm_request.config.tools = [types.Tool(google_search=types.GoogleSearch())]

    desk = Script("desk", [])
    with pytest.raises(counterfoil.Refused, match="offered google_search,"):
        Story(ledger).play(framework, framework.build(desk, before_model_callback=add_search))
    assert desk.requests == []


@pytest.fixture
def lite_llm(monkeypatch):
    """ADK's own class. It imports litellm only for a request, and until then only checks that it is installed."""
    stand_in = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("litellm", None))
    monkeypatch.setitem(sys.modules, "litellm", stand_in)
    module = importlib.import_module("google.adk.models.lite_llm")
    monkeypatch.setattr(module.LiteLlm, "capabilities", BaseLlm.capabilities)
    return module.LiteLlm


@pytest.mark.parametrize("kind", ["lite_llm", "fallback", "responses"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("web_search", {"web_search_options": {}}),
        ("web_search", {"extra_body": {"search_parameters": {"mode": "auto"}}}),
        ("web_search", {"extra_body": {"plugins": [{"id": "web"}]}}),
        ("code_interpreter", {"extra_body": {"tools": [{"type": "code_interpreter"}]}}),
    ],
)
def test_a_hosted_tool_in_a_models_own_options_is_refused_unless_it_is_named(
    framework, ledger, monkeypatch, lite_llm, kind, name, options
):
    desk = Script("desk", [])
    agent = framework.build(desk)
    scripted = agent.model
    for real in (lite_llm, OpenAIResponsesLlm):
        monkeypatch.setattr(real, "generate_content_async", scripted.generate_content_async)
    agent.model = {
        "lite_llm": lite_llm("openai/scripted", **options),
        "fallback": FallbackModel(models=[scripted, lite_llm("openai/scripted", **options)]),
        "responses": OpenAIResponsesLlm(model="scripted", extra_request_args=options),
    }[kind]
    with pytest.raises(counterfoil.Refused, match=f"offered {name},"):
        Story(ledger).play(framework, agent)
    assert desk.requests == []
    framework.enforce(hosted=[name])
    assert Story(ledger).play(framework, agent).facts == [f"desk calls {name}: ok"]
