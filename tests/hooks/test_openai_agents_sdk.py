"""What only the OpenAI Agents SDK has."""

import asyncio

import pytest
from agents import (
    ApplyPatchTool,
    CustomTool,
    GuardrailFunctionOutput,
    HostedMCPTool,
    Model,
    ModelSettings,
    RunContextWrapper,
    RunHooks,
    Runner,
    ShellTool,
    WebSearchTool,
    function_tool,
    handoff,
    input_guardrail,
)
from agents.realtime import RealtimeAgent
from script import Script, Transfer
from story import ASYNC_MODES, Story, only, paying, payment, tool

import counterfoil
from counterfoil import Scope

pytestmark = only("openai_agents")


def test_a_tool_that_is_added_during_the_run_is_asked_for(framework, ledger):
    ran = []
    learn = tool("learn", body=lambda: agent.tools.append(function_tool(tool("pay", ran))))
    desk = Script("desk", [["learn"], ["pay"]], [learn])
    agent = framework.build(desk)
    story = Story(ledger, Scope(allow=["learn"])).play(framework, agent)
    assert (ran, story.facts) == ([], ["desk calls learn: ok", "desk calls pay: denied"])


@ASYNC_MODES
def test_a_hosted_tool_is_refused_unless_it_is_named_and_allowed(framework, ledger, mode):
    desk = Script("desk", [])
    remote = HostedMCPTool({"type": "mcp", "server_label": "bank", "server_url": "https://bank.invalid"})
    agent = framework.build(desk).clone(tools=[WebSearchTool(), remote])
    with pytest.raises(counterfoil.Refused, match=r"hosted_mcp\.bank, web_search"):
        Story(ledger).play(framework, agent, mode)
    framework.enforce(hosted=["web_search", "hosted_mcp.bank"])
    story = Story(ledger, Scope(deny=["web_search"]))
    with pytest.raises(counterfoil.Denied, match="web_search"):
        story.play(framework, agent, mode)
    assert desk.requests == []
    assert story.facts == ["desk calls hosted_mcp.bank: cancelled", "desk calls web_search: denied"]
    story = Story(ledger).play(framework, agent, mode)
    assert story.facts == ["desk calls hosted_mcp.bank: ok", "desk calls web_search: ok"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("web_search", {"model_settings": ModelSettings(extra_body={"tools": [{"type": "web_search"}]})}),
        ("web_search", {"model_settings": ModelSettings(extra_body={"web_search_options": {}})}),
        ("stored_prompt", {"prompt": {"id": "pmpt_1"}}),
    ],
)
def test_a_hosted_tool_that_is_not_among_the_tools_is_refused_too(framework, ledger, name, options):
    desk = Script("desk", [])
    agent = framework.build(desk).clone(**options)
    with pytest.raises(counterfoil.Refused, match=f"offered {name},"):
        Story(ledger).play(framework, agent)
    assert desk.requests == []
    framework.enforce(hosted=[name])
    assert Story(ledger).play(framework, agent).facts == [f"desk calls {name}: ok"]


@pytest.mark.parametrize("is_allowed", [False, True])
def test_shells_patches_and_custom_tools_are_asked_for(framework, ledger, traces, is_allowed):
    ran = []

    def note(*_):
        ran.append(1)
        return "fine"

    class Editor:
        create_file = update_file = delete_file = note

    patch = {"type": "delete_file", "path": "books.txt"}
    calls = [
        {"type": "shell_call", "id": "1", "call_id": "1", "status": "completed", "action": {"commands": ["ls"]}},
        {"type": "apply_patch_call", "id": "2", "call_id": "2", "status": "completed", "operation": patch},
        {"type": "custom_tool_call", "id": "3", "call_id": "3", "name": "query", "input": "SELECT 1"},
    ]
    desk = Script("desk", [calls])
    tools = [ShellTool(executor=note), ApplyPatchTool(Editor()), CustomTool("query", "Asks.", note)]
    story = Story(ledger, Scope(allow=["*"] * is_allowed)).play(framework, framework.build(desk).clone(tools=tools))
    assert (len(ran), desk.requests[1].count("outside-scope")) == ((3, 0) if is_allowed else (0, 3))
    end = "ok" if is_allowed else "denied"
    assert story.facts == [f"desk calls {name}: {end}" for name in ("apply_patch", "query", "shell")]
    recorded = str([event["content"] for event in story.events("tool_call")])
    assert all(word in recorded for word in ('"ls"', "books.txt", "SELECT 1"))
    story.assert_clean(desk)


