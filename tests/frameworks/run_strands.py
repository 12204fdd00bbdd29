"""Strands Agents with a scripted model. Strands uploads nothing, and no Bedrock model is ever built."""

import asyncio
import json
import os
import uuid

import harness
from strands import Agent, tool
from strands.hooks import BeforeInvocationEvent
from strands.models import Model
from strands.multiagent import GraphBuilder, Swarm

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class Scripted(Model):
    """Each turn is a list of (tool, arguments, delegation or None). An empty or missing turn is an answer in words."""

    def __init__(self, agent, turns):
        self.agent, self.turns, self.config = agent, iter(turns), {"model_id": "scripted"}

    def get_config(self):
        return self.config

    def update_config(self, **config):
        self.config.update(config)

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, messages, *args, **kwargs):
        await asyncio.sleep(0.01)
        turn = next(self.turns, [])
        yield {"messageStart": {"role": "assistant"}}
        for name, arguments, delegation in turn:
            if delegation:
                harness.delegated(self.agent, *delegation)
            yield {"contentBlockStart": {"start": {"toolUse": {"name": name, "toolUseId": uuid.uuid4().hex[:12]}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
            yield {"contentBlockStop": {}}
        if not turn:
            yield {"contentBlockDelta": {"delta": {"text": "Done."}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if turn else "end_turn"}}
        read = 100 + len(messages)
        harness.used(read, 20)
        usage = {"inputTokens": read, "outputTokens": 20, "totalTokens": read + 20}
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 10}}}


def call(name):
    return name, {"invoice": "INV-1"}, None


def ask(worker, through=None):
    return through or worker, {"input": "Check INV-1."}, (worker, "agent_as_tool")


def transfer(taker, mechanism="handoff"):
    return "handoff_to_agent", {"agent_name": taker, "message": "Take INV-1."}, (taker, mechanism)


@tool(context=True)
async def look_up(invoice: str, tool_context):
    """Looks up an invoice."""
    await asyncio.sleep(0.01)
    harness.called(tool_context.agent.name, "look_up")
    return "40"


@tool(context=True)
def archive(invoice: str, tool_context):
    """Archives an invoice."""
    harness.called(tool_context.agent.name, "archive")
    return "Archived."


@tool(context=True)
def pay(invoice: str, tool_context):
    """Pays an invoice."""
    harness.called(tool_context.agent.name, "pay", "failed")
    raise RuntimeError("the bank is closed")


@tool
def research(input: str):
    """Asks a new researcher, since one Agent object refuses to run twice at once."""
    return str(agent("researcher", [call("look_up")])(input))


@tool
def remote(input: str):
    """Asks a worker in another process."""
    harness.in_another_process("remote_worker")
    return "Done."


def agent(name, *turns, tools=()):
    return Agent(name=name, model=Scripted(name, turns), tools=[look_up, archive, pay, *tools], callback_handler=None)


def run(root):
    root("Settle INV-1.")
    return root.name


def parallel():
    verifier = agent("verifier", [call("look_up")])
    researcher = agent("researcher", [call("look_up")], [ask("verifier")], tools=[verifier.as_tool()])
    payer = agent("payer", [call("pay")], [call("archive")])
    return run(agent("desk", [ask("researcher"), ask("payer")], tools=[researcher.as_tool(), payer.as_tool()]))


def twice():
    researcher = agent("researcher", [call("look_up")], [], [call("look_up")])
    turns = [ask("researcher")], [ask("researcher")], [ask("researcher", "research"), ask("researcher", "research")]
    return run(agent("desk", *turns, tools=[researcher.as_tool(), research]))


def hand_back():
    # A handoff takes effect only when the giver's run ends, so an answer in words follows each.
    desk = agent("desk", [call("look_up")], [transfer("researcher")], [], [call("archive")])
    researcher = agent("researcher", [call("look_up")], [transfer("payer")])
    payer = agent("payer", [call("pay")], [transfer("desk", "hand_back")])
    Swarm([desk, researcher, payer], entry_point=desk)("Settle INV-1.")
    return "desk"


def hand_back_latest():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    return hand_back()


def hand_back_redacted():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_unredacted_attributes="
    return hand_back()


def two_processes():
    return run(agent("desk", [ask("researcher", "remote")], [call("archive")], tools=[remote]))


def remote_worker():
    return run(agent("researcher", [call("look_up")]))


def workflow():
    """A graph's id is in no span, so it goes by the name of its kind."""
    builder = GraphBuilder()
    for name, job in {"intake": "look_up", "researcher": "look_up", "verifier": "look_up", "payer": "pay"}.items():
        step = agent(name, [call(job)])
        step.hooks.add_callback(BeforeInvocationEvent, lambda e: harness.delegated("graph", e.agent.name, "workflow"))
        builder.add_node(step, name)
    for checker in ("researcher", "verifier"):
        builder.add_edge("intake", checker)
        builder.add_edge(checker, "payer")
    builder.set_max_node_executions(4)
    builder.build()("Settle INV-1.")
    return "graph"


if __name__ == "__main__":
    scenarios = [parallel, twice, hand_back, hand_back_latest, hand_back_redacted, two_processes, workflow]
    harness.main(lambda provider: None, scenarios, [remote_worker])
