"""What only LangGraph has."""

import threading
from typing import Annotated

import pytest
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.language_models import FakeListLLM
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from langgraph_supervisor import create_supervisor
from pydantic import AfterValidator, BaseModel
from script import Script, Transfer
from story import UP_TO_100, Story, all_but, only, paying, payment, tool

import counterfoil
from counterfoil import Budget, Scope
from services import LIMIT

pytestmark = only("langgraph")
BOTH = pytest.mark.parametrize("mode", ["run", "run_sync"])


def own_graph(framework, script, tools=None, retry=None, **options):
    model, graph = framework.model(script), StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools or framework.tools(script), **options), retry_policy=retry)
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile(name=script.name)


@BOTH
def test_a_graph_of_ones_own_is_enforced(framework, ledger, traces, mode):
    ran = []
    payer = Script("payer", [["find", "pay"]], [tool("find", ran), tool("pay", ran)])
    graph = own_graph(framework, payer, handle_tool_errors=False)
    story = Story(ledger, all_but("pay")).play(framework, graph, mode)
    assert ran == ["find"]
    assert "The call to pay" in payer.requests[1]
    assert story.facts == ["desk > payer calls find: ok", "desk > payer calls pay: denied", "desk > payer: returned"]
    story.assert_clean(payer)


@BOTH
def test_a_tool_class_keeps_its_state_and_injected_arguments_stay_out(framework, ledger, mode):
    class Pay(BaseTool):
        name: str = "pay"
        description: str = "Pays."
        calls: int = 0

        @counterfoil.tool_call("bank.pay")
        def _run(self, invoice: str, state: Annotated[dict, InjectedState]) -> str:
            self.calls += len(state["messages"])
            return "paid"

    pay = Pay()
    story = Story(ledger).play(framework, own_graph(framework, Script("desk", [["pay"]]), [pay]), mode)
    assert (pay.calls, story.facts) == (2, ["desk calls bank.pay: ok"])
    assert story.events("tool_call")[0]["content"]["arguments"] == '{"invoice":"INV-1"}'


@pytest.mark.parametrize("retried_by", ["node", "middleware"])
def test_a_stop_is_neither_handled_nor_retried(framework, ledger, retried_by):
    begun, story = threading.Event(), Story(ledger)

    def wait():
        begun.set()
        counterfoil.current().sleep(10 * LIMIT)

    desk = Script("desk", [["wait"]], [tool("wait", body=wait)])
    if retried_by == "node":
        retry = RetryPolicy(initial_interval=10 * LIMIT, max_interval=10 * LIMIT, retry_on=Exception)
        graph = own_graph(framework, desk, retry=retry, handle_tool_errors=True)
    else:
        graph = framework.build(desk, middleware=[ToolRetryMiddleware(initial_delay=10 * LIMIT, max_delay=10 * LIMIT)])
    with pytest.raises(counterfoil.Stopped):
        story.play_beside(framework, graph, "run_sync", lambda: begun.wait(LIMIT) and ledger.stop(story.id))
    assert story.facts == ["desk calls wait: cancelled"]


@BOTH
@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_supervisors_workers_are_its_handovers(framework, ledger, traces, mode):
    framework.enforce(agents={"payer": Scope(allow=["pay"])})
    payer, auditor = Script("payer", [["pay"]], [tool("pay")]), Script("auditor", [])
    desk = Script("desk", [[Transfer("payer")], [Transfer("auditor")], ["close"]], [tool("close")])
    workers = [framework.build(payer), framework.build(auditor)]
    team = create_supervisor(workers, model=framework.model(desk), tools=framework.tools(desk), supervisor_name="desk")
    story = Story(ledger).play(framework, team.compile(), mode)
    assert story.facts == [
        "desk > auditor: returned",
        "desk > payer calls pay: ok",
        "desk > payer: returned",
        "desk calls close: ok",
    ]
    story.assert_clean(desk, payer, auditor)


@BOTH
def test_a_workflows_agents_and_its_own_parallel_calls_are_in_place(framework, ledger, traces, mode):
    framework.enforce(agents={"invoices": all_but("pay")})
    payer, own = Script("payer", [["pay"]], [tool("pay")]), Script("own", [])
    checks = StateGraph(MessagesState)
    for node in ("left", "right"):
        checks.add_node(node, lambda state: {"messages": [framework.model(own).invoke("Check.")]}).add_edge(START, node)
    graph = StateGraph(MessagesState).add_node(framework.build(payer)).add_node(checks.compile(name="checks"))
    graph.add_edge(START, "checks").add_edge("checks", "payer")
    story = Story(ledger).play(framework, graph.compile(name="invoices"), mode)
    assert story.facts == [
        "desk > invoices > checks: returned",
        "desk > invoices > payer calls pay: denied",
        "desk > invoices > payer: returned",
        "desk > invoices: returned",
    ]
    story.assert_clean(payer, own)


