"""LangGraph and LangChain agents, traced by OpenInference, in the ways that people put them together."""

import os
import sys
import time
import uuid
import warnings

import harness
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.types import Command
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm
from openinference.instrumentation import TraceConfig
from openinference.instrumentation.langchain import LangChainInstrumentor, get_current_span
from opentelemetry import trace

GOAL = {"messages": [("user", "Pay invoice 7.")]}


class Scripted(BaseChatModel):
    """Each step is a list of tools to call at once. The call ids in the history say which step is next."""

    owner: str
    steps: list
    model_name: str = "scripted-1"

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        ids = [call["id"].split("-") for message in messages for call in getattr(message, "tool_calls", [])]
        step = len({parts[1] for parts in ids if parts[0] == self.owner})
        calls = [
            {"name": name, "args": {"subject": "invoice 7"}, "id": f"{self.owner}-{step}-{uuid.uuid4().hex[:6]}"}
            for name in (self.steps[step] if step < len(self.steps) else [])
        ]
        for call in calls:
            if call["name"].startswith("transfer_to_"):
                taker = call["name"].removeprefix("transfer_to_")
                had_it = any(parts[0] == taker for parts in ids)
                harness.delegated(self.owner, taker, "hand_back" if had_it else "handoff")
                call["args"] = {}
        read, written = 100 + 10 * len(messages), 5 + len(calls)
        harness.used(read, written)
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        reply = AIMessage("" if calls else "Done.", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)], llm_output={"model_name": self.model_name})


def work(owner, name, fails=False):
    @tool(name, description="Does one piece of work.")
    def run(subject: str):
        time.sleep(0.02)
        harness.called(owner, name, "failed" if fails else "ok")
        if fails:
            raise ConnectionError("the service is down")
        return "fine"

    return run


def ask(giver, worker):
    @tool(f"ask_{worker.name}", description="Asks a worker.")
    def run(subject: str):
        harness.delegated(giver, worker.name, "agent_as_tool")
        return worker.invoke({"messages": [("user", subject)]})["messages"][-1].content

    return run


def transfer(taker):
    @tool(f"transfer_to_{taker}", description="Hands over.")
    def run(runtime: ToolRuntime):
        messages = [*runtime.state["messages"], ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)]
        return Command(goto=taker, graph=Command.PARENT, update={"messages": messages})

    return run


def script(name, steps):
    tools = {one.name: one for step in steps for one in step}
    return Scripted(owner=name, steps=[[one.name for one in step] for step in steps]), list(tools.values())


@wrap_tool_call
def survive(request, handler):
    try:
        return handler(request)
    except ConnectionError as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


def agent(name, *steps):
    return create_agent(*script(name, steps), name=name, middleware=[survive])


def react_agent(name, *steps):
    model, tools = script(name, steps)
    return create_react_agent(model, ToolNode(tools, handle_tool_errors=ConnectionError), name=name)


def own_agent(name, *steps):
    model, tools = script(name, steps)
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, handle_tool_errors=ConnectionError))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile(name=name)


def team(first, *others):
    graph = StateGraph(MessagesState)
    for member in (first, *others):
        graph.add_node(member)
    return graph.add_edge(START, first.name).compile()


def parallel(make=agent):
    verifier = make("verifier", [work("verifier", "check_tax_id")])
    researcher = make("researcher", [work("researcher", "search_vendor")], [ask("researcher", verifier)])
    payer = make("payer", [work("payer", "send_payment", fails=True)], [work("payer", "queue_payment")])
    make("desk", [work("desk", "lookup_invoice")], [ask("desk", researcher), ask("desk", payer)]).invoke(GOAL)
    return "desk"


def react_agents():
    return parallel(react_agent)


def own_agents():
    return parallel(own_agent)


def twice():
    researcher = ask("desk", agent("researcher", [work("researcher", "search_vendor")]))
    agent("desk", [researcher], [researcher, researcher]).invoke(GOAL)
    return "desk"


