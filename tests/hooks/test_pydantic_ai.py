"""What only pydantic-ai has."""

import pytest
from pydantic_ai import Agent, DeferredToolRequests, ExternalToolset, FunctionToolset, Tool, ToolDefinition
from pydantic_ai.capabilities import BatchModelRequests, NativeTool
from pydantic_ai.native_tools import WebSearchTool
from script import Script
from story import Story, all_but, only, tool

import counterfoil
from counterfoil import Budget, Scope

pytestmark = only("pydantic_ai")


def test_a_decorated_tool_in_a_runs_own_toolset_is_one_call(framework, ledger, traces):
    toolset = FunctionToolset([counterfoil.tool_call("bank.pay")(tool("pay"))]).prefixed("shop")
    desk, story = Script("desk", [["shop_pay"]]), Story(ledger, Scope(allow=["bank.pay"]))
    story.await_(lambda: framework.build(desk).run("Pay.", toolsets=[toolset]))
    assert story.facts == ["desk calls bank.pay: ok"]
    story.assert_clean(desk)


def test_a_decorated_output_function_is_one_call(framework, ledger, traces):
    pay = counterfoil.tool_call("bank.pay")(tool("pay"))
    desk = Script("desk", [["final_result"]])
    story = Story(ledger, Scope(allow=["bank.pay"])).play(framework, framework.build(desk, output_type=pay))
    assert story.facts == ["desk calls bank.pay: ok"]
    story.assert_clean(desk)


def test_denials_use_up_no_retries(framework, ledger):
    desk = Script("desk", [["pay"]] * 3, [tool("pay")])
    story = Story(ledger, Scope(deny=["pay"])).play(framework, framework.build(desk, retries=0))
    assert story.facts == ["desk calls pay: denied"] * 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("web_search", {"capabilities": [NativeTool(WebSearchTool())]}),
        ("web_search", {"model_settings": {"extra_body": {"tools": [{"type": "web_search"}]}}}),
        ("pay", {"toolsets": [ExternalToolset([ToolDefinition(name="pay")])]}),
    ],
)
def test_a_tool_that_runs_elsewhere_is_refused_unless_it_is_named(framework, ledger, name, options):
    desk = Script("desk", [])
    agent = framework.build(desk, output_type=[str, DeferredToolRequests], **options)
    with pytest.raises(counterfoil.Refused, match=name):
        Story(ledger).play(framework, agent)
    assert desk.requests == []
    framework.enforce(hosted=[name])
    assert Story(ledger).play(framework, agent).facts == [f"desk calls {name}: ok"]


def test_a_tool_that_the_framework_has_approved_is_asked_for(framework, ledger):
    ran = []
    desk = Script("desk", [["pay"]], [Tool(tool("pay", ran), requires_approval=True)])
    agent = framework.build(desk, output_type=[str, DeferredToolRequests])

    async def approve():
        paused = await agent.run("Pay.")
        results = paused.output.build_results(approve_all=True)
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)

    story = Story(ledger, Scope(deny=["pay"]))
    story.await_(approve)
    assert (ran, story.facts) == ([], ["desk calls pay: denied"])


def test_an_agent_still_takes_its_variables_name(framework, ledger):
    async def iterate():
        payer = Agent(framework.model(Script("payer", [["pay"]])), tools=[tool("pay")])
        async with payer.iter("Pay.") as run:
            async for _ in run:
                pass

    story = Story(ledger)
    story.await_(iterate)
    assert story.facts == ["desk > payer calls pay: ok", "desk > payer: returned"]


def test_a_stream_of_events_is_enforced(framework, ledger, traces):
    payer = Script("payer", [["pay"]], [tool("pay")])

    async def listen():
        async with framework.build(payer).run_stream_events("Pay.") as events:
            async for _ in events:
                pass

    story = Story(ledger, all_but("pay"))
    story.await_(listen)
    assert story.facts == ["desk > payer calls pay: denied", "desk > payer: returned"]
    story.assert_clean(payer)


def test_a_batched_request_is_asked_for(framework, ledger):
    agent = framework.build(Script("desk", []), capabilities=[BatchModelRequests()])
    with pytest.raises(counterfoil.Denied, match="budget-overcommitted"):
        Story(ledger, Scope(budget=Budget(tokens=10))).play(framework, agent)


def test_a_realtime_session_is_refused(framework):
    with pytest.raises(counterfoil.Refused, match="live session"):
        framework.build(Script("desk", [])).realtime("test")