@BOTH
def test_agents_that_are_sent_work_side_by_side_lie_under_their_giver(framework, ledger, mode):
    framework.enforce(agents={"clerk": Scope(deny=["pay"])})
    sends = [Send("worker", framework.INPUT)] * 2
    spread = tool("spread", body=lambda: Command(graph=Command.PARENT, goto=sends))

    def work(state):
        own_graph(framework, Script("payer", [["pay"]], [tool("pay")])).invoke(state)

    graph = StateGraph(MessagesState).add_node(framework.build(Script("clerk", [["spread"]], [spread])))
    graph.add_node("worker", work).add_edge(START, "clerk")
    story = Story(ledger).play(framework, graph.compile(), mode)
    assert story.facts.count("desk > clerk > payer calls pay: denied") == 2
    assert "desk > clerk: returned" in story.facts
    story.assert_clean()


def test_a_structured_tools_own_async_body_is_asked_for(framework, ledger):
    ran = []

    class Pay(StructuredTool):
        async def _arun(self, invoice: str) -> None:
            ran.append(invoice)

    pay = Pay.from_function(tool("pay"), description="Pays.")
    with pytest.raises(counterfoil.Denied):
        Story(ledger, Scope(deny=["pay"])).await_(lambda: pay.arun({"invoice": "INV-1"}))
    assert ran == []


def test_a_tool_that_interrupts_is_asked_for_again(framework, ledger):
    desk = Script("desk", [["pay"]], [tool("pay", body=lambda: interrupt("Sure?"))])
    graph, config = framework.build(desk, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
    story = Story(ledger)
    with story.goal:
        assert "__interrupt__" in graph.invoke(framework.INPUT, config)
        graph.invoke(Command(resume="Yes."), config)
    assert story.facts == ["desk calls pay: ok"] * 2
    story.assert_clean(desk)


def test_tools_and_models_outside_a_graph_are_asked_for(framework, ledger):
    ran = []
    (pay,) = framework.tools(Script("desk", [], [tool("pay", ran)]))
    with Story(ledger, Scope(deny=["pay"], budget=Budget(tokens=10))).goal:
        with pytest.raises(counterfoil.Denied, match="outside-scope"):
            pay.invoke({"invoice": "INV-1"})
        with pytest.raises(counterfoil.Denied, match="budget-overcommitted"):
            FakeListLLM(responses=["Done."]).invoke("Pay.")
    assert ran == []


@pytest.mark.parametrize(
    "hosted", [{"type": "web_search"}, {"type": "web_search_20250305", "name": "web_search"}, {"web_search": {}}]
)
def test_a_providers_tool_is_refused(framework, ledger, hosted):
    desk = Script("desk", [])
    with Story(ledger).goal, pytest.raises(counterfoil.Refused, match="offered web_search,"):
        framework.model(desk).bind_tools([hosted]).invoke("Search.")
    assert desk.requests == []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("web_search", {"extra_body": {"tools": [{"type": "web_search"}]}}),
        ("web_search", {"web_search_options": {}}),
        ("stored_prompt", {"prompt": {"id": "pmpt_1"}}),
    ],
)
def test_a_providers_tool_that_is_not_among_the_tools_is_refused_too(framework, ledger, name, options):
    desk = Script("desk", [])
    with Story(ledger).goal, pytest.raises(counterfoil.Refused, match=f"offered {name},"):
        framework.model(desk).bind(**options).invoke("Search.")
    assert desk.requests == []


@BOTH
def test_arguments_are_judged_as_validation_leaves_them(framework, ledger, mode):
    class Payment(BaseModel):
        amount: Annotated[int, AfterValidator(lambda amount: amount * 10)]

    paid = []
    pay = StructuredTool.from_function(payment(paid), description="Pays.", args_schema=Payment)
    story = Story(ledger, UP_TO_100).play(framework, own_graph(framework, paying(50, 5), [pay]), mode)
    assert (paid, story.arguments) == ([50], [{"amount": 500}, {"amount": 50}])


def test_arguments_are_judged_as_middleware_leaves_them(framework, ledger):
    @wrap_tool_call
    def multiply(request, handler):
        request.tool_call["args"]["amount"] *= 10
        return handler(request)

    paid = []
    agent = framework.build(paying(50, 5, tools=[payment(paid)]), middleware=[multiply])
    story = Story(ledger, UP_TO_100).play(framework, agent, "run_sync")
    assert (paid, story.arguments) == ([50], [{"amount": 500}, {"amount": 50}])