def hand_back(hand=transfer, join=team):
    verifier = agent("verifier", [work("verifier", "check_tax_id")])
    research = join(agent("researcher", [hand("verifier")]), verifier)

    @tool(description="Asks the research team.")
    def ask_researcher(subject: str):
        harness.delegated("payer", "researcher", "agent_as_tool")
        return research.invoke({"messages": [("user", subject)]})["messages"][-1].content

    desk = agent("desk", [work("desk", "lookup_invoice")], [hand("payer")], [work("desk", "close_ticket")])
    payer = agent("payer", [ask_researcher], [work("payer", "send_payment")], [hand("auditor")])
    auditor = agent("auditor", [work("auditor", "read_books")], [hand("desk")])
    join(desk, payer, auditor).invoke(GOAL)
    return "desk"


def hand_back_hidden():
    return hand_back()


def swarm():
    return hand_back(
        lambda taker: create_handoff_tool(agent_name=taker),
        lambda *members: create_swarm(list(members), default_active_agent=members[0].name).compile(),
    )


def supervisor():
    researcher = react_agent("researcher", [work("researcher", "search_vendor")])
    payer = agent("payer", [work("payer", "send_payment", fails=True)], [work("payer", "queue_payment")])
    model = Scripted(owner="supervisor", steps=[["transfer_to_researcher"], ["transfer_to_payer"], ["close_ticket"]])
    graph = create_supervisor([researcher, payer], model=model, tools=[work("supervisor", "close_ticket")])
    for update in graph.compile().stream(GOAL, stream_mode="updates"):
        for worker in update.keys() - {"supervisor"}:
            harness.delegated(worker, "supervisor", "hand_back")
    return "supervisor"


def pipeline():
    """Static edges. One agent is a node itself, two run side by side inside functions, and two nodes are no agents."""
    payer = agent("payer", [work("payer", "send_payment")])
    auditor = react_agent("auditor", [work("auditor", "read_books")])
    graph = StateGraph(MessagesState)
    graph.add_node("prepare", lambda _: {})
    graph.add_node(agent("researcher", [work("researcher", "search_vendor")]))
    graph.add_node("pay", lambda state: payer.invoke(state))
    graph.add_node("audit", lambda state: auditor.invoke(state))
    graph.add_node("file", lambda _: {})
    graph.add_edge(START, "prepare").add_edge("prepare", "researcher")
    graph.add_edge("researcher", "pay").add_edge("researcher", "audit").add_edge(["pay", "audit"], "file")
    agents = {"researcher": "researcher", "pay": "payer", "audit": "auditor"}
    for update in graph.compile(name="invoices").stream(GOAL, stream_mode="updates"):
        for node in update.keys() & agents.keys():
            harness.delegated("invoices", agents[node], "workflow")
    return "invoices"


def two_processes():
    @tool(description="Asks a worker in another process.")
    def ask_researcher(subject: str):
        harness.delegated("desk", "researcher", "agent_as_tool")
        # This instrumentation never makes its spans current, so the tool has to.
        with trace.use_span(get_current_span()):
            harness.in_another_process("remote_researcher")
        return "fine"

    agent("desk", [ask_researcher], [work("desk", "close_ticket")]).invoke(GOAL)
    return "desk"


def remote_researcher():
    agent("researcher", [work("researcher", "search_vendor")]).invoke(GOAL)


def instrument(provider):
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"
    warnings.filterwarnings("ignore", message="create_react_agent")
    hidden = sys.argv[1].endswith("_hidden")
    config = TraceConfig(hide_inputs=hidden, hide_outputs=hidden)
    LangChainInstrumentor().instrument(tracer_provider=provider, config=config)


if __name__ == "__main__":
    shapes = [parallel, twice, hand_back, hand_back_hidden, two_processes]
    builds = [react_agents, own_agents, supervisor, swarm, pipeline]
    harness.main(instrument, shapes + builds, [remote_researcher])