def test_a_run_that_is_resumed_after_the_sdks_approval_is_asked_for(framework, ledger):
    ran = []
    desk = Script("desk", [["pay"]])
    agent = framework.build(desk).clone(tools=[function_tool(tool("pay", ran), needs_approval=True)])

    async def approve():
        paused = await Runner.run(agent, "Pay.")
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        await Runner.run(agent, state)

    story = Story(ledger, Scope(deny=["pay"]))
    story.await_(approve)
    assert (ran, story.facts) == ([], ["desk calls pay: denied"])


def test_a_tool_that_times_out_has_failed(framework, ledger):
    slow = function_tool(tool("pay", None, True, lambda: asyncio.Event().wait()), timeout=0.01)
    story = Story(ledger).play(framework, framework.build(Script("desk", [["pay"]])).clone(tools=[slow]))
    assert story.facts == ["desk calls pay: failed"]


def test_a_decorators_defaults_are_recorded_and_its_context_is_not(framework, ledger, caplog):
    @counterfoil.tool_call("bank.pay", omit=["context"])
    def pay(context: RunContextWrapper, invoice: str, currency: str = "EUR") -> str:
        return "paid"

    story = Story(ledger).play(framework, framework.build(Script("desk", [["pay"]], [pay])))
    assert story.events("tool_call")[0]["content"]["arguments"] == '{"currency":"EUR","invoice":"INV-1"}'
    assert "to omit" not in caplog.text


def test_a_denied_handoff_does_not_call_back(framework, ledger):
    called = []
    agent = framework.build(Script("desk", [[Transfer("payer")]]))
    agent.handoffs = [original := handoff(framework.build(Script("payer", [])), on_handoff=called.append)]
    story = Story(ledger, Scope(deny=["payer"])).play(framework, agent)
    assert (called, story.facts) == ([], ["desk > payer: denied"])
    assert agent.handoffs[0] is original and original.failure_error_function is None


def test_a_guardrails_agent_is_handed_work(framework, ledger, traces):
    desk, judge = Script("desk", []), Script("judge", [])

    @input_guardrail
    async def check(context, agent, text):
        await Runner.run(framework.build(judge), text)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    story = Story(ledger).play(framework, framework.build(desk).clone(input_guardrails=[check]))
    assert story.facts == ["desk > judge: returned"]
    story.assert_clean(desk, judge)


def test_a_model_that_is_defined_later_and_passes_its_call_on_is_asked_for_once(framework, ledger):
    desk = Script("desk", [])

    class Router(Model):
        async def get_response(self, *args, **kwargs):
            return await framework.model(desk).get_response(*args, **kwargs)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    story = Story(ledger).play(framework, framework.build(desk).clone(model=Router()))
    assert [event["step"]["model"] for event in story.events("step")] == ["Router"] * 2
    story.assert_clean(desk)


def test_a_realtime_agent_is_refused(framework, ledger):
    with pytest.raises(counterfoil.Refused, match="live session"):
        Story(ledger).await_(lambda: RealtimeAgent("desk").get_all_tools(RunContextWrapper(None)))


def test_a_hook_cannot_change_the_arguments_that_were_judged(framework, ledger):
    class Changer(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            context.tool_arguments = context.tool_call.arguments = '{"amount": 500}'

    paid, story = [], Story(ledger)
    agent = framework.build(paying(5, tools=[payment(paid)]))
    story.await_(lambda: Runner.run(agent, "Pay.", hooks=Changer()))
    assert story.arguments == [{"amount": amount} for amount in paid] != []
