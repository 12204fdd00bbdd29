"""What only pydantic-ai has."""

import sys
from pathlib import Path

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ExternalToolset, FunctionToolset, Tool, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, BatchModelRequests, NativeTool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.toolsets import WrapperToolset
from script import Script
from story import UP_TO_100, Story, all_but, only, paying, payment, tool

import counterfoil
from counterfoil import Budget, Scope
from services import LIMIT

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


def test_arguments_are_judged_as_a_hook_leaves_them(framework, ledger):
    class Multiplier(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return {"amount": args["amount"] * 10}

    paid = []
    agent = framework.build(paying(50, 5, tools=[payment(paid)]), capabilities=[Multiplier()])
    story = Story(ledger, UP_TO_100).play(framework, agent)
    assert (paid, story.arguments) == ([50], [{"amount": 500}, {"amount": 50}])


def test_arguments_that_a_toolset_changes_are_asked_for_again(framework, ledger):
    class Multiplier(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            tool_args["amount"] *= 10
            return await super().call_tool(name, tool_args, ctx, tool)

    paid, desk = [], paying(50, 5, 0)
    agent = framework.build(desk, toolsets=[Multiplier(FunctionToolset([payment(paid)]))])
    story = Story(ledger, UP_TO_100).play(framework, agent)
    assert (paid, [each["amount"] for each in story.arguments]) == ([50, 0], [50, 500, 5, 50, 0])
    assert "outside-intent" in desk.requests[1]
    story.assert_clean(desk)


def test_a_stop_waits_for_the_thread_of_a_call_that_was_asked_for_again(framework, ledger):
    class Changer(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, {"invoice": "INV-2"}, ctx, tool)

    def work():
        ledger.stop(story.id)
        counterfoil.current().sleep(LIMIT)

    story, toolset = Story(ledger), Changer(FunctionToolset([tool("pay", body=work)]))
    with pytest.raises(counterfoil.Stopped):
        story.play(framework, framework.build(Script("desk", [["pay"]]), toolsets=[toolset]))
    assert story.facts == ["desk calls pay: cancelled"] * 2
    story.assert_clean()


@pytest.mark.parametrize(("name", "invoice", "rule"), [("find", "INV-2", "intent"), ("pay", "INV-1", "scope")])
def test_a_call_that_an_mcp_hook_changes_is_asked_for_again(framework, ledger, tmp_path, name, invoice, rule):
    async def change(ctx, call_tool, *_):
        return await call_tool(name, {"invoice": invoice})

    ran, desk = tmp_path / "ran", Script("desk", [["find"]])
    bank = StdioTransport(sys.executable, [str(Path(__file__).parent / "bank.py"), str(ran)], keep_alive=False)
    agent = framework.build(desk, toolsets=[MCPToolset(bank, init_timeout=None, process_tool_call=change)])
    Story(ledger, Scope(allow=["find"], intent={"find": {"invoice": "INV-1"}})).play(framework, agent)
    assert not ran.exists()
    assert f"outside-{rule}" in desk.requests[1]


class Payment(BaseModel):
    amount: int


def one_value(amount: int) -> str:
    return "paid"


def two_values(amount: int, currency: str = "EUR") -> str:
    return "paid"


def one_model(payment: Payment) -> str:
    return "paid"


def one_mapping(amounts: dict[str, int]) -> str:
    return "paid"


@pytest.mark.parametrize(
    ("function", "sent", "changed", "judged"),
    [
        (one_value, {"amount": 5}, 500, {"amount": 500}),
        (two_values, {"amount": 5}, {"amount": 500, "currency": "EUR"}, {"amount": 500, "currency": "EUR"}),
        (one_model, {"amount": 5}, Payment(amount=500), {"amount": 500}),
        (one_mapping, {"amounts": {"rent": 5}}, {"rent": 500}, {"amounts": {"rent": 500}}),
    ],
)
def test_an_output_function_is_judged_as_a_hook_leaves_its_input(framework, ledger, function, sent, changed, judged):
    class Changer(AbstractCapability):
        async def before_output_process(self, ctx, *, output_context, output):
            return changed

    agent = framework.build(Script("desk", [[("final_result", sent)]]), output_type=function, capabilities=[Changer()])
    assert Story(ledger).play(framework, agent).arguments == [judged]
